"""Assignment on the distance tile, at the coarsest precision that leaves few rows for exact reranking."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import allocate_aligned, as_kernel_array, get_block_size, round_up
from nearkin.engine.data.packing import PackedRows, pack_array
from nearkin.engine.data.quantization import QuantizerSequence
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.runtime.costs import (
    LABEL_LOOKUP_CYCLES,
    MIN_BOUND_GROUP_CYCLES,
    estimate_assignment_pair_cycles,
    estimate_distance_cycles,
    estimate_packing_cycles,
    estimate_tile_assignment_cycles,
    is_bounded_assignment_faster,
    is_finer_assignment_faster,
)
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.kernels.jit.processor import PANEL_WIDTH, TILE_HEIGHT
from nearkin.kernels.kmeans.assign_all import assign_all
from nearkin.kernels.kmeans.assign_bounded import assign_bounded
from nearkin.kernels.kmeans.centers import CenterSlots, Membership, move_centers
from nearkin.kernels.simd.packing import PackedWords

_MAX_GROUP_COUNT = 8  # each group's lower bounds take 4 bytes per row
_MIN_GROUP_SIZE = 24  # centers; empirical
_SPLIT_ITERATION_COUNT = 4  # empirical

# A row may use half of its float32 size plus 64 bytes. Of those 64, this many are left for its packed copy.
_SPARE_ROW_BYTES_WITH_BOUNDS = 8
_SPARE_ROW_BYTES_WITHOUT_BOUNDS = 40
_NEGLIGIBLE_BYTES = 2**20  # a packed copy below this size is always cached

# A precision that is too coarse makes a pass very slow, so a large first pass is preceded by a trial on a few rows.
_MAX_UNTRIED_PAIR_COUNT = 2**22
_TRIAL_ROW_COUNT = 256

# The bounded kernel gathers rows by group, and fills whole panels only if a block has many rows. Empirical.
_MAX_BLOCK_PANEL_MULTIPLE = 32
_ROWS_PER_BLOCK_PANEL = 2048

_MAX_LOOKUP_BLOCK_SIZE = 2**15  # `np.take` converts its indices to a temporary int64 array


def _order_by_proximity(centers: Array, group_size: int) -> Array:
    """Return an order of `centers` in which each run of `group_size` is compact, by recursive balanced 2-means."""
    if len(centers) <= group_size:
        return np.arange(len(centers))
    centered = centers - centers.mean(axis=0)
    centered /= abs(centered).max() or 1
    group_count = -(-len(centers) // group_size)
    split_index = group_size * (group_count // 2)
    projections = centered[:, centered.std(axis=0).argmax()]
    for _ in range(_SPLIT_ITERATION_COUNT):
        direction = centered[np.argsort(projections)[split_index:]].sum(axis=0)
        projections = np.einsum("ij,j->i", centered, direction)
    order = np.argsort(projections)
    halves = (order[:split_index], order[split_index:])
    return np.concatenate([indices[_order_by_proximity(centers[indices], group_size)] for indices in halves])


class TileAssigner:
    """An `Assigner` that scores all pairs, or skips groups of centers by distance bounds from earlier passes.

    Parameters
    ----------
    multi_pass, with_margins, quantizers
        See `create_dataset`.
    use_bounds : bool, optional
        Forces the bounded or the all-pairs kernel. Only the all-pairs kernel gives margins.
    precision : str, optional
        Forces one of `list_precisions`, in place of `quantizers`.
    """

    center_indices: Array
    membership: Membership

    def __init__(
        self,
        geometry: Geometry,
        data: Array,
        multi_pass: bool = True,
        with_margins: bool = False,
        quantizers: QuantizerSequence | None = None,
        *,
        use_bounds: bool | None = None,
        precision: str | None = None,
    ) -> None:
        if use_bounds and with_margins:
            raise ValueError("use_bounds=True cannot be combined with with_margins=True.")
        if quantizers is None or precision is not None:
            quantizers = QuantizerSequence(geometry.metric, data)
        if precision is not None:
            quantizers.precisions = [precision]
        self._geometry = geometry
        self._metric = geometry.metric
        self._data = data
        self._multi_pass = multi_pass
        self._with_margins = with_margins
        self._forced_use_bounds = use_bounds
        self._quantizers = quantizers
        self._precisions = quantizers.precisions  # the same list: a precision that is dropped here is dropped there
        self._embedded_width = self._metric.get_embedded_width(data.shape[1])
        self._padded_row_count = round_up(len(data), PANEL_WIDTH)
        self._packed_rows: PackedRows | None = None
        self._packing_key: tuple[str, bool] | None = None

    @property
    def center_values(self) -> Array:
        return self._center_slots.values

    @property
    def center_embeddings(self) -> Array:
        return self._center_slots.embeddings

    def reset_centers(self, centers: Array) -> None:
        k = len(centers)
        self._use_bounds = self._should_use_bounds(k)
        target_group_count = self._choose_group_count(k) if self._use_bounds else 1
        self._group_size = -(-k // (target_group_count * TILE_HEIGHT)) * TILE_HEIGHT
        self._group_count = -(-k // self._group_size)
        self.center_indices = _order_by_proximity(centers, self._group_size).astype(np.int32)
        slots, previous_slots = allocate_aligned((2, self._padded_row_count), np.int32)
        slots.fill(0)
        self.membership = Membership(slots, np.empty(self._padded_row_count // PANEL_WIDTH, np.int64), previous_slots)
        # In quantized units: a lower bound for the other centers of each group, then an upper bound for the nearest.
        # With margins, estimates take their place.
        bound_count = self._group_count + 1 if self._use_bounds or self._with_margins else 0
        self._distance_bounds = allocate_aligned((bound_count, self._padded_row_count), np.float32)
        self._prepare_precision()

    def _should_use_bounds(self, k: int) -> bool:
        if self._forced_use_bounds is not None:
            return self._forced_use_bounds
        if self._with_margins or not self._multi_pass:
            return False
        return is_bounded_assignment_faster(self._precisions[0], self._embedded_width, k)

    def _choose_group_count(self, k: int) -> int:
        row_cycles = k * estimate_assignment_pair_cycles(self._precisions[0], self._embedded_width)
        return int(max(1, min(k / _MIN_GROUP_SIZE, row_cycles / MIN_BOUND_GROUP_CYCLES, _MAX_GROUP_COUNT)))

    def permute_clusters(self, order: Array) -> None:
        """Centers keep their slots, so all bounds stay valid."""
        self.center_indices[:] = np.argsort(order)[self.center_indices]
        self._center_slots.embeddings[:] = self._center_slots.embeddings[order]

    def _prepare_precision(self) -> None:
        """Pack the rows, allocate the center slots and reset the bounds for the first of the remaining precisions."""
        precision = self._precisions[0]
        if self._packing_key != (precision, self._use_bounds):
            self._packing_key = (precision, self._use_bounds)
            self._packed_rows = None  # free the old copy first
            self._quantizer = self._quantizers.create_quantizer()
            if self._should_cache_packed_rows():
                self._packed_rows = self._pack_rows(self._data)
        k = len(self.center_indices)
        slot_count = self._group_count * self._group_size
        packed_centers = np.zeros((slot_count, self._quantizer.stride), self._quantizer.word_prototype.dtype)
        self._center_slots = CenterSlots(
            np.empty((k, self._data.shape[1])),
            np.zeros((k, self._embedded_width)),
            self.center_indices,
            self._group_size,
            PackedWords(packed_centers, np.zeros(slot_count, np.int32)),
            np.empty((2, slot_count), np.float32),
            np.empty(self._group_count + 2, np.float32),
        )
        if self._use_bounds:
            self._reset_bounds(slice(None))
        self._is_first_pass = True
        self._rerank_cycles = 0.0  # per row, in the last pass
        self._is_precision_too_coarse = False
        self._row_cycles = estimate_tile_assignment_cycles(precision, self._embedded_width, k, self._use_bounds)
        if self._packed_rows is None:
            self._row_cycles += estimate_packing_cycles(self._embedded_width)

    def _should_cache_packed_rows(self) -> bool:
        """Return whether a packed copy will be reused and fits the memory budget. Otherwise each block is packed."""
        row_bytes = self._quantizer.stride * self._quantizer.word_prototype.itemsize
        spare_bytes = _SPARE_ROW_BYTES_WITH_BOUNDS if self._use_bounds else _SPARE_ROW_BYTES_WITHOUT_BOUNDS
        fits_budget = row_bytes <= 2 * self._data.shape[1] + spare_bytes
        return self._multi_pass and (fits_budget or self._padded_row_count * row_bytes < _NEGLIGIBLE_BYTES)

    def _pack_rows(self, data: Array) -> PackedRows:
        in_panels = not self._use_bounds  # the bounded kernel gathers its own panels
        return pack_array(self._metric, self._quantizer, data, in_panels)

    def _reset_bounds(self, row_slice: slice) -> None:
        self._distance_bounds[:-1, row_slice] = 0
        self._distance_bounds[-1:, row_slice] = np.inf

    def update_labels(self, centers: Array) -> int:
        row_count = len(self._data)
        while True:
            if self._is_precision_too_coarse:
                del self._precisions[0]
                self._prepare_precision()
            move_centers(self._metric, self._quantizer, centers, self._center_slots)
            if self._is_first_pass and row_count * len(centers) > _MAX_UNTRIED_PAIR_COUNT:
                self._try_precision()
            if not self._is_precision_too_coarse:
                break
        max_block_size = get_block_size(self._data, is_copied=self._packed_rows is None)
        panel_multiple = 1
        if self._use_bounds:
            panel_multiple = min(
                _MAX_BLOCK_PANEL_MULTIPLE, 1 + row_count // _ROWS_PER_BLOCK_PANEL, max_block_size // PANEL_WIDTH
            )
        block_counts = map_row_blocks(
            self._assign_block,
            row_count,
            self._row_cycles + self._rerank_cycles,
            PANEL_WIDTH * panel_multiple,
            max_block_size,
        )
        moved_count, rerank_count = (
            block_counts[0] if len(block_counts) == 1 else map(sum, zip(*block_counts, strict=True))
        )
        self._is_first_pass = False
        self._rerank_cycles = rerank_count / row_count * estimate_distance_cycles(self._embedded_width)
        self._is_precision_too_coarse = self._needs_finer_precision(rerank_count, row_count)
        return moved_count

    def predict_labels(self, centers: Array) -> Array:
        self.reset_centers(centers)
        self.update_labels(centers)
        return self.get_labels()

    def get_labels(self) -> Array:
        slots = self.membership.slots[: len(self._data)]
        center_indices = self.center_indices
        is_identity = (center_indices[1:] > center_indices[:-1]).all()
        if is_identity:
            return slots.copy()
        labels = np.empty(len(slots), np.int32)
        map_row_blocks(
            lambda block: np.take(center_indices, slots[block], out=labels[block], mode="clip"),
            len(slots),
            LABEL_LOOKUP_CYCLES,
            1,
            _MAX_LOOKUP_BLOCK_SIZE,
        )
        return labels

    def estimate_losses(self) -> Array | None:
        return self._convert_to_losses(self._distance_bounds[-1]) if len(self._distance_bounds) else None

    def estimate_margins(self) -> Array:
        second_distances, nearest_distances = self._distance_bounds
        second_losses = self._convert_to_losses(np.maximum(second_distances, nearest_distances))
        return second_losses - self._convert_to_losses(nearest_distances)

    def _convert_to_losses(self, quantized_distances: Array) -> Array:
        unit = self._geometry.loss_scale**0.5 / np.float64(self._quantizer.scale)
        losses = quantized_distances[: len(self._data)] * unit
        return np.square(losses, out=losses)

    def _try_precision(self) -> None:
        """Set `_is_precision_too_coarse` from an assignment of the first rows, which is then undone."""
        block = slice(0, min(len(self._data), _TRIAL_ROW_COUNT))
        original_slots = self.membership.slots[block].copy()
        _, rerank_count = self._assign_block(block)
        self._is_precision_too_coarse = self._needs_finer_precision(rerank_count, block.stop)
        self.membership.slots[block] = original_slots
        self._reset_bounds(block)

    def _needs_finer_precision(self, rerank_count: int, row_count: int) -> bool:
        k = len(self.center_indices)
        return len(self._precisions) > 1 and is_finer_assignment_faster(
            self._precisions[0], self._embedded_width, k, row_count, rerank_count
        )

    def _assign_block(self, block: slice) -> tuple[int, int]:
        """Return the number of rows that changed slot, and the number of exact distances computed."""
        block_data = as_kernel_array(self._data[block])
        if self._packed_rows is None:
            packed_rows = self._pack_rows(block_data)
        elif block.start:
            packed_rows = self._packed_rows.slice_rows(block)
        else:
            packed_rows = self._packed_rows
        words, quantization_errors, *_ = packed_rows
        kernel = assign_bounded if self._use_bounds else assign_all
        return kernel(
            self._metric,
            self._quantizer,
            block_data,
            words,
            quantization_errors,
            self._center_slots,
            self.membership,
            self._distance_bounds,
            block.start,
        )
