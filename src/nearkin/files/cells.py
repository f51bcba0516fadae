"""What the cells of a file's first or last rows look like, for the stages that find the table among them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

from nearkin.patterns import (
    CLOCK_PATTERN,
    DATE_PATTERN,
    MAX_NUMBER_LENGTH,
    NUMERIC_MISSING_MARKERS,
    SUPPRESSION_PATTERN,
)
from nearkin.table.type_inference import is_annotated_number

# All values are empirical.
MAX_PROFILED_COLUMNS = 200
_MAX_PROFILED_ROWS = 100
_MAX_SAMPLE_CELLS = 100_000
_MIN_SAMPLE_ROWS = 50
_TYPE_SAMPLE_CELLS = 20
_MAX_SKIPPED_ROWS = 3  # at the top of a profile, where further header rows may be
_MIN_NUMERIC_FRACTION = 0.8  # of the non-missing cells of a numeric column

_DATE = re.compile(DATE_PATTERN)
_CLOCK = re.compile(CLOCK_PATTERN)
_SUPPRESSION = re.compile(SUPPRESSION_PATTERN)
_DIGITS = re.compile(r"[-\u2212]?[\d.,]*\d(?:[eE][+-]?\d+)?")


def limit_sample_rows(row_count: int, width: int) -> int:
    """Return `row_count`, or fewer rows if they have `width` cells each and would take long to inspect."""
    return min(row_count, max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // max(width, 1)))


def is_missing(cell: str) -> bool:
    return cell.lower() in NUMERIC_MISSING_MARKERS


def is_suppressed(cell: str) -> bool:
    return bool(_SUPPRESSION.match(cell))


def is_temporal(cell: str) -> bool:
    return len(cell) <= MAX_NUMBER_LENGTH and bool(_DATE.match(cell) or _CLOCK.match(cell))


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a time."""
    return is_annotated_number(cell) or is_temporal(cell)


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_value(cell)


def estimate_number(cell: str) -> tuple[float, int] | None:
    """Return the number in `cell` and its count of decimals, taking a lone comma or dot for the decimal mark."""
    match = _DIGITS.search(cell) if is_annotated_number(cell) and not is_temporal(cell) else None
    if match is None:
        return None
    *groups, fraction = re.split("[.,]", match[0].replace("\u2212", "-"))
    if not groups or (len(groups) > 1 and len(set(re.findall("[.,]", match[0]))) == 1):
        return float("".join(groups) + fraction), 0
    return float(f"{''.join(groups)}.{fraction}"), len(fraction)


def count_filled_cells(row: list[str]) -> int:
    return len(row) - row.count("")


def count_typical_cells(rows: list[list[str]]) -> int:
    """Return the number of non-empty cells in a full row. It is above the median, because rows may be incomplete."""
    counts = sorted(filter(None, map(count_filled_cells, rows)))
    return counts[len(counts) * 2 // 3] if counts else 0


@dataclass(frozen=True)
class BodyProfile:
    """A sample of a table's data rows."""

    rows: list[list[str]]
    width: int  # the most frequent number of fields
    typical_count: int  # of non-empty cells
    numeric_indices: list[int]  # of the columns of numbers, dates or times

    @classmethod
    def from_rows(cls, following_rows: list[list[str]]) -> Self:
        """Profile the rows below a possible header. The first few do not decide the types: they may continue it."""
        typical_count = count_typical_cells(following_rows[:_MAX_PROFILED_ROWS])
        rows = [row for row in following_rows[:_MAX_PROFILED_ROWS] if 2 * count_filled_cells(row) > typical_count]
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        typed_rows = rows[min(_MAX_SKIPPED_ROWS, len(rows) // 2) :]
        indices = range(min(width, MAX_PROFILED_COLUMNS))
        return cls(rows, width, typical_count, [index for index in indices if _is_numeric_column(typed_rows, index)])

    def get_column(self, index: int) -> list[str]:
        """Return the non-missing cells of a column."""
        return [row[index] for row in self.rows if index < len(row) and not is_missing(row[index])]

    def select_numeric_cells(self, row: list[str]) -> list[str]:
        """Return the cells of `row` that are in numeric columns."""
        return [row[index] for index in self.numeric_indices if index < len(row)]

    def contains_cell(self, index: int, cell: str) -> bool:
        return bool(cell) and any(index < len(row) and row[index] == cell for row in self.rows)


def _is_numeric_column(rows: list[list[str]], index: int) -> bool:
    cells = [row[index] for row in rows if index < len(row) and not is_missing(row[index])][:_TYPE_SAMPLE_CELLS]
    cells = [cell for cell in cells if not is_suppressed(cell)]
    return sum(map(is_value, cells)) > _MIN_NUMERIC_FRACTION * len(cells)
