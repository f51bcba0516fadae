"""Operations on validated data, which is a dense array or a CSR matrix."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array, as_sparse_rows, get_block_size
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.runtime.costs import (
    estimate_distance_cycles,
    estimate_sparse_center_distance_cycles,
    is_vectorized_center_distance_faster,
)
from nearkin.engine.runtime.limits import check_result_size
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.kernels.kmeans.distances import compute_assigned_distances, compute_distances, compute_euclidean_distances

# Empirical. They select the code that seeds and sums, so changing them changes results.
_MAX_TINY_VALUE_COUNT = 6000
_ROW_OVERHEAD_VALUE_COUNT = 20

_BLOCK_ROW_MULTIPLE = 16  # whole vectors on every processor
_BLOCK_DISTANCE_COUNT = 2**16  # the output of one block stays in the cache
_MIN_BLOCK_ROW_COUNT = 64


def is_tiny(data: Array) -> bool:
    """Return whether dense `data` is so small that packing it, or compiling the tile, would dominate the cost."""
    return len(data) == 1 or len(data) * (data.shape[1] + _ROW_OVERHEAD_VALUE_COUNT) <= _MAX_TINY_VALUE_COUNT


def count_values_per_row(data: Any) -> float:
    """Return the mean number of stored values in a row. A sparse row counts one more for its offset."""
    return data.shape[1] if isinstance(data, np.ndarray) else 1 + data.nnz / data.shape[0]


def take_dense_rows(data: Any, indices: Array) -> Array:
    """Return `data[indices]` as a C-ordered float64 array."""
    selection = data[indices] if isinstance(data, np.ndarray) else data[indices].toarray()
    return np.ascontiguousarray(selection, np.float64)


def compute_assigned_losses(geometry: Geometry, data: Array, centers: Array, labels: Array) -> Array:
    """Return the loss of each row of the dense `data` to the center of its label."""
    distances = np.empty(len(data))

    def measure_block(block: slice) -> None:
        block_data = as_kernel_array(data[block])
        compute_assigned_distances(geometry.metric, block_data, centers, labels[block], distances[block])

    map_row_blocks(measure_block, len(data), estimate_distance_cycles(data.shape[1]), 1, get_block_size(data))
    return geometry.distances_to_losses(distances)


def compute_center_distances(geometry: Geometry, data: Any, centers: Array) -> Array:
    """Return the exact distance from each row of `data` to each row of `centers`, in shape (row_count, k)."""
    row_count, column_count = data.shape
    k = len(centers)
    metric = geometry.metric
    check_result_size(row_count, k, "distances")
    distances = np.empty((row_count, k))
    if isinstance(data, np.ndarray):
        use_vectorized_kernel = (
            geometry.has_identity_embedding
            and not is_tiny(data)  # tiny data is not worth a compilation
            and is_vectorized_center_distance_faster(row_count, column_count, k)
        )
        kernel = compute_euclidean_distances if use_vectorized_kernel else compute_distances
        max_block_size = min(get_block_size(data, is_copied=True), _MIN_BLOCK_ROW_COUNT + _BLOCK_DISTANCE_COUNT // k)
        map_row_blocks(
            lambda block: kernel(metric, as_kernel_array(data[block], np.float64), centers, distances[block]),
            row_count,
            k * estimate_distance_cycles(column_count),
            _BLOCK_ROW_MULTIPLE,
            max_block_size,
        )
    else:
        sparse_centers = as_sparse_rows(type(data)(centers))
        map_row_blocks(
            lambda block: compute_distances(metric, as_sparse_rows(data[block]), sparse_centers, distances[block]),
            row_count,
            estimate_sparse_center_distance_cycles(len(sparse_centers.values), k, count_values_per_row(data)),
        )
    return distances
