"""The commands, run in this process on the example files."""

import inspect
import io
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from paths import EXAMPLES_DIRECTORY, TESTS_DIRECTORY
from subprocesses import run_python

import nearkin
from nearkin.cli.main import dispatch_command, main
from nearkin.files.read import ReadOptions, read_table

CLASSIFY_ANIMALS = "classify animals.csv --target type --predict new_animals.csv -k 5 --scale none"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_command(command, expects_failure=False):
        """Return the standard output or, if the command is expected to fail, the standard error."""
        status = main(shlex.split(command))
        captured = capsys.readouterr()
        assert bool(status) == expects_failure, captured.err
        return captured.err if expects_failure else captured.out

    return run_command


def test_the_animals_example(run_command):
    expected = ["shark", "hedgehog", "tarantula", "bunny", "tarantula", "shark", "inconclusive"]
    assert [line.split()[2] for line in run_command(CLASSIFY_ANIMALS).splitlines()[-7:]] == expected
    assert pl.read_csv(run_command(f"{CLASSIFY_ANIMALS} -o -").encode()).row(-1) == (0.61, 0.5, "inconclusive", 0.4)
    assert "inconclusive" not in run_command(f"{CLASSIFY_ANIMALS} --ties nearest")
    neighbors = json.loads(run_command(f"{CLASSIFY_ANIMALS} --explain --json"))["explanations"][-5:]
    assert sorted(neighbor["label"] for neighbor in neighbors) == [
        "bunny",
        "bunny",
        "hedgehog",
        "hedgehog",
        "tarantula",
    ]
    assert "Row 6 (cuteness = 0.61, fluffiness = 0.5): inconclusive" in run_command(f"{CLASSIFY_ANIMALS} --explain")


def test_the_climate_example(run_command):
    output = run_command("cluster climate.csv -k 5 --scale none --trace")
    assert all(text in output for text in ("Epoch 2", "90166.923", "no row changed cluster", "500.967"))
    summary = json.loads(run_command("cluster climate.csv -k 5 --scale standard --json -o out.parquet"))
    written = pl.read_parquet("out.parquet")
    assert (summary["k"], round(summary["inertia"], 5)) == (5, 40.98355)
    assert (written["distance"] ** 2).sum() == pytest.approx(summary["inertia"])
    assert summary["centers"][0] == pytest.approx(written.filter(cluster=0).mean().row(0)[:2])


def test_plain_k_means_ends_where_its_trace_does(run_command):
    summary = json.loads(run_command("cluster climate.csv -k 4 --search none --trace --json --seed 3"))
    assert summary["trace"][-1]["error"] == pytest.approx(summary["inertia"])


def test_options_reach_the_engine(run_command):
    assert json.loads(run_command("cluster animals.csv -k 2..6 --ignore type --json"))["k"] == 4
    assert json.loads(run_command("cluster animals.csv -k 4 --outliers 10% --search anneal --json"))["outliers"] == 2
    assert (
        json.loads(run_command("cluster animals.csv -k 4 --shapes --use cuteness,fluffiness --json"))["sizes"]
        == [5] * 4
    )


def test_rows_without_a_target_are_predicted_in_the_files_own_style(run_command):
    Path("t.csv").write_text("id;x;y\n007;1,5;10\n008;1,6;\n009;8,5;20,5\n010;8,4;?\n")
    run_command("regress t.csv -t y -k 1 -o out.csv")
    assert Path("out.csv").read_text().splitlines() == [
        "id;x;y;predicted;flag",
        "007;1,5;10;;",
        "008;1,6;;10,0;",
        "009;8,5;20,5;;",
        "010;8,4;?;20,5;",
    ]


@pytest.mark.parametrize(
    "fit_command", ["cluster animals.csv --ignore type", CLASSIFY_ANIMALS, "neighbors animals.csv --ignore type -k 1"]
)
def test_a_saved_model_predicts_from_standard_input(run_command, fit_command, monkeypatch):
    run_command(f"{fit_command} --save m")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("new_animals.csv").read_bytes())))
    assert run_command("predict m - -o -") == run_command("predict m new_animals.csv -o -") != ""


