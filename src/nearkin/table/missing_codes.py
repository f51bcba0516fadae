"""Values that stand for "missing": those that the user names, and numeric codes such as -999."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from nearkin.table.names import clear_name

# Runs of nines, with the variants 97 and 98 of surveys, and the repeated digits of census files.
_CODE = re.compile(r"-?9{2,}(\.9+)?|-?9+[78]|-(6{3,}|7{2,}|8{2,})|7{4,}|8{4,}|-([235])\2{8}")
_MAX_CODES_PER_SIDE = 6
_MIN_GAP_RATIO = 1.5  # of the gap before a code to the range of the other values; empirical


def mask_markers(cells: pl.Series, markers: Sequence[str]) -> pl.Series:
    """Return `cells` with null for each that equals one of `markers`, as a number or as text in any letter case."""
    if not markers or cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Null):
        return cells
    values = clear_name(cells)
    text = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    marker_text = pl.Series([marker.strip().lower() for marker in markers])
    marker_numbers = marker_text.cast(pl.Float64, strict=False).drop_nulls()
    numbers = text.cast(pl.Float64, strict=False)
    is_marker = text.is_in(marker_text.to_list()) | numbers.is_in(marker_numbers.to_list())
    return values.zip_with(~is_marker.fill_null(False), values.clear(1)).alias(cells.name)


def find_missing_codes(values: np.ndarray) -> list[float]:
    """Return the extremes of `values` that are written like a code, and that a gap separates from all other values."""
    if not len(values) or not (_is_code(np.fmin.reduce(values)) or _is_code(np.fmax.reduce(values))):
        return []
    distinct = np.unique(values[~np.isnan(values)])
    low_count = _count_leading_codes(distinct[distinct < 0])
    high_count = _count_leading_codes(distinct[distinct > 0][::-1])
    others = distinct[low_count : len(distinct) - high_count]
    if len(others) < 2:
        return []
    min_gap = _MIN_GAP_RATIO * (others[-1] - others[0])
    codes = [code for code in distinct[:low_count] if others[0] >= 0 or others[0] - code > min_gap]
    are_prices = np.mean(np.floor(others) % 10 == 9) > 0.5  # such as 9, 29 and 99
    if not are_prices:
        codes += [code for code in distinct[len(distinct) - high_count :] if code - others[-1] > min_gap]
    return [float(code) for code in codes]


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.15g}") is not None


def _count_leading_codes(values: np.ndarray) -> int:
    candidates = values[:_MAX_CODES_PER_SIDE]
    return next((index for index, value in enumerate(candidates) if not _is_code(value)), len(candidates))
