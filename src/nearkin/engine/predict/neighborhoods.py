"""Finding the neighbors that vote on each query, and their weights.

kernels/predict/neighborhoods.py defines ranks, tie groups and representatives.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.runtime.limits import check_neighbor_count, check_nonzero_weight
from nearkin.engine.runtime.threads import split_range
from nearkin.engine.search.index_protocol import NeighborIndex
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists
from nearkin.kernels.metrics import METRICS
from nearkin.kernels.predict.neighborhoods import NO_ROW, Neighborhoods, write_rank_distances, write_vote_weights

WeightsOption = str | Callable[[Array], Array] | None

# Which queries a batch holds, as a slice or as indices, and their neighborhoods.
NeighborhoodBatch = tuple[slice | Array, Neighborhoods]

_NO_RANK_WEIGHTS = np.empty((0, 0))
_REPRESENTATIVES_ONLY = True
_MIN_RELATIVE_WEIGHT = 1e-290  # a smaller fraction of the largest weight would underflow in a vote, so it counts as 0

_MAX_BATCH_ENTRIES = 2**21  # limits the memory of one batch's neighbor lists
# These are empirical, and affect only speed.
_MAX_TIED_FRACTION = 1 / 8  # above this, filtering tied queries out of a batch costs less than evaluating them twice
_DEPTH_GROWTH = 4
_MIN_INITIAL_RADIUS_BATCH = 64
_MAX_RADIUS_BATCH_GROWTH = 16


def check_weights(weights: Any, metric: object) -> None:
    """Raise ValueError unless `weights` is a `WeightsOption` that is defined for `metric`, a name or a function."""
    if callable(weights):
        return
    if not isinstance(weights, str | None) or weights not in ("uniform", "distance", None):
        raise ValueError(f"weights must be 'uniform', 'distance' or a function of the distances, not {weights!r}.")
    metric_class = METRICS.get(metric) if isinstance(metric, str) else None
    if weights == "distance" and metric_class is not None and metric_class.has_negative_distances:
        raise ValueError(
            f"weights='distance' divides by the distance, which can be negative with metric={metric!r}. "
            "Use weights='uniform'."
        )


def get_rank_distances(neighborhoods: Neighborhoods, start_rank: int, stop_rank: int) -> Array:
    """Return each query's distances at the zero-based ranks `start_rank` to `stop_rank`; NaN past its list's end."""
    distances = np.empty((len(neighborhoods.left_out_rows), stop_rank - start_rank))
    write_rank_distances(neighborhoods, start_rank, distances)
    return distances


def compute_vote_weights(neighborhoods: Neighborhoods, k: int, weights: WeightsOption) -> tuple[Array, Array]:
    """Return the end of each query's voting entries, and for each entry the factor of its sample weight."""
    rank_weights = _NO_RANK_WEIGHTS
    if callable(weights):
        rank_weights = _call_weights_function(weights, get_rank_distances(neighborhoods, 0, k))
    elif weights == "distance" and neighborhoods.distances.min(initial=0) < 0:  # `weights` may change after the fit
        raise ValueError("weights='distance' divides by the distance, but one is negative. Use weights='uniform'.")
    stop_entries = np.empty(len(neighborhoods.left_out_rows), np.int64)
    entry_weights = np.zeros(len(neighborhoods.indices))
    write_vote_weights(neighborhoods, k, weights == "distance", rank_weights, stop_entries, entry_weights)
    return stop_entries, entry_weights


def _call_weights_function(weights: Callable[[Array], Array], distances: Array) -> Array:
    """Return `weights(distances)`, validated, and scaled by a power of two per query so that no sum overflows."""
    rank_weights = np.array(weights(distances), dtype=np.float64, order="C")
    if rank_weights.shape != distances.shape:
        raise ValueError(f"The weights function must return shape {distances.shape}, not {rank_weights.shape}.")
    if not (rank_weights >= 0).all():
        raise ValueError("The weights function returned a negative weight or NaN.")
    is_infinite = np.isinf(rank_weights)  # as from 1 / distance: only the exact matches then vote
    rank_weights = np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, rank_weights)
    if not rank_weights.any(axis=1).all():
        raise ValueError("All neighbors of some sample are getting zero weights from the weights function.")
    _, exponents = np.frexp(rank_weights.max(axis=1, keepdims=True))
    return np.ldexp(rank_weights, -exponents)


