"""Per-column scaling, which gives each column a comparable contribution to the distance."""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.table.columns import Column
from nearkin.table.compression import Compression, fit_compression
from nearkin.table.coordinates import MAX_DEGREES, convert_to_angles, convert_to_local_points, convert_to_unit_vectors
from nearkin.table.options import EncoderOptions

_HAMMING_FILL_VALUE = -1e101  # beyond MAX_MAGNITUDE, so it equals no value of a table
_SCALE_BY_METRIC = {"gower": "range", "jaccard": "none"}  # these metrics override the `scale` option
_MIN_RELATIVE_DEVIATION = 1e-14  # a smaller standard deviation, relative to the mean, is rounding error
_MIN_UNIT = 1e-200  # MAX_MAGNITUDE divided by this is still finite
_MAX_SAMPLE_SIZE = 20_000  # values from which the shape of a column is judged
_MIN_MODE_FRACTION = 0.9  # one value in this fraction of the rows makes the others a rare event; empirical
_MIN_RARE_EVENT_ROWS = 20
_MIN_RARE_EVENT_UNIT = 1e-100
_RARE_EVENT_FENCE = 2  # in typical deviations from the frequent value; empirical


@dataclass
class Scaling:
    """The mapping of one column to features.

    A number becomes `(value - origin) * weight / unit`. A category is one-hot encoded, with `weight / unit` for 1.
    `compression` applies to the value first. Coordinates have an `axis`, and the index of the used column that has
    the other axis.
    """

    origin: float = 0.0
    unit: float = 1.0
    fill_value: float | None = 0.0  # replaces a missing number before scaling; None keeps NaN
    missing_indicator: float = 0.0  # the value of the missing indicator feature before weighting; 0 for no such feature
    weight: float = 1.0
    compression: Compression = Compression()  # noqa: RUF009 (it is immutable)
    axis: str | None = None
    partner_index: int | None = None


def fit_scaling(column: Column, values: np.ndarray, options: EncoderOptions, column_count: int) -> Scaling:
    """Compute the scaling of `column`, one of `column_count` used columns, from its `values`."""
    if options.metric == "haversine":
        return create_radian_scaling()
    if column.is_multivalued:
        return _fit_vector_scaling(column, values, options.scale == "none" or column_count == 1)
    if options.metric == "hamming":
        return Scaling(0.0, 1.0, _HAMMING_FILL_VALUE)
    is_missing = column.find_missing(values)
    has_missing = bool(is_missing.any())
    if column.kind == "category" and not column.is_ordered:
        scaling = Scaling(unit=_get_one_hot_unit(options.metric, column_count))
        if has_missing or not column.level_keys:  # every column needs at least one feature
            scaling.missing_indicator = 1 / scaling.unit
        return scaling
    present_values = values[~is_missing] if has_missing else values
    if column.is_automatic and not column.is_ordered and len(present_values):
        return _fit_automatic_scaling(column, present_values, has_missing)
    scale = _SCALE_BY_METRIC.get(options.metric, options.scale)
    return fit_numeric_scaling(present_values, has_missing, scale, column_count if options.metric == "gower" else 1)


def create_radian_scaling() -> Scaling:
    return Scaling(unit=180 / math.pi)  # degrees per radian


def fit_coordinate_scalings(latitudes: np.ndarray, longitudes: np.ndarray) -> tuple[Scaling, Scaling] | None:
    """Scale a position to the variance of two standardized columns. Return None unless the values are degrees."""
    is_present = ~(np.isnan(latitudes) | np.isnan(longitudes))
    degrees = (latitudes[is_present], longitudes[is_present])
    is_valid = [
        not (abs(array) > limit).any()
        for array, limit in zip((latitudes, longitudes), MAX_DEGREES.values(), strict=True)
    ]
    if not is_present.any() or not all(is_valid):
        return None
    mean_vector = convert_to_unit_vectors(*np.radians(degrees)).mean(axis=0, keepdims=True)
    latitude, longitude = np.degrees(convert_to_angles(mean_vector))[0].tolist()
    deviation = math.sqrt(convert_to_local_points(*degrees, (latitude, longitude)).var(axis=0).sum() / 2)
    unit = deviation if deviation > _MIN_RELATIVE_DEVIATION else 1.0
    return (
        Scaling(latitude, unit, latitude, float(np.isnan(latitudes).any()), axis="latitude"),
        Scaling(longitude, unit, longitude, float(np.isnan(longitudes).any()), axis="longitude"),
    )


