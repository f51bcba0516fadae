"""The negated inner product. docs/exactness.md derives its embedding and its error bound."""

import math
from typing import Any, Self

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.metrics.base import FLOAT64_EPSILON, MIN_SAFE_SUM, BlockMapper
from nearkin.kernels.metrics.norms import Euclidean, compute_median_row
from nearkin.kernels.simd.reduction import reduce_terms
from nearkin.kernels.simd.vectors import (
    add_square,
    convert_dtype,
    keep_first_lanes,
    load_first,
    load_vector,
    make_zeros,
    prevent_unroll,
    reduce_max,
    reduce_sum,
    store_vector,
)

# The rows of the coefficients, and the columns of the row `_SCALARS`.
_CENTER, _SCALARS = range(2)
_ROW_SCALE, _HALF_RANGE = range(2)

# These are empirical, and affect only speed.
_COLUMNS_PER_COMPLEMENT_COLUMN = 64  # divided among several columns, the complement needs no wider range than others
_SAMPLE_SIZE = 64
_UNCLIPPED_FRACTION = 0.9
_INT8_ERROR_FACTOR = 0.015  # int8 blurs a squared norm by about this times the half range times sqrt(column count)


@inline_function
def _load_deviations(data: Array, row_index: int, column: int, coefficients: Array) -> Any:
    """Return a float64 vector of `data[row_index]` minus the center, from `column` on, and 0 past the last column."""
    column_count = data.shape[1]
    offset = row_index * column_count + column
    # A masked load is slow on a cache miss, so it is used only at the end of the array.
    if offset + LANE_COUNT <= data.size:
        values = load_vector(data, offset)
    else:
        values = load_first(data, offset, column_count - column)
    values = convert_dtype(keep_first_lanes(values, column_count - column), np.float64)
    return values - load_vector(coefficients, column)


@jit_kernel
def _measure_deviations(coefficients: Array, data: Array) -> tuple[float, float, float]:
    """Return the lowest and the highest squared norm of a row of `data` minus the center, and its largest magnitude."""
    min_squared_norm = np.inf
    max_squared_norm = 0.0
    max_magnitudes = make_zeros(np.float64)
    for row_index in range(len(data)):
        squares = make_zeros(np.float64)
        column = 0
        while column < data.shape[1]:
            deviations = _load_deviations(data, row_index, column, coefficients)
            squares = add_square(squares, deviations)
            max_magnitudes = max(max_magnitudes, abs(deviations))
            column = prevent_unroll(column + LANE_COUNT)
        squared_norm = reduce_sum(squares)
        min_squared_norm = min(min_squared_norm, squared_norm)
        max_squared_norm = max(max_squared_norm, squared_norm)
    return min_squared_norm, max_squared_norm, reduce_max(max_magnitudes)


