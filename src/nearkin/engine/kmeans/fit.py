"""One fit for a known k: optimize the initial centers, run Lloyd's algorithm, and sort the clusters by weight."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset, LloydDataset
from nearkin.engine.kmeans.lloyd import Epoch, LloydResult, StopReason, StopRule, run_lloyd
from nearkin.engine.kmeans.optimize.annealing import solve_by_annealing
from nearkin.engine.kmeans.optimize.coreset import merge_duplicate_rows
from nearkin.engine.kmeans.optimize.effort import compute_min_gain, is_small_problem
from nearkin.engine.kmeans.optimize.exact_1d import find_optimal_centers
from nearkin.engine.kmeans.optimize.genetic import solve_by_evolution
from nearkin.engine.kmeans.optimize.strategies import Solver, optimize_large, optimize_on_coreset, optimize_small
from nearkin.engine.kmeans.optimize.swaps import solve_by_swaps
from nearkin.engine.kmeans.params import KMeansParams
from nearkin.engine.kmeans.seeding import SEEDERS, seed_dataset
from nearkin.kernels.data.hashing import group_duplicate_rows

History = list[dict[str, Any]]  # the public `history_`: "error", "sizes" and "moved" for each assignment

_GLOBAL_SOLVERS: dict[str, Solver] = {"genetic": solve_by_evolution, "anneal": solve_by_annealing}
_MIN_PAIRS_FOR_DUPLICATE_CHECK = 2**17  # rows times k; a smaller fit is fast even with surplus centers


class KMeansResult(NamedTuple):
    centers: Array
    labels: Array  # -1 for an outlier
    sizes: Array
    cluster_weights: Array
    cluster_inertia: Array
    iterations: int
    reason: StopReason
    history: History
    cutoffs: Array | None = None  # for each center, the loss above which a row is an outlier

    @property
    def inertia(self) -> float:
        return float(self.cluster_inertia.sum())


def fit_clusters(dataset: KMeansDataset, k: int, params: KMeansParams, rng: np.random.Generator) -> KMeansResult:
    """Return the fit with the lowest inertia of `params.restart_count`."""
    if isinstance(params.init, str):
        distinct_rows = _find_few_distinct_rows(dataset, k)
        if distinct_rows is not None:
            return _pad_clusters(run_final_lloyd(dataset, distinct_rows, StopRule(params.max_iter)), k)
    results = (_run_restart(dataset, k, params, rng) for _ in range(params.restart_count))
    return min(results, key=lambda result: result.inertia)


def _find_few_distinct_rows(dataset: KMeansDataset, k: int) -> Array | None:
    """Return the distinct rows of a large dense `dataset` if there are at most `k`: they are then the optimum."""
    if dataset.is_sparse or dataset.row_count * k < _MIN_PAIRS_FOR_DUPLICATE_CHECK:
        return None
    for sample_size in (2 * k, 64 * k, dataset.row_count):  # a small sample rejects most data
        stride = max(1, dataset.row_count // sample_size)
        _, distinct_indices = group_duplicate_rows(as_kernel_array(dataset.data[::stride]))
        if len(distinct_indices) > k:
            return None
    if dataset.weights is not None:
        return merge_duplicate_rows(dataset).points
    return dataset.geometry.normalize_centers(dataset.take_rows(distinct_indices))


def _pad_clusters(result: KMeansResult, k: int) -> KMeansResult:
    """Extend `result` to `k` clusters with empty ones, whose centers are copies of the last."""
    missing_count = k - len(result.centers)
    padding = (0, missing_count)
    return result._replace(
        centers=np.pad(result.centers, (padding, (0, 0)), "edge"),
        sizes=np.pad(result.sizes, padding),
        cluster_weights=np.pad(result.cluster_weights, padding),
        cluster_inertia=np.pad(result.cluster_inertia, padding),
        reason=StopReason.TOO_FEW_ROWS if missing_count else result.reason,
        history=[record | {"sizes": np.pad(record["sizes"], padding)} for record in result.history],
    )


def _run_restart(dataset: KMeansDataset, k: int, params: KMeansParams, rng: np.random.Generator) -> KMeansResult:
    """Choose the optimizer by `params` and the size of the problem, and run Lloyd's algorithm from its centers."""
    stop_rule = StopRule(params.max_iter, params.tol)
    if not isinstance(params.init, str):
        centers = params.get_initial_centers(dataset.geometry, dataset.data, k)
        return run_final_lloyd(dataset, centers, stop_rule, sort_clusters=not params.has_fixed_centers)
    seeder = SEEDERS[params.init]
    if params.search == "none":
        return run_final_lloyd(dataset, seed_dataset(seeder, dataset, k, rng), stop_rule)
    if dataset.column_count == 1 and dataset.geometry.has_identity_embedding:
        centers = find_optimal_centers(dataset.get_column(0), dataset.weights, k)
        return run_final_lloyd(dataset, centers, StopRule(params.max_iter))
    global_solver = _GLOBAL_SOLVERS.get(params.search)
    if is_small_problem(dataset, k):
        centers = optimize_small(dataset, k, global_solver or partial(solve_by_swaps, seeder), rng)
        return run_final_lloyd(dataset, centers, StopRule(params.max_iter))
    if not global_solver:
        stop_rule = stop_rule._replace(min_gain=compute_min_gain(dataset, k, params.tol))
        return run_final_lloyd(dataset, optimize_large(dataset, k, seeder, rng), stop_rule)
    # With few points for each center, the optimum of a coreset can be worse than what the default finds.
    candidates = (optimize_on_coreset(dataset, k, global_solver, rng), optimize_large(dataset, k, seeder, rng))
    return min(
        (run_final_lloyd(dataset, centers, stop_rule) for centers in candidates), key=lambda result: result.inertia
    )


def run_final_lloyd(
    dataset: LloydDataset, centers: Array, stop_rule: StopRule, sort_clusters: bool = True
) -> KMeansResult:
    """Run Lloyd's algorithm from `centers`. With `sort_clusters`, number the clusters by decreasing weight."""
    history: History = []

    def record_epoch(epoch: Epoch) -> None:
        statistics = epoch.statistics
        inertia = float(statistics.cluster_inertia.sum())
        history.append({"error": inertia, "sizes": statistics.sizes.astype(np.int64), "moved": statistics.moved})

    dataset.reset_labels()
    result = run_lloyd(dataset, centers, stop_rule, record_epoch)
    if sort_clusters:
        result = _sort_clusters(dataset, result, history)
    return KMeansResult(
        result.centers,
        dataset.get_labels(),
        result.statistics.sizes,
        result.statistics.cluster_weights,
        result.statistics.cluster_inertia,
        result.iteration_count,
        result.stop_reason,
        history,
    )


def _sort_clusters(dataset: LloydDataset, result: LloydResult, history: History) -> LloydResult:
    """Renumber the clusters of `dataset`, `result` and `history` by decreasing weight."""
    # A tie goes to the lowest index, so a new order can change the weights. It only adds weight to earlier
    # clusters, so the loop ends.
    while (np.diff(result.statistics.cluster_weights) > 0).any():
        order = np.argsort(-result.statistics.cluster_weights, kind="stable")
        dataset.permute_clusters(order)
        centers = result.centers[order]
        result = result._replace(centers=centers, statistics=dataset.assign_rows(centers))
        for record in history:
            record["sizes"] = record["sizes"][order]
    return result
