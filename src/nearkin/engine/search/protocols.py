"""The interface between an index and the method that searches its rows."""

from collections.abc import Callable
from typing import Any, Protocol

from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.results import NeighborLists


class Searcher(Protocol):
    """A search method over a fixed set of rows. The index adds validation, insertion and deduplication."""

    def find_neighbors(self, queries: Any, search_params: SearchParams, /) -> NeighborLists:
        """Return each query's neighbors, ordered by distance and then by row index.

        `queries` has at least one row, has been validated, and must not be modified. It may have any real dtype and
        layout. `search_params.k` is at most the number of rows. Several threads may call this at once.
        """


# Called with the fitted metric, the rows (an array in the kernels' form, or a CSR matrix) and the `algorithm`
# parameter. An index calls it for each of its segments, and pickles it with itself.
SearcherFactory = Callable[[Any, Any, str], Searcher]
