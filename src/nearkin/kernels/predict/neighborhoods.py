"""The weights of a query's neighbors, with ties in distance resolved independently of the order of the rows.

A query has k ranks, and each row takes one. The rows at one distance form a *tie group*, and divide the weight of that
group's ranks equally. A sample weight multiplies a row's vote but takes no ranks, and a row of weight 0 is ignored.
Duplicate rows are listed once, by their *representative*.
"""

import math
from typing import NamedTuple

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel

NO_ROW = -1


class Neighborhoods(NamedTuple):
    """Neighbor lists in CSR form, sorted by distance. Each includes the whole tie group of the k-th rank."""

    indptr: Array
    distances: Array
    indices: Array  # of representatives
    row_counts: Array  # for each entry, the rows of positive weight that it represents, without the left-out row
    left_out_rows: Array  # for each query, the stored row that leave-one-out excludes, or NO_ROW
    left_out_representatives: Array  # the representative of that row, or NO_ROW


@inline_function
def find_tie_group(neighborhoods: Neighborhoods, start_entry: int, stop_entry: int) -> tuple[int, int]:
    """Return the end of the tie group that begins at `start_entry`, at most `stop_entry`, and its number of rows."""
    entry = start_entry
    row_count = 0
    while entry < stop_entry and neighborhoods.distances[entry] == neighborhoods.distances[start_entry]:
        row_count += neighborhoods.row_counts[entry]
        entry += 1
    return entry, row_count


@jit_kernel
def write_rank_distances(neighborhoods: Neighborhoods, start_rank: int, out: Array) -> None:
    """Write the distance at the zero-based rank `start_rank + column` to `out[query, column]`; NaN if there is none."""
    for query in range(len(out)):
        rank_count = 0
        column = 0
        for entry in range(neighborhoods.indptr[query], neighborhoods.indptr[query + 1]):
            rank_count += neighborhoods.row_counts[entry]
            while column < out.shape[1] and start_rank + column < rank_count:
                out[query, column] = neighborhoods.distances[entry]
                column += 1
        for missing_column in range(column, out.shape[1]):
            out[query, missing_column] = math.nan


@jit_kernel
def write_vote_weights(
    neighborhoods: Neighborhoods,
    k: int,
    is_distance_weighted: bool,
    rank_weights: Array,
    stop_entries: Array,
    entry_weights: Array,
) -> None:
    """Write the end of each query's voting entries to `stop_entries`, and their weight per row to `entry_weights`.

    A rank's weight is `rank_weights[query, rank]` unless that array is empty. Otherwise it is proportional to the
    inverse distance if `is_distance_weighted`, which requires distances of at least 0, and 1 if not.
    """
    for query in range(len(stop_entries)):
        group_start = neighborhoods.indptr[query]
        list_stop = neighborhoods.indptr[query + 1]
        rank_count = 0
        min_distance = -1.0  # not known yet
        while group_start < list_stop and rank_count < k:
            group_stop, row_count = find_tie_group(neighborhoods, group_start, list_stop)
            group_weight = float(min(row_count, k - rank_count))
            if len(rank_weights):
                group_weight = 0.0
                for rank in range(rank_count, min(k, rank_count + row_count)):
                    group_weight += rank_weights[query, rank]
            elif is_distance_weighted and row_count:
                # Relative to the nearest group, no weight overflows, and an exact match gives all others weight 0.
                distance = neighborhoods.distances[group_start]
                if min_distance < 0:
                    min_distance = distance
                if distance != min_distance:
                    group_weight *= min_distance / distance
            for entry in range(group_start, group_stop):
                entry_weights[entry] = group_weight / row_count if row_count else 0.0
            group_start = group_stop
            rank_count += row_count
        stop_entries[query] = group_start
