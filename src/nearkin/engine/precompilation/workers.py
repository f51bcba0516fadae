"""Compiling in worker processes, since one process compiles on one core. Results are shared through the disk cache."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from nearkin.child_processes import create_child_environment
from nearkin.kernels.jit.cache import compilation_listeners, find_writable_directory
from nearkin.thread_limits import get_thread_count

_WORKER_MODULE = "nearkin.engine.precompilation.worker_main"
_MAX_WORKER_COUNT = 7  # each repeats the start-up and the shared steps, and holds about 0.3 GB


@contextmanager
def compile_in_background(list_tasks: Callable[[], Sequence[Sequence[str]]]) -> Iterator[None]:
    """Once this process has to compile, start workers on the spare cores; end them when the context ends.

    `list_tasks` returns `Task`s. The workers run them in reverse order, so as not to repeat this process's work.
    """
    workers: list[subprocess.Popen[bytes]] = []
    worker_count = min(get_thread_count() - 1, _MAX_WORKER_COUNT)

    def start_workers() -> None:
        compilation_listeners.remove(start_workers)
        if find_writable_directory() is None:
            return
        arguments = [",".join(task) for task in reversed(list_tasks())]
        for worker_index in range(min(worker_count, len(arguments))):
            command = [sys.executable, "-P", "-m", _WORKER_MODULE, *arguments[worker_index::worker_count]]
            with suppress(OSError):  # this process then compiles everything itself
                null = subprocess.DEVNULL
                workers.append(
                    subprocess.Popen(command, stdin=null, stdout=null, stderr=null, env=create_child_environment())
                )

    compilation_listeners.append(start_workers)
    try:
        yield
    finally:
        with suppress(ValueError):
            compilation_listeners.remove(start_workers)
        for worker in workers:
            worker.kill()
            worker.wait()
