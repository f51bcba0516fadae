"""Sampling the rows to draw, and projecting them to two dimensions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.report.plot_data import PlotData, Records

MAX_POINTS = 3000  # empirical: limits the page's size and its time to draw
_MIN_POINTS_PER_GROUP = 25  # empirical: enough for a small group to be visible
_MAX_INT16_GROUPS = 2**14  # labels below this fit in int16, which NumPy sorts by radix sort

# Multiples of the golden ratio, modulo 1, cover [0, 1) evenly.
_JITTER_STEP = 0.618034
_JITTER_START = 0.8

# Subspace iteration; both values are empirical. Vectors beyond the two that are drawn speed up convergence.
_SUBSPACE_SIZE = 8
_SUBSPACE_ITERATIONS = 12

_COORDINATE_DIGITS = 4  # relative to an axis's range; finer than a pixel
_MIN_AXIS_RANGE = 1e-6  # replaces the range of a constant axis


class Projection(NamedTuple):
    """A map from rows to the coordinates of a chart."""

    x_title: str
    y_title: str | None
    transform: Callable[[Array], Array]  # rows to (x, y) coordinates
    inverse_transform: Callable[[Array], Array] | None = None  # its inverse, if it has one
    note: str = ""


def sample_plot_rows(labels: Array) -> Array:
    """Return shuffled row indices: a uniform sample of `MAX_POINTS`, plus a minimum number for each label."""
    shuffled_indices = np.random.default_rng(0).permutation(len(labels))
    if len(shuffled_indices) <= MAX_POINTS:
        return shuffled_indices
    shuffled_labels = labels[shuffled_indices]
    group_sizes = np.bincount(shuffled_labels - labels.min())
    group_starts = group_sizes.cumsum() - group_sizes
    sort_dtype = np.int16 if len(group_sizes) < _MAX_INT16_GROUPS else np.int64
    positions_by_group = np.argsort(shuffled_labels.astype(sort_dtype), kind="stable")
    min_count = min(_MIN_POINTS_PER_GROUP, MAX_POINTS // len(group_sizes))
    extra_positions = [
        positions_by_group[start : start + min(size, min_count)]
        for start, size in zip(group_starts, group_sizes, strict=True)
    ]
    return shuffled_indices[np.union1d(np.arange(MAX_POINTS), np.concatenate(extra_positions))]


def fit_projection(points: Array, names: Sequence[str] | None, origins: Any = 0.0, units: Any = 1.0) -> Projection:
    """Return axes in the original units for one or two named columns, and the principal components otherwise.

    `points` holds `(value - origins) / units`.
    """
    if names is None or len(names) > 2:
        return _fit_principal_components(points)

    def unscale_rows(data: Array) -> Array:
        return data * units + origins

    def scale_coordinates(coordinates: Array) -> Array:
        return (coordinates - origins) / units

    def add_jitter(data: Array) -> Array:
        jitter = np.arange(_JITTER_START, len(data)) * _JITTER_STEP % 1
        return np.c_[unscale_rows(data[:, :1]), jitter]

    if len(names) == 1:
        return Projection(names[0], None, add_jitter)
    return Projection(names[0], names[1], unscale_rows, scale_coordinates)


def _fit_principal_components(points: Array) -> Projection:
    """Find the first two principal components by subspace iteration, whose cost is linear in the column count."""
    mean = points.mean(axis=0)
    centered = points - mean
    basis = np.random.default_rng(0).normal(size=(points.shape[1], _SUBSPACE_SIZE))
    for _ in range(_SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(centered.T @ (centered @ basis))[0]
    _, singular_values, rotation = np.linalg.svd(centered @ basis, full_matrices=False)

    # Data with one column has one component, so append a zero component.
    components = np.pad(basis @ rotation.T, ((0, 0), (0, 1)))[:, :2]
    total_variance = np.square(centered).sum() or 1
    variance_ratios = np.append(singular_values**2, 0)[:2] / total_variance

    x_title, y_title = (f"Main direction {number} ({ratio:.0%})" for number, ratio in enumerate(variance_ratios, 1))
    percentage = int(100 * variance_ratios.sum() + 1e-6)  # rounds down, but not 100% less a rounding error
    note = f"A flat projection that keeps {percentage}% of the spread, so groups that overlap here may lie apart."
    return Projection(x_title, y_title, lambda data: (data - mean) @ components, note=note)


def build_point_records(coordinates: Array, **fields: Sequence[Any]) -> Records:
    """Return a record for each point, with `x`, `y` and `fields`. Coordinates are rounded to keep the page small."""
    rounded_axes = []
    for axis in coordinates.T:
        decimals = int(_COORDINATE_DIGITS - np.log10(np.ptp(axis) or _MIN_AXIS_RANGE)) + 1
        rounded_axes.append([round(value, decimals) for value in axis.tolist()])
    keys = ("x", "y", *fields)
    return [dict(zip(keys, values, strict=True)) for values in zip(*rounded_axes, *fields.values(), strict=True)]


def build_plot_data(
    projection: Projection, points: Array, row_count: int, tooltips: Sequence[str], **fields: Sequence[Any]
) -> PlotData:
    """Return the scatter plot of `points`, a sample of `row_count` rows. `fields` has their `group` or `value`."""
    notes = []
    if projection.note:
        notes.append(projection.note)
    if len(points) < row_count:
        qualifier = ", with extra rows from small groups" if "group" in fields else ""
        notes.append(f"A sample of {len(points):,} of the {row_count:,} rows{qualifier}.")
    records = build_point_records(projection.transform(points), tip=tooltips, **fields)
    return PlotData(projection.x_title, projection.y_title, notes, records)


def build_score_curves(k_scores: Records, titles: dict[str, str]) -> dict[str, Records]:
    """Return the finite scores by k for each score name in `titles`, or nothing if only one k was tried."""
    if len(k_scores) <= 1:
        return {}
    return {
        title: [
            {"k": record["k"], "score": record[name]}
            for record in k_scores
            if record[name] is not None and np.isfinite(record[name])
        ]
        for name, title in titles.items()
    }
