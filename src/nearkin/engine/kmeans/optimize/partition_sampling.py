"""Sampling partitioned rows in one pass: uniformly, by weight or by sensitivity.

Each row is drawn independently, with the probability min(1, importance / threshold). An earlier sample gives the
threshold for the intended size. It need not contain the extreme rows, since those count only once each.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.partitions import PartitionedArray, RowPartition
from nearkin.engine.data.validation import validate_array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.optimize.sampling import cap_probabilities, find_threshold
from nearkin.engine.kmeans.optimize.sensitivity import compute_sensitivities, draw_rough_centers

RowFunction = Callable[[Array, Array | None], Array]  # of rows and their weights


class RowSample(NamedTuple):
    data: Array
    weights: Array | None  # of the rows themselves
    probabilities: Array

    def create_dataset(self, geometry: Geometry, min_row_count: int) -> KMeansDataset:
        """Return the rows with unbiased weights, up to a constant factor. Too few are padded at weight 0."""
        weights = self.weights
        if self.probabilities.min() < self.probabilities.max():
            weights = (1 if weights is None else weights) / self.probabilities
        if len(self.data) >= min_row_count:
            return create_dataset(self.data, weights, geometry)
        padding = (0, min_row_count - len(self.data))
        weights = np.pad(np.ones(len(self.data)) if weights is None else weights, padding)
        return create_dataset(np.pad(self.data, (padding, (0, 0)), "edge"), weights, geometry)


def draw_weight_sample(partitions: PartitionedArray, sample_size: int, rng: np.random.Generator) -> RowSample:
    """Return about `sample_size` rows, drawn in proportion to their weights; or all rows, if they are no more."""
    fraction = min(1.0, sample_size / partitions.shape[0])
    sample = _draw_rows(partitions, partial(_get_equal_probabilities, fraction), rng)
    if sample.weights is None or fraction == 1:
        return sample
    return _draw_by_importance(partitions, _get_weight_importances, sample, sample_size, rng)


def draw_sensitivity_sample(
    partitions: PartitionedArray,
    weight_sample: RowSample,
    geometry: Geometry,
    k: int,
    sample_size: int,
    rng: np.random.Generator,
) -> RowSample:
    """Return up to about `sample_size` rows, drawn by their sensitivities under `k` seeds from `weight_sample`."""
    dataset = weight_sample.create_dataset(geometry, 1)
    centers = draw_rough_centers(dataset, k, rng)
    cluster_weights = np.bincount(dataset.predict_labels(centers), dataset.weights, len(centers))
    compute_importances = partial(_compute_sensitivities, geometry, centers, cluster_weights)
    return _draw_by_importance(partitions, compute_importances, weight_sample, sample_size, rng)


def _get_equal_probabilities(fraction: float, data: Array, weights: Array | None) -> Array:
    return np.full(len(data), fraction)


def _get_weight_importances(data: Array, weights: Array | None) -> Array:
    return np.array([weights])


def _compute_sensitivities(
    geometry: Geometry, centers: Array, cluster_weights: Array, data: Array, weights: Array | None
) -> Array:
    dataset = create_dataset(validate_array(data), weights, geometry, multi_pass=False)
    labels = dataset.predict_labels(centers)
    return np.array(compute_sensitivities(dataset.compute_losses(), labels, cluster_weights, weights))


def _draw_by_importance(
    partitions: PartitionedArray,
    compute_importances: RowFunction,
    earlier_sample: RowSample,
    sample_size: int,
    rng: np.random.Generator,
) -> RowSample:
    """Draw an equal part of `sample_size` by each row of what `compute_importances` returns."""
    importances = compute_importances(earlier_sample.data, earlier_sample.weights)
    part_size = sample_size / len(importances)
    thresholds = [find_threshold(scores, part_size, 1 / earlier_sample.probabilities) for scores in importances]
    return _draw_rows(partitions, partial(_compute_probabilities, compute_importances, thresholds), rng)


def _compute_probabilities(
    compute_importances: RowFunction, thresholds: list[float], data: Array, weights: Array | None
) -> Array:
    return np.minimum(np.sum(list(map(cap_probabilities, compute_importances(data, weights), thresholds)), 0), 1)


def _draw_rows(partitions: PartitionedArray, compute_probabilities: RowFunction, rng: np.random.Generator) -> RowSample:
    seed = int(rng.integers(2**62))
    map_reduce = partitions.prepare_partitions(_get_partition)
    return map_reduce(partial(_sample_partition, compute_probabilities, seed), _concatenate_samples)


def _get_partition(partition: RowPartition) -> RowPartition:
    """The identity, as a function that can be pickled."""
    return partition


def _sample_partition(compute_probabilities: RowFunction, seed: int, partition: RowPartition) -> RowSample:
    probabilities = compute_probabilities(partition.data, partition.weights)
    uniform_draws = np.random.default_rng([seed, partition.start_row]).random(len(probabilities))
    indices = np.flatnonzero(uniform_draws < probabilities)
    data = partition.data[indices]
    if not np.isfinite(data).all():
        validate_array(partition.data)  # raises with the row's index in the partition, not in the sample
    return RowSample(data, None if partition.weights is None else partition.weights[indices], probabilities[indices])


def _concatenate_samples(samples: list[RowSample]) -> RowSample:
    data, weights, probabilities = zip(*samples, strict=True)
    return RowSample(
        np.concatenate(data), None if weights[0] is None else np.concatenate(weights), np.concatenate(probabilities)
    )