def _fit_vector_scaling(column: Column, values: np.ndarray, keeps_unit: bool) -> Scaling:
    """Put cells without a common option or trigram at a distance of about 1. A vector gets a total variance of 1."""
    if column.kind == "text":
        return Scaling(unit=math.sqrt(2))
    if column.kind == "choices":
        return Scaling(unit=math.sqrt(2 * max(1, values.sum() / len(values))))
    sample = _draw_sample(values)
    sample = sample[~column.find_missing(sample)]
    deviation = 0.0 if keeps_unit or not len(sample) else math.sqrt(sample.var(axis=0).sum())
    return Scaling(unit=deviation if deviation > _MIN_UNIT else 1.0)


def _draw_sample(values: np.ndarray) -> np.ndarray:
    if len(values) <= _MAX_SAMPLE_SIZE:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=_MAX_SAMPLE_SIZE)]


def _fit_automatic_scaling(column: Column, values: np.ndarray, has_missing: bool) -> Scaling:
    """Choose the scaling of a column of numbers or dates from its non-missing `values`, and note the choice."""
    sample = np.sort(_draw_sample(values))
    low, high = float(values.min()), float(values.max())
    if low == 0 and high == 1 and np.isin(sample, (0, 1)).all():
        column.notes.append("0 and 1 count as two categories")
        return Scaling(0.0, 1.0, float(values.mean()), float(values.std()) if has_missing else 0.0)
    median = float(sample[len(sample) // 2])
    if len(sample) >= _MIN_RARE_EVENT_ROWS and low < high and np.mean(sample == median) >= _MIN_MODE_FRACTION:
        # In standard deviations, the rarer the other values were, the farther they would be.
        unit = max(float(np.median(abs(values[values != median] - median))), _MIN_RARE_EVENT_UNIT)
        column.notes.append("nearly all rows have one value, and a typical other value counts as another category")
        fences = (median - _RARE_EVENT_FENCE * unit, median + _RARE_EVENT_FENCE * unit)
        compression = Compression(fences=fences if low < fences[0] or high > fences[1] else None)
        return Scaling(median, unit, median, float(has_missing), compression=compression)

    compression = fit_compression(sample, low, high, allows_logarithm=column.kind == "number")
    values = compression.compress_values(values)
    if compression.log_unit is not None:
        column.notes.append("values are skewed, and are compared on a logarithmic scale")
    if compression.fences is not None:
        column.notes.append("a few extreme values are pulled in, and do not set the scale")
        values = values.clip(*compression.fences)
    scaling = fit_numeric_scaling(values, has_missing, "standard")
    scaling.compression = compression
    scaling.fill_value = float(compression.expand_values(np.array(scaling.origin)))
    return scaling


def _get_one_hot_unit(metric: str, column_count: int) -> float:
    """Return the unit that puts two levels at distance 1, or at `1 / column_count` for Gower's mean over columns."""
    if metric == "gower":
        return 2.0 * column_count
    return 2.0 if metric == "manhattan" else math.sqrt(2)


def fit_numeric_scaling(values: np.ndarray, has_missing: bool, scale: str, range_factor: int = 1) -> Scaling:
    """Compute the scaling of a column of numbers or dates from its non-missing `values`."""
    if not len(values):
        return Scaling()
    mean = float(values.mean())
    deviation = float(values.std())
    fill_value = mean
    match scale:
        case "standard" | "auto":
            origin = mean
            unit = deviation
        case "range":
            origin = float(values.min())
            unit = float(np.ptp(values)) * range_factor
        case "robust":
            lower_quartile, median, upper_quartile = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
            origin = fill_value = median
            unit = (upper_quartile - lower_quartile) or deviation
        case _:
            origin = 0.0
            unit = 1.0
    has_spread = deviation > _MIN_RELATIVE_DEVIATION * abs(mean) and unit > _MIN_UNIT
    if not has_spread:
        unit = 1.0
    # The true value differs from `fill_value` by about one standard deviation, which the indicator adds back.
    missing_indicator = (deviation / unit or 1.0) if has_missing else 0.0
    return Scaling(origin, unit, fill_value, missing_indicator)
