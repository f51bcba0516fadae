"""Row weights, profiles and explanations of a clustered table."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import nearkin

GROUPS = np.arange(300) % 3


@pytest.fixture
def customers(rng):
    columns = {
        "spend": np.exp(rng.normal(3 + 2 * GROUPS, 0.3)),
        "score": np.where(np.arange(300) < 3, 999, rng.normal(50 + 10 * GROUPS)),
        "complained": (rng.random(300) < 0.02).astype(int),
        "plan": np.where(rng.random(300) < 0.3 * GROUPS, "plus", "basic"),
        "households": rng.integers(5, size=300),
    }
    return pl.DataFrame(columns)


def test_skew_codes_and_rare_flags_do_not_take_the_clusters(customers):
    model = nearkin.cluster(customers, ignore=["plan", "households"])
    assert adjusted_rand_score(GROUPS, model.labels) == 1
    assert model.summary["gaps"] == {"score": 3}
    assert model.summary["centers"][0][0] == pytest.approx(customers["spend"].filter(model.labels == 0).mean())


def test_profiles_are_weighted_and_include_described_columns(customers):
    model = nearkin.cluster(customers, 3, row_weights="households", describe="plan")
    summary = model.summary
    assert summary["left_out"] == {"plan": "described", "households": "row weights"}
    weights = customers["households"].to_numpy() * (model.labels == np.arange(3)[:, None])
    totals = weights.sum(axis=1)
    assert_allclose(summary["weighted_sizes"], totals)
    assert_allclose([center[0] for center in summary["centers"]], weights @ customers["spend"].to_numpy() / totals)
    assert_allclose(summary["shares"]["plan"]["plus"], weights @ (customers["plan"] == "plus").to_numpy() / totals)
    assert "plan = plus" in str(model)


def test_row_weights_move_the_clusters():
    table = pl.DataFrame({"x": [0.5, 4.5, 10.5], "w": [100.0, 100.0, 0.01]})
    model = nearkin.cluster(table, 2, row_weights="w")
    assert model.labels[0] != model.labels[1] == model.labels[2]
    with pytest.raises(ValueError, match=r"Row 0 .*'w'.*at least 0"):
        nearkin.cluster(table.with_columns(-pl.col("w")), 2, row_weights="w")


def test_a_small_cluster_does_not_attract_rows_that_lack_its_column(rng):
    age = np.r_[rng.uniform(60, 100, 20), rng.normal(17, 1, 1680), np.full(300, np.nan)]
    likes = rng.normal(size=(2000, 2)) + 4 * rng.integers(2, size=(2000, 1))
    labels = nearkin.cluster(pl.DataFrame(likes).with_columns(age=age), 3).labels
    assert_array_equal(np.flatnonzero(labels == 2), np.arange(20))


def test_explanations_name_the_deciding_column(rng):
    table = pl.DataFrame({"noise": rng.normal(size=300), "level": rng.normal(10 * (GROUPS > 0))})
    model = nearkin.cluster(table, 2, outliers=0.01)
    queries = pl.DataFrame({"noise": [0.0, 6.0], "level": [10.0, 0.0]})
    explanation = model.explain(queries)
    assert_allclose(explanation["distance"], model.predict(queries)["distance"])
    assert explanation.select("cluster", "next_cluster").rows() == [(0, 1), (-1, 1)]
    assert explanation["reason"][0].startswith("nearer than cluster 1 in level = 10 (typical: ")
    assert explanation["reason"][1].startswith("too far from cluster 1 in noise = 6 (typical: ")
