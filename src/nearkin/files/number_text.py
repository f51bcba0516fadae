"""Deciding whether a column of text can be stored as numbers: only if one notation gives every cell back."""

from typing import Any, NamedTuple

import polars as pl

MAX_EXACT_DIGITS = 15  # float64 and Excel keep this many significant digits of any decimal

_INTEGER_PATTERN = r"^(0|-?[1-9][0-9]{0,14})$"
_FRACTION_PATTERN = r"^-?(0|[1-9][0-9]*)\.[0-9]*[1-9]$"
_FLOAT_FORMATS = ("", ".17g", ".18e")  # Python's shortest form, C's and NumPy's


class Notation(NamedTuple):
    dtype: Any
    min_decimals: int  # "5" has 0, and "5.0" has 1
    is_fixed: bool = False  # whether no cell has more than `min_decimals`, as in "5.00" and "5.25"


def list_notations(text: pl.Series) -> list[Notation] | None:
    """Return the notations that reproduce each cell of `text` from its number, best first; None if it has no cell."""
    text = text.drop_nulls()
    if text.is_empty():
        return None
    if text.cast(pl.Float64, strict=False).has_nulls():
        return []
    is_integer = text.str.contains(_INTEGER_PATTERN)
    if is_integer.all():
        return [Notation(pl.Int64, 0), Notation(pl.Float64, 0)]
    notations = []
    is_short = text.str.len_bytes() <= MAX_EXACT_DIGITS + 1
    is_whole = text.str.contains(r"^-?(0|[1-9][0-9]*)\.0$") & is_short
    is_fraction = text.str.contains(_FRACTION_PATTERN) & is_short
    if _are_printed_floats(text.filter(~(is_integer | is_whole | is_fraction))):
        notations += [
            Notation(pl.Float64, count) for count, mask in enumerate((is_whole, is_integer)) if not mask.any()
        ]
    decimal_count = len(text[0].partition(".")[2])
    if 0 < decimal_count < MAX_EXACT_DIGITS:
        pattern = rf"^-?(0|[1-9][0-9]{{0,{MAX_EXACT_DIGITS - decimal_count - 1}}})\.[0-9]{{{decimal_count}}}$"
        if text.str.contains(pattern).all():
            notations.append(Notation(pl.Float64, decimal_count, is_fixed=True))
    return notations


def _are_printed_floats(text: pl.Series) -> bool:
    """Return whether each of `text` is how a program prints some finite float64, such as "1e-07" or all 17 digits."""
    numbers = text.cast(pl.Float64)
    if not numbers.is_finite().all() or text.str.contains(r"^-?[0-9]+$").any():
        return False
    other_cells = text.filter(numbers.cast(pl.String) != text)
    return all(any(format(float(cell), spec) == cell for spec in _FLOAT_FORMATS) for cell in other_cells)
