"""The parts of k-means assignment that `assign_all` and `assign_bounded` share.

The distance tile holds a panel of data rows in its lanes, and takes the centers as its queries. Centers are stored in
*slots*, a permutation in which each *group* of consecutive slots holds nearby centers. A panel's scores bound each
row's distance to its nearest and second nearest center, in float32 and the quantizer's units. A row whose bounds
overlap is *ambiguous*, and is reranked by exact distances. docs/exactness.md derives the bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, int64, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH, TILE_HEIGHT
from nearkin.kernels.metrics.base import Metric, compute_distance, embed_row
from nearkin.kernels.simd.packing import (
    PackedWords,
    ScalarQuantizer,
    estimate_distances,
    get_embedding_size,
    get_max_score,
    is_quantized,
    pack_row,
)
from nearkin.kernels.simd.tile import compute_pair_tile, compute_tile
from nearkin.kernels.simd.vectors import (
    count_bits,
    fill_array,
    gather_elements,
    load_vector,
    make_zeros,
    mask_first,
    prefetch_row,
    select_lanes,
    store_vector,
    to_bitmask,
)

# Factors that widen a bound by the rounding error of a few float32 operations.
ROUND_UP = 1 + 2.0**-20
ROUND_DOWN = 1 - 2.0**-20
_UNDERFLOW_MARGIN = 1e-35  # keeps an upper bound valid where float32 underflows

# A row's bounds: lower and upper on the distance to the nearest center, and lower on that to the second nearest.
BOUND_COUNT = 3
NEAREST_LOWER, NEAREST_UPPER, SECOND_LOWER = range(BOUND_COUNT)

ALL_LANES = (1 << LANE_COUNT) - 1

# The rerank queue is flushed once it is longer than this. One row adds at most `group_size` pairs before that.
MAX_QUEUED_PAIRS = 256
PAIR_ROW, PAIR_SLOT = range(2)

# The rows of `CenterSlots.slot_margins`, and the last two entries of `CenterSlots.group_margins`.
_DRIFT, _CLIPPING_ERROR = range(2)
_MAX_QUANTIZATION_ERROR = -2
_MAX_CLIPPING_ERROR = -1

_PAIR_TILE_HEIGHT = 2
_MAX_PAIR_TILE_SLOTS = 4  # so few remaining slots are scored by pair tiles, not by a partly used full tile

# An integer score may be 1 too low, so the distance d may be up to sqrt(d**2 + 2) - d too low.
_SHORT_DISTANCE = 16
_SHORT_DISTANCE_MARGIN = 1.5  # at least sqrt(2)
_LONG_DISTANCE_MARGIN = 1 / _SHORT_DISTANCE


class CenterSlots(NamedTuple):
    """The centers, exact and packed, with the margins by which they widen distance bounds."""

    values: Array  # float64 [center, column]
    embeddings: Array  # float64 [center, embedded column]
    center_indices: Array  # the center in each slot
    group_size: int  # slots per group; a multiple of TILE_HEIGHT
    packed_centers: PackedWords  # by slot, as the tile's queries
    slot_margins: Array  # float32 [_DRIFT or _CLIPPING_ERROR, slot]; the drift is the length of the center's last move
    group_margins: Array  # float32: each group's largest drift, then _MAX_QUANTIZATION_ERROR and _MAX_CLIPPING_ERROR


class Membership(NamedTuple):
    """Each row's slot, and the changes of the last pass. The arrays are padded to whole panels."""

    slots: Array
    changed_masks: Array  # for each panel, a bit for each row whose slot changed
    previous_slots: Array  # valid only for those rows


class AssignmentWorkspace(NamedTuple):
    """Scratch arrays for one panel, and the queue of (row, slot) pairs to rerank."""

    scores: Array  # [slot in group, lane]
    bounds: Array  # [BOUND_COUNT, lane]
    rerank_pairs: Array  # [MAX_QUEUED_PAIRS + group_size, PAIR_ROW or PAIR_SLOT]; a row's pairs are consecutive
    pair_distances: Array  # for each pair, once it is reranked


