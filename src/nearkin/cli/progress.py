"""Showing the progress of a slow job on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress, TaskID

from nearkin.engine.runtime.progress import COMPILING, use_progress_callback

DISPLAY_DELAY_SECONDS = 1.5  # a shorter job shows no progress


class _ProgressDisplay:
    """A bar on a terminal; elsewhere a line for each stage."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack  # closes the bar
        self._start_time = time.monotonic()
        self._printed_stages: set[str] = set()
        self._bar: tuple[Progress, TaskID] | None = None

    def show_stage(self, stage: str, fraction: float) -> None:
        if stage == COMPILING:
            self._print_once(stage, "Compiling for this processor. This happens once and takes some seconds.")
        elif time.monotonic() - self._start_time < DISPLAY_DELAY_SECONDS:
            return
        elif sys.stderr.isatty():
            self._update_bar(stage, fraction)
        elif COMPILING not in self._printed_stages:  # else the delay is already explained
            self._print_once(stage, f"{stage.capitalize()}...")

    def _print_once(self, stage: str, message: str) -> None:
        if stage not in self._printed_stages:
            self._printed_stages.add(stage)
            print(message, file=sys.stderr, flush=True)

    def _update_bar(self, stage: str, fraction: float) -> None:
        if self._bar is None:
            progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar = self._stack.enter_context(progress), progress.add_task("", total=1)
        progress, task_id = self._bar
        progress.update(task_id, description=stage.capitalize(), completed=fraction)


@contextmanager
def show_progress() -> Iterator[None]:
    """Display what the engine reports while the context is active."""
    with ExitStack() as stack, use_progress_callback(_ProgressDisplay(stack).show_stage):
        yield
