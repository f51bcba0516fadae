"""Hartigan's method for a small set of points: move one point at a time, while that lowers the inertia.

For a point of weight w at squared distance d from the center of a cluster of weight m, per unit of w:

- removing it from that cluster lowers the inertia by d * m / (m - w), its *removal gain*;
- adding it to that cluster raises the inertia by d * m / (m + w), its *insertion cost*.

Distances are recomputed only for the clusters that changed, and a point is evaluated against all clusters only if its
removal gain exceeds the least insertion cost seen since its last evaluation.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, jit_kernel, uint64
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.kmeans.work_units import (
    BLOCK_TERMS_PER_WORK_UNIT,
    DISTANCE_OVERHEAD_TERMS,
    EVALUATION_BASE_WORK,
    EVALUATION_TERMS_PER_WORK_UNIT,
    MOVE_BASE_WORK,
    MOVE_WORK_PER_COLUMN,
    UPDATE_BASE_WORK,
    UPDATE_WORK_PER_POINT,
)
from nearkin.kernels.simd.blocks import LANE_INDICES
from nearkin.kernels.simd.vectors import (
    add_square,
    fill_array,
    find_lowest_bit,
    from_bitmask,
    load_like,
    load_vector,
    make_zeros,
    mask_first,
    prevent_unroll,
    reduce_min,
    reduce_sum,
    select_lanes,
    store_vector,
    to_bitmask,
)

# For each point: the squared distance to its center, its removal gain, and its least insertion cost.
OWN_DISTANCE, REMOVAL_GAIN, INSERTION_COST = range(3)
# For each cluster: its weight m, its point count, m / (m + 1), and 1 if it changed since the costs were updated.
CLUSTER_WEIGHT, CLUSTER_SIZE, INSERTION_FACTOR, IS_CHANGED = range(4)
# For the whole state: its inertia, and the work units spent on it.
INERTIA, WORK_DONE = range(2)

_MOVE_TOLERANCE = 1e-12  # the least relative gain of a move, so that rounding errors cannot cause a cycle
_REMAINING_GAIN_FACTOR = 4  # later sweeps are assumed to gain at most (this + sweep) times the last; empirical


class HartiganPoints(NamedTuple):
    """The points, in two layouts. Padding is to a multiple of LANE_COUNT."""

    rows: Array  # [point, column]
    blocks: Array  # [block, column, lane], padded with zeros
    weights: Array  # padded with zeros
    is_unweighted: bool  # all weights are 1


class HartiganState(NamedTuple):
    """A clustering of `HartiganPoints`. Padding is to a multiple of LANE_COUNT."""

    labels: Array  # int64, padded with -1
    point_costs: Array  # [OWN_DISTANCE, REMOVAL_GAIN or INSERTION_COST; padded point]
    sums: Array  # [cluster, column]: the weighted sum of the cluster's points; its length is k
    centers: Array  # [column, padded cluster]
    cluster_statistics: Array  # [CLUSTER_WEIGHT, CLUSTER_SIZE, INSERTION_FACTOR or IS_CHANGED; padded cluster]
    totals: Array  # [INERTIA or WORK_DONE]
    scratch: Array  # a temporary value for each padded cluster
    changed_clusters: Array  # int64, of length k + 1: a temporary list


@inline_function
def compute_block_distances(points: HartiganPoints, block: int, centers: Array, cluster: int) -> Any:
    """Return the squared distances from the points of `block` to the center of `cluster`, as a vector."""
    column_count = len(centers)
    stride = centers.shape[1]
    even_sums = odd_sums = make_zeros(np.float64)  # two accumulators halve the dependency chain
    column = 0
    while column + 1 < column_count:
        point_offset = (block * column_count + column) * LANE_COUNT
        center_offset = column * stride + cluster
        difference = load_vector(points.blocks, point_offset) - load_like(0.0, centers, center_offset)
        even_sums = add_square(even_sums, difference)
        odd_values = load_vector(points.blocks, point_offset + LANE_COUNT)
        odd_sums = add_square(odd_sums, odd_values - load_like(0.0, centers, center_offset + stride))
        column = prevent_unroll(column + 2)
    if column < column_count:
        center_value = load_like(0.0, centers, column * stride + cluster)
        last_values = load_vector(points.blocks, (block * column_count + column) * LANE_COUNT)
        even_sums = add_square(even_sums, last_values - center_value)
    return even_sums + odd_sums


@inline_function
def compute_point_distances(points: HartiganPoints, point: int, centers: Array, start_cluster: int) -> Any:
    """Return the squared distances from `point` to the centers from `start_cluster` on, as a vector."""
    column_count = len(centers)
    sums = make_zeros(np.float64)
    column = 0
    while column < column_count:
        value = load_like(0.0, points.rows, point * column_count + column)
        sums = add_square(sums, load_vector(centers, column * centers.shape[1] + start_cluster) - value)
        column = prevent_unroll(column + 1)
    return sums


@inline_function
def get_cluster_lanes(state: HartiganState, start_cluster: int) -> Any:
    """Return a boolean vector: which lanes from `start_cluster` on are clusters, not padding."""
    return from_bitmask(mask_first(len(state.sums) - start_cluster))


@inline_function
def find_best_cluster(state: HartiganState, lane_minima: Any) -> int:
    """Return the first cluster with the least cost in `state.scratch`, whose minimum by lane is `lane_minima`."""
    costs = state.scratch
    min_cost = reduce_min(lane_minima)
    start_cluster = 0
    while start_cluster + LANE_COUNT < len(costs) and not to_bitmask(load_vector(costs, start_cluster) == min_cost):
        start_cluster += LANE_COUNT
    # The sentinel bit and the clamp keep the result valid where no lane matches, as with NaN.
    match_mask = to_bitmask(load_vector(costs, start_cluster) == min_cost) | (1 << LANE_COUNT)
    return min(start_cluster + find_lowest_bit(match_mask), len(state.sums) - 1)


@inline_function
def add_point(points: HartiganPoints, state: HartiganState, point: int, cluster: int, sign: float) -> None:
    """Add `point` to the sums of `cluster`, or subtract it if `sign` is -1. `update_center` must follow."""
    weight = sign * points.weights[point]
    values = points.rows[point]
    sums = state.sums[cluster]
    state.cluster_statistics[CLUSTER_WEIGHT, cluster] += weight
    state.cluster_statistics[CLUSTER_SIZE, cluster] += sign
    state.cluster_statistics[IS_CHANGED, cluster] = 1
    for column in range(len(values)):
        sums[column] += weight * values[column]


@inline_function
def update_center(state: HartiganState, cluster: int) -> None:
    """Set the center of `cluster` to its mean. An empty cluster keeps its center, and its sums are reset."""
    is_empty = (
        state.cluster_statistics[CLUSTER_SIZE, cluster] == 0 or state.cluster_statistics[CLUSTER_WEIGHT, cluster] <= 0
    )
    cluster_weight = 0.0 if is_empty else state.cluster_statistics[CLUSTER_WEIGHT, cluster]
    state.cluster_statistics[CLUSTER_WEIGHT, cluster] = cluster_weight
    state.cluster_statistics[INSERTION_FACTOR, cluster] = cluster_weight / (cluster_weight + 1)
    inverse_weight = 1 / cluster_weight
    column = 0
    while column < len(state.centers):
        if is_empty:
            state.sums[cluster, column] = 0
        else:
            state.centers[column, cluster] = state.sums[cluster, column] * inverse_weight
        column = prevent_unroll(column + 1)


@inline_function
def _update_costs(points: HartiganPoints, state: HartiganState) -> None:
    """Update every point's costs, and the inertia, for the clusters that changed."""
    removal_factors = state.scratch
    changed_count = 0
    for cluster in range(len(state.sums)):
        state.changed_clusters[changed_count] = cluster
        changed_count += state.cluster_statistics[IS_CHANGED, cluster] != 0  # a branchless conditional append
        state.cluster_statistics[IS_CHANGED, cluster] = 0
        cluster_weight = state.cluster_statistics[CLUSTER_WEIGHT, cluster]
        removal_factors[cluster] = cluster_weight / (cluster_weight - 1) if cluster_weight > 1 else 0.0

    padded_count = len(state.labels)
    inertia = make_zeros(np.float64)
    for block in range(len(points.blocks)):
        offset = block * LANE_COUNT
        labels = load_vector(state.labels, offset)
        weights = load_vector(points.weights, offset)
        own_distance = load_vector(state.point_costs, OWN_DISTANCE * padded_count + offset)
        removal_gain = load_vector(state.point_costs, REMOVAL_GAIN * padded_count + offset)
        insertion_cost = load_vector(state.point_costs, INSERTION_COST * padded_count + offset)
        for index in range(changed_count):
            cluster = uint64(state.changed_clusters[index])
            distances = compute_block_distances(points, block, state.centers, cluster)
            is_member = labels == cluster
            own_distance = select_lanes(is_member, distances, own_distance)
            if points.is_unweighted:
                removal_gain = select_lanes(is_member, distances * removal_factors[cluster], removal_gain)
                costs = distances * state.cluster_statistics[INSERTION_FACTOR, cluster]
            else:
                # One division gives the members' removal gains and the other points' insertion costs.
                cluster_weight = state.cluster_statistics[CLUSTER_WEIGHT, cluster]
                costs = distances * cluster_weight / (select_lanes(is_member, 0 - weights, weights) + cluster_weight)
                member_gains = costs if state.cluster_statistics[CLUSTER_SIZE, cluster] > 1 else make_zeros(np.float64)
                removal_gain = select_lanes(is_member, member_gains, removal_gain)
            insertion_cost = select_lanes(is_member, insertion_cost, min(costs, insertion_cost))
        store_vector(state.point_costs, OWN_DISTANCE * padded_count + offset, own_distance)
        store_vector(state.point_costs, REMOVAL_GAIN * padded_count + offset, removal_gain)
        store_vector(state.point_costs, INSERTION_COST * padded_count + offset, insertion_cost)
        inertia += own_distance * weights
    state.totals[INERTIA] = reduce_sum(inertia)

    terms_per_point = changed_count * (len(state.centers) + DISTANCE_OVERHEAD_TERMS)
    work_per_point = UPDATE_WORK_PER_POINT + terms_per_point / BLOCK_TERMS_PER_WORK_UNIT
    state.totals[WORK_DONE] += UPDATE_BASE_WORK + padded_count * work_per_point


