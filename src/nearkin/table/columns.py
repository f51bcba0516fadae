"""The description of a column, and the conversion of its cells to a NumPy array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from nearkin.table.categories import (
    MAX_LEVELS,
    MISSING_CODE,
    UNSEEN_CODE,
    describe_merged_spellings,
    encode_levels,
    find_levels,
    normalize_key,
)
from nearkin.table.centuries import center_window
from nearkin.table.choices import LIST_SEPARATOR, encode_options, find_options
from nearkin.table.dates import convert_to_days, format_date, get_year, parse_dates
from nearkin.table.durations import CLOCK_FORMATS, SECONDS_PER_DAY, choose_clock_format, parse_durations
from nearkin.table.errors import label_cell_errors, raise_first_invalid
from nearkin.table.missing_codes import find_missing_codes, mask_markers
from nearkin.table.names import clear_name
from nearkin.table.numbers import parse_formatted_numbers, parse_plain_numbers, resolve_numbers, resolve_trailing_minus
from nearkin.table.options import EncoderOptions
from nearkin.table.orders import find_rating_order
from nearkin.table.threads import strip_cells
from nearkin.table.type_inference import count_cells, find_choice_separator, is_duration_column, is_numeric_sample
from nearkin.table.vectors import TEXT_DIMENSION, embed_text, find_vector_length, read_vectors

MULTIVALUED_KINDS = ("choices", "vector", "text")  # their values are a matrix, with a row for each cell
FEATURE_KINDS = ("number", "date", "category", *MULTIVALUED_KINDS)
IDENTIFIER_KINDS = ("identifier", "row numbers")
GROUP_KIND = "group"
IGNORED_KIND = "as asked"  # of a column that is in `ignore`, or not in `use`
MAX_MAGNITUDE = 1e100  # keeps sums of squares far below the float64 overflow at 1e308
_DECIMAL_SAMPLE_ROWS = 1000
_MAX_LISTED_LEVELS = 10


@dataclass
class Column:
    """How one column of a table is interpreted."""

    name: str
    kind: str  # one of FEATURE_KINDS, or the reason why the column is not used
    convention: str | None = None  # a decimal mark, an order of dates ("dmy" or "mdy"), or one of CLOCK_FORMATS
    level_keys: list[str] = field(default_factory=list)  # the normalized text of each level of a category
    level_labels: list[str] = field(default_factory=list)  # the display text of each level
    trailing_minus: str | None = None  # what "12-" means, if the user or the fitted cells have said
    max_year: int | None = None  # the last year that two digits can stand for; None to infer it from the cells
    missing_markers: list[str] = field(default_factory=list)  # the cells that the user has declared missing
    missing_codes: list[float] = field(default_factory=list)  # the numbers that were found to mean missing
    is_ordered: bool = False  # whether the levels are in their order, instead of by frequency
    ignores_padding: bool = False  # whether the level 1 matches 001
    option_separator: str | None = None  # of a multiple-choice cell, whose options are the levels
    vector_length: int | None = None  # of a vector or a text
    is_automatic: bool = False  # whether the fit chooses the encoding from the values; not saved
    notes: list[str] = field(default_factory=list)  # what parsing assumed, for the summary; not saved

    @property
    def is_duration(self) -> bool:
        return self.convention in CLOCK_FORMATS

    @property
    def is_used(self) -> bool:
        return self.kind in FEATURE_KINDS

    @property
    def is_multivalued(self) -> bool:
        return self.kind in MULTIVALUED_KINDS

    def find_missing(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the missing `values`."""
        if self.is_multivalued:
            return np.isnan(values).any(axis=1) if self.kind == "vector" else ~values.any(axis=1)
        return values == MISSING_CODE if self.kind == "category" else np.isnan(values)

    def format_value(self, value: float) -> Any:
        """Convert `value` back to a level's label, an ISO date or a float; None if it is missing or unseen."""
        if self.kind == "category":
            return self.level_labels[int(value)] if value >= 0 else None
        if math.isnan(value):
            return None
        return format_date(value) if self.kind == "date" else float(value)