@inline_function
def _count_embedded_columns(column_count: int) -> int:
    """Return `column_count` plus the columns of the complement, which fill the last word of four int8 values."""
    return (column_count + column_count // _COLUMNS_PER_COMPLEMENT_COLUMN + 4) & -4


@device_function
def _embed_query(coefficients: Array, queries: Array, query_index: int, embedding: Array) -> None:
    """Scale a query so that its largest magnitude is the half range. `embedding[-1]` gets the original magnitude."""
    column_count = queries.shape[1]
    max_magnitude = 0.0
    for column in range(column_count):
        max_magnitude = max(max_magnitude, abs(np.float64(queries[query_index, column])))
    if max_magnitude == 0:  # any positive scale embeds a zero query
        max_magnitude = 1.0
    for column in range(column_count):
        embedding[column] = queries[query_index, column] / max_magnitude * coefficients[_SCALARS, _HALF_RANGE]
    for column in range(column_count, _count_embedded_columns(column_count)):
        embedding[column] = 0.0
    embedding[-1] = max_magnitude


@inline_function
def _embed_stored_row(coefficients: Array, data: Array, row_index: int, embedding: Array) -> None:
    """Center and scale a row into the unit ball, and append the complement, which makes its norm 1."""
    column_count = data.shape[1]
    row_scale = coefficients[_SCALARS, _ROW_SCALE]
    squares = make_zeros(np.float64)
    column = 0
    while column < column_count:
        values = _load_deviations(data, row_index, column, coefficients) * row_scale
        squares = add_square(squares, values)
        store_vector(embedding, column, values)
        column = prevent_unroll(column + LANE_COUNT)
    embedded_width = _count_embedded_columns(column_count)
    complement = math.sqrt(max(1 - reduce_sum(squares), 0.0) / (embedded_width - column_count))
    for column in range(column_count, embedded_width):
        embedding[column] = complement


@device_function
def _sum_query_terms(coefficients: Array, embedding: Array, column_count: int) -> tuple[float, float, float]:
    """Return an embedded query's squared norm, and the sum and the L1 norm of its products with the scaled center."""
    squares = make_zeros(np.float64)
    products = make_zeros(np.float64)
    magnitudes = make_zeros(np.float64)
    for column in range(0, column_count, LANE_COUNT):
        values = load_vector(embedding, column)
        terms = values * (load_vector(coefficients, column) * coefficients[_SCALARS, _ROW_SCALE])
        squares = add_square(squares, values)
        products = products + terms
        magnitudes = magnitudes + abs(terms)
    return reduce_sum(squares), reduce_sum(products), reduce_sum(magnitudes)


@inline_function
def _get_slope(coefficients: Array) -> float:
    """Return the ratio of a squared embedded norm to a normalized distance."""
    return 2 * coefficients[_SCALARS, _HALF_RANGE] * coefficients[_SCALARS, _ROW_SCALE]


def _choose_half_range(embedded_sample: Array, max_magnitude: float) -> float:
    """Return half the side of a box that holds most rows of `embedded_sample`, whose complement is left out.

    A smaller box has finer steps, which wide rows need at int8. Clipping a value of `max_magnitude` to the box may
    lower a squared norm by only as much as int8 blurs it: max_magnitude**2 - half_range**2 <= 2 * blur * half_range.
    """
    blur = _INT8_ERROR_FACTOR * math.sqrt(embedded_sample.shape[1]) / 2
    row_magnitudes = np.sort(abs(embedded_sample).max(axis=1))
    typical_magnitude = float(row_magnitudes[int(_UNCLIPPED_FRACTION * len(row_magnitudes))])
    return max(typical_magnitude, math.hypot(max_magnitude, blur) - blur)


class InnerProduct(Euclidean):
    """The negated inner product. It can be negative, and a row need not be its own nearest neighbor.

    Stored rows are embedded on the unit sphere, where their squared distance from a query is linear in the product.
    The coefficients are empty until `fit_embedding`, and only the embedding reads them. Their first row is the center,
    padded with zeros to whole vectors. The second has the scale of the stored rows, and half the side of their box.
    """

    supports_tree = False
    has_negative_distances = True

    def fit_embedding(self, data: Array, map_blocks: BlockMapper) -> Self:
        column_count = data.shape[1]
        coefficients = np.zeros((2, (column_count + LANE_COUNT - 1) & -LANE_COUNT))
        center = compute_median_row(data)
        coefficients[_CENTER, :column_count] = center
        measurements = np.array(map_blocks(lambda block: _measure_deviations(coefficients, block)))
        min_squared_norm = measurements[:, 0].min()
        _, max_squared_norm, max_magnitude = measurements.max(axis=0).tolist()
        squared_radius = max(max_squared_norm, MIN_SAFE_SUM)
        row_scale = 1 / math.sqrt(squared_radius)
        complement_count = self.get_embedded_width(column_count) - column_count
        max_complement = math.sqrt((squared_radius - min_squared_norm) / squared_radius / complement_count)
        embedded_sample = (data[:: 1 + len(data) // _SAMPLE_SIZE] - center) * row_scale
        half_range = _choose_half_range(embedded_sample, max_magnitude * row_scale)
        coefficients[_SCALARS, _ROW_SCALE] = row_scale
        coefficients[_SCALARS, _HALF_RANGE] = max(half_range, max_complement / 2)
        return self._replace(coefficients=coefficients)

    def get_embedded_box(self, column_count: int) -> tuple[Array, Array]:
        half_range = self.coefficients[_SCALARS, _HALF_RANGE]
        lower_bounds = np.zeros(self.get_embedded_width(column_count))
        lower_bounds[:column_count] = -half_range
        return lower_bounds, lower_bounds + 2 * half_range

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        return total + left_value * right_value

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        return 0.0 - reduce_terms(self, queries, query_index, data, row_index)  # unlike a negation, never -0.0

    def get_embedded_width(self, column_count: int) -> int:
        return _count_embedded_columns(column_count)

    def embed_row(self, data: Array, row_index: int, is_query: bool, embedding: Array) -> None:
        if is_query:
            _embed_query(self.coefficients, data, row_index, embedding)
        else:
            _embed_stored_row(self.coefficients, data, row_index, embedding)

    def compute_distance_normalization(self, embedding: Array, column_count: int) -> tuple[float, float]:
        squared_norm, center_product, _ = _sum_query_terms(self.coefficients, embedding, column_count)
        return embedding[-1], (squared_norm + 1 + 2 * center_product) / _get_slope(self.coefficients)

    def to_embedded_radius(self, radius: float) -> float:
        return math.sqrt(max(radius, 0.0) * _get_slope(self.coefficients))

    def bound_embedding_error(self, embedding: Array, column_count: int) -> float:
        squared_norm, _, center_magnitude = _sum_query_terms(self.coefficients, embedding, column_count)
        rounding_error = 8 * (column_count + 16) * FLOAT64_EPSILON * (squared_norm + 1 + center_magnitude)
        underflow_error = MIN_SAFE_SUM / embedding[-1] * _get_slope(self.coefficients)
        squared_norm_error = rounding_error + underflow_error
        # No stored row is nearer to the query than the unit sphere is. Halving that gap covers its own rounding.
        min_norm = abs(math.sqrt(squared_norm) - 1) / 2
        return squared_norm_error / max(math.sqrt(squared_norm_error), min_norm)

    def get_sparse_total_weight(self) -> float:
        return 0.0  # the corrections alone, (q - x)**2 - q**2 - x**2, sum to twice the distance

    def to_sparse_limit(self, radius: float) -> float:
        return 2 * radius

    def get_disjoint_distance(self, query_total: float) -> float:
        return 0.0
