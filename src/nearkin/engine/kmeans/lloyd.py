"""Lloyd's algorithm: assign each row to its nearest center, move each center to its mean, and repeat."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.protocols import ClusterStatistics, LloydDataset
from nearkin.engine.runtime.progress import report_progress
from nearkin.kernels.data.hashing import group_duplicate_rows
from nearkin.kernels.kmeans.distances import compute_squared_shift

_MAX_ROUNDING_SHIFT = 1e-24  # times the inertia; a smaller squared shift is only rounding in the means


class StopReason(StrEnum):
    """The values are public as `stop_reason_`, and are stored in saved models."""

    CONVERGED = "no row changed cluster"
    SMALL_SHIFT = "the centres moved less than the tolerance"
    SMALL_GAIN = "the error had all but stopped falling"
    MAX_ITER = "it reached the limit of iterations"
    TOO_FEW_ROWS = "there are fewer distinct rows than clusters, and each has its own centre"


class StopRule(NamedTuple):
    max_iter: int
    tol: float = 0.0  # on the squared shift, relative to the mean loss per column, which outliers inflate only briefly
    min_gain: float = 0.0  # on the decrease of the inertia in one update, relative to the inertia


class Epoch(NamedTuple):
    """One assignment."""

    centers: Array
    statistics: ClusterStatistics


class LloydResult(NamedTuple):
    centers: Array
    statistics: ClusterStatistics  # of the assignment to `centers`
    iteration_count: int
    stop_reason: StopReason


def run_lloyd(
    dataset: LloydDataset, centers: Array, stop_rule: StopRule, callback: Callable[[Epoch], object] | None = None
) -> LloydResult:
    """Iterate from `centers` until `stop_rule` is met. The last step is an assignment; `callback` sees every one."""
    stop_reason = None
    iteration_count = 0
    while True:
        statistics = dataset.assign_rows(centers)
        report_progress("Lloyd iterations", iteration_count / stop_rule.max_iter)
        if callback:
            callback(Epoch(centers, statistics))
        has_empty_cluster = np.count_nonzero(statistics.cluster_weights) < len(centers)
        if stop_reason and (not has_empty_cluster or stop_reason is StopReason.MAX_ITER):
            return LloydResult(centers, statistics, iteration_count, stop_reason)

        iteration_count += 1
        new_centers = dataset.geometry.normalize_centers(statistics.means)
        if has_empty_cluster:
            new_centers = _relocate_empty_clusters(dataset, new_centers, statistics)
        squared_shift = compute_squared_shift(centers, new_centers)
        are_labels_stable = iteration_count > 1 and not statistics.moved and not has_empty_cluster
        if squared_shift == 0 or (
            are_labels_stable and squared_shift <= _MAX_ROUNDING_SHIFT * statistics.cluster_inertia.sum()
        ):
            stop_reason = StopReason.TOO_FEW_ROWS if has_empty_cluster else StopReason.CONVERGED
            return LloydResult(centers, statistics, iteration_count, stop_reason)
        stop_reason = _get_stop_reason(stop_rule, iteration_count, statistics, centers, new_centers, squared_shift)
        centers = new_centers


def _get_stop_reason(
    stop_rule: StopRule,
    iteration_count: int,
    statistics: ClusterStatistics,
    centers: Array,
    new_centers: Array,
    squared_shift: float,
) -> StopReason | None:
    """Return the first criterion of `stop_rule` that the update from `centers` to `new_centers` meets."""
    if iteration_count >= stop_rule.max_iter:
        return StopReason.MAX_ITER
    if not stop_rule.tol and not stop_rule.min_gain:
        return None
    cluster_weights = statistics.cluster_weights
    inertia = statistics.cluster_inertia.sum()
    if stop_rule.tol and squared_shift * cluster_weights.sum() * centers.shape[1] <= stop_rule.tol * inertia:
        return StopReason.SMALL_SHIFT
    if stop_rule.min_gain:
        gain = np.einsum("i,ij->", cluster_weights, (new_centers - centers) ** 2)
        if gain <= stop_rule.min_gain * inertia:
            return StopReason.SMALL_GAIN
    return None


def _relocate_empty_clusters(dataset: LloydDataset, centers: Array, statistics: ClusterStatistics) -> Array:
    """Return `centers` with those of empty clusters moved to the distinct rows that have the largest losses."""
    centers = centers.copy()
    empty_indices = np.flatnonzero(statistics.cluster_weights == 0)
    loss_limit = np.inf
    while len(empty_indices):
        farthest_rows = dataset.find_farthest_rows(len(empty_indices), loss_limit)
        if not len(farthest_rows.losses):
            break
        points = dataset.geometry.normalize_centers(farthest_rows.points)
        _, distinct_indices = group_duplicate_rows(points)
        centers[empty_indices[: len(distinct_indices)]] = points[distinct_indices]
        empty_indices = empty_indices[len(distinct_indices) :]
        loss_limit = farthest_rows.losses[-1]
    return centers
