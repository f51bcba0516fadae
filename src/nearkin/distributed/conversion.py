"""Conversion of a Dask collection to a numeric Dask array. Masked values and rounded integers are refused."""

from functools import partial
from typing import Any

import numpy as np

from nearkin.engine.data.validation import reject_masked_values, reject_rounded_integers


def to_numeric_array(collection: Any, input_name: str) -> Any:
    """Return the Dask array, dataframe or series `collection` as a Dask array whose blocks are plain ndarrays.

    A block with masked values raises ValueError when it is computed. A missing value in a nullable column becomes NaN,
    which the engine refuses by row and column.
    """
    if not hasattr(collection, "to_dask_array"):
        # Any block may be masked, whatever the array's meta says.
        meta = np.empty((0,) * collection.ndim, collection.dtype)
        return collection.map_blocks(partial(_remove_mask, input_name), meta=meta)
    dtypes = list(collection.dtypes) if collection.ndim == 2 else [collection.dtype]
    has_numpy_dtypes = all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)
    if any(dtype.kind in "cmM" for dtype in dtypes):
        raise ValueError(f"{input_name} must hold real numbers, but has the dtypes {', '.join(map(str, dtypes))}.")
    dtype = np.result_type(*dtypes) if has_numpy_dtypes else np.dtype(np.float64)
    converted = collection.map_partitions(_convert_partition, dtype, meta=collection._meta.astype(dtype))
    return converted.to_dask_array(lengths=True)


def _remove_mask(input_name: str, block: Any) -> Any:
    """Return `block` as a plain ndarray. Raise ValueError if it has masked entries."""
    reject_masked_values(block, input_name)
    return block.data if np.ma.isMaskedArray(block) else block


def _convert_partition(partition: Any, dtype: np.dtype) -> Any:
    """Return the pandas dataframe or series `partition` with every column in `dtype`."""
    if partition.ndim == 2:
        for _, column in partition.items():
            _refuse_rounded_column(column)
    return partition.astype(dtype)


def _refuse_rounded_column(column: Any) -> None:
    """Raise RoundedIntegerError if the pandas series `column` has an integer that float64 would round."""
    if column.dtype.name == "category":
        column = column.dropna().astype(column.cat.categories.dtype)
    if column.dtype.kind in "iu":
        reject_rounded_integers(column.dropna().to_numpy(f"{column.dtype.kind}8"))
