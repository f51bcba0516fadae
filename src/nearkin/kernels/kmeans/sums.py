"""Each cluster's float64 sums, updated incrementally from the rows that enter and leave it.

Rows are summed as differences from an *anchor*, a point near their cluster. A large offset in the data then causes no
cancellation, and the cluster's inertia follows from the sums alone.
"""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel, uint64
from nearkin.kernels.jit.processor import PANEL_WIDTH
from nearkin.kernels.kmeans.centers import Membership
from nearkin.kernels.metrics.base import Metric, embed_row
from nearkin.kernels.simd.packing import get_embedding_size
from nearkin.kernels.simd.vectors import (
    fill_array,
    find_lowest_bit,
    load_like,
    make_eight_zeros,
    mask_first,
    prefetch_element,
    prefetch_row,
    prevent_unroll,
    reduce_sum,
    store_vector,
)

_VECTOR_SIZE = 8

# A cluster's sums are its columns, padded to a multiple of _VECTOR_SIZE, followed by one vector of these statistics.
_WEIGHT = -8
_SIZE = -7
_SQUARES = -6  # the weighted sum of squared distances from the anchor
_REMOVED_SQUARES = -5
_REMOVED_WEIGHT = -4
_POSITIVE_COUNT = -3  # the rows of positive weight

# A row changes that vector by a linear combination of four terms, whose coefficients depend on its direction.
_TERM_COUNT = 4
_CONSTANT_TERM, _WEIGHT_TERM, _SQUARES_TERM, _POSITIVE_TERM = range(_TERM_COUNT)
_ADD, _REMOVE = range(2)


def _create_coefficients() -> Array:
    """Return the array [_ADD or _REMOVE, term, statistic]."""
    coefficients = np.zeros((2, _TERM_COUNT, _VECTOR_SIZE))
    for direction, sign in ((_ADD, 1), (_REMOVE, -1)):
        coefficients[direction, _CONSTANT_TERM, _SIZE] = sign
        coefficients[direction, _WEIGHT_TERM, _WEIGHT] = sign
        coefficients[direction, _SQUARES_TERM, _SQUARES] = sign
        coefficients[direction, _POSITIVE_TERM, _POSITIVE_COUNT] = sign
    coefficients[_REMOVE, _WEIGHT_TERM, _REMOVED_WEIGHT] = 1
    coefficients[_REMOVE, _SQUARES_TERM, _REMOVED_SQUARES] = 1
    return coefficients


_COEFFICIENTS = _create_coefficients()

# A sum is inaccurate once what has passed through it exceeds its value by this factor: it has lost 12 bits.
_MAX_CANCELLATION = 2.0**12

# Moves are queued so that their rows can be prefetched. The lengths and distances, in rows, are empirical.
_MAX_QUEUED_MOVES = 1024
_MOVE_ROW, _MOVE_NEW_CLUSTER, _MOVE_OLD_CLUSTER = range(3)
_ROW_PREFETCH_DISTANCE = 24
_SLOT_PREFETCH_DISTANCE = 512
_SLOTS_PER_CACHE_LINE = 16

# The rows of the `statistics` that `read_sums` writes.
RESULT_WEIGHT, RESULT_SIZE, RESULT_INERTIA, RESULT_IS_INACCURATE = range(4)


@inline_function
def _accumulate_row(embedding: Array, weight: float, sign: float, anchors: Array, sums: Array, cluster: int) -> None:
    """Add the row `embedding` to `sums[cluster]`, or remove it if `sign` is -1."""
    width = anchors.shape[1]
    start_index = cluster * (width + _VECTOR_SIZE)
    squares = make_eight_zeros(np.float64)
    column = 0
    while column < width:
        difference = load_like(squares, embedding, column) - load_like(squares, anchors, cluster * width + column)
        column_sums = load_like(squares, sums, start_index + column)
        store_vector(sums, start_index + column, column_sums + difference * (sign * weight))
        squares += difference * difference
        column = prevent_unroll(column + _VECTOR_SIZE)

    weighted_squares = reduce_sum(squares) * weight
    is_positive = 1.0 if weight > 0 else 0.0
    direction = _ADD if sign > 0 else _REMOVE
    offset = direction * _TERM_COUNT * _VECTOR_SIZE
    change = load_like(squares, _COEFFICIENTS, offset + _CONSTANT_TERM * _VECTOR_SIZE)
    change += load_like(squares, _COEFFICIENTS, offset + _WEIGHT_TERM * _VECTOR_SIZE) * weight
    change += load_like(squares, _COEFFICIENTS, offset + _SQUARES_TERM * _VECTOR_SIZE) * weighted_squares
    change += load_like(squares, _COEFFICIENTS, offset + _POSITIVE_TERM * _VECTOR_SIZE) * is_positive
    statistics_index = start_index + width
    store_vector(sums, statistics_index, load_like(squares, sums, statistics_index) + change)


