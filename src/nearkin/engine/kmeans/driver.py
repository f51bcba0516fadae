"""The entry points of k-means on rows in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.labels import count_cluster_sizes, label_rows
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.fit import KMeansResult, fit_clusters
from nearkin.engine.kmeans.lloyd import Epoch, StopRule, run_lloyd
from nearkin.engine.kmeans.params import KMeansParams, parse_n_clusters
from nearkin.engine.kmeans.scaling import choose_scaling
from nearkin.engine.kmeans.seeding import SEEDERS, seed_dataset
from nearkin.engine.kmeans.select_k.elbow import Scores, choose_k
from nearkin.engine.kmeans.trimming import fit_trimmed, sample_inliers
from nearkin.engine.runtime.limits import check_nonzero_weight, is_positive_integer, list_candidates


def fit_kmeans(
    dataset: KMeansDataset, n_clusters: Any, params: KMeansParams, rng: np.random.Generator
) -> tuple[KMeansResult, Scores | None]:
    """Cluster `dataset`. If `n_clusters` is a sequence or "auto", also return the scores of the candidates."""
    check_nonzero_weight(dataset.weights is None or dataset.weights.any())
    weights = dataset.weights
    if isinstance(n_clusters, Iterator):  # it is read more than once
        n_clusters = list_candidates(n_clusters)
    if weights is not None and isinstance(params.init, str):
        max_k = max(parse_n_clusters(n_clusters, dataset.row_count, params) or [1])
        if max_k <= np.count_nonzero(weights) < len(weights):
            return _fit_weighted_rows(dataset, weights, n_clusters, params, rng)
        if weights.min() == weights.max() == 1:
            dataset = create_dataset(dataset.data, None, dataset.geometry)
    scaling = choose_scaling(dataset)
    if scaling is None:
        return _choose_k_and_fit(dataset, n_clusters, params, rng)
    result, scores = _choose_k_and_fit(scaling.scale_dataset(dataset), n_clusters, scaling.scale_params(params), rng)
    return scaling.restore_result(result, scores)


def _fit_weighted_rows(
    dataset: KMeansDataset, weights: Array, n_clusters: Any, params: KMeansParams, rng: np.random.Generator
) -> tuple[KMeansResult, Scores | None]:
    """Fit a copy of the rows of positive weight, so that the others have no effect, and then label all rows."""
    indices = np.flatnonzero(weights)
    weighted_rows = create_dataset(dataset.data[indices], weights[indices], dataset.geometry)
    result, scores = fit_kmeans(weighted_rows, n_clusters, params, rng)
    labels = label_rows(dataset, result.centers, result.cutoffs)
    return result._replace(labels=labels, sizes=count_cluster_sizes(labels, len(result.centers))), scores


def _choose_k_and_fit(
    dataset: KMeansDataset, n_clusters: Any, params: KMeansParams, rng: np.random.Generator
) -> tuple[KMeansResult, Scores | None]:
    rng = params.select_generator(rng)
    candidates = parse_n_clusters(n_clusters, dataset.row_count, params)
    if candidates is not None and is_positive_integer(n_clusters):
        k = candidates[0]
        scores = None
    else:
        inliers = sample_inliers(dataset, params.outliers, rng) if params.outliers else dataset
        k, scores = choose_k(inliers, candidates, rng)
    if params.outliers:
        return fit_trimmed(dataset, k, params, rng), scores
    return fit_clusters(dataset, k, params, rng), scores


def trace_lloyd(dataset: KMeansDataset, k: int, params: KMeansParams, rng: np.random.Generator) -> list[Epoch]:
    """Seed `k` centers and run Lloyd's algorithm with no optimizer. Return every assignment."""
    epochs: list[Epoch] = []
    dataset.reset_labels()
    centers = seed_dataset(SEEDERS[params.init], dataset, k, rng)
    run_lloyd(dataset, centers, StopRule(params.max_iter, params.tol), epochs.append)
    return epochs
