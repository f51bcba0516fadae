"""The projection and the tooltips of a table's rows."""

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.report.projection import Projection, fit_projection
from nearkin.sections import format_value
from nearkin.table.columns import IDENTIFIER_KINDS
from nearkin.table.coordinates import MAX_DEGREES
from nearkin.table.encoder import Encoder

_DAYS_PER_YEAR = 365.2425
_EPOCH_YEAR = 1970  # dates are encoded as days since its start

_MAX_TOOLTIP_UNUSED_COLUMNS = 2
_MAX_TOOLTIP_USED_COLUMNS = 3
_MAX_TOOLTIP_NAME_LENGTH = 24
_MAX_TOOLTIP_VALUE_LENGTH = 40


def fit_table_projection(encoder: Encoder, points: Array) -> Projection:
    """Map encoded rows to two dimensions.

    One or two columns of numbers or dates are their own axes, with dates in years. Other tables are projected on
    their principal components.
    """
    columns = encoder.used_columns
    if len(columns) > 2 or any(column.kind not in ("number", "date") for column in columns):
        return fit_projection(points, None)
    is_date = np.array([column.kind == "date" for column in columns])
    # It takes the columns' values, of which dates are in days.
    projection = fit_projection(
        points,
        [column.name for column in columns],
        np.where(is_date, _EPOCH_YEAR, 0),
        np.where(is_date, 1 / _DAYS_PER_YEAR, 1),
    )
    starts_with_latitude = encoder.list_axes()[0] == "latitude"
    axis_order = slice(None, None, -1 if starts_with_latitude else 1)  # latitude belongs on the vertical axis
    limits = np.array([MAX_DEGREES.get(axis or "", np.inf) for axis in encoder.list_axes()])

    def transform_points(encoded_rows: Array) -> Array:
        values = np.column_stack([encoder.decode_numbers(encoded_rows, index) for index in range(len(columns))])
        return projection.transform(values)[:, axis_order]

    def invert_coordinates(coordinates: Array) -> Array:
        assert projection.inverse_transform is not None
        values = projection.inverse_transform(coordinates[:, axis_order]).clip(-limits, limits)
        return encoder.encode_values(list(values.T))

    x_title, y_title = [projection.x_title, projection.y_title][axis_order]
    inverse = None if projection.inverse_transform is None else invert_coordinates
    return Projection(x_title or "", y_title, transform_points, inverse)


def build_tooltips(encoder: Encoder, frame: pl.DataFrame | None, indices: Array) -> list[str]:
    """For each of the rows `indices` of `frame`, return its index, its identifiers and its first few used values."""
    if frame is None:
        return [f"row {index}" for index in indices]
    identifier_names = [column.name for column in encoder.columns if column.kind in IDENTIFIER_KINDS]
    other_names = [column.name for column in encoder.columns if column.kind == "no coordinate"]
    unused_names = [*identifier_names, *other_names][:_MAX_TOOLTIP_UNUSED_COLUMNS]
    used_names = [column.name for column in encoder.used_columns[:_MAX_TOOLTIP_USED_COLUMNS]]
    names = [name for name in (*unused_names, *used_names) if name in frame]
    rows = frame.select(frame[name] for name in names)[indices].rows() if names else [()] * len(indices)
    tooltips = []
    for index, row in zip(indices, rows, strict=True):
        lines = [f"row {index}"]
        for name, value in zip(names, row, strict=True):
            lines.append(f"{name[:_MAX_TOOLTIP_NAME_LENGTH]}: {format_value(value)[:_MAX_TOOLTIP_VALUE_LENGTH]}")
        tooltips.append("\n".join(lines))
    return tooltips
