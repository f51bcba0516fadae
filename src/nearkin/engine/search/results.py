"""Neighbor lists, and the collectors through which kernels fill them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.runtime.costs import SORT_CYCLES_PER_ENTRY, SORT_CYCLES_PER_LIST
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.engine.search.params import SearchParams
from nearkin.kernels.search.collector import Collector, group_by_query, merge_neighbors
from nearkin.kernels.search.ordering import needs_sorting, sort_lists

_NO_QUERY_INDICES = np.empty(0, np.int32)  # only a radius search records each entry's query

# The first guess at the size of a radius search's result. A larger result is searched for a second time.
_BASE_RADIUS_CAPACITY = 4096
_RADIUS_CAPACITY_PER_QUERY = 256


class NeighborLists(NamedTuple):
    """Results in CSR layout: query q has entries `indptr[q]` to `indptr[q + 1]`, ordered by (distance, index)."""

    indptr: Array
    distances: Array
    indices: Array

    @property
    def query_count(self) -> int:
        return len(self.indptr) - 1

    def get_query_indices(self) -> Array:
        """Return the index of each entry's query."""
        return np.repeat(np.arange(self.query_count), np.diff(self.indptr))

    def filter_entries(self, mask: Array) -> "NeighborLists":
        """Return the lists with only the entries for which `mask` is true."""
        prefix_counts = np.concatenate([[0], np.cumsum(mask)])
        return NeighborLists(prefix_counts[self.indptr], self.distances[mask], self.indices[mask])


def concatenate_lists(batches: list[NeighborLists]) -> NeighborLists:
    """Join the results of consecutive `batches` of queries."""
    if len(batches) == 1:
        return batches[0]
    indptr = np.concatenate([[0], *(np.diff(batch.indptr) for batch in batches)]).cumsum()
    distances = np.concatenate([batch.distances for batch in batches])
    indices = np.concatenate([batch.indices for batch in batches])
    return NeighborLists(indptr, distances, indices)


def allocate_lists(query_count: int, k: int) -> NeighborLists:
    """Return uninitialized lists of `k` entries for each query."""
    entry_count = query_count * k
    return NeighborLists(np.arange(0, entry_count + 1, k), np.empty(entry_count), np.empty(entry_count, np.int64))


def create_empty_lists(query_count: int) -> NeighborLists:
    return NeighborLists(np.zeros(query_count + 1, np.int64), np.empty(0), np.empty(0, np.int64))


def create_collector(lists: NeighborLists, k: int, query_slice: slice) -> Collector:
    """Return a collector that writes directly into the `lists` of the queries in `query_slice`."""
    query_count = query_slice.stop - query_slice.start
    entry_slice = slice(query_slice.start * k, query_slice.stop * k)
    distance_limits = np.empty(query_count)
    distance_limits.fill(np.inf)  # faster than np.full, which matters for a single query
    counts = np.zeros(query_count + 1, np.int64)
    return Collector(
        k, distance_limits, counts, lists.distances[entry_slice], lists.indices[entry_slice], _NO_QUERY_INDICES
    )


def sort_neighbors(lists: NeighborLists, k: int) -> NeighborLists:
    """Sort `lists` in place and return them, unless collectors of `k` entries have kept them sorted."""
    if k == 0 or needs_sorting(k):

        def sort_block(query_slice: slice) -> None:
            sort_lists(lists.distances, lists.indices, lists.indptr[query_slice.start : query_slice.stop + 1])

        cycles_per_query = SORT_CYCLES_PER_LIST + SORT_CYCLES_PER_ENTRY * len(lists.indices) / lists.query_count
        map_row_blocks(sort_block, lists.query_count, cycles_per_query)
    return lists


def collect_neighbors(
    query_count: int, search_params: SearchParams, fill_collector: Callable[[Collector], object], capacity: int = 0
) -> NeighborLists:
    """Call `fill_collector` with a collector for `query_count` queries, and return the sorted result.

    For a radius search, `capacity` is the total number of neighbors, or 0 if that is unknown.
    """
    if search_params.radii is not None:
        return _collect_within_radii(query_count, search_params.radii, fill_collector, capacity)
    lists = allocate_lists(query_count, search_params.k)
    fill_collector(create_collector(lists, search_params.k, slice(0, query_count)))
    return sort_neighbors(lists, search_params.k)


def _collect_within_radii(
    query_count: int, radii: Array, fill_collector: Callable[[Collector], object], capacity: int
) -> NeighborLists:
    """Run a radius search, and repeat it with the exact capacity if its result exceeds `capacity`."""
    capacity = capacity or _BASE_RADIUS_CAPACITY + _RADIUS_CAPACITY_PER_QUERY * query_count
    while True:
        counts = np.zeros(query_count + 1, np.int64)  # for each query, then the total
        query_indices = np.empty(capacity, np.int32)
        collector = Collector(0, radii.copy(), counts, np.empty(capacity), np.empty(capacity, np.int64), query_indices)
        fill_collector(collector)
        entry_count = counts[-1]
        if entry_count <= capacity:
            break
        capacity = entry_count
    indptr = np.concatenate([[0], counts[:-1].cumsum()])
    lists = NeighborLists(indptr, np.empty(entry_count), np.empty(entry_count, np.int64))
    group_by_query(collector, indptr.copy(), lists.distances, lists.indices)
    return sort_neighbors(lists, 0)


def merge_lists(partial_results: list[tuple[int, NeighborLists]], search_params: SearchParams) -> NeighborLists:
    """Merge results for the same queries among disjoint rows. Each is paired with an offset for its indices."""

    def fill_collector(collector: Collector) -> None:
        for start_row, lists in partial_results:
            merge_neighbors(collector, *lists, start_row)

    return collect_neighbors(partial_results[0][1].query_count, search_params, fill_collector)
