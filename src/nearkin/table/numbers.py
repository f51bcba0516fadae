"""Parsing of formatted numbers, such as "1.234,50 €", "(12)", "45%", "7.1 p" and "<0.05"."""

import re
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.patterns import BOUND_PATTERN, FLAG_PATTERN, UNIT_SYMBOL_PATTERN, find_unit_suffix
from nearkin.table.errors import raise_first_invalid
from nearkin.table.threads import apply_chain, keep_where, strip_cells

# Groups of two digits occur in Indian numbers, such as 12,34,567.
_PATTERN_BY_DECIMAL_MARK = {
    ".": r"^[+-]?(\d+\.?\d*|\.\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?)([eE][+-]?\d+)?$",
    ",": r"^[+-]?(\d+,?\d*|,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)([eE][+-]?\d+)?$",
}
# Sample sizes; empirical.
_DECIMAL_DOT_SAMPLE_ROWS = 200
_UNIT_SAMPLE_ROWS = 1000
UNIT_SAMPLE_UNIQUE_CELLS = 100

_TRAILING_MINUS_PATTERN = r"\d\s*-$"
_CENTS_PATTERN = r"\d[.,]\d\d\s*-$"
_MIN_BOUND = 10  # a smaller number with a trailing minus is more likely a returned quantity; empirical


class ParsedNumbers(NamedTuple):
    """A text column parsed once with each decimal mark."""

    text: pl.Series  # null for a missing value
    values_by_mark: dict[str, pl.Series]  # null where a cell is invalid with that mark
    unit_symbols: pl.Series | None = None  # the currency or percent sign of each cell
    has_flags: bool = False
    has_bounds: bool = False  # whether a cell has a sign such as "<" or a trailing plus

    def infer_decimal_mark(self) -> str | None:
        """Return the mark with which more cells are valid, or None for a tie."""
        dot_null_count = self.values_by_mark["."].null_count()
        comma_null_count = self.values_by_mark[","].null_count()
        if dot_null_count == comma_null_count:
            return None
        return "." if dot_null_count < comma_null_count else ","


def parse_plain_numbers(text: pl.Series, decimal_mark: str | None) -> ParsedNumbers | None:
    """Parse `text` with a single cast if all its cells are unformatted and unambiguous float literals."""
    floats = text.cast(pl.Float64, strict=False)
    if decimal_mark != "," and np.isnan(floats.to_numpy()).sum() == text.null_count():
        if _has_decimal_dot(text):
            return ParsedNumbers(text, {".": floats, ",": _create_nulls(len(floats))})
        if not _has_dots(text):
            return ParsedNumbers(text, {".": floats, ",": floats})
    return None


def parse_formatted_numbers(text: pl.Series) -> ParsedNumbers:
    """Parse `text` with both decimal marks. A flag is ignored, and a bound such as "<0.05" counts as its number."""
    text = strip_cells(text)
    sample = text.drop_nulls().head(_UNIT_SAMPLE_ROWS).unique(maintain_order=True).head(UNIT_SAMPLE_UNIQUE_CELLS)
    bare_text = text.str.strip_suffix(find_unit_suffix(sample.to_list()))
    if has_flags := bare_text.str.contains(FLAG_PATTERN).any():
        bare_text = bare_text.str.replace(FLAG_PATTERN, "${1}${2}")
    if has_bounds := bare_text.str.contains(BOUND_PATTERN).any():
        bare_text = bare_text.str.replace(BOUND_PATTERN, "${1}")
    unformatted_text = apply_chain(_remove_formatting, bare_text)
    values_by_mark = {
        mark: apply_chain(partial(_parse_digits, mark), unformatted_text) for mark in _PATTERN_BY_DECIMAL_MARK
    }
    return ParsedNumbers(text, values_by_mark, text.str.extract(UNIT_SYMBOL_PATTERN, 0), has_flags, has_bounds)


