"""Whole processes of the command line.

process/, command/  against the script that a pandas and scikit-learn user would write
first-run/          with an empty compilation cache
"""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import EXAMPLES_DIRECTORY, PUBLIC_DATA_DIRECTORY, ArraySpec, make_blobs
from processes import run_python

LIBRARY_NAMES = [NEARKIN, "sklearn-script"]
COMMANDS = ("cluster", "classify", "regress", "neighbors")
TABLE_SHAPES = ((20, 5), (3000, 17), (200, 3000), (10_000, 100), (200_000, 5))
TARGET_OPTIONS = {"classify": ["-t", "kind"], "regress": ["-t", "column_0"]}

# Arguments: input path, k, and optionally an output path.
CLUSTER_SCRIPT = """
import sys
import pandas
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

table = pandas.read_csv(sys.argv[1])
model = KMeans(int(sys.argv[2]), random_state=0).fit(StandardScaler().fit_transform(table))
print(table.groupby(model.labels_).mean())
if sys.argv[3:]:
    table.assign(cluster=model.labels_).to_csv(sys.argv[3], index=False)
"""

# Arguments: command, input path, output path. nearkin also tunes and evaluates its model; this script does neither.
PIPELINE_SCRIPT = """
import sys
import pandas
from sklearn import compose, neighbors, preprocessing

command, input_path, output_path = sys.argv[1:]
table = pandas.read_csv(input_path)
encoder = compose.make_column_transformer(
    (preprocessing.OneHotEncoder(), compose.make_column_selector(dtype_exclude="number")),
    remainder=preprocessing.StandardScaler(),
)
if command == "cluster":
    from sklearn.cluster import KMeans

    table["cluster"] = KMeans(5, random_state=0).fit_predict(encoder.fit_transform(table))
elif command == "neighbors":
    indices = neighbors.NearestNeighbors(n_jobs=-1).fit(encoder.fit_transform(table)).kneighbors()[1].ravel()
    table = table.loc[table.index.repeat(5)].reset_index().join(table.iloc[indices].reset_index(), rsuffix="_2")
else:
    targets = table.pop("kind" if command == "classify" else "column_0")
    estimator_class = neighbors.KNeighborsClassifier if command == "classify" else neighbors.KNeighborsRegressor
    table["predicted"] = estimator_class(n_jobs=-1).fit(encoder.fit_transform(table), targets).predict(None)
table.to_csv(output_path, index=False)
"""


def create_cluster_workload(library_name: str, input_path: Path, k: int, output_path: Path | None = None) -> Workload:
    if library_name == NEARKIN:
        arguments = ["-m", "nearkin", "cluster", input_path, "-k", k]
        output_arguments = ["-o", output_path]
    else:
        arguments = ["-c", CLUSTER_SCRIPT, input_path, k]
        output_arguments = [output_path]
    if output_path is not None:
        arguments += output_arguments
    return Workload(partial(run_python, *arguments))


@register_scenario("process/help", "nearkin --help", [NEARKIN])
def create_help_workload(library_name: str, config: RunConfig) -> Workload:
    return Workload(partial(run_python, "-m", "nearkin", "--help"))


@register_scenario("process/climate", "cluster examples/climate.csv, k=5", LIBRARY_NAMES)
def create_climate_workload(library_name: str, config: RunConfig) -> Workload:
    return create_cluster_workload(library_name, EXAMPLES_DIRECTORY / "climate.csv", k=5)


@register_scenario("process/million", "cluster a CSV file of 1,000,000 x 8, k=8", LIBRARY_NAMES)
def create_million_workload(library_name: str, config: RunConfig, output_path: Path | None = None) -> Workload:
    import polars as pl

    input_path = config.temp_directory / "input.csv"
    pl.DataFrame(ArraySpec(1_000_000, 8).create_rows(config)).write_csv(input_path, float_precision=4)
    return create_cluster_workload(library_name, input_path, k=8, output_path=output_path)


