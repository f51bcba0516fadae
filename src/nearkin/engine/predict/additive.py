"""An additive model of the target: a ridge or a logistic regression on piecewise-linear functions of each input.

The basis has each input itself, and ramps that rise from 0 to 1 between its quantiles. Each table column has one
penalty for its inputs and one for its ramps. They maximize the marginal likelihood, by MacKay's fixed-point updates.
"""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.predict.lbfgs import minimize_lbfgs

# All values in this module are empirical.
MAX_INPUT_COUNT = 600  # callers fit no model on more inputs, since the time is cubic in their number

_MAX_RAMPS_PER_INPUT = 12
_MAX_RAMP_COUNT = 240
_MAX_RAMP_COEFFICIENTS = 1200  # ramps times outputs
_MIN_ROWS_PER_RAMP = 15
_EXTRAPOLATION_FRACTION = 2  # of an input's range; farther outside it, the model is constant
_EVIDENCE_ITERATIONS = 6
_INITIAL_PENALTY = 10.0
_HYPERPRIOR_WEIGHT = 0.5  # in degrees of freedom; it pulls a column's variance toward that of all columns
_MIN_PENALTY = 1e-5  # keeps the normal equations well conditioned
_MIN_NOISE_VARIANCE = 1e-8  # as a fraction of the targets' variance
# Nearly separable classes need many steps, which a small problem can afford.
_LOGISTIC_STEP_LIMITS = (20, 80)
_LOGISTIC_STEP_BUDGET = 700_000  # steps times rows times classes
_LOGISTIC_PENALTY_FACTOR = 5.0
_MIN_LOGIT = -30  # relative to the largest; smaller ones would lead to subnormal numbers, which are slow
_TINY = 1e-100


class AdditiveBasis(NamedTuple):
    input_limits: Array  # [2, input]: the range to which inputs are clipped
    ramp_inputs: Array  # for each ramp, the index of its input
    ramp_limits: Array  # [2, ramp]: where it starts and stops rising

    def expand_inputs(self, inputs: Array) -> Array:
        """Return [row, term]: the inputs, mapped from their limits to 0 and 1, and then the ramps."""
        starts, stops = np.hstack([self.input_limits, self.ramp_limits])
        terms = inputs[:, np.append(np.arange(inputs.shape[1]), self.ramp_inputs)]
        terms -= starts
        terms /= np.maximum(stops - starts, _TINY)
        return terms.clip(0, 1, out=terms)


class AdditiveModel(NamedTuple):
    basis: AdditiveBasis
    coefficients: Array  # [output, term]; with several outputs, they give the logits of classes
    intercepts: Array

    def predict_targets(self, inputs: Array) -> Array:
        """Return [row, output]: the target, or the probability of each class."""
        terms = np.ascontiguousarray(self.basis.expand_inputs(inputs))
        # Unlike BLAS, einsum rounds a row alike in every batch and on any number of threads.
        scores = np.einsum("rt,ot->ro", terms, self.coefficients) + self.intercepts
        return scores if len(self.intercepts) == 1 else compute_softmax(scores)


def compute_softmax(logits: Array) -> Array:
    """Normalize the exponentials of `logits` along axis 1."""
    values = logits - logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(values, _MIN_LOGIT, out=values), out=values)
    values /= values.sum(axis=1, keepdims=True)
    return values


