"""Exact search through a kd-tree, for data of low intrinsic dimension.

A block of nearby queries walks the tree together, so the queries are first ordered by a second kd-tree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import allocate_aligned, as_kernel_array, round_up
from nearkin.engine.runtime.costs import TREE_CYCLES_PER_NEIGHBOR, estimate_embedding_cycles, estimate_tree_build_cycles
from nearkin.engine.runtime.threads import iter_until_cancelled, map_row_blocks, run_tasks, split_range
from nearkin.engine.search.blocks import search_in_blocks
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists, allocate_lists, create_collector, sort_neighbors
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.search.collector import Collector
from nearkin.kernels.search.tree_build import (
    CHILDREN,
    LEAF_SIZE,
    MIN_NODE_SIZE,
    START,
    STOP,
    TreeArrays,
    embed_points,
    grow_subtree,
)
from nearkin.kernels.search.tree_search import QUERY_BLOCK_SIZE, search_tree
from nearkin.thread_limits import get_thread_count

_ROOT_NODE = 0
_POINT_COLUMN_MULTIPLE = 4  # kernels read a point in vectors of four columns

# All values below are empirical.
_TYPICAL_LEAF_FILL = 0.6  # a tree with emptier leaves extends its arrays
_MIN_SPLIT_CAPACITY = 16
_SUBTREES_PER_THREAD = 4  # for load balancing
_MAX_SUBTREE_ROWS = 2**20  # keeps one kernel call short
_MAX_ORDERED_QUERIES = 2**18  # ordered at a time, which bounds the memory of their tree
_MAX_RADIUS_BLOCK_QUERIES = 8192
_MAX_TASK_NEIGHBORS = 2**15  # that one task of a k-nearest search finds
_QUERY_OVERHEAD_NEIGHBORS = 4  # the fixed cost of a query, in neighbors
_MAX_TRIAL_QUERIES = 2**14  # that are ordered to measure a walk
_MAX_TRIAL_BLOCKS = 6  # of those, that walk the tree


def _allocate_tree(metric: Metric, data: Array, leaf_size: int) -> TreeArrays:
    """Return the arrays of a tree over `data`, with the capacity for a typical number of nodes."""
    width = metric.get_embedded_width(data.shape[1])
    dtype = np.dtype(np.float32 if data.dtype == np.float32 and metric.has_identity_embedding() else np.float64)
    point_width = round_up(width + 1, _POINT_COLUMN_MULTIPLE)  # the last column holds the row index
    points = allocate_aligned((len(data), point_width), dtype)
    capacity = 1 + 2 * int(_MIN_SPLIT_CAPACITY + len(data) / (leaf_size * _TYPICAL_LEAF_FILL))
    nodes = np.zeros((capacity, 4), np.int32)
    return TreeArrays(points, points.view(f"i{dtype.itemsize}"), nodes, np.empty((capacity, 2, width), dtype))


def _extend_capacity(tree: TreeArrays) -> TreeArrays:
    """Return `tree` with room for half as many nodes again."""
    extra_count = 2 * (1 + len(tree.nodes) // 4)
    return tree._replace(
        nodes=np.pad(tree.nodes, ((0, extra_count), (0, 0))),
        boxes=np.pad(tree.boxes, ((0, extra_count), (0, 0), (0, 0))),
    )


def _build_tree(metric: Metric, data: Array, leaf_size: int, as_queries: bool) -> tuple[TreeArrays, int]:
    """Return a kd-tree over `data`, and its depth. `as_queries` selects the metric's embedding of queries."""
    row_count = len(data)
    tree = _allocate_tree(metric, data, leaf_size)
    width = tree.boxes.shape[2]
    node_count = np.ones(1, np.int64)
    thread_count = get_thread_count(estimate_tree_build_cycles(row_count, width))

    def embed_block(row_slice: slice) -> None:
        embed_points(metric, data, row_slice.start, row_slice.stop, as_queries, tree)

    def grow_subtrees(roots: list[int], is_single_split: bool) -> list[int]:
        nonlocal tree

        def grow_root(node: int) -> int:
            return grow_subtree(tree, node, leaf_size, is_single_split, node_count)

        while True:
            depths = run_tasks(grow_root, roots, thread_count)
            if node_count[0] <= len(tree.nodes):
                return depths
            node_count[0] = len(tree.nodes)
            tree = _extend_capacity(tree)

    map_row_blocks(embed_block, row_count, estimate_embedding_cycles(width))

    # Split the top of the tree level by level, until the subtrees are small and there are enough for all threads.
    min_subtree_count = _SUBTREES_PER_THREAD * thread_count if thread_count > 1 else 1
    depth = 0
    frontier = [_ROOT_NODE]
    while frontier and (len(frontier) < min_subtree_count or row_count >> depth > _MAX_SUBTREE_ROWS):
        grow_subtrees(frontier, is_single_split=True)
        nodes = tree.nodes
        left_children = [int(child) for child in nodes[frontier, CHILDREN] if child]  # a leaf has 0
        frontier = [left_child + side for left_child in left_children for side in (0, 1)]
        frontier.sort(key=lambda node: nodes[node, START] - nodes[node, STOP])  # largest first
        depth += 1
    subtree_depths = grow_subtrees(frontier, is_single_split=False)
    return tree, depth + max(subtree_depths, default=0)


