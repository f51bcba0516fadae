"""Conversion of dates and times to days since 1970-01-01 UTC.

`DATE_PATTERN` splits a cell into a calendar date and a time of day. Each distinct date and time is normalized to one
spelling, and parsed by polars with a list of explicit formats.
"""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.patterns import DATE_PATTERN
from nearkin.table.centuries import choose_max_year, expand_year, is_birth_name
from nearkin.table.durations import SECONDS_PER_DAY
from nearkin.table.errors import raise_first_invalid
from nearkin.table.threads import map_unique_cells

_EPOCH = datetime(1970, 1, 1)
_MONTHS_PER_YEAR = 12
_MAX_DAY_OF_MONTH = 31
# Displayed dates are clipped to just inside the years 1 to 9999, the range of `datetime`.
_MIN_DISPLAY_DAYS = -719_000
_MAX_DISPLAY_DAYS = 2_900_000

# Formats of normalized text. %B accepts full and abbreviated month names.
_UNAMBIGUOUS_DATE_FORMATS = ("%Y-%m-%d", "%d-%B-%Y", "%B-%d-%Y", "%Y-%B-%d")
_DATE_FORMAT_BY_ORDER = {"dmy": "%d-%m-%Y", "mdy": "%m-%d-%Y"}
_TIME_FORMATS = ("%F %H:%M:%S%z", "%F %H:%M%z", "%F %I:%M:%S%p%z", "%F %I:%M%p%z")

_DAY_AND_MONTH_PATTERN = r"^([0-9]{1,2})([-/.])([0-9]{1,2})\b"
_SHORT_DATE_PATTERN = r"^[0-9]{2}[-/.][0-9]{1,2}[-/.][0-9]{1,2}$"
_FRACTION_PATTERN = r"(\.\d+)"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_IGNORED_WORDS = frozenset((*_WEEKDAYS, "st", "nd", "rd", "th"))


class ParsedDates(NamedTuple):
    days: pl.Series  # since the epoch
    order: str | None  # of day and month; None if no cell depends on it
    has_short_years: bool


def convert_to_days(values: pl.Series) -> pl.Series:
    """Convert a temporal series to days: since the epoch for dates, since midnight for times."""
    if values.dtype == pl.Time:
        nanoseconds = values.cast(pl.Int64)
        return nanoseconds / (SECONDS_PER_DAY * 1e9)
    microseconds = values.dt.total_microseconds() if values.dtype == pl.Duration else values.dt.epoch("us")
    return microseconds / (SECONDS_PER_DAY * 1e6)


def format_date(days: float) -> str:
    """Return the ISO date that is `days` after the epoch."""
    clipped_days = min(max(days, _MIN_DISPLAY_DAYS), _MAX_DISPLAY_DAYS)
    return (_EPOCH + timedelta(days=clipped_days)).date().isoformat()


def get_year(days: float) -> int:
    return int(format_date(days)[:4])


def parse_dates(
    text: pl.Series,
    requested_order: str | None,
    default_order: str | None,
    column_name: str = "",
    max_year: int | None = None,
) -> ParsedDates:
    """Parse the stripped cells `text`.

    An order is "dmy" or "mdy". `requested_order` overrides what the cells imply, and `default_order` applies if they
    imply nothing. Two-digit years end at `max_year`, which by default follows from the cells and `column_name`.
    """
    date_text, time_text = text.str.extract_groups(DATE_PATTERN).struct.unnest()
    order = _resolve_order(text, date_text, requested_order, default_order)
    short_years = _list_short_years(date_text)
    max_year = max_year or choose_max_year(column_name, short_years)
    whole_days = map_unique_cells(partial(_parse_calendar_dates, order, max_year), date_text)
    if short_years and is_birth_name(column_name):  # a day later in the current year is in the future too
        earlier_days = map_unique_cells(partial(_parse_calendar_dates, order, max_year - 1), date_text)
        whole_days = earlier_days.zip_with(whole_days > (date.today() - _EPOCH.date()).days, whole_days)
    whole_time_text = time_text.str.replace(_FRACTION_PATTERN, "").fill_null("0:00")
    fractional_seconds = time_text.str.extract(_FRACTION_PATTERN).cast(pl.Float64).fill_null(0)
    days = whole_days + map_unique_cells(_parse_times, whole_time_text) + fractional_seconds / SECONDS_PER_DAY
    raise_first_invalid(
        text,
        days.is_null() & text.is_not_null(),
        "is not a date, but the rest of the column is. Correct it, or exclude the column with ignore (--ignore).",
    )
    return ParsedDates(days.alias(text.name), order, bool(short_years))


def _list_short_years(date_text: pl.Series) -> set[int]:
    cells = date_text.drop_nulls().unique()
    dates = map(_split_date, cells.filter(~cells.str.contains(r"\d{4}")))
    return {int(fields[_find_short_year(fields)]) for fields in dates}


