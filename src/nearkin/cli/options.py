"""The click options that several commands share, and the parsers of their values."""

import csv
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from nearkin.atomic import find_descriptor
from nearkin.cli.arguments import STANDARD_STREAM, Candidates
from nearkin.table.options import SCALES, TRAILING_MINUS_MEANINGS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_MAX_HEADER_ROW = 10**6
_MAX_OMITTED_ROWS = 10_000
_STDOUT_DESCRIPTOR = 1


def parse_candidates(text: str) -> Candidates:
    """Parse an integer, "auto", an inclusive range such as 2..12, or a list such as 3,5,9."""
    if text == "auto":
        return text
    try:
        if ".." not in text:
            return [int(item) for item in text.split(",")] if "," in text else int(text)
        min_k, max_k = map(int, text.split(".."))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a whole number, a range such as 2..12, or auto.") from None
    if max_k < min_k:
        raise click.BadParameter(f"The range {text} ends before it starts.")
    return range(min_k, max_k + 1)


def parse_fraction(text: str) -> float | str:
    """Parse a fraction such as 0.05, a percentage such as 5%, or "auto"."""
    if text == "auto":
        return text
    try:
        return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a fraction such as 0.05 or 5%, or auto.") from None


def parse_probability(text: str) -> float:
    """Parse a fraction or a percentage between 0 and 1."""
    with suppress(click.BadParameter):
        if isinstance(fraction := parse_fraction(text), float) and 0 < fraction < 1:
            return fraction
    raise click.BadParameter(f"{text!r} is not a fraction between 0 and 1, such as 0.9 or 90%.")


def parse_threshold(text: str) -> float | dict[str, float]:
    """Parse a probability, which may follow a class and an equals sign."""
    label, separator, number = text.rpartition("=")
    return {label: parse_probability(number)} if separator else parse_probability(number)


def parse_class_weight(text: str) -> str | dict[str, float]:
    """Parse "balanced", or a list such as fraud=10,other=1."""
    if text == "balanced":
        return text
    try:
        return {label: float(weight) for label, weight in (item.rsplit("=", 1) for item in split_list(text))}
    except ValueError:
        raise click.BadParameter(f"{text!r} is not balanced, or a list such as fraud=10,other=1.") from None


def parse_order(text: str) -> tuple[str, list[str]]:
    name, separator, levels = text.partition("=")
    if not separator:
        raise click.BadParameter(f"{text!r} is not a column with its levels, such as size=S,M,L.")
    return name.strip(), split_list(levels)


def split_list(text: str) -> list[str]:
    """Split `text` at the commas that are outside double quotes."""
    return [item.strip() for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])]


def parse_separator(text: str) -> str:
    separator = _SEPARATOR_NAMES.get(text, text)
    if text != "whitespace" and (len(separator) != 1 or separator in '"\r\n'):
        raise click.BadParameter("A separator is one character, or one of the words tab, space and whitespace.")
    return separator


