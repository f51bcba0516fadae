"""The Mahalanobis distance."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function
from nearkin.kernels.metrics.base import FLOAT64_EPSILON, MAX_SAFE_SUM, MIN_SAFE_SUM
from nearkin.kernels.metrics.norms import Euclidean, check_overflow, compute_median_row
from nearkin.kernels.simd.reduction import reduce_terms
from nearkin.kernels.simd.vectors import load_like, reduce_sum

_RESCALING = 2.0**600  # brings a sum of squares back between MIN_SAFE_SUM and MAX_SAFE_SUM
_MIN_SCALE_EXPONENT = -900  # keeps the reciprocal of a column's scale finite
_EIGENVALUE_TOLERANCE = 1e-8  # a negative eigenvalue below this fraction of the largest counts as rounding error
_MIN_BLOCK_ROWS = 1024  # empirical
_BLOCK_VALUES = 2**20  # bounds the memory of the covariance's temporary arrays


@device_function
def _sum_squares(metric: Any, queries: Any, query_index: int, data: Any, row_index: int, scale: float) -> float:
    """Return the squared distance of a pair, after multiplying their difference by `scale`."""
    total = 0.0
    for axis in range(data.shape[1]):
        projection = (
            reduce_terms(
                _ProjectionReducer(metric.coefficients, axis * data.shape[1]), queries, query_index, data, row_index
            )
            * scale
        )
        total += projection * projection
    return total


def _compute_covariance(data: Array, column_scales: Array) -> Array:
    """Return the covariance of `data / column_scales`. Unlike `np.cov`, it copies only one block of rows at a time."""
    mean = data.mean(axis=0, dtype=np.float64)
    block_size = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // data.shape[1])
    blocks = (
        (data[start_index : start_index + block_size] - mean) / column_scales
        for start_index in range(0, len(data), block_size)
    )
    return np.asarray(sum(block.T @ block for block in blocks)) / max(1, len(data) - 1)


class Mahalanobis(Euclidean):
    """The Euclidean norm of `R @ (x - y)`, where `R.T @ R` is the inverse covariance `VI`.

    The coefficients are the rows of R, then an origin, then a row filled with an upper bound on the sum of `abs(R) @
    abs(x - origin)` over any stored row x.
    """

    supports_sparse = False
    option_names = ("V", "VI")

    @classmethod
    def from_data(cls, data: Any, V: Any = None, VI: Any = None, **options: Any) -> Self:
        column_count = data.shape[1]
        column_scales = np.ones(column_count)
        if V is None and VI is None:
            # A power of two near each column's range, so that no product underflows or overflows.
            exponents = np.frexp(data.max(axis=0).astype(np.float64) - data.min(axis=0))[1]
            column_scales = np.ldexp(column_scales, np.maximum(exponents, _MIN_SCALE_EXPONENT))
            V = _compute_covariance(data, column_scales)
        matrix = np.asarray(V if VI is None else VI, dtype=np.float64)
        if matrix.shape != (column_count, column_count) or not np.isfinite(matrix).all():
            raise ValueError(
                f"The mahalanobis distance needs V or VI as a finite {column_count} x {column_count} matrix."
            )
        # Unit diagonal first, so that columns of very unequal scale do not look singular.
        diagonal_roots = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        eigenvalues, eigenvectors = np.linalg.eigh((matrix + matrix.T) / 2 / diagonal_roots / diagonal_roots[:, None])
        if eigenvalues[0] < -_EIGENVALUE_TOLERANCE * abs(eigenvalues[-1]):
            raise ValueError("The mahalanobis distance needs a positive semi-definite V or VI.")
        is_nonzero = eigenvalues > column_count * FLOAT64_EPSILON * eigenvalues[-1]
        eigenvalue_roots = np.sqrt(np.where(is_nonzero, eigenvalues, 1))
        if VI is None:
            factor = (eigenvectors * is_nonzero / eigenvalue_roots).T / diagonal_roots  # the pseudoinverse of V
        else:
            factor = (eigenvectors * is_nonzero * eigenvalue_roots).T * diagonal_roots
        coefficients = np.vstack([factor / column_scales, compute_median_row(data), np.zeros(column_count)])
        return cls(2.0, np.ascontiguousarray(coefficients)).extend_to_rows(data)

    def check_rows(self, data: Any) -> None:
        check_overflow(data, float(abs(self.coefficients[:-2]).max()))

    def extend_to_rows(self, data: Any) -> Self:
        coefficients = self.coefficients.copy()
        origin = self.coefficients[-2]
        max_deviations = np.maximum(data.max(axis=0) - origin, origin - data.min(axis=0))
        coefficients[-1] = max(coefficients[-1, 0], (abs(coefficients[:-2]) @ max_deviations).sum())
        return self._replace(coefficients=coefficients)

    @classmethod
    def is_estimated(cls, options: Any) -> bool:
        return options.get("V") is None and options.get("VI") is None

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        total = _sum_squares(self, queries, query_index, data, row_index, 1.0)
        if MIN_SAFE_SUM < total < MAX_SAFE_SUM:
            return math.sqrt(total)
        scale = _RESCALING if total <= MIN_SAFE_SUM else 1 / _RESCALING
        return math.sqrt(_sum_squares(self, queries, query_index, data, row_index, scale)) / scale

    def embed_row(self, data: Array, row_index: int, is_query: bool, embedding: Array) -> None:
        column_count = data.shape[1]
        for axis in range(column_count):
            embedding[axis] = reduce_terms(
                _ProjectionReducer(self.coefficients, axis * column_count),
                data,
                row_index,
                self.coefficients,
                column_count,
            )
        if is_query:  # the last element of the buffer holds the query's own bound, for `bound_embedding_error`
            embedding[-1] = 0.0
            for axis in range(column_count):
                for column in range(column_count):
                    deviation = data[row_index, column] - self.coefficients[column_count, column]
                    embedding[-1] += abs(self.coefficients[axis, column] * deviation)

    def bound_embedding_error(self, embedding: Array, column_count: int) -> float:
        magnitude = (
            embedding[-1] + self.coefficients[column_count + 1, 0]
        )  # of the query's terms, and of any stored row's
        return 4 * (column_count + 2) * FLOAT64_EPSILON * magnitude + math.sqrt(MIN_SAFE_SUM)


class _ProjectionReducer(NamedTuple):
    """Sums the products of two rows' difference with the row of coefficients at the flat index `offset`."""

    coefficients: Array
    offset: int

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        return total + (left_value - right_value) * load_like(left_value, self.coefficients, self.offset + column)

    def join_partial_sums(self, totals: Any) -> float:
        return reduce_sum(totals)
