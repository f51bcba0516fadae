"""Reading one file of any supported format, whole or in chunks.

Text passes through these stages, each of which has its module: `encoding`, `dialect`, `region` and `footer`, and
`header`. A sheet joins at the region. Column types come last, in `nearkin.table`. A small file is one chunk.
"""

import codecs
import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from nearkin.files.arrays import iter_array_chunks, read_array_archive
from nearkin.files.delimited import iter_delimited_chunks
from nearkin.files.encoding import Encoding, detect_encoding, iter_utf8_blocks
from nearkin.files.formats import detect_file_format, get_suffix, translate_read_errors
from nearkin.files.parquet import iter_parquet_chunks
from nearkin.files.source import MAX_DECOMPRESSED_BYTES, ReadOptions, TableSource
lazy from nearkin.files.arff import iter_arff_chunks
lazy from nearkin.files.json_lines import JsonSchema, extend_schema, iter_json_chunks
lazy from nearkin.files.workbook import read_workbook

_GZIP_SIGNATURE = b"\x1f\x8b"
# A chunk of typed cells takes less memory than one of text, so it may be larger by these factors.
_ARRAY_CHUNK_FACTOR = 2
_PARQUET_CHUNK_FACTOR = 4
_MAX_JSON_BLOCK_BYTES = 2**22  # decoded objects take about ten times the space of their text


def read_table(path: str, options: ReadOptions) -> TableSource:
    """Read the whole file at `path`, or standard input if `path` is "-"."""
    return next(FileReader(path, options, None).iter_chunks())


class FileReader:
    """Reads a file, any number of times, in chunks of about `chunk_bytes`; or as one chunk if that is None."""

    def __init__(self, path: str, options: ReadOptions, chunk_bytes: int | None) -> None:
        self.path = path
        self._options = options
        self._chunk_bytes = chunk_bytes
        self._encoding = None if options.encoding is None else Encoding(options.encoding, [])
        self._stream_content = None  # of a pipe, which can be read only once
        if path == "-" or not Path(path).is_file():
            self._stream_content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()

    def iter_chunks(self, json_schema: JsonSchema | None = None) -> Iterator[TableSource]:
        """Yield the table. `json_schema` has the fields of all JSON files that it is read with."""
        with self._open_file() as file:
            match detect_file_format(file, self.path):
                case "xlsx":
                    yield read_workbook(file, self._options)
                case "npz":
                    yield read_array_archive(file, self._options.sheet)
                case "npy" if self._chunk_bytes is not None and isinstance(file, io.BufferedReader):
                    array = np.load(self.path, mmap_mode="r")
                    yield from iter_array_chunks(array, _ARRAY_CHUNK_FACTOR * self._chunk_bytes)
                case "npy":
                    yield from iter_array_chunks(np.lib.format.read_array(file, allow_pickle=False), None)
                case "parquet":
                    source = self.path if isinstance(file, io.BufferedReader) else file.read()
                    yield from iter_parquet_chunks(
                        source, self._chunk_bytes and _PARQUET_CHUNK_FACTOR * self._chunk_bytes
                    )
                case file_format:
                    yield from self._iter_text_chunks(file, file_format, json_schema)

    def extend_json_schema(self, schema: JsonSchema) -> None:
        """Add the file's fields to `schema`, if it is JSON Lines."""
        with self._open_file() as file:
            if detect_file_format(file, self.path) == "jsonl":
                extend_schema(schema, self._decode_blocks(file, _MAX_JSON_BLOCK_BYTES))

    @contextmanager
    def _open_file(self) -> Iterator[IO[bytes]]:
        """Yield the decompressed content as a seekable file."""
        with translate_read_errors(self.path), ExitStack() as stack:
            file: Any = io.BytesIO(self._stream_content or b"")
            if self._stream_content is None:
                file = stack.enter_context(open(self.path, "rb"))
            is_compressed = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
            file.seek(0)
            if is_compressed:
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            yield _decompress_whole(file) if is_compressed and self._chunk_bytes is None else file

    def _decode_blocks(self, file: IO[bytes], block_bytes: int | None) -> Iterator[bytes]:
        if self._encoding is None:
            self._encoding = detect_encoding(file)
        file.seek(0)
        return iter_utf8_blocks(file, self._encoding.codec, block_bytes or -1)

    def _iter_text_chunks(self, file: IO[bytes], file_format: str, schema: JsonSchema | None) -> Iterator[TableSource]:
        has_bom = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        file.seek(0)
        if file_format == "jsonl":
            chunks = self._iter_json_chunks(file, schema)
        elif file_format == "arff":
            chunks = iter_arff_chunks(self._decode_blocks(file, self._chunk_bytes))
        else:
            blocks = self._decode_blocks(file, self._chunk_bytes)
            chunks = iter_delimited_chunks(blocks, get_suffix(self.path), self._options)
        for index, chunk in enumerate(chunks):
            assert self._encoding is not None
            codec = codecs.lookup(self._encoding.codec).name.removesuffix("-sig")
            chunk.needs_bom = file_format == "text" and (has_bom or codec != "utf-8")
            if file_format == "text":
                chunk.notes[0] = f"Read as {codec}{' with a byte-order mark' if has_bom else ''}, {chunk.notes[0]}"
            if index == 0:
                chunk.notices = [*self._encoding.notices, *chunk.notices]
            yield chunk

    def _iter_json_chunks(self, file: IO[bytes], schema: JsonSchema | None) -> Iterator[TableSource]:
        block_bytes = min(self._chunk_bytes or _MAX_JSON_BLOCK_BYTES, _MAX_JSON_BLOCK_BYTES)
        if schema is None:
            schema = {}
            extend_schema(schema, self._decode_blocks(file, block_bytes))
        chunks = iter_json_chunks(self._decode_blocks(file, block_bytes), schema)
        return chunks if self._chunk_bytes else iter([_concatenate_chunks(list(chunks))])


def _concatenate_chunks(chunks: list[TableSource]) -> TableSource:
    stops = np.cumsum([chunk.frame.height for chunk in chunks])

    def locate_row(row_index: int) -> str:
        chunk_index = int(np.searchsorted(stops, row_index, side="right"))
        return chunks[chunk_index].locate_row(row_index - stops[chunk_index] + chunks[chunk_index].frame.height)

    return replace(chunks[0], frame=pl.concat([chunk.frame for chunk in chunks]), locate_row=locate_row)


def _decompress_whole(file: IO[bytes]) -> IO[bytes]:
    data = file.read(MAX_DECOMPRESSED_BYTES + 1)
    if len(data) > MAX_DECOMPRESSED_BYTES:
        raise ValueError(f"The file unpacks to more than {MAX_DECOMPRESSED_BYTES >> 20} MB. Decompress it first.")
    return io.BytesIO(data)
