"""An index over a `PartitionedArray`: each partition is searched separately, and the results are merged."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.partitions import PartitionedArray, RowPartition
from nearkin.engine.search.base_index import BaseIndex
from nearkin.engine.search.index import ExactIndex
from nearkin.engine.search.metrics import fit_metric, is_estimated
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists, merge_lists


class _Shard:
    """The index of one partition. `index_arguments` are the `metric`, `p`, `metric_params` and `algorithm`."""

    def __init__(self, index_arguments: tuple[Any, Any, Any, str], partition: RowPartition) -> None:
        self._start_row = partition.start_row
        self._index = ExactIndex(partition.data, *index_arguments, copy=False)

    def __sizeof__(self) -> int:
        # The rows and their search structures. Dask would move an object that seems small to another worker.
        return 2 * self._index.data.nbytes

    def find_neighbors(self, queries: Array, search_params: SearchParams) -> NeighborLists:
        """Return up to k neighbors in this partition, with their indices in the whole array."""
        if search_params.mask is not None:
            shard_mask = search_params.mask[self._start_row : self._start_row + len(self._index)]
            search_params = search_params._replace(mask=shard_mask)
        lists = self._index.find_neighbors(queries, search_params._replace(k=min(search_params.k, len(self._index))))
        return lists._replace(indices=lists.indices + self._start_row)

    def compute_row_hashes(self) -> Array:
        return self._index.compute_row_hashes()

    def prepare_single_queries(self) -> None:
        self._index.prepare_single_queries()


def _merge_shard_results(search_params: SearchParams, results: list[NeighborLists]) -> NeighborLists:
    """Merge the `results` of some shards, which together may have fewer than k rows."""
    candidate_count = sum(int(lists.indptr[1]) for lists in results)  # in a k-nearest search, equal for all queries
    if search_params.k and not candidate_count:  # the mask excludes every row
        return results[0]
    merged_params = search_params._replace(k=min(search_params.k, candidate_count))
    return merge_lists([(0, lists) for lists in results], merged_params)


class PartitionedIndex(BaseIndex):
    """An index that refers to `partitions` without copying them, and gives the results of an `ExactIndex`.

    The other parameters are those of `ExactIndex`. Rows cannot be added.
    """

    def __init__(
        self,
        partitions: PartitionedArray,
        metric: Any,
        p: float | None,
        metric_params: Mapping[str, Any] | None,
        algorithm: str,
    ) -> None:
        if metric == "precomputed":
            raise ValueError("With metric='precomputed', the distances must be in memory.")
        placeholder_row = np.zeros((1, partitions.shape[1]))  # only an estimated metric depends on the values
        super().__init__(fit_metric(metric, p, metric_params, placeholder_row))
        if is_estimated(metric, metric_params):
            raise ValueError(f"For rows that are not in memory, the {metric} distance needs V in metric_params.")
        self._partitions = partitions
        self._index_arguments = (metric, p, metric_params, algorithm)
        self._is_prepared = False
        self._map_reduce = partitions.prepare_partitions(partial(_Shard, self._index_arguments))
        self._map_reduce(id, len)  # builds every shard, so that invalid rows raise in the fit

    def __reduce__(self) -> tuple[Any, ...]:
        return PartitionedIndex, (self._partitions, *self._index_arguments)

    @property
    def data(self) -> Any:
        """All stored rows, as a lazy or memory-mapped array."""
        return self._partitions.to_array()

    def __len__(self) -> int:
        return self._partitions.shape[0]

    def add_rows(self, data: Any) -> None:
        raise ValueError("Rows cannot be added to a memory-mapped or Dask array; fit the whole array again.")

    def find_neighbors(
        self, queries: Any, search_params: SearchParams, representatives_only: bool = False
    ) -> NeighborLists:
        # `queries` may be sparse, or a lazy slice of `data`.
        queries = queries.toarray() if hasattr(queries, "toarray") else self.check_queries(np.asarray(queries))
        search_shard = partial(_Shard.find_neighbors, queries=queries, search_params=search_params)
        return self._map_reduce(search_shard, partial(_merge_shard_results, search_params))

    def prepare_single_queries(self) -> None:
        if not self._is_prepared:
            self._map_reduce(_Shard.prepare_single_queries, len)
            self._is_prepared = True

    def compute_row_hashes(self) -> Array:
        return self._map_reduce(_Shard.compute_row_hashes, np.concatenate)
