"""The optimizers for large data."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from nearkin import KMeans

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(("row_count", "column_count", "k"), [(30_000, 4, 6), (12_000, 40, 150)])
def test_every_cluster_of_large_data_is_found(row_count, column_count, k, rng):
    data, y_true = reference.make_blobs(row_count, column_count, k, rng)
    assert adjusted_rand_score(y_true, KMeans(k, random_state=0).fit_predict(data)) > 0.995


@pytest.mark.parametrize("k", [2, 200])
def test_ten_far_rows_get_a_center(k, rng):
    data = np.r_[rng.normal(size=(400_000, 2)), rng.normal(size=(10, 2)) + 1000]
    for seed in range(3):
        assert KMeans(k, random_state=seed).fit(data).cluster_centers_.max() > 990


SKEWED_PROBLEMS = {
    "lognormal": lambda rng: (rng.lognormal(0, 2.3, (6000, 4)), 187, None),
    "pareto": lambda rng: (rng.pareto(1.1, (20_000, 3)), 30, None),
    "counts": lambda rng: (rng.poisson(rng.lognormal(-1, 1.5, (8000, 1)) * rng.lognormal(size=30)), 150, None),
    "wide tails": lambda rng: (rng.standard_t(1.6, (10_000, 45)), 150, None),
    "units": lambda rng: (rng.gamma(2, size=(6000, 8)) * np.r_[1e4, np.ones(7)], 315, None),
    "weights": lambda rng: (rng.normal(size=(10_000, 6)), 120, rng.pareto(0.5, 10_000)),
    "k near n": lambda rng: (rng.normal(size=(1200, 8)), 1100, None),
}


@pytest.mark.parametrize("name", SKEWED_PROBLEMS)
def test_skewed_data_ends_below_seeding_on_all_rows(name, rng):
    data, k, weights = SKEWED_PROBLEMS[name](rng)
    expected = KMeans(k, search="none", random_state=0).fit(data, sample_weight=weights).inertia_
    for seed in range(2):
        assert KMeans(k, random_state=seed).fit(data, sample_weight=weights).inertia_ < expected


def test_noisy_columns_leave_no_cluster_of_one_row(rng):
    data, _ = reference.make_blobs(8000, 200, 300, rng, spread=0.3)
    data *= rng.lognormal(0, 0.15, (len(data), 1))
    assert np.bincount(KMeans(80, random_state=0).fit_predict(data)).min() > 1


@pytest.mark.parametrize(
    "parameters", [{}, {"outliers": 0.05}, {"search": "anneal"}, {"n_clusters": range(2, 9)}], ids=str
)
def test_rows_of_weight_zero_have_no_effect(parameters, rng):
    data, _ = reference.make_blobs(300, 3, 5, rng, spread=4)
    all_rows = np.vstack([data, 30 * rng.normal(size=(20_000, 3))])
    parameters = {"n_clusters": 5, "random_state": 0} | parameters
    model = KMeans(**parameters).fit(all_rows, sample_weight=np.arange(len(all_rows)) < len(data))
    assert_array_equal(model.cluster_centers_, KMeans(**parameters).fit(data).cluster_centers_)
    assert_array_equal(model.labels_, model.predict(all_rows))


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("weighted_count", [2, 20, 5000])
def test_sparse_weights_in_partitions(weighted_count, tmp_path, monkeypatch, rng):
    monkeypatch.setattr("nearkin.estimators.inputs.MAX_IN_MEMORY_BYTES", 0)
    data = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (400_000, 2))
    data[:] = rng.standard_cauchy(data.shape)
    weights = rng.permutation(len(data)) < weighted_count
    inertia = KMeans(3, random_state=0).fit(data, sample_weight=weights).inertia_
    expected = KMeans(min(3, weighted_count), random_state=0).fit(np.array(data[weights])).inertia_
    assert inertia <= 1.01 * expected


def test_the_tail_of_a_dominant_column_keeps_its_centers(rng):
    data = rng.gamma(2, size=(60_000, 2)) * [0.02, 300]
    lower_bound = KMeans(200).fit(data[:, 1:]).inertia_  # one column is solved exactly
    assert max(KMeans(200, random_state=seed).fit(data).inertia_ for seed in range(8)) < 1.2 * lower_bound
