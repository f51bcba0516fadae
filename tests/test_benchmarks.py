"""The benchmark harness runs without public data. No test here depends on a measured time."""

import re

from paths import ROOT_DIRECTORY
from subprocesses import run_interpreter


def run_harness(*arguments, data_directory):
    return run_interpreter(ROOT_DIRECTORY / "benchmarks" / "compare.py", *arguments, NEARKIN_DATA=data_directory).stdout


def test_list_includes_every_scenario_that_the_docs_name(tmp_path):
    names = [line.split()[0] for line in run_harness("--list", data_directory=tmp_path).splitlines()]
    page = (ROOT_DIRECTORY / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    documented_prefixes = re.findall(r"^\| `([a-z-]+/[\w/-]*)`", page, re.MULTILINE)
    assert documented_prefixes
    for prefix in documented_prefixes:
        assert any(name.startswith(prefix) for name in names), prefix


def test_small_scenario_runs_and_one_that_needs_public_data_is_skipped(tmp_path):
    arguments = ["classify/small", "quality/shapes", "--scale", "0.01", "--skip", "sklearnex", "sklearnex-tree"]
    output = run_harness(*arguments, data_directory=tmp_path)
    assert re.search(r"nearkin +[\d.]+ ms +wrong answers: 0 of 100", output)
    assert re.search(r"sklearn +[\d.]+ ms +[\d.]+x +wrong answers: 0 of 100", output)
    assert "quality/shapes: skipped; NEARKIN_DATA" in output
