"""Sensitivity sampling (Bachem, Lucic and Krause, 2017): drawing rows by how much they can add to the inertia.

Under a rough solution, a row matters through its weighted loss, and through its fraction of its cluster's weight. A
drawn row's weight is divided by its probability, so that a sample's inertia is unbiased for any centers.
"""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.derived import compute_point_losses, get_sample_weights
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.sampling import BatchSampler
from nearkin.engine.kmeans.seeding import draw_batched_seeds, seed_dataset
from nearkin.kernels.data.hashing import group_duplicate_rows

# A uniform sample must be mean(x**2) / mean(x)**2 times as large as one in proportion to x, for the same accuracy. For
# the losses of a normal distribution that ratio is at most 3, and the limit leaves room for sampling error.
_MAX_UNIFORM_MOMENT_RATIO = 4
_MAX_ROW_INERTIA_FRACTION = 1 / 4  # of an average cluster's; a row with less gains too little from a center of its own
_MEDIAN_SAMPLE_SIZE = 63


def create_sensitivity_sampler(dataset: KMeansDataset, k: int, rng: np.random.Generator) -> BatchSampler:
    """Return a sampler of `dataset` for `k` clusters. It is uniform if that is nearly as accurate.

    A pass with one center finds the far rows, so that the seeds cover them. A pass with `k` seeds then finds the rows
    that are far only at that scale, and the small clusters.
    """
    sample_size = effort.choose_seeding_sample_size(k)
    sampler, losses = _create_lightweight_sampler(dataset, rng)
    seeds = _draw_seeds(sampler, k, rng)
    if sampler.is_uniform:
        sample = sampler.draw_batch(sample_size)
        sample.predict_labels(seeds)
        sample_losses = sample.compute_losses()
        mean_cluster_inertia = sample_losses.mean() * dataset.row_count / k
        if _suits_uniform_sample(sample_losses) and losses.max() <= _MAX_ROW_INERTIA_FRACTION * mean_cluster_inertia:
            return sampler
    labels = dataset.predict_labels(seeds)
    losses = dataset.compute_losses()
    if sampler.is_uniform and _suits_uniform_sample(losses):
        return sampler
    cluster_weights = np.bincount(labels, dataset.weights)
    return BatchSampler(dataset, rng, compute_sensitivities(losses, labels, cluster_weights, dataset.weights))


def draw_rough_centers(dataset: KMeansDataset, k: int, rng: np.random.Generator) -> Array:
    """Return about `k` distinct seeds that cover the far rows of `dataset`."""
    return _draw_seeds(_create_lightweight_sampler(dataset, rng)[0], k, rng)


def compute_sensitivities(losses: Array, labels: Array, cluster_weights: Array, weights: Array | None) -> list[Array]:
    """Return each row's weighted loss, and its fraction of its cluster's weight."""
    cluster_fractions = (1 / np.where(cluster_weights > 0, cluster_weights, np.inf))[labels]
    return [losses, cluster_fractions] if weights is None else [losses * weights, cluster_fractions * weights]


def _create_lightweight_sampler(dataset: KMeansDataset, rng: np.random.Generator) -> tuple[BatchSampler, Array]:
    """Return a sampler by the sensitivities under a single center, and each row's loss to it."""
    sampler = BatchSampler(dataset, rng)
    sample_indices = np.linspace(0, dataset.row_count - 1, _MEDIAN_SAMPLE_SIZE).astype(np.intp)
    points = dataset.geometry.normalize_centers(dataset.take_rows(sample_indices))
    median = np.sort(points, axis=0)[[_MEDIAN_SAMPLE_SIZE // 2]]  # a mean would follow the far rows
    losses = compute_point_losses(dataset, dataset.geometry.normalize_centers(median))
    if dataset.weights is not None or not _suits_uniform_sample(losses):
        weights = get_sample_weights(dataset)
        sampler = BatchSampler(dataset, rng, [losses * weights, weights])
    return sampler, losses


def _draw_seeds(sampler: BatchSampler, k: int, rng: np.random.Generator) -> Array:
    seeds = seed_dataset(draw_batched_seeds, sampler.draw_batch(effort.choose_seeding_sample_size(k)), k, rng)
    return seeds[group_duplicate_rows(seeds)[1]]


def _suits_uniform_sample(losses: Array) -> bool:
    return np.einsum("i,i->", losses, losses) * len(losses) <= _MAX_UNIFORM_MOMENT_RATIO * losses.sum() ** 2
