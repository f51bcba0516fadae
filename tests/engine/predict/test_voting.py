"""Classification and regression, through the estimators, against NumPy references."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNeighborsClassifier, KNeighborsRegressor

pytestmark = pytest.mark.portable

DISTRIBUTIONS = ("ties", "copies", "normal")
WEIGHTS_OPTIONS = ("uniform", "distance")
CLASS_COUNT = 3

distributions = st.sampled_from(DISTRIBUTIONS)
row_counts = st.sampled_from((30, 200, 1500))
weights_options = st.sampled_from(WEIGHTS_OPTIONS)


def make_problem(distribution, row_count, seed):
    """Return stored rows, their labels, 50 queries of which 10 are stored rows, and the generator."""
    rng = np.random.default_rng(seed)
    data = reference.make_edge_case_data(distribution, row_count + 40, 3, rng)
    labels = rng.permutation(row_count) % CLASS_COUNT
    return data[:row_count], labels, data[-50:], rng


def predict_leave_one_out(estimator, data, targets):
    """Predict each row from a fit to all other rows."""
    predictions = []
    for index, row in enumerate(data):
        estimator.fit(np.delete(data, index, 0), np.delete(targets, index))
        predictions.append(estimator.predict(row[None]))
    return np.concatenate(predictions)


@given(distributions, row_counts, weights_options, st.integers(1, 12), reference.seed_strategy)
def test_tied_rows_share_the_last_rank(distribution, row_count, weights, k, seed):
    data, labels, queries, rng = make_problem(distribution, row_count, seed)
    vote_weights = reference.compute_vote_weights(reference.compute_distances(queries, data), k, weights)
    targets = rng.normal(size=(row_count, 2))
    classifier = KNeighborsClassifier(k, weights=weights).fit(data, labels)
    assert_allclose(classifier.predict_proba(queries), vote_weights @ np.eye(CLASS_COUNT)[labels], atol=1e-12)
    assert_array_equal(classifier.predict(queries), classifier.predict_proba(queries).argmax(axis=1))
    regressor = KNeighborsRegressor(k, weights=weights).fit(data, targets)
    assert_allclose(regressor.predict(queries), vote_weights @ targets, atol=1e-12)


@given(distributions, row_counts, st.integers(1, 6), reference.seed_strategy)
def test_predictions_are_invariant_to_row_order_and_class_names(distribution, row_count, k, seed):
    data, labels, queries, rng = make_problem(distribution, row_count, seed)
    order = rng.permutation(row_count)
    class_names = np.array(["z", "a", "m"])
    actual = KNeighborsClassifier(k).fit(data[order], class_names[labels[order]]).predict(queries)
    expected = class_names[KNeighborsClassifier(k).fit(data, labels).predict(queries)]
    assert_array_equal(actual, expected)


@given(distributions, row_counts, weights_options, reference.seed_strategy)
def test_k_counts_rows_and_a_sample_weight_scales_a_vote(distribution, row_count, weights, seed):
    data, labels, queries, rng = make_problem(distribution, row_count, seed)
    sample_weight = rng.permutation(row_count) % 4 * 100.0
    distances = reference.compute_distances(queries, data)
    vote_weights = reference.compute_vote_weights(distances, 5, weights, sample_weight)
    classifier = KNeighborsClassifier(weights=weights).fit(data, labels, sample_weight)
    assert_allclose(classifier.predict_proba(queries), vote_weights @ np.eye(CLASS_COUNT)[labels], atol=1e-12)
    regressor = KNeighborsRegressor(weights=weights).fit(data, labels, sample_weight)
    assert_allclose(regressor.predict(queries), vote_weights @ labels, atol=1e-12)


@given(distributions, st.sampled_from((1e-200, 0.01, 3, 100, 1e140)), reference.seed_strategy)
def test_predictions_are_invariant_to_the_scale_of_the_sample_weights(distribution, factor, seed):
    data, labels, queries, rng = make_problem(distribution, 200, seed)
    for sample_weight in (np.ones(200), rng.integers(1, 4, 200)):
        for estimator_class in (KNeighborsClassifier, KNeighborsRegressor):
            expected = estimator_class("auto").fit(data, labels, sample_weight)
            actual = estimator_class("auto").fit(data, labels, sample_weight * factor)
            assert actual.k_scores_ == pytest.approx(expected.k_scores_)
            assert_allclose(actual.predict(queries), expected.predict(queries), atol=1e-12)


def test_leaving_out_a_dominant_duplicate_causes_no_cancellation():
    data = np.repeat(np.arange(20.0), 10)[:, None]
    values = np.r_[1e20, np.ones(199)]
    assert KNeighborsRegressor(3).fit(data, values).predict(None)[0] == 1
    assert KNeighborsRegressor(3).fit(data, np.full(200, 7), values).predict(None)[0] == pytest.approx(7)
    labels = np.arange(200) % 10 >= 7
    probabilities = KNeighborsClassifier(3).fit(data, labels, values).predict_proba(None)
    assert_allclose(probabilities[0], [6 / 9, 3 / 9])
    balanced = KNeighborsClassifier(3, class_weight="balanced").fit(data, labels, values).predict_proba(None)
    assert_allclose(balanced[0, 0] / balanced[0, 1], (6 / 139) / (3 / 60))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("weights", WEIGHTS_OPTIONS)
def test_scores_equal_an_explicit_leave_one_out_loop(distribution, weights):
    data, labels, _, rng = make_problem(distribution, 40, 1)
    targets = rng.normal(size=40)
    k_values = [1, 2, 5, 8]
    expected_accuracies = {}
    expected_r2_scores = {}
    for k in k_values:
        predicted_labels = predict_leave_one_out(KNeighborsClassifier(k, weights=weights), data, labels)
        expected_accuracies[k] = np.mean(predicted_labels == labels)
        predicted_targets = predict_leave_one_out(KNeighborsRegressor(k, weights=weights), data, targets)
        expected_r2_scores[k] = 1 - np.mean((predicted_targets - targets) ** 2) / targets.var()

    classifier = KNeighborsClassifier(k_values, weights=weights).fit(data, labels)
    assert classifier.k_scores_ == pytest.approx(expected_accuracies)
    assert classifier.k_scores_[classifier.n_neighbors_] == max(classifier.k_scores_.values())
    regressor = KNeighborsRegressor(k_values, weights=weights).fit(data, targets)
    assert regressor.k_scores_ == pytest.approx(expected_r2_scores)


def test_a_tie_selects_the_nearer_class_or_is_inconclusive():
    data = [[0], [10]]
    labels = ["b", "a"]
    assert KNeighborsClassifier(2).fit(data, labels).predict([[1], [9]]).tolist() == ["b", "a"]
    assert KNeighborsClassifier(2, ties="inconclusive").fit(data, labels).predict([[1]]).tolist() == ["inconclusive"]


@pytest.mark.parametrize("larger_class", ["a", "b"])
def test_a_tie_at_equal_distances_selects_the_larger_class(larger_class):
    classifier = KNeighborsClassifier(2).fit([[-1], [1], [50]], ["a", "b", larger_class])
    assert classifier.predict([[0]]).tolist() == [larger_class]


def test_a_tie_between_classes_of_identical_rows_selects_the_first_class():
    assert KNeighborsClassifier(2).fit([[1], [1]], ["b", "a"]).predict([[0]]).tolist() == ["a"]


def test_an_exact_match_gets_all_the_distance_weight(rng):
    data = rng.normal(size=(200, 20)) + 1e6
    targets = rng.normal(size=200)
    assert_array_equal(KNeighborsRegressor(weights="distance").fit(data, targets).predict(data), targets)


def test_balanced_classes_and_callable_weights():
    data = np.c_[[0, 1, 2, 3, 4]]
    labels = [0, 0, 0, 0, 1]
    classifier = KNeighborsClassifier(3, class_weight="balanced").fit(data, labels)
    assert_allclose(classifier.predict_proba([[4]]), [[1 / 3, 2 / 3]])
    classifier = KNeighborsClassifier(3, weights=lambda distances: 3 - distances).fit(data, labels)
    assert_allclose(classifier.predict_proba([[4]]), [[0.5, 0.5]])


def test_partial_fit_accepts_new_classes(rng):
    data = reference.make_edge_case_data("ties", 300, 4, rng)
    labels = np.array(["m"] * 100 + ["a", "z"] * 100)
    actual = KNeighborsClassifier("auto").partial_fit(data[:100], labels[:100]).partial_fit(data[100:], labels[100:])
    expected = KNeighborsClassifier("auto").fit(data, labels)
    assert actual.k_scores_ == expected.k_scores_
    assert_array_equal(actual.predict_proba(data), expected.predict_proba(data))


def test_grid_search_over_a_pipeline(rng):
    data, labels = reference.make_blobs(90, 3, 3, rng, spread=100)
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [3, 60]}, cv=3).fit(data, labels)
    assert search.best_score_ == 1
    assert search.best_estimator_[-1].n_neighbors_ == 3
