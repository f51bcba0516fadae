"""Exact search among sparse rows, through an inverted index."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearkin.engine.data.conversion import as_sparse_rows
from nearkin.engine.runtime.costs import (
    MAX_SPARSE_TASK_CYCLES,
    SPARSE_INDEX_CYCLES_PER_ENTRY,
    estimate_sparse_query_cycles,
)
from nearkin.engine.runtime.threads import run_tasks, split_range
from nearkin.engine.search.blocks import search_in_blocks
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.search.collector import Collector
from nearkin.kernels.search.sparse_scan import InvertedIndex, embed_sparse, scan_sparse
from nearkin.thread_limits import get_thread_count

# A column with more than one nonzero in this many rows is also stored densely, for vector instructions (empirical).
_MAX_ROWS_PER_DENSE_NONZERO = 8
_MIN_ENTRIES_PER_COLUMN = 4


def _build_inverted_index(metric: Metric, matrix: Any, row_slice: slice) -> InvertedIndex:
    """Transpose the embedded rows `matrix[row_slice]`, and add dense copies of their frequent columns."""
    indptr = matrix.indptr[row_slice.start : row_slice.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    row_count = len(indptr) - 1
    column_count = matrix.shape[1]
    block = csr_array((matrix.data[entries], matrix.indices[entries], indptr - indptr[0]), (row_count, column_count))
    embedded_values, totals = embed_sparse(metric, as_sparse_rows(block))
    block.data = embedded_values.astype(np.float32) if metric.has_unit_sparse_rows else embedded_values
    postings = block.T.tocsr()
    frequent_columns = np.flatnonzero(np.diff(postings.indptr) > row_count / _MAX_ROWS_PER_DENSE_NONZERO)
    dense_columns = np.zeros((len(frequent_columns), len(totals)), postings.dtype)
    dense_columns[:, :row_count] = postings[frequent_columns].toarray()
    dense_indices = np.full(column_count, -1, np.int32)  # each column's index in `dense_columns`, or -1
    dense_indices[frequent_columns] = np.arange(len(frequent_columns))
    return InvertedIndex(
        row_slice.start, totals, as_sparse_rows(postings, postings.dtype), dense_columns, dense_indices
    )


class SparseSearcher:
    """Searches a canonical CSR `matrix`, for dense or sparse queries."""

    def __init__(self, metric: Metric, matrix: Any) -> None:
        self._metric = metric
        self._data = as_sparse_rows(matrix)
        row_count, column_count = matrix.shape
        # Each thread indexes a range of rows. An index has arrays over all columns, so it needs enough entries.
        max_index_count = max(1, matrix.nnz // (_MIN_ENTRIES_PER_COLUMN * column_count))
        thread_count = min(get_thread_count(matrix.nnz * SPARSE_INDEX_CYCLES_PER_ENTRY), max_index_count)
        row_slices = split_range(row_count, thread_count, row_count)
        self._inverted_indexes = run_tasks(partial(_build_inverted_index, metric, matrix), row_slices, thread_count)
        self._max_row_nonzeros = int(np.diff(matrix.indptr).max())
        self._query_cycles = estimate_sparse_query_cycles(matrix.shape[0], matrix.nnz)

    def find_neighbors(self, queries: Any, search_params: SearchParams) -> NeighborLists:
        def search_block(query_slice: slice, collector: Collector) -> None:
            block = as_sparse_rows(csr_array(queries[query_slice]))
            embedded_block = embed_sparse(self._metric, block)
            for index in self._inverted_indexes:
                scan_sparse(self._metric, block, embedded_block, self._data, index, self._max_row_nonzeros, collector)

        query_count = queries.shape[0]
        thread_count = get_thread_count(query_count * self._query_cycles)
        max_block_size = max(1, MAX_SPARSE_TASK_CYCLES // self._query_cycles)
        return search_in_blocks(query_count, search_params, thread_count, max_block_size, search_block)
