"""A dataset that computes all exact distances in every assignment."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.in_memory import InMemoryDataset
from nearkin.engine.kmeans.datasets.protocols import ClusterStatistics
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.matrices import compute_center_distances


class SmallDataset(InMemoryDataset):
    """A `KMeansDataset` for data that `is_tiny`. It stores a label and two losses for each row."""

    def __init__(self, data: Any, weights: Array | None, geometry: Geometry) -> None:
        self.data = data
        self.weights = weights
        self.geometry = geometry
        self._sample_weights = np.ones(data.shape[0]) if weights is None else weights
        self._losses = np.empty((data.shape[0], 2))  # to the nearest and the second nearest center
        self.reset_labels()

    def reset_labels(self) -> None:
        self._labels = np.full(self.data.shape[0], -1, np.int32)

    def reset_sums(self) -> None:
        """Do nothing: no sums are kept between assignments."""

    def predict_labels(self, centers: Array) -> Array:
        self._labels, self._losses = self._find_nearest_centers(self.data, centers)
        return self._labels

    def _find_nearest_centers(self, data: Any, centers: Array) -> tuple[Array, Array]:
        """Return the labels of `data`, and the losses to the nearest and the second nearest center."""
        distances = compute_center_distances(self.geometry, data, centers)
        second_rank = min(1, len(centers) - 1)
        nearest_distances = np.partition(distances, second_rank, axis=1)[:, [0, second_rank]]
        return distances.argmin(axis=1).astype(np.int32), self.geometry.distances_to_losses(nearest_distances)

    def assign_rows(self, centers: Array) -> ClusterStatistics:
        k = len(centers)
        previous_labels = self._labels
        labels = self.predict_labels(centers)
        cluster_weights = np.bincount(labels, self._sample_weights, k)
        cluster_inertia = np.bincount(labels, self._sample_weights * self._losses[:, 0], k)
        means = centers.copy()
        # A center with zero inertia already equals its mean exactly.
        self._update_means(means, cluster_weights, cluster_inertia > 0)
        moved_count = int(np.count_nonzero(labels != previous_labels))
        return ClusterStatistics(means, cluster_weights, np.bincount(labels, minlength=k), cluster_inertia, moved_count)

    def _update_means(self, means: Array, cluster_weights: Array, cluster_mask: Array) -> None:
        """Overwrite `means[cluster_mask]`. Summing differences from one member avoids cancellation."""
        indices = np.flatnonzero(cluster_mask[self._labels] & (self._sample_weights > 0))
        points = self.geometry.normalize_centers(self.data[indices].astype(np.float64))
        labels = self._labels[indices]
        means[labels] = points
        weight_fractions = self._sample_weights[indices] / cluster_weights[labels]
        offsets = np.zeros_like(means)
        np.add.at(offsets, labels, (points - means[labels]) * weight_fractions[:, None])
        means += offsets

    def permute_clusters(self, order: Array) -> None:
        self._labels = np.argsort(order).astype(np.int32)[self._labels]

    def get_labels(self) -> Array:
        return self._labels

    def compute_losses(self) -> Array:
        return self._losses[:, 0].copy()

    def estimate_losses(self) -> Array:
        return self.compute_losses()

    def estimate_margins(self) -> Array:
        return self._losses[:, 1] - self._losses[:, 0]
