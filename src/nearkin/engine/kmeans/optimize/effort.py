"""How much work the optimizers do. Changing a number here changes clusterings. All values are empirical.

A work unit is about one cycle of a CPU with 8 vector lanes. Nothing here depends on the CPU in use, on the thread
count or on elapsed time. The local search's kernels count their work in the same unit.
"""

import math
from typing import NamedTuple

from nearkin.engine.kmeans.datasets.protocols import SamplingDataset

_REFERENCE_LANE_COUNT = 8
_MAX_LOCAL_SEARCH_VALUE_COUNT = 2**21  # it stores two float64 copies of its points

# Local search
MAX_WORK_PER_CALL = 3e8  # a kernel call cannot be interrupted; each call starts with new random draws
MAX_SWEEP_COUNT = 1000
_MAX_SMALL_ROW_COUNT = 4096  # with more, a swap among micro-clusters costs several times less
# Swaps run in rounds of half their budget, for as long as a round lowers the inertia by this fraction.
MIN_ROUND_GAIN = 1e-3
MAX_ROUND_COUNT = 12
ROUNDS_PER_BUDGET = 2

# Micro-clusters
SEEDING_ROWS_PER_POINT = 4  # the sample that seeds are drawn from, for each seed
AVERAGING_ROWS_PER_POINT = 24  # the rows that are averaged, for each micro-cluster
_SEEDING_CANDIDATE_COUNT = 6
_MIN_POINTS_PER_CENTER = 16
_MIN_SKEWED_POINTS_PER_CENTER = 8
_MAX_POINTS_PER_CENTER = 256

_MIN_SEEDING_SAMPLE_SIZE = 2048

# Breathing
STEPS_PER_BREATH = 2
_BREATHING_STEP_FRACTION = 0.6  # the other steps refine the final k centers
_MAX_EPOCH_COUNT = 3
_MIN_STEP_COUNT = 24
_MIN_REFINEMENT_STEP_COUNT = 12  # with fewer batches in an epoch, Lloyd iterations are as fast
_PASSES_SAVED_BY_REFINEMENT = 3

# Genetic search
MAX_GENETIC_WORK = 8e9
CROSSOVER_WORK = 6e5  # includes the Python calls around the kernels
MAX_CHILDREN_WITHOUT_IMPROVEMENT = 600
SURVIVOR_COUNT = 12
MAX_POPULATION_SIZE = 24

# Annealing
COOLING_FACTOR = 0.85
MAX_STEPS_PER_TEMPERATURE = 8
ANNEALING_MERGE_TRIAL_COUNT = 4

# Choosing k
MAX_SILHOUETTE_SAMPLE_SIZE = 1500
PATH_MERGE_TRIAL_COUNT = 2
ELBOW_EFFORT_MULTIPLIER = 4  # for the values of k next to the best

# Trimming
MIN_TRIMMING_SAMPLE_SIZE = 8192
MAX_CONCENTRATION_STEP_COUNT = 30
ROWS_PER_TOLERATED_MASK_CHANGE = 20_000

# Lloyd iterations after an optimizer
MAX_GAIN_MULTIPLIER = 10
_MAX_CHEAP_PASS_WORK = 5e6

# Partitioned rows: restarts on the sample are cheap beside passes over this many times as many rows.
MIN_SAMPLE_RATIO_FOR_RESTARTS = 16
SAMPLE_RESTART_COUNT = 3


class SwapBudget(NamedTuple):
    """A swap search stops at the first of these limits."""

    max_no_improvement: int  # consecutive swaps
    max_work: float


class BreathingSchedule(NamedTuple):
    batch_size: int
    spare_count: int  # centers beyond k at the start
    seeding_sample_size: int
    breath_count: int
    refinement_step_count: int
    use_all_rows: bool  # a step over all rows, which stay packed, is less work than one batch


def is_small_problem(dataset: SamplingDataset, k: int, is_skewed: bool = False) -> bool:
    """Return whether the local search is affordable on all rows. It gains more on skewed rows, and may cost more."""
    return (
        dataset.row_count <= _MAX_SMALL_ROW_COUNT
        and dataset.row_count * k * (dataset.column_count + 6) <= (3e7 if is_skewed else 8e6)
        and dataset.row_count * dataset.column_count <= _MAX_LOCAL_SEARCH_VALUE_COUNT
    )


