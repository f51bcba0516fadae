"""Arrays and parameters that a conversion could change silently, and memory that a model does not own."""

import copy
import datetime
import gc
import pickle
import tracemalloc
from multiprocessing.shared_memory import SharedMemory

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import nearkin
from nearkin import (
    KMeans,
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
    ShapeClustering,
)


@pytest.fixture
def data(rng):
    """Five clusters of different sizes, so that their order by size is unique."""
    labels = np.r_[np.tile(np.arange(5), 60), np.repeat(np.arange(5), [20, 40, 60, 80, 100])]
    return 10 * rng.normal(size=(5, 4))[labels] + rng.normal(size=(600, 4))


@pytest.fixture
def zero_in_memory_limit(monkeypatch):
    monkeypatch.setattr("nearkin.estimators.inputs.MAX_IN_MEMORY_BYTES", 0)


@pytest.mark.parametrize("integer_type", [np.int8, np.uint8, np.int64, np.uint64])
def test_numpy_integers_are_equivalent_to_python_integers(integer_type, data):
    classes = np.arange(600) % 5
    table = pd.DataFrame(data).add_prefix("x").assign(y=classes)
    for compute_result in (
        lambda to_int: NearestNeighbors(to_int(127), n_jobs=to_int(127)).fit(data).kneighbors()[1],
        lambda to_int: NearestNeighbors().fit(data).kneighbors(data, to_int(127))[1],
        lambda to_int: KNeighborsTransformer(to_int(127)).fit_transform(data).indices,
        lambda to_int: KNeighborsClassifier(to_int(127)).fit(data, classes).predict_proba(None),
        lambda to_int: KNeighborsRegressor(to_int(127), p=to_int(1)).fit(data, classes).predict(data),
        lambda to_int: KNeighborsRegressor([to_int(3), to_int(127)]).fit(data, classes).predict(data),
        lambda to_int: (
            KMeans(to_int(127), n_init=to_int(2), max_iter=to_int(127), random_state=to_int(1)).fit(data).labels_
        ),
        lambda to_int: KMeans([to_int(4), to_int(5)], random_state=0).fit(data).labels_,
        lambda to_int: ShapeClustering(to_int(100)).fit(data).labels_,
        lambda to_int: nearkin.cluster(table, to_int(100), seed=to_int(1)).labels,
        lambda to_int: nearkin.regress(table, "y", to_int(127)).predict(table)["predicted"],
        lambda to_int: nearkin.classify(table[:100], "y", [to_int(3), to_int(127)]).predict(table)["predicted"],
        lambda to_int: nearkin.neighbors(table).query(k=to_int(127))["rank"],
    ):
        assert_array_equal(compute_result(integer_type), compute_result(int))


def test_masked_values_are_refused_in_every_argument(data):
    masked = np.ma.masked_array(data, np.arange(data.size) == 5)
    column = abs(data[:, 1])
    masked_column = abs(masked[:, 1])
    for call in (
        lambda: NearestNeighbors().fit(masked),
        lambda: NearestNeighbors().fit(list(masked)),
        lambda: NearestNeighbors().fit(data).kneighbors(masked),
        lambda: NearestNeighbors().fit(data).radius_neighbors(data, masked_column),
        lambda: NearestNeighbors(metric_params={"w": abs(masked[1])}).fit(data),
        lambda: KNeighborsRegressor().fit(data, masked_column),
        lambda: KNeighborsRegressor().fit(data, column, masked_column),
        lambda: KNeighborsClassifier().fit(data, masked_column.astype(int)),
        lambda: KMeans(3).fit(data, sample_weight=masked_column),
        lambda: KMeans(3, init=masked[:3]).fit(data),
        lambda: KMeans(3, init=lambda *_, **__: masked[:3]).fit(data),
    ):
        with pytest.raises(ValueError, match="masked"):
            call()
    unmasked = np.ma.masked_array(data)
    assert_array_equal(NearestNeighbors(1).fit(unmasked).kneighbors(unmasked)[1][:, 0], np.arange(600))


DATES = [datetime.datetime(2020, 1, day) for day in (1, 2, 3)]
NON_NUMERIC_INPUTS = {
    "string array": np.array([["a"], ["b"], ["c"]]),
    "bytes array": np.array([[b"a"], [b"b"], [b"c"]]),
    "object array": np.array([[1, "a"], [2, "b"], [3, "c"]], object),
    "list": [[1, "a"], [2, "b"], [3, "c"]],
    "list of dates": [[1, date] for date in DATES],
    "pandas strings": pd.DataFrame({"a": [1, 2, 3], "b": ["a", "b", "c"]}),
    "pandas categories": pd.DataFrame({"a": [1, 2, 3], "b": pd.Categorical(["a", "b", "c"])}),
    "pandas dates": pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": DATES}),
    "polars strings": pl.DataFrame({"a": [1, 2, 3], "b": ["a", "b", "c"]}),
    "arrow strings": pa.table({"a": [1, 2, 3], "b": ["a", "b", "c"]}),
}


