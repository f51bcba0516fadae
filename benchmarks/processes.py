"""Running Python in a child process, for scenarios that measure a whole command."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from harness import Metrics

_SAMPLING_INTERVAL_SECONDS = 0.02


def run_python(*arguments: Any, **environment: str) -> None:
    """Run the interpreter with `arguments`, and raise RuntimeError if it fails."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True)
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode}: {process.stderr.decode(errors='replace')}")


def measure_peak_memory(*arguments: Any) -> Metrics:
    """Run the interpreter with `arguments`, and sample its resident memory without mapped files. Needs Linux."""
    command = [sys.executable, *map(str, arguments)]
    peak_kibibytes = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("RssAnon:"):
                    peak_kibibytes = max(peak_kibibytes, int(line.split()[1]))
            time.sleep(_SAMPLING_INTERVAL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"peak memory": f"{peak_kibibytes / 2**20:.2f} GiB"}
