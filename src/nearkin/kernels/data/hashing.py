"""Row hashes, and the detection of duplicate rows."""

import math

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, int64, jit_kernel, uint64
from nearkin.kernels.simd.vectors import reinterpret_bits

_GOLDEN_RATIO_MULTIPLIER = uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
# A 64-bit linear congruential generator.
_LCG_MULTIPLIER = uint64(6364136223846793005)
_LCG_INCREMENT = uint64(1442695040888963407)
_MIN_TABLE_SIZE = 1024  # slots in a hash table; a power of two, so that a mask reduces a hash to a slot


@inline_function
def _hash_row(data: Array, row_index: int) -> np.uint64:
    """Return a row's hash. It is a sum over columns, so that no column's mixing depends on the previous one."""
    total = uint64(0)
    for column in range(data.shape[1]):
        bits = reinterpret_bits(data[row_index, column] + 0.0, np.uint64)  # adding 0.0 turns -0.0 into 0.0
        value = bits + uint64(column) * _GOLDEN_RATIO_MULTIPLIER
        value = (value ^ (value >> uint64(32))) * _GOLDEN_RATIO_MULTIPLIER
        total += value ^ (value >> uint64(29))
    total *= _GOLDEN_RATIO_MULTIPLIER
    return total ^ (total >> uint64(32))


@jit_kernel
def _write_row_hashes(data: Array, hashes: Array) -> None:
    for row_index in range(len(data)):
        hashes[row_index] = _hash_row(data, row_index)


def hash_rows(data: Array) -> Array:
    """Return a uint64 hash of each row. Equal rows have equal hashes."""
    hashes = np.empty(len(data), np.uint64)
    _write_row_hashes(data, hashes)
    return hashes


@jit_kernel
def count_duplicate_pairs(data: Array, sample_size: int) -> int:
    """Count the pairs of equal rows in a pseudorandom sample of about `sample_size` rows."""
    table_size = _MIN_TABLE_SIZE
    while table_size < 4 * sample_size:
        table_size *= 2
    slot_hashes = np.zeros(table_size, np.uint64)
    slot_counts = np.zeros(table_size, np.int32)
    pair_count = 0
    random_state = uint64(1)
    row_index = 0
    while row_index < len(data):
        row_hash = _hash_row(data, row_index)
        slot = int64(row_hash) & (table_size - 1)
        match_count = slot_counts[slot] if slot_hashes[slot] == row_hash else 0
        pair_count += match_count
        slot_counts[slot] = 1 + match_count
        slot_hashes[slot] = row_hash
        # Exponentially distributed steps: a fixed step would miss the runs of duplicates in sorted data.
        random_state = random_state * _LCG_MULTIPLIER + _LCG_INCREMENT
        uniform_draw = (int64(random_state >> uint64(11)) + 1) * 2.0**-53  # the top 53 bits, in (0, 1]
        row_index += 1 + int(-math.log(uniform_draw) * len(data) / sample_size)
    return pair_count


def group_duplicate_rows(data: Array) -> tuple[Array, Array]:
    """Group equal rows, in order of first appearance. Return each row's group index, and each group's first row."""
    group_indices = np.empty(len(data), np.int64)
    first_rows = np.empty(len(data), np.int64)
    group_count = _assign_groups(data, group_indices, first_rows)
    return group_indices, first_rows[:group_count]


@jit_kernel
def _assign_groups(data: Array, group_indices: Array, first_rows: Array) -> int:
    """Fill `group_indices` and `first_rows` by a hash table with linear probing. Return the number of groups."""
    slots = np.zeros(_MIN_TABLE_SIZE, np.int32)  # a group's index plus one; 0 is an empty slot
    group_count = 0
    for row_index in range(len(data)):
        if 2 * group_count > len(slots):  # rehash above a load factor of 0.5
            slots = np.zeros(8 * len(slots), np.int32)
            for group_index in range(group_count):
                slot = int64(_hash_row(data, first_rows[group_index])) & (len(slots) - 1)
                while slots[slot]:
                    slot = (slot + 1) & (len(slots) - 1)
                slots[slot] = group_index + 1
        slot = int64(_hash_row(data, row_index)) & (len(slots) - 1)
        while slots[slot]:
            first_row = first_rows[slots[slot] - 1]
            is_equal = True
            for column in range(data.shape[1]):
                is_equal &= data[row_index, column] == data[first_row, column]
            if is_equal:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            first_rows[group_count] = row_index
            group_count += 1
            slots[slot] = group_count
        group_indices[row_index] = slots[slot] - 1
    return group_count


def list_group_members(group_indices: Array, group_count: int) -> tuple[Array, Array]:
    """Return (indptr, members): the rows of group g are `members[indptr[g] : indptr[g + 1]]`, in ascending order."""
    indptr = np.zeros(group_count + 2, np.int64)
    members = np.empty(len(group_indices), np.int64)
    _sort_by_group(group_indices, indptr, members)
    return indptr[:-1], members


@jit_kernel
def _sort_by_group(group_indices: Array, indptr: Array, members: Array) -> None:
    """Counting sort. `indptr` is zeroed and has one extra element, so its write cursors end as the group starts."""
    for group_index in group_indices:
        indptr[group_index + 2] += 1
    for group_index in range(len(indptr) - 2):
        indptr[group_index + 2] += indptr[group_index + 1]
    for row_index in range(len(group_indices)):
        members[indptr[group_indices[row_index] + 1]] = row_index
        indptr[group_indices[row_index] + 1] += 1
