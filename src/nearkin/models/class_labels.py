"""The classes of a target column. Spellings of one label are merged, unless the other columns tell them apart."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.engine.predict.folds import find_other_neighbors
from nearkin.table.categories import MISSING_CODE, Levels, describe_merged_spellings, find_levels, map_cells_to_codes
from nearkin.table.encoder import ColumnValues, Encoder

# All three values are empirical.
_MAX_TESTED_ROWS = 2000
_MIN_Z_SCORE = 3
_MIN_KAPPA = 0.2  # the agreement beyond chance, as a fraction of the most that is possible


class ClassLabels(NamedTuple):
    levels: Levels  # in order of decreasing frequency
    class_indices: Array  # of each row; negative where the target is missing
    notes: list[str]


def find_classes(series: pl.Series, encoder: Encoder, values: ColumnValues, merges_spellings: bool) -> ClassLabels:
    """Return the classes of the target `series`. `values` are those of the other columns."""
    levels = find_levels(series)
    code_by_text = {text: code for code, text in enumerate(text for texts in levels.spellings for text in texts)}
    spelling_codes = map_cells_to_codes(series, lambda text: code_by_text.get(text, MISSING_CODE))
    spelling_counts = np.bincount(spelling_codes[spelling_codes >= 0], minlength=len(code_by_text))

    classes: list[tuple[int, str, str, list[str]]] = []  # the size, key, label and spellings of each
    separated_texts: list[str] = []
    for key, label, count, texts in zip(*levels, strict=True):
        codes = [code_by_text[text] for text in texts]
        if len(texts) > 1 and (not merges_spellings or _are_separable(spelling_codes, codes, encoder, values)):
            classes += [(int(spelling_counts[code_by_text[text]]), key, text, [text]) for text in texts]
            separated_texts += texts if merges_spellings else []
        else:
            classes.append((count, key, label, texts))
    classes.sort(key=lambda item: (-item[0], item[1]))
    counts, keys, labels, spellings = ([item[field] for item in classes] for field in range(4))
    levels = Levels(keys, labels, counts, spellings)  # type: ignore[arg-type]

    class_by_spelling = np.full(len(code_by_text) + 1, MISSING_CODE, np.int64)  # the last entry is for MISSING_CODE
    for class_index, texts in enumerate(levels.spellings):
        class_by_spelling[[code_by_text[text] for text in texts]] = class_index
    notes = []
    if clause := describe_merged_spellings(levels.spellings):
        notes.append(f"In {series.name}, {clause}. To keep them apart, list the target in plain (--plain).")
    if separated_texts:
        listing = ", ".join(map(repr, separated_texts))
        notes.append(f"In {series.name}, the other columns tell apart {listing}, so each is a class.")
    return ClassLabels(levels, class_by_spelling[spelling_codes], notes)


def _are_separable(spelling_codes: Array, codes: list[int], encoder: Encoder, values: ColumnValues) -> bool:
    """Return whether, among the rows spelled as one of `codes`, nearest neighbors agree more often than by chance."""
    indices = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(spelling_codes, codes)))[:_MAX_TESTED_ROWS]
    spellings = spelling_codes[indices]
    chance = float(np.square(np.unique(spellings, return_counts=True)[1] / len(indices)).sum())
    # Mutual neighbors count one agreement twice, which at most doubles the variance.
    min_excess = _MIN_Z_SCORE * math.sqrt(2 * chance * (1 - chance) / len(indices))
    if chance + min_excess >= 1:
        return False
    data = encoder.encode_values([array[indices] for array in values])
    _, neighbor_indices = find_other_neighbors(data, np.arange(len(data)), 1, encoder.engine_metric, None)
    excess = float(np.mean(spellings[neighbor_indices[:, 0]] == spellings)) - chance
    return excess > max(min_excess, _MIN_KAPPA * (1 - chance))