@register_scenario("process/million-written", "cluster and write a CSV file of 1,000,000 x 8, k=8", LIBRARY_NAMES)
def create_million_written_workload(library_name: str, config: RunConfig) -> Workload:
    return create_million_workload(library_name, config, config.temp_directory / "output.csv")


def create_command_workload(command: str, shape: tuple[int, int], library_name: str, config: RunConfig) -> Workload:
    """Run `command` from a CSV file to a CSV file. The last of the columns is categorical."""
    import polars as pl

    row_count, column_count = shape
    values = make_blobs(config.scale_count(row_count), column_count - 1, config.seed)
    categories = np.array(["red", "green", "blue"])[values[:, :3].argmax(axis=1)]
    input_path = config.temp_directory / "input.csv"
    output_path = config.temp_directory / "output.csv"
    pl.DataFrame(values).with_columns(kind=categories).write_csv(input_path, float_precision=4)
    if library_name != NEARKIN:
        return Workload(partial(run_python, "-c", PIPELINE_SCRIPT, command, input_path, output_path))
    options = ["-k", 5, *TARGET_OPTIONS.get(command, []), "-o", output_path]
    return Workload(partial(run_python, "-m", "nearkin", command, input_path, *options))


for command, shape in product(COMMANDS, TABLE_SHAPES):
    register = register_scenario(f"command/{command}-{shape[0]}x{shape[1]}", "CSV file to CSV file, k=5", LIBRARY_NAMES)
    register(partial(create_command_workload, command, shape))


def create_first_run_workload(arguments: list[Any], library_name: str, config: RunConfig) -> Workload:
    """Run `nearkin ARGUMENTS` with a new cache directory in each call."""

    def run_with_empty_cache() -> Path:
        cache_directory = tempfile.mkdtemp(dir=config.temp_directory)
        run_python("-m", "nearkin", *arguments, NUMBA_CACHE_DIR=cache_directory)
        return Path(cache_directory)

    def measure_cache(cache_directory: Path) -> Metrics:
        byte_count = sum(path.stat().st_size for path in cache_directory.rglob("*") if path.is_file())
        return {"cache size": f"{byte_count / 1e6:.1f} MB"}

    return Workload(run_with_empty_cache, measure_cache)


def register_first_run(table_name: str, command: str, path: Path, target: str | None = None) -> None:
    options = [] if target is None else ["-t", target]
    is_public = path.is_relative_to(PUBLIC_DATA_DIRECTORY / "tables")
    register = register_scenario(
        f"first-run/{table_name}-{command}",
        " ".join(["nearkin", command, path.name, *options]),
        [NEARKIN],
        public_data_path=f"tables/{path.name}" if is_public else None,
    )
    register(partial(create_first_run_workload, [command, path, *options]))


WINE_PATH = PUBLIC_DATA_DIRECTORY / "tables" / "winequality-red.csv"
HOUSING_PATH = PUBLIC_DATA_DIRECTORY / "tables" / "california_housing.csv.gz"

register_first_run("examples", "cluster", EXAMPLES_DIRECTORY / "climate.csv")
register_first_run("examples", "classify", EXAMPLES_DIRECTORY / "animals.csv", "type")
register_first_run("examples", "regress", EXAMPLES_DIRECTORY / "climate.csv", "precipitation_mm")
register_first_run("examples", "neighbors", EXAMPLES_DIRECTORY / "animals.csv")
register_first_run("wine", "cluster", WINE_PATH)
register_first_run("wine", "regress", WINE_PATH, "quality")
register_first_run("wine", "neighbors", WINE_PATH)
register_first_run("housing", "cluster", HOUSING_PATH)
register_first_run("housing", "classify", HOUSING_PATH, "ocean_proximity")
register_first_run("housing", "regress", HOUSING_PATH, "median_house_value")
register_first_run("housing", "neighbors", HOUSING_PATH)


@register_scenario("first-run/precompile", "nearkin precompile", [NEARKIN], max_calls=1)
def create_precompile_workload(library_name: str, config: RunConfig) -> Workload:
    return create_first_run_workload(["precompile"], library_name, config)
