"""Monotone transforms that keep skewed and extreme values from dominating a column's scale."""

from typing import NamedTuple

import numpy as np

# All values in this module are empirical.
_MIN_ROWS = 20  # fewer values do not show the shape of a distribution
_TAIL_FRACTION = 0.02  # at each end; the values between the tails are the column's bulk
_FENCE_MARGIN = 0.5  # beyond the bulk, as a fraction of its range: about 4 standard deviations for normal values
_TAIL_UNIT_FRACTION = 1 / 8  # of the range between the fences: about one standard deviation
_MIN_SKEWNESS = 0.5
_MAX_REMAINING_SKEWNESS = 0.25
_LINEAR_QUANTILE = 0.05  # of the positive values; below it the transform is about linear
_LOG_UNIT_CANDIDATE_COUNT = 12
_MAX_QUANTILE_COUNT = 500  # on which the candidates are compared
_MIN_DISTINCT_VALUES = 8  # fewer are ratings or codes
_MIN_LOG_UNIT = 1e-100  # the largest value of a table, divided by this, is still finite
_MAX_EXPONENT = 300  # keeps the inverse finite for any feature value


class Compression(NamedTuple):
    """`asinh(value / log_unit)`, which is a logarithm that is defined at 0, then a logarithm beyond each fence.

    A step whose field is None is skipped.
    """

    log_unit: float | None = None
    fences: tuple[float, float] | None = None

    @property
    def is_identity(self) -> bool:
        return self.log_unit is None and self.fences is None

    def compress_values(self, values: np.ndarray) -> np.ndarray:
        if self.log_unit is not None:
            values = np.arcsinh(values / self.log_unit)
        if self.fences is not None:
            inner, excess, tail_unit = _split_at_fences(values, self.fences)
            values = inner + np.copysign(np.log1p(abs(excess)), excess) * tail_unit
        return values

    def expand_values(self, values: np.ndarray) -> np.ndarray:
        """Invert `compress_values`."""
        if self.fences is not None:
            inner, excess, tail_unit = _split_at_fences(values, self.fences)
            values = inner + np.copysign(np.expm1(np.minimum(abs(excess), _MAX_EXPONENT)), excess) * tail_unit
        if self.log_unit is not None:
            values = np.sinh(values.clip(-_MAX_EXPONENT, _MAX_EXPONENT)) * self.log_unit
        return values


def fit_compression(sample: np.ndarray, low: float, high: float, allows_logarithm: bool) -> Compression:
    """Choose the compression of a column whose range is `low` to `high`, from a sorted `sample` of its values."""
    if len(sample) < _MIN_ROWS:
        return Compression()
    tail_count = max(1, int(_TAIL_FRACTION * len(sample)))
    bulk = sample[tail_count:-tail_count]
    compression = Compression(_choose_log_unit(bulk) if allows_logarithm and bulk[0] >= 0 else None)
    low, bulk_low, bulk_high, high = compression.compress_values(np.array([low, bulk[0], bulk[-1], high])).tolist()
    margin = _FENCE_MARGIN * (bulk_high - bulk_low)
    fences = (bulk_low - margin, bulk_high + margin)
    has_extremes = margin > _MIN_LOG_UNIT and (low < fences[0] or high > fences[1])
    return compression._replace(fences=fences) if has_extremes else compression


def _split_at_fences(values: np.ndarray, fences: tuple[float, float]) -> tuple[np.ndarray, np.ndarray, float]:
    """Return `values` clipped to `fences`, the remainders in units of the tail, and that unit."""
    tail_unit = _TAIL_UNIT_FRACTION * (fences[1] - fences[0])
    inner = values.clip(*fences)
    return inner, (values - inner) / tail_unit, tail_unit


def _choose_log_unit(bulk: np.ndarray) -> float | None:
    """If the sorted, non-negative `bulk` is skewed, return the smallest unit of a logarithm that removes the skew."""
    if np.count_nonzero(np.diff(bulk)) + 1 < _MIN_DISTINCT_VALUES:
        return None
    if _compute_skewness(bulk) < _MIN_SKEWNESS:
        return None
    positive = bulk[bulk > 0]
    min_unit = max(float(positive[int(_LINEAR_QUANTILE * len(positive))]) / 2, _MIN_LOG_UNIT)
    if bulk[-1] < 2 * 2 * min_unit:  # within a factor of 2, a logarithm is nearly linear
        return None
    # Too small a unit would stretch the values near 0 into a tail of their own.
    units = np.geomspace(min_unit, bulk[-1], _LOG_UNIT_CANDIDATE_COUNT)
    quantiles = bulk[np.linspace(0, len(bulk) - 1, min(len(bulk), _MAX_QUANTILE_COUNT)).astype(np.intp)]
    skewnesses = abs(_compute_skewness(np.arcsinh(quantiles / units[:, None])))
    return float(units[(skewnesses <= max(float(skewnesses.min()), _MAX_REMAINING_SKEWNESS)).argmax()])


def _compute_skewness(sorted_values: np.ndarray) -> np.ndarray:
    """Return the skewness along the last axis."""
    ranges = sorted_values[..., -1:] - sorted_values[..., :1]
    deviations = (sorted_values - sorted_values.mean(axis=-1, keepdims=True)) / ranges
    squares = deviations * deviations
    return (squares * deviations).mean(axis=-1) / squares.mean(axis=-1) ** 1.5