def resolve_numbers(parsed: ParsedNumbers, decimal_mark: str | None, is_dot_ambiguous: bool) -> pl.Series:
    """Return the values of `parsed` under `decimal_mark`. Raise CellError for an invalid or ambiguous cell.

    Without `decimal_mark`, "1,234" is ambiguous, and "1.234" has a decimal dot unless `is_dot_ambiguous`.
    """
    text = parsed.text
    dot_values = parsed.values_by_mark["."]
    comma_values = parsed.values_by_mark[","]
    raise_first_invalid(
        text,
        text.is_not_null() & dot_values.is_null() & comma_values.is_null(),
        "is not a number, but the rest of the column is. Correct it, exclude the column with ignore (--ignore), "
        "or list it in categorical (--categorical).",
    )
    if decimal_mark is None:
        is_ambiguous = dot_values != comma_values
        if not is_dot_ambiguous:
            is_ambiguous = is_ambiguous & text.str.contains(",", literal=True)
        problem = "is ambiguous: the mark may be a decimal mark or a thousands separator. Set decimal (--decimal)."
        raise_first_invalid(text, is_ambiguous, problem)
    values = parsed.values_by_mark[decimal_mark or "."]
    problem = f"does not use the column's decimal mark, {decimal_mark or '.'!r}."
    raise_first_invalid(text, values.is_null() & text.is_not_null(), problem)
    if parsed.unit_symbols is not None and (symbols := parsed.unit_symbols.drop_nulls()).n_unique() > 1:
        problem = f"is not in {symbols[0]!r}, the unit of the preceding values."
        raise_first_invalid(text, parsed.unit_symbols != symbols[0], problem)
    return values


def resolve_trailing_minus(
    parsed: ParsedNumbers, values: pl.Series, meaning: str | None
) -> tuple[pl.Series, str | None]:
    """Return `values`, in which "2,500-" is negative, under `meaning`, which is inferred if it is None.

    Also return the meaning, or None if no cell depends on it. A bound is one number that no other is below. It
    recurs, or the column also has an upper bound.
    """
    has_minus = parsed.text.str.contains(_TRAILING_MINUS_PATTERN).fill_null(False)
    if not has_minus.any():
        return values, None
    if meaning is None:
        magnitudes = values.filter(has_minus).abs()
        is_minimum = magnitudes.n_unique() == 1 and not (values.filter(~has_minus) < magnitudes[0]).any()
        may_be_bound = is_minimum and magnitudes[0] >= _MIN_BOUND and not parsed.text.str.contains(_CENTS_PATTERN).any()
        is_bound = may_be_bound and (len(magnitudes) > 1 or parsed.has_bounds)
        if may_be_bound and not is_bound and magnitudes[0] % _MIN_BOUND == 0:
            problem = (
                "is ambiguous: a trailing minus may mean negative, or this much or less. "
                "Set trailing_minus to negative or bound (--trailing-minus)."
            )
            raise_first_invalid(parsed.text, has_minus, problem)
        meaning = "bound" if is_bound else "negative"
    return (values.abs().zip_with(has_minus, values) if meaning == "bound" else values), meaning


@lru_cache(1)
def _create_nulls(row_count: int) -> pl.Series:
    return pl.repeat(None, row_count, dtype=pl.Float64, eager=True)


def _has_decimal_dot(text: pl.Series) -> bool:
    """Return whether a sampled cell has a dot that cannot be a thousands separator."""
    cells = text.head(_DECIMAL_DOT_SAMPLE_ROWS).to_list()
    return any(cell and "." in cell and not re.match(_PATTERN_BY_DECIMAL_MARK[","], cell) for cell in cells)


def _has_dots(text: pl.Series) -> bool:
    """Return whether any cell has a dot. The cast starts faster than the search, which matters in a wide table."""
    has_non_integers = text.cast(pl.Int64, strict=False).null_count() > text.null_count()
    return has_non_integers and text.str.contains(".", literal=True).any()


def _remove_formatting(text: Any) -> Any:
    """Drop currency signs and spaces between digits, and write every negative with a leading minus."""
    return (
        text.str.replace(UNIT_SYMBOL_PATTERN, "")
        .str.strip_chars()
        .str.replace("\u2212", "-", literal=True)
        .str.replace_all(r"[\s'\u2019](\d{3})\b", "$1")
        .str.replace(r"^\(\s*(.*?)\s*\)$|^(.*\d)-$|^-\s+(.*)", "-${1}${2}${3}")  # "(12)", "12-" and "- 12"
    )


def _parse_digits(decimal_mark: str, text: Any) -> Any:
    """Return the numbers in `text` that are written with `decimal_mark`, and null for the other cells."""
    if decimal_mark == ".":
        digits = text.str.replace_all(",", "")
    else:
        digits = text.str.replace_all(r"\.", "").str.replace(",", ".")
    return keep_where(digits.cast(pl.Float64, strict=False), text.str.contains(_PATTERN_BY_DECIMAL_MARK[decimal_mark]))
