"""Memory-mapped arrays, which the estimators process one partition at a time."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from nearkin import KMeans, KNeighborsClassifier, NearestNeighbors


@pytest.fixture
def create_memmap(tmp_path, monkeypatch):
    """Return a function that writes an array to a new file and maps it, in partitions of 256 kB."""
    monkeypatch.setattr("nearkin.estimators.inputs.MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("nearkin.engine.data.partitions.PARTITION_BYTES", 2**18)
    file_numbers = itertools.count()

    def save_and_map(data):
        path = tmp_path / f"{next(file_numbers)}.npy"
        np.save(path, data)
        return np.load(path, mmap_mode="r")

    return save_and_map


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_lloyd_iterations_equal_those_in_memory(metric, create_memmap, rng):
    data = rng.normal(size=(30_000, 4)) + 3
    weights = rng.integers(0, 3, 30_000)
    mapped = create_memmap(data)
    initial_centers = np.r_[data[:6], -data[:1] * 50]  # the last cluster is empty, so its center is relocated
    options = {"init": initial_centers, "max_iter": 8, "metric": metric}
    actual = KMeans(7, **options).fit(mapped, sample_weight=weights)
    expected = KMeans(7, **options).fit(data, sample_weight=weights)
    assert_array_equal(actual.labels_, expected.labels_)
    assert_array_equal(actual.predict(mapped), expected.labels_)
    assert_allclose(actual.transform(mapped), expected.transform(data), rtol=1e-9)
    assert [record["moved"] for record in actual.history_] == [record["moved"] for record in expected.history_]
    assert actual.score(mapped, sample_weight=weights) == pytest.approx(-expected.inertia_)


def test_default_fit_finds_a_cluster_that_is_not_in_its_sample(create_memmap, rng):
    blobs, _ = reference.make_blobs(1_500_000, 2, 2, rng, spread=30)
    data = np.r_[blobs, np.full((2, 2), 5000.0)]
    KMeans(3, random_state=0).fit(create_memmap(data[:200_000]))  # compiles the kernels before memory is traced
    mapped = create_memmap(data)
    tracemalloc.start()
    try:
        model = KMeans(3, random_state=0).fit(mapped)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.bincount(model.labels_).tolist() == [750_000, 750_000, 2]
    assert peak_bytes < data.nbytes


def test_automatic_k_with_outliers(create_memmap, rng):
    inliers, inlier_labels = reference.make_blobs(38_000, 3, 4, rng)
    mapped = create_memmap(np.r_[inliers, rng.uniform(-300, 300, (2000, 3))])
    model = KMeans("auto", outliers=0.05, random_state=0).fit(mapped)
    assert adjusted_rand_score(np.r_[inlier_labels, [-1] * 2000], model.labels_) > 0.99
    assert_array_equal(model.predict(mapped), model.labels_)


def test_neighbors_and_votes_equal_those_in_memory(create_memmap, rng):
    data = reference.make_edge_case_data("ties", 20_000, 6, rng)
    labels = rng.integers(0, 3, 20_000)
    actual = KNeighborsClassifier(4).fit(create_memmap(data), labels)
    expected = KNeighborsClassifier(4).fit(data, labels)
    assert_array_equal(actual.kneighbors(data[:50], 9000), expected.kneighbors(data[:50], 9000))
    assert_array_equal(actual.predict(data[:500]), expected.predict(data[:500]))
    assert_array_equal(pickle.loads(pickle.dumps(actual)).predict(data[:50]), expected.predict(data[:50]))
    data[19_999, 2] = np.nan
    with pytest.raises(ValueError, match="row 19999, column 2"):
        NearestNeighbors().fit(create_memmap(data))


@pytest.mark.parametrize("options", [{"n_clusters": 4}, {"n_clusters": [3, 4]}, {"n_clusters": 4, "outliers": 0.02}])
def test_annealing_ignores_the_seed_when_it_samples(options, create_memmap, rng):
    mapped = create_memmap(rng.random((140_000, 2)))
    expected = KMeans(search="anneal", random_state=1, **options).fit(mapped)
    actual = KMeans(search="anneal", random_state=2, **options).fit(mapped)
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)


def test_all_zero_sample_weights_are_refused(create_memmap, rng):
    with pytest.raises(ValueError, match="non-zero"):
        KMeans(2, init=[[0], [1]]).fit(create_memmap(rng.random((99, 1))), sample_weight=np.zeros(99))
