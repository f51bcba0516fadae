"""Passes over raw values: the range check, the conversion from float16, and gathering rows."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import dispatch_by_type, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.simd.vectors import (
    convert_dtype,
    load_first,
    load_vector,
    prefetch_row,
    prevent_unroll,
    reinterpret_bits,
    select_lanes,
    store_first,
    store_vector,
    to_bitmask,
)

MAX_MAGNITUDE = 1e150  # so that no sum of squares overflows
_PREFETCH_ROWS = 16  # empirical


@dispatch_by_type
def _is_in_range(values: Any) -> Any:
    """Return a boolean vector. In a dtype narrower than float64, every finite value is in range."""
    if values.dtype.bitwidth == 64:
        return lambda values: abs(convert_dtype(values, np.float64)) <= MAX_MAGNITUDE
    return lambda values: abs(convert_dtype(values, np.float32)) < np.inf


@jit_kernel
def are_values_in_range(values: Array) -> bool:
    """Return whether no value is NaN or exceeds `MAX_MAGNITUDE` in magnitude."""
    value_count = values.size
    tail_start = values.size & -LANE_COUNT
    is_in_range = _is_in_range(load_first(values, tail_start, value_count - tail_start))
    for offset in range(0, tail_start, LANE_COUNT):
        is_in_range = is_in_range & _is_in_range(load_vector(values, offset))
    return to_bitmask(is_in_range) == (1 << LANE_COUNT) - 1


@jit_kernel
def gather_rows(data: Array, indices: Array, out: Array) -> None:
    """Copy `data[indices]` to `out`. Unlike `np.take`, it prefetches rows, so that their cache misses overlap."""
    column_count = data.shape[1]
    for position in range(len(indices)):
        prefetch_row(data, indices[min(position + _PREFETCH_ROWS, len(indices) - 1)])
        source = indices[position] * column_count
        target = position * column_count
        # Whole vectors spill into the next row of `out`, which is written afterwards.
        has_room = source + column_count + LANE_COUNT <= data.size and target + column_count + LANE_COUNT <= out.size
        column = 0
        while column < column_count:
            if has_room:
                store_vector(out, target + column, load_vector(data, source + column))
            else:
                remaining_count = column_count - column
                store_first(out, target + column, load_first(data, source + column, remaining_count), remaining_count)
            column = prevent_unroll(column + LANE_COUNT)


@jit_kernel
def convert_float16(float16_bits: Array, out: Array) -> None:
    """Convert the flat uint16 view of a float16 array to float32. NumPy's conversion is not vectorized."""
    for offset in range(0, len(float16_bits), LANE_COUNT):
        lane_count = min(LANE_COUNT, len(float16_bits) - offset)
        bits = convert_dtype(load_first(float16_bits, offset, lane_count), np.int32)
        # Drop the sign, and align the 10-bit mantissa with the 23 bits of float32.
        shifted_bits = (bits & 0x7FFF) * 2**13
        finite_value = reinterpret_bits(shifted_bits, np.float32) * 2.0**112  # the exponent biases are 127 and 15
        non_finite_value = reinterpret_bits(shifted_bits | 0x7F800000, np.float32)
        is_non_finite = bits & 0x7C00 == 0x7C00  # all exponent bits are set
        magnitude = select_lanes(is_non_finite, non_finite_value, finite_value)
        is_negative = bits > 0x7FFF
        store_first(out, offset, select_lanes(is_negative, magnitude * -1, magnitude), lane_count)
