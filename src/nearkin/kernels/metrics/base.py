"""The `Metric` interface. Kernels call a method through the function of the same name: `to_norm(metric, total)`."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import declare_method
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.simd.reduction import reduce_terms
from nearkin.kernels.simd.vectors import (
    convert_dtype,
    keep_first_lanes,
    load_first,
    load_vector,
    prevent_unroll,
    reduce_sum,
    store_vector,
)

FLOAT64_EPSILON = 2.0**-52
MIN_SAFE_SUM = 2.0**-900  # a smaller total may have lost terms to underflow
MAX_SAFE_SUM = 2.0**1020  # a larger total may have overflowed

# Calls a function on each block of some rows, possibly in parallel, and returns the results.
BlockMapper = Callable[[Callable[[Array], Any]], list[Any]]

compute_term = declare_method("compute_term")
combine_terms = declare_method("combine_terms")
add_term = declare_method("add_term")
to_norm = declare_method("to_norm")
from_norm = declare_method("from_norm")
compute_distance = declare_method("compute_distance")
compute_distance_normalization = declare_method("compute_distance_normalization")
to_embedded_radius = declare_method("to_embedded_radius")
embed_row = declare_method("embed_row")
get_embedded_width = declare_method("get_embedded_width")
bound_embedding_error = declare_method("bound_embedding_error")
weigh_term = declare_method("weigh_term")
compute_sparse_correction = declare_method("compute_sparse_correction")
get_sparse_scale = declare_method("get_sparse_scale")
get_sparse_total_weight = declare_method("get_sparse_total_weight")
to_sparse_limit = declare_method("to_sparse_limit")
get_disjoint_distance = declare_method("get_disjoint_distance")


class _Parameters(NamedTuple):
    p: float  # the order of the norm
    coefficients: Array  # 2-D float64 coefficients, such as column weights; each metric documents its own layout


class Metric(_Parameters):
    """A distance. By default it is a sum of terms over columns, and each row is its own embedding.

    Subclasses override methods. Those named in a `declare_method` call are compiled, so they must be valid kernel
    code, and most must accept vectors as well as scalars.
    """

    norm: ClassVar[float] = 2.0  # the default value of `p`
    screen_precisions: ClassVar[tuple[str, ...]] = ("float32", "float64")  # the scan's precisions, in ascending order
    supports_tree: ClassVar[bool] = True
    supports_sparse: ClassVar[bool] = True
    has_unit_sparse_rows: ClassVar[bool] = False  # if True, float32 holds the corrections to an absolute error
    has_negative_distances: ClassVar[bool] = False  # if True, a row also need not be its own nearest neighbor
    option_names: ClassVar[tuple[str, ...]] = ()  # the keywords that `from_data` accepts

    @classmethod
    def from_data(cls, data: Any, **options: Any) -> "Metric":
        """Create the metric for the stored rows `data`. The result may be of a more specific class."""
        return cls(cls.norm, np.empty((0, 0)))

    @classmethod
    def is_estimated(cls, options: Any) -> bool:
        """Return whether the parameters are estimated from the data, so that adding rows requires `from_data` again."""
        return False

    def check_rows(self, data: Any) -> None:
        """Raise ValueError if `data`, stored rows or queries, is invalid for this metric."""

    def extend_to_rows(self, data: Any) -> Self:
        """Return the same distance, with a `bound_embedding_error` that also holds for the stored rows `data`."""
        return self

    def fit_embedding(self, data: Array, map_blocks: BlockMapper) -> Self:
        """Return the same distance, with an embedding for one scan's rows `data`, over which `map_blocks` iterates."""
        return self

    def get_embedded_box(self, column_count: int) -> tuple[Array, Array] | None:
        """Return the lower and upper bounds of a box that holds every embedded query, or None to estimate one."""
        return None

    def compute_term(self, difference: Any) -> Any:
        """Return one column's term for the `difference` of two values."""
        return abs(difference)

    def combine_terms(self, total: Any, term: Any) -> Any:
        """Return `total` with `term` accumulated."""
        return total + term

    def add_term(self, totals: Any, differences: Any) -> Any:
        """Accumulate a vector of terms for a screen. Its rounding may differ from that of `add_column_term`."""
        return combine_terms(self, totals, compute_term(self, differences))

    def join_partial_sums(self, totals: Any) -> float:
        """Combine the lanes of `totals` into one total."""
        return reduce_sum(totals)

    def to_norm(self, total: Any) -> Any:
        """Convert a `total` of terms to a norm."""
        return total

    def from_norm(self, norm: Any) -> Any:
        """Convert a `norm` to a total of terms: the inverse of `to_norm`."""
        return norm

    def weigh_term(self, term: Any, column: int) -> Any:
        """Multiply `term` by the weight of `column`."""
        return term

    def add_column_term(self, total: Any, left_value: Any, right_value: Any, column: int) -> Any:
        """Accumulate the weighted term of one column, for the exact distance."""
        return combine_terms(self, total, weigh_term(self, compute_term(self, left_value - right_value), column))

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        """Return the exact distance between `queries[query_index]` and `data[row_index]`."""
        return to_norm(self, reduce_terms(self, queries, query_index, data, row_index))

    def compute_distance_normalization(self, embedding: Array, column_count: int) -> tuple[float, float]:
        """Return `(unit, offset)` for a query's `embedding`; `to_embedded_radius` takes `distance / unit + offset`.

        Only the scan applies it, so a metric that overrides it does not support the tree.
        """
        return 1.0, 0.0

    def to_embedded_radius(self, radius: float) -> float:
        """Return the largest norm between the embeddings of two rows whose distance is at most `radius`."""
        return radius

    def has_identity_embedding(self) -> bool:
        """Return whether each row is its own embedding."""
        return type(self).embed_row is Metric.embed_row

    def get_embedded_width(self, column_count: int) -> int:
        """Return the number of columns of an embedded row."""
        return column_count

    def embed_row(self, data: Array, row_index: int, is_query: bool, embedding: Array) -> None:
        """Write the embedding of `data[row_index]` to `embedding`, a zeroed buffer of `get_embedding_size`."""
        column_count = data.shape[1]
        column = 0
        while column < column_count:
            offset = row_index * column_count + column
            # A masked load is slow on a cache miss, so it is used only at the end of the array.
            if offset + LANE_COUNT <= data.size:
                values = load_vector(data, offset)
            else:
                values = load_first(data, offset, column_count - column)
            store_vector(embedding, column, convert_dtype(keep_first_lanes(values, column_count - column), np.float64))
            column = prevent_unroll(column + LANE_COUNT)

    def bound_embedding_error(self, embedding: Array, column_count: int) -> float:
        """Bound the sum of the rounding errors in a query's `embedding` and in that of a nearby row."""
        return 0.0

    def get_sparse_scale(self, data: Any, row_index: int) -> float:
        """Return the factor that embeds a sparse row, or 0 for a row that is equidistant from all others."""
        return 1.0

    def compute_sparse_correction(self, query_value: Any, row_values: Any) -> Any:
        """Return the unweighted term of a column in which both rows are nonzero, less their terms against zero."""
        pair_terms = compute_term(self, row_values - query_value)
        return pair_terms - compute_term(self, row_values) - compute_term(self, query_value)

    def get_sparse_total_weight(self) -> float:
        """Return the factor of each sparse row's total against the zero vector in the total of a pair."""
        return 1.0

    def to_sparse_limit(self, radius: float) -> float:
        """Return the largest total of a pair of sparse rows whose distance is at most `radius`."""
        return from_norm(self, to_embedded_radius(self, radius))

    def get_disjoint_distance(self, query_total: float) -> float:
        """Return a query's distance to rows that share no nonzero column with it, or -1 if that varies."""
        return -1.0


class Precomputed(Metric):
    """Each query is the row of its distances to all stored rows."""

    screen_precisions = ()
    supports_tree = False

    def compute_distance(self, queries: Any, query_index: int, data: Any, row_index: int) -> float:
        return queries[query_index, row_index]
