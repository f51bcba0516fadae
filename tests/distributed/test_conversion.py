"""Dask collections as input, on Dask's local scheduler."""

import copy
import io
import pickle

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from nearkin import KMeans, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, ShapeClustering

ROW_COUNT = 600


@pytest.fixture
def data(rng):
    return rng.normal(size=(ROW_COUNT, 4))


def mask_last_partition(array):
    """Only the last block is a masked array, so the collection's meta is a plain ndarray."""

    def mask_block(block, block_id=None):
        return np.ma.masked_greater(block, block.mean()) if block_id[0] == 2 else block

    chunked = da.from_array(array, chunks=(ROW_COUNT // 3, 2)[: array.ndim])
    return chunked.map_blocks(mask_block, meta=np.empty((0,) * array.ndim))


@pytest.mark.parametrize("source", ["array", "dataframe", "dask_init", "memmap", "partial_fit"])
def test_a_copy_of_kmeans_contains_no_samples_and_no_task_graph(source, data, tmp_path, monkeypatch):
    array = da.from_array(data, chunks=(200, 4))
    model = KMeans(3, init=array[:3] if source == "dask_init" else "k-means++", random_state=0)
    X = dd.from_pandas(pd.DataFrame(data), npartitions=3) if source == "dataframe" else array
    if source == "memmap":
        monkeypatch.setattr("nearkin.estimators.inputs.MAX_IN_MEMORY_BYTES", 0)
        np.save(tmp_path / "data.npy", data)
        X = np.load(tmp_path / "data.npy", mmap_mode="r")
    model.fit(X)
    if source == "partial_fit":
        model.partial_fit(data)
    joblib_file = io.BytesIO()
    joblib.dump(model, joblib_file)
    for serialized in (pickle.dumps(model), joblib_file.getvalue(), pickle.dumps(vars(copy.deepcopy(model)))):
        assert b"dask" not in serialized
        assert not any(value.tobytes() in serialized for value in data[3:].ravel())
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict(data), model.labels_)
    if source in ("memmap", "partial_fit"):
        assert_array_equal(restored.labels_, model.labels_)
    else:
        with pytest.raises(AttributeError, match=r"Dask.*predict"):
            _ = restored.labels_


def test_masked_blocks_are_refused(data):
    masked = mask_last_partition(data)
    array = da.from_array(data, chunks=(250, 4))
    model = KMeans(2, random_state=0).fit(data)
    for call in (
        lambda: KMeans(2).fit(masked),
        lambda: KMeans(2).fit(array, sample_weight=mask_last_partition(abs(data[:, 0]))),
        lambda: model.predict(masked).compute(),
        lambda: model.transform(masked).compute(),
        lambda: model.score(masked),
        lambda: NearestNeighbors().fit(masked),
    ):
        with pytest.raises(ValueError, match="contains masked values"):
            call()


def test_a_masked_array_without_masked_entries_is_accepted(data):
    array = da.from_array(data, chunks=(200, 4))
    expected = KMeans(2, random_state=0).fit(array).inertia_
    assert KMeans(2, random_state=0).fit(da.ma.masked_equal(array, -9999)).inertia_ == expected


@pytest.mark.parametrize(
    "dtypes",
    [
        ("float64", "bool"),
        ("bool", "bool"),
        ("int8", "bool"),
        ("float32", "uint8"),
        ("int64", "uint64"),
        ("Int64", "boolean"),
        ("Float32", "bool"),
        ("int64[pyarrow]", "bool[pyarrow]"),
    ],
    ids="-".join,
)
def test_any_mix_of_dtypes_gives_the_pandas_result(dtypes, rng):
    frame = pd.DataFrame({"a": rng.integers(0, 100, ROW_COUNT), "b": rng.integers(0, 2, ROW_COUNT)})
    frame = frame.astype(dict(zip("ab", dtypes, strict=True)))
    partitioned = dd.from_pandas(frame, npartitions=3)
    expected = NearestNeighbors().fit(frame).kneighbors(frame[:20])
    assert_array_equal(NearestNeighbors().fit(partitioned).kneighbors(frame[:20]), expected)
    model = KMeans(2, init=[[0, 0], [1, 1]], tol=0)
    assert model.fit(partitioned).inertia_ == pytest.approx(model.fit(frame).inertia_)


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean", "double[pyarrow]"])
def test_missing_values_in_nullable_columns_are_refused(dtype, data):
    frame = pd.DataFrame({"a": data[:, 0], "b": pd.array([1] * (ROW_COUNT - 1) + [None], dtype)})
    partitioned = dd.from_pandas(frame, npartitions=3)
    with pytest.raises(ValueError, match=f"NaN at row {ROW_COUNT - 1}, column 1"):
        KMeans(2).fit(partitioned)
    with pytest.raises(ValueError, match=r"sample_weight.*NaN"):
        KMeans(2).fit(partitioned[["a"]], sample_weight=partitioned["b"])


@pytest.mark.parametrize(("dtype", "sign"), [("int64", 1), ("int64", -1), ("uint64", 1), ("Int64", -1)])
def test_integers_that_float64_would_round_are_refused(dtype, sign, data):
    frame = pd.DataFrame({"a": data[:, 0], "id": pd.array([sign * 2**53] * ROW_COUNT, dtype)})
    assert NearestNeighbors().fit(dd.from_pandas(frame, npartitions=3)).n_samples_fit_ == ROW_COUNT
    frame.loc[ROW_COUNT - 1, "id"] = sign * (2**53 + 1)
    with pytest.raises(ValueError, match=r"2\*\*53"):
        NearestNeighbors().fit(dd.from_pandas(frame, npartitions=3))


def test_masked_blocks_are_refused_where_the_client_gathers_them(data):
    masked = mask_last_partition(data)
    values = abs(data[:, 0])
    masked_values = mask_last_partition(values)
    labels = (values > 1).astype(float)
    masked_labels = mask_last_partition(labels)
    for call in (
        lambda: NearestNeighbors().fit(data).kneighbors(masked),
        lambda: NearestNeighbors().fit(data).partial_fit(masked),
        lambda: KMeans(2).fit(data).partial_fit(masked),
        lambda: KMeans(2).fit(data, sample_weight=masked_values),
        lambda: ShapeClustering(2).fit(masked),
        lambda: KNeighborsRegressor().fit(data, masked_values),
        lambda: KNeighborsRegressor().fit(data, values, masked_values),
        lambda: KNeighborsRegressor().fit(data, values).score(data, masked_values),
        lambda: KNeighborsRegressor().fit(data, values).score(data, values, masked_values),
        lambda: KNeighborsClassifier().fit(data, masked_labels),
        lambda: KNeighborsClassifier().fit(data, labels).score(data, masked_labels),
    ):
        with pytest.raises(ValueError, match="contains masked values"):
            call()


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean", "string"])
def test_missing_targets_are_refused(dtype, data):
    targets = pd.Series([0, 1] * (ROW_COUNT // 2 - 1) + [1, None], dtype="Int64").astype(dtype)
    with pytest.raises(ValueError, match=r"NaN|missing"):
        KNeighborsClassifier().fit(data, dd.from_pandas(targets, npartitions=3))
