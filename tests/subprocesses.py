"""Python child processes. `MALLOC_PERTURB_` makes glibc fill new memory, which exposes uninitialized reads."""

import json
import os
import subprocess
import sys
from pathlib import Path


def run_interpreter(*arguments, **environment):
    """Return the completed process, which must have succeeded."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"MALLOC_PERTURB_": "165"} | {name: str(value) for name, value in environment.items()},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, f"exit status {process.returncode}:\n{process.stderr[-4000:]}"
    return process


def run_python(code, *arguments, **environment):
    """Return what `code` prints."""
    return run_interpreter("-c", code, *arguments, **environment).stdout.strip()


def run_fuzzer(*arguments, **environment):
    """Run `python -m fuzzing`, and return its JSON summary."""
    return json.loads(run_interpreter("-m", "fuzzing", "--verbose", *arguments, **environment).stdout)
