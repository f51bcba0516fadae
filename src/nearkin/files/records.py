"""Splitting delimited text into records and fields. Every field stays a string, so that it can be written back."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.files.dialect import WHITESPACE, iter_lines
from nearkin.files.source import NumberedRows
from nearkin.table.errors import check_column_count

_MAX_FIELD_LENGTH = min(sys.maxsize, 2**31 - 1)  # fits a C long on every platform
_MAX_RECORD_BYTES = 2**26  # a longer record has a quotation mark that is never closed
_MIN_LAST_BLOCK_FRACTION = 0.25  # of a full block, so that a footer is never split
_COUNT_BLOCK_BYTES = 2**18  # keeps the temporary mask in the CPU cache
_QUOTED_TEXT = rb'"(?:[^"]++|"")*+"'


class Block(NamedTuple):
    """Whole records of delimited text, in UTF-8."""

    data: bytes
    separator: str  # one character
    line_offset: int  # the number of lines of the file before `data`

    def skip_lines(self, line_count: int) -> Block:
        byte_count = sum(len(line.encode()) for line in islice(iter_lines(self.data), line_count))
        return Block(self.data[byte_count:], self.separator, self.line_offset + line_count)


def iter_blocks(utf8_blocks: Iterable[bytes], separator: str) -> Iterator[tuple[Block, bool]]:
    """Cut `utf8_blocks` between records and remove their padding. Yield each block, and whether it is the last."""
    line_offset = 0
    for data, is_last in _align_blocks(utf8_blocks, " \t" if separator == WHITESPACE else separator):
        if separator == WHITESPACE:
            yield Block(_collapse_whitespace(data), " ", line_offset), is_last
        else:
            yield Block(_remove_quote_padding(data, separator), separator, line_offset), is_last
        if not is_last:
            line_offset += _count_byte(data, b"\n") or data.count(b"\r")


def iter_line_batches(utf8_blocks: Iterable[bytes]) -> Iterator[list[tuple[int, bytes]]]:
    """For about each of `utf8_blocks`, yield its non-blank lines with their numbers. No record may span lines."""
    first_number = 1
    for data, _ in _align_blocks(utf8_blocks, None):
        lines = data.splitlines()
        yield [(number, line) for number, line in enumerate(lines, first_number) if line and not line.isspace()]
        first_number += len(lines)


def _align_blocks(utf8_blocks: Iterable[bytes], separators: str | None) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks that end at a line break, and whether each is the last. With `separators`, fields may be quoted."""
    remaining_blocks = iter(utf8_blocks)
    pending = next(remaining_blocks, b"")
    min_block_bytes = _MIN_LAST_BLOCK_FRACTION * len(pending)
    for block in remaining_blocks:
        if len(block) >= min_block_bytes:
            stop = _find_records_end(pending, separators)
            if not stop and len(pending) > _MAX_RECORD_BYTES:  # parsing it reports the line
                stop = _find_records_end(pending, None)
            if stop:
                yield pending[:stop], False
                pending = pending[stop:]
        pending += block
    yield pending, True


def read_rows(block: Block, max_row_count: int | None = None) -> NumberedRows:
    """Split the first records of `block` leniently. There is one more number than rows: that of the next line."""
    reader = _create_reader(block, strict=False)
    rows = []
    line_numbers = [block.line_offset + 1]  # a record with a quoted line break spans several lines
    for record in islice(reader, max_row_count):
        check_column_count(len(record))
        rows.append([cell.strip() for cell in record])
        line_numbers.append(block.line_offset + reader.line_num + 1)
    return NumberedRows(rows, line_numbers, "line")


def get_tail(block: Block, line_count: int) -> Block:
    """Return about the last `line_count` lines of `block`, starting outside quotes."""
    data = block.data
    line_break = b"\n" if b"\n" in data else b"\r"
    start = len(data)
    quote_count = 0
    for tail_line_count in range(1, 2 * line_count):  # a stray quote may keep the count odd
        line_start = data.rfind(line_break, 0, max(start - 1, 0)) + 1
        quote_count += data.count(b'"', line_start, start)
        start = line_start
        if not start or (tail_line_count >= line_count and quote_count % 2 == 0):
            break
    tail = data[start:]
    return Block(tail, block.separator, block.line_offset + _count_byte(data, line_break) - tail.count(line_break))


def parse_block(block: Block, column_names: list[str]) -> tuple[pl.DataFrame, int]:
    """Return the non-blank records of `block`, and the number of blank ones. Raise ValueError for a malformed one."""
    frame = _parse_with_polars(block, column_names)
    if frame is not None:
        nonblank_frame = _drop_blank_rows(frame)
        return nonblank_frame, frame.height - nonblank_frame.height
    records = [record for _, record in _iter_records(block, column_names)]
    nonblank_records = list(filter(None, records))
    frame = pl.DataFrame(nonblank_records, dict.fromkeys(column_names, pl.String), orient="row")
    return frame.select(pl.all().replace("", None)), len(records) - len(nonblank_records)


def locate_record(block: Block, column_names: list[str], row_index: int) -> str:
    """Return the line of row `row_index` of what `parse_block` returns."""
    line_numbers = (line_number for line_number, record in _iter_records(block, column_names) if record)
    return f"line {next(islice(line_numbers, row_index, None))}"


