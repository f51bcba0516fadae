"""Small sets of weighted points that represent a dataset, on which an expensive search is affordable."""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.kmeans.datasets.protocols import SamplingDataset
from nearkin.engine.kmeans.optimize.effort import AVERAGING_ROWS_PER_POINT, SEEDING_ROWS_PER_POINT
from nearkin.engine.kmeans.optimize.minibatch import MiniBatchState, create_seeded_state
from nearkin.engine.kmeans.optimize.sampling import BatchSampler
from nearkin.engine.kmeans.seeding import draw_batched_seeds, seed_dataset
from nearkin.kernels.data.hashing import group_duplicate_rows, hash_rows

_AVERAGING_STEP_COUNT = 2
_MIN_NOISY_COLUMN_COUNT = 16  # in fewer, a hundred seeds explain too much of any data for shrinking to help
_WEIGHT_DECAY = 0.5  # the first batch is assigned to raw seeds, so it counts for less


class Coreset(NamedTuple):
    points: Array  # already embedded, so solvers use Euclidean distances
    weights: Array


def merge_duplicate_rows(dataset: SamplingDataset) -> Coreset:
    """Return the distinct rows of positive weight, with their total weights.

    They are ordered by hash, so the input order has no effect, and a weight of 2 is equivalent to a duplicate.
    """
    indices = np.arange(dataset.row_count) if dataset.weights is None else np.flatnonzero(dataset.weights)
    points = as_kernel_array(dataset.geometry.normalize_centers(dataset.take_rows(indices)))
    group_indices, distinct_indices = group_duplicate_rows(points)
    sample_weights = None if dataset.weights is None else dataset.weights[indices]
    group_weights = np.bincount(group_indices, sample_weights).astype(np.float64)
    order = np.argsort(hash_rows(points)[distinct_indices], kind="stable")
    return Coreset(points[distinct_indices[order]], group_weights[order])


def build_micro_clusters(sampler: BatchSampler, point_count: int, rng: np.random.Generator) -> Coreset:
    """Return the means of about `point_count` small clusters, which have far less variance than as many rows."""
    batch_size = AVERAGING_ROWS_PER_POINT * point_count // _AVERAGING_STEP_COUNT
    sampler.prepare_batches(batch_size)
    sample = sampler.draw_batch(SEEDING_ROWS_PER_POINT * point_count)
    seeds = seed_dataset(draw_batched_seeds, sample, point_count, rng)
    _, distinct_indices = group_duplicate_rows(seeds)
    if sample.column_count < _MIN_NOISY_COLUMN_COUNT:
        state = MiniBatchState(sample.geometry, seeds[distinct_indices])
    else:
        state = create_seeded_state(seeds[distinct_indices], sampler, SEEDING_ROWS_PER_POINT * point_count)
    for _ in range(_AVERAGING_STEP_COUNT):
        state.update_centers(sampler.draw_batch(batch_size), _WEIGHT_DECAY)
    has_weight = state.cluster_weights > 0
    return Coreset(state.means[has_weight], state.cluster_weights[has_weight])
