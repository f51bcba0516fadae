"""Reader for one sheet of an xlsx workbook. It passes the sheet through the same region and header stages as text."""

import re
import zipfile
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError

from nearkin.files.footer import count_tail_rows, find_footer
from nearkin.files.header import count_sample_rows, detect_header
from nearkin.files.sheets import select_sheet
from nearkin.files.source import (
    NumberedRows,
    ReadOptions,
    TableSource,
    check_archive_size,
    format_row_location,
    report_blank_rows,
)
from nearkin.files.summary_rows import drop_summary_rows
from nearkin.files.values import create_column, find_dtype, format_cell, list_value_types
from nearkin.float_limits import MAX_CONTIGUOUS_INTEGER

_SERIAL_EPOCH = datetime(1899, 12, 31)  # serial number 0, which a time of day is counted from
_MAX_TIME_YEAR = 1900  # a time of 24 hours or more shows as a date in this year
_DECIMAL_COMMA = re.compile(r"\W*\d[\d.\s]*,(\d\d?|\d{4,})\W*")  # with three digits, it may separate thousands
_DECIMAL_SAMPLE_ROWS = 1000

_Rows = list[list[Any]]


def read_workbook(file: IO[bytes], options: ReadOptions) -> TableSource:
    """Read the data sheet of the xlsx `file`."""
    try:
        archive = zipfile.ZipFile(file)
        check_archive_size(archive, "Save the sheet as CSV or Parquet.")
        file.seek(0)
        workbook = CalamineWorkbook.from_filelike(file)
        sheet, notices = select_sheet(workbook, archive, options.sheet)
    except (zipfile.BadZipFile, KeyError, RuntimeError, ParseError, CalamineError) as error:
        raise ValueError(f"The file is not a readable xlsx workbook: {str(error).splitlines()[0]}") from None
    source = _read_sheet(sheet, options)
    sheet_count = len(workbook.sheet_names)
    source.notes.insert(
        0, f"Read sheet {sheet.name!r}{f', one of {sheet_count} (--sheet)' if sheet_count > 1 else ''}."
    )
    source.notices = [*notices, *source.notices]
    return source


def _read_sheet(sheet: Any, options: ReadOptions) -> TableSource:
    """Read `sheet`, without its blank rows and its columns that have neither a name nor a value."""
    top, left = sheet.start or (0, 0)
    rows = [[None] * sheet.width] * top + sheet.to_python(preserve_errors=True, empty_as_none=True)
    merged_ranges = [
        (range(first_row, last_row + 1), range(first_column - left, last_column - left + 1))
        for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges
        if top <= first_row < len(rows) and 0 <= first_column - left < sheet.width
    ]
    # A title or a note that is merged across columns must not look like a full row, so those are filled later.
    _fill_ranges(rows, [(row_range, column_range[:1]) for row_range, column_range in merged_ranges])
    head = _format_rows(rows, 0, top + count_sample_rows(options, sheet.width))
    header = detect_header(head, options)
    tail_start = max(header.first_data_row, len(rows) - count_tail_rows(options, sheet.width))
    tail_length, notices = find_footer(_format_rows(rows, tail_start, len(rows)), header.profile, options.footer_rows)
    body_range = range(header.first_data_row, tail_start + tail_length)
    row_indices = [index for index in body_range if any(map(_is_filled, rows[index]))]
    body_merges = [ranges for ranges in merged_ranges if ranges[0].start in body_range]
    _fill_ranges(rows, body_merges)

    name_row = head.rows[header.name_row] if header.name_row is not None else [""] * sheet.width
    data_rows = [rows[index] for index in row_indices]
    frame, numeric_text_names = _create_frame(header.column_names, name_row, data_rows, options.decimal)
    source = TableSource(
        frame,
        [*header.notes, *(["The value of a merged cell counts for each cell that it covers."] if body_merges else [])],
        lambda row_index: format_row_location(row_indices[row_index]),
        notices=[*header.notices, *notices, *report_blank_rows(len(body_range) - len(row_indices))],
        declared_kinds=header.declared_kinds,
        has_row_options=True,
        numeric_text_names=numeric_text_names,
    )
    if options.footer_rows is None:
        drop_summary_rows(source, is_whole_table=True)
    if source.frame.height < len(data_rows):  # a label such as "Total" may have made its column text
        del data_rows[source.frame.height :]
        source.frame, _ = _create_frame(header.column_names, name_row, data_rows, options.decimal)
    return source


def _fill_ranges(rows: _Rows, merged_ranges: list[tuple[range, range]]) -> None:
    """Copy the value of each merged range, which is in its first cell, to its other cells."""
    for row_range, column_range in merged_ranges:
        value = rows[row_range.start][column_range.start]
        for row in rows[row_range.start : row_range.stop]:
            columns = slice(column_range.start, column_range.stop)
            row[columns] = [value] * len(row[columns])


def _is_filled(value: Any) -> bool:
    return value is not None and (not isinstance(value, str) or bool(value.strip()))


def _format_rows(rows: _Rows, start: int, stop: int) -> NumberedRows:
    text_rows = [[format_cell(_normalize_value(value)).strip() for value in row] for row in rows[start:stop]]
    return NumberedRows(text_rows, range(start + 1, stop + 2), "row")


def _create_frame(
    names: list[str], name_row: list[str], rows: _Rows, decimal_mark: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return the columns of `rows` that have a name or a value, and the names of those that mix numbers with text.

    Such a column is text, in which the number cells take the decimal mark of the sheet's text cells.
    """
    raw_columns = zip(*rows, strict=True) if rows else [()] * len(names)
    columns = {
        name: _normalize_column(values)
        for name, header_cell, values in zip(names, name_row, raw_columns, strict=True)
        if header_cell or any(map(_is_filled, values))
    }
    sample = (value for values in columns.values() for value in values[:_DECIMAL_SAMPLE_ROWS] if type(value) is str)
    has_decimal_comma = decimal_mark == "," if decimal_mark else any(map(_DECIMAL_COMMA.fullmatch, sample))
    series = []
    mixed_names = []
    for name, values in columns.items():
        types = list_value_types(values)
        if str in types and types & {int, float}:
            mixed_names.append(name)
            if has_decimal_comma:
                values = [str(value).replace(".", ",") if type(value) is float else value for value in values]
        series.append(create_column(name, values, find_dtype(types)))
    return pl.DataFrame(series), mixed_names


def _normalize_column(raw_values: Sequence[Any]) -> list[Any]:
    values = list(map(_normalize_value, raw_values))
    types = set(map(type, values))
    is_elapsed_time = time in types and bool(types & {timedelta, datetime})
    return list(map(_convert_to_duration, values)) if is_elapsed_time or {timedelta, datetime} <= types else values


def _normalize_value(value: Any) -> Any:
    """Restore an integer, which a workbook stores as a float, and spell out an error such as #N/A."""
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) < MAX_CONTIGUOUS_INTEGER else value
    if type(value) is CellError:
        return value.value
    return None if value == "" else value


def _convert_to_duration(value: Any) -> Any:
    """Convert a time of day, or a longer time that the workbook shows as a date, to the time since midnight."""
    if isinstance(value, time):
        value = datetime.combine(_SERIAL_EPOCH, value)
    return value - _SERIAL_EPOCH if isinstance(value, datetime) and value.year <= _MAX_TIME_YEAR else value
