"""Mini-batch k-means with decaying cluster weights."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.derived import compute_point_losses
from nearkin.engine.kmeans.datasets.protocols import ClusterStatistics, LloydDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.optimize.sampling import BatchSampler
from nearkin.engine.runtime.progress import report_progress

# These values are empirical.
_MIN_UNIFORM_PRIOR_ROW_COUNT = 4
_MAX_PRIOR_ROW_COUNT = 10  # centers that explain no variance yet must still move
_MAX_SHRINK_COUNT = 3
_MIN_SHRUNK_VARIANCE_FRACTION = 0.5  # seeds that leave less of the variance unexplained gain nothing by shrinking


class MiniBatchState:
    """Centers that are each the weighted mean of the rows recently assigned to them.

    With `total_variance`, the mean loss to a single center, the steps of clusters with few rows are damped.
    """

    def __init__(
        self,
        geometry: Geometry,
        centers: Array,
        cluster_weights: Array | None = None,
        total_variance: float = 0.0,
        min_prior_row_count: float = 0.0,
    ) -> None:
        self._total_variance = total_variance
        self._min_prior_row_count = min_prior_row_count
        self.geometry = geometry
        self.means = centers.copy()
        self.cluster_weights = np.zeros(len(centers)) if cluster_weights is None else cluster_weights

    @property
    def centers(self) -> Array:
        return self.geometry.normalize_centers(self.means)

    def get_sorted_centers(self) -> Array:
        """Return the centers by decreasing cluster weight."""
        return self.centers[np.argsort(-self.cluster_weights, kind="stable")]

    def update_centers(self, batch: LloydDataset, weight_decay: float) -> ClusterStatistics:
        """Assign `batch` and move toward its means. The weight of earlier rows is multiplied by `weight_decay`."""
        statistics = batch.assign_rows(self.centers)
        batch_weights = statistics.cluster_weights
        self.cluster_weights = self.cluster_weights * weight_decay + batch_weights
        learning_rates = batch_weights / np.where(self.cluster_weights > 0, self.cluster_weights, 1)
        if self._total_variance and batch_weights.any():
            # The mean of a few rows is noisy, and a noisy center attracts fewer rows still. So the old position
            # counts as prior rows: the variance within clusters over that between them (empirical Bayes).
            within_variance = statistics.cluster_inertia.sum() / batch_weights.sum()
            between_variance = max(self._total_variance - within_variance, self._total_variance / _MAX_PRIOR_ROW_COUNT)
            prior_row_count = np.clip(
                within_variance / between_variance, self._min_prior_row_count, _MAX_PRIOR_ROW_COUNT
            )
            learning_rates = np.minimum(
                learning_rates, statistics.sizes / np.maximum(statistics.sizes + prior_row_count, 1)
            )
        steps = self.geometry.normalize_centers(statistics.means) - self.means
        steps *= learning_rates[:, None]
        self.means += steps
        return statistics

    def refine_centers(self, sampler: BatchSampler, batch_size: int, step_count: int) -> None:
        """Run `step_count` updates, averaging over a window that grows to a quarter of them."""
        for step_index in range(step_count):
            report_progress("refining centers", step_index / step_count)
            window_length = 1 + step_index**2 / (4 * step_count)
            self.update_centers(sampler.draw_batch(batch_size), weight_decay=1 - 1 / window_length)


def create_seeded_state(seeds: Array, sampler: BatchSampler, batch_size: int) -> MiniBatchState:
    """Return a damped state that starts from `seeds`, moved halfway to the mean while that lowers a batch's inertia.

    In many noisy columns a row is nearer to the mean than to any other row, so a center that starts on one stays alone.
    """
    batch = sampler.draw_batch(batch_size)
    geometry = batch.geometry
    statistics = batch.assign_rows(seeds)
    mean = np.average(statistics.means, 0, statistics.cluster_weights)[None]
    total_variance = np.average(compute_point_losses(batch, geometry.normalize_centers(mean)), weights=batch.weights)
    inertia = statistics.cluster_inertia.sum()
    for _ in range(_MAX_SHRINK_COUNT):
        if inertia < _MIN_SHRUNK_VARIANCE_FRACTION * total_variance * statistics.cluster_weights.sum():
            break
        new_seeds = (seeds + mean) / 2
        new_inertia = batch.assign_rows(geometry.normalize_centers(new_seeds)).cluster_inertia.sum()
        if new_inertia >= inertia:
            break
        seeds = new_seeds
        inertia = new_inertia
    # In a sensitivity sample, a cluster has few rows only if those are all of its rows.
    min_prior_row_count = _MIN_UNIFORM_PRIOR_ROW_COUNT if sampler.is_uniform else 0
    return MiniBatchState(geometry, seeds, None, total_variance, min_prior_row_count)
