"""Traversal of a kd-tree by a block of nearby queries, one in each vector lane.

Like the tile, the traversal only excludes rows; the collector gets exact distances for the rest. A key is a point's
total of terms, as a float64 whose lowest bits (`position_mask`) are replaced by the point's tree position.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, int64, jit_kernel, uint64
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.metrics.base import (
    Metric,
    add_term,
    bound_embedding_error,
    combine_terms,
    compute_term,
    embed_row,
    from_norm,
    to_embedded_radius,
    to_norm,
)
from nearkin.kernels.search.collector import Collector, evaluate_candidate, finalize_neighbors
from nearkin.kernels.search.tree_build import AXIS, CHILDREN, LEAF_SIZE, START, STOP, TreeArrays
from nearkin.kernels.simd.blocks import sum_terms_to_four_points
from nearkin.kernels.simd.packing import get_embedding_size
from nearkin.kernels.simd.vectors import (
    find_lowest_bit,
    load_like,
    load_vector,
    make_zeros,
    mask_first,
    prefetch_element,
    prevent_unroll,
    reduce_sum,
    reinterpret_bits,
    select_lanes,
    store_vector,
    to_bitmask,
)

QUERY_BLOCK_SIZE = LANE_COUNT
_MAX_RANKED_K = 128  # above this, the collector's heap is faster than sorted keys in the lanes; empirical
_MAX_WORK_PER_CALL = 2**23  # steps times columns; keeps a call short, so that Ctrl-C is handled promptly
_UNDERFLOW_MARGIN = 2.0**-1000  # covers terms lost to underflow, and keeps a key from being subnormal
_RELATIVE_MARGIN = 1 + 2.0**-32  # covers the rounding of a total
_KEY_BIT_ERROR = 2.0**-51  # bounds the relative error of a key for each unit of its position bits
_MAX_KEY = 1e308  # a key must be finite: position bits would turn infinity into NaN
_MIN_SATURATED_KEY = 1e307  # a larger key may have been capped at _MAX_KEY, and gives no upper bound
_INNER_NODE_STEPS = 8  # the cost of an inner node, relative to one point of a leaf; empirical
_START_NODE_EXTRA_ROWS = 24  # a start node has at least 2 * k plus this many rows; empirical
_MAX_PREFETCHED_NEIGHBORS = 32  # empirical


class _QueryBlock(NamedTuple):
    """The traversal state of `QUERY_BLOCK_SIZE` queries, one in each lane."""

    query_indices: Array
    embeddings: Array  # [column, lane]
    embedding_errors: Array
    limits: Array  # the highest total that a neighbor can have; -1 in an idle lane, so that it visits no node
    pending_mask: Array  # one element: a bit for each lane whose query is not yet answered
    best_keys: Array  # [k + 1, lane]: the lowest keys so far, in ascending order
    leaf_keys: Array  # [key, lane]: the keys of one leaf's candidates
    node_stack: Array
    stack_totals: Array  # [stack entry, lane]: the total of terms to the box of each node on the stack


@inline_function
def _load_lanes(array: Array, index: int) -> Any:
    """Load `array[index]`, which has one element for each lane."""
    return load_vector(array, index * QUERY_BLOCK_SIZE)


@inline_function
def _sum_terms_to_children(metric: Metric, tree: TreeArrays, child: int, embeddings: Array) -> tuple[Any, Any]:
    """Return each lane's total of terms to the boxes of the nodes `child` and `child + 1`."""
    column_count = len(embeddings)
    column = 0
    left_totals = right_totals = make_zeros(np.float64)
    while column < column_count:
        values = _load_lanes(embeddings, column)
        offset = 2 * child * column_count + column
        lower = load_like(0.0, tree.boxes, offset)
        upper = load_like(0.0, tree.boxes, offset + column_count)
        left_totals = add_term(metric, left_totals, max(max(lower - values, values - upper), 0.0))
        offset += 2 * column_count
        lower = load_like(0.0, tree.boxes, offset)
        upper = load_like(0.0, tree.boxes, offset + column_count)
        right_totals = add_term(metric, right_totals, max(max(lower - values, values - upper), 0.0))
        column = prevent_unroll(column + 1)
    return left_totals, right_totals


@inline_function
def _append_key(
    leaf_keys: Array, key_count: int, totals: Any, position: int, position_mask: int, is_candidate: Any
) -> int:
    """Write a point's keys at `leaf_keys[key_count]`. Return `key_count`, incremented only if `is_candidate`."""
    total_bits = reinterpret_bits(min(totals + _UNDERFLOW_MARGIN, _MAX_KEY), np.int64)
    keys = (total_bits & ~position_mask) | position
    store_vector(leaf_keys, key_count * QUERY_BLOCK_SIZE, reinterpret_bits(keys, np.float64))
    return key_count + is_candidate


