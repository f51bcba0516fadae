"""The text and the plot data of a clustering."""

from typing import Any

import numpy as np
import polars as pl

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.matrices import take_dense_rows
from nearkin.engine.kmeans.select_k.elbow import describe_unreliable_k
from nearkin.models.presentation.base import Plot, PlotSource, Presenter
from nearkin.models.state.clusters import ClusterState
from nearkin.models.summaries import Center, ClusterSummary, TraceEpoch
from nearkin.persistence.conversion import convert_to_builtins
from nearkin.sections import Section, format_count, format_value
from nearkin.table.columns import IGNORED_KIND, Column
from nearkin.table.durations import format_duration
from nearkin.table.encoder import Encoder
from nearkin.table.frames import as_frame
lazy from nearkin.models.presentation.plotting import build_tooltips, fit_table_projection
lazy from nearkin.report.cluster_data import build_cluster_plot_data
lazy from nearkin.report.projection import Projection, sample_plot_rows

_MAX_SHOWN_ITEMS = 60  # clusters, and also columns
_TYPICAL_ROWS_PER_CLUSTER = 3
_MAX_TYPICAL_ROWS = 60
_MAX_TYPICAL_COLUMNS = 30


class ClusterPresenter(Presenter[ClusterState, ClusterSummary]):
    def format_subject(self, summary: ClusterSummary) -> str:
        return "Clusters"

    def build_result_sections(self, state: ClusterState, summary: ClusterSummary) -> list[Section]:
        center_notes = []
        if max(summary.k, len(summary.column_names)) > _MAX_SHOWN_ITEMS:
            center_notes.append(f"The first {_MAX_SHOWN_ITEMS} clusters and columns are shown.")
        centers = [_format_durations(state.encoder.used_columns, center) for center in summary.centers]
        center_table = _build_center_table(summary.column_names, centers, summary.cluster_sizes)
        if summary.weighted_sizes is not None:
            center_notes.append(f"Rows count by their weight in {summary.weight_name}.")
            for row, weight in zip(center_table, ["weight", *summary.weighted_sizes], strict=False):
                row.insert(2, weight)
        sections = [
            Section("", _describe_fit(summary, state.encoder.metric)),
            Section("Centers", center_notes, center_table),
        ]
        if summary.k > 1:
            trait_lines = [
                f"{format_value(label)}: {', '.join(traits) or 'near the average in every column'}"
                for label, traits in enumerate(summary.cluster_traits[:_MAX_SHOWN_ITEMS])
            ]
            sections.append(Section("What sets each cluster apart", trait_lines))
        return [*sections, *_build_described_sections(summary), *_build_share_sections(summary)]

    def build_plot(self, state: ClusterState, summary: ClusterSummary, source: PlotSource) -> Plot:
        frame = None if source.table is None else as_frame(source.table)
        if frame is None or not frame.height:
            raise ValueError("A saved cluster model keeps no rows to draw. Pass a table: model.plot(table=...).")
        dataset = state.build_dataset(state.encoder.read_columns(frame, **source.conventions))
        labels, losses = state.assign_rows(dataset)
        sample_indices = sample_plot_rows(labels)
        sample = create_dataset(take_dense_rows(dataset.data, sample_indices), None, dataset.geometry)
        plot_data = build_cluster_plot_data(
            _fit_cluster_projection(state, sample.data),
            sample,
            labels[sample_indices],
            build_tooltips(state.encoder, frame, sample_indices),
            state.centers,
            convert_to_builtins(summary),
        )
        shown_columns = _select_shown_columns(state.encoder, frame)
        return Plot(plot_data, [_build_typical_rows_section(shown_columns, labels, losses, summary.k)])


def build_trace_sections(summary: ClusterSummary, epochs: list[TraceEpoch]) -> list[Section]:
    """Return a table of centers for each of `epochs`."""
    sections = [
        Section(
            f"Epoch {number}: inertia {epoch.inertia:.8g}, {format_count(epoch.reassigned_count, 'row')} moved",
            (),
            _build_center_table(summary.column_names, epoch.centers, epoch.cluster_sizes),
        )
        for number, epoch in enumerate(epochs, 1)
    ]
    if summary.search != "none":
        note = "That was plain k-means. The result below comes from the full search; --search none turns it off."
        sections.append(Section("", [note]))
    return sections


def _build_described_sections(summary: ClusterSummary) -> list[Section]:
    if not summary.described_values:
        return []
    typical_rows = [list(row) for row in zip(*summary.described_values.values(), strict=True)]
    table = _build_center_table(list(summary.described_values), typical_rows, summary.cluster_sizes)
    traits_by_label = enumerate((summary.described_traits or [])[:_MAX_SHOWN_ITEMS])
    lines = [f"{label}: {', '.join(traits)}" for label, traits in traits_by_label if traits]
    return [Section("Columns that were not clustered on", lines, table)]


