"""Column names: lookup, deduplication, and protection against polars' reading of a name as a pattern."""

import difflib
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

_MAX_LISTED_NAMES = 20
_MIN_SUGGESTION_SIMILARITY = 0.5  # difflib's ratio; empirical


def clear_name(values: pl.Series) -> pl.Series:
    """Return `values` with an empty name. Series methods treat a name such as "^a$" as a regular expression."""
    return values.alias("")


def rename_by_index(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with the column names "0", "1", ..., which no expression treats as a pattern."""
    frame = frame.clone()
    frame.columns = list(map(str, range(frame.width)))
    return frame


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return the first of `name`, `name_2`, `name_3`, ... that is not in `used_names`."""
    unique_name = name
    suffix = 1
    while unique_name in used_names:
        suffix += 1
        unique_name = f"{name}_{suffix}"
    return unique_name


def find_column(selector: Any, names: Sequence[str]) -> str:
    """Return the one of `names` that `selector` refers to: by name, by position from 1, or as "last"."""
    selector = str(selector)
    if (name := match_column_name(selector, names)) is not None:
        return name
    if selector == "last" and names:
        return names[-1]
    if selector.isdecimal() and 1 <= int(selector) <= len(names):
        return names[int(selector) - 1]
    raise ValueError(describe_missing_column(selector, names, names))


def match_column_name(requested_name: str, names: Collection[str]) -> str | None:
    """Return `requested_name` if it is in `names`, else the only name that differs just in case and whitespace."""
    if requested_name in names:
        return requested_name
    normalized_name = _normalize_name(requested_name)
    matches = [name for name in names if _normalize_name(name) == normalized_name]
    return matches[0] if len(matches) == 1 else None


def describe_missing_column(requested_name: str, table_names: Sequence[str], candidate_names: Sequence[str]) -> str:
    """Return an error message that lists `table_names`, and suggests the most similar of `candidate_names`."""
    sentences = [f"There is no column {requested_name!r}."]
    candidates = [_normalize_name(name) for name in candidate_names]
    if matches := difflib.get_close_matches(requested_name.casefold(), candidates, 1, _MIN_SUGGESTION_SIMILARITY):
        sentences.append(f"Did you mean {candidate_names[candidates.index(matches[0])]!r}?")
    listing = ", ".join(map(repr, table_names[:_MAX_LISTED_NAMES]))
    if len(table_names) > _MAX_LISTED_NAMES:
        listing += f" and {len(table_names) - _MAX_LISTED_NAMES:,} more"
    sentences.append(f"The table's columns are {listing}." if table_names else "The table has no columns.")
    return " ".join(sentences)


def _normalize_name(name: str) -> str:
    return " ".join(name.casefold().split())
