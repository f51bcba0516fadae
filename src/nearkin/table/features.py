"""The features of one used column: their number and names, and the conversion of values to them and back."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from nearkin.table.categories import MAX_LEVELS, MISSING_CODE, mix_bits
from nearkin.table.columns import Column
from nearkin.table.coordinates import convert_to_local_points
from nearkin.table.scaling import Scaling

_RARE_FEATURE_COUNT = 32  # the bits of `mix_bits`


class FeatureMap(ABC):
    """Maps `column` to `count` features. A missing indicator, if `scaling` has one, follows them."""

    count = 1

    def __init__(self, column: Column, scaling: Scaling) -> None:
        self.column = column
        self.scaling = scaling

    @property
    def factor(self) -> float:
        return self.scaling.weight / self.scaling.unit

    @property
    def nonzero_count(self) -> int:
        """The number of a typical row's features that are not 0."""
        return self.count

    def list_names(self) -> list[str]:
        if self.count == 1:
            return [self.column.name]
        return [f"{self.column.name}[{index}]" for index in range(self.count)]

    @abstractmethod
    def write_features(self, values: np.ndarray, out: np.ndarray) -> None: ...

    def decode_cells(self, features: np.ndarray) -> list[Any]:
        """Return the cell that best stands for each row of `features`, or None if no cell does."""
        return [None] * len(features)


class NumberMap(FeatureMap):
    """A number, a date, or under the Hamming distance a level's code."""

    def write_features(self, values: np.ndarray, out: np.ndarray) -> None:
        scaling = self.scaling
        if scaling.fill_value is not None and (is_missing := np.isnan(values)).any():
            values = np.where(is_missing, scaling.fill_value, values)
        out[:, 0] = (scaling.compression.compress_values(values) - scaling.origin) * self.factor

    def decode_numbers(self, features: np.ndarray) -> np.ndarray:
        scaling = self.scaling
        return scaling.compression.expand_values(features[:, 0] * (scaling.unit / scaling.weight) + scaling.origin)

    def decode_cells(self, features: np.ndarray) -> list[Any]:
        return [self.column.format_value(value) for value in self.decode_numbers(features)]


class RankMap(NumberMap):
    """An ordered category, by the rank of its level. An unseen level counts as missing."""

    def write_features(self, values: np.ndarray, out: np.ndarray) -> None:
        super().write_features(np.where(values >= 0, values, np.nan), out)

    def decode_numbers(self, features: np.ndarray) -> np.ndarray:
        return super().decode_numbers(features).round().clip(0, len(self.column.level_keys) - 1)


class OneHotMap(FeatureMap):
    """A category. Each of its first `MAX_LEVELS` levels has a feature.

    The others share `_RARE_FEATURE_COUNT` features, in which each has its own pattern of signs with the same norm.
    """

    def __init__(self, column: Column, scaling: Scaling, norm_order: int) -> None:
        super().__init__(column, scaling)
        self._common_count = min(len(column.level_keys), MAX_LEVELS)
        self._rare_magnitude = _RARE_FEATURE_COUNT ** (-1 / norm_order)
        self.count = self._common_count + (_RARE_FEATURE_COUNT if len(column.level_keys) > MAX_LEVELS else 0)

    @property
    def nonzero_count(self) -> int:
        return max(1, (self.count - self._common_count) // 2)

    def list_names(self) -> list[str]:
        rare_labels = [f"(rare {index})" for index in range(self.count - self._common_count)]
        return [f"{self.column.name}={label}" for label in self.column.level_labels[:MAX_LEVELS] + rare_labels]

    def write_features(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:] = 0
        common_rows = np.flatnonzero((values >= 0) & (values < MAX_LEVELS))
        out[common_rows, values[common_rows]] = self.factor
        if self.count > MAX_LEVELS:
            rare_rows = np.flatnonzero(values >= MAX_LEVELS)
            bits = mix_bits(values[rare_rows].astype(np.uint32))[:, None] >> np.arange(_RARE_FEATURE_COUNT) & 1
            out[rare_rows, MAX_LEVELS:] = (2 * bits - 1) * (self._rare_magnitude * self.factor)

    def decode_cells(self, features: np.ndarray) -> list[Any]:
        if not self.count:
            return [self.column.format_value(MISSING_CODE)] * len(features)
        return [self.column.format_value(code) for code in features[:, :MAX_LEVELS].argmax(axis=1)]


class VectorMap(FeatureMap):
    """A vector, a text or a multiple-choice cell, whose components all get the same factor."""

    def __init__(self, column: Column, scaling: Scaling) -> None:
        super().__init__(column, scaling)
        self.count = column.vector_length or len(column.level_keys)

    def list_names(self) -> list[str]:
        return [f"{self.column.name}={label}" for label in self.column.level_labels] or super().list_names()

    def write_features(self, values: np.ndarray, out: np.ndarray) -> None:
        np.multiply(values, self.factor, out=out, dtype=np.float64)
        if self.scaling.fill_value is not None:
            out[np.isnan(out)] = self.scaling.fill_value * self.factor


class CoordinateMap(FeatureMap):
    """Half of a position: the offsets north and up for its latitude, or the offset east for its longitude."""

    def __init__(self, column: Column, scaling: Scaling, partner_origin: float) -> None:
        super().__init__(column, scaling)
        is_latitude = scaling.axis == "latitude"
        self.count = 2 if is_latitude else 1
        self.origin = (scaling.origin, partner_origin) if is_latitude else (partner_origin, scaling.origin)
        self._axes = slice(0, 2) if is_latitude else slice(2, 3)

    def write_features(self, values: np.ndarray, out: np.ndarray) -> None:
        """`values` has a latitude and a longitude in each row. If one is missing, the origin's replaces it."""
        if self.scaling.fill_value is not None:
            values = np.where(np.isnan(values), self.origin, values)
        out[:] = convert_to_local_points(values[:, 0], values[:, 1], self.origin)[:, self._axes] * self.factor


def create_feature_map(column: Column, scaling: Scaling, scalings: list[Scaling], metric: str) -> FeatureMap:
    """Return the map of `column`. `scaling` is its entry of `scalings`."""
    if scaling.partner_index is not None:
        return CoordinateMap(column, scaling, scalings[scaling.partner_index].origin)
    if column.is_multivalued:
        return VectorMap(column, scaling)
    if column.kind != "category" or metric == "hamming":
        return NumberMap(column, scaling)
    return (
        RankMap(column, scaling) if column.is_ordered else OneHotMap(column, scaling, 1 if metric == "manhattan" else 2)
    )
