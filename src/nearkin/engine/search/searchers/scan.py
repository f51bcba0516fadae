"""Exact search by scanning every row, at the lowest precision that excludes enough of them.

A screen is a quantized copy of the rows. The distance tile uses it to exclude rows by a proven bound, and the remaining
candidates get an exact distance. A query with too many false positives continues at the next finer precision.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array, get_block_size
from nearkin.engine.data.packing import PackedRows, has_narrow_rows, pack_array
from nearkin.engine.data.quantization import ValueRanges, list_precisions
from nearkin.engine.runtime.compile_budget import acquire_method
from nearkin.engine.runtime.costs import (
    MAX_UNSCREENED_QUERY_CYCLES,
    estimate_candidate_cycles,
    estimate_distance_cycles,
    estimate_max_false_positives,
    estimate_packing_cycles,
    estimate_tile_cycles,
    is_int8_scan_faster,
)
from nearkin.engine.runtime.threads import iter_until_cancelled, map_row_blocks, run_tasks, split_range
from nearkin.engine.search.blocks import search_in_blocks
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists, collect_neighbors, merge_lists
from nearkin.engine.search.searchers.screen_trial import UNLIMITED_FALSE_POSITIVES, estimate_false_positives
from nearkin.kernels.jit.processor import PANEL_WIDTH, PROCESSOR, TILE_HEIGHT
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.search.collector import Collector, evaluate_all_rows
from nearkin.kernels.search.scan import Screen, scan_screen
from nearkin.kernels.simd.packing import ScalarQuantizer
from nearkin.thread_limits import get_thread_count

# All values are empirical. A screen within either of these limits is cached; a larger one is packed again for each
# block of queries.
_MAX_CACHED_FRACTION = 0.4  # of the bytes of the rows
_MAX_ALWAYS_CACHED_BYTES = 2**20

# The part of a screen that one kernel call scans.
_CACHED_CHUNK_BYTES = 2**25  # keeps the call short
_UNCACHED_CHUNK_BYTES = 2**19  # stays in the L2 cache between packing and scanning
_MIN_CHUNK_PANELS = 8

# The queries of one block. Both limits are multiples of TILE_HEIGHT.
_MAX_CACHED_BLOCK_QUERIES = 252
_MAX_UNCACHED_BLOCK_QUERIES = 1008  # larger, to amortize the packing
_MAX_BLOCK_STATE_BYTES = 2**19  # a block's packed queries and candidate pools stay in the L2 cache
_POOL_BYTES_PER_NEIGHBOR = 16

_MIN_INT8_STEPS_PER_ROW = 16  # along one axis; in denser data, neighbors are closer together than the steps of int8
_FEW_FALSE_POSITIVES = 4
_EXTRA_CANDIDATES = 3  # that a query evaluates beyond its k neighbors
_MIN_THREAD_ROWS_PER_CANDIDATE = 64  # for dividing the rows among threads, each of which collects its own candidates
_MIN_QUERIES_TO_PACK = 3  # for fewer, packing an uncached screen costs more than all exact distances


def list_useful_precisions(metric: Metric, data: Array) -> list[str]:
    """Return the precisions that a scan of `data` may use, coarsest first; none if exact distances are faster."""
    if len(data) * estimate_distance_cycles(data.shape[1]) <= MAX_UNSCREENED_QUERY_CYCLES:
        return []
    precisions = list_precisions(metric, data.shape[1])
    if PROCESSOR.int8_pairs and not _amortizes_int8_trial(data):  # 7-bit codes are too coarse to use untried
        return [precision for precision in precisions if precision != "int8"]
    return precisions


def _amortizes_int8_trial(data: Array) -> bool:
    """Return whether `data` is so large that int8 is faster for a query with few false positives."""
    return is_int8_scan_faster(len(data), data.shape[1], _FEW_FALSE_POSITIVES)


def limit_to_single_query(precisions: list[str]) -> list[str]:
    """Return the `precisions` that a single query uses: up to the first that suits any data.

    A finer one is rarely needed, and would have to be compiled before the first query.
    """
    if precisions and precisions[0] in ("int8", "bits"):
        return precisions[:2]
    return precisions[:1]


def describe_screen(metric: Metric, data: Array, precision: str) -> tuple[tuple[Any, ...], Callable[[], object]]:
    """Return the `key` and `run_example` arguments of `acquire_method` for a scan at `precision`."""

    def run_example() -> None:
        ScanSearcher(metric, as_kernel_array(data[:1]), [precision]).find_neighbors(data[:1], SearchParams(1))

    return (precision, type(metric), data.dtype, has_narrow_rows(metric, data.shape[1])), run_example


def _map_blocks(data: Array, function: Callable[[Array], Any]) -> list[Any]:
    """Return `function` of each block of rows of `data`. It should cost about as much as packing the block."""
    cycles_per_row = estimate_packing_cycles(data.shape[1])
    return map_row_blocks(
        lambda row_slice: function(as_kernel_array(data[row_slice])), len(data), cycles_per_row, 1, get_block_size(data)
    )


class _QuantizedRows:
    """The rows of `data` at the precision of `quantizer`: packed once if `is_cached`, and otherwise on every pass."""

    def __init__(self, metric: Metric, data: Array, quantizer: ScalarQuantizer, force_cache: bool) -> None:
        self.quantizer = quantizer
        self._metric = metric
        self._data = data
        row_bytes = quantizer.stride * quantizer.word_prototype.itemsize
        max_cached_bytes = max(_MAX_CACHED_FRACTION * data.nbytes, _MAX_ALWAYS_CACHED_BYTES)
        self.is_cached = force_cache or len(data) * row_bytes <= max_cached_bytes
        self._cached_rows = self._pack_rows(slice(None)) if self.is_cached else None
        chunk_bytes = _CACHED_CHUNK_BYTES if self.is_cached else _UNCACHED_CHUNK_BYTES
        self._chunk_size = PANEL_WIDTH * max(_MIN_CHUNK_PANELS, chunk_bytes // (PANEL_WIDTH * row_bytes))

    def iter_screens(self, start_row: int, stop_row: int) -> Iterator[tuple[Screen, int]]:
        """Yield the screen and the row count of each chunk from `start_row`, a multiple of `PANEL_WIDTH`."""
        for chunk_start in range(start_row, stop_row, self._chunk_size):
            chunk_stop = min(chunk_start + self._chunk_size, stop_row)
            row_slice = slice(chunk_start, chunk_stop)
            chunk = self._pack_rows(row_slice) if self._cached_rows is None else self._cached_rows.slice_rows(row_slice)
            screen = Screen(chunk.packed, chunk.clipped_masks, chunk.max_rounding_error, chunk_start, chunk_stop)
            yield screen, chunk_stop - chunk_start

    def _pack_rows(self, row_slice: slice) -> PackedRows:
        return pack_array(self._metric, self.quantizer, self._data[row_slice], with_errors=False)


class ScanSearcher:
    """Scans the dense `data`.

    `forced_precisions` overrides the automatic selection. If it is empty, every exact distance is computed.
    """

    def __init__(self, metric: Metric, data: Array, forced_precisions: list[str] | None = None) -> None:
        row_count, column_count = data.shape
        self._metric = metric
        self._data = data
        self._quantized_rows: dict[str, _QuantizedRows] = {}  # by precision
        self._is_int8_faster: dict[int, bool] = {}  # by the bit length of k
        self._is_forced = forced_precisions is not None
        self._precisions = list_useful_precisions(metric, data) if forced_precisions is None else forced_precisions
        self._distance_cycles = estimate_distance_cycles(column_count)
        self._candidate_cycles = estimate_candidate_cycles(row_count, column_count)
        self._pair_cycles = self._distance_cycles
        if self._precisions:
            self._metric = metric.fit_embedding(data, partial(_map_blocks, data))
            self._ranges = ValueRanges(self._metric, data)
            if not self._is_forced:
                self._precisions = [precision for precision in self._precisions if self._suits_data(precision)]
            self._pair_cycles = estimate_tile_cycles(self._precisions[0], metric.get_embedded_width(column_count))

    def _suits_data(self, precision: str) -> bool:
        """Return whether `precision` can distinguish near rows."""
        if precision == "bits":
            return self._ranges.is_binary
        if precision == "int8":
            rows_per_axis = len(self._data) ** (1 / self._data.shape[1])
            return self._ranges.fits_int8 or rows_per_axis * _MIN_INT8_STEPS_PER_ROW <= 2 * PROCESSOR.int8_half_range
        return True

    def estimate_search_cycles(self, query_count: int, k: int) -> float:
        """Return the cycles of a search for the `k` nearest rows of `query_count` queries, without the setup."""
        min_query_count = TILE_HEIGHT if self._precisions else 1  # a partly filled tile costs as much as a full one
        screening_cycles = max(query_count, min_query_count) * len(self._data) * self._pair_cycles
        candidate_cycles_per_query = (k + _EXTRA_CANDIDATES) * self._candidate_cycles
        return screening_cycles + query_count * candidate_cycles_per_query

    def estimate_setup_cycles(self) -> float:
        """Return the cycles that the next search spends on packing the rows: 0 after the first."""
        return 0 if self._quantized_rows else len(self._data) * estimate_packing_cycles(self._data.shape[1])

    def find_neighbors(self, queries: Array, search_params: SearchParams) -> NeighborLists:
        query_count = len(queries)
        row_count, column_count = self._data.shape
        k = search_params.k
        thread_count = get_thread_count(self.estimate_search_cycles(query_count, k))
        # The blocks of this search share this list, and remove from it the precisions that fail.
        precisions = limit_to_single_query(self._precisions) if query_count == 1 else self._precisions.copy()
        if self._should_skip_int8(query_count, k):
            del precisions[0]
        if precisions and not self._acquire_screen(precisions[0], query_count * row_count):
            precisions = []
            thread_count = get_thread_count(query_count * row_count * self._distance_cycles)
        is_cached = bool(precisions) and self._get_quantized_rows(precisions[0], is_first=True).is_cached

        def search_block(row_slice: slice, query_slice: slice, collector: Collector) -> None:
            self._scan_rows(as_kernel_array(queries[query_slice], np.float64), row_slice, precisions, collector)

        if thread_count > 1 and self._should_split_rows(query_count, k, thread_count):

            def search_row_range(row_slice: slice) -> tuple[int, NeighborLists]:
                fill_collector = partial(search_block, row_slice, slice(0, query_count))
                return 0, collect_neighbors(query_count, search_params, fill_collector)  # the indices need no offset

            row_slices = split_range(row_count, thread_count, row_count, PANEL_WIDTH)
            return merge_lists(run_tasks(search_row_range, row_slices, thread_count), search_params)

        max_query_count = _MAX_CACHED_BLOCK_QUERIES if is_cached else _MAX_UNCACHED_BLOCK_QUERIES
        bytes_per_query = column_count + _POOL_BYTES_PER_NEIGHBOR * k
        max_block_size = max(TILE_HEIGHT, min(max_query_count, _MAX_BLOCK_STATE_BYTES // bytes_per_query))
        search_all_rows = partial(search_block, slice(0, row_count))
        return search_in_blocks(query_count, search_params, thread_count, max_block_size, search_all_rows)

    def _should_skip_int8(self, query_count: int, k: int) -> bool:
        """Return whether to start at int16, because int8 would leave too many rows for exact distances."""
        if self._is_forced or self._precisions[:1] != ["int8"] or not k or not _amortizes_int8_trial(self._data):
            return False
        row_count, column_count = self._data.shape
        if k.bit_length() not in self._is_int8_faster:
            if not self._acquire_screen("int8", query_count * row_count):
                return True
            quantizer = self._ranges.create_quantizer("int8")
            count = estimate_false_positives(self._metric, quantizer, self._data, k)
            self._is_int8_faster[k.bit_length()] = is_int8_scan_faster(row_count, column_count, count)
        return not self._is_int8_faster[k.bit_length()]

    def _should_split_rows(self, query_count: int, k: int, thread_count: int) -> bool:
        """Return whether to divide the rows among the threads, because the queries fill at most a tile for each."""
        min_row_count = thread_count * (k + PANEL_WIDTH) * _MIN_THREAD_ROWS_PER_CANDIDATE
        return query_count <= TILE_HEIGHT * thread_count and len(self._data) > min_row_count

    def _acquire_screen(self, precision: str, pair_count: int) -> bool:
        """Return whether to use, and if necessary compile, `precision` instead of `pair_count` exact distances."""
        if self._is_forced or precision in self._quantized_rows:
            return True
        return acquire_method(*describe_screen(self._metric, self._data, precision), pair_count * self._distance_cycles)

    def _get_quantized_rows(self, precision: str, is_first: bool = False) -> _QuantizedRows:
        """Return the rows at `precision`, which the first call creates. A first integer screen is always cached."""
        force_cache = is_first and "float" not in precision
        if precision not in self._quantized_rows or (force_cache and not self._quantized_rows[precision].is_cached):
            quantizer = self._ranges.create_quantizer(precision)
            self._quantized_rows[precision] = _QuantizedRows(self._metric, self._data, quantizer, force_cache)
        return self._quantized_rows[precision]

    def _scan_rows(self, queries: Array, row_slice: slice, shared_precisions: list[str], collector: Collector) -> None:
        """Scan `row_slice` for `queries`. A query that stops at one precision resumes at the next, from that row."""
        next_rows = np.empty(len(queries), np.int64)  # for each query, the first row that it has not scanned
        next_rows.fill(row_slice.start)
        start_row = row_slice.start
        pending_count = len(queries)
        precisions = shared_precisions.copy()
        for precision in precisions:
            if not self._acquire_screen(precision, pending_count * (row_slice.stop - start_row)):
                break
            quantized_rows = self._get_quantized_rows(precision)
            if not quantized_rows.is_cached and pending_count < _MIN_QUERIES_TO_PACK:
                break
            finer_precisions = self._precisions[self._precisions.index(precision) + 1 :]
            quantizer = quantized_rows.quantizer
            stopped_count = 0
            for screen, chunk_size in iter_until_cancelled(quantized_rows.iter_screens(start_row, row_slice.stop)):
                # A query stops once its false positives have cost about as much as a finer scan (empirical).
                max_false_positives = UNLIMITED_FALSE_POSITIVES
                if finer_precisions:
                    max_false_positives = 256 + 4 * collector.k
                    max_false_positives += estimate_max_false_positives(
                        precision, finer_precisions[0], chunk_size, self._data.shape[1]
                    )
                stopped_count += scan_screen(
                    self._metric, quantizer, queries, self._data, screen, max_false_positives, next_rows, collector
                )[0]
                if stopped_count == pending_count:
                    break
            if not stopped_count:
                return
            has_majority_stopped = 2 * stopped_count > len(queries)
            if has_majority_stopped and shared_precisions[:1] == [precision]:  # later blocks skip this precision
                shared_precisions[:] = precisions[precisions.index(precision) + 1 :]
            start_row = int(next_rows.min())
            pending_count = stopped_count
        self._scan_unscreened(queries, start_row, row_slice.stop, next_rows, collector)

    def _scan_unscreened(
        self, queries: Array, start_row: int, stop_row: int, next_rows: Array, collector: Collector
    ) -> None:
        """Compute each query's exact distance to the rows from its entry in `next_rows` to `stop_row`."""
        column_count = self._data.shape[1]
        # A chunk of 2**15 values stays in the cache for all queries, and one of 2**16 pairs amortizes the call.
        preferred_chunk_size = max(2**15 // column_count, 2**16 // len(queries))
        max_chunk_size = 2**22 // (column_count * len(queries))  # bounds the terms of one call, and so its duration
        chunk_size = max(4, min(preferred_chunk_size, max_chunk_size))
        for chunk_start in iter_until_cancelled(range(start_row, stop_row, chunk_size)):
            chunk_stop = min(chunk_start + chunk_size, stop_row)
            evaluate_all_rows(self._metric, queries, self._data, chunk_stop, next_rows, collector)
