"""Assignment that skips the (row, group of centers) pairs that the bounds of earlier passes exclude.

Each row keeps an upper bound on the distance to its center and, for each group, a lower bound on the distance to the
other centers of that group (Hamerly; Ding and others). `bounds[group, row]` is the lower bound, and
`bounds[group_count, row]` the upper. A row is *active* in a group if it must be scored against that group.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, int64, jit_kernel, uint64
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH
from nearkin.kernels.kmeans.centers import (
    ALL_LANES,
    BOUND_COUNT,
    MAX_QUEUED_PAIRS,
    NEAREST_LOWER,
    NEAREST_UPPER,
    PAIR_ROW,
    PAIR_SLOT,
    ROUND_DOWN,
    ROUND_UP,
    SECOND_LOWER,
    AssignmentWorkspace,
    CenterSlots,
    Membership,
    queue_rerank_pairs,
    rank_panel,
    record_slots,
    rerank_queued_pairs,
)
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.simd.packing import PackedWords, ScalarQuantizer
from nearkin.kernels.simd.tile import gather_panel
from nearkin.kernels.simd.vectors import (
    find_lowest_bit,
    from_bitmask,
    gather_elements,
    load_vector,
    make_zeros,
    mask_first,
    prefetch_row,
    select_lanes,
    store_vector,
    to_bitmask,
)

_CHUNK_SIZE = 4096  # rows among which the active ones are gathered into panels; empirical, a multiple of PANEL_WIDTH


class _ChunkWorkspace(NamedTuple):
    """Scratch arrays for one chunk of rows. An `offset` is a row's index within the chunk."""

    active_masks: Array  # [group, panel]: a bit for each row that is active in the group
    active_rows: Array  # the indices of those rows, for one pass
    gathered_panel: PackedWords  # PANEL_WIDTH active rows
    gathered_errors: Array  # their quantization errors
    gathered_slots: Array  # their nearest slots in the group
    group_bounds: Array  # [group, BOUND_COUNT, offset]
    nearest_slots: Array  # [group, offset]: the nearest slot in each group; at `group_count`, the nearest of all


