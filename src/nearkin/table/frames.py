"""Conversion between the caller's table type (pandas, polars or Arrow) and polars, which is used internally."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from nearkin.table.dtypes import has_large_integers, unwrap_extensions
from nearkin.table.errors import check_column_count
from nearkin.table.names import make_unique_name
from nearkin.table.polars_pool import require_polars_pool
from nearkin.table.threads import gather_rows


def as_frame(table: Any) -> pl.DataFrame:
    """Return `table` as a polars DataFrame."""
    require_polars_pool()
    if isinstance(table, pl.DataFrame):
        check_column_count(table.width)
        return unwrap_extensions(table)
    nw = _import_narwhals()
    narwhals_frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(narwhals_frame, nw.DataFrame):
        raise TypeError(f"Expected a pandas, polars or Arrow table, not {type(table).__name__}.")
    check_column_count(narwhals_frame.shape[1])
    if narwhals_frame.implementation.is_pandas_like():
        return pl.DataFrame([_convert_from_pandas(str(name), column) for name, column in table.items()])
    if narwhals_frame.implementation.is_pyarrow():
        return pl.DataFrame([_convert_from_arrow(name, table[name]) for name in table.column_names])
    return unwrap_extensions(narwhals_frame.to_polars())


def get_categorical_names(table: Any) -> list[str]:
    """Return the names of the columns of `table` that have a categorical dtype."""
    if isinstance(table, pl.DataFrame):
        return [column.name for column in table if column.dtype in (pl.Categorical, pl.Enum)]
    nw = _import_narwhals()
    schema = nw.from_native(table, eager_only=True).schema
    return [str(name) for name, dtype in schema.items() if dtype in (nw.Categorical, nw.Enum)]


def get_category_orders(table: Any) -> dict[str, list[str]]:
    """Return the levels of each column of `table` whose dtype gives them an order."""
    if isinstance(table, pl.DataFrame):
        return {name: dtype.categories.to_list() for name, dtype in table.schema.items() if isinstance(dtype, pl.Enum)}
    implementation = _import_narwhals().from_native(table, eager_only=True).implementation
    levels_by_name = {}
    if implementation.is_pandas_like():
        dtypes = table.dtypes.items()
        levels_by_name = {name: dtype.categories.tolist() for name, dtype in dtypes if getattr(dtype, "ordered", False)}
    elif implementation.is_pyarrow():
        names = [field.name for field in table.schema if getattr(field.type, "ordered", False)]
        levels_by_name = {name: table[name].combine_chunks().dictionary.to_pylist() for name in names}
    return {str(name): _convert_objects(levels).cast(pl.String).to_list() for name, levels in levels_by_name.items()}


def append_columns(table: Any, columns: Iterable[pl.Series], row_indices: np.ndarray | None = None) -> Any:
    """Return `table`, or its rows `row_indices`, with `columns` appended. A name in use gets a numeric suffix."""
    if row_indices is not None and isinstance(table, pl.DataFrame):
        return append_columns(gather_rows(table, row_indices), columns)
    narwhals_frame = _import_narwhals().from_native(table, eager_only=True)
    if row_indices is not None:
        narwhals_frame = narwhals_frame[row_indices, :]
    used_names = set(narwhals_frame.columns)
    new_columns = []
    for column in columns:
        name = make_unique_name(column.name, used_names)
        used_names.add(name)
        new_columns.append(_convert_to_backend(column, narwhals_frame.implementation).alias(name))
    return narwhals_frame.with_columns(new_columns).to_native()


def create_table_like(table: Any, columns: Iterable[pl.Series]) -> Any:
    """Return a table of `columns` that has the same type as `table`."""
    nw = _import_narwhals()
    backend = nw.from_native(table, eager_only=True).implementation
    native_columns = {column.name: _convert_to_backend(column, backend).to_native() for column in columns}
    return nw.from_dict(native_columns, backend=backend).to_native()


def _import_narwhals() -> Any:
    import narwhals.stable.v2  # slow to import, and often not needed

    return narwhals.stable.v2


def _convert_from_pandas(name: str, column: Any) -> pl.Series:
    """Convert a pandas series. polars' own conversion needs pyarrow, and fails on a column of mixed types."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _convert_from_arrow(name, column.array.__arrow_array__())
    if column.dtype.name.startswith("period"):
        column = column.dt.start_time
    if column.dtype.kind in "mM":
        unit = "ns" if column.dt.unit == "ns" else "us"
        values = pl.Series("", column.to_numpy(f"{column.dtype.kind}8[{unit}]"))  # in UTC
        time_zone = getattr(column.dtype, "tz", None)
        return (values if time_zone is None else _restore_time_zone(values, str(time_zone))).alias(name)
    try:
        codes, unique_values = column.factorize()
    except TypeError:  # unhashable cells, such as lists
        if (lists := _convert_lists(column)) is not None:
            return lists.alias(name)
        codes, unique_values = column.astype(str).factorize()
    lookup_table = _convert_objects(unique_values.tolist()).extend_constant(None, 1)  # a missing value has code -1
    values = lookup_table.gather(codes).alias(name)
    if column.dtype.name == "category" and values.dtype == pl.String:
        return values.cast(pl.Categorical)
    return values


