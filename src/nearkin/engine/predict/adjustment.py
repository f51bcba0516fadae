"""Adjusting each neighbor's target for how the neighbor differs from the query, as an appraiser does with a sale.

With an additive model g, a neighbor i of the query x contributes

    y_i + strength * (g(x) - g(x_i)) - shrinkage * (y_i - g(x_i))

So the prediction ranges from the plain mean of the neighbors, at 0 and 0, to g(x), at 1 and 1. For classes, y is a
vector of indicators and g one of probabilities.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.predict.additive import AdditiveModel, compute_softmax

_FACTOR_GRID = np.linspace(0, 1, 11)
_MIN_LOSS = 1e-300  # keeps logarithms finite


class Adjustment(NamedTuple):
    model: AdditiveModel
    strength: float
    shrinkage: float

    def compute_neighbor_terms(self, targets: Array, trends: Array) -> Array:
        """Return the part of each neighbor's contribution that does not depend on the query. `trends` has g(x_i)."""
        return (1 - self.shrinkage) * targets + (self.shrinkage - self.strength) * trends


class AdjustedPredictions(NamedTuple):
    """The best adjustment for each candidate k."""

    strengths: Array
    shrinkages: Array
    predictions: Array  # [candidate, query, output]


def score_adjustments(
    candidates: Sequence[int], votes: Array, neighbor_indices: Array, targets: Array, trends: Array, folds: Array
) -> AdjustedPredictions:
    """For each k of `candidates`, estimate the strength and the shrinkage from the squared error.

    The queries are the first rows. `votes` and `neighbor_indices` are [query, rank], `targets` is [row, output], and
    `trends` [fold, row, output] has the predictions of g without each of the rows' `folds`.
    """
    query_count, rank_count = votes.shape
    query_folds = folds[:query_count]
    fractions = votes[:, None, :] * (np.arange(rank_count) < np.array(candidates)[:, None])  # [query, candidate, rank]
    fractions /= fractions.sum(axis=2, keepdims=True)
    mean_targets = (fractions @ targets[neighbor_indices]).swapaxes(0, 1)
    mean_trends = (fractions @ trends[query_folds[:, None], neighbor_indices].astype(np.float64)).swapaxes(0, 1)
    query_trends = trends[query_folds, np.arange(query_count)]

    # The error is the dot product of (1, strength, shrinkage) with these three terms.
    terms = np.stack(
        [mean_targets - targets[:query_count], query_trends - mean_trends, mean_trends - mean_targets], axis=1
    )
    flat_terms = terms.reshape(len(candidates), 3, -1)
    grid = np.array([(1, strength, shrinkage) for strength in _FACTOR_GRID for shrinkage in _FACTOR_GRID])
    errors = np.einsum("gi,kij,gj->kg", grid, flat_terms @ flat_terms.swapaxes(1, 2), grid)
    # The posterior mean varies less than the minimizer. A few rows may hold most of the error, and count as that few.
    best_residuals = np.einsum("ki,kiqo->kqo", grid[errors.argmin(axis=1)], terms)
    losses = np.square(best_residuals).sum(axis=2) + _MIN_LOSS
    effective_counts = 1 / np.square(losses / losses.sum(axis=1, keepdims=True)).sum(axis=1, keepdims=True)
    factors = (compute_softmax(-effective_counts / 2 * np.log(np.maximum(errors, _MIN_LOSS))) @ grid).clip(0, 1)
    factors[:, 0] = 1
    predictions = targets[:query_count] + np.einsum("ki,kiqo->kqo", factors, terms)
    return AdjustedPredictions(factors[:, 1], factors[:, 2], predictions)


def normalize_fractions(fractions: Array) -> Array:
    """Return adjusted vote `fractions` [query, class] without negative ones, and with a sum of 1 again."""
    fractions = np.maximum(fractions, 0)
    return fractions / fractions.sum(axis=1, keepdims=True)
