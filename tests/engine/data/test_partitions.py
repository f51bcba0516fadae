"""The contract of `PartitionedArray`, for local and Dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.distributed.partitioned import DaskPartitionedArray
from nearkin.engine.data.partitions import partition_mapped_array
from nearkin.engine.data.validation import validate_array


@pytest.fixture(params=["local", "dask"])
def create_array(request, monkeypatch):
    monkeypatch.setattr("nearkin.engine.data.partitions.PARTITION_BYTES", 160)  # 10 rows
    with dask.config.set(scheduler="synchronous"):
        if request.param == "local":
            yield partition_mapped_array
        else:
            yield lambda data: DaskPartitionedArray(da.from_array(data, chunks=(10, 2)))


def test_partitions_are_merged_in_row_order_with_their_weights(create_array, rng):
    data = rng.random((200, 2))
    map_reduce = create_array(data).with_weights(data[:, 0]).prepare_partitions(lambda partition: partition)
    assert_array_equal(map_reduce(lambda partition: partition.data, np.concatenate), data)
    assert_array_equal(map_reduce(lambda partition: partition.weights, np.concatenate), data[:, 0])
    assert_array_equal(map_reduce(lambda partition: [partition.start_row], np.concatenate), range(0, 200, 10))


def test_map_rows_keeps_the_row_order_and_offsets_errors(create_array, rng):
    data = rng.random((30, 2))
    assert_array_equal(create_array(data).to_array(), data)
    assert_array_equal(create_array(data).map_rows(lambda block: block[:, 0], float), data[:, 0])
    data[25, 1] = np.nan
    with pytest.raises(ValueError, match="row 25, column 1"):
        np.asarray(create_array(data).map_rows(validate_array, float, 2))
