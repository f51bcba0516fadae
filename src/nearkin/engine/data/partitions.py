"""Arrays that are processed one partition of rows at a time, because they are in a file or on a cluster."""

import math
import mmap
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nearkin._typing import Array
from nearkin.engine.data.validation import InvalidValueError
from nearkin.engine.runtime.progress import report_progress
from nearkin.engine.runtime.threads import split_range

PARTITION_BYTES = 2**26
_MAX_PARTITION_ROWS = 2**21  # bounds the per-row arrays that are made for a partition of narrow rows
_MIN_BYTES_PER_VALUE = 4  # narrower dtypes may be converted to float32

# `map_reduce(function, merge)` applies `function` to each prepared partition, and combines the results with `merge`,
# which takes a list of results, or of earlier merges, in row order.
MapReduce = Callable[[Callable[[Any], Any], Callable[[list[Any]], Any]], Any]


class RowPartition(NamedTuple):
    """Consecutive rows of a `PartitionedArray`."""

    data: Array
    weights: Array | None
    start_row: int  # the index of its first row in the whole array
    row_states: Array | None = None  # a writable view of `get_row_states()`, once that has been called


class PartitionedArray(ABC):
    """A matrix of shape `shape` that is accessed only by partitions of consecutive rows."""

    shape: tuple[int, int]

    @abstractmethod
    def prepare_partitions(self, prepare: Callable[[RowPartition], Any], /) -> MapReduce:
        """Return a `MapReduce` over the objects that `prepare` creates from the partitions.

        Those objects may be cached between calls, or created again at any time. The order of merging is fixed.
        """

    @abstractmethod
    def map_rows(self, function: Callable[[Array], Array], dtype: DTypeLike, width: int | None = None, /) -> Any:
        """Return the concatenated results of `function` on each partition's data, as a lazy or file-backed array.

        `function` returns one value of `dtype` for each row or, if `width` is not None, `width` values.
        """

    @abstractmethod
    def with_weights(self, weights: Any, /) -> "PartitionedArray":
        """Return an array, which may be this one, whose partitions carry their slice of `weights`."""

    @abstractmethod
    def to_array(self) -> Any:
        """Return all rows as one lazy or memory-mapped array."""

    def get_row_states(self) -> Array | None:
        """Return an int32 for each row that persists between passes, or None if prepared partitions are cached."""
        return None


@contextmanager
def offset_error_rows(start_row: int) -> Iterator[None]:
    """Add a partition's `start_row` to the row of an `InvalidValueError`, so that it refers to the whole array."""
    try:
        yield
    except InvalidValueError as error:
        raise InvalidValueError(error.value, error.row + start_row, error.column) from None


def create_file_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an array in a temporary file, which is deleted when the array is released."""
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # writing to a sparse mapping on a full disk would raise SIGBUS
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.memmap(file, dtype, "w+", shape=shape)


def _slice_optional_array(array: Array | None, row_slice: slice) -> Array | None:
    return None if array is None else np.asarray(array[row_slice])


class LocalPartitionedArray(PartitionedArray):
    """Partitions of `row_counts` rows that this process loads one at a time, by calling `loaders` on every pass.

    `load_array` implements `to_array`.
    """

    def __init__(
        self,
        loaders: Sequence[Callable[[], Array]],
        row_counts: Sequence[int],
        column_count: int,
        load_array: Callable[[], Any] = lambda: None,
    ) -> None:
        self._loaders = loaders
        self._row_offsets = np.cumsum([0, *row_counts]).tolist()
        self._load_array = load_array
        self._weights: Array | None = None
        self._row_states: Array | None = None
        self.shape = (self._row_offsets[-1], column_count)

    def _iter_partitions(self) -> Iterator[tuple[slice, Array]]:
        """Yield the row slice and the data of each partition, and report the progress."""
        offsets = self._row_offsets
        for load_partition, start, stop in zip(self._loaders, offsets, offsets[1:], strict=False):
            report_progress("passing over the rows", start / self.shape[0])
            yield slice(start, stop), load_partition()

    def prepare_partitions(self, prepare: Callable[[RowPartition], Any]) -> MapReduce:
        def map_reduce(function: Callable[[Any], Any], merge: Callable[[list[Any]], Any]) -> Any:
            accumulator: list[Any] = []  # the merge of all results so far; empty before the first
            for row_slice, data in self._iter_partitions():
                weights = _slice_optional_array(self._weights, row_slice)
                row_states = _slice_optional_array(self._row_states, row_slice)
                partition = RowPartition(data, weights, row_slice.start, row_states)
                with offset_error_rows(row_slice.start):
                    accumulator = [merge([*accumulator, function(prepare(partition))])]
            return accumulator[0]

        return map_reduce

    def map_rows(self, function: Callable[[Array], Array], dtype: DTypeLike, width: int | None = None) -> Array:
        shape = (self.shape[0],) if width is None else (self.shape[0], width)
        output = create_file_array(shape, dtype)
        for row_slice, data in self._iter_partitions():
            with offset_error_rows(row_slice.start):
                output[row_slice] = function(data)
        return output

    def with_weights(self, weights: Any) -> PartitionedArray:
        self._weights = weights
        return self

    def to_array(self) -> Any:
        return self._load_array()

    def get_row_states(self) -> Array:
        if self._row_states is None:
            self._row_states = create_file_array(self.shape[:1], np.int32)
        return self._row_states

    def __reduce__(self) -> tuple[Any, ...]:
        return partition_mapped_array, (np.asarray(self.to_array()),)


def is_mapped(array: Any) -> bool:
    """Return whether the memory of `array` belongs to an `mmap`."""
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def list_partition_slices(array: Array) -> list[slice]:
    """Split the rows of `array` into equal slices of at most `PARTITION_BYTES`."""
    row_bytes = array.shape[1] * max(_MIN_BYTES_PER_VALUE, array.itemsize)
    max_row_count = max(1, min(_MAX_PARTITION_ROWS, PARTITION_BYTES // row_bytes))
    return split_range(len(array), 1, max_row_count)


def partition_mapped_array(array: Array) -> LocalPartitionedArray:
    """Return partitions that are views of `array`."""
    array = np.asarray(array)
    row_slices = list_partition_slices(array)
    loaders = [partial(array.__getitem__, row_slice) for row_slice in row_slices]
    row_counts = [row_slice.stop - row_slice.start for row_slice in row_slices]
    return LocalPartitionedArray(loaders, row_counts, array.shape[1], lambda: array)
