"""Search among sparse rows, through an inverted index of the rows that are nonzero in each column.

A pair's total of terms is the sum of each row's total against the zero vector, plus a correction for each column in
which both are nonzero. That sum can cancel, so it only excludes rows; the rest get exact distances. For the
inner product, the total is the corrections alone.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, int64, jit_kernel, uint64
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.metrics.base import (
    FLOAT64_EPSILON,
    Metric,
    compute_sparse_correction,
    compute_term,
    get_disjoint_distance,
    get_sparse_scale,
    get_sparse_total_weight,
    to_sparse_limit,
    weigh_term,
)
from nearkin.kernels.search.collector import Collector, evaluate_candidate, push_candidate
from nearkin.kernels.simd.reduction import SparseRows
from nearkin.kernels.simd.vectors import (
    convert_dtype,
    fill_array,
    find_lowest_bit,
    load_vector,
    make_zeros,
    mask_first,
    reinterpret_bits,
    select_lanes,
    store_vector,
    to_bitmask,
)

_NEGATIVE_ZERO_BITS = int64(-(2**63))  # marks a row with no correction: no sum of corrections is -0.0
_UNDERFLOW_MARGIN = 2.0**-890  # covers the terms that a total below MIN_SAFE_SUM may have lost
_EXTRA_TERM_COUNT = 1024  # a safety margin on the number of rounded terms in a total
# The columns of `dense_entries`, which has a row for each of a query's entries in a dense column.
_VALUE, _WEIGHT = range(2)
_CHUNK_SIZE = 2048  # rows whose corrections stay in the L1 cache while the dense columns are added
_ALL_LANES = (1 << LANE_COUNT) - 1
# For unit rows in float32: each correction rounds both values and their product, and adding it rounds once more.
_FLOAT32_EPSILON = 2.0**-23
_FLOAT32_EXTRA_ROUNDINGS = 4


class InvertedIndex(NamedTuple):
    """The embedded rows, transposed. Columns with many nonzeros are also stored densely, for vector loads."""

    start_row: int  # of the rows that it covers; its own row indices are relative to this
    totals: Array  # from `embed_sparse`, for the rows from `start_row` on
    postings: SparseRows  # for each column, the rows that are nonzero in it
    dense_columns: Array  # [dense slot, row], with `LANE_COUNT` elements of padding
    dense_slots: Array  # for each column, its index in `dense_columns`, or -1


class _Workspace(NamedTuple):
    """The state of one query, in the dtype of the inverted index."""

    corrections: Array  # for each row
    dense_offsets: Array  # into `dense_columns`
    dense_entries: Array  # [entry, _VALUE or _WEIGHT]


@inline_function
def _widen_limit(total: float, tolerance: float) -> float:
    return total + abs(total) * tolerance + _UNDERFLOW_MARGIN


@inline_function
def _compute_weighted_term(metric: Metric, difference: float, column: int) -> float:
    return weigh_term(metric, compute_term(metric, difference), column)


@jit_kernel
def _embed_rows(metric: Metric, data: SparseRows, values: Array, totals: Array) -> None:
    for row_index in range(data.shape[0]):
        scale = get_sparse_scale(metric, data, row_index)
        total = 0.0 if scale else 1.0  # a row with no direction is a unit vector on an axis of its own
        for entry in range(data.indptr[row_index], data.indptr[row_index + 1]):
            values[entry] = data.values[entry] * scale
            total += _compute_weighted_term(metric, values[entry], data.column_indices[entry])
        totals[row_index] = total


def embed_sparse(metric: Metric, data: SparseRows) -> tuple[Array, Array]:
    """Return the embedded values of `data`, and each row's total of terms against zero, padded by `LANE_COUNT`."""
    values = np.zeros(len(data.values))
    totals = np.zeros(data.shape[0] + LANE_COUNT)
    _embed_rows(metric, data, values, totals)
    return values, totals


@inline_function
def _scatter_corrections(
    metric: Metric,
    queries: SparseRows,
    query_values: Array,
    query_index: int,
    index: InvertedIndex,
    workspace: _Workspace,
) -> int:
    """Add the corrections of the query's sparse columns. List its entries in dense ones, and return their count."""
    postings = index.postings
    corrections = workspace.corrections
    dense_count = 0
    for entry in range(queries.indptr[query_index], queries.indptr[query_index + 1]):
        column = queries.column_indices[entry]
        query_value = convert_dtype(query_values[entry], corrections)
        weight = convert_dtype(weigh_term(metric, 1.0, column), corrections)
        if index.dense_slots[column] >= 0:
            workspace.dense_offsets[dense_count] = index.dense_slots[column] * len(corrections)
            workspace.dense_entries[dense_count, _VALUE] = query_value
            workspace.dense_entries[dense_count, _WEIGHT] = weight
            dense_count += 1
            continue
        for posting in range(uint64(postings.indptr[column]), uint64(postings.indptr[column + 1])):
            correction = compute_sparse_correction(metric, query_value, postings.values[posting])
            corrections[np.uint32(postings.column_indices[posting])] += correction * weight
    return dense_count


