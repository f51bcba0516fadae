"""Scatter plots of the projected rows."""

from typing import Any

import altair as alt

from nearkin.report.plot_data import OUTLIER_LABEL, TIE_LABEL, PlotData, Records
from nearkin.report.style import (
    CHART_SIZE,
    FOREGROUND_COLOR,
    HIGHLIGHT_COLOR,
    NEUTRAL_COLOR,
    PRIMARY_COLOR,
    build_group_channels,
)
from nearkin.report.vega import create_base_chart

_MAX_SMALL_CHART_GROUPS = 15
_MAX_LARGE_CENTER_MARKS = 20
_MAX_NUMBERED_CENTERS = 150
_MIN_SI_PREFIX_VALUE = 1e4  # from here, the legend shows "10k"

# Areas of point marks, in square pixels.
_TOTAL_POINT_AREA = 9000
_MIN_POINT_AREA = 12
_MAX_POINT_AREA = 70


def draw_unlabeled_points(plot_data: PlotData) -> Any:
    """Draw the rows in one color."""
    return _draw_points(plot_data, plot_data.points, color=NEUTRAL_COLOR).encode(tooltip="tip:N")


def draw_clusters(plot_data: PlotData) -> Any:
    """Draw the rows by cluster, and the centers if there are any."""
    has_outliers = any(point["group"] == OUTLIER_LABEL for point in plot_data.points)
    channels = build_group_channels(plot_data, [OUTLIER_LABEL] if has_outliers else [])
    layers = [_draw_points(plot_data, plot_data.points).encode(tooltip="tip:N", **channels)]
    if plot_data.centers:
        layers += _draw_centers(plot_data, create_base_chart(plot_data.centers))
    return alt.layer(*layers)


def draw_targets(plot_data: PlotData) -> Any:
    """Draw the rows by class or target value, over the decision regions if there are any."""
    channels = _build_target_channels(plot_data)
    if not plot_data.regions:
        return _draw_points(plot_data, plot_data.points).encode(tooltip="tip:N", **channels)

    points = _draw_points(plot_data, plot_data.points, stroke="white", strokeWidth=0.6, opacity=1)
    color = channels["color"]
    regions = create_base_chart(plot_data.regions).encode(x2="x2:Q", y2="y2:Q", color=color, **_build_axes(plot_data))
    # Translucent rectangles would show their edges, so they are opaque, below one translucent overlay.
    opaque_regions = regions.mark_rect(strokeWidth=0.8).encode(stroke=alt.Stroke(**color.to_dict()))
    overlay = create_base_chart([{}]).mark_rect(color="white", opacity=0.68, stroke="white", strokeWidth=1)
    return alt.layer(opaque_regions, overlay, points.encode(tooltip="tip:N", **channels))


def draw_lloyd_trace(plot_data: PlotData) -> Any:
    """Draw the labels, centers and inertia of Lloyd's algorithm, at the epoch that a slider selects."""
    slider = alt.binding_range(min=1, max=len(plot_data.epochs), step=1, name="Epoch ")
    epoch_parameter = alt.param(name="epoch", value=1, bind=slider)

    final_centers = plot_data.center_paths[-len(plot_data.group_names) :]
    channels = build_group_channels(plot_data, centers=final_centers)
    for channel in channels.values():
        channel["legend"] = None
    points = (
        _draw_points(plot_data, plot_data.traced_points)
        .transform_calculate(group="'' + datum.groups[epoch - 1]")  # the scales' domain holds strings
        .encode(**channels)
    )

    all_centers = create_base_chart(plot_data.center_paths)
    paths = (
        all_centers.transform_filter("datum.epoch <= epoch")
        .mark_line(color=FOREGROUND_COLOR, strokeWidth=1.2, point={"color": FOREGROUND_COLOR, "size": 12})
        .encode(detail="group:N", order="epoch:Q", **_build_axes(plot_data))
    )
    current_centers = _draw_centers(plot_data, all_centers.transform_filter("datum.epoch == epoch"))
    scatter_plot = alt.layer(points, paths, *current_centers)
    return alt.vconcat(scatter_plot, _draw_inertia_curve(plot_data.epochs)).add_params(epoch_parameter)


