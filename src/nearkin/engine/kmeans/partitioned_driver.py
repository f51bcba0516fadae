"""k-means on partitioned rows: optimize on a gathered sample, then run Lloyd's algorithm on all rows."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.partitions import PartitionedArray
from nearkin.engine.data.validation import validate_array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.partitioned import PartitionedDataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.driver import fit_kmeans
from nearkin.engine.kmeans.fit import KMeansResult, run_final_lloyd
from nearkin.engine.kmeans.geometry import GEOMETRIES, Geometry
from nearkin.engine.kmeans.lloyd import StopRule
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.partition_sampling import draw_sensitivity_sample, draw_weight_sample
from nearkin.engine.kmeans.params import KMeansParams, parse_n_clusters
from nearkin.engine.kmeans.scaling import ScaledPartitionedArray, choose_scaling
from nearkin.engine.kmeans.select_k.elbow import Scores
from nearkin.engine.runtime.limits import check_nonzero_weight

_ASSUMED_AUTO_K = 100  # sizes the sample when n_clusters is "auto"


def fit_partitioned(
    partitions: PartitionedArray, n_clusters: Any, params: KMeansParams, rng: np.random.Generator
) -> tuple[KMeansResult, Scores | None]:
    """The counterpart of `fit_kmeans` for rows that are in a file or on a cluster."""
    geometry = GEOMETRIES[params.metric]
    row_count, column_count = partitions.shape
    max_k = max(parse_n_clusters(n_clusters, row_count, params) or [_ASSUMED_AUTO_K])
    sample_size = effort.choose_partition_sample_size(column_count, max_k)
    rows = None
    if not params.has_fixed_centers or params.outliers:
        rng = params.select_generator(rng)
        rows = draw_weight_sample(partitions, sample_size, rng)
        check_nonzero_weight(rows.weights is None or rows.weights.any())
        validate_array(rows.data)
        sample = rows.create_dataset(geometry, min(max_k, row_count))
    else:  # the initial centers take the sample's role in choosing the scaling
        centers = params.get_initial_centers(geometry, partitions, max_k)
        sample = create_dataset(centers, None, geometry, multi_pass=False)
    scaling = choose_scaling(sample)
    if scaling is not None:
        partitions = ScaledPartitionedArray(partitions, scaling)
        sample = scaling.scale_dataset(sample)
        params = scaling.scale_params(params)
        if rows is not None:
            rows = rows._replace(data=scaling.scale_values(rows.data), weights=scaling.scale_weights(rows.weights))
    if rows is None:
        result = _fit_from_centers(partitions, geometry, sample.data, params)
        scores = None
    else:
        # Trimming judges rows by how densely they lie, so it needs the first sample.
        if sample_size < row_count and params.search != "none" and not params.outliers:
            rows = draw_sensitivity_sample(partitions, rows, geometry, max_k, sample_size, rng)
            sample = rows.create_dataset(geometry, max_k)
        del rows
        result, scores = _fit_from_sample(partitions, sample, sample_size, n_clusters, params, rng)
    return (result, scores) if scaling is None else scaling.restore_result(result, scores)


def _fit_from_centers(
    partitions: PartitionedArray, geometry: Geometry, centers: Array, params: KMeansParams
) -> KMeansResult:
    dataset = PartitionedDataset(partitions, geometry)
    result = run_final_lloyd(dataset, centers, StopRule(params.max_iter, params.tol), sort_clusters=False)
    check_nonzero_weight(result.cluster_weights.any())
    return result


def _fit_from_sample(
    partitions: PartitionedArray,
    sample: KMeansDataset,
    sample_size: int,
    n_clusters: Any,
    params: KMeansParams,
    rng: np.random.Generator,
) -> tuple[KMeansResult, Scores | None]:
    """Fit `sample`, and refine the centers on all rows."""
    row_count = partitions.shape[0]
    is_sample_cheap = row_count > effort.MIN_SAMPLE_RATIO_FOR_RESTARTS * sample_size
    if params.restart_count == 1 and params.search == "auto" and is_sample_cheap:
        params = params._replace(n_init=effort.SAMPLE_RESTART_COUNT)
    sample_result, scores = fit_kmeans(sample, n_clusters, params, rng)

    min_gain = 0 if params.search == "none" else effort.MAX_GAIN_MULTIPLIER * params.tol
    stop_rule = StopRule(params.max_iter, params.tol, min_gain)
    dataset = PartitionedDataset(partitions, sample.geometry, sample_result.cutoffs)
    result = run_final_lloyd(dataset, sample_result.centers, stop_rule, sort_clusters=not params.has_fixed_centers)
    weight_ratio = result.cluster_weights.sum() / sample_result.cluster_weights.sum()
    for record in (scores or {}).values():
        record["error"] *= weight_ratio
    return result._replace(cutoffs=dataset.cutoffs), scores
