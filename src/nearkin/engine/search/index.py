"""The in-memory index: it stores the rows, supports insertion, and delegates each search to its segments."""

from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.data.validation import validate_array
from nearkin.engine.runtime.limits import check_choice
from nearkin.engine.runtime.threads import split_range
from nearkin.engine.search.base_index import BaseIndex
from nearkin.engine.search.metrics import fit_metric, is_estimated
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.protocols import SearcherFactory
from nearkin.engine.search.results import NeighborLists, concatenate_lists, create_empty_lists, merge_lists
from nearkin.engine.search.searchers.factory import ALGORITHMS, create_exact_searcher
from nearkin.engine.search.searchers.scan import ScanSearcher
from nearkin.engine.search.segment import Segment
from nearkin.engine.search.warmup import compile_single_query_kernels
from nearkin.kernels.data.hashing import hash_rows
from nearkin.kernels.metrics.base import Metric, Precomputed

# For this many first queries, the exact distances to all rows cost less than building a segment.
_MAX_UNINDEXED_QUERIES = 2
_MAX_DENSIFIED_VALUES = 2**20  # sparse queries of a dense index are converted in blocks of this size
_PICKLED_ATTRIBUTES = ("metric", "_blocks", "_metric_arguments", "_algorithm", "_searcher_factory")


def _stack_rows(blocks: list[Any]) -> Any:
    """Concatenate dense or CSR `blocks`. A single block is not copied."""
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy.sparse import vstack  # SciPy is slow to import

    return vstack(blocks, format="csr")


class _MaskedRows(NamedTuple):
    mask: Array
    indices: Array  # of the rows in the mask
    exact_index: "ExactIndex"  # of those rows


