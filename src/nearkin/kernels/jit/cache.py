"""The kernels' disk cache, which is never stale and never a reason to fail.

Each compiled signature is one file. A directory that cannot be written is still read.
"""

import hashlib
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from nearkin.atomic import open_atomic
from nearkin.kernels.jit.processor import PROCESSOR

compilation_listeners: list[Callable[[], object]] = []

_may_compile = ContextVar("may_compile", default=True)

_KERNELS_DIRECTORY = Path(__file__).parents[1]
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def _hash_sources() -> str:
    """Hash every file of the `kernels` package, since a kernel's machine code includes that of its callees."""
    paths = sorted(_KERNELS_DIRECTORY.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _list_cache_directories() -> list[Path]:
    """Return the directories to read, in order. The first that is writable gets new files."""
    # Installations of different sources can share a directory outside the package.
    subdirectory = f"nearkin-{SOURCE_DIGEST[:16]}"
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, subdirectory)]
    user_directory = AppDirs(appname="numba", appauthor=False).user_cache_dir
    return [_KERNELS_DIRECTORY / "__pycache__", Path(user_directory, subdirectory)]


SOURCE_DIGEST = _hash_sources()
CACHE_DIRECTORIES = _list_cache_directories()


def find_writable_directory() -> Path | None:
    """Return the cache directory that gets new files, or None if none is writable."""
    for directory in CACHE_DIRECTORIES:
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


class NotCachedError(Exception):
    """A kernel that is not in the cache was called within `forbid_compilation`."""


@contextmanager
def forbid_compilation() -> Iterator[None]:
    """Within this context, a call to an uncached kernel raises `NotCachedError`."""
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


def _compute_checksum(file_name: str, payload: bytes) -> bytes:
    return hashlib.sha256(SOURCE_DIGEST.encode() + file_name.encode() + payload).digest()


class KernelCache(NullCache):
    """The cache of one kernel. A file that is damaged, stale or unwritable only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def _get_file_name(self, argument_types: Any, context: Any) -> str:
        versions = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
        target = (context.codegen().magic_tuple(), PROCESSOR.name, bool(config.BOUNDSCHECK), int(config.OPT))
        key = repr((versions, target, [str(argument_type) for argument_type in argument_types]))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        file_name = self._get_file_name(argument_types, context)
        for directory in CACHE_DIRECTORIES:
            with suppress(OSError):
                content = (directory / file_name).read_bytes()
                checksum = content[:_CHECKSUM_SIZE]
                payload = content[_CHECKSUM_SIZE:]
                if checksum == _compute_checksum(file_name, payload):
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        if not _may_compile.get():
            raise NotCachedError(self._name)
        for listener in compilation_listeners.copy():  # a listener may remove itself
            listener()
        return None

    def save_overload(self, argument_types: Any, result: Any) -> None:
        directory = find_writable_directory()
        if directory is None:
            return
        file_name = self._get_file_name(argument_types, result.target_context)
        payload = serialize.dumps(result._replace(type_annotation=None)._reduce())
        with suppress(OSError), open_atomic(directory / file_name) as file:
            file.write(_compute_checksum(file_name, payload) + payload)
