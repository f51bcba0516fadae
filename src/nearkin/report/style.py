"""The charts' theme, with colors and shapes that color-blind readers can distinguish.

All sizes in the chart modules are in pixels, and they and the limits on counts are empirical.
"""

from collections.abc import Sequence
from typing import Any

import altair as alt
import numpy as np

from nearkin._typing import Array
from nearkin.report.plot_data import OUTLIER_LABEL, TIE_LABEL, PlotData, Records

# Okabe and Ito's palette, with its yellow darkened and its black replaced, to show on white beside black marks.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#C9BD1F")
PRIMARY_COLOR = COLORS[0]
SHADING_COLOR = COLORS[4]
HIGHLIGHT_COLOR = COLORS[5]
NEUTRAL_COLOR = "#8a8a8a"
FOREGROUND_COLOR = "#1a1a1a"
GRID_COLOR = "#eeeeee"
CHART_SIZE = 330

_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "triangle-left", "triangle-right")
_SPECIAL_SHAPES = {OUTLIER_LABEL: "cross", TIE_LABEL: "square"}
_MAX_LEGEND_GROUPS = 24
_MAX_GREEDY_COLORING_GROUPS = 1000  # its time is quadratic in the group count
_MIN_AXIS_RANGE = 1e-300  # avoids a division by zero


def apply_theme(chart: Any) -> Any:
    """Return the top-level `chart` with the shared configuration."""
    axis = {
        "gridColor": GRID_COLOR,
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleLimit": CHART_SIZE,
        "labelLimit": 130,
    }
    legend = {
        "orient": "bottom",
        "columns": 4,
        "labelLimit": 100,
        "labelFontSize": 11,
        "titleLimit": CHART_SIZE,
        "symbolOpacity": 1,
    }
    title = {"anchor": "start", "fontSize": 13, "subtitleColor": "#555555"}
    view = {"stroke": "#cccccc"}
    return chart.configure(aria=False, background="white", axis=axis, legend=legend, title=title, view=view)


def build_group_channels(
    plot_data: PlotData, special_labels: Sequence[str] = (), centers: Records | None = None
) -> dict[str, Any]:
    """Return the color and shape channels for the groups of `plot_data`.

    `special_labels` adds `OUTLIER_LABEL` or `TIE_LABEL` to the groups. `centers` overrides `plot_data.centers`.
    """
    group_count = len(plot_data.group_names)
    special_labels = [label for label in special_labels if label not in plot_data.group_names]
    domain = [*plot_data.group_names, *special_labels]

    colors = [COLORS[index] for index in _assign_color_indices(group_count, centers or plot_data.centers)]
    shapes = [_SHAPES[index % len(_SHAPES)] for index in range(group_count)]
    for label in special_labels:
        colors.append(FOREGROUND_COLOR)
        shapes.append(_SPECIAL_SHAPES[label])

    legend_entries = domain if group_count <= _MAX_LEGEND_GROUPS else special_labels
    legend = None
    if legend_entries:
        column_count = 8 if plot_data.centers else 3  # cluster numbers are shorter than class names
        legend = alt.Legend(title=plot_data.legend_title, values=legend_entries, columns=column_count)
    return {
        "color": alt.Color("group:N", scale=alt.Scale(domain=domain, range=colors), legend=legend),
        "shape": alt.Shape("group:N", scale=alt.Scale(domain=domain, range=shapes), legend=legend),
    }


def _assign_color_indices(group_count: int, centers: Records) -> Array:
    """Return each group's index into `COLORS`, chosen greedily so that groups of one color have distant centers."""
    color_indices = np.arange(group_count) % len(COLORS)
    if len(centers) != group_count or not len(COLORS) < group_count <= _MAX_GREEDY_COLORING_GROUPS:
        return color_indices
    coordinates = np.array([[center["x"], center["y"]] for center in centers])
    coordinates /= np.maximum(np.ptp(coordinates, axis=0), _MIN_AXIS_RANGE)
    for group_index in range(len(COLORS), group_count):
        distances = np.hypot(*(coordinates[:group_index] - coordinates[group_index]).T)
        assigned_indices = color_indices[:group_index]
        distances_by_color = [distances[assigned_indices == index].min() for index in range(len(COLORS))]
        color_indices[group_index] = np.argmax(distances_by_color)
    return color_indices
