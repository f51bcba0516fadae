"""Calibration on out-of-sample predictions: of class probabilities, and of prediction intervals."""

import math
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.predict.additive import compute_softmax

# All values in this module are empirical.
_SMOOTHING_CANDIDATES = (0.001, 0.005, 0.025, 0.1, 0.4)  # the total that is added to a row's vote fractions
_POWER_RANGE = (0.05, 20)
_NEWTON_STEPS = 6
_POWER_PRIOR_WEIGHT = 1.0  # of a quadratic penalty around 1, which bounds the power where no prediction is wrong
# In mean absolute residuals. A floor keeps neighbors that agree from giving a width of 0.
_SPREAD_FLOOR_CANDIDATES = (0.1, 0.3, 1, 3, 10)


class ProbabilityCalibration(NamedTuple):
    """Probabilities are proportional to `(fraction + smoothing / class count) ** power`, which keeps their order."""

    smoothing: float
    power: float

    def calibrate_fractions(self, fractions: Array) -> Array:
        return compute_softmax(self.power * np.log(fractions + self.smoothing / fractions.shape[1]))


def fit_probability_calibration(fractions: Array, labels: Array) -> ProbabilityCalibration:
    """Minimize the log loss of the out-of-sample vote `fractions` [row, class], whose true classes are `labels`."""
    losses = {}
    for smoothing in _SMOOTHING_CANDIDATES:
        logits = np.log(np.ascontiguousarray(fractions.T) + smoothing / fractions.shape[1])
        logits -= logits.max(axis=0)
        true_total = logits[labels, np.arange(len(labels))].sum()
        power = 1.0
        for _ in range(_NEWTON_STEPS):
            exponentials = np.exp(power * logits)
            totals = exponentials.sum(axis=0)
            penalty = _POWER_PRIOR_WEIGHT * (power - 1) ** 2 / 2
            losses[ProbabilityCalibration(smoothing, power)] = np.log(totals).sum() - power * true_total + penalty
            exponentials *= logits
            means = exponentials.sum(axis=0) / totals
            variances = (exponentials * logits).sum(axis=0) / totals - means**2
            slope = means.sum() - true_total + _POWER_PRIOR_WEIGHT * (power - 1)
            step = slope / (variances.sum() + _POWER_PRIOR_WEIGHT)
            power = float(np.clip(max(power - step, power / 2), *_POWER_RANGE))
    return min(losses, key=losses.__getitem__)


class IntervalCalibration(NamedTuple):
    """Normalized conformal prediction: a residual is measured in units of the neighbors' spread plus a floor."""

    spread_floor: float
    scores: Array  # the sorted, normalized residuals

    def compute_offsets(self, spreads: Array, coverage: float) -> tuple[Array, Array]:
        """Return what to add to each prediction for the ends of an interval that misses equally often on each side."""
        score_count = len(self.scores)
        tail_count = math.floor((score_count + 1) * (1 - coverage) / 2 + 1e-9)  # 1 - 0.9 is rounded below 0.1
        if tail_count < 1:
            raise ValueError(
                f"interval={coverage:g} (--interval) needs at least {math.ceil(2 / (1 - coverage) - 1 - 1e-9):,} "
                f"evaluated rows, but the model has {score_count:,}."
            )
        units = spreads + self.spread_floor
        return min(self.scores[tail_count - 1], 0) * units, max(self.scores[-tail_count], 0) * units


def fit_interval_calibration(residuals: Array, spreads: Array) -> IntervalCalibration:
    """Calibrate on the out-of-sample `residuals`, which are targets minus predictions."""
    errors = abs(residuals)
    if not errors.any():
        return IntervalCalibration(1.0, errors)

    def compute_laplace_loss(spread_floor: float) -> float:
        units = spreads + spread_floor
        return float(np.log(units).mean() + np.log((errors / units).mean()))

    spread_floor = min((factor * float(errors.mean()) for factor in _SPREAD_FLOOR_CANDIDATES), key=compute_laplace_loss)
    return IntervalCalibration(spread_floor, np.sort(residuals / (spreads + spread_floor)))
