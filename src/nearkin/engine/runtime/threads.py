"""One thread pool for kernels that release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

from nearkin.engine.runtime.costs import MAX_TASK_CYCLES
from nearkin.thread_limits import count_usable_cores, get_thread_count, limit_threads, requested_thread_count

# How long `run_tasks` waits for its workers after an error. One may be compiling, which cannot be interrupted.
_JOIN_TIMEOUT_SECONDS = 0.5
_NO_TIMEOUT = -1
_MIN_POOL_CAPACITY = 8  # so that an `n_jobs` above a small core count is honored

# In a worker thread, the errors of the `run_tasks` call that it is serving.
_task_errors: ContextVar[Sequence[BaseException]] = ContextVar("task_errors", default=())


class _ThreadPool:
    """Daemon threads that serve one queue. Handing a call to a `ThreadPoolExecutor` would take twice as long."""

    def __init__(self) -> None:
        self._queue = SimpleQueue[Callable[[], None]]()
        self._thread_count = 0

    def submit_calls(self, calls: list[Callable[[], None]]) -> None:
        """Enqueue `calls`, and start a thread for each, up to the pool's capacity."""
        while self._thread_count < min(len(calls), max(count_usable_cores(), _MIN_POOL_CAPACITY)):
            self._thread_count += 1
            Thread(target=self._serve_queue, name="nearkin", daemon=True).start()
        for call in calls:
            self._queue.put(call)

    def _serve_queue(self) -> None:
        requested_thread_count.set(1)  # no nested parallelism
        while True:
            self._queue.get()()  # not bound to a name, which would keep the task's arrays alive


@cache
def _get_thread_pool() -> _ThreadPool:
    return _ThreadPool()


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def iter_until_cancelled[Step](steps: Iterable[Step]) -> Iterator[Step]:
    """Yield `steps`; raise InterruptedError once another task of this `run_tasks` call has failed.

    Only the main thread receives SIGINT, so worker threads poll before each step.
    """
    for step in steps:
        if _task_errors.get():
            raise InterruptedError
        yield step


def run_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], thread_count: int
) -> list[Result]:
    """Return `function` of each of `tasks`, in order, using the calling thread and `thread_count` - 1 workers."""
    if thread_count == 1:
        return [function(task) for task in iter_until_cancelled(tasks)]
    pending_tasks = list(enumerate(tasks))[::-1]
    results: list[Any] = [None] * len(pending_tasks)
    errors: list[BaseException] = []

    def run_pending_tasks() -> None:
        try:
            while True:
                try:
                    task_index, task = pending_tasks.pop()
                except IndexError:
                    return
                results[task_index] = function(task)
        except BaseException as error:
            errors.append(error)
            pending_tasks.clear()  # after an error or SIGINT, the other threads stop too

    def run_worker(lock: Lock) -> None:
        if lock.acquire(blocking=False):  # otherwise the caller has finished, and holds the lock
            token = _task_errors.set(errors)
            run_pending_tasks()
            _task_errors.reset(token)
            lock.release()

    # A worker holds its lock while it runs, so the caller waits only for the workers that have started.
    worker_locks = [Lock() for _ in range(min(thread_count, len(pending_tasks)) - 1)]
    try:
        _get_thread_pool().submit_calls([partial(run_worker, lock) for lock in worker_locks])
        with limit_threads(1):
            run_pending_tasks()
        for lock in worker_locks:
            lock.acquire(timeout=_JOIN_TIMEOUT_SECONDS / len(worker_locks) if errors else _NO_TIMEOUT)
    except BaseException as error:  # SIGINT while waiting
        errors.append(error)
        pending_tasks.clear()
    if errors:
        raise errors[0]
    return results


def split_range(item_count: int, thread_count: int, max_block_size: int, multiple: int = 1) -> list[slice]:
    """Split `range(item_count)` into about equal slices, the same number for each of `thread_count` threads.

    The size of a slice is bounded by `max_block_size`, and then rounded up to a multiple of `multiple`.
    """
    blocks_per_thread = -(-item_count // (thread_count * max(max_block_size, multiple)))
    block_count = thread_count * blocks_per_thread or 1
    block_size = max(1, -(-item_count // (block_count * multiple))) * multiple
    return [slice(start, min(start + block_size, item_count)) for start in range(0, item_count, block_size)]


def map_row_blocks[Result](
    function: Callable[[slice], Result],
    row_count: int,
    cycles_per_row: float,
    multiple: int = 1,
    max_block_size: int = 2**31,
) -> list[Result]:
    """Return `function` of consecutive slices of `range(row_count)`, computed on as many threads as the cost warrants.

    A slice costs up to about `MAX_TASK_CYCLES`. `multiple` and `max_block_size` are passed to `split_range`.
    """
    total_cycles = row_count * cycles_per_row
    thread_count = get_thread_count(total_cycles)
    if thread_count == 1 and 0 < row_count <= max_block_size and total_cycles < MAX_TASK_CYCLES:
        return [function(slice(0, row_count))]
    rows_per_task = min(max_block_size, int(MAX_TASK_CYCLES / cycles_per_row))
    return run_tasks(function, split_range(row_count, thread_count, rows_per_task, multiple), thread_count)
