"""Escaping a local optimum by swaps: relocate a center of low utility to a point of high loss, then descend.

A center's *utility* is the increase in inertia that its removal would cause.
"""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.kmeans.hartigan import (
    INERTIA,
    INSERTION_COST,
    IS_CHANGED,
    OWN_DISTANCE,
    WORK_DONE,
    HartiganPoints,
    HartiganState,
    add_point,
    compute_block_distances,
    compute_point_distances,
    descend_to_optimum,
    find_best_cluster,
    get_cluster_lanes,
    update_center,
)
from nearkin.kernels.kmeans.work_units import (
    BLOCK_TERMS_PER_WORK_UNIT,
    RANKING_WORK_PER_POINT,
    REASSIGNMENT_BASE_WORK,
    REASSIGNMENT_TERMS_PER_WORK_UNIT,
    REASSIGNMENT_WORK_PER_COLUMN,
    RELOCATION_WORK_PER_POINT,
)
from nearkin.kernels.simd.vectors import (
    find_lowest_bit,
    load_vector,
    make_zeros,
    mask_first,
    select_lanes,
    store_vector,
    to_bitmask,
)

DRAWS_PER_TRIAL = 2  # uniform random numbers: one selects the point, and one the center
_POINT_DRAW, _CENTER_DRAW = range(DRAWS_PER_TRIAL)

_MAX_TRIAL_SWEEPS = 100  # empirical
_ACCEPTANCE_TOLERANCE = 1e-10  # a smaller relative gain may be a rounding error
_MIN_SIGNIFICANT_GAIN = 1e-3  # as a fraction of the mean inertia per cluster; empirical


@device_function
def _copy_padded_array(source: Array, target: Array) -> None:
    """Copy an array whose size is a multiple of LANE_COUNT."""
    for offset in range(0, source.size, LANE_COUNT):
        store_vector(target, offset, load_vector(source, offset))


@inline_function
def _copy_state(source: HartiganState, target: HartiganState) -> None:
    """Copy the clustering of `source`. `target` keeps its own count of work."""
    _copy_padded_array(source.labels, target.labels)
    _copy_padded_array(source.point_costs, target.point_costs)
    _copy_padded_array(source.centers, target.centers)
    _copy_padded_array(source.cluster_statistics, target.cluster_statistics)
    for cluster in range(len(source.sums)):
        for column in range(source.sums.shape[1]):
            target.sums[cluster, column] = source.sums[cluster, column]
    target.totals[INERTIA] = source.totals[INERTIA]


@inline_function
def _relocate_center(points: HartiganPoints, state: HartiganState, moved_cluster: int, target_point: int) -> None:
    """Move the center of `moved_cluster` to `target_point`, and reassign the points whose nearest center changes."""
    padded_k = len(state.scratch)
    padded_count = len(state.labels)
    column_count = len(state.centers)
    for column in range(column_count):
        state.centers[column, moved_cluster] = points.rows[target_point, column]
    state.cluster_statistics[IS_CHANGED, moved_cluster] = 1
    for block in range(len(points.blocks)):
        offset = block * LANE_COUNT
        member_mask = to_bitmask(load_vector(state.labels, offset) == moved_cluster)
        new_distances = compute_block_distances(points, block, state.centers, moved_cluster)
        nearer_mask = to_bitmask(new_distances < load_vector(state.point_costs, OWN_DISTANCE * padded_count + offset))
        reassign_mask = (member_mask | nearer_mask) & mask_first(len(points.rows) - offset)
        while reassign_mask:
            lane = find_lowest_bit(reassign_mask)
            reassign_mask &= reassign_mask - 1
            point = offset + lane
            new_cluster = moved_cluster
            if (member_mask >> lane) & 1:  # a former member may now be nearest to any center
                min_distances = infinity = make_zeros(np.float64) + np.inf
                for start_cluster in range(0, padded_k, LANE_COUNT):
                    distances = compute_point_distances(points, point, state.centers, start_cluster)
                    distances = select_lanes(get_cluster_lanes(state, start_cluster), distances, infinity)
                    store_vector(state.scratch, start_cluster, distances)
                    min_distances = min(min_distances, distances)
                new_cluster = find_best_cluster(state, min_distances)
            for cluster, sign in ((state.labels[point], -1.0), (new_cluster, 1.0)):
                add_point(points, state, point, cluster, sign)
            state.labels[point] = new_cluster
            work_per_column = REASSIGNMENT_WORK_PER_COLUMN + padded_k / REASSIGNMENT_TERMS_PER_WORK_UNIT
            state.totals[WORK_DONE] += REASSIGNMENT_BASE_WORK + column_count * work_per_column
    for cluster in range(len(state.sums)):
        if state.cluster_statistics[IS_CHANGED, cluster]:
            update_center(state, cluster)
    state.totals[WORK_DONE] += padded_count * (RELOCATION_WORK_PER_POINT + column_count / BLOCK_TERMS_PER_WORK_UNIT)