@pytest.mark.parametrize("name", NON_NUMERIC_INPUTS)
def test_the_error_for_text_and_dates_recommends_the_table_encoder(name):
    with pytest.raises(ValueError, match=r"(?s)KMeans needs numbers.*TableEncoder"):
        KMeans(2).fit(NON_NUMERIC_INPUTS[name])


@pytest.mark.parametrize(
    ("X", "message"),
    [([1, 2, 3], "2D array"), ([[1, 2], [3]], "inhomogeneous"), (pd.DataFrame({"a": [1j, 2j]}), "Complex")],
)
def test_other_errors_do_not_recommend_the_table_encoder(X, message):
    with pytest.raises(ValueError, match=message) as error_info:
        KMeans(2).fit(X)
    assert "TableEncoder" not in str(error_info.value)


CONTAINERS = {
    "int64": lambda values: values[:, None],
    "negative": lambda values: -values[:, None],
    "uint64": lambda values: values[:, None].astype(np.uint64) * np.uint64(8),
    "long": lambda values: np.r_[np.zeros(9000, np.int64), values][:, None],
    "object": lambda values: values[:, None].astype(object),
    "list with floats": lambda values: [[value, 0.5] for value in values.tolist()],
    "sparse": lambda values: csr_array(values[:, None]),
    "pandas": lambda values: pd.DataFrame({"a": values, "b": 0.5}),
    "nullable": lambda values: pd.DataFrame({"a": pd.array(values, "Int64")}),
    "polars": lambda values: pl.DataFrame({"a": values, "b": 0.5}),
    "arrow": lambda values: pa.table({"a": values, "b": np.full(len(values), 0.5)}),
    "dask": lambda values: da.from_array(values[:, None], chunks=(30, 1)),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_large_integers_are_exact_or_refused(name):
    seconds = 1_700_000_000 + np.arange(100)
    exact = CONTAINERS[name](seconds * 10**9)
    rounded = CONTAINERS[name](seconds * 10**9 + 1)
    model = NearestNeighbors(n_neighbors=2).fit(exact)
    assert model.kneighbors(exact)[0][-1].tolist() == [0, 8e9 if name == "uint64" else 1e9]
    for call in (NearestNeighbors().fit, KMeans(2).fit, model.kneighbors):
        with pytest.raises(ValueError, match=r"2\*\*53"):
            call(rounded)


@pytest.mark.parametrize("exponent", [-1000, -560, -200, 200, 490])
@pytest.mark.parametrize("container", [np.array, csr_array, lambda data: da.from_array(data, chunks=(200, 4))])
def test_kmeans_gives_the_same_clusters_at_any_scale(exponent, container, data):
    scaled = np.ldexp(data, exponent)
    for get_options in (lambda X: {"init": X[:5] + X[5:10], "tol": 0}, lambda X: {"random_state": 0}):
        expected = KMeans(5, **get_options(data)).fit(container(data))
        actual = KMeans(5, **get_options(scaled)).fit(container(scaled))
        assert_array_equal(actual.labels_, expected.labels_)
        assert_allclose(actual.cluster_centers_, np.ldexp(expected.cluster_centers_, exponent))
        assert_allclose(actual.inertia_, np.ldexp(expected.inertia_, 2 * exponent))


def test_kmeans_chooses_k_for_tiny_values_beside_a_constant_column(data):
    assert KMeans("auto", random_state=0).fit(np.c_[data * 1e-170, np.ones(600)]).n_clusters_ == 5
    with pytest.raises(ValueError, match="underflow"):
        KMeans(5, outliers=0.1).fit(data * 1e-170)


@pytest.mark.parametrize("exponent", [-1000, 480])
def test_kmeans_gives_the_same_clusters_for_any_scale_of_the_weights(exponent, data, rng):
    weights = rng.random(600)
    expected = KMeans(9, random_state=0).fit(data, sample_weight=weights)
    actual = KMeans(9, random_state=0).fit(data, sample_weight=np.ldexp(weights, exponent))
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.inertia_, np.ldexp(expected.inertia_, exponent))


@pytest.mark.parametrize("exponent", [-600, 490])
def test_estimated_distances_and_scores_do_not_depend_on_the_scale(exponent, data):
    scaled = np.ldexp(data, exponent)
    expected_distances, expected_indices = NearestNeighbors(metric="mahalanobis").fit(data).kneighbors()
    actual_distances, actual_indices = NearestNeighbors(metric="mahalanobis").fit(scaled).kneighbors()
    assert_array_equal(actual_indices, expected_indices)
    assert_allclose(actual_distances, expected_distances)
    expected = KNeighborsRegressor("auto").fit(data, data[:, 0])
    actual = KNeighborsRegressor("auto").fit(data, scaled[:, 0])
    assert actual.k_scores_ == pytest.approx(expected.k_scores_)


