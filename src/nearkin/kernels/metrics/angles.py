"""Angular distances: cosine, correlation and haversine. They embed rows on the unit sphere."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import declare_method, device_function
from nearkin.kernels.metrics.base import FLOAT64_EPSILON, MIN_SAFE_SUM, Metric
from nearkin.kernels.metrics.norms import Euclidean
from nearkin.kernels.simd.reduction import reduce_terms
from nearkin.kernels.simd.vectors import reduce_sum

_UNDERFLOW_SCALE = 2.0**600  # brings a sum of squares below MIN_SAFE_SUM back into range
# The scaled squared norm of a vector whose norm is subnormal. Its inverse could overflow, so it counts as zero.
_MIN_SCALED_SQUARED_NORM = (2.0**-1022 * _UNDERFLOW_SCALE) ** 2
_MAX_DIRECT_COSINE = 0.99  # above this, 1 - cosine loses digits to cancellation


class _ProductReducer(NamedTuple):
    """Sums products of two rows' values, each shifted and then scaled."""

    left_shift: float
    left_scale: float
    right_shift: float
    right_scale: float

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        return total + ((left_value - self.left_shift) * self.left_scale) * (
            (right_value - self.right_shift) * self.right_scale
        )

    def join_partial_sums(self, totals: Any) -> float:
        return reduce_sum(totals)


class _SquaredDifferenceReducer(_ProductReducer):
    """Sums squared differences of two rows' values, each shifted and then scaled."""

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        difference = (left_value - self.left_shift) * self.left_scale - (
            right_value - self.right_shift
        ) * self.right_scale
        return total + difference * difference


class _SumReducer(_ProductReducer):
    """Sums the shifted values of the left row."""

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        return total + (left_value - self.left_shift)


get_row_offset = declare_method("get_row_offset")


@device_function
def _compute_normalization(metric: Metric, data: Any, row_index: int) -> tuple[float, float, float]:
    """Return a row's offset, a power of two that keeps its squares in range, and its norm after both are applied."""
    shift = get_row_offset(metric, data, row_index)
    scale = 1.0
    squared_norm = reduce_terms(_ProductReducer(shift, scale, shift, scale), data, row_index, data, row_index)
    if squared_norm < MIN_SAFE_SUM:
        scale = _UNDERFLOW_SCALE
        squared_norm = reduce_terms(_ProductReducer(shift, scale, shift, scale), data, row_index, data, row_index)
        if squared_norm < _MIN_SCALED_SQUARED_NORM:
            squared_norm = 0.0
    return shift, scale, math.sqrt(squared_norm)


class Cosine(Euclidean):
    """One minus the cosine similarity. A zero vector is at distance 1 from every row, including another zero vector."""

    has_unit_sparse_rows = True

    def get_row_offset(self, data: Any, row_index: int) -> float:
        """Return the value that is subtracted from each column of the row."""
        return 0.0

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        query_shift, query_scale, query_norm = _compute_normalization(self, queries, query_index)
        row_shift, row_scale, row_norm = _compute_normalization(self, data, row_index)
        if query_norm == 0 or row_norm == 0:
            return 1.0
        product = reduce_terms(
            _ProductReducer(query_shift, query_scale, row_shift, row_scale), queries, query_index, data, row_index
        )
        cosine = product / (query_norm * row_norm)
        if cosine < _MAX_DIRECT_COSINE:
            return min(1 - cosine, 2.0)
        # Half the squared chord between the unit vectors equals 1 - cosine, without cancellation.
        chord_reducer = _SquaredDifferenceReducer(
            query_shift, query_scale / query_norm, row_shift, row_scale / row_norm
        )
        return reduce_terms(chord_reducer, queries, query_index, data, row_index) / 2

    def to_embedded_radius(self, radius: float) -> float:
        return math.sqrt(2 * radius)

    def get_embedded_width(self, column_count: int) -> int:
        return column_count + 2  # one orthogonal axis for zero queries, and one for zero stored rows

    def embed_row(self, data: Array, row_index: int, is_query: bool, embedding: Array) -> None:
        shift, scale, norm = _compute_normalization(self, data, row_index)
        column_count = data.shape[1]
        factor = scale / norm if norm else 0.0
        for column in range(column_count):
            embedding[column] = (data[row_index, column] - shift) * factor
        embedding[column_count] = norm == 0 and is_query
        embedding[column_count + 1] = norm == 0 and not is_query

    def bound_embedding_error(self, embedding: Array, column_count: int) -> float:
        return 32 * (column_count + 8) * FLOAT64_EPSILON

    def get_sparse_scale(self, data: Any, row_index: int) -> float:
        _, scale, norm = _compute_normalization(self, data, row_index)
        return scale / norm if norm else 0.0

    def compute_sparse_correction(self, query_value: Any, row_values: Any) -> Any:
        return row_values * -(query_value + query_value)

    def get_disjoint_distance(self, query_total: float) -> float:
        return 1.0


