"""Representative batches of a dataset."""

from collections.abc import Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.strides import find_coprime_stride
from nearkin.engine.kmeans.datasets.derived import BatchLoader
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset

_MAX_POPULATION_SIZE_RATIO = 4  # all of its certain rows are in every batch, and could outnumber a smaller one
_STRIDE_JITTER = 0.01  # in units of the square root of the slot count; empirical


def find_threshold(scores: Array, sample_size: float, multiplicities: Array | None = None) -> float:
    """Return the threshold at which `cap_probabilities` sum to `sample_size`, or 0 if too few `scores` are positive.

    Capping the highest scores before normalizing keeps a few extreme rows from taking the whole sample. Each score
    stands for its entry of `multiplicities`, which is at least 1.
    """
    weighted_scores = scores if multiplicities is None else scores * multiplicities
    threshold = weighted_scores.sum() / sample_size
    if scores.max() <= threshold:
        return threshold
    top_count = min(int(sample_size) + 1, len(scores))
    indices = np.argpartition(scores, -top_count)
    top_indices = indices[-top_count:][np.argsort(scores[indices[-top_count:]])]
    # For each of the top scores, in ascending order: the threshold that results if only higher ones are capped.
    uncapped_totals = weighted_scores[indices[:-top_count]].sum() + weighted_scores[top_indices].cumsum()
    top_multiplicities = np.ones(top_count) if multiplicities is None else multiplicities[top_indices]
    remaining_sizes = sample_size - (top_multiplicities.sum() - top_multiplicities.cumsum())
    (uncapped_indices,) = np.nonzero((remaining_sizes > 0) & (scores[top_indices] * remaining_sizes <= uncapped_totals))
    return (
        uncapped_totals[uncapped_indices[-1]] / remaining_sizes[uncapped_indices[-1]] if len(uncapped_indices) else 0.0
    )


def cap_probabilities(scores: Array, threshold: float) -> Array:
    """Return `scores / threshold`, at most 1. With a threshold of 0, every positive score gives 1."""
    if not threshold:
        return np.sign(scores)
    probabilities = np.minimum(scores, threshold)
    probabilities /= threshold
    return probabilities


class _Population(NamedTuple):
    """What batches are drawn from. A row has slots in proportion to its importance, and at least one."""

    batch_size: int  # that it was created for
    slot_rows: Array | None  # None stands for one slot for each row
    slot_count: int
    row_slot_counts: Array | None  # 1 for a certain row
    certain_rows: Array  # these have no slot, and are in every batch
    stride: int


class BatchSampler:
    """Draws rows of positive weight, with weights that make a batch's inertia unbiased up to a constant factor.

    Slots are visited without replacement, at a stride near the golden section of their count, so that a batch is spread
    evenly even over sorted rows.

    Parameters
    ----------
    importances : sequence of ndarray of shape (row_count,), optional
        Each directs an equal part of a batch: rows above its average are drawn more often, in proportion. By default,
        the rows' weights.

    Attributes
    ----------
    population_size : int
        The number of rows of positive weight.
    is_uniform : bool
        Whether all rows are drawn equally often.
    """

    def __init__(self, dataset: KMeansDataset, rng: np.random.Generator, importances: Sequence[Array] = ()) -> None:
        self._weights = weights = dataset.weights
        self._importances = importances or ([] if weights is None else [weights])
        self._loader = BatchLoader(dataset)
        self._population: _Population | None = None
        self.population_size = dataset.row_count if weights is None else int(np.count_nonzero(weights))
        self.is_uniform = not self._importances
        self._jitter = rng.uniform(-_STRIDE_JITTER, _STRIDE_JITTER)
        self._offset = int(rng.integers(self.population_size))

    def _create_population(self, batch_size: int) -> _Population:
        weights = self._weights
        slot_rows = slot_counts = None
        slot_count = self.population_size
        certain_rows = np.empty(0, np.intp)
        if batch_size == self.population_size or not self._importances:
            if weights is not None and not weights.all():
                slot_rows = np.flatnonzero(weights)
        else:
            part_size = batch_size / len(self._importances)
            probabilities = reduce(
                iadd, (cap_probabilities(scores, find_threshold(scores, part_size)) for scores in self._importances)
            )
            certain_rows = np.flatnonzero(probabilities >= 1)
            probabilities *= self.population_size / batch_size
            slot_counts = np.maximum(probabilities, 1, out=probabilities).astype(np.intp)
            slot_counts[certain_rows] = 0
            if self.population_size < len(slot_counts):
                slot_counts[weights == 0] = 0
            slot_rows = np.repeat(np.arange(len(slot_counts), dtype=np.int32), slot_counts)
            slot_counts[certain_rows] = 1
            slot_count = len(slot_rows)
        stride = find_coprime_stride(slot_count, self._jitter / slot_count**0.5)
        return _Population(batch_size, slot_rows, slot_count, slot_counts, certain_rows, stride)

    def prepare_batches(self, batch_size: int) -> _Population:
        """Return a population for `batch_size`. Creating one reads all rows, so it also serves smaller batches."""
        batch_size = min(batch_size, self.population_size)
        if self._population is not None:
            prepared_size = self._population.batch_size
            has_all_rows = prepared_size == self.population_size  # then it ignores the importances
            min_size = prepared_size if has_all_rows else prepared_size / _MAX_POPULATION_SIZE_RATIO
            if min_size <= batch_size <= prepared_size:
                return self._population
        self._population = self._create_population(batch_size)
        return self._population

    def draw_batch(self, batch_size: int) -> KMeansDataset:
        """Return about `batch_size` rows, or all if they are fewer. The batch is valid until the next call."""
        batch_size = min(batch_size, self.population_size)
        _, slot_rows, slot_count, row_slot_counts, certain_rows, stride = self.prepare_batches(batch_size)
        drawn_count = min(slot_count, batch_size * slot_count // self.population_size)
        indices = (self._offset + stride * np.arange(drawn_count)) % slot_count
        self._offset = (self._offset + stride * drawn_count) % slot_count
        if slot_rows is not None:
            indices = np.concatenate([slot_rows[indices], certain_rows])
        weights = None if self._weights is None else self._weights[indices]
        if row_slot_counts is not None:
            weights = (1 if weights is None else weights) / row_slot_counts[indices]
            weights[drawn_count:] *= drawn_count / slot_count  # the probability of a slot
        return self._loader.load_batch(indices, weights)


def draw_sample(dataset: KMeansDataset, max_row_count: int, rng: np.random.Generator) -> KMeansDataset:
    """Return `dataset` itself if it has at most `max_row_count` rows, or else a batch of about that size."""
    if dataset.row_count <= max_row_count:
        return dataset
    return BatchSampler(dataset, rng).draw_batch(max_row_count)