def _get_row_order(tree: TreeArrays) -> Array:
    """Return the row indices in the order of the leaves."""
    return tree.point_bits[:, -1].astype(np.int64)


def describe_tree(metric: Metric, data: Array) -> tuple[tuple[Any, ...], Callable[[], object]]:
    """Return the `key` and `run_example` arguments of `acquire_method` for a tree search."""

    def run_example() -> None:
        example_data = as_kernel_array(data[:1].repeat(MIN_NODE_SIZE, axis=0))
        TreeSearcher(metric, example_data).find_neighbors(data[:1], SearchParams(1))
        TreeSearcher(metric, example_data.astype(np.float64))  # the tree that orders queries may be of float64

    return ("tree", type(metric), data.dtype), run_example


class TreeSearcher:
    """A kd-tree over the dense `data`, which must have at least `MIN_NODE_SIZE` rows."""

    def __init__(self, metric: Metric, data: Array) -> None:
        self._metric = metric
        self._data = data
        self._tree, self._depth = _build_tree(metric, data, LEAF_SIZE, as_queries=False)

    def find_neighbors(self, queries: Array, search_params: SearchParams) -> NeighborLists:
        query_count = len(queries)
        k = search_params.k
        thread_count = get_thread_count(query_count * TREE_CYCLES_PER_NEIGHBOR * (k + _QUERY_OVERHEAD_NEIGHBORS))
        if k and query_count > QUERY_BLOCK_SIZE:
            return self._search_knn_batch(queries, k, thread_count)

        def search_block(query_slice: slice, collector: Collector) -> None:
            block = as_kernel_array(queries[query_slice], np.float64)
            self._walk_tree(block, self._order_queries(block), collector)

        return search_in_blocks(query_count, search_params, thread_count, _MAX_RADIUS_BLOCK_QUERIES, search_block)

    def _search_knn_batch(self, queries: Array, k: int, thread_count: int) -> NeighborLists:
        """Order many `queries` together, and divide that order among the threads, which share one collector."""
        query_count = len(queries)
        lists = allocate_lists(query_count, k)
        is_self_query = self._equals_stored_rows(queries)  # then the tree already holds their order
        max_batch_size = query_count if is_self_query else _MAX_ORDERED_QUERIES
        max_task_size = _MAX_TASK_NEIGHBORS // (k + _QUERY_OVERHEAD_NEIGHBORS)
        for query_slice in split_range(query_count, 1, max_batch_size):
            # The tree that orders the queries is freed before they are converted.
            order = _get_row_order(self._tree) if is_self_query else self._order_queries(queries[query_slice])
            batch = as_kernel_array(queries[query_slice], np.float64)
            collector = create_collector(lists, k, query_slice)
            task_slices = split_range(len(order), thread_count, max_task_size, QUERY_BLOCK_SIZE)
            task_orders = [order[task_slice] for task_slice in task_slices]
            run_tasks(partial(self._walk_tree, batch, collector=collector), task_orders, thread_count)
        return sort_neighbors(lists, k)

    def measure_steps_per_query(self, queries: Array, k: int) -> float:
        """Return the mean step count of a walk for `k` neighbors, over a few evenly spaced blocks of `queries`."""
        max_sample_size = min(_MAX_TRIAL_QUERIES, 2 * len(self._data))
        stride = -(-len(queries) // max_sample_size)
        sample = as_kernel_array(queries[::stride], np.float64)
        order = self._order_queries(sample)
        block_count = -(-len(sample) // QUERY_BLOCK_SIZE)
        trial_block_count = min(block_count, _MAX_TRIAL_BLOCKS)
        block_indices = ((np.arange(trial_block_count) + 0.5) * block_count / trial_block_count).astype(int)
        blocks = [order[start : start + QUERY_BLOCK_SIZE] for start in QUERY_BLOCK_SIZE * block_indices]
        trial_queries = sample[np.concatenate(blocks)]
        trial_count = len(trial_queries)
        collector = create_collector(allocate_lists(trial_count, k), k, slice(0, trial_count))
        return self._walk_tree(trial_queries, np.arange(trial_count), collector) / trial_count

    def _equals_stored_rows(self, queries: Array) -> bool:
        data = self._data
        # The first rows rule out most other queries without a full comparison.
        return queries.shape == data.shape and np.array_equal(queries[:8], data[:8]) and np.array_equal(queries, data)

    def _order_queries(self, queries: Array) -> Array:
        """Return a permutation of `queries` in which each block holds nearby ones."""
        if len(queries) <= QUERY_BLOCK_SIZE:
            return np.arange(len(queries))
        # Only the kernels for these two dtypes are compiled.
        queries = as_kernel_array(queries, queries.dtype if queries.dtype == self._data.dtype else np.float64)
        query_tree, _ = _build_tree(self._metric, queries, QUERY_BLOCK_SIZE, as_queries=True)
        return _get_row_order(query_tree)

    def _walk_tree(self, queries: Array, order: Array, collector: Collector) -> int:
        """Search for `queries[order]`, and return the total step count."""
        total_step_count = 0
        # The kernel returns periodically, after at least one query, so that the search can be cancelled.
        for _ in iter_until_cancelled(order):
            step_count, completed_count = search_tree(
                self._metric, self._tree, self._depth, queries, order, self._data, collector
            )
            total_step_count += step_count
            order = order[completed_count:]
            if not len(order):
                break
        return total_step_count
