"""Deterministic annealing (Rose, 1998): soft assignments harden and centers split as the temperature falls."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.coreset import Coreset
from nearkin.engine.kmeans.optimize.merging import merge_best_pair
from nearkin.engine.kmeans.optimize.swaps import LocalSearch
from nearkin.engine.runtime.progress import report_progress
from nearkin.kernels.kmeans.soft_assignment import run_soft_step

# These values are empirical.
_FINAL_TEMPERATURE_RATIO = 0.01  # times the mean variance along the principal axes of the clusters
_SHIFT_TOLERANCE = 1e-5  # times the temperature and the total weight
_CENTERS_PER_SPLIT = 8  # limits the splits at one temperature


def solve_by_annealing(coreset: Coreset, k: int, rng: np.random.Generator) -> Array:
    """Return `k` centers. The order of splits is not always the best, so they run past `k` and are merged back.

    Swaps then correct what the merges leave. `rng` has a fixed seed.
    """
    search = LocalSearch(coreset.points, coreset.weights)
    center_count = min(effort.get_annealing_center_count(k), len(coreset.points))
    solution = search.find_local_optimum(_anneal_centers(search, center_count))
    for _ in range(center_count - k):
        centers = search.get_centers(solution)
        cluster_weights = search.get_cluster_weights(solution)
        solution = merge_best_pair(search, centers, cluster_weights, effort.ANNEALING_MERGE_TRIAL_COUNT)
    search.run_swap_rounds(solution, rng, effort.get_annealing_swap_budget(k))
    return search.get_centers(solution)


def _anneal_centers(search: LocalSearch, max_center_count: int) -> Array:
    """Lower the temperature from infinity, and split unstable clusters along their principal axes."""
    solution = search.allocate_solution(max_center_count)
    centers = solution.centers  # [column, center]
    column_count = len(centers)
    cluster_weights = np.zeros(max_center_count)
    variances = np.zeros(max_center_count)  # along `axes`
    # Power iteration starts from a unit vector that is orthogonal to no coordinate axis or diagonal.
    initial_axis = np.sqrt(np.arange(1.0, column_count + 1) * 2 / (column_count * (column_count + 1)))
    axes = np.tile(initial_axis, (max_center_count, 1))
    center_count = 1
    temperature = np.inf
    for _ in range(effort.get_max_temperature_count(max_center_count)):
        for _ in range(effort.MAX_STEPS_PER_TEMPERATURE):
            shift = run_soft_step(search.points, centers, center_count, temperature, axes, cluster_weights, variances)
            if shift < _SHIFT_TOLERANCE * temperature * cluster_weights.sum() < np.inf:
                break
        report_progress("annealing", center_count / max_center_count)
        gains = cluster_weights * variances
        if not gains.any():
            break
        final_temperature = _FINAL_TEMPERATURE_RATIO * gains.sum() / cluster_weights.sum()
        if center_count == max_center_count and temperature < final_temperature:
            break
        # A cluster is unstable below twice its largest variance. Those with the largest gains split first.
        temperature = min(temperature, 2 * variances[gains.argmax()]) * effort.COOLING_FACTOR
        max_split_count = min(max_center_count - center_count, 1 + center_count // _CENTERS_PER_SPLIT)
        candidates = np.argsort(-gains, kind="stable")[:max_split_count]
        should_split = (gains[candidates] > gains.max() / 2) & (2 * variances[candidates] > temperature)
        for parent_index in candidates[should_split]:
            offset = axes[parent_index] * np.sqrt(variances[parent_index]) / 2
            centers[:, center_count] = centers[:, parent_index] + offset
            centers[:, parent_index] -= offset
            axes[parent_index] = initial_axis
            center_count += 1
    return search.get_centers(solution)
