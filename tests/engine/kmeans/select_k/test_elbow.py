"""Choosing k."""

import numpy as np
import pytest
import reference
from scipy.sparse import csr_array
from sklearn.datasets import load_iris
from sklearn.metrics import calinski_harabasz_score, silhouette_score

from nearkin import KMeans


@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(12, 2, 2), (300, 5, 4), (900, 8, 45), (20_000, 6, 7), (4000, 400, 5)]
)
def test_auto_finds_the_true_k(row_count, column_count, k, rng):
    data, _ = reference.make_blobs(row_count, column_count, k, rng, spread=30)
    model = KMeans("auto", random_state=0).fit(data)
    assert model.n_clusters_ == k
    assert max(model.k_scores_, key=lambda candidate: model.k_scores_[candidate]["score"]) == k


@pytest.mark.parametrize("column_count", [1, 2, 6])
def test_auto_chooses_one_for_unclustered_data(column_count, rng):
    shape = (700, column_count)
    uniform = rng.random(shape)
    correlated_gaussian = rng.normal(size=shape) @ rng.normal(size=(column_count, column_count))
    for data in (uniform, correlated_gaussian, np.ones(shape), np.ones((1, column_count))):
        assert KMeans("auto", random_state=0).fit(data).n_clusters_ == 1


def test_candidate_scores_match_scikit_learn():
    data = load_iris().data
    model = KMeans([2, 3, 7], random_state=0).fit(csr_array(data))
    scores = model.k_scores_[model.n_clusters_]
    assert list(model.k_scores_) == [2, 3, 7]
    assert scores["error"] == pytest.approx(model.inertia_)
    assert scores["silhouette"] == pytest.approx(silhouette_score(data, model.labels_))
    assert scores["calinski_harabasz"] == pytest.approx(calinski_harabasz_score(data, model.labels_))
