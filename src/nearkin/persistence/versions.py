"""Reading a model file of any format version, and writing one of the current version."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from nearkin.persistence import schema_v1, schema_v2
from nearkin.persistence.archive import Archive, Arrays, read_archive, write_archive
from nearkin.persistence.conversion import convert_to_builtins

# Takes a valid document of one version, as plain data, with its arrays, and returns those of the next version.
Migration = Callable[[dict[str, Any], Arrays], tuple[dict[str, Any], Arrays]]


class FormatVersion(NamedTuple):
    schema: Any  # the msgspec type of the document
    migrate_to_next: Migration | None = None  # None for the current version


# Consecutive numbers from 1. The highest is the current version.
FORMAT_VERSIONS = {
    1: FormatVersion(schema_v1.AnyDocument, schema_v2.migrate_from_v1),
    2: FormatVersion(schema_v2.AnyDocument),
}


def write_model_file(path: str | os.PathLike[str], document: msgspec.Struct, arrays: Arrays) -> None:
    """Write `document`, an instance of the current schema, and `arrays` to `path`."""
    write_archive(path, Archive(max(FORMAT_VERSIONS), convert_to_builtins(document), arrays))


def read_model_file(path: str | os.PathLike[str]) -> tuple[Any, Arrays]:
    """Return the document and the arrays of the file at `path`, migrated to the current version.

    The document is validated against the schema of every version that it passes through.
    """
    current_version = max(FORMAT_VERSIONS)
    file_version, document, arrays = read_archive(path, current_version)
    for version in range(file_version, current_version):
        _validate_document(document, version)
        migrate_to_next = FORMAT_VERSIONS[version].migrate_to_next
        assert migrate_to_next is not None, f"format version {version} has no migration"
        document, arrays = migrate_to_next(document, arrays)
    return _validate_document(document, current_version), arrays


def _validate_document(document: dict[str, Any], version: int) -> Any:
    try:
        return msgspec.convert(document, FORMAT_VERSIONS[version].schema)
    except msgspec.ValidationError as error:
        raise ValueError(f"it does not match the schema of format version {version}: {error}") from error
