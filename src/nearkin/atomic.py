"""Atomic file output: the target is either completely written or unchanged."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path
from typing import BinaryIO

_temporary_paths = set[Path]()  # of the active `use_temporary_path` contexts
_open_files = set[BufferedWriter]()  # of the active `open_atomic` contexts
_DESCRIPTOR_PATH = re.compile(r"/dev/(stdout|stderr)|/(?:dev|proc/self)/fd/(\d+)")


def remove_temporary_paths() -> None:
    """Remove all temporary paths that are in use, before the process exits without unwinding its stack."""
    for file in _open_files.copy():  # Windows cannot remove an open file
        with suppress(OSError):
            file.raw.close()  # closing the buffer would wait for a write of another thread
    for path in _temporary_paths.copy():
        with suppress(OSError):
            _remove_path(path)


def find_descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return the file descriptor that a `path` such as /dev/stdout stands for, if any."""
    match = _DESCRIPTOR_PATH.fullmatch(os.path.abspath(path))
    return None if match is None else int(match[2] or (1 if match[1] == "stdout" else 2))


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _create_file(path: Path) -> Iterator[BufferedWriter]:
    with open(path, "xb") as file:
        _open_files.add(file)
        try:
            yield file
        finally:
            _open_files.remove(file)


@contextmanager
def use_temporary_path(path: Path) -> Iterator[Path]:
    """Yield `path`, and on exit remove the file or directory that is there."""
    _temporary_paths.add(path)
    try:
        yield path
    finally:
        _remove_path(path)
        _temporary_paths.remove(path)


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path`, with the same permissions, if the context exits without an error."""
    descriptor = find_descriptor(path)  # even if it leads to a regular file, it is written where the shell left it
    if descriptor is not None or (Path(path).exists() and not Path(path).is_file()):  # a pipe or a device
        with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
            yield file
        return
    target_path = Path(path).resolve()
    try:
        with use_temporary_path(target_path.with_name(f".{uuid.uuid4().hex}.part")) as temporary_path:
            with _create_file(temporary_path) as file:
                if target_path.exists():
                    shutil.copymode(target_path, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
    except OSError as error:  # name `path` in the message, not the temporary file
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
