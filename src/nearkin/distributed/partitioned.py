"""A Dask collection as a `PartitionedArray`.

The state of each partition stays on its worker. Dask recomputes it if the worker is lost.
"""

import uuid
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.sizeof import sizeof
from numpy.typing import DTypeLike

from nearkin._typing import Array
from nearkin.distributed.conversion import to_numeric_array
from nearkin.engine.data.partitions import MapReduce, PartitionedArray, RowPartition, offset_error_rows
from nearkin.thread_limits import limit_threads

# Number of results that one task merges (empirical). It fixes the order of summation, so changing it changes results.
_MERGE_FAN_IN = 16


@dataclass
class PreparedPartition:
    """The state that the engine keeps for one partition between passes."""

    state: Any
    start_row: int

    def __sizeof__(self) -> int:
        """Return the size of `state`, which Dask uses to schedule tasks and to spill to disk."""
        return sizeof(self.state)


class DaskPartitionedArray(PartitionedArray):
    """The rows of the Dask array or dataframe `collection`, with one partition for each block of rows."""

    def __init__(self, collection: Any, weights: Any = None) -> None:
        array = _to_row_blocks(collection, "X")
        if array.ndim != 2 or not array.size or array.dtype.kind not in "fiub":
            raise ValueError(
                "X must be a non-empty 2-D collection of real numbers, "
                f"but has shape {array.shape} and dtype {array.dtype}."
            )
        self._array = array
        self._weights = weights
        self.shape = array.shape

    def with_weights(self, weights: Any) -> PartitionedArray:
        """Return a copy that has the sample `weights`, a NumPy array or a Dask collection."""
        is_lazy = dask.is_dask_collection(weights)
        weights = _to_row_blocks(weights, "sample_weight") if is_lazy else da.from_array(weights)
        if weights.shape != self.shape[:1]:
            raise ValueError(
                f"sample_weight has shape {weights.shape}; expected one number for each of {self.shape[0]} rows."
            )
        weighted = copy(self)
        weighted._weights = weights.astype(np.float64).rechunk(self._array.chunks[:1])
        return weighted

    def prepare_partitions(self, create_state: Callable[[RowPartition], Any]) -> MapReduce:
        """Persist `create_state` of each non-empty partition, and return a function that reduces over the states."""
        row_counts = self._array.chunks[0]
        start_rows = np.cumsum([0, *row_counts[:-1]]).tolist()
        data_blocks = self._array.to_delayed()[:, 0]
        weight_blocks = [None] * len(row_counts) if self._weights is None else self._weights.to_delayed()
        prepare = dask.delayed(partial(prepare_partition, create_state), name=f"nearkin-part-{uuid.uuid4().hex}")
        tasks = [
            prepare(data, weights, start_row)
            for data, weights, start_row, row_count in zip(
                data_blocks, weight_blocks, start_rows, row_counts, strict=True
            )
            if row_count
        ]
        partitions = dask.persist(*tasks)

        def run_pass(map_function: Callable[[Any], Any], merge_results: Callable[[list[Any]], Any]) -> Any:
            return build_reduction(partitions, map_function, merge_results).compute(optimize_graph=False)

        return run_pass

    def map_rows(self, function: Callable[[Array], Array], dtype: DTypeLike, width: int | None = None) -> Any:
        """Return a Dask array of the results of `function`: one value for each row, or `width` values."""
        row_shape = () if width is None else (width,)
        chunk_options = {"drop_axis": 1} if width is None else {"chunks": (self._array.chunks[0], row_shape)}
        return self._array.map_blocks(
            partial(_map_block, function, row_shape=row_shape, result_dtype=dtype),
            meta=np.empty((0,) * (1 + len(row_shape)), dtype),
            name=f"nearkin-rows-{uuid.uuid4().hex}",
            **chunk_options,
        )

    def to_array(self) -> Any:
        """Return the rows as a Dask array."""
        return self._array


def prepare_partition(
    create_state: Callable[[RowPartition], Any], data: Array, weights: Array | None, start_row: int
) -> PreparedPartition:
    """Validate `weights`, and call `create_state` on the partition. This runs on a worker."""
    if weights is not None and not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight contains a negative value, NaN or infinity.")
    # A block that was received over the network may be unaligned. It is then copied once, not in every pass.
    data = np.require(data, requirements=["C", "A", "E"])
    with offset_error_rows(start_row):
        state = _call_single_threaded(create_state, RowPartition(data, weights, start_row))
    return PreparedPartition(state, start_row)


def build_reduction(
    partitions: Sequence[Any], map_function: Callable[[Any], Any], merge_results: Callable[[list[Any]], Any]
) -> Any:
    """Return the delayed result of `map_function` on each of the prepared `partitions`, merged in a fixed order."""
    shared_function = dask.delayed(map_function, traverse=False)  # its own task, so it is sent once to each worker
    results = [dask.delayed(_map_partition)(shared_function, partition) for partition in partitions]
    while True:
        groups = [results[start : start + _MERGE_FAN_IN] for start in range(0, len(results), _MERGE_FAN_IN)]
        results = [dask.delayed(_call_single_threaded)(merge_results, group) for group in groups]
        if len(results) == 1:
            return results[0]


def _call_single_threaded(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with a limit of one thread, because Dask already runs one task on each of a worker's cores."""
    with limit_threads(1):
        return function(*arguments)


def _map_partition(map_function: Callable[[Any], Any], partition: PreparedPartition) -> Any:
    with offset_error_rows(partition.start_row):
        return _call_single_threaded(map_function, partition.state)


def _map_block(
    function: Callable[[Array], Array],
    data: Array,
    block_info: Any = None,
    *,
    row_shape: tuple[int, ...],
    result_dtype: DTypeLike,
) -> Array:
    """Apply `function` to one block. Dask passes `block_info` to a function that has a parameter of this name."""
    if not len(data):
        return np.empty((0, *row_shape), result_dtype)
    start_row, _ = block_info[0]["array-location"][0]
    with offset_error_rows(start_row):
        return _call_single_threaded(function, np.asarray(data))


def _to_row_blocks(collection: Any, input_name: str) -> Any:
    """Return `collection` as a Dask array with known chunk sizes, in which each block has all columns."""
    array = to_numeric_array(collection, input_name)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return array.rechunk({1: -1}) if array.ndim == 2 else array
