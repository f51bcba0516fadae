"""Assignment from the stored values, without packing. It is fastest for few centers or a single pass."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array, get_block_size, round_up
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.runtime.costs import estimate_direct_assignment_cycles
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.kernels.jit.processor import PANEL_WIDTH
from nearkin.kernels.kmeans.assign_direct import assign_direct, copy_distinct_centers
from nearkin.kernels.kmeans.centers import Membership

_CENTER_COUNT_MULTIPLE = 4  # the kernel measures four centers at a time
_MAX_LOSS = 1e300  # replaces infinity, so that a difference of losses is finite

# An empty array disables that output of the kernel.
_NO_LOSSES = np.empty((0, 0))
_NO_CHANGED_MASKS = np.empty(0, np.int64)
_NO_PREVIOUS_SLOTS = np.empty(0, np.int32)


class DirectAssigner:
    """An `Assigner` for a `geometry` with `has_identity_embedding`. Each center's slot is its index."""

    center_indices: Array
    membership: Membership

    def __init__(self, geometry: Geometry, data: Array, with_margins: bool = False) -> None:
        self._metric = geometry.metric
        self._data = data
        self._with_margins = with_margins
        self._padded_row_count = round_up(len(data), PANEL_WIDTH)

    def reset_centers(self, centers: Array) -> None:
        padded_row_count = self._padded_row_count
        self.center_indices = np.arange(len(centers), dtype=np.int32)
        self.membership = Membership(
            np.zeros(padded_row_count, np.int32),
            np.empty(padded_row_count // PANEL_WIDTH, np.int64),
            np.empty(padded_row_count, np.int32),
        )
        # The losses to the second nearest center, then those to the nearest.
        self._losses = np.empty((2, padded_row_count)) if self._with_margins else _NO_LOSSES

    def permute_clusters(self, order: Array) -> None:
        slots = self.membership.slots[: len(self._data)]
        slots[:] = np.argsort(order).astype(np.int32)[slots]

    def predict_labels(self, centers: Array) -> Array:
        self.membership = Membership(np.empty(self._padded_row_count, np.int32), _NO_CHANGED_MASKS, _NO_PREVIOUS_SLOTS)
        self._losses = _NO_LOSSES
        self.update_labels(centers)
        return self.membership.slots[: len(self._data)]

    def update_labels(self, centers: Array) -> int:
        self.center_values = self.center_embeddings = centers.copy()
        data = self._data
        distinct_centers = np.empty((round_up(len(centers), _CENTER_COUNT_MULTIPLE), data.shape[1]))
        copy_distinct_centers(self.center_values, distinct_centers)

        def assign_block(block: slice) -> int:
            block_data = as_kernel_array(data[block])
            return assign_direct(self._metric, block_data, distinct_centers, self.membership, self._losses, block.start)

        row_cycles = estimate_direct_assignment_cycles(data.shape[1], len(centers))
        return sum(map_row_blocks(assign_block, len(data), row_cycles, PANEL_WIDTH, get_block_size(data)))

    def get_labels(self) -> Array:
        return self.membership.slots[: len(self._data)].copy()

    def estimate_losses(self) -> Array | None:
        return self._losses[1, : len(self._data)].copy() if len(self._losses) else None

    def estimate_margins(self) -> Array:
        second_losses, nearest_losses = self._losses[:, : len(self._data)]
        return np.minimum(second_losses, _MAX_LOSS) - np.minimum(nearest_losses, _MAX_LOSS)