@jit_kernel
def update_sums(
    metric: Metric,
    data: Array,
    weights: Array,
    membership: Membership,
    start_row: int,
    slot_clusters: Array,
    add_all: bool,
    anchors: Array,
    block_size: int,
    sums: Array,
) -> None:
    """Move each row whose slot changed from its old cluster's sums to its new one's or, with `add_all`, add every row.

    The rows of `data` are those of `membership` from `start_row` on. Empty `weights` are all 1. `slot_clusters` has
    each slot's cluster, or -1 to skip that cluster. `sums` is [block of `block_size` rows, cluster, column].
    """
    embedding = np.zeros(get_embedding_size(metric, data.shape[1]))
    moves = np.empty((_MAX_QUEUED_MOVES + PANEL_WIDTH, 3), np.int64)
    move_count = 0
    block_stop = block_size - start_row % block_size
    for panel_start in range(0, len(data), PANEL_WIDTH):
        changed_mask = -1 if add_all else membership.changed_masks[(start_row + panel_start) // PANEL_WIDTH]
        prefetch_start = start_row + panel_start + _SLOT_PREFETCH_DISTANCE
        for prefetch_index in range(prefetch_start, prefetch_start + PANEL_WIDTH, _SLOTS_PER_CACHE_LINE):
            prefetch_element(membership.slots, prefetch_index)
            prefetch_element(membership.previous_slots, prefetch_index)
        changed_mask &= mask_first(min(PANEL_WIDTH, len(data) - panel_start))
        while changed_mask:
            changed_row = uint64(panel_start + find_lowest_bit(changed_mask))
            changed_mask &= changed_mask - 1
            slot_index = uint64(start_row) + changed_row
            new_cluster = slot_clusters[np.uint32(membership.slots[slot_index])]
            old_cluster = -1 if add_all else slot_clusters[np.uint32(membership.previous_slots[slot_index])]
            moves[move_count, _MOVE_ROW] = changed_row
            moves[move_count, _MOVE_NEW_CLUSTER] = new_cluster
            moves[move_count, _MOVE_OLD_CLUSTER] = old_cluster
            move_count += (new_cluster >= 0) | (old_cluster >= 0)  # a branchless conditional append

        # Apply the queued moves when the queue is full, and at the end of a block or of the data.
        panel_stop = panel_start + PANEL_WIDTH
        if move_count < _MAX_QUEUED_MOVES and panel_stop < min(len(data), block_stop):
            continue
        block_sums = sums[(start_row + panel_start) // block_size]
        if panel_stop == block_stop:
            block_stop += block_size
        for move in range(-_ROW_PREFETCH_DISTANCE, move_count):
            if move + _ROW_PREFETCH_DISTANCE < move_count:
                prefetch_row(data, moves[move + _ROW_PREFETCH_DISTANCE, _MOVE_ROW])
            if move >= 0:
                row = moves[move, _MOVE_ROW]
                new_cluster = moves[move, _MOVE_NEW_CLUSTER]
                old_cluster = moves[move, _MOVE_OLD_CLUSTER]
                embed_row(metric, data, row, False, embedding)
                weight = weights[row] if len(weights) else 1.0
                if new_cluster >= 0:
                    _accumulate_row(embedding, weight, 1.0, anchors, block_sums, new_cluster)
                if old_cluster >= 0:
                    _accumulate_row(embedding, weight, -1.0, anchors, block_sums, old_cluster)
        move_count = 0


@jit_kernel
def read_sums(sums: Array, anchors: Array, centers: Array, means: Array, statistics: Array) -> int:
    """Add up the blocks of `sums` in order, write `means` and `statistics`, and return the inaccurate clusters' count.

    `statistics` is [RESULT_*, cluster], with the inertia about the embedded `centers`. The mean of a cluster without
    weight is its center. The caller recomputes an inaccurate cluster's sums from a new anchor.
    """
    merged = np.empty(sums.shape[2])
    inaccurate_count = 0
    for cluster in range(len(anchors)):
        fill_array(merged, 0)
        for block in range(len(sums)):
            for column in range(len(merged)):
                merged[column] += sums[block, cluster, column]
        weight = merged[_WEIGHT] if merged[_POSITIVE_COUNT] else 0.0  # discards the residue of removed rows
        inverse_weight = 1 / weight if weight > 0 else 0.0

        anchor_squares = make_eight_zeros(np.float64)  # sums to weight * |mean - anchor|^2
        for column in range(0, anchors.shape[1], _VECTOR_SIZE):
            column_sums = load_like(anchor_squares, merged, column)
            anchor_squares += column_sums * (column_sums * inverse_weight)
        squared_shift = 0.0  # |mean - center|^2
        for column in range(centers.shape[1]):
            mean_offset = merged[column] * inverse_weight
            means[cluster, column] = anchors[cluster, column] + mean_offset if weight > 0 else centers[cluster, column]
            squared_shift += (anchors[cluster, column] - centers[cluster, column] + mean_offset) ** 2
        inertia_about_mean = max(merged[_SQUARES] - reduce_sum(anchor_squares), 0.0) if weight > 0 else 0.0

        is_inaccurate = merged[_POSITIVE_COUNT] > 0 and (
            merged[_SQUARES] + merged[_REMOVED_SQUARES] > _MAX_CANCELLATION * inertia_about_mean
            or merged[_REMOVED_WEIGHT] > _MAX_CANCELLATION * weight
        )
        statistics[RESULT_WEIGHT, cluster] = weight
        statistics[RESULT_SIZE, cluster] = merged[_SIZE]
        statistics[RESULT_INERTIA, cluster] = inertia_about_mean + weight * squared_shift
        statistics[RESULT_IS_INACCURATE, cluster] = is_inaccurate
        inaccurate_count += is_inaccurate
    return inaccurate_count
