"""Choosing the column weights, k, the vote weights, the adjustment and the calibration from out-of-sample errors."""

from collections.abc import Iterable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.matrices import take_dense_rows
from nearkin.engine.predict.additive import MAX_INPUT_COUNT, fit_additive_model
from nearkin.engine.predict.adjustment import Adjustment, normalize_fractions, score_adjustments
from nearkin.engine.predict.calibration import fit_probability_calibration
from nearkin.engine.predict.estimation import Estimates, NeighborEstimator, VotingRule, create_predictor, expand_targets
from nearkin.engine.predict.folds import (
    FOLD_COUNT,
    assign_folds,
    count_training_rows,
    find_other_neighbors,
    iter_splits,
)
from nearkin.engine.predict.metric_learning import (
    MAX_LEARNED_COLUMNS,
    METRIC_POWERS,
    LearnedMetric,
    VoteDecay,
    learn_metric,
)
from nearkin.engine.predict.neighborhoods import check_weights
from nearkin.engine.predict.predictor import AUTO_CANDIDATES
from nearkin.engine.runtime.limits import check_choice, check_neighbor_count, list_candidates
from nearkin.engine.search.index import ExactIndex
from nearkin.table.encoder import Encoder
from nearkin.table.trend_inputs import build_trend_inputs, list_trend_groups

_WEIGHTS_CHOICES = ("auto", "uniform", "distance")

# The values below are empirical.
_AUTO_K_CANDIDATES = (*AUTO_CANDIDATES, 35, 40, 50, 60)
_ADJUSTED_K_CANDIDATES = (5, 10, 20, 40, 60)  # with decaying votes, the error is smooth in k
_MIN_ROWS_TO_LEARN = 30
_MAX_LEARNED_ROWS = 30_000
_MAX_ADJUSTED_CLASSES = 50
# Tuning scores this fraction of the rows, within the limits. In a fold of the evaluation, it scores fewer.
_SCORED_FRACTION = 0.3
_SCORED_ROW_LIMITS = (1500, 5000)
_FOLD_SCORED_FRACTION = 0.4
_MAX_CLASSES_FOR_ALL_FOLDS = 8  # the logistic model's time grows with classes times folds
_MIN_FOLD_COUNT = 3
_MAX_SCORED_VOTES = 2**22  # rows times neighbors times outputs
_MIN_SCORED_ROWS = 100
_SMOOTHING_BANDWIDTH = 0.3  # in log k
_MAX_ERROR_RATIO = 1.003  # a k whose smoothed error is within this factor of the lowest is as good
_MAX_ADJUSTED_ERROR_RATIO = 1.001  # the same for the squared error, which is less noisy than the accuracy
_ERROR_TOLERANCE = 1e-12  # absorbs rounding when the lowest error is 0


class LabeledRows(NamedTuple):
    data: Any  # dense or sparse
    targets: Array
    class_count: int | None  # None if the targets are numbers
    groups: Array | None  # no row may be predicted from another of its group

    def take_rows(self, indices: Array) -> Self:
        groups = None if self.groups is None else self.groups[indices]
        return self._replace(data=self.data[indices], targets=self.targets[indices], groups=groups)

    def apply_weights(self, encoder: Encoder) -> Self:
        """Multiply the features, which have weights of 1, by the column weights of `encoder`."""
        factors = encoder.list_feature_weights()
        if (factors == 1).all():
            return self
        return self._replace(
            data=self.data * factors if isinstance(self.data, np.ndarray) else (self.data * factors).tocsr()
        )


class TuningPlan(NamedTuple):
    """What the arguments `k` and `weights` and the table leave to be tuned."""

    k: int | str | list[Any]
    weights: str
    learns_metric: bool
    adjusts: bool
    calibrates: bool

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.k, int) and not (self.learns_metric or self.calibrates)


class TuningResult(NamedTuple):
    encoder: Encoder  # with the column weights
    rule: VotingRule
    scores_by_k: dict[int, float]
    metric: LearnedMetric | None


class FoldResults(NamedTuple):
    """The tunings of a cross-validation. Each left out the rows whose entry of `folds` is its key."""

    folds: Array
    results: dict[int, TuningResult]


