"""The collector, which receives every search's exact distances and keeps the k nearest or all within a radius."""

import math
from typing import Any, NamedTuple

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel, uint64
from nearkin.kernels.metrics.base import Metric, compute_distance
from nearkin.kernels.search.ordering import (
    MAX_SORTED_LENGTH,
    insert_sorted,
    make_heap,
    precedes_neighbor,
    sift_down,
    sort_list,
)


class Collector(NamedTuple):
    """The neighbors that a search has found so far, for a block of queries."""

    k: int  # 0 selects a radius search, which keeps every row within the limit
    limits: Array  # for each query, the distance beyond which a row cannot be a neighbor
    counts: Array  # the neighbor count of each query, followed by the total for a radius search
    distances: Array  # k for each query; for a radius search, all in order of arrival, up to the array's capacity
    indices: Array  # parallel to `distances`
    query_indices: Array  # for a radius search, the query of each entry


@inline_function
def push_candidate(collector: Collector, query_index: int, row_index: int, distance: float) -> bool:
    """Add a row to the query's neighbors if it qualifies. Return whether `distance` was within the query's limit."""
    if distance > collector.limits[query_index]:
        return False
    k = collector.k
    count = collector.counts[query_index]
    distances = collector.distances
    indices = collector.indices
    if k == 0:
        slot = collector.counts[-1]
        if slot < len(indices):
            distances[slot] = distance
            indices[slot] = row_index
            collector.query_indices[slot] = query_index
        collector.counts[query_index] += 1
        collector.counts[-1] += 1
        return True
    start = query_index * k
    # A short list is sorted, with its farthest neighbor last. A long one is a max-heap.
    worst_slot = start + k - 1 if k <= MAX_SORTED_LENGTH else start
    if count == k and not precedes_neighbor(distance, row_index, distances[worst_slot], indices[worst_slot]):
        return True
    if k <= MAX_SORTED_LENGTH:
        insert_sorted(distances, indices, start, start + min(count, k - 1), distance, row_index)
    elif count == k:
        sift_down(distances, indices, start, k, 0, distance, row_index)
    else:
        distances[start + count] = distance
        indices[start + count] = row_index
        if count + 1 == k:
            make_heap(distances, indices, start, k)
    collector.counts[query_index] = min(count + 1, k)
    if count + 1 >= k:
        collector.limits[query_index] = distances[worst_slot]
    return True


@inline_function
def evaluate_candidate(
    metric: Metric, queries: Any, query_index: int, data: Any, row_index: int, collector: Collector
) -> bool:
    """Compute a pair's exact distance, and pass it to `push_candidate`."""
    return push_candidate(
        collector, query_index, row_index, compute_distance(metric, queries, query_index, data, row_index)
    )


@inline_function
def finalize_neighbors(metric: Metric, queries: Any, query_index: int, data: Any, collector: Collector) -> None:
    """Compute the exact distances of a query's k neighbors, whose indices are already in `collector`, and sort them."""
    distances = collector.distances
    indices = collector.indices
    start = uint64(query_index * collector.k)
    previous_distance = -math.inf
    is_sorted = True
    for slot in range(start, start + uint64(collector.k)):
        distance = compute_distance(metric, queries, query_index, data, indices[slot])
        distances[slot] = distance
        is_sorted &= distance > previous_distance
        previous_distance = distance
    if not is_sorted:
        sort_list(distances, indices, query_index * collector.k, collector.k)


@jit_kernel
def group_by_query(collector: Collector, write_offsets: Array, distances: Array, indices: Array) -> None:
    """Copy each entry of a radius search to its query's position in `write_offsets`, and advance that position."""
    for entry in range(collector.counts[-1]):
        slot = write_offsets[collector.query_indices[entry]]
        distances[slot] = collector.distances[entry]
        indices[slot] = collector.indices[entry]
        write_offsets[collector.query_indices[entry]] = slot + 1


@jit_kernel
def merge_neighbors(collector: Collector, indptr: Array, distances: Array, indices: Array, first_row: int) -> None:
    """Push each query's sorted CSR list of neighbors, whose `indices` are relative to `first_row`."""
    for query_index in range(len(indptr) - 1):
        for entry in range(indptr[query_index], indptr[query_index + 1]):
            if not push_candidate(collector, query_index, first_row + indices[entry], distances[entry]):
                break


@jit_kernel
def merge_duplicate_groups(
    collector: Collector, indptr: Array, distances: Array, group_indices: Array, group_indptr: Array, members: Array
) -> None:
    """Push, for each query, the members of its sorted CSR list of groups of duplicate rows."""
    for query_index in range(len(indptr) - 1):
        for entry in range(indptr[query_index], indptr[query_index + 1]):
            member_start = group_indptr[group_indices[entry]]
            member_stop = group_indptr[group_indices[entry] + 1]
            if collector.k:
                member_stop = min(member_stop, member_start + collector.k)
            for member in range(member_start, member_stop):
                if not push_candidate(collector, query_index, members[member], distances[entry]):
                    break


@jit_kernel
def drop_self_neighbors(distances: Array, indices: Array, output_distances: Array, output_indices: Array) -> None:
    """Copy each list q without row q. If the list does not hold row q, drop its last entry instead."""
    for query_index in range(len(output_indices)):
        is_past_self = False
        for rank in range(output_indices.shape[1]):
            is_past_self |= indices[query_index, rank] == query_index
            output_distances[query_index, rank] = distances[query_index, rank + is_past_self]
            output_indices[query_index, rank] = indices[query_index, rank + is_past_self]


@jit_kernel
def evaluate_all_rows(
    metric: Metric, queries: Any, data: Any, stop_row: int, next_rows: Array, collector: Collector
) -> None:
    """Evaluate each query against all rows from `next_rows[query_index]` to `stop_row`, and advance `next_rows`."""
    for query_index in range(len(next_rows)):
        for row_index in range(next_rows[query_index], stop_row):
            evaluate_candidate(metric, queries, query_index, data, row_index, collector)
        next_rows[query_index] = max(next_rows[query_index], stop_row)
