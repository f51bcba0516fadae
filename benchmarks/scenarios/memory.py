"""Peak memory, and inputs that are larger than memory. These need Linux, and `scale/` needs 10 GB of disk."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import ArraySpec
from processes import measure_peak_memory

import nearkin

RESULT_BYTES_PER_NEIGHBOR = 16  # a float64 distance and an int64 index

SHAPES_SCRIPT = """
import sys
import nearkin
import numpy

nearkin.ShapeClustering(3).fit(numpy.random.rand(int(sys.argv[1]), 2))
"""

MAPPED_SCRIPT = """
import sys
import nearkin
import numpy

nearkin.KMeans(20, random_state=0).fit(numpy.load(sys.argv[1], mmap_mode="r"))
"""


def create_allocation_workload(run: Callable[[], Any], data: np.ndarray, result_bytes: int = 0) -> Workload:
    """Time `run`, then trace the allocations of one more call, less the `result_bytes` that it returns."""

    def trace_allocations(result: Any) -> Metrics:
        tracemalloc.start()
        run()
        peak_bytes = tracemalloc.get_traced_memory()[1] - result_bytes
        tracemalloc.stop()
        return {
            "peak allocation / input size": round(peak_bytes / data.nbytes, 2),
            "peak / (half the input size + 64 bytes per row)": round(
                peak_bytes / (data.nbytes / 2 + 64 * len(data)), 2
            ),
        }

    return Workload(run, trace_allocations)


def create_process_workload(*arguments: Any, **metrics: str) -> Workload:
    """Time a Python process, and report its peak memory and `metrics`."""
    return Workload(partial(measure_peak_memory, *arguments), lambda memory_metrics: memory_metrics | metrics)


def create_search_workload(arrays: ArraySpec, library_name: str, config: RunConfig) -> Workload:
    k = 10
    data, queries = arrays.create_arrays(config)
    result_bytes = RESULT_BYTES_PER_NEIGHBOR * k * len(queries)
    return create_allocation_workload(
        lambda: nearkin.NearestNeighbors(k).fit(data).kneighbors(queries), data, result_bytes
    )


for arrays in (ArraySpec(200_000, 128, 4000), ArraySpec(100_000, 32, 40_000), ArraySpec(1_000_000, 3, 200_000)):
    register = register_scenario(f"memory/search-{arrays.column_count}d", str(arrays), [NEARKIN], max_calls=2)
    register(partial(create_search_workload, arrays))


def create_kmeans_workload(arrays: ArraySpec, k: int, library_name: str, config: RunConfig) -> Workload:
    data = arrays.create_rows(config, k)
    init = "k-means++" if library_name == NEARKIN else data[:k]
    return create_allocation_workload(lambda: nearkin.KMeans(k, init=init, max_iter=3).fit(data), data)


for arrays, k in ((ArraySpec(2_000_000, 2), 16), (ArraySpec(500_000, 16), 256), (ArraySpec(100_000, 128), 1024)):
    register = register_scenario(
        f"memory/kmeans-{arrays.column_count}d", f"{arrays}, k={k}", [NEARKIN, "nearkin-lloyd"], max_calls=2
    )
    register(partial(create_kmeans_workload, arrays, k))


@register_scenario("memory/shapes", "ShapeClustering on 1,000,000 x 2", [NEARKIN], max_calls=1)
def create_shapes_workload(library_name: str, config: RunConfig) -> Workload:
    return create_process_workload("-c", SHAPES_SCRIPT, config.scale_count(1_000_000))


def create_mapped_workload(block_count: int, library_name: str, config: RunConfig) -> Workload:
    block = ArraySpec(2**20, 32).create_rows(config)
    path = config.temp_directory / "input.npy"
    data = np.lib.format.open_memmap(path, "w+", block.dtype, (block_count * len(block), block.shape[1]))
    data.reshape(block_count, *block.shape)[:] = block
    return create_process_workload("-c", MAPPED_SCRIPT, path, input=f"{data.nbytes / 1e9:.1f} GB")


for block_count in (2, 6, 60):
    register = register_scenario(
        f"scale/mapped-{block_count}m", f"a mapped array of {block_count * 2**20:,} x 32, k=20", [NEARKIN], max_calls=1
    )
    register(partial(create_mapped_workload, block_count))


def create_csv_workload(block_count: int, library_name: str, config: RunConfig) -> Workload:
    import polars as pl

    data = ArraySpec(1_000_000, 8, dtype="float64").create_rows(config)
    table = pl.DataFrame(data).with_columns(kind=np.where(data[:, 0] > 0, "south", "north"))
    header, block = table.write_csv().encode().split(b"\n", 1)
    path = config.temp_directory / "input.csv"
    with path.open("wb") as file:
        file.write(header + b"\n")
        for _ in range(block_count):
            file.write(block)
    file_size = f"{path.stat().st_size / 1e9:.1f} GB"
    return create_process_workload("-m", "nearkin", "cluster", path, "-k", 20, input=file_size)


for block_count in (5, 50):
    register = register_scenario(
        f"scale/csv-{block_count}m", f"a CSV file of {block_count * 10**6:,} x 9, k=20", [NEARKIN], max_calls=1
    )
    register(partial(create_csv_workload, block_count))


@register_scenario("scale/report", "cluster 1,000,000 x 8, k=8", [NEARKIN, "nearkin-report"], max_calls=2)
def create_report_workload(library_name: str, config: RunConfig) -> Workload:
    import polars as pl

    input_path = config.temp_directory / "input.csv"
    report_path = config.temp_directory / "report.html"
    pl.DataFrame(ArraySpec(1_000_000, 8).create_rows(config)).write_csv(input_path, float_precision=4)
    arguments = ["-m", "nearkin", "cluster", input_path, "-k", 8]
    if library_name == NEARKIN:
        return create_process_workload(*arguments)
    return Workload(
        partial(measure_peak_memory, *arguments, "--report", report_path),
        lambda memory_metrics: memory_metrics | {"report size": f"{report_path.stat().st_size / 1e6:.2f} MB"},
    )
