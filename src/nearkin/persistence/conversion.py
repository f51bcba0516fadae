"""Converting encoders, vote weights, series and arrays to and from the current schema."""

import re
from typing import Any, cast

import msgspec
import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.engine.predict.metric_learning import VoteDecay
from nearkin.persistence.archive import Arrays
from nearkin.persistence.schema_v1 import SavedSeries, SavedVoteWeights
from nearkin.persistence.schema_v2 import SavedColumn, SavedEncoder, SavedScaling
from nearkin.table.columns import Column
from nearkin.table.compression import Compression
from nearkin.table.dtypes import convert_to_text
from nearkin.table.encoder import Encoder, Scaling
from nearkin.table.names import clear_name

# Series of these dtypes are stored as arrays. Those of any other dtype are stored as text.
_ARRAY_DTYPES: dict[str, Any] = {
    "Boolean": pl.Boolean,
    "Date": pl.Date,
    "Datetime": pl.Datetime,
    "Duration": pl.Duration,
    "Time": pl.Time,
    "Float32": pl.Float32,
    "Float64": pl.Float64,
    "Int8": pl.Int8,
    "Int16": pl.Int16,
    "Int32": pl.Int32,
    "Int64": pl.Int64,
    "UInt8": pl.UInt8,
    "UInt16": pl.UInt16,
    "UInt32": pl.UInt32,
    "UInt64": pl.UInt64,
}
_TEXT_DTYPES = {"String": pl.String, "Categorical": pl.Categorical}
_DECIMAL_NAME = re.compile(r"Decimal\((\d+), (\d+)\)")  # stored as text, with its precision and scale
_NULL_MASK_SUFFIX = "-gaps"


def convert_to_builtins(record: msgspec.Struct) -> dict[str, Any]:
    """Return `record` as plain data under its JSON keys, with NumPy scalars as Python's."""
    return msgspec.to_builtins(record, enc_hook=lambda scalar: scalar.item())


def pack_encoder(encoder: Encoder) -> SavedEncoder:
    scalings = [
        SavedScaling(
            scaling.origin,
            scaling.unit,
            scaling.fill_value,
            scaling.missing_indicator,
            scaling.weight,
            scaling.compression.log_unit,
            scaling.compression.fences,
            cast(Any, scaling.axis),
            scaling.partner_index,
        )
        for scaling in encoder.scalings
    ]
    scale_name: Any = encoder.scale
    return SavedEncoder(list(map(_pack_column, encoder.columns)), scalings, scale_name, encoder.metric)


def unpack_encoder(saved: SavedEncoder) -> Encoder:
    columns = list(map(_unpack_column, saved.saved_columns))
    scalings = [
        Scaling(
            scaling.scale_origin,
            scaling.scale_unit,
            scaling.imputed_value,
            scaling.indicator_value,
            scaling.column_weight,
            Compression(scaling.log_unit, scaling.fences),
            scaling.axis,
            scaling.partner_index,
        )
        for scaling in saved.saved_scalings
    ]
    used_count = sum(column.is_used for column in columns)
    if len(scalings) != used_count:
        raise ValueError(f"its encoder has {len(scalings)} scalings for {used_count} used columns")
    for index, scaling in enumerate(scalings):
        if scaling.partner_index is not None:
            partners = scalings[scaling.partner_index : scaling.partner_index + 1]
            if not any(partner.partner_index == index and partner.axis != scaling.axis for partner in partners):
                raise ValueError(f"scaling {index} of its encoder has no partner with the other axis")
    return Encoder(columns, scalings, saved.scale_name, saved.metric_name)


def _pack_column(column: Column) -> SavedColumn:
    return SavedColumn(
        column.name,
        column.kind,
        column.convention,
        column.level_keys,
        column.level_labels,
        cast(Any, column.trailing_minus),
        column.max_year,
        column.missing_markers,
        column.missing_codes,
        column.is_ordered,
        column.ignores_padding,
        column.option_separator,
        column.vector_length,
    )


def _unpack_column(saved: SavedColumn) -> Column:
    return Column(
        saved.column_name,
        saved.column_kind,
        saved.text_convention,
        saved.category_keys,
        saved.category_labels,
        saved.trailing_minus,
        saved.max_year,
        saved.missing_markers,
        saved.missing_codes,
        saved.is_ordered,
        saved.ignores_padding,
        saved.option_separator,
        saved.vector_length,
    )


