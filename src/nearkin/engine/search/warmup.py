"""Compiling, before an index answers its first query, every kernel that a later query of one row can need.

An index changes its method as queries accumulate. Without a warm-up, a server would stall in a later query.
"""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.data.packing import has_narrow_rows
from nearkin.engine.runtime.compile_budget import require_method
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import merge_lists
from nearkin.engine.search.searchers.factory import create_exact_searcher, may_use_tree
from nearkin.engine.search.searchers.precomputed import PrecomputedSearcher
from nearkin.engine.search.searchers.scan import (
    ScanSearcher,
    describe_screen,
    limit_to_single_query,
    list_useful_precisions,
)
from nearkin.engine.search.searchers.tree import describe_tree
from nearkin.engine.search.segment import MIN_DEDUPLICATED_ROWS, Segment
from nearkin.kernels.data.hashing import hash_rows
from nearkin.kernels.metrics.base import Metric, Precomputed

_compiled_keys: set[tuple[Any, ...]] = set()  # each key determines the kernels' signatures


def compile_single_query_kernels(metric: Any, data: Any, algorithm: str, has_default_searchers: bool = True) -> None:
    """Run each method that may search `data` on its first row, once in each process.

    The screens and the tree are skipped unless the index `has_default_searchers`.
    """
    is_dense = isinstance(data, np.ndarray)
    has_dense_features = is_dense and not isinstance(metric, Precomputed)
    can_scan = has_dense_features and isinstance(metric, Metric)
    may_deduplicate = has_dense_features and len(data) >= MIN_DEDUPLICATED_ROWS
    precisions: list[str] = []
    has_tree = False
    is_narrow = False
    if can_scan and has_default_searchers:
        precisions = limit_to_single_query(list_useful_precisions(metric, data))
        has_tree = may_use_tree(metric, data, algorithm)
        is_narrow = has_narrow_rows(metric, data.shape[1])
    key = (type(metric), is_dense, data.dtype, is_narrow, may_deduplicate, has_tree, *precisions)
    if key in _compiled_keys:
        return

    first_row = as_kernel_array(data[:1]) if is_dense else np.zeros((1, 1))
    _compile_list_kernels(metric, first_row, can_scan)
    if may_deduplicate:
        duplicate_rows = first_row.repeat(MIN_DEDUPLICATED_ROWS, axis=0)
        Segment(metric, duplicate_rows, "brute", create_exact_searcher).find_neighbors(
            first_row, SearchParams(1), False
        )
    for precision in precisions:
        require_method(*describe_screen(metric, first_row, precision))
    if has_tree:
        require_method(*describe_tree(metric, first_row))
    _compiled_keys.add(key)


def _compile_list_kernels(metric: Any, row: Array, can_scan: bool) -> None:
    """Compile the unscreened scan; grouping, sorting and merging results; and the row hashes that break a tied vote."""
    search_params = SearchParams(0, np.zeros(1))
    if can_scan:
        lists = ScanSearcher(metric, row, forced_precisions=[]).find_neighbors(row, search_params)
    else:
        lists = PrecomputedSearcher().find_neighbors(np.zeros((1, 1)), search_params)
    merge_lists([(0, lists)], search_params)
    hash_rows(row)
