"""Testing a clustering against unclustered reference data, since k-means also partitions a single mode."""

import math

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.coreset import Coreset
from nearkin.engine.kmeans.optimize.swaps import solve_by_swaps
from nearkin.engine.kmeans.seeding import draw_greedy_seeds

MIN_INERTIA_RATIO = 1e-30  # avoids the logarithm of zero
_STANDARD_ERROR_COUNT = 3
_SHAPE_ALLOWANCE = 0.1  # empirical: the gap of unclustered 2-D data that is neither Gaussian nor uniform in a box
_MIN_VARIANCE_RATIO = 1e-9  # of the largest variance; smaller ones are rounding error
_UNIFORM_KURTOSIS_DEFICIT = 1.2  # the kurtosis of a normal distribution less that of a uniform one


def compute_gap_over_null(
    sample: Coreset, row_count: int, k: int, inertia_ratio: float, rng: np.random.Generator
) -> float:
    """Return how far log(`inertia_ratio`) is below its value on reference data, less an allowance for chance.

    `inertia_ratio` is the inertia of `sample` with `k` clusters over that with one. The reference data has the same
    covariance and kurtosis. A positive result means that the clusters are significant.
    """
    variances, uniform_fraction = _fit_null_distribution(sample, row_count)
    sample_size = effort.choose_null_sample_size(row_count, k)

    def simulate_log_ratio() -> float:
        points = rng.standard_normal((sample_size, len(variances))) * math.sqrt(1 - uniform_fraction)
        points += rng.random(points.shape) * math.sqrt(12 * uniform_fraction)  # U(0, 1) has variance 1 / 12
        points *= np.sqrt(variances / points.var(axis=0))
        max_work = effort.get_null_search_work(points.size)
        centers = solve_by_swaps(draw_greedy_seeds, Coreset(points, np.ones(sample_size)), k, rng, max_work)
        losses = compute_center_distances(EUCLIDEAN, points, centers).min(axis=1) ** 2
        return math.log(max(losses.mean() / variances.sum(), MIN_INERTIA_RATIO))

    null_log_ratio = float(np.mean([simulate_log_ratio() for _ in range(effort.choose_null_sample_count(sample_size))]))
    effective_dimension = variances.sum() ** 2 / (variances**2).sum()
    standard_error = math.sqrt(2 / (effective_dimension * sample_size))
    allowance = (1 - inertia_ratio) * (_SHAPE_ALLOWANCE / effective_dimension + _STANDARD_ERROR_COUNT * standard_error)
    return float(null_log_ratio - math.log(max(inertia_ratio, MIN_INERTIA_RATIO)) - allowance)


def _fit_null_distribution(sample: Coreset, row_count: int) -> tuple[Array, float]:
    """Model `sample` as a Gaussian plus a uniform variable.

    Return the relative variances along the principal axes, and the fraction of variance that is uniform.
    """
    probabilities = sample.weights / sample.weights.sum()
    centered = sample.points - probabilities @ sample.points
    centered /= abs(centered).max()
    if centered.shape[1] > len(centered):  # express the points in a basis of their span
        centered = np.asarray(np.linalg.qr(centered.T, mode="r")).T
    variances, axes = np.linalg.eigh((centered.T * probabilities) @ centered)
    keep_mask = variances > _MIN_VARIANCE_RATIO * variances[-1]
    rank = keep_mask.sum()
    squared_mahalanobis_distances = np.square(centered @ axes[:, keep_mask]) @ (1 / variances[keep_mask])
    # Mardia's kurtosis. Adding one standard error to its deficit biases the test toward k = 1.
    kurtosis = probabilities @ np.square(squared_mahalanobis_distances)
    gaussian_kurtosis = rank * (rank + 2) * (row_count - 1) / (row_count + 1)
    deficit = gaussian_kurtosis - kurtosis + math.sqrt(8 * rank * (rank + 2) / row_count)
    uniform_fraction = math.sqrt(np.clip(deficit / (_UNIFORM_KURTOSIS_DEFICIT * rank), 0, 1))
    # Rounding removes the last digits, which vary between BLAS builds and thread counts.
    return np.round(variances[keep_mask] / variances[-1], 9), round(uniform_fraction, 6)
