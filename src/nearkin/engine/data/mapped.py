"""A memory-mapped array that a model refers to after its fit, while its owner can still change or close it."""

import mmap
import zlib
from functools import partial
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array, get_block_size
from nearkin.engine.data.partitions import LocalPartitionedArray, create_file_array, list_partition_slices
from nearkin.engine.runtime.costs import HASH_CYCLES_PER_VALUE
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.kernels.data.hashing import hash_rows


def borrow_mapped_array(array: Array) -> LocalPartitionedArray:
    """Return the partitions of `array`. Loading one raises RuntimeError if it has changed since it was first loaded.

    Memory that no file backs, such as shared memory, is copied to a temporary file, so that its owner may release it.
    """
    base_array: Any = array
    while isinstance(base_array.base, np.ndarray):
        base_array = base_array.base
    if not isinstance(base_array, np.memmap):
        base_array = create_file_array(array.shape, array.dtype)
        base_array[:] = array
        array = base_array
    checked_array = _ChecksummedArray(np.asarray(array), base_array.base, getattr(base_array, "filename", None))
    row_slices = list_partition_slices(array)
    loaders = [partial(checked_array.load_partition, row_slice) for row_slice in row_slices]
    row_counts = [row_slice.stop - row_slice.start for row_slice in row_slices]
    return LocalPartitionedArray(loaders, row_counts, array.shape[1], checked_array.load_array)


def _compute_checksum(data: Array) -> int:
    """Return the CRC-32 of the row hashes of `data`."""

    def hash_block(row_slice: slice) -> Array:
        return hash_rows(as_kernel_array(data[row_slice]))

    cycles_per_row = HASH_CYCLES_PER_VALUE * data.shape[1]
    hashes = map_row_blocks(hash_block, len(data), cycles_per_row, max_block_size=get_block_size(data))
    return zlib.crc32(np.concatenate(hashes).data)


class _ChecksummedArray:
    """An `array` in the memory of `mapping`, whose partitions are compared with their first checksum on each load."""

    def __init__(self, array: Array, mapping: mmap.mmap, path: Any) -> None:
        self._array = array
        self._mapping = mapping
        self._path = path
        self._buffer_export = memoryview(mapping)  # while this exists, `mapping.close()` raises and unmaps nothing
        self._file_size = mapping.size()
        self._checksums: dict[int, int] = {}  # by the partition's start row

    def load_partition(self, row_slice: slice) -> Array:
        """Return the rows in `row_slice`; raise RuntimeError if they have changed."""
        if self._mapping.size() < self._file_size:  # reading past the end of the file would raise SIGBUS
            raise self._create_error()
        data = self._array[row_slice]
        checksum = _compute_checksum(data)
        if self._checksums.setdefault(row_slice.start, checksum) != checksum:
            raise self._create_error()
        return data

    def load_array(self) -> Array:
        """Return the whole array; raise RuntimeError if any partition has changed."""
        for row_slice in list_partition_slices(self._array):
            self.load_partition(row_slice)
        return self._array

    def _create_error(self) -> RuntimeError:
        name = self._path or "of the training rows"
        return RuntimeError(f"The memory-mapped file {name} has changed since the model was fitted. Fit it again.")
