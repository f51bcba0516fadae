"""Nearest-neighbor imputation before clustering. Rows filled with column means would form clusters of their own."""

from functools import cache

import numpy as np

from nearkin._typing import Array
from nearkin.engine.runtime.threads import map_row_blocks
from nearkin.kernels.predict.imputation import impute_from_nearest

MAX_DONOR_COUNT = 256  # the most donors that are selected by default; empirical

_DONOR_QUANTILE = 0.25  # donors come from this fraction of the rows, those with the fewest missing values
_CYCLES_PER_DONOR_VALUE = 2  # empirical


def impute_missing(data: Array, donors: Array | None, is_angular: bool, donor_penalties: Array | None = None) -> None:
    """Replace each NaN of `data`, in place, by the value of the row's nearest donor.

    If `donors` is None, they are selected from `data`. If `is_angular`, each is scaled to the row's norm.
    `donor_penalties` are added to the squared distances of the given `donors`.
    """
    if donors is not None and donor_penalties is not None:  # as one more feature, which is 0 in every row
        padded_data = np.pad(data, ((0, 0), (0, 1)))
        impute_missing(padded_data, np.column_stack([donors, np.sqrt(donor_penalties)]), is_angular)
        data[:] = padded_data[:, :-1]
        return
    missing_counts = np.isnan(data).sum(axis=1)
    complete_rows = _select_donors(data, missing_counts) if donors is None else donors
    row_indices = np.flatnonzero(missing_counts)

    def impute_block(block: slice) -> None:
        impute_from_nearest(data, row_indices[block], complete_rows, is_angular)

    map_row_blocks(impute_block, len(row_indices), _CYCLES_PER_DONOR_VALUE * complete_rows.size)


def _select_donors(data: Array, missing_counts: Array) -> Array:
    """Return evenly spaced rows of `data` with few missing values, which are replaced by the column means."""
    candidates = np.flatnonzero(missing_counts <= np.quantile(missing_counts, _DONOR_QUANTILE))
    step = -(-len(candidates) // MAX_DONOR_COUNT)
    donors = data[candidates[::step]]
    column_means = 0
    if missing_counts[candidates].any():
        present_counts = (~np.isnan(data)).sum(axis=0)
        column_means = np.nansum(data, axis=0) / np.maximum(present_counts, 1)
    return np.where(np.isnan(donors), column_means, donors)


@cache
def compile_imputation_kernels() -> None:
    """Compile or load the kernel of `impute_missing`."""
    impute_missing(np.full((1, 1), np.nan), np.zeros((1, 1)), is_angular=False)
