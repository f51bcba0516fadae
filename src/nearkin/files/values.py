"""The column-type stage for formats whose cells have types of their own: workbooks and JSON.

A column gets a dtype only if that holds each of its values exactly. Otherwise it is text, as in a CSV file.
"""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import polars as pl

from nearkin.float_limits import MAX_CONTIGUOUS_INTEGER
from nearkin.table.dtypes import format_json, format_timedelta

_MAX_INT64 = 2**63 - 1


class _LongInteger:
    """Stands for the integers that Float64 may round."""


class _HugeInteger:
    """Stands for the integers beyond Int64."""


# The first dtype whose types include all those of a column is the column's.
_TYPES_BY_DTYPE: dict[Any, set[type]] = {
    pl.Null: set(),
    pl.Boolean: {bool},
    pl.Int64: {int, _LongInteger},
    pl.Float64: {int, float},
    pl.Date: {date},
    pl.Datetime: {date, datetime},
    pl.Time: {time},
    pl.Duration: {timedelta},
    pl.String: {str},
}


def list_value_types(values: Sequence[Any]) -> set[type]:
    """Return the types of `values`, other than that of None."""
    types = set(map(type, values)) - {type(None)}
    if int in types:
        magnitude = max(abs(value) for value in values if type(value) is int)
        if magnitude > MAX_CONTIGUOUS_INTEGER:
            types.add(_HugeInteger if magnitude > _MAX_INT64 else _LongInteger)
    return types


def find_dtype(types: set[type]) -> Any:
    """Return the dtype that holds values of all `types` exactly, or None if there is none."""
    return next((dtype for dtype, held_types in _TYPES_BY_DTYPE.items() if types <= held_types), None)


def create_column(name: str, values: Sequence[Any], dtype: Any) -> pl.Series:
    """Return `values` as a series of `dtype`, or as text if that is None."""
    if dtype is None:
        return pl.Series(name, [None if value is None else format_cell(value) for value in values], pl.String)
    if dtype == pl.Datetime:
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return pl.Series(name, values, dtype, strict=False)


def format_cell(value: Any) -> str:
    """Return `value` as the text that a CSV file would have, with all its digits."""
    match value:
        case None:
            return ""
        case bool() | list() | dict():
            return format_json(value)
        case timedelta():
            return format_timedelta(value)
        case _:
            return str(value)
