"""`nearkin.precompile`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from nearkin.engine.precompilation.tasks import list_all_tasks
from nearkin.engine.precompilation.workers import compile_in_background
from nearkin.engine.runtime.limits import check_choice
from nearkin.engine.runtime.progress import report_progress
from nearkin.kernels.jit.cache import find_writable_directory
from nearkin.kernels.metrics import METRICS
from nearkin.thread_limits import limit_threads


def precompile(
    *,
    metrics: Iterable[str] = ("euclidean",),
    dtypes: Iterable[DTypeLike] = ("float32", "float64"),
    n_jobs: int | None = None,
) -> Path | None:
    """Compile every kernel that a job with default settings can need, so that no later job waits for the compiler.

    Kernels that are in the disk cache are only loaded.

    Parameters
    ----------
    metrics : iterable of str, default=("euclidean",)
        The distances to compile for. "euclidean" is always included.
    dtypes : iterable of dtype, default=("float32", "float64")
        The dtypes of the arrays to compile for. float64, which tables use, is always included.
    n_jobs : int, optional
        Processes to compile in; by default one for each core.

    Returns
    -------
    cache_directory : Path or None
        Where new kernels are written. None if no cache directory is writable; they then serve this process alone.

    Examples
    --------
    >>> import nearkin
    >>> cache_directory = nearkin.precompile(metrics=["cosine"], dtypes=["float32"])  # doctest: +SKIP

    Examples
    --------
    >>> import nearkin
    >>> cache_directory = nearkin.precompile()
    """
    metric_names = [metrics] if isinstance(metrics, str) else list(metrics)
    supported_names = [name for name in METRICS if name != "precomputed"]
    for name in metric_names:
        check_choice("Each of metrics", name, supported_names)
    dtype_names = [_get_dtype_name(dtype) for dtype in ([dtypes] if isinstance(dtypes, str) else dtypes)]
    tasks = list_all_tasks(metric_names, dtype_names)
    with limit_threads(n_jobs), compile_in_background(lambda: tasks):
        for index, task in enumerate(tasks):
            report_progress("precompiling", index / len(tasks))
            task.compile_kernels()
    return find_writable_directory()


def _get_dtype_name(dtype: DTypeLike) -> str:
    with suppress(TypeError):
        if np.dtype(dtype).kind in "fiub":
            return np.dtype(dtype).name
    raise ValueError(f"Each of dtypes must be a real number type, such as float32 or uint8, not {dtype!r}.")
