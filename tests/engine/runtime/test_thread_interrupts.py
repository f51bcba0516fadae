"""KeyboardInterrupt during work on the thread pool and in a kernel."""

import itertools
import signal
import threading

import numpy as np
import pytest

from nearkin.engine.runtime.threads import iter_until_cancelled, run_tasks
from nearkin.kernels.data.hashing import group_duplicate_rows
from nearkin.thread_limits import limit_threads

TIMEOUT_SECONDS = 60


def test_an_interrupt_stops_the_other_threads():
    completed_tasks = []

    def run_task(task):
        if task == 3:
            raise KeyboardInterrupt
        np.sort(np.random.default_rng(task).random(20_000))
        completed_tasks.append(task)

    with pytest.raises(KeyboardInterrupt):
        run_tasks(run_task, range(100_000), 3)
    assert len(completed_tasks) < 10_000


def test_an_interrupt_cancels_the_running_task_of_a_worker_thread():
    has_started = threading.Event()
    has_ended = threading.Event()

    def run_task(_):
        if threading.current_thread() is threading.main_thread():
            has_started.wait(TIMEOUT_SECONDS)
            raise KeyboardInterrupt
        try:
            for _ in iter_until_cancelled(itertools.count()):
                has_started.set()
        finally:
            has_ended.set()

    with pytest.raises(KeyboardInterrupt):
        run_tasks(run_task, range(2), 2)
    assert has_ended.wait(TIMEOUT_SECONDS)


def test_an_interrupt_in_a_kernel_raises_keyboard_interrupt(rng):
    data = rng.random((500_000, 2))
    group_duplicate_rows(data[:5])  # compiles the kernel
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), limit_threads(None):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
            while True:
                group_duplicate_rows(data)
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
