"""Assignment that scores every row against every center: the fastest method when the cost per row is low."""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH
from nearkin.kernels.kmeans.centers import (
    BOUND_COUNT,
    MAX_QUEUED_PAIRS,
    NEAREST_LOWER,
    NEAREST_UPPER,
    PAIR_ROW,
    SECOND_LOWER,
    AssignmentWorkspace,
    CenterSlots,
    Membership,
    has_clipped_candidate,
    queue_rerank_pairs,
    rank_panel,
    record_slots,
    rerank_queued_pairs,
)
from nearkin.kernels.metrics.base import Metric, to_embedded_radius
from nearkin.kernels.simd.packing import FLOAT32_MAX, PackedWords, ScalarQuantizer
from nearkin.kernels.simd.vectors import find_lowest_bit, load_vector, mask_first, store_vector

_CHUNK_SIZE = 2048  # rows whose new slots are buffered; empirical, and a multiple of PANEL_WIDTH
_ONLY_GROUP = 0


@inline_function
def _store_estimates(workspace: AssignmentWorkspace, distances: Array, start_row: int) -> None:
    """Store the midpoints of one panel's bounds. The bounds themselves would understate every margin."""
    for lane in range(0, PANEL_WIDTH, LANE_COUNT):
        nearest_lower = load_vector(workspace.bounds, NEAREST_LOWER * PANEL_WIDTH + lane)
        error = (load_vector(workspace.bounds, NEAREST_UPPER * PANEL_WIDTH + lane) - nearest_lower) * 0.5
        second_lower = load_vector(workspace.bounds, SECOND_LOWER * PANEL_WIDTH + lane)
        store_vector(distances, start_row + lane, min(second_lower + error, FLOAT32_MAX))
        store_vector(distances, distances.shape[1] + start_row + lane, nearest_lower + error)


@device_function
def _store_exact_distances(
    metric: Metric,
    quantizer: ScalarQuantizer,
    workspace: AssignmentWorkspace,
    pair_count: int,
    distances: Array,
    start_row: int,
) -> None:
    """Replace the estimates of each reranked row by the least two distances of its pairs."""
    if not len(distances):
        return
    pairs = workspace.rerank_pairs
    is_second_pair = False
    for pair in range(pair_count):
        row = start_row + pairs[pair, PAIR_ROW]
        distance = min(to_embedded_radius(metric, workspace.pair_distances[pair]) * quantizer.scale, FLOAT32_MAX)
        if pair == 0 or pairs[pair, PAIR_ROW] != pairs[pair - 1, PAIR_ROW]:
            distances[1, row] = distance
            is_second_pair = True
        else:
            farther_distance = max(distance, np.float64(distances[1, row]))
            second_distance = np.inf if is_second_pair else np.float64(distances[0, row])
            distances[0, row] = min(second_distance, farther_distance)
            distances[1, row] = min(distance, np.float64(distances[1, row]))
            is_second_pair = False


@jit_kernel
def assign_all(
    metric: Metric,
    quantizer: ScalarQuantizer,
    data: Array,
    panels: PackedWords,
    quantization_errors: Array,
    centers: CenterSlots,
    membership: Membership,
    distances: Array,
    start_row: int,
) -> tuple[int, int]:
    """Assign the rows of `data`, which are those of `membership` from `start_row` on, to their nearest centers.

    Unless `distances` is empty, `distances[0]` gets each row's distance to its second nearest center, and
    `distances[1]` that to its nearest, in the quantizer's units. An ambiguous row gets the least two of its reranked
    distances; another gets estimates. Returns the numbers of changed rows and of exact distances.
    """
    workspace = AssignmentWorkspace(
        np.empty((centers.group_size, PANEL_WIDTH), quantizer.score_prototype.dtype),
        np.empty((BOUND_COUNT, PANEL_WIDTH), np.float32),
        np.empty((MAX_QUEUED_PAIRS + centers.group_size, 2), np.int64),
        np.empty(MAX_QUEUED_PAIRS + centers.group_size),
    )
    slots = np.empty(_CHUNK_SIZE, np.int32)
    changed_count = 0
    rerank_count = 0
    for chunk_start in range(0, len(data), _CHUNK_SIZE):
        row_count = min(_CHUNK_SIZE, len(data) - chunk_start)
        pair_count = 0
        for panel_start in range(chunk_start, chunk_start + row_count, PANEL_WIDTH):
            panel = panel_start // PANEL_WIDTH
            panel_slots = slots[panel_start - chunk_start :]
            ambiguous_mask = rank_panel(
                metric, quantizer, centers, _ONLY_GROUP, panels, panel, quantization_errors, workspace, panel_slots
            )
            if len(distances):
                _store_estimates(workspace, distances, start_row + panel_start)
            ambiguous_mask &= mask_first(len(data) - panel_start)
            while ambiguous_mask:
                lane = find_lowest_bit(ambiguous_mask)
                ambiguous_mask &= ambiguous_mask - 1
                row = panel_start + lane
                if len(distances) and has_clipped_candidate(centers, workspace, lane):
                    # That center may be far, and then the second nearest is not among the candidates.
                    workspace.bounds[NEAREST_UPPER, lane] = np.inf
                pair_count = queue_rerank_pairs(
                    quantizer, centers, _ONLY_GROUP, workspace, lane, quantization_errors[row], data, row, pair_count
                )
                if pair_count > MAX_QUEUED_PAIRS:
                    rerank_count += rerank_queued_pairs(
                        metric, centers, data, workspace, pair_count, slots, chunk_start
                    )
                    _store_exact_distances(metric, quantizer, workspace, pair_count, distances, start_row)
                    pair_count = 0
        rerank_count += rerank_queued_pairs(metric, centers, data, workspace, pair_count, slots, chunk_start)
        _store_exact_distances(metric, quantizer, workspace, pair_count, distances, start_row)
        changed_count += record_slots(membership, start_row + chunk_start, slots, row_count)
    return changed_count, rerank_count
