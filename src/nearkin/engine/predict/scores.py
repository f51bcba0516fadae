"""Scores of out-of-sample predictions, and their confidence intervals."""

import math

import numpy as np

from nearkin._typing import Array

_NORMAL_QUANTILE = 1.959964  # for 95% confidence
_MIN_PROBABILITY = 1e-15  # keeps the log loss of a plain vote finite


def compute_log_loss(probabilities: Array, y_true: Array) -> float:
    return float(-np.log(np.maximum(probabilities[np.arange(len(y_true)), y_true], _MIN_PROBABILITY)).mean())


def compute_auc(probabilities: Array, y_true: Array) -> float | None:
    """Return the area under the ROC curve of each class against the rest, averaged; None if only one class occurs."""
    classes = np.unique(y_true)
    if len(classes) < 2:
        return None
    areas = []
    for class_index in classes:
        is_member = y_true == class_index
        scores = probabilities[is_member, class_index]
        other_scores = np.sort(probabilities[~is_member, class_index])
        doubled_wins = np.searchsorted(other_scores, scores, "left") + np.searchsorted(other_scores, scores, "right")
        areas.append(doubled_wins.mean() / (2 * len(other_scores)))
    return float(np.mean(areas))


def compute_accuracy_interval(is_correct: Array, groups: Array) -> list[float]:
    """Return Wilson's 95% interval, for the number of independent rows that would give the same variance."""
    accuracy = float(is_correct.mean())
    variance = accuracy * (1 - accuracy)
    mean_variance = _estimate_mean_variance(is_correct, groups)
    row_count = min(len(is_correct), variance / mean_variance) if mean_variance else len(np.unique(groups))
    pseudocount = _NORMAL_QUANTILE**2
    center = (accuracy * row_count + pseudocount / 2) / (row_count + pseudocount)
    radius = _NORMAL_QUANTILE * math.sqrt(row_count * variance + pseudocount / 4) / (row_count + pseudocount)
    return [max(min(center - radius, accuracy), 0.0), min(max(center + radius, accuracy), 1.0)]


def compute_rmse_interval(residuals: Array, groups: Array) -> list[float]:
    """Return a 95% interval that is symmetric in the logarithm of the error."""
    squares = np.square(residuals)
    mean_square = float(squares.mean())
    if not mean_square:
        return [0.0, 0.0]
    factor = math.exp(_NORMAL_QUANTILE * math.sqrt(_estimate_mean_variance(squares / mean_square, groups)) / 2)
    return [math.sqrt(mean_square) / factor, math.sqrt(mean_square) * factor]


def _estimate_mean_variance(values: Array, groups: Array) -> float:
    """Return the variance of the mean of `values`, which may be correlated within `groups`."""
    deviations = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    return float(np.square(deviations).sum() * len(deviations) / max(len(deviations) - 1, 1) / len(values) ** 2)
