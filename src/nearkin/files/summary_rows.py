"""The region stage, on parsed rows: totals and averages at the end of a table.

A label is not enough, since Total is also a company and Max a person. The row's other cells must agree with it.
"""

import re
from typing import Any

import numpy as np
import polars as pl

from nearkin.files.cells import estimate_number, is_text, is_value
from nearkin.files.source import Notice, TableSource, format_excerpt
from nearkin.table.dtypes import convert_to_text
from nearkin.table.names import clear_name
from nearkin.table.numbers import parse_formatted_numbers, parse_plain_numbers

_TOTAL_LABEL = re.compile(
    r"(?i)((grand |sub-?)?totals?( .{1,20})?|sum(me|a)?|(ins)?gesamt(summe|ergebnis)?"
    r"|totale|totaal|合[计計]|总计|итого|всего):?"
)
_MEAN_LABEL = re.compile(r"(?i)(mean|average|avg\.?|mittelwert|durchschnitt|moyenne|promedio|median):?")
_OTHER_LABEL = re.compile(r"(?i)(min(imum)?|max(imum)?|count|n|sd|se|sem|std?\.? ?(dev\.?)?|standard deviation):?")

# All values are empirical.
_TAIL_ROWS = 20
_MAX_COMPARED_COLUMNS = 30
_MIN_DATA_ROWS = 2
_MIN_UNLABELED_DATA_ROWS = 4
_SUM_TOLERANCE = 0.002  # relative, for rounded summands
_MEAN_TOLERANCE = 0.02  # in standard deviations
_MIN_UNLABELED_RATIO = 1.5  # of an unlabeled total to the largest of the last values above it, in some column
_MIN_TOTAL_RATIO = 2  # to the largest value of a column whose summands are incomplete


def drop_summary_rows(source: TableSource, is_whole_table: bool) -> None:
    """Remove the totals and averages from the end of `source`, which is the last chunk of a table, and report them."""
    frame = pl.DataFrame(source.frame.get_columns()[:_MAX_COMPARED_COLUMNS])
    if frame.height <= _MIN_DATA_ROWS:
        return
    tail_columns = [convert_to_text(column.tail(_TAIL_ROWS)).to_list() for column in frame]
    tail = [[(cell or "").strip() for cell in row] for row in zip(*tail_columns, strict=True)]
    row_count = _count_labeled_summaries(frame, tail) or int(_is_unlabeled_total(frame, tail, is_whole_table))
    if row_count:
        start = frame.height - row_count
        locations = dict.fromkeys(map(source.locate_row, (start, frame.height - 1)))
        message = f"Left out {' to '.join(locations)}: totals or averages of the rows above (--footer-rows)."
        source.notices.append(Notice(message, format_excerpt(tail[-row_count:])))
        source.frame = source.frame[:start]
    elif _TOTAL_LABEL.fullmatch(label := _get_label(tail[-1])) and label not in map(_get_label, tail[:-1]):
        location = source.locate_row(frame.height - 1)
        message = f"Kept {location}: its numbers are not the totals of the rows above (--footer-rows 1 leaves it out)."
        source.notices.append(Notice(message, format_excerpt(tail[-1:])))


def _get_label(row: list[str]) -> str:
    return next(filter(is_text, row), "")


def _count_labeled_summaries(frame: pl.DataFrame, tail: list[list[str]]) -> int:
    """Return the size of the longest run of labeled last rows in which one summarizes all rows above the run."""
    labels = list(map(_get_label, tail))
    run_length = 0
    for label in reversed(labels[_MIN_DATA_ROWS:]):
        is_statistic = any(pattern.fullmatch(label) for pattern in (_TOTAL_LABEL, _MEAN_LABEL, _OTHER_LABEL))
        if not is_statistic or labels.count(label) > 1:
            break
        run_length += 1
    for row_count in range(run_length, 0, -1):
        body = frame[:-row_count]
        if any(_matches_statistic(row, body) for row in tail[-row_count:]):
            return row_count
        if _has_summary_layout(tail[-row_count], tail[:-row_count]):
            return row_count
    return 0


