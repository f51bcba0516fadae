"""The estimator for non-convex clusters."""

import warnings
from typing import Any, Self

from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from nearkin._typing import Array
from nearkin.engine.data.validation import validate_array
from nearkin.engine.shapes.fit import fit_shapes
from nearkin.estimators.inputs import create_generator, read_data, require_fitted
from nearkin.thread_limits import limit_threads


class ShapeClustering(ClusterMixin, BaseEstimator):
    """Clustering by a normalized cut of the nearest-neighbor graph.

    It finds non-convex clusters, such as rings, spirals and crescents, which k-means cannot separate.

    Parameters
    ----------
    n_clusters : int, default=2
        Number of clusters.
    random_state : int, Generator or RandomState, default=None
        Seed for the subsample that is clustered when there are more than 30,000 samples. It has no effect on fewer.
    n_jobs : int, default=None
        Number of threads. None and -1 use all available cores, and -2 all but one. Results do not depend on it.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training sample, equal to `predict(X)`. Clusters are numbered by decreasing size.
    n_features_in_ : int
        Number of features seen during fit.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Names of the features seen during fit. Defined only if `X` has string column names.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import ShapeClustering
    >>> angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    >>> ring = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> model = ShapeClustering(n_clusters=2).fit(np.vstack([5 * ring, ring[::2]]))
    >>> np.bincount(model.labels_).tolist()
    [200, 100]
    >>> model.predict([[0, 4.8], [0, 1.1]]).tolist()
    [0, 1]
    """

    def __init__(self, n_clusters: int = 2, *, random_state: Any = None, n_jobs: int | None = None) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the clusters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : None
            Ignored. Present for compatibility with scikit-learn.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self.__dict__.pop("_model", None)  # a failed fit leaves the estimator unfitted
        with limit_threads(self.n_jobs):
            data = validate_array(read_data(self, X, reset=True, accept_sparse=False))
            self._model, self.labels_ = fit_shapes(data, self.n_clusters, create_generator(self.random_state))
        cluster_count = self.labels_.max() + 1
        if cluster_count < self.n_clusters:
            message = f"X has only {cluster_count} distinct rows, fewer than n_clusters={self.n_clusters}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Array:
        """Assign each sample to the cluster of its nearest training sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to assign.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster of each sample.
        """
        require_fitted(self)
        with limit_threads(self.n_jobs):
            data = read_data(self, X, reset=False, accept_sparse=False)
            self._model.sample.prepare_single_queries()
            return self._model.predict(data)
