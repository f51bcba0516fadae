"""Trimmed k-means: the farthest rows are excluded from seeding and from every update."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.derived import get_sample_weights, mask_rows
from nearkin.engine.kmeans.datasets.labels import OUTLIER_LABEL, label_rows
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset, SamplingDataset
from nearkin.engine.kmeans.fit import History, KMeansResult, fit_clusters, run_final_lloyd
from nearkin.engine.kmeans.lloyd import StopRule
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.sampling import draw_sample
from nearkin.engine.kmeans.params import KMeansParams
from nearkin.engine.search.index import ExactIndex

# These values are empirical.
_AUTO_INITIAL_FRACTIONS = (0, 0.02, 0.08, 0.25)  # the fractions of rows that the starts of outliers="auto" exclude
_MAX_INITIAL_FRACTION = 0.6
_CUTOFF_STANDARD_DEVIATIONS = 3.5
_MIN_NEIGHBOR_RANK = 3
_MAX_NEIGHBOR_RANK = 64
_INLIER_QUANTILE = 0.85
_MAX_INLIER_SCORE_RATIO = 4  # times the score at _INLIER_QUANTILE

_MIN_CLUSTER_WEIGHT = 1e-300  # avoids a division by zero
_MIN_CLUSTER_PROBABILITY = 1e-9  # avoids the logarithm of zero


def fit_trimmed(dataset: KMeansDataset, k: int, params: KMeansParams, rng: np.random.Generator) -> KMeansResult:
    """Fit a sample from several starts, each without some of its most isolated rows, and refine the best on all."""
    outliers = params.outliers
    stop_rule = StopRule(params.max_iter, params.tol)
    if not isinstance(params.init, str):
        centers = params.get_initial_centers(dataset.geometry, dataset.data, k)
        dataset.predict_labels(centers)
        fraction = _AUTO_INITIAL_FRACTIONS[-1] if outliers == "auto" else outliers
        keep_mask = _exclude_top_fraction(dataset, dataset.compute_losses(), fraction)
        sort_clusters = not params.has_fixed_centers
        return _run_concentration_steps(dataset, centers, keep_mask, outliers, stop_rule, sort_clusters)

    sample = draw_sample(dataset, effort.choose_trimming_sample_size(k), rng)
    isolation_scores = _compute_isolation_scores(sample, k)

    def fit_sample(keep_mask: Array) -> KMeansResult:
        centers = fit_clusters(mask_rows(sample, keep_mask), k, params, rng).centers
        return _run_concentration_steps(sample, centers, keep_mask, outliers, stop_rule)

    fractions = (
        _AUTO_INITIAL_FRACTIONS if outliers == "auto" else (0, outliers, min(2 * outliers, _MAX_INITIAL_FRACTION))
    )
    results = [fit_sample(_exclude_top_fraction(sample, isolation_scores, fraction)) for fraction in fractions]
    results.append(fit_sample(_select_best_result(sample, results, outliers).labels >= 0))
    best_result = _select_best_result(sample, results, outliers)
    if sample is dataset:
        return best_result
    keep_mask = label_rows(dataset, best_result.centers, best_result.cutoffs) >= 0
    stop_rule = stop_rule._replace(min_gain=params.tol)
    # The sample may have missed far rows that are not outliers, which a fit of all remaining rows finds.
    candidates = (best_result.centers, fit_clusters(mask_rows(dataset, keep_mask), k, params, rng).centers)
    results = [_run_concentration_steps(dataset, centers, keep_mask, outliers, stop_rule) for centers in candidates]
    return _select_best_result(dataset, results, outliers)


def sample_inliers(dataset: KMeansDataset, outliers: Any, rng: np.random.Generator) -> KMeansDataset:
    """Return a sample in which likely outliers have zero weight, for choosing k."""
    sample = draw_sample(dataset, effort.MIN_TRIMMING_SAMPLE_SIZE, rng)
    scores = _compute_isolation_scores(sample, 1)
    if outliers != "auto":
        return mask_rows(sample, _exclude_top_fraction(sample, scores, outliers))
    return mask_rows(sample, scores <= _MAX_INLIER_SCORE_RATIO * np.quantile(scores, _INLIER_QUANTILE))


def _compute_isolation_scores(dataset: KMeansDataset, k: int) -> Array:
    """Return each row's distance to a neighbor whose rank exceeds the size of a group of outliers."""
    row_count = dataset.row_count
    rank_within_cluster = row_count // (8 * k)  # an eighth of the mean cluster size
    rank = min(_MAX_NEIGHBOR_RANK, rank_within_cluster, int(row_count**0.5))
    rank = min(row_count, max(_MIN_NEIGHBOR_RANK, rank))
    distances = ExactIndex(dataset.data, dataset.geometry.name).search_knn(dataset.data, rank)[0]
    return dataset.geometry.linearize_distances(distances[:, -1])


