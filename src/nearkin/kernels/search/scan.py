"""The screened scan: the tile excludes most rows, and the rest get exact distances.

A row that passes the tile is added to its query's candidate pool. The scores of any k unclipped rows bound the k-th
distance from above, so most candidates are later dropped without an exact distance.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, int64, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH, TILE_HEIGHT
from nearkin.kernels.metrics.base import (
    Metric,
    bound_embedding_error,
    compute_distance_normalization,
    embed_row,
    to_embedded_radius,
)
from nearkin.kernels.search.collector import Collector, evaluate_candidate
from nearkin.kernels.simd.packing import (
    PackedWords,
    ScalarQuantizer,
    get_embedding_size,
    get_max_score,
    pack_row,
    to_distance_bound,
    to_score_limit,
)
from nearkin.kernels.simd.tile import compute_tile
from nearkin.kernels.simd.vectors import (
    convert_dtype,
    count_bits,
    find_lowest_bit,
    from_bitmask,
    load_vector,
    make_zeros,
    mask_first,
    prefetch_row,
    prevent_unroll,
    reduce_max,
    reduce_min,
    select_lanes,
    store_vector,
    to_bitmask,
)

# All of these are empirical.
_MAX_EXHAUSTIVE_SIZE = 32  # up to this pool size, trying every score is faster than bisection
_MAX_BISECTION_STEPS = 12
_MIN_PRUNE_INTERVAL = 16  # candidates that are added to a pool between two prunings
_MIN_LARGE_K = 64  # from this k on, a pool gets more capacity per neighbor
_MIN_POOL_CAPACITY = 128

# A pool accepts a whole panel before it is pruned, and is read in whole vectors.
_POOL_PADDING = PANEL_WIDTH + LANE_COUNT


class Screen(NamedTuple):
    """Packed panels of the stored rows `start` to `stop`."""

    panels: PackedWords
    clipped_masks: Array  # for each panel, a bit for each row that the quantizer clipped
    max_rounding_error: float
    start: int
    stop: int


class _CandidatePools(NamedTuple):
    """The state of each query slot: one element of each 1-D array, and one row of each 2-D array."""

    query_indices: Array
    rounding_errors: Array  # a packed distance can overstate the true one by this much
    clipping_errors: Array  # and understate it by this much more
    distance_units: Array  # these two are from `compute_distance_normalization`
    distance_offsets: Array
    limits: Array  # the highest score that a neighbor can have
    sizes: Array
    prune_sizes: Array  # the size at which the pool is next pruned
    false_positive_counts: Array  # candidates whose exact distance was beyond the limit
    row_indices: Array
    scores: Array
    upper_bound_scores: Array  # as `scores`, but the maximum score for a clipped row, which gives no upper bound


@inline_function
def _count_scores_within(scores: Array, start_index: int, size: int, limit: Any) -> int:
    """Count the `size` scores from the flat index `start_index` on that are at most `limit`."""
    count = 0
    offset = start_index
    last_offset = start_index + ((size - 1) & -LANE_COUNT)
    while offset < last_offset:
        count += count_bits(to_bitmask(load_vector(scores, offset) <= limit))
        offset = prevent_unroll(offset + LANE_COUNT)
    tail_mask = (1 << (start_index + size - last_offset)) - 1
    return count + count_bits(to_bitmask(load_vector(scores, last_offset) <= limit) & tail_mask)


@device_function
def _estimate_kth_score(scores: Array, query_slot: int, size: int, k: int) -> Any:
    """Return a tight upper bound on the k-th lowest of the slot's first `size` scores, or else the maximum score."""
    max_score = get_max_score(scores)
    if k == 0 or size < k:
        return max_score
    start_index = query_slot * scores.shape[1]
    if size <= _MAX_EXHAUSTIVE_SIZE:  # this loop has no data-dependent branch
        kth_score = max_score
        for slot in range(size):
            score = scores[query_slot, slot]
            count = _count_scores_within(scores, start_index, size, score)
            kth_score = min(kth_score, score if count >= k else max_score)
        return kth_score
    min_scores = make_zeros(scores) + max_score
    max_scores = make_zeros(scores)
    for slot in range(0, size, LANE_COUNT):
        slot_scores = load_vector(scores, start_index + slot)
        is_bound = from_bitmask(mask_first(size - slot)) & (slot_scores < max_score)
        min_scores = select_lanes(is_bound, min(min_scores, slot_scores), min_scores)
        max_scores = select_lanes(is_bound, max(max_scores, slot_scores), max_scores)
    high = reduce_max(max_scores)
    if _count_scores_within(scores, start_index, size, high) < k:
        return max_score
    low = reduce_min(min_scores)
    for _ in range(_MAX_BISECTION_STEPS):
        middle = convert_dtype((np.float64(low) + high) / 2, scores)
        count = _count_scores_within(scores, start_index, size, middle)
        if count >= k:
            high = middle
        else:
            low = middle
        if k <= count <= k + (k >> 4):  # within 1/16 of k
            break
    return high


