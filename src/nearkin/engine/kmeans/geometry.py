"""The two geometries of k-means: which points are centers, and how a distance relates to a loss.

A row's loss is its term of the inertia for a unit of weight.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.metrics.angles import Cosine
from nearkin.kernels.metrics.base import Metric
from nearkin.kernels.metrics.norms import Euclidean


class Geometry(ABC):
    """Euclidean k-means on an embedding of the rows.

    Attributes
    ----------
    name : str
        The value of the `metric` parameter.
    metric : Metric
        The distance, in the form that kernels take.
    loss_scale : float
        A loss is `loss_scale` times the squared Euclidean distance between the embedded row and center.
    has_identity_embedding : bool
        Whether rows are used as stored. Kernels that read raw values, and the exact 1-D solver, require this.
    """

    name: str
    metric: Metric
    loss_scale: float
    has_identity_embedding: bool

    @abstractmethod
    def normalize_centers(self, points: Array) -> Array:
        """Return the valid center for each row of `points`. The result may be `points` itself."""

    @abstractmethod
    def normalize_sparse_rows(self, data: Any) -> tuple[Any, Array]:
        """Return the embedded rows of the CSR matrix `data`, and their squared norms."""

    @abstractmethod
    def distances_to_losses(self, distances: Array) -> Array:
        """Convert `distances` under `metric` to losses in place, and return them."""

    @abstractmethod
    def losses_to_distances(self, losses: Array) -> Array:
        """Return the distances under `metric` that have these `losses`."""

    @abstractmethod
    def linearize_distances(self, distances: Array) -> Array:
        """Return values that are proportional to the Euclidean distances between the embedded rows."""


class EuclideanGeometry(Geometry):
    """Any point is a center, and a loss is a squared distance."""

    name = "euclidean"
    metric = Euclidean.from_data(None)
    loss_scale = 1.0
    has_identity_embedding = True

    def normalize_centers(self, points: Array) -> Array:
        return points

    def normalize_sparse_rows(self, data: Any) -> tuple[Any, Array]:
        return data, data.multiply(data).sum(axis=1)

    def distances_to_losses(self, distances: Array) -> Array:
        return np.square(distances, out=distances)

    def losses_to_distances(self, losses: Array) -> Array:
        return np.sqrt(losses)

    def linearize_distances(self, distances: Array) -> Array:
        return distances


class SphericalGeometry(Geometry):
    """A center is a unit vector or zero, and a loss is a cosine distance."""

    name = "cosine"
    metric = Cosine.from_data(None)
    loss_scale = 0.5  # for unit vectors, 1 - cos(a, b) = |a - b|**2 / 2
    has_identity_embedding = False

    def normalize_centers(self, points: Array) -> Array:
        # Dividing by the largest magnitude first keeps the squares from overflowing or underflowing.
        max_magnitudes = abs(points).max(axis=1, keepdims=True)
        points = points / np.where(max_magnitudes > 0, max_magnitudes, 1)
        return points / np.sqrt(np.maximum(np.einsum("ij,ij->i", points, points), 1))[:, None]

    def normalize_sparse_rows(self, data: Any) -> tuple[Any, Array]:
        squared_norms = data.multiply(data).sum(axis=1)
        inverse_norms = 1 / np.sqrt(np.where(squared_norms > 0, squared_norms, 1))
        return data.multiply(inverse_norms[:, None]).tocsr(), np.ones_like(squared_norms)

    def distances_to_losses(self, distances: Array) -> Array:
        return distances

    def losses_to_distances(self, losses: Array) -> Array:
        return losses

    def linearize_distances(self, distances: Array) -> Array:
        return np.sqrt(distances)


EUCLIDEAN = EuclideanGeometry()
SPHERICAL = SphericalGeometry()
GEOMETRIES: dict[str, Geometry] = {EUCLIDEAN.name: EUCLIDEAN, SPHERICAL.name: SPHERICAL}
