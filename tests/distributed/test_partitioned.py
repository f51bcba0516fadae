"""Dask collections on a cluster of two worker processes, on the loopback interface."""

import json
import os
import signal
import sys

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
import reference
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from paths import EXAMPLES_DIRECTORY
from sklearn.metrics import adjusted_rand_score

from nearkin import KMeans, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.cli.main import main
from nearkin.engine.kmeans.datasets.partitioned import PartitionedDataset

UNEVEN_ROW_COUNTS = (3, 0, 5000, 1, 0, 996, *[200] * 20)  # includes empty blocks, and more than one task merges
ROW_COUNT = sum(UNEVEN_ROW_COUNTS)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


def to_dask_array(array):
    """Return `array` in uneven blocks of rows, each of two columns."""
    return da.from_array(array, chunks=(UNEVEN_ROW_COUNTS, 2)[: array.ndim])


def test_neighbors_and_votes_equal_those_in_memory(client, rng):
    data = reference.make_edge_case_data("ties", ROW_COUNT, 6, rng)
    labels = rng.integers(0, 3, ROW_COUNT)
    dask_data = to_dask_array(data)
    actual = NearestNeighbors(30).fit(dask_data)
    expected = NearestNeighbors(30).fit(data)
    assert_array_equal(actual.kneighbors(data[:40]), expected.kneighbors(data[:40]))
    assert_array_equal(actual.radius_neighbors(data[:1], 1.5)[1][0], expected.radius_neighbors(data[:1], 1.5)[1][0])
    for estimator in (KNeighborsClassifier(4), KNeighborsRegressor(4)):
        assert_allclose(
            estimator.fit(dask_data, to_dask_array(labels)).predict(dask_data[:200]),
            estimator.fit(data, labels).predict(data[:200]),
            rtol=1e-13,
        )


def test_lazy_labels_equal_those_in_memory(client, rng):
    data = rng.normal(size=(ROW_COUNT, 4))
    weights = rng.random(ROW_COUNT)
    dask_data = to_dask_array(data)
    actual = KMeans(9, init=data[:9], max_iter=6).fit(dask_data, sample_weight=to_dask_array(weights))
    expected = KMeans(9, init=data[:9], max_iter=6).fit(data, sample_weight=weights)
    for lazy_labels in (actual.labels_, actual.predict(dask_data), actual.transform(dask_data).argmin(axis=1)):
        assert_array_equal(lazy_labels.compute(), expected.labels_)
    assert actual.inertia_ == pytest.approx(expected.inertia_)


def test_default_fit_of_a_dataframe(client, rng):
    data, expected_labels = reference.make_blobs(300_000, 3, 5, rng)
    frame = dd.from_pandas(pd.DataFrame(data, columns=list("abc")), npartitions=5)
    model = KMeans("auto", random_state=0).fit(frame)
    assert adjusted_rand_score(expected_labels, model.labels_.compute()) > 0.99
    assert list(model.feature_names_in_) == list("abc")
    with pytest.raises(ValueError, match="NaN at row 299999"):
        model.fit(frame.mask(frame == data[-1, 0]))


def test_killing_a_worker_during_the_fit_does_not_change_the_result(client, rng, monkeypatch):
    data = rng.normal(size=(ROW_COUNT, 4))
    expected = KMeans(9, init=data[:9], max_iter=6).fit(to_dask_array(data))
    original_assign = PartitionedDataset.assign_rows
    call_count = 0

    def kill_worker_and_assign(self, centers):
        nonlocal call_count
        call_count += 1
        if call_count == 4:
            keys_by_worker = client.has_what()
            busiest_worker = max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))
            os.kill(client.run(os.getpid)[busiest_worker], signal.SIGKILL)
        return original_assign(self, centers)

    monkeypatch.setattr(PartitionedDataset, "assign_rows", kill_worker_and_assign)
    actual = KMeans(9, init=data[:9], max_iter=6).fit(to_dask_array(data))
    assert call_count == 7
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)
    assert str(actual.history_) == str(expected.history_)


def test_the_command_line_accepts_a_scheduler(client, capsys, monkeypatch):
    input_path = str(EXAMPLES_DIRECTORY / "climate.csv")
    command = ["cluster", input_path, "-k", "5", "--scale", "standard", "--json"]
    command += ["--scheduler", client.scheduler.address]
    assert main(command) == 0
    assert round(json.loads(capsys.readouterr().out)["inertia"], 5) == 40.98355
    monkeypatch.setitem(sys.modules, "dask.distributed", None)
    assert main(command) == 1
    assert 'pip install ".[dask]"' in capsys.readouterr().err
