"""Inference of a column's kind from its dtype, its name and a sample of its cells. All thresholds are empirical."""

import re
from collections import Counter
from functools import lru_cache

import numpy as np
import polars as pl

from nearkin.patterns import (
    BOUND_PATTERN,
    DATE_PATTERN,
    FLAG_PATTERN,
    MAX_NUMBER_LENGTH,
    NUMBER_PATTERN,
    NUMERIC_MISSING_MARKERS,
    SUPPRESSION_PATTERN,
    find_unit_suffix,
)
from nearkin.table.categories import MAX_LEVELS, find_levels
from nearkin.table.choices import find_separator
from nearkin.table.durations import are_durations
from nearkin.table.identifiers import infer_integer_kind
from nearkin.table.names import clear_name
from nearkin.table.numbers import UNIT_SAMPLE_UNIQUE_CELLS
from nearkin.table.vectors import find_vector_length

_SAMPLE_SIZE = 4000
_DATE_SAMPLE_SIZE = 50  # distinct cells
_MIN_DATE_FRACTION = 0.6
_MIN_FREE_TEXT_WORDS = 5  # per cell, on average
_MAX_SMALL_LEVEL_COUNT = 20  # text with this few distinct values is a category as soon as one repeats
_MIN_IDENTIFIER_ROWS = 4
_MIN_INTEGER_FRACTION = 0.8  # of the distinct cells of an identifier or a code
# A column with several non-numeric cells is numeric if it has many distinct numbers and few kinds or cells of text.
_MIN_DISTINCT_NUMBERS = 6
_MAX_DISTINCT_TEXTS = 3
_MIN_CELLS_PER_TEXT_CELL = 10
_MAX_MISSING_MARKER_LENGTH = max(map(len, NUMERIC_MISSING_MARKERS))

_NUMBER = re.compile(NUMBER_PATTERN)
# Digits in groups that no locale uses, as in an IP address or a phone number.
_INVALID_GROUPING = re.compile(r"\.\d{1,2}\.\d|\.\d{3}\.\d{1,2}$|\d\s(\d{1,2}|\d{4,})\b")
_FLAG = re.compile(FLAG_PATTERN)
_BOUND = re.compile(BOUND_PATTERN)
_SUPPRESSION = re.compile(SUPPRESSION_PATTERN)


def infer_kind(values: pl.Series, is_requested: bool, is_automatic: bool = False) -> str:
    """Return one of `FEATURE_KINDS`, or the reason to exclude the column `values`.

    `is_requested` says that the user selected the column, which is then never an identifier, row numbers or free text.
    Only with `is_automatic` can text be of the kinds "choices" and "text".
    """
    dtype = values.dtype
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        return _infer_nested_kind(clear_name(values)) if is_requested or is_automatic else "nested values"
    if dtype.is_temporal():
        return "date" if dtype in (pl.Date, pl.Datetime) else "number"
    if dtype == pl.Boolean:
        return "category"
    if dtype.is_numeric():
        if not values.count():
            return "empty"
        return "number" if is_requested else infer_integer_kind(values)
    sample = _sample_as_text(values)
    if _are_mostly_fractional(sample):
        return "number"
    cell_counts = count_cells(sample)
    if not cell_counts:  # markers such as "-" and "none" are missing numbers, but valid levels
        return "category" if dtype == pl.String and find_levels(values).keys else "empty"
    if _is_date_sample(cell_counts):
        return "date"
    if are_durations(list(cell_counts)[:_DATE_SAMPLE_SIZE]):
        return "number"
    if is_numeric_sample(cell_counts):
        return "number" if is_requested else _infer_numeric_kind(values, cell_counts)
    if is_automatic and find_separator(cell_counts):
        return "choices"
    kind = _infer_text_kind(cell_counts)
    if not is_requested:
        return kind
    is_mostly_distinct = 2 * len(cell_counts) > cell_counts.total() >= _MIN_IDENTIFIER_ROWS
    return "text" if is_automatic and (kind != "category" or is_mostly_distinct) else "category"


def find_choice_separator(values: pl.Series) -> str | None:
    """Return the separator of `values`, whose kind is "choices", or None if they are lists."""
    return None if values.dtype.is_nested() else find_separator(count_cells(_sample_as_text(values)))


def _infer_nested_kind(values: pl.Series) -> str:
    if find_vector_length(values):
        return "vector"
    if values.dtype == pl.List(pl.String):
        option_count = len(find_levels(values.head(_SAMPLE_SIZE).explode()).keys)
        if 0 < option_count <= min(MAX_LEVELS, len(values) / 2):
            return "choices"
    return "nested values"


def is_duration_column(text: pl.Series) -> bool:
    """Return whether `text`, whose kind is "number", holds durations or times of day."""
    return are_durations(list(count_cells(_sample_as_text(text)))[:_DATE_SAMPLE_SIZE])


def count_cells(text: pl.Series) -> Counter[str]:
    """Return the frequency of each stripped cell of `text`, excluding missing values."""
    cell_counts = Counter(map(str.strip, filter(None, text.to_list())))
    return Counter(
        {
            cell: count
            for cell, count in cell_counts.items()
            if len(cell) > _MAX_MISSING_MARKER_LENGTH or cell.lower() not in NUMERIC_MISSING_MARKERS
        }
    )