def test_control_characters_are_escaped(run_command):
    Path("t.csv").write_text("x,\x1b[2Jy\n1,\x1b]0;a\x07\n2,\x1b]0;a\x07\n9,\x9bb\n9,\n")
    output = (
        run_command("classify t.csv -t 2 -k 1")
        + run_command("classify t.csv -t z", expects_failure=True)
        + run_command("cluster t.csv -k 2")
    )
    assert "\\x1b[2Jy" in output
    assert not set(output) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("classify animals.csv -t tpye", "Did you mean 'type'?"),
        ("cluster missing.csv", "missing.csv: No such file"),
        ("cluster climate.csv -k 500", "too few rows"),
        ("cluster climate.csv -k many", "whole number"),
        ("cluster climate.csv --shapes", "-k"),
        ("cluster climate.csv --metric gower", "euclidean, cosine"),
        ("neighbors climate.csv --metric taxi", "manhattan"),
        ("cluster climate.csv --encoding klingon", "unknown encoding"),
        ("cluster climate.csv -o climate.csv", "Choose another name"),
        ("cluster climate.csv -o no/out.csv", "No such file"),
        ("cluster climate.csv -o out.doc", ".xlsx"),
        ("cluster climate.csv -o /dev/full", "No space left"),
        ("predict climate.csv climate.csv", "not a nearkin model"),
    ],
)
def test_invalid_input_gets_one_message(run_command, command, message):
    assert message in run_command(command, expects_failure=True)


def test_help_imports_no_large_library():
    code = """
import sys
from nearkin.cli.main import main
main(["cluster", "--help"])
assert not {"numpy", "polars", "msgspec"} & set(sys.modules)
"""
    assert "Examples" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_kmeans_command_imports_no_unused_library():
    code = """
import sys
from nearkin.cli.main import main
assert main(["cluster", sys.argv[1], "-k", "5"]) == 0
assert not {"scipy.sparse", "sklearn", "altair", "pandas"} & set(sys.modules)
"""
    assert "5 clusters" in run_python(code, EXAMPLES_DIRECTORY / "climate.csv")


@pytest.mark.parametrize("name", ["cluster", "classify", "regress", "neighbors"])
def test_command_defaults_equal_those_of_the_table_function(name):
    context = dispatch_command.commands[name].make_context(name, ["table.csv"], resilient_parsing=True)
    parameters = inspect.signature(getattr(nearkin, name)).parameters
    shared_names = (context.params.keys() & parameters.keys()) - {"target", "ties"}  # --ties has its own default
    assert {"k", "scale", "metric"} <= shared_names
    for shared_name in shared_names:
        assert context.params[shared_name] == parameters[shared_name].default


def test_an_explanation_names_the_row_of_the_file(run_command):
    Path("some.csv").write_text("x,kind\n1,a\n2,a\n9,b\n8.5,\n10,b\n")
    assert "Row 3 (x = 8.5): b" in run_command("classify some.csv -t kind -k 1 --explain")
    assert json.loads(run_command("classify some.csv -t kind -k 1 --explain --json"))["explanations"][0]["row"] == 3


def test_a_wide_table_is_printed_in_part_but_with_its_results(run_command, rng):
    pl.DataFrame(rng.random((5, 100))).write_csv("wide.csv")
    output = run_command("regress wide.csv -t 1 -k 2 --predict wide.csv").split("Predictions")[1]
    assert "42 of 102 columns" in output and "predicted" in output and "column_99" not in output


