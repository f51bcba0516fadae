"""Writer for xlsx. A column with a value that Excel cannot hold is written as text."""

import io
from collections.abc import Collection
from datetime import date, datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import polars as pl
from xlsxwriter import Workbook

from nearkin.files.number_text import MAX_EXACT_DIGITS, list_notations
from nearkin.table.dtypes import convert_to_text

# Excel's limits.
MAX_SHEET_ROWS = 1_048_575  # excluding the header
_MAX_SHEET_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767
_MIN_DATE = date(1900, 3, 1)  # programs disagree on earlier days, since Excel counts a 29 February 1900
_NANOSECONDS_PER_TICK = 1_000_000  # Excel keeps milliseconds

_NUMBER_FORMAT_BY_DTYPE = {
    pl.Date: "yyyy-mm-dd",
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.Time: "hh:mm:ss",
    pl.Duration: "[h]:mm:ss",
}
# Column widths, in characters.
_MIN_COLUMN_WIDTH = 9
_MAX_COLUMN_WIDTH = 40
_COLUMN_PADDING = 2
_BATCH_ROWS = 10_000


class _ExactFloat(float):
    """A float that prints all its digits. xlsxwriter formats 16, and float64 needs up to 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(float(self)).removesuffix(".0")


class _SheetColumn(NamedTuple):
    values: pl.Series
    number_format: str = ""
    numbers: pl.Series | None = None  # written in place of `values`, where not null

    def list_cells(self, start: int, stop: int) -> list[Any]:
        cells = self.values[start:stop].to_list()
        if self.numbers is None:
            return cells
        numbers = self.numbers[start:stop].to_list()
        return [cell if number is None else _ExactFloat(number) for cell, number in zip(cells, numbers, strict=True)]


def write_workbook(
    names: list[str], frame: pl.DataFrame, numeric_indices: Collection[int], file: BinaryIO, temp_directory: Path
) -> None:
    """Write `frame` under the header `names`. The text columns `numeric_indices` may hold numbers."""
    columns = [_prepare_column(values, index in numeric_indices) for index, values in enumerate(frame)]
    _check_sheet_limits(frame.height, [column.values for column in columns])
    buffer = io.BytesIO()
    with Workbook(buffer, {"constant_memory": True, "tmpdir": temp_directory}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # never a formula or a link
        sheet.add_write_handler(_ExactFloat, lambda sheet, *cell: sheet.write_number(*cell))
        sheet.freeze_panes(1, 0)
        for index, (name, (_, number_format, _)) in enumerate(zip(names, columns, strict=True)):
            width = max(len(number_format), min(len(name), _MAX_COLUMN_WIDTH), _MIN_COLUMN_WIDTH) + _COLUMN_PADDING
            cell_format = workbook.add_format({"num_format": number_format}) if number_format else None
            sheet.set_column(index, index, width, cell_format)
        sheet.write_row(0, 0, names, workbook.add_format({"bold": True}))
        for start in range(0, frame.height, _BATCH_ROWS):
            rows = zip(*(column.list_cells(start, start + _BATCH_ROWS) for column in columns), strict=True)
            for row_index, row in enumerate(rows, start + 1):
                sheet.write_row(row_index, 0, row)
    file.write(buffer.getbuffer())


def _prepare_column(values: pl.Series, may_hold_numbers: bool) -> _SheetColumn:
    dtype = values.dtype
    if dtype == pl.String:
        return _restore_numbers(values) if may_hold_numbers else _SheetColumn(values)
    if dtype.is_float():
        # Through text, so that the float32 0.1 does not become 0.10000000149. An infinity stays text.
        values = values.fill_nan(None)
        numbers = values if dtype == pl.Float64 else values.cast(pl.String).cast(pl.Float64)
        return _SheetColumn(values.cast(pl.String), "", numbers.set(numbers.is_infinite(), None))
    if not _fits_cells(values):
        return _SheetColumn(convert_to_text(values))
    if isinstance(dtype, pl.Decimal):
        return _SheetColumn(values.cast(pl.String).cast(pl.Float64), _get_fixed_format(dtype.scale))
    return _SheetColumn(values, _NUMBER_FORMAT_BY_DTYPE.get(dtype.base_type(), ""))


def _restore_numbers(text: pl.Series) -> _SheetColumn:
    """Write the cells that have digits as numbers if all of them round-trip. Others, such as "NA", stay text."""
    has_digits = text.str.contains(r"\d")
    notations = list_notations(text.filter(has_digits))
    if not notations:
        return _SheetColumn(text)
    number_format = _get_fixed_format(notations[0].min_decimals) if notations[0].is_fixed else ""
    return _SheetColumn(text, number_format, text.cast(pl.Float64, strict=False).set(~has_digits, None))


def _get_fixed_format(decimal_count: int) -> str:
    return f"{0:.{decimal_count}f}"


def _fits_cells(values: pl.Series) -> bool:
    """Return whether Excel's own cell types hold all `values`, which are neither text nor floats."""
    dtype = values.dtype
    if dtype in (pl.Boolean, pl.Null) or not values.count():
        return True
    if dtype.is_integer() or dtype == pl.Decimal:
        digits = values.cast(pl.String).str.replace(r"(\.\d*?)0+$", "${1}").str.replace_all(r"^[-0.]+|\.", "")
        return bool((digits.str.len_bytes() <= MAX_EXACT_DIGITS).all())
    if not dtype.is_temporal() or getattr(dtype, "time_zone", None):
        return False
    earliest: Any = values.min()
    if dtype in (pl.Date, pl.Datetime) and (earliest.date() if type(earliest) is datetime else earliest) < _MIN_DATE:
        return False
    if dtype == pl.Date:
        return True
    ticks = values.to_physical()
    nanoseconds_per_unit = {"ms": 1_000_000, "us": 1000, "ns": 1}[getattr(dtype, "time_unit", "ns")]
    is_negative = dtype == pl.Duration and (ticks < 0).any()
    return not is_negative and (ticks % (_NANOSECONDS_PER_TICK // nanoseconds_per_unit) == 0).all()


def _check_sheet_limits(row_count: int, columns: list[pl.Series]) -> None:
    text_columns = (column for column in columns if column.dtype == pl.String)
    has_long_cell = any((column.str.len_chars() > _MAX_CELL_LENGTH).any() for column in text_columns)
    if row_count > MAX_SHEET_ROWS or len(columns) > _MAX_SHEET_COLUMNS or has_long_cell:
        raise ValueError(
            f"A sheet holds at most {MAX_SHEET_ROWS:,} rows, {_MAX_SHEET_COLUMNS:,} columns and "
            f"{_MAX_CELL_LENGTH:,} characters per cell. Write CSV or Parquet instead."
        )
