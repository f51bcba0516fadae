"""The progress bar of an estimator with `verbose` set."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from nearkin.engine.runtime.progress import use_progress_callback


def show_progress(verbose: int) -> AbstractContextManager[None]:
    """Return a context in which the engine's progress is shown on standard error if `verbose`, and else discarded."""
    return _show_progress_bar() if verbose else use_progress_callback(None)


@contextmanager
def _show_progress_bar() -> Iterator[None]:
    # Imported here, so that a fit without `verbose` does not load rich.
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False) as progress:
        task_id = progress.add_task("", total=1)

        def update_bar(stage: str, completed_fraction: float) -> None:
            progress.update(task_id, description=stage.capitalize(), completed=completed_fraction)

        with use_progress_callback(update_bar):
            yield
        update_bar("done", 1)
