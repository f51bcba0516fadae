"""Distances that count columns: Hamming and Jaccard."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.decorators import int64
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.simd.reduction import reduce_terms
from nearkin.kernels.simd.vectors import reduce_sum, select_lanes

_COUNT_BITS = 26  # two counts of this width fit in the 53-bit significand of a float64


class Hamming(Metric):
    """The fraction of columns that differ. Its norm is their count, and its one coefficient is the column count."""

    norm = 0.0
    screen_precisions = ("bits", "float64")
    supports_tree = False

    @classmethod
    def from_data(cls, data: Any, **options: Any) -> Metric:
        return cls(cls.norm, np.full((1, 1), float(data.shape[1])))

    def compute_term(self, difference: Any) -> Any:
        return select_lanes(difference != 0, 1, difference - difference)

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        return reduce_terms(self, queries, query_index, data, row_index) / data.shape[1]

    def to_embedded_radius(self, radius: float) -> float:
        return radius * self.coefficients[0, 0]


class _SetOverlapReducer(NamedTuple):
    """Adds 1 for a column that is nonzero in one row, and `intersection_weight` for one that is nonzero in both."""

    intersection_weight: float

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        zero = left_value - left_value
        in_left = select_lanes(left_value != 0, 1, zero)
        in_right = select_lanes(right_value != 0, 1, zero)
        return total + abs(in_left - in_right) + in_left * in_right * self.intersection_weight

    def join_partial_sums(self, totals: Any) -> float:
        return reduce_sum(totals)


class Jaccard(Metric):
    """Among the columns that are nonzero in either row, the fraction that are nonzero in only one."""

    norm = math.nan
    screen_precisions = ()
    supports_tree = False

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        # One pass counts the intersection in the high bits, and the symmetric difference in the low bits.
        packed_counts = int64(reduce_terms(_SetOverlapReducer(2.0**_COUNT_BITS), queries, query_index, data, row_index))
        intersection_count = packed_counts >> _COUNT_BITS
        difference_count = packed_counts & ((1 << _COUNT_BITS) - 1)
        return difference_count / (difference_count + intersection_count) if difference_count else 0.0

    def get_disjoint_distance(self, query_total: float) -> float:
        return 1.0 if query_total else -1.0
