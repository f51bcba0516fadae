"""Why a row is in its cluster, or is an outlier."""

from typing import Any

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.models.state.clusters import ClusterState, create_point_dataset
from nearkin.models.summaries import ClusterSummary
from nearkin.sections import format_value
from nearkin.table.columns import Column
from nearkin.table.encoder import ColumnValues

_MAX_NAMED_COLUMNS = 2
_MIN_NAMED_FRACTION = 0.1  # of the leading column's contribution
_BLOCK_CELLS = 2**20  # bounds the size of temporary arrays


def explain_assignments(state: ClusterState, summary: ClusterSummary, values: ColumnValues) -> list[pl.Series]:
    """Return the columns of `ClusterModel.explain`."""
    row_count = len(values[0])
    if not row_count:
        raise ValueError("The table has no rows to explain.")
    state.encoder.check_encodable(values)
    block_size = 1 + _BLOCK_CELLS // sum(state.centers.shape)
    blocks = [
        _explain_block(state, summary, [array[start : start + block_size] for array in values])
        for start in range(0, row_count, block_size)
    ]
    return [
        pl.Series("row", np.arange(row_count)),
        *(pl.concat(parts, rechunk=False) for parts in zip(*blocks, strict=True)),
    ]


def _explain_block(state: ClusterState, summary: ClusterSummary, values: ColumnValues) -> list[pl.Series]:
    dataset = create_point_dataset(state.encoder, state.encode_rows(values), has_many_passes=False)
    geometry = dataset.geometry
    labels, losses = state.assign_rows(dataset)
    distances = compute_center_distances(geometry, dataset.data, state.centers)
    rows = np.arange(len(labels))
    is_member = labels >= 0
    own_labels = np.where(is_member, labels, distances.argmin(axis=1))
    distances[rows[is_member], labels[is_member]] = np.inf
    next_labels = distances.argmin(axis=1)  # for an outlier, the nearest cluster
    next_distances = distances[rows, next_labels]
    has_no_next = pl.Series(np.isinf(next_distances))

    # A member is explained by how much nearer it is to its center than to the next; an outlier by its distance.
    points = geometry.normalize_centers(dataset.data)
    terms = np.square(points - state.centers[next_labels])
    terms[is_member] -= np.square(points - state.centers[own_labels])[is_member]
    contributions = np.ones((len(labels), 2))
    if state.encoder.metric != "haversine":
        contributions = np.add.reduceat(terms, state.encoder.feature_offsets[:-1], axis=1)
    for index, (column, array) in enumerate(zip(state.encoder.used_columns, values, strict=True)):
        if state.encoder.scalings[index].fill_value is None:  # an imputed value follows from the cluster
            contributions[column.find_missing(array), index] = 0
    top_columns = np.argsort(-contributions, axis=1, kind="stable")[:, :_MAX_NAMED_COLUMNS]
    reasons = [
        _describe_row(
            state,
            summary,
            values,
            row,
            int(labels[row]),
            int(next_labels[row]),
            _select_columns(contributions[row], columns),
        )
        for row, columns in enumerate(top_columns)
    ]
    return [
        pl.Series("cluster", labels, pl.Int64),
        pl.Series("distance", state.convert_distances(geometry.losses_to_distances(losses))),
        pl.Series("next_cluster", next_labels, pl.Int64).set(has_no_next, None),
        pl.Series("next_distance", state.convert_distances(next_distances)).set(has_no_next, None),
        pl.Series("reason", reasons, pl.String),
    ]


def _select_columns(contributions: Array, top_columns: Array) -> list[int]:
    min_contribution = max(_MIN_NAMED_FRACTION * contributions[top_columns[0]], 0)
    return [int(index) for index in top_columns if contributions[index] > min_contribution]


def _describe_row(
    state: ClusterState,
    summary: ClusterSummary,
    values: ColumnValues,
    row: int,
    label: int,
    next_label: int,
    column_indices: list[int],
) -> str:
    if label == next_label:
        return "there is only one cluster"
    if state.shape_model is not None:
        return f"its nearest fitted row is in cluster {label}"
    labels = [item for item in (label, next_label) if item >= 0]
    clauses = [
        _describe_value(state.encoder.used_columns[index], index, values[index][row], summary, labels)
        for index in column_indices
    ]
    if label < 0:
        return f"too far from cluster {next_label} in {' and '.join(clauses)}"
    return (
        f"nearer than cluster {next_label} in {' and '.join(clauses)}"
        if clauses
        else f"as near as cluster {next_label}"
    )


def _describe_value(column: Column, index: int, value: Any, summary: ClusterSummary, labels: list[int]) -> str:
    """Compare the `value` of used column `index` with the clusters `labels`."""
    if column.is_multivalued:
        return column.name
    cell = column.format_value(value)
    if cell is None:
        return f"{column.name} (missing or unseen)"
    if shares := summary.level_shares.get(column.name, {}).get(cell):
        return f"{column.name} = {cell} (share: {' against '.join(f'{shares[label]:.0%}' for label in labels)})"
    typical_values = " against ".join(format_value(summary.centers[label][index]) for label in labels)
    return f"{column.name} = {format_value(cell)} (typical: {typical_values})"
