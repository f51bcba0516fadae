"""k-means on batches of rows that are not stored, for `partial_fit`."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.derived import compute_total_weight, mask_rows
from nearkin.engine.kmeans.datasets.labels import label_rows
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.optimize.coreset import merge_duplicate_rows
from nearkin.engine.kmeans.optimize.effort import choose_stream_sample_size, get_stream_swap_budget
from nearkin.engine.kmeans.optimize.minibatch import MiniBatchState
from nearkin.engine.kmeans.optimize.sensitivity import create_sensitivity_sampler
from nearkin.engine.kmeans.optimize.swaps import LocalSearch

_WEIGHT_DECAY = 0.5  # later rows are assigned to better centers, so they count for more

# A batch shows drift if its inertia exceeds a multiple of the expected value by a fraction of the mean inertia of a
# cluster. Both values are empirical.
_DRIFT_INERTIA_RATIO = 1.5
_MIN_DRIFT_CLUSTER_FRACTION = 1 / 8


class StreamingState:
    """Mini-batch centers, with the total weight and inertia of all rows so far."""

    def __init__(self, geometry: Geometry, centers: Array, cluster_weights: Array, inertia: float) -> None:
        self.state = MiniBatchState(geometry, centers, cluster_weights.copy())
        self._inertia = inertia

    def adopt_centers(self, centers: Array) -> None:
        """Continue from `centers` if the user has replaced the current ones. Each then gets the mean weight."""
        state = self.state
        if not (np.array_equal(centers, state.means) or np.array_equal(centers, state.centers)):
            cluster_weights = np.full(len(centers), state.cluster_weights.sum() / len(centers))
            self.state = MiniBatchState(state.geometry, centers, cluster_weights)

    def update_centers(self, batch: KMeansDataset, cutoffs: Array | None, rng: np.random.Generator | None) -> None:
        """Learn from the rows of `batch` within `cutoffs`. With `rng`, a batch that shows drift is reclustered."""
        state = self.state
        if cutoffs is not None:
            batch = mask_rows(batch, label_rows(batch, state.centers, cutoffs) >= 0)
        previous_means = state.means.copy()
        previous_weights = state.cluster_weights
        statistics = state.update_centers(batch, _WEIGHT_DECAY)
        state.cluster_weights = previous_weights + statistics.cluster_weights
        batch_inertia = statistics.cluster_inertia.sum()
        expected_inertia = self._inertia * statistics.cluster_weights.sum() / previous_weights.sum()
        excess_inertia = batch_inertia - _DRIFT_INERTIA_RATIO * expected_inertia
        if rng is not None and excess_inertia > self._inertia / len(previous_means) * _MIN_DRIFT_CLUSTER_FRACTION:
            batch_inertia = self._recluster_batch(previous_means, previous_weights, batch, rng)
        self._inertia += batch_inertia

    def _recluster_batch(
        self, means: Array, cluster_weights: Array, batch: KMeansDataset, rng: np.random.Generator
    ) -> float:
        """Cluster the weighted `means` together with a sample of `batch`. Return the inertia that this adds."""
        k = len(means)
        sample = create_sensitivity_sampler(batch, k, rng).draw_batch(choose_stream_sample_size(batch.column_count))
        points, weights = merge_duplicate_rows(sample)
        weights *= compute_total_weight(batch) / weights.sum()
        has_weight = cluster_weights > 0
        points = np.vstack([means[has_weight], points])
        weights = np.append(cluster_weights[has_weight], weights)
        search = LocalSearch(points, weights)
        solution = search.find_local_optimum(means)
        search.swap_centers(solution, rng, get_stream_swap_budget(k))
        self.state.means = search.get_centers(solution)
        self.state.cluster_weights = np.bincount(search.get_labels(solution), weights, k)
        return search.get_inertia(solution)