def _resolve_order(
    text: pl.Series, date_text: pl.Series, requested_order: str | None, default_order: str | None
) -> str | None:
    """Return the order of day and month, or None if no cell depends on it. Raise CellError if a cell conflicts."""
    first_field, separator, second_field = date_text.str.extract_groups(_DAY_AND_MONTH_PATTERN).struct.unnest()
    first_field = first_field.cast(pl.Int32)
    second_field = second_field.cast(pl.Int32)
    is_year_first = (first_field > _MAX_DAY_OF_MONTH) & date_text.str.contains(_SHORT_DATE_PATTERN)
    if (first_field <= _MAX_DAY_OF_MONTH).any():
        problem = "begins with a two-digit year, but other cells may begin with a day or month. Use four-digit years."
        raise_first_invalid(text, is_year_first, problem)
    order = requested_order or _infer_order(first_field, separator, second_field) or default_order
    if order is None:
        problem = "is ambiguous: day or month may come first. Set dates to dmy or mdy (--dates)."
        raise_first_invalid(text, first_field != second_field, problem)
    months = second_field if order == "dmy" else first_field
    raise_first_invalid(text, months > _MONTHS_PER_YEAR, f"is not a valid date in the column's order, {order}.")
    return order


def _infer_order(first_field: pl.Series, separator: pl.Series, second_field: pl.Series) -> str | None:
    if (first_field > _MONTHS_PER_YEAR).any():
        return "dmy"
    if (second_field > _MONTHS_PER_YEAR).any():
        return "mdy"
    if (separator == ".").any():  # locales that separate with dots put the day first
        return "dmy"
    return None


def _parse_calendar_dates(order: str | None, max_year: int, cells: list[str]) -> np.ndarray:
    formats = (_DATE_FORMAT_BY_ORDER[order or "mdy"], *_UNAMBIGUOUS_DATE_FORMATS)
    return _parse_with_formats([_normalize_date(cell, max_year) for cell in cells], formats)


def _parse_times(cells: list[str]) -> np.ndarray:
    return _parse_with_formats([_normalize_time(cell) for cell in cells], _TIME_FORMATS)


def _parse_with_formats(cells: list[str | None], formats: Sequence[str]) -> np.ndarray:
    """Return the days since the epoch of each cell by the first of `formats` that matches it, or NaN if none does."""
    text = pl.Series(cells, dtype=pl.String)
    seconds = np.full(len(cells), np.nan)
    for date_format in formats:
        is_pending = np.isnan(seconds)
        if not is_pending.any():
            break
        timestamps = text.str.to_datetime(date_format, time_unit="ms", strict=False, cache=False)
        seconds[is_pending] = timestamps.to_physical().to_numpy()[is_pending] / 1000
    return seconds / SECONDS_PER_DAY


def _split_date(cell: str) -> list[str]:
    """Return the fields of `cell`, without weekday and ordinal suffix."""
    words = re.findall(r"\d+|[a-z]+", _normalize_characters(cell))
    return ["sep" if word == "sept" else word for word in words if word not in _IGNORED_WORDS]


def _normalize_date(cell: str, max_year: int) -> str | None:
    """Join the fields of `cell` with hyphens, with a four-digit year."""
    fields = _split_date(cell)
    if "0000" in fields:  # a placeholder for an unknown date, which polars would read as 1 BC
        return None
    max_digit_count = max(len(field) for field in fields if field.isdecimal())
    if max_digit_count > 4:  # a day and a year without a separator
        return None
    if max_digit_count < 4:
        year_index = _find_short_year(fields)
        fields[year_index] = str(expand_year(int(fields[year_index]), max_year))
    elif len(fields) == 2:  # a month without a day stands for its first day
        fields = [*fields, "1"] if fields[0].isdecimal() else ["1", *fields]
    return "-".join(fields)


def _find_short_year(fields: list[str]) -> int:
    """Return the index of the year, which is the last of three `fields` unless the first cannot be a day."""
    return 2 if int(fields[0]) <= _MAX_DAY_OF_MONTH else 0


def _normalize_time(cell: str) -> str | None:
    """Return the time `cell` as a timestamp on the day of the epoch, with an explicit UTC offset."""
    time_text = "".join(_normalize_characters(cell).split()).removesuffix("z").removesuffix("utc")
    if re.match(r"\d+:\d\d:60", time_text):  # polars would accept a leap second in any minute
        return None
    if "m" in time_text:
        time_text = re.sub(r"^0+:", "12:", time_text)  # %I has no hour 0
    has_offset = "+" in time_text or "-" in time_text
    return f"1970-01-01 {time_text}" if has_offset else f"1970-01-01 {time_text}+0000"


def _normalize_characters(cell: str) -> str:
    """Convert `cell` to lowercase, and the digits of other scripts to ASCII."""
    if not cell.isascii():
        cell = "".join(str(unicodedata.decimal(character, character)) for character in cell)
    return cell.casefold()
