"""Multiple-choice columns, whose cells list options, as in "bus;tram"."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl

from nearkin.patterns import MISSING_MARKERS
from nearkin.table.categories import MAX_LEVELS, normalize_key

LIST_SEPARATOR = "\x1f"  # joins the items of a list cell
_SEPARATORS = (";", "|", ",")
# Both values are empirical. In "Springfield, IL" or "No, never" each part keeps its position, whereas options move.
_MIN_MOVING_FRACTION = 1 / 3
_MIN_SPLIT_FRACTION = 0.1  # of the distinct cells


def find_separator(cell_counts: Counter[str]) -> str | None:
    """Return the separator at which the cells are combinations of a few options, if there is one."""
    for separator in _SEPARATORS:
        if sum(separator in cell for cell in cell_counts) <= _MIN_SPLIT_FRACTION * len(cell_counts):
            continue
        positions_by_key = defaultdict[str, set[int]](set)
        for cell in cell_counts:
            for position, key in enumerate(_split_cell(cell, separator)):
                positions_by_key[key].add(position)
        moving_count = sum(len(positions) > 1 for positions in positions_by_key.values())
        has_few_options = 1 < len(positions_by_key) <= min(MAX_LEVELS, len(cell_counts))
        if has_few_options and moving_count >= _MIN_MOVING_FRACTION * len(positions_by_key):
            return separator
    return None


def find_options(cells: pl.Series, separator: str) -> tuple[list[str], list[str]]:
    """Return the keys and the labels of the most frequent options in `cells`."""
    counts = Counter[str]()
    label_by_key: dict[str, str] = {}
    for cell, count in sorted(_convert_to_text(cells, separator).drop_nulls().value_counts().rows()):
        options = _split_cell(cell, separator)
        counts.update(dict.fromkeys(options, count))
        label_by_key = options | label_by_key if options.keys() - label_by_key.keys() else label_by_key
    keys = [key for key, _ in counts.most_common(MAX_LEVELS)]
    return keys, [label_by_key[key] for key in keys]


def encode_options(cells: pl.Series, separator: str, keys: list[str]) -> np.ndarray:
    """Return a Boolean matrix that says which of the options `keys` each of `cells` lists."""
    text = _convert_to_text(cells, separator).fill_null("")
    unique_cells = text.unique().to_list()
    index_by_key = {key: index for index, key in enumerate(keys)}
    lookup_table = np.zeros((len(unique_cells), len(keys)), bool)
    for row, cell in zip(lookup_table, unique_cells, strict=True):
        row[[index_by_key[key] for key in _split_cell(cell, separator) if key in index_by_key]] = True
    return lookup_table[text.cast(pl.Enum(unique_cells)).to_physical().to_numpy()]


def _convert_to_text(cells: pl.Series, separator: str) -> pl.Series:
    if cells.dtype in (pl.List, pl.Array):
        return cells.cast(pl.List(pl.String)).list.join(separator)
    return cells.cast(pl.String)


def _split_cell(cell: str, separator: str) -> dict[str, str]:
    """Return the label of each option of `cell`, by key."""
    labels = (label.strip() for label in cell.split(separator))
    return {key: label for label in labels if (key := normalize_key(label)) not in MISSING_MARKERS}
