"""Probabilities, intervals, flags, explanations and cross-validated scores of the table functions."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paths import EXAMPLES_DIRECTORY, SAVED_MODELS_DIRECTORY
from polars.testing import assert_frame_equal
from scipy.special import expit

import nearkin
from nearkin.persistence.archive import read_archive, write_archive


def make_leads(row_count, seed):
    """Return a table with a class `won` and a number `value`, and the true probability of `won` being "yes"."""
    rng = np.random.default_rng(seed)
    score, risk = rng.normal(size=row_count), rng.random(row_count)
    probabilities = expit(2 * score - 1)
    columns = {
        "lead_id": np.arange(row_count) + 500,
        "score": score,
        "risk": risk,
        "region": rng.choice(["north", "south"], row_count),
        "won": np.where(rng.random(row_count) < probabilities, "yes", "no"),
        "value": 10 * score + rng.normal(0, 0.2 + 2 * risk),
    }
    return pl.DataFrame(columns), probabilities


TABLE, _ = make_leads(600, seed=0)
QUERIES, TRUE_PROBABILITIES = make_leads(1000, seed=1)


@pytest.fixture(scope="module")
def classifier():
    return nearkin.classify(TABLE, "won", ignore="value")


@pytest.fixture(scope="module")
def regressor():
    return nearkin.regress(TABLE, "value", ignore="won")


def test_probabilities_are_near_the_true_ones(classifier):
    result = classifier.predict(QUERIES, probabilities=True)
    probabilities = result.select("probability_no", "probability_yes").to_numpy()
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(result["confidence"], probabilities.max(axis=1))
    assert abs(probabilities[:, 1] - TRUE_PROBABILITIES).mean() < 0.05
    low, high = classifier.summary["accuracy_interval"]
    assert low < np.maximum(TRUE_PROBABILITIES, 1 - TRUE_PROBABILITIES).mean() < high
    assert classifier.summary["judged_rows"] == TABLE.height


def test_intervals_cover_their_fraction(regressor):
    result = regressor.predict(QUERIES, interval=0.9)
    assert result["value"].is_between(result["low"], result["high"]).mean() == pytest.approx(0.9, abs=0.04)
    assert result["predicted"].is_between(result["low"], result["high"]).all()


def test_adjusted_neighbors_extrapolate(regressor):
    assert regressor.predict(QUERIES[0].with_columns(score=6))["predicted"].item() > 1.2 * TABLE["value"].max()


def test_explanations_name_the_neighbors_and_sum_to_the_result(classifier, regressor):
    is_predicted = pl.col("label") == pl.col("predicted")
    for model, label, name in ((classifier, is_predicted, "confidence"), (regressor, pl.col("label"), "predicted")):
        explanation = model.explain(QUERIES[:8])
        sums = explanation.group_by("row").agg((pl.col("vote") * (label + pl.col("adjustment"))).sum()).sort("row")
        assert_allclose(sums["vote"], model.predict(QUERIES[:8])[name])
        for column in ("lead_id", "score", "region"):
            assert_array_equal(explanation[f"neighbor_{column}"], TABLE[column][explanation["neighbor"]])
    assert "neighbor_value" not in classifier.explain(QUERIES[0]).columns  # it is ignored


def test_unusual_rows_are_flagged_and_lose_confidence(classifier):
    queries = pl.DataFrame({"score": [2.0, 7.0, 1e4, 0], "risk": 0.5, "region": ["north", "north", "north", "west"]})
    result = classifier.predict(queries)
    expected = [None, "far from all fitted rows", "far outside the fitted range of score", "unseen category in region"]
    assert result["flag"].to_list() == expected
    assert result["confidence"][0] > 0.85 and result["confidence"][2] < 0.51
    assert classifier.predict(QUERIES)["flag"].count() < 10


def test_a_category_that_only_unlabeled_rows_have_is_unseen():
    table = pl.DataFrame({"x": [1.5, 2.5, 3.5, 2.0], "kind": ["a", "b", "a", "c"], "y": [1, 2, 3, None]})
    assert nearkin.regress(table, "y", 1).predict(table)["flag"].to_list() == [None] * 3 + ["unseen category in kind"]


@pytest.mark.parametrize("options", [{"threshold": 0.2}, {"threshold": {"no": 0.8}}, {"class_weight": {"yes": 4}}])
def test_the_decision_changes_but_not_the_probabilities(options, classifier):
    result = nearkin.classify(TABLE, "won", ignore="value", **options).predict(QUERIES, probabilities=True)
    assert_array_equal(result["probability_yes"], classifier.predict(QUERIES, probabilities=True)["probability_yes"])
    assert_array_equal(result["predicted"] == "yes", result["probability_yes"] >= 0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"threshold": 0.5, "class_weight": "balanced"}, "not both"),
        ({"class_weight": {"maybe": 2}}, "'maybe', which is not a class"),
        ({"class_weight": {"yes": -1}}, "positive number"),
        ({"group": "won"}, "cannot also be the group"),
    ],
)
def test_invalid_fit_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nearkin.classify(TABLE, "won", **options)


def test_invalid_output_options_are_named(classifier, regressor):
    for model, options, message in [
        (classifier, {"interval": 0.9}, "needs a model that regresses"),
        (regressor, {"probabilities": True}, "needs a model that classifies"),
        (regressor, {"interval": 90}, "between 0 and 1"),
        (regressor, {"interval": 0.999}, "at least 1,999 evaluated rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(QUERIES[0], **options)


def test_duplicates_do_not_inflate_the_accuracy_but_are_recalled(rng):
    table = pl.DataFrame(rng.normal(size=(150, 3))).with_columns(y=rng.integers(2, size=150))
    model = nearkin.classify(pl.concat([table] * 3), "y")
    assert model.summary["duplicate_rows"] == 300
    assert model.summary["accuracy_interval"][0] < 0.5
    assert_array_equal(model.predict(table)["predicted"], table["y"])


@pytest.mark.parametrize("k", ["auto", 3, [1, 3]])
def test_groups_do_not_inflate_the_accuracy(k, rng):
    subjects = np.arange(60).repeat(4)
    data = rng.normal(size=(60, 4))[subjects] + rng.normal(0, 0.01, (240, 4))
    table = pl.DataFrame(data).with_columns(subject=subjects, y=rng.integers(2, size=60)[subjects])
    assert nearkin.classify(table, "y", k, ignore="subject").summary["accuracy"] > 0.9
    summary = nearkin.classify(table, "y", k, group="subject").summary
    assert summary["accuracy"] < 0.7
    assert summary["left_out"] == {"subject": "group"}


def test_spellings_of_a_class_stay_apart_if_the_data_separates_them(rng):
    groups = np.arange(120) % 3
    labels = np.where(groups < 2, np.array(["AA", "Aa", ""])[groups], rng.choice(["BB", "bb"], 120, p=[0.7, 0.3]))
    table = pl.DataFrame({"x": rng.normal(20 * groups), "y": labels})
    summary = nearkin.classify(table, "y", 3).summary
    assert sorted(summary["classes"]) == ["AA", "Aa", "BB"]
    assert "spellings were merged: 'BB' = 'bb'" in summary["notes"][0]
    assert len(nearkin.classify(table, "y", 3, plain="y").summary["classes"]) == 4


def test_a_given_k_without_scaling_is_a_plain_vote():
    model = nearkin.classify(pl.read_csv(EXAMPLES_DIRECTORY / "animals.csv"), "type", 5, scale="none")
    queries = pl.read_csv(EXAMPLES_DIRECTORY / "new_animals.csv")
    assert model.predict(queries).columns == [*queries.columns, "predicted", "confidence"]
    votes = 5 * model.predict(queries, probabilities=True).select("^probability_.*$").to_numpy()
    assert_allclose(votes, votes.round())


def test_results_do_not_depend_on_the_thread_count_or_the_batch(regressor):
    expected = regressor.predict(QUERIES, interval=0.9)
    model = nearkin.regress(TABLE, "value", ignore="won", n_jobs=1)
    assert_frame_equal(model.predict(QUERIES[7], interval=0.9), expected[7], check_exact=True)


def test_a_version_1_model_gives_intervals():
    model = nearkin.load(SAVED_MODELS_DIRECTORY / "regress-1.model")
    result = model.predict(pl.DataFrame({"colour": ["red"], "day": ["2020-01-02"], "kind": [1]}), interval=0.5)
    assert result["low"].item() <= result["predicted"].item() <= result["high"].item()


def test_a_saved_array_of_the_wrong_shape_is_rejected(regressor, tmp_path):
    regressor.save(tmp_path / "model")
    archive = read_archive(tmp_path / "model", max_version=2)
    for name, array in archive.arrays.items():
        write_archive(tmp_path / "damaged", archive._replace(arrays=archive.arrays | {name: array[..., 1:]}))
        with pytest.raises(ValueError, match="Cannot open the model"):
            nearkin.load(tmp_path / "damaged")
