"""Fitting rows or weights whose squares and products would leave the range of float64.

They are multiplied by a power of two, which is exact, and the result is converted back.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nearkin._typing import Array
from nearkin.engine.data.partitions import MapReduce, PartitionedArray, RowPartition
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.fit import KMeansResult
from nearkin.engine.kmeans.params import KMeansParams
from nearkin.engine.kmeans.select_k.elbow import Scores
from nearkin.kernels.data.values import MAX_MAGNITUDE

# Within 2**±150, a squared distance times two weights times any row count is far inside the range of float64.
_MAX_EXPONENT = 150
_SAMPLE_ROW_COUNT = 16  # enough to recognize ordinary magnitudes


class Scaling(NamedTuple):
    """The rows are multiplied by `2**value_exponent`, and their weights by `2**weight_exponent`."""

    value_exponent: int
    weight_exponent: int

    def scale_values(self, values: Any) -> Any:
        if not self.value_exponent:
            return values
        if hasattr(values, "nnz"):
            return values * 2.0**self.value_exponent
        return np.ldexp(np.asarray(values, np.float64), self.value_exponent)

    def scale_weights(self, weights: Array | None) -> Array | None:
        return None if weights is None else np.ldexp(weights, self.weight_exponent)

    def scale_dataset(self, dataset: KMeansDataset) -> KMeansDataset:
        return create_dataset(self.scale_values(dataset.data), self.scale_weights(dataset.weights), dataset.geometry)

    def scale_params(self, params: KMeansParams) -> KMeansParams:
        """Convert `init`. An array of centers, and the rows that a callable receives, are in the caller's units."""
        if isinstance(params.init, str):
            return params
        if not callable(params.init):
            return params._replace(init=self.scale_values(params.init))
        inverse = Scaling(-self.value_exponent, 0)
        return params._replace(init=lambda data, k: self.scale_values(params.init(inverse.scale_values(data), k)))

    def restore_result(self, result: KMeansResult, scores: Scores | None) -> tuple[KMeansResult, Scores | None]:
        """Convert a result to the caller's units, in which an inertia may round to 0 or to infinity."""
        inertia_exponent = -2 * self.value_exponent - self.weight_exponent
        with np.errstate(over="ignore"):
            for record in (*result.history, *(scores or {}).values()):
                record["error"] = float(np.ldexp(record["error"], inertia_exponent))
            cluster_inertia = np.ldexp(result.cluster_inertia, inertia_exponent)
        cutoffs = None if result.cutoffs is None else np.ldexp(result.cutoffs, -2 * self.value_exponent)
        if cutoffs is not None and (np.ldexp(cutoffs, 2 * self.value_exponent) != result.cutoffs).any():
            raise ValueError(
                "With outliers, rows must differ by more than about 1e-150, so that squared distances do not "
                "underflow. Multiply the data by a constant."
            )
        result = result._replace(
            centers=np.ldexp(result.centers, -self.value_exponent),
            cluster_weights=np.ldexp(result.cluster_weights, -self.weight_exponent),
            cluster_inertia=cluster_inertia,
            cutoffs=cutoffs,
        )
        return result, scores


def choose_scaling(dataset: KMeansDataset) -> Scaling | None:
    """Return the scaling that `dataset` needs, or None if its values and weights have ordinary magnitudes."""
    value_exponent = choose_value_exponent(dataset.data) if dataset.geometry.has_identity_embedding else 0
    weight_exponent = 0 if dataset.weights is None else _get_exponent_into_range(float(dataset.weights.max()))
    return Scaling(value_exponent, weight_exponent) if value_exponent or weight_exponent else None


def choose_value_exponent(data: Any) -> int:
    """Return the power of two that brings the widest column range of `data` within 2**±_MAX_EXPONENT."""
    if data.dtype != np.float64:  # a narrower type has a narrower range
        return 0
    if not isinstance(data, np.ndarray):
        return _get_exponent_into_range(float(abs(data.data).max(initial=0)))
    sample = data[:: 1 + len(data) // _SAMPLE_ROW_COUNT]
    sample_spread = float(abs(sample - sample[0]).max())
    if sample_spread and not _get_exponent_into_range(sample_spread):
        return 0
    low = data.min(axis=0)
    high = data.max(axis=0)
    magnitude = max(-float(low.min()), float(high.max()))
    # A constant column must stay below MAX_MAGNITUDE.
    headroom = math.frexp(MAX_MAGNITUDE)[1] - math.frexp(magnitude)[1] - 1
    return min(_get_exponent_into_range(float((high - low).max())), max(headroom, 0))


def _get_exponent_into_range(magnitude: float) -> int:
    """Return the power of two that brings `magnitude` within 2**±_MAX_EXPONENT."""
    exponent = math.frexp(magnitude)[1]
    return max(-_MAX_EXPONENT, min(exponent, _MAX_EXPONENT)) - exponent


class ScaledPartitionedArray(PartitionedArray):
    """Partitions that are scaled as they are loaded."""

    def __init__(self, partitions: PartitionedArray, scaling: Scaling) -> None:
        self.shape = partitions.shape
        self._partitions = partitions
        self._scaling = scaling

    def prepare_partitions(self, create_state: Callable[[RowPartition], Any]) -> MapReduce:
        return self._partitions.prepare_partitions(partial(_create_scaled_state, self._scaling, create_state))

    def map_rows(self, function: Callable[[Array], Array], dtype: DTypeLike, width: int | None = None) -> Any:
        return self._partitions.map_rows(partial(_apply_to_scaled_rows, self._scaling, function), dtype, width)

    def with_weights(self, weights: Any) -> PartitionedArray:
        return ScaledPartitionedArray(self._partitions.with_weights(weights), self._scaling)

    def to_array(self) -> Any:
        return self._partitions.to_array() * 2.0**self._scaling.value_exponent

    def get_row_states(self) -> Array | None:
        return self._partitions.get_row_states()


def _create_scaled_state(scaling: Scaling, create_state: Callable[[RowPartition], Any], partition: RowPartition) -> Any:
    return create_state(
        partition._replace(data=scaling.scale_values(partition.data), weights=scaling.scale_weights(partition.weights))
    )


def _apply_to_scaled_rows(scaling: Scaling, function: Callable[[Array], Array], data: Array) -> Array:
    return function(scaling.scale_values(data))
