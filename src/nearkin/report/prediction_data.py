"""The plot data of a classifier or a regressor."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.predict.classification import Classifier
from nearkin.engine.predict.neighborhoods import WeightsOption
from nearkin.report.plot_data import TIE_LABEL, PlotData, Records
from nearkin.report.projection import MAX_POINTS, Projection, build_plot_data, build_score_curves
from nearkin.sections import format_value

# Cells along each axis of the decision regions; empirical. Adjacent cells of one class merge into one rectangle,
# so a classifier's grid can be finer than a regressor's for the same page size.
_CLASSIFIER_GRID_SIZE = 160
_REGRESSOR_GRID_SIZE = 48
_GRID_MARGIN = 0.06  # as a fraction of the points' range; empirical

_MAX_WEIGHT_BARS = 25  # empirical


def build_prediction_plot_data(
    projection: Projection,
    points: Array,
    targets: Array,
    tooltips: Sequence[str],
    predictor: Any,
    weights: WeightsOption,
    summary: dict[str, Any],
    predict_grid: Callable[[Array], Any] | None = None,
) -> PlotData:
    """Return the plot data of a classifier or a regressor.

    `targets` has a class index or a value for each row of `points`. `summary` has the keys of a table model's summary.
    `predict_grid` replaces the plain vote of `predictor`, and returns `winners` and `is_tied`, or [query, output].
    """
    k = summary["k"]
    classes = summary.get("classes", [])
    is_classifier = isinstance(predictor, Classifier)
    if is_classifier:
        target_values = [classes[class_index] for class_index in targets]
        target_field = "group"
        score_title = "Accuracy"
        grid_size = _CLASSIFIER_GRID_SIZE
    else:
        target_values = targets.tolist()
        target_field = "value"
        score_title = "R²"
        grid_size = _REGRESSOR_GRID_SIZE
    tooltips = [
        f"{tooltip}\n{summary['target']}: {format_value(value)}"
        for tooltip, value in zip(tooltips, target_values, strict=True)
    ]

    plot_data = build_plot_data(projection, points, summary["rows"], tooltips, **{target_field: target_values})
    plot_data.legend_title = summary["target"]
    plot_data.group_names = classes
    plot_data.k = k
    plot_data.k_scores = build_score_curves(summary["k_scores"], {"score": score_title})
    plot_data.confusion = _build_confusion_records(classes, summary.get("confusion", []))
    plot_data.weights = _build_weight_records(summary.get("column_weights", {}))

    if projection.inverse_transform is not None:
        x_edges, y_edges = (_compute_cell_edges(axis, grid_size) for axis in projection.transform(points).T)
        queries = projection.inverse_transform(_compute_cell_centers(x_edges, y_edges))
        if predict_grid is not None:
            result = predict_grid(queries)
        else:
            result = predictor.predict(queries, k, weights)
            result = result[0] if is_classifier else result
        predictions = _get_class_names(result, classes) if is_classifier else _round_values(result[:, 0])
        plot_data.regions = _merge_cells(predictions, x_edges.tolist(), y_edges.tolist(), target_field)
    return plot_data


def sample_prediction_pairs(y_true: Array, y_pred: Array) -> Records:
    """Return at most `MAX_POINTS` evenly spaced pairs of an actual and a predicted value."""
    step = math.ceil(len(y_true) / MAX_POINTS)
    return [
        {"actual": actual, "predicted": float(f"{predicted:.6g}")}
        for actual, predicted in zip(y_true[::step].tolist(), y_pred[::step], strict=True)
    ]


def _build_confusion_records(classes: list[str], confusion_matrix: list[list[int]]) -> Records:
    """Flatten `confusion_matrix`, which may be empty, or have a last column that counts ties."""
    return [
        {"actual": actual, "predicted": predicted, "rows": row_count}
        for actual, row_counts in zip(classes, confusion_matrix, strict=False)
        for predicted, row_count in zip([*classes, TIE_LABEL], row_counts, strict=False)
    ]


def _build_weight_records(column_weights: dict[str, float]) -> Records:
    """Return the largest weights in descending order, or nothing if all are equal."""
    if len(set(column_weights.values())) <= 1:
        return []
    sorted_weights = sorted(column_weights.items(), key=lambda item: -item[1])
    return [{"column": name, "weight": weight} for name, weight in sorted_weights[:_MAX_WEIGHT_BARS]]


def _get_class_names(votes: Any, classes: list[str]) -> list[Any]:
    return [
        TIE_LABEL if is_tied else classes[class_index]
        for class_index, is_tied in zip(votes.winners, votes.is_tied, strict=True)
    ]


def _round_values(values: Array) -> list[Any]:
    """Round `values` to four significant digits, which is finer than the color scale."""
    return [float(f"{value:.4g}") for value in values]


def _compute_cell_edges(values: Array, cell_count: int) -> Array:
    margin = (np.ptp(values) or 1) * _GRID_MARGIN
    return np.linspace(values.min() - margin, values.max() + margin, cell_count + 1)


def _compute_cell_centers(x_edges: Array, y_edges: Array) -> Array:
    """Return the (x, y) center of each grid cell, in row-major order."""
    x_centers = (x_edges[1:] + x_edges[:-1]) / 2
    y_centers = (y_edges[1:] + y_edges[:-1]) / 2
    return np.stack(np.meshgrid(x_centers, y_centers), axis=-1).reshape(-1, 2)


def _merge_cells(predictions: list[Any], x_edges: list[float], y_edges: list[float], field_name: str) -> Records:
    """Run-length encode each grid row of `predictions` as rectangles."""
    column_count = len(x_edges) - 1
    rectangles = []
    for row_index in range(len(y_edges) - 1):
        row_predictions = predictions[row_index * column_count : (row_index + 1) * column_count]
        start_index = 0
        for prediction, run in groupby(row_predictions):
            stop_index = start_index + len(list(run))
            rectangles.append(
                {
                    "x": x_edges[start_index],
                    "x2": x_edges[stop_index],
                    "y": y_edges[row_index],
                    "y2": y_edges[row_index + 1],
                    field_name: prediction,
                }
            )
            start_index = stop_index
    return rectangles
