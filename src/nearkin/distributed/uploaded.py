"""Partitions that the client uploads to the workers, and uploads again when a worker is lost.

Dask cannot recompute scattered data, so recovery is driven from here. The client holds one partition at a time.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import KilledWorker
from numpy.typing import DTypeLike

from nearkin._typing import Array
from nearkin.distributed.client import POLL_INTERVAL_SECONDS, ClusterError, Connection, describe_error
from nearkin.distributed.partitioned import DaskPartitionedArray, build_reduction, prepare_partition
from nearkin.engine.data.partitions import MapReduce, PartitionedArray, RowPartition
from nearkin.engine.data.validation import InvalidValueError

MAX_ATTEMPTS = 5  # for one pass; workers that die more often than that are being killed by the job itself
_UPLOAD_TIMEOUT_SECONDS = 300  # a partition of 64 MB at 2 Mbit/s


class UploadedPartitionedArray(PartitionedArray):
    """The partitions that `loaders` return, of `row_counts` rows each, held by the workers of `connection`."""

    def __init__(
        self,
        connection: Connection,
        loaders: Sequence[Callable[[], Array]],
        row_counts: Sequence[int],
        column_count: int,
    ) -> None:
        self._connection = connection
        self._loaders = loaders
        self._start_rows = [0, *accumulate(row_counts)]
        self._uploads: dict[int, Any] = {}  # the future of each partition's rows, by partition index
        self._upload_counter = count()  # uploads are assigned to the workers round-robin
        self.shape = (self._start_rows[-1], column_count)

    def prepare_partitions(self, create_state: Callable[[RowPartition], Any]) -> MapReduce:
        """Return a function that reduces over `create_state` of each partition, and recreates the lost states."""
        prepare = partial(prepare_partition, create_state)
        futures: dict[int, Any] = {}  # the future of each prepared partition, by partition index
        upload_keys: dict[int, str] = {}  # the key of the upload from which each future was prepared

        def run_pass(map_function: Callable[[Any], Any], merge_results: Callable[[list[Any]], Any]) -> Any:
            client = self._connection.client
            self._upload_missing_partitions()
            for index, upload in self._uploads.items():
                if upload_keys.get(index) != upload.key or futures[index].status in ("cancelled", "error"):
                    futures[index] = client.submit(prepare, upload, None, self._start_rows[index], pure=False)
                    upload_keys[index] = upload.key
            partitions = [futures[index] for index in sorted(futures)]
            reduction = build_reduction(partitions, map_function, merge_results)
            return self._wait_for_result(client.compute(reduction, optimize_graph=False))

        return partial(self._run_with_retries, run_pass)

    def _run_with_retries(self, run_pass: Callable[..., Any], *arguments: Any) -> Any:
        """Call `run_pass`, and retry it after the loss of a worker.

        A pass depends only on its arguments and merges in a fixed order, so a retry gives bit-identical results.
        """
        connection = self._connection
        for _ in range(MAX_ATTEMPTS):
            workers = connection.list_workers()
            try:
                return run_pass(*arguments)
            except (ClusterError, InvalidValueError):
                raise
            except Exception as error:
                description = describe_error(error)
                connection.check_workers()  # a lost scheduler, or a new worker without nearkin, may be the cause
                is_connection_error = isinstance(error, CancelledError | KilledWorker | OSError)
                if not is_connection_error and workers <= connection.list_workers():  # no worker was lost
                    raise ClusterError(
                        f"The job failed on the Dask cluster at {connection.address} ({description})."
                    ) from None
        raise ClusterError(
            f"One pass failed {MAX_ATTEMPTS} times on the Dask cluster at {connection.address} ({description}). "
            "The workers may have too little memory for the rows; see their logs."
        )

    def _find_missing_partitions(self) -> list[int]:
        """Return the indices of the partitions that no worker stores."""
        keys = [upload.key for upload in self._uploads.values()]
        # Client.who_has raises for a lost future.
        workers_by_key = self._connection.call_scheduler("who_has", keys=keys)
        stored_indices = {index for index, upload in self._uploads.items() if workers_by_key.get(upload.key)}
        return [index for index in range(len(self._loaders)) if index not in stored_indices]

    def _upload_missing_partitions(self) -> None:
        """Load each missing partition, and send it to a running worker."""
        connection = self._connection
        connection.check_workers()
        for index in self._find_missing_partitions():
            workers = connection.check_workers()
            worker = workers[next(self._upload_counter) % len(workers)]
            scatter = partial(connection.client.scatter, self._loaders[index](), workers=[worker], hash=False)
            self._uploads[index] = connection.send_request(scatter, timeout=_UPLOAD_TIMEOUT_SECONDS)

    def _wait_for_result(self, future: Any) -> Any:
        """Return the result of `future`. Poll for lost workers and partitions, for which Dask would wait forever."""
        while True:
            try:
                return future.result(timeout=POLL_INTERVAL_SECONDS)
            except TimeoutError:
                if future.status == "error":  # the task itself may have raised TimeoutError
                    raise future.exception() from None
                self._connection.check_workers()
                if self._find_missing_partitions():
                    raise CancelledError from None

    def map_rows(self, function: Callable[[Array], Array], dtype: DTypeLike, width: int | None = None) -> Any:
        """Return a Dask array of the results of `function`, which is valid until an upload is lost."""
        return DaskPartitionedArray(self.to_array()).map_rows(function, dtype, width)

    def with_weights(self, weights: Any) -> PartitionedArray:
        """Return the partitions with the sample `weights`. The result does not recover from a lost upload."""
        return DaskPartitionedArray(self.to_array()).with_weights(weights)

    def to_array(self) -> Any:
        """Return the uploaded rows as a Dask array."""
        blocks = [
            da.from_delayed(self._uploads[index], (stop - start, self.shape[1]), np.float64)
            for index, (start, stop) in enumerate(pairwise(self._start_rows))
        ]
        return da.concatenate(blocks)