class ColumnReader:
    """Converts the columns of one table to arrays.

    Numbers and dates become float64, with NaN for a missing value. Categories become level codes. The
    other kinds become matrices.
    """

    def __init__(self, frame: pl.DataFrame, options: EncoderOptions) -> None:
        self._frame = frame
        self._options = options

    def read_as_kind(
        self, name: str, kind: str, is_automatic: bool = False, order: Sequence[str] | None = None
    ) -> tuple[Column, np.ndarray]:
        """Infer the levels or the convention of column `name`, and return its description and its values.

        `order` has the levels of a category that is known to be ordered.
        """
        column = Column(name, kind, is_automatic=is_automatic)
        cells = clear_name(self._frame[name])
        if kind == "category":
            _fit_levels(column, cells, order)
        elif kind == "choices":
            column.option_separator = find_choice_separator(cells) or LIST_SEPARATOR
            column.level_keys, column.level_labels = find_options(cells, column.option_separator)
        elif kind == "number":
            column.trailing_minus = self._options.trailing_minus
        elif kind != "date":
            column.vector_length = TEXT_DIMENSION if kind == "text" else find_vector_length(cells)
        values = self._read_column(column, is_fitting=True)
        if column.is_ordered:
            with label_cell_errors(name):
                problem = "is not among the levels that ordinal (--ordinal) lists."
                raise_first_invalid(cells, pl.Series(values == UNSEEN_CODE), problem)
        if kind == "number" and is_automatic and (codes := find_missing_codes(values)):
            column.missing_codes = codes
            column.notes.append(f"missing values are coded as {' and '.join(f'{code:.15g}' for code in codes)}")
            values = _mask_codes(values, codes)
        if kind == "date" and not np.isnan(values).all():
            column.max_year = center_window(name, get_year(np.nanmin(values)), get_year(np.nanmax(values)))
        if column.is_duration:
            column.notes.append("durations and times of day are counted in days")
        return column, values

    def read_values(self, column: Column) -> np.ndarray:
        """Return the values of a `column` whose description is already known."""
        return self._read_column(replace(column, notes=[]), is_fitting=False)

    def _read_column(self, column: Column, is_fitting: bool) -> np.ndarray:
        """Return the values of `column`, and record in it the conventions with which they were parsed."""
        cells = mask_markers(clear_name(self._frame[column.name]), column.missing_markers)
        if column.kind == "category":
            return encode_levels(cells, column.level_keys, column.ignores_padding)
        if column.kind == "choices":
            return encode_options(cells, column.option_separator or LIST_SEPARATOR, column.level_keys)
        if column.kind == "text":
            return embed_text(cells)
        with label_cell_errors(column.name):
            if column.kind == "vector":
                vectors = read_vectors(cells, column.vector_length or 0)
                _check_magnitude(cells, np.fmax.reduce(abs(vectors), axis=1))
                return vectors
            numbers = self._convert_to_numbers(cells, column, is_fitting)
            if numbers.dtype not in (pl.Float64, pl.Int64):
                numbers = numbers.cast(pl.Float64)
            values = numbers.to_numpy().astype(np.float64, copy=False)
            _check_magnitude(cells, values)
        return _mask_codes(values, column.missing_codes)

    def _convert_to_numbers(self, cells: pl.Series, column: Column, is_fitting: bool) -> pl.Series:
        _check_typed_cells(cells, column)
        if cells.dtype.is_temporal():
            days = convert_to_days(cells)
            if cells.dtype in (pl.Duration, pl.Time):
                column.convention = choose_clock_format(days.to_numpy() * SECONDS_PER_DAY)
            return days
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            return cells
        text = cells.cast(pl.String)
        if column.kind == "date":
            return self._parse_date_text(text, column)
        if not column.is_duration and (plain_numbers := parse_plain_numbers(text, self._options.decimal)):
            column.convention = plain_numbers.infer_decimal_mark()
            return plain_numbers.values_by_mark["."]
        if column.is_duration or (is_fitting and is_duration_column(text)):
            days, column.convention = parse_durations(strip_cells(text), column.convention)
            return days
        return self._parse_number_text(text, column)

    def _parse_date_text(self, text: pl.Series, column: Column) -> pl.Series:
        days, column.convention, has_short_years = parse_dates(
            strip_cells(text), self._options.dates, column.convention, column.name, column.max_year
        )
        if has_short_years:
            first_year, last_year = (get_year(extreme(days.to_numpy())) for extreme in (np.nanmin, np.nanmax))
            column.notes.append(f"two-digit years were completed so that the dates span {first_year} to {last_year}")
        return days

    def _parse_number_text(self, text: pl.Series, column: Column) -> pl.Series:
        """Parse `text` with the first available decimal mark: the user's, its own, the table's, or the fitted one."""
        is_dot_ambiguous = self._options.decimal == "unknown"
        requested_mark = None if is_dot_ambiguous else self._options.decimal
        parsed = parse_formatted_numbers(text)
        column.convention = (
            requested_mark or parsed.infer_decimal_mark() or self._table_decimal_mark or column.convention
        )
        values = resolve_numbers(parsed, column.convention, is_dot_ambiguous)
        values, meaning = resolve_trailing_minus(parsed, values, column.trailing_minus)
        if parsed.has_flags:
            column.notes.append("flags after numbers, such as p or *, are ignored")
        if parsed.has_bounds:
            column.notes.append("a censored value with <, > or + counts as its bound")
        if meaning is not None:
            column.trailing_minus = meaning
            description = "a censored value, which counts as its bound" if meaning == "bound" else "a negative number"
            column.notes.append(f"a trailing minus marks {description}")
        return values

    @cached_property
    def _table_decimal_mark(self) -> str | None:
        """The decimal mark on which the table's numeric text columns agree, if there is one."""
        samples = (clear_name(text).head(_DECIMAL_SAMPLE_ROWS) for text in self._frame if text.dtype == pl.String)
        numeric_samples = (sample for sample in samples if is_numeric_sample(count_cells(sample)))
        parsed_samples = (parse_plain_numbers(text, None) or parse_formatted_numbers(text) for text in numeric_samples)
        marks = {parsed.infer_decimal_mark() for parsed in parsed_samples} - {None}
        return marks.pop() if len(marks) == 1 else None


