"""Datasets that are derived from another: with other weights or options, fewer columns, or a batch of its rows."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array, is_kernel_array
from nearkin.engine.data.quantization import QuantizerSequence
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset, SamplingDataset
from nearkin.engine.kmeans.matrices import compute_assigned_losses, compute_center_distances
from nearkin.engine.runtime.costs import estimate_row_gather_cycles
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.kernels.data.values import gather_rows


def get_sample_weights(dataset: SamplingDataset) -> Array:
    """Return the weights of `dataset`, or ones if it has none."""
    return np.ones(dataset.row_count) if dataset.weights is None else dataset.weights


def compute_total_weight(dataset: SamplingDataset) -> float:
    return dataset.row_count if dataset.weights is None else dataset.weights.sum()


def compute_point_losses(dataset: KMeansDataset, point: Array) -> Array:
    """Return each row's loss to `point`, a center of shape (1, column_count)."""
    if not dataset.is_sparse:
        return compute_assigned_losses(dataset.geometry, dataset.data, point, np.zeros(dataset.row_count, np.int32))
    distances = compute_center_distances(dataset.geometry, dataset.data, point)
    return dataset.geometry.distances_to_losses(distances[:, 0])


def mask_rows(dataset: KMeansDataset, keep_mask: Array) -> KMeansDataset:
    """Return a dataset of the same rows, with zero weight where `keep_mask` is False."""
    return create_dataset(dataset.data, get_sample_weights(dataset) * keep_mask, dataset.geometry)


def create_margin_dataset(dataset: KMeansDataset) -> KMeansDataset:
    """Return a dataset of the same rows that supports `estimate_margins`."""
    return create_dataset(dataset.data, dataset.weights, dataset.geometry, with_margins=True)


def project_columns(dataset: KMeansDataset, column_count: int, rng: np.random.Generator) -> KMeansDataset:
    """Sum the columns into `column_count` buckets with random signs, which keeps squared distances in expectation."""
    from scipy.sparse import csr_array  # SciPy is slow to import

    buckets = rng.permutation(dataset.column_count) % column_count
    signs = rng.choice([-1.0, 1.0], dataset.column_count)
    data = dataset.data @ csr_array((signs, (np.arange(dataset.column_count), buckets)))
    if not isinstance(data, np.ndarray):
        data = data.toarray()
    return create_dataset(data, dataset.weights, dataset.geometry, multi_pass=False)


class BatchLoader:
    """Creates datasets of selected rows. They share one buffer, so each is valid until the next is loaded."""

    def __init__(self, dataset: KMeansDataset) -> None:
        self._data = dataset.data
        self._geometry = dataset.geometry
        self._quantizers = QuantizerSequence(dataset.geometry.metric, dataset.data)
        self._buffer = np.empty(0)

    def load_batch(self, indices: Array, weights: Array | None) -> KMeansDataset:
        """Return the rows at `indices`, with `weights`, as a dataset that supports `estimate_margins`."""
        data = self._gather_rows(indices)
        return create_dataset(
            data, weights, self._geometry, multi_pass=False, with_margins=True, quantizers=self._quantizers
        )

    def _gather_rows(self, indices: Array) -> Any:
        data = self._data
        if not isinstance(data, np.ndarray) or not is_kernel_array(data):
            return data[indices]
        if len(self._buffer) < len(indices):  # the page faults of a new array cost more than the copy
            self._buffer = np.empty((len(indices), data.shape[1]), data.dtype)
        batch = self._buffer[: len(indices)]
        data = as_kernel_array(data)
        map_row_blocks(
            lambda block: gather_rows(data, indices[block], batch[block]),
            len(indices),
            estimate_row_gather_cycles(data.shape[1]),
        )
        return batch