@inline_function
def _add_dense_corrections(
    metric: Metric, index: InvertedIndex, workspace: _Workspace, dense_count: int, start_row: int, stop_row: int
) -> None:
    """Add the corrections of the query's dense columns to the rows from `start_row` to `stop_row`."""
    for dense_index in range(dense_count):
        column_offset = workspace.dense_offsets[dense_index]
        query_value = workspace.dense_entries[dense_index, _VALUE]
        weight = workspace.dense_entries[dense_index, _WEIGHT]
        for row in range(start_row, stop_row, LANE_COUNT):
            row_values = load_vector(index.dense_columns, column_offset + row)
            changes = compute_sparse_correction(metric, query_value, row_values) * weight
            changes = select_lanes(row_values == 0, -0.0, changes)
            store_vector(workspace.corrections, row, load_vector(workspace.corrections, row) + changes)


@jit_kernel
def scan_sparse(
    metric: Metric,
    queries: SparseRows,
    embedded_queries: tuple[Array, Array],
    data: SparseRows,
    inverted_index: InvertedIndex,
    max_row_entries: int,
    collector: Collector,
) -> None:
    """Search the rows of `data` that `inverted_index` covers. `embedded_queries` comes from `embed_sparse`."""
    row_count = inverted_index.postings.shape[1]
    totals = inverted_index.totals
    k = collector.k
    query_values, query_totals = embedded_queries
    dense_columns = inverted_index.dense_columns
    corrections = np.empty(row_count + LANE_COUNT, dense_columns.dtype)
    fill_array(corrections, -0.0)
    workspace = _Workspace(
        corrections, np.empty(len(dense_columns), np.int64), np.empty((len(dense_columns), 2), dense_columns.dtype)
    )
    candidate_rows = np.empty(row_count, np.int32)
    candidate_corrections = np.empty(row_count)
    # Collects the k lowest upper bounds on one query's totals.
    bound_counts = np.zeros(2, np.int64)
    bounds = Collector(k, np.empty(1), bound_counts, np.empty(k), np.empty(k, np.int64), np.empty(0, np.int32))
    for query_index in range(queries.shape[0]):
        dense_count = _scatter_corrections(metric, queries, query_values, query_index, inverted_index, workspace)

        # A metric that is not a sum (Chebyshev, Jaccard) gets a tolerance of NaN, which excludes nothing.
        entry_count = queries.indptr[query_index + 1] - queries.indptr[query_index]
        term_count = max_row_entries + entry_count + _EXTRA_TERM_COUNT
        tolerance = 16 * term_count * FLOAT64_EPSILON * 2.0**metric.p if math.isfinite(metric.p) else np.nan
        if corrections.itemsize == 4:
            tolerance += (entry_count + _FLOAT32_EXTRA_ROUNDINGS) * _FLOAT32_EPSILON
        query_total = query_totals[query_index]
        upper_factor = get_sparse_total_weight(metric) + tolerance
        lower_factor = get_sparse_total_weight(metric) - tolerance
        max_total = to_sparse_limit(metric, collector.limits[query_index])
        limit = _widen_limit(max_total, tolerance)

        # List each row whose lower bound is within the limit so far, and reset the corrections.
        bounds.limits[0] = np.inf
        bound_counts[0] = 0
        candidate_count = 0
        for chunk_start in range(0, row_count, _CHUNK_SIZE):
            chunk_stop = min(chunk_start + _CHUNK_SIZE, row_count)
            _add_dense_corrections(metric, inverted_index, workspace, dense_count, chunk_start, chunk_stop)
            for start_row in range(chunk_start, chunk_stop, LANE_COUNT):
                sums = convert_dtype(load_vector(corrections, start_row), np.float64)
                lower_bounds = (load_vector(totals, start_row) + query_total) * lower_factor + sums
                candidate_mask = ~to_bitmask((lower_bounds > limit) & (lower_bounds < np.inf)) & _ALL_LANES
                if candidate_mask:
                    candidate_mask &= mask_first(row_count - start_row)
                while candidate_mask:
                    row_index = start_row + find_lowest_bit(candidate_mask)
                    candidate_mask &= candidate_mask - 1
                    candidate_rows[candidate_count] = row_index
                    candidate_corrections[candidate_count] = corrections[row_index]
                    candidate_count += 1
                    upper_bound = (totals[row_index] + query_total) * upper_factor + corrections[row_index]
                    if k and upper_bound < bounds.limits[0]:
                        push_candidate(bounds, 0, row_index, upper_bound)
                        limit = _widen_limit(min(max_total, bounds.limits[0]), tolerance)
                store_vector(corrections, start_row, make_zeros(corrections) * -1)

        disjoint_distance = get_disjoint_distance(metric, query_total)
        for candidate in range(candidate_count):
            row_index = int64(candidate_rows[candidate])
            correction = candidate_corrections[candidate]
            if limit < (totals[row_index] + query_total) * lower_factor + correction < np.inf:
                continue
            row_index += inverted_index.start_row
            if disjoint_distance >= 0 and reinterpret_bits(correction, np.int64) == _NEGATIVE_ZERO_BITS:
                push_candidate(collector, query_index, row_index, disjoint_distance)
            else:
                evaluate_candidate(metric, queries, query_index, data, row_index, collector)
