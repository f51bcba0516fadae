"""Reader for Parquet. A damaged file can abort the decoding process, so `parquet_decoder.py` runs as a subprocess."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from nearkin.child_processes import create_child_environment
from nearkin.files.source import TableSource
from nearkin.table.dtypes import unwrap_extensions

BYTES_PER_CELL = 8
_DECODER_PATH = Path(__file__).with_name("parquet_decoder.py")
_decoder_lock = Lock()  # the pipes carry one request at a time


def read_shape(path: str) -> tuple[int, int]:
    """Return the row count and the column count of the file at `path`."""
    return _call_decoder(os.path.abspath(path), None)


def iter_parquet_chunks(source: str | bytes, chunk_bytes: int | None) -> Iterator[TableSource]:
    """Yield the rows of `source`, a path or the contents of a file, in chunks of about `chunk_bytes` or else whole."""
    source = os.path.abspath(source) if isinstance(source, str) else source
    row_slices = [slice(None)]
    if chunk_bytes is not None:
        row_count, column_count = _call_decoder(source, None)
        chunk_rows = 1 + chunk_bytes // (BYTES_PER_CELL * column_count)
        row_slices = [slice(start, start + chunk_rows) for start in range(0, row_count, chunk_rows)]
    for row_slice in row_slices:
        frame, index_names, offset_names = _call_decoder(source, row_slice)
        chunk = TableSource.from_slice(unwrap_extensions(frame), row_slice.start or 0)
        chunk.declared_kinds = dict.fromkeys(index_names, "identifier")
        if offset_names:
            chunk.notes.append("Times whose zone is an offset, such as +05:30, were converted to UTC.")
        yield chunk


@cache
def _get_decoder() -> Any:
    """Return the decoder subprocess, starting it on first use."""
    command = [sys.executable, "-P", str(_DECODER_PATH)]  # -P keeps this directory off sys.path
    # Without this variable, polars panics on a time zone such as +05:30 before the decoder can convert it.
    environment = create_child_environment() | {"POLARS_IGNORE_TIMEZONE_PARSE_ERROR": "1"}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    )


def _release_inherited_decoder() -> None:
    """In a forked child, drop the parent's decoder. Sharing its pipes would mix up responses and keep it running."""
    global _decoder_lock
    _decoder_lock = Lock()
    if _get_decoder.cache_info().currsize:
        decoder = _get_decoder()
        decoder.stdin.raw.close()  # closing the buffer would flush what another thread of the parent had written
        decoder.stdout.raw.close()
        decoder.poll()  # it is not a child of this process, so this marks it as ended
        _get_decoder.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_inherited_decoder)


def _call_decoder(source: str | bytes, row_slice: slice | None) -> Any:
    """Run `handle_request` in the decoder subprocess, and return its response or raise its error."""
    with _decoder_lock:
        decoder = _get_decoder()
        response = None
        try:
            pickle.dump((source, row_slice), decoder.stdin)
            decoder.stdin.flush()
            response = pickle.load(decoder.stdout)
        except EOFError, OSError, pickle.UnpicklingError:  # a closed pipe is EPIPE, or EINVAL on Windows
            raise ValueError("The file is damaged, or too large for the available memory.") from None
        finally:
            if response is None:  # after a crash or an interrupt, the state of the pipes is unknown
                _get_decoder.cache_clear()
                decoder.kill()
                decoder.communicate()
    if isinstance(response, Exception):
        raise response
    return response
