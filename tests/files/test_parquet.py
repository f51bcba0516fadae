"""The Parquet decoder subprocess."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import polars as pl

SCRIPT_TIMEOUT_SECONDS = 240
FORK_SCRIPT = """
import os, sys
from nearkin.files import parquet
path = sys.argv[1]
parquet.read_shape(path)
decoder = parquet._get_decoder()
read_end, write_end = os.pipe()
if (pid := os.fork()) == 0:
    os.close(write_end)
    os.read(read_end, 1)
    print(parquet.read_shape(path), parquet._get_decoder().pid != decoder.pid, flush=True)
    os._exit(0)
print(parquet.read_shape(path), flush=True)
decoder.stdin.close()
decoder.wait(60)  # the decoder exits only if the child does not hold its input open
os.close(write_end)
os.waitpid(pid, 0)
"""


def test_a_forked_child_starts_its_own_decoder(tmp_path):
    path = tmp_path / "table.parquet"
    pl.DataFrame({"a": range(7)}).write_parquet(path)
    command = [sys.executable, "-c", FORK_SCRIPT, path]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    try:
        output = process.communicate(timeout=SCRIPT_TIMEOUT_SECONDS)[0]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0
    assert output.splitlines() == ["(7, 1)", "(7, 1) True"]
