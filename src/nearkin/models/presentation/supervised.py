"""The text and the plot data of a classifier and a regressor."""

from functools import partial
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.matrices import take_dense_rows
from nearkin.engine.predict.classification import INCONCLUSIVE
from nearkin.models.presentation.base import Plot, PlotSource, Presenter
from nearkin.models.state.supervised import ClassifyState, RegressState, SupervisedState
from nearkin.models.summaries import ClassifySummary, RegressSummary, SupervisedSummary
from nearkin.persistence.conversion import convert_to_builtins
from nearkin.sections import Section, format_count, format_value
from nearkin.table.frames import as_frame
lazy from nearkin.models.presentation.plotting import build_tooltips, fit_table_projection
lazy from nearkin.report.prediction_data import build_prediction_plot_data, sample_prediction_pairs
lazy from nearkin.report.projection import sample_plot_rows

_CONFUSION_TITLE = "Confusion matrix"
_COLUMN_WEIGHTS_TITLE = "Column weights"
_MAX_SHOWN_WEIGHTS = 40
_WEIGHTING_PHRASES = {
    "uniform": "equally",
    "distance": "by inverse distance",
    "learnt": "by a learned function of distance",
}


class ClassifyPresenter(Presenter[ClassifyState, ClassifySummary]):
    def format_subject(self, summary: ClassifySummary) -> str:
        return f"Predicting {summary.target_name}"

    def build_result_sections(self, state: ClassifyState, summary: ClassifySummary) -> list[Section]:
        overview = _describe_fit(summary, "vote")
        overview += _describe_decision(summary)
        sections = []
        scores = summary.scores
        baseline = summary.baseline
        if scores is not None and baseline is not None:
            baseline_name = f"always predicting {summary.class_names[0]}"
            interval = ""
            if summary.accuracy_interval is not None:
                interval = " (95% interval: {:.1%} to {:.1%})".format(*summary.accuracy_interval)
            overview.append(
                f"It is correct for {scores.accuracy:.1%} of rows{interval}; "
                f"{baseline_name}, for {baseline.accuracy:.1%}."
            )
            score_table: list[list[Any]] = [
                ["", "nearkin", baseline_name],
                ["accuracy", round(scores.accuracy, 3), round(baseline.accuracy, 3)],
                ["balanced accuracy", round(scores.balanced_accuracy, 3), round(baseline.balanced_accuracy, 3)],
            ]
            if summary.auc is not None:
                score_table.append(["AUC", round(summary.auc, 3), 0.5])
            if summary.log_loss is not None:
                score_table.append(["log loss", round(summary.log_loss, 3), None])
            sections.append(_build_evaluation_section(summary, score_table, summary.accuracy_interval is not None))
        if summary.confusion_matrix:
            sections.append(_build_confusion_section(summary.class_names, summary.confusion_matrix))
        return [Section("", overview), *sections, *_build_column_weight_sections(summary)]

    def build_plot(self, state: ClassifyState, summary: ClassifySummary, source: PlotSource) -> Plot:
        return _build_prediction_plot(state, summary, source, state.estimator.targets)


class RegressPresenter(Presenter[RegressState, RegressSummary]):
    def format_subject(self, summary: RegressSummary) -> str:
        return f"Predicting {summary.target_name}"

    def build_result_sections(self, state: RegressState, summary: RegressSummary) -> list[Section]:
        overview = _describe_fit(summary, "are averaged")
        scores = summary.scores
        baseline = summary.baseline
        if scores is None or baseline is None:
            return [Section("", overview)]
        overview.append(
            f"Its mean absolute error is {format_value(_round_significant(scores.mae, 3))}; "
            f"that of always predicting the mean is {format_value(_round_significant(baseline.mae, 3))}."
        )
        score_table: list[list[Any]] = [
            ["", "nearkin", "always the mean"],
            ["RMSE", _round_significant(scores.rmse, 4), _round_significant(baseline.rmse, 4)],
            ["MAE", _round_significant(scores.mae, 4), _round_significant(baseline.mae, 4)],
            ["R²", *(None if r2 is None else round(r2, 3) for r2 in (scores.r2, baseline.r2))],
        ]
        if summary.rmse_interval is not None:
            low, high = (format_value(_round_significant(limit, 3)) for limit in summary.rmse_interval)
            overview.append(f"The 95% interval of its RMSE is {low} to {high}.")
        evaluation = _build_evaluation_section(summary, score_table, summary.rmse_interval is not None)
        return [Section("", overview), evaluation, *_build_column_weight_sections(summary)]

    def build_plot(self, state: RegressState, summary: RegressSummary, source: PlotSource) -> Plot:
        plot = _build_prediction_plot(state, summary, source, np.zeros(len(state.estimator.index), int))
        if len(state.evaluation_indices):
            plot.plot_data.pairs = sample_prediction_pairs(*state.predict_evaluation_rows()[:2])
        return plot


