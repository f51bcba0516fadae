"""Reader for Weka's ARFF format, dense or sparse. Cells stay text, as in a CSV file."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import polars as pl

from nearkin.files.records import iter_line_batches
from nearkin.files.source import TableSource
from nearkin.table.errors import check_column_count

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)")
_FIELD = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*)\s*")  # a sparse field starts with its index
_COMMENT_OR_QUOTED = re.compile(rf"((?<![^\s,{{])(?:{_QUOTED}))|(?<!\S)%.*")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}


class _Attribute(NamedTuple):
    name: str
    is_nominal: bool
    default_cell: str  # what a sparse row omits


def iter_arff_chunks(utf8_blocks: Iterable[bytes]) -> Iterator[TableSource]:
    """Yield a chunk of rows for about each of `utf8_blocks`. Nominal attributes are categories, even of digits."""
    attributes: list[_Attribute] = []
    is_in_data = False
    for lines in iter_line_batches(utf8_blocks):
        rows = []
        line_numbers = []
        for line_number, line_bytes in lines:
            line = line_bytes.decode()
            line = (_COMMENT_OR_QUOTED.sub(r"\1", line) if "%" in line else line).strip()
            if line and is_in_data:
                rows.append(_parse_row(line, attributes, line_number))
                line_numbers.append(line_number)
            elif line.lower() == "@data":
                is_in_data = True
            elif line and not line.lower().startswith("@relation"):
                attributes.append(_parse_attribute(line, line_number))
                check_column_count(len(attributes))
        if is_in_data:
            frame = pl.DataFrame(rows, [(attribute.name, pl.String) for attribute in attributes], orient="row")
            kinds = {attribute.name: "category" for attribute in attributes if attribute.is_nominal}
            chunk = TableSource.from_lines(frame, line_numbers, kinds)
            chunk.numeric_text_names = [name for name in frame.columns if name not in kinds]
            yield chunk
    if not is_in_data:
        raise ValueError("The ARFF file has no @data line.")


def _parse_attribute(line: str, line_number: int) -> _Attribute:
    match = _ATTRIBUTE.match(line)
    if match is None or match[2].lower().startswith("relational"):
        raise ValueError(f"Line {line_number} is not an @attribute of numbers, dates, strings or nominal values.")
    is_nominal = match[2].startswith("{")
    default_cell = _unquote(_split_fields(match[2].strip("{}"))[0]) if is_nominal else "0"
    return _Attribute(_unquote(match[1]), is_nominal, default_cell)


def _parse_row(line: str, attributes: list[_Attribute], line_number: int) -> list[str | None]:
    if not line.startswith("{"):
        fields = _split_fields(line)
        if len(fields) != len(attributes):
            raise ValueError(f"Line {line_number} has {len(fields)} values for {len(attributes)} attributes.")
        return list(map(_parse_cell, fields))
    cells: list[str | None] = [attribute.default_cell for attribute in attributes]
    for entry in filter(None, _split_fields(line[1:].removesuffix("}"))):
        index, *value = entry.split(maxsplit=1)
        if not index.isdecimal() or int(index) >= len(cells) or not value:
            raise ValueError(f"Line {line_number} has {entry!r}; expected an index below {len(cells)} and a value.")
        cells[int(index)] = _parse_cell(value[0])
    return cells


def _split_fields(text: str) -> list[str]:
    fields = _FIELD.findall(text) if "'" in text or '"' in text else text.split(",")
    return [field.strip() for field in fields]


def _parse_cell(field: str) -> str | None:
    return None if field == "?" else _unquote(field)


def _unquote(field: str) -> str:
    if len(field) < 2 or field[0] not in "'\"" or field[-1] != field[0]:
        return field
    return re.sub(r"\\(.)", lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), field[1:-1])
