"""The fitted state of a clustering: assigning rows to centers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.validation import validate_array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.labels import compile_single_row_kernels, label_rows
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.fit import KMeansResult
from nearkin.engine.kmeans.geometry import GEOMETRIES
from nearkin.engine.predict.imputation import MAX_DONOR_COUNT, compile_imputation_kernels, impute_missing
from nearkin.models.state.base import ModelState
from nearkin.table.coordinates import convert_to_angles, convert_to_unit_vectors
from nearkin.table.encoder import EARTH_RADIUS_KM, ColumnValues, Encoder

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import, which loads SciPy
    from nearkin.engine.shapes.fit import ShapeModel

_MAX_SHAPE_DONORS = (
    4 * MAX_DONOR_COUNT
)  # rows of a shape model's sample that missing values are imputed from; empirical


def get_kmeans_metric_name(table_metric: str) -> str:
    """Return the metric that k-means runs under. Haversine is cosine on points of the unit sphere."""
    return "euclidean" if table_metric == "euclidean" else "cosine"


def has_missing_numbers(encoder: Encoder, values: ColumnValues) -> bool:
    """Return whether encoding `values` gives NaN."""
    return any(
        (array < 0).any() if column.is_ordered else array.dtype.kind == "f" and np.isnan(array).any()
        for column, array in zip(encoder.used_columns, values, strict=True)
    )


def encode_points(
    encoder: Encoder, values: ColumnValues, donors: Array | None = None, donor_penalties: Array | None = None
) -> Array:
    """Encode `values` for k-means: impute missing numbers from `donors`, and put coordinates on the unit sphere."""
    data = encoder.encode_values(values)
    if has_missing_numbers(encoder, values):
        impute_missing(data, donors, encoder.metric == "cosine", donor_penalties)
    return convert_to_unit_vectors(*data.T) if encoder.metric == "haversine" else data


def create_point_dataset(
    encoder: Encoder, points: Any, has_many_passes: bool = True, weights: Array | None = None
) -> KMeansDataset:
    geometry = GEOMETRIES[get_kmeans_metric_name(encoder.metric)]
    return create_dataset(validate_array(points), weights, geometry, has_many_passes)


@dataclass(frozen=True, eq=False)
class ClusterState(ModelState):
    centers: Array  # in the space of `encode_points`
    outlier_cutoffs: Array | None = None  # for each cluster, the largest loss of a member
    shape_model: ShapeModel | None = None  # if present, it assigns the rows in place of the centers
    donor_penalties: Array | None = None  # added to the squared distances of the centers when imputing

    @classmethod
    def from_kmeans_result(cls, encoder: Encoder, result: KMeansResult) -> Self:
        """Keep the nonempty clusters of `result`, which come first."""
        nonempty_count = np.count_nonzero(result.sizes)
        cutoffs = None if result.cutoffs is None else result.cutoffs[:nonempty_count]
        penalties = None
        if encoder.scale == "auto" and encoder.metric == "euclidean":
            # Impute from the most probable center, as in a Gaussian mixture. Otherwise a small cluster that differs
            # in one column attracts the rows that lack that column.
            weights = np.maximum(result.cluster_weights[:nonempty_count], np.finfo(np.float64).tiny)
            variance = result.inertia / weights.sum() / len(encoder.used_columns)
            penalties = 2 * variance * (np.log(weights.max()) - np.log(weights))
        return cls(encoder, result.centers[:nonempty_count], cutoffs, donor_penalties=penalties)

    def compile_query_kernels(self) -> None:
        compile_imputation_kernels()
        if self.shape_model is None:
            compile_single_row_kernels(GEOMETRIES[get_kmeans_metric_name(self.encoder.metric)], self.centers)
        else:
            self.shape_model.sample.prepare_single_queries()

    def encode_rows(self, values: ColumnValues) -> Array:
        """Encode `values`. A missing number is imputed from the nearest center, so that it adds no distance."""
        donors = self.centers if self.shape_model is None else self.shape_model.sample.data[:_MAX_SHAPE_DONORS]
        return encode_points(self.encoder, values, donors, self.donor_penalties)

    def build_dataset(self, values: ColumnValues, has_many_passes: bool = False) -> KMeansDataset:
        is_dense = self.shape_model is not None
        points = self.encode_rows(values) if is_dense else self.encoder.encode_compactly(values, self.encode_rows)
        return create_point_dataset(self.encoder, points, has_many_passes)

    def convert_distances(self, distances: Array) -> Array:
        """Convert the `distances` of k-means to the reported ones."""
        if self.encoder.metric != "haversine":
            return distances
        # The cosine distance of an angle is twice its haversine.
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(distances / 2, 1)))

    def assign_rows(self, dataset: KMeansDataset) -> tuple[Array, Array]:
        """Return each row's label, and its loss to that cluster's center."""
        if self.shape_model is None:
            labels = label_rows(dataset, self.centers, self.outlier_cutoffs)
            return labels, dataset.compute_losses()
        points = dataset.geometry.normalize_centers(dataset.data)
        labels = self.shape_model.predict(points)
        losses = np.square(points - self.centers[labels]).sum(axis=1)
        losses *= dataset.geometry.loss_scale
        return labels, losses

    def decode_points(self, points: Array) -> list[list[float | str | None]]:
        """Return `points`, which are in the space of `encode_points`, in the table's columns and units."""
        if self.encoder.metric == "haversine":
            points = convert_to_angles(points)
        return self.encoder.decode_centers(points)
