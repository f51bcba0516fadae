"""polars' thread pool and `fork`.

polars starts its pool on first use and never starts it again. A child that is forked after that inherits the pool
without its threads, and blocks forever on the first operation that needs them.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

import polars as pl

# The probe takes about a millisecond. It is only waited for when no thread of the pool can be seen.
_PROBE_TIMEOUT_SECONDS = 2.0
_THREAD_DIRECTORY = Path("/proc/self/task")  # exists on Linux only
_MAX_THREAD_NAME_LENGTH = 15  # Linux truncates longer names
_IMPORT_PID = os.getpid()

_FORK_MESSAGE = (
    "This process was forked after polars had started its threads, so polars would hang here. "
    'Start worker processes with multiprocessing.get_context("spawn"), or with "forkserver" after calling '
    'multiprocessing.set_forkserver_preload([]). With "fork", start them before any work on a table; '
    "nearkin.load may come first."
)


@dataclass
class _PoolState:
    owner_pid: int | None = None  # of the process in which the pool is known to run
    probe: Thread | None = None  # at most one per process, because it may never end
    probe_pid: int | None = None
    is_forkserver_configured: bool = False


_state = _PoolState()


def require_polars_pool() -> None:
    """Raise RuntimeError if the threads of polars' pool were lost in a fork. This may start the pool."""
    pid = os.getpid()
    if _state.owner_pid == pid:
        return
    if _state.owner_pid is not None or not _is_pool_running():
        raise RuntimeError(_FORK_MESSAGE)
    _state.owner_pid = pid
    configure_forkserver()


def configure_forkserver() -> None:
    """Make forkserver workers import `__main__` after the fork, as spawned workers do.

    By default the server imports it before it forks, and a script's module-level work on tables starts the pool there.
    """
    if _state.is_forkserver_configured:
        return
    from multiprocessing import forkserver

    _state.is_forkserver_configured = True
    module_names = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]  # there is no public getter
    forkserver.set_forkserver_preload([name for name in module_names if name != "__main__"])


def skip_forkserver_configuration() -> None:
    """Save the import of `multiprocessing` in a program that starts no worker processes."""
    _state.is_forkserver_configured = True


def _is_pool_running() -> bool:
    """Test the pool itself, because the parent process may have used polars without importing nearkin."""
    if _has_pool_threads() or not _may_be_forked():
        return True
    probe = _state.probe
    if probe is None or _state.probe_pid != os.getpid():
        probe = Thread(target=_run_pool_task, name="nearkin-polars-probe", daemon=True)
        probe.start()
        _state.probe = probe
        _state.probe_pid = os.getpid()
    probe.join(_PROBE_TIMEOUT_SECONDS)
    return not probe.is_alive() or _has_pool_threads()


def _may_be_forked() -> bool:
    """Linux is always probed: its thread names tell a busy pool from a lost one."""
    if _THREAD_DIRECTORY.exists() or os.getpid() != _IMPORT_PID:
        return True
    import multiprocessing

    return multiprocessing.parent_process() is not None


def _has_pool_threads() -> bool:
    prefix = f"{os.environ.get('POLARS_THREAD_NAME', 'polars')}-"[:_MAX_THREAD_NAME_LENGTH]
    for path in _THREAD_DIRECTORY.glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            if re.fullmatch(rf"{re.escape(prefix)}\d*\n", path.read_text(errors="replace")):
                return True
    return False


def _run_pool_task() -> None:
    """A gather of several columns runs on the pool, whatever its size."""
    pl.DataFrame({"a": [0, 1], "b": [0, 1]})[[1, 0]]