@inline_function
def _widen_bounds(
    centers: CenterSlots, slots: Array, bounds: Array, start_row: int, row_count: int, active_masks: Array
) -> None:
    """Widen the bounds of `row_count` rows from `start_row` by the centers' drift, and fill `active_masks`."""
    group_count = len(active_masks)
    stride = bounds.shape[1]
    for panel in range((row_count + PANEL_WIDTH - 1) // PANEL_WIDTH):
        for group in range(group_count):
            active_masks[group, panel] = 0
        for lane in range(0, PANEL_WIDTH, LANE_COUNT):
            row = start_row + panel * PANEL_WIDTH + lane
            slot = load_vector(slots, row)
            upper = load_vector(bounds, group_count * stride + row)
            upper = (upper + gather_elements(centers.slot_margins, slot)) * ROUND_UP  # its first row has the drifts
            store_vector(bounds, group_count * stride + row, upper)
            any_active_mask = 0
            for group in range(group_count):
                lower = (load_vector(bounds, group * stride + row) - centers.group_margins[group]) * ROUND_DOWN
                store_vector(bounds, group * stride + row, lower)
                active_mask = to_bitmask(lower > upper) ^ ALL_LANES
                active_masks[group, panel] |= active_mask << lane
                any_active_mask |= active_mask
            if any_active_mask:  # a row that is active in any group is also scored against its current center's group
                for group in range(group_count):
                    is_in_group = (slot < (group + 1) * centers.group_size) & (slot > group * centers.group_size - 1)
                    active_masks[group, panel] |= (to_bitmask(is_in_group) & any_active_mask) << lane
    remainder = row_count % PANEL_WIDTH
    if remainder:
        for group in range(group_count):
            active_masks[group, row_count // PANEL_WIDTH] &= (1 << remainder) - 1


@inline_function
def _list_active_rows(chunk: _ChunkWorkspace, pass_index: int, chunk_start: int, row_count: int) -> int:
    """Write the indices of one pass's rows to `chunk.active_rows`, and return their number.

    The last pass has the rows that are active in all groups, and pass `group` the others that are active in `group`.
    """
    group_count = len(chunk.active_masks)
    active_rows = chunk.active_rows
    active_count = 0
    for panel in range((row_count + PANEL_WIDTH - 1) // PANEL_WIDTH):
        active_mask = -1
        for group in range(group_count):
            active_mask &= chunk.active_masks[group, panel]
        if pass_index < group_count:
            active_mask ^= chunk.active_masks[pass_index, panel]
        while active_mask:
            active_rows[uint64(active_count)] = chunk_start + panel * PANEL_WIDTH + find_lowest_bit(active_mask)
            active_mask &= active_mask - 1
            active_count += 1
    for lane in range(0, PANEL_WIDTH, LANE_COUNT):  # the unused lanes of the last panel must gather a valid row
        store_vector(active_rows, active_count + lane, make_zeros(np.int32) + chunk_start)
    return active_count


@inline_function
def _gather_active_rows(
    packed_rows: PackedWords, quantization_errors: Array, chunk: _ChunkWorkspace, start_index: int, active_count: int
) -> None:
    """Gather one panel of `chunk.active_rows`, from `start_index` on, and prefetch the next."""
    gather_panel(packed_rows.words, chunk.active_rows, start_index, chunk.gathered_panel.words, 0)
    for lane in range(0, PANEL_WIDTH, LANE_COUNT):
        indices = load_vector(chunk.active_rows, start_index + lane)
        store_vector(chunk.gathered_panel.biases, lane, gather_elements(packed_rows.biases, indices))
        store_vector(chunk.gathered_errors, lane, gather_elements(quantization_errors, indices))
    for index in range(start_index + PANEL_WIDTH, min(start_index + 2 * PANEL_WIDTH, active_count)):
        prefetch_row(packed_rows.words, int64(chunk.active_rows[index]))


@inline_function
def _scatter_ranking(
    chunk: _ChunkWorkspace,
    workspace: AssignmentWorkspace,
    group: int,
    start_index: int,
    lane_count: int,
    chunk_start: int,
) -> None:
    """Copy the bounds and nearest slots of the gathered panel to its rows' entries for `group`."""
    group_bounds = chunk.group_bounds[group]
    slots = chunk.nearest_slots[group]
    for lane in range(lane_count):
        offset = uint64(chunk.active_rows[start_index + lane] - chunk_start)
        for bound in range(BOUND_COUNT):
            group_bounds[bound, offset] = workspace.bounds[bound, lane]
        slots[offset] = chunk.gathered_slots[lane]


@inline_function
def _get_active_lanes(chunk: _ChunkWorkspace, group: int, offset: int) -> Any:
    """Return a boolean vector: which of the rows from `offset` on are active in `group`."""
    return from_bitmask(chunk.active_masks[group, offset // PANEL_WIDTH] >> (offset % PANEL_WIDTH))


@inline_function
def _select_best_groups(chunk: _ChunkWorkspace, slots: Array, bounds: Array, row: int, offset: int) -> int:
    """For the vector of rows from `row` on, select the active group with the least upper bound, and update `bounds`.

    Returns the bitmask of the rows for which another group may hold the nearest center.
    """
    group_count = len(chunk.active_masks)
    stride = bounds.shape[1]
    nearest_slot = load_vector(slots, row)
    min_upper = make_zeros(np.float32) + np.inf
    best_group = make_zeros(np.int32) - 1
    for group in range(group_count):
        group_upper = load_vector(chunk.group_bounds, (BOUND_COUNT * group + NEAREST_UPPER) * _CHUNK_SIZE + offset)
        is_better = _get_active_lanes(chunk, group, offset) & ((group_upper < min_upper) | (best_group < 0))
        min_upper = select_lanes(is_better, group_upper, min_upper)
        best_group = select_lanes(is_better, group, best_group)
        group_slot = load_vector(chunk.nearest_slots, group * _CHUNK_SIZE + offset)
        nearest_slot = select_lanes(is_better, group_slot, nearest_slot)
    upper = min(min_upper, load_vector(bounds, group_count * stride + row))
    store_vector(bounds, group_count * stride + row, upper)
    store_vector(chunk.nearest_slots, group_count * _CHUNK_SIZE + offset, nearest_slot)

    ambiguous_mask = 0
    for group in range(group_count):
        is_active = _get_active_lanes(chunk, group, offset)
        nearest_lower = load_vector(chunk.group_bounds, (BOUND_COUNT * group + NEAREST_LOWER) * _CHUNK_SIZE + offset)
        second_lower = load_vector(chunk.group_bounds, (BOUND_COUNT * group + SECOND_LOWER) * _CHUNK_SIZE + offset)
        new_lower = select_lanes(best_group == group, second_lower, nearest_lower)
        old_lower = load_vector(bounds, group * stride + row)
        store_vector(bounds, group * stride + row, select_lanes(is_active, new_lower, old_lower))
        ambiguous_mask |= to_bitmask(is_active & (best_group != group)) & ~to_bitmask(nearest_lower > upper)
    return ambiguous_mask


@inline_function
def _queue_group_candidates(
    chunk: _ChunkWorkspace, bounds: Array, bounds_row: int, offset: int, pairs: Array, row: int, pair_count: int
) -> int:
    """Queue the nearest center of each group that may hold the nearest of all to `row`. Return the new `pair_count`."""
    group_count = len(chunk.active_masks)
    for group in range(group_count):
        if (chunk.active_masks[group, offset // PANEL_WIDTH] >> (offset % PANEL_WIDTH)) & 1:
            # Any of these groups may lose the rerank, so its lower bound must cover its nearest center too.
            nearest_lower = chunk.group_bounds[group, NEAREST_LOWER, offset]
            bounds[group, bounds_row] = nearest_lower
            if not nearest_lower > bounds[group_count, bounds_row]:
                pairs[pair_count, PAIR_ROW] = row
                pairs[pair_count, PAIR_SLOT] = chunk.nearest_slots[group, offset]
                pair_count += 1
    return pair_count


@jit_kernel
def assign_bounded(
    metric: Metric,
    quantizer: ScalarQuantizer,
    data: Array,
    packed_rows: PackedWords,
    quantization_errors: Array,
    centers: CenterSlots,
    membership: Membership,
    bounds: Array,
    start_row: int,
) -> tuple[int, int]:
    """As `assign_all`, but use and update `bounds`. `packed_rows` is packed row by row, not in panels."""
    group_count = len(bounds) - 1
    workspace = AssignmentWorkspace(
        np.empty((centers.group_size, PANEL_WIDTH), quantizer.score_prototype.dtype),
        np.empty((BOUND_COUNT, PANEL_WIDTH), np.float32),
        np.empty((MAX_QUEUED_PAIRS + centers.group_size, 2), np.int64),
        np.empty(MAX_QUEUED_PAIRS + centers.group_size),
    )
    pairs = workspace.rerank_pairs
    chunk = _ChunkWorkspace(
        np.empty((group_count, _CHUNK_SIZE // PANEL_WIDTH), np.int64),
        np.empty(_CHUNK_SIZE + PANEL_WIDTH, np.int32),
        PackedWords(
            np.empty((PANEL_WIDTH, quantizer.stride), quantizer.word_prototype.dtype), np.empty(PANEL_WIDTH, np.int32)
        ),
        np.empty(PANEL_WIDTH, np.float32),
        np.empty(PANEL_WIDTH, np.int32),
        np.empty((group_count, BOUND_COUNT, _CHUNK_SIZE), np.float32),
        np.empty((group_count + 1, _CHUNK_SIZE), np.int32),
    )
    changed_count = 0
    rerank_count = 0
    for chunk_start in range(0, len(data), _CHUNK_SIZE):
        row_count = min(_CHUNK_SIZE, len(data) - chunk_start)
        _widen_bounds(centers, membership.slots, bounds, start_row + chunk_start, row_count, chunk.active_masks)

        # Within each group, find the nearest center of each active row. A row that is active in all groups is
        # gathered only once, in the last pass.
        for pass_index in range(group_count + 1):
            first_group = pass_index % group_count
            stop_group = min(pass_index + 1, group_count)
            active_count = _list_active_rows(chunk, pass_index, chunk_start, row_count)
            pair_count = 0
            for start_index in range(0, active_count, PANEL_WIDTH):
                _gather_active_rows(packed_rows, quantization_errors, chunk, start_index, active_count)
                panel = chunk.gathered_panel
                lane_count = min(PANEL_WIDTH, active_count - start_index)
                is_last_panel = start_index + lane_count == active_count
                for group in range(first_group, stop_group):
                    ambiguous_mask = mask_first(lane_count) & rank_panel(
                        metric,
                        quantizer,
                        centers,
                        group,
                        panel,
                        0,
                        chunk.gathered_errors,
                        workspace,
                        chunk.gathered_slots,
                    )
                    _scatter_ranking(chunk, workspace, group, start_index, lane_count, chunk_start)
                    slots = chunk.nearest_slots[group]
                    while ambiguous_mask:
                        lane = find_lowest_bit(ambiguous_mask)
                        ambiguous_mask &= ambiguous_mask - 1
                        row = int64(chunk.active_rows[start_index + lane])
                        nearest_lower = workspace.bounds[NEAREST_LOWER, lane]
                        if nearest_lower > bounds[group_count, start_row + row]:
                            continue  # its upper bound excludes the whole group
                        # The rerank may swap the two nearest.
                        chunk.group_bounds[group, SECOND_LOWER, row - chunk_start] = nearest_lower
                        pair_count = queue_rerank_pairs(
                            quantizer, centers, group, workspace, lane, quantization_errors[row], data, row, pair_count
                        )
                        if pair_count > MAX_QUEUED_PAIRS:
                            rerank_count += rerank_queued_pairs(
                                metric, centers, data, workspace, pair_count, slots, chunk_start
                            )
                            pair_count = 0
                    # The queue holds the pairs of one group.
                    if pair_count and (is_last_panel or stop_group - first_group > 1):
                        rerank_count += rerank_queued_pairs(
                            metric, centers, data, workspace, pair_count, slots, chunk_start
                        )
                        pair_count = 0

        # Select among the groups' nearest centers.
        slots = chunk.nearest_slots[group_count]
        pair_count = 0
        padded_count = (row_count + PANEL_WIDTH - 1) & -PANEL_WIDTH
        for offset in range(0, padded_count, LANE_COUNT):
            vector_start = chunk_start + offset
            ambiguous_mask = _select_best_groups(chunk, membership.slots, bounds, start_row + vector_start, offset)
            while ambiguous_mask:
                row = vector_start + find_lowest_bit(ambiguous_mask)
                ambiguous_mask &= ambiguous_mask - 1
                prefetch_row(data, row)
                pair_count = _queue_group_candidates(
                    chunk, bounds, start_row + row, row - chunk_start, pairs, row, pair_count
                )
                if pair_count + group_count > MAX_QUEUED_PAIRS:
                    rerank_count += rerank_queued_pairs(
                        metric, centers, data, workspace, pair_count, slots, chunk_start
                    )
                    pair_count = 0
        rerank_count += rerank_queued_pairs(metric, centers, data, workspace, pair_count, slots, chunk_start)
        changed_count += record_slots(membership, start_row + chunk_start, slots, row_count)
    return changed_count, rerank_count
