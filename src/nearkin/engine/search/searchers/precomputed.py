"""Search by distances that the caller supplies: as a matrix, a sparse graph or a function."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.runtime.costs import PRECOMPUTED_CYCLES_PER_VALUE
from nearkin.engine.search.blocks import search_in_blocks
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists, collect_neighbors, sort_neighbors
from nearkin.kernels.metrics.base import Precomputed
from nearkin.kernels.search.collector import Collector, evaluate_all_rows, merge_neighbors
from nearkin.thread_limits import get_thread_count

_LOOKUP_METRIC = Precomputed.from_data(None)
_MAX_BLOCK_VALUES = 2**20  # distances that are converted to float64 at a time


def _check_nonnegative(distances: Array, source: str) -> None:
    """Raise ValueError for negative or NaN `distances`. scikit-learn's estimator checks match the first words."""
    if distances.size and not distances.min() >= 0:
        raise ValueError(f"Negative values in data, or NaN: {source} gave {distances.min()} as a distance.")


def _collect_distances(distances: Array, collector: Collector) -> None:
    """Pass every entry of `distances`, of shape (query count, row count), to `collector`."""
    distances = as_kernel_array(distances, np.float64)
    query_count, row_count = distances.shape
    next_rows = np.zeros(query_count, np.int64)
    evaluate_all_rows(_LOOKUP_METRIC, distances, distances, row_count, next_rows, collector)


class PrecomputedSearcher:
    """Each query is a row of distances to the stored rows. In a sparse query, only stored entries are candidates."""

    def find_neighbors(self, queries: Any, search_params: SearchParams) -> NeighborLists:
        if isinstance(queries, np.ndarray):
            return self._search_matrix(queries, search_params)
        return self._search_graph(queries, search_params)

    def _search_matrix(self, matrix: Array, search_params: SearchParams) -> NeighborLists:
        _check_nonnegative(matrix, "the precomputed matrix")
        query_count, row_count = matrix.shape

        def search_block(query_slice: slice, collector: Collector) -> None:
            _collect_distances(matrix[query_slice], collector)

        thread_count = get_thread_count(PRECOMPUTED_CYCLES_PER_VALUE * matrix.size)
        max_block_size = max(1, _MAX_BLOCK_VALUES // row_count)
        return search_in_blocks(query_count, search_params, thread_count, max_block_size, search_block)

    def _search_graph(self, graph: Any, search_params: SearchParams) -> NeighborLists:
        _check_nonnegative(graph.data, "the precomputed matrix")
        edges = NeighborLists(graph.indptr.astype(np.int64), graph.data.copy(), graph.indices.astype(np.int64))

        def fill_collector(collector: Collector) -> None:
            # A query with fewer than k edges keeps these values in its remaining entries.
            collector.distances.fill(np.inf)
            collector.indices.fill(0)
            merge_neighbors(collector, *sort_neighbors(edges, 0), 0)

        return collect_neighbors(graph.shape[0], search_params, fill_collector)


def _iter_dense_rows(data: Any) -> Iterator[Array]:
    """Yield each row of `data` as a new float64 vector, which a metric function may subtract from or modify."""
    if isinstance(data, np.ndarray):
        return (row.astype(np.float64) for row in data)
    return (data[index : index + 1].toarray()[0] for index in range(data.shape[0]))


class CallableSearcher:
    """Calls `distance_function` on every pair of a query and a row of `data`."""

    def __init__(self, distance_function: Callable[[Any, Any], float], data: Any) -> None:
        self._distance_function = distance_function
        self._data = data

    def find_neighbors(self, queries: Any, search_params: SearchParams) -> NeighborLists:
        def search_block(query_slice: slice, collector: Collector) -> None:
            pair_distances = (
                self._distance_function(query, row)
                for query in _iter_dense_rows(queries[query_slice])
                for row in _iter_dense_rows(self._data)
            )
            distances = np.fromiter(pair_distances, np.float64).reshape(-1, self._data.shape[0])
            _check_nonnegative(distances, "the metric function")
            _collect_distances(distances, collector)

        # One thread, since a Python function holds the GIL and need not be thread-safe.
        return search_in_blocks(
            queries.shape[0], search_params, thread_count=1, max_block_size=1, search_block=search_block
        )
