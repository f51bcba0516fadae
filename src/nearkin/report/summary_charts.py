"""Charts of a model's summary: sizes, profiles, scores, weights and prediction errors."""

from typing import Any

import altair as alt

from nearkin.report.plot_data import OUTLIER_LABEL, PlotData, Records
from nearkin.report.style import (
    CHART_SIZE,
    FOREGROUND_COLOR,
    GRID_COLOR,
    HIGHLIGHT_COLOR,
    NEUTRAL_COLOR,
    PRIMARY_COLOR,
    SHADING_COLOR,
    build_group_channels,
)
from nearkin.report.vega import create_base_chart

_MAX_BARS = 60
_MAX_THICK_BARS = 20
_BAR_CHART_WIDTH = CHART_SIZE - 60  # leaves space for the labels

_PROFILE_WIDTH = 560
_MIN_PROFILE_CELL_WIDTH = 13
_MAX_PROFILE_CELL_WIDTH = 66
_PROFILE_CELL_PADDING = 4
_MAX_ANNOTATED_PROFILES = 12
_MIN_SMALL_FONT_PROFILES = 30
_MAX_CONTRAST = 2.5  # the color scale saturates here

_MIN_CONFUSION_CELL_SIZE = 16
_MAX_CONFUSION_CELL_SIZE = 48

_TOTAL_CURVE_HEIGHT = 220
_MIN_CURVE_HEIGHT = 90
_MAX_LARGE_PAIR_MARKS = 500


def draw_cluster_sizes(plot_data: PlotData) -> Any:
    """Draw a bar for each cluster's row count."""
    records = plot_data.sizes
    if len(records) > _MAX_BARS:
        records = [*records[: _MAX_BARS - 1], records[-1]]  # the last record counts the outliers, if there are any
    base = _create_bar_base(records, "group", "rows", "Rows")
    color = build_group_channels(plot_data, [OUTLIER_LABEL])["color"]
    color["legend"] = None
    return base.mark_bar().encode(color=color) + _draw_bar_labels(base, "rows", ",")


def draw_column_weights(plot_data: PlotData) -> Any:
    """Draw a bar for each column's weight in the distance."""
    base = _create_bar_base(plot_data.weights, "column", "weight", "Weight")
    return base.mark_bar(color=PRIMARY_COLOR) + _draw_bar_labels(base, "weight", ".2~r")


