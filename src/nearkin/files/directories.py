"""The table files below a directory, and the columns that Hive's layout stores in their paths."""

import re
from pathlib import Path
from urllib.parse import unquote

import polars as pl

_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".data",
    ".gz",
    ".parquet",
    ".xlsx",
    ".jsonl",
    ".ndjson",
    ".arff",
    ".npy",
    ".npz",
)
_SPARK_JSON_NAME = re.compile(r"part-.*\.json")  # other .json files are usually metadata
_HIDDEN_PREFIXES = (".", "_", "~")  # hidden files, metadata such as _SUCCESS, and Excel's lock files
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def list_table_files(path: str) -> list[Path]:
    """Return the file `path`, or the non-empty table files below the directory `path` in natural order."""
    root = Path(path)
    if not root.is_dir():
        return [root]
    file_paths = [
        file_path
        for file_path in root.rglob("*")
        if is_table_name(file_path.relative_to(root)) and file_path.is_file() and file_path.stat().st_size
    ]
    if not file_paths:
        raise ValueError(f"{path}: The directory has no file that ends in one of {', '.join(_TABLE_SUFFIXES)}.")
    return sorted(file_paths, key=_get_natural_sort_key)


def is_table_name(relative_path: Path) -> bool:
    """Return whether a file at `relative_path` in an input directory is read."""
    has_suffix = relative_path.suffix.lower() in _TABLE_SUFFIXES or _SPARK_JSON_NAME.fullmatch(relative_path.name)
    return bool(has_suffix) and not any(name.startswith(_HIDDEN_PREFIXES) for name in relative_path.parts)


def read_partition_values(root: str, file_paths: list[Path]) -> list[list[pl.Series]]:
    """For each of `file_paths`, return a series of one value for each directory such as year=2024 in its path."""
    values_by_file = []
    for file_path in file_paths:
        pairs = (name.split("=", 1) for name in file_path.relative_to(root).parts[:-1] if "=" in name)
        values_by_file.append({unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs})
    text_names = {
        name for values in values_by_file for name, value in values.items() if value and not _INTEGER.fullmatch(value)
    }
    return [
        [
            pl.Series([value or None], dtype=pl.String).cast(pl.String if name in text_names else pl.Int64).alias(name)
            for name, value in values.items()
        ]
        for values in values_by_file
    ]


def _get_natural_sort_key(path: Path) -> list[int | str]:
    """Sort part-2 before part-10."""
    return [int(token) if token.isdecimal() else token for token in re.split(r"(\d+)", str(path))]
