"""Nearest-neighbor imputation: a row's missing values are copied from the nearest *donor*, a complete row."""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel

_MIN_SQUARED_NORM_RATIO = 1e-40  # a relatively shorter donor counts as zero, which limits its scale to 1e20


@inline_function
def _compute_donor_scale(values: Array, donor: Array) -> float:
    """Return the factor that gives `donor` the norm of `values`, over the columns that `values` has."""
    row_squares = 0.0
    donor_squares = 0.0
    for column in range(len(values)):
        is_present = values[column] == values[column]  # false for NaN
        if is_present:
            row_squares += values[column] ** 2
            donor_squares += donor[column] ** 2
    if not row_squares:
        return 1.0
    if donor_squares > _MIN_SQUARED_NORM_RATIO * row_squares:
        return (row_squares / donor_squares) ** 0.5
    return 0.0


@jit_kernel
def impute_from_nearest(data: Array, row_indices: Array, donors: Array, is_angular: bool) -> None:
    """Replace the NaNs of `data[row_indices]` by the values of the donor that is nearest in the other columns.

    If `is_angular`, each donor is first scaled to the row's norm in those columns.
    """
    for row in row_indices:
        best_donor = 0
        best_scale = 1.0
        min_squared_distance = np.inf
        for donor in range(len(donors)):
            scale = _compute_donor_scale(data[row], donors[donor]) if is_angular else 1.0
            squared_distance = 0.0
            for column in range(data.shape[1]):
                square = (data[row, column] - scale * donors[donor, column]) ** 2
                squared_distance += square if square == square else 0.0  # skips NaN
            if squared_distance < min_squared_distance:
                best_donor = donor
                best_scale = scale
                min_squared_distance = squared_distance
        for column in range(data.shape[1]):
            is_missing = data[row, column] != data[row, column]
            if is_missing:
                data[row, column] = best_scale * donors[best_donor, column]
