"""Choosing the scalar quantizer for a set of rows, at each precision of the distance tile."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array, round_up
from nearkin.engine.data.packing import MAX_NARROW_COLUMNS
from nearkin.engine.runtime.costs import COLUMNS_PER_WORD
from nearkin.kernels.jit.processor import PROCESSOR
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.simd.packing import ScalarQuantizer, measure_ranges


class _PrecisionSpec(NamedTuple):
    # Both arrays are empty: their dtypes select the kernels' code.
    word_prototype: Array
    score_prototype: Array
    range_margin: float = 1.0  # widens the sample's range, for the rows outside the sample (empirical)


_PRECISION_SPECS = {
    "bits": _PrecisionSpec(np.empty(0, np.uint32), np.empty(0, np.int32)),
    "int8": _PrecisionSpec(np.empty(0, np.int8), np.empty(0, np.int32), 1.08),
    "int16": _PrecisionSpec(np.empty(0, np.int16), np.empty(0, np.int32), 1.3),
    "float32": _PrecisionSpec(np.empty(0, np.float32), np.empty(0, np.float32)),
    "float64": _PrecisionSpec(np.empty(0, np.float64), np.empty(0, np.float64)),
}
_MAX_INTEGER_COLUMNS = 32_768  # with more, the tile's int32 scores could overflow
_MAX_DOT_PRODUCT = 2**30  # of two integer rows, so that a score fits in int32
_MIN_KMEANS_INT8_WIDTH = 128  # empirical
_ORIGIN_ALIGNMENT = 64  # elements, so that the origin can be read in whole vectors

# The ball of `_refine_by_ball`.
_MAX_CODE_NORM = 2**15 - 1  # half the squared distance of two such rows fits in int32
_MAX_BALL_RADIUS = 1e100  # within this factor of 1, the squares of a row near the surface cannot underflow
_MIN_BALL_SAMPLE_SIZE = 16
_TAIL_MARGIN = 1.5  # the radius exceeds the sample's by this multiple of its excess over the median (empirical)
_MIN_RADIUS_MARGIN = 1.05

_MIN_SAMPLE_SIZE = 256
_MAX_SAMPLE_SIZE = 1024
_ROWS_PER_SAMPLE = 64  # beyond the minimum, one row in this many is sampled
# Fractional multiples of the golden ratio: a low-discrepancy sequence that aliases with no period of the data.
_SAMPLE_POSITIONS = np.arange(_MAX_SAMPLE_SIZE) * 0.6180339887498949 % 1
_MAX_SHARED_RANGE_RATIO = 1.1  # of the range of all columns together to the widest column's (empirical)

# These two keep a scale finite for a subnormal range.
_MIN_RANGE = 1e-280
_MIN_RANGE_EXPONENT = -900
_MAX_TERM_EXPONENT = 960  # a float64 term of a norm stays below 2**960, so that sums of terms do not overflow


def list_precisions(metric: Metric, column_count: int) -> list[str]:
    """Return the precisions of `metric` that this processor supports at `column_count`, coarsest first."""
    fits_int32 = metric.get_embedded_width(column_count) <= _MAX_INTEGER_COLUMNS
    is_supported = {"int8": fits_int32 and PROCESSOR.int8_half_range > 0, "int16": fits_int32}
    return [precision for precision in metric.screen_precisions if is_supported.get(precision, True)]


def _sample_rows(data: Array) -> Array:
    """Return a deterministic sample of the rows of `data`."""
    row_count = len(data)
    sample_size = min(row_count, _MIN_SAMPLE_SIZE + row_count // _ROWS_PER_SAMPLE, _MAX_SAMPLE_SIZE)
    if sample_size == row_count:
        return data
    return data[(_SAMPLE_POSITIONS[:sample_size] * row_count).astype(np.intp)]


class ValueRanges:
    """The bounding box of nearly all embedded rows of `data`, estimated from a sample unless `metric` has one.

    Attributes
    ----------
    max_range : float
        The longest side of the box.
    is_integer : bool
        Whether all sampled values are integers.
    fits_int8 : bool
        Whether they are integers in a range that the int8 codes store losslessly.
    is_binary : bool
        Whether they are zeros and ones.
    """

    def __init__(self, metric: Metric, data: Array) -> None:
        self._metric = metric
        self._column_count = data.shape[1]
        self._width = metric.get_embedded_width(self._column_count)
        box = metric.get_embedded_box(self._column_count)
        if box is None:
            lower_bounds, negated_upper_bounds = np.empty((2, self._width))
            sample = as_kernel_array(_sample_rows(data))
            self.is_integer = measure_ranges(metric, sample, lower_bounds, negated_upper_bounds)
        else:
            lower_bounds, negated_upper_bounds = box[0], -box[1]
            self.is_integer = False
        max_column_range = -float((lower_bounds + negated_upper_bounds).min())
        min_value = float(lower_bounds.min())
        max_value = -float(negated_upper_bounds.min())
        # Columns that share a range in the sample, as pixels do, are assumed to share it in all rows.
        if max_value - min_value <= _MAX_SHARED_RANGE_RATIO * max_column_range:
            self._midpoints = np.full(self._width, (min_value + max_value) / 2)
            self.max_range = max_value - min_value
        else:
            self._midpoints = (lower_bounds - negated_upper_bounds) / 2
            self.max_range = max_column_range
        self.fits_int8 = self.is_integer and self.max_range < 2 * PROCESSOR.int8_half_range
        self.is_binary = self.is_integer and min_value >= 0 and max_value <= 1

    def create_quantizer(self, precision: str) -> ScalarQuantizer:
        """Return the quantizer that maps the box into the range of `precision`.

        docs/exactness.md derives the error bounds.
        """
        spec = _PRECISION_SPECS[precision]
        width = self._width
        columns_per_word = COLUMNS_PER_WORD[precision]
        word_count = -(-width // columns_per_word)
        if precision == "int8":
            word_count = round_up(word_count, PROCESSOR.int8_words_per_step)
        stride = word_count if precision == "bits" else word_count * columns_per_word
        origin = np.zeros(round_up(width, _ORIGIN_ALIGNMENT))
        relative_error = (self._column_count + 1024) * 2.0**-50  # of a distance that is summed in float64
        underflow_error = 0.0
        # Scaling by a power of two does not round.
        power_of_two_scale = 2.0 ** -max(math.frexp(self.max_range)[1], _MIN_RANGE_EXPONENT)

        if precision in ("int8", "int16"):
            max_half_range = PROCESSOR.int8_half_range if precision == "int8" else 2**15
            half_range = min(max_half_range, math.isqrt(_MAX_DOT_PRODUCT // stride) - 1)
            covered_range = spec.range_margin * max(self.max_range, _MIN_RANGE) if self.max_range else 1
            scale = (2 * half_range - 1) / covered_range
            origin[:width] = self._midpoints
            if self.is_integer and self.max_range < 2 * half_range:  # an integer origin and scale are lossless
                origin = np.ceil(origin)
                scale = max(1, math.floor(scale))
        elif precision == "float32":
            half_range = 2**40  # sums of squares stay below float32's maximum of 2**128
            scale = power_of_two_scale
            origin[:width] = self._midpoints
            relative_error = (width + 8) * 2.0**-23
            underflow_error = (width + 1) * 2.0**-60
        elif self._metric.p == 0:  # the metric counts unequal columns, so values are only compared
            half_range = 2**1000
            scale = 1
        else:
            half_range = 2 ** int(_MAX_TERM_EXPONENT / max(2, min(self._metric.p, _MAX_TERM_EXPONENT)))
            scale = power_of_two_scale
            underflow_error = self._metric.to_norm(width * 2.0**-1000)

        return ScalarQuantizer(
            origin,
            float(scale),
            float(half_range),
            spec.word_prototype,
            spec.score_prototype,
            stride,
            relative_error,
            float(underflow_error),
        )


def _refine_by_ball(quantizer: ScalarQuantizer, data: Array, is_integer: bool) -> ScalarQuantizer:
    """Return an int16 quantizer for a ball around nearly all rows, if its steps are finer than those of `quantizer`.

    Scores must fit in int32, which limits the diagonal of a box. Wide rows are far from the corners of theirs.
    """
    sample = _sample_rows(data)[:_MIN_SAMPLE_SIZE].astype(np.float64)
    if len(sample) <= _MIN_BALL_SAMPLE_SIZE:
        return quantizer
    sample -= (center := sample.mean(axis=0))
    sample = np.delete(sample, np.einsum("ij,ij->i", sample, sample).argmax(), axis=0)  # it may be an outlier
    shift = sample.mean(axis=0)
    sample -= shift
    norms = np.sort(np.sqrt(np.einsum("ij,ij->i", sample, sample)))
    radius = norms[-1] + _TAIL_MARGIN * (norms[-1] - norms[len(norms) // 2])
    if not 1 / _MAX_BALL_RADIUS < radius < _MAX_BALL_RADIUS:
        return quantizer
    origin = np.zeros_like(quantizer.origin)
    origin[: data.shape[1]] = center + shift
    max_norm = _MAX_CODE_NORM - math.sqrt(quantizer.stride)  # leaves room for rounding
    scale = max_norm / (_MIN_RADIUS_MARGIN * radius)
    if is_integer and scale >= 1:  # an integer origin and scale are lossless
        origin = np.rint(origin)
        scale = math.floor(scale)
    if scale <= quantizer.scale:
        return quantizer
    return quantizer._replace(origin=origin, scale=float(scale), half_range=_MAX_CODE_NORM + 1.0, max_norm=max_norm)


class QuantizerSequence:
    """The precisions for k-means on `data`, coarsest first.

    Batches of `data` share one sequence, so a precision that is removed from `precisions` is not tried again.
    """

    def __init__(self, metric: Metric, data: Array) -> None:
        self._metric = metric
        self._data = data

    @cached_property
    def _ranges(self) -> ValueRanges:
        return ValueRanges(self._metric, self._data)

    @cached_property
    def precisions(self) -> list[str]:
        """The remaining precisions. The first is in use."""
        column_count = self._data.shape[1]
        # Use int8 only for data that it stores losslessly. Otherwise the quantization error makes the bounds
        # overlap, and too many rows need exact reranking.
        allows_int8 = self._ranges.fits_int8 and self._metric.get_embedded_width(column_count) >= _MIN_KMEANS_INT8_WIDTH
        precisions = list_precisions(self._metric, column_count)
        return [precision for precision in precisions if allows_int8 or precision != "int8"]

    def create_quantizer(self) -> ScalarQuantizer:
        """Return the quantizer of the first remaining precision."""
        return (
            self._int16_quantizer
            if self.precisions[0] == "int16"
            else self._ranges.create_quantizer(self.precisions[0])
        )

    @cached_property
    def _int16_quantizer(self) -> ScalarQuantizer:
        quantizer = self._ranges.create_quantizer("int16")
        if self._metric.has_identity_embedding() and self._data.shape[1] > MAX_NARROW_COLUMNS:
            return _refine_by_ball(quantizer, self._data, self._ranges.is_integer)
        return quantizer
