"""Passing records and user text to Altair and Vega."""

import re
from typing import Any, Self

import altair as alt

from nearkin.patterns import CONTROL_CHARACTER_PATTERN
from nearkin.report.plot_data import PlotData, Records

VEGA_LITE_VERSION = "_".join(alt.SCHEMA_VERSION.split(".")[:2])  # in vl-convert's format, such as "v6_1"

_CONTROL_CHARACTER = re.compile(CONTROL_CHARACTER_PATTERN)
_OBJECT_PROPERTY_NAME = re.compile(
    r"constructor|toString|toLocaleString|valueOf|hasOwnProperty|isPrototypeOf|propertyIs\w+|__\w+__"
)


class _SharedRecords(list[Any]):
    """A list that `deepcopy` does not copy. Altair deep-copies a chart in each of its methods."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def create_base_chart(records: Records, **properties: Any) -> Any:
    """Return an Altair chart of `records`, without a mark."""
    return alt.Chart(alt.InlineData(values=_SharedRecords(records)), **properties)


def build_spec(chart: Any) -> dict[str, Any]:
    """Return the Vega-Lite specification of `chart`, without validating its records."""
    return chart.to_dict(validate=False)


def sanitize_plot_data(plot_data: PlotData) -> PlotData:
    """Return a copy of `plot_data` whose strings are safe for SVG and Vega."""
    return PlotData(**_sanitize_value(vars(plot_data)))


def _sanitize_value(value: Any) -> Any:
    if isinstance(value, str):
        return _sanitize_text(value)
    if isinstance(value, dict):
        return {key: _sanitize_value(item) for key, item in value.items()}
    # Lists of integer labels are long and hold no text.
    if isinstance(value, list) and value and not isinstance(value[0], int):
        return [_sanitize_value(item) for item in value]
    return value


def _sanitize_text(text: str) -> str:
    if _OBJECT_PROPERTY_NAME.fullmatch(text):
        # Vega looks labels up in JavaScript objects, where "constructor" finds an inherited property.
        return text + "\N{ZERO WIDTH SPACE}"
    # SVG cannot hold control characters.
    return _CONTROL_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)
