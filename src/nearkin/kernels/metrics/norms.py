"""The Minkowski family of distances, with and without column weights."""

import math
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.data.values import MAX_MAGNITUDE
from nearkin.kernels.jit.decorators import device_function
from nearkin.kernels.metrics.base import (
    FLOAT64_EPSILON,
    MAX_SAFE_SUM,
    MIN_SAFE_SUM,
    Metric,
    compute_term,
    to_norm,
    weigh_term,
)
from nearkin.kernels.simd.reduction import reduce_terms
from nearkin.kernels.simd.vectors import add_square, load_like, reduce_max, reduce_sum, select_lanes

_MAX_EMBEDDED = 1e300  # so that the difference of two embedded rows cannot overflow
_MAX_MULTIPLIED_POWER = 16  # integer powers up to this use repeated multiplication; empirical
_MEDIAN_SAMPLE_SIZE = 64  # the origin only reduces rounding error, so a rough median suffices


class Manhattan(Metric):
    """The sum of absolute differences."""

    norm = 1.0


class Chebyshev(Metric):
    """The largest absolute difference."""

    norm = math.inf

    def combine_terms(self, total: Any, term: Any) -> Any:
        return max(total, term)

    def join_partial_sums(self, totals: Any) -> float:
        return reduce_max(totals)


class _MaxDifferenceReducer(NamedTuple):
    """Finds the largest absolute difference among the columns of nonzero weight."""

    metric: Metric

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        difference = abs(left_value - right_value)
        return max(total, select_lanes(weigh_term(self.metric, difference, column) > 0, difference, total))

    def join_partial_sums(self, totals: Any) -> float:
        return reduce_max(totals)


class _RescaledTermReducer(NamedTuple):
    """Sums the terms of `metric` over the differences divided by `max_difference`."""

    metric: Metric
    max_difference: float

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        difference = min(
            abs(left_value - right_value) / self.max_difference, 1.0
        )  # only a column of weight 0 can be larger
        return total + weigh_term(self.metric, compute_term(self.metric, difference), column)

    def join_partial_sums(self, totals: Any) -> float:
        return reduce_sum(totals)


@device_function
def _compute_rescaled_distance(metric: Metric, queries: Any, query_index: int, data: Any, row_index: int) -> float:
    """Return the distance of a pair whose total would underflow or overflow without rescaling."""
    max_difference = reduce_terms(_MaxDifferenceReducer(metric), queries, query_index, data, row_index)
    if not max_difference:
        return 0.0
    return max_difference * to_norm(
        metric, reduce_terms(_RescaledTermReducer(metric, max_difference), queries, query_index, data, row_index)
    )


class Minkowski(Metric):
    """The p-norm of the difference. `from_data` returns a specialized class for weights, and for p of 1, 2 or inf."""

    screen_precisions: ClassVar[tuple[str, ...]] = ("float64",)
    option_names = ("p", "w")

    @classmethod
    def from_data(cls, data: Any, p: float = 2, w: Any = None, **options: Any) -> Metric:
        if not isinstance(p, Real) or not p > 0:
            raise ValueError(f"Minkowski's p must be above 0, not {p!r}.")
        p = float(p)
        if w is None:
            unweighted_classes = {1: Manhattan, 2: Euclidean, math.inf: Chebyshev}
            metric_class = unweighted_classes.get(p, Minkowski if p > 1 else Fractional)
            return metric_class(p, np.empty((0, 0)))
        weights = _validate_column_values(w, "w", data)
        if p == math.inf:
            weights = np.sign(weights)  # the limit of w ** (1 / p)
        weighted_classes = {1: WeightedManhattan, 2: WeightedEuclidean, math.inf: WeightedChebyshev}
        scales = weights ** (1 / p) if 1 < p < math.inf else weights  # below p = 1, rows are not embedded
        metric_class = weighted_classes.get(p, WeightedMinkowski if p > 1 else WeightedFractional)
        return metric_class(p, np.array([weights, scales, compute_median_row(data)]))

    def compute_term(self, difference: Any) -> Any:
        magnitude = abs(difference)
        if self.p > _MAX_MULTIPLIED_POWER or self.p != math.floor(self.p):
            return magnitude**self.p
        product = magnitude
        for _ in range(1, int(self.p)):
            product = product * magnitude
        return product

    def to_norm(self, total: Any) -> Any:
        return total ** (1 / self.p)

    def from_norm(self, norm: Any) -> Any:
        return norm**self.p

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        total = reduce_terms(self, queries, query_index, data, row_index)
        if MIN_SAFE_SUM < total < MAX_SAFE_SUM:
            return to_norm(self, total)
        return _compute_rescaled_distance(self, queries, query_index, data, row_index)


class Fractional(Minkowski):
    """Minkowski with p below 1. It violates the triangle inequality, which the screens and the tree require."""

    screen_precisions = ()
    supports_tree = False


