"""The k-means estimator."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.data.partitions import PartitionedArray
from nearkin.engine.data.validation import reject_masked_values, validate_array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.labels import compile_single_row_kernels, label_rows
from nearkin.engine.kmeans.datasets.partitioned import PartitionedDataset, label_partitions
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.driver import fit_kmeans
from nearkin.engine.kmeans.geometry import GEOMETRIES, Geometry
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.engine.kmeans.params import DEFAULT_PARAMS, KMeansParams
from nearkin.engine.kmeans.partitioned_driver import fit_partitioned
from nearkin.engine.kmeans.select_k.elbow import describe_unreliable_k
from nearkin.engine.kmeans.streaming import StreamingState
from nearkin.engine.runtime.limits import check_choice
from nearkin.estimators.inputs import (
    create_generator,
    is_dask_collection,
    read_data,
    read_partitions,
    read_sample_weight,
    require_fitted,
)
from nearkin.estimators.progress import show_progress
from nearkin.thread_limits import limit_threads

# After `partial_fit`, these are computed from the last batch on first access.
_LAZY_ATTRIBUTES = ("labels_", "inertia_")


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means clustering, with a search that escapes the local optima of Lloyd's algorithm.

    Clusters are numbered by decreasing size, unless `init` gives the centers.

    Parameters
    ----------
    n_clusters : int, "auto" or sequence of int, default=8
        Number of clusters. "auto" selects it from the data, and a sequence selects the best of its values;
        `fit` warns if that is at an end of the sequence, or if none shows an elbow.
    init : {"k-means++", "random"}, array-like of shape (n_clusters, n_features) or callable, default="k-means++"
        The initialization. An array of centers, or a callable `init(X, n_clusters, random_state)` that returns one,
        starts Lloyd's algorithm without a search.
    n_init : "auto" or int, default="auto"
        Number of fits, of which the one with the lowest inertia is kept. "auto" is 10 for a callable `init`, and for
        `init="random"` with `search="none"`; otherwise it is 1.
    max_iter : int, default=300
        Maximum number of Lloyd iterations.
    tol : float, default=1e-4
        Iteration stops when the squared shift of the centers is below `tol` times the mean squared error per feature.
        On large data, the default search also stops when an iteration reduces the inertia by a fraction below `tol`;
        that threshold increases to at most `10 * tol` with the cost of an iteration.
    search : {"auto", "none", "genetic", "anneal"}, default="auto"
        The search for the centers. "auto" selects a local search by the size of the data. "none" only initializes
        and runs Lloyd's algorithm. "genetic" takes seconds longer to approach the global optimum. "anneal" is
        deterministic annealing, whose result does not depend on `random_state`.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance. With "cosine", the centers are unit vectors and `inertia_` is a sum of cosine distances.
    outliers : float or "auto", default=None
        The fraction of samples, farthest from their centers, that are excluded from the fit and labeled -1. "auto"
        derives a cutoff from the distances in each cluster.
    verbose : int, default=0
        If not 0, `fit` shows a progress bar on standard error.
    random_state : int, Generator or RandomState, default=None
        Seed for the initialization and the search. Pass an int for reproducible results.
    n_jobs : int, default=None
        Number of threads. None and -1 use all available cores, and -2 all but one. Results do not depend on it.
    copy_x : bool, default=True
        Accepted for compatibility with scikit-learn. `X` is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted for compatibility with scikit-learn. It has no effect.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters_, n_features)
        The centers, in float64.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training sample, equal to `predict(X)`. After `partial_fit`, of the last batch. After a
        fit on a Dask collection, a Dask array.
    inertia_ : float
        Weighted sum of the squared distances from the samples to their centers, without the outliers.
    n_clusters_ : int
        Number of clusters in use.
    n_iter_ : int
        Number of Lloyd iterations on all samples. The search is not counted.
    stop_reason_ : str
        A sentence that says why the iteration stopped.
    history_ : list of dict
        For each Lloyd iteration, the inertia ("error"), the cluster sizes ("sizes") and the number of samples that
        changed cluster ("moved").
    k_scores_ : dict of int to dict
        For each candidate, its "error" (inertia), "silhouette", "calinski_harabasz" and the "score" that selects
        `n_clusters_`. Defined only if `n_clusters` is "auto" or a sequence.
    outlier_cutoffs_ : ndarray of shape (n_clusters_,)
        For each center, the distance beyond which a sample is an outlier. Defined only if `outliers` is set.
    n_features_in_ : int
        Number of features seen during fit.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during fit. Defined only if `X` has string column names.

    Examples
    --------
    >>> from nearkin import KMeans
    >>> X = [[1, 0], [1, 2], [1, 4], [10, 0], [10, 2]]
    >>> model = KMeans(n_clusters=2, random_state=0).fit(X)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    >>> model.cluster_centers_
    array([[ 1.,  2.],
           [10.,  1.]])
    >>> model.predict([[0, 0], [12, 3]]).tolist()
    [0, 1]
    """

    _last_batch: tuple[Any, Array | None]  # the data and sample weights of the last `partial_fit`

    def __init__(
        self,
        n_clusters: int | str | Iterable[int] = 8,
        *,
        init: Any = DEFAULT_PARAMS.init,
        n_init: int | str = DEFAULT_PARAMS.n_init,
        max_iter: int = DEFAULT_PARAMS.max_iter,
        tol: float = DEFAULT_PARAMS.tol,
        search: str = DEFAULT_PARAMS.search,
        metric: str = DEFAULT_PARAMS.metric,
        outliers: float | str | None = DEFAULT_PARAMS.outliers,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.search = search
        self.metric = metric
        self.outliers = outliers
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.copy_x = copy_x
        self.algorithm = algorithm

    def __sklearn_is_fitted__(self) -> bool:
        return "cluster_centers_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getattr__(self, name: str) -> Any:
        """Compute `labels_` and `inertia_` of the last batch on demand, since that costs as much as `partial_fit`."""
        if name == "labels_" and "inertia_" in vars(self):
            raise AttributeError("labels_ is not pickled or copied after a fit on a Dask collection. Call predict(X).")
        if name not in _LAZY_ATTRIBUTES or "_last_batch" not in vars(self):
            raise AttributeError(f"'KMeans' object has no attribute {name!r}")
        data, weights = self._last_batch
        with limit_threads(self.n_jobs):
            batch = create_dataset(data, weights, GEOMETRIES[self.metric], multi_pass=False)
            self.labels_, self.inertia_ = self._compute_labels_and_inertia(batch)
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without training samples, including those in the Dask graph of `labels_` or `init`."""
        hasattr(self, "labels_")  # computes the lazy attributes while the last batch is available
        state = {name: value for name, value in super().__getstate__().items() if name != "_last_batch"}
        if is_dask_collection(state.get("labels_")):
            del state["labels_"]
        if is_dask_collection(self.init):
            state["init"] = self.init.compute()
        return state

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the clusters.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training samples. A Dask collection, or a memory-mapped file above 128 MB, is processed in partitions.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weight of each sample. A sample of weight 3 counts as three samples.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._clear_fitted_attributes()
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        rng = create_generator(self.random_state)
        init = self._bind_init(rng)
        params = KMeansParams(init, self.n_init, self.max_iter, self.tol, self.search, self.metric, self.outliers)
        params.validate_values()
        with limit_threads(self.n_jobs), show_progress(self.verbose):
            partitions = self._read_partitions(X, sample_weight, is_fit=True)
            if partitions is None:
                dataset = self._read_dataset(X, sample_weight, is_fit=True)
                result, k_scores = fit_kmeans(dataset, self.n_clusters, params, rng)
            else:
                result, k_scores = fit_partitioned(partitions, self.n_clusters, params, rng)

        geometry = GEOMETRIES[self.metric]
        self.cluster_centers_ = result.centers
        self.labels_ = result.labels
        self.inertia_ = result.inertia
        self.n_clusters_ = len(result.centers)
        self.n_iter_ = result.iterations
        self.stop_reason_ = result.reason.value
        self.history_ = result.history
        self._loss_cutoffs = result.cutoffs
        self._rng = rng
        self._streaming_state = StreamingState(geometry, result.centers, result.cluster_weights, result.inertia)
        if k_scores is not None:
            self.k_scores_ = k_scores
            elbow_scores = {k: scores["score"] for k, scores in k_scores.items()}
            if not isinstance(self.n_clusters, str) and (
                message := describe_unreliable_k(self.n_clusters_, elbow_scores)
            ):
                warnings.warn(message, stacklevel=2)
        if result.cutoffs is not None:
            self.outlier_cutoffs_ = geometry.losses_to_distances(result.cutoffs)

        nonempty_count = np.count_nonzero(result.cluster_weights)
        if nonempty_count < self.n_clusters_:
            message = (
                f"Number of distinct clusters ({nonempty_count}) found smaller than n_clusters ({self.n_clusters_}): "
                f"{self.stop_reason_}."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centers with one batch of samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The batch. The first batch is passed to `fit`, so it needs at least `n_clusters` samples.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weight of each sample.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        # Without a generator, the update never relocates a center to a new group of samples.
        can_relocate_centers = self.search != "none" and isinstance(self.init, str)
        rng = self._rng if can_relocate_centers else None
        with limit_threads(self.n_jobs):
            batch = self._read_dataset(X, sample_weight)
            self._streaming_state.adopt_centers(self._validate_centers())
            self._streaming_state.update_centers(batch, self._loss_cutoffs, rng)
            self.cluster_centers_ = self._streaming_state.state.centers.copy()
        self.n_clusters_ = len(self.cluster_centers_)
        self._last_batch = (batch.data.copy(), batch.weights)
        for name in _LAZY_ATTRIBUTES:
            self.__dict__.pop(name, None)
        return self

    def predict(self, X: Any) -> Array:
        """Assign each sample to its nearest center. A tie goes to the center with the lowest index.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to assign.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The index of each sample's center, or -1 for an outlier. A Dask array if `X` is a Dask collection.
        """
        with limit_threads(self.n_jobs):
            partitions = self._read_partitions(X)
            if partitions is None:
                return label_rows(self._read_dataset(X), self._validate_centers(), self._loss_cutoffs)
            geometry = GEOMETRIES[self.metric]
            return label_partitions(partitions, geometry, self._validate_centers(), self._loss_cutoffs)

    def transform(self, X: Any) -> Array:
        """Compute the distance from each sample to each center.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to transform.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters_)
            The float64 distances. A Dask array if `X` is a Dask collection.
        """
        with limit_threads(self.n_jobs):
            partitions = self._read_partitions(X)
            compute_distances = partial(_compute_distances, GEOMETRIES[self.metric], self._validate_centers())
            if partitions is None:
                return compute_distances(read_data(self, X, reset=False))
            return partitions.map_rows(compute_distances, np.float64, self._n_features_out)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to score.
        y : None
            Ignored. Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weight of each sample.

        Returns
        -------
        score : float
            The negative weighted sum of squared distances to the nearest centers, without the outliers.
        """
        with limit_threads(self.n_jobs):
            partitions = self._read_partitions(X, sample_weight)
            if partitions is None:
                _, inertia = self._compute_labels_and_inertia(self._read_dataset(X, sample_weight))
                return -inertia
            dataset = PartitionedDataset(partitions, GEOMETRIES[self.metric], self._loss_cutoffs)
            statistics = dataset.assign_rows(self._validate_centers())
            return -float(statistics.cluster_inertia.sum())

    def _clear_fitted_attributes(self) -> None:
        for name in list(vars(self)):
            if name.endswith("_") or name == "_last_batch":
                delattr(self, name)

    def _bind_init(self, rng: np.random.Generator) -> Any:
        """Return `init`. A callable is bound to a RandomState drawn from `rng`, as scikit-learn's signature needs."""
        if not callable(self.init):
            return self.init
        random_state = np.random.RandomState(rng.integers(2**32))
        return lambda data, cluster_count: self.init(data, cluster_count, random_state=random_state)

    def _read_partitions(self, X: Any, sample_weight: Any = None, is_fit: bool = False) -> PartitionedArray | None:
        """Return `X` as weighted partitions, or None if it is processed in memory."""
        if not is_fit:
            require_fitted(self)
        partitions = read_partitions(self, X, reset=is_fit)
        if partitions is None or sample_weight is None:
            return partitions
        if is_dask_collection(sample_weight) and is_dask_collection(X):
            return partitions.with_weights(sample_weight)
        return partitions.with_weights(read_sample_weight(sample_weight, partitions.shape[0]))

    def _read_dataset(self, X: Any, sample_weight: Any = None, is_fit: bool = False) -> KMeansDataset:
        """Return `X` as an in-memory dataset: for repeated iterations if `is_fit`, and else for one assignment."""
        geometry = GEOMETRIES[self.metric]
        data = validate_array(read_data(self, X, reset=is_fit))
        if not is_fit:
            compile_single_row_kernels(geometry, data)
        return create_dataset(data, read_sample_weight(sample_weight, data.shape[0]), geometry, multi_pass=is_fit)

    def _validate_centers(self) -> Array:
        """Return `cluster_centers_` as a kernel array. It is validated on each use, because users may assign it."""
        reject_masked_values(self.cluster_centers_, "cluster_centers_")
        centers = as_kernel_array(np.asarray(self.cluster_centers_), np.float64)
        if centers.shape[1:] != (self.n_features_in_,) or not len(centers):
            raise ValueError(
                f"cluster_centers_ has shape {centers.shape}; expected (n_clusters, {self.n_features_in_})."
            )
        if self._loss_cutoffs is not None and len(self._loss_cutoffs) != len(centers):
            raise ValueError(
                f"cluster_centers_ has {len(centers)} rows, but outlier_cutoffs_ has {len(self._loss_cutoffs)}."
            )
        return validate_array(centers)

    def _compute_labels_and_inertia(self, dataset: KMeansDataset) -> tuple[Array, float]:
        labels = label_rows(dataset, self._validate_centers(), self._loss_cutoffs)
        losses = dataset.compute_losses()
        if dataset.weights is not None:
            losses = losses * dataset.weights
        if self._loss_cutoffs is not None:
            losses = losses[labels >= 0]
        return labels, float(losses.sum())


def _compute_distances(geometry: Geometry, centers: Array, data: Any) -> Array:
    """Return the distance from each row of `data` to each center. Dask workers run this without the estimator."""
    data = validate_array(data)
    compile_single_row_kernels(geometry, data)
    return compute_center_distances(geometry, data, centers)
