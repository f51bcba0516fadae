"""The commands. NumPy, polars and msgspec are not imported until one of them runs, so that --help is fast."""

import gc
import os
import sys
from contextlib import suppress
from typing import Any

import click

from nearkin.cli import options
from nearkin.cli.arguments import (
    ClassifyArguments,
    ClusterArguments,
    CommandArguments,
    NeighborsArguments,
    PredictArguments,
    RegressArguments,
)
from nearkin.cli.interrupts import INTERRUPTED_STATUS, start_interrupt_watcher
from nearkin.sections import escape_control_characters
lazy from nearkin.cli.jobs import run_job
lazy from nearkin.cli.progress import show_progress
lazy from nearkin.cli.thread_pools import limit_thread_pools
lazy from nearkin.engine.precompilation.api import precompile
lazy from nearkin.kernels.jit.cache import CACHE_DIRECTORIES, find_writable_directory

_BROKEN_PIPE_STATUS = 141  # 128 + SIGPIPE, as a shell reports it
_GC_THRESHOLD = 1_000_000  # allocations between collections; the process is short and makes few reference cycles


@click.group(
    "nearkin",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="""\b
Examples:
  nearkin cluster customers.xlsx -o segments.xlsx
  nearkin classify animals.csv --target type --predict new_animals.csv
  nearkin regress houses.csv --target price --save houses.model
  nearkin predict houses.model more_houses.csv -o priced.csv""",
)
@click.version_option(package_name="nearkin")
def dispatch_command() -> None:
    """Cluster a table, or predict from its nearest rows.

    FILE is CSV, TSV or whitespace-separated text (gzipped too), xlsx, Parquet, JSON Lines, ARFF, .npy, .npz,
    a directory of such files, or - for standard input.
    """


@dispatch_command.command(
    "cluster",
    epilog="""\b
Examples:
  nearkin cluster customers.xlsx -o segments.xlsx
  nearkin cluster climate.csv -k 5 --scale none --trace
  nearkin cluster sensors.parquet -k 2..12 --outliers auto""",
)
@options.add_input_argument
@click.option(
    "-k",
    type=options.parse_candidates,
    default="auto",
    metavar="K",
    help="Clusters: a number, a range such as 2..12, or auto (default).",
)
@click.option(
    "--search", default="auto", metavar="NAME", help="auto (default), none (plain k-means), genetic or anneal."
)
@click.option(
    "--outliers", type=options.parse_fraction, metavar="FRACTION", help="Leave out this fraction of rows, or auto."
)
@click.option("--shapes", "finds_shapes", is_flag=True, help="Find non-convex clusters, such as rings. Needs -k.")
@click.option("--scheduler", "scheduler_address", metavar="ADDRESS", help="Run the full passes on this Dask cluster.")
@click.option(
    "--row-weights", "weight_name", metavar="COLUMN", help="How much each row counts, such as a survey weight."
)
@click.option(
    "--describe",
    "described_names",
    multiple=True,
    metavar="COLUMNS",
    help="Profile these columns without clustering on them.",
)
@options.add_explain_option
@click.option("--trace", "prints_trace", is_flag=True, help="Print each epoch of plain k-means.")
@options.add_seed_option
@options.add_fit_options
@options.add_file_options
def run_cluster_command(**parameters: Any) -> None:
    """Find groups of similar rows."""
    _run_table_command(ClusterArguments(**parameters))


@dispatch_command.command(
    "classify",
    epilog="""\b
Examples:
  nearkin classify animals.csv --target type --predict new_animals.csv
  nearkin classify leads.xlsx --target outcome -o filled.xlsx""",
)
@options.add_input_argument
@options.add_supervised_options
@click.option(
    "--ties",
    type=click.Choice(["inconclusive", "nearest"]),
    default="inconclusive",
    show_default=True,
    help="The result of a tied vote.",
)
@options.add_probabilities_option
@click.option(
    "--class-weight",
    type=options.parse_class_weight,
    metavar="WEIGHTS",
    help="Weigh the classes in the decision: balanced, or as in fraud=10.",
)
@click.option(
    "--threshold",
    type=options.parse_threshold,
    metavar="[CLASS=]P",
    help="Of two classes, predict the positive one from this probability.",
)
@options.add_fit_options
@options.add_file_options
def run_classify_command(**parameters: Any) -> None:
    """Predict a category from the nearest rows."""
    _run_table_command(ClassifyArguments(**parameters))


