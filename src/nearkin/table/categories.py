"""Categorical columns. Values that differ only in letter case or whitespace belong to the same level."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.patterns import MISSING_MARKERS
from nearkin.table.dtypes import convert_to_text, has_text_form_only
from nearkin.table.names import clear_name

MISSING_CODE = -1
UNSEEN_CODE = -2
MAX_LEVELS = 100  # per feature column; less frequent levels share features, or are encoded as unseen
_MAX_LISTED_SPELLINGS = 5
# Sodium and a given name. No program writes a missing value in this letter case, so each is its own key.
_MARKER_HOMOGRAPHS = ("Na", "Nan")


class Levels(NamedTuple):
    """The levels of a categorical column, in order of decreasing frequency."""

    keys: list[str]  # normalized text
    texts: list[str]  # the most frequent spelling of each key
    counts: list[int]
    spellings: list[list[str]]  # all spellings of each key, in order of decreasing frequency

    def cast_labels(self, values: pl.Series) -> pl.Series:
        """Return `texts` with the name and dtype of `values`, the column in which the levels were found."""
        if values.dtype == pl.String:
            return pl.Series(values.name, self.texts, pl.String)
        unique_values = clear_name(values).unique()
        index_by_text = {text and text.strip(): index for index, text in enumerate(_cast_to_text(unique_values))}
        return unique_values.gather([index_by_text[text] for text in self.texts]).alias(values.name)


def find_levels(values: pl.Series, ignores_padding: bool = False) -> Levels:
    """Group the non-missing `values` by normalized text. With `ignores_padding`, 001 is 1."""
    spelling_counts = defaultdict[str, Counter[str]](Counter)
    # Sorting makes the choice between equally frequent spellings deterministic.
    for text, count in sorted(_cast_to_text(values).drop_nulls().value_counts().rows(), reverse=True):
        key = text.strip() if text.strip() in _MARKER_HOMOGRAPHS else normalize_key(text, ignores_padding)
        spelling_counts[key][text.strip()] += count
    text_by_key = {
        key: counts.most_common(1)[0][0] for key, counts in spelling_counts.items() if key not in MISSING_MARKERS
    }
    if "NA" in spelling_counts.get("na", ()) and _are_two_letter_codes(text_by_key):
        text_by_key["na"] = "NA"  # Namibia or North America, not a missing value
    count_by_key = {key: spelling_counts[key].total() for key in text_by_key}
    keys = sorted(text_by_key, key=lambda key: (-count_by_key[key], key))
    spellings = [[text for text, _ in spelling_counts[key].most_common()] for key in keys]
    return Levels(keys, [text_by_key[key] for key in keys], [count_by_key[key] for key in keys], spellings)


def describe_merged_spellings(spellings: list[list[str]]) -> str | None:
    """Return a clause that lists the first levels that have several `spellings`, or None if none has."""
    merged = [" = ".join(map(repr, texts[:_MAX_LISTED_SPELLINGS])) for texts in spellings if len(texts) > 1]
    if not merged:
        return None
    remainder = f" and {len(merged) - _MAX_LISTED_SPELLINGS:,} more" if len(merged) > _MAX_LISTED_SPELLINGS else ""
    return f"spellings were merged: {', '.join(merged[:_MAX_LISTED_SPELLINGS])}{remainder}"


def encode_levels(values: pl.Series, keys: list[str], ignores_padding: bool = False) -> np.ndarray:
    """Return the level code of each of `values`: its index in `keys`, `MISSING_CODE` or `UNSEEN_CODE`."""
    code_by_key = dict.fromkeys(MISSING_MARKERS, MISSING_CODE) | {key: code for code, key in enumerate(keys)}
    homographs = [key for key in _MARKER_HOMOGRAPHS if key in code_by_key]

    def find_code(cell: str) -> int:
        return code_by_key.get(cell if cell in homographs else normalize_key(cell, ignores_padding), UNSEEN_CODE)

    return map_cells_to_codes(values, find_code)


def map_cells_to_codes(values: pl.Series, find_code: Callable[[str], int]) -> np.ndarray:
    """Return `find_code` of the stripped text of each of `values`, and `MISSING_CODE` for a null."""
    text = _cast_to_text(values)
    unique_cells = [cell for cell in text.unique().to_list() if cell is not None]
    unique_codes = [find_code(cell.strip()) for cell in unique_cells]
    lookup_table = np.array([*unique_codes, MISSING_CODE], np.int32)  # the last entry is for nulls
    cell_indices = text.cast(pl.Enum(unique_cells)).to_physical().to_numpy()
    return lookup_table[np.nan_to_num(cell_indices, nan=len(unique_cells)).astype(np.intp)]


def mix_bits(integers: np.ndarray) -> np.ndarray:
    """Apply a fixed pseudorandom bijection to uint32 `integers`. Saved models depend on it."""
    for _ in range(3):
        integers = (integers ^ integers >> 16) * np.uint32(0x9E3779B1)  # odd, and 2**32 divided by the golden ratio
    return integers ^ integers >> 16


def normalize_key(text: str, ignores_padding: bool = False) -> str:
    """Normalize Unicode form, case and whitespace, and drop the period of "Inc." and the fraction of "1.0"."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if key.endswith(".") and key[-2:-1].isalpha():
        return key[:-1]
    if key.endswith("0"):  # so that an integer matches whether it was read as text, int or float
        key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)
    return (key.lstrip("0") or "0") if ignores_padding and key.isdecimal() else key


def _are_two_letter_codes(text_by_key: dict[str, str]) -> bool:
    """Return whether at least half of the levels are uppercase two-letter codes."""
    code_count = sum(len(key) == 2 and text.isupper() for key, text in text_by_key.items())
    return code_count > 0 and 2 * code_count >= len(text_by_key)


def _cast_to_text(values: pl.Series) -> pl.Series:
    if has_text_form_only(values.dtype):
        return convert_to_text(clear_name(values))
    return clear_name(values if values.dtype == pl.String else values.cast(pl.String))
