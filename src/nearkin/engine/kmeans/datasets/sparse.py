"""A dataset in a CSR matrix, which is never converted to a dense array."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import allocate_aligned, as_sparse_rows, round_up
from nearkin.engine.kmeans.datasets.small import SmallDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.runtime.costs import (
    estimate_center_transpose_cycles,
    estimate_sparse_assignment_cycles,
    estimate_sparse_mean_cycles,
)
from nearkin.engine.runtime.threads import map_row_blocks, run_tasks, split_range
from nearkin.kernels.kmeans.sparse import AMBIGUOUS_LABEL, assign_sparse, average_sparse, transpose_centers
from nearkin.kernels.search.sparse_scan import embed_sparse
from nearkin.thread_limits import get_thread_count

_CENTER_COUNT_MULTIPLE = 8  # `assign_sparse` reads whole vectors of centers
_MAX_TRANSPOSE_COLUMN_COUNT = 4096  # fixed, so that the squared norms do not depend on the thread count
_MAX_RERANK_DISTANCE_COUNT = 2**20  # limits the memory of one block of exact distances


class SparseDataset(SmallDataset):
    """Assigns by dot products, and computes exact distances only for the rows that rounding leaves ambiguous."""

    def __init__(self, data: Any, weights: Array | None, geometry: Geometry) -> None:
        super().__init__(data, weights, geometry)
        self._embeddings = as_sparse_rows(data)
        embedded_values, self._squared_norms = embed_sparse(geometry.metric, self._embeddings)
        if not geometry.has_identity_embedding:
            self._embeddings = self._embeddings._replace(values=embedded_values)

    def _transpose_centers(self, centers: Array) -> tuple[Array, Array]:
        """Return `centers.T`, padded with zeros, and the squared norms of the centers."""
        k, column_count = centers.shape
        transposed = allocate_aligned((column_count, round_up(k, _CENTER_COUNT_MULTIPLE)), np.float64)
        blocks = split_range(column_count, 1, _MAX_TRANSPOSE_COLUMN_COUNT)
        block_squares = np.zeros((len(blocks), k))

        def transpose_block(block_index: int) -> None:
            block = blocks[block_index]
            transposed[block, k:] = 0
            transpose_centers(centers, transposed, block_squares[block_index], block.start, block.stop)

        run_tasks(transpose_block, range(len(blocks)), get_thread_count(estimate_center_transpose_cycles(centers.size)))
        squared_norms = block_squares.sum(axis=0) if self.geometry.has_identity_embedding else np.ones(k)
        return transposed, squared_norms

    def predict_labels(self, centers: Array) -> Array:
        row_count = self.data.shape[0]
        k = len(centers)
        transposed, center_squared_norms = self._transpose_centers(centers)
        labels = np.empty(row_count, np.int32)
        losses = self._losses

        def assign_block(block: slice) -> None:
            assign_sparse(
                self._embeddings,
                self._squared_norms,
                transposed,
                center_squared_norms,
                block.start,
                labels[block],
                losses[block],
            )

        map_row_blocks(assign_block, row_count, estimate_sparse_assignment_cycles(self.data.nnz / row_count, k))
        losses *= self.geometry.loss_scale
        ambiguous_indices = np.flatnonzero(labels == AMBIGUOUS_LABEL)
        for block in split_range(len(ambiguous_indices), 1, _MAX_RERANK_DISTANCE_COUNT // k):
            indices = ambiguous_indices[block]
            labels[indices], losses[indices] = self._find_nearest_centers(self.data[indices], centers)
        self._labels = labels
        return labels

    def _update_means(self, means: Array, cluster_weights: Array, cluster_mask: Array) -> None:
        """Overwrite `means[cluster_mask]`. One thread sums each cluster, so the thread count changes no rounding."""
        thread_count = get_thread_count(estimate_sparse_mean_cycles(self.data.nnz, means.size))
        thread_indices = np.arange(len(means)) % thread_count
        run_tasks(
            lambda mask: average_sparse(
                self._embeddings, self._sample_weights, self._labels, cluster_weights, mask, means
            ),
            [cluster_mask & (thread_indices == thread_index) for thread_index in range(thread_count)],
            thread_count,
        )
