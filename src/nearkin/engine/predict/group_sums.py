"""Sums over groups of rows, with and without each row, that do not depend on the order of the rows."""

import numpy as np

from nearkin._typing import Array


def sum_groups(groups: Array, values: Array, group_count: int) -> Array:
    """Return the sum of `values` in each of `group_count` groups; `groups` has each value's group."""
    order = np.argsort(values)
    return np.bincount(groups[order], values[order], group_count)


def sum_other_members(groups: Array, values: Array) -> Array:
    """For each value, return the sum of the other values of its group.

    Subtracting a value from its group's sum cancels if it dominates that sum, so the value of the largest magnitude
    is kept out of the sum.
    """
    group_count = int(groups.max()) + 1
    order = np.lexsort((values, abs(values)))
    largest_indices = np.zeros(group_count, np.int64)
    largest_indices[groups[order]] = order  # the last assignment wins
    is_largest = largest_indices[groups] == np.arange(len(values))
    remainders = sum_groups(groups, np.where(is_largest, 0, values), group_count)[groups]
    largest_values = values[largest_indices[groups]]
    return np.where(values == largest_values, remainders, remainders - values + largest_values)
