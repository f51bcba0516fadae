"""Sizing the native thread pools for --jobs. Each library reads its variable once, so this precedes their import."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.thread_limits import get_thread_count, limit_threads

_POOL_VARIABLES = (
    "POLARS_MAX_THREADS",
    "POLARS_ASYNC_THREAD_COUNT",
    "RAYON_NUM_THREADS",  # other Rust libraries
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",  # Apple's BLAS
)


@contextmanager
def limit_thread_pools(n_jobs: int | None) -> Iterator[None]:
    """Limit to `n_jobs` threads nearkin, the libraries imported in this context, and the child processes started."""
    with limit_threads(n_jobs):
        if n_jobs in (None, -1):
            yield
            return
        pool_size = min(get_thread_count(), os.cpu_count() or 1)
        previous_values = {name: os.environ[name] for name in _POOL_VARIABLES if name in os.environ}
        os.environ.update(dict.fromkeys(_POOL_VARIABLES, str(pool_size)))
        try:
            yield
        finally:
            for name in _POOL_VARIABLES:
                del os.environ[name]
            os.environ.update(previous_values)
