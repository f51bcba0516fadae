"""Properties of every fit."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from nearkin import KMeans

pytestmark = pytest.mark.portable

SHAPES = ((9, 3, 4), (400, 2, 9), (300, 40, 6), (20_000, 3, 5), (3000, 20, 150), (3000, 1, 7), (21, 400, 3))


def assert_consistent(model, data):
    """Assert that `labels_`, `predict` and `inertia_` follow from `cluster_centers_`."""
    distances = reference.compute_distances(data, model.cluster_centers_)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.predict(data), model.labels_)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum(), rel=1e-9, abs=0)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@settings(max_examples=60)
@given(
    st.sampled_from(reference.DISTRIBUTIONS),
    st.sampled_from(SHAPES),
    st.sampled_from(("auto", "none")),
    reference.seed_strategy,
)
def test_fit_is_consistent_and_sorted_by_size(distribution, shape, search, seed):
    row_count, column_count, k = shape
    data = reference.make_edge_case_data(distribution, row_count, column_count, np.random.default_rng(seed))
    original_data = data.copy()
    model = KMeans(k, search=search, random_state=seed).fit(data)
    assert_consistent(model, data)
    assert (np.diff(np.bincount(model.labels_, minlength=k)) <= 0).all()
    assert_array_equal(data, original_data)


def test_transposed_uint8_data_gives_a_consistent_fit(rng):
    data = rng.integers(0, 256, (128, 3000), np.uint8).T
    assert_consistent(KMeans(40, init=data[:40], max_iter=4).fit(data), data)


def test_float32_data_loses_no_precision(rng):
    y_true = np.arange(900) % 3
    coordinates = [48.85, 2.35] + np.c_[y_true, y_true] * 0.005 + rng.normal(size=(900, 2)) * 3e-4
    assert adjusted_rand_score(y_true, KMeans(3, random_state=0).fit_predict(coordinates.astype(np.float32))) == 1
    long_column = np.tile(np.float32([[0], [0.2], [100], [100.2]]), (200_000, 1))
    assert_allclose(KMeans(2, init=[[0], [99]]).fit(long_column).cluster_centers_[:, 0], [0.1, 100.1], rtol=1e-7)


@pytest.mark.parametrize("search", ["auto", "none"])
def test_far_more_clusters_than_distinct_rows(search, rng):
    data = rng.random((300, 2))[np.arange(60_000) % 300]
    with pytest.warns(ConvergenceWarning, match=r"\(300\).*fewer distinct rows"):
        model = KMeans(50_000, search=search).fit(data)
    assert model.cluster_centers_.shape == (50_000, 2)
    assert model.inertia_ == 0
    assert_array_equal(model.cluster_centers_[model.labels_], data)
    assert_array_equal(model.predict(data), model.labels_)


def test_integer_weights_are_equivalent_to_duplicate_rows(rng):
    data = rng.normal(size=(80, 3))
    weights = rng.integers(0, 4, 80)
    data[weights == 0] = 1e6
    weighted_model = KMeans(5, random_state=0).fit(data, sample_weight=weights)
    repeated_model = KMeans(5, random_state=0).fit(data.repeat(weights, 0))
    assert_allclose(weighted_model.cluster_centers_, repeated_model.cluster_centers_)
    assert weighted_model.score(data, sample_weight=weights) == pytest.approx(-repeated_model.inertia_)


@pytest.mark.parametrize(("metric", "loss_exponent"), [("euclidean", 2), ("cosine", 1)])
@pytest.mark.parametrize("row_count", [200, 20_000])
def test_dense_and_sparse_fits_find_topics(metric, loss_exponent, row_count, rng):
    topics = np.arange(row_count) % 4
    word_probabilities = np.where(np.arange(120) // 30 == topics[:, None], 0.6, 0.02)
    data = (rng.random((row_count, 120)) < word_probabilities).astype(np.float64)
    if metric == "cosine":
        data *= rng.uniform(0.01, 100, (row_count, 1))
    for X in (data, csr_array(data)):
        model = KMeans(4, metric=metric, random_state=0).fit(X)
        distances = reference.compute_distances(data, model.cluster_centers_, metric)
        assert adjusted_rand_score(topics, model.labels_) == 1
        assert_array_equal(model.predict(X), model.labels_)
        assert_allclose(model.transform(X), distances, rtol=1e-9)
        assert model.inertia_ == pytest.approx((distances.min(axis=1) ** loss_exponent).sum())


def test_restarts_lower_the_inertia(rng):
    data = rng.random((500, 2))
    single_model = KMeans(20, init="random", search="none", n_init=1, random_state=0).fit(data)
    restarted_model = KMeans(20, init="random", search="none", n_init=20, random_state=0).fit(data)
    assert restarted_model.inertia_ < single_model.inertia_


def test_callable_init_and_the_progress_bar(rng, capsys):
    data = rng.random((500, 2))
    model = KMeans(3, init=lambda X, k, random_state: X[:k], verbose=1).fit(data)
    assert model.inertia_ == pytest.approx(KMeans(3, init=data[:3]).fit(data).inertia_)
    assert "100%" in capsys.readouterr().err


def fit_center_bytes(data, n_jobs=None):
    return KMeans(70, random_state=0, n_jobs=n_jobs).fit(data).cluster_centers_.tobytes()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_give_identical_centers(rng):
    data = rng.normal(size=(30_000, 20))
    expected = fit_center_bytes(data, 1)
    with ThreadPoolExecutor(3) as executor:
        assert set(executor.map(fit_center_bytes, [data] * 3, [2, 3, 7])) == {expected}
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_center_bytes, [data]).get(60) == expected
