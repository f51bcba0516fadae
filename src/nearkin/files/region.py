"""The region stage, at the top: where the table starts, below titles, comments and an instrument's settings."""

from nearkin.files.cells import BodyProfile, count_filled_cells, count_typical_cells, is_text, is_value
from nearkin.files.labels import are_units, has_text_above_numbers, is_label_row

_COMMENT_PREFIXES = ("#", "//", "%")
_MIN_ROWS_PER_PREAMBLE_ROW = 3  # for a block that resembles the table below it to count as its preamble; empirical


def skip_comments(rows: list[list[str]]) -> int:
    """Return the index of the first row after any comments. A last comment that names the columns is kept."""
    is_content = [any(row) and not row[0].startswith(_COMMENT_PREFIXES) for row in rows]
    start = is_content.index(True) if any(is_content) else 0
    profile = BodyProfile.from_rows(rows[start:])
    if not start or has_text_above_numbers(rows[start], BodyProfile.from_rows(rows[start + 1 :])):
        return start
    for index in reversed([index for index in range(start) if any(rows[index])]):
        cells = rows[index]
        if len(cells) == profile.width + 1 and cells[0] in _COMMENT_PREFIXES:  # "# x y z", split at whitespace
            cells = cells[1:]
        if len(cells) != profile.width or not 2 * count_filled_cells(cells) > profile.width > 1:
            break
        rows[index] = [cells[0].removeprefix("# "), *cells[1:]]
        start = index
        if not are_units(cells[1:]) or all(map(str.isalnum, cells[1:])):  # otherwise the names may be above
            break
    return start


def find_table_start(rows: list[list[str]], first_index: int) -> int:
    """Return the index of the table's first row, which is at least `first_index`."""
    start = _skip_titles(rows, first_index)
    return next((index for index in range(len(rows) - 2, start, -1) if _ends_preamble(rows, start, index)), start)


def _skip_titles(rows: list[list[str]], first_index: int) -> int:
    """Return the index of the first row that is about as full as a data row."""
    cell_counts = {
        index: count_filled_cells(row) for index, row in enumerate(rows) if index >= first_index and any(row)
    }
    typical_count = count_typical_cells(rows[first_index:])
    for index, cell_count in cell_counts.items():
        has_unnamed_index_column = not rows[index][0] and cell_count == typical_count - 1
        if cell_count >= typical_count or has_unnamed_index_column:
            return index
        if cell_count > typical_count / 2 and not _is_followed_by_header(rows, cell_counts, index):
            return index
    return first_index


def _is_followed_by_header(rows: list[list[str]], cell_counts: dict[int, int], row_index: int) -> bool:
    """Return whether the next row with more non-empty cells than row `row_index` holds column names."""
    for index, cell_count in cell_counts.items():
        if index > row_index and cell_count > cell_counts[row_index]:
            profile = BodyProfile.from_rows(rows[index + 1 :])
            return _holds_names(rows[index], profile)
    return False


def _holds_names(row: list[str], profile: BodyProfile) -> bool:
    """Return whether `row` is a header, and neither a row of units nor a data row with some text."""
    cells = profile.select_numeric_cells(row)
    has_units = are_units(cells) and (not row[0] or len(set(cells)) < len(cells))
    return sum(map(is_text, cells)) > sum(map(is_value, cells)) and not has_units


def _ends_preamble(rows: list[list[str]], start: int, index: int) -> bool:
    """Return whether row `index` is the header, and the rows from `start` only seem to be a table."""
    row, previous_row = rows[index], rows[index - 1]
    is_set_apart = not any(previous_row) or len(previous_row) != len(row) or count_filled_cells(previous_row) == 1
    is_candidate = is_set_apart and count_filled_cells(row) > 1 and any(rows[index + 1]) and row != rows[start]
    if not is_candidate or 2 * sum(map(is_value, row)) >= count_filled_cells(row):
        return False
    profile = BodyProfile.from_rows(rows[index + 1 :])
    if len(row) != profile.width or not _holds_names(row, profile) or not is_label_row(row, profile, is_expected=True):
        return False
    data_count = sum(
        len(other) == profile.width and all(map(is_value, profile.select_numeric_cells(other)))
        for other in rows[start:index]
    )
    return data_count * _MIN_ROWS_PER_PREAMBLE_ROW <= len(profile.rows)
