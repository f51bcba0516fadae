"""Clustering a table that is read a chunk at a time, and never held in memory whole."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from msgspec.structs import replace

from nearkin._typing import Array
from nearkin.engine.data.partitions import PARTITION_BYTES, LocalPartitionedArray, PartitionedArray
from nearkin.engine.kmeans.datasets.labels import count_cluster_sizes
from nearkin.engine.kmeans.partitioned_driver import fit_partitioned
from nearkin.engine.runtime.threads import split_range
from nearkin.models.cluster_model import ClusterModel
from nearkin.models.cluster_profiles import compute_cluster_profiles, read_profile_inputs, replace_with_centers
from nearkin.models.clustering import ClusterParams, assign_with_inertia, fit_cluster_model
from nearkin.models.state.base import Conventions
from nearkin.models.state.clusters import ClusterState, create_point_dataset
from nearkin.models.summaries import count_missing_values
from nearkin.models.threads import limit_function_threads
from nearkin.table.column_options import ColumnOptions
from nearkin.table.errors import CellError
from nearkin.table.names import clear_name
from nearkin.table.options import EncoderOptions
lazy from nearkin.distributed.client import connect_scheduler
lazy from nearkin.distributed.uploaded import UploadedPartitionedArray

# The sample has this many cells, within the bounds on its rows. All three values are empirical.
SAMPLE_CELLS = 2**21
_MIN_SAMPLE_ROWS = 10_000
_MAX_SAMPLE_ROWS = 200_000
_MAX_TRACKED_VALUES = 5  # per column; enough for one value and several spellings of a missing one


class _ColumnSpool:
    """The used columns of a table, in partitions in a file. They take less space than the encoded rows."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: list[int] = []
        self.partition_sizes: list[int] = []
        self.missing_counts = Counter[str]()

    def append_chunk(self, chunk: pl.DataFrame, state: ClusterState, conventions: Conventions) -> None:
        start_index = sum(self.partition_sizes)
        with _map_error_rows(range(start_index, start_index + chunk.height)):
            values = state.encoder.read_columns(chunk, **conventions)
            state.encoder.check_values(values)
        self.missing_counts.update(count_missing_values(state.encoder, values))
        encoded_row_bytes = np.dtype(np.float64).itemsize * state.centers.shape[1]
        for row_slice in split_range(chunk.height, 1, PARTITION_BYTES // encoded_row_bytes):
            self._offsets.append(self._file.tell())
            self.partition_sizes.append(row_slice.stop - row_slice.start)
            for array in values:
                np.save(self._file, array[row_slice])

    def create_loaders(self, state: ClusterState) -> list[Callable[[], Array]]:
        """Return, for each partition, a function that reads it and encodes it with `state`."""
        return [partial(self._load_partition, offset, state) for offset in self._offsets]

    def _load_partition(self, offset: int, state: ClusterState) -> Array:
        self._file.seek(offset)
        return state.encode_rows([np.load(self._file) for _ in state.encoder.used_columns])


@limit_function_threads
def cluster_out_of_core(
    read_chunks: Callable[[], Iterable[pl.DataFrame]],
    params: ClusterParams,
    encoder_options: EncoderOptions,
    *,
    scheduler_address: str | None,
    n_jobs: int | None,
) -> ClusterModel:
    """Fit the encoder and choose k on a sample; then fit the centers and count the sizes on all rows.

    `read_chunks` is called twice. With `scheduler_address`, the passes over all rows run on that Dask cluster.
    """
    if params.row_weights is not None:
        raise ValueError("row_weights (--row-weights) needs the table in memory, so it excludes --scheduler.")
    with ExitStack() as stack:
        connection = None if scheduler_address is None else stack.enter_context(connect_scheduler(scheduler_address))
        kmeans_params = params.build_kmeans_params(encoder_options.metric)
        rng = kmeans_params.select_generator(np.random.default_rng(params.seed))
        sample, sample_indices = _sample_rows(read_chunks(), rng)
        with _map_error_rows(sample_indices):
            sample_model = fit_cluster_model(sample, params, encoder_options, n_jobs=n_jobs)
        state = sample_model.state
        summary = sample_model.summary_record

        spool = _ColumnSpool(stack.enter_context(tempfile.TemporaryFile()))
        for chunk in read_chunks():
            spool.append_chunk(chunk, state, sample_model.conventions)

        result = None
        if not params.finds_shapes:
            result, _ = fit_partitioned(
                _create_partitions(spool, state, connection), len(state.centers), kmeans_params, rng
            )
            state = ClusterState.from_kmeans_result(state.encoder, result)
            summary = replace(summary, stop_reason=result.reason.value, iteration_count=result.iterations)

        sample_values = state.encoder.read_columns(sample, **sample_model.conventions)
        sample_labels, _ = state.assign_rows(state.build_dataset(sample_values))
        inputs = read_profile_inputs(ColumnOptions(sample, encoder_options), None, params.describe)
        summary = replace(summary, **compute_cluster_profiles(state, sample_values, sample_labels, inputs))
        if result is not None and state.encoder.metric == "euclidean":
            # A center is the mean of all rows, unless the column is transformed.
            is_mean = [
                scaling.compression.is_identity and not (column.is_multivalued or column.is_ordered)
                for column, scaling in zip(state.encoder.used_columns, state.encoder.scalings, strict=True)
            ]
            summary = replace(summary, centers=replace_with_centers(state, summary.centers, is_mean))

        # Missing values are imputed from the centers, so with any, the final centers need one more pass.
        if result is None or spool.missing_counts:
            sizes, inertia = _assign_partitions(spool, state)
        else:
            sizes, inertia = result.sizes[: len(state.centers)], float(result.inertia)

    row_count = sum(spool.partition_sizes)
    cluster_sizes = sizes.astype(int).tolist()
    missing_counts = spool.missing_counts
    summary = replace(
        summary,
        row_count=row_count,
        missing_counts={name: missing_counts[name] for name in summary.column_names if name in missing_counts},
        cluster_sizes=cluster_sizes,
        outlier_count=row_count - sum(cluster_sizes),
        inertia=inertia,
    )
    model = ClusterModel(state, summary, sample, encoder_options, n_jobs, sample_labels)
    if len(sample) < row_count:
        model.add_input_notes(
            [f"Column kinds, scales, profiles and the choice of k come from a sample of {len(sample):,} rows."]
        )
    return model


def _create_partitions(spool: _ColumnSpool, state: ClusterState, connection: Any) -> PartitionedArray:
    loaders = spool.create_loaders(state)
    feature_count = state.centers.shape[1]
    if connection is None:
        return LocalPartitionedArray(loaders, spool.partition_sizes, feature_count)
    return UploadedPartitionedArray(connection, loaders, spool.partition_sizes, feature_count)


def _assign_partitions(spool: _ColumnSpool, state: ClusterState) -> tuple[Array, float]:
    """Return the cluster sizes and the inertia of all rows."""
    sizes = np.zeros(len(state.centers))
    inertia = 0.0
    for load_partition in spool.create_loaders(state):
        dataset = create_point_dataset(state.encoder, load_partition(), has_many_passes=False)
        labels, partition_inertia = assign_with_inertia(state, dataset)
        sizes += count_cluster_sizes(labels, len(state.centers))
        inertia += partition_inertia
    return sizes, inertia


def _sample_rows(chunks: Iterable[pl.DataFrame], rng: np.random.Generator) -> tuple[pl.DataFrame, Array]:
    """Draw a reservoir sample, of the rows with the lowest random priorities. Return it and its row indices.

    It includes each value of a column that has very few, so that a column is constant in it only if it is in the table.
    """
    sample = None
    seen_values = defaultdict[str, set[Any]](set)
    priorities = np.empty(0)
    indices = np.empty(0, np.int64)
    priority_limit = 1.0
    start_index = 0
    for chunk in chunks:
        max_row_count = max(_MIN_SAMPLE_ROWS, min(_MAX_SAMPLE_ROWS, SAMPLE_CELLS // chunk.width))
        chunk_priorities = rng.random(chunk.height)
        chunk_priorities[_find_new_values(chunk, seen_values)] = 0
        chunk_indices = np.flatnonzero(chunk_priorities < priority_limit)
        new_rows = _copy_strings(chunk[chunk_indices])
        sample = new_rows if sample is None else pl.concat([sample, new_rows], how="vertical_relaxed")
        priorities = np.append(priorities, chunk_priorities[chunk_indices])
        indices = np.append(indices, start_index + chunk_indices)
        start_index += chunk.height
        if len(priorities) > max_row_count:
            priority_limit = np.partition(priorities, max_row_count)[max_row_count]
            keep_mask = priorities < priority_limit
            sample = sample.filter(keep_mask)
            priorities = priorities[keep_mask]
            indices = indices[keep_mask]
    assert sample is not None
    return sample.rechunk(), indices


def _find_new_values(chunk: pl.DataFrame, seen_values: dict[str, set[Any]]) -> list[int]:
    """Return the rows of `chunk` that add to `seen_values`, which holds the first few values of each column."""
    row_indices = []
    for column in chunk:
        seen = seen_values[column.name]
        if len(seen) >= _MAX_TRACKED_VALUES or column.dtype.is_nested():
            continue
        values = clear_name(column)
        for row_index in values.arg_unique()[:_MAX_TRACKED_VALUES]:
            if (value := repr(values[row_index])) not in seen:
                seen.add(value)
                row_indices.append(row_index)
    return row_indices


def _copy_strings(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy the string columns. Gathered strings are views, which keep the buffers of their whole chunk alive."""
    return frame.with_columns(pl.col(pl.String) + "")


@contextmanager
def _map_error_rows(table_indices: Sequence[int] | Array) -> Iterator[None]:
    """Re-raise a `CellError` with its row looked up in `table_indices`."""
    try:
        yield
    except CellError as error:
        raise CellError(error.column, int(table_indices[error.row]), error.problem) from None
