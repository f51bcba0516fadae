"""The query logic that all indexes share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.validation import reject_masked_values, validate_array
from nearkin.engine.runtime.limits import check_neighbor_count, check_result_size
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists
from nearkin.kernels.metrics.base import Metric, Precomputed
from nearkin.kernels.search.collector import drop_self_neighbors


class BaseIndex(ABC):
    """Validates k-nearest and radius queries, and passes them to the subclass, which stores the rows.

    `metric` is the result of `fit_metric`: a `Metric`, or a function of two rows.
    """

    def __init__(self, metric: Any) -> None:
        self.metric = metric

    @property
    @abstractmethod
    def data(self) -> Any:
        """All stored rows."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def find_neighbors(
        self, queries: Any, search_params: SearchParams, representatives_only: bool = False
    ) -> NeighborLists:
        """Return the neighbors of `queries`, which `check_queries` has validated.

        With `representatives_only`, results hold only rows that `get_representative_indices` maps to themselves, and
        `search_params.k` must be at most `count_distinct_rows()`.
        """

    @abstractmethod
    def add_rows(self, data: Any) -> None:
        """Append the rows of `data`, or raise ValueError if this index cannot grow."""

    @abstractmethod
    def prepare_single_queries(self) -> None:
        """Compile, or load, every kernel that a later query of one row can need."""

    @abstractmethod
    def compute_row_hashes(self) -> Array:
        """Return a hash of each stored row that depends on its values, and not on its index."""

    def count_distinct_rows(self) -> int:
        """Return the number of representative rows. Not all duplicates need be detected."""
        return len(self)

    def get_representative_indices(self) -> Array | None:
        """Return, for each row, the index of the equal row that represents it; None if each represents itself."""
        return None

    def check_queries(self, queries: Any) -> Any:
        """Return `validate_array(queries)`, and raise ValueError for values outside the metric's domain."""
        queries = validate_array(queries)
        if isinstance(self.metric, Metric):
            self.metric.check_rows(queries)
        return queries

    def search_knn(self, queries: Any, k: int, mask: Any = None) -> tuple[Array, Array]:
        """Return the distances and the indices of each query's `k` nearest rows, both of shape (query count, k).

        If `queries` is None, every stored row is a query, and is excluded from its own neighbors. With a `mask`
        of the stored rows, only those in it are neighbors; if they are too few, the remaining entries have an infinite
        distance and the index `len(self)`.
        """
        row_count = len(self)
        k = check_neighbor_count(k, row_count, queries is None)
        check_result_size(row_count if queries is None else queries.shape[0], k, "neighbors")
        mask = self._check_mask(mask)
        if queries is None:
            distances = np.empty((row_count, k))
            indices = np.empty((row_count, k), np.int64)
            drop_self_neighbors(*self._find_padded_neighbors(self.data, k + 1, mask), distances, indices)
        else:
            distances, indices = self._find_padded_neighbors(self.check_queries(queries), k, mask)
        self.check_missing_neighbors(distances if mask is None else distances[indices < row_count], k)
        return distances, indices

    def _find_padded_neighbors(self, queries: Any, k: int, mask: Array | None) -> tuple[Array, Array]:
        """Return `k` distances and indices for each query, with padding if `mask` has fewer rows."""
        lists = self.find_neighbors(queries, SearchParams(k, None, mask))
        shape = (queries.shape[0], int(lists.indptr[1]))
        distances = lists.distances.reshape(shape)
        indices = lists.indices.reshape(shape)
        if shape[1] == k:
            return distances, indices
        padding = ((0, 0), (0, k - shape[1]))
        return np.pad(distances, padding, constant_values=np.inf), np.pad(indices, padding, constant_values=len(self))

    def _check_mask(self, mask: Any) -> Array | None:
        if mask is None:
            return None
        reject_masked_values(mask, "mask")
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ValueError(
                f"mask must hold one Boolean for each of the {len(self):,} stored rows, "
                f"but it has dtype {mask.dtype} and shape {mask.shape}."
            )
        return None if mask.all() else mask

    def search_radius(self, queries: Any, radius: Any, mask: Any = None) -> NeighborLists:
        """Return the rows at a distance of at most `radius`, which is a scalar or has one value for each query.

        If `queries` is None, every stored row is a query, and is excluded from its own neighbors. With a `mask`
        of the stored rows, only those in it are neighbors.
        """
        excludes_self = queries is None
        queries = self.data if excludes_self else self.check_queries(queries)
        reject_masked_values(radius, "radius")
        radii = np.asarray(radius, dtype=np.float64)
        is_signed = isinstance(self.metric, Metric) and self.metric.has_negative_distances
        if radii.shape not in ((), queries.shape[:1]) or not (radii >= (-np.inf if is_signed else 0)).all():
            expected = "a number" if is_signed else "a number of at least 0"
            raise ValueError(f"radius must be {expected}, or one for each query, not {radius!r}.")
        lists = self.find_neighbors(queries, SearchParams(0, np.full(queries.shape[0], radii), self._check_mask(mask)))
        if excludes_self:
            return lists.filter_entries(lists.indices != lists.get_query_indices())
        return lists

    def check_missing_neighbors(self, distances: Array, k: int) -> None:
        """Raise ValueError if infinite `distances` show that a row of a precomputed graph has under `k` entries."""
        if isinstance(self.metric, Precomputed) and np.isinf(distances).any():
            # The first words are those of scikit-learn's message.
            raise ValueError(f"{k} neighbors per samples are required, but the sparse graph has fewer in some rows.")
