"""The options and the result of reading a table file."""

import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

MAX_DECOMPRESSED_BYTES = 2**30  # of a workbook, an .npz archive, or a gzip file that is read in one piece
_MAX_EXCERPT_LENGTH = 70


@dataclass(frozen=True)
class ReadOptions:
    """The user's description of a file; None means that the reader detects it. The fields are command-line options."""

    sep: str | None = None  # one character, or "whitespace"
    encoding: str | None = None
    header_row: int | None = None  # from 1; 0 for no header
    sheet: str | None = None
    extra_header_rows: int | None = None  # non-blank rows between the header and the data
    footer_rows: int | None = None  # non-blank rows below the data
    decimal: str | None = None  # the decimal mark of the numbers that a sheet holds as text


class Notice(NamedTuple):
    """Something that the reader left out or had to guess. Every command prints it on standard error."""

    message: str  # a sentence without cell values, so that it may be stored in a model or a report
    excerpt: str = ""  # cell values, which may belong to an ignored column
    is_in_summary: bool = True


def format_row_location(row_index: int) -> str:
    return f"row {row_index + 1}"


@dataclass
class TableSource:
    """A table or a chunk of one, with what the reader detected about its file."""

    frame: pl.DataFrame
    notes: list[str] = field(default_factory=list)  # the file's format, as sentences for the summary
    locate_row: Callable[[int], str] = format_row_location  # from a row index to its location, such as "line 12"
    sep: str | None = None  # the separator of text output; set only if all cells were read as text
    needs_bom: bool = False  # whether text output should start with a byte-order mark
    notices: list[Notice] = field(default_factory=list)
    declared_kinds: dict[str, str] = field(default_factory=dict)  # by column name, where the file determines it
    has_row_options: bool = False  # whether options such as --footer-rows apply to the format
    numeric_text_names: list[str] = field(default_factory=list)  # without `sep`, the string columns that hold numbers

    @classmethod
    def from_slice(cls, frame: pl.DataFrame, start_row: int) -> Self:
        """Wrap the rows of a file from index `start_row` on."""
        return cls(frame, [], lambda row_index: format_row_location(start_row + row_index))

    @classmethod
    def from_lines(cls, frame: pl.DataFrame, line_numbers: list[int], declared_kinds: dict[str, str]) -> Self:
        """Wrap rows that each are one of the lines `line_numbers`."""
        numbers = np.array(line_numbers)
        return cls(frame, [], lambda row_index: f"line {numbers[row_index]}", declared_kinds=declared_kinds)


class NumberedRows(NamedTuple):
    """Consecutive rows of a file, as stripped text. The stages that find the table's region work on these."""

    rows: list[list[str]]
    numbers: Sequence[int]  # of each row in its file, from 1
    unit: str  # what `numbers` count: "line" or "row"

    def list_nonblank(self, start: int = 0, stop: int | None = None) -> list[int]:
        return [index for index in range(len(self.rows))[start:stop] if any(self.rows[index])]

    def report_omission(self, start: int, stop: int, reason: str) -> list[Notice]:
        """Return a notice that the rows from `start` up to `stop` are left out, unless all are blank."""
        indices = self.list_nonblank(start, stop)
        if not indices:
            return []
        first_number, last_number = self.numbers[indices[0]], self.numbers[indices[-1]]
        location = (
            f"{self.unit} {first_number}" if len(indices) == 1 else f"{self.unit}s {first_number} to {last_number}"
        )
        return [Notice(f"Left out {location}: {reason}.", format_excerpt(self.rows[index] for index in indices))]


def check_archive_size(archive: zipfile.ZipFile, advice: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_DECOMPRESSED_BYTES:
        raise ValueError(f"The file unpacks to more than {MAX_DECOMPRESSED_BYTES >> 30} GB. {advice}")


def format_excerpt(rows: Iterable[Iterable[Any]]) -> str:
    """Return the start of each of `rows`, on one line."""
    lines = [", ".join(str(cell) for cell in row if cell not in (None, "")) for row in rows]
    lines = [line if len(line) <= _MAX_EXCERPT_LENGTH else f"{line[:_MAX_EXCERPT_LENGTH]}..." for line in lines]
    return " | ".join(lines if len(lines) <= 4 else [*lines[:2], "...", lines[-1]])


def report_blank_rows(blank_count: int) -> list[Notice]:
    """Return a notice of the empty rows among the data, if any. They hold nothing, so the summary omits them."""
    if not blank_count:
        return []
    return [Notice(f"Left out {blank_count:,} empty {'row' if blank_count == 1 else 'rows'}.", is_in_summary=False)]