@inline_function
def _try_move_point(points: HartiganPoints, state: HartiganState, point: int) -> float:
    """Move `point` to the cluster of least insertion cost if that lowers the inertia. Return the decrease."""
    current_cluster = state.labels[point]
    weight = points.weights[point]
    padded_k = len(state.scratch)
    infinity = make_zeros(np.float64) + np.inf
    min_costs = second_costs = infinity
    own_distance = make_zeros(np.float64)  # non-zero in one lane at most
    for start_cluster in range(0, padded_k, LANE_COUNT):
        distances = compute_point_distances(points, point, state.centers, start_cluster)
        factors = load_vector(state.cluster_statistics, INSERTION_FACTOR * padded_k + start_cluster)
        if weight != 1:
            cluster_weights = load_vector(state.cluster_statistics, CLUSTER_WEIGHT * padded_k + start_cluster)
            factors = cluster_weights / (cluster_weights + weight)
        is_current = load_vector(LANE_INDICES, 0) == current_cluster - start_cluster
        costs = select_lanes(is_current, np.inf, distances * factors)
        costs = select_lanes(get_cluster_lanes(state, start_cluster), costs, infinity)
        store_vector(state.scratch, start_cluster, costs)
        own_distance = select_lanes(is_current, distances, own_distance)
        second_costs = min(second_costs, max(min_costs, costs))
        min_costs = min(min_costs, costs)
    term_count = padded_k * (len(state.centers) + DISTANCE_OVERHEAD_TERMS)
    state.totals[WORK_DONE] += EVALUATION_BASE_WORK + term_count / EVALUATION_TERMS_PER_WORK_UNIT

    cluster_weight = state.cluster_statistics[CLUSTER_WEIGHT, current_cluster]
    insertion_cost = reduce_min(min_costs)
    removal_gain = 0.0  # a cluster's last point stays
    if state.cluster_statistics[CLUSTER_SIZE, current_cluster] > 1 and cluster_weight > weight:
        removal_gain = reduce_sum(own_distance) * cluster_weight / (cluster_weight - weight)
    state.point_costs[INSERTION_COST, point] = insertion_cost
    if not insertion_cost < removal_gain * (1 - _MOVE_TOLERANCE):
        return 0.0

    new_cluster = find_best_cluster(state, min_costs)
    is_new_lane = load_vector(LANE_INDICES, 0) == new_cluster % LANE_COUNT
    state.point_costs[INSERTION_COST, point] = reduce_min(select_lanes(is_new_lane, second_costs, min_costs))
    state.labels[point] = new_cluster
    for cluster, sign in ((current_cluster, -1.0), (new_cluster, 1.0)):
        add_point(points, state, point, cluster, sign)
        update_center(state, cluster)
    state.totals[WORK_DONE] += MOVE_BASE_WORK + MOVE_WORK_PER_COLUMN * len(state.centers)
    return weight * (removal_gain - insertion_cost)