def _describe_fit(summary: SupervisedSummary, verb: str) -> list[str]:
    """Describe how predictions are made. `verb` says what the neighbors do."""
    lines = [
        f"{summary.target_name} is predicted from the {summary.k} nearest of "
        f"{format_count(summary.row_count, 'row')}, which {verb} {_WEIGHTING_PHRASES[summary.weighting_name]}."
    ]
    if summary.adjustment is not None:
        lines.append(
            "Each neighbor is adjusted for how it differs from the row, by an additive model of the columns "
            f"(strength {summary.adjustment.strength:.1f}, shrinkage {summary.adjustment.shrinkage:.1f})."
        )
    if summary.k_scores:
        method = "leave-one-out" if summary.group_name is None else "cross-validation"
        lines.append(f"k was chosen by {method}, from {summary.k_scores[0].k} to {summary.k_scores[-1].k}.")
    if summary.unlabeled_count:
        lines.append(
            f"{format_count(summary.unlabeled_count, 'row')} without a target can be predicted, but not learned from."
        )
    if not summary.evaluation_count:
        lines.append("There are too few rows to evaluate the predictions.")
    return lines


def _describe_decision(summary: ClassifySummary) -> list[str]:
    if summary.threshold is not None:
        return [f"{summary.positive_class} is predicted from a probability of {summary.threshold:g}."]
    if summary.class_weights is None:
        return []
    pairs = list(zip(summary.class_names, summary.class_weights, strict=False))[:_MAX_SHOWN_WEIGHTS]
    return [f"The decision weighs the classes: {', '.join(f'{name} {weight:.3g}' for name, weight in pairs)}."]


def _build_evaluation_section(summary: SupervisedSummary, score_table: list[list[Any]], is_nested: bool) -> Section:
    """`is_nested` is false for a model of format version 1, whose scores come from held-out rows."""
    row_count = format_count(summary.evaluation_count, "row")
    lines = [f"Evaluated on {row_count} that no tuning used, each predicted from all other rows."]
    if is_nested:
        lines = [f"Cross-validated on {row_count}. None took part in the tuning that predicted it."]
    if summary.group_name is not None:
        lines.append(f"No row was predicted from another with the same {summary.group_name}.")
    if summary.copy_count:
        lines.append(
            f"Rows that repeat another in all used columns: {summary.copy_count:,}. "
            "None was predicted from its duplicate."
        )
    return Section("Evaluation", lines, score_table)


def _build_confusion_section(class_names: list[str], matrix: list[list[int]]) -> Section:
    predicted_names = [*class_names, INCONCLUSIVE][: len(matrix[0])]
    rows: list[list[Any]] = [[name, *counts] for name, counts in zip(class_names, matrix, strict=True)]
    return Section(_CONFUSION_TITLE, (), [["actual \\ predicted", *predicted_names], *rows])


def _build_column_weight_sections(summary: SupervisedSummary) -> list[Section]:
    """Return one section with the largest column weights, or none if all weights are equal."""
    if len(set(summary.column_weights.values())) == 1:
        return []
    descending_weights = sorted(summary.column_weights.items(), key=lambda item: -item[1])
    rows: list[list[Any]] = [
        [name, _round_significant(weight, 2)] for name, weight in descending_weights[:_MAX_SHOWN_WEIGHTS]
    ]
    return [Section(_COLUMN_WEIGHTS_TITLE, (), [["column", "weight"], *rows])]


def _build_prediction_plot(
    state: SupervisedState, summary: SupervisedSummary, source: PlotSource, strata: Array
) -> Plot:
    """Plot a sample of the stored rows, in which each distinct value of `strata` is represented."""
    sample_indices = sample_plot_rows(strata)
    points = take_dense_rows(state.estimator.index.data, sample_indices)
    frame = None if source.fitted_table is None else as_frame(source.fitted_table)
    plot_data = build_prediction_plot_data(
        fit_table_projection(state.encoder, points),
        points,
        state.estimator.targets[sample_indices],
        build_tooltips(state.encoder, frame, state.table_indices[sample_indices]),
        state.estimator.predictor,
        state.estimator.rule.weights,
        convert_to_builtins(summary),
        partial(_predict_grid, state),
    )
    charted_titles = []
    if plot_data.confusion:
        charted_titles.append(_CONFUSION_TITLE)
    if plot_data.weights:
        charted_titles.append(_COLUMN_WEIGHTS_TITLE)
    return Plot(plot_data, charted_titles=charted_titles)


def _predict_grid(state: SupervisedState, queries: Array) -> Any:
    """Return the `Decisions` of a classifier, or the predictions [query, output] of a regressor."""
    estimates = state.estimator.estimate_queries(queries)
    return state.decide_classes(estimates) if isinstance(state, ClassifyState) else estimates.outputs


def _round_significant(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")