@inline_function
def _collect_leaf_keys(
    metric: Metric, tree: TreeArrays, start: int, stop: int, block: _QueryBlock, limits: Any, position_mask: int
) -> int:
    """Write the keys of the points from `start` to `stop` that are within any lane's limit. Return their count."""
    key_count = 0
    leaf_keys = block.leaf_keys
    for next_position in range(start, stop, 4):
        # The last four points can overlap earlier ones, which must not be added twice.
        position = min(next_position, stop - 4)
        totals_0, totals_1, totals_2, totals_3 = sum_terms_to_four_points(
            metric, block.embeddings, tree.points, position
        )
        is_candidate = (to_bitmask(totals_0 <= limits) != 0) & (position >= next_position)
        key_count = _append_key(leaf_keys, key_count, totals_0, position, position_mask, is_candidate)
        is_candidate = (to_bitmask(totals_1 <= limits) != 0) & (position + 1 >= next_position)
        key_count = _append_key(leaf_keys, key_count, totals_1, position + 1, position_mask, is_candidate)
        is_candidate = (to_bitmask(totals_2 <= limits) != 0) & (position + 2 >= next_position)
        key_count = _append_key(leaf_keys, key_count, totals_2, position + 2, position_mask, is_candidate)
        is_candidate = to_bitmask(totals_3 <= limits) != 0
        key_count = _append_key(leaf_keys, key_count, totals_3, position + 3, position_mask, is_candidate)
    return key_count


@inline_function
def _merge_keys(best_keys: Array, leaf_keys: Array, key_count: int) -> None:
    """Merge `leaf_keys`, two at a time, into each lane's sorted `best_keys`."""
    store_vector(leaf_keys, key_count * QUERY_BLOCK_SIZE, make_zeros(np.float64) + np.inf)
    for key_index in range(0, key_count, 2):
        first_keys = _load_lanes(leaf_keys, key_index)
        second_keys = _load_lanes(leaf_keys, key_index + 1)
        low_keys = min(first_keys, second_keys)
        high_keys = max(first_keys, second_keys)
        rank = 0
        previous_keys = second_previous_keys = make_zeros(np.float64)
        while rank < len(best_keys):
            current_keys = _load_lanes(best_keys, rank)
            merged_keys = max(max(min(current_keys, low_keys), min(previous_keys, high_keys)), second_previous_keys)
            store_vector(best_keys, rank * QUERY_BLOCK_SIZE, merged_keys)
            second_previous_keys = previous_keys
            previous_keys = current_keys
            rank = prevent_unroll(rank + 1)


@inline_function
def _to_total_limit(metric: Metric, radius: Any, error: Any) -> Any:
    """Return a total that no row within `radius` exceeds, given the embedding's `error` and any rounding."""
    return from_norm(metric, radius * _RELATIVE_MARGIN + error) * _RELATIVE_MARGIN + _UNDERFLOW_MARGIN


@inline_function
def _find_start_node(tree: TreeArrays, embedding: Array, k: int, previous_node: int) -> int:
    """Return a small node near `embedding` with at least `k` rows: `previous_node`, if its box contains `embedding`."""
    is_inside = previous_node > 0
    column = 0
    while column < tree.boxes.shape[2]:
        value = embedding[column]
        is_inside &= (tree.boxes[previous_node, 0, column] <= value) & (value <= tree.boxes[previous_node, 1, column])
        column = prevent_unroll(column + 1)
    if is_inside:
        return previous_node
    node = uint64(0)
    while tree.nodes[node, CHILDREN]:
        child = uint64(tree.nodes[node, CHILDREN])
        axis = uint64(tree.nodes[node, AXIS])
        child += uint64(embedding[axis] > tree.boxes[child, 1, axis])
        if tree.nodes[child, STOP] - tree.nodes[child, START] < 2 * k + _START_NODE_EXTRA_ROWS:
            break
        node = child
    return int64(node)


@inline_function
def _compute_farthest_corner_distance(metric: Metric, tree: TreeArrays, node: int, embedding: Array) -> float:
    """Return the norm from `embedding` to the farthest corner of the box of `node`."""
    total = _UNDERFLOW_MARGIN
    column = 0
    while column < tree.boxes.shape[2]:
        difference = max(
            embedding[column] - tree.boxes[node, 0, column], tree.boxes[node, 1, column] - embedding[column]
        )
        total = combine_terms(metric, total, compute_term(metric, difference))
        column = prevent_unroll(column + 1)
    return to_norm(metric, total)


