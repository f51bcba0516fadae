"""The interface that k-nearest-neighbor prediction needs from an index."""

from typing import Any, Protocol

from nearkin._typing import Array
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists


class NeighborIndex(Protocol):
    """Stored rows that can be searched. Neighbors are ordered by (distance, row index).

    An index may group duplicate rows. Each group then has one *representative*, which is one of its rows.
    """

    def __len__(self) -> int:
        """Return the number of stored rows."""

    @property
    def data(self) -> Any:
        """The stored rows, in a form that `search` accepts as queries."""

    def add_rows(self, data: Any, /) -> None:
        """Append the rows of `data`. The stored rows keep their indices."""

    def prepare_single_queries(self) -> None:
        """Compile or load every kernel that a later query of one row can need."""

    def check_queries(self, queries: Any, /) -> Any:
        """Return `queries` in the form that `search` accepts. Raise ValueError if they are invalid."""

    def find_neighbors(
        self, queries: Any, search_params: SearchParams, representatives_only: bool = False, /
    ) -> NeighborLists:
        """Search for validated `queries`. With `representatives_only`, k is at most `count_distinct_rows()`."""

    def search_knn(self, queries: Any, k: int, /) -> tuple[Array, Array]:
        """Validate `queries`, and return the distances and indices of their `k` nearest rows."""

    def search_radius(self, queries: Any, radius: Any, /) -> NeighborLists:
        """Validate `queries`, and return the rows within `radius`: one number, or one for each query."""

    def check_missing_neighbors(self, distances: Array, k: int, /) -> None:
        """Raise ValueError if `distances` show that a precomputed sparse graph has fewer than `k` neighbors."""

    def count_distinct_rows(self) -> int:
        """Return the number of representatives."""

    def get_representative_indices(self) -> Array | None:
        """Return the representative of each stored row, or None if every row represents itself."""

    def compute_row_hashes(self) -> Array:
        """Return a uint64 for each stored row that depends only on the row's values."""
