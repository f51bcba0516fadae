"""The text and the plot data of a nearest-neighbor search."""

import numpy as np

from nearkin.engine.kmeans.matrices import take_dense_rows
from nearkin.models.presentation.base import Plot, PlotSource, Presenter
from nearkin.models.state.neighbors import NeighborsState
from nearkin.models.summaries import NeighborsSummary
from nearkin.sections import Section, format_count
lazy from nearkin.models.presentation.plotting import build_tooltips, fit_table_projection
lazy from nearkin.report.projection import build_plot_data, sample_plot_rows


class NeighborsPresenter(Presenter[NeighborsState, NeighborsSummary]):
    results_title = "Neighbors"

    def format_subject(self, summary: NeighborsSummary) -> str:
        return "Similar rows"

    def build_result_sections(self, state: NeighborsState, summary: NeighborsSummary) -> list[Section]:
        return [Section("", [f"Finds the {summary.k} nearest among {format_count(summary.row_count, 'row')}."])]

    def build_plot(self, state: NeighborsState, summary: NeighborsSummary, source: PlotSource) -> Plot:
        row_count = len(state.index)
        sample_indices = sample_plot_rows(np.zeros(row_count, int))
        points = take_dense_rows(state.index.data, sample_indices)
        tooltips = build_tooltips(state.encoder, state.frame, sample_indices)
        return Plot(build_plot_data(fit_table_projection(state.encoder, points), points, row_count, tooltips))
