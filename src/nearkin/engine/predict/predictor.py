"""The base class of classification and regression: stored targets, and leave-one-out scores for each k."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.dynamic_array import DynamicArray
from nearkin.engine.predict.neighborhoods import NeighborhoodFinder, WeightsOption
from nearkin.engine.runtime.limits import check_neighbor_count, list_candidates
from nearkin.engine.runtime.threads import run_tasks
from nearkin.engine.search.index_protocol import NeighborIndex
from nearkin.kernels.predict.neighborhoods import Neighborhoods
from nearkin.thread_limits import get_thread_count

AUTO_CANDIDATES = range(1, 31)  # the values of k that "auto" scores

_VOTE_CYCLES_PER_ENTRY = 10  # empirical
_SCORE_TOLERANCE = 1e-12  # scores this close are equal up to rounding

_compiled_classes: set[type] = set()  # the subclasses whose kernels this process has compiled or loaded


class Predictor[Index: NeighborIndex]:
    """An index with a target and a sample weight for each stored row.

    Parameters
    ----------
    index : NeighborIndex
        The stored rows.
    targets : ndarray of shape (n_samples, n_outputs)
    sample_weight : ndarray of shape (n_samples,) or None
    """

    _loss_dtype: type = np.float64

    def __init__(self, index: Index, targets: Array, sample_weight: Array | None) -> None:
        self.index = index
        self._targets = DynamicArray(targets)
        self._is_weighted = sample_weight is not None
        self._sample_weight = DynamicArray(np.ones(len(targets)) if sample_weight is None else sample_weight.copy())

    def add_rows(self, data: Any, targets: Array, sample_weight: Array | None) -> None:
        """Append rows, and discard all cached properties."""
        self.index.add_rows(data)
        self._targets.append_rows(targets)
        self._sample_weight.append_rows(np.ones(len(targets)) if sample_weight is None else sample_weight)
        self._is_weighted |= sample_weight is not None
        self.__dict__ = self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        """Return all attributes except the cached properties."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    @property
    def targets(self) -> Array:
        return self._targets.rows

    @cached_property
    def neighborhood_finder(self) -> NeighborhoodFinder:
        return NeighborhoodFinder(self.index, self._sample_weight.rows, self._is_weighted)

    def prepare_single_queries(self) -> None:
        """Compile or load every kernel that a later query of one row can need."""
        self.index.prepare_single_queries()
        if type(self) not in _compiled_classes:
            self.compile_vote_kernels()
            _compiled_classes.add(type(self))

    def score_candidates(
        self, candidates: Iterable[int] | str, weights: WeightsOption, query_indices: Array | None = None
    ) -> dict[int, float]:
        """Return the leave-one-out score of each k in `candidates`, which may be "auto", from a single search.

        `query_indices` has the indices of the rows to score; by default, all rows are scored.
        """
        row_count = self.neighborhood_finder.row_count
        if isinstance(candidates, str):
            candidates = AUTO_CANDIDATES[: max(row_count - 1, 1)]
        candidate_list = list_candidates(candidates)
        if not candidate_list:
            raise ValueError("n_neighbors is an empty sequence; it needs at least one candidate.")
        is_leave_one_out = True
        k_values = sorted({check_neighbor_count(k, row_count, is_leave_one_out) for k in candidate_list})

        losses: Array = np.zeros((len(k_values), len(self.index)), self._loss_dtype)
        for selection, neighborhoods in self.neighborhood_finder.iter_neighborhoods(None, k_values[-1], query_indices):
            y_true = self.targets[neighborhoods.left_out_rows]
            losses[:, selection] = self._compute_candidate_losses(neighborhoods, y_true, k_values, weights)
        scored_rows = slice(None) if query_indices is None else query_indices
        return {k: self._compute_score(k_losses, scored_rows) for k, k_losses in zip(k_values, losses, strict=True)}

    def compute_query_losses(self, queries: Any, y_true: Array, k_values: list[int], weights: WeightsOption) -> Array:
        """Return the loss [k, query] of each of the ascending `k_values`, from a single search."""
        losses = np.zeros((len(k_values), len(y_true)))
        queries = self.index.check_queries(queries)
        for selection, neighborhoods in self.neighborhood_finder.iter_neighborhoods(queries, k_values[-1]):
            losses[:, selection] = self._compute_candidate_losses(neighborhoods, y_true[selection], k_values, weights)
        return losses

    def _compute_candidate_losses(
        self, neighborhoods: Neighborhoods, y_true: Array, k_values: list[int], weights: WeightsOption
    ) -> list[Array]:
        thread_count = 1  # the caller's function may not be thread-safe
        if not callable(weights):
            thread_count = get_thread_count(_VOTE_CYCLES_PER_ENTRY * len(k_values) * len(neighborhoods.indices))
        return run_tasks(partial(self._compute_losses, neighborhoods, y_true, weights=weights), k_values, thread_count)

    @staticmethod
    def compile_vote_kernels() -> None:
        """Compile or load the kernels that turn neighborhoods into predictions."""
        raise NotImplementedError

    def _compute_losses(self, neighborhoods: Neighborhoods, y_true: Array, k: int, weights: WeightsOption) -> Array:
        """Return the loss of each query of `neighborhoods`, whose targets are `y_true`."""
        raise NotImplementedError

    def _compute_score(self, losses: Array, scored_rows: slice | Array) -> float:
        """Return the score, where higher is better, from the `losses` of all stored rows; 0 for those not scored."""
        raise NotImplementedError


def select_best_k(scores: dict[int, float]) -> int:
    """Return the k with the highest score; of equals, the smallest."""
    max_score = max(scores.values())
    return min(k for k, score in scores.items() if score >= max_score - _SCORE_TOLERANCE)
