"""The fit that classifying and regressing a table share."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from nearkin._typing import Array
from nearkin.engine.predict.estimation import Estimates, expand_targets
from nearkin.engine.predict.folds import find_originals
from nearkin.engine.runtime.progress import report_progress
from nearkin.engine.search.index import ExactIndex
from nearkin.models.evaluation import MAX_EVALUATED_ROWS, Evaluation, cross_validate
from nearkin.models.state.novelty import choose_far_distance
from nearkin.models.summaries import AdjustmentSummary, NeighborCountScore, SupervisedSummary, summarize_table
from nearkin.models.tuning import LabeledRows, TuningResult, create_estimator, plan_tuning, tune_rule
from nearkin.table.categories import encode_levels, find_levels
from nearkin.table.column_options import ColumnOptions
from nearkin.table.columns import GROUP_KIND, IDENTIFIER_KINDS
from nearkin.table.encoder import ColumnValues, Encoder
from nearkin.table.names import find_column

_MAX_STORED_IDENTIFIERS = 2


class SupervisedParams(NamedTuple):
    """The parameters that `classify` and `regress` share."""

    target: Any
    k: Any
    weights: str
    seed: int
    group: Any


class SupervisedTable(NamedTuple):
    """A table whose columns other than the target and the group have been read."""

    options: ColumnOptions
    target_name: str
    group_name: str | None
    encoder: Encoder
    column_values: ColumnValues


class SupervisedFit(NamedTuple):
    state_fields: dict[str, Any]  # those of `SupervisedState`
    summary: SupervisedSummary
    held_out: Estimates  # of the evaluation rows
    held_out_groups: Array  # rows of one group are not independent


def read_supervised_table(options: ColumnOptions, params: SupervisedParams) -> SupervisedTable:
    names = options.frame.columns
    target_name = find_column(params.target, names)
    group_name = None if params.group is None else find_column(params.group, names)
    if group_name == target_name:
        raise ValueError(f"{target_name!r} is the target, so it cannot also be the group (--group).")
    reserved_kinds = {} if group_name is None else {group_name: GROUP_KIND}
    return SupervisedTable(
        options, target_name, group_name, *Encoder.from_column_options(options, target_name, reserved_kinds)
    )


def fit_supervised(
    table: SupervisedTable,
    all_targets: Array,
    class_count: int | None,
    params: SupervisedParams,
    target_notes: list[str],
) -> SupervisedFit:
    """Evaluate, tune and index the rows that have a target. A missing one is NaN, or a negative class."""
    table_indices = np.flatnonzero(~np.isnan(all_targets) if class_count is None else all_targets >= 0)
    if not len(table_indices):
        raise ValueError(f"The target {table.target_name!r} is empty in every row, so there is nothing to learn from.")
    table.encoder.check_values(table.column_values)  # while an error can name the table's own row
    values = [array[table_indices] for array in table.column_values]
    rows = LabeledRows(
        table.encoder.encode_compactly(values),
        all_targets[table_indices],
        class_count,
        _read_groups(table, table_indices),
    )
    plan = plan_tuning(table.encoder, rows, params.k, params.weights)

    # Tuning and evaluation see each row once, so that no row is predicted from its own copy.
    rng = np.random.default_rng(params.seed)
    originals = find_originals(values, rng)
    distinct_indices = np.flatnonzero(originals == np.arange(len(originals)))
    distinct_rows = rows if len(distinct_indices) == len(originals) else rows.take_rows(distinct_indices)
    evaluation = cross_validate(table.encoder, distinct_rows, plan, rng)
    report_progress("tuning", 0)
    tuning = tune_rule(table.encoder, distinct_rows, plan, rng, evaluation.fold_results)
    evaluation_indices, held_out = _include_copies(originals, distinct_indices, evaluation, rng)
    rule = tuning.rule
    if rule.adjustment is not None:
        rule = rule._replace(copy_weight=_estimate_copy_weight(rows, originals, held_out, evaluation_indices))

    targets = rows.targets
    held_out_groups = (originals if rows.groups is None else rows.groups[originals])[evaluation_indices]
    del rows, distinct_rows  # frees the unweighted matrix
    encoder = tuning.encoder
    index = ExactIndex(encoder.encode_compactly(values), encoder.engine_metric, copy=False)
    is_textbook = encoder.scale == "none" and isinstance(plan.k, int)
    state_fields = {
        "encoder": encoder,
        "estimator": create_estimator(encoder, index, targets, class_count, rule),
        "table_indices": table_indices,
        "evaluation_indices": evaluation_indices,
        "frame": _select_stored_cells(table, table_indices),
        "far_distance": None if is_textbook else choose_far_distance(encoder, index, held_out.nearest_distances),
    }
    summary = _summarize_fit(table, tuning, len(targets), len(evaluation_indices), len(targets) - len(distinct_indices))
    summary = replace(summary, input_notes=[*target_notes, *summary.input_notes])
    return SupervisedFit(state_fields, summary, held_out, held_out_groups)


def _include_copies(
    originals: Array, distinct_indices: Array, evaluation: Evaluation, rng: np.random.Generator
) -> tuple[Array, Estimates]:
    """Return the indices and the estimates of the evaluated rows and their copies, which share their estimates."""
    evaluated_originals = distinct_indices[evaluation.row_indices]
    indices = np.sort(rng.permutation(np.flatnonzero(np.isin(originals, evaluated_originals)))[:MAX_EVALUATED_ROWS])
    source_indices = np.searchsorted(evaluated_originals, originals[indices])
    return indices, Estimates(*(array[source_indices] for array in evaluation.estimates))


def _read_groups(table: SupervisedTable, table_indices: Array) -> Array | None:
    """Return the group of each of the rows `table_indices`. A row without one is a group of its own."""
    if table.group_name is None:
        return None
    cells = table.options.frame[table.group_name]
    codes = encode_levels(cells, find_levels(cells).keys)[table_indices]
    groups = np.where(codes >= 0, codes, -1 - np.arange(len(codes)))
    if groups.min() == groups.max():
        raise ValueError(f"group (--group) needs several groups, but {table.group_name!r} has only one value.")
    return groups


def _select_stored_cells(table: SupervisedTable, table_indices: Array) -> pl.DataFrame:
    """Return the columns that an explanation shows: the first identifiers, the group, and the used columns."""
    columns = table.encoder.columns
    names = [column.name for column in columns if column.kind in IDENTIFIER_KINDS][:_MAX_STORED_IDENTIFIERS]
    names += [column.name for column in columns if column.kind == GROUP_KIND]
    names += [
        column.name
        for column in table.encoder.used_columns
        if column.kind != "vector" and not table.options.is_component(column.name)
    ]
    return pl.DataFrame([table.options.frame[name][table_indices] for name in names])


def _estimate_copy_weight(rows: LabeledRows, originals: Array, held_out: Estimates, evaluation_indices: Array) -> float:
    """Return about 1 if copies repeat their original's target, and 0 if they differ as independent rows would."""
    copy_indices = np.flatnonzero(originals != np.arange(len(originals)))
    if not len(copy_indices) or not len(evaluation_indices):
        return 0.0
    copies, sources, y_true = (
        expand_targets(rows.targets[indices], rows.class_count)
        for indices in (copy_indices, originals[copy_indices], evaluation_indices)
    )
    independent_error = 2 * np.square(held_out.outputs - y_true).mean()
    agreement = 1 - np.square(copies - sources).mean() / independent_error if independent_error else 0.0
    return float(max(agreement, 0) * len(copy_indices) / (len(copy_indices) + 1))


def _summarize_fit(
    table: SupervisedTable, tuning: TuningResult, row_count: int, evaluation_count: int, copy_count: int
) -> SupervisedSummary:
    encoder, rule = tuning.encoder, tuning.rule
    weighting_name: Any = rule.weights if isinstance(rule.weights, str) else "learnt"
    adjustment = None
    if rule.adjustment is not None:
        adjustment = AdjustmentSummary(strength=rule.adjustment.strength, shrinkage=rule.adjustment.shrinkage)
    return SupervisedSummary(
        **asdict(replace(summarize_table(encoder, table.column_values), row_count=row_count)),
        target_name=table.target_name,
        unlabeled_count=table.options.frame.height - row_count,
        k=rule.k,
        weighting_name=weighting_name,
        k_scores=[NeighborCountScore(k=k, score=score) for k, score in tuning.scores_by_k.items()],
        column_weights={
            column.name: scaling.weight for column, scaling in zip(encoder.used_columns, encoder.scalings, strict=True)
        },
        evaluation_count=evaluation_count,
        copy_count=copy_count,
        group_name=table.group_name,
        adjustment=adjustment,
    )