@inline_function
def _to_quantized_radius(
    metric: Metric, quantizer: ScalarQuantizer, pools: _CandidatePools, query_slot: int, distance: float
) -> float:
    """Convert an exact `distance` from the slot's query to a radius in the quantizer's units."""
    normalized_distance = distance / pools.distance_units[query_slot] + pools.distance_offsets[query_slot]
    return to_embedded_radius(metric, normalized_distance) * quantizer.scale


@device_function
def _tighten_limit(
    metric: Metric, quantizer: ScalarQuantizer, pools: _CandidatePools, query_slot: int, radius: float
) -> None:
    """Lower the slot's limit to exclude rows beyond `radius`, in the quantizer's units, and drop them from its pool."""
    limit = min(pools.limits[query_slot], to_score_limit(metric, quantizer, radius + pools.rounding_errors[query_slot]))
    kept_count = 0
    for slot in range(pools.sizes[query_slot]):
        score = pools.scores[query_slot, slot]
        pools.scores[query_slot, kept_count] = score
        pools.upper_bound_scores[query_slot, kept_count] = pools.upper_bound_scores[query_slot, slot]
        pools.row_indices[query_slot, kept_count] = pools.row_indices[query_slot, slot]
        kept_count += score <= limit
    pools.limits[query_slot] = limit
    pools.sizes[query_slot] = kept_count


@device_function
def _tighten_limit_by_scores(
    metric: Metric, quantizer: ScalarQuantizer, pools: _CandidatePools, query_slot: int, size: int, k: int
) -> Any:
    """Tighten the slot's limit by the k-th of its first `size` upper bound scores. Return that score."""
    kth_score = _estimate_kth_score(pools.upper_bound_scores, query_slot, size, k)
    if kth_score < get_max_score(pools.scores):
        radius = (
            to_distance_bound(metric, quantizer, kth_score)
            + pools.rounding_errors[query_slot]
            + pools.clipping_errors[query_slot]
        )
        _tighten_limit(metric, quantizer, pools, query_slot, radius)
    return kth_score


@device_function
def _evaluate_pool(
    metric: Metric,
    quantizer: ScalarQuantizer,
    queries: Array,
    data: Array,
    pools: _CandidatePools,
    query_slot: int,
    score_threshold: Any,
    collector: Collector,
) -> None:
    """Evaluate and remove the candidates with scores up to `score_threshold`, then tighten the limit by the result."""
    query_index = pools.query_indices[query_slot]
    for slot in range(pools.sizes[query_slot]):
        if pools.scores[query_slot, slot] <= score_threshold:
            prefetch_row(data, int64(pools.row_indices[query_slot, slot]))
    kept_count = 0
    for slot in range(pools.sizes[query_slot]):
        score = pools.scores[query_slot, slot]
        row_index = pools.row_indices[query_slot, slot]
        if score <= score_threshold:
            is_within_limit = evaluate_candidate(metric, queries, query_index, data, row_index, collector)
            pools.false_positive_counts[query_slot] += not is_within_limit
        else:
            pools.scores[query_slot, kept_count] = score
            pools.row_indices[query_slot, kept_count] = row_index
            kept_count += 1
    pools.sizes[query_slot] = kept_count
    radius = _to_quantized_radius(metric, quantizer, pools, query_slot, collector.limits[query_index])
    _tighten_limit(metric, quantizer, pools, query_slot, radius)


@device_function
def _prune_pool(
    metric: Metric,
    quantizer: ScalarQuantizer,
    queries: Array,
    data: Array,
    pools: _CandidatePools,
    query_slot: int,
    is_final: bool,
    collector: Collector,
) -> None:
    """Drop candidates by their scores. If `is_final`, or if the pool stays over half full, evaluate all the others."""
    max_score = get_max_score(pools.scores)
    capacity = pools.row_indices.shape[1] - _POOL_PADDING
    kth_score = _tighten_limit_by_scores(metric, quantizer, pools, query_slot, pools.sizes[query_slot], collector.k)
    if is_final or 2 * pools.sizes[query_slot] > capacity:
        while pools.sizes[query_slot]:  # the k best scores first: their distances exclude most of the others
            _evaluate_pool(metric, quantizer, queries, data, pools, query_slot, kth_score, collector)
            kth_score = max_score
    size = pools.sizes[query_slot]
    pools.prune_sizes[query_slot] = min(capacity, size + max(size, collector.k, _MIN_PRUNE_INTERVAL))