class Euclidean(Metric):
    """The square root of the sum of squared differences."""

    screen_precisions = ("int8", "int16", "float32", "float64")
    compute_distance = Minkowski.compute_distance

    def compute_term(self, difference: Any) -> Any:
        return difference * difference

    def add_term(self, totals: Any, differences: Any) -> Any:
        return add_square(totals, differences)

    def to_norm(self, total: Any) -> Any:
        return np.sqrt(total)

    def from_norm(self, norm: Any) -> Any:
        return norm * norm


class SquaredEuclidean(Euclidean):
    """The sum of squared differences. It is screened by the Euclidean norm."""

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        return reduce_terms(self, queries, query_index, data, row_index)

    def to_embedded_radius(self, radius: float) -> float:
        return math.sqrt(radius)

    def bound_embedding_error(self, embedding: Array, column_count: int) -> float:
        return math.sqrt(MIN_SAFE_SUM)  # the squared distance of closer rows can underflow to 0


def _validate_column_values(values: Any, name: str, data: Any) -> Array:
    """Return `values`, the option `name`, as one finite, non-negative float64 for each column of `data`."""
    values = np.asarray(values, dtype=np.float64)
    if values.shape != data.shape[1:] or not np.all((values >= 0) & (values < math.inf)):
        raise ValueError(f"{name} must hold one finite, non-negative number for each of the {data.shape[1]} columns.")
    return values


def check_overflow(data: Any, max_factor: float) -> None:
    """Raise ValueError if a metric that multiplies values by up to `max_factor` could overflow on `rows`."""
    if max_factor * data.shape[1] < _MAX_EMBEDDED / MAX_MAGNITUDE:  # no validated value is large enough
        return
    magnitude = max(-float(data.min()), float(data.max()))
    if magnitude * max_factor * data.shape[1] > _MAX_EMBEDDED:
        raise ValueError(
            f"Input contains a value of magnitude {magnitude:g}, and the metric multiplies differences by up to "
            f"{max_factor:g}, so distances could overflow. Rescale the data or metric_params."
        )


def compute_median_row(data: Any) -> Array:
    """Return the column medians of a sample of `data`, or zeros if `data` is sparse."""
    if not isinstance(data, np.ndarray):
        return np.zeros(data.shape[1])
    return np.median(data[:: 1 + len(data) // _MEDIAN_SAMPLE_SIZE].astype(np.float64), axis=0)


@device_function
def _compute_l1_norm(embedding: Array) -> float:
    total = 0.0
    for value in embedding:
        total += abs(value)
    return total


class _WeightedMetric(Metric):
    """Column weights. The rows of coefficients are the weights, the scales that embed the columns, and an origin."""

    def check_rows(self, data: Any) -> None:
        check_overflow(data, float(self.coefficients[1].max()))

    def weigh_term(self, term: Any, column: int) -> Any:
        return term * load_like(term, self.coefficients, column)

    def embed_row(self, data: Array, row_index: int, is_query: bool, embedding: Array) -> None:
        for column in range(data.shape[1]):
            embedding[column] = (data[row_index, column] - self.coefficients[2, column]) * self.coefficients[1, column]

    def bound_embedding_error(self, embedding: Array, column_count: int) -> float:
        return 8 * FLOAT64_EPSILON * _compute_l1_norm(embedding)


class WeightedManhattan(_WeightedMetric, Manhattan): ...  # type: ignore[misc]


class WeightedEuclidean(_WeightedMetric, Euclidean): ...  # type: ignore[misc]


class WeightedChebyshev(_WeightedMetric, Chebyshev): ...  # type: ignore[misc]


class WeightedMinkowski(_WeightedMetric, Minkowski): ...  # type: ignore[misc]


class WeightedFractional(_WeightedMetric, Fractional): ...  # type: ignore[misc]


class StandardizedEuclidean(Metric):
    """Euclidean with the weight `1 / V` for a column of variance `V`. `from_data` returns a weighted metric."""

    supports_sparse = False
    option_names = ("V",)

    @classmethod
    def from_data(cls, data: Any, V: Any = None, **options: Any) -> Metric:
        if V is None:
            V = np.var(data, axis=0, dtype=np.float64, ddof=min(1, len(data) - 1))
            V[data.max(axis=0) == data.min(axis=0)] = 1
        variances = _validate_column_values(V, "V", data)
        if variances.min() < 1 / _MAX_EMBEDDED:
            raise ValueError(
                f"Column {variances.argmin()} has the variance {variances.min():g}, by which the seuclidean distance "
                f"would divide; V must be at least {1 / _MAX_EMBEDDED:g}."
            )
        return Minkowski.from_data(data, 2, 1 / variances)

    @classmethod
    def is_estimated(cls, options: Any) -> bool:
        return options.get("V") is None
