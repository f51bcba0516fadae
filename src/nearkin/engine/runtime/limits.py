"""Checks that reject an invalid or oversized request before any work is done. docs/limits.md lists the limits."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

MAX_CANDIDATES = 1000  # values among which k is selected
MAX_RESULT_VALUES = 2**32  # 64 GiB of float64 distances and int64 indices


def is_positive_integer(value: Any) -> bool:
    """Return whether `value` is an integer above 0, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Raise ValueError unless `value`, of the parameter `name`, is one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_neighbor_count(k: Any, row_count: float = np.inf, exclude_self: bool = False) -> int:
    """Validate `k` against `row_count` stored rows, and return it as an int: a narrow NumPy integer could overflow.

    With `exclude_self`, the queries are the stored rows, and none is its own neighbor.
    """
    if not isinstance(k, Integral) or isinstance(k, bool):
        raise ValueError(f"n_neighbors must be an integer, not {k!r}.")
    if not int(k) > 0:
        raise ValueError(f"n_neighbors must be at least 1, not {k}.")
    max_neighbor_count = row_count - 1 if exclude_self else row_count
    if int(k) > max_neighbor_count:
        # scikit-learn's estimator checks match "n_samples = 1".
        message = f"n_neighbors = {k} is more than there are stored rows: n_samples = {row_count:g}"
        if exclude_self:
            message += ", and each row is excluded from its own neighbors"
        raise ValueError(f"{message}.")
    return int(k)


def list_candidates(candidates: Iterable[Any]) -> list[Any]:
    """Return the `candidates` for k as a list, without consuming more than `MAX_CANDIDATES` + 1 of them."""
    candidate_list = list(islice(candidates, MAX_CANDIDATES + 1))
    if len(candidate_list) > MAX_CANDIDATES:
        raise ValueError(f"k is chosen among at most {MAX_CANDIDATES:,} candidates. List fewer.")
    return candidate_list


def check_result_size(row_count: int, values_per_row: int, value_name: str) -> None:
    """Raise ValueError if a result exceeds `MAX_RESULT_VALUES`. `value_name` is a plural noun for the message."""
    if row_count * values_per_row > MAX_RESULT_VALUES:
        raise ValueError(
            f"{row_count:,} rows with {values_per_row:,} {value_name} each are over the limit of "
            f"{MAX_RESULT_VALUES:,} in one result. Ask for fewer rows at a time."
        )


def check_nonzero_weight(has_nonzero_weight: Any) -> None:
    """Raise ValueError unless `has_nonzero_weight` is true. scikit-learn's estimator checks match the message."""
    if not has_nonzero_weight:
        raise ValueError("Sample weights must contain at least one non-zero number.")
