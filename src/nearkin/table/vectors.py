"""Columns whose cells become vectors: lists of numbers, and text as counts of character trigrams."""

import numpy as np
import polars as pl

from nearkin.table.categories import mix_bits
from nearkin.table.errors import raise_first_invalid

TEXT_DIMENSION = 256  # hashing adds noise with a standard deviation of 1/16 to the cosine of two texts
_NGRAM_LENGTH = 3
_MAX_TEXT_LENGTH = 10_000  # characters of a cell that count
_TEXT_BLOCK_ROWS = 2048  # bounds the size of temporary arrays


def find_vector_length(cells: pl.Series) -> int | None:
    """Return the length of the lists of numbers in `cells`, or None unless all have the same, positive one."""
    if not isinstance(cells.dtype, pl.List | pl.Array) or not cells.dtype.inner.is_numeric():
        return None
    lengths = cells.cast(pl.List(cells.dtype.inner)).list.len().drop_nulls().unique()
    return lengths[0] if len(lengths) == 1 and lengths[0] else None


def read_vectors(cells: pl.Series, length: int) -> np.ndarray:
    """Return `cells`, which are lists or their JSON text, as a matrix. A missing cell or number gives NaN."""
    problem = f"is not a list of {length} numbers, but the fitted column's values are."
    if cells.dtype in (pl.List, pl.Array):
        lists = cells.cast(pl.List(pl.Float64), strict=False)
    else:
        items = cells.cast(pl.String).str.strip_chars("[] ").replace("", None).str.split(",")
        lists = items.list.eval(pl.element().str.strip_chars().cast(pl.Float64, strict=False))
        raise_first_invalid(cells, lists.list.drop_nulls().list.len() != length, problem)
    raise_first_invalid(cells, lists.list.len() != length, problem)
    vectors = np.full((len(cells), length), np.nan)
    vectors[lists.is_not_null().to_numpy()] = lists.drop_nulls().list.to_array(length).to_numpy().reshape(-1, length)
    return vectors


def embed_text(cells: pl.Series) -> np.ndarray:
    """Return a unit vector of hashed trigram counts for each of `cells`, or zeros for a cell without a word."""
    words = cells.cast(pl.String).fill_null("").str.slice(0, _MAX_TEXT_LENGTH).str.normalize("NFKD")
    words = words.str.to_lowercase().str.replace_all(r"[\u0300-\u036f]", "").str.replace_all(r"[\W_]+", " ")
    texts = words.str.strip_chars()
    vectors = np.empty((len(texts), TEXT_DIMENSION), np.float32)
    for start in range(0, len(texts), _TEXT_BLOCK_ROWS):
        counts = _count_ngrams(texts[start : start + _TEXT_BLOCK_ROWS].to_list())
        vectors[start : start + len(counts)] = counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1)
    return vectors


def _count_ngrams(texts: list[str]) -> np.ndarray:
    """Count with a pseudorandom sign for each trigram, so that collisions cancel on average."""
    padded_texts = [f" {text} " for text in texts]
    characters = np.frombuffer("".join(padded_texts).encode("utf-32-le"), np.uint32)
    row_indices = np.repeat(np.arange(len(texts)), list(map(len, padded_texts)))
    ngram_count = len(characters) - _NGRAM_LENGTH + 1
    hashes = np.zeros(ngram_count, np.uint32)
    for offset in range(_NGRAM_LENGTH):
        hashes = mix_bits(hashes + characters[offset : offset + ngram_count])
    is_within_cell = row_indices[:ngram_count] == row_indices[_NGRAM_LENGTH - 1 :]
    signs = np.where(hashes >> 31, 1.0, -1.0) * is_within_cell
    bins = row_indices[:ngram_count] * TEXT_DIMENSION + hashes % TEXT_DIMENSION
    return np.bincount(bins, signs, len(texts) * TEXT_DIMENSION).reshape(-1, TEXT_DIMENSION)