def is_numeric_sample(cell_counts: Counter[str]) -> bool:
    """Return whether the cells are numbers, and any text among them is more likely a typo than a level such as "3+"."""
    unit_suffix = find_unit_suffix(list(cell_counts)[:UNIT_SAMPLE_UNIQUE_CELLS])
    text_cells = [cell for cell in cell_counts if not _is_number(cell, unit_suffix)]
    annotated_cells = {cell for cell in text_cells if is_annotated_number(cell, unit_suffix)}
    has_many_numbers = len(cell_counts) - len(text_cells) + len(annotated_cells) >= _MIN_DISTINCT_NUMBERS
    cell_count = cell_counts.total()
    if has_many_numbers:
        suppressed_cells = set(filter(_SUPPRESSION.match, text_cells))
        cell_count -= sum(cell_counts[cell] for cell in suppressed_cells)
        text_cells = list(set(text_cells) - annotated_cells - suppressed_cells)
    text_cell_count = sum(cell_counts[cell] for cell in text_cells)
    if 2 * text_cell_count >= cell_count:
        return False
    if text_cell_count <= 1:
        return True
    is_text_rare = text_cell_count <= cell_count / _MIN_CELLS_PER_TEXT_CELL or len(text_cells) <= _MAX_DISTINCT_TEXTS
    return has_many_numbers and is_text_rare


def _is_number(cell: str, unit_suffix: str) -> bool:
    if cell.replace(".", "", 1).isdecimal() or cell.lstrip("+-").lower() in ("inf", "infinity"):
        return True
    is_numeric = len(cell) <= MAX_NUMBER_LENGTH and _NUMBER.match(cell.removesuffix(unit_suffix)) is not None
    return is_numeric and not _INVALID_GROUPING.search(cell)


def is_annotated_number(cell: str, unit_suffix: str = "") -> bool:
    """Return whether `cell` is a number once its flag and the sign of a bound are removed."""
    if len(cell) > MAX_NUMBER_LENGTH:
        return False
    bare_cell = _BOUND.sub(r"\1", _FLAG.sub(r"\1\2", cell.removesuffix(unit_suffix)))
    return _is_number(bare_cell, "")


@lru_cache(8)
def _draw_sample_indices(row_count: int) -> pl.Series:
    return pl.Series(np.random.default_rng(0).choice(row_count, _SAMPLE_SIZE, replace=False))


def _sample_as_text(values: pl.Series) -> pl.Series:
    """Return a reproducible random sample of the non-null `values`, as text."""
    sample = clear_name(values)
    if sample.has_nulls():
        sample = sample.drop_nulls()
    if len(sample) > _SAMPLE_SIZE:
        sample = sample.gather(_draw_sample_indices(len(sample)))
    return sample if sample.dtype == pl.String else sample.cast(pl.String)


def _are_mostly_fractional(text: pl.Series) -> bool:
    """Detect the most common kind of column without a Python loop: finite floats, most of them not integers."""
    numbers = np.unique(text.cast(pl.Float64, strict=False).to_numpy())
    return bool(np.isfinite(numbers).all() and 2 * np.count_nonzero(numbers % 1) > len(numbers))


def _is_date_sample(cell_counts: Counter[str]) -> bool:
    cells = list(cell_counts)[:_DATE_SAMPLE_SIZE]
    return sum(bool(re.match(DATE_PATTERN, cell)) for cell in cells) >= _MIN_DATE_FRACTION * len(cells)


def _infer_numeric_kind(values: pl.Series, cell_counts: Counter[str]) -> str:
    """Distinguish measurements from integer identifiers, category codes and row numbers."""
    integer_cells = [cell for cell in cell_counts if cell.removesuffix(".0").isdecimal()]
    if len(integer_cells) <= _MIN_INTEGER_FRACTION * len(cell_counts):
        return "number"
    is_zero_padded = any(cell[0] == "0" and len(cell) > 2 and cell.isdecimal() for cell in integer_cells)
    return infer_integer_kind(values, is_zero_padded)


def _infer_text_kind(cell_counts: Counter[str]) -> str:
    """Distinguish categories from free text and identifiers."""
    cell_count = cell_counts.total()
    word_count = sum(len(cell.split()) for cell in cell_counts)
    min_word_count = _MIN_FREE_TEXT_WORDS * len(cell_counts)
    has_little_repetition = min_word_count > cell_count / 2  # more than a tenth of the cells are distinct
    if word_count >= min_word_count and has_little_repetition:
        return "free text"
    distinct_count = len(set(map(str.lower, cell_counts)))
    is_all_distinct = distinct_count == cell_count and cell_count >= _MIN_IDENTIFIER_ROWS
    is_mostly_distinct = distinct_count > max(_MAX_SMALL_LEVEL_COUNT, cell_count / 2)
    return "identifier" if is_all_distinct or is_mostly_distinct else "category"
