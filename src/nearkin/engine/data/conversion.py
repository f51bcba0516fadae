"""Converting arrays to the dtypes and the memory layout that kernels take."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nearkin._typing import Array
from nearkin.kernels.data.values import convert_float16
from nearkin.kernels.simd.reduction import SparseRows

_CACHE_LINE_BYTES = 64
_MAX_NUMPY_FLOAT16_SIZE = 4096  # larger float16 arrays are converted by a kernel, which is faster than NumPy
_BLOCK_ROW_MULTIPLE = 64
_MAX_BLOCK_VALUES = 2**24  # keeps a kernel call short
_MAX_COPIED_BLOCK_VALUES = 2**17  # 1 MiB of float64, so that a temporary copy stays in the cache


def get_kernel_dtype(dtype: np.dtype) -> DTypeLike:
    """Return the narrowest of uint8, float32 and float64 that holds every value of `dtype`; at most float64."""
    if dtype.itemsize == 1 and dtype.kind in "bu":
        return np.uint8
    max_float32_itemsize = 4 if dtype.kind == "f" else 2  # float32 holds integers of up to 24 bits
    return np.float32 if dtype.itemsize <= max_float32_itemsize else np.float64


def as_kernel_array(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Return `array` as C-ordered, aligned and flagged writable: Numba compiles again for each other layout.

    `dtype` defaults to that of `get_kernel_dtype`. The data is copied only if necessary.
    """
    if array.flags.carray and array.dtype == (dtype or get_kernel_dtype(array.dtype)) and type(array) is np.ndarray:
        return array
    if array.dtype == np.float16 and array.size > _MAX_NUMPY_FLOAT16_SIZE:
        bit_patterns = np.require(array, requirements=["C", "A", "W"]).view(np.uint16)
        array = np.empty(bit_patterns.shape, np.float32)
        convert_float16(bit_patterns.ravel(), array.ravel())
    array = np.asarray(array, dtype or get_kernel_dtype(array.dtype), order="C")
    if not array.flags.aligned:
        return array.copy()
    return array if array.flags.writeable else np.asarray(_WritableView(array))


class _WritableView:
    """Exposes the memory of a read-only array without the read-only flag. No kernel writes to its input."""

    def __init__(self, array: Array) -> None:
        self._array = array  # keeps the memory alive
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def is_kernel_array(array: Array) -> bool:
    """Return whether `as_kernel_array` takes `array` without a copy."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype == get_kernel_dtype(array.dtype)


def get_block_size(array: Array, is_copied: bool = False) -> int:
    """Return how many rows of `array` to pass to one kernel call: fewer if they need conversion, or if `is_copied`."""
    is_used_directly = is_kernel_array(array) and not is_copied
    max_value_count = _MAX_BLOCK_VALUES if is_used_directly else _MAX_COPIED_BLOCK_VALUES
    return _BLOCK_ROW_MULTIPLE * (1 + max_value_count // (array.shape[1] * _BLOCK_ROW_MULTIPLE))


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialized array that starts on a cache line."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))  # several times as fast as `buffer.ctypes.data`
    return np.ndarray(shape, dtype, buffer, -address % _CACHE_LINE_BYTES)


def as_sparse_rows(matrix: Any, dtype: DTypeLike = np.float64) -> SparseRows:
    """Return a canonical CSR `matrix` in the form that kernels take."""
    indptr = as_kernel_array(matrix.indptr, np.int64)
    indices = as_kernel_array(matrix.indices, np.int32)
    return SparseRows(indptr, indices, as_kernel_array(matrix.data, dtype), matrix.shape)
