"""Telling a row of labels from a row of data, by comparing it with the rows below. All thresholds are empirical."""

import re
import statistics
from itertools import pairwise

import numpy as np

from nearkin.files.cells import (
    MAX_PROFILED_COLUMNS,
    BodyProfile,
    estimate_number,
    is_missing,
    is_suppressed,
    is_temporal,
    is_text,
    is_value,
)

_MIN_HEADER_YEAR = 1900
_MAX_HEADER_YEAR = 2100
_COMPARED_ROWS = 20
_MIN_RANGE_ROWS = 5  # for the range of a column to mean something
# Numbers are in order, or evenly spaced, by chance unless there are this many.
_MIN_ORDERED_LABELS = 8
_MIN_SPACED_LABELS = 6
_MIN_AMBIGUOUS_LABELS = 4
_MIN_CATEGORY_ROWS = 12
_MIN_CELLS_PER_LEVEL = 3
_MIN_CATEGORY_COLUMNS = 3

# "kg", "(cm)", "mg/L", "m2", "°C", or a rule of dashes.
_UNIT = re.compile(r"[(\[].*[)\]]|\S*[/%°^µμ²³$€£]\S*|[^\W\d]{1,3}\d?|\W+|years?|days?|hours?|mmHg|count")
_UNITS_LABEL = re.compile(r"(?i)\W*(units?|einheit(en)?|unités?|unidad(es)?)\W*")
_SENTENCE = re.compile(r".*\?|(\S+\s+){3}.*", re.DOTALL)


def has_text_above_numbers(row: list[str], profile: BodyProfile) -> bool:
    """Return whether `row` has text in a numeric column, other than the mark of a withheld number in a data row."""
    cells = profile.select_numeric_cells(row)
    texts = list(filter(is_text, cells))
    is_withheld = all(map(is_suppressed, texts)) and any(map(is_value, cells))
    recurs = all(profile.contains_cell(index, row[index]) for index in _find_text_indices(row, profile))
    return bool(texts) and not is_withheld and not (recurs and not _is_repeated(row, profile))


def are_units(cells: list[str]) -> bool:
    texts = list(filter(is_text, cells))
    return bool(texts) and all(map(_UNIT.fullmatch, texts))


def is_header(row: list[str], profile: BodyProfile) -> bool | None:
    """Return whether `row`, the first of a table, names its columns; None if that cannot be told."""
    if has_text_above_numbers(row, profile):
        return True
    if any(map(is_value, row)):
        return _is_value_header(row, profile)
    if profile.numeric_indices and all(map(is_missing, profile.select_numeric_cells(row))):
        return False
    recurring_count = sum(profile.contains_cell(index, cell) for index, cell in enumerate(row))
    return recurring_count <= len(row) / 3 or _is_repeated(row, profile)  # names rarely recur in their own column


def is_label_row(row: list[str], profile: BodyProfile, is_expected: bool = False) -> bool:
    """Return whether `row`, below a header, continues it with units, questions or import IDs.

    A data row can have text in place of its numbers too, so unless labels are `is_expected`, they must look the part.
    """
    if set(row) == {"", "-"} and _lacks_first_cell(row, profile):  # the units of dimensionless columns
        return True
    row = row[:MAX_PROFILED_COLUMNS]
    cells = profile.select_numeric_cells(row)
    texts = list(filter(is_text, cells))
    value_count = sum(map(is_value, cells))
    if any(profile.contains_cell(index, row[index]) for index in _find_text_indices(row, profile)):
        return False
    if _lacks_first_cell(row, profile) and len(texts) > value_count:
        return True
    if any(profile.contains_cell(index, cell) for index, cell in enumerate(row) if is_text(cell)):
        return False
    if 2 * value_count >= len(texts):
        return not value_count and _has_only_new_levels(row, profile)
    labels = [cell for index, cell in enumerate(row) if index not in profile.numeric_indices and is_text(cell)]
    if is_expected or any(map(_UNITS_LABEL.fullmatch, labels)):
        return True
    if all(map(is_suppressed, texts)):
        return not labels and len(set(texts)) > 1
    return len(set(texts)) > 1 or are_units(texts) or bool(_SENTENCE.fullmatch(texts[0]))


def _find_text_indices(row: list[str], profile: BodyProfile) -> list[int]:
    return [index for index in profile.numeric_indices if index < len(row) and is_text(row[index])]


def _lacks_first_cell(row: list[str], profile: BodyProfile) -> bool:
    """Return whether `row` has nothing in the first column, although every data row has."""
    return is_missing(row[0]) and len(profile.get_column(0)) == len(profile.rows)


def _is_repeated(row: list[str], profile: BodyProfile) -> bool:
    """Return whether `row` recurs whole above numbers, as the header of concatenated files does."""
    return bool(_find_text_indices(row, profile)) and row in profile.rows


