"""The base class of all neighbor estimators: the index and the k-nearest-neighbor query."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator

from nearkin.engine.runtime.limits import check_choice
from nearkin.engine.search.base_index import BaseIndex
from nearkin.engine.search.index import ExactIndex
from nearkin.engine.search.partitioned import PartitionedIndex
from nearkin.engine.search.results import NeighborLists
from nearkin.estimators.inputs import read_data, read_partitions, require_fitted
from nearkin.thread_limits import limit_threads

MetricOption = str | Callable[..., float]

GRAPH_MODES = ("connectivity", "distance")
_METRIC_NAME_BY_P = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


class NeighborsBase(BaseEstimator):
    """Base class of the estimators that store their training samples in an index."""

    n_neighbors: Any
    algorithm: str
    metric: MetricOption
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    _index: BaseIndex

    def __sklearn_is_fitted__(self) -> bool:
        return "_index" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = is_precomputed
        tags.input_tags.positive_only = is_precomputed
        return tags

    @property
    def n_samples_fit_(self) -> int:
        """Number of training samples."""
        return len(self._index)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True, *, mask: Any = None
    ) -> Any:
        """Find the nearest training samples of each query, ordered by distance and then by index.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries. If None, each training sample is a query and is excluded from its own neighbors.
        n_neighbors : int, default=None
            Number of neighbors for each query. If None, the estimator's number is used.
        return_distance : bool, default=True
            Whether to return the distances.
        mask : array-like of shape (n_samples_fit,) and dtype bool, default=None
            Only the training samples for which it is True can be neighbors. If they are too few, the remaining
            entries have an infinite distance and the index `n_samples_fit_`.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The float64 distance to each neighbor. Only returned if `return_distance` is True.
        indices : ndarray of shape (n_queries, n_neighbors)
            The index of each neighbor in the training data.
        """
        queries = self._read_queries(X)
        with limit_threads(self.n_jobs):
            k = self._get_default_k() if n_neighbors is None else n_neighbors
            distances, indices = self._index.search_knn(queries, k, mask)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity", *, mask: Any = None
    ) -> Any:
        """Compute the sparse graph of the nearest training samples of each query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries. If None, each training sample is a query and is excluded from its own neighbors.
        n_neighbors : int, default=None
            Number of neighbors for each query. If None, the estimator's number is used.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge has the value 1 or the distance.
        mask : array-like of shape (n_samples_fit,) and dtype bool, default=None
            Only the training samples for which it is True can be neighbors.

        Returns
        -------
        graph : CSR matrix of shape (n_queries, n_samples_fit)
            Entry (i, j) is stored if training sample j is a neighbor of query i.
        """
        check_choice("mode", mode, GRAPH_MODES)
        distances, indices = self.kneighbors(X, n_neighbors, mask=mask)
        indptr = np.arange(0, indices.size + 1, indices.shape[1])
        neighbors = NeighborLists(indptr, distances.ravel(), indices.ravel())
        if mask is not None:
            neighbors = neighbors.filter_entries(neighbors.indices < len(self._index))
        return self._build_graph(neighbors, mode)

    def _build_index(self, X: Any) -> BaseIndex:
        """Return an index of `X`. The estimator is unfitted until the caller assigns `_index`."""
        self.__dict__.pop("_index", None)  # a failed fit must not leave the old samples under the new feature names
        index_arguments = (self.metric, self.p, self.metric_params, self.algorithm)
        index: BaseIndex
        with limit_threads(self.n_jobs):
            partitions = read_partitions(self, X, reset=True, is_retained=True)
            if partitions is None:
                index = ExactIndex(read_data(self, X, reset=True), *index_arguments)
            else:
                index = PartitionedIndex(partitions, *index_arguments)
        self._set_effective_metric(index)
        return index

    def _set_effective_metric(self, index: BaseIndex) -> None:
        """Set `effective_metric_` and its parameters. An unweighted Minkowski metric gets its usual name."""
        self.effective_metric_ = self.metric
        self.effective_metric_params_ = dict(self.metric_params or {})
        if self.metric != "minkowski":
            return
        p = index.metric.p
        feature_weights = self.effective_metric_params_.get("w")
        if feature_weights is None and p in _METRIC_NAME_BY_P:
            self.effective_metric_ = _METRIC_NAME_BY_P[p]
            self.effective_metric_params_ = {}
        else:
            self.effective_metric_params_ = {"p": p, "w": feature_weights}

    def _read_queries(self, X: Any) -> Any:
        """Return the validated queries `X`, or None to query the training samples."""
        require_fitted(self)
        queries = None if X is None else read_data(self, X, reset=False)
        self._prepare_single_queries()
        return queries

    def _prepare_single_queries(self) -> None:
        """Compile every kernel that a later single query can need."""
        self._index.prepare_single_queries()

    def _get_default_k(self) -> int:
        return self.n_neighbors

    def _build_graph(self, neighbors: NeighborLists, mode: str) -> Any:
        """Return `neighbors` in the CSR class that scikit-learn's `sparse_interface` setting selects."""
        values = neighbors.distances if mode == "distance" else np.ones(len(neighbors.indices))
        csr_class = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        return csr_class((values, neighbors.indices, neighbors.indptr), shape=(neighbors.query_count, len(self._index)))
