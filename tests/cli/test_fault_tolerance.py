"""The command line as a process, under signals, closed pipes and a full disk."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from paths import EXAMPLES_DIRECTORY

CLIMATE_PATH = EXAMPLES_DIRECTORY / "climate.csv"


def start_command(*arguments, **popen_options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "nearkin", *map(str, arguments)], **pipes, **popen_options)


def test_ctrl_c_ends_a_command_and_leaves_no_file(tmp_path, rng):
    np.save(tmp_path / "rows.npy", rng.normal(size=(5000, 10)))
    arguments = ("cluster", tmp_path / "rows.npy", "-k", 60, "--search", "genetic", "-o", tmp_path / "out.csv")
    process = start_command(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    process.stderr.readline()  # the first progress message
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]


def test_ctrl_c_ends_a_call_that_ignores_signals_and_leaves_no_file(tmp_path):
    code = f"""
import signal, threading
from nearkin.atomic import open_atomic
from nearkin.cli.interrupts import start_interrupt_watcher
signal.signal(signal.SIGINT, lambda *_: None)
start_interrupt_watcher()
with open_atomic({str(tmp_path / "out.csv")!r}):
    signal.raise_signal(signal.SIGINT)
    threading.Event().wait(60)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("output_arguments", [(), ("-o", "-")])
def test_a_closed_pipe_ends_a_command_without_a_message(output_arguments):
    process = start_command("cluster", CLIMATE_PATH, "-k", 2, *output_arguments)
    process.stdout.close()
    assert [line for line in process.stderr if not line.startswith(b"Compiling")] == []
    assert process.wait() == 141


@pytest.mark.parametrize(
    ("option", "file_name"),
    [("-o", "out.csv"), ("-o", "out.xlsx"), ("-o", "out.parquet"), ("--save", "m"), ("--report", "r.html")],
)
def test_a_full_disk_is_reported_and_the_old_file_is_kept(option, file_name, tmp_path):
    (tmp_path / file_name).write_text("old")

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would leave truncated bytecode files
    process = start_command(
        "cluster", CLIMATE_PATH, "-k", 2, option, file_name, cwd=tmp_path, env=environment, preexec_fn=limit_file_size
    )
    stderr = process.communicate()[1].decode()
    assert process.returncode == 1
    assert "Traceback" not in stderr
    assert f"Error: {file_name}: File too large" in stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {file_name: "old"}
