"""No job with default settings compiles after `nearkin precompile`."""

import numpy as np
import pandas as pd
import pytest
from subprocesses import run_fuzzer, run_interpreter

import nearkin
from nearkin.cli.main import main


@pytest.fixture(scope="module")
def precompiled_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    assert str(directory) in run_interpreter("-m", "nearkin", "precompile", NUMBA_CACHE_DIR=directory).stdout
    return directory


def test_no_job_on_arrays_compiles_after_precompile(precompiled_directory):
    arguments = ("--seed", 2000, "--cases", 150, "--dtypes", "float32", "float64", "--metrics")
    assert run_fuzzer(*arguments, NUMBA_CACHE_DIR=precompiled_directory)["compilation_count"] == 0


@pytest.mark.parametrize("row_count", [30, 6000])
def test_no_command_compiles_after_precompile(row_count, precompiled_directory, tmp_path, rng):
    table = pd.DataFrame(rng.lognormal(size=(row_count, 4))).add_prefix("x")
    table["category"] = rng.choice([*"abc"], row_count)
    table.mask(rng.random(table.shape) < 0.05).to_csv(tmp_path / "table.csv", index=False)
    code = """
import os, sys
from nearkin.cli.main import main
os.chdir(sys.argv[1])
for command in sys.argv[2:]:
    assert main(command.split()) == 0
"""
    commands = (
        "cluster table.csv --report page.html",
        "cluster table.csv -k 2 --shapes",
        "cluster table.csv -k 3 --use x0 --outliers auto",
        "classify table.csv -t category --explain --save model",
        "predict model table.csv -o out.csv",
        "regress table.csv -t x0 --report page.html",
        "neighbors table.csv",
    )
    process = run_interpreter("-c", code, tmp_path, *commands, NUMBA_CACHE_DIR=precompiled_directory)
    assert "Compiling" not in process.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["cosin"]}, "metrics.*'cosin'"),
        ({"dtypes": [np.complex64]}, "dtypes"),
        ({"dtypes": "real"}, "'real'"),
    ],
)
def test_precompile_names_an_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        nearkin.precompile(**options)


def test_the_command_rejects_an_unwritable_cache(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr("nearkin.kernels.jit.cache.CACHE_DIRECTORIES", [tmp_path / "file" / "cache"])
    assert main(["precompile"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err
