"""Selection of the columns that contribute to the distance."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from nearkin.float_limits import MAX_CONTIGUOUS_INTEGER
from nearkin.table.column_options import ColumnOptions
from nearkin.table.columns import FEATURE_KINDS, IGNORED_KIND, Column
from nearkin.table.coordinates import find_haversine_columns
from nearkin.table.options import COMPONENT_KIND
from nearkin.table.threads import map_columns
from nearkin.table.type_inference import infer_kind

_BOOKKEEPING_NAME = re.compile(
    r"(?i)time.?stamp|(^|[\W_])(created|updated|modified|submitted|inserted|imported|exported|loaded|recorded)"
    r"|^(start|end|completion|submission).?(time|date)$"
)
_MAX_ROUNDING_ULPS = 8  # the spread that a short computation leaves in a constant; empirical
_MAX_ROUNDED_CONSTANT = 1000  # covers sums of fractions, percentages and degrees
_MIN_LOGGED_ROWS = 20  # fewer times may be sorted by chance
_CONSTANT_PRECHECK_ROWS = 100  # most columns vary within these, which saves a full pass
_MIN_ALMOST_EMPTY_ROWS = 5  # empirical
_MAX_LISTED_COLUMNS = 10
_MAX_ROUNDING_FRACTION = float(np.finfo(np.float32).eps)  # of a column's range; less is below single precision


def select_columns(
    options: ColumnOptions, target: str | None, reserved_kinds: Mapping[str, str]
) -> tuple[list[Column], list[np.ndarray]]:
    """Return a description of every column of `options.frame` except `target`, and the values of the used columns.

    `reserved_kinds` has the columns that serve another purpose, each with the reason to exclude it.
    """
    frame = options.frame
    if not frame.height:
        raise ValueError("The table has no rows.")
    requested_names = options.requested_names
    if target in requested_names:
        raise ValueError(f"{target!r} is the target, so it cannot also be listed in use (--use).")
    names = [name for name in frame.columns if name != target]
    if options.source.metric == "haversine":
        excluded_names = {*options.ignored_names, *reserved_kinds}
        requested_names = find_haversine_columns(
            [name for name in requested_names or names if name not in excluded_names]
        )
        names = requested_names + [name for name in names if name not in requested_names]

    def choose_kind(name: str) -> str:
        if name in options.ignored_names:
            return IGNORED_KIND
        if name in reserved_kinds and name not in requested_names:
            return reserved_kinds[name]
        if requested_names and name not in requested_names:
            return IGNORED_KIND if options.requested_names else "no coordinate"
        return choose_column_kind(options, name, name in requested_names)

    kinds = {name: choose_kind(name) for name in names}
    if not any(kind in FEATURE_KINDS for kind in kinds.values()):  # then consecutive integers must be the data
        kinds = {name: "number" if kind == "row numbers" else kind for name, kind in kinds.items()}
    return _read_columns(options, kinds, requested_names)


def choose_column_kind(options: ColumnOptions, name: str, is_requested: bool) -> str:
    """Return the kind of column `name` that the user, else its source, else its cells imply."""
    if name in options.categorical_names:
        return "category"
    declared_kind = options.source.get_declared_kind(name)
    if declared_kind == COMPONENT_KIND:
        declared_kind = "number" if options.is_automatic(name) else None
    if declared_kind in FEATURE_KINDS or (declared_kind and not is_requested):
        return declared_kind
    return infer_kind(options.frame[name], is_requested, options.is_automatic(name))


def exclude_bookkeeping_times(columns: list[Column], values: list[np.ndarray]) -> tuple[list[Column], list[np.ndarray]]:
    """Exclude the dates that say when a row was recorded, unless no other column is used."""
    used = list(zip([column for column in columns if column.is_used], values, strict=True))
    names = {column.name for column, days in used if _is_bookkeeping_time(column, days)}
    if len(names) == len(used):
        return columns, values
    columns = [Column(column.name, "bookkeeping time") if column.name in names else column for column in columns]
    return columns, [array for column, array in used if column.name not in names]


def _is_bookkeeping_time(column: Column, days: np.ndarray) -> bool:
    """Return whether the column is named so, or has times of day that are in the order of the rows."""
    if column.kind != "date" or not column.is_automatic:
        return False
    if _BOOKKEEPING_NAME.search(column.name):
        return True
    days = days[~np.isnan(days)]
    steps = np.diff(days)
    return len(days) >= _MIN_LOGGED_ROWS and bool((days % 1).any() and ((steps >= 0).all() or (steps <= 0).all()))


def _read_columns(
    options: ColumnOptions, kinds: dict[str, str], requested_names: list[str]
) -> tuple[list[Column], list[np.ndarray]]:
    """Read the columns whose kind is a feature kind, and exclude constant ones unless they are in `requested_names`."""
    frame = options.frame

    def read_column(name: str) -> tuple[Column, np.ndarray | None]:
        if kinds[name] not in FEATURE_KINDS:
            return Column(name, kinds[name]), None
        column, values = options.read_column(name, kinds[name])
        if kinds[name] == "number":
            _reject_merged_integers(frame[name], values)
        if name in requested_names:
            return column, values
        if frame.height > 1 and (_is_constant(values) or _varies_by_rounding(column, values)):
            return Column(name, "constant"), None
        if _has_one_value(column, values):
            return Column(name, "almost empty"), None
        return column, values

    results = map_columns(read_column, kinds, frame.height)
    columns = [column for column, _ in results]
    used_values = [values for _, values in results if values is not None]
    if not used_values:
        reasons = ", ".join(f"{column.name!r} ({column.kind})" for column in columns[:_MAX_LISTED_COLUMNS])
        raise ValueError(
            f"No column is left to compute distances from. Excluded: {reasons or 'the target'}. "
            "Select columns with use (--use)."
        )
    return columns, used_values


def _reject_merged_integers(cells: pl.Series, values: np.ndarray) -> None:
    """Raise ValueError if distinct `cells` are equal as float64 `values`, and the rounding matters to their range."""
    if abs(values[0]) < MAX_CONTIGUOUS_INTEGER:  # then either no value is rounded, or the range is wide
        return
    is_present = ~np.isnan(values)
    values = values[is_present]
    if not len(values) or np.abs(values).max() < MAX_CONTIGUOUS_INTEGER:
        return
    is_rounding_large = np.spacing(np.abs(values).max()) > _MAX_ROUNDING_FRACTION * np.ptp(values)
    if is_rounding_large and cells.filter(pl.Series(is_present)).n_unique() > len(np.unique(values)):
        raise ValueError(
            f"Column {cells.name!r} has integers above 2**53 that become equal in float64. Subtract an offset, such "
            "as the column's minimum, exclude the column with ignore (--ignore), or list it in categorical "
            "(--categorical)."
        )


def _is_constant(values: np.ndarray) -> bool:
    samples = (values[:_CONSTANT_PRECHECK_ROWS], values)
    return all((sample == values[0]).all() or np.isnan(sample).all() for sample in samples)


def _has_one_value(column: Column, values: np.ndarray) -> bool:
    """Return whether just one row has a value, which then no other row can be compared with."""
    samples = (values[:_CONSTANT_PRECHECK_ROWS], values)
    return len(values) >= _MIN_ALMOST_EMPTY_ROWS and all(
        (~column.find_missing(sample)).sum() <= 1 for sample in samples
    )


def _varies_by_rounding(column: Column, values: np.ndarray) -> bool:
    """Return whether `values` differ by only a few steps of the floating-point type that they were computed in."""
    if column.kind != "number" or not column.is_automatic:
        return False
    tolerance = _MAX_ROUNDING_ULPS * abs(values[0])
    samples = (values[:_CONSTANT_PRECHECK_ROWS], values)
    if not all(np.ptp(sample) <= tolerance * _MAX_ROUNDING_FRACTION for sample in samples) or not (values % 1).any():
        return False
    if np.ptp(values) <= tolerance * np.finfo(np.float64).eps:
        return True
    # Single precision shows in the values, even after a conversion to float64 or to text. Large ones may be data.
    is_single = (value in (float(np.float32(value)), float(str(np.float32(value)))) for value in np.unique(values))
    return bool(abs(values[0]) <= _MAX_ROUNDED_CONSTANT) and all(is_single)
