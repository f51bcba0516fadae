"""Charts of fitted estimators, drawn by the same code as those of the table models."""

import os
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.labels import count_cluster_sizes
from nearkin.engine.kmeans.geometry import GEOMETRIES
from nearkin.engine.kmeans.matrices import take_dense_rows
from nearkin.engine.predict.classification import INCONCLUSIVE
from nearkin.engine.predict.confusion import MAX_CONFUSION_CLASSES, compute_confusion_matrix
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.classifier import KNeighborsClassifier
from nearkin.estimators.inputs import read_data, require_fitted
from nearkin.estimators.kmeans import KMeans
from nearkin.estimators.shapes import ShapeClustering
from nearkin.estimators.supervised import SupervisedBase
from nearkin.report.cluster_data import build_cluster_plot_data
from nearkin.report.plot_data import PlotData
from nearkin.report.prediction_data import build_prediction_plot_data, sample_prediction_pairs
from nearkin.report.projection import build_plot_data, fit_projection, sample_plot_rows
from nearkin.table.columns import Column
from nearkin.table.profiles import compute_profiles

_MAX_SAMPLE_CELLS = 2**25  # the sample is dense: 256 MB of float64
_MIN_SAMPLE_ROWS = 10  # empirical; applies however many features there are
_MAX_PROFILE_FEATURES = 200  # empirical; bounds the cost of the profiles of wide data


def plot(
    estimator: Any, X: Any, y: Any = None, *, chart: str | None = None, path: str | os.PathLike[str] | None = None
) -> Any:
    """Draw a chart of a fitted estimator.

    Parameters
    ----------
    estimator : estimator
        A fitted nearkin clusterer or neighbor estimator. A table model has its own `plot` method.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples to draw. Large data is subsampled, and more than two features are projected to two dimensions.
    y : array-like of shape (n_samples,), default=None
        For a classifier or regressor, the true targets, which color the samples. If None, the training targets are
        used if `X` is the training data, and the predictions otherwise.
    chart : str, default=None
        The chart to draw: "before", "after", "sizes", "profile", "k" or "steps" for a clusterer, and "rows",
        "confusion", "fit" or "k" for a classifier or regressor. If None, the main scatter plot is drawn.
    path : str or path-like, default=None
        A file with the extension .png, .svg or .pdf, to which the chart is also written.

    Returns
    -------
    chart : Altair chart
        The chart, which a notebook displays.

    Examples
    --------
    >>> from pathlib import Path
    >>> import nearkin
    >>> X = [[1, 0], [1, 2], [1, 4], [10, 0], [10, 2]]
    >>> model = nearkin.KMeans(n_clusters=2, random_state=0).fit(X)
    >>> chart = nearkin.plot(model, X, path="clusters.svg")
    >>> Path("clusters.svg").exists()
    True
    """
    from nearkin.report.gallery import create_chart, save_picture  # imports Altair, which is slow

    if not isinstance(estimator, KMeans | ShapeClustering | NeighborsBase):
        raise TypeError(
            f"estimator must be a nearkin clusterer or neighbor estimator, not {type(estimator).__name__}. "
            "A table model has its own plot()."
        )
    require_fitted(estimator)
    data = read_data(estimator, X, reset=False)
    default_names = [f"x{index}" for index in range(data.shape[1])]
    feature_names = list(getattr(estimator, "feature_names_in_", default_names))
    if isinstance(estimator, SupervisedBase):
        plot_data = _describe_predictions(estimator, data, y, feature_names)
    elif isinstance(estimator, NeighborsBase):
        plot_data = _describe_samples(data, feature_names)
    else:
        plot_data = _describe_clusters(estimator, data, estimator.predict(X), feature_names)
    altair_chart = create_chart(plot_data, chart)
    if path is not None:
        save_picture(altair_chart, path)
    return altair_chart


def _sample_points(data: Any, groups: Array) -> tuple[Array, Array, list[str]]:
    """Return the indices, dense values and tooltips of a sample of `data` that includes all `groups`."""
    max_row_count = max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // data.shape[1])
    sample_indices = sample_plot_rows(groups)[:max_row_count]
    tooltips = [f"row {index}" for index in sample_indices]
    return sample_indices, take_dense_rows(data, sample_indices), tooltips


def _describe_samples(data: Any, feature_names: list[str]) -> PlotData:
    """Return the plot data of unlabeled samples."""
    row_count = data.shape[0]
    _, points, tooltips = _sample_points(data, np.zeros(row_count, int))
    return build_plot_data(fit_projection(points, feature_names), points, row_count, tooltips)