@jit_kernel
def move_centers(metric: Metric, quantizer: ScalarQuantizer, new_values: Array, centers: CenterSlots) -> None:
    """Set `centers` to `new_values`: embed and pack each center, and record its margins."""
    embedding = np.zeros(get_embedding_size(metric, new_values.shape[1]))
    embedded_width = centers.embeddings.shape[1]
    fill_array(centers.group_margins, 0)
    for slot in range(len(new_values)):
        center_index = centers.center_indices[slot]
        embed_row(metric, new_values, int64(center_index), True, embedding)
        squared_drift = 0.0
        for column in range(embedded_width):
            squared_drift += ((embedding[column] - centers.embeddings[center_index, column]) * quantizer.scale) ** 2
            centers.embeddings[center_index, column] = embedding[column]
        for column in range(new_values.shape[1]):
            centers.values[center_index, column] = new_values[center_index, column]

        bias, quantization_error, clipping_error = pack_row(
            quantizer, embedding, True, centers.packed_centers.words, slot
        )
        centers.packed_centers.biases[slot] = bias
        if not is_quantized(quantizer.word_prototype):
            quantization_error = 0.0  # for float words, the data row's own error covers the center's

        drift = math.sqrt(squared_drift) * ROUND_UP + _UNDERFLOW_MARGIN
        centers.slot_margins[_DRIFT, slot] = drift
        centers.slot_margins[_CLIPPING_ERROR, slot] = clipping_error * ROUND_UP
        group = slot // centers.group_size
        margins = centers.group_margins
        margins[group] = max(margins[group], drift)
        error_bound = (quantization_error + quantizer.absolute_error) * ROUND_UP + _UNDERFLOW_MARGIN
        margins[_MAX_QUANTIZATION_ERROR] = max(margins[_MAX_QUANTIZATION_ERROR], error_bound)
        margins[_MAX_CLIPPING_ERROR] = max(margins[_MAX_CLIPPING_ERROR], clipping_error)


@inline_function
def rank_panel(
    metric: Metric,
    quantizer: ScalarQuantizer,
    centers: CenterSlots,
    group: int,
    panels: PackedWords,
    panel: int,
    quantization_errors: Array,
    workspace: AssignmentWorkspace,
    nearest_slots: Array,
) -> int:
    """Score the rows of `panel` against the centers of `group`, and return the bitmask of the ambiguous lanes.

    Writes each lane's best slot to `nearest_slots`, and its scores and bounds to `workspace`.
    """
    start_slot = group * centers.group_size
    slot_count = min(centers.group_size, len(centers.values) - start_slot)
    slot = 0
    while slot + _MAX_PAIR_TILE_SLOTS < slot_count:
        compute_tile(metric, centers.packed_centers, start_slot + slot, panels, panel, workspace.scores[slot:], ())
        slot += TILE_HEIGHT
    while slot < slot_count:
        compute_pair_tile(metric, centers.packed_centers, start_slot + slot, panels, panel, workspace.scores[slot:], ())
        slot += _PAIR_TILE_HEIGHT

    ambiguous_mask = 0
    for lane in range(0, PANEL_WIDTH, LANE_COUNT):
        best_score = second_score = make_zeros(workspace.scores) + get_max_score(workspace.scores)
        nearest_slot = current_slot = make_zeros(np.int32) + start_slot
        for slot in range(slot_count):
            score = load_vector(workspace.scores, slot * PANEL_WIDTH + lane)
            second_score = min(second_score, max(best_score, score))
            nearest_slot = select_lanes(score < best_score, current_slot, nearest_slot)
            best_score = min(best_score, score)
            current_slot = current_slot + 1

        distance = estimate_distances(quantizer, best_score)
        row_error = load_vector(quantization_errors, panel * PANEL_WIDTH + lane)
        error = row_error + centers.group_margins[_MAX_QUANTIZATION_ERROR]
        nearest_upper = distance
        if is_quantized(quantizer.word_prototype):
            short_margin = make_zeros(np.float32) + _SHORT_DISTANCE_MARGIN
            nearest_upper = distance + select_lanes(distance > _SHORT_DISTANCE, _LONG_DISTANCE_MARGIN, short_margin)
        nearest_upper = (nearest_upper + error) * ((1 + quantizer.relative_error) * ROUND_UP)
        if centers.group_margins[_MAX_CLIPPING_ERROR] > 0:
            clipping_indices = nearest_slot + _CLIPPING_ERROR * centers.slot_margins.shape[1]
            nearest_upper = (nearest_upper + gather_elements(centers.slot_margins, clipping_indices)) * ROUND_UP
        lower_factor = (1 - quantizer.relative_error) * ROUND_DOWN
        second_lower = estimate_distances(quantizer, second_score) * lower_factor - error

        store_vector(workspace.bounds, NEAREST_LOWER * PANEL_WIDTH + lane, distance * lower_factor - error)
        store_vector(workspace.bounds, NEAREST_UPPER * PANEL_WIDTH + lane, nearest_upper)
        store_vector(workspace.bounds, SECOND_LOWER * PANEL_WIDTH + lane, second_lower)
        store_vector(nearest_slots, lane, nearest_slot)
        ambiguous_mask |= (to_bitmask(second_lower > nearest_upper) ^ ALL_LANES) << lane
    return ambiguous_mask


