"""The assignment and update steps of k-means for sparse rows and dense centers."""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import jit_kernel, uint64
from nearkin.kernels.simd.reduction import SparseRows
from nearkin.kernels.simd.vectors import fill_array, load_like, make_eight_zeros, prevent_unroll, store_vector

AMBIGUOUS_LABEL = -1

# |x|^2 + |c|^2 - 2 x.c has too few correct digits below this fraction of |x|^2 + |c|^2, or close to underflow.
_MIN_RELATIVE_LOSS = 2.0**-12
_MIN_ABSOLUTE_LOSS = 2.0**-900

_TRANSPOSE_BLOCK_SIZE = 256  # columns, so that the rows being written stay in cache; empirical
_VECTOR_SIZE = 8  # centers in one accumulator


@jit_kernel
def transpose_centers(
    centers: Array, transposed_centers: Array, squared_norms: Array, start_column: int, stop_column: int
) -> None:
    """Copy a range of columns to `transposed_centers[column, center]`, and add their squares to `squared_norms`."""
    for block_start in range(start_column, stop_column, _TRANSPOSE_BLOCK_SIZE):
        block_stop = min(block_start + _TRANSPOSE_BLOCK_SIZE, stop_column)
        for center_index in range(len(centers)):
            square_sum = 0.0
            for column in range(uint64(block_start), uint64(block_stop)):
                transposed_centers[column, center_index] = centers[center_index, column]
                square_sum += centers[center_index, column] ** 2
            squared_norms[center_index] += square_sum


@jit_kernel
def assign_sparse(
    data: SparseRows,
    row_squared_norms: Array,
    transposed_centers: Array,
    center_squared_norms: Array,
    start_row: int,
    labels: Array,
    losses: Array,
) -> None:
    """Write the nearest center of each row from `start_row` on to `labels`, and its two least squared distances.

    `transposed_centers` is [column, center], padded to a multiple of 8 centers. `losses` is [row, nearest or second].
    A row gets AMBIGUOUS_LABEL if cancellation makes one of its distances inaccurate.
    """
    padded_k = transposed_centers.shape[1]
    dot_products = np.empty(padded_k)
    for row in range(len(labels)):
        start_entry = data.indptr[start_row + row]
        stop_entry = data.indptr[start_row + row + 1]
        start_center = 0
        while start_center < padded_k:
            # Four accumulators stay in registers. Those past the last center repeat the last vector.
            sums_0 = sums_1 = sums_2 = sums_3 = make_eight_zeros(np.float64)
            max_offset = padded_k - start_center - _VECTOR_SIZE
            offset_1 = min(_VECTOR_SIZE, max_offset)
            offset_2 = min(2 * _VECTOR_SIZE, max_offset)
            offset_3 = min(3 * _VECTOR_SIZE, max_offset)
            for entry in range(uint64(start_entry), uint64(stop_entry)):
                index = data.column_indices[entry] * padded_k + start_center
                value = data.values[entry]
                sums_0 += load_like(sums_0, transposed_centers, index) * value
                sums_1 += load_like(sums_0, transposed_centers, index + offset_1) * value
                sums_2 += load_like(sums_0, transposed_centers, index + offset_2) * value
                sums_3 += load_like(sums_0, transposed_centers, index + offset_3) * value
            for offset, sums in ((0, sums_0), (offset_1, sums_1), (offset_2, sums_2), (offset_3, sums_3)):
                store_vector(dot_products, start_center + offset, sums)
            start_center = prevent_unroll(start_center + 4 * _VECTOR_SIZE)

        nearest_center = 0
        min_loss = second_loss = np.inf
        is_accurate = True
        for center_index in range(len(center_squared_norms)):
            norm_sum = row_squared_norms[start_row + row] + center_squared_norms[center_index]
            loss = norm_sum - 2 * dot_products[center_index]
            is_accurate &= loss > _MIN_RELATIVE_LOSS * norm_sum + _MIN_ABSOLUTE_LOSS
            if loss < min_loss:
                nearest_center = center_index
            second_loss = min(second_loss, max(min_loss, loss))
            min_loss = min(min_loss, loss)
        labels[row] = nearest_center if is_accurate else AMBIGUOUS_LABEL
        losses[row, 0] = min_loss
        losses[row, 1] = second_loss


@jit_kernel
def average_sparse(
    data: SparseRows, weights: Array, labels: Array, cluster_weights: Array, cluster_mask: Array, means: Array
) -> None:
    """Write the weighted mean of each cluster that is set in `cluster_mask` to `means[cluster]`."""
    for cluster in range(len(means)):
        if cluster_mask[cluster]:
            fill_array(means[cluster], 0)
    for row in range(len(labels)):
        if cluster_mask[labels[row]]:
            mean = means[labels[row]]
            fraction = weights[row] / cluster_weights[labels[row]]
            for entry in range(uint64(data.indptr[row]), uint64(data.indptr[row + 1])):
                mean[np.uint32(data.column_indices[entry])] += fraction * data.values[entry]
