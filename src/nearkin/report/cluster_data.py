"""The plot data of a clustering."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.driver import trace_lloyd
from nearkin.engine.kmeans.params import DEFAULT_PARAMS
from nearkin.report.plot_data import OUTLIER_LABEL, PlotData, Records
from nearkin.report.projection import Projection, build_plot_data, build_point_records, build_score_curves
from nearkin.sections import format_value

# Empirical limits, which keep the charts legible and the page small.
_MAX_TRACED_POINTS = 800
_MAX_TRACED_CLUSTERS = _MAX_TRACED_POINTS // 4
_MAX_TRACED_ITERATIONS = 99
_MAX_PROFILE_COLUMNS = 16
_MAX_PROFILE_CLUSTERS = 60

_SCORE_TITLES = {"score": "Sharpness of the elbow", "error": "Error", "silhouette": "Silhouette"}


def build_cluster_plot_data(
    projection: Projection,
    sample: KMeansDataset,
    labels: Array,
    tooltips: Sequence[str],
    centers: Array,
    summary: dict[str, Any],
) -> PlotData:
    """Return the plot data of a clustering.

    `labels` and `tooltips` have an entry for each row of `sample`. `summary` has the keys of a table model's summary.
    """
    cluster_count = len(centers)
    cluster_names = [str(label) for label in range(cluster_count)]
    point_groups = [str(label) if label >= 0 else OUTLIER_LABEL for label in labels.tolist()]
    tooltips = [_append_cluster(tooltip, group) for tooltip, group in zip(tooltips, point_groups, strict=True)]

    plot_data = build_plot_data(projection, sample.data, summary["rows"], tooltips, group=point_groups)
    plot_data.legend_title = "Cluster"
    plot_data.group_names = cluster_names
    plot_data.k = cluster_count
    plot_data.k_scores = build_score_curves(summary.get("k_scores", []), _SCORE_TITLES)
    plot_data.sizes = _build_size_records(cluster_names, summary)
    if cluster_count > 1:
        plot_data.profile = _build_profile_records(cluster_names, summary)

    is_kmeans = summary["search"] != "shapes"
    if is_kmeans:
        plot_data.centers = build_point_records(projection.transform(centers), group=cluster_names)
        if 1 < cluster_count <= _MAX_TRACED_CLUSTERS:
            _add_lloyd_trace(plot_data, projection, sample, summary["seed"])
    return plot_data


def _append_cluster(tooltip: str, group: str) -> str:
    if group == OUTLIER_LABEL:
        return f"{tooltip}\n{OUTLIER_LABEL}"
    return f"{tooltip}\ncluster {group}"


def _build_size_records(cluster_names: list[str], summary: dict[str, Any]) -> Records:
    records = [{"group": name, "rows": size} for name, size in zip(cluster_names, summary["sizes"], strict=True)]
    if summary["outliers"]:
        records.append({"group": OUTLIER_LABEL, "rows": summary["outliers"]})
    return records


def _build_profile_records(cluster_names: list[str], summary: dict[str, Any]) -> Records:
    """Return each cluster's typical value and contrast, for the columns that best separate the clusters."""
    contrasts = np.array(summary["contrasts"], float)
    cluster_weights = np.sqrt(np.array(summary["sizes"], float))
    column_indices = np.argsort(-cluster_weights @ abs(contrasts), kind="stable")[:_MAX_PROFILE_COLUMNS]

    records = []
    for column_index in column_indices:
        column_name = summary["columns"][column_index]
        for cluster_index, cluster_name in enumerate(cluster_names[:_MAX_PROFILE_CLUSTERS]):
            typical_value = _format_typical_value(summary["centers"][cluster_index][column_index])
            records.append(
                {
                    "group": cluster_name,
                    "column": column_name,
                    "contrast": round(contrasts[cluster_index, column_index], 2),
                    "typical": typical_value,
                    "tip": f"cluster {cluster_name}\n{column_name}: {typical_value}",
                }
            )
    return records


def _format_typical_value(value: Any) -> str:
    """Format `value`, with four significant digits if it is a float."""
    if isinstance(value, float):
        value = float(f"{value:.4g}")
    return format_value(value)


def _add_lloyd_trace(plot_data: PlotData, projection: Projection, sample: KMeansDataset, seed: int) -> None:
    """Run Lloyd's algorithm on the first rows of `sample`, and record each epoch in `plot_data`."""
    data = sample.data[:_MAX_TRACED_POINTS]
    dataset = create_dataset(data, None, sample.geometry)
    cluster_count = min(plot_data.k, len(data))
    params = DEFAULT_PARAMS._replace(init="random", max_iter=_MAX_TRACED_ITERATIONS)
    epochs = trace_lloyd(dataset, cluster_count, params, np.random.default_rng(seed))

    labels_by_epoch = []
    for epoch_number, (centers, statistics) in enumerate(epochs, 1):
        # Copy the labels, since the dataset may reuse their buffer.
        labels_by_epoch.append(dataset.predict_labels(dataset.geometry.normalize_centers(centers)).copy())
        plot_data.epochs.append({"epoch": epoch_number, "error": float(statistics.cluster_inertia.sum())})
        plot_data.center_paths += build_point_records(
            projection.transform(centers),
            epoch=[epoch_number] * len(centers),
            group=plot_data.group_names[: len(centers)],
        )
    labels_by_point = np.column_stack(labels_by_epoch).tolist()
    plot_data.traced_points = build_point_records(projection.transform(data), groups=labels_by_point)
