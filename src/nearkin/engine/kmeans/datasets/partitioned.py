"""A dataset in partitions. In a pass, only centers are sent to the partitions and only statistics are returned."""

from functools import partial
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.partitions import PartitionedArray, RowPartition
from nearkin.engine.data.validation import validate_array
from nearkin.engine.kmeans.datasets.derived import mask_rows
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.labels import count_cluster_sizes, label_rows
from nearkin.engine.kmeans.datasets.protocols import ClusterStatistics, FarthestRows
from nearkin.engine.kmeans.geometry import Geometry

_STATE_BYTES_PER_ROW = 64  # labels and distance bounds


def _are_same_centers(centers: Array, cached_centers: Array | None) -> bool:
    return cached_centers is not None and np.array_equal(centers, cached_centers)


class Shard:
    """The state of one partition. Results depend only on the arguments, so a lost shard can be created again.

    A partition with `row_states` is loaded again for every pass, and stores its labels there.
    """

    def __init__(self, geometry: Geometry, partition: RowPartition) -> None:
        self._partition = partition
        data = validate_array(partition.data)
        self._dataset = create_dataset(data, partition.weights, geometry, multi_pass=partition.row_states is None)
        self._labels = partition.row_states
        self._centers: Array | None = None  # that `_labels` belong to

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self._dataset.geometry, self._partition)

    def __sizeof__(self) -> int:
        """Report the full size, so that a scheduler does not move the shard."""
        return self._partition.data.nbytes + _STATE_BYTES_PER_ROW * len(self._partition.data)

    def compute_statistics(
        self, centers: Array, previous_centers: Array | None, cutoffs: Array | None
    ) -> ClusterStatistics:
        """Assign the rows to `centers`, and count those whose label differs from that under `previous_centers`."""
        dataset = self._dataset
        stored_labels = self._partition.row_states
        if previous_centers is not None and stored_labels is None:
            self._restore_labels(previous_centers, cutoffs)
        if cutoffs is None:
            dataset.reset_sums()
            statistics = dataset.assign_rows(centers)
            labels = dataset.get_labels()
        else:
            labels = label_rows(dataset, centers, cutoffs)
            statistics = mask_rows(dataset, labels >= 0).assign_rows(centers)
            statistics = statistics._replace(sizes=count_cluster_sizes(labels, len(centers)))
        moved_count = len(labels) if previous_centers is None else int(np.count_nonzero(labels != self._labels))
        if stored_labels is None:
            self._labels = labels
            self._centers = centers
        else:
            stored_labels[:] = labels
        return statistics._replace(moved=moved_count)

    def _restore_labels(self, centers: Array, cutoffs: Array | None) -> None:
        """Recompute the labels for `centers` if this shard missed that pass."""
        if not _are_same_centers(centers, self._centers):
            self._labels = label_rows(self._dataset, centers, cutoffs)

    def find_farthest_rows(self, centers: Array, max_count: int, loss_limit: float) -> FarthestRows:
        if not _are_same_centers(centers, self._centers):
            self._dataset.predict_labels(centers)
            self._centers = None
        return self._dataset.find_farthest_rows(max_count, loss_limit)


def _merge_statistics(shard_statistics: list[ClusterStatistics]) -> ClusterStatistics:
    """Average the means as differences from the mean of the heaviest shard, which avoids cancellation."""
    means, weights, sizes, inertia, moved_counts = (np.array(field) for field in zip(*shard_statistics, strict=True))
    anchors = means[weights.argmax(axis=0), np.arange(means.shape[1])]
    cluster_weights = weights.sum(axis=0)
    weight_fractions = weights / np.where(cluster_weights > 0, cluster_weights, 1)
    offsets = ((means - anchors) * weight_fractions[:, :, None]).sum(axis=0)
    return ClusterStatistics(
        anchors + offsets, cluster_weights, sizes.sum(axis=0), inertia.sum(axis=0), int(moved_counts.sum())
    )


def _merge_farthest_rows(max_count: int, shard_results: list[FarthestRows]) -> FarthestRows:
    points, weights, losses = (np.concatenate(field) for field in zip(*shard_results, strict=True))
    order = np.argsort(-losses, kind="stable")[:max_count]
    return FarthestRows(points[order], weights[order], losses[order])


def _label_partition(geometry: Geometry, centers: Array, cutoffs: Array | None, data: Array) -> Array:
    return label_rows(create_dataset(validate_array(data), None, geometry, multi_pass=False), centers, cutoffs)


def label_partitions(partitions: PartitionedArray, geometry: Geometry, centers: Array, cutoffs: Array | None) -> Array:
    """Return `label_rows` for all partitions, as a lazy or memory-mapped array."""
    return partitions.map_rows(partial(_label_partition, geometry, centers, cutoffs), np.int32)


class PartitionedDataset:
    """A `LloydDataset`. With `cutoffs`, a row whose loss exceeds its center's cutoff is left out of every pass."""

    _centers: Array  # of the last assignment
    _statistics: ClusterStatistics

    def __init__(self, partitions: PartitionedArray, geometry: Geometry, cutoffs: Array | None = None) -> None:
        self.geometry = geometry
        self.cutoffs = cutoffs
        self._partitions = partitions
        self._stored_labels = partitions.get_row_states()
        self._map_reduce = partitions.prepare_partitions(partial(Shard, geometry))
        self._has_assignment = False

    def reset_labels(self) -> None:
        self._has_assignment = False

    def assign_rows(self, centers: Array) -> ClusterStatistics:
        """Run a pass over all partitions, unless `centers` equal the last ones: that result is returned again."""
        previous_centers = self._centers if self._has_assignment else None
        if not _are_same_centers(centers, previous_centers):
            assign_shard = partial(
                Shard.compute_statistics, centers=centers, previous_centers=previous_centers, cutoffs=self.cutoffs
            )
            self._statistics = self._map_reduce(assign_shard, _merge_statistics)
            self._centers = centers
            self._has_assignment = True
        return self._statistics

    def find_farthest_rows(self, max_count: int, loss_limit: float) -> FarthestRows:
        return self._map_reduce(
            partial(Shard.find_farthest_rows, centers=self._centers, max_count=max_count, loss_limit=loss_limit),
            partial(_merge_farthest_rows, max_count),
        )

    def permute_clusters(self, order: Array) -> None:
        """Stored labels need another pass. Lazy labels are computed from the centers, so those need none."""
        if self.cutoffs is not None:
            self.cutoffs = self.cutoffs[order]
        if self._stored_labels is None:
            means, cluster_weights, sizes, cluster_inertia, _ = self._statistics
            self._centers = self._centers[order]
            self._statistics = ClusterStatistics(
                means[order], cluster_weights[order], sizes[order], cluster_inertia[order], 0
            )

    def get_labels(self) -> Array:
        if self._stored_labels is not None:
            return self._stored_labels
        return label_partitions(self._partitions, self.geometry, self._centers, self.cutoffs)
