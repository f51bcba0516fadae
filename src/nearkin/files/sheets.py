"""The region stage of a workbook: which sheet holds the data, among covers, codebooks and hidden sheets."""

import re
import zipfile
from itertools import islice
from typing import Any, NamedTuple

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nearkin.files.cells import count_typical_cells, is_value
from nearkin.files.sheet_extent import SheetSizeError, check_sheet_extent
from nearkin.files.source import Notice
from nearkin.files.values import format_cell

# All values are empirical.
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 10
_MIN_TABLE_ROWS = 4
_MIN_SIZE_FRACTION = 0.25  # of the largest sheet's cells, for an earlier sheet to be preferred to it
_MIN_DESCRIBED_COLUMNS = 2
_MAX_DESCRIBED_SHEETS = 10
_NOTES_NAME = re.compile(
    r"(?i)\b(about|read.?me|notes?|info(rmation)?|cover|contents|legend|code.?book|dictionary|meta.?data|instructions?"
    r"|definitions?|description|variables|hinweise?|inhalt)\b"
)


class _Candidate(NamedTuple):
    sheet: Any
    rows: list[list[str]]  # the first ones, as text

    def count_cells(self) -> int:
        return self.sheet.height * count_typical_cells(self.rows)

    def is_table(self) -> bool:
        """Return whether the sheet has enough rows, and is not one column of prose."""
        cells = [cell for row in self.rows for cell in row if cell]
        is_prose = count_typical_cells(self.rows) <= 1 and 2 * sum(map(is_value, cells)) <= len(cells)
        return sum(map(any, self.rows)) >= _MIN_TABLE_ROWS and not is_prose

    def describes(self, other: _Candidate) -> bool:
        """Return whether one of this sheet's first columns lists the column names of `other`, as a codebook does."""
        columns = [set(column) - {""} for column in islice(zip(*self.rows, strict=True), 3)]
        full_count = max(count_typical_cells(other.rows), _MIN_DESCRIBED_COLUMNS)
        own_header = next(map(set, filter(all, self.rows)), set())
        return any(
            len(names := (column - own_header) & {cell for cell in row if not is_value(cell)}) >= _MIN_DESCRIBED_COLUMNS
            and 2 * len(names) > min(full_count, _SAMPLE_ROWS)
            for row in other.rows[:_MAX_TITLE_ROWS]
            for column in columns
        )


def select_sheet(
    workbook: CalamineWorkbook, archive: zipfile.ZipFile, selector: str | None
) -> tuple[Any, list[Notice]]:
    """Load the sheet `selector`, or else the first visible one with data. A notice names any other with data."""
    if selector is not None:
        return _load_sheet(workbook, archive, _find_sheet_name(selector, workbook.sheet_names)), []
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    worksheets = [sheet for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible] or worksheets
    if not worksheets:
        raise ValueError("The workbook has no sheets.")
    candidates: list[_Candidate] = []
    other_names = []
    for metadata in worksheets:
        try:
            sheet = _load_sheet(workbook, archive, metadata.name)
        except SheetSizeError:
            if not any(map(_Candidate.is_table, candidates)):
                raise
            other_names.append(metadata.name)
            continue
        rows = [[format_cell(value).strip() for value in row] for row in sheet.to_python(nrows=_SAMPLE_ROWS)]
        candidates.append(_Candidate(sheet, rows))
    tables = _list_tables(candidates)
    min_cell_count = _MIN_SIZE_FRACTION * max(map(_Candidate.count_cells, tables))
    sheet = next(table.sheet for table in tables if table.count_cells() >= min_cell_count)
    other_names += [table.sheet.name for table in tables if table.sheet is not sheet and table.is_table()]
    message = f"Left out other sheets with data: {', '.join(map(repr, other_names))} (--sheet)."
    return sheet, [Notice(message)] if other_names else []


def _list_tables(candidates: list[_Candidate]) -> list[_Candidate]:
    """Narrow `candidates` by each test of a data sheet in turn, unless none would remain."""
    tables = [candidate for candidate in candidates if candidate.count_cells()] or candidates
    tables = [table for table in tables if not _NOTES_NAME.search(table.sheet.name.replace("_", " "))] or tables
    tables = [table for table in tables if table.is_table()] or tables
    largest_tables = sorted(tables, key=_Candidate.count_cells)[-_MAX_DESCRIBED_SHEETS:]
    return [
        table for table in tables if not any(table.describes(other) for other in largest_tables if other is not table)
    ] or tables


def _load_sheet(workbook: CalamineWorkbook, archive: zipfile.ZipFile, name: str) -> Any:
    check_sheet_extent(archive, name)
    return workbook.get_sheet_by_name(name, load_merged_cells=True)


def _find_sheet_name(selector: str, sheet_names: list[str]) -> str:
    """Return the sheet that `selector` refers to, by name or by position from 1."""
    if selector in sheet_names:
        return selector
    if selector.isdecimal() and 1 <= int(selector) <= len(sheet_names):
        return sheet_names[int(selector) - 1]
    raise ValueError(f"There is no sheet {selector!r}. The sheets are {', '.join(map(repr, sheet_names))}.")
