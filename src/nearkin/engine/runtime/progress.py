"""Reporting the progress of a long job to a callback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nearkin.kernels.jit.cache import compilation_listeners

COMPILING = "compiling"  # the stage that is reported when a kernel starts to compile

# Called with the name of a stage and its completed fraction, from 0 to 1.
ProgressCallback = Callable[[str, float], object]

_current_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def use_progress_callback(callback: ProgressCallback | None) -> Iterator[None]:
    """Send the progress reports of this context to `callback`, or discard them if it is None."""
    token = _current_callback.set(callback)
    try:
        yield
    finally:
        _current_callback.reset(token)


def report_progress(stage: str, completed_fraction: float) -> None:
    """Pass `stage` and `completed_fraction`, capped at 1, to the current callback."""
    if callback := _current_callback.get():
        callback(stage, min(completed_fraction, 1.0))


compilation_listeners.append(lambda: report_progress(COMPILING, 0))
