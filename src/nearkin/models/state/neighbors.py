"""The fitted state of a nearest-neighbor search."""

from dataclasses import dataclass

import polars as pl

from nearkin.engine.search.index import ExactIndex
from nearkin.models.state.base import ModelState


@dataclass(frozen=True, eq=False)
class NeighborsState(ModelState):
    index: ExactIndex  # of the encoded rows
    frame: pl.DataFrame  # the same rows, with all their original columns

    def compile_query_kernels(self) -> None:
        self.index.prepare_single_queries()
