"""Writers for delimited text, Parquet and xlsx. Values are preserved, except that none may become a formula."""

import io
import sys
import tempfile
from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from nearkin.atomic import open_atomic, use_temporary_path
from nearkin.files.number_text import Notation, list_notations
from nearkin.files.standard_output import translate_closed_pipe
from nearkin.patterns import CLOCK_PATTERN, CONTROL_CHARACTER_PATTERN, NUMBER_PATTERN
from nearkin.table.dtypes import convert_to_text, has_text_form_only
from nearkin.table.names import rename_by_index
lazy from nearkin.files.workbook_writer import MAX_SHEET_ROWS, write_workbook

_OUTPUT_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
# Text that a spreadsheet would evaluate: "=A1", "@x", "+cmd", "-2+3".
_FORMULA_PATTERN = r"^\s*(?:[=@]|[+-].*[^\s\d.,eE-])|^[+-]\d.*[+-]"


class TextStyle(NamedTuple):
    """The conventions of a delimited input file, which text output follows. `sep` is None for other inputs."""

    sep: str | None = None
    decimal_comma: bool = False
    bom: bool = False
    numeric_names: Collection[str] = ()  # without `sep`, the string columns that may hold numbers


def check_output_name(path: str) -> None:
    if path != "-" and Path(path).suffix.lower() not in ("", *_OUTPUT_SUFFIXES):
        raise ValueError(f"Cannot write {path}: the name must end in one of {', '.join(_OUTPUT_SUFFIXES)}.")


def write_table(chunks: Iterable[pl.DataFrame], path: str, style: TextStyle) -> None:
    """Write consecutive `chunks` of one table atomically to `path`, or to standard output if `path` is "-"."""
    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks)
    names = first_chunk.columns
    chunks = map(rename_by_index, chain([first_chunk], remaining_chunks))
    if path == "-":
        _write_delimited(names, chunks, sys.stdout.buffer, style._replace(bom=False))
        return
    suffix = Path(path).suffix.lower()
    with open_atomic(path) as file:
        if suffix not in (".parquet", ".xlsx"):
            _write_delimited(names, chunks, file, style._replace(sep=_choose_separator(suffix, style.sep)))
            return
        with use_temporary_path(Path(tempfile.mkdtemp())) as temp_directory:
            numeric_indices = [index for index, name in enumerate(names) if style.sep or name in style.numeric_names]
            table, dtype_by_name = _spool_chunks(
                chunks, temp_directory, numeric_indices if suffix == ".parquet" else ()
            )
            if suffix == ".parquet":
                table.cast(dtype_by_name).rename({str(index): name for index, name in enumerate(names)}).sink_parquet(
                    file
                )
            else:  # one row more than the limit shows that it is exceeded
                frame = table.head(MAX_SHEET_ROWS + 1).collect()
                write_workbook(names, frame, set(numeric_indices), file, temp_directory)


def _choose_separator(suffix: str, input_separator: str | None) -> str | None:
    """Keep `input_separator` unless it contradicts the output file's `suffix`."""
    if suffix == ".tsv":
        return "\t"
    if suffix == ".csv" and input_separator == "\t":
        return ","
    return input_separator


def _write_delimited(names: list[str], chunks: Iterable[pl.DataFrame], file: BinaryIO, style: TextStyle) -> None:
    separator = style.sep if style.sep and style.sep.isascii() else ","
    is_terminal = file.isatty()
    for index, chunk in enumerate(chunks):
        buffer = io.BytesIO()  # if polars wrote to `file`, an OSError would lose its type
        if index == 0:
            header = _escape_cells(pl.DataFrame([[name] for name in names], orient="col"), is_terminal)
            header.write_csv(buffer, include_header=False, include_bom=style.bom, separator=separator)
        body = _escape_cells(stringify_unsupported_columns(chunk), is_terminal)
        body.write_csv(buffer, include_header=False, separator=separator, decimal_comma=style.decimal_comma)
        with translate_closed_pipe():
            file.write(buffer.getbuffer())
            file.flush()


def stringify_unsupported_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert to strings the columns whose dtype CSV cannot store, or stores with padding."""
    needs_text = [has_text_form_only(dtype) or dtype in (pl.Categorical, pl.Enum, pl.Time) for dtype in frame.dtypes]
    return pl.DataFrame(
        [convert_to_text(column) if flag else column for column, flag in zip(frame, needs_text, strict=True)]
    )


def _escape_cells(frame: pl.DataFrame, is_terminal: bool) -> pl.DataFrame:
    """Prefix formulas with an apostrophe, which marks text in a spreadsheet; on a terminal, replace control codes."""
    text_names = [column.name for column in frame if column.dtype == pl.String and not _are_all_numbers(column)]
    text = cs.by_name(text_names).as_expr()
    is_formula = (
        text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(NUMBER_PATTERN) & ~text.str.contains(CLOCK_PATTERN)
    )
    escaped_text = pl.when(is_formula).then("'" + text).otherwise(text)
    if is_terminal:
        escaped_text = escaped_text.str.replace_all(CONTROL_CHARACTER_PATTERN, "\ufffd")
    return frame.with_columns(escaped_text.name.keep())


def _are_all_numbers(text: pl.Series) -> bool:
    finite_count = np.isfinite(text.cast(pl.Float64, strict=False).to_numpy()).sum()
    return bool(finite_count + text.null_count() == len(text))


def _spool_chunks(
    chunks: Iterable[pl.DataFrame], temp_directory: Path, numeric_indices: Collection[int]
) -> tuple[pl.LazyFrame, dict[Any, Any]]:
    """Store `chunks` in `temp_directory`, and return their concatenation with one schema.

    Also return the numeric dtype of each string column in `numeric_indices` whose cells all round-trip through it.
    """
    scans = []
    notations_by_name: dict[str, list[Notation]] = {}
    for index, chunk in enumerate(chunks):
        chunk_path = temp_directory / str(index)
        chunk.write_ipc(chunk_path, compression="lz4")
        scans.append(pl.scan_ipc(chunk_path, glob=False))
        for text in map(chunk.to_series, numeric_indices):
            if text.dtype == pl.String and (notations := list_notations(text)) is not None:
                earlier_notations = notations_by_name.get(text.name, notations)
                notations_by_name[text.name] = [notation for notation in earlier_notations if notation in notations]
    dtype_by_name = {name: notations[0].dtype for name, notations in notations_by_name.items() if notations}
    return pl.concat(scans, how="vertical_relaxed", parallel=False), dtype_by_name
