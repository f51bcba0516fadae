"""Flagging the queries that are unlike every stored row, whose predictions therefore have little support."""

from functools import cached_property

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.engine.kmeans.matrices import take_dense_rows
from nearkin.engine.search.index import ExactIndex
from nearkin.table.categories import MISSING_CODE, UNSEEN_CODE
from nearkin.table.columns import ColumnReader
from nearkin.table.encoder import ColumnValues, Encoder
from nearkin.table.features import NumberMap
from nearkin.table.options import EncoderOptions

FLAG_COLUMN = "flag"

# All values are empirical.
_DISTANCE_QUANTILE = 0.99  # of the distances from held-out rows to their nearest neighbors
_FAR_DISTANCE_FACTOR = 2
_MIN_SPREAD_FRACTION = 0.3  # of the mean distance between rows; in dense data, a small gap is no reason for a flag
_SPREAD_SAMPLE_ROWS = 64


def choose_far_distance(encoder: Encoder, index: ExactIndex, nearest_distances: Array) -> float | None:
    """Return the distance to the nearest row above which a query is far, or None if the rows do not define one."""
    if not len(nearest_distances) or encoder.metric == "inner_product":
        return None
    indices = np.random.default_rng(0).permutation(len(index))[:_SPREAD_SAMPLE_ROWS]
    sample = take_dense_rows(index.data, indices)
    spread = 0.0
    if encoder.metric not in ("seuclidean", "mahalanobis"):  # the sample would estimate other parameters
        spread = float(ExactIndex(sample, encoder.engine_metric).search_knn(sample, len(sample))[0].mean())
    typical_limit = _FAR_DISTANCE_FACTOR * float(np.quantile(nearest_distances, _DISTANCE_QUANTILE))
    return max(typical_limit, _MIN_SPREAD_FRACTION * spread) or None


class NoveltyDetector:
    """Compares queries with the rows of `index`, whose original cells are in `frame`."""

    def __init__(self, encoder: Encoder, index: ExactIndex, frame: pl.DataFrame, far_distance: float) -> None:
        self._encoder = encoder
        self._index = index
        self._frame = frame
        self._far_distance = far_distance

    def flag_rows(self, values: ColumnValues | None, nearest_distances: Array) -> pl.Series:
        """Return the most specific reason for each query that has one, and null for the others.

        `values` is None if the queries are stored rows.
        """
        columns = self._encoder.used_columns
        reasons: list[str | None] = [None, "far from all fitted rows"]
        reason_indices = (nearest_distances > self._far_distance).astype(np.int64)
        if values is None:
            return pl.Series(FLAG_COLUMN, reasons, pl.String).gather(reason_indices)
        for index, (low, high) in self._limits.items():
            reason_indices[(values[index] < low) | (values[index] > high)] = len(reasons)
            reasons.append(f"far outside the fitted range of {columns[index].name}")
        for index, is_known in self._known_levels.items():
            reason_indices[~is_known[values[index]]] = len(reasons)
            reasons.append(f"unseen category in {columns[index].name}")
        return pl.Series(FLAG_COLUMN, reasons, pl.String).gather(reason_indices)

    @cached_property
    def _limits(self) -> dict[int, tuple[float, float]]:
        """For each used column of numbers or dates, its range, extended by its width on both sides."""
        data = self._index.data
        extremes = [data.min(axis=0), data.max(axis=0)]
        rows = np.vstack(extremes if isinstance(data, np.ndarray) else [row.toarray() for row in extremes])
        limits = {}
        for index, feature_map in enumerate(self._encoder.feature_maps):
            if isinstance(feature_map, NumberMap) and feature_map.column.kind != "category":
                low, high = self._encoder.decode_numbers(rows, index).tolist()
                if low < high:
                    limits[index] = (2 * low - high, 2 * high - low)
        return limits

    @cached_property
    def _known_levels(self) -> dict[int, Array]:
        """For each used category, whether a stored row has each code. The negative codes index from the end."""
        reader = ColumnReader(self._frame, EncoderOptions())
        masks = {}
        for index, column in enumerate(self._encoder.used_columns):
            if column.kind == "category" and column.name in self._frame:
                masks[index] = is_known = np.full(len(column.level_keys) + 2, column.is_ordered)
                is_known[UNSEEN_CODE] = False
                is_known[reader.read_values(column)] = True
                is_known[MISSING_CODE] = True
        return masks
