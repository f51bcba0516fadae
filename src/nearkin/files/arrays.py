"""Readers for NumPy's .npy and .npz files. Neither unpickles anything."""

import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from nearkin.files.header import create_default_names
from nearkin.files.source import Notice, TableSource, check_archive_size
from nearkin.table.errors import check_column_count
from nearkin.table.options import COMPONENT_KIND


def iter_array_chunks(array: np.ndarray, chunk_bytes: int | None) -> Iterator[TableSource]:
    """Yield the rows of `array`, which may be memory-mapped, in chunks of `chunk_bytes` or else whole."""
    if chunk_bytes is None:
        yield TableSource(convert_array_to_frame(array), declared_kinds=_declare_components(array))
        return
    chunk_rows = 1 + chunk_bytes // array[:1].nbytes
    for start in range(0, len(array), chunk_rows):
        source = TableSource.from_slice(convert_array_to_frame(np.array(array[start : start + chunk_rows])), start)
        source.declared_kinds = _declare_components(array)
        yield source


def read_array_archive(file: IO[bytes], requested_name: str | None) -> TableSource:
    """Read the archive's matrix, or the array `requested_name`. Each vector of its length is a further column."""
    check_archive_size(zipfile.ZipFile(file), "Save the array as .npy.")
    file.seek(0)
    with np.load(file, allow_pickle=False) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            raise ValueError("The file holds a SciPy sparse matrix. Pass it to an estimator in Python, such as KMeans.")
        arrays = {name: np.asarray(archive[name]) for name in archive.files}
    main_name = _select_array(arrays, requested_name)
    main_array = arrays[main_name]
    frame = pl.DataFrame() if _is_vector(main_array) else convert_array_to_frame(main_array)
    vector_names = [name for name, array in arrays.items() if _is_vector(array) and len(array) == len(main_array)]
    vectors = [convert_array_to_frame(arrays[name]).to_series().alias(name) for name in vector_names]
    read_names = dict.fromkeys([main_name, *vector_names])
    source = TableSource(pl.DataFrame([*frame, *vectors]), [f"Read the arrays {', '.join(map(repr, read_names))}."])
    source.declared_kinds = _declare_components(main_array)
    if other_names := [name for name in arrays if name not in read_names]:
        source.notices.append(Notice(f"Left out the arrays {', '.join(map(repr, other_names))} (--sheet)."))
    return source


def convert_array_to_frame(array: np.ndarray) -> pl.DataFrame:
    """Convert a structured array, a vector or a matrix to a table."""
    if array.dtype.names and array.ndim == 1:
        return pl.from_numpy(array)
    if array.ndim not in (1, 2) or array.dtype.kind not in "fiubU":
        raise ValueError(
            f"The array has shape {array.shape} and dtype {array.dtype}; "
            "expected 1 or 2 dimensions of real numbers, booleans or strings."
        )
    matrix = array[:, None] if array.ndim == 1 else array
    matrix = matrix.astype(array.dtype.newbyteorder("="), copy=False)
    check_column_count(matrix.shape[1])
    return pl.from_numpy(matrix, create_default_names(matrix.shape[1]), orient="row")


def _declare_components(array: np.ndarray) -> dict[str, str]:
    """Declare the columns of a matrix of numbers to be the components of one vector."""
    if array.ndim != 2 or array.shape[1] < 2 or array.dtype.kind not in "fiu":
        return {}
    return dict.fromkeys(create_default_names(array.shape[1]), COMPONENT_KIND)


def _is_vector(array: np.ndarray) -> bool:
    return array.ndim > 0 and array.shape[1:] in ((), (1,)) and not array.dtype.names


def _select_array(arrays: dict[str, np.ndarray], requested_name: str | None) -> str:
    """Return `requested_name`, or else the name of the only matrix or of the longest vector."""
    names = [name for name, array in arrays.items() if array.ndim]
    listing = ", ".join(f"{name!r} of shape {arrays[name].shape}" for name in names) or "none"
    if requested_name is not None or not names:
        if requested_name not in names:
            raise ValueError(f"There is no array {requested_name or 'of rows'!r}. The arrays are: {listing}.")
        return requested_name
    matrix_names = [name for name in names if not _is_vector(arrays[name])]
    if len(matrix_names) > 1:
        raise ValueError(f"The file has several matrices. Name the one to read (--sheet). The arrays are: {listing}.")
    return max(matrix_names or names, key=lambda name: len(arrays[name]))