def parse_output_path(text: str) -> str:
    """Return "-" for any name of standard output."""
    return STANDARD_STREAM if find_descriptor(text) == _STDOUT_DESCRIPTOR else text


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that acts like `decorators`, stacked from top to bottom."""

    def apply_decorators(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


add_input_argument = click.argument("input_path", metavar="FILE")
add_jobs_option = click.option("--jobs", "n_jobs", type=int, metavar="N", help="Threads to use.  [default: all]")
add_seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="The random seed.  [default: 0]"
)
add_explain_option = click.option(
    "--explain", "prints_explanations", is_flag=True, help="Show the reasons for each row's result."
)
add_probabilities_option = click.option(
    "--probabilities", "adds_probabilities", is_flag=True, help="Add the probability of each class."
)
add_interval_option = click.option(
    "--interval",
    "interval_coverage",
    type=parse_probability,
    metavar="FRACTION",
    help="Add low and high, which enclose this fraction of the targets, such as 0.9.",
)
add_fit_options = combine_decorators(
    click.option(
        "--use", "used_names", multiple=True, metavar="COLUMNS", help="Use only these columns (comma-separated)."
    ),
    click.option("--ignore", "ignored_names", multiple=True, metavar="COLUMNS", help="Leave these columns out."),
    click.option(
        "--categorical",
        "categorical_names",
        multiple=True,
        metavar="COLUMNS",
        help="Treat these columns as categories.",
    ),
    click.option(
        "--ordinal",
        "ordinal_levels",
        type=parse_order,
        multiple=True,
        metavar="COLUMN=LEVELS",
        help="The order of a category, as in size=S,M,L.",
    ),
    click.option(
        "--missing",
        "missing_markers",
        multiple=True,
        metavar="[COLUMN=]VALUES",
        help="Further values that mean missing, as in -1,unknown or age=0.",
    ),
    click.option(
        "--plain",
        "plain_names",
        multiple=True,
        metavar="COLUMNS",
        help="Encode these columns as --scale standard would.",
    ),
    click.option(
        "--scale", type=click.Choice(SCALES), default="auto", show_default=True, help="How columns are scaled."
    ),
    click.option(
        "--metric",
        default="euclidean",
        metavar="NAME",
        help="euclidean (default), manhattan, cosine, gower, haversine and more.",
    ),
    click.option("--save", "save_path", metavar="MODEL", help="Save the model, for nearkin predict."),
)
add_file_options = combine_decorators(
    click.option(
        "-o",
        "--output",
        "output_path",
        type=parse_output_path,
        metavar="FILE",
        help="Write the rows with their results: .csv, .tsv, .parquet, .xlsx or -.",
    ),
    click.option("--plot", "plot_path", metavar="FILE", help="Draw the main chart: .png, .svg or .pdf."),
    click.option("--report", "report_path", metavar="FILE", help="Write a self-contained HTML report."),
    click.option("--json", "prints_json", is_flag=True, help="Print only the summary, as JSON."),
    click.option(
        "--sep",
        "field_separator",
        type=parse_separator,
        metavar="CHAR",
        help="The separator of a text file, or whitespace.",
    ),
    click.option("--decimal", "decimal_mark", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--dates", "date_order", type=click.Choice(["dmy", "mdy"]), help="Whether day or month comes first."),
    click.option(
        "--trailing-minus",
        type=click.Choice(TRAILING_MINUS_MEANINGS),
        help="What 2,500- means: -2,500, or 2,500 or less.",
    ),
    click.option("--encoding", "text_encoding", metavar="NAME", help="The encoding of a text file."),
    click.option(
        "--header-row",
        "header_row_number",
        type=click.IntRange(0, _MAX_HEADER_ROW),
        metavar="N",
        help="The header's row, from 1; 0 for none.",
    ),
    click.option(
        "--extra-header-rows",
        "extra_header_row_count",
        type=click.IntRange(0, _MAX_OMITTED_ROWS),
        metavar="N",
        help="Rows to leave out below the header, such as units; 0 keeps all.",
    ),
    click.option(
        "--footer-rows",
        "footer_row_count",
        type=click.IntRange(0, _MAX_OMITTED_ROWS),
        metavar="N",
        help="Rows to leave out at the end, such as totals and notes; 0 keeps all.",
    ),
    click.option(
        "--sheet", "sheet_name", metavar="NAME", help="The sheet of a workbook, or the array of an .npz file."
    ),
    add_jobs_option,
)
add_supervised_options = combine_decorators(
    click.option(
        "-t",
        "--target",
        required=True,
        metavar="COLUMN",
        help="The column to predict: a name, a position from 1, or last.",
    ),
    click.option(
        "--predict", "query_path", metavar="FILE", help="The rows to predict.  [default: those without a target]"
    ),
    click.option(
        "-k",
        type=parse_candidates,
        default="auto",
        metavar="K",
        help="Neighbors: a number, a range such as 1..15, or auto (default).",
    ),
    click.option(
        "--weights",
        type=click.Choice(["auto", "uniform", "distance"]),
        default="auto",
        show_default=True,
        help="How neighbors are weighted by distance.",
    ),
    click.option(
        "--group", "group_name", metavar="COLUMN", help="The subject of repeated rows. Evaluate on other subjects only."
    ),
    add_explain_option,
    add_seed_option,
)
