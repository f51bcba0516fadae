"""A table that is named on the command line: a file, a directory of files, or standard input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cached_property
from pathlib import Path

import polars as pl

from nearkin.cli.arguments import InputOptions
from nearkin.cli.printing import print_notice
from nearkin.engine.runtime.progress import report_progress
from nearkin.files.chunked_reader import ChunkedReader, is_large_input
from nearkin.files.read import read_table
from nearkin.files.source import Notice, ReadOptions, TableSource
from nearkin.files.write import TextStyle
from nearkin.models.state.base import Conventions
from nearkin.table.errors import CellError
from nearkin.table.names import clear_name

_DECIMAL_COMMA_PATTERN = r"^\W*[\d.]+,\d+\W*$"
_MAX_INSPECTED_ROWS = 1000
_MAX_SUMMARY_NOTICES = 10
_EDGE_ROWS = 3  # an invalid cell this near to either end of a table may be in its header or footer
_READ_OPTION_NAMES = [field.name for field in fields(ReadOptions)]
_HALF_PROGRESS_CHUNKS = 20  # the number of chunks is unknown, so the bar is half full after this many, and slows


class InputTable:
    """A small table is read once and cached. A large one is read again, in chunks, for each pass."""

    def __init__(self, path: str, options: InputOptions) -> None:
        self.path = path
        self.is_large = is_large_input(path)
        read_options = ReadOptions(**{key: options.get(key) for key in _READ_OPTION_NAMES})  # type: ignore[arg-type]
        self._notices: list[tuple[str, Notice]] = []  # each with the path of its file
        self._reported_chunk_count = 0
        self._cached_sources: list[tuple[str, TableSource]] | None = None
        if self.is_large or Path(path).is_dir():
            self._reader = ChunkedReader(path, read_options)
        else:
            self._cached_sources = [(path, read_table(path, read_options))]
        if not self.is_large:
            self._cached_sources = list(self._iter_sources())
        _, self.first_source = next(self._iter_sources())
        decimal = options.get("decimal")
        if decimal is None and self.first_source.sep == ";":
            decimal = "unknown"  # files with semicolons mostly come from locales in which 1.234 is over a thousand
        self.conventions = Conventions(decimal=decimal, dates=options.get("dates"))

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The whole table."""
        return pl.concat([source.frame for _, source in self._iter_sources()], how="vertical_relaxed")

    def iter_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the table in chunks. A small table is one chunk."""
        if not self.is_large:
            yield self.frame
            return
        for chunk_index, (_, source) in enumerate(self._iter_sources()):
            report_progress("reading", chunk_index / (chunk_index + _HALF_PROGRESS_CHUNKS))
            yield source.frame

    def list_notes(self) -> list[str]:
        """Return how the table was read, and what was left out of the parts read so far."""
        messages = [
            notice.message if path == self.path else f"{Path(path).relative_to(self.path)}: {notice.message}"
            for path, notice in self._notices
            if notice.is_in_summary
        ]
        if len(messages) > _MAX_SUMMARY_NOTICES:
            messages[_MAX_SUMMARY_NOTICES:] = ["More rows were left out, as standard error lists."]
        return [*self.first_source.notes, *(["It was read in parts."] if self.is_large else []), *messages]

    def split_column_names(self, option_values: tuple[str, ...]) -> list[str]:
        """Split each of `option_values` at commas, unless it is itself the name of a column."""
        names = []
        for value in option_values:
            names += [value] if value in self.first_source.frame else value.split(",")
        return [name.strip() for name in names if name.strip()]

    def infer_text_style(self) -> TextStyle:
        """Return the separator, decimal mark and byte-order mark with which text output resembles this input."""
        source = self.first_source
        allows_decimal_comma = source.sep not in (None, ",") and self.conventions["decimal"] != "."
        has_decimal_comma = allows_decimal_comma and any(
            clear_name(series).head(_MAX_INSPECTED_ROWS).str.contains(_DECIMAL_COMMA_PATTERN).any()
            for series in source.frame
            if series.dtype == pl.String
        )
        return TextStyle(source.sep, has_decimal_comma, source.needs_bom, source.numeric_text_names)

    @contextmanager
    def add_error_location(self, start_index: int = 0) -> Iterator[None]:
        """Re-raise a `CellError` as a ValueError that names the file and line. Its row counts from `start_index`."""
        try:
            yield
        except CellError as error:
            row_index = start_index + error.row
            for name, source in self._iter_sources():
                if row_index < source.frame.height:
                    location = f"{name}, {source.locate_row(row_index)}, column {error.column!r}"
                    hint = _suggest_row_option(source, row_index) if error.problem.count(" is not a ") else ""
                    raise ValueError(f"{location}: {error.problem}{hint}") from None
                row_index -= source.frame.height
            raise

    def _iter_sources(self) -> Iterator[tuple[str, TableSource]]:
        """Yield each chunk with its file's path, and print each of its notices that no earlier pass has printed."""
        for chunk_index, (path, source) in enumerate(self._cached_sources or self._reader.iter_chunks()):
            if chunk_index == self._reported_chunk_count:
                self._reported_chunk_count += 1
                for notice in source.notices:
                    self._notices.append((path, notice))
                    print_notice(path, notice)
            yield path, source


def _suggest_row_option(source: TableSource, row_index: int) -> str:
    """Return a sentence on the option that leaves out row `row_index` of `source`, if it may not be a data row."""
    height = source.frame.height
    if not source.has_row_options or _EDGE_ROWS <= row_index < height - _EDGE_ROWS:
        return ""
    options = "--header-row, --extra-header-rows" if 2 * row_index < height else "--footer-rows"
    return f" If the row is not data, leave it out ({options})."