def _find_records_end(data: bytes, separators: str | None) -> int:
    """Return the length of the complete records that `data` starts with. An inch mark inside a field opens nothing."""
    if separators is None or b'"' not in data:
        return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
    separator_class = re.escape(separators.encode())
    field_start = rb"(?:(?<![^%b\r\n])|(?<=[%b] ))" % (separator_class, separator_class)
    record = rb'(?:[^"\r\n]++|%b%b|(?!%b)")*+(?:\r?\n|\r(?!\Z))' % (field_start, _QUOTED_TEXT, field_start)
    match = re.match(rb"(?:%b)*+" % record, data)
    return match.end() if match else 0


def _remove_quote_padding(data: bytes, separator: str) -> bytes:
    """Remove the spaces around quoted fields, as in `a, "b"`. Spaces in and around other fields are content."""
    separator_bytes = separator.encode()
    paddings = (separator_bytes + b' "', separator_bytes + b'  "', b'" ' + separator_bytes)
    if separator == " " or b'"' not in data or not any(padding in data for padding in paddings):
        return data
    boundary = re.escape(separator_bytes) + rb"\r\n"
    return re.sub(rb"(?<![^%b]) *+(%b) *+(?![^%b])" % (boundary, _QUOTED_TEXT, boundary), rb"\1", data)


def _collapse_whitespace(data: bytes) -> bytes:
    """Leave one space between fields, and none at either end of a line."""
    segments = re.split(rb"((?<!\S)%b)" % _QUOTED_TEXT, data) if b'"' in data else [data]
    unquoted = b"\0".join(segments[::2]).replace(b"\t", b" ")  # decoded text has no null bytes
    while b"  " in unquoted:
        unquoted = unquoted.replace(b"  ", b" ")
    for line_break in (b"\n", b"\r"):
        unquoted = unquoted.replace(line_break + b" ", line_break).replace(b" " + line_break, line_break)
    segments[::2] = unquoted.strip(b" ").split(b"\0")
    return b"".join(segments)


def _count_byte(data: bytes, byte: bytes) -> int:
    """Return `data.count(byte)`, several times faster."""
    values = np.frombuffer(data, np.uint8)
    blocks = (values[offset : offset + _COUNT_BLOCK_BYTES] for offset in range(0, len(values), _COUNT_BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == byte[0])) for block in blocks)


def _create_reader(block: Block, strict: bool) -> Any:
    csv.field_size_limit(_MAX_FIELD_LENGTH)
    return csv.reader(iter_lines(block.data), delimiter=block.separator, strict=strict)


def _parse_with_polars(block: Block, column_names: list[str]) -> pl.DataFrame | None:
    """Parse `block` with polars' fast reader, or return None if its result might differ from the csv module's."""
    data, separator, _ = block
    if not separator.isascii() or not data:
        return None
    schema = dict.fromkeys(column_names, pl.String)
    # polars would decompress text that starts like a zlib stream, such as "x^2".
    skipped_prefix = b"\n" if data.startswith(b"x") else b""
    try:
        frame = pl.read_csv(
            skipped_prefix + data, has_header=False, separator=separator, schema=schema, skip_lines=len(skipped_prefix)
        )
    except pl.exceptions.PolarsError:
        return None
    # polars silently pads short rows, which only the number of unquoted separators reveals.
    separator_count = _count_byte(data, separator.encode())
    if b'"' in data:
        separators_per_row = pl.sum_horizontal(pl.all().str.count_matches(separator, literal=True))
        separator_count -= frame.select(separators_per_row.sum()).item()
    return frame if frame.width > 1 and separator_count == frame.height * (frame.width - 1) else None


def _drop_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    first_column = frame.to_series()
    # Empty cells and ASCII whitespace sort before "!".
    may_have_blank_rows = first_column.has_nulls() or first_column.min() < "!"  # type: ignore[operator]
    if not may_have_blank_rows:
        return frame
    return frame.filter(~pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == ""))


def _iter_records(block: Block, column_names: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the fields of each record. A blank record has no fields."""
    reader = _create_reader(block, strict=True)
    column_count = len(column_names)
    line_number = block.line_offset + 1
    try:
        for record in reader:
            if not any(map(str.strip, record)):
                record = []
            elif len(record) < column_count or any(map(str.strip, record[column_count:])):
                raise ValueError(_describe_ragged_row(line_number, len(record), column_names, block.separator))
            yield line_number, record[:column_count]
            line_number = block.line_offset + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line_number} has a quotation mark that is not closed properly ({error}).") from None


def _describe_ragged_row(line_number: int, field_count: int, column_names: list[str], separator: str) -> str:
    column_count = len(column_names)
    if field_count < column_count:
        problem = f"column {column_names[field_count]!r} is missing"
    else:
        problem = f"column {column_count + 1} has no name"
    return (
        f"Line {line_number} has {field_count} fields, not {column_count}: {problem}. "
        f"The separator in use is {separator!r} (--sep). If the line is not part of the table, "
        "specify where that starts or ends (--header-row, --footer-rows)."
    )
