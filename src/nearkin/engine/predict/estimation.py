"""Estimating one target from one search: the neighbors' vote or mean, its adjustment, and its reliability."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.matrices import take_dense_rows
from nearkin.engine.predict.adjustment import Adjustment, normalize_fractions
from nearkin.engine.predict.calibration import ProbabilityCalibration
from nearkin.engine.predict.classification import Classifier
from nearkin.engine.predict.metric_learning import VoteDecay
from nearkin.engine.predict.neighborhoods import compute_vote_weights, get_rank_distances
from nearkin.engine.predict.regression import Regressor
from nearkin.engine.search.index import ExactIndex
from nearkin.engine.search.results import NeighborLists
from nearkin.kernels.predict.neighborhoods import Neighborhoods

_SPREAD_NEIGHBOR_COUNT = 20  # independent of k, so that spreads are comparable between rules; empirical
_TREND_BLOCK_ROWS = 2048  # bounds the size of the additive model's basis


class VotingRule(NamedTuple):
    """How neighbors become an estimate."""

    k: int
    weights: str | VoteDecay
    adjustment: Adjustment | None = None
    calibration: ProbabilityCalibration | None = None
    copy_weight: float = 0.0  # the weight, in an adjusted estimate, of stored rows that equal the query


class Estimates(NamedTuple):
    """Each field has a row for each query."""

    outputs: Array  # the target in one column, or the probability of each class
    nearest_distances: Array
    spreads: Array  # of the neighbors' targets around the trend; 0 for classes
    winners: Array  # the most probable class, after any tie is broken; 0 for numbers
    is_tied: Array

    @classmethod
    def allocate_rows(cls, query_count: int, output_count: int) -> "Estimates":
        vectors = (np.zeros(query_count, dtype) for dtype in (np.float64, np.float64, np.int64, np.bool_))
        return cls(np.zeros((query_count, output_count)), *vectors)

    def assign_rows(self, rows: Any, source: "Estimates") -> None:
        for array, source_array in zip(self, source, strict=True):
            array[rows] = source_array


def expand_targets(targets: Array, class_count: int | None) -> Array:
    """Return [row, output]: the numbers, or the indicators of the classes."""
    return targets[:, None] if class_count is None else (targets[:, None] == np.arange(class_count)).astype(np.float64)


def create_predictor(index: ExactIndex, targets: Array, class_count: int | None) -> Any:
    """Create a plain `Classifier` or, if `class_count` is None, `Regressor` of one output."""
    if class_count is None:
        return Regressor(index, targets[:, None], None)
    return Classifier(index, targets[:, None], None, [class_count], [np.ones(class_count)])


class NeighborEstimator:
    """Applies a `VotingRule` to stored rows.

    Parameters
    ----------
    index : ExactIndex
    targets : ndarray of shape (n_samples,)
        Numbers, or class indices.
    class_count : int or None
        None for numbers.
    rule : VotingRule
    build_inputs : callable
        Converts dense rows to the inputs of the adjustment's additive model.
    """

    def __init__(
        self,
        index: ExactIndex,
        targets: Array,
        class_count: int | None,
        rule: VotingRule,
        build_inputs: Callable[[Array], Array],
    ) -> None:
        self.index = index
        self.targets = targets
        self.class_count = class_count
        self.rule = rule
        self.predictor = create_predictor(index, targets, class_count)
        self._build_inputs = build_inputs
        self._spread_k = max(1, min(_SPREAD_NEIGHBOR_COUNT, len(index) - 1))
        self._search_k = max(rule.k, self._spread_k) if class_count is None else rule.k

    def prepare_single_queries(self) -> None:
        self.predictor.prepare_single_queries()
        if self.rule.adjustment is not None:
            self._term_means.prepare_single_queries()

    def estimate_queries(self, queries: Array) -> Estimates:
        estimates = Estimates.allocate_rows(len(queries), self.class_count or 1)
        if len(queries):
            queries = self.index.check_queries(queries)
            for selection, neighborhoods in self.predictor.neighborhood_finder.iter_neighborhoods(
                queries, self._search_k
            ):
                estimates.assign_rows(selection, self._estimate_batch(neighborhoods))
        return self._finish_estimates(estimates, self._compute_trends(queries))

    def estimate_left_out_rows(self, indices: Array) -> Estimates:
        """Estimate each of the stored rows `indices`, which are sorted, from neighbors other than itself."""
        estimates = Estimates.allocate_rows(len(indices), self.class_count or 1)
        for selection, neighborhoods in self.predictor.neighborhood_finder.iter_neighborhoods(
            None, self._search_k, indices
        ):
            estimates.assign_rows(np.searchsorted(indices, selection), self._estimate_batch(neighborhoods))
        return self._finish_estimates(estimates, self._stored_trends[indices])

    def compute_adjustments(
        self, neighbors: NeighborLists, votes: Array, output_indices: Array, results: Array
    ) -> Array:
        """Return what to add to each of `neighbors`' targets, so that their mean under `votes` is the query's result.

        `results` has the final value of one output of each query. The query's own trend and the calibration add the
        same amount to all of its neighbors.
        """
        query_indices = neighbors.get_query_indices()
        outputs = output_indices[query_indices]
        targets = self.targets[neighbors.indices]
        if self.class_count is not None:
            targets = (targets == outputs).astype(np.float64)
        terms = targets
        if self.rule.adjustment is not None:
            terms = self._term_means.targets[neighbors.indices, outputs]
        offsets = results - np.bincount(query_indices, votes * terms)
        return terms + offsets[query_indices] - targets

    def _estimate_batch(self, neighborhoods: Neighborhoods) -> Estimates:
        """Return the estimates without the part that depends on the query's own trend."""
        k, weights = self.rule.k, self.rule.weights
        batch = Estimates.allocate_rows(len(neighborhoods.left_out_rows), self.class_count or 1)
        batch.nearest_distances[:] = get_rank_distances(neighborhoods, 0, 1)[:, 0]
        if self.class_count is None:
            mean, mean_square = self._term_moments.compute_means(neighborhoods, self._spread_k, "uniform").T
            batch.spreads[:] = np.sqrt(np.maximum(mean_square - mean**2, 0)) * self._target_unit
        if self.class_count is not None and self.rule.adjustment is None:
            votes = self.predictor.count_votes(neighborhoods, compute_vote_weights(neighborhoods, k, weights), 0, True)
            return batch._replace(outputs=votes.probabilities, winners=votes.winners, is_tied=votes.is_tied)
        batch.outputs[:] = self._term_means.compute_means(neighborhoods, k, weights)
        if self.rule.copy_weight and (is_copy := batch.nearest_distances == 0).any():
            copy_means = self._target_means.compute_means(neighborhoods, 1, "uniform")
            batch.outputs[is_copy] += self.rule.copy_weight * (copy_means - batch.outputs)[is_copy]
        return batch

    def _finish_estimates(self, estimates: Estimates, trends: Array) -> Estimates:
        rule = self.rule
        if rule.adjustment is not None:
            strengths = rule.adjustment.strength * (1 - rule.copy_weight * (estimates.nearest_distances == 0))
            outputs = estimates.outputs + strengths[:, None] * trends
            if self.class_count is None:
                return estimates._replace(outputs=np.maximum(outputs, self.min_target))
            estimates = estimates._replace(outputs=normalize_fractions(outputs), winners=outputs.argmax(axis=1))
        if rule.calibration is None:
            return estimates
        return estimates._replace(outputs=rule.calibration.calibrate_fractions(estimates.outputs))

    def _compute_trends(self, rows: Any) -> Array:
        """Return the additive model's predictions [row, output], with no outputs if there is no adjustment."""
        row_count = rows.shape[0]
        if self.rule.adjustment is None:
            return np.empty((row_count, 0))
        trends = np.empty((row_count, self.class_count or 1))
        for start in range(0, row_count, _TREND_BLOCK_ROWS):
            indices = np.arange(start, min(start + _TREND_BLOCK_ROWS, row_count))
            trends[indices] = self.rule.adjustment.model.predict_targets(
                self._build_inputs(take_dense_rows(rows, indices))
            )
        return trends

    @cached_property
    def min_target(self) -> float:
        """0 if no stored target is negative, as with prices and counts; otherwise minus infinity."""
        return 0.0 if self.targets.min() >= 0 else -np.inf

    @cached_property
    def _target_unit(self) -> float:
        return float(np.ptp(self.targets)) or 1.0

    @cached_property
    def _stored_trends(self) -> Array:
        return self._compute_trends(self.index.data)

    @cached_property
    def _target_means(self) -> Regressor:
        return Regressor(self.index, expand_targets(self.targets, self.class_count), None)

    @cached_property
    def _term_means(self) -> Regressor:
        """Averages the neighbors' contributions."""
        if self.rule.adjustment is None:
            return self.predictor
        targets = expand_targets(self.targets, self.class_count)
        return Regressor(self.index, self.rule.adjustment.compute_neighbor_terms(targets, self._stored_trends), None)

    @cached_property
    def _term_moments(self) -> Regressor:
        """Averages the normalized targets, less any trend, and their squares."""
        terms = self.targets[:, None]
        if self.rule.adjustment is not None:
            terms = terms - self._stored_trends
        terms = (terms - terms.mean()) / self._target_unit
        return Regressor(self.index, np.hstack([terms, terms**2]), None)