class Correlation(Cosine):
    """The cosine distance between mean-centered rows. A constant row therefore counts as a zero vector."""

    supports_sparse = False

    def get_row_offset(self, data: Any, row_index: int) -> float:
        first_value = np.float64(data[row_index, 0])  # relative to this, the mean of a constant row is exact
        return (
            first_value
            + reduce_terms(_SumReducer(first_value, 1.0, 0.0, 1.0), data, row_index, data, row_index) / data.shape[1]
        )


class Haversine(Euclidean):
    """The angle between (latitude, longitude) pairs, all in radians."""

    supports_sparse = False

    @classmethod
    def from_data(cls, data: Any, **options: Any) -> Metric:
        if data.shape[1] != 2:
            raise ValueError(f"The haversine distance needs 2 columns, latitude and longitude, not {data.shape[1]}.")
        return super().from_data(data)

    def check_rows(self, data: Any) -> None:
        dense_data = data.toarray() if hasattr(data, "toarray") else data.astype(np.float64)
        max_magnitudes = abs(dense_data).max(axis=0)
        limits = {"latitude": math.pi / 2, "longitude": 2 * math.pi}
        for (name, limit), magnitude in zip(limits.items(), max_magnitudes, strict=True):
            # The float32 nearest to each limit is slightly larger than the limit.
            if magnitude > np.float32(limit):
                raise ValueError(
                    f"The haversine distance needs latitude, then longitude, in radians, but a {name} has the "
                    f"magnitude {magnitude:g}; the limit is {limit:.4f}. Convert degrees with numpy.radians."
                )

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        query_latitude = np.float64(queries[query_index, 0])
        row_latitude = np.float64(data[row_index, 0])
        latitude_sine = math.sin((query_latitude - row_latitude) / 2)
        longitude_sine = math.sin((np.float64(queries[query_index, 1]) - data[row_index, 1]) / 2)
        haversine = (
            latitude_sine * latitude_sine
            + math.cos(query_latitude) * math.cos(row_latitude) * longitude_sine * longitude_sine
        )
        return 2 * math.asin(math.sqrt(min(max(haversine, 0.0), 1.0)))

    def to_embedded_radius(self, radius: float) -> float:
        return 2 * math.sin(radius / 2) if radius < math.pi else math.inf

    def get_embedded_width(self, column_count: int) -> int:
        return 3

    def embed_row(self, data: Array, row_index: int, is_query: bool, embedding: Array) -> None:
        latitude = np.float64(data[row_index, 0])
        longitude = np.float64(data[row_index, 1])
        embedding[0] = math.cos(latitude) * math.cos(longitude)
        embedding[1] = math.cos(latitude) * math.sin(longitude)
        embedding[2] = math.sin(latitude)

    def bound_embedding_error(self, embedding: Array, column_count: int) -> float:
        return 1e-7  # the square root of a rounding error, where the terms of `haversine` cancel past a pole
