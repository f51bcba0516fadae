"""The thread limits around a table function or a model's method."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from nearkin.table.polars_pool import require_polars_pool
from nearkin.thread_limits import limit_blas_threads, limit_threads


@contextmanager
def limit_table_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit kernels, table encoding and BLAS to `n_jobs` threads, after checking that polars can run."""
    require_polars_pool()
    with limit_threads(n_jobs), limit_blas_threads():
        yield


@contextmanager
def limit_tuning_threads(n_jobs: int | None) -> Iterator[None]:
    """Like `limit_table_threads`, but BLAS gets one thread, so that its rounding does not depend on `n_jobs`."""
    with limit_table_threads(1), limit_threads(n_jobs):
        yield


def limit_function_threads[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a table function so that all of it runs under its keyword argument `n_jobs`."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        n_jobs: Any = kwargs.get("n_jobs")
        with limit_table_threads(n_jobs):
            return function(*args, **kwargs)

    return call_function


def limit_method_threads[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function whose first argument is a model, so that all of it runs under the model's `n_jobs`."""

    @wraps(method)
    def call_method(*args: P.args, **kwargs: P.kwargs) -> R:
        model: Any = args[0]
        with limit_table_threads(model.n_jobs):
            return method(*args, **kwargs)

    return call_method
