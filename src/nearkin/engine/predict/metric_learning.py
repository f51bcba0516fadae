"""Learning a weight for each table column by gradient descent on a smooth leave-one-out error.

Each row is predicted from its nearest other rows, which vote with weight (distance ** power + softness) ** -steepness.
Rprop minimizes the squared error over the logarithms of the column weights, the softness and the steepness. Neighbors
are searched again in each round. An L2 penalty on the logarithms keeps small tables from overfitting.

A table column is encoded as one or more consecutive *features*, the columns of the matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.predict.folds import find_other_neighbors

METRIC_POWERS = {"euclidean": 2, "manhattan": 1}  # the metrics for which weights can be learned

# All values in this module are empirical, unless a comment gives a reason.
MAX_LEARNED_COLUMNS = 300  # callers do not learn weights for wider tables

_MAX_NEIGHBORS = 32
_DIFFERENCE_BLOCK_SIZE = 2**17  # stays in the CPU cache
_MAX_DISTANCE_TERMS = 2**23  # 32 MiB of float32
_MAX_DIFFERENCE = 1e12  # its square, summed over the features, stays finite in float32

_ROUND_COUNT = 2
_STEPS_PER_ROUND = 12
_WEIGHT_PENALTY = 0.6
_INITIAL_STEEPNESS = 2
_SOFTNESS_DIVISOR = 10  # the initial softness is the mean of distance ** power over the neighbors, divided by this
_MIN_MEAN_DISTANCE = 1e-12  # keeps its logarithm finite

# Rprop's step sizes, in natural logarithms of the parameters.
_INITIAL_STEP = 0.2
_MIN_STEP_AT_ROUND_START = 0.05
_MAX_STEP = 0.3
_STEP_GROWTH = 1.2
_STEP_DECAY = 0.5

# Added to the squared error, since removing the last few errors would be overfitting.
_CLASSIFICATION_ERROR_OFFSET = 4
_REGRESSION_ERROR_OFFSET = 1e-6  # per query, as a fraction of the targets' variance
_MIN_LOGIT = -40  # a smaller vote would lead to subnormal numbers, which are slow

# The layout of the parameter vector.
_COLUMN_WEIGHTS = slice(None, -2)
_SOFTNESS = -2
_STEEPNESS = -1


@dataclass(frozen=True)
class VoteDecay:
    """A `weights` function: (distance ** power + softness) ** -steepness, relative to the nearest neighbor.

    Saved models store the fields in this order.
    """

    power: float  # 1 for Manhattan, 2 for Euclidean
    softness: float
    steepness: float

    def __post_init__(self) -> None:
        if not (self.power in (1, 2) and 0 < self.softness < np.inf and 0 < self.steepness < np.inf):
            raise ValueError(
                f"The weights of the votes are out of range: power={self.power!r} must be 1 or 2, and "
                f"softness={self.softness!r} and steepness={self.steepness!r} must be positive and finite."
            )

    def __call__(self, distances: Array) -> Array:
        soft_distances = distances**self.power + self.softness
        return (soft_distances[:, :1] / soft_distances) ** self.steepness


class LearnedMetric(NamedTuple):
    power: int
    log_parameters: Array  # the column weights, the softness and the steepness

    def compute_column_factors(self) -> Array:
        """Return the factor of each column's features. The largest is 1."""
        log_weights = self.log_parameters[_COLUMN_WEIGHTS]
        return np.exp((log_weights - log_weights.max()) / self.power)

    def create_vote_decay(self) -> VoteDecay:
        """Return the `weights` function for distances under `compute_column_factors`."""
        softness = np.exp(self.log_parameters[_SOFTNESS] - self.log_parameters[_COLUMN_WEIGHTS].max())
        return VoteDecay(self.power, float(softness), float(np.exp(self.log_parameters[_STEEPNESS])))


