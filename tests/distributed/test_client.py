"""`--scheduler` with Dask's own commands, on loopback: recovery, failures and TLS."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from paths import ROOT_DIRECTORY

import nearkin

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
TIMEOUT_SECONDS = 240  # allows for compiling kernels
SCALE_PAGE = (ROOT_DIRECTORY / "docs/scale.md").read_text(encoding="utf-8")
# Runs the command line with small partitions and short timeouts. It kills the processes in KILL_PIDS before or
# during the call of KILL_HOOK that has the number KILL_CALL.
COMMAND_SCRIPT = """
import itertools, os, signal
import nearkin.distributed.client as client
import nearkin.models.out_of_core as out_of_core
from nearkin.cli.main import run_script
from nearkin.distributed.uploaded import UploadedPartitionedArray
from nearkin.engine.kmeans.datasets.partitioned import PartitionedDataset

out_of_core.PARTITION_BYTES = 50_000
client.CONNECT_TIMEOUT_SECONDS = 3
client.WORKER_TIMEOUT_SECONDS = 2
if "KILL_HOOK" in os.environ:
    owner, name = {
        "upload": (client.Connection, "check_workers"),
        "between_passes": (PartitionedDataset, "assign_rows"),
        "during_pass": (UploadedPartitionedArray, "_wait_for_result"),
    }[os.environ["KILL_HOOK"]]
    method = getattr(owner, name)
    call_numbers = itertools.count(1)
    def kill_and_call(*args):
        if next(call_numbers) == int(os.environ["KILL_CALL"]):
            client.REPLY_TIMEOUT_SECONDS = int(os.environ.get("REPLY_TIMEOUT", 60))
            for pid in os.environ["KILL_PIDS"].split():
                os.kill(int(pid), signal.Signals[os.environ.get("KILL_SIGNAL", "SIGKILL")])
        return method(*args)
    setattr(owner, name, kill_and_call)
