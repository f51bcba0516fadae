"""Conversion of durations and times of day, such as "2:57:40", "6:30 PM" and "1h 30min", to days."""

import math
import re
import statistics
from collections.abc import Collection
from functools import partial

import numpy as np
import polars as pl

from nearkin.patterns import CLOCK_PATTERN
from nearkin.table.errors import raise_first_invalid
from nearkin.table.threads import keep_where, map_unique_cells

SECONDS_PER_DAY = 86_400
# The two readings of a cell with one colon. They are saved in model files.
HOURS_FIRST = "h:mm"
MINUTES_FIRST = "m:ss"
CLOCK_FORMATS = (HOURS_FIRST, MINUTES_FIRST)

_SECONDS_PER_UNIT = (SECONDS_PER_DAY, 3600, 60, 1)
_MIN_DURATION_FRACTION = 0.8  # of a column's distinct cells; empirical
_MAX_MINUTES_FIRST_SECONDS = 6 * 3600  # a column with a larger median has no cells below one hour; empirical
_RACE_MARKERS = ("dnf", "dns", "dq", "dsq")  # results without a time

_CLOCK = re.compile(CLOCK_PATTERN)
_AMOUNT = r"(\d{1,12}(?:\.\d{1,12})?) ?"
_UNITS = re.compile(  # "1h 30min", or ISO 8601's "PT1H30M" in lowercase
    rf"(?=.*\d)p?(?:{_AMOUNT}d(?:ays?)?,? ?)?t?(?:{_AMOUNT}h(?:rs?|ours?)?,? ?)?"
    rf"(?:{_AMOUNT}m(?:in(?:ute)?s?)?,? ?)?(?:{_AMOUNT}s(?:ec(?:ond)?s?)?)?"
)


def are_durations(cells: Collection[str]) -> bool:
    """Return whether nearly all of the distinct, stripped `cells` are durations or times of day.

    Numbers that all have the same unit, such as "5 m", are not.
    """
    if all(cell[-1].isdecimal() and ":" not in cell for cell in cells):  # the usual case, without matching
        return False
    cells = [cell for cell in cells if cell.lower() not in _RACE_MARKERS]
    clock_count = sum(bool(_CLOCK.match(cell)) for cell in cells)
    unit_matches = [match for match in map(_match_units, cells) if match]
    used_units = {index for match in unit_matches for index, amount in enumerate(match.groups()) if amount}
    is_iso = any(match[0].startswith("pt") for match in unit_matches)
    duration_count = clock_count + (len(unit_matches) if clock_count or is_iso or len(used_units) > 1 else 0)
    return duration_count > _MIN_DURATION_FRACTION * len(cells)


def parse_durations(text: pl.Series, clock_format: str | None) -> tuple[pl.Series, str]:
    """Return the days of the stripped cells `text`, and `clock_format`, which is inferred if it is None."""
    text = keep_where(text, ~text.str.to_lowercase().is_in(_RACE_MARKERS))
    clock_format = clock_format or _infer_clock_format(text.drop_nulls().unique().to_list())
    days = map_unique_cells(partial(_parse_cells, clock_format), text)
    raise_first_invalid(
        text,
        days.is_null() & text.is_not_null(),
        "is not a duration or a time of day, but the rest of the column is. "
        "Correct it, or exclude the column with ignore (--ignore).",
    )
    return days, clock_format


def choose_clock_format(seconds: np.ndarray) -> str:
    """Return the format in which values like `seconds` are written with one colon."""
    seconds = seconds[~np.isnan(seconds)]
    has_seconds = bool((seconds.round(3) % 60).any())
    return MINUTES_FIRST if has_seconds and np.median(seconds) < _MAX_MINUTES_FIRST_SECONDS else HOURS_FIRST


def format_duration(days: float, clock_format: str) -> str:
    """Format `days` as h:mm, or as h:mm:ss if `clock_format` has seconds."""
    sign = "-" if days < 0 else ""
    seconds = abs(days) * SECONDS_PER_DAY
    if clock_format == HOURS_FIRST:
        hours, minutes = divmod(round(seconds / 60), 60)
        return f"{sign}{hours}:{minutes:02}"
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}".removesuffix(".0")


def _infer_clock_format(cells: list[str]) -> str:
    """Choose the reading of cells such as "59:30" that puts them nearest to the unambiguous cells."""
    matches = [match for match in map(_CLOCK.match, cells) if match and not match["third"]]
    if any(match["fraction"] for match in matches):
        return MINUTES_FIRST
    if any(match["half"] or match["days"] for match in matches):
        return HOURS_FIRST
    ambiguous_cells = {match[0] for match in matches}
    known_seconds = np.array([_parse_cell(HOURS_FIRST, cell) for cell in cells if cell not in ambiguous_cells])
    known_seconds = abs(known_seconds[~np.isnan(known_seconds)])
    if not ambiguous_cells or not len(known_seconds):
        return choose_clock_format(known_seconds)

    def compute_log_ratio(clock_format: str) -> float:
        median = statistics.median(abs(_parse_cell(clock_format, cell)) for cell in ambiguous_cells)
        return abs(math.log1p(median) - math.log1p(np.median(known_seconds)))

    return min(CLOCK_FORMATS, key=compute_log_ratio)


def _parse_cells(clock_format: str, cells: list[str]) -> np.ndarray:
    return np.array([_parse_cell(clock_format, cell) for cell in cells], np.float64) / SECONDS_PER_DAY


def _parse_cell(clock_format: str, cell: str) -> float:
    """Return the seconds of `cell`, or NaN if it is not a duration."""
    if match := _CLOCK.match(cell):
        return _convert_clock(match, clock_format)
    if match := _match_units(cell):
        return sum(float(amount or 0) * unit for amount, unit in zip(match.groups(), _SECONDS_PER_UNIT, strict=True))
    return 0.0 if cell == "0" else math.nan


def _match_units(cell: str) -> re.Match[str] | None:
    """Match "1h 30m" or "PT1H30M", but not a code such as "3M"."""
    return _UNITS.fullmatch(cell.lower() if cell.startswith("P") and "T" in cell else cell)


def _convert_clock(match: re.Match[str], clock_format: str) -> float:
    first, second = int(match["first"]), int(match["second"])
    if match["half"]:
        if first > 12:
            return math.nan
        first = first % 12 + (12 if match["half"].lower() == "p" else 0)
    starts_with_hours = match["third"] or match["half"] or match["days"]
    if starts_with_hours or (clock_format == HOURS_FIRST and not match["fraction"]):
        seconds = 3600.0 * first + 60 * second + int(match["third"] or 0)
    else:
        seconds = 60.0 * first + second
    seconds += float(f"0.{match['fraction'] or 0}")
    sign = -1 if match["sign"] else 1
    if match["days"]:  # as in Python's "-1 day, 23:00:00", the sign belongs to the days alone
        return sign * int(match["days"]) * SECONDS_PER_DAY + seconds
    return sign * seconds