def plan_tuning(encoder: Encoder, rows: LabeledRows, k: Any, weights: str) -> TuningPlan:
    """Validate `k` and `weights`, and decide what to tune on `rows`."""
    check_choice("weights", weights, _WEIGHTS_CHOICES)
    check_weights("uniform" if weights == "auto" else weights, encoder.engine_metric)
    if isinstance(k, str) and k != "auto":
        raise ValueError(f"k must be a whole number, a sequence or 'auto', not {k!r}.")
    row_count = len(rows.targets)
    if not isinstance(k, str):
        k = list_candidates(k) if isinstance(k, Iterable) else check_neighbor_count(k, row_count)
    can_learn = row_count >= _MIN_ROWS_TO_LEARN
    is_scaled = encoder.scale != "none"
    learns_metric = (
        can_learn and is_scaled and encoder.metric in METRIC_POWERS and len(encoder.used_columns) <= MAX_LEARNED_COLUMNS
    )
    is_small = len(list_trend_groups(encoder)) <= MAX_INPUT_COUNT and (rows.class_count or 1) <= _MAX_ADJUSTED_CLASSES
    adjusts = learns_metric and k == weights == "auto" and is_small and rows.class_count != 1
    calibrates = can_learn and rows.class_count is not None and (is_scaled or not isinstance(k, int))
    return TuningPlan(k, weights, learns_metric, adjusts, calibrates)


def tune_rule(
    encoder: Encoder, rows: LabeledRows, plan: TuningPlan, rng: np.random.Generator, fold_results: FoldResults | None
) -> TuningResult:
    """Tune what `plan` leaves open. `rows` are encoded with column weights of 1.

    `fold_results` is None in a fold of the evaluation, which tunes on fewer queries. The final fit passes the
    folds' results. It starts from the mean of their metrics, and judges the adjustment by their neighbors.
    """
    row_count = len(rows.targets)
    rule = VotingRule(plan.k if isinstance(plan.k, int) else 1, "uniform" if plan.weights == "auto" else plan.weights)
    has_one_group = rows.groups is not None and rows.groups.min() == rows.groups.max()
    if plan.is_fixed or row_count == 1 or has_one_group:
        return TuningResult(encoder, rule, {}, None)
    max_query_count = int(np.clip(_SCORED_FRACTION * row_count, *_SCORED_ROW_LIMITS))
    if fold_results is None:
        max_query_count = int(_FOLD_SCORED_FRACTION * max_query_count)

    metric = None
    if plan.learns_metric:
        sample_indices = rng.permutation(row_count)[:_MAX_LEARNED_ROWS]
        sample = rows.take_rows(sample_indices)
        sample = sample._replace(data=take_dense_rows(sample.data, np.arange(len(sample_indices))))
        is_costly = (rows.class_count or 1) > _MAX_CLASSES_FOR_ALL_FOLDS and row_count > _SCORED_ROW_LIMITS[0]
        folds = assign_folds(len(sample_indices), sample.groups, _MIN_FOLD_COUNT if is_costly else FOLD_COUNT, rng)
        earlier_results = {} if fold_results is None else fold_results.results
        weight_groups = encoder.list_weight_groups()
        metric = learn_metric(
            sample.data,
            np.repeat(weight_groups, np.diff(encoder.feature_offsets)),
            sample.targets,
            encoder.metric,
            None if sample.groups is None else folds,
            max_query_count,
            [result.metric for result in earlier_results.values() if result.metric is not None],
        )
        encoder = encoder.with_weights(metric.compute_column_factors()[weight_groups].tolist())
        if plan.weights == "auto" and not isinstance(plan.k, int):
            rule = rule._replace(weights=metric.create_vote_decay())
        if plan.adjusts and folds.any():
            # A metric flatters the rows that it was learned on, which would bias the choice against the adjustment.
            query_count = _count_queries(sample, _ADJUSTED_K_CANDIDATES[-1], max_query_count)
            metric_keys = np.zeros(query_count, np.int64)
            if fold_results is not None:
                metric_keys = fold_results.folds[sample_indices[:query_count]]
            metrics = dict.fromkeys(np.unique(metric_keys).tolist(), TuningResult(encoder, rule, {}, metric))
            metrics |= {key: result for key, result in earlier_results.items() if result.metric is not None}
            votes, neighbor_indices = _find_voters(sample, folds, metrics, metric_keys)
            weighted_sample = sample.apply_weights(encoder)
            rule, scores_by_k = _tune_adjustment(encoder, weighted_sample, folds, rule, votes, neighbor_indices)
            return TuningResult(encoder, rule, scores_by_k, metric)
        rows = rows.apply_weights(encoder)
    return TuningResult(encoder, *_tune_plain_vote(encoder, rows, plan, rule, max_query_count, rng), metric)


