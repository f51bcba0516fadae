"""Splitting rows for cross-validation, so that no row is predicted from a copy of itself or from its own group."""

from collections.abc import Iterator, Sequence

import numpy as np

from nearkin._typing import Array
from nearkin.engine.search.index import ExactIndex

FOLD_COUNT = 5
_MIN_EXCESS_RATIO = 2  # of the repeated rows to those that chance produces; empirical
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, and 2**64 divided by the golden ratio


def assign_folds(row_count: int, groups: Array | None, fold_count: int, rng: np.random.Generator) -> Array:
    """Return a random fold for each row, the same for a whole group. No fold is empty, so there may be fewer."""
    if groups is None:
        return rng.permutation(row_count) % fold_count
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    return (rng.permutation(len(distinct_groups)) % fold_count)[group_indices]


def find_originals(columns: Sequence[Array], rng: np.random.Generator) -> Array:
    """Return, for each row, the index of the first row that it is a copy of, or its own index.

    Rows of a few discrete `columns` are often equal by chance, and are then separate observations. So equal rows
    count as copies only if they are much more frequent than after shuffling each column.
    """
    row_count = len(columns[0])
    hashes = np.zeros(row_count, np.uint64)
    for values in columns:
        hashes = _update_hashes(hashes, values)
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    repeat_count = row_count - len(first_indices)
    if repeat_count:
        hashes[:] = 0
        for values in columns:
            hashes = _update_hashes(hashes, rng.permutation(values))
        if repeat_count > _MIN_EXCESS_RATIO * (row_count - len(np.unique(hashes))):
            return first_indices[inverse]
    return np.arange(row_count)


def find_other_neighbors(
    data: Array, query_indices: Array, neighbor_count: int, metric: str, folds: Array | None
) -> tuple[Array, Array]:
    """Return the distances and indices of the nearest other rows of each of the sorted rows `query_indices`.

    With `folds`, a row's neighbors are in the other folds. There are fewer than `neighbor_count` if the rows run out.
    """
    query_count = len(query_indices)
    if folds is None:
        neighbor_count = min(neighbor_count, len(data) - 1)
        distances, indices = ExactIndex(data, metric, copy=False).search_knn(data[query_indices], neighbor_count + 1)
        is_kept = indices != query_indices[:, None]
        is_kept[is_kept.all(axis=1), -1] = False  # among many equal rows, the query itself may be absent
        return distances[is_kept].reshape(query_count, -1), indices[is_kept].reshape(query_count, -1)
    neighbor_count = min(neighbor_count, count_training_rows(folds))
    distances = np.empty((query_count, neighbor_count))
    indices = np.empty((query_count, neighbor_count), np.int64)
    for stored_indices, fold_indices in iter_splits(folds, query_indices):
        rows = np.searchsorted(query_indices, fold_indices)
        index = ExactIndex(data[stored_indices], metric, copy=False)
        distances[rows], found_indices = index.search_knn(data[fold_indices], neighbor_count)
        indices[rows] = stored_indices[found_indices]
    return distances, indices


def count_training_rows(folds: Array) -> int:
    """Return the least number of rows that remain when one fold is held out."""
    return len(folds) - int(np.bincount(folds).max())


def iter_splits(folds: Array, query_indices: Array) -> Iterator[tuple[Array, Array]]:
    """For each fold that has any of `query_indices`, yield the indices of the rows outside it, and those queries."""
    for fold in np.unique(folds[query_indices]):
        yield np.flatnonzero(folds != fold), query_indices[folds[query_indices] == fold]


def _update_hashes(hashes: Array, values: Array) -> Array:
    """Return `hashes` with one more column, `values`, which may have several components."""
    for component in values.reshape(len(values), -1).T:
        numbers = np.where(np.isnan(component), np.inf, component.astype(np.float64) + 0.0)  # -0.0 becomes 0.0
        hashes = hashes ^ numbers.view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ hashes >> np.uint64(32)) * _HASH_MULTIPLIER
    return hashes