@inline_function
def has_clipped_candidate(centers: CenterSlots, workspace: AssignmentWorkspace, lane: int) -> bool:
    """Return whether a clipped center has one of the two best scores of `lane`. All centers must be in one group."""
    if not centers.group_margins[_MAX_CLIPPING_ERROR] > 0:
        return False
    min_clipped_score = get_max_score(workspace.scores)
    for slot in range(len(centers.values)):
        if centers.slot_margins[_CLIPPING_ERROR, slot] > 0:
            min_clipped_score = min(min_clipped_score, workspace.scores[slot, lane])
    better_count = 0
    for slot in range(len(centers.values)):
        better_count += workspace.scores[slot, lane] < min_clipped_score
    return better_count < 2


@inline_function
def queue_rerank_pairs(
    quantizer: ScalarQuantizer,
    centers: CenterSlots,
    group: int,
    workspace: AssignmentWorkspace,
    lane: int,
    quantization_error: float,
    data: Array,
    row: int,
    pair_count: int,
) -> int:
    """Queue each center of `group` that may be the nearest to `row`, in `lane`. Return the new `pair_count`."""
    prefetch_row(data, row)
    upper_bound = np.float64(workspace.bounds[NEAREST_UPPER, lane])
    center_error = centers.group_margins[_MAX_QUANTIZATION_ERROR]
    radius = (upper_bound + quantization_error + center_error) * (1 + quantizer.relative_error) * ROUND_UP
    score_divisor = 2 if is_quantized(quantizer.word_prototype) else 1  # an integer score is half the squared distance
    max_score = radius * radius / score_divisor
    start_slot = group * centers.group_size
    for slot in range(min(centers.group_size, len(centers.values) - start_slot)):
        if workspace.scores[slot, lane] <= max_score:
            workspace.rerank_pairs[pair_count, PAIR_ROW] = row
            workspace.rerank_pairs[pair_count, PAIR_SLOT] = start_slot + slot
            pair_count += 1
    return pair_count


@device_function
def rerank_queued_pairs(
    metric: Metric,
    centers: CenterSlots,
    data: Array,
    workspace: AssignmentWorkspace,
    pair_count: int,
    slots: Array,
    start_row: int,
) -> int:
    """Set `slots[row - start_row]` to each queued row's best pair by (exact distance, center index).

    Writes each pair's exact distance to `workspace.pair_distances`, and returns `pair_count`.
    """
    pairs = workspace.rerank_pairs
    nearest_center = 0
    min_distance = np.inf
    for pair in range(pair_count):
        row = pairs[pair, PAIR_ROW]
        slot = pairs[pair, PAIR_SLOT]
        center_index = int64(centers.center_indices[slot])
        distance = compute_distance(metric, centers.values, center_index, data, row)
        workspace.pair_distances[pair] = distance
        is_new_row = pair == 0 or row != pairs[pair - 1, PAIR_ROW]
        if is_new_row or distance < min_distance or (distance == min_distance and center_index < nearest_center):
            nearest_center = center_index
            min_distance = distance
            slots[row - start_row] = slot
    return pair_count


@inline_function
def record_slots(membership: Membership, start_row: int, new_slots: Array, row_count: int) -> int:
    """Store `new_slots` for `row_count` rows from `start_row`, a multiple of PANEL_WIDTH. Return how many changed."""
    changed_count = 0
    for panel_start in range(0, row_count, PANEL_WIDTH):
        changed_mask = 0
        for offset in range(panel_start, panel_start + PANEL_WIDTH, LANE_COUNT):
            is_changed = load_vector(new_slots, offset) != load_vector(membership.slots, start_row + offset)
            changed_mask |= to_bitmask(is_changed) << (offset - panel_start)
        changed_mask &= mask_first(row_count - panel_start)
        membership.changed_masks[(start_row + panel_start) // PANEL_WIDTH] = changed_mask
        changed_count += count_bits(changed_mask)
        if changed_mask:
            for offset in range(panel_start, panel_start + PANEL_WIDTH, LANE_COUNT):
                row = start_row + offset
                store_vector(membership.previous_slots, row, load_vector(membership.slots, row))
                store_vector(membership.slots, row, load_vector(new_slots, offset))
    return changed_count
