"""Predicting, from a scan of a sample, how many rows a screen fails to exclude."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.data.packing import pack_array
from nearkin.engine.search.results import allocate_lists, create_collector
from nearkin.kernels.jit.processor import TILE_HEIGHT
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.search.scan import Screen, scan_screen
from nearkin.kernels.simd.packing import ScalarQuantizer

UNLIMITED_FALSE_POSITIVES = 2**62
_QUERY_COUNT = 2 * TILE_HEIGHT
_MIN_SAMPLE_STRIDE = 8
_MAX_SAMPLE_SIZE = 2048


def estimate_false_positives(metric: Metric, quantizer: ScalarQuantizer, data: Array, k: int) -> float:
    """Return the exact distances, beyond `k`, that a query like the rows of `data` needs after a scan at `quantizer`.

    In a sample, the neighbors up to the same quantile have about as many false positives each.
    """
    stride = max(_MIN_SAMPLE_STRIDE, len(data) // _MAX_SAMPLE_SIZE)
    sample = as_kernel_array(data[::stride])
    query_indices = 1 + stride * np.linspace(0, len(sample) - 2, _QUERY_COUNT).astype(np.intp)  # not in the sample
    queries = as_kernel_array(data[query_indices], np.float64)
    sample_k = min(-(-k // stride), len(sample))
    packed, _, clipped_masks, max_rounding_error = pack_array(metric, quantizer, sample, with_errors=False)
    screen = Screen(packed, clipped_masks, max_rounding_error, 0, len(sample))
    collector = create_collector(allocate_lists(_QUERY_COUNT, sample_k), sample_k, slice(0, _QUERY_COUNT))
    next_rows = np.zeros(_QUERY_COUNT, np.int64)
    _, count = scan_screen(metric, quantizer, queries, sample, screen, UNLIMITED_FALSE_POSITIVES, next_rows, collector)
    return count / _QUERY_COUNT * k / sample_k