def learn_metric(
    data: Array,
    feature_columns: Array,
    targets: Array,
    metric: str,
    folds: Array | None,
    max_query_count: int,
    earlier_solutions: Sequence[LearnedMetric],
) -> LearnedMetric:
    """Learn from the shuffled rows `data`, of which the first are the queries.

    `feature_columns` has the table column of each feature. Integer `targets` are classes. With `folds`, a query's
    neighbors are in the other folds. The descent starts from the mean of `earlier_solutions`, if there are any.
    """
    power = METRIC_POWERS[metric]
    column_count = int(feature_columns.max()) + 1
    query_count = min(len(data), max_query_count, _MAX_DISTANCE_TERMS // (_MAX_NEIGHBORS * column_count))
    centered_data = (data - data[0]).clip(-_MAX_DIFFERENCE, _MAX_DIFFERENCE).astype(np.float32)

    log_parameters = np.zeros(column_count + 2)
    log_parameters[_STEEPNESS] = np.log(_INITIAL_STEEPNESS)
    if earlier_solutions:
        log_parameters = np.mean([solution.log_parameters for solution in earlier_solutions], axis=0)
    step_sizes = np.full(column_count + 2, _INITIAL_STEP)
    for round_index in range(_ROUND_COUNT):
        feature_factors = np.exp(log_parameters[_COLUMN_WEIGHTS] / power)[feature_columns]
        _, neighbor_indices = find_other_neighbors(
            data * feature_factors, np.arange(query_count), _MAX_NEIGHBORS, metric, folds
        )
        distance_terms = _compute_distance_terms(centered_data, feature_columns, neighbor_indices, power)
        if round_index == 0 and not earlier_solutions:
            mean_distance = max(distance_terms.sum(axis=0).mean(), _MIN_MEAN_DISTANCE)
            log_parameters[_SOFTNESS] = np.log(mean_distance / _SOFTNESS_DIVISOR)
        objective = _LeaveOneOutObjective(distance_terms, neighbor_indices, targets)
        log_parameters, step_sizes = _run_rprop(objective, log_parameters, step_sizes)
    return LearnedMetric(power, log_parameters)


def _compute_distance_terms(data: Array, feature_columns: Array, neighbor_indices: Array, power: int) -> Array:
    """Return each table column's contribution to distance ** `power`, as float32 [column, neighbor, query]."""
    query_count, neighbor_count = neighbor_indices.shape
    membership = (feature_columns == np.arange(feature_columns.max() + 1)[:, None]).astype(np.float32)
    terms = np.empty((len(membership), neighbor_count, query_count), np.float32)
    block_size = 1 + _DIFFERENCE_BLOCK_SIZE // data.shape[1]
    for start in range(0, query_count, block_size):
        block = slice(start, min(start + block_size, query_count))
        for rank in range(neighbor_count):
            differences = data.take(neighbor_indices[block, rank], axis=0)
            differences -= data[block]
            (np.square if power == 2 else np.abs)(differences, out=differences)
            terms[:, rank, block] = membership @ differences.T
    return terms


class _LeaveOneOutObjective:
    """Half the query count times the logarithm of the squared error, for fixed neighbors.

    The logarithm makes the gradient independent of the targets' unit. For classes, the error is the Brier score.
    """

    def __init__(self, distance_terms: Array, neighbor_indices: Array, targets: Array) -> None:
        query_count = len(neighbor_indices)
        self._distance_terms = distance_terms.reshape(len(distance_terms), -1)
        neighbor_targets = np.ascontiguousarray(targets[neighbor_indices].T)  # all arrays are [neighbor, query]
        self._is_classification = targets.dtype.kind == "i"
        if self._is_classification:
            self._error_offset: float = _CLASSIFICATION_ERROR_OFFSET
            self._target_terms = (neighbor_targets == targets[:query_count]).astype(np.float32)
            # Number the (query, class) pairs, so that `np.bincount` can sum the votes of each.
            self._pair_indices = neighbor_targets + (targets.max() + 1) * np.arange(query_count)
            if targets.max() >= len(neighbor_targets):
                self._pair_indices = np.unique(self._pair_indices, return_inverse=True)[1].reshape(-1, query_count)
        else:
            self._error_offset = query_count * _REGRESSION_ERROR_OFFSET
            self._target_terms = ((neighbor_targets - targets[:query_count]) / (targets.std() or 1)).astype(np.float32)

    def compute_gradient(self, log_parameters: Array) -> Array:
        """Return the gradient with respect to `log_parameters`, by backpropagation through the softmax of the votes."""
        column_weights = np.exp(log_parameters[_COLUMN_WEIGHTS])
        softness = float(np.exp(log_parameters[_SOFTNESS]))
        steepness = float(np.exp(log_parameters[_STEEPNESS]))
        distances = (column_weights.astype(np.float32) @ self._distance_terms).reshape(self._target_terms.shape)
        soft_distances = distances + softness
        logits = np.log(soft_distances / soft_distances.min(axis=0)) * -steepness
        votes = np.exp(np.maximum(logits, _MIN_LOGIT))
        votes /= votes.sum(axis=0)

        squared_error, vote_gradient = self._compute_error(votes)
        logit_gradient = votes * (vote_gradient - (votes * vote_gradient).sum(axis=0))
        distance_gradient = logit_gradient * -steepness / soft_distances
        weight_gradient = (self._distance_terms @ distance_gradient.ravel()) * column_weights
        gradient = np.append(weight_gradient, [distance_gradient.sum() * softness, np.vdot(logit_gradient, logits)])
        return gradient * (votes.shape[1] / (squared_error + self._error_offset))

    def _compute_error(self, votes: Array) -> tuple[float, Array]:
        """Return the squared error, and half its gradient with respect to `votes`, up to a constant per query."""
        if self._is_classification:
            pair_totals = np.bincount(self._pair_indices.ravel(), votes.ravel()).astype(np.float32)
            errors = pair_totals.take(self._pair_indices) - self._target_terms
            return float(np.vdot(votes, errors - self._target_terms)) + votes.shape[1], errors
        residuals = (votes * self._target_terms).sum(axis=0)
        return float(np.vdot(residuals, residuals)), residuals * self._target_terms


def _run_rprop(objective: _LeaveOneOutObjective, log_parameters: Array, step_sizes: Array) -> tuple[Array, Array]:
    """Return `log_parameters` and `step_sizes` after one round. Rprop uses only signs, so it needs no learning rate."""
    previous_signs = np.zeros(len(log_parameters))
    step_sizes = np.maximum(step_sizes, _MIN_STEP_AT_ROUND_START)
    for _ in range(_STEPS_PER_ROUND):
        penalty_gradient = np.zeros(len(log_parameters))  # the softness has no penalty
        penalty_gradient[_COLUMN_WEIGHTS] = 2 * _WEIGHT_PENALTY * log_parameters[_COLUMN_WEIGHTS]
        penalty_gradient[_STEEPNESS] = 2 * log_parameters[_STEEPNESS]
        signs = np.sign(objective.compute_gradient(log_parameters) + penalty_gradient)
        agreement = signs * previous_signs
        step_factors = np.where(agreement > 0, _STEP_GROWTH, np.where(agreement < 0, _STEP_DECAY, 1))
        step_sizes = np.minimum(step_sizes * step_factors, _MAX_STEP)
        log_parameters = log_parameters - step_sizes * signs
        previous_signs = signs
    return log_parameters, step_sizes