def _draw_inertia_curve(epochs: Records) -> Any:
    """Draw the inertia by epoch, with a mark at the `epoch` parameter."""
    epoch_axis = alt.Axis(format="d", tickMinStep=1)
    base = create_base_chart(epochs, width=CHART_SIZE, height=90).encode(
        x=alt.X("epoch:Q", title="Epoch", axis=epoch_axis, scale=alt.Scale(zero=False, nice=False)),
        y=alt.Y("error:Q", title="Error", axis=alt.Axis(tickCount=3), scale=alt.Scale(zero=False)),
    )
    current_epoch = base.transform_filter("datum.epoch == epoch")
    marker = current_epoch.mark_point(size=90, filled=True, color=HIGHLIGHT_COLOR, opacity=1)
    return base.mark_line(color=PRIMARY_COLOR) + marker


def _build_axes(plot_data: PlotData) -> dict[str, Any]:
    """Return the x and y channels.

    Column names appear only as titles: in a field name, Vega-Lite would parse their dots and brackets.
    """
    scale = alt.Scale(zero=False, nice=False, padding=0 if plot_data.regions else 14)
    x_axis = alt.Axis(title=plot_data.x_title, tickCount=6)
    y_axis = alt.Axis(title=plot_data.y_title, tickCount=6) if plot_data.y_title else None
    return {"x": alt.X("x:Q", scale=scale, axis=x_axis), "y": alt.Y("y:Q", scale=scale, axis=y_axis)}


def _build_target_channels(plot_data: PlotData) -> dict[str, Any]:
    """Return color and shape channels for classes, or a continuous color channel for values."""
    if plot_data.group_names:
        has_ties = any(region.get("group") == TIE_LABEL for region in plot_data.regions)
        return build_group_channels(plot_data, [TIE_LABEL] if has_ties else [])
    max_magnitude = max(abs(point["value"]) for point in plot_data.points)
    number_format = "~s" if max_magnitude >= _MIN_SI_PREFIX_VALUE else alt.Undefined
    legend = alt.Legend(title=plot_data.legend_title, tickCount=4, format=number_format)
    return {"color": alt.Color("value:Q", scale=alt.Scale(scheme="viridis"), legend=legend)}


def _draw_points(plot_data: PlotData, records: Records, **mark_options: Any) -> Any:
    """Draw `records` as points, whose area falls as their count grows."""
    width = CHART_SIZE if len(plot_data.group_names) <= _MAX_SMALL_CHART_GROUPS else 2 * CHART_SIZE
    height = width if plot_data.y_title else CHART_SIZE // 3
    point_area = max(_MIN_POINT_AREA, _TOTAL_POINT_AREA / len(records)) * width / CHART_SIZE
    mark_options = {"filled": True, "size": min(_MAX_POINT_AREA, point_area), "opacity": 0.8} | mark_options
    base = create_base_chart(records, width=width, height=height)
    return base.mark_point(**mark_options).encode(**_build_axes(plot_data))


def _draw_centers(plot_data: PlotData, base: Any) -> list[Any]:
    """Return the layers that mark the centers in `base`: numbered circles, or dots if there are too many."""
    base = base.encode(**_build_axes(plot_data))
    cluster_count = len(plot_data.group_names)
    if cluster_count > _MAX_NUMBERED_CENTERS:
        return [base.mark_point(size=8, filled=True, color=FOREGROUND_COLOR)]
    has_large_marks = cluster_count <= _MAX_LARGE_CENTER_MARKS
    circle_area = 300 if has_large_marks else 190
    font_size = 11 if has_large_marks else 9
    circles = base.mark_point(size=circle_area, fill="white", stroke=FOREGROUND_COLOR, strokeWidth=1.2, opacity=0.9)
    numbers = base.mark_text(fontSize=font_size, fontWeight="bold", color=FOREGROUND_COLOR).encode(text="group:N")
    return [circles, numbers]