def fit_additive_model(inputs: Array, input_groups: Array, targets: Array, folds: Array) -> tuple[AdditiveModel, Array]:
    """Return the model, and the predictions [fold, row, output] of the models that each leave out one fold.

    Inputs with the same number in `input_groups` share their penalties. `targets` has one column of numbers, or an
    indicator column for each class. `folds` has the fold of each row, from 0.
    """
    basis = _fit_basis(inputs, input_groups, min(_MAX_RAMP_COUNT, _MAX_RAMP_COEFFICIENTS // targets.shape[1]))
    terms = basis.expand_inputs(inputs)
    term_groups = np.append(2 * input_groups, 2 * input_groups[basis.ramp_inputs] + 1)
    term_means = terms.mean(axis=0)
    terms -= term_means
    group_variances = np.bincount(term_groups, np.einsum("rt,rt->t", terms, terms) / len(terms))[term_groups]
    term_factors = np.where(group_variances > _TINY, 1 / np.sqrt(group_variances + _TINY), 0)
    terms *= term_factors

    target_means = targets.mean(axis=0)
    target_unit = float(abs(targets - target_means).max()) or 1.0
    deviations = (targets - target_means) / target_unit
    gram = terms.T @ terms
    penalties, noise_variance = _choose_penalties(gram, terms.T @ deviations, deviations, term_groups)
    if targets.shape[1] == 1:
        coefficients, predictions = _fit_ridge(terms, gram + np.diag(penalties), deviations, folds)
        coefficients *= target_unit
        intercepts = target_means
        predictions = predictions * target_unit + target_means
    else:
        noise_variance *= target_unit**2
        coefficients, intercepts, predictions = _fit_logistic(terms, gram, penalties, noise_variance, targets, folds)
    coefficients = np.ascontiguousarray(coefficients * term_factors)
    return AdditiveModel(basis, coefficients, intercepts - coefficients @ term_means), predictions


def _fit_basis(inputs: Array, input_groups: Array, max_ramp_count: int) -> AdditiveBasis:
    """Give ramps to each input that takes more than two values, unless it is a component of a vector."""
    lows, highs = inputs.min(axis=0), inputs.max(axis=0)
    margins = _EXTRAPOLATION_FRACTION * (highs - lows)
    is_continuous = ((inputs > lows) & (inputs < highs)).any(axis=0)
    is_scalar = np.bincount(input_groups, is_continuous)[input_groups] <= 3  # a position has three inputs
    curved_inputs = np.flatnonzero(is_continuous & is_scalar)
    ramp_count = min(
        _MAX_RAMPS_PER_INPUT, max_ramp_count // max(len(curved_inputs), 1), len(inputs) // _MIN_ROWS_PER_RAMP
    )
    ramp_inputs: list[int] = []
    ramp_limits = [np.empty((2, 0))]
    for index in curved_inputs if ramp_count > 1 else ():
        # A value that many rows share counts by the root of their number, so that it leaves knots for the others.
        values, counts = np.unique(inputs[:, index], return_counts=True)
        ranks = np.sqrt(counts).cumsum()
        knots = np.unique(values[np.searchsorted(ranks, np.linspace(0, ranks[-1], ramp_count + 1))])
        ramp_inputs += [int(index)] * (len(knots) - 1)
        ramp_limits.append(np.array([knots[:-1], knots[1:]]))
    return AdditiveBasis(
        np.array([lows - margins, highs + margins]), np.array(ramp_inputs, np.int64), np.hstack(ramp_limits)
    )


def _choose_penalties(gram: Array, moments: Array, deviations: Array, term_groups: Array) -> tuple[Array, float]:
    """Return the ridge penalty of each term, and the variance of the noise. Odd `term_groups` hold ramps."""
    row_count, output_count = deviations.shape
    total_squares = float(np.square(deviations).sum()) + _TINY
    penalties = np.full(len(gram), _INITIAL_PENALTY)
    families = term_groups % 2
    for _ in range(_EVIDENCE_ITERATIONS):
        covariance = np.linalg.inv(gram + np.diag(penalties))
        coefficients = covariance @ moments
        squares = np.square(coefficients).sum(axis=1)
        freedoms = np.maximum(1 - penalties * covariance.diagonal(), 0)
        error = max(
            total_squares - np.vdot(coefficients, moments) - penalties @ squares, _MIN_NOISE_VARIANCE * total_squares
        )
        noise_variance = error / max(row_count - freedoms.sum() - 1, 1)
        pooled_variances = (np.bincount(families, squares) / (np.bincount(families, freedoms) + _HYPERPRIOR_WEIGHT))[
            families
        ]
        group_squares = np.bincount(term_groups, squares)[term_groups] + _HYPERPRIOR_WEIGHT * pooled_variances
        variances = group_squares / (np.bincount(term_groups, freedoms)[term_groups] + _HYPERPRIOR_WEIGHT)
        penalties = np.maximum(noise_variance / (variances + _MIN_NOISE_VARIANCE * noise_variance), _MIN_PENALTY)
    return penalties, noise_variance / output_count


def _fit_ridge(terms: Array, normal_matrix: Array, targets: Array, folds: Array) -> tuple[Array, Array]:
    """Return the coefficients for all rows, and the predictions without each fold. All arguments are centered."""
    moments = terms.T @ targets
    predictions = []
    for fold in range(folds.max() + 1):
        fold_terms, fold_targets = terms[folds == fold], targets[folds == fold]
        other_count = len(terms) - len(fold_terms)
        term_means = -fold_terms.sum(axis=0) / other_count
        target_means = -fold_targets.sum(axis=0) / other_count
        coefficients = np.linalg.solve(
            normal_matrix - fold_terms.T @ fold_terms - other_count * np.outer(term_means, term_means),
            moments - fold_terms.T @ fold_targets - other_count * np.outer(term_means, target_means),
        )
        predictions.append(terms @ coefficients + (target_means - term_means @ coefficients))
    return np.linalg.solve(normal_matrix, moments).T, np.array(predictions)


def _fit_logistic(
    terms: Array, gram: Array, ridge_penalties: Array, noise_variance: float, indicators: Array, folds: Array
) -> tuple[Array, Array, Array]:
    """Fit one multinomial model without each fold, all at once. Return their mean parameters and their predictions.

    Near the optimum, a logistic model is a ridge whose rows have the weight `noise_variance`. That converts the
    penalties, and gives the Hessian with which the parameters are whitened.
    """
    row_count, class_count = indicators.shape
    fold_count = folds.max() + 1
    curvature = max(noise_variance, 1 / row_count)
    penalties = np.append(
        np.maximum(ridge_penalties * curvature * _LOGISTIC_PENALTY_FACTOR, 1 / row_count), 1 / row_count
    )
    hessian = np.diag(penalties)
    hessian[:-1, :-1] += curvature * gram
    hessian[-1, -1] += curvature * row_count
    whitener = np.linalg.inv(np.linalg.cholesky(hessian))
    design = np.ones((len(penalties), row_count), np.float32)  # the last term is the intercept
    design[:-1] = terms.T
    is_trained = (folds != np.arange(fold_count)[:, None]).astype(np.float32)
    true_entries = indicators.argmax(axis=1) * row_count + np.arange(row_count)
    class_indicators = np.ascontiguousarray(indicators.T, np.float32)

    def compute_probabilities(coefficients: Array) -> Array:
        return compute_softmax((coefficients.astype(np.float32) @ design).reshape(fold_count, class_count, row_count))

    def compute_loss(whitened: Array) -> tuple[float, Array]:
        coefficients = whitened @ whitener
        residuals = compute_probabilities(coefficients)
        log_likelihoods = np.log(residuals.reshape(fold_count, -1).take(true_entries, axis=1))
        loss = np.vdot(coefficients * penalties, coefficients) / 2 - (log_likelihoods * is_trained).sum(
            dtype=np.float64
        )
        residuals -= class_indicators
        residuals *= is_trained[:, None]
        gradient = residuals.reshape(-1, row_count) @ design.T + coefficients * penalties
        return float(loss), gradient @ whitener.T

    start = np.zeros((fold_count * class_count, len(penalties)))
    max_steps = int(np.clip(_LOGISTIC_STEP_BUDGET // indicators.size, *_LOGISTIC_STEP_LIMITS))
    coefficients = minimize_lbfgs(compute_loss, start, max_steps) @ whitener
    mean_coefficients = coefficients.reshape(fold_count, class_count, -1).mean(axis=0)
    return mean_coefficients[:, :-1], mean_coefficients[:, -1], compute_probabilities(coefficients).transpose(0, 2, 1)