def draw_cluster_profiles(plot_data: PlotData) -> Any:
    """Draw a heat map of contrasts by cluster and column, with the typical values if they fit."""
    cluster_count = len({record["group"] for record in plot_data.profile})
    cell_width = max(_MIN_PROFILE_CELL_WIDTH, min(_MAX_PROFILE_CELL_WIDTH, _PROFILE_WIDTH // cluster_count))
    font_size = 11 if cluster_count < _MIN_SMALL_FONT_PROFILES else 8
    cluster_axis = alt.Axis(orient="top", labelAngle=0, labelFontSize=font_size)
    base = create_base_chart(plot_data.profile, width=alt.Step(cell_width), height=alt.Step(24)).encode(
        x=alt.X("group:N", sort=None, title="Cluster", axis=cluster_axis),
        y=alt.Y("column:N", sort=None, title=None),
        tooltip="tip:N",
    )
    diverging_scale = alt.Scale(
        domain=[-_MAX_CONTRAST, 0, _MAX_CONTRAST],
        range=["#4393c3", "#ffffff", "#e08214"],
        clamp=True,
        interpolate="lab",
    )
    legend = alt.Legend(title="Deviations from all rows", gradientLength=140)
    cells = base.mark_rect(stroke=GRID_COLOR).encode(
        color=alt.Color("contrast:Q", scale=diverging_scale, legend=legend)
    )
    if cluster_count > _MAX_ANNOTATED_PROFILES:
        return cells
    labels = base.mark_text(fontSize=10, limit=cell_width - _PROFILE_CELL_PADDING, color=FOREGROUND_COLOR)
    return cells + labels.encode(text="typical:N")


def draw_k_scores(plot_data: PlotData) -> Any:
    """Draw each score against k, with a dashed line at the selected k."""
    first_curve = next(iter(plot_data.k_scores.values()))
    k_scale = alt.Scale(domain=[first_curve[0]["k"], first_curve[-1]["k"]], nice=False)
    height = max(_MIN_CURVE_HEIGHT, _TOTAL_CURVE_HEIGHT // len(plot_data.k_scores))
    charts = []
    for title, records in plot_data.k_scores.items():
        base = create_base_chart(records, width=CHART_SIZE, height=height).encode(
            x=alt.X("k:Q", axis=alt.Axis(format="d", tickMinStep=1, tickCount=8), scale=k_scale),
            y=alt.Y("score:Q", title=title, axis=alt.Axis(tickCount=4), scale=alt.Scale(zero=False)),
            tooltip=["k:Q", alt.Tooltip("score:Q", format=".4~r")],
        )
        curve = base.mark_line(color=PRIMARY_COLOR, point={"color": PRIMARY_COLOR, "size": 18})
        rule = create_base_chart([{"k": plot_data.k}]).mark_rule(color=HIGHLIGHT_COLOR, strokeDash=[4, 3])
        charts.append(curve + rule.encode(x="k:Q"))
    return alt.vconcat(*charts, spacing=8)


def draw_confusion_matrix(plot_data: PlotData) -> Any:
    """Draw a heat map of row counts by actual and predicted class."""
    class_count = len(plot_data.group_names)
    cell_size = max(_MIN_CONFUSION_CELL_SIZE, min(_MAX_CONFUSION_CELL_SIZE, CHART_SIZE // class_count))
    base = create_base_chart(plot_data.confusion, width=alt.Step(cell_size), height=alt.Step(cell_size)).encode(
        x=alt.X("predicted:N", sort=None, title="Predicted", axis=alt.Axis(labelAngle=-40)),
        y=alt.Y("actual:N", sort=None, title="Actual"),
    )
    max_row_count = max(record["rows"] for record in plot_data.confusion)
    scale = alt.Scale(range=["#ffffff", SHADING_COLOR], domain=[0, max_row_count], type="sqrt", interpolate="lab")
    cells = base.mark_rect(stroke=GRID_COLOR).encode(color=alt.Color("rows:Q", scale=scale, legend=None))
    font_size = min(12, cell_size // 2 + 1)
    labels = base.transform_filter("datum.rows > 0").mark_text(fontSize=font_size, color=FOREGROUND_COLOR)
    return cells + labels.encode(text="rows:Q")


def draw_prediction_pairs(plot_data: PlotData) -> Any:
    """Draw predicted against actual values, over the identity line."""
    scale = alt.Scale(zero=False, nice=False, padding=10)
    axis = alt.Axis(tickCount=5)
    channels = {
        "x": alt.X("actual:Q", title="Actual", scale=scale, axis=axis),
        "y": alt.Y("predicted:Q", title="Predicted", scale=scale, axis=axis),
    }
    point_area = 50 if len(plot_data.pairs) <= _MAX_LARGE_PAIR_MARKS else 20
    base = create_base_chart(plot_data.pairs, width=CHART_SIZE, height=CHART_SIZE)
    points = base.mark_point(filled=True, color=PRIMARY_COLOR, opacity=0.5, size=point_area)

    values = [pair[key] for pair in plot_data.pairs for key in ("actual", "predicted")]
    endpoints = [{"actual": value, "predicted": value} for value in (min(values), max(values))]
    identity_line = create_base_chart(endpoints).mark_line(color=NEUTRAL_COLOR)
    return identity_line.encode(**channels) + points.encode(tooltip=["actual:Q", "predicted:Q"], **channels)


def _create_bar_base(records: Records, name_field: str, value_field: str, axis_title: str) -> Any:
    """Return the encodings of a horizontal bar chart, without a mark."""
    bar_height = 20 if len(records) <= _MAX_THICK_BARS else 12
    return create_base_chart(records, width=_BAR_CHART_WIDTH, height=alt.Step(bar_height)).encode(
        y=alt.Y(f"{name_field}:N", sort=None, title=None),
        x=alt.X(f"{value_field}:Q", title=axis_title, axis=alt.Axis(tickCount=4)),
    )


def _draw_bar_labels(base: Any, value_field: str, number_format: str) -> Any:
    text = alt.Text(f"{value_field}:Q", format=number_format)
    return base.mark_text(align="left", dx=3, fontSize=10).encode(text=text)