@pytest.mark.parametrize("source", ["odd.csv", "odd.xlsx", "odd.parquet"])
@pytest.mark.parametrize("command", ["cluster -k 2", "classify -t ^kind$", "regress -t ^n$", "neighbors"])
def test_names_that_look_like_patterns_are_only_names(command, source, run_command):
    names = ["^n$", "*", "^kind$", "^.*$", "^day$", "^id$"]
    rows = [[n % 5, f"{n % 7},5", "ab"[n % 2], "=x" * (n % 3), f"2020-01-{n + 10}", n + 1] for n in range(12)]
    Path("odd.csv").write_text("\n".join(";".join(map(str, row)) for row in [names, *rows]))
    run_command(f"cluster odd.csv -k 1 -o {source if source != 'odd.csv' else '-'}")
    for output_path in ("out.csv", "out.xlsx", "out.parquet"):
        run_command(f"{command} {source} -o {output_path} --save m")
        assert read_table(output_path, ReadOptions()).frame.columns[:6] == names
    run_command(f"predict m {source} --plot m.svg")


def test_a_parquet_file_that_crashes_its_decoder_gets_one_message(run_command):
    assert "is damaged" in run_command(f"cluster {TESTS_DIRECTORY / 'damaged.parquet'}", expects_failure=True)


@pytest.mark.parametrize("days", [3_000_000, 2**31 - 1])
def test_a_date_beyond_the_calendar_is_refused(days, run_command):
    pl.DataFrame({"day": pl.Series([1, 2, days]).cast(pl.Date)}).write_parquet("far.parquet")
    assert "far.parquet" in run_command("neighbors far.parquet", expects_failure=True)


def test_a_cover_sheet_is_skipped(run_command):
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet("About").write_column("A1", ["Sales", "Made in March"])
        book.add_worksheet("Data").write_column("A1", ["x", 1.5, 2.5, 9.5, 8.5])
    assert "Read sheet 'Data'" in run_command("cluster book.xlsx -k 2")


def test_invalid_json_lines_are_explained(run_command):
    Path("rows.jsonl").write_text('{"x": 1}\n{"x": NaN}\n')
    assert "null and not NaN" in run_command("cluster rows.jsonl", expects_failure=True)


def test_probabilities_and_flags_are_written_and_counted(run_command):
    Path("queries.csv").write_text("cuteness,fluffiness\n0.5,0.5\n40,0.5\n")
    run_command("classify animals.csv -t type -k 3 --class-weight bunny=2 --save model")
    document = json.loads(run_command("predict model queries.csv --probabilities --json -o out.csv"))
    assert document["flags"] == {"far outside the fitted range of cuteness": 1}
    assert pl.read_csv("out.csv").select(pl.sum_horizontal("^probability_.*$")).to_series().to_list() == pytest.approx(
        [1, 1]
    )
    assert "1 row flagged" in run_command("predict model queries.csv --explain")


def test_column_options_reach_an_interval(run_command):
    rows = [f"{row // 2},{'SML'[row % 3]}+,{row % 7 - 1},{row % 3 + row / 100}" for row in range(40)]
    Path("t.csv").write_text("\n".join(["shop,size,age,y", *rows]))
    options = "--ordinal size=S+,M+,L+ --missing age=-1 --plain age --group shop --interval 80%"
    summary = json.loads(run_command(f"regress t.csv -t y {options} -o out.csv --json"))
    assert (summary["gaps"], summary["group"]) == ({"age": 6}, "shop")
    assert "In size, the order is S+ < M+ < L+." in summary["notes"]
    assert pl.read_csv("out.csv").columns[4:] == ["predicted", "low", "high", "flag"]


def test_clusters_are_described_and_explained(run_command):
    output = run_command("cluster animals.csv -k 3 --describe type --row-weights cuteness --outliers 0.1 --explain")
    assert all(text in output for text in ("type = bunny", "by their weight in cuteness", "is an outlier: too far"))


def test_an_array_file_is_not_scaled(run_command):
    np.save("x.npy", np.array([[0, 0], [3, 4], [999, 1]]))
    assert json.loads(run_command("neighbors x.npy -k 1 --json"))["predictions"][0]["distance"] == 5
