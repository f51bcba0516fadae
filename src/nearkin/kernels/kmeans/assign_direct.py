"""Assignment from float64 distances, without packing the rows: the fastest method for few centers or few passes."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH
from nearkin.kernels.kmeans.centers import Membership, record_slots
from nearkin.kernels.metrics.base import FLOAT64_EPSILON, MIN_SAFE_SUM, Metric, compute_distance
from nearkin.kernels.simd.blocks import fill_block, sum_terms_to_four_points
from nearkin.kernels.simd.vectors import (
    convert_dtype,
    find_lowest_bit,
    make_zeros,
    mask_first,
    select_lanes,
    store_vector,
    to_bitmask,
)


@inline_function
def _update_ranking(ranking: Any, losses: Any, center_index: int) -> tuple[Any, Any, Any]:
    """Add one center's squared distances to `ranking`: each lane's nearest center and two least squared distances."""
    nearest_center, min_loss, second_loss = ranking
    return (
        select_lanes(losses < min_loss, center_index, nearest_center),
        min(min_loss, losses),
        min(second_loss, max(min_loss, losses)),
    )


@inline_function
def _find_nearest_center(metric: Metric, distinct_centers: Array, data: Array, row: int) -> int:
    """Return the index of the center nearest to `data[row]` by exact distance; of equals, the lowest."""
    nearest_center = 0
    min_distance = np.inf
    for center_index in range(len(distinct_centers)):
        if distinct_centers[center_index, 0] < np.inf:
            distance = compute_distance(metric, distinct_centers, center_index, data, row)
            if distance < min_distance:
                nearest_center = center_index
                min_distance = distance
    return nearest_center


@jit_kernel
def copy_distinct_centers(centers: Array, distinct_centers: Array) -> None:
    """Copy `centers` to `distinct_centers`, whose row count is rounded up to a multiple of four.

    Padding and repeated centers are set to infinity: no distance is strictly greater, so no row is assigned to them.
    """
    column_count = centers.shape[1]
    for center_index in range(len(distinct_centers)):
        is_excluded = center_index >= len(centers)
        if not is_excluded:
            for earlier_index in range(center_index):
                column = 0
                while column < column_count and centers[earlier_index, column] == centers[center_index, column]:
                    column += 1
                is_excluded |= column == column_count
        for column in range(column_count):
            distinct_centers[center_index, column] = np.inf if is_excluded else centers[center_index, column]


@jit_kernel
def assign_direct(
    metric: Metric, data: Array, distinct_centers: Array, membership: Membership, losses: Array, start_row: int
) -> int:
    """Assign the rows of `data`, which are those of `membership` from `start_row` on, by Euclidean distance.

    Unless `losses` is empty, `losses[0]` gets the squared distances to the second nearest center, and `losses[1]` those
    to the nearest. Returns the number of changed rows, or 0 if `membership.previous_slots` is empty.
    """
    column_count = data.shape[1]
    block = np.empty((column_count, LANE_COUNT))
    slot_buffer = np.zeros(PANEL_WIDTH, np.int32)
    tracks_changes = len(membership.previous_slots) > 0
    # Two squared distances with a lower ratio may be ordered differently by the exact routine's order of summation.
    min_safe_ratio = 1 + 4 * (column_count + 8) * FLOAT64_EPSILON
    changed_count = 0
    for panel_start in range(0, len(data), PANEL_WIDTH):
        slots = slot_buffer if tracks_changes else membership.slots[start_row + panel_start :]
        for block_start in range(panel_start, min(panel_start + PANEL_WIDTH, len(data)), LANE_COUNT):
            fill_block(data, block_start, block)
            infinity = make_zeros(np.float64) + np.inf
            ranking = make_zeros(np.float64), infinity, infinity
            for center_index in range(0, len(distinct_centers), 4):
                losses_0, losses_1, losses_2, losses_3 = sum_terms_to_four_points(
                    metric, block, distinct_centers, center_index
                )
                ranking = _update_ranking(ranking, losses_0, center_index)
                ranking = _update_ranking(ranking, losses_1, center_index + 1)
                ranking = _update_ranking(ranking, losses_2, center_index + 2)
                ranking = _update_ranking(ranking, losses_3, center_index + 3)
            nearest_center, min_loss, second_loss = ranking
            store_vector(slots, block_start - panel_start, convert_dtype(nearest_center, np.int32))
            if len(losses):
                store_vector(losses, start_row + block_start, second_loss)
                store_vector(losses, losses.shape[1] + start_row + block_start, min_loss)
            ambiguous_mask = ~to_bitmask(second_loss > min_loss * min_safe_ratio + MIN_SAFE_SUM)
            ambiguous_mask &= mask_first(min(LANE_COUNT, len(data) - block_start))
            while ambiguous_mask:
                row = block_start + find_lowest_bit(ambiguous_mask)
                ambiguous_mask &= ambiguous_mask - 1
                slots[row - panel_start] = _find_nearest_center(metric, distinct_centers, data, row)
        if tracks_changes:
            row_count = min(PANEL_WIDTH, len(data) - panel_start)
            changed_count += record_slots(membership, start_row + panel_start, slot_buffer, row_count)
    return changed_count