@device_function
def descend_to_optimum(points: HartiganPoints, state: HartiganState, target_inertia: float, max_sweeps: int) -> bool:
    """Move points until no move lowers the inertia, and return whether it is then below `target_inertia`.

    Returns False early, with outdated costs, if the gains are too small to reach `target_inertia`.
    """
    padded_count = len(state.labels)
    for sweep in range(max_sweeps):
        _update_costs(points, state)
        sweep_gain = 0.0
        for offset in range(0, padded_count, LANE_COUNT):
            removal_gain = load_vector(state.point_costs, REMOVAL_GAIN * padded_count + offset)
            insertion_cost = load_vector(state.point_costs, INSERTION_COST * padded_count + offset)
            candidate_mask = to_bitmask(removal_gain > insertion_cost) & mask_first(len(points.rows) - offset)
            while candidate_mask and sweep + 1 < max_sweeps:  # the last sweep only updates the costs
                sweep_gain += _try_move_point(points, state, offset + find_lowest_bit(candidate_mask))
                candidate_mask &= candidate_mask - 1
        if sweep_gain == 0:
            break
        if state.totals[INERTIA] - (_REMAINING_GAIN_FACTOR + sweep) * sweep_gain > target_inertia:
            return False
    return state.totals[INERTIA] < target_inertia


