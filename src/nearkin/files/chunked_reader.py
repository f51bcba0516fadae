"""Reading a large file, or a directory of files, as consecutive chunks that each fit in memory."""

import math
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from nearkin.files import parquet
from nearkin.files.directories import list_table_files, read_partition_values
from nearkin.files.formats import translate_read_errors
from nearkin.files.read import FileReader
from nearkin.files.source import ReadOptions, TableSource
lazy from nearkin.files.json_lines import JsonSchema

MAX_IN_MEMORY_BYTES = 2**27  # a larger input is read in chunks
CHUNK_BYTES = 2**24  # the size of a chunk of text

# The approximate ratio of decompressed size to file size. An archive counts as 0, because it cannot be read in chunks.
_EXPANSION_BY_SUFFIX = {".gz": 5, ".xlsx": 0, ".npz": 0}


class ChunkedReader:
    """Reads the file or directory `path` any number of times. What it detects in a first pass, it detects once."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        file_paths = list_table_files(path)
        self._file_readers = [
            FileReader(file_path, options, CHUNK_BYTES if is_large_input(file_path) else None)
            for file_path in map(str, file_paths)
        ]
        self._partition_values = read_partition_values(path, file_paths)
        self._json_schema: JsonSchema = {}
        for reader in self._file_readers:
            reader.extend_json_schema(self._json_schema)

    def iter_chunks(self) -> Iterator[tuple[str, TableSource]]:
        """Yield each chunk with its file's path. Columns are in the first chunk's order."""
        column_names = None
        for reader, partition_values in zip(self._file_readers, self._partition_values, strict=True):
            for chunk in reader.iter_chunks(self._json_schema):
                frame = chunk.frame
                new_values = [value for value in partition_values if value.name not in frame]
                frame = frame.hstack([value.new_from_index(0, frame.height) for value in new_values])
                column_names = column_names or frame.columns
                if mismatched_names := set(column_names) ^ set(frame.columns):
                    name = min(mismatched_names)
                    raise ValueError(f"{reader.path}: The column {name!r} is missing from some of the files.")
                is_ordered = frame.columns == column_names
                chunk.frame = frame if is_ordered else pl.DataFrame([frame[name] for name in column_names])
                yield reader.path, chunk


def is_large_input(path: str) -> bool:
    """Return whether the file or directory at `path` should be read in chunks."""
    return path != "-" and sum(map(_estimate_table_bytes, list_table_files(path))) > MAX_IN_MEMORY_BYTES


def _estimate_table_bytes(path: Path) -> int:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        with translate_read_errors(str(path)):
            return parquet.BYTES_PER_CELL * math.prod(parquet.read_shape(str(path)))
    return path.stat().st_size * _EXPANSION_BY_SUFFIX.get(suffix, 1)
