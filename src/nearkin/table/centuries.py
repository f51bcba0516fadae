"""The century of two-digit years. All cells of a column lie in one window of 100 years, named by its last year."""

import re
from collections.abc import Collection
from datetime import date

_MAX_YEARS_AHEAD = 49
# Years that start this near to the present may continue into the future. Both values are empirical.
_MAX_GAP_TO_PRESENT = 5
_NEAR_FUTURE_YEARS = 10

_BIRTH_NAME = re.compile(
    r"(?i)birth|(^|[\W_])(dob|d\.o\.b|born|bday|geb)($|[\W_])"
    r"|geburt|geboren|geboorte|naissance|nacimiento|nascimento|nascita|urodz|narozen|födel|fødsel|рожден"
)
_FUTURE_NAME = re.compile(r"(?i)expir|matur|deadline|renewal|(^|[\W_])(due|until)($|[\W_])")


def is_birth_name(column_name: str) -> bool:
    return bool(_BIRTH_NAME.search(column_name))


def expand_year(short_year: int, max_year: int) -> int:
    """Return the last year up to `max_year` that ends in `short_year`."""
    return max_year - (max_year - short_year) % 100


def choose_max_year(column_name: str, short_years: Collection[int]) -> int:
    """Return the end of the window for `short_years`.

    It is the current year, unless the name says that the dates lie ahead, or the years run through the present.
    """
    current_year = date.today().year
    last_year = current_year + _MAX_YEARS_AHEAD
    if is_birth_name(column_name):
        return current_year
    if _FUTURE_NAME.search(column_name):
        return last_year
    years = sorted(expand_year(year, last_year) for year in short_years)
    future_years = [year for year in years if year > current_year]
    if not future_years or future_years[0] > current_year + _MAX_GAP_TO_PRESENT:
        return current_year
    if len(future_years) == len(years) and years[-1] <= current_year + _NEAR_FUTURE_YEARS:
        return years[-1]

    def measure_span(max_year: int) -> int:
        expanded_years = [expand_year(year, max_year) for year in short_years]
        return max(expanded_years) - min(expanded_years)

    best_year = min(future_years, key=measure_span)
    return best_year if 2 * measure_span(best_year) < measure_span(current_year) else current_year


def center_window(column_name: str, first_year: int, last_year: int) -> int | None:
    """Return the end of the window for later tables, given the years of the fitted one. None is the current year."""
    if is_birth_name(column_name):
        return None
    centered_end = (first_year + last_year) // 2 + 50
    return max(last_year, min(max(date.today().year, centered_end), first_year + 99))
