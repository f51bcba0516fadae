"""The k-nearest-neighbors regressor."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from nearkin._typing import Array
from nearkin.engine.predict.neighborhoods import WeightsOption
from nearkin.engine.predict.regression import Regressor
from nearkin.estimators.base import MetricOption
from nearkin.estimators.inputs import read_data, read_sample_weight, read_unmasked, refuse_large_values
from nearkin.estimators.supervised import SupervisedBase
from nearkin.thread_limits import limit_threads


class KNeighborsRegressor(RegressorMixin, SupervisedBase):
    """Regression by the weighted mean of the targets of the k nearest training samples.

    Samples that are tied at the k-th distance share the remaining weight equally, so predictions do not depend on
    the order of the training samples.

    Parameters
    ----------
    n_neighbors : int, "auto" or sequence of int, default=5
        Number of neighbors. "auto" selects the best of 1 to 30, and a sequence the best of its values, by
        leave-one-out cross-validation.
    weights : {"uniform", "distance"} or callable, default="uniform"
        The weight of each neighbor: equal, or the inverse of its distance. A callable receives an array of distances
        of shape (n_queries, n_neighbors) and returns weights of the same shape. "distance" is refused with
        `metric="inner_product"`.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The search method. It affects only the speed. Both tree names select the kd-tree, if the metric supports it.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn. It has no effect.
    p : float, default=2
        The exponent of the Minkowski metric, above 0. 1 is the Manhattan distance and 2 the Euclidean distance.
    metric : str or callable, default="minkowski"
        The distance. See `NearestNeighbors` for the supported values.
    metric_params : dict, default=None
        Parameters of the metric: `w` for "minkowski", `V` for "seuclidean", `VI` or `V` for "mahalanobis", or the
        keyword arguments of a callable.
    n_jobs : int, default=None
        Number of threads. None and -1 use all available cores, and -2 all but one. Results do not depend on it.

    Attributes
    ----------
    n_neighbors_ : int
        Number of neighbors in use.
    k_scores_ : dict of int to float
        R² of the leave-one-out predictions for each candidate. Defined only if `n_neighbors` is "auto" or a sequence.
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
    >>> from nearkin import KNeighborsRegressor
    >>> model = KNeighborsRegressor(n_neighbors=2).fit([[0], [1], [2], [3]], [0.0, 10.0, 20.0, 30.0])
    >>> model.predict([[1.4]])
    array([15.])
    """

    _predictor: Regressor

    def __init__(
        self,
        n_neighbors: int | str | Iterable[int] = 5,
        *,
        weights: WeightsOption = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricOption = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the training samples and their targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factor for each sample's vote. `n_neighbors` counts samples, and skips those of weight 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit_predictor(X, y, sample_weight, is_partial_fit=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add training samples. The results equal those of one `fit` on all samples so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to add.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factor for each sample's vote. `n_neighbors` counts samples, and skips those of weight 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self._fit_predictor(X, y, sample_weight, is_partial_fit=True)
        data = read_data(self, X, reset=False)
        row_count = data.shape[0]
        targets = self._read_numeric_targets(y, row_count).reshape(row_count, -1)
        self._check_output_count(targets)
        with limit_threads(self.n_jobs):
            self._predictor.add_rows(data, targets, read_sample_weight(sample_weight, row_count))
        self._set_predictor(self._predictor, is_partial_fit=True)
        return self

    def predict(self, X: Any) -> Array:
        """Predict the target of each query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or None
            The queries. If None, each training sample is predicted from the others.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predicted targets.
        """
        queries = self._read_queries(X)
        with limit_threads(self.n_jobs):
            predictions = self._predictor.predict(queries, self.n_neighbors_, self.weights)
        return predictions[:, 0] if self._is_target_1d else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or None
            The queries. If None, each training sample is predicted from the others.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            The true targets.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each query in the score.

        Returns
        -------
        score : float
            R² of `predict(X)` with respect to `y`, averaged over the outputs.
        """
        return super().score(X, read_unmasked(y, "y"), read_unmasked(sample_weight, "sample_weight"))

    def _fit_predictor(self, X: Any, y: Any, sample_weight: Any, is_partial_fit: bool) -> Self:
        """Replace the fitted state with a predictor for `X` and `y`."""
        self._check_parameters()
        index = self._build_index(X)
        row_count = len(index)
        targets = self._read_numeric_targets(y, row_count)
        self._is_target_1d = targets.ndim == 1
        weights = read_sample_weight(sample_weight, row_count)
        self._set_predictor(Regressor(index, targets.reshape(row_count, -1), weights), is_partial_fit)
        return self

    def _read_numeric_targets(self, y: Any, row_count: int) -> Array:
        targets = self._read_targets(y, row_count, np.float64).astype(np.float64)
        refuse_large_values(targets, "y")
        return targets