def _fit_levels(column: Column, cells: pl.Series, order: Sequence[str] | None) -> None:
    """Record in `column` the levels of `cells`: in `order`, in that of a rating scale, or by frequency."""
    column.ignores_padding = column.is_automatic
    levels = find_levels(cells, column.ignores_padding)
    if note := describe_merged_spellings(levels.spellings):
        column.notes.append(note)
    label_by_key = dict(zip(levels.keys, levels.texts, strict=True))
    if order is not None:
        label_by_key = {normalize_key(label, column.ignores_padding): label for label in order}
    elif column.is_automatic and (order := find_rating_order(label_by_key)):
        label_by_key = {key: label_by_key[key] for key in order}
    column.is_ordered = order is not None
    level_count = len(label_by_key) if column.is_automatic or column.is_ordered else MAX_LEVELS
    column.level_keys = list(label_by_key)[:level_count]
    column.level_labels = list(label_by_key.values())[:level_count]
    if column.is_ordered:
        labels = column.level_labels
        listed = labels if len(labels) <= _MAX_LISTED_LEVELS else [*labels[: _MAX_LISTED_LEVELS - 2], "...", labels[-1]]
        column.notes.append(f"the order is {' < '.join(listed)}")


def _mask_codes(values: np.ndarray, codes: list[float]) -> np.ndarray:
    return np.where(np.isin(values, codes), np.nan, values) if codes else values


def _check_typed_cells(cells: pl.Series, column: Column) -> None:
    """Raise CellError if `cells` are numbers and `column` was fitted on dates, or the reverse."""
    are_dates = cells.dtype in (pl.Date, pl.Datetime)
    if (are_dates or cells.dtype.is_numeric()) and are_dates != (column.kind == "date"):
        is_present = cells.is_not_nan() if cells.dtype.is_float() else cells.is_not_null()
        raise_first_invalid(cells, is_present, f"is not a {column.kind}, but the fitted column's values are.")


def _check_magnitude(cells: pl.Series, values: np.ndarray) -> None:
    """Raise CellError for the first of `cells` whose value exceeds `MAX_MAGNITUDE`. NaN is ignored."""
    if len(values) and (np.fmax.reduce(values) > MAX_MAGNITUDE or np.fmin.reduce(values) < -MAX_MAGNITUDE):
        is_too_large = pl.Series(abs(values) > MAX_MAGNITUDE)
        raise_first_invalid(cells, is_too_large, f"exceeds {MAX_MAGNITUDE:g}, the largest supported magnitude.")
