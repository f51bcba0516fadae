"""The members that all datasets in this process's memory share."""

from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.protocols import FarthestRows
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.matrices import count_values_per_row, take_dense_rows


class InMemoryDataset:
    """Implements `SamplingDataset`, and `find_farthest_rows` on top of a subclass's `compute_losses`."""

    data: Any
    weights: Array | None
    geometry: Geometry

    @property
    def row_count(self) -> int:
        return self.data.shape[0]

    @property
    def column_count(self) -> int:
        return self.data.shape[1]

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    @property
    def values_per_row(self) -> float:
        return count_values_per_row(self.data)

    def take_rows(self, indices: Array) -> Array:
        return take_dense_rows(self.data, indices)

    def get_column(self, column_index: int) -> Array:
        if self.is_sparse:
            return self.data[:, [column_index]].toarray()[:, 0]
        return self.data[:, column_index]

    def compute_losses(self) -> Array:
        raise NotImplementedError

    def find_farthest_rows(self, max_count: int, loss_limit: float) -> FarthestRows:
        losses = self.compute_losses()
        losses[losses >= loss_limit] = 0
        if self.weights is not None:
            losses[self.weights == 0] = 0
        min_loss = np.partition(losses, -max_count)[-max_count] if max_count < len(losses) else 0
        indices = np.flatnonzero((losses >= min_loss) & (losses > 0))
        indices = indices[np.argsort(-losses[indices], kind="stable")[:max_count]]
        weights = np.ones(len(indices)) if self.weights is None else self.weights[indices]
        return FarthestRows(self.take_rows(indices), weights, losses[indices])