@inline_function
def _get_real_row_mask(screen: Screen, panel_index: int) -> int:
    """Return a bitmask of the panel's rows that are not padding."""
    return mask_first(screen.stop - screen.start - panel_index * PANEL_WIDTH)


@device_function
def _initialize_limits(
    metric: Metric,
    quantizer: ScalarQuantizer,
    packed_queries: PackedWords,
    active_count: int,
    screen: Screen,
    scores: Array,
    pools: _CandidatePools,
    k: int,
) -> None:
    """Set each query's first limit from a sample of panels.

    The sampled rows are distributed over buckets, and each bucket's lowest score is an upper bound score. Without a
    first limit, most of a query's candidates would come from the first panels.
    """
    # About 2.5 * k buckets, in whole vectors, so that the k best rows rarely share one.
    vector_count = (5 * k + 2 * LANE_COUNT - 1) // (2 * LANE_COUNT)
    capacity = pools.upper_bound_scores.shape[1]
    max_score = get_max_score(scores)
    # An empirical budget: more panels for a larger k, and fewer for wider rows.
    sampled_panel_count = max(
        vector_count, 100 * (k + 4) // (12 + quantizer.stride * quantizer.word_prototype.itemsize // 2)
    )
    panel_count = len(screen.clipped_masks)
    for first_slot in range(0, active_count, TILE_HEIGHT):
        for query_slot in range(first_slot, first_slot + TILE_HEIGHT):
            for vector_index in range(vector_count):
                offset = query_slot * capacity + vector_index * LANE_COUNT
                store_vector(pools.upper_bound_scores, offset, make_zeros(scores) + max_score)
        vector_index = 0
        for panel_index in range(0, panel_count, max(1, panel_count // sampled_panel_count)):
            compute_tile(metric, packed_queries, first_slot, screen.panels, panel_index, scores, ())
            unusable_mask = screen.clipped_masks[panel_index] | ~_get_real_row_mask(screen, panel_index)
            unusable_mask &= mask_first(PANEL_WIDTH)
            while unusable_mask:
                for tile_row in range(TILE_HEIGHT):
                    scores[tile_row, find_lowest_bit(unusable_mask)] = max_score
                unusable_mask &= unusable_mask - 1
            for lane in range(0, PANEL_WIDTH, LANE_COUNT):
                for tile_row in range(TILE_HEIGHT):
                    offset = (first_slot + tile_row) * capacity + vector_index * LANE_COUNT
                    new_scores = load_vector(scores, tile_row * PANEL_WIDTH + lane)
                    bucket_minima = min(load_vector(pools.upper_bound_scores, offset), new_scores)
                    store_vector(pools.upper_bound_scores, offset, bucket_minima)
                vector_index = vector_index + 1 if vector_index + 1 < vector_count else 0
        for query_slot in range(first_slot, min(first_slot + TILE_HEIGHT, active_count)):
            _tighten_limit_by_scores(metric, quantizer, pools, query_slot, vector_count * LANE_COUNT, k)


@jit_kernel
def scan_screen(
    metric: Metric,
    quantizer: ScalarQuantizer,
    queries: Array,
    data: Array,
    screen: Screen,
    max_false_positives: int,
    next_rows: Array,
    collector: Collector,
) -> tuple[int, int]:
    """Search the screen's rows for each query, from `next_rows[query_index]` on, and advance `next_rows`.

    A query stops early after more than `max_false_positives` exact distances beyond its limit, so that the caller
    can continue it at a higher precision. Return the numbers of queries that stopped early, and of false positives.
    """
    slot_count = len(next_rows) + TILE_HEIGHT  # the last tile reads past the last query
    capacity_per_neighbor = 4 if collector.k < _MIN_LARGE_K else 10
    capacity = capacity_per_neighbor * collector.k + _MIN_POOL_CAPACITY + _POOL_PADDING
    integer_fields = np.empty((4, slot_count), np.int64)
    float_fields = np.empty((4, slot_count))
    pools = _CandidatePools(
        integer_fields[0],
        float_fields[0],
        float_fields[1],
        float_fields[2],
        float_fields[3],
        np.zeros(slot_count, quantizer.score_prototype.dtype),
        integer_fields[1],
        integer_fields[2],
        integer_fields[3],
        np.empty((slot_count, capacity), np.int32),
        np.empty((slot_count, capacity), quantizer.score_prototype.dtype),
        np.empty((slot_count, capacity), quantizer.score_prototype.dtype),
    )
    packed_queries = PackedWords(
        np.zeros((slot_count, quantizer.stride), quantizer.word_prototype.dtype), np.zeros(slot_count, np.int32)
    )
    embedding = np.zeros(get_embedding_size(metric, data.shape[1]))
    masks = np.zeros(TILE_HEIGHT, np.int64)
    scores = np.empty((TILE_HEIGHT, PANEL_WIDTH), quantizer.score_prototype.dtype)

    # Pack each query that has rows left in this screen into the next free slot.
    active_count = 0
    for query_index in range(len(next_rows)):
        if screen.start <= next_rows[query_index] < screen.stop:
            embed_row(metric, queries, query_index, True, embedding)
            base_error = (
                bound_embedding_error(metric, embedding, data.shape[1]) * quantizer.scale + screen.max_rounding_error
            )
            distance_unit, distance_offset = compute_distance_normalization(metric, embedding, data.shape[1])
            pools.distance_units[active_count] = distance_unit
            pools.distance_offsets[active_count] = distance_offset
            embedding[-1] = 0  # the metric's own element is no part of the embedding
            bias, rounding_error, clipping_error = pack_row(
                quantizer, embedding, True, packed_queries.words, active_count
            )
            packed_queries.biases[active_count] = bias
            pools.clipping_errors[active_count] = clipping_error
            pools.query_indices[active_count] = query_index
            pools.rounding_errors[active_count] = base_error + rounding_error
            pools.sizes[active_count] = 0
            pools.prune_sizes[active_count] = max(2 * collector.k, _MIN_PRUNE_INTERVAL)
            pools.false_positive_counts[active_count] = 0
            radius = _to_quantized_radius(metric, quantizer, pools, active_count, collector.limits[query_index])
            pools.limits[active_count] = to_score_limit(metric, quantizer, radius + pools.rounding_errors[active_count])
            active_count += 1
    # For each tile, a bit for each slot that holds a query and has not stopped. Other slots' hits are ignored.
    running_masks = np.empty((active_count + TILE_HEIGHT - 1) // TILE_HEIGHT, np.int64)
    for tile_index in range(len(running_masks)):
        running_masks[tile_index] = mask_first(min(TILE_HEIGHT, active_count - tile_index * TILE_HEIGHT))

    if active_count and collector.k and pools.limits[0] == get_max_score(scores):
        _initialize_limits(metric, quantizer, packed_queries, active_count, screen, scores, pools, collector.k)

    stopped_count = 0
    for panel_index in range(len(screen.clipped_masks)):
        if stopped_count == active_count:
            break
        first_row = screen.start + panel_index * PANEL_WIDTH
        real_row_mask = _get_real_row_mask(screen, panel_index)
        for tile_index in range(len(running_masks)):
            first_slot = tile_index * TILE_HEIGHT
            hit_mask = compute_tile(
                metric, packed_queries, first_slot, screen.panels, panel_index, scores, (pools.limits, masks)
            )
            hit_mask &= running_masks[tile_index]
            while hit_mask:
                tile_row = find_lowest_bit(hit_mask)
                hit_mask &= hit_mask - 1
                query_slot = first_slot + tile_row
                lane_mask = masks[tile_row] & real_row_mask
                if next_rows[pools.query_indices[query_slot]] > first_row:
                    continue
                size = pools.sizes[query_slot]
                while lane_mask:
                    lane = find_lowest_bit(lane_mask)
                    lane_mask &= lane_mask - 1
                    score = scores[tile_row, lane]
                    is_clipped = (screen.clipped_masks[panel_index] >> lane) & 1
                    pools.row_indices[query_slot, size] = first_row + lane
                    pools.scores[query_slot, size] = score
                    pools.upper_bound_scores[query_slot, size] = get_max_score(scores) if is_clipped else score
                    size += 1
                pools.sizes[query_slot] = size
                if size >= pools.prune_sizes[query_slot]:
                    _prune_pool(metric, quantizer, queries, data, pools, query_slot, False, collector)
                    if pools.false_positive_counts[query_slot] > max_false_positives and pools.sizes[query_slot] == 0:
                        next_rows[pools.query_indices[query_slot]] = min(first_row + PANEL_WIDTH, screen.stop)
                        running_masks[tile_index] &= ~(1 << tile_row)
                        pools.limits[query_slot] = 0  # only saves the tile from storing its scores
                        stopped_count += 1

    false_positive_count = 0
    for query_slot in range(active_count):
        is_running = (running_masks[query_slot // TILE_HEIGHT] >> (query_slot % TILE_HEIGHT)) & 1
        if is_running:
            _prune_pool(metric, quantizer, queries, data, pools, query_slot, True, collector)
            next_rows[pools.query_indices[query_slot]] = screen.stop
        false_positive_count += pools.false_positive_counts[query_slot]
    return stopped_count, false_positive_count