@inline_function
def _initialize_clusters(points: HartiganPoints, state: HartiganState) -> None:
    """Compute every cluster's sums and center from `state.labels`, and reset the points' costs."""
    fill_array(state.sums, 0)
    fill_array(state.point_costs, 0)
    for cluster in range(len(state.scratch)):
        state.cluster_statistics[CLUSTER_WEIGHT, cluster] = 0
        state.cluster_statistics[CLUSTER_SIZE, cluster] = 0
        state.cluster_statistics[INSERTION_FACTOR, cluster] = 0
        state.cluster_statistics[IS_CHANGED, cluster] = 1
    for point in range(len(points.rows)):
        add_point(points, state, point, state.labels[point], 1.0)
        state.point_costs[INSERTION_COST, point] = np.inf
    for cluster in range(len(state.sums)):
        update_center(state, cluster)


@jit_kernel
def run_hartigan(points: HartiganPoints, state: HartiganState, max_sweeps: int, initialize: bool) -> None:
    """Run up to `max_sweeps` sweeps. With `initialize`, first derive the rest of `state` from its labels."""
    if initialize:
        _initialize_clusters(points, state)
    descend_to_optimum(points, state, np.inf, max_sweeps)


@jit_kernel
def label_by_centers(points: HartiganPoints, state: HartiganState) -> None:
    """Set `state.labels` to each point's nearest center in `state.centers`."""
    for block in range(len(points.blocks)):
        min_distances = make_zeros(np.float64) + np.inf
        labels = make_zeros(np.int64)
        for cluster in range(len(state.sums)):
            distances = compute_block_distances(points, block, state.centers, cluster)
            labels = select_lanes(distances < min_distances, cluster, labels)
            min_distances = min(min_distances, distances)
        is_point = load_vector(LANE_INDICES, 0) < len(points.rows) - block * LANE_COUNT
        store_vector(state.labels, block * LANE_COUNT, select_lanes(is_point, labels, make_zeros(np.int64) - 1))
