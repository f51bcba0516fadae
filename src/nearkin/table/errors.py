"""Errors for invalid tables and cells."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

MAX_COLUMNS = 20_000
_MAX_QUOTED_LENGTH = 80  # of a cell's value in a message


class CellError(ValueError):
    """An invalid value at the zero-based `row` of `column`. The command line reports the file's line instead."""

    def __init__(self, column: str, row: int, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column = column
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        return f"Row {self.row} (counted from 0), column {self.column!r}: {self.problem}"


@contextmanager
def label_cell_errors(column_name: str) -> Iterator[None]:
    """Attribute any CellError to `column_name`, because series are parsed without their names."""
    try:
        yield
    except CellError as error:
        raise CellError(column_name, error.row, error.problem) from None


def raise_first_invalid(values: pl.Series, is_invalid: pl.Series, problem: str) -> None:
    """Raise CellError for the first of `values` where `is_invalid` is true. `problem` follows the quoted value."""
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise CellError(values.name, row, f"{str(values[row])[:_MAX_QUOTED_LENGTH]!r} {problem}")


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise ValueError(f"The table has {column_count:,} columns; the limit is {MAX_COLUMNS:,}.")
