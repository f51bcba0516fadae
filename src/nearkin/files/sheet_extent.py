"""The limit on the size of a sheet, which is checked in its XML before the sheet is loaded."""

import posixpath
import re
import zipfile
from xml.etree import ElementTree

MAX_SHEET_CELLS = 40_000_000
_NONEMPTY_CELL_TAG = re.compile(rb' r="([A-Z]+)(\d{1,10})"[^>/]*>')  # captures the column letters and the row number
_SCAN_BLOCK_BYTES = 2**22
_SCAN_OVERLAP_BYTES = 200  # so that a tag that spans two blocks is matched


class SheetSizeError(ValueError):
    pass


def check_sheet_extent(archive: zipfile.ZipFile, sheet_name: str) -> None:
    """Reject a sheet whose bounding box is too large. calamine allocates all of it, and aborts if that fails."""
    column_letters = {b"A"}
    last_row = 1
    with archive.open(_find_sheet_member(archive, sheet_name)) as sheet_file:
        overlap = b""
        while block := sheet_file.read(_SCAN_BLOCK_BYTES):
            if cell_references := _NONEMPTY_CELL_TAG.findall(overlap + block):
                letters, row_numbers = zip(*cell_references, strict=True)
                column_letters.update(letters)
                last_row = max(last_row, *map(int, set(row_numbers)))
            overlap = block[-_SCAN_OVERLAP_BYTES:]
    last_column = max(column_letters, key=lambda letters: (len(letters), letters))
    if last_row * _parse_column_letters(last_column) > MAX_SHEET_CELLS:
        raise SheetSizeError(
            f"Sheet {sheet_name!r} extends to column {last_column.decode()} and row {last_row}, which spans more than "
            f"{MAX_SHEET_CELLS:,} cells. Clear any stray cells there, or save the table as CSV."
        )


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str:
    """Return the path in `archive` of the XML file of `sheet_name`."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    relationship_by_id = {relationship.get("Id"): relationship for relationship in relationships}
    matching_sheets = (sheet for sheet in sheets if sheet.get("name") == sheet_name)
    relationship_ids = [value for sheet in matching_sheets for key, value in sheet.items() if key.endswith("}id")]
    return posixpath.join("xl", relationship_by_id[relationship_ids[0]].attrib["Target"]).lstrip("/")


def _parse_column_letters(letters: bytes) -> int:
    """Return the position of a column: 1 for A, 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**exponent for exponent, letter in enumerate(reversed(letters)))
