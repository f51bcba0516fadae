"""Describing the clusters of a table, by the used columns and by further ones, with optional row weights."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.models.state.clusters import ClusterState
from nearkin.table.column_options import ColumnOptions
from nearkin.table.columns import FEATURE_KINDS, Column
from nearkin.table.encoder import ColumnValues
from nearkin.table.errors import label_cell_errors, raise_first_invalid
from nearkin.table.names import find_column
from nearkin.table.profiles import compute_profiles
from nearkin.table.selection import choose_column_kind
from nearkin.table.type_inference import infer_kind


class ProfileInputs(NamedTuple):
    """The columns that `row_weights` and `describe` name."""

    weight_name: str | None
    weights: Array | None
    described_columns: list[Column]
    described_values: ColumnValues

    def list_reserved_kinds(self) -> dict[str, str]:
        """Return the reason to leave each of these columns out of the distance."""
        kinds = {column.name: "described" for column in self.described_columns}
        return kinds if self.weight_name is None else kinds | {self.weight_name: "row weights"}


def read_profile_inputs(options: ColumnOptions, row_weights: Any, describe: Any) -> ProfileInputs:
    columns = []
    values = []
    for name in dict.fromkeys(options.find_names(describe)):
        kind = choose_column_kind(options, name, is_requested=True)
        if kind not in FEATURE_KINDS or kind == "vector":
            raise ValueError(
                f"describe (--describe) needs numbers, dates or categories, but {name!r} is of the kind {kind!r}."
            )
        column, array = options.read_column(name, "category" if kind == "text" else kind)
        columns.append(column)
        values.append(array)
    if row_weights is None:
        return ProfileInputs(None, None, columns, values)
    if not isinstance(row_weights, str | int):
        raise ValueError(f"row_weights must name a column, not be of type {type(row_weights).__name__}.")
    weight_name = find_column(row_weights, options.frame.columns)
    return ProfileInputs(weight_name, _read_weights(options, weight_name), columns, values)


def compute_cluster_profiles(
    state: ClusterState, values: ColumnValues, labels: Array, inputs: ProfileInputs
) -> dict[str, Any]:
    """Return the fields of a `ClusterSummary` that describe each cluster's rows."""
    encoder = state.encoder
    k = len(state.centers)
    compressions = [scaling.compression for scaling in encoder.scalings]
    profiles = compute_profiles(encoder.used_columns, values, labels, k, inputs.weights, compressions)
    sizes = [profile["size"] for profile in profiles]
    # The mean of longitudes is wrong across the antimeridian.
    is_coordinate = [axis is not None for axis in encoder.list_axes()]
    fields = {
        "k": k,
        "cluster_sizes": sizes,
        "outlier_count": len(labels) - sum(sizes),
        "centers": replace_with_centers(state, [profile["typical"] for profile in profiles], is_coordinate),
        "cluster_traits": [profile["traits"] for profile in profiles],
        "column_contrasts": [profile["contrasts"] for profile in profiles],
        "level_shares": _collect_shares(encoder.used_columns, profiles),
    }
    if columns := inputs.described_columns:
        profiles = compute_profiles(columns, inputs.described_values, labels, k, inputs.weights)
        fields["described_values"] = {
            column.name: [profile["typical"][index] for profile in profiles] for index, column in enumerate(columns)
        }
        fields["described_traits"] = [profile["traits"] for profile in profiles]
        fields["level_shares"] |= _collect_shares(columns, profiles)  # type: ignore[operator]
    if inputs.weights is not None:
        fields["weight_name"] = inputs.weight_name
        fields["weighted_sizes"] = np.bincount(labels + 1, inputs.weights, k + 1)[1:].tolist()
    return fields


def replace_with_centers(
    state: ClusterState, typical_rows: list[list[Any]], column_mask: list[bool]
) -> list[list[Any]]:
    """Return `typical_rows`, with the decoded centers of `state` in the used columns of `column_mask`."""
    if not any(column_mask):
        return typical_rows
    return [
        [decoded if is_replaced else typical for typical, decoded, is_replaced in zip(*rows, column_mask, strict=True)]
        for rows in zip(typical_rows, state.decode_points(state.centers), strict=True)
    ]


def _read_weights(options: ColumnOptions, name: str) -> Array:
    cells = options.frame[name]
    if infer_kind(cells, is_requested=True) != "number":
        raise ValueError(f"row_weights (--row-weights) needs a column of numbers, which {name!r} is not.")
    _, weights = options.read_column(name, "number", is_automatic=False)
    with label_cell_errors(name):
        raise_first_invalid(
            cells, pl.Series(~(weights >= 0)), "is not valid as a weight: expected a number of at least 0."
        )
    if not weights.any():
        raise ValueError(f"Every row has the weight 0 in {name!r}.")
    return weights


def _collect_shares(columns: list[Column], profiles: list[dict[str, Any]]) -> dict[str, dict[str, list[float]]]:
    """Return, by column and level, the level's share of each cluster."""
    return {
        column.name: {level: [profile["shares"][index][level] for profile in profiles] for level in levels}
        for index, column in enumerate(columns)
        if (levels := profiles[0]["shares"][index])
    }