def _describe_clusters(estimator: Any, data: Any, labels: Array, feature_names: list[str]) -> PlotData:
    """Return the plot data of a clusterer that assigns `labels` to `data`."""
    sample_indices, points, tooltips = _sample_points(data, labels)
    sample_labels = labels[sample_indices]
    if isinstance(estimator, KMeans):
        geometry = GEOMETRIES[estimator.metric]
        centers = estimator.cluster_centers_
        search = "auto"
    else:
        geometry = GEOMETRIES["euclidean"]
        centers = np.zeros((estimator.labels_.max() + 1, data.shape[1]))  # placeholders: a graph cut has no centers
        search = "shapes"

    features_by_variance = np.argsort(-points.var(axis=0))
    profile_features = np.sort(features_by_variance[:_MAX_PROFILE_FEATURES])
    profile_names = [feature_names[index] for index in profile_features]
    columns = [Column(name, "number") for name in profile_names]
    profiles = compute_profiles(columns, list(points.T[profile_features]), sample_labels, len(centers))
    summary = {
        "rows": len(labels),
        "columns": profile_names,
        "sizes": count_cluster_sizes(labels, len(centers)).tolist(),
        "outliers": int((labels < 0).sum()),
        "centers": [profile["typical"] for profile in profiles],
        "contrasts": [profile["contrasts"] for profile in profiles],
        "k_scores": [{"k": k} | scores for k, scores in getattr(estimator, "k_scores_", {}).items()],
        "search": search,
        "seed": 0,
    }
    points = geometry.normalize_centers(points)
    projection = fit_projection(points, feature_names)
    dataset = create_dataset(points, None, geometry)
    return build_cluster_plot_data(projection, dataset, sample_labels, tooltips, centers, summary)


def _describe_predictions(estimator: Any, data: Any, y: Any, feature_names: list[str]) -> PlotData:
    """Return the plot data of a classifier or regressor. Its training data is predicted by leave-one-out."""
    predictor = estimator._predictor
    k = estimator.n_neighbors_
    row_count = data.shape[0]
    is_classifier = isinstance(estimator, KNeighborsClassifier)
    if predictor.targets.shape[1] > 1 or (y is not None and len(y) != row_count):
        raise ValueError("plot needs an estimator with one output, and one value of y for each row of X.")

    training_data = predictor.index.data
    is_leave_one_out = training_data.shape == data.shape and k < row_count and not (training_data != data).sum()
    predictions = predictor.predict(None if is_leave_one_out else data, k, estimator.weights)
    y_pred = predictions[0].winners if is_classifier else predictions[:, 0]
    if y is not None:
        y_true = _encode_targets(estimator, y)
    elif is_leave_one_out:
        y_true = predictor.targets[:, 0]
    else:
        y_true = None

    class_names = list(map(str, estimator.classes_)) if is_classifier else []
    summary = {
        "k": k,
        "classes": class_names,
        "rows": row_count,
        "target": "prediction" if y_true is None else "y",
        "k_scores": [
            {"k": candidate, "score": score} for candidate, score in getattr(estimator, "k_scores_", {}).items()
        ],
    }
    if y_true is not None and 0 < len(class_names) <= MAX_CONFUSION_CLASSES:
        is_tied = predictions[0].is_tied & (estimator.ties == INCONCLUSIVE)
        outcomes = np.where(is_tied, len(class_names), y_pred)
        summary["confusion"] = compute_confusion_matrix(y_true, outcomes, len(class_names))

    color_values = y_pred if y_true is None else y_true
    groups = color_values if is_classifier else np.zeros(row_count, int)
    sample_indices, points, tooltips = _sample_points(data, groups)
    projection = fit_projection(points, feature_names)
    plot_data = build_prediction_plot_data(
        projection, points, color_values[sample_indices], tooltips, predictor, estimator.weights, summary
    )
    plot_data.pairs = [] if y_true is None or is_classifier else sample_prediction_pairs(y_true, y_pred)
    return plot_data


def _encode_targets(estimator: Any, y: Any) -> Array:
    """Return `y` as class indices for a classifier, and as float64 for a regressor."""
    if not isinstance(estimator, KNeighborsClassifier):
        return np.ravel(y).astype(np.float64)
    if not np.isin(y, estimator.classes_).all():
        raise ValueError("y contains a class that is not in estimator.classes_.")
    return np.searchsorted(estimator.classes_, np.ravel(y))
