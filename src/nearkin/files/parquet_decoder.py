"""The subprocess that decodes Parquet for `parquet.py`. It runs as a script, and imports nothing from nearkin."""

import io
import json
import pickle
import sys
from collections.abc import Callable
from typing import Any

import polars as pl
import polars.selectors as cs

_SATURATED_NANOSECONDS = 2**63 - 1  # what polars reads for an INT96 timestamp outside the years 1677 to 2262


def handle_request(source: str | bytes, row_slice: slice | None) -> Any:
    """Return the shape of `source` if `row_slice` is None, or a ValueError on failure.

    Otherwise return those rows, the names of pandas' index columns, and those of the columns converted to UTC.
    """
    try:
        scan = pl.scan_parquet(source, glob=False)
        if row_slice is None:
            return scan.select(pl.len()).collect().item(), len(scan.collect_schema())
        frame = _decode_rows(source, scan, row_slice)
        utc_dtypes = {name: _map_datetimes(dtype, _replace_offset) for name, dtype in frame.schema.items()}
        offset_names = [name for name, dtype in frame.schema.items() if dtype != utc_dtypes[name]]
        if offset_names:
            frame = pl.DataFrame(
                [column.alias("").cast(utc_dtypes[column.name]).alias(column.name) for column in frame]
            )
        for extreme in (cs.temporal().min(), cs.temporal().max()):
            frame.select(extreme).rows()  # fails for a date outside the range of `datetime`
        return frame, _list_index_names(source), offset_names
    except (pl.exceptions.PolarsError, OSError, ValueError, OverflowError) as error:
        return ValueError(str(error))


def _decode_rows(source: str | bytes, scan: pl.LazyFrame, row_slice: slice) -> pl.DataFrame:
    """Decode the rows `row_slice`, again in microseconds where INT96 timestamps overflow nanoseconds."""
    frame = scan[row_slice].collect(engine="streaming")
    overrides = {
        column.name: _map_datetimes(column.dtype, lambda dtype: pl.Datetime("us", dtype.time_zone))
        for column in frame
        if _has_saturated_timestamp(column)
    }
    if not overrides:
        return frame
    casts = pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
    scan = pl.scan_parquet(source, glob=False, schema={**frame.schema, **overrides}, cast_options=casts)
    return scan[row_slice].collect(engine="streaming")


def _has_saturated_timestamp(column: pl.Series) -> bool:
    if "Datetime(time_unit='ns'" not in repr(column.dtype):
        return False
    column = column.alias("")
    if column.dtype == pl.Struct:
        return any(map(_has_saturated_timestamp, column.struct.unnest()))
    if column.dtype == pl.List:
        return _has_saturated_timestamp(column.explode())
    return column.dtype == pl.Datetime and column.to_physical().max() == _SATURATED_NANOSECONDS


def _map_datetimes(dtype: Any, convert: Callable[[Any], Any]) -> Any:
    """Return `dtype` with each datetime type in it, at any depth, converted."""
    if dtype == pl.Struct:
        return pl.Struct({field.name: _map_datetimes(field.dtype, convert) for field in dtype.fields})
    if dtype == pl.List:
        return pl.List(_map_datetimes(dtype.inner, convert))
    return convert(dtype) if dtype == pl.Datetime else dtype


def _replace_offset(dtype: Any) -> Any:
    return pl.Datetime(dtype.time_unit, "UTC") if (dtype.time_zone or "").startswith(("+", "-")) else dtype


def _list_index_names(source: str | bytes) -> list[str]:
    metadata = pl.read_parquet_metadata(io.BytesIO(source) if isinstance(source, bytes) else source)
    index_columns = json.loads(metadata.get("pandas", "{}")).get("index_columns", [])
    return [name for name in index_columns if isinstance(name, str)]  # a range index is a dict, and has no column


if __name__ == "__main__":
    while True:  # ends with EOFError when the parent closes standard input
        pickle.dump(handle_request(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
