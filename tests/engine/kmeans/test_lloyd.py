"""Lloyd's algorithm, compared with a NumPy reference after every iteration."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from nearkin import KMeans

pytestmark = pytest.mark.portable

SHAPES = ((65, 3, 2), (321, 1, 2), (383, 2, 7), (1100, 9, 13), (700, 100, 5), (2100, 17, 130), (900, 128, 60))


def run_reference_lloyd(data, centers, max_iter, weights):
    """Return the labels and the inertia of each assignment, and the last centers. `data` has no duplicate rows.

    The empty clusters, in index order, move to the rows with the largest losses.
    """
    weights = np.ones(len(data)) if weights is None else weights
    assignments = []
    previous_labels = None
    while True:
        distances = reference.compute_distances(data, centers)
        labels = distances.argmin(axis=1)
        losses = distances.min(axis=1) ** 2
        assignments.append((labels, weights @ losses))
        is_empty = np.bincount(labels, minlength=len(centers)) == 0
        has_converged = np.array_equal(labels, previous_labels) and not is_empty.any()
        if has_converged or len(assignments) > max_iter:
            return assignments, centers
        centers = np.empty_like(centers)
        centers[is_empty] = data[np.argsort(-losses, kind="stable")[: is_empty.sum()]]
        for cluster_index in np.flatnonzero(~is_empty):
            members = data[labels == cluster_index]
            offsets = members - members[0]  # so that the mean of a single row is exact
            centers[cluster_index] = members[0] + np.average(offsets, 0, weights[labels == cluster_index])
        previous_labels = labels


@pytest.mark.parametrize("has_duplicate_centers", [False, True])
@settings(max_examples=60)
@given(
    st.sampled_from(("normal", "offset", "tails", "wild", "timestamp", "tiny", "huge")),
    st.sampled_from(SHAPES),
    st.booleans(),
    reference.seed_strategy,
)
def test_every_iteration_matches_the_reference(has_duplicate_centers, distribution, shape, is_weighted, seed):
    rng = np.random.default_rng(seed)
    row_count, column_count, k = shape
    data = reference.make_edge_case_data(distribution, row_count, column_count, rng)
    weights = rng.uniform(0.1, 5, row_count) if is_weighted else None
    initial_centers = data[:k].copy()
    if has_duplicate_centers:
        initial_centers[1::3] = initial_centers[0]  # these clusters are empty after the first assignment

    model = KMeans(k, init=initial_centers, max_iter=5, tol=0).fit(data, sample_weight=weights)

    assignments, expected_centers = run_reference_lloyd(data, initial_centers, 5, weights)
    assert not (has_duplicate_centers and model.history_[0]["sizes"].all())
    previous_labels = -1
    for record, (labels, inertia) in zip(model.history_, assignments, strict=True):
        assert_allclose(record["error"], inertia, rtol=1e-8)
        assert_array_equal(record["sizes"], np.bincount(labels, minlength=k))
        assert record["moved"] == (labels != previous_labels).sum()
        previous_labels = labels
    assert_allclose(model.cluster_centers_, expected_centers, rtol=1e-9, atol=1e-12 * np.median(abs(data)))
    assert_array_equal(model.predict(data), model.labels_)


def test_empty_clusters_are_relocated_and_too_few_rows_warn():
    data = np.c_[[1.0, 5, 2, 5, 1], np.zeros(5)]
    assert KMeans(3, init=[[11, 0], [13, 0], [-3, 0]]).fit(data).inertia_ == 0
    with pytest.warns(ConvergenceWarning, match="fewer distinct rows"):
        assert KMeans(4).fit(data).inertia_ == 0


@pytest.mark.parametrize("search", ["auto", "none"])
def test_one_far_outlier_does_not_stop_the_fit_early(search, rng):
    data = rng.random((20_000, 2))
    model = KMeans(10, search=search, random_state=0).fit(np.r_[data, [[1e9, 1e9]]])
    assert model.inertia_ < 1.04 * KMeans(9, random_state=0).fit(data).inertia_
