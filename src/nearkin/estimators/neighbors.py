"""The unsupervised neighbor estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin._typing import Array
from nearkin.engine.runtime.limits import check_choice, check_neighbor_count
from nearkin.engine.search.results import NeighborLists
from nearkin.estimators.base import GRAPH_MODES, MetricOption, NeighborsBase
from nearkin.estimators.inputs import read_data
from nearkin.thread_limits import limit_threads


class UnsupervisedBase(NeighborsBase):
    """Base class of the neighbor estimators that have no targets."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the training samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training samples. They are copied, unless `X` is a Dask collection or a memory-mapped file above 128 MB.
        y : None
            Ignored. Present for compatibility with scikit-learn.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self.n_neighbors is not None:
            check_neighbor_count(self.n_neighbors)
        self._index = self._build_index(X)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add training samples. The results equal those of one `fit` on all samples so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to add. Their indices follow those of the earlier samples.
        y : None
            Ignored. Present for compatibility with scikit-learn.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        with limit_threads(self.n_jobs):
            self._index.add_rows(read_data(self, X, reset=False))
        return self


class NearestNeighbors(UnsupervisedBase):
    """Exact search for the k nearest samples, or for all samples within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
        Default number of neighbors for `kneighbors`.
    radius : float, default=1.0
        Default radius for `radius_neighbors`.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The search method. It affects only the speed. Both tree names select the kd-tree, if the metric supports it.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn. It has no effect.
    metric : str or callable, default="minkowski"
        The distance: "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "correlation",
        "inner_product", "mahalanobis", "seuclidean", "hamming", "jaccard", "haversine", "precomputed", or a function
        of two 1-D arrays. With "cosine", a zero vector is at distance 1 from every sample. With "inner_product", a
        distance is the negated product. With "precomputed", `X` holds the distances to the training samples.
    p : float, default=2
        The exponent of the Minkowski metric, above 0. 1 is the Manhattan distance and 2 the Euclidean distance.
    metric_params : dict, default=None
        Parameters of the metric: `w` for "minkowski", `V` for "seuclidean", `VI` or `V` for "mahalanobis", or the
        keyword arguments of a callable.
    n_jobs : int, default=None
        Number of threads. None and -1 use all available cores, and -2 all but one. Results do not depend on it.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use. An unweighted "minkowski" with `p` of 1, 2 or infinity is given its usual name.
    effective_metric_params_ : dict
        The parameters of `effective_metric_`.
    n_samples_fit_ : int
        Number of training samples.
    n_features_in_ : int
        Number of features seen during fit.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during fit. Defined only if `X` has string column names.

    Examples
    --------
    >>> from nearkin import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> distances, indices = model.kneighbors([[6, 8]])
    >>> distances
    array([[0., 5.]])
    >>> indices.tolist()
    [[2, 1]]
    >>> model.radius_neighbors([[0, 0]], radius=5, return_distance=False)[0].tolist()
    [0, 1]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricOption = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
        *,
        mask: Any = None,
    ) -> Any:
        """Find the training samples within `radius` of each query, ordered by distance and then by index.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries. If None, each training sample is a query and is excluded from its own neighbors.
        radius : float or array-like of shape (n_queries,), default=None
            The maximum distance, inclusive. If None, the estimator's `radius` is used.
        return_distance : bool, default=True
            Whether to return the distances.
        sort_results : bool, default=False
            Accepted for compatibility with scikit-learn. The results are always sorted.
        mask : array-like of shape (n_samples_fit,) and dtype bool, default=None
            Only the training samples for which it is True can be neighbors.

        Returns
        -------
        distances : ndarray of shape (n_queries,) and dtype object
            An array of distances for each query. Only returned if `return_distance` is True.
        indices : ndarray of shape (n_queries,) and dtype object
            An array of indices into the training data for each query.
        """
        neighbors = self._search_radius(X, radius, mask)
        indices = _split_by_query(neighbors.indices, neighbors.indptr)
        if not return_distance:
            return indices
        return _split_by_query(neighbors.distances, neighbors.indptr), indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
        *,
        mask: Any = None,
    ) -> Any:
        """Compute the sparse graph of the training samples within `radius` of each query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries. If None, each training sample is a query and is excluded from its own neighbors.
        radius : float or array-like of shape (n_queries,), default=None
            The maximum distance, inclusive. If None, the estimator's `radius` is used.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge has the value 1 or the distance.
        sort_results : bool, default=False
            Accepted for compatibility with scikit-learn. Each row is always sorted by distance.
        mask : array-like of shape (n_samples_fit,) and dtype bool, default=None
            Only the training samples for which it is True can be neighbors.

        Returns
        -------
        graph : CSR matrix of shape (n_queries, n_samples_fit)
            Entry (i, j) is stored if training sample j is within `radius` of query i.
        """
        check_choice("mode", mode, GRAPH_MODES)
        return self._build_graph(self._search_radius(X, radius, mask), mode)

    def _search_radius(self, X: Any, radius: Any, mask: Any) -> NeighborLists:
        queries = self._read_queries(X)
        with limit_threads(self.n_jobs):
            return self._index.search_radius(queries, self.radius if radius is None else radius, mask)


def _split_by_query(values: Array, indptr: Array) -> Array:
    """Return an object array whose element i is `values[indptr[i]:indptr[i + 1]]`."""
    offsets = indptr.tolist()
    slices = map(slice, offsets, offsets[1:])  # `map` avoids running Python bytecode for each query
    return np.fromiter(map(values.__getitem__, slices), object, len(offsets) - 1)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, UnsupervisedBase):
    """Transform samples into the sparse graph of their nearest training samples.

    The graph is the input of estimators with `metric="precomputed"`, such as scikit-learn's TSNE and Isomap.

    Parameters
    ----------
    n_neighbors : int, default=5
        Number of neighbors for each sample. With `mode="distance"`, one more is stored, because a training sample is
        its own nearest neighbor.
    mode : {"distance", "connectivity"}, default="distance"
        Whether an edge has the value of the distance or 1.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The search method. It affects only the speed. Both tree names select the kd-tree, if the metric supports it.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn. It has no effect.
    metric : str or callable, default="minkowski"
        The distance. See `NearestNeighbors` for the supported values.
    p : float, default=2
        The exponent of the Minkowski metric, above 0. 1 is the Manhattan distance and 2 the Euclidean distance.
    metric_params : dict, default=None
        Parameters of the metric: `w` for "minkowski", `V` for "seuclidean", `VI` or `V` for "mahalanobis", or the
        keyword arguments of a callable.
    n_jobs : int, default=None
        Number of threads. None and -1 use all available cores, and -2 all but one. Results do not depend on it.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use. An unweighted "minkowski" with `p` of 1, 2 or infinity is given its usual name.
    effective_metric_params_ : dict
        The parameters of `effective_metric_`.
    n_samples_fit_ : int
        Number of training samples.
    n_features_in_ : int
        Number of features seen during fit.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during fit. Defined only if `X` has string column names.

    Examples
    --------
    >>> from nearkin import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [3]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 2., 0.]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricOption = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @property
    def _n_features_out(self) -> int:
        return len(self._index)

    def transform(self, X: Any) -> Any:
        """Compute the sparse graph of the nearest training samples of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to transform.

        Returns
        -------
        graph : CSR matrix of shape (n_samples, n_samples_fit)
            Entry (i, j) is stored if training sample j is a neighbor of sample i.
        """
        neighbor_count = check_neighbor_count(self.n_neighbors)
        if self.mode == "distance":
            neighbor_count += 1
        return self.kneighbors_graph(X, neighbor_count, self.mode)
