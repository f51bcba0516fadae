"""k-means on a local Dask cluster of two single-threaded workers."""

import pickle
from typing import Any

import numpy as np
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import ArraySpec
from scoring import score_centers

import nearkin

K = 50
ARRAYS = ArraySpec(8_000_000, 32)


def create_dask_workload(model: Any, data: np.ndarray, partition_count: int) -> Workload:
    """Start the cluster and scatter `data`, then time `model.fit`. Computing the metrics closes the cluster."""
    import dask.array as da
    from dask.distributed import Client, wait

    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    partitions = [
        da.from_delayed(client.scatter(block), block.shape, block.dtype)
        for block in np.array_split(data, partition_count)
    ]
    dask_array = da.concatenate(partitions).persist()
    wait(dask_array)

    def compute_metrics(centers: Any) -> Metrics:
        with client:
            metrics = score_centers(data, centers)
            if isinstance(model, nearkin.KMeans):
                metrics |= measure_one_pass(dask_array, centers)
        return metrics

    return Workload(lambda: model.fit(dask_array).cluster_centers_, compute_metrics)


def measure_one_pass(dask_array: Any, centers: np.ndarray) -> Metrics:
    """Count the tasks and bytes of one assignment pass, which the public API cannot run alone."""
    from dask.distributed import get_task_stream

    from nearkin.distributed.partitioned import DaskPartitionedArray
    from nearkin.engine.kmeans.datasets.partitioned import PartitionedDataset
    from nearkin.engine.kmeans.geometry import GEOMETRIES

    dataset = PartitionedDataset(DaskPartitionedArray(dask_array), GEOMETRIES["euclidean"])
    dataset.assign_rows(centers + 1e-3)  # the measured pass then has previous centers, as in a fit
    with get_task_stream() as task_stream:
        statistics = dataset.assign_rows(centers)
    return {
        "tasks per pass": len(task_stream.data),
        "bytes of centers": centers.nbytes,
        "bytes of a partition's result": len(pickle.dumps(statistics)),
    }


@register_scenario("dask/8m", f"{ARRAYS}, k={K}", [NEARKIN, "nearkin-in-memory"], max_calls=3, repeat_seconds=60)
def create_overhead_workload(library_name: str, config: RunConfig) -> Workload:
    data = ARRAYS.create_rows(config, K)
    model = nearkin.KMeans(K, random_state=0)
    if library_name == NEARKIN:
        return create_dask_workload(model, data, partition_count=8)
    return Workload(lambda: model.fit(data).cluster_centers_, lambda centers: score_centers(data, centers))


@register_scenario("dask/400k", f"400,000 x 32, k={K}; dask-ml runs 10 iterations", [NEARKIN, "dask-ml"], max_calls=2)
def create_dask_ml_workload(library_name: str, config: RunConfig) -> Workload:
    if library_name == NEARKIN:
        model = nearkin.KMeans(K, random_state=0)
    else:
        from dask_ml.cluster import KMeans

        model = KMeans(K, random_state=0, max_iter=10)
    # dask-ml takes minutes on all rows.
    data = ARRAYS.create_rows(config, K)[: config.scale_count(400_000)]
    return create_dask_workload(model, data, partition_count=4)
