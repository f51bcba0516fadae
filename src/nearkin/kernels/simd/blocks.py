"""Distances for a block of rows, one in each vector lane, computed from float64 values without quantization.

A block has the shape [column, lane]. Like the tile's scores, its totals are only used to exclude rows.
"""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.metrics.base import Metric, add_term
from nearkin.kernels.simd.vectors import (
    convert_dtype,
    gather_elements,
    load_like,
    load_strided,
    load_vector,
    make_zeros,
    prefetch_element,
    prevent_unroll,
    store_vector,
)

LANE_INDICES = np.arange(LANE_COUNT, dtype=np.int64)
_PREFETCH_DISTANCE = 256  # elements beyond the next block; empirical


@inline_function
def load_block_column(data: Array, start_row: int, column: int) -> Any:
    """Load one column of the block that begins at `start_row`. The last block is padded with the last row."""
    column_count = data.shape[1]
    if start_row + LANE_COUNT > len(data):
        row_indices = min(load_vector(LANE_INDICES, 0) + start_row, len(data) - 1)
        return convert_dtype(gather_elements(data, row_indices * column_count + column), np.float64)
    # The hardware prefetcher cannot track one stream for each lane.
    prefetch_offset = (start_row + LANE_COUNT) * column_count + column * LANE_COUNT + _PREFETCH_DISTANCE
    prefetch_element(data, prefetch_offset)
    prefetch_element(data, prefetch_offset + LANE_COUNT // 2)
    return convert_dtype(load_strided(data, start_row * column_count + column, column_count), np.float64)


@inline_function
def fill_block(data: Array, start_row: int, block: Array) -> None:
    """Transpose the `LANE_COUNT` rows of `data` from `start_row` on into `block`."""
    column = 0
    while column < data.shape[1]:
        store_vector(block, column * LANE_COUNT, load_block_column(data, start_row, column))
        column = prevent_unroll(column + 1)


@inline_function
def sum_terms_to_four_points(
    metric: Metric, block: Array, points: Array, start_index: int
) -> tuple[Any, Any, Any, Any]:
    """Return each lane's total of terms to each of `points[start_index : start_index + 4]`."""
    stride = points.shape[1]
    column = 0
    totals_0 = totals_1 = totals_2 = totals_3 = make_zeros(np.float64)
    while column < len(block):
        values = load_vector(block, column * LANE_COUNT)
        offset = start_index * stride + column
        totals_0 = add_term(metric, totals_0, values - load_like(0.0, points, offset))
        totals_1 = add_term(metric, totals_1, values - load_like(0.0, points, offset + stride))
        totals_2 = add_term(metric, totals_2, values - load_like(0.0, points, offset + 2 * stride))
        totals_3 = add_term(metric, totals_3, values - load_like(0.0, points, offset + 3 * stride))
        column = prevent_unroll(column + 1)
    return totals_0, totals_1, totals_2, totals_3
