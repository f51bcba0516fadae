"""Quantizing rows and packing them into the layout that the distance tile reads."""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import allocate_aligned, as_kernel_array, get_block_size, round_up
from nearkin.engine.runtime.costs import estimate_packing_cycles
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.kernels.jit.processor import PANEL_WIDTH
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.simd.packing import PADDING_ELEMENTS, PackedWords, ScalarQuantizer, pack_narrow_rows, pack_rows

MAX_NARROW_COLUMNS = 48  # the widest rows that `pack_narrow_rows` is used for (empirical)


class PackedRows(NamedTuple):
    """The outputs of `pack_rows`."""

    packed: PackedWords
    quantization_errors: Array  # for each row; empty unless they were requested
    clipped_masks: Array  # for each panel, a bit for each row that exceeds the quantizer's range
    max_rounding_error: float = 0.0

    def slice_rows(self, row_slice: slice) -> "PackedRows":
        """Return a view of the rows in `row_slice`, whose start must be a multiple of `PANEL_WIDTH`."""
        start = row_slice.start
        words, biases = self.packed
        panel_slice = slice(start // PANEL_WIDTH, -(-row_slice.stop // PANEL_WIDTH))
        return PackedRows(
            PackedWords(words[start:], biases[start:]),
            self.quantization_errors[start:],
            self.clipped_masks[panel_slice],
            self.max_rounding_error,
        )


def has_narrow_rows(metric: Metric, column_count: int) -> bool:
    """Return whether integer panels are packed by `pack_narrow_rows`, which applies no embedding."""
    return column_count <= MAX_NARROW_COLUMNS and metric.has_identity_embedding()


def pack_array(
    metric: Metric, quantizer: ScalarQuantizer, data: Array, in_panels: bool = True, with_errors: bool = True
) -> PackedRows:
    """Quantize `data` and pack it, panel by panel if `in_panels` and otherwise row by row.

    `with_errors` also records the quantization error of each row.
    """
    row_count, column_count = data.shape
    padded_count = round_up(row_count, PANEL_WIDTH)
    overread_row_count = PADDING_ELEMENTS // quantizer.stride + 1  # kernels may load past the last row
    words = allocate_aligned((padded_count + overread_row_count, quantizer.stride), quantizer.word_prototype.dtype)
    output = PackedRows(
        PackedWords(words, np.empty(padded_count, np.int32)),
        np.empty(padded_count if with_errors else 0, np.float32),
        np.empty(padded_count // PANEL_WIDTH, np.int64),
    )
    uses_narrow_kernel = in_panels and has_narrow_rows(metric, column_count) and words.dtype.kind == "i"

    def pack_block(row_slice: slice) -> float:
        block = as_kernel_array(data[row_slice])
        packed, errors, clipped_masks, _ = output.slice_rows(row_slice)
        if uses_narrow_kernel:
            return pack_narrow_rows(quantizer, block, packed.words.view(np.int32), packed.biases, errors, clipped_masks)
        return pack_rows(metric, quantizer, block, in_panels, packed, errors, clipped_masks)

    cycles_per_row = estimate_packing_cycles(column_count)
    rounding_errors = map_row_blocks(pack_block, row_count, cycles_per_row, PANEL_WIDTH, get_block_size(data))
    return PackedRows(output.packed, output.quantization_errors, output.clipped_masks, max(rounding_errors))
