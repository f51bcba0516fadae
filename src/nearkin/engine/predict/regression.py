"""k-nearest-neighbor regression."""

from functools import cached_property
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.predict.group_sums import sum_groups, sum_other_members
from nearkin.engine.predict.neighborhoods import WeightsOption, compute_vote_weights, create_minimal_neighborhoods
from nearkin.engine.predict.predictor import Predictor
from nearkin.engine.runtime.limits import check_neighbor_count
from nearkin.engine.search.index_protocol import NeighborIndex
from nearkin.kernels.predict.means import compute_means
from nearkin.kernels.predict.neighborhoods import NO_ROW, Neighborhoods

_NO_LEFT_OUT_SUMS = np.empty((0, 0))


class Regressor[Index: NeighborIndex](Predictor[Index]):
    """Predicts the weighted mean of the neighbors' targets. The parameters are those of `Predictor`."""

    def predict(self, queries: Any, k: int, weights: WeightsOption, query_indices: Array | None = None) -> Array:
        """Return the means as [query, output]. If `queries` is None, predict the stored rows by leave-one-out.

        `query_indices` has the indices of the queries to predict; the results of the others are zeros.
        """
        k = check_neighbor_count(k)
        query_count = len(self.index) if queries is None else queries.shape[0]
        means = np.zeros((query_count, self.targets.shape[1]))
        if queries is not None:
            queries = self.index.check_queries(queries)
        for selection, neighborhoods in self.neighborhood_finder.iter_neighborhoods(queries, k, query_indices):
            means[selection] = self.compute_means(neighborhoods, k, weights)
        return means

    def compute_means(self, neighborhoods: Neighborhoods, k: int, weights: WeightsOption) -> Array:
        """Return the means of one batch."""
        means = np.empty((len(neighborhoods.left_out_rows), self.targets.shape[1]))
        is_leave_one_out = len(means) > 0 and neighborhoods.left_out_rows[0] != NO_ROW
        left_out_sums = self._left_out_sums if is_leave_one_out else _NO_LEFT_OUT_SUMS
        vote_weights = compute_vote_weights(neighborhoods, k, weights)
        compute_means(neighborhoods, *vote_weights, self._target_sums, left_out_sums, means)
        return means

    @staticmethod
    def compile_vote_kernels() -> None:
        neighborhoods = create_minimal_neighborhoods()
        vote_weights = compute_vote_weights(neighborhoods, 1, np.ones_like)
        compute_means(neighborhoods, *vote_weights, np.ones((1, 2)), _NO_LEFT_OUT_SUMS, np.empty((1, 1)))

    def _compute_weighted_targets(self) -> Array:
        """Return, for each stored row, its sample weight times each target, followed by its sample weight."""
        sample_weights = self.neighborhood_finder.sample_weights[:, None]
        return np.ascontiguousarray(np.hstack([self.targets * sample_weights, sample_weights]))

    @cached_property
    def _target_sums(self) -> Array:
        """For each representative, the sum of the weighted targets of the rows that it represents."""
        terms = self._compute_weighted_targets()
        representatives = self.neighborhood_finder.representative_indices
        if representatives is None:
            return terms
        return np.column_stack([sum_groups(representatives, column, len(terms)) for column in terms.T])

    @cached_property
    def _left_out_sums(self) -> Array:
        """For each stored row, the sum of the weighted targets of its duplicates."""
        representatives = self.neighborhood_finder.representative_indices
        if representatives is None:
            return np.zeros_like(self._target_sums)
        terms = self._compute_weighted_targets()
        return np.column_stack([sum_other_members(representatives, column) for column in terms.T])

    def _compute_losses(self, neighborhoods: Neighborhoods, y_true: Array, k: int, weights: WeightsOption) -> Array:
        """Return each query's squared standardized residual, averaged over the outputs."""
        residuals = self.compute_means(neighborhoods, k, weights) - y_true
        return np.square(residuals / self._standard_deviations).mean(axis=1)

    @cached_property
    def _standard_deviations(self) -> Array:
        """Each output's weighted standard deviation; infinite for a constant output, which then adds no loss."""
        sample_weights = self.neighborhood_finder.sample_weights
        has_weight = sample_weights > 0
        ranges = np.ptp(self.targets[has_weight], axis=0)
        scales = np.where(ranges > 0, ranges, 1)  # so that squares neither underflow nor overflow
        deviations = (self.targets - np.average(self.targets, 0, sample_weights))[has_weight] / scales
        variances = np.average(deviations**2, 0, sample_weights[has_weight])
        return np.where(ranges > 0, scales * np.sqrt(variances), np.inf)

    def _compute_score(self, losses: Array, scored_rows: slice | Array) -> float:
        """Return R², averaged over the outputs."""
        sample_weights = self.neighborhood_finder.sample_weights
        return 1 - float(np.average(losses[scored_rows], weights=sample_weights[scored_rows]))
