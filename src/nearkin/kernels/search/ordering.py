"""Sorting of neighbor lists by (distance, index).

A list is the range of `count` entries from `start` on in the parallel arrays `distances` and `indices`.
"""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, jit_kernel

MAX_SORTED_LENGTH = 48  # a longer list is a max-heap until the search ends; empirical


@inline_function
def precedes_neighbor(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    """Return whether (distance, index) is less than (other_distance, other_index), without a branch."""
    return (distance < other_distance) | ((distance == other_distance) & (index < other_index))


@inline_function
def insert_sorted(distances: Array, indices: Array, start: int, slot: int, distance: float, index: int) -> None:
    """Insert a neighbor into the sorted entries from `start` to `slot`, overwriting the entry at `slot`."""
    while slot > start and precedes_neighbor(distance, index, distances[slot - 1], indices[slot - 1]):
        distances[slot] = distances[slot - 1]
        indices[slot] = indices[slot - 1]
        slot -= 1
    distances[slot] = distance
    indices[slot] = index


@device_function
def sift_down(distances: Array, indices: Array, start: int, count: int, slot: int, distance: float, index: int) -> None:
    """Replace the entry at `slot` of a max-heap with a neighbor, and restore the heap order below it."""
    while 2 * slot + 1 < count:
        child = start + 2 * slot + 1
        sibling = min(child + 1, start + count - 1)
        child += precedes_neighbor(distances[child], indices[child], distances[sibling], indices[sibling])
        if not precedes_neighbor(distance, index, distances[child], indices[child]):
            break
        distances[start + slot] = distances[child]
        indices[start + slot] = indices[child]
        slot = child - start
    distances[start + slot] = distance
    indices[start + slot] = index


@device_function
def make_heap(distances: Array, indices: Array, start: int, count: int) -> None:
    """Reorder a list into a max-heap."""
    for slot in range(count // 2 - 1, -1, -1):
        sift_down(distances, indices, start, count, slot, distances[start + slot], indices[start + slot])


@device_function
def sort_list(distances: Array, indices: Array, start: int, count: int) -> None:
    """Sort a list in place: by insertion sort if it is short, and otherwise by heapsort."""
    # Skip the sorted prefix: ties mostly arrive in order, and are the most expensive input for a heap.
    sorted_stop = start + 1
    while sorted_stop < start + count and precedes_neighbor(
        distances[sorted_stop - 1], indices[sorted_stop - 1], distances[sorted_stop], indices[sorted_stop]
    ):
        sorted_stop += 1
    if count <= MAX_SORTED_LENGTH or sorted_stop == start + count:
        for slot in range(sorted_stop, start + count):
            insert_sorted(distances, indices, start, slot, distances[slot], indices[slot])
        return
    make_heap(distances, indices, start, count)
    for heap_size in range(count - 1, 0, -1):
        distance = distances[start + heap_size]
        index = indices[start + heap_size]
        distances[start + heap_size] = distances[start]
        indices[start + heap_size] = indices[start]
        sift_down(distances, indices, start, heap_size, 0, distance, index)


def needs_sorting(k: int) -> bool:
    """Return whether a collector leaves lists of `k` neighbors as heaps, which `sort_lists` must then sort."""
    return k > MAX_SORTED_LENGTH


@inline_function
def _find_bucket(distance: float, min_distance: float, scale: float, bucket_count: int) -> int:
    """Return an index below `bucket_count` for any `distance` of at least `min_distance`, and for NaN."""
    position = (distance - min_distance) * scale
    return int(position) if position < bucket_count else bucket_count - 1


@jit_kernel
def sort_lists(distances: Array, indices: Array, indptr: Array) -> None:
    """Sort each list of a CSR layout, by a bucket sort on distance followed by `sort_list` within each bucket."""
    max_count = 0
    for list_index in range(len(indptr) - 1):
        max_count = max(max_count, indptr[list_index + 1] - indptr[list_index])
    distance_buffer = np.empty(max_count)
    index_buffer = np.empty(max_count, np.int64)
    bucket_offsets = np.empty(max_count + 2, np.int64)
    for list_index in range(len(indptr) - 1):
        start = indptr[list_index]
        count = indptr[list_index + 1] - indptr[list_index]
        min_distance = np.inf
        max_distance = -np.inf
        for slot in range(count):
            distance_buffer[slot] = distances[start + slot]
            index_buffer[slot] = indices[start + slot]
            bucket_offsets[slot + 2] = 0
            min_distance = min(min_distance, distance_buffer[slot])
            max_distance = max(max_distance, distance_buffer[slot])
        scale = (count - 1) / (max_distance - min_distance)
        bucket_offsets[0] = 0
        bucket_offsets[1] = 0
        if not 0 < scale < np.inf:  # fewer than two distinct distances, or an unbounded range
            sort_list(distances, indices, start, count)
            continue
        for slot in range(count):
            bucket_offsets[_find_bucket(distance_buffer[slot], min_distance, scale, count) + 2] += 1
        for bucket in range(count):
            bucket_offsets[bucket + 2] += bucket_offsets[bucket + 1]
        for slot in range(count):
            bucket = _find_bucket(distance_buffer[slot], min_distance, scale, count) + 1
            distances[start + bucket_offsets[bucket]] = distance_buffer[slot]
            indices[start + bucket_offsets[bucket]] = index_buffer[slot]
            bucket_offsets[bucket] += 1
        for bucket in range(count):
            if bucket_offsets[bucket + 1] - bucket_offsets[bucket] > 1:
                sort_list(
                    distances,
                    indices,
                    start + bucket_offsets[bucket],
                    bucket_offsets[bucket + 1] - bucket_offsets[bucket],
                )
