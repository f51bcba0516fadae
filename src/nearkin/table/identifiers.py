"""Recognition of integer columns that label rows instead of measuring them. All thresholds are empirical.

A name such as "id" is enough. A name such as "Order No" needs values that agree with it, and values that no
measurement would have need no name.
"""

import re

import numpy as np
import polars as pl

from nearkin.table.categories import MAX_LEVELS
from nearkin.table.names import clear_name

_PRECHECK_ROWS = 50
_MIN_ROW_NUMBER_ROWS = 8
_MIN_UNNAMED_KEY_ROWS = 20
# A measurement repeats values by chance. With this many expected repeats, none at all has a probability of e ** -10.
_MIN_EXPECTED_REPEATS = 10
_MIN_SERIAL_START = 100  # of consecutive integers that are too few for the test above
_MIN_STEADY_ROWS = 50
_MIN_STEADY_CORRELATION = 0.995  # sorted normal values reach about 0.98
_MAX_GRID_START = 10_000
_MIN_NAMED_CODE_DIGITS = 4
_MIN_UNNAMED_CODE_DIGITS = 9
# Integers that stand for time: years, spreadsheet serial days, YYYYMM, YYYYMMDD, and Unix time in s, ms, µs and ns.
_TIME_RANGES = (
    (1800, 2100),
    (36_526, 49_310),
    (190_001, 210_012),
    (19_000_101, 21_001_231),
    *((1e9 * unit, 2.1e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),
)

_ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z](ID|Id)$")
_INDEX_NAME = re.compile(r"(?i)(^|[\W_])(uuid|guid)$|^id[\W_]|^unnamed|^(row[\W_]?)?index$|^__index_level_\d+__$")
_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])(key|no|nr)\.?$|#$|^(account|case|customer|employee|invoice|order|participant|patient|phone|record"
    r"|respondent|sample|serial|specimen|student|subject|ticket)([\W_]?(number|num|code))?$)|[a-z]No$"
)
_NITRIC_OXIDE = "NO"
_CODE_NAME = re.compile(r"(?i)(^|[\W_])(number|num|code|ref)\.?$")
_MEASURE_NAME = re.compile(
    r"(?i)[(\[]|(^|[\W_])(age|amount|count|date|day|depth|distance|dose|frequency|height|hour|income|length|minute|month"
    r"|population|price|rank|revenue|sales|score|second|size|temp|temperature|time|timestamp|value|wavelength|week"
    r"|weight|year|hz|km|nm)s?($|[\W_])"
)


def infer_integer_kind(values: pl.Series, is_zero_padded: bool = False) -> str:
    """Return "identifier", "row numbers", "category" or "number" for `values`, which are numbers or their text."""
    name = values.name
    is_label = is_zero_padded or bool(_ID_NAME.search(name))
    is_certain = is_label or bool(_INDEX_NAME.search(name))
    is_hinted = bool(_KEY_NAME.search(name) or _CODE_NAME.search(name))
    if not is_certain and not is_hinted and not _are_distinct_integers(_convert_to_floats(values.head(_PRECHECK_ROWS))):
        return "number"
    numbers = _convert_to_floats(values)
    if not len(numbers) or (numbers % 1).any() or numbers.min() < 0:
        return "number"
    distinct_count = len(np.unique(numbers))
    is_distinct = distinct_count == len(numbers)
    if is_distinct or distinct_count > MAX_LEVELS:
        if is_certain or (_KEY_NAME.search(name) and (is_distinct or name != _NITRIC_OXIDE)):
            return "identifier"
        if is_hinted and (_is_sorted(numbers) or _count_shared_digits(numbers) >= _MIN_NAMED_CODE_DIGITS):
            return "identifier"
    if is_label:
        return "category"
    return _infer_distinct_kind(name, numbers, len(numbers) == len(values)) if is_distinct else "number"


def _infer_distinct_kind(name: str, numbers: np.ndarray, is_complete: bool) -> str:
    """Decide on distinct integers whose `name` does not mark them as an identifier."""
    row_count = len(numbers)
    is_consecutive = is_complete and row_count >= _MIN_ROW_NUMBER_ROWS and bool((np.diff(numbers) == 1).all())
    if is_consecutive and numbers[0] <= 1:
        return "row numbers"
    low, high = numbers.min(), numbers.max()
    if _MEASURE_NAME.search(name) or any(start <= low and high <= stop for start, stop in _TIME_RANGES):
        return "number"
    if is_consecutive and low >= _MIN_SERIAL_START:
        return "row numbers"
    if row_count < _MIN_UNNAMED_KEY_ROWS or _is_grid(numbers):
        return "number"
    expected_repeats = row_count**2 / (2 * (high - low + 1))
    if expected_repeats >= _MIN_EXPECTED_REPEATS:
        return "row numbers" if _is_sorted(numbers) else "identifier"
    if low >= _MIN_SERIAL_START and row_count >= _MIN_STEADY_ROWS and _rises_steadily(numbers):
        return "row numbers"
    return "identifier" if _count_shared_digits(numbers) >= _MIN_UNNAMED_CODE_DIGITS else "number"


def _convert_to_floats(values: pl.Series) -> np.ndarray:
    """Return the finite numbers among `values`."""
    values = clear_name(values)
    floats = values.cast(pl.Float64, strict=False)
    if floats.null_count() > values.null_count() and values.dtype == pl.String:
        floats = values.str.strip_chars().cast(pl.Float64, strict=False)
    numbers = floats.to_numpy()
    return numbers[np.isfinite(numbers)]


def _are_distinct_integers(numbers: np.ndarray) -> bool:
    return not (numbers % 1).any() and len(np.unique(numbers)) == len(numbers)


def _is_sorted(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _rises_steadily(numbers: np.ndarray) -> bool:
    """Return whether `numbers` grow in proportion to the row index. A sorted measurement has tails instead."""
    return _is_sorted(numbers) and bool(np.corrcoef(numbers, np.arange(len(numbers)))[0, 1] > _MIN_STEADY_CORRELATION)


def _is_grid(numbers: np.ndarray) -> bool:
    """Return whether `numbers` are consecutive multiples of a step above 1, as an experiment's settings are."""
    steps = np.diff(np.sort(numbers))
    is_near_zero = numbers.min() < _MAX_GRID_START or numbers.min() < np.ptp(numbers)
    return bool(is_near_zero and steps[0] > 1 and (steps == steps[0]).all() and numbers[0] % steps[0] == 0)


def _count_shared_digits(numbers: np.ndarray) -> int:
    """Return the number of digits that each of `numbers` has, or 0 if they differ."""
    digit_counts = {len(f"{number:.0f}") for number in (numbers.min(), numbers.max())}
    return digit_counts.pop() if len(digit_counts) == 1 else 0
