"""The connection to a Dask scheduler: timeouts, version checks, and one ClusterError for each failure."""

import logging
import ssl
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from nearkin.distributed.release import get_release

CONNECT_TIMEOUT_SECONDS = 10  # Dask retries for this long, which lets a scheduler finish starting
REPLY_TIMEOUT_SECONDS = 60  # for a request without rows; a worker may have to import from a slow disk
WORKER_TIMEOUT_SECONDS = 20  # without any worker; a nanny restarts one in a few seconds
PAUSE_TIMEOUT_SECONDS = 300  # with every worker paused; spilling to disk can take minutes
POLL_INTERVAL_SECONDS = 0.5  # a lost worker is noticed quickly, at three small requests a poll

_INSTALL_ADVICE = "Install the same nearkin on the client, the scheduler and every worker, and restart them."
_TLS_ADVICE = (
    "A tls:// address needs DASK_DISTRIBUTED__COMM__TLS__CA_FILE, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and "
    "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, from the certificate authority that the scheduler uses."
)


class ClusterError(ValueError):
    """A failure of the cluster that a retry does not repair."""


class Connection:
    """A Dask client whose requests all have a timeout."""

    def __init__(self, client: Any, address: str) -> None:
        self.client = client
        self.address = address
        self._release = get_release()
        self._checked_workers: set[str] = set()

    def send_request(self, method: Callable[..., Any], *args: Any, timeout: float | None = None, **kwargs: Any) -> Any:
        """Call `method` of the client. Raise ClusterError if it has not returned after `timeout` seconds."""
        timeout = timeout or REPLY_TIMEOUT_SECONDS
        self._require_scheduler()
        start_time = time.monotonic()
        try:
            return self.client.sync(partial(method, *args, **kwargs), callback_timeout=timeout)
        except TimeoutError:
            self._require_scheduler()
            if time.monotonic() - start_time < timeout:  # raised by the scheduler or a worker
                raise
            raise ClusterError(f"The Dask cluster at {self.address} did not answer for {timeout:g} seconds.") from None

    def call_scheduler(self, method_name: str, **kwargs: Any) -> Any:
        """Call the scheduler's handler `method_name`."""
        scheduler = self.client.scheduler  # None while the client tries to reconnect
        if scheduler is None:
            raise self._create_disconnect_error()
        return self.send_request(getattr(scheduler, method_name), **kwargs)

    def _require_scheduler(self) -> None:
        if self.client.status != "running":
            raise self._create_disconnect_error()

    def _create_disconnect_error(self) -> ClusterError:
        return ClusterError(f"The connection to the Dask scheduler at {self.address} was lost.")

    def list_workers(self, only_running: bool = False) -> set[str]:
        """Return the addresses of the workers. With `only_running`, omit those that are paused or closing."""
        method_name = "ncores_running" if only_running else "ncores"
        try:
            return set(self.call_scheduler(method_name))
        except OSError:
            raise self._create_disconnect_error() from None

    def check_scheduler(self) -> None:
        """Raise ClusterError unless the scheduler runs the client's release of nearkin."""
        try:
            reply = self.send_request(self.client.run_on_scheduler, get_release)
        except ClusterError:
            raise
        except OSError:
            raise self._create_disconnect_error() from None
        except Exception as error:  # raised on the scheduler
            reply = error
        self._check_release(f"The scheduler at {self.address}", reply)

    def check_workers(self) -> list[str]:
        """Check the release of each new worker, and wait until one is running. Return the running workers."""
        start_time = time.monotonic()
        while True:
            workers = self.list_workers()
            if new_workers := sorted(workers - self._checked_workers):
                self._check_new_workers(new_workers)
            if running_workers := self.list_workers(only_running=True) & self._checked_workers:
                return sorted(running_workers)
            if workers & self._checked_workers:
                timeout = PAUSE_TIMEOUT_SECONDS
                problem = "only workers that are paused for lack of memory"
            else:
                timeout = WORKER_TIMEOUT_SECONDS
                problem = "no reachable workers"
            if time.monotonic() - start_time > timeout:
                raise ClusterError(
                    f"The scheduler at {self.address} has had {problem} for {timeout} seconds. See their logs."
                )
            time.sleep(POLL_INTERVAL_SECONDS)

    def _check_new_workers(self, workers: list[str]) -> None:
        """Check the release of each of `workers`, and record those that reply."""
        with suppress(OSError):  # the next poll reports a lost scheduler
            replies = self.send_request(self.client.run, get_release, workers=workers, on_error="return")
            for worker, reply in replies.items():
                if not isinstance(reply, OSError):  # else the worker has just been lost
                    self._check_release(f"The worker at {worker}", reply)
                    self._checked_workers.add(worker)

    def _check_release(self, subject: str, reply: str | Exception) -> None:
        """Raise ClusterError unless `reply`, the result of `get_release` on `subject`, is the client's release."""
        if isinstance(reply, Exception):
            raise ClusterError(
                f"{subject} has no nearkin, or another version of it ({describe_error(reply)}). {_INSTALL_ADVICE}"
            )
        if reply != self._release:
            raise ClusterError(
                f"{subject} has nearkin version {reply}, but the client has {self._release}. {_INSTALL_ADVICE}"
            )


