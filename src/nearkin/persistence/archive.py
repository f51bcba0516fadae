"""The container of a model file: a zip of one JSON document and plain arrays. See docs/saved-models.md."""

import hashlib
import io
import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.atomic import open_atomic

MAX_ARCHIVE_BYTES = 2**34
_FORMAT_NAME = "nearkin"
_DOCUMENT_MEMBER = "model.json"
_DIGEST_MEMBER = "sha256.txt"
_ARRAY_SUFFIX = ".npy"
_MAX_OVERHEAD_BYTES = 2**20  # a generous allowance for the zip headers
# Members are stored uncompressed. This ratio admits a file that a zip tool has recompressed, but no zip bomb.
_MAX_COMPRESSION_RATIO = 20

Arrays = dict[str, Array]


class Archive(NamedTuple):
    """The content of a model file. `document` is model.json without its keys `format` and `version`."""

    version: int
    document: dict[str, Any]
    arrays: Arrays


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    """Write `archive` to `path` atomically."""
    document = {"format": _FORMAT_NAME, "version": archive.version} | archive.document
    members = {_DOCUMENT_MEMBER: json.dumps(document, allow_nan=False).encode()}
    for name, array in archive.arrays.items():
        members[name + _ARRAY_SUFFIX] = _encode_array(array)
    if sum(map(len, members.values())) > MAX_ARCHIVE_BYTES:
        raise ValueError(f"The model is larger than {MAX_ARCHIVE_BYTES >> 30} GB, the limit for a model file.")
    members[_DIGEST_MEMBER] = _compute_digest(members)
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as zip_file:
        for name, content in members.items():
            zip_file.writestr(zipfile.ZipInfo(name), content)


def read_archive(path: str | os.PathLike[str], max_version: int) -> Archive:
    """Read the file at `path`, and verify its format name, its version and its digest."""
    if os.path.getsize(path) > MAX_ARCHIVE_BYTES + _MAX_OVERHEAD_BYTES:
        raise ValueError(f"it is larger than {MAX_ARCHIVE_BYTES >> 30} GB")
    members = _read_members(Path(path).read_bytes())
    document = json.loads(members[_DOCUMENT_MEMBER])
    if document.pop("format") != _FORMAT_NAME:
        raise ValueError("another program wrote it")
    # The version is checked first, because a later version may compute its digest differently.
    version = document.pop("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version, {version!r}, is not a positive integer")
    if version > max_version:
        raise ValueError(
            f"it has format version {version}, newer than this nearkin reads ({max_version}); upgrade nearkin"
        )
    if members.pop(_DIGEST_MEMBER) != _compute_digest(members):
        raise ValueError("it was altered after it was saved")
    del members[_DOCUMENT_MEMBER]
    arrays = {name.removesuffix(_ARRAY_SUFFIX): _decode_array(name, content) for name, content in members.items()}
    return Archive(version, document, arrays)


def _read_members(content: bytes) -> dict[str, bytes]:
    """Unzip `content`, unless its members would take far more memory than it does."""
    max_unzipped_bytes = min(MAX_ARCHIVE_BYTES, _MAX_COMPRESSION_RATIO * len(content) + _MAX_OVERHEAD_BYTES)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as zip_file:
            if sum(member.file_size for member in zip_file.infolist()) > max_unzipped_bytes:
                raise ValueError("it unpacks to far more than its own size")
            return {name: zip_file.read(name) for name in zip_file.namelist()}
    except zipfile.BadZipFile as error:
        has_zip_signature = content.startswith(b"PK")
        reason = "it is truncated or damaged" if has_zip_signature else "it is not a nearkin model file"
        raise ValueError(reason) from error
    except OSError as error:  # from a decompressor: no file is being accessed here
        raise ValueError("it is damaged") from error


def _compute_digest(members: dict[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(name.encode() + hashlib.sha256(members[name]).digest())
    return digest.hexdigest().encode()


def _encode_array(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.ascontiguousarray(array), version=(1, 0), allow_pickle=False)
    return buffer.getvalue()


def _decode_array(name: str, content: bytes) -> Array:
    """Parse a .npy member of numbers. Unlike `np.load`, this checks the header's shape before it allocates."""
    buffer = io.BytesIO(content)
    np.lib.format.read_magic(buffer)
    shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
    data_bytes = len(content) - buffer.tell()
    if dtype.kind not in "fiub" or math.prod(shape) * dtype.itemsize != data_bytes:
        raise ValueError(f"member {name!r} has {data_bytes} bytes, which are not numbers of shape {shape}, {dtype}")
    return np.frombuffer(content, dtype, offset=buffer.tell()).reshape(shape).astype(dtype.newbyteorder("="))
