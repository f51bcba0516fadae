"""A genetic search for the global optimum, after HG-means (Gribel and Vidal, 2019)."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.coreset import Coreset
from nearkin.engine.kmeans.optimize.swaps import LocalSearch
from nearkin.engine.kmeans.seeding import draw_greedy_seeds
from nearkin.engine.runtime.progress import report_progress

Population = dict[float, Array]  # centers by rounded inertia, so that clones share a key

_MIN_RELATIVE_IMPROVEMENT = 1e-9  # above the rounding error of the inertia


def solve_by_evolution(coreset: Coreset, k: int, rng: np.random.Generator) -> Array:
    """Return the best `k` centers from repeated crossover, mutation and local search."""
    points, weights = coreset
    search = LocalSearch(points, weights)
    population: Population = {}
    best_inertia = np.inf
    total_work = 0.0
    child_count = 0
    no_improvement_count = 0
    max_no_improvement = effort.MAX_CHILDREN_WITHOUT_IMPROVEMENT
    while total_work < effort.MAX_GENETIC_WORK and no_improvement_count < max_no_improvement and best_inertia > 0:
        progress = max(total_work / effort.MAX_GENETIC_WORK, no_improvement_count / max_no_improvement)
        report_progress("genetic search", progress)
        if child_count < effort.MAX_POPULATION_SIZE or len(population) < 2:
            centers = draw_greedy_seeds(EUCLIDEAN, points, weights, k, rng)
        else:
            centers = _cross_parents(_select_parent(population, rng), _select_parent(population, rng), rng)
        mutation_point = points[rng.integers(len(points))]
        centers[rng.integers(k)] = mutation_point
        child_count += 1

        solution = search.find_local_optimum(centers)
        descent_work = search.get_work(solution)
        swap_work = search.swap_centers(solution, rng, effort.get_child_swap_budget(k))
        total_work += descent_work + swap_work + effort.CROSSOVER_WORK
        inertia = search.get_inertia(solution)
        is_improvement = inertia < best_inertia * (1 - _MIN_RELATIVE_IMPROVEMENT)
        no_improvement_count = 0 if is_improvement else no_improvement_count + 1
        best_inertia = min(best_inertia, inertia)

        population.setdefault(float(f"{inertia:.10e}"), search.get_centers(solution))
        if len(population) > effort.MAX_POPULATION_SIZE:
            population = dict(sorted(population.items())[: effort.SURVIVOR_COUNT])
    return population[min(population)]


def _select_parent(population: Population, rng: np.random.Generator) -> Array:
    """Binary tournament selection."""
    inertias = list(population)
    return population[min(inertias[index] for index in rng.integers(len(inertias), size=2))]


def _cross_parents(first_parent: Array, second_parent: Array, rng: np.random.Generator) -> Array:
    """Match the parents' centers at minimum total distance, and take one of each pair at random."""
    from scipy.optimize import linear_sum_assignment  # SciPy is slow to import

    _, matched_indices = linear_sum_assignment(compute_center_distances(EUCLIDEAN, first_parent, second_parent))
    return np.where(rng.random((len(first_parent), 1)) < 0.5, first_parent, second_parent[matched_indices])
