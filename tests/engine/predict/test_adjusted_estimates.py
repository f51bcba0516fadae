"""The additive model, the adjustment, the calibration and the scores, against plain references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.metrics import log_loss, roc_auc_score

from nearkin.engine.predict.additive import fit_additive_model
from nearkin.engine.predict.adjustment import Adjustment
from nearkin.engine.predict.calibration import fit_interval_calibration, fit_probability_calibration
from nearkin.engine.predict.estimation import NeighborEstimator, VotingRule
from nearkin.engine.predict.folds import assign_folds, find_originals, find_other_neighbors
from nearkin.engine.predict.scores import compute_accuracy_interval, compute_auc, compute_log_loss
from nearkin.engine.search.index import ExactIndex

SEEDS = st.integers(0, 2**32 - 1)


def draw_classes(probabilities, rng):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


def test_additive_model_recovers_curves_and_extrapolates_lines(rng):
    inputs = rng.uniform(-2, 2, (600, 3))
    targets = 3 * inputs[:, :1] + np.sin(2 * inputs[:, 1:2]) + rng.normal(0, 0.1, (600, 1))
    model, _ = fit_additive_model(inputs, np.arange(3), targets, np.arange(600) % 5)
    queries = rng.uniform(-2, 2, (50, 3)) * [2, 1, 1]
    assert_allclose(model.predict_targets(queries)[:, 0], 3 * queries[:, 0] + np.sin(2 * queries[:, 1]), atol=0.2)


def test_logistic_model_recovers_probabilities(rng):
    inputs = rng.normal(size=(2000, 2))
    expected = softmax(np.c_[2 * inputs, np.zeros(2000)], axis=1)
    folds = np.arange(2000) % 5
    model, fold_predictions = fit_additive_model(inputs, np.arange(2), np.eye(3)[draw_classes(expected, rng)], folds)
    assert abs(model.predict_targets(inputs) - expected).mean() < 0.03
    assert abs(fold_predictions[folds, np.arange(2000)] - expected).mean() < 0.03


@given(SEEDS, st.integers(1, 25), st.floats(0, 1), st.floats(0, 1))
def test_adjusted_estimate_matches_its_formula(seed, k, strength, shrinkage):
    rng = np.random.default_rng(seed)
    data, queries = rng.normal(size=(40, 2)), rng.normal(size=(5, 2))
    targets = data[:, 0] + rng.normal(size=40)
    model, _ = fit_additive_model(data, np.arange(2), targets[:, None], np.arange(40) % 5)
    rule = VotingRule(k, "uniform", Adjustment(model, strength, shrinkage))
    actual = NeighborEstimator(ExactIndex(data), targets, None, rule, np.asarray).estimate_queries(queries)
    indices = cdist(queries, data).argsort(axis=1)[:, :k]
    trends = model.predict_targets(data)[indices, 0]
    adjusted = (
        targets[indices]
        + strength * (model.predict_targets(queries) - trends)
        - shrinkage * (targets[indices] - trends)
    )
    assert_allclose(actual.outputs[:, 0], adjusted.mean(axis=1), atol=1e-12)
    assert_allclose(actual.nearest_distances, cdist(queries, data).min(axis=1))


@pytest.mark.parametrize("distortion", [0.5, 1.5])
def test_calibration_undoes_a_distortion_of_the_probabilities(distortion, rng):
    logits = rng.normal(size=(5000, 3))
    fractions = softmax(distortion * logits, axis=1)
    calibration = fit_probability_calibration(fractions, draw_classes(softmax(logits, axis=1), rng))
    assert abs(calibration.calibrate_fractions(fractions) - softmax(logits, axis=1)).mean() < 0.02


def test_intervals_cover_both_narrow_and_wide_residuals(rng):
    spreads = np.tile([1.0, 10.0], 4000)
    residuals = spreads * (rng.exponential(size=8000) - 1)
    lows, highs = fit_interval_calibration(residuals[:4000], spreads[:4000]).compute_offsets(spreads[4000:], 0.8)
    is_covered = (lows <= residuals[4000:]) & (residuals[4000:] <= highs)
    assert is_covered.mean() == pytest.approx(0.8, abs=0.03)
    assert is_covered[1::2].mean() > 0.6
    assert (highs - lows)[1] > 5 * (highs - lows)[0]


@given(SEEDS)
def test_scores_match_their_references(seed):
    rng = np.random.default_rng(seed)
    probabilities = softmax(rng.integers(3, size=(30, 3)), axis=1)
    y_true = np.arange(30) % 3
    assert compute_auc(probabilities, y_true) == pytest.approx(roc_auc_score(y_true, probabilities, multi_class="ovr"))
    assert compute_log_loss(probabilities, y_true) == pytest.approx(log_loss(y_true, probabilities))


def test_accuracy_interval_counts_a_group_of_equal_rows_once():
    is_correct = np.arange(400) % 4 > 0
    expected = binomtest(300, 400).proportion_ci(method="wilson")
    assert_allclose(compute_accuracy_interval(is_correct, np.arange(400)), expected, atol=1e-3)
    assert_allclose(compute_accuracy_interval(is_correct.repeat(5), np.arange(400).repeat(5)), expected, atol=1e-3)


def test_equal_rows_are_copies_unless_chance_explains_them(rng):
    continuous = [np.tile(column, 2) for column in rng.normal(size=(3, 50))]
    assert_array_equal(find_originals(continuous, rng), np.arange(100) % 50)
    assert_array_equal(find_originals(list(rng.integers(2, size=(3, 100))), rng), np.arange(100))


@given(SEEDS, st.booleans())
def test_other_neighbors_exclude_the_query_and_its_fold(seed, has_groups):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(30, 2))
    groups = np.arange(30) // 3
    folds = assign_folds(30, groups, 5, rng)
    assert (folds.reshape(10, 3) == folds[::3, None]).all()
    keys = folds if has_groups else np.arange(30)
    expected = np.where(keys[:, None] == keys, np.inf, cdist(data, data)).argsort(axis=1)[::2, :4]
    _, actual = find_other_neighbors(data, np.arange(0, 30, 2), 4, "euclidean", folds if has_groups else None)
    assert_array_equal(actual, expected)
