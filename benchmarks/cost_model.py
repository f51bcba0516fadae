"""Print measured cycles beside the estimates of `nearkin.engine.runtime.costs`. The argument is the clock in GHz."""

import sys
import timeit
from functools import partial
from threading import Barrier

import numpy as np

from nearkin.engine.data.packing import pack_array
from nearkin.engine.data.quantization import ValueRanges, list_precisions
from nearkin.engine.runtime import costs
from nearkin.engine.runtime.threads import run_tasks
from nearkin.engine.search.metrics import fit_metric
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.searchers.scan import ScanSearcher
from nearkin.engine.search.searchers.tree import TreeSearcher
from nearkin.thread_limits import MIN_CYCLES_PER_THREAD, limit_threads


def main(clock_ghz: float = 3.0) -> None:
    def print_cost(name: str, function: partial, unit_count: int, estimate: float) -> None:
        seconds = min(timeit.repeat(function, number=1, repeat=5))  # the first call compiles
        print(f"{name:<40}{seconds * clock_ghz * 1e9 / unit_count:>14.2f}{estimate:>14.2f}", flush=True)

    print(f"{f'cycles at {clock_ghz} GHz':<40}{'measured':>14}{'model':>14}")
    row_count = 20_000
    width = 64
    data = np.random.default_rng(0).normal(size=(row_count, width))
    metric = fit_metric("euclidean", 2, None, data)
    for precision in list_precisions(metric, width):
        searcher = ScanSearcher(metric, data, [precision])
        search = partial(
            searcher.find_neighbors, data[:1008], SearchParams(0, np.zeros(1008))
        )  # radius 0: no candidates
        print_cost(
            f"tile, {precision}, per pair", search, 1008 * row_count, costs.estimate_tile_cycles(precision, width)
        )
    pack = partial(pack_array, metric, ValueRanges(metric, data).create_quantizer("int16"), data)
    print_cost("packing, per row", pack, row_count, costs.estimate_packing_cycles(width))
    search = partial(ScanSearcher(metric, data, []).find_neighbors, data[:50], SearchParams(1))
    print_cost("exact distance", search, 50 * row_count, costs.estimate_distance_cycles(width))

    points = data[:, :3].copy()
    build = partial(TreeSearcher, fit_metric("euclidean", 2, None, points), points)
    print_cost("tree build, per row", build, row_count, costs.estimate_tree_build_cycles(row_count, 3) / row_count)
    tree = build()
    walk_cycles = costs.estimate_tree_walk_cycles(tree.measure_steps_per_query(points, 5), 3, 5)
    print_cost("tree walk, per query", partial(tree.find_neighbors, points, SearchParams(5)), row_count, walk_cycles)
    # The barrier keeps the calling thread from running both tasks itself.
    hand_over = partial(run_tasks, Barrier.wait, [Barrier(2)] * 2, 2)
    print_cost("thread hand-over (model: minimum task)", hand_over, 1, MIN_CYCLES_PER_THREAD)


if __name__ == "__main__":
    with limit_threads(1):
        main(*map(float, sys.argv[1:]))