def create_estimator(
    encoder: Encoder, index: ExactIndex, targets: Array, class_count: int | None, rule: VotingRule
) -> NeighborEstimator:
    return NeighborEstimator(index, targets, class_count, rule, partial(build_trend_inputs, encoder))


def estimate_out_of_sample(
    encoder: Encoder, rows: LabeledRows, rule: VotingRule, folds: Array | None, indices: Array
) -> Estimates:
    """Estimate the sorted `indices` of `rows` from the other `folds`, or if that is None from all other rows."""

    def store_rows(stored: LabeledRows) -> NeighborEstimator:
        index = ExactIndex(stored.data, encoder.engine_metric, copy=False)
        return create_estimator(encoder, index, stored.targets, rows.class_count, rule)

    if folds is None:
        return store_rows(rows).estimate_left_out_rows(indices)
    estimates = Estimates.allocate_rows(len(indices), rows.class_count or 1)
    for stored_indices, query_indices in iter_splits(folds, indices):
        fold_estimates = store_rows(rows.take_rows(stored_indices)).estimate_queries(
            take_dense_rows(rows.data, query_indices)
        )
        estimates.assign_rows(np.searchsorted(indices, query_indices), fold_estimates)
    return estimates


def _count_queries(rows: LabeledRows, k: int, max_query_count: int) -> int:
    affordable_count = max(_MIN_SCORED_ROWS, _MAX_SCORED_VOTES // (k * (rows.class_count or 1)))
    return min(len(rows.targets), max_query_count, affordable_count)


def _find_voters(
    rows: LabeledRows, folds: Array, metrics: dict[int, TuningResult], metric_keys: Array
) -> tuple[Array, Array]:
    """Return the votes and the indices [query, rank] of the neighbors of the first rows, under their `metric_keys`."""
    search_folds = None if rows.groups is None else folds
    query_order, votes, neighbor_indices = [], [], []
    for key in np.unique(metric_keys).tolist():
        encoder, rule, _, _ = metrics[key]
        assert isinstance(rule.weights, VoteDecay)
        query_order.append(np.flatnonzero(metric_keys == key))
        data = rows.apply_weights(encoder).data
        distances, indices = find_other_neighbors(
            data, query_order[-1], _ADJUSTED_K_CANDIDATES[-1], encoder.metric, search_folds
        )
        votes.append(rule.weights(distances))
        neighbor_indices.append(indices)
    order = np.argsort(np.concatenate(query_order))
    return np.vstack(votes)[order], np.vstack(neighbor_indices)[order]


def _tune_adjustment(
    encoder: Encoder, rows: LabeledRows, folds: Array, rule: VotingRule, votes: Array, indices: Array
) -> tuple[VotingRule, dict[int, float]]:
    """Fit the additive model, and choose k and the adjustment by the squared error of the first `rows`.

    `votes` and `indices` describe their neighbors.
    """
    targets = expand_targets(rows.targets, rows.class_count)
    model, trends = fit_additive_model(
        build_trend_inputs(encoder, rows.data), list_trend_groups(encoder), targets, folds
    )
    query_count = len(votes)
    candidates = sorted({min(k, indices.shape[1]) for k in _ADJUSTED_K_CANDIDATES})
    strengths, shrinkages, predictions = score_adjustments(candidates, votes, indices, targets, trends, folds)
    total_variance = targets.var(axis=0).sum() or 1.0
    errors = np.square(predictions - targets[:query_count]).sum(axis=2).mean(axis=1) / total_variance
    best = int((errors <= _MAX_ADJUSTED_ERROR_RATIO * errors.min() + _ERROR_TOLERANCE).argmax())
    rule = rule._replace(
        k=candidates[best], adjustment=Adjustment(model, float(strengths[best]), float(shrinkages[best]))
    )
    scores = 1 - errors
    if rows.class_count is not None:
        labels = rows.targets[:query_count]
        scores = (predictions.argmax(axis=2) == labels).mean(axis=1)
        rule = rule._replace(calibration=fit_probability_calibration(normalize_fractions(predictions[best]), labels))
    return rule, dict(zip(candidates, scores.tolist(), strict=True))


def _tune_plain_vote(
    encoder: Encoder,
    rows: LabeledRows,
    plan: TuningPlan,
    rule: VotingRule,
    max_query_count: int,
    rng: np.random.Generator,
) -> tuple[VotingRule, dict[int, float]]:
    """Choose k by the accuracy or R², and calibrate the vote fractions."""
    row_count = len(rows.targets)
    folds = None if rows.groups is None else assign_folds(row_count, rows.groups, FOLD_COUNT, rng)
    max_k = row_count - 1 if folds is None else count_training_rows(folds)
    shuffled_indices = rng.permutation(row_count)
    scores_by_k = {}
    if not isinstance(plan.k, int):
        candidates = _list_feasible_candidates(plan.k, max_k)
        scored_indices = np.sort(shuffled_indices[:max_query_count])
        scores_by_k = _score_candidates(encoder, rows, candidates, rule, folds, scored_indices)
        k = _select_smoothed_k(scores_by_k) if plan.k == "auto" else max(scores_by_k, key=scores_by_k.__getitem__)
        rule = rule._replace(k=k)
    if plan.calibrates and rule.k <= max_k:
        indices = np.sort(shuffled_indices[: _count_queries(rows, rule.k, max_query_count)])
        fractions = estimate_out_of_sample(encoder, rows, rule, folds, indices).outputs
        rule = rule._replace(calibration=fit_probability_calibration(fractions, rows.targets[indices]))
    return rule, scores_by_k


def _score_candidates(
    encoder: Encoder, rows: LabeledRows, candidates: list[Any], rule: VotingRule, folds: Array | None, indices: Array
) -> dict[int, float]:
    """Return the accuracy or R² of each k on the rows `indices`, from the other `folds` or all other rows."""

    def store_rows(stored: LabeledRows) -> Any:
        return create_predictor(
            ExactIndex(stored.data, encoder.engine_metric, copy=False), stored.targets, rows.class_count
        )

    if folds is None:
        return store_rows(rows).score_candidates(candidates, rule.weights, indices)
    k_values = sorted({check_neighbor_count(k, count_training_rows(folds)) for k in candidates})
    total_losses = np.zeros(len(k_values))
    for stored_indices, query_indices in iter_splits(folds, indices):
        queries = rows.take_rows(query_indices)
        predictor = store_rows(rows.take_rows(stored_indices))
        total_losses += predictor.compute_query_losses(
            queries.data, queries.targets[:, None], k_values, rule.weights
        ).sum(axis=1)
    return dict(zip(k_values, (1 - total_losses / len(indices)).tolist(), strict=True))


def _list_feasible_candidates(k: str | list[Any], max_k: int) -> list[Any]:
    """Drop the candidates above `max_k`. Invalid ones stay, as do all if none is left, for scoring to reject."""
    candidates = list(_AUTO_K_CANDIDATES) if isinstance(k, str) else k
    feasible = [candidate for candidate in candidates if not isinstance(candidate, Integral) or candidate <= max_k]
    return feasible or candidates


def _select_smoothed_k(scores_by_k: dict[int, float]) -> int:
    """Return the smallest k whose smoothed score is about as good as any. An isolated peak is mostly noise."""
    candidates = np.array(list(scores_by_k))
    scores = np.array(list(scores_by_k.values()))
    kernel = np.exp(-np.square(np.log(candidates[:, None] / candidates) / _SMOOTHING_BANDWIDTH))
    smoothed_scores = (kernel * scores).sum(axis=1) / kernel.sum(axis=1)
    max_error = _MAX_ERROR_RATIO * (1 - smoothed_scores.max()) + _ERROR_TOLERANCE
    return int(candidates[(1 - smoothed_scores <= max_error).argmax()])
