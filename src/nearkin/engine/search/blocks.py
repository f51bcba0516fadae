"""Distributing a search over threads, one block of queries at a time."""

from collections.abc import Callable
from functools import partial

from nearkin.engine.runtime.threads import run_tasks, split_range
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import (
    NeighborLists,
    allocate_lists,
    collect_neighbors,
    concatenate_lists,
    create_collector,
    sort_neighbors,
)
from nearkin.kernels.jit.processor import TILE_HEIGHT
from nearkin.kernels.search.collector import Collector


def search_in_blocks(
    query_count: int,
    search_params: SearchParams,
    thread_count: int,
    max_block_size: int,
    search_block: Callable[[slice, Collector], object],
) -> NeighborLists:
    """Call `search_block` with slices of about `max_block_size` queries or fewer, each with its collector."""
    if thread_count == 1 and query_count <= max_block_size:
        return collect_neighbors(query_count, search_params, partial(search_block, slice(0, query_count)))
    query_slices = split_range(query_count, thread_count, max_block_size, min(TILE_HEIGHT, max_block_size))
    if k := search_params.k:
        lists = allocate_lists(query_count, k)

        def search_knn_block(query_slice: slice) -> None:
            search_block(query_slice, create_collector(lists, k, query_slice))

        run_tasks(search_knn_block, query_slices, thread_count)
        return sort_neighbors(lists, k)

    def search_radius_block(query_slice: slice) -> NeighborLists:
        block_size = query_slice.stop - query_slice.start
        block_params = search_params.select_queries(query_slice)
        return collect_neighbors(block_size, block_params, partial(search_block, query_slice))

    return concatenate_lists(run_tasks(search_radius_block, query_slices, thread_count))
