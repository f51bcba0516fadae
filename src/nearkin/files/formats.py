"""Recognition of a file's format, and the errors of its decoders."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import polars as pl

_SIGNATURE_SAMPLE_BYTES = 2**16
_SIGNATURE_BY_FORMAT = {
    "npz": re.compile(rb"(?s)PK\x03\x04.{26}[^\0]{1,200}?\.npy"),  # the name of the first member
    "xlsx": re.compile(rb"PK\x03\x04"),
    "parquet": re.compile(rb"PAR1"),
    "npy": re.compile(rb"\x93NUMPY"),
    "jsonl": re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"'),
    "arff": re.compile(rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*+)*+@relation\s"),
}
_FORMAT_BY_SUFFIX = {f".{name}": name for name in _SIGNATURE_BY_FORMAT} | {".ndjson": "jsonl", ".json": "jsonl"}
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"

# What the decoders raise for invalid content. SyntaxError and TokenError come from NumPy's parser of .npy headers.
_CONTENT_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    SyntaxError,
    TokenError,
    EOFError,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    zlib.error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


def get_suffix(path: str) -> str:
    """Return the suffix of `path` in lowercase, ignoring a final .gz."""
    return Path(path.lower().removesuffix(".gz")).suffix


def detect_file_format(file: IO[bytes], path: str) -> str:
    """Return "text" or a key of `_SIGNATURE_BY_FORMAT`, by the start of `file` or else by the suffix of `path`."""
    leading_bytes = file.read(_SIGNATURE_SAMPLE_BYTES)
    file.seek(0)
    if not leading_bytes:
        raise ValueError("The file is empty.")
    if leading_bytes.startswith(_XLS_SIGNATURE):
        raise ValueError("The legacy .xls format is not supported. Save the workbook as .xlsx or CSV.")
    matches = (name for name, signature in _SIGNATURE_BY_FORMAT.items() if signature.match(leading_bytes))
    return next(matches, _FORMAT_BY_SUFFIX.get(get_suffix(path), "text"))


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Convert any error caused by invalid content to a one-line ValueError that starts with `path`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path}: The file is not valid {error.encoding}. Specify its encoding (--encoding)."
        ) from None
    except _CONTENT_ERRORS as error:
        message = str(error) or "The file is damaged."
        raise ValueError(f"{path}: {message.splitlines()[0]}") from None
