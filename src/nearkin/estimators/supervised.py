"""The base class of the classifier and the regressor: target validation and the selection of k."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils import check_array

from nearkin._typing import Array
from nearkin.engine.predict.neighborhoods import WeightsOption, check_weights
from nearkin.engine.predict.predictor import Predictor, select_best_k
from nearkin.engine.runtime.limits import check_neighbor_count
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.inputs import read_unmasked, require_fitted
from nearkin.thread_limits import limit_threads


class SupervisedBase(MultiOutputMixin, NeighborsBase):
    """Base class of the estimators that predict from the targets of the nearest training samples."""

    weights: WeightsOption
    _predictor: Predictor
    _cached_k_scores: dict[int, float] | None

    @property
    def n_neighbors_(self) -> int:
        """Number of neighbors in use."""
        require_fitted(self)
        return select_best_k(self.k_scores_) if self._has_k_candidates() else self.n_neighbors

    @property
    def k_scores_(self) -> dict[int, float]:
        """Leave-one-out score of each candidate for `n_neighbors`."""
        if not self._has_k_candidates():
            raise AttributeError("k_scores_ exists only when n_neighbors is 'auto' or a sequence.")
        if self._cached_k_scores is None:
            with limit_threads(self.n_jobs):
                self._cached_k_scores = self._predictor.score_candidates(self.n_neighbors, self.weights)
        return self._cached_k_scores

    def _has_k_candidates(self) -> bool:
        """Return whether `n_neighbors` is "auto" or a sequence."""
        return isinstance(self.n_neighbors, Iterable)

    def _get_default_k(self) -> int:
        return self.n_neighbors_

    def _prepare_single_queries(self) -> None:
        self._predictor.prepare_single_queries()

    def _check_parameters(self) -> None:
        check_weights(self.weights, self.metric)
        if isinstance(self.n_neighbors, str) and self.n_neighbors != "auto":
            raise ValueError(f"n_neighbors must be a whole number, a sequence or 'auto', not {self.n_neighbors!r}.")
        if not self._has_k_candidates():
            check_neighbor_count(self.n_neighbors)

    def _set_predictor(self, predictor: Predictor, is_partial_fit: bool) -> None:
        """Store `predictor`, and mark the estimator as fitted.

        `fit` evaluates the lazy attributes at once, so that it raises for invalid sample weights or candidates.
        `partial_fit` defers that to the first prediction, because more samples may follow.
        """
        self._predictor = predictor
        self._cached_k_scores = None
        if not is_partial_fit:
            _ = self.k_scores_ if self._has_k_candidates() else predictor.neighborhood_finder
        self._index = predictor.index

    def _read_targets(self, y: Any, row_count: int, dtype: Any) -> Array:
        """Return `y` as a 1-D or 2-D array of `row_count` rows. An integer or Boolean array keeps its dtype."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = read_unmasked(y, "y")
        is_integer_array = type(y) is np.ndarray and y.ndim in (1, 2) and y.size and y.dtype.kind in "iub"
        if not is_integer_array:
            y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)
        if len(y) != row_count:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: X has {row_count}, y {len(y)}."
            )
        return y

    def _check_output_count(self, targets: Array) -> None:
        expected_count = self._predictor.targets.shape[1]
        if targets.shape[1] != expected_count:
            raise ValueError(f"y has {targets.shape[1]} outputs, but the estimator was fitted with {expected_count}.")