@inline_function
def _rank_centers(
    points: HartiganPoints, state: HartiganState, cumulative_losses: Array, utilities: Array, center_order: Array
) -> None:
    """Write the points' cumulative weighted losses and the centers' utilities, and sort `center_order` by utility."""
    for cluster in range(len(utilities)):
        utilities[cluster] = 0
    total_loss = 0.0
    for point in range(len(cumulative_losses)):
        weight = points.weights[point]
        own_distance = state.point_costs[OWN_DISTANCE, point]
        total_loss += weight * own_distance
        cumulative_losses[point] = total_loss
        utilities[state.labels[point]] += weight * (state.point_costs[INSERTION_COST, point] - own_distance)
    for index in range(1, len(center_order)):  # insertion sort, since the last call left it nearly sorted
        cluster = center_order[index]
        while index and utilities[center_order[index - 1]] > utilities[cluster]:
            center_order[index] = center_order[index - 1]
            index -= 1
        center_order[index] = cluster
    state.totals[WORK_DONE] += RANKING_WORK_PER_POINT * len(cumulative_losses)


@jit_kernel
def try_swaps(
    points: HartiganPoints,
    best: HartiganState,
    trial: HartiganState,
    uniform_draws: Array,
    max_no_improvement: int,
    work_budget: float,
) -> int:
    """Try one swap for each row of `uniform_draws`, in `trial`, and copy each improvement to `best`.

    Stops after `max_no_improvement` consecutive trials without a significant gain, or when `trial.totals[WORK_DONE]`
    reaches `work_budget`. Returns the number of trials since the last significant gain.
    """
    k = len(best.sums)
    cumulative_losses = np.empty(len(points.rows))
    utilities = np.empty(k)
    center_order = np.empty(k, np.int64)
    for cluster in range(k):
        center_order[cluster] = cluster
    no_improvement_count = 0
    is_improved = True
    for draws in uniform_draws:
        if is_improved:
            _rank_centers(points, best, cumulative_losses, utilities, center_order)
        total_loss = cumulative_losses[-1]
        if no_improvement_count >= max_no_improvement or trial.totals[WORK_DONE] >= work_budget or total_loss == 0:
            break

        # Draw a point with probability proportional to its weighted loss.
        low = 0
        high = len(cumulative_losses) - 1
        while low < high:
            middle = (low + high) // 2
            if cumulative_losses[middle] <= draws[_POINT_DRAW] * total_loss:
                low = middle + 1
            else:
                high = middle
        # Cubing the draw favors the centers of low utility; the exponent is empirical.
        moved_cluster = center_order[int(k * draws[_CENTER_DRAW] ** 3)]

        _copy_state(best, trial)
        _relocate_center(points, trial, moved_cluster, low)
        best_inertia = best.totals[INERTIA]
        is_improved = descend_to_optimum(points, trial, best_inertia * (1 - _ACCEPTANCE_TOLERANCE), _MAX_TRIAL_SWEEPS)
        if is_improved and trial.totals[INERTIA] < best_inertia * (1 - _MIN_SIGNIFICANT_GAIN / k):
            no_improvement_count = 0
        else:
            no_improvement_count += 1
        if is_improved:
            _copy_state(trial, best)
    return no_improvement_count
