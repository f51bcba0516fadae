"""The interface of a presenter, and the section on preprocessing that all models print."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from nearkin.models.state.base import Conventions, ModelState
from nearkin.models.summaries import TableSummary
from nearkin.report.plot_data import PlotData
from nearkin.sections import Section, format_column_list, format_count
from nearkin.table.columns import IGNORED_KIND
from nearkin.table.encoder import Encoder

_COLUMN_KIND_TITLES = {
    "number": "Numbers",
    "date": "Dates",
    "category": "Categories",
    "choices": "Multiple choices, split into options",
    "vector": "Vectors, not scaled by component",
    "text": "Text, compared by character trigrams",
}
_CONVENTION_TITLES = {",": "Decimal commas", "dmy": "Day before month", "mdy": "Month before day"}
_SCALE_DESCRIPTIONS = {
    "auto": "Numbers and dates are measured in standard deviations, except as noted.",
    "standard": "Numbers and dates are measured in standard deviations.",
    "range": "Numbers and dates are measured as fractions of their range.",
    "robust": "Numbers and dates are measured in interquartile ranges.",
    "none": "Numbers are not scaled.",
}
_OVERRIDE_HINT = (
    "To override: plain (--plain) takes a column as it is, and use (--use) keeps one that was left out. See also "
    "categorical, ordinal, missing and scale."
)
_METRIC_TITLES = {"inner_product": "the negated inner product"}
# The metrics that ignore the option `scale`.
_METRIC_DESCRIPTIONS = {
    "haversine": "Distances are kilometers along the Earth's surface.",
    "gower": "Distances are Gower's: the mean, over the columns, of the difference as a fraction of the range.",
    "hamming": "Distances are the fraction of columns that differ.",
    "jaccard": "Distances are Jaccard's.",
}


class PlotSource(NamedTuple):
    table: Any  # the table that the caller asks to draw, else `fitted_table`
    fitted_table: Any  # None for a loaded model
    conventions: Conventions


class Plot(NamedTuple):
    plot_data: PlotData
    extra_sections: Sequence[Section] = ()  # shown on the page, but not in the terminal
    charted_titles: Collection[str] = ()  # of the sections that the page shows as charts instead


class Presenter[State: ModelState, Summary: TableSummary](ABC):
    """Builds the text and the plot data of one kind of model."""

    results_title = "Predictions"  # of the rows that `predict` returns

    @abstractmethod
    def format_subject(self, summary: Summary) -> str:
        """Return the start of the page's title, which continues with " in " and the table's name."""

    @abstractmethod
    def build_result_sections(self, state: State, summary: Summary) -> list[Section]:
        """Describe the results of the fit. The first section has no title."""

    @abstractmethod
    def build_plot(self, state: State, summary: Summary, source: PlotSource) -> Plot: ...

    def build_text_sections(self, state: State, summary: Summary) -> list[Section]:
        return [*self.build_result_sections(state, summary), _build_assumptions_section(state.encoder, summary)]

    def build_page_sections(self, state: State, summary: Summary, plot: Plot) -> list[Section]:
        results = self.build_result_sections(state, summary)
        uncharted = [section for section in results if section.title not in plot.charted_titles]
        assumptions = _build_assumptions_section(state.encoder, _hide_ignored_columns(summary))
        return [*uncharted, *plot.extra_sections, assumptions]


def _hide_ignored_columns(summary: TableSummary) -> TableSummary:
    """Return `summary` with the number of the columns that the user ignores in place of their names."""
    reasons = {name: reason for name, reason in summary.exclusion_reasons.items() if reason != IGNORED_KIND}
    if ignored_count := len(summary.exclusion_reasons) - len(reasons):
        reasons[format_count(ignored_count, "column")] = IGNORED_KIND
    return replace(summary, exclusion_reasons=reasons)


def _build_assumptions_section(encoder: Encoder, summary: TableSummary) -> Section:
    """Describe how the table was read and encoded."""
    lines = list(summary.input_notes)
    for column_kind, title in _COLUMN_KIND_TITLES.items():
        if names := [column.name for column in encoder.used_columns if column.kind == column_kind]:
            lines.append(f"{title}: {format_column_list(names)}.")
    if exclusions := [f"{name} ({reason})" for name, reason in summary.exclusion_reasons.items()]:
        lines.append(f"Left out of the distance: {format_column_list(exclusions)}.")
    if missing_counts := [f"{name} ({count:,})" for name, count in summary.missing_counts.items()]:
        lines.append(f"Missing values: {format_column_list(missing_counts)}. Their rows are kept.")
    for convention, title in _CONVENTION_TITLES.items():
        if names := [column.name for column in encoder.used_columns if column.convention == convention]:
            lines.append(f"{title}: {format_column_list(names)}.")
    if encoder.metric in _METRIC_DESCRIPTIONS:
        lines.append(_METRIC_DESCRIPTIONS[encoder.metric])
    else:
        metric_title = _METRIC_TITLES.get(encoder.metric, encoder.metric)
        lines.append(f"The distance is {metric_title}. {_SCALE_DESCRIPTIONS[encoder.scale]}")
    if encoder.scale == "auto":
        lines.append(_OVERRIDE_HINT)
    return Section("What was assumed", lines)
