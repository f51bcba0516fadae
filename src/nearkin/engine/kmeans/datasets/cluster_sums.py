"""Weighted sums of the dense rows in each cluster, which are updated only by the rows that change cluster."""

from itertools import product

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import allocate_aligned, as_kernel_array, get_block_size, round_up
from nearkin.engine.kmeans.datasets.assigners.protocol import Assigner
from nearkin.engine.kmeans.datasets.protocols import ClusterStatistics
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.runtime.costs import estimate_sum_update_cycles
from nearkin.engine.runtime.threads import run_tasks, split_range
from nearkin.kernels.jit.processor import PANEL_WIDTH
from nearkin.kernels.kmeans.sums import read_sums, update_sums
from nearkin.thread_limits import get_thread_count

_NO_WEIGHTS = np.empty(0)
_SKIPPED_CLUSTER = np.int32(-1)
_VECTOR_WIDTH = 8  # sums are padded to whole vectors, and one more vector holds a cluster's scalar totals
_MAX_READ_COUNT = 3  # after one new anchor the mean of equal rows is exact, and after two their inertia is zero

# Empirical. They fix the order of summation, so changing them changes the rounding of the means.
_MAX_BLOCK_COUNT = 64
_MIN_BLOCK_VALUE_COUNT = 2**19
_ROW_OVERHEAD_VALUE_COUNT = 16


def _choose_block_size(row_count: int, padded_width: int, k: int) -> int:
    """Return the rows per partial sum. It depends only on the shape, so the thread count changes no rounding."""
    count_by_work = row_count * (_ROW_OVERHEAD_VALUE_COUNT + padded_width) // _MIN_BLOCK_VALUE_COUNT
    count_by_memory = row_count // (2 * k * (padded_width + _VECTOR_WIDTH))  # at most 4 bytes of sums per row
    block_count = max(1, min(_MAX_BLOCK_COUNT, count_by_work, count_by_memory))
    return split_range(round_up(row_count, PANEL_WIDTH), block_count, row_count + PANEL_WIDTH, PANEL_WIDTH)[0].stop


class ClusterSums:
    """Sums of the differences between rows and an anchor near their center, which avoids cancellation.

    The constructor sums all rows by the current labels of `assigner`.
    """

    def __init__(self, geometry: Geometry, data: Array, weights: Array | None, assigner: Assigner) -> None:
        self._geometry = geometry
        self._data = data
        self._weights = weights
        self._assigner = assigner
        self._max_call_row_count = get_block_size(data)
        k, self._width = assigner.center_embeddings.shape
        padded_width = round_up(self._width, _VECTOR_WIDTH)
        self._block_size = _choose_block_size(len(data), padded_width, k)
        block_count = -(-len(data) // self._block_size)
        self._anchors = allocate_aligned((k, padded_width), np.float64)
        self._anchors[:, : self._width] = assigner.center_embeddings
        self._anchors[:, self._width :] = 0
        self._sums = allocate_aligned((block_count, k, padded_width + _VECTOR_WIDTH), np.float64)
        self._sums[:] = 0
        self._add_rows(assigner.center_indices, True, len(data))

    def move_rows(self, moved_count: int) -> None:
        """Apply the `moved_count` label changes of the assigner's last call."""
        self._add_rows(self._assigner.center_indices, False, moved_count)

    def permute_clusters(self, order: Array) -> None:
        self._anchors[:] = self._anchors[order]
        self._sums[:] = self._sums[:, order]

    def compute_statistics(self, moved_count: int) -> ClusterStatistics:
        """Reduce the partial sums. A cluster whose sums have lost accuracy is summed again around its mean."""
        center_indices = self._assigner.center_indices
        means = np.empty((len(self._anchors), self._width))
        totals = np.empty((4, len(self._anchors)))
        cluster_weights, sizes, cluster_inertia = totals[0], totals[1], totals[2]  # faster than iterating
        for _ in range(_MAX_READ_COUNT):
            if not read_sums(self._sums, self._anchors, self._assigner.center_embeddings, means, totals):
                break
            is_inaccurate = totals[3] > 0
            self._anchors[is_inaccurate, : self._width] = means[is_inaccurate]
            self._sums[:, is_inaccurate] = 0
            slot_clusters = np.where(is_inaccurate[center_indices], center_indices, _SKIPPED_CLUSTER)
            self._add_rows(slot_clusters, True, sizes[is_inaccurate].sum())
        if self._width > self._data.shape[1]:  # an embedding may append columns
            means = np.ascontiguousarray(means[:, : self._data.shape[1]])
        if self._geometry.loss_scale != 1:
            cluster_inertia *= self._geometry.loss_scale
        return ClusterStatistics(means, cluster_weights, sizes, cluster_inertia, moved_count)

    def _add_rows(self, slot_clusters: Array, add_all_rows: bool, affected_row_count: float) -> None:
        """Add all rows, or else transfer the moved rows. `slot_clusters` has a cluster or -1 for each slot."""
        row_count = len(self._data)

        def update_range(task: tuple[slice, Array]) -> None:
            row_slice, task_clusters = task
            for start_index in range(row_slice.start, row_slice.stop, self._max_call_row_count):
                block = slice(start_index, min(start_index + self._max_call_row_count, row_slice.stop))
                update_sums(
                    self._geometry.metric,
                    as_kernel_array(self._data[block]),
                    _NO_WEIGHTS if self._weights is None else self._weights[block],
                    self._assigner.membership,
                    start_index,
                    task_clusters,
                    add_all_rows,
                    self._anchors,
                    self._block_size,
                    self._sums,
                )

        thread_count = get_thread_count(estimate_sum_update_cycles(row_count, self._width, affected_row_count))
        if thread_count == 1:
            update_range((slice(0, row_count), slot_clusters))
            return
        # With fewer blocks than threads, the clusters are also divided among the threads.
        subset_count = -(-thread_count // len(self._sums))
        cluster_subsets = [
            np.where(slot_clusters % subset_count == subset_index, slot_clusters, _SKIPPED_CLUSTER)
            for subset_index in range(subset_count)
        ]
        row_slices = split_range(row_count, thread_count, row_count, self._block_size)
        run_tasks(update_range, product(row_slices, cluster_subsets), thread_count)
