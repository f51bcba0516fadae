"""The k-nearest-neighbors classifier."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from nearkin._typing import Array
from nearkin.engine.predict.classification import INCONCLUSIVE, TIE_POLICIES, Classifier, VoteResult
from nearkin.engine.predict.neighborhoods import WeightsOption
from nearkin.engine.runtime.limits import check_choice
from nearkin.estimators.base import MetricOption
from nearkin.estimators.class_labels import encode_labels, read_class_weights, refuse_mixed_label_types
from nearkin.estimators.inputs import read_data, read_sample_weight, require_fitted
from nearkin.estimators.supervised import SupervisedBase
from nearkin.thread_limits import limit_threads


class KNeighborsClassifier(ClassifierMixin, SupervisedBase):
    """Classification by a vote of the k nearest training samples.

    Samples that are tied at the k-th distance share the remaining votes equally, so predictions do not depend on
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
    ties : {"nearest", "inconclusive"}, default="nearest"
        The prediction for a tied vote: the tied class that has the nearest sample, or the string "inconclusive".
    class_weight : "balanced", dict or list of dict, default=None
        A factor for the votes of each class, as `{class: weight}`, or one dict for each output. "balanced" divides
        the votes of each class by its size.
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
    classes_ : ndarray of shape (n_classes,) or list of ndarray
        The sorted class labels, or one such array for each output.
    outputs_2d_ : bool
        Whether `y` has more than one output.
    n_neighbors_ : int
        Number of neighbors in use.
    k_scores_ : dict of int to float
        Leave-one-out accuracy of each candidate. Defined only if `n_neighbors` is "auto" or a sequence.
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
    >>> from nearkin import KNeighborsClassifier
    >>> X = [[0], [1], [2], [7], [8], [9]]
    >>> y = ["low", "low", "low", "high", "high", "high"]
    >>> model = KNeighborsClassifier(n_neighbors=4).fit(X, y)
    >>> model.predict([[3]]).tolist()
    ['low']
    >>> model.classes_.tolist()
    ['high', 'low']
    >>> model.predict_proba([[3]])
    array([[0.25, 0.75]])
    """

    _predictor: Classifier
    _classes_by_output: list[Array]

    def __init__(
        self,
        n_neighbors: int | str | Iterable[int] = 5,
        *,
        weights: WeightsOption = "uniform",
        ties: str = "nearest",
        class_weight: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricOption = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.ties = ties
        self.class_weight = class_weight
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> Any:
        """The sorted class labels, or a list of them for each output."""
        require_fitted(self)
        return self._classes_by_output if self.outputs_2d_ else self._classes_by_output[0]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the training samples and their classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factor for each sample's vote. `n_neighbors` counts samples, and skips those of weight 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit_predictor(X, y, None, sample_weight, is_partial_fit=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add training samples. The results equal those of one `fit` on all samples so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to add.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their class labels, which may include new classes.
        classes : array-like of shape (n_classes,) or list of array-like, default=None
            Classes to include before they occur in `y`, which fixes the columns of `predict_proba`. With several
            outputs, one array for each.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factor for each sample's vote. `n_neighbors` counts samples, and skips those of weight 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not self.__sklearn_is_fitted__():
            return self._fit_predictor(X, y, classes, sample_weight, is_partial_fit=True)
        data = read_data(self, X, reset=False)
        labels = self._read_labels(y, data.shape[0])
        weights = read_sample_weight(sample_weight, data.shape[0])
        self._check_output_count(labels)
        classes_by_output, class_indices = encode_labels(labels, classes, self._classes_by_output)
        class_weights = read_class_weights(self.class_weight, classes_by_output)

        predictor = self._predictor
        previous_row_count = len(predictor.targets)
        with limit_threads(self.n_jobs):
            predictor.add_rows(data, class_indices, weights)
        _reindex_classes(predictor.targets[:previous_row_count], self._classes_by_output, classes_by_output)
        self._classes_by_output = classes_by_output
        predictor.class_counts = list(map(len, classes_by_output))
        predictor.class_weights = class_weights
        self._set_predictor(predictor, is_partial_fit=True)
        return self

    def predict(self, X: Any) -> Array:
        """Predict the class of each query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or None
            The queries. If None, each training sample is predicted from the others.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predicted class labels. With `ties="inconclusive"`, the dtype is object.
        """
        predictions = []
        votes_by_output = self._compute_votes(X, with_probabilities=False)
        for votes, classes in zip(votes_by_output, self._classes_by_output, strict=True):
            labels = classes[votes.winners]
            if self.ties == INCONCLUSIVE:
                labels = np.where(votes.is_tied, INCONCLUSIVE, labels.astype(object))
            predictions.append(labels)
        return np.column_stack(predictions) if self.outputs_2d_ else predictions[0]

    def predict_proba(self, X: Any) -> Any:
        """Return the fraction of the vote that each class receives.

        With `ties="nearest"`, the winner of a tie is raised by one unit in the last place where that is needed for
        `argmax` to agree with `predict`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or None
            The queries. If None, each training sample is predicted from the others.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes) or list of ndarray
            The columns are in the order of `classes_`. With several outputs, one array for each.
        """
        votes_by_output = self._compute_votes(X, with_probabilities=True)
        if self.ties != INCONCLUSIVE:
            for votes in votes_by_output:
                _break_probability_ties(votes)
        if self.outputs_2d_:
            return [votes.probabilities for votes in votes_by_output]
        return votes_by_output[0].probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or None
            The queries. If None, each training sample is predicted from the others.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            The true class labels.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each query in the score.

        Returns
        -------
        score : float
            The fraction of queries for which every output is correct. An inconclusive vote is incorrect.
        """
        y_pred = self.predict(X)
        query_count = len(y_pred)
        y_true = self._read_targets(y, query_count, None).reshape(y_pred.shape)
        if self.ties != INCONCLUSIVE:
            refuse_mixed_label_types(y_true, y_pred)
        is_correct = (y_pred == y_true).reshape(query_count, -1).all(axis=1)
        return float(np.average(is_correct, weights=read_sample_weight(sample_weight, query_count)))

    def _fit_predictor(self, X: Any, y: Any, classes: Any, sample_weight: Any, is_partial_fit: bool) -> Self:
        """Replace the fitted state with a predictor for `X` and `y`."""
        self._check_parameters()
        check_choice("ties", self.ties, TIE_POLICIES)
        index = self._build_index(X)
        labels = self._read_labels(y, len(index))
        weights = read_sample_weight(sample_weight, len(index))
        self.outputs_2d_ = labels.shape[1] > 1
        self._classes_by_output, class_indices = encode_labels(labels, classes, None)
        class_counts = list(map(len, self._classes_by_output))
        class_weights = read_class_weights(self.class_weight, self._classes_by_output)
        self._set_predictor(Classifier(index, class_indices, weights, class_counts, class_weights), is_partial_fit)
        return self

    def _read_labels(self, y: Any, row_count: int) -> Array:
        """Return `y` as class labels of shape (row_count, n_outputs)."""
        labels = self._read_targets(y, row_count, None)
        if labels.ndim == 2 and labels.shape[1] == 1:
            message = "A column-vector y was passed when a 1d array was expected. Flatten it with ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
        if labels.dtype.kind not in "iubU":  # integers, Booleans and strings are always valid labels
            check_classification_targets(labels)
        return labels.reshape(row_count, -1)

    def _compute_votes(self, X: Any, with_probabilities: bool) -> list[VoteResult]:
        queries = self._read_queries(X)
        with limit_threads(self.n_jobs):
            return self._predictor.predict(queries, self.n_neighbors_, self.weights, with_probabilities)


def _reindex_classes(class_indices: Array, old_classes: list[Array], new_classes: list[Array]) -> None:
    """Change `class_indices` in place from indices into `old_classes` to indices into their superset `new_classes`."""
    for output_index, (old, new) in enumerate(zip(old_classes, new_classes, strict=True)):
        if len(new) > len(old):
            class_indices[:, output_index] = np.searchsorted(new, old)[class_indices[:, output_index]]


def _break_probability_ties(votes: VoteResult) -> None:
    """Increase the probability of each tie's winner by one ulp, unless `argmax` already selects it."""
    tied_queries = np.flatnonzero(votes.is_tied)
    winners = votes.winners[tied_queries]
    needs_increase = votes.probabilities[tied_queries].argmax(axis=1) != winners
    increments = np.where(needs_increase, np.spacing(votes.vote_fractions[tied_queries]), 0.0)
    votes.probabilities[tied_queries, winners] += increments
