"""Labeling rows by fitted centers. An outlier has the label -1."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.matrices import compute_center_distances, take_dense_rows
from nearkin.kernels.data.hashing import group_duplicate_rows

OUTLIER_LABEL = np.int32(-1)
_MAX_ROWS_WITHOUT_DEDUPLICATION = 1000  # empirical

_compiled_keys: set[tuple[type, bool]] = set()


def compile_single_row_kernels(geometry: Geometry, data: Any) -> None:
    """Compile or load, once per process, the kernels that label and measure one row of dense or sparse `data`."""
    key = (type(geometry), isinstance(data, np.ndarray))
    if key not in _compiled_keys:
        center = take_dense_rows(data, np.zeros(1, np.intp))
        create_dataset(data[:1], None, geometry, multi_pass=False).predict_labels(center)
        compute_center_distances(geometry, data[:1], center)
        _compiled_keys.add(key)


def label_rows(dataset: KMeansDataset, centers: Array, cutoffs: Array | None) -> Array:
    """Return the index of each row's nearest center, or -1 if the row's loss exceeds that center's cutoff."""
    if dataset.row_count > _MAX_ROWS_WITHOUT_DEDUPLICATION:
        labels = _label_by_distinct_centers(dataset, centers)
    else:
        labels = dataset.predict_labels(centers)
    if cutoffs is None:
        return labels
    return np.where(dataset.compute_losses() <= cutoffs[labels], labels, OUTLIER_LABEL)


def _label_by_distinct_centers(dataset: KMeansDataset, centers: Array) -> Array:
    """Skip duplicate centers, whose ties would send every row to exact reranking."""
    _, distinct_indices = group_duplicate_rows(centers)
    if len(distinct_indices) == len(centers):
        return dataset.predict_labels(centers)
    return distinct_indices.astype(np.int32)[dataset.predict_labels(centers[distinct_indices])]


def count_cluster_sizes(labels: Array, k: int) -> Array:
    """Return the row count of each of `k` clusters. Outliers are not counted."""
    return np.bincount(labels + 1, minlength=k + 1)[1:]
