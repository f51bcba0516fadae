"""The header stage: the column names, and the rows above the data that do not belong to it."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from nearkin.files.cells import BodyProfile, count_filled_cells, is_value, limit_sample_rows
from nearkin.files.labels import are_units, is_header, is_label_row
from nearkin.files.region import find_table_start, skip_comments
from nearkin.files.source import Notice, NumberedRows, ReadOptions, format_excerpt

_HEADER_SAMPLE_ROWS = 300
_MAX_EXTRA_HEADER_ROWS = 4


class Header(NamedTuple):
    column_names: list[str]
    name_row: int | None  # an index in the sample; None if the names are generated
    first_data_row: int  # an index in the sample
    profile: BodyProfile
    notes: list[str]
    notices: list[Notice]
    declared_kinds: dict[str, str]


def count_sample_rows(options: ReadOptions, width: int) -> int:
    """Return the number of a file's first rows that `detect_header` needs."""
    return limit_sample_rows(_HEADER_SAMPLE_ROWS, width) + (options.header_row or 0) + (options.extra_header_rows or 0)


def detect_header(sample: NumberedRows, options: ReadOptions, separator: str | None = None) -> Header:
    """Find the column names and the first data row in `sample`, the first rows of a sheet or of delimited text."""
    rows = sample.rows
    start, has_header = _find_first_row(sample, options.header_row)
    notices = sample.report_omission(0, start, "above the table (--header-row)")
    if not has_header:
        note = "No header row was found, so the columns are named column_1, column_2 and so on."
        names = create_default_names(len(rows[start]))
        return Header(names, None, start, BodyProfile.from_rows(rows[start:]), [note], notices, {})
    extra_indices = _find_extra_rows(sample, start, options.extra_header_rows)
    stop = max([start, *extra_indices]) + 1
    notices += sample.report_omission(start + 1, stop, "part of the header (--extra-header-rows)")
    profile = BodyProfile.from_rows(rows[stop:])
    row_above = rows[start - 1] if start and options.header_row is None else []
    cells = _combine_rows(row_above, rows[start], rows[extra_indices[0]] if extra_indices else [])
    if _has_row_names(cells, profile, separator):
        cells = ["", *cells]
    names = _make_unique_names(cells)
    has_index = bool(cells) and not cells[0] and _are_row_labels(profile.get_column(0))
    return Header(names, start, stop, profile, [], notices, {names[0]: "identifier"} if has_index else {})


def create_default_names(column_count: int) -> list[str]:
    return _make_unique_names([""] * column_count)


def _make_unique_names(cells: Sequence[str]) -> list[str]:
    """Name empty `cells` by position, and add to duplicates a numeric suffix that collides with no other cell."""
    names: dict[str, None] = {}  # an ordered set
    reserved_names = set(cells)
    collision_counts = Counter[str]()
    for position, cell in enumerate(cells, 1):
        base_name = cell or f"column_{position}"
        name = base_name
        while name in names or (name != cell and name in reserved_names):
            collision_counts[base_name] += 1
            name = f"{base_name}_{collision_counts[base_name] + 1}"
        names[name] = None
    return list(names)


def _find_first_row(sample: NumberedRows, header_row: int | None) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether it is a header. `header_row` is the option's value."""
    rows = sample.rows
    if not sample.list_nonblank():
        raise ValueError("The file is empty.")
    if header_row:
        if header_row > len(rows):
            raise ValueError(f"The header cannot be in row {header_row}: there are only {len(rows)} rows.")
        if not rows[header_row - 1]:
            raise ValueError(f"The header cannot be in row {header_row}, which is empty (--header-row).")
        return header_row - 1, True
    if header_row == 0:
        return sample.list_nonblank()[0], False
    first_index = skip_comments(rows)
    start = find_table_start(rows, first_index)
    has_header = is_header(rows[start], BodyProfile.from_rows(rows[start + 1 :]))
    if has_header is None:
        raise ValueError(
            f"Row {start + 1} ({format_excerpt([rows[start]])}) is ambiguous: its numbers may be column names or data. "
            f"Specify --header-row {start + 1}, or --header-row 0 for no header."
        )
    skipped_indices = sample.list_nonblank(first_index, start)
    if not has_header and skipped_indices:
        if all(len(rows[index]) == len(rows[start]) and any(map(is_value, rows[index])) for index in skipped_indices):
            return skipped_indices[0], False  # data rows with missing values
        raise ValueError(
            f"Row {start + 1} has more fields than the rows above it, and does not look like a header. "
            "Specify the header row (--header-row; 0 for none), or the separator (--sep)."
        )
    return start, has_header


def _find_extra_rows(sample: NumberedRows, header_index: int, row_count: int | None) -> list[int]:
    """Return the indices of the rows that continue the header: `row_count` of them, or else those that are labels."""
    indices = sample.list_nonblank(header_index + 1)
    if row_count is not None:
        return indices[:row_count]
    names = sample.rows[header_index]
    has_pandas_groups = all(names[1:]) and len(set(names)) < len(names)
    extra_indices: list[int] = []
    for index in indices[:_MAX_EXTRA_HEADER_ROWS]:
        row = sample.rows[index]
        # Below repeated group names and their members, pandas writes the name of the index on a row of its own.
        is_index_name = len(extra_indices) == 1 and has_pandas_groups and not any(row[1:])
        if not is_index_name and not is_label_row(row, BodyProfile.from_rows(sample.rows[index + 1 :])):
            break
        extra_indices.append(index)
    return extra_indices


def _combine_rows(row_above: list[str], row: list[str], row_below: list[str]) -> list[str]:
    """Return the names in `row`. One that is empty or repeated is completed from the adjacent header row, if any."""
    if len(row_below) == len(row):
        are_groups = 3 * len(set(row[1:]) - {""}) <= 2 * len(row[1:])
        if are_groups and all(row_below) and len(set(row_below)) == len(row) and not are_units(row_below):
            return row_below
        groups, members = row, row_below
    elif len(row_above) == len(row) and any(row_above[1:]):
        groups, members = row_above, row
    else:
        return row
    spanned_groups = accumulate(groups, _continue_group)
    counts = Counter(row)
    return [
        name if name and counts[name] == 1 else (f"{spanned_group} {member}".strip() if member else group)
        for name, spanned_group, group, member in zip(row, spanned_groups, groups, members, strict=True)
    ]


def _continue_group(previous_group: str, group: str) -> str:
    """A group's name stands above its first column only."""
    return group or previous_group


def _has_row_names(names: list[str], profile: BodyProfile, separator: str | None) -> bool:
    """Return whether each row starts with a label that has no entry in `names`, as R's write.table writes it."""
    if profile.width != len(names) + 1 or count_filled_cells([row[-1] for row in profile.rows]) == 0:
        return False
    labels = profile.get_column(0)
    if not any(map(is_value, labels)):
        return len(set(labels)) == len(labels)
    if separator == ",":  # a decimal comma also adds a field
        return len(names) > 1 and labels == [str(number) for number in range(1, len(labels) + 1)]
    return _are_row_labels(labels)


def _are_row_labels(cells: list[str]) -> bool:
    """Return whether `cells` are distinct integers, as the index that pandas and R write."""
    return bool(cells) and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
