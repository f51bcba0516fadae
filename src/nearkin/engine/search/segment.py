"""One block of an index's rows with its searcher. If duplicates are frequent, only the distinct rows are searched."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.runtime.costs import DUPLICATE_CYCLES_PER_ENTRY
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.protocols import SearcherFactory
from nearkin.engine.search.results import NeighborLists, collect_neighbors, concatenate_lists
from nearkin.kernels.data.hashing import count_duplicate_pairs, group_duplicate_rows, list_group_members
from nearkin.kernels.metrics.base import Precomputed
from nearkin.kernels.search.collector import Collector, merge_duplicate_groups

MIN_DEDUPLICATED_ROWS = 128  # fewer rows are not checked for duplicates
_MIN_DUPLICATES_PER_ROW = 4  # the mean above which deduplication saves time (empirical)
_MIN_SAMPLE_SIZE = 100
_RADIUS_QUERY_OVERHEAD_ENTRIES = 10  # the fixed cost of expanding one radius query, in entries (empirical)


def _has_many_duplicates(data: Any) -> bool:
    """Estimate from a sample whether an average row of `data` has over `_MIN_DUPLICATES_PER_ROW` duplicates."""
    if not isinstance(data, np.ndarray) or len(data) < MIN_DEDUPLICATED_ROWS:
        return False
    # With d duplicates of each of n rows, a sample of s rows holds about (s**2 / 2) * d / n equal pairs.
    # s = 3 * sqrt(n) makes that 4.5 * d for any n.
    sample_size = max(3 * math.isqrt(len(data)), _MIN_SAMPLE_SIZE)
    return count_duplicate_pairs(data, sample_size) * len(data) > _MIN_DUPLICATES_PER_ROW * sample_size**2 / 2


class Segment:
    """The `row_count` rows of `data`, of which `distinct_count` are passed to `searcher_factory`."""

    def __init__(self, metric: Any, data: Any, algorithm: str, searcher_factory: SearcherFactory) -> None:
        self.row_count = data.shape[0]
        self._group_indices: Array | None = None  # each row's group of equal rows; None without deduplication
        if not isinstance(metric, Precomputed) and _has_many_duplicates(data):
            # A group's representative is its first row.
            self._group_indices, self._representatives = group_duplicate_rows(data)
            data = data[self._representatives]
        self.distinct_count = data.shape[0]
        self._searcher = searcher_factory(metric, data, algorithm)

    @cached_property
    def _group_members(self) -> tuple[Array, Array]:
        """The row indices of each group, in CSR layout: the offsets, and the indices."""
        assert self._group_indices is not None
        return list_group_members(self._group_indices, self.distinct_count)

    def get_representative_indices(self) -> Array:
        """Return, for each row, the index of the row that is searched for it."""
        if self._group_indices is None:
            return np.arange(self.row_count)
        return self._representatives[self._group_indices]

    def find_neighbors(self, queries: Any, search_params: SearchParams, representatives_only: bool) -> NeighborLists:
        """Return up to k neighbors in this segment. With `representatives_only`, groups are not expanded."""
        distinct_params = search_params
        if search_params.k > self.distinct_count:
            distinct_params = search_params._replace(k=self.distinct_count)
        lists = self._searcher.find_neighbors(queries, distinct_params)
        if self._group_indices is None:
            return lists
        if representatives_only:
            return lists._replace(indices=self._representatives[lists.indices])
        return self._expand_groups(lists, search_params._replace(k=min(search_params.k, self.row_count)))

    def _expand_groups(self, group_lists: NeighborLists, search_params: SearchParams) -> NeighborLists:
        """Replace each group in `group_lists` by its member rows, and keep those that `search_params` requests."""
        group_offsets, member_indices = self._group_members

        def expand_block(query_slice: slice) -> NeighborLists:
            indptr = group_lists.indptr[query_slice.start : query_slice.stop + 1]
            capacity = 0
            if not search_params.k:
                groups = group_lists.indices[indptr[0] : indptr[-1]]
                capacity = int((group_offsets[groups + 1] - group_offsets[groups]).sum())

            def fill_collector(collector: Collector) -> None:
                merge_duplicate_groups(
                    collector, indptr, group_lists.distances, group_lists.indices, group_offsets, member_indices
                )

            block_params = search_params.select_queries(query_slice)
            return collect_neighbors(len(indptr) - 1, block_params, fill_collector, capacity)

        query_count = group_lists.query_count
        entries_per_query: float = search_params.k
        if not search_params.k:
            mean_group_size = self.row_count / self.distinct_count
            entry_count = mean_group_size * len(group_lists.indices)
            entries_per_query = _RADIUS_QUERY_OVERHEAD_ENTRIES + entry_count / query_count
        cycles_per_query = DUPLICATE_CYCLES_PER_ENTRY * entries_per_query
        return concatenate_lists(map_row_blocks(expand_block, query_count, cycles_per_query))
