"""Sections of headings, sentences and tables, and their plain-text format.

`nearkin --help` imports this module, so it imports rich only to format a table.
"""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from nearkin.patterns import CONTROL_CHARACTER_PATTERN

MAX_CELL_LENGTH = 48  # characters; empirical, so that a cell of free text leaves space for other columns
_MAX_LISTED_COLUMNS = 40
_ELLIPSIS = "..."
_INDENT = "  "
_COLUMN_SPACING = len(_INDENT)

# Floats in this range print as integers with thousands separators. Above it, float64 does not resolve every digit.
_MIN_GROUPED_FLOAT = 1e4
_MAX_GROUPED_FLOAT = 1e15


class Section(NamedTuple):
    """A heading with sentences and a table, each of which may be empty."""

    title: str
    lines: Sequence[str] = ()
    table: Sequence[Sequence[Any]] = ()  # rows of values; the first row is the header


class _TextColumn(NamedTuple):
    """A table column whose values are formatted, one line each."""

    header: str
    cells: list[str]
    width: int  # in terminal cells
    is_numeric: bool


def escape_control_characters(text: str) -> str:
    """Replace control characters, tabs and newlines with their backslash escapes."""
    return re.sub(f"{CONTROL_CHARACTER_PATTERN}|[\t\n]", lambda match: match[0].encode("unicode_escape").decode(), text)


def format_value(value: Any) -> str:
    """Format a cell value. None and NaN give the empty string."""
    if value is None:
        return ""
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return ""
    if _MIN_GROUPED_FLOAT <= abs(value) < _MAX_GROUPED_FLOAT:
        return f"{value:,.0f}"
    return f"{value:.6g}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in "1 row" and "1,200 classes"."""
    if count == 1:
        return f"{count:,} {noun}"
    suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"


def format_column_list(items: Sequence[str]) -> str:
    """Join the first of `items`, which describe one column each, and count the others."""
    text = ", ".join(items[:_MAX_LISTED_COLUMNS])
    if len(items) > _MAX_LISTED_COLUMNS:
        text += f" and {format_count(len(items) - _MAX_LISTED_COLUMNS, 'more column')}"
    return text


def format_sections(sections: Sequence[Section], width: int = 110) -> str:
    """Format `sections` as plain text for a terminal of `width` columns."""
    return "\n\n".join(_format_section(section, width) for section in sections)


def _format_section(section: Section, width: int) -> str:
    lines = []
    indent = ""
    if section.title:
        lines.append(escape_control_characters(section.title))
        indent = _INDENT
    for line in section.lines:
        escaped_line = escape_control_characters(line)
        lines += textwrap.wrap(escaped_line, width, initial_indent=indent, subsequent_indent=2 * indent)
    if section.table:
        columns = [_format_column(values) for values in zip(*section.table, strict=True)]
        lines.append("\n\n".join(_render_table(group) for group in _split_columns(columns, width)))
    return "\n".join(lines)


def _format_cell(value: Any) -> str:
    """Format `value` on one line. Text over `MAX_CELL_LENGTH` is truncated and ends in an ellipsis."""
    text = escape_control_characters(format_value(value))
    if len(text) <= MAX_CELL_LENGTH:
        return text
    return text[: MAX_CELL_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS


def _format_column(values: Sequence[Any]) -> _TextColumn:
    """Format and measure one column, whose header is `values[0]`."""
    from rich.cells import cell_len

    texts = [_format_cell(value) for value in values]
    is_numeric = all(isinstance(value, int | float | None) for value in values[1:])
    return _TextColumn(texts[0], texts[1:], max(map(cell_len, texts)), is_numeric)


def _measure_table(columns: Sequence[_TextColumn]) -> int:
    return sum(_COLUMN_SPACING + column.width for column in columns)


def _split_columns(columns: Sequence[_TextColumn], width: int) -> list[list[_TextColumn]]:
    """Split `columns` into tables of at most `width`, each of which starts with `columns[0]`.

    A table has at least one further column, even if it then exceeds `width`.
    """
    groups = [[columns[0]]]
    for column in columns[1:]:
        if len(groups[-1]) > 1 and _measure_table([*groups[-1], column]) > width:
            groups.append([columns[0]])
        groups[-1].append(column)
    return groups


def _render_table(columns: Sequence[_TextColumn]) -> str:
    """Render `columns` with rich, indented and with a dashed rule below each header."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=False, padding=(0, 0, 0, _COLUMN_SPACING))
    column_texts = []
    for column in columns:
        table.add_column(justify="right" if column.is_numeric else "left", width=column.width, no_wrap=True)
        # rich parses markup and emoji codes in a str, but not in a Text.
        column_texts.append(Text("\n".join([column.header, "-" * column.width, *column.cells])))
    # rich's time grows with the number of cells, so each column is one multiline cell.
    table.add_row(*column_texts)

    # Render at the table's own width: at a smaller one, rich would crop cells.
    console = Console()
    rendered_lines = console.render_lines(table, console.options.update_width(_measure_table(columns)))
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in rendered_lines)
