"""The default `SearcherFactory`, which selects among the exact searchers."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.search.protocols import Searcher
from nearkin.engine.search.searchers.auto import AutoSearcher
from nearkin.engine.search.searchers.precomputed import CallableSearcher, PrecomputedSearcher
from nearkin.engine.search.searchers.scan import ScanSearcher
from nearkin.engine.search.searchers.tree import TreeSearcher
from nearkin.kernels.metrics.base import Metric, Precomputed

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")  # scikit-learn's values; both trees select the kd-tree

# Outside these limits a scan is faster than a tree (empirical).
_MIN_TREE_ROWS = 64
_MAX_AUTO_TREE_COLUMNS = 64


def may_use_tree(metric: Metric, data: Array, algorithm: str) -> bool:
    """Return whether the searcher of the dense `data` is, or may switch to, a tree."""
    if algorithm == "brute" or not metric.supports_tree or len(data) < _MIN_TREE_ROWS:
        return False
    return algorithm != "auto" or data.shape[1] <= _MAX_AUTO_TREE_COLUMNS


def create_exact_searcher(metric: Any, data: Any, algorithm: str) -> Searcher:
    """Return the searcher for `metric` and `data`. `algorithm` applies only to dense data and a built-in metric."""
    if isinstance(metric, Precomputed):
        return PrecomputedSearcher()
    if not isinstance(metric, Metric):
        return CallableSearcher(metric, data)
    if not isinstance(data, np.ndarray):
        from nearkin.engine.search.searchers.sparse import SparseSearcher  # SciPy is slow to import

        return SparseSearcher(metric, data)
    if not may_use_tree(metric, data, algorithm):
        return ScanSearcher(metric, data)
    if algorithm == "auto":
        return AutoSearcher(metric, data)
    return TreeSearcher(metric, data)
