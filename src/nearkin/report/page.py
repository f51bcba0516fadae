"""The HTML report: one self-contained page."""

import os
import subprocess
import sys
from collections.abc import Sequence

import jinja2

from nearkin.atomic import open_atomic
from nearkin.child_processes import create_child_environment
from nearkin.report.gallery import list_charts
from nearkin.report.plot_data import PlotData
from nearkin.report.style import apply_theme
from nearkin.report.vega import VEGA_LITE_VERSION, build_spec, sanitize_plot_data
from nearkin.sections import Section, format_value

_BUNDLER_SCRIPT = """
import sys
import vl_convert

sys.stdout.buffer.write(vl_convert.javascript_bundle(vl_version=sys.argv[1]).encode())
"""


def write_page(path: str | os.PathLike[str], title: str, sections: Sequence[Section], plot_data: PlotData) -> None:
    """Write the report to `path`: the lines of `sections[0]`, then the charts, then the other sections."""
    plot_data = sanitize_plot_data(plot_data)
    charts = list_charts(plot_data)

    # Bundling Vega takes as long as drawing the charts and holds the GIL, so a child process does it meanwhile.
    command = [sys.executable, "-P", "-c", _BUNDLER_SCRIPT, VEGA_LITE_VERSION]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=create_child_environment()) as bundler:
        specs = {name: build_spec(apply_theme(chart.draw_chart(plot_data))) for name, chart in charts.items()}
        vega_bundle = bundler.communicate()[0].decode()
    if bundler.returncode:
        raise OSError(f"vl-convert could not bundle the charts' script: exit status {bundler.returncode}.")

    html = _load_template().render(title=title, sections=sections, charts=charts, specs=specs, vega_bundle=vega_bundle)
    with open_atomic(path) as file:
        file.write(html.encode(errors="replace"))


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("nearkin.report", "."), autoescape=True)
    environment.filters["format_value"] = format_value
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")