def _matches_statistic(row: list[str], body: pl.DataFrame) -> bool:
    """Return whether the numbers of `row` are the statistic of `body` that its label names."""
    label = _get_label(row)
    indices = _list_number_indices(row)
    if _TOTAL_LABEL.fullmatch(label):
        return any(_equals_sum(*pair) for index in indices for pair in _list_readings(row[index], body[:, index]))
    if not _MEAN_LABEL.fullmatch(label) or not indices:
        return False
    statistic: Any = np.median if label.lower().startswith("median") else np.mean
    return all(
        any(
            abs(value - statistic(column)) <= _MEAN_TOLERANCE * column.std() + _get_rounding_error(row[index])
            for value, column in _list_readings(row[index], body[:, index])
        )
        for index in indices
    )


def _has_summary_layout(row: list[str], rows_above: list[list[str]]) -> bool:
    """Return whether `row` differs from `rows_above` as a summary does, even if its numbers cannot be verified."""
    label = _get_label(row)
    is_qualified = " " in label and not label.lower().startswith("grand")  # "Total Recall" is a title
    if is_qualified or _OTHER_LABEL.fullmatch(label):
        return False
    columns = list(zip(*rows_above, strict=False))
    is_above_values = all(map(is_value, columns[row.index(label)]))
    lacks_text = any(not cell and all(map(is_text, column)) for cell, column in zip(row, columns, strict=True))
    if is_above_values or lacks_text or label.lower().startswith("grand"):
        return True
    ratios = [ratio for cell, column in zip(row, columns, strict=True) if (ratio := _divide_by_maximum(cell, column))]
    return bool(_TOTAL_LABEL.fullmatch(label) and ratios) and (min(ratios) > 1 or max(ratios) > _MIN_TOTAL_RATIO)


def _is_unlabeled_total(frame: pl.DataFrame, tail: list[list[str]], is_whole_table: bool) -> bool:
    """Return whether the last row has only numbers, each of which is the sum of its column."""
    *rows_above, row = tail
    if _get_label(row) or len(rows_above) < _MIN_UNLABELED_DATA_ROWS:
        return False
    indices = _list_number_indices(row)
    has_evidence = len(indices) > 1 or (len(indices) == 1 and bool(_get_label(rows_above[-1])))
    # Few data rows pass this test, which spares them the parsing of whole columns.
    ratios = [_divide_by_maximum(row[index], tuple(other[index] for other in rows_above)) for index in indices]
    if not has_evidence or max(ratios) <= _MIN_UNLABELED_RATIO:
        return False

    def is_total(value: float, column: np.ndarray) -> bool:
        return _equals_sum(value, column) if is_whole_table else value > column.sum() > 0

    return all(any(is_total(*pair) for pair in _list_readings(row[index], frame[:-1, index])) for index in indices)


def _list_number_indices(row: list[str]) -> list[int]:
    return [index for index, cell in enumerate(row) if estimate_number(cell)]


def _list_readings(cell: str, column: pl.Series) -> list[tuple[float, np.ndarray]]:
    """Return the number in `cell` and the numbers in `column`, under each decimal mark that fits them."""
    text = convert_to_text(clear_name(column)).clone().append(pl.Series([cell]))
    parsed = parse_plain_numbers(text, None) or parse_formatted_numbers(text)
    return [
        (values[-1], values[:-1].drop_nulls().to_numpy())
        for values in parsed.values_by_mark.values()
        if values[-1] is not None and values.count() > _MIN_DATA_ROWS
    ]


def _equals_sum(value: float, column: np.ndarray) -> bool:
    return bool(np.count_nonzero(column) > 1 and abs(value - column.sum()) < _SUM_TOLERANCE * abs(value))


def _get_rounding_error(cell: str) -> float:
    _, decimal_count = estimate_number(cell) or (0, 0)
    return 0.5 * 10.0**-decimal_count


def _divide_by_maximum(cell: str, column: tuple[str, ...]) -> float:
    """Return the magnitude of the number `cell` relative to the largest in `column`, or 0 if either has none."""
    estimate = estimate_number(cell)
    maximum = max((abs(number) for number, _ in filter(None, map(estimate_number, column))), default=0)
    return abs(estimate[0]) / maximum if estimate and maximum else 0
