"""The region stage, at the bottom: sources, footnotes and legends below the table. All thresholds are empirical."""

import re

from nearkin.files.cells import BodyProfile, count_filled_cells, is_missing, is_suppressed, is_value, limit_sample_rows
from nearkin.files.source import Notice, NumberedRows, ReadOptions

_FOOTER_SAMPLE_ROWS = 200
_MAX_SPARSE_CELLS = 2  # as in "Records, 24"
_MIN_SENTENCE_WORDS = 3

_NOTE_START = re.compile(
    r"(?i)(data )?(sources?|(foot)?notes?|quellen?|fuente|fonte|anmerkungen?)\b([^:]{0,20}:|$)"
    r"|©|copyright\b|[*†‡]+\s*\w|#\s|\(?(\d|[a-z])\)\s|\(?\d+ rows?( affected)?\)?$|`{3}"
)
_DETAIL_LABEL = re.compile(r"(?i).*:$|(records?|rows|count|n|total|date|export\w*|generated|created|(last )?updated)\b")


def count_tail_rows(options: ReadOptions, width: int) -> int:
    """Return the number of a file's last rows that `find_footer` needs. Blank ones may lie between those to skip."""
    return limit_sample_rows(_FOOTER_SAMPLE_ROWS, width) + 2 * (options.footer_rows or 0)


def find_footer(tail: NumberedRows, profile: BodyProfile, row_count: int | None) -> tuple[int, list[Notice]]:
    """Return the index in `tail` at which the data ends, and a notice of what follows.

    `row_count` is the number of non-blank rows in the footer, or None to detect it.
    """
    indices = tail.list_nonblank()
    data_count = _count_data_rows(tail, profile) if row_count is None else max(len(indices) - row_count, 0)
    stop = indices[data_count - 1] + 1 if data_count else 0
    return stop, tail.report_omission(stop, len(tail.rows), "below the table (--footer-rows)")


def _count_data_rows(tail: NumberedRows, profile: BodyProfile) -> int:
    """Return the number of non-blank rows before the first evident note that no complete data row follows."""
    rows = tail.rows
    indices = tail.list_nonblank()
    first_candidate = len(indices)
    while first_candidate > 1 and _may_be_note(rows[indices[first_candidate - 1]], profile):
        first_candidate -= 1
    data_rows = [rows[index] for index in indices[:first_candidate]]
    is_double_spaced = first_candidate > 1 and indices[first_candidate - 1] - indices[0] >= 2 * (first_candidate - 1)
    for position in range(first_candidate, len(indices)):
        row = rows[indices[position]]
        follows_blank = indices[position] - indices[position - 1] > 1 and not is_double_spaced
        if (follows_blank and profile.typical_count > 1) or _is_evident_note(row, profile, data_rows):
            return position
    return len(indices)


def _may_be_note(row: list[str], profile: BodyProfile) -> bool:
    """Return whether `row` lacks the content of a data row."""
    cells = profile.select_numeric_cells(row)
    filled_count = count_filled_cells(row)
    is_complete = len(row) == profile.width and all(cell and (is_value(cell) or is_missing(cell)) for cell in cells)
    if cells and is_complete:
        return False
    is_sparse = filled_count <= _MAX_SPARSE_CELLS and 2 * filled_count <= profile.typical_count
    if is_sparse and any(map(is_value, cells)):
        return bool(_DETAIL_LABEL.match(row[0]) or _NOTE_START.match(row[0]))
    lacks_numbers = bool(profile.numeric_indices) and not any(map(is_value, cells))
    return (
        is_sparse or lacks_numbers or (bool(_NOTE_START.match(row[0])) and (bool(cells) or len(row) != profile.width))
    )


def _is_evident_note(row: list[str], profile: BodyProfile, data_rows: list[list[str]]) -> bool:
    """Return whether `row` is a note, and not a record whose values are missing."""
    index, text = next((index, cell) for index, cell in enumerate(row) if cell)
    column = [other[index] for other in data_rows if index < len(other)]
    if _NOTE_START.match(text):
        return not any(map(_NOTE_START.match, column))
    is_ragged = len(row) != profile.width
    if is_value(text) or is_missing(text) or (count_filled_cells(row) > 1 and not is_ragged):
        return False
    if index in profile.numeric_indices and not is_suppressed(text) and profile.typical_count > _MAX_SPARSE_CELLS:
        return not any(map(is_value, row))
    if index and profile.get_column(0):  # notes start in the first column
        return False
    if ": " in text and not any(": " in cell for cell in column):
        return True
    word_count = len(" ".join(row).split())
    max_word_count = max((len(cell.split()) for cell in column), default=0)
    is_sentence = word_count >= max(_MIN_SENTENCE_WORDS, max_word_count + (1 if is_ragged else _MIN_SENTENCE_WORDS))
    is_rule = is_ragged and not any(map(str.isalnum, text))
    return (is_sentence and count_filled_cells(row) == 1) or is_rule
