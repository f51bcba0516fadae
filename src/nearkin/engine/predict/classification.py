"""k-nearest-neighbor classification. Classes are numbered from 0; kernels/predict/votes.py has the tie rules."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.predict.group_sums import sum_other_members
from nearkin.engine.predict.neighborhoods import WeightsOption, compute_vote_weights, create_minimal_neighborhoods
from nearkin.engine.predict.predictor import Predictor
from nearkin.engine.runtime.limits import check_neighbor_count
from nearkin.engine.search.index_protocol import NeighborIndex
from nearkin.kernels.predict.neighborhoods import NO_ROW, Neighborhoods
from nearkin.kernels.predict.votes import UNDECIDED, ClassStatistics, LabelWeights, LeftOutSums, count_votes

INCONCLUSIVE = "inconclusive"
TIE_POLICIES = ("nearest", INCONCLUSIVE)  # the values of the `ties` parameter

_NO_HASHES = np.empty(0, np.uint64)
_NO_PROBABILITIES = np.empty((0, 0))
_NO_LEFT_OUT_SUMS = LeftOutSums(np.empty(0), np.empty(0))


class VoteResult(NamedTuple):
    """The predictions for one output, with a row for each query."""

    winners: Array  # the winning class, after any tie is broken
    vote_fractions: Array  # the winner's fraction of the votes
    is_tied: Array  # whether several classes had the greatest vote
    probabilities: Array  # [query, class]; empty unless requested


class Classifier[Index: NeighborIndex](Predictor[Index]):
    """Predicts classes by weighted majority vote.

    Parameters
    ----------
    index : NeighborIndex
        The stored rows.
    labels : ndarray of shape (n_samples, n_outputs)
        The class numbers.
    sample_weight : ndarray of shape (n_samples,) or None
    class_counts : list of int
        The number of classes of each output.
    class_weights : list of ndarray or None
        For each output, the factor of each class's votes. None balances that output's classes.
    """

    _loss_dtype = bool

    def __init__(
        self,
        index: Index,
        labels: Array,
        sample_weight: Array | None,
        class_counts: list[int],
        class_weights: list[Array | None],
    ) -> None:
        super().__init__(index, labels, sample_weight)
        self.class_counts = class_counts
        self.class_weights = class_weights

    def predict(
        self,
        queries: Any,
        k: int,
        weights: WeightsOption,
        with_probabilities: bool = False,
        query_indices: Array | None = None,
    ) -> list[VoteResult]:
        """Return a result for each output. If `queries` is None, predict the stored rows by leave-one-out.

        `query_indices` has the indices of the queries to predict; the results of the others are zeros.
        """
        k = check_neighbor_count(k)
        query_count = len(self.index) if queries is None else queries.shape[0]
        results = [
            VoteResult(
                np.zeros(query_count, int),
                np.zeros(query_count),
                np.zeros(query_count, bool),
                np.zeros((query_count, class_count if with_probabilities else 0)),
            )
            for class_count in self.class_counts
        ]
        if queries is not None:
            queries = self.index.check_queries(queries)
        for selection, neighborhoods in self.neighborhood_finder.iter_neighborhoods(queries, k, query_indices):
            vote_weights = compute_vote_weights(neighborhoods, k, weights)
            for output, result in enumerate(results):
                batch_result = self.count_votes(neighborhoods, vote_weights, output, with_probabilities)
                result.winners[selection] = batch_result.winners
                result.vote_fractions[selection] = batch_result.vote_fractions
                result.is_tied[selection] = batch_result.is_tied
                if with_probabilities:
                    result.probabilities[selection] = batch_result.probabilities
        return results

    def count_votes(
        self, neighborhoods: Neighborhoods, vote_weights: tuple[Array, Array], output: int, with_probabilities: bool
    ) -> VoteResult:
        """Return the result of one batch for one `output`. `vote_weights` is from `compute_vote_weights`."""
        query_count = len(neighborhoods.left_out_rows)
        probabilities = np.zeros((query_count, self.class_counts[output])) if with_probabilities else _NO_PROBABILITIES
        result = VoteResult(
            np.empty(query_count, np.int64), np.empty(query_count), np.empty(query_count, bool), probabilities
        )
        if not query_count:
            return result
        label_weights = self._label_weights[output]
        is_leave_one_out = neighborhoods.left_out_rows[0] != NO_ROW
        left_out_sums = self._left_out_sums[output] if is_leave_one_out else _NO_LEFT_OUT_SUMS
        statistics = self._class_statistics[output]
        count_votes(neighborhoods, *vote_weights, label_weights, statistics, left_out_sums, *result)
        if result.winners.min() == UNDECIDED:  # hashing reads all stored rows, so it is deferred until a tie needs it
            statistics = self._hashed_class_statistics[output]
            count_votes(neighborhoods, *vote_weights, label_weights, statistics, left_out_sums, *result)
        return result

    @staticmethod
    def compile_vote_kernels() -> None:
        neighborhoods = create_minimal_neighborhoods()
        vote_weights = compute_vote_weights(neighborhoods, 1, np.ones_like)
        labels = np.zeros(1, np.int64)
        ones = np.ones(1)
        label_weights = LabelWeights(np.arange(2), labels, ones)
        statistics = ClassStatistics(labels, ones, _NO_HASHES, ones, _NO_HASHES, ones)
        result = VoteResult(np.empty(1, np.int64), np.empty(1), np.empty(1, bool), _NO_PROBABILITIES)
        count_votes(neighborhoods, *vote_weights, label_weights, statistics, _NO_LEFT_OUT_SUMS, *result)

    @cached_property
    def _class_statistics(self) -> list[ClassStatistics]:
        """For each output, its statistics without hashes."""
        sample_weights = self.neighborhood_finder.sample_weights
        return [
            ClassStatistics(
                labels=as_kernel_array(labels, np.int64),
                sample_weights=sample_weights,
                row_hashes=_NO_HASHES,
                class_totals=np.bincount(labels, sample_weights, class_count),
                class_hashes=_NO_HASHES,
                class_weights=np.empty(0) if weights is None else as_kernel_array(weights, np.float64),
            )
            for labels, class_count, weights in zip(self.targets.T, self.class_counts, self.class_weights, strict=True)
        ]

    @cached_property
    def _hashed_class_statistics(self) -> list[ClassStatistics]:
        """For each output, its statistics with the hashes of the rows of positive weight."""
        has_weight = self.neighborhood_finder.sample_weights > 0
        row_hashes = np.where(has_weight, self.index.compute_row_hashes(), np.uint64(0))
        hashed_statistics = []
        for statistics in self._class_statistics:
            class_hashes = np.zeros(len(statistics.class_totals), np.uint64)
            np.add.at(class_hashes, statistics.labels, row_hashes)
            hashed_statistics.append(statistics._replace(row_hashes=row_hashes, class_hashes=class_hashes))
        return hashed_statistics

    @cached_property
    def _label_weights(self) -> list[LabelWeights]:
        representatives = self.neighborhood_finder.representative_indices
        return [_sum_label_weights(statistics, representatives) for statistics in self._class_statistics]

    @cached_property
    def _left_out_sums(self) -> list[LeftOutSums]:
        representatives = self.neighborhood_finder.representative_indices
        return [_compute_left_out_sums(statistics, representatives) for statistics in self._class_statistics]

    def _compute_losses(self, neighborhoods: Neighborhoods, y_true: Array, k: int, weights: WeightsOption) -> Array:
        """Return whether any output of each query is misclassified."""
        vote_weights = compute_vote_weights(neighborhoods, k, weights)
        is_misclassified = [
            self.count_votes(neighborhoods, vote_weights, output, with_probabilities=False).winners != labels
            for output, labels in enumerate(y_true.T)
        ]
        return np.any(is_misclassified, axis=0)

    def _compute_score(self, losses: Array, scored_rows: slice | Array) -> float:
        """Return the weighted subset accuracy."""
        return 1 - float(self._score_weights[losses].sum() / self._score_weights[scored_rows].sum())

    @cached_property
    def _score_weights(self) -> Array:
        """Each stored row's sample weight, times its class weight in every output."""
        score_weights = self.neighborhood_finder.sample_weights
        for statistics in self._class_statistics:
            class_weights = statistics.class_weights
            if not len(class_weights):
                class_weights = 1 / np.where(statistics.class_totals > 0, statistics.class_totals, 1)
            score_weights = score_weights * class_weights[statistics.labels]
        return score_weights


def _sum_label_weights(statistics: ClassStatistics, representatives: Array | None) -> LabelWeights:
    """Return the total sample weight of each pair of a representative and a class."""
    row_count = len(statistics.labels)
    if representatives is None:
        return LabelWeights(np.arange(row_count + 1), statistics.labels, statistics.sample_weights)
    from scipy.sparse import csr_array

    shape = (row_count, len(statistics.class_totals))
    matrix = csr_array((statistics.sample_weights, (representatives, statistics.labels)), shape)
    return LabelWeights(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)


def _compute_left_out_sums(statistics: ClassStatistics, representatives: Array | None) -> LeftOutSums:
    """Return each row's sums of the other sample weights, over its duplicates of the same class and over its class."""
    if representatives is None:
        duplicate_totals = np.zeros(len(statistics.labels))
    else:
        pair_keys = representatives * len(statistics.class_totals) + statistics.labels
        _, groups = np.unique(pair_keys, return_inverse=True)
        duplicate_totals = sum_other_members(groups, statistics.sample_weights)
    return LeftOutSums(duplicate_totals, sum_other_members(statistics.labels, statistics.sample_weights))
