"""Local search on a small set of points: Hartigan's single-point moves, and swaps that relocate a center."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import allocate_aligned, round_up
from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.coreset import Coreset
from nearkin.engine.kmeans.seeding import Seeder
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.kmeans.hartigan import (
    CLUSTER_WEIGHT,
    INERTIA,
    OWN_DISTANCE,
    WORK_DONE,
    HartiganPoints,
    HartiganState,
    label_by_centers,
    run_hartigan,
)
from nearkin.kernels.kmeans.swaps import DRAWS_PER_TRIAL, try_swaps

_MIN_UNIT_EXPONENT = -1000  # keeps the reciprocal of the unit finite


def solve_by_swaps(
    seeder: Seeder, coreset: Coreset, k: int, rng: np.random.Generator, max_work: float | None = None
) -> Array:
    """Return `k` centers from seeding, a descent, and swaps for `max_work` work units, or more while they gain."""
    points, weights = coreset
    search = LocalSearch(points, weights)
    solution = search.find_local_optimum(seeder(EUCLIDEAN, points, weights, k, rng))
    search.run_swap_rounds(solution, rng, effort.get_swap_budget(len(points), points.shape[1], k, max_work))
    return search.get_centers(solution)


def _estimate_median(points: Array) -> Array:
    """Return the median of each column of a sample of 3 to 32 points, with fewer for wide points."""
    sample_size = max(3, min(32, 4096 // points.shape[1]))
    sample = np.sort(points[:: 1 + len(points) // sample_size], axis=0)
    return sample[len(sample) // 2].astype(np.float64)


class LocalSearch:
    """Stores centered and scaled points for the kernels. Arguments and results are in the original units."""

    def __init__(self, points: Array, weights: Array | None) -> None:
        self._point_count, self._column_count = points.shape
        padded_count = round_up(self._point_count, LANE_COUNT)
        self._origin = _estimate_median(points)
        normalized = np.empty((padded_count, self._column_count))
        normalized[self._point_count :] = 0
        np.subtract(points, self._origin, out=normalized[: self._point_count])
        max_magnitude = max(normalized.max(), -normalized.min())
        self._unit = 2.0 ** max(np.frexp(max_magnitude)[1], _MIN_UNIT_EXPONENT)
        normalized *= 1 / self._unit
        blocks = allocate_aligned((padded_count // LANE_COUNT, self._column_count, LANE_COUNT), np.float64)
        blocks[:] = normalized.reshape(-1, LANE_COUNT, self._column_count).transpose(0, 2, 1)

        self._max_weight = 1.0 if weights is None else float(weights.max())
        has_equal_weights = weights is None or bool(weights.min() == self._max_weight)
        relative_weights = np.zeros(padded_count)
        relative_weights[: self._point_count] = 1 if weights is None else weights / self._max_weight
        self.points = HartiganPoints(normalized[: self._point_count], blocks, relative_weights, has_equal_weights)

    def allocate_solution(self, k: int) -> HartiganState:
        """Return a state for `k` centers at the origin, with uninitialized labels."""
        padded_count = round_up(self._point_count, LANE_COUNT)
        padded_k = round_up(k, LANE_COUNT)
        centers = allocate_aligned((self._column_count, padded_k), np.float64)
        centers.fill(0)
        return HartiganState(
            allocate_aligned((padded_count,), np.int64),
            allocate_aligned((3, padded_count), np.float64),
            np.empty((k, self._column_count)),
            centers,
            np.empty((4, padded_k)),
            np.zeros(2),
            allocate_aligned((padded_k,), np.float64),
            np.empty(k + 1, int),
        )

    def find_local_optimum(self, centers: Array) -> HartiganState:
        """Start from `centers`, and move single points until no move lowers the inertia."""
        k = len(centers)
        solution = self.allocate_solution(k)
        solution.centers[:, :k] = ((centers - self._origin) / self._unit).T
        label_by_centers(self.points, solution)
        sweeps_per_call = effort.choose_sweeps_per_call(self._point_count * self._column_count, k)
        for sweep_index in range(0, effort.MAX_SWEEP_COUNT, sweeps_per_call):
            previous_inertia = solution.totals[INERTIA]
            run_hartigan(self.points, solution, sweeps_per_call, sweep_index == 0)
            if solution.totals[INERTIA] == previous_inertia:
                break
        return solution

    def swap_centers(self, solution: HartiganState, rng: np.random.Generator, budget: effort.SwapBudget) -> float:
        """Improve `solution` in place until `budget` is exhausted. Return the work done."""
        max_no_improvement, max_work = budget
        k = len(solution.sums)
        trial = self.allocate_solution(k)
        failure_count = 0  # consecutive
        while failure_count < max_no_improvement and trial.totals[WORK_DONE] < max_work:
            previous_inertia = solution.totals[INERTIA]
            if k == 1 or not previous_inertia > 0:
                break
            uniform_draws = rng.random((2 * max_no_improvement, DRAWS_PER_TRIAL))
            work_limit = min(max_work, trial.totals[WORK_DONE] + effort.MAX_WORK_PER_CALL)
            new_failure_count = try_swaps(
                self.points, solution, trial, uniform_draws, max_no_improvement - failure_count, work_limit
            )
            if solution.totals[INERTIA] != previous_inertia:
                failure_count = 0
            failure_count += new_failure_count
        return trial.totals[WORK_DONE]

    def run_swap_rounds(self, solution: HartiganState, rng: np.random.Generator, budget: effort.SwapBudget) -> None:
        """Spend `budget` on swaps, and continue past it for as long as they lower the inertia."""
        round_budget = budget._replace(max_work=budget.max_work / effort.ROUNDS_PER_BUDGET)
        for round_count in range(1, effort.MAX_ROUND_COUNT + 1):
            previous_inertia = self.get_inertia(solution)
            is_exhausted = self.swap_centers(solution, rng, round_budget) < round_budget.max_work
            has_gained = self.get_inertia(solution) < previous_inertia * (1 - effort.MIN_ROUND_GAIN)
            if is_exhausted or (round_count >= effort.ROUNDS_PER_BUDGET and not has_gained):
                break

    def get_labels(self, solution: HartiganState) -> Array:
        return solution.labels[: self._point_count]

    def get_cluster_weights(self, solution: HartiganState) -> Array:
        return solution.cluster_statistics[CLUSTER_WEIGHT, : len(solution.sums)] * self._max_weight

    def get_losses(self, solution: HartiganState) -> Array:
        return solution.point_costs[OWN_DISTANCE, : self._point_count] * self._unit**2

    def get_inertia(self, solution: HartiganState) -> float:
        return float(solution.totals[INERTIA]) * self._unit**2 * self._max_weight

    def get_work(self, solution: HartiganState) -> float:
        """Return the work units that `find_local_optimum` spent on `solution`."""
        return float(solution.totals[WORK_DONE])

    def get_centers(self, solution: HartiganState) -> Array:
        return np.ascontiguousarray(solution.centers[:, : len(solution.sums)].T * self._unit + self._origin)
