"""Outputs replace no input, hold no ignored column, and survive how other systems treat pipes and open files."""

import errno
import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from table_files import NAMES, ROWS, run_main, write_rows

import nearkin
from nearkin import atomic
from nearkin.cli.main import main


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/year=1").mkdir(parents=True)
    write_rows(Path("data/year=1/part.csv"), [NAMES, *ROWS])
    write_rows(Path("table.csv"), [NAMES, *ROWS])


@pytest.mark.parametrize(
    "arguments",
    [
        "data -o data/year=1/part.csv",
        "data -o data/year=1/new.csv",
        "data --save data/year=1/part.csv",
        "data -o table.csv",  # the target of a link in the directory
        "table.csv -o hard.csv",  # one file with two names, as where letter case is ignored
        "- -o table.csv",
        "table.csv -o new.csv --save NEW.csv",
    ],
)
def test_an_output_that_is_another_file_of_the_command_is_refused(arguments, capsys, monkeypatch):
    os.link("table.csv", "hard.csv")
    Path("data/year=1/link.csv").symlink_to(Path("table.csv").resolve())
    with open("table.csv") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert main(["cluster", *arguments.split()]) == 1
    assert "Choose another name" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["-o", "--save"])
def test_dev_stdout_appends_to_a_redirected_file(option):
    Path("log.txt").write_text("earlier\n")
    with open("log.txt", "a") as file:
        command = [sys.executable, "-m", "nearkin", "cluster", "table.csv", "-k", "2", option, "/dev/stdout"]
        subprocess.run(command, stdout=file, check=True)
    assert Path("log.txt").read_bytes().startswith(b"earlier\nname,a" if option == "-o" else b"earlier\nPK")


@pytest.mark.parametrize("arguments", [[], ["--json"], ["-o", "-"]])
def test_a_pipe_that_is_closed_as_on_windows_ends_the_command_quietly(arguments, capsys, monkeypatch):
    class ClosedPipe(io.BytesIO):
        def write(self, data):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(ClosedPipe(), write_through=True))
    assert main(["cluster", "table.csv", "-k", "2", *arguments]) == 141
    assert "Error" not in capsys.readouterr().err


def test_an_interrupt_removes_a_file_that_is_locked_while_open(monkeypatch):
    unlink = Path.unlink

    def unlink_unless_open(path, missing_ok=False):
        if not file.closed:
            raise PermissionError(errno.EACCES, "The file is in use")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_unless_open)
    with pytest.raises(KeyboardInterrupt), atomic.open_atomic("out.csv") as file:
        atomic.remove_temporary_paths()
        remaining_names = sorted(os.listdir())
        raise KeyboardInterrupt
    assert remaining_names == ["data", "table.csv"]


def test_a_report_and_parquet_work_with_packages_on_a_path_added_at_run_time():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    code = f"""
import sys
sys.path += {[*sys.path, str(Path(nearkin.__file__).parents[1])]!r}
import nearkin, polars as pl
from nearkin.files.read import ReadOptions, read_table
pl.read_csv("table.csv").write_parquet("table.parquet")
nearkin.neighbors(read_table("table.parquet", ReadOptions()).frame).report("report.html")
"""
    subprocess.run(["bare/bin/python", "-c", code], check=True)
    assert "Land 7" in Path("report.html").read_text()


@pytest.mark.parametrize(
    "command", ["cluster -k 2 --ignore secret", "regress -t c --use a,b", "neighbors --ignore secret"]
)
def test_an_ignored_column_is_in_no_report_or_model(command, capsys):
    rows = [[*NAMES, "secret"], ["", "kg", "cm", "s", "private-unit"], *([*row, f"private-{row[1]}"] for row in ROWS)]
    write_rows(Path("table.csv"), rows)
    name, *options = command.split()
    run_main(capsys, name, "table.csv", *options, "--report", "r.html", "--save", "m")
    page = Path("r.html").read_text()
    assert "private-" not in page and "secret" not in page
    if name != "neighbors":  # whose model is the table
        assert b"private-" not in zipfile.ZipFile("m").read("model.json")
    if name == "cluster":
        write_rows(Path("new.csv"), [[*NAMES, "Secret (new)"], *rows[2:]])
        run_main(capsys, "predict", "m", "new.csv", "--report", "r.html")
        assert "private-" not in Path("r.html").read_text()
