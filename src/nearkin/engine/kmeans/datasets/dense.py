"""A dataset in a dense array."""

from functools import cached_property

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.data.quantization import QuantizerSequence
from nearkin.engine.kmeans.datasets.assigners.direct import DirectAssigner
from nearkin.engine.kmeans.datasets.assigners.protocol import Assigner
from nearkin.engine.kmeans.datasets.assigners.tile import TileAssigner
from nearkin.engine.kmeans.datasets.cluster_sums import ClusterSums
from nearkin.engine.kmeans.datasets.in_memory import InMemoryDataset
from nearkin.engine.kmeans.datasets.protocols import ClusterStatistics
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.matrices import compute_assigned_losses
from nearkin.engine.runtime.costs import is_direct_assignment_faster

_MAX_COPIED_VALUE_COUNT = 2**21  # 16 MiB; larger data in another dtype or order is converted a block at a time


class DenseDataset(InMemoryDataset):
    """A `KMeansDataset` that labels rows with an `Assigner` and computes means with `ClusterSums`.

    `create_dataset` describes the parameters. An `assigner` for the same `data` overrides the cost model's choice.
    """

    _assigner: Assigner

    def __init__(
        self,
        data: Array,
        weights: Array | None,
        geometry: Geometry,
        multi_pass: bool = True,
        with_margins: bool = False,
        quantizers: QuantizerSequence | None = None,
        assigner: Assigner | None = None,
    ) -> None:
        if multi_pass and data.size <= _MAX_COPIED_VALUE_COUNT:
            data = as_kernel_array(data)
        self.data = data
        self.weights = weights
        self.geometry = geometry
        self._multi_pass = multi_pass
        self._with_margins = with_margins
        self._quantizers = quantizers
        self._forced_assigner = assigner
        self._center_count = 0  # of the last `assign_rows`; 0 after a reset
        self._sums: ClusterSums | None = None

    def reset_labels(self) -> None:
        self._center_count = 0

    def reset_sums(self) -> None:
        self._sums = None

    def predict_labels(self, centers: Array) -> Array:
        self.reset_labels()
        self._assigner = self._choose_assigner(len(centers))
        return self._assigner.predict_labels(centers)

    @cached_property
    def _tile_assigner(self) -> TileAssigner:
        """Cached, because its packed rows serve any centers."""
        return TileAssigner(self.geometry, self.data, self._multi_pass, self._with_margins, self._quantizers)

    def _choose_assigner(self, k: int) -> Assigner:
        if self._forced_assigner is not None:
            return self._forced_assigner
        row_count, column_count = self.data.shape
        supports_direct = self.geometry.has_identity_embedding
        if supports_direct and is_direct_assignment_faster(row_count, column_count, k, self._multi_pass):
            return DirectAssigner(self.geometry, self.data, self._with_margins)
        return self._tile_assigner

    def assign_rows(self, centers: Array) -> ClusterStatistics:
        is_first_assignment = len(centers) != self._center_count
        if is_first_assignment:
            self._center_count = len(centers)
            self._sums = None
            self._assigner = self._choose_assigner(len(centers))
            self._assigner.reset_centers(centers)
        moved_count = self._assigner.update_labels(centers)
        if self._sums is None:
            self._sums = ClusterSums(self.geometry, self.data, self.weights, self._assigner)
        elif moved_count:
            self._sums.move_rows(moved_count)
        return self._sums.compute_statistics(len(self.data) if is_first_assignment else moved_count)

    def get_labels(self) -> Array:
        return self._assigner.get_labels()

    def compute_losses(self) -> Array:
        return compute_assigned_losses(self.geometry, self.data, self._assigner.center_values, self.get_labels())

    def estimate_losses(self) -> Array:
        losses = self._assigner.estimate_losses()
        return self.compute_losses() if losses is None else losses

    def estimate_margins(self) -> Array:
        return self._assigner.estimate_margins()

    def permute_clusters(self, order: Array) -> None:
        self._assigner.permute_clusters(order)
        if self._sums is not None:
            self._sums.permute_clusters(order)
