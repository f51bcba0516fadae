"""The fixed order in which the terms of an exact distance are combined.

Column j is added to partial sum j % 8, and the eight partial sums are joined pairwise. The columns after the last
multiple of 8 are then added one by one. Up to 128 columns this is the order of NumPy's `sum`.

A reducer is a named tuple with the methods `add_column_term` and `join_partial_sums`. Every `Metric` is one.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import declare_method, dispatch_by_type, inline_function
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.simd.vectors import (
    convert_dtype,
    load_like,
    load_vector,
    make_eight_zeros,
    make_zeros,
    prevent_unroll,
    select_lanes,
)


class SparseRows(NamedTuple):
    """A CSR matrix whose column indices are strictly increasing within each row."""

    indptr: Array
    column_indices: Array
    values: Array
    shape: tuple[int, int]


# (reducer, total, left_value, right_value, column) -> the total with this column's term added
add_column_term = declare_method("add_column_term")
# (reducer, vector of eight partial sums) -> their total
join_partial_sums = declare_method("join_partial_sums")


def _reduce_dense_terms(reducer: Any, left: Array, left_index: int, right: Array, right_index: int) -> float:
    column_count = right.shape[1]
    left_offset = left_index * column_count
    right_offset = right_index * column_count
    tail_start = column_count & -8
    total = 0.0
    column = 0
    if tail_start:
        totals = make_eight_zeros(np.float64)
        while column < tail_start:
            left_value = convert_dtype(load_like(totals, left, left_offset + column), np.float64)
            right_value = convert_dtype(load_like(totals, right, right_offset + column), np.float64)
            totals = add_column_term(reducer, totals, left_value, right_value, column)
            column = prevent_unroll(column + 8)
        total = join_partial_sums(reducer, totals)
    while column < column_count:
        left_value = np.float64(load_like(total, left, left_offset + column))
        right_value = np.float64(load_like(total, right, right_offset + column))
        total = add_column_term(reducer, total, left_value, right_value, column)
        column = prevent_unroll(column + 1)
    return total


@inline_function
def _sum_four_residues(reducer: Any, left: Array, row_offset: int, block: Array, first_residue: int) -> Any:
    """Return the total of the four partial sums from `first_residue` on, for each lane of `block`."""
    sum_0 = sum_1 = sum_2 = sum_3 = make_zeros(np.float64)
    for column in range(first_residue, len(block) & -8, 8):
        offset = row_offset + column
        value = load_like(0.0, left, offset)
        sum_0 = add_column_term(reducer, sum_0, value, load_vector(block, column * LANE_COUNT), column)
        value = load_like(0.0, left, offset + 1)
        sum_1 = add_column_term(reducer, sum_1, value, load_vector(block, (column + 1) * LANE_COUNT), column + 1)
        value = load_like(0.0, left, offset + 2)
        sum_2 = add_column_term(reducer, sum_2, value, load_vector(block, (column + 2) * LANE_COUNT), column + 2)
        value = load_like(0.0, left, offset + 3)
        sum_3 = add_column_term(reducer, sum_3, value, load_vector(block, (column + 3) * LANE_COUNT), column + 3)
    return (sum_0 + sum_1) + (sum_2 + sum_3)


@inline_function
def reduce_block_terms(reducer: Any, left: Array, left_index: int, block: Array) -> Any:
    """Return `reduce_terms` of the float64 row `left[left_index]` and each lane of `block`.

    `reducer` must join its partial sums by addition.
    """
    column_count = len(block)
    column = len(block) & -8
    row_offset = left_index * column_count
    totals = _sum_four_residues(reducer, left, row_offset, block, 0) + _sum_four_residues(
        reducer, left, row_offset, block, 4
    )
    while column < column_count:
        value = load_like(0.0, left, row_offset + column)
        totals = add_column_term(reducer, totals, value, load_vector(block, column * LANE_COUNT), column)
        column = prevent_unroll(column + 1)
    return totals


_PARTIAL_SUM_INDICES = np.arange(8.0)


def _reduce_sparse_terms(reducer: Any, left: SparseRows, left_index: int, right: SparseRows, right_index: int) -> float:
    """Merge the entries of two sparse rows, adding each term to the same partial sum as for dense rows."""
    column_count = right.shape[1]
    left_entry = left.indptr[left_index]
    left_stop = left.indptr[left_index + 1]
    right_entry = right.indptr[right_index]
    right_stop = right.indptr[right_index + 1]
    totals = make_eight_zeros(np.float64)
    total = 0.0
    is_joined = False
    partial_sum_indices = load_like(totals, _PARTIAL_SUM_INDICES, 0)
    while left_entry < left_stop or right_entry < right_stop:
        left_column = left.column_indices[left_entry] if left_entry < left_stop else column_count
        right_column = right.column_indices[right_entry] if right_entry < right_stop else column_count
        column = min(left_column, right_column)
        left_value = np.float64(left.values[left_entry]) if left_column == column else 0.0
        right_value = np.float64(right.values[right_entry]) if right_column == column else 0.0
        left_entry += left_column == column
        right_entry += right_column == column
        if column < column_count & -8:
            is_other_lane = partial_sum_indices != column & 7
            zeros = make_eight_zeros(np.float64)
            left_lanes = select_lanes(is_other_lane, 0, zeros + left_value)
            right_lanes = select_lanes(is_other_lane, 0, zeros + right_value)
            totals = add_column_term(reducer, totals, left_lanes, right_lanes, column & -8)
        else:
            if not is_joined:
                total = join_partial_sums(reducer, totals)
            total = add_column_term(reducer, total, left_value, right_value, column)
            is_joined = True
    return total if is_joined else join_partial_sums(reducer, totals)


@dispatch_by_type
def reduce_terms(reducer: Any, left: Any, left_index: Any, right: Any, right_index: Any) -> Any:
    """Combine the terms of `reducer` over the columns of `left[left_index]` and `right[right_index]`.

    For sparse rows, the term of two zeros must leave the total unchanged.
    """
    return _reduce_dense_terms if isinstance(right, types.Array) else _reduce_sparse_terms
