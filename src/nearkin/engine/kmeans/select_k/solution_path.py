"""Solutions for many values of k on one coreset, each initialized from a solution for a nearby k."""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.coreset import Coreset
from nearkin.engine.kmeans.optimize.merging import merge_best_pair
from nearkin.engine.kmeans.optimize.swaps import LocalSearch
from nearkin.kernels.kmeans.hartigan import HartiganState


class PathSolution(NamedTuple):
    inertia: float
    centers: Array
    labels: Array
    losses: Array


class SolutionPath:
    """The best solution so far for each k. It starts with k = 1."""

    def __init__(self, coreset: Coreset, rng: np.random.Generator) -> None:
        self.solutions_by_k: dict[int, PathSolution] = {}
        self._coreset = coreset
        self._rng = rng
        self._search = LocalSearch(coreset.points, coreset.weights)
        self._improve_and_store(self._search.find_local_optimum(coreset.points[:1]), 1, effort_multiplier=0)

    def solve_by_adding(self, k: int, effort_multiplier: int = 1) -> None:
        """Solve `k` by adding k-means++ seeds to the solution for the next smaller k."""
        points, weights = self._coreset
        base_solution = self.solutions_by_k[max(solved_k for solved_k in self.solutions_by_k if solved_k < k)]
        centers = list(base_solution.centers)
        losses = base_solution.losses
        while len(centers) < k:
            cumulative_losses = np.cumsum(losses * weights)
            index = np.searchsorted(cumulative_losses[:-1], self._rng.random() * cumulative_losses[-1], "right")
            centers.append(points[index])
            if len(centers) < k:
                losses = np.minimum(losses, np.square(points - centers[-1]).sum(axis=1))
        self._improve_and_store(self._search.find_local_optimum(np.array(centers)), k, effort_multiplier)

    def solve_by_merging(self, k: int, effort_multiplier: int) -> None:
        """Solve `k` by merging two clusters of the solution for `k + 1`, which often escapes a local optimum."""
        base_solution = self.solutions_by_k[k + 1]
        cluster_weights = np.bincount(base_solution.labels, self._coreset.weights, k + 1)
        solution = merge_best_pair(self._search, base_solution.centers, cluster_weights, effort.PATH_MERGE_TRIAL_COUNT)
        self._improve_and_store(solution, k, effort_multiplier)

    def _improve_and_store(self, solution: HartiganState, k: int, effort_multiplier: int) -> None:
        """Run the swap search on `solution`, and store the result if it is the best for `k`."""
        search = self._search
        point_count, column_count = self._coreset.points.shape
        budget = effort.get_path_swap_budget(point_count, column_count, effort_multiplier)
        search.swap_centers(solution, self._rng, budget)
        inertia = search.get_inertia(solution)
        if k not in self.solutions_by_k or inertia < self.solutions_by_k[k].inertia:
            self.solutions_by_k[k] = PathSolution(
                inertia, search.get_centers(solution), search.get_labels(solution), search.get_losses(solution)
            )