def _build_share_sections(summary: ClusterSummary) -> list[Section]:
    rows: list[list[Any]] = [
        [f"{name} = {level}", *(round(100 * share) for share in shares[:_MAX_SHOWN_ITEMS])]
        for name, shares_by_level in summary.level_shares.items()
        for level, shares in shares_by_level.items()
    ]
    if not rows or summary.k == 1:
        return []
    notes = [f"The first {_MAX_SHOWN_ITEMS} of {len(rows):,} are shown."] if len(rows) > _MAX_SHOWN_ITEMS else []
    header = ["cluster", *map(str, range(min(summary.k, _MAX_SHOWN_ITEMS)))]
    return [Section("Categories, in percent of each cluster", notes, [header, *rows[:_MAX_SHOWN_ITEMS]])]


def _describe_fit(summary: ClusterSummary, metric: str) -> list[str]:
    overview = f"{format_count(summary.row_count, 'row')} make {format_count(summary.k, 'cluster')}."
    largest_traits = summary.cluster_traits[0]
    if summary.k > 1 and largest_traits:
        size = f"{summary.cluster_sizes[0] / summary.row_count:.0%} of them"
        if summary.weighted_sizes is not None:
            size = f"{summary.weighted_sizes[0] / sum(summary.weighted_sizes):.0%} of their weight"
        overview += f" The largest, {size}, has {', '.join(largest_traits)}."
    lines = [overview, *_describe_choice_of_k(summary)]
    if summary.outlier_count:
        lines.append(f"{format_count(summary.outlier_count, 'row')} far from every center are outliers, in cluster -1.")
    loss_name = "squared errors" if metric == "euclidean" else "cosine distances"
    lines.append(f"The sum of {loss_name} is {summary.inertia:.8g}. It stopped because {summary.stop_reason}.")
    return lines


def _describe_choice_of_k(summary: ClusterSummary) -> list[str]:
    candidates = summary.k_scores
    if not candidates:
        return []
    if message := describe_unreliable_k(summary.k, {candidate.k: candidate.elbow_score for candidate in candidates}):
        return [message]
    if summary.k > 1:
        return [
            f"k = {summary.k} was chosen from {candidates[0].k} to {candidates[-1].k}: "
            "after it, more clusters help much less."
        ]
    scores_by_k = {
        candidate.k: candidate.elbow_score
        for candidate in candidates
        if candidate.k > 1 and candidate.elbow_score is not None
    }
    if not scores_by_k:
        return []
    best_k = max(scores_by_k, key=scores_by_k.__getitem__)
    return [f"They group no more clearly than data without clusters. To split them anyway, set k; {best_k} fits best."]


def _build_center_table(column_names: list[str], centers: list[Center], sizes: list[int]) -> list[list[Any]]:
    rows = [
        [label, size, *center[:_MAX_SHOWN_ITEMS]]
        for label, (size, center) in enumerate(zip(sizes, centers, strict=True))
    ]
    return [["cluster", "size", *column_names[:_MAX_SHOWN_ITEMS]], *rows[:_MAX_SHOWN_ITEMS]]


def _fit_cluster_projection(state: ClusterState, points: Array) -> Projection:
    if state.encoder.metric != "haversine":
        return fit_table_projection(state.encoder, points)

    def convert_to_longitude_latitude(unit_vectors: Array) -> Array:
        return np.array(state.decode_points(unit_vectors))[:, ::-1]

    latitude, longitude = state.encoder.used_columns
    return Projection(longitude.name, latitude.name, convert_to_longitude_latitude)


def _select_shown_columns(encoder: Encoder, frame: pl.DataFrame) -> pl.DataFrame:
    """Keep the fitted columns that are not ignored. Any other column of `frame` may be an ignored one, renamed."""
    fitted_names = {column.name for column in encoder.columns if column.kind != IGNORED_KIND}
    shown_names = fitted_names | {column.name for column in encoder.match_columns(frame.columns)}
    return pl.DataFrame([column for column in frame if column.name in shown_names])


def _format_durations(columns: list[Column], center: Center) -> Center:
    return [
        format_duration(value, column.convention or "") if column.is_duration and isinstance(value, float) else value
        for column, value in zip(columns, center, strict=True)
    ]


def _build_typical_rows_section(frame: pl.DataFrame, labels: Array, losses: Array, cluster_count: int) -> Section:
    """List the rows of `frame` that are nearest to each center."""
    has_few_clusters = cluster_count * _TYPICAL_ROWS_PER_CLUSTER <= _MAX_TYPICAL_ROWS
    rows_per_cluster = _TYPICAL_ROWS_PER_CLUSTER if has_few_clusters else 1
    table: list[list[Any]] = [["cluster", *frame.columns[:_MAX_TYPICAL_COLUMNS]]]
    for label in range(min(cluster_count, _MAX_TYPICAL_ROWS)):
        member_indices = np.flatnonzero(labels == label)
        shown_count = min(rows_per_cluster, len(member_indices))
        if not shown_count:
            continue
        order = np.argpartition(losses[member_indices], range(shown_count))[:shown_count]
        table += [[label, *frame.row(index)[:_MAX_TYPICAL_COLUMNS]] for index in member_indices[order].tolist()]
    return Section("Typical rows", ["The rows nearest to each center."], table)
