"""Nested cross-validation: each row is predicted by a rule that was tuned without it."""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.predict.estimation import Estimates
from nearkin.engine.predict.folds import FOLD_COUNT, assign_folds, count_training_rows, iter_splits
from nearkin.engine.runtime.progress import report_progress
from nearkin.models.tuning import FoldResults, LabeledRows, TuningPlan, TuningResult, estimate_out_of_sample, tune_rule
from nearkin.table.encoder import Encoder

# The values below are empirical.
MAX_EVALUATED_ROWS = 20_000
# With a large k or many classes, the base number of rows is evaluated, and as many more as this many votes allow.
_BASE_EVALUATED_ROWS = 100
_MAX_EVALUATED_VOTES = 10_000_000
_MAX_EVALUATED_PAIRS = 4 * 10**9  # of a query and a stored row; bounds the time of the search
_MIN_EVALUATED_ROWS = 2000
_MIN_ROWS_TO_NEST = 10
# Without groups, a held-out row's neighbors are all other rows. So in a large table, few folds cost little accuracy.
_LARGE_TABLE_FOLD_COUNT = 3
_MIN_LARGE_TABLE_ROWS = 2000


class Evaluation(NamedTuple):
    row_indices: Array  # of the evaluated rows, sorted
    estimates: Estimates
    fold_results: FoldResults


def cross_validate(encoder: Encoder, rows: LabeledRows, plan: TuningPlan, rng: np.random.Generator) -> Evaluation:
    """Estimate `rows`, or a sample of them. None is evaluated if the rows are too few for `plan`."""
    row_count = len(rows.targets)
    fold_count = _LARGE_TABLE_FOLD_COUNT if rows.groups is None and row_count >= _MIN_LARGE_TABLE_ROWS else FOLD_COUNT
    folds = assign_folds(row_count, rows.groups, fold_count, rng)
    search_folds = None if rows.groups is None else folds
    output_count = rows.class_count or 1
    vote_count = max(output_count, plan.k if isinstance(plan.k, int) else 1)
    max_count = min(MAX_EVALUATED_ROWS, _BASE_EVALUATED_ROWS + _MAX_EVALUATED_VOTES // vote_count)
    max_count = min(max_count, max(_MIN_EVALUATED_ROWS, _MAX_EVALUATED_PAIRS // row_count))
    indices = np.sort(rng.permutation(row_count)[:max_count])
    if not _has_enough_rows(plan, folds, search_folds is not None):
        return Evaluation(indices[:0], Estimates.allocate_rows(0, output_count), FoldResults(folds, {}))
    if plan.is_fixed:
        rule = tune_rule(encoder, rows, plan, rng, None).rule
        return Evaluation(
            indices, estimate_out_of_sample(encoder, rows, rule, search_folds, indices), FoldResults(folds, {})
        )

    estimates = Estimates.allocate_rows(len(indices), output_count)
    results: dict[int, TuningResult] = {}
    for training_indices, query_indices in iter_splits(folds, indices):
        report_progress("cross-validating", len(results) / fold_count)
        result = tune_rule(encoder, rows.take_rows(training_indices), plan, rng, None)
        weighted_rows = rows.apply_weights(result.encoder)
        fold_estimates = estimate_out_of_sample(result.encoder, weighted_rows, result.rule, search_folds, query_indices)
        estimates.assign_rows(np.searchsorted(indices, query_indices), fold_estimates)
        results[int(folds[query_indices[0]])] = result
    return Evaluation(indices, estimates, FoldResults(folds, results))


def _has_enough_rows(plan: TuningPlan, folds: Array, has_groups: bool) -> bool:
    training_count = count_training_rows(folds)
    if isinstance(plan.k, int):
        return plan.k <= (training_count if has_groups else len(folds) - 1)
    min_k = (
        1 if isinstance(plan.k, str) else min((int(k) for k in plan.k if isinstance(k, int | np.integer)), default=1)
    )
    # A fold's tuning holds out rows again: one, or with groups up to about half.
    return len(folds) >= _MIN_ROWS_TO_NEST and min_k < (training_count // 2 if has_groups else training_count)
