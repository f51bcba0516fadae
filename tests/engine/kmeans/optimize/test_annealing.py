"""`search="anneal"`."""

import pytest
import reference
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from nearkin import KMeans


@pytest.mark.parametrize("row_count", [600, 20_000])
def test_annealing_ignores_the_seed(row_count, rng):
    data, y_true = reference.make_blobs(row_count, 3, 9, rng)
    model, other_model = (KMeans(9, search="anneal", random_state=seed).fit(data) for seed in (1, 2))
    assert_array_equal(model.cluster_centers_, other_model.cluster_centers_)
    assert adjusted_rand_score(y_true, model.labels_) > 0.97
