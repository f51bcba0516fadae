"""Selecting the scan or the tree, by measuring tree walks on the actual rows and queries."""

import math

from nearkin._typing import Array
from nearkin.engine.runtime.compile_budget import acquire_method
from nearkin.engine.runtime.costs import (
    TREE_CALL_CYCLES,
    estimate_tree_build_cycles,
    estimate_tree_trial_cycles,
    estimate_tree_walk_cycles,
)
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.protocols import Searcher
from nearkin.engine.search.results import NeighborLists
from nearkin.engine.search.searchers.scan import ScanSearcher
from nearkin.engine.search.searchers.tree import TreeSearcher, describe_tree
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.search.tree_search import QUERY_BLOCK_SIZE

# All values are empirical.
_RADIUS_SEARCH_K = 16  # a radius search is estimated as a search for this many neighbors
_MIN_TRIAL_QUERIES = 16  # fewer do not represent later searches, so stored rows are tried instead
# Above both of these, a tree over a sample is tried before the full tree is built.
_MAX_UNSAMPLED_WIDTH = 3
_MAX_UNSAMPLED_ROWS = 1024
_TARGET_SAMPLE_SIZE = 4096
_MIN_SAMPLE_STRIDE = 8
_SAMPLE_GROWTH = 4
_MAX_SAMPLE_QUERIES = 2048
_MAX_PRUNING_VISITED_FRACTION = 0.5  # of a sample's rows; a tree that prunes less is not tried on a larger sample


class AutoSearcher:
    """Scans until the scans have cost as much as building a tree. It then selects the faster for each search size."""

    def __init__(self, metric: Metric, data: Array) -> None:
        self._metric = metric
        self._data = data
        self._width = metric.get_embedded_width(data.shape[1])
        self._scan = ScanSearcher(metric, data)
        self._tree: TreeSearcher | None = None
        self._build_cycles = estimate_tree_build_cycles(len(data), self._width)
        self._total_scan_cycles = 0.0  # cumulative, so that many small searches amortize a tree as a large one does
        self._selected_searchers: dict[tuple[int, int], Searcher] = {}  # by size class

    def find_neighbors(self, queries: Array, search_params: SearchParams) -> NeighborLists:
        k = search_params.k or _RADIUS_SEARCH_K
        size_class = (len(queries).bit_length(), k.bit_length())
        if size_class not in self._selected_searchers:
            scan_cycles = self._scan.estimate_search_cycles(len(queries), k)
            self._total_scan_cycles += scan_cycles + self._scan.estimate_setup_cycles()
            if scan_cycles < TREE_CALL_CYCLES:
                self._selected_searchers[size_class] = self._scan
            elif not self._can_try_tree(k, scan_cycles):  # a later search of this size decides
                return self._scan.find_neighbors(queries, search_params)
            elif self._is_tree_faster(queries, k, scan_cycles):
                self._selected_searchers[size_class] = self._get_tree()
            else:
                self._selected_searchers[size_class] = self._scan
        return self._selected_searchers[size_class].find_neighbors(queries, search_params)

    def _get_tree(self) -> TreeSearcher:
        """Return the tree over all rows, which the first call builds."""
        if self._tree is None:
            self._tree = TreeSearcher(self._metric, self._data)
        return self._tree

    def _can_try_tree(self, k: int, scan_cycles: float) -> bool:
        """Return whether the scans so far amortize building a tree and, if necessary, compiling its kernels."""
        if self._total_scan_cycles < self._build_cycles + estimate_tree_trial_cycles(self._width, k):
            return False
        return acquire_method(*describe_tree(self._metric, self._data), scan_cycles)

    def _is_tree_faster(self, queries: Array, k: int, scan_cycles: float) -> bool:
        """Return whether measured tree walks cost less for `queries` than a scan of `scan_cycles`."""
        query_count = len(queries)
        row_count = len(self._data)
        if query_count < _MIN_TRIAL_QUERIES:
            queries = self._data[:: row_count // _MIN_TRIAL_QUERIES + 1]
        k = min(k, row_count)
        budget_cycles = scan_cycles + self._scan.estimate_setup_cycles()
        budget_cycles -= estimate_tree_build_cycles(query_count, self._width)  # a second tree orders the queries

        def is_within_budget(step_count: float, fraction: float = 1) -> bool:
            return query_count * estimate_tree_walk_cycles(step_count, self._width, k) < fraction * budget_cycles

        if self._tree is None and self._width > _MAX_UNSAMPLED_WIDTH and row_count > _MAX_UNSAMPLED_ROWS:
            # Trees over samples rule out unsuitable data at a fraction of the cost.
            walk_fraction = 1 - self._build_cycles / self._total_scan_cycles
            if not is_within_budget(self._predict_steps(queries, k), walk_fraction):
                return False
        # A block of unrelated queries needs no ordering, and takes more steps than a block of nearby ones.
        unrelated_queries = queries[:: -(-len(queries) // QUERY_BLOCK_SIZE)]
        return any(
            is_within_budget(self._get_tree().measure_steps_per_query(trial_queries, k))
            for trial_queries in (unrelated_queries, queries)
        )

    def _predict_steps(self, queries: Array, k: int) -> float:
        """Extrapolate the steps of one walk in the full tree from walks in trees over samples of the rows."""
        stride = max(_MIN_SAMPLE_STRIDE, len(self._data) // _TARGET_SAMPLE_SIZE)
        step_count = self._measure_sample_steps(queries, k, stride)
        # A walk that visits most rows grows linearly with the row count, and one that visits few hardly grows.
        visited_fraction = step_count * stride / len(self._data)
        larger_sample_stride = stride // _SAMPLE_GROWTH
        if larger_sample_stride < _MIN_SAMPLE_STRIDE or visited_fraction > _MAX_PRUNING_VISITED_FRACTION:
            return step_count * stride ** min(1.0, 0.1 + 2.4 * visited_fraction**0.5)
        # Over a long extrapolation, that estimate of the growth is far too high. So it is measured.
        larger_step_count = self._measure_sample_steps(queries, k, larger_sample_stride)
        growth_exponent = math.log(larger_step_count / step_count, stride / larger_sample_stride)
        return larger_step_count * larger_sample_stride**growth_exponent

    def _measure_sample_steps(self, queries: Array, k: int, stride: int) -> float:
        """Return the steps of one walk when both the rows and `queries` are thinned by `stride`."""
        sample = self._data[::stride].copy()
        sample_queries = queries[:: max(1, min(stride, len(queries) // _MIN_TRIAL_QUERIES))][:_MAX_SAMPLE_QUERIES]
        return TreeSearcher(self._metric, sample).measure_steps_per_query(sample_queries, min(k, len(sample)))