def pack_vote_weights(weights: Any) -> SavedVoteWeights:
    """Convert `weights`, a name or a `VoteDecay`."""
    if isinstance(weights, VoteDecay):
        return weights.power, weights.softness, weights.steepness
    return weights


def unpack_vote_weights(saved: SavedVoteWeights) -> str | VoteDecay:
    return saved if isinstance(saved, str) else VoteDecay(*saved)


def pack_series(series: pl.Series, key: str, arrays: Arrays) -> SavedSeries:
    """Describe `series`. Unless it is stored as text, add its values and its null mask to `arrays`, under `key`."""
    dtype = series.dtype
    dtype_name = dtype.base_type().__name__
    if dtype_name in _ARRAY_DTYPES:
        values = clear_name(series)
        arrays[key] = values.to_physical().fill_null(strategy="zero").to_numpy()
        arrays[key + _NULL_MASK_SUFFIX] = values.is_null().to_numpy()
        arguments = [getattr(dtype, name) for name in ("time_unit", "time_zone") if hasattr(dtype, name)]
        return SavedSeries(series.name, dtype_name, dtype_arguments=arguments)
    dtype_name = "Categorical" if dtype in (pl.Categorical, pl.Enum) else "String"
    if isinstance(dtype, pl.Decimal):
        dtype_name = f"Decimal({dtype.precision}, {dtype.scale})"
    return SavedSeries(series.name, dtype_name, text_values=convert_to_text(series).to_list())


def unpack_series(saved: SavedSeries, key: str, arrays: Arrays) -> pl.Series:
    if match := _DECIMAL_NAME.fullmatch(saved.dtype_name):
        decimals = pl.Series(saved.text_values, dtype=pl.String).cast(pl.Decimal(int(match[1]), int(match[2])))
        return decimals.alias(saved.series_name)
    if saved.dtype_arguments is None:
        return pl.Series(saved.series_name, saved.text_values, _TEXT_DTYPES[saved.dtype_name])
    dtype = _ARRAY_DTYPES[saved.dtype_name](*saved.dtype_arguments)
    values = arrays[key]
    null_mask = arrays[key + _NULL_MASK_SUFFIX]
    if values.ndim != 1 or values.shape != null_mask.shape:
        raise ValueError(
            f"array {key!r} has shape {values.shape} and its null mask {null_mask.shape}; expected two equal vectors"
        )
    return pl.Series(saved.series_name, values).cast(dtype).set(pl.Series(null_mask), None)


def pack_frame(frame: pl.DataFrame, arrays: Arrays) -> list[SavedSeries]:
    return [pack_series(series, f"column-{number}", arrays) for number, series in enumerate(frame)]


def unpack_frame(saved: list[SavedSeries], arrays: Arrays) -> pl.DataFrame:
    return pl.DataFrame([unpack_series(series, f"column-{number}", arrays) for number, series in enumerate(saved)])


def get_checked_array(arrays: Arrays, name: str, dtype: type, shape: tuple[int | None, ...]) -> Array:
    """Return `arrays[name]` if it has `dtype` and `shape`, in which None stands for any positive length.

    Kernels check no bounds, so every loaded array that reaches one must pass through here.
    """
    if name not in arrays:
        raise ValueError(f"array {name!r} is missing")
    array = arrays[name]
    has_shape = array.ndim == len(shape) and all(
        length > 0 if expected is None else length == expected
        for length, expected in zip(array.shape, shape, strict=True)
    )
    if not has_shape or array.dtype != dtype:
        raise ValueError(
            f"array {name!r} has shape {array.shape} and dtype {array.dtype}; "
            f"expected shape {shape} and dtype {np.dtype(dtype)}"
        )
    return array


def get_index_array(arrays: Arrays, name: str, length: int, stop: int) -> Array:
    """Return `arrays[name]` if it holds `length` integers in `range(stop)`."""
    indices = get_checked_array(arrays, name, np.int64, (length,))
    if length and not 0 <= indices.min() <= indices.max() < stop:
        raise ValueError(f"array {name!r} has values from {indices.min()} to {indices.max()}; expected 0 to {stop - 1}")
    return indices
