"""Rejecting input values for which an exact distance cannot be computed."""

import math
from typing import Any, NoReturn

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import allocate_aligned, as_kernel_array, get_block_size, get_kernel_dtype
from nearkin.engine.runtime.costs import COPY_AND_CHECK_CYCLES_PER_VALUE, RANGE_CHECK_CYCLES_PER_VALUE
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.float_limits import MAX_CONTIGUOUS_INTEGER
from nearkin.kernels.data.values import MAX_MAGNITUDE, are_values_in_range

MAX_ROWS = 2**31 - 1024  # kernels hold row indices, including those of padding rows, in int32
_MIN_BLOCKED_SIZE = 4096  # an array of fewer values, such as a single query, is checked in one call


class InvalidValueError(ValueError):
    """The input's `value` at `row` and `column` is NaN, infinite, or above `MAX_MAGNITUDE` in magnitude."""

    def __init__(self, value: float, row: Any, column: Any) -> None:
        self.value = float(value)
        self.row = int(row)
        self.column = int(column)
        super().__init__(self.value, self.row, self.column)

    def __str__(self) -> str:
        location = f"at row {self.row}, column {self.column} (counted from 0)"
        if math.isnan(self.value):
            return f"Input contains NaN {location}. Fill in or drop the missing values first."
        if math.isinf(self.value):
            return f"Input contains infinity {location}."
        return (
            f"Input contains {self.value:g} {location}; the limit is {MAX_MAGNITUDE:g}, "
            "so that squares do not overflow."
        )


class RoundedIntegerError(ValueError):
    """The input contains the integer `args[0]`, which float64 cannot represent."""

    def __str__(self) -> str:
        return (
            f"Input contains the integer {self.args[0]}, which float64 would round: above 2**53, different integers "
            "can become equal. Subtract an offset, such as the column's minimum, or convert with astype(float) to "
            "accept the rounding."
        )


def reject_masked_values(values: Any, name: str) -> None:
    """Raise ValueError if `values`, or one of a list of rows, has masked entries: NumPy would drop the mask."""
    arrays = values if isinstance(values, (list, tuple)) else (values,)
    if any(hasattr(array, "_mask") and np.ma.is_masked(array) for array in arrays):
        raise ValueError(f"{name} contains masked values. Fill in or drop the missing values first.")


def reject_rounded_integers(values: Array) -> None:
    """Raise `RoundedIntegerError` if float64 cannot represent one of the 64-bit integers in `values`."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return
    if values.min() >= -MAX_CONTIGUOUS_INTEGER and values.max() <= MAX_CONTIGUOUS_INTEGER:
        return
    large_values = values[(values > MAX_CONTIGUOUS_INTEGER) | (values < -MAX_CONTIGUOUS_INTEGER)]
    magnitudes = abs(large_values).astype(np.uint64)
    lowest_set_bits = magnitudes & -magnitudes
    # float64 has 53 significant bits, followed by any number of trailing zeros.
    is_rounded = magnitudes // lowest_set_bits > MAX_CONTIGUOUS_INTEGER
    if is_rounded.any():
        raise RoundedIntegerError(int(large_values[is_rounded.argmax()]))


def validate_array(data: Any, copy: bool = False) -> Any:
    """Check the shape and the values of `data`, and return it as a dense array or a canonical CSR matrix.

    With `copy`, a dense result is in the kernels' dtype and layout. Without it, callers convert block by block.
    """
    if max(data.shape) > MAX_ROWS:
        raise ValueError(f"The input has shape {data.shape}; the limit is {MAX_ROWS:,} rows or columns.")
    if not isinstance(data, np.ndarray):
        return _validate_sparse_matrix(data, copy)
    if data.size >= _MIN_BLOCKED_SIZE:
        return _copy_and_validate_blocks(data) if copy else _validate_blocks(data)
    reject_rounded_integers(data)
    if copy:
        data = np.array(data, get_kernel_dtype(data.dtype), order="C")
    if not are_values_in_range(as_kernel_array(data)):
        _raise_first_invalid(data)
    return data


def _validate_blocks(data: Array) -> Array:
    """Check `data` block by block, and return it."""
    # A contiguous array of either order is read in memory order, as one column.
    values = data.ravel("K")[:, None] if data.flags.forc else data

    def is_block_valid(row_slice: slice) -> bool:
        reject_rounded_integers(values[row_slice])
        return data.dtype.kind != "f" or are_values_in_range(as_kernel_array(values[row_slice]))

    cycles_per_row = values.shape[1] * RANGE_CHECK_CYCLES_PER_VALUE
    if not all(map_row_blocks(is_block_valid, len(values), cycles_per_row, max_block_size=get_block_size(values))):
        _raise_first_invalid(data)
    return data


def _copy_and_validate_blocks(data: Array) -> Array:
    """Return a copy of `data` in the kernels' form. Each block is checked while it is still in the cache."""
    output = allocate_aligned(data.shape, get_kernel_dtype(data.dtype))

    def copy_and_check_block(row_slice: slice) -> bool:
        block = data[row_slice]
        reject_rounded_integers(block)
        output[row_slice] = as_kernel_array(block) if data.dtype == np.float16 else block
        return output.dtype.kind != "f" or are_values_in_range(as_kernel_array(output[row_slice]))

    cycles_per_row = data.shape[1] * COPY_AND_CHECK_CYCLES_PER_VALUE
    block_size = get_block_size(output, is_copied=True)
    if not all(map_row_blocks(copy_and_check_block, len(data), cycles_per_row, max_block_size=block_size)):
        _raise_first_invalid(data)
    return output


def _validate_sparse_matrix(matrix: Any, copy: bool) -> Any:
    """Check `matrix`, and return it as float64 CSR with sorted indices and no duplicate entries."""
    from scipy.sparse import csr_array  # SciPy is slow to import

    reject_rounded_integers(matrix.data)
    matrix = csr_array(matrix, dtype=np.float64, copy=copy)
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if not are_values_in_range(as_kernel_array(matrix.data).reshape(-1, 1)):
        entry_index = np.flatnonzero(~(abs(matrix.data) <= MAX_MAGNITUDE))[0]
        row = np.searchsorted(matrix.indptr, entry_index, "right") - 1
        raise InvalidValueError(matrix.data[entry_index], row, matrix.indices[entry_index])
    return matrix


def _raise_first_invalid(data: Array) -> NoReturn:
    """Raise `InvalidValueError` for the first value of `data` that is out of range."""
    is_valid = abs(data) <= np.float64(MAX_MAGNITUDE)  # false for NaN
    row, column = np.unravel_index(np.argmin(is_valid), data.shape)
    raise InvalidValueError(data[row, column], row, column)
