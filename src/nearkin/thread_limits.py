"""How many threads a call may use: `n_jobs`, OMP_NUM_THREADS and threadpoolctl."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from numbers import Integral
from threading import Lock
from typing import Any

# The least work, in processor cycles, that a thread is given: several times the cost of waking one (empirical).
MIN_CYCLES_PER_THREAD = 300_000
_OPENBLAS_MAX_THREADS = 64  # compiled into the wheels of NumPy and SciPy, and so their default on larger machines

# The `n_jobs` of the innermost `limit_threads`.
requested_thread_count: ContextVar[int | None] = ContextVar("n_jobs", default=None)
# Holds at most one count. Reading the limits of the native libraries takes as long as a small kernel call.
_allowed_count_cache: ContextVar[list[int]] = ContextVar("allowed_thread_count")


@cache
def count_usable_cores() -> int:
    """Return the number of cores that the affinity mask and the container's quota allow."""
    from joblib import cpu_count

    return cpu_count()


@cache
def _get_blas_lock() -> Lock:
    """Return the lock that `limit_blas_threads` holds while it has lowered the process-wide BLAS thread count."""
    return Lock()


# The BLAS thread counts, by library path, that `limit_blas_threads` will restore.
_saved_blas_counts: dict[str, int] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=count_usable_cores.cache_clear)
    os.register_at_fork(after_in_child=_get_blas_lock.cache_clear)


class limit_threads:
    """Within this context, use `n_jobs` threads: None or -1 for all, -2 for all but one."""

    def __init__(self, n_jobs: int | None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
        self._n_jobs = None if n_jobs is None else int(n_jobs)

    def __enter__(self) -> None:
        self._token = requested_thread_count.set(self._n_jobs)
        self._cache_token = _allowed_count_cache.set([])

    def __exit__(self, *exception_info: object) -> None:
        _allowed_count_cache.reset(self._cache_token)
        requested_thread_count.reset(self._token)


def get_thread_count(cycles: float = float("inf")) -> int:
    """Return the thread count for a job that costs `cycles` processor cycles, within the current `n_jobs`."""
    if cycles < 2 * MIN_CYCLES_PER_THREAD:
        return 1
    thread_count = requested_thread_count.get() or -1
    if thread_count < 0:  # as in joblib, -1 is all allowed threads and -2 all but one
        cached_counts = _allowed_count_cache.get([])
        if not cached_counts:
            cached_counts.append(_get_allowed_thread_count())
        thread_count = max(1, cached_counts[0] + 1 + thread_count)
    return int(min(thread_count, cycles / MIN_CYCLES_PER_THREAD))


def _get_allowed_thread_count() -> int:
    """Return the number of usable cores, lowered by OMP_NUM_THREADS and by threadpoolctl.

    threadpoolctl stores a limit only in the native libraries, so it is read from them. That also finds a limit that
    was set before nearkin was imported.
    """
    thread_count = count_usable_cores()
    # joblib sets OMP_NUM_THREADS in its worker processes.
    thread_count = min(thread_count, _read_count_variable("OMP_NUM_THREADS") or thread_count)
    if "threadpoolctl" not in sys.modules:  # then it has set no limit
        return thread_count
    from threadpoolctl import get_cached_controller

    for library, default_count in _find_limitable_libraries(get_cached_controller()):
        current_count = _saved_blas_counts.get(library.filepath) or library.num_threads
        if current_count and current_count != default_count:
            thread_count = min(thread_count, current_count)
    return thread_count


def _read_count_variable(name: str) -> int:
    """Return the thread count in the environment variable `name`, or 0 if it holds none."""
    text = os.environ.get(name, "").split(",")[0].strip()
    return int(text) if text.isdecimal() else 0


@lru_cache(1)
def _find_limitable_libraries(controller: Any) -> list[tuple[Any, int]]:
    """Return each loaded OpenMP, OpenBLAS and MKL library with its default thread count.

    A default does not limit nearkin: OPENBLAS_NUM_THREADS=1, for example, applies only to OpenBLAS.
    """
    libraries = controller.select(internal_api=["openmp", "openblas", "mkl"]).lib_controllers
    return [(library, _get_default_thread_count(library.internal_api)) for library in libraries]


def _get_default_thread_count(internal_api: str) -> int:
    """Return the thread count of a library with threadpoolctl's `internal_api` while no limit is set."""
    from joblib import cpu_count

    if internal_api == "openblas":
        configured_count = _read_count_variable("OPENBLAS_NUM_THREADS") or _read_count_variable("GOTO_NUM_THREADS")
        return configured_count or min(count_usable_cores(), _OPENBLAS_MAX_THREADS)
    if internal_api == "mkl":
        return _read_count_variable("MKL_NUM_THREADS") or cpu_count(only_physical_cores=True)
    return count_usable_cores()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Lower the BLAS thread count to the `n_jobs` of the enclosing `limit_threads`, and restore it on exit.

    The count is process-wide. Among overlapping calls only the first changes it, so none restores a stale value.
    """
    lock = _get_blas_lock()
    if requested_thread_count.get() in (None, -1) or not lock.acquire(blocking=False):
        yield
        return
    try:
        from threadpoolctl import get_cached_controller

        max_count = get_thread_count()
        blas = get_cached_controller().select(user_api="blas")
        blas_counts = {library.filepath: library.num_threads or 1 for library in blas.lib_controllers}
        _saved_blas_counts.update(blas_counts)
        paths_above_limit = [path for path, blas_count in blas_counts.items() if blas_count > max_count]
        with blas.select(filepath=paths_above_limit).limit(limits=max_count):
            yield
    finally:
        _saved_blas_counts.clear()
        lock.release()
