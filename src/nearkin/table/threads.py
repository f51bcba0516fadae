"""Table operations that respect the thread limit.

polars' pool cannot be resized. It runs nested expressions, joins and operations on several columns, whereas one
operation on one series runs on the calling thread. So `table/` uses the latter, and starts its own threads.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl

from nearkin.patterns import NUMERIC_MISSING_MARKERS, SUPPRESSION_PATTERN
from nearkin.thread_limits import get_thread_count

_MAX_SERIAL_ROWS = 50_000  # shorter columns spend most of their time holding the GIL
_MIN_LIMITED_ROWS = 2000  # on fewer rows, starting an operation takes longer than running it


def map_columns[Item, Result](
    function: Callable[[Item], Result], columns: Iterable[Item], row_count: int
) -> list[Result]:
    """Apply `function` to each of `columns` of `row_count` rows, on as many threads as the limit allows."""
    max_workers = min(get_thread_count(), pl.thread_pool_size()) if row_count > _MAX_SERIAL_ROWS else 1
    if max_workers == 1:
        return list(map(function, columns))
    with ThreadPoolExecutor(max_workers) as executor:
        return list(executor.map(function, columns))


def gather_rows(frame: pl.DataFrame, indices: np.ndarray) -> pl.DataFrame:
    """Return `frame[indices]`, a column at a time if polars' pool is larger than the thread limit."""
    if indices.size < _MIN_LIMITED_ROWS or get_thread_count() >= pl.thread_pool_size():
        return frame[indices]
    index_series = pl.Series(indices, dtype=pl.get_index_type())
    return pl.DataFrame([column[index_series] for column in frame])


def apply_chain(chain: Callable[[Any], Any], values: pl.Series) -> pl.Series:
    """Apply `chain`, which takes a series or an expression, to `values`: as one expression only if they are few."""
    if len(values) < _MIN_LIMITED_ROWS:
        return values.to_frame().select(chain(pl.first())).to_series()
    return chain(values)


def keep_where(values: Any, mask: Any) -> Any:
    """Return the series or expression `values` with null wherever `mask` is false or null."""
    return pl.when(mask).then(values) if isinstance(values, pl.Expr) else values.zip_with(mask, values.clear(1))


def map_unique_cells(parse: Callable[[list[str]], np.ndarray], text: pl.Series) -> pl.Series:
    """Apply `parse` to the distinct cells of `text`, and return the result of each cell, with null for NaN."""
    unique_cells = text.drop_nulls().unique()
    unique_results = pl.Series(text.name, parse(unique_cells.to_list()), pl.Float64, nan_to_null=True)
    # replace_strict would be a join, which runs on polars' pool regardless of n_jobs.
    return unique_results.gather(text.cast(pl.Enum(unique_cells)).to_physical())


def strip_cells(text: pl.Series) -> pl.Series:
    """Return `text` without surrounding whitespace, and with null for each spelling of a missing value."""
    return apply_chain(_strip_and_mask, text)


def _strip_and_mask(text: Any) -> Any:
    stripped = text.str.strip_chars()
    is_missing = stripped.str.to_lowercase().is_in(NUMERIC_MISSING_MARKERS) | stripped.str.contains(SUPPRESSION_PATTERN)
    return keep_where(stripped, ~is_missing)