def _compute_quantile_cutoff(dataset: SamplingDataset, values: Array, fraction: float) -> float:
    """Return the smallest of `values` that at most `fraction` of the total weight exceeds."""
    quantile = max(0, 1 - fraction - 1e-12)  # the margin absorbs the rounding of 1 - fraction
    return float(np.quantile(values, quantile, method="inverted_cdf", weights=dataset.weights))


def _exclude_top_fraction(dataset: SamplingDataset, values: Array, fraction: float) -> Array:
    """Return a mask that is False for at most `fraction` of the weight, at the largest `values`."""
    return values <= _compute_quantile_cutoff(dataset, values, fraction)


def _compute_auto_cutoffs(losses: Array, labels: Array, weights: Array, k: int) -> Array:
    """Return a loss cutoff for each cluster.

    In a Gaussian cluster the cube root of the loss is nearly normal (Wilson and Hilferty), so the cutoff is a number
    of standard deviations above the mean of that root.
    """
    roots = np.cbrt(losses)
    cluster_weights, sums, square_sums = (np.bincount(labels, weights * roots**power, k) for power in range(3))
    divisors = np.maximum(cluster_weights, _MIN_CLUSTER_WEIGHT)
    means = sums / divisors
    standard_deviations = np.sqrt(np.maximum(square_sums / divisors - means**2, 0))
    cutoffs = (means + _CUTOFF_STANDARD_DEVIATIONS * standard_deviations) ** 3
    cutoffs *= 1 + 1e-9  # so that rounding does not exclude a cluster's rows when all have the same loss
    # The variance of a small cluster is too uncertain to justify a cutoff below the median cluster's.
    return np.maximum(cutoffs, np.quantile(cutoffs, 0.5, method="inverted_cdf", weights=cluster_weights))


def _run_concentration_steps(
    dataset: KMeansDataset,
    centers: Array,
    keep_mask: Array,
    outliers: Any,
    stop_rule: StopRule,
    sort_clusters: bool = True,
) -> KMeansResult:
    """Alternate between fitting the rows in `keep_mask` and recomputing the mask, until the mask is stable."""
    k = len(centers)
    weights = get_sample_weights(dataset)
    history: History = []
    for _ in range(effort.MAX_CONCENTRATION_STEP_COUNT):
        inliers = mask_rows(dataset, keep_mask)
        result = run_final_lloyd(inliers, centers, stop_rule, sort_clusters)
        centers = result.centers
        losses = inliers.compute_losses()
        history += result.history
        if outliers == "auto":
            cutoffs = _compute_auto_cutoffs(losses, result.labels, weights * keep_mask, k)
        else:
            cutoffs = np.full(k, _compute_quantile_cutoff(dataset, losses, outliers))
        previous_mask = keep_mask
        keep_mask = losses <= cutoffs[result.labels]
        if np.count_nonzero(previous_mask != keep_mask) <= len(keep_mask) // effort.ROWS_PER_TOLERATED_MASK_CHANGE:
            break
    return result._replace(
        labels=np.where(keep_mask, result.labels, OUTLIER_LABEL),
        sizes=np.bincount(result.labels, keep_mask.astype(np.float64), k),
        cluster_weights=np.bincount(result.labels, weights * keep_mask, k),
        cluster_inertia=np.bincount(result.labels, weights * losses * keep_mask, k),
        history=history,
        cutoffs=cutoffs,
    )


def _select_best_result(dataset: KMeansDataset, results: list[KMeansResult], outliers: Any) -> KMeansResult:
    """Select by inertia, or, if the results exclude different fractions, by a heavy-tailed likelihood of all rows."""
    min_mean_loss = min(result.inertia / result.cluster_weights.sum() for result in results)
    if outliers != "auto" or not min_mean_loss:
        return min(results, key=lambda result: result.inertia)

    def compute_negative_log_likelihood(result: KMeansResult) -> float:
        labels = dataset.predict_labels(result.centers)
        probabilities = np.maximum(result.cluster_weights / result.cluster_weights.sum(), _MIN_CLUSTER_PROBABILITY)
        label_terms = -np.log(probabilities)[labels] * 2 / dataset.column_count
        loss_terms = np.log(dataset.compute_losses() + min_mean_loss)
        return float(np.average(loss_terms + label_terms, weights=dataset.weights))

    return min(results, key=compute_negative_log_likelihood)