def describe_error(error: BaseException) -> str:
    """Return the type and the first line of `error`."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


@contextmanager
def connect_scheduler(address: str) -> Iterator[Connection]:
    """Connect to the scheduler at `address`, and check that it and its workers run this nearkin."""
    try:
        from dask.distributed import Client
    except ImportError:
        message = 'Running on a cluster needs Dask. In the source directory of nearkin, run: pip install ".[dask]"'
        raise ImportError(message) from None
    with _silence_dask():
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except Exception as error:  # Dask reports a wrong address or TLS setting with many exception types
            raise ClusterError(_describe_connect_error(address, error)) from None
        try:
            connection = Connection(client, address)
            connection.check_scheduler()
            if not connection.list_workers():
                raise ClusterError(f"The scheduler at {address} has no workers. Start some with: dask worker {address}")
            connection.check_workers()
            yield connection
        finally:
            with suppress(OSError):  # includes the timeout, if the scheduler does not answer
                client.close(timeout=CONNECT_TIMEOUT_SECONDS)


def _describe_connect_error(address: str, error: BaseException) -> str:
    """Return the message for the `error` that Dask raised while connecting to `address`."""
    cause = error.__cause__ or error
    is_tls = address.startswith("tls://")
    if isinstance(cause, TypeError) and is_tls:  # Dask's error for a missing SSL context
        return f"No TLS certificate is configured for {address}. {_TLS_ADVICE}"
    if isinstance(cause, ssl.SSLError | FileNotFoundError | PermissionError) and is_tls:
        return f"The TLS connection to {address} failed ({describe_error(cause)}). {_TLS_ADVICE}"
    if not isinstance(error, OSError):
        return f"Cannot connect to a Dask scheduler at {address} ({describe_error(error)})."
    if "ConnectionRefusedError" in describe_error(cause):
        return f"No Dask scheduler answers at {address}: the connection was refused."
    if is_tls:
        return f"No Dask scheduler answers at {address}, or it does not accept this TLS connection. {_TLS_ADVICE}"
    # Dask reports only its last attempt, which may time out even if all the others were refused.
    return (
        f"No Dask scheduler answers at {address}: the connection was refused or timed out. "
        "If it uses TLS, its address must start with tls://."
    )


@contextmanager
def _silence_dask() -> Iterator[None]:
    """Suppress the logs and warnings of Dask's client, whose failures are retried or raised as ClusterError."""
    previous_level = logging.root.manager.disable
    logging.disable()  # several of Dask's loggers set their own level, and tornado and asyncio log as well
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"distributed\b")
            yield
    finally:
        logging.disable(previous_level)
