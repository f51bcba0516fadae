"""Encoding of a table's columns as a feature matrix. A column maps to one or more adjacent features."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from nearkin.table.column_options import ColumnOptions
from nearkin.table.columns import Column, ColumnReader
from nearkin.table.coordinates import MAX_DEGREES, convert_from_local_points, find_coordinate_pairs
from nearkin.table.errors import CellError
from nearkin.table.features import CoordinateMap, NumberMap, create_feature_map
from nearkin.table.frames import as_frame
from nearkin.table.names import describe_missing_column, match_column_name
from nearkin.table.options import EncoderOptions
from nearkin.table.scaling import Scaling, fit_coordinate_scalings, fit_numeric_scaling, fit_scaling
from nearkin.table.selection import exclude_bookkeeping_times, select_columns
from nearkin.table.threads import map_columns

EARTH_RADIUS_KM = 6371.0088  # mean radius
MAX_MATRIX_CELLS = 2**31  # 16 GiB of float64

# Below this size, or above this density, a dense matrix is faster and its memory acceptable. Both are empirical.
MIN_SPARSE_CELLS = 2**25
_MAX_SPARSE_DENSITY = 1 / 8
_SPARSE_METRICS = ("euclidean", "manhattan", "cosine")
_SPARSE_BLOCK_CELLS = 2**21
# Columns are written with a stride, so rows are encoded in blocks that stay in the CPU cache.
_ENCODING_BLOCK_CELLS = 2**16
_MIN_ENCODING_BLOCK_ROWS = 256  # amortizes NumPy's call overhead in a wide table
_DIFFERENCE_BLOCK_CELLS = 2**20  # bounds the size of temporary arrays
_MAX_REPORTED_COLUMNS = 2
_MIN_REPORTED_FRACTION = 0.005  # a smaller one would be printed as 0%
_MIN_TOTAL_DIFFERENCE = 1e-300  # avoids 0 / 0 for identical rows

ColumnValues = list[np.ndarray]  # one array per used column, as `ColumnReader` returns it


class Encoder:
    """A fitted mapping from the columns of a table to a feature matrix.

    `columns` describes all columns except the target, and `scalings` has one entry per used column. Used column `i`
    maps to the features from `feature_offsets[i]` up to `feature_offsets[i + 1]`.
    """

    def __init__(self, columns: list[Column], scalings: list[Scaling], scale: str, metric: str) -> None:
        self.columns = columns
        self.scalings = scalings
        self.scale = scale
        self.metric = metric
        self.used_columns = [column for column in columns if column.is_used]
        self.feature_maps = [
            create_feature_map(column, scaling, scalings, metric)
            for column, scaling in zip(self.used_columns, scalings, strict=True)
        ]
        feature_counts = [item.count + bool(item.scaling.missing_indicator) for item in self.feature_maps]
        self.feature_offsets = np.cumsum([0, *feature_counts])

    @classmethod
    def from_table(cls, table: Any, options: EncoderOptions) -> tuple[Self, ColumnValues]:
        """Fit an encoder to all columns of `table`, and return it with the used columns' values."""
        return cls.from_column_options(ColumnOptions(table, options))

    @classmethod
    def from_column_options(
        cls,
        options: ColumnOptions,
        target: str | None = None,
        reserved_kinds: Mapping[str, str] | None = None,
        is_clustering: bool = False,
    ) -> tuple[Self, ColumnValues]:
        """Like `from_table`, without the columns `target` and `reserved_kinds`, as for `select_columns`.

        With `is_clustering`, missing numbers are encoded as NaN, for the caller to impute, and bookkeeping times are
        left out.
        """
        source = options.source
        columns, values = select_columns(options, target, reserved_kinds or {})
        if is_clustering and not options.requested_names:
            columns, values = exclude_bookkeeping_times(columns, values)
        used_columns = [column for column in columns if column.is_used]
        if source.metric == "haversine" and any(column.kind != "number" for column in used_columns):
            raise ValueError("The haversine distance needs latitude and longitude as numbers, in degrees.")
        scalings = _fit_scalings(used_columns, values, options)
        for column, scaling in zip(used_columns, scalings, strict=True):
            if is_clustering and (column.kind != "category" or column.is_ordered):
                scaling.fill_value = None
                scaling.missing_indicator = 0.0
        return cls(columns, scalings, source.scale, source.metric), values

    def with_weights(self, weights: list[float]) -> Self:
        """Return a copy in which each used column has its entry of `weights`."""
        scalings = [replace(scaling, weight=weight) for scaling, weight in zip(self.scalings, weights, strict=True)]
        return type(self)(self.columns, scalings, self.scale, self.metric)

    @property
    def feature_count(self) -> int:
        return int(self.feature_offsets[-1])

    @property
    def engine_metric(self) -> str:
        """The metric with which to search the encoded rows."""
        return "manhattan" if self.metric == "gower" else self.metric

    @property
    def distance_unit(self) -> float:
        """The factor from the engine's distances to the reported ones."""
        return EARTH_RADIUS_KM if self.metric == "haversine" else 1.0

    def read_columns(self, table: Any, decimal: str | None = None, dates: str | None = None) -> ColumnValues:
        """Return the values of the used columns in another `table`, matched by name."""
        frame = as_frame(table)
        columns = self.match_columns(frame.columns)
        reader = ColumnReader(frame, EncoderOptions(decimal=decimal, dates=dates))
        # Numeric columns need no parsing, so threads would only add their startup time.
        has_text = any(column.kind == "category" or not frame[column.name].dtype.is_numeric() for column in columns)
        return map_columns(reader.read_values, columns, frame.height if has_text else 0)

    def match_columns(self, table_names: list[str]) -> list[Column]:
        """Return the used columns under their names in `table_names`, which may differ in case and whitespace."""
        exact_names = set(table_names)
        fitted_names = {column.name for column in self.columns}
        new_names = [name for name in table_names if name not in fitted_names]
        columns = []
        for column in self.used_columns:
            if column.name in exact_names:
                columns.append(column)
            elif (name := match_column_name(column.name, new_names)) is not None:
                columns.append(replace(column, name=name))
            else:
                raise ValueError(describe_missing_column(column.name, table_names, new_names))
        return columns

    def list_axes(self) -> list[str | None]:
        """Return "latitude", "longitude" or None for each used column."""
        return [*MAX_DEGREES] if self.metric == "haversine" else [scaling.axis for scaling in self.scalings]

    def check_values(self, values: ColumnValues) -> None:
        """Raise CellError for the first coordinate that is out of range or, under the haversine metric, missing."""
        is_haversine = self.metric == "haversine"
        for column, degrees, axis in zip(self.used_columns, values, self.list_axes(), strict=True):
            if axis is None:
                continue
            max_degrees = MAX_DEGREES[axis]
            invalid_rows = np.flatnonzero((abs(degrees) > max_degrees) | (is_haversine & np.isnan(degrees)))
            if len(invalid_rows):
                row = int(invalid_rows[0])
                actual = "a missing value" if np.isnan(degrees[row]) else f"{degrees[row]:g}"
                problem = f"expected a coordinate in degrees from -{max_degrees} to {max_degrees}, not {actual}."
                raise CellError(column.name, row, problem)

    def encode_values(self, values: ColumnValues) -> np.ndarray:
        """Return the float64 feature matrix of `values`."""
        self.check_encodable(values)
        row_count = len(values[0])
        matrix = np.empty((row_count, self.feature_count))
        block_size = max(_MIN_ENCODING_BLOCK_ROWS, _ENCODING_BLOCK_CELLS // self.feature_count)
        for start_row in range(0, row_count, block_size):
            row_slice = slice(start_row, start_row + block_size)
            for index in range(len(values)):
                self._encode_column(index, values, row_slice, matrix[row_slice])
        return matrix

    def encode_compactly(self, values: ColumnValues, encode: Callable[[ColumnValues], np.ndarray] | None = None) -> Any:
        """Return `encode(values)`, by default `encode_values`, as a CSR matrix if it is large and mostly zeros."""
        encode = encode or self.encode_values
        if not self.is_sparse(len(values[0])):
            return encode(values)
        from scipy.sparse import csr_array, vstack  # SciPy is slow to import

        self.check_encodable(values)
        block_size = 1 + _SPARSE_BLOCK_CELLS // self.feature_count
        starts = range(0, len(values[0]), block_size)
        blocks = [csr_array(encode([array[start : start + block_size] for array in values])) for start in starts]
        return vstack(blocks, format="csr")

    def is_sparse(self, row_count: int) -> bool:
        """Return whether `encode_compactly` gives a sparse matrix for `row_count` rows."""
        if self.metric not in _SPARSE_METRICS or row_count * self.feature_count < MIN_SPARSE_CELLS:
            return False
        return sum(item.nonzero_count for item in self.feature_maps) <= _MAX_SPARSE_DENSITY * self.feature_count

    def decode_centers(self, centers: np.ndarray) -> list[list[Any]]:
        """Convert encoded `centers` to rows in the table's units, with the nearest level of each category."""
        decoded_columns = [
            self.decode_numbers(centers, index).tolist()
            if isinstance(feature_map, CoordinateMap)
            else feature_map.decode_cells(self._get_features(centers, index))
            for index, feature_map in enumerate(self.feature_maps)
        ]
        return [list(row) for row in zip(*decoded_columns, strict=True)]

    def decode_numbers(self, rows: np.ndarray, index: int) -> np.ndarray:
        """Return the values that the encoded `rows` have in used column `index`, which holds numbers or dates."""
        feature_map = self.feature_maps[index]
        if isinstance(feature_map, NumberMap):
            return feature_map.decode_numbers(self._get_features(rows, index))
        assert isinstance(feature_map, CoordinateMap)
        pair = self._get_coordinate_indices(index)
        points = np.hstack([self._get_features(rows, item) / self.feature_maps[item].factor for item in pair])
        return convert_from_local_points(points, feature_map.origin)[:, pair.index(index)]

    def list_feature_weights(self) -> np.ndarray:
        return np.repeat([scaling.weight for scaling in self.scalings], np.diff(self.feature_offsets))

    def list_weight_groups(self) -> np.ndarray:
        """Number the used columns from 0. Latitude and longitude share a number, as they must share a weight."""
        leaders = [min(self._get_coordinate_indices(index)) for index in range(len(self.scalings))]
        return np.unique(leaders, return_inverse=True)[1]

    def find_main_differences(
        self, queries: np.ndarray, query_indices: np.ndarray, data: Any, data_indices: np.ndarray
    ) -> list[str]:
        """Describe the columns that contribute most to each distance, as in "age 62%, city 30%".

        Distance `i` is that between the encoded rows `queries[query_indices[i]]` and `data[data_indices[i]]`.
        """
        descriptions = []
        block_size = 1 + _DIFFERENCE_BLOCK_CELLS // queries.shape[1]
        for start_index in range(0, len(query_indices), block_size):
            block = slice(start_index, start_index + block_size)
            differences = queries[query_indices[block]] - data[data_indices[block]]  # dense, even if `data` is sparse
            fractions = self._compute_column_fractions(abs(differences))
            top_columns = np.argsort(-fractions, axis=1, kind="stable")[:, :_MAX_REPORTED_COLUMNS]
            for pair_fractions, column_indices in zip(fractions, top_columns, strict=True):
                terms = [
                    f"{self.used_columns[index].name} {pair_fractions[index]:.0%}"
                    for index in column_indices
                    if pair_fractions[index] >= _MIN_REPORTED_FRACTION
                ]
                descriptions.append(", ".join(terms))
        return descriptions

    def get_feature_names(self) -> list[str]:
        """Return the name of each feature: "age", "city=Paris" or "age is missing"."""
        names: list[str] = []
        for feature_map in self.feature_maps:
            names += feature_map.list_names()
            if feature_map.scaling.missing_indicator:
                names.append(f"{feature_map.column.name} is missing")
        return names

    def check_encodable(self, values: ColumnValues) -> None:
        """Apply `check_values`, and raise ValueError if the matrix would be too large."""
        row_count = len(values[0])
        if row_count * self.feature_count > MAX_MATRIX_CELLS:
            raise ValueError(
                f"{row_count:,} rows of {self.feature_count:,} encoded columns exceed the limit of "
                f"{MAX_MATRIX_CELLS:,} cells. Exclude some columns with ignore (--ignore)."
            )
        self.check_values(values)

    def _get_features(self, rows: np.ndarray, index: int) -> np.ndarray:
        """Return a view of the features of used column `index`, without its missing indicator."""
        start = self.feature_offsets[index]
        return rows[:, start : start + self.feature_maps[index].count]

    def _get_coordinate_indices(self, index: int) -> list[int]:
        """Return the latitude and the longitude of the position that column `index` is part of, or else `[index]`."""
        scaling = self.scalings[index]
        if scaling.partner_index is None:
            return [index]
        return [index, scaling.partner_index] if scaling.axis == "latitude" else [scaling.partner_index, index]

    def _encode_column(self, index: int, values: ColumnValues, row_slice: slice, out: np.ndarray) -> None:
        """Write the features of used column `index`, for the rows `row_slice` of `values`, to their part of `out`."""
        scaling = self.scalings[index]
        inputs = values[index][row_slice]
        if scaling.missing_indicator:
            is_missing = self.used_columns[index].find_missing(inputs)
            out[:, self.feature_offsets[index + 1] - 1] = is_missing * (scaling.missing_indicator * scaling.weight)
        if scaling.partner_index is not None:
            inputs = np.column_stack([values[item][row_slice] for item in self._get_coordinate_indices(index)])
        self.feature_maps[index].write_features(inputs, self._get_features(out, index))

    def _compute_column_fractions(self, differences: np.ndarray) -> np.ndarray:
        """Return each used column's fraction of the distance, from rows of absolute feature `differences`."""
        if self.metric == "hamming":
            terms = (differences > 0).astype(np.float64)
        elif self.engine_metric in ("manhattan", "cityblock", "l1"):
            terms = differences
        else:
            terms = differences**2
        contributions = np.add.reduceat(terms, self.feature_offsets[:-1], axis=1)
        return contributions / np.maximum(contributions.sum(axis=1, keepdims=True), _MIN_TOTAL_DIFFERENCE)


def _fit_scalings(columns: list[Column], values: ColumnValues, options: ColumnOptions) -> list[Scaling]:
    """Return a scaling for each of the used `columns`."""
    scalings: dict[int, Scaling] = {}
    index_by_name = {
        column.name: index for index, column in enumerate(columns) if column.kind == "number" and column.is_automatic
    }
    for names in find_coordinate_pairs(list(index_by_name)) if options.source.metric == "euclidean" else ():
        indices = [index_by_name[name] for name in names]
        pair = fit_coordinate_scalings(*(values[index] for index in indices))
        for index, partner_index, scaling in zip(indices, indices[::-1], pair or (), strict=False):
            scalings[index] = replace(scaling, partner_index=partner_index)
            columns[index].notes.append("positions are compared by great-circle distance")
    for index, (column, array) in enumerate(zip(columns, values, strict=True)):
        if column.kind == "number" and options.is_component(column.name):
            is_missing = np.isnan(array)
            scalings[index] = fit_numeric_scaling(array[~is_missing], bool(is_missing.any()), "none")
            column.notes.append("the numbers form one vector, and are not scaled")
        elif index not in scalings:
            scalings[index] = fit_scaling(column, array, options.source, len(columns))
    return [scalings[index] for index in range(len(columns))]