run_script()
"""


class Cluster:
    """Dask processes that end with the test."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        self.address = None

    def start_process(self, arguments, ready_pattern, variables):
        """Run `dask` with `arguments`, and wait until its log matches `ready_pattern`."""
        log_path = self.directory / f"process-{len(self.processes)}.log"
        with log_path.open("w") as log_file:
            command = [sys.executable, "-m", "dask", *arguments]
            process = subprocess.Popen(command, cwd=self.directory, env=os.environ | variables, stderr=log_file)
        self.processes.append(process)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (match := re.search(ready_pattern, log_path.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.05)
        return process, match

    def start_scheduler(self, arguments=("scheduler", "--interface", LOOPBACK_INTERFACE), **variables):
        arguments = [*arguments, "--port", "0", "--dashboard-address", "127.0.0.1:0"]
        process, match = self.start_process(arguments, r"Scheduler at: +(\S+)\n", variables)
        self.address = match[1]
        return process

    def start_worker(self, arguments=None, **variables):
        arguments = arguments or ["worker", self.address, "--interface", LOOPBACK_INTERFACE]
        return self.start_process([*arguments, "--no-nanny", "--nthreads", "1"], "Registered to", variables)[0]

    def run_command(self, address=None, **variables):
        arguments = ["cluster", "rows.npy", "-k", "6", "--search", "none", "--json"]
        return subprocess.run(
            [sys.executable, "-c", COMMAND_SCRIPT, *arguments, "--scheduler", address or self.address],
            cwd=self.directory,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )


@pytest.fixture
def cluster(tmp_path, rng):
    np.save(tmp_path / "rows.npy", rng.normal(size=(140_000, 2)))  # more than the sample, so that passes are needed
    cluster = Cluster(tmp_path)
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def get_messages(result):
    """Return the lines of standard error that are not about progress."""
    return [line for line in result.stderr.splitlines() if not re.fullmatch(r"Compiling .*|[A-Z][a-z ]+\.\.\.", line)]


def assert_one_error(result, pattern):
    messages = get_messages(result)
    assert (result.returncode, len(messages)) == (1, 1), result.stderr
    assert re.match(f"Error: .*{pattern}", messages[0]), messages[0]


def create_other_installation(directory, variant):
    """Return the variables under which a process finds no nearkin, or one with other sources."""
    package_directory = directory / variant / "nearkin"
    if variant == "missing":
        package_directory.mkdir(parents=True)
        (package_directory / "__init__.py").write_text("raise ModuleNotFoundError(\"No module named 'nearkin'\")")
    else:
        shutil.copytree(Path(nearkin.__file__).parent, package_directory, ignore=shutil.ignore_patterns("__pycache__"))
        (package_directory / "added.py").write_text("VALUE = 1\n")
    return {"PYTHONPATH": str(package_directory.parent)}


def test_lost_partitions_are_uploaded_again(cluster):
    cluster.start_scheduler()
    workers = [cluster.start_worker() for _ in range(4)]
    expected = cluster.run_command()
    assert (expected.returncode, get_messages(expected)) == (0, [])
    kill_points = [("upload", 12), ("between_passes", 2), ("during_pass", 2)]
    for worker, (hook, call_number) in zip(workers[:-1], kill_points, strict=True):
        actual = cluster.run_command(KILL_HOOK=hook, KILL_CALL=str(call_number), KILL_PIDS=str(worker.pid))
        assert worker.poll() is not None
        assert (actual.returncode, get_messages(actual)) == (0, []), (hook, actual.stderr)
        assert json.loads(actual.stdout) == json.loads(expected.stdout)


@pytest.mark.parametrize("hook", ["upload", "during_pass"])
@pytest.mark.parametrize(("role", "pattern"), [("worker", "no reachable workers"), ("scheduler", "was lost")])
def test_losing_the_cluster_gives_one_error(role, pattern, hook, cluster):
    pids = {"scheduler": cluster.start_scheduler().pid, "worker": cluster.start_worker().pid}
    assert_one_error(cluster.run_command(KILL_HOOK=hook, KILL_CALL="3", KILL_PIDS=str(pids[role])), pattern)


def test_a_suspended_scheduler_gives_one_error(cluster):
    scheduler = cluster.start_scheduler()
    cluster.start_worker()
    variables = {"KILL_HOOK": "during_pass", "KILL_CALL": "2", "KILL_SIGNAL": "SIGSTOP", "REPLY_TIMEOUT": "2"}
    assert_one_error(cluster.run_command(KILL_PIDS=str(scheduler.pid), **variables), "did not answer")


@pytest.mark.parametrize(("variant", "pattern"), [("missing", "has no nearkin"), ("modified", "but the client has")])
@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_another_installation_gives_one_error(role, variant, pattern, cluster):
    variables = {"scheduler": {}, "worker": {}} | {role: create_other_installation(cluster.directory, variant)}
    cluster.start_scheduler(**variables["scheduler"])
    cluster.start_worker(**variables["worker"])
    assert_one_error(cluster.run_command(), f"The {role} at .*{pattern}")


def test_a_wrong_address_gives_one_error(cluster):
    with socket.socket() as reserved_socket:  # bound but not listening, so connections are refused
        reserved_socket.bind(("127.0.0.1", 0))
        port = reserved_socket.getsockname()[1]
        assert_one_error(cluster.run_command(f"tcp://127.0.0.1:{port}"), "refused")
        assert_one_error(cluster.run_command(f"ftp://127.0.0.1:{port}"), "Cannot connect")
    cluster.start_scheduler()
    assert_one_error(cluster.run_command(), "has no workers")


def find_documented_commands(pattern, address=""):
    """Return the commands in docs/scale.md that start with `pattern`, with a loopback interface and address."""
    text = SCALE_PAGE.replace("\\\n", " ").replace("eth0", LOOPBACK_INTERFACE).replace("tls://SCHEDULER:8786", address)
    return [shlex.split(line, comments=True) for line in re.findall(f"^{pattern}.*", text, re.MULTILINE)]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_tls_works_as_documented(cluster):
    other_directory = cluster.directory / "other"
    other_directory.mkdir()
    for directory in (cluster.directory, other_directory):
        for command in find_documented_commands("openssl "):
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
    variables = dict(word.split("=") for command in find_documented_commands("export DASK_") for word in command[1:])
    cluster.start_scheduler(find_documented_commands("dask scheduler .*tls")[0][1:], **variables)
    cluster.start_worker(find_documented_commands("dask worker .*tls", cluster.address)[0][1:], **variables)
    assert cluster.address.startswith("tls://127.0.0.1:")
    result = cluster.run_command(**variables)
    assert (result.returncode, get_messages(result)) == (0, [])
    assert json.loads(result.stdout)["rows"] == 140_000
    listening_addresses = {
        connection.laddr.ip
        for process in cluster.processes
        for connection in psutil.Process(process.pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening_addresses == {"127.0.0.1"}

    assert_one_error(cluster.run_command(), "No TLS certificate")
    assert_one_error(cluster.run_command(cluster.address.replace("tls:", "tcp:")), "must start with tls://")
    untrusted = {name: f"other/{path}" for name, path in variables.items()}
    assert_one_error(cluster.run_command(**untrusted), "TLS connection")
    untrusted_client = {name: path for name, path in untrusted.items() if "CLIENT" in name}
    assert_one_error(cluster.run_command(**variables | untrusted_client), "TLS connection")
    assert_one_error(cluster.run_command(**dict.fromkeys(variables, "absent.pem")), "TLS connection")