def _convert_lists(column: Any) -> pl.Series | None:
    """Convert a pandas series whose cells are lists of numbers or of strings. Return None for any other."""
    cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.where(column.notna(), None)]
    if not all(cell is None or isinstance(cell, list) for cell in cells):
        return None
    for item_dtype in (pl.Int64, pl.Float64, pl.String):
        with suppress(TypeError, OverflowError):
            return pl.Series([None if cell is None else pl.Series(cell, dtype=item_dtype) for cell in cells])
    return None


def _convert_from_arrow(name: str, column: Any) -> pl.Series:
    """Convert a chunked array of pyarrow, which is installed if the caller has one."""
    import pyarrow as pa

    if time_zone := getattr(column.type, "tz", None):
        return _restore_time_zone(pl.Series("", column.cast(pa.timestamp(column.type.unit))), time_zone).alias(name)
    if pa.types.is_decimal256(column.type):  # polars has 38 digits
        column = column.cast(pa.string())
    return unwrap_extensions(pl.DataFrame(pa.table({"values": column}))).to_series().alias(name)


def _restore_time_zone(utc_values: pl.Series, time_zone: str) -> pl.Series:
    """Return the same instants in `time_zone`, or in UTC if it is an offset such as +05:30, which polars lacks."""
    values = utc_values.dt.replace_time_zone("UTC")
    try:
        return values.dt.convert_time_zone(time_zone)
    except pl.exceptions.ComputeError:
        return values


def _convert_objects(objects: list[Any]) -> pl.Series:
    """Return `objects` in their own dtype if they share one that polars supports, and as text otherwise."""
    if len(set(map(type, objects))) == 1:
        values = pl.Series(objects, strict=False)
        if values.dtype != pl.Object:
            return values
    return pl.Series([str(value) for value in objects], dtype=pl.String)


def _convert_to_backend(column: pl.Series, backend: Any) -> Any:
    """Return `column` as a narwhals series whose data belongs to the library `backend`."""
    nw = _import_narwhals()
    if backend.is_pandas_like():
        series = nw.new_series(column.name, _convert_to_numpy(column), backend=backend)
        if time_zone := getattr(column.dtype, "time_zone", None):
            return series.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone)
        return series.cast(nw.Categorical) if column.dtype == pl.Categorical else series
    native_series = column if backend.is_polars() else column.to_frame().to_arrow()[0]
    return nw.from_native(native_series, series_only=True)


def _convert_to_numpy(column: pl.Series) -> np.ndarray:
    """Return `column` as a vector. It holds objects where NumPy would change the values or their type."""
    is_rounded = column.dtype.is_integer() and column.has_nulls() and has_large_integers(column)
    if is_rounded or column.dtype.is_nested() or column.dtype in (pl.Decimal, pl.Date):
        return np.fromiter(column.to_list(), object, len(column))
    return column.to_numpy()