def _estimate_pair_work(dataset: SamplingDataset) -> float:
    """Return the work to score one row against one center: two int16 columns per lane, two vectors per unit."""
    if dataset.is_sparse:
        return 4 + dataset.values_per_row / 4
    return (math.ceil(dataset.column_count / 2) + 1.5) / (2 * _REFERENCE_LANE_COUNT) + 0.1


def _estimate_batch_row_work(dataset: SamplingDataset, k: int) -> float:
    """Return the work to gather, pack, assign and sum one row of a batch."""
    return 300 + 6 * dataset.values_per_row + k * _estimate_pair_work(dataset)


def _estimate_pass_row_work(dataset: SamplingDataset, k: int) -> float:
    """Return the work to assign one row that stays packed. Only a row that changes cluster is summed again."""
    return 20 + 0.8 * dataset.values_per_row + k * _estimate_pair_work(dataset)


def compute_min_gain(dataset: SamplingDataset, k: int, tol: float) -> float:
    """Return the fraction of the inertia that a Lloyd iteration must gain: `tol`, or more if it is expensive."""
    pass_work = dataset.row_count * (10 + dataset.values_per_row / 8 + k * _estimate_pair_work(dataset))
    return tol * min(max(pass_work / _MAX_CHEAP_PASS_WORK, 1), MAX_GAIN_MULTIPLIER)


def choose_sweeps_per_call(value_count: int, k: int) -> int:
    """Return how many Hartigan sweeps over `value_count` point values take about MAX_WORK_PER_CALL."""
    return int(min(MAX_SWEEP_COUNT, 2 + _REFERENCE_LANE_COUNT * MAX_WORK_PER_CALL / (value_count * k)))


def get_swap_budget(point_count: int, column_count: int, k: int, max_work: float | None = None) -> SwapBudget:
    """Return the budget of the default search. Without `max_work`, it is the work of a dozen passes or more."""
    if max_work is None:
        max_work = 1.5e6 + k * (7e4 + point_count * (column_count + 6))
    return SwapBudget(40 + 30 * k, max_work)


