"""The parameters of one search."""

from typing import NamedTuple

from nearkin._typing import Array


class SearchParams(NamedTuple):
    """`SearchParams(k)` requests the k nearest rows; `SearchParams(0, radii)` all rows within each query's radius."""

    k: int
    radii: Array | None = None  # float64, one for each query; a row at exactly that distance is included
    mask: Array | None = None  # for each stored row, whether it may be a neighbor. An index applies it, not a searcher

    def select_queries(self, selection: slice | Array) -> "SearchParams":
        """Return the parameters for `queries[selection]`."""
        return self if self.radii is None else self._replace(radii=self.radii[selection])