@device_function
def _evaluate_keys(
    metric: Metric,
    tree: TreeArrays,
    queries: Array,
    data: Array,
    block: _QueryBlock,
    key_count: int,
    position_mask: int,
    collector: Collector,
) -> None:
    """Compute exact distances for the leaf's keys that are within a pending lane's limit, and tighten that limit."""
    for key_index in range(key_count):
        keys = _load_lanes(block.leaf_keys, key_index)
        lane_mask = (
            to_bitmask(_to_min_total(keys, position_mask) <= _load_lanes(block.limits, 0)) & block.pending_mask[0]
        )
        position = reinterpret_bits(block.leaf_keys[key_index, 0], np.int64) & position_mask
        row_index = int64(tree.point_bits[position, -1])
        while lane_mask:
            lane = find_lowest_bit(lane_mask)
            lane_mask &= lane_mask - 1
            query_index = block.query_indices[lane]
            evaluate_candidate(metric, queries, query_index, data, row_index, collector)
            radius = to_embedded_radius(metric, collector.limits[query_index])
            limit = _to_total_limit(metric, radius, block.embedding_errors[lane])
            block.limits[lane] = min(block.limits[lane], limit)


@inline_function
def _to_min_total(key: Any, position_mask: int) -> Any:
    """Return a lower bound on the total that `key` was made from."""
    return key * (1 - (position_mask + 1) * _KEY_BIT_ERROR) - _UNDERFLOW_MARGIN


@inline_function
def _traverse_tree(
    metric: Metric,
    tree: TreeArrays,
    queries: Array,
    data: Array,
    block: _QueryBlock,
    position_mask: int,
    is_ranking: bool,
    collector: Collector,
) -> int:
    """Visit every point within a lane's limit, and return the number of steps: a measure of the work done.

    With `is_ranking`, merge each point's key into `block.best_keys`; otherwise compute its exact distance.
    """
    limits = _load_lanes(block.limits, 0)
    step_count = 0
    block.node_stack[0] = 0
    stack_size = 1
    store_vector(block.stack_totals, 0, make_zeros(np.float64))
    while stack_size:
        stack_size -= 1
        if not to_bitmask(_load_lanes(block.stack_totals, stack_size) <= limits):
            continue
        node = uint64(block.node_stack[stack_size])
        child = tree.nodes[node, CHILDREN]
        if child and tree.nodes[node, STOP] - tree.nodes[node, START] > LEAF_SIZE:
            for side in range(2):
                prefetch_element(tree.nodes, 4 * tree.nodes[child + side, CHILDREN])
                prefetch_element(tree.boxes, 2 * len(block.embeddings) * tree.nodes[child + side, CHILDREN])
            left_totals, right_totals = _sum_terms_to_children(metric, tree, child, block.embeddings)
            is_left_nearer = reduce_sum(left_totals - right_totals) <= 0
            near_totals = select_lanes(is_left_nearer, left_totals, right_totals)
            far_totals = select_lanes(is_left_nearer, right_totals, left_totals)
            # Push the farther child if any lane needs it, then the nearer child.
            block.node_stack[stack_size] = child + is_left_nearer
            store_vector(block.stack_totals, stack_size * QUERY_BLOCK_SIZE, far_totals)
            stack_size += to_bitmask(far_totals <= limits) != 0
            block.node_stack[stack_size] = child + 1 - is_left_nearer
            store_vector(block.stack_totals, stack_size * QUERY_BLOCK_SIZE, near_totals)
            stack_size += 1
            step_count += _INNER_NODE_STEPS
            continue
        start = int64(tree.nodes[node, START])
        stop = int64(tree.nodes[node, STOP])
        step_count += stop - start
        key_count = _collect_leaf_keys(metric, tree, start, stop, block, limits, position_mask)
        if key_count and is_ranking:
            for key_index in range(key_count):
                key = load_like(0.0, block.leaf_keys, key_index * QUERY_BLOCK_SIZE)
                position = reinterpret_bits(key, np.int64) & position_mask
                prefetch_element(data, int64(tree.point_bits[position, -1]) * data.shape[1])
            _merge_keys(block.best_keys, block.leaf_keys, key_count)
            kth_keys = _load_lanes(block.best_keys, collector.k - 1)
            max_totals = kth_keys * (1 + (position_mask + 1) * _KEY_BIT_ERROR)
            radius = to_norm(metric, select_lanes(kth_keys > _MIN_SATURATED_KEY, np.inf, max_totals))
            limits = min(limits, _to_total_limit(metric, radius, 2 * _load_lanes(block.embedding_errors, 0)))
        elif key_count:
            _evaluate_keys(metric, tree, queries, data, block, key_count, position_mask, collector)
            limits = _load_lanes(block.limits, 0)
    store_vector(block.limits, 0, limits)
    return step_count