def test_values_that_would_overflow_are_refused(data):
    for call, message in (
        (lambda: KNeighborsRegressor().fit(data, np.full(600, 1e308)), "y contains"),
        (lambda: KNeighborsRegressor().fit(data, data[:, 0]).partial_fit(data[:1], [-1e200]), "y contains"),
        (lambda: KMeans(2).fit(data, sample_weight=np.full(600, 1e308)), "sample_weight contains"),
        (lambda: NearestNeighbors(p=1, metric_params={"w": [1e300] * 4}).fit(data), "overflow"),
        (lambda: NearestNeighbors(metric="mahalanobis").fit(data * 1e-200).kneighbors(data * 1e140), "overflow"),
        (lambda: NearestNeighbors(metric="seuclidean").fit(data * 1e-200), "variance"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("degrees", [[48.9, 2.3], [1.35, 103.8]], ids=["Paris", "Singapore"])
def test_haversine_refuses_degrees_in_every_method(degrees):
    radians = np.radians([[48.9, 2.3], [40.7, -74.0], [35.7, 139.7]])
    model = NearestNeighbors(1, metric="haversine").fit(radians)
    for call in (
        model.kneighbors,
        model.radius_neighbors,
        model.partial_fit,
        NearestNeighbors(metric="haversine").fit,
        NearestNeighbors(1, metric="haversine").fit(da.from_array(radians)).kneighbors,
        KNeighborsClassifier(1, metric="haversine").fit(radians, [0, 1, 2]).predict,
        KNeighborsRegressor(1, metric="haversine").fit(radians, [0, 1, 2]).predict,
    ):
        with pytest.raises(ValueError, match="radians"):
            call([degrees])


@pytest.mark.parametrize("is_large", [False, True])
def test_shared_memory_may_be_released_after_the_fit(is_large, data, request):
    if is_large:
        request.getfixturevalue("zero_in_memory_limit")
    memory = SharedMemory(create=True, size=data.nbytes)
    shared = np.ndarray(data.shape, buffer=memory.buf)
    shared[:] = data
    model = NearestNeighbors(1).fit(shared)
    shared[:] = 0
    del shared
    memory.close()
    memory.unlink()
    assert model.kneighbors(data[:3])[1][:, 0].tolist() == [0, 1, 2]


def test_a_small_mapped_file_is_copied(data, tmp_path):
    np.save(tmp_path / "rows.npy", data)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r+")
    model = NearestNeighbors(1).fit(mapped)
    mapped[:] = 0
    assert model.kneighbors(data[:3])[1][:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("change", ["one value", "swapped rows", "truncated"])
def test_a_large_mapped_file_that_changed_is_reported(change, data, tmp_path, zero_in_memory_limit):
    np.save(tmp_path / "rows.npy", data)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r+")
    model = KNeighborsRegressor(1).fit(mapped, np.arange(600))
    assert model.predict(data[:3]).tolist() == [0, 1, 2]
    with pytest.raises(BufferError):
        mapped.base.close()
    if change == "truncated":
        (tmp_path / "rows.npy").write_bytes(b"")
    elif change == "swapped rows":
        mapped[[7, 8]] = data[[8, 7]]
    else:
        mapped[7, 0] += 1e-9
    for call in (lambda: model.predict(data[:3]), model.kneighbors, lambda: pickle.dumps(model)):
        with pytest.raises(RuntimeError, match=r"rows\.npy has changed"):
            call()


@pytest.mark.parametrize("added_dtype", [np.float32, np.float64])
def test_adding_a_row_copies_no_stored_rows(added_dtype, rng):
    stored = rng.standard_normal((20_000, 80), np.float32)
    model = NearestNeighbors().fit(stored)
    copy.deepcopy(model).partial_fit(stored[:1].astype(added_dtype)).kneighbors(stored[:9])  # loads the kernels
    model.kneighbors(stored[:9])
    tracemalloc.start()
    try:
        model.partial_fit(stored[:1].astype(added_dtype)).kneighbors(stored[:9])
        gc.collect()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < stored.nbytes / 10


@pytest.mark.parametrize("earlier_batch_count", [1, 2])
@pytest.mark.parametrize("selection", [[4, 3, 2, 1, 0], [0, 1, 2, 3, 4, 0]])
def test_partial_fit_continues_from_assigned_centers(earlier_batch_count, selection, data):
    model = KMeans(5, random_state=0)
    for _ in range(earlier_batch_count):
        model.partial_fit(data)
    expected = model.cluster_centers_[selection]
    model.cluster_centers_ = expected
    assert_allclose(model.partial_fit(data).cluster_centers_, expected, atol=1e-9)