def get_child_swap_budget(k: int) -> SwapBudget:
    return SwapBudget(4 + k // 4, MAX_GENETIC_WORK / 400)


def get_stream_swap_budget(k: int) -> SwapBudget:
    return SwapBudget(20 + 2 * k, 3e7)


def get_path_swap_budget(point_count: int, column_count: int, multiplier: int) -> SwapBudget:
    """Return the budget for one k of a solution path."""
    return SwapBudget(multiplier * 6, multiplier * (3e5 + 8 * point_count * column_count + 200 * point_count))


def get_large_search_work(dataset: SamplingDataset, row_count: int, k: int) -> float:
    """Return the work for building micro-clusters of `row_count` rows, and at least again for the swaps among them."""
    search_work = min(5e6, 1e6 + k * (1e5 + 3 * row_count))
    size_dependent_work = row_count * (dataset.values_per_row + 40) / 2
    return search_work + size_dependent_work


def choose_micro_cluster_count(
    dataset: SamplingDataset, row_count: int, k: int, max_work: float, is_skewed: bool
) -> int | None:
    """Return how many micro-clusters `max_work` can build, or None if they are too few for `k` or too large.

    The fewest that will do may also cost as much as the alternative, the shortest run of mini-batch steps.
    """
    pairs_per_squared_point = _SEEDING_CANDIDATE_COUNT * SEEDING_ROWS_PER_POINT + AVERAGING_ROWS_PER_POINT
    work_per_squared_point = pairs_per_squared_point * _estimate_pair_work(dataset)
    affordable_count = int(math.sqrt(max_work / work_per_squared_point))
    min_point_count = k * (_MIN_SKEWED_POINTS_PER_CENTER if is_skewed else _MIN_POINTS_PER_CENTER)
    mini_batch_work = _MIN_STEP_COUNT * choose_batch_size(dataset, k) * _estimate_batch_row_work(dataset, k)
    max_building_work = mini_batch_work if is_skewed else mini_batch_work / 2  # the swaps cost as much again
    if work_per_squared_point * min_point_count**2 <= max_building_work:
        affordable_count = max(affordable_count, min_point_count)
    point_count = min(affordable_count, row_count // SEEDING_ROWS_PER_POINT, _MAX_POINTS_PER_CENTER * k)
    if point_count < min_point_count or point_count * dataset.column_count > _MAX_LOCAL_SEARCH_VALUE_COUNT:
        return None
    return point_count


def choose_global_coreset_size(column_count: int, k: int) -> int:
    """Return the number of micro-clusters for the genetic search and for annealing."""
    return max(4 * k, min(4096, 2**23 // column_count))


def choose_batch_size(dataset: SamplingDataset, k: int) -> int:
    """Return enough rows to amortize the fixed work of a step, and to give each center several."""
    step_work = 1e6 + 20 * k * dataset.column_count
    return int(max(4096, 8 * k, step_work / _estimate_batch_row_work(dataset, k)))


def choose_seeding_sample_size(seed_count: int) -> int:
    return max(_MIN_SEEDING_SAMPLE_SIZE, SEEDING_ROWS_PER_POINT * seed_count)


def choose_refinement_step_count(dataset: SamplingDataset, row_count: int, k: int, batch_size: int) -> int:
    """Return the number of mini-batch steps after a search on micro-clusters: at most one epoch.

    It is 0 if the Lloyd iterations that they would save are less work.
    """
    step_count = min(row_count, 2**15 * k) // batch_size
    refinement_work = step_count * batch_size * _estimate_batch_row_work(dataset, k)
    saved_work = _PASSES_SAVED_BY_REFINEMENT * dataset.row_count * _estimate_pass_row_work(dataset, k)
    return step_count if step_count >= _MIN_REFINEMENT_STEP_COUNT and refinement_work < saved_work else 0


def plan_breathing(dataset: SamplingDataset, row_count: int, k: int, is_skewed: bool) -> BreathingSchedule:
    """Return the schedule for `k` centers, where batches are drawn from `row_count` rows of `dataset`."""
    batch_size = choose_batch_size(dataset, k)
    spare_count = max(0, min(2 + k // (2 if is_skewed else 4), row_count - k))
    visited_row_count = min(_MAX_EPOCH_COUNT * row_count, 8000 * max(k, 32))
    step_count = max(_MIN_STEP_COUNT, visited_row_count // batch_size)
    breath_count = int(_BREATHING_STEP_FRACTION * step_count / STEPS_PER_BREATH)
    full_step_work = dataset.row_count * _estimate_pass_row_work(dataset, k)
    batch_step_work = batch_size * _estimate_batch_row_work(dataset, k)
    return BreathingSchedule(
        batch_size=batch_size,
        spare_count=spare_count,
        seeding_sample_size=choose_seeding_sample_size(k + spare_count),
        breath_count=breath_count,
        refinement_step_count=step_count - STEPS_PER_BREATH * breath_count,
        use_all_rows=full_step_work < batch_step_work,
    )


def get_annealing_center_count(k: int) -> int:
    return k + 2 + k // 2


def get_annealing_swap_budget(k: int) -> SwapBudget:
    return SwapBudget(40 + 30 * k, 1e8)


def get_max_temperature_count(center_count: int) -> int:
    return 400 + 20 * center_count


def choose_stream_sample_size(column_count: int) -> int:
    return max(64, min(4096, _MAX_LOCAL_SEARCH_VALUE_COUNT // column_count))


def choose_trimming_sample_size(k: int) -> int:
    return max(MIN_TRIMMING_SAMPLE_SIZE, 40 * k)


def choose_selection_sample_size(max_k: int) -> int:
    """Return the number of rows on which k is chosen."""
    return max(8192, 20 * max_k)


def choose_null_sample_size(row_count: int, k: int) -> int:
    return min(row_count, max(1000, 40 * k))


def choose_null_sample_count(sample_size: int) -> int:
    """Return how many null samples to average: several if they are small, and so noisy."""
    return min(8, 1 + 1000 // sample_size)


def get_null_search_work(value_count: int) -> float:
    return 3e5 + 20 * value_count


def choose_partition_sample_size(column_count: int, k: int) -> int:
    """Return the number of rows to gather from partitions: 128 MiB at most, unless `k` needs more."""
    target_size = max(2**17, 6000 * k)
    return max(20 * k, min(target_size, 2**24 // column_count))