@jit_kernel
def search_tree(
    metric: Metric, tree: TreeArrays, depth: int, queries: Array, query_order: Array, data: Array, collector: Collector
) -> tuple[int, int]:
    """Search a tree of at least 4 rows for the queries `query_order`, in which nearby queries should be adjacent.

    It returns early after `_MAX_WORK_PER_CALL`. Return the number of steps, and the number of queries answered.
    """
    k = collector.k
    column_count = tree.boxes.shape[2]
    stride = tree.points.shape[1]
    position_mask = 1
    while position_mask < len(data):
        position_mask = 2 * position_mask + 1
    block = _QueryBlock(
        np.empty(QUERY_BLOCK_SIZE, np.int64),
        np.empty((column_count, QUERY_BLOCK_SIZE)),
        np.empty(QUERY_BLOCK_SIZE),
        np.empty(QUERY_BLOCK_SIZE),
        np.empty(1, np.int64),
        np.empty((min(k, _MAX_RANKED_K) + 1, QUERY_BLOCK_SIZE)),
        np.empty((LEAF_SIZE + 4, QUERY_BLOCK_SIZE)),
        np.empty(depth + 2, np.int64),
        np.empty((depth + 2, QUERY_BLOCK_SIZE)),
    )
    embedding = np.zeros(get_embedding_size(metric, data.shape[1]))
    start_node = 0
    step_count = 0
    for start_index in range(0, len(query_order), QUERY_BLOCK_SIZE):
        for lane in range(QUERY_BLOCK_SIZE):
            next_query = query_order[min(start_index + lane + QUERY_BLOCK_SIZE, len(query_order) - 1)]
            for column in (0, 8, LANE_COUNT - 1):  # each cache line of the first vector that `embed_row` loads
                prefetch_element(queries, next_query * queries.shape[1] + column)
            # An idle lane repeats the last query.
            query_index = query_order[min(start_index + lane, len(query_order) - 1)]
            block.query_indices[lane] = query_index
            for entry in range(query_index * k, query_index * k + min(k, _MAX_PREFETCHED_NEIGHBORS), 4):
                prefetch_element(collector.distances, entry)
                prefetch_element(collector.indices, entry)
            embed_row(metric, queries, query_index, True, embedding)
            for column in range(column_count):
                block.embeddings[column, lane] = embedding[column]
            error = bound_embedding_error(metric, embedding, data.shape[1])
            block.embedding_errors[lane] = error
            if k:
                start_node = _find_start_node(tree, embedding, k, start_node)
                radius = _compute_farthest_corner_distance(metric, tree, start_node, embedding) + error
            else:
                radius = to_embedded_radius(metric, collector.limits[query_index])
            is_idle = start_index + lane >= len(query_order)
            block.limits[lane] = -1.0 if is_idle else _to_total_limit(metric, radius, error)
        for rank in range(len(block.best_keys)):
            store_vector(block.best_keys, rank * QUERY_BLOCK_SIZE, make_zeros(np.float64) + np.inf)

        block.pending_mask[0] = mask_first(min(QUERY_BLOCK_SIZE, len(query_order) - start_index))
        is_ranking = 0 < k <= _MAX_RANKED_K
        while block.pending_mask[0]:
            step_count += _traverse_tree(metric, tree, queries, data, block, position_mask, is_ranking, collector)
            if not is_ranking:
                break
            for lane in range(min(QUERY_BLOCK_SIZE, len(query_order) - start_index)):
                has_k_keys = block.best_keys[k - 1, lane] < np.inf  # a key is always finite
                if not has_k_keys or _to_min_total(block.best_keys[k, lane], position_mask) <= block.limits[lane]:
                    continue  # a near tie for the k-th rank: traverse again, with exact distances
                query_index = block.query_indices[lane]
                indices = collector.indices
                for rank in range(k):
                    key = load_like(0.0, block.best_keys, rank * QUERY_BLOCK_SIZE + lane)
                    position = reinterpret_bits(key, np.int64) & position_mask
                    indices[query_index * k + rank] = load_like(0.0, tree.point_bits, (position + 1) * stride - 1)
                finalize_neighbors(metric, queries, query_index, data, collector)
                block.limits[lane] = -1.0
                block.pending_mask[0] &= ~(1 << lane)
            is_ranking = False
        if step_count * column_count > _MAX_WORK_PER_CALL:
            return step_count, min(start_index + QUERY_BLOCK_SIZE, len(query_order))
    return step_count, len(query_order)
