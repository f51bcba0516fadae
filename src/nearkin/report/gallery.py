"""Selecting a model's charts by name, and saving a chart as an image."""

import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import altair as alt

from nearkin.atomic import open_atomic
from nearkin.report import scatter_charts, summary_charts
from nearkin.report.plot_data import PICTURE_SUFFIXES, PlotData
from nearkin.report.style import apply_theme
from nearkin.report.vega import VEGA_LITE_VERSION, build_spec, sanitize_plot_data

# Characters that fit above one chart; empirical.
_MAX_TITLE_LENGTH = 60
_MAX_CAPTION_LINE_LENGTH = 62

_MAIN_CHART_NAMES: tuple[str, ...] = ("before", "after", "rows", "fit")
_PNG_SCALE = 2  # for high-density displays


class ChartDefinition(NamedTuple):
    """A chart that has not been drawn yet."""

    draw_function: Callable[[PlotData], Any]
    title: str
    caption: str = ""

    def draw_chart(self, plot_data: PlotData) -> Any:
        # In debug mode, Altair validates every record in each of its methods.
        with alt.utils.schemapi.debug_mode(False):
            return self.draw_function(plot_data)


def list_charts(plot_data: PlotData) -> dict[str, ChartDefinition]:
    """Return the charts that `plot_data` has records for, by their public names and in the report's order."""
    charts = _list_scatter_plots(plot_data)
    if plot_data.sizes:
        charts["sizes"] = ChartDefinition(summary_charts.draw_cluster_sizes, "Sizes")
    if plot_data.profile:
        caption = "Each cluster's mean or commonest value; the stronger the color, the more unusual."
        charts["profile"] = ChartDefinition(summary_charts.draw_cluster_profiles, "Profile", caption)
    if plot_data.confusion:
        caption = "Rows on the diagonal were predicted rightly."
        charts["confusion"] = ChartDefinition(summary_charts.draw_confusion_matrix, "Confusion matrix", caption)
    if plot_data.pairs:
        caption = "Rows on the line were predicted exactly."
        charts["fit"] = ChartDefinition(summary_charts.draw_prediction_pairs, "Predicted against actual", caption)
    if plot_data.k_scores:
        caption = f"The dashed line marks k = {plot_data.k}."
        charts["k"] = ChartDefinition(summary_charts.draw_k_scores, "The choice of k", caption)
    if plot_data.weights:
        caption = "How much a standard step in each column counts."
        charts["weights"] = ChartDefinition(summary_charts.draw_column_weights, "Column weights", caption)
    if plot_data.epochs:
        caption = _format_trace_caption(plot_data)
        charts["steps"] = ChartDefinition(scatter_charts.draw_lloyd_trace, "Step by step", caption)
    return charts


def _list_scatter_plots(plot_data: PlotData) -> dict[str, ChartDefinition]:
    """Return the scatter plots of a clustering, a predictor or a neighbor index."""
    notes = " ".join(plot_data.notes)
    if plot_data.sizes:
        caption = "Numbered circles are the centers." if plot_data.centers else ""
        return {
            "before": ChartDefinition(scatter_charts.draw_unlabeled_points, "Before", notes),
            "after": ChartDefinition(scatter_charts.draw_clusters, "After", caption),
        }
    if plot_data.legend_title:
        if plot_data.regions:
            notes = f"The background shows what would be predicted there. {notes}"
        return {"rows": ChartDefinition(scatter_charts.draw_targets, f"Rows by {plot_data.legend_title}", notes)}
    return {"rows": ChartDefinition(scatter_charts.draw_unlabeled_points, "The rows", notes)}


def _format_trace_caption(plot_data: PlotData) -> str:
    traced_count = len(plot_data.traced_points)
    qualifier = f" on {traced_count:,} of the rows" if traced_count < len(plot_data.points) else ""
    return (
        f"Plain k-means{qualifier}, from random rows: rows join the nearest center, "
        "then centers move to their rows' mean. The full search may end elsewhere."
    )


def create_chart(plot_data: PlotData, name: str | None = None) -> Any:
    """Return the Altair chart `name` or, if that is None, the model's main charts side by side."""
    plot_data = sanitize_plot_data(plot_data)
    definitions = list_charts(plot_data)
    if name is None:
        names = [main_name for main_name in _MAIN_CHART_NAMES if main_name in definitions]
    elif name in definitions:
        names = [name]
    else:
        raise ValueError(f"This model has no chart {name!r}. It has: {', '.join(definitions)}.")

    charts = [_draw_titled_chart(definitions[chart_name], plot_data) for chart_name in names]
    if len(charts) == 1:
        return apply_theme(charts[0])
    combined_chart = alt.hconcat(*charts).resolve_scale(color="independent", shape="independent")
    return apply_theme(combined_chart.resolve_legend(color="independent"))


def _draw_titled_chart(definition: ChartDefinition, plot_data: PlotData) -> Any:
    caption_lines = textwrap.wrap(definition.caption, _MAX_CAPTION_LINE_LENGTH)
    title = alt.Title(definition.title[:_MAX_TITLE_LENGTH], subtitle=caption_lines or "")
    return definition.draw_chart(plot_data).properties(title=title)


def save_picture(chart: Any, path: str | os.PathLike[str]) -> None:
    """Write `chart` to `path` as PNG, SVG or PDF, according to its suffix."""
    import vl_convert  # a large library, which creating a chart does not need

    suffix = Path(path).suffix.lower()
    if suffix not in PICTURE_SUFFIXES:
        raise ValueError(f"Cannot draw into {path}: the name must end in one of {', '.join(PICTURE_SUFFIXES)}.")
    spec = build_spec(chart)
    options: dict[str, Any] = {"allowed_base_urls": [], "vl_version": VEGA_LITE_VERSION}  # no network access
    if suffix == ".png":
        content = vl_convert.vegalite_to_png(spec, scale=_PNG_SCALE, **options)
    elif suffix == ".svg":
        content = vl_convert.vegalite_to_svg(spec, **options).encode()
    else:
        content = vl_convert.vegalite_to_pdf(spec, **options)
    with open_atomic(path) as file:
        file.write(content)
