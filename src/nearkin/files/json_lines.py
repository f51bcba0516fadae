"""Reader for JSON Lines. A first pass finds the fields and their types, so that every chunk has the same columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from nearkin.files.records import iter_line_batches
from nearkin.files.source import TableSource
from nearkin.files.values import create_column, find_dtype, list_value_types
from nearkin.table.errors import check_column_count

_DECODER = msgspec.json.Decoder(dict[str, Any])


@dataclass
class FieldTypes:
    """The types of one field's values, and of their items where they are lists."""

    value_types: set[type] = field(default_factory=set)
    item_types: set[type] = field(default_factory=set)

    def add_values(self, values: list[Any]) -> None:
        self.value_types |= list_value_types(values)
        if list in self.value_types:
            self.item_types |= list_value_types(
                [*chain.from_iterable(value for value in values if type(value) is list)]
            )

    def find_dtype(self) -> Any:
        """Return the dtype that holds all values, or None if they are kept as text."""
        if self.value_types == {list} and (item_dtype := find_dtype(self.item_types)) is not None:
            return pl.List(item_dtype)
        return find_dtype(self.value_types)


JsonSchema = dict[str, FieldTypes]


def extend_schema(schema: JsonSchema, utf8_blocks: Iterable[bytes]) -> None:
    """Add to `schema` the fields of the text `utf8_blocks`, in the order of their first occurrence."""
    for records, _ in _iter_record_batches(utf8_blocks):
        names = dict.fromkeys(chain.from_iterable(records))
        check_column_count(len(schema.keys() | names))
        for name in names:
            schema.setdefault(name, FieldTypes()).add_values([record.get(name) for record in records])


def iter_json_chunks(utf8_blocks: Iterable[bytes], schema: JsonSchema) -> Iterator[TableSource]:
    """Yield a chunk with all columns of `schema` for about each of `utf8_blocks`."""
    if not schema:
        raise ValueError("The file is empty.")
    nested_kinds = {name: "nested values" for name, types in schema.items() if types.value_types & {list, dict}}
    for records, line_numbers in _iter_record_batches(utf8_blocks):
        columns = [
            create_column(name, [record.get(name) for record in records], types.find_dtype())
            for name, types in schema.items()
        ]
        yield TableSource.from_lines(pl.DataFrame(columns), line_numbers, nested_kinds)


def _iter_record_batches(utf8_blocks: Iterable[bytes]) -> Iterator[tuple[list[dict[str, Any]], list[int]]]:
    """Yield the objects of each block, and their line numbers."""
    for lines in iter_line_batches(utf8_blocks):
        yield [_decode_line(*numbered_line) for numbered_line in lines], [number for number, _ in lines]


def _decode_line(line_number: int, line: bytes) -> dict[str, Any]:
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(
            f"Line {line_number} is not one JSON object ({error}). "
            "Write one object on each line, with null and not NaN for a missing value."
        ) from None