def get_neighbor_weights(
    index: NeighborIndex, queries: Array, k: int, weights: WeightsOption
) -> tuple[NeighborLists, Array]:
    """Return the `k` nearest neighbors of each row of `queries`, and their `weights`, which sum to 1 per query.

    The lists include duplicates, and all ties at the k-th distance.
    """
    distances, _ = index.search_knn(queries, k)
    neighbors = index.search_radius(queries, distances[:, -1])
    query_indices = neighbors.get_query_indices()
    no_rows = np.full(neighbors.query_count, NO_ROW)
    neighborhoods = Neighborhoods(*neighbors, np.ones(len(query_indices), np.int64), no_rows, no_rows)
    _, entry_weights = compute_vote_weights(neighborhoods, k, weights)
    return neighbors, entry_weights / np.bincount(query_indices, entry_weights)[query_indices]


def create_minimal_neighborhoods() -> Neighborhoods:
    """Return the neighborhood of one query whose only neighbor is stored row 0, for compiling kernels."""
    no_rows = np.full(1, NO_ROW)
    return Neighborhoods(np.arange(2), np.zeros(1), np.zeros(1, np.int64), np.ones(1, np.int64), no_rows, no_rows)


class NeighborhoodFinder:
    """Finds neighborhoods in an index. It caches arrays for the stored rows, so it is invalid once rows are added.

    Attributes
    ----------
    sample_weights : ndarray of shape (n_samples,)
        Divided by their maximum, so that their scale has no effect.
    row_count : int
        The number of rows of positive weight.
    """

    def __init__(self, index: NeighborIndex, sample_weight: Array, is_weighted: bool) -> None:
        self.index = index
        self.sample_weights = as_kernel_array(sample_weight)
        self.row_count = len(index)
        if is_weighted:
            check_nonzero_weight(sample_weight.any())
            self.sample_weights = sample_weight / sample_weight.max()
            self.sample_weights[self.sample_weights < _MIN_RELATIVE_WEIGHT] = 0
            self.row_count = int(np.count_nonzero(self.sample_weights))

    @cached_property
    def representative_indices(self) -> Array | None:
        """The representative of each stored row, or None if every row represents itself."""
        return self.index.get_representative_indices()

    @cached_property
    def _represented_counts(self) -> Array:
        """For each stored row, the number of rows of positive weight that it represents."""
        has_weight = self.sample_weights > 0
        if self.representative_indices is None:
            return has_weight.astype(np.int64)
        return np.bincount(self.representative_indices[has_weight], minlength=len(has_weight))

    def iter_neighborhoods(
        self, queries: Any, k: int, query_indices: Array | None = None
    ) -> Iterator[NeighborhoodBatch]:
        """Yield the neighborhoods of all `queries`, or of `queries[query_indices]`, in batches.

        A query may occur in several batches, of which the last is valid. If `queries` is None, the queries are the
        stored rows, each of which leaves itself out.
        """
        is_leave_one_out = queries is None
        k = check_neighbor_count(k, self.row_count, is_leave_one_out)
        depth = k + 1  # one more than k shows whether the last tie group is complete
        if is_leave_one_out:
            queries = self.index.data
            depth += 1
        query_count = queries.shape[0] if query_indices is None else len(query_indices)
        for batch in split_range(query_count, 1, _MAX_BATCH_ENTRIES // (k + 2)):
            selection = batch if query_indices is None else query_indices[batch]
            yield from self._search_nearest(queries, selection, k, depth, is_leave_one_out)

    def _search_nearest(
        self, queries: Any, selection: Any, k: int, depth: int, is_leave_one_out: bool
    ) -> Iterator[NeighborhoodBatch]:
        """Find `depth` representatives for each of `queries[selection]`, and search again where that is too few."""
        distinct_count = self.index.count_distinct_rows()
        depth = min(depth, distinct_count)
        query_indices = np.arange(selection.start, selection.stop) if type(selection) is slice else selection
        neighbors = self.index.find_neighbors(queries[selection], SearchParams(depth), _REPRESENTATIVES_ONLY)
        neighborhoods = self._create_neighborhoods(neighbors, query_indices, is_leave_one_out)
        kth_distances = get_rank_distances(neighborhoods, k - 1, k)[:, 0]
        self.index.check_missing_neighbors(kth_distances, k)
        if depth == distinct_count:
            yield selection, neighborhoods
            return

        is_short = np.isnan(kth_distances)  # fewer than k ranks, since rows of weight 0 take none
        is_tied = kth_distances == neighbors.distances[depth - 1 :: depth]  # the last tie group may be incomplete
        has_short_lists = is_short.any()
        tied_count = np.count_nonzero(is_tied)
        if has_short_lists or tied_count > len(is_tied) * _MAX_TIED_FRACTION:
            is_complete = ~(is_short | is_tied)
            complete_indices = query_indices[is_complete]
            complete_lists = _select_lists(neighbors, is_complete, depth)
            yield complete_indices, self._create_neighborhoods(complete_lists, complete_indices, is_leave_one_out)
        else:
            yield selection, neighborhoods

        if has_short_lists:
            short_indices = query_indices[is_short]
            next_depth = _DEPTH_GROWTH * depth
            for batch in split_range(len(short_indices), 1, _MAX_BATCH_ENTRIES // next_depth):
                yield from self._search_nearest(queries, short_indices[batch], k, next_depth, is_leave_one_out)
        if tied_count:
            yield from self._search_ties(queries, query_indices[is_tied], kth_distances[is_tied], is_leave_one_out)

    def _search_ties(
        self, queries: Any, query_indices: Array, radii: Array, is_leave_one_out: bool
    ) -> Iterator[NeighborhoodBatch]:
        """Find all representatives within `radii` of `queries[query_indices]`.

        Any number of rows can tie, so the first batch is sized for the worst case, and each next one from the last.
        """
        batch_size = max(_MIN_INITIAL_RADIUS_BATCH, _MAX_BATCH_ENTRIES // self.index.count_distinct_rows())
        while len(query_indices):
            batch_indices = query_indices[:batch_size]
            search_params = SearchParams(0, radii[:batch_size])
            neighbors = self.index.find_neighbors(queries[batch_indices], search_params, _REPRESENTATIVES_ONLY)
            yield batch_indices, self._create_neighborhoods(neighbors, batch_indices, is_leave_one_out)
            query_indices = query_indices[batch_size:]
            radii = radii[batch_size:]
            estimated_capacity = batch_size * _MAX_BATCH_ENTRIES // len(neighbors.indices)
            batch_size = max(1, min(_MAX_RADIUS_BATCH_GROWTH * batch_size, estimated_capacity))

    def _create_neighborhoods(
        self, neighbors: NeighborLists, query_indices: Array, is_leave_one_out: bool
    ) -> Neighborhoods:
        """Add row counts to `neighbors`. For leave-one-out, a query's own row is subtracted from its entry's count."""
        row_counts = self._represented_counts[neighbors.indices]
        if not is_leave_one_out:
            no_rows = np.full(neighbors.query_count, NO_ROW)
            return Neighborhoods(*neighbors, row_counts, no_rows, no_rows)
        representatives = query_indices
        if self.representative_indices is not None:
            representatives = self.representative_indices[query_indices]
        entry_queries = neighbors.get_query_indices()
        is_own_entry = (neighbors.indices == representatives[entry_queries]) & (neighbors.distances < np.inf)
        own_entries = np.flatnonzero(is_own_entry)
        row_counts[own_entries] -= self.sample_weights[query_indices[entry_queries[own_entries]]] > 0
        return Neighborhoods(*neighbors, row_counts, query_indices, representatives)


def _select_lists(neighbors: NeighborLists, query_mask: Array, list_length: int) -> NeighborLists:
    """Return the lists of the queries in `query_mask`. Every list must have `list_length` entries."""
    entry_mask = np.repeat(query_mask, list_length)
    indptr = np.arange(0, entry_mask.sum() + 1, list_length)
    return NeighborLists(indptr, neighbors.distances[entry_mask], neighbors.indices[entry_mask])
