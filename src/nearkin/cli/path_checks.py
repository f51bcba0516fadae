"""Rejecting, before any work is done, paths that cannot be written or that would overwrite an input."""

import errno
import os
import sys
import unicodedata
from collections.abc import Hashable
from pathlib import Path

from nearkin.cli.arguments import STANDARD_STREAM, CommandArguments
from nearkin.files.directories import is_table_name, list_table_files
from nearkin.files.write import check_output_name
from nearkin.report.plot_data import PICTURE_SUFFIXES


def check_paths(arguments: CommandArguments) -> None:
    if arguments.list_table_paths().count(STANDARD_STREAM) > 1:
        raise ValueError("Standard input can be only one of the two files.")
    if arguments.output_path == STANDARD_STREAM and arguments.prints_json:
        raise ValueError("--json and -o - both write to standard output. Write the rows to a file.")
    if arguments.output_path is not None:
        check_output_name(arguments.output_path)
    if arguments.plot_path is not None and Path(arguments.plot_path).suffix.lower() not in PICTURE_SUFFIXES:
        raise ValueError(f"--plot needs a name that ends in one of {', '.join(PICTURE_SUFFIXES)}.")

    input_names = arguments.list_input_paths()
    input_files = [path for name in input_names if name != STANDARD_STREAM for path in list_table_files(name)]
    used_identities = {_get_identity(path) for path in input_files}
    if STANDARD_STREAM in input_names:
        used_identities.add(_get_stdin_identity())
    directory_identities = {_get_identity(Path(name)) for name in input_names if Path(name).is_dir()}
    for option_name, name in arguments.get_output_paths().items():
        if option_name == "output" and name == STANDARD_STREAM:
            continue
        path = Path(name).resolve()
        identity = _get_identity(path)
        if identity in used_identities or _joins_directory(path, directory_identities) or name == STANDARD_STREAM:
            raise ValueError(
                f"--{option_name} cannot go to {name}, which this command also reads or writes. Choose another name."
            )
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        if not path.parent.is_dir():
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        used_identities.add(identity)


def _get_identity(path: Path) -> Hashable:
    """Return a key that all names of one file share: links, and other spellings on a file system that ignores case."""
    try:
        status = path.stat()
    except OSError:  # a file to be created, whose file system may ignore case and Unicode normalization
        name = unicodedata.normalize("NFC", path.name).casefold()
        return path if path.parent == path else (_get_identity(path.parent), name)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def _get_stdin_identity() -> Hashable:
    """Return the identity of the file that the shell redirected to standard input."""
    try:
        status = os.fstat(sys.stdin.fileno())
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _joins_directory(path: Path, directory_identities: set[Hashable]) -> bool:
    """Return whether `path` is directly in one of the input directories, or would be read with one next time."""
    return any(
        _get_identity(parent) in directory_identities
        and (parent == path.parent or is_table_name(path.relative_to(parent)))
        for parent in path.parents
    )
