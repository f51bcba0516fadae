"""Conversion of the dtypes that other libraries store to plain ones, and of any dtype to text."""

import json
import uuid
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from nearkin.float_limits import MAX_CONTIGUOUS_INTEGER
from nearkin.table.names import clear_name

_UUID_BYTES = 16
_MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAY_NAMES = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_MONTHS_BY_FREQUENCY = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_NUMPY_UNIT_BY_FREQUENCY = {"h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s", "ms": "ms", "us": "us"}


def unwrap_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace Arrow extension columns, such as JSON, by their storage, and pandas' periods by their start."""
    if not any(isinstance(dtype, pl.BaseExtension) for dtype in frame.dtypes):
        return frame
    return pl.DataFrame([_unwrap_extension(clear_name(column)).alias(column.name) for column in frame])


def has_large_integers(integers: pl.Series) -> bool:
    """Return whether float64 may round any of `integers`."""
    return (clear_name(integers).cast(pl.Float64).abs() >= MAX_CONTIGUOUS_INTEGER).any()


def has_text_form_only(dtype: Any) -> bool:
    """Return whether neither CSV nor JSON has a cell type for `dtype`, so that `convert_to_text` must write it."""
    return dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object)


def convert_to_text(values: pl.Series) -> pl.Series:
    """Return `values` as text that keeps them apart: JSON if they are nested, and h:mm:ss for durations."""
    name = values.name
    values = clear_name(values)
    if values.dtype == pl.Duration:
        return _format_durations(values).alias(name)
    if values.dtype == pl.Binary:
        return pl.Series(name, _format_binary_cells(values.to_list()), pl.String)
    if has_text_form_only(values.dtype):
        return pl.Series(name, [None if cell is None else format_json(cell) for cell in values.to_list()], pl.String)
    if values.dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f").alias(name)
    return values.cast(pl.String).alias(name)


def format_json(value: Any) -> str:
    """Return `value` as JSON, in which bytes are hexadecimal and other unsupported values are strings."""
    return json.dumps(value, ensure_ascii=False, default=lambda item: item.hex() if type(item) is bytes else str(item))


def format_timedelta(duration: timedelta) -> str:
    return _format_ticks(duration // timedelta(microseconds=1), 6)


def _format_durations(values: pl.Series) -> pl.Series:
    digit_count = {"ms": 3, "us": 6, "ns": 9}[values.dtype.time_unit]  # type: ignore[attr-defined]
    cells = [None if ticks is None else _format_ticks(ticks, digit_count) for ticks in values.to_physical()]
    return pl.Series(cells, dtype=pl.String)


def _format_ticks(ticks: int, digit_count: int) -> str:
    """Format a duration of `ticks` times 10 ** -`digit_count` seconds."""
    seconds, fraction = divmod(abs(ticks), 10**digit_count)
    fraction_text = f".{fraction:0{digit_count}}".rstrip("0") if fraction else ""
    return f"{'-' if ticks < 0 else ''}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction_text}"


def _format_binary_cells(cells: list[bytes | None]) -> list[str | None]:
    """Format all `cells` alike: as UTF-8 text, as UUIDs, or in hexadecimal."""
    try:
        texts = [None if cell is None else cell.decode() for cell in cells]
        if all("".join(text.split()).isprintable() for text in texts if text):
            return texts
    except UnicodeDecodeError:
        pass
    if all(cell is None or len(cell) == _UUID_BYTES for cell in cells):
        return [None if cell is None else str(uuid.UUID(bytes=cell)) for cell in cells]
    return [None if cell is None else cell.hex() for cell in cells]


def _unwrap_extension(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if not isinstance(dtype, pl.BaseExtension):
        return values
    storage = values.ext.storage()
    if dtype.ext_name() != "pandas.period":
        return storage
    starts = _convert_periods(storage.fill_null(0).to_numpy(), json.loads(dtype.ext_metadata() or "{}").get("freq", ""))
    return storage if starts is None else pl.Series(starts).set(storage.is_null(), None)


def _convert_periods(ordinals: np.ndarray, frequency: str) -> np.ndarray | None:
    """Return the start of each period, or None for an unknown `frequency`. Its suffix names where a period ends."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in _MONTHS_BY_FREQUENCY:
        fiscal_offset = _MONTH_NAMES.index(anchor or "DEC") - 11
        return (ordinals * _MONTHS_BY_FREQUENCY[unit] + fiscal_offset).astype("M8[M]").astype("M8[D]")
    if unit == "W":  # week 1 that ends on a Sunday starts 3 days before the epoch
        return (7 * ordinals - 10 + (_WEEKDAY_NAMES.index(anchor or "SUN") + 1) % 7).astype("M8[D]")
    if unit == "D":
        return ordinals.astype("M8[D]")
    if unit in _NUMPY_UNIT_BY_FREQUENCY:
        return ordinals.astype(f"M8[{_NUMPY_UNIT_BY_FREQUENCY[unit]}]").astype("M8[us]")
    return None
