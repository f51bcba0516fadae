"""Compare nearkin with other libraries: `python benchmarks/compare.py knn/ fit/letter`. See docs/benchmarks.md."""

import argparse
import sys
import tempfile
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from harness import Measurement, RunConfig, Scenario, load_scenarios, measure_in_subprocess
from inputs import PUBLIC_DATA_DIRECTORY
from printing import print_measurements, print_summary


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help="start of a scenario name; * matches any text")
    parser.add_argument("--list", action="store_true", help="list the scenarios and their libraries, and run nothing")
    parser.add_argument("--seed", type=int, default=0, help="seed of the generated inputs (default: 0)")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the inputs to this fraction, for a quick run")
    parser.add_argument("--skip", nargs="+", default=[], metavar="LIBRARY", help="libraries to leave out")
    return parser


def select_scenarios(prefixes: list[str]) -> list[Scenario]:
    """Return the scenarios whose names start with one of `prefixes`, each of which must match."""
    scenarios = load_scenarios()
    selected_names = set()
    for prefix in prefixes:
        matching_names = [name for name in scenarios if fnmatchcase(name, f"{prefix}*")]
        if not matching_names:
            raise ValueError(f"no scenario name starts with {prefix!r}; --list shows the names")
        selected_names.update(matching_names)
    selected = [scenario for name, scenario in scenarios.items() if name in selected_names]
    return sorted(selected, key=lambda scenario: scenario.name.split("/")[0])


def run_scenario(
    scenario: Scenario, seed: int, scale: float, skipped_libraries: Collection[str]
) -> dict[str, Measurement]:
    """Measure each library of `scenario` in turn, and return the results by library name."""
    with tempfile.TemporaryDirectory(prefix="nearkin-benchmark-") as temp_directory:
        config = RunConfig(seed, scale, Path(temp_directory))
        return {
            library_name: measure_in_subprocess(scenario.name, library_name, config)
            for library_name in scenario.library_names
            if library_name not in skipped_libraries
        }


def main() -> int:
    """Return exit status 1 if a library raised an exception, and 0 otherwise."""
    parser = create_parser()
    arguments = parser.parse_args()
    if not 0 < arguments.scale <= 1:
        parser.error(f"--scale must be in (0, 1], not {arguments.scale}")
    if not arguments.prefixes and not arguments.list:
        parser.error("pass a PREFIX, or '*' for every scenario; --list shows the names")
    try:
        scenarios = select_scenarios(arguments.prefixes or [""])
    except ValueError as error:
        parser.error(str(error))
    if arguments.list:
        for scenario in scenarios:
            print(f"{scenario.name:44}{', '.join(scenario.library_names)}")
        return 0

    if arguments.scale < 1:
        print(f"Inputs are shrunk to {arguments.scale:g} of the sizes shown.")
    results = []
    for scenario in scenarios:
        if scenario.public_data_path and not (PUBLIC_DATA_DIRECTORY / scenario.public_data_path).exists():
            print(f"{scenario.name}: skipped; NEARKIN_DATA must name a directory with {scenario.public_data_path}")
            continue
        measurements = run_scenario(scenario, arguments.seed, arguments.scale, arguments.skip)
        print_measurements(scenario, measurements)
        results.append(measurements)
    print_summary(results)
    return int(any(measurement.has_failed for measurements in results for measurement in measurements.values()))


if __name__ == "__main__":
    sys.exit(main())