@dispatch_command.command(
    "regress", epilog="\b\nExample:\n  nearkin regress houses.csv --target price --predict for_sale.csv -o priced.csv"
)
@options.add_input_argument
@options.add_supervised_options
@options.add_interval_option
@options.add_fit_options
@options.add_file_options
def run_regress_command(**parameters: Any) -> None:
    """Predict a number from the nearest rows."""
    _run_table_command(RegressArguments(**parameters))


@dispatch_command.command(
    "neighbors",
    epilog="\b\nExample:\n  nearkin neighbors shops.csv --query homes.csv --metric haversine -k 3 -o nearest.csv",
)
@options.add_input_argument
@click.option(
    "--query", "--predict", "query_path", metavar="FILE", help="The rows to find neighbors for.  [default: FILE's own]"
)
@click.option("-k", type=int, help="Neighbors for each row.  [default: 5]")
@options.add_fit_options
@options.add_file_options
def run_neighbors_command(**parameters: Any) -> None:
    """List each row's most similar rows."""
    _run_table_command(NeighborsArguments(**parameters))


@dispatch_command.command(
    "predict", epilog="\b\nExample:\n  nearkin predict houses.model more_houses.csv -o priced.csv"
)
@click.argument("model_path", metavar="MODEL")
@options.add_input_argument
@options.add_probabilities_option
@options.add_interval_option
@options.add_explain_option
@options.add_file_options
def run_predict_command(**parameters: Any) -> None:
    """Apply a saved model to new rows."""
    _run_table_command(PredictArguments(**parameters))


@dispatch_command.command(
    "precompile", epilog="\b\nExamples:\n  nearkin precompile\n  nearkin precompile --metric cosine --dtype uint8"
)
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="A metric to compile for, besides euclidean.")
@click.option(
    "--dtype", "dtypes", multiple=True, metavar="NAME", help="A dtype to compile for, besides float32 and float64."
)
@options.add_jobs_option
def run_precompile_command(metrics: tuple[str, ...], dtypes: tuple[str, ...], n_jobs: int | None) -> None:
    """Compile every kernel now, so that no later job waits for the compiler."""
    if find_writable_directory() is None:
        directories = " or to ".join(map(str, CACHE_DIRECTORIES))
        raise ValueError(f"Cannot write to {directories}. Set NUMBA_CACHE_DIR to a writable directory.")
    with show_progress():
        cache_directory = precompile(metrics=metrics, dtypes=("float32", *dtypes), n_jobs=n_jobs)
    click.echo(f"The compiled kernels are in {escape_control_characters(str(cache_directory))}.")


def _run_table_command(arguments: CommandArguments) -> None:
    try:
        with limit_thread_pools(arguments.n_jobs):  # before `run_job` is imported, with the libraries that it uses
            run_job(arguments)
    except BrokenPipeError:
        raise click.exceptions.Exit(_BROKEN_PIPE_STATUS) from None


def run_script() -> None:
    """Run the command line as a process of its own, and exit without the interpreter's slow finalization."""
    gc.set_threshold(_GC_THRESHOLD)
    start_interrupt_watcher()
    status = main()
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def main(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit status. An error in the input prints one message, and no traceback."""
    try:
        return dispatch_command.main(arguments, "nearkin", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort, KeyboardInterrupt:
        return INTERRUPTED_STATUS
    except MemoryError:
        message = "There is not enough memory for this job."
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename and error.strerror else str(error)
    except (ValueError, ImportError) as error:
        message = str(error)
    click.echo(f"Error: {escape_control_characters(message)}", err=True)
    return 1