def _has_only_new_levels(row: list[str], profile: BodyProfile) -> bool:
    """Return whether `row` has a cell in each of several categorical columns. The caller found none of them below."""
    columns = {index: profile.get_column(index) for index, cell in enumerate(row) if is_text(cell)}
    category_count = sum(
        len(cells) >= max(_MIN_CATEGORY_ROWS, _MIN_CELLS_PER_LEVEL * len(set(cells))) for cells in columns.values()
    )
    return category_count >= _MIN_CATEGORY_COLUMNS


def _is_value_header(row: list[str], profile: BodyProfile) -> bool | None:
    """Decide on a `row` of dates or numbers, such as months, years, wavelengths or doses."""
    indices = [index for index, cell in enumerate(row[:MAX_PROFILED_COLUMNS]) if is_value(cell)]
    mismatch_count = sum(_has_other_type(row[index], profile.get_column(index)) for index in indices)
    if 2 * mismatch_count > len(indices) > 1:
        return True
    numbers = _list_numbers(row, indices)
    if not numbers or len(set(numbers)) < len(numbers) or not profile.rows:
        return _are_years(numbers) or _are_default_names(numbers)
    other_rows = [_list_numbers(other, indices) for other in profile.rows[:_COMPARED_ROWS]]
    if _are_years(numbers):
        return not any(map(_are_years, other_rows))
    comparisons = [_compare_with_column(row[index], profile.get_column(index)) for index in indices]
    if len(numbers) <= 2:  # too few for their order to mean anything
        return all(is_far and (is_round or _is_year(numbers[0])) for is_far, is_round in comparisons)
    is_spaced = _is_evenly_spaced(numbers) and not any(map(_is_evenly_spaced, other_rows))
    direction = _get_direction(numbers)
    is_ordered = direction != 0 and direction not in map(_get_direction, other_rows)
    is_foreign = 2 * sum(map(any, comparisons)) > len(indices)
    is_far = all(is_far for is_far, _ in comparisons)
    if is_spaced and (_are_default_names(numbers) or len(numbers) >= _MIN_SPACED_LABELS):
        return True
    if is_foreign and (is_spaced or is_ordered or _lacks_first_cell(row, profile)):
        return True
    if len(numbers) >= _MIN_ORDERED_LABELS and (is_ordered or (direction and is_far)):
        return len(other_rows) >= _MIN_RANGE_ROWS or None
    return None if is_far or (is_spaced and len(numbers) >= _MIN_AMBIGUOUS_LABELS) else False


def _has_other_type(cell: str, column: list[str]) -> bool:
    """Return whether `cell` is a date above numbers, or any value above text."""
    column = column[:_COMPARED_ROWS]
    return bool(column) and not any(map(is_temporal if is_temporal(cell) else is_value, column))


def _list_numbers(row: list[str], indices: list[int]) -> list[float]:
    estimates = (estimate_number(row[index]) for index in indices if index < len(row))
    return [estimate[0] for estimate in estimates if estimate]


def _is_year(number: float) -> bool:
    return number.is_integer() and _MIN_HEADER_YEAR <= number <= _MAX_HEADER_YEAR


def _are_years(numbers: list[float]) -> bool:
    return all(map(_is_year, numbers)) and _get_direction(numbers) != 0


def _are_default_names(numbers: list[float]) -> bool:
    """Return whether `numbers` are pandas' column names 0, 1, 2, ..."""
    return len(numbers) > 2 and numbers == list(range(len(numbers)))


def _get_direction(numbers: list[float]) -> int:
    """Return 1 if `numbers` increase strictly, -1 if they decrease strictly, and otherwise 0."""
    signs = {(second > first) - (second < first) for first, second in pairwise(numbers)}
    return signs.pop() if len(signs) == 1 else 0


def _is_evenly_spaced(numbers: list[float]) -> bool:
    return _get_direction(numbers) != 0 and bool(np.allclose(np.diff(numbers), numbers[1] - numbers[0], atol=0))


def _compare_with_column(cell: str, column: list[str]) -> tuple[bool, bool]:
    """Return whether the number `cell` is far outside the range of `column`, and whether it has fewer decimals."""
    estimate = estimate_number(cell)
    column_estimates = list(filter(None, map(estimate_number, column[:_COMPARED_ROWS])))
    if estimate is None or len(column_estimates) < _MIN_RANGE_ROWS:
        return False, False
    numbers, decimal_counts = zip(*column_estimates, strict=True)
    span = max(numbers) - min(numbers)
    is_far = not min(numbers) - span <= estimate[0] <= max(numbers) + span
    return is_far, estimate[1] < statistics.median_low(decimal_counts)
