"""Exact distances, for callers that need their values and not only the nearest center."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import int64, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.metrics.base import MAX_SAFE_SUM, MIN_SAFE_SUM, Metric, compute_distance, to_norm
from nearkin.kernels.simd.blocks import fill_block
from nearkin.kernels.simd.reduction import reduce_block_terms
from nearkin.kernels.simd.vectors import find_lowest_bit, store_first, to_bitmask


@jit_kernel
def compute_distances(metric: Metric, queries: Any, data: Any, out: Array) -> None:
    """Write the distance from `queries[query]` to `data[row]` to `out[query, row]`."""
    for query in range(out.shape[0]):
        for row in range(out.shape[1]):
            out[query, row] = compute_distance(metric, queries, query, data, row)


@jit_kernel
def compute_euclidean_distances(metric: Metric, queries: Array, data: Array, out: Array) -> None:
    """As `compute_distances`, bit for bit, for the unweighted Euclidean metric, with a row of `data` in each lane."""
    block = np.empty((data.shape[1], LANE_COUNT))
    for block_start in range(0, len(data), LANE_COUNT):
        fill_block(data, block_start, block)
        row_count = min(LANE_COUNT, len(data) - block_start)
        for query in range(len(queries)):
            sums = reduce_block_terms(metric, queries, query, block)
            store_first(out, query * len(data) + block_start, to_norm(metric, sums), row_count)
            # Where squares may have underflowed or overflowed, the scalar routine rescales.
            unsafe_mask = ~to_bitmask((sums > MIN_SAFE_SUM) & (sums < MAX_SAFE_SUM)) & ((1 << row_count) - 1)
            while unsafe_mask:
                row = block_start + find_lowest_bit(unsafe_mask)
                unsafe_mask &= unsafe_mask - 1
                out[query, row] = compute_distance(metric, queries, query, data, row)


@jit_kernel
def compute_assigned_distances(metric: Metric, data: Array, centers: Array, labels: Array, out: Array) -> None:
    """Write the distance from `data[row]` to `centers[labels[row]]` to `out[row]`."""
    for row in range(len(out)):
        out[row] = compute_distance(metric, centers, int64(labels[row]), data, row)


@jit_kernel
def compute_squared_shift(old_centers: Array, new_centers: Array) -> float:
    """Return the squared Frobenius norm of `new_centers - old_centers`."""
    squared_shift = 0.0
    for center_index in range(len(old_centers)):
        for column in range(old_centers.shape[1]):
            squared_shift += (new_centers[center_index, column] - old_centers[center_index, column]) ** 2
    return squared_shift