class ExactIndex(BaseIndex):
    """An index over rows in memory. Its search structures are built by the first search that needs them.

    The rows are stored in blocks, each at most half as large as the one before, so an added row is copied
    O(log n) times and no spare capacity is held. Each block is searched through one `Segment`.

    Parameters
    ----------
    data : ndarray or sparse matrix of shape (row_count, column_count)
    metric, p, metric_params
        As for `fit_metric`.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}
        Passed to `searcher_factory`.
    copy : bool
        If False, the index refers to `data`, which must not change.
    searcher_factory : SearcherFactory
        Creates the `Searcher` of each segment, from its distinct rows.
    """

    def __init__(
        self,
        data: Any,
        metric: str | Callable[..., float] = "euclidean",
        p: float | None = 2,
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        copy: bool = True,
        searcher_factory: SearcherFactory = create_exact_searcher,
    ) -> None:
        check_choice("algorithm", algorithm, ALGORITHMS)
        data = validate_array(data, copy)
        super().__init__(fit_metric(metric, p, metric_params, data))
        self._blocks = [data]
        self._metric_arguments = (metric, p, metric_params)
        self._algorithm = algorithm
        self._searcher_factory = searcher_factory
        self._reset_search_state()

    def _reset_search_state(self) -> None:
        """Initialize every attribute that is not pickled."""
        self._lock = Lock()  # held while segments are built
        self._row_count = sum(block.shape[0] for block in self._blocks)
        self._segments: list[tuple[int, Segment]] = []  # of a prefix of the blocks, each with its start row
        self._is_dense = isinstance(self._blocks[0], np.ndarray)
        self._is_precomputed = isinstance(self.metric, Precomputed)
        self._has_default_searchers = self._searcher_factory is create_exact_searcher
        self._unindexed_query_budget = _MAX_UNINDEXED_QUERIES
        self._is_prepared = False
        self._masked_rows: _MaskedRows | None = None  # of the last mask

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in _PICKLED_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.metric, Metric):  # an unpickled array may be read-only, and Numba would compile again
            self.metric = self.metric._replace(coefficients=np.array(self.metric.coefficients))
        self._reset_search_state()

    @property
    def data(self) -> Any:
        """All stored rows; a new array if there are several blocks."""
        return _stack_rows(self._blocks)

    def __len__(self) -> int:
        return self._row_count

    def add_rows(self, data: Any) -> None:
        """Append a copy of `data`. Later results equal those of an index that is built from all rows at once."""
        if self._is_precomputed:
            raise ValueError("Rows cannot be added with metric='precomputed'; fit the whole matrix again.")
        if self._is_dense and not isinstance(data, np.ndarray):
            raise ValueError("The stored rows are dense, so sparse rows cannot be added to them.")
        data = validate_array(data, copy=True)
        if not self._is_dense:
            data = type(self._blocks[0])(data, dtype=np.float64)
        metric_name, p, metric_params = self._metric_arguments
        was_prepared = self._is_prepared
        if is_estimated(metric_name, metric_params):
            data = _stack_rows([*self._blocks, data])
            self.metric = fit_metric(metric_name, p, metric_params, data)
            self._blocks = [data]
            self._reset_search_state()
        else:
            if isinstance(self.metric, Metric):
                self.metric.check_rows(data)
                self.metric = self.metric.extend_to_rows(data)
            self._append_block(data)
        self._masked_rows = None
        self._is_prepared = False
        if was_prepared:
            self.prepare_single_queries()

    def _append_block(self, block: Any) -> None:
        """Append `block`, merged with the last blocks until the one before is at least twice as large."""
        unchanged_count = len(self._blocks)
        merged_row_count = block.shape[0]
        while unchanged_count and self._blocks[unchanged_count - 1].shape[0] < 2 * merged_row_count:
            unchanged_count -= 1
            merged_row_count += self._blocks[unchanged_count].shape[0]
        merged_block = _stack_rows([*self._blocks[unchanged_count:], block])
        self._blocks = [*self._blocks[:unchanged_count], merged_block]
        self._segments = self._segments[:unchanged_count]
        self._row_count += block.shape[0]

    def prepare_single_queries(self) -> None:
        if not self._is_prepared:
            for block in self._blocks:
                compile_single_query_kernels(self.metric, block, self._algorithm, self._has_default_searchers)
            self._is_prepared = True

    def find_neighbors(
        self, queries: Any, search_params: SearchParams, representatives_only: bool = False
    ) -> NeighborLists:
        if search_params.mask is not None:
            return self._search_masked(queries, search_params.mask, search_params._replace(mask=None))
        if not isinstance(queries, np.ndarray) and self._is_dense and not self._is_precomputed:
            return self._search_densified(queries, search_params, representatives_only)
        needs_segments = self._segments or representatives_only
        if not needs_segments and self._can_search_unindexed(queries.shape[0]):
            self._unindexed_query_budget -= queries.shape[0]
            searcher = ScanSearcher(self.metric, as_kernel_array(self._blocks[0]), forced_precisions=[])
            return searcher.find_neighbors(queries, search_params)
        segment_results = [
            (start_row, segment.find_neighbors(queries, search_params, representatives_only))
            for start_row, segment in self._get_segments()
        ]
        if len(segment_results) == 1:
            return segment_results[0][1]
        return merge_lists(segment_results, search_params)

    def _search_masked(self, queries: Any, mask: Array, search_params: SearchParams) -> NeighborLists:
        """Search a copy of the rows in `mask`, which is kept for the next search with an equal mask."""
        masked_rows = self._masked_rows  # other threads may replace it
        if masked_rows is None or not np.array_equal(masked_rows.mask, mask):
            if not mask.any():
                return create_empty_lists(queries.shape[0])
            masked_rows = self._masked_rows = _MaskedRows(mask.copy(), np.flatnonzero(mask), self._select_rows(mask))
        if self._is_precomputed:
            queries = queries[:, masked_rows.indices]
        search_params = search_params._replace(k=min(search_params.k, len(masked_rows.indices)))
        lists = masked_rows.exact_index.find_neighbors(queries, search_params)
        return lists._replace(indices=masked_rows.indices[lists.indices])

    def _select_rows(self, mask: Array) -> "ExactIndex":
        """Return an index of the rows in `mask`, with the metric that was fitted to all rows."""
        block_masks = np.split(mask, np.cumsum([block.shape[0] for block in self._blocks[:-1]], dtype=np.int64))
        blocks = [
            block[np.flatnonzero(block_mask)]
            for block, block_mask in zip(self._blocks, block_masks, strict=True)
            if block_mask.any()
        ]
        index = object.__new__(ExactIndex)
        index.__setstate__(self.__getstate__() | {"_blocks": [_stack_rows(blocks)]})
        return index

    def _search_densified(self, queries: Any, search_params: SearchParams, representatives_only: bool) -> NeighborLists:
        """Convert sparse `queries` to dense ones block by block, and search for those."""
        query_slices = split_range(queries.shape[0], 1, _MAX_DENSIFIED_VALUES // queries.shape[1])
        batches = [
            self.find_neighbors(
                queries[query_slice].toarray(), search_params.select_queries(query_slice), representatives_only
            )
            for query_slice in query_slices
        ]
        return concatenate_lists(batches)

    def _can_search_unindexed(self, query_count: int) -> bool:
        """Return whether to compute all exact distances of `query_count` queries, and build no segment."""
        return (
            query_count <= self._unindexed_query_budget
            and self._has_default_searchers
            and len(self._blocks) == 1
            and self._is_dense
            and isinstance(self.metric, Metric)
            and not self._is_precomputed
        )

    def compute_row_hashes(self) -> Array:
        return np.concatenate([self._hash_block(block) for block in self._blocks])

    def _hash_block(self, block: Any) -> Array:
        """Return the hash of each row. Precomputed and sparse rows are first reduced to one value each."""
        if self._is_precomputed:  # the columns follow the order of the rows, so the reduction must ignore it
            row_maxima = block.max(axis=1)
            if not self._is_dense:
                row_maxima = row_maxima.toarray()
            block = np.asarray(row_maxima).reshape(-1, 1)
        elif not self._is_dense:
            column_weights = np.sqrt(np.arange(2.0, block.shape[1] + 2))  # distinct, so that rows rarely collide
            block = (block @ column_weights)[:, None]
        return hash_rows(as_kernel_array(block))

    def count_distinct_rows(self) -> int:
        return sum(segment.distinct_count for _, segment in self._get_segments())

    def get_representative_indices(self) -> Array | None:
        if self.count_distinct_rows() == len(self):
            return None
        return np.concatenate(
            [start_row + segment.get_representative_indices() for start_row, segment in self._get_segments()]
        )

    def _get_segments(self) -> list[tuple[int, Segment]]:
        """Return the start row and the segment of each block, and first build the segments that are missing."""
        if len(self._segments) < len(self._blocks):
            with self._lock:
                segments = self._segments.copy()  # other threads read `_segments` without the lock
                start_row = sum(segment.row_count for _, segment in segments)
                for block in self._blocks[len(segments) :]:
                    data = as_kernel_array(block) if isinstance(block, np.ndarray) else block
                    segments.append((start_row, Segment(self.metric, data, self._algorithm, self._searcher_factory)))
                    start_row += block.shape[0]
                self._segments = segments
        return self._segments
