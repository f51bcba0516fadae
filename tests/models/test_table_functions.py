"""The table functions, end to end on pandas, polars and Arrow tables."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import nearkin

TABLE_CONSTRUCTORS = [pd.DataFrame, pl.DataFrame, pa.table]


def make_customers(row_count=120):
    """Return columns of every kind, and the group of each row."""
    rng = np.random.default_rng(0)
    groups = np.arange(row_count) % 3
    spend = (groups * 500 + rng.normal(0, 20, row_count)).round(2)
    columns = {
        "customer_id": (np.arange(row_count) * 7 + 1000).tolist(),
        "spend": [None if row == 5 else float(value) for row, value in enumerate(spend)],
        "plan": [["basic", "plus", "pro"][group] for group in groups],
        "active": (groups == 1).tolist(),
        "joined": [datetime.date(2020 + group, 1, 1 + row % 28) for row, group in enumerate(groups)],
        "country": ["DE"] * row_count,
        "note": [f"called about order {row} and was content" for row in range(row_count)],
    }
    return columns, groups


@pytest.mark.parametrize("create_table", TABLE_CONSTRUCTORS)
def test_cluster_returns_the_input_table_type(create_table):
    columns, groups = make_customers()
    table = create_table(columns)
    model = nearkin.cluster(table)
    result = model.predict(table)
    assert type(result) is type(table)
    assert adjusted_rand_score(groups, np.asarray(result["cluster"])) == 1
    assert_array_equal(result["cluster"], model.labels)
    assert_array_equal(result["note"], columns["note"])
    assert model.summary["left_out"] == {"customer_id": "identifier", "country": "constant", "note": "free text"}
    spend, plan, active, joined = model.summary["centers"][model.labels[1]]
    assert (round(spend, -2), plan, active, joined[:7]) == (500, "plus", "true", "2021-01")
    assert "plan = plus (100%)" in str(model)


@pytest.mark.parametrize("create_table", TABLE_CONSTRUCTORS)
@pytest.mark.parametrize(
    "classes", [[7, 9], [True, False], ["x", "NA!"], [0.5, 1.5], [datetime.datetime(2020, 1, day) for day in (1, 2)]]
)
def test_predicted_labels_keep_their_dtype(create_table, classes):
    table = create_table({"x": [0.0, 0.1, 5, 5.1], "y": [classes[0]] * 2 + [classes[1]] * 2})
    result = nearkin.classify(table, target="y", k=1).predict(table)
    assert_array_equal(result["predicted"], table["y"])
    assert np.asarray(result["predicted"]).dtype == np.asarray(table["y"]).dtype


def test_pandas_output_keeps_the_index_and_the_input_columns():
    columns = {0: [1.0, 2, 9, 10], "predicted": "old", "y": pd.Categorical(list("aabb"))}
    table = pd.DataFrame(columns, index=[9, 3, 3, 1])
    result = nearkin.classify(table, target="y", k=1).predict(table[["y", "predicted", 0]])
    assert list(result.index) == [9, 3, 3, 1]
    assert list(result["predicted"]) == ["old"] * 4
    assert list(result["predicted_2"]) == list("aabb")
    assert result["predicted_2"].dtype == "category"


def test_column_options_override_inference():
    table = pl.DataFrame(make_customers()[0])
    assert nearkin.cluster(table, 2, use=["customer_id", "Plan"]).summary["columns"] == ["customer_id", "plan"]
    assert nearkin.TableEncoder(categorical="spend", ignore=["plan"]).fit(table).kinds_["spend"] == "category"


def test_missing_columns_are_reported_with_the_available_columns():
    table = pl.DataFrame(make_customers()[0])
    with pytest.raises(ValueError, match="Did you mean 'spend'"):
        nearkin.regress(table, target="spent")
    with pytest.raises(ValueError, match=r"no column 'plan'\. The table's columns are 'customer_id', 'spend', 'act"):
        nearkin.cluster(table, 2).predict(table.drop("plan"))


def test_a_target_of_the_wrong_kind_names_the_right_function():
    table = pl.DataFrame(make_customers()[0])
    with pytest.raises(ValueError, match="Use classify"):
        nearkin.regress(table, target="plan")
    with pytest.raises(ValueError, match="Use regress"):
        nearkin.classify(table, target="spend")


def test_estimators_recommend_the_table_encoder_for_mixed_columns():
    columns, groups = make_customers()
    table = pd.DataFrame(columns)
    with pytest.raises(ValueError, match="TableEncoder"):
        nearkin.KMeans(3).fit(table)
    pipeline = make_pipeline(nearkin.TableEncoder(), nearkin.KNeighborsClassifier())
    assert pipeline.fit(table, groups).score(table, groups) == 1


def test_gower_distance_is_the_mean_over_columns():
    table = pl.DataFrame({"n": [0, 5, 10, 10], "c": ["a", "b", "a", "b"]})
    assert_allclose(nearkin.neighbors(table, 4, metric="gower").query(table[:1])["distance"], [0, 0.5, 0.75, 1])


def test_haversine_distance_is_in_kilometers_and_crosses_the_antimeridian():
    cities = pl.DataFrame(
        {
            "city": ["Paris", "London", "Fiji", "Samoa"],
            "lon": [2.3522, -0.1276, 179, -172],
            "lat": [48.8566, 51.5072, -17, -14],
        }
    )
    neighbors = nearkin.neighbors(cities, 1, metric="haversine").query()
    assert neighbors["neighbor_city"].to_list() == ["London", "Paris", "Samoa", "Fiji"]
    assert round(neighbors["distance"][0]) == 344
    model = nearkin.cluster(cities, 2, metric="haversine")
    assert round(model.predict(cities)["distance"][0]) == 172
    assert abs(model.summary["centers"][model.labels[2]][1]) > 175


def test_uninformative_columns_get_small_weights(rng):
    data = rng.normal(size=(900, 12))
    table = pl.DataFrame(data).with_columns(y=np.sin(2 * data[:, 0]) + data[:, 1])
    weighted_summary = nearkin.regress(table, target="y", scale="standard").summary
    unweighted_summary = nearkin.regress(table, target="y", scale="none").summary
    weights = list(weighted_summary["column_weights"].values())
    assert min(weights[:2]) > 3 * max(weights[2:])
    assert set(unweighted_summary["column_weights"].values()) == {1}
    assert weighted_summary["rmse"] < unweighted_summary["rmse"] / 3 < weighted_summary["baseline"]["rmse"] / 3


def test_a_rows_target_does_not_affect_its_cross_validated_prediction(rng):
    data = rng.normal(size=(60, 3))
    targets = data[:, 0] + rng.normal(size=60)
    expected = nearkin.regress(pl.DataFrame(data).with_columns(y=targets), "y").state.held_out[0]
    targets[7] += 5
    actual = nearkin.regress(pl.DataFrame(data).with_columns(y=targets), "y").state.held_out[0]
    assert actual[7] == pytest.approx(expected[7])
    assert not np.allclose(actual, expected)


def test_explanations_sum_to_the_prediction(rng):
    table = pd.DataFrame(reference.make_edge_case_data("ties", 80, 3, rng)).assign(y=rng.normal(size=80))
    table.loc[0, "y"] = None
    model = nearkin.regress(table, target="y")
    explanations = model.explain(table[:6])
    assert_array_equal(explanations["label"], table["y"][explanations["neighbor"]])
    weighted_sums = (
        (explanations["vote"] * (explanations["label"] + explanations["adjustment"])).groupby(explanations["row"]).sum()
    )
    assert_allclose(weighted_sums, model.predict(table[:6])["predicted"])


def test_models_fit_one_row_and_predict_zero_rows():
    table = pl.DataFrame({"x": [1.0], "y": [2]})
    models = [
        nearkin.cluster(table),
        nearkin.classify(table, "y"),
        nearkin.regress(table, "y"),
        nearkin.neighbors(table),
    ]
    for model in models:
        assert model.predict(table.clear()).height == 0
        assert model.predict(table).height == 1


def test_cosine_imputation_preserves_the_direction_at_any_norm():
    table = pl.DataFrame({"a": [1.0, 2, 0, 0], "b": [1.0, 2, 1, 2], "c": [2.0, 4, 0, 0]})
    model = nearkin.cluster(table, 2, metric="cosine", scale="none")
    result = model.predict(pl.DataFrame({"a": [1e3, 1e-3], "b": [1e3, 1e-3], "c": [None, None]}))
    assert result["cluster"].to_list() == [model.labels[0]] * 2
    assert result["distance"].max() < 1e-12
