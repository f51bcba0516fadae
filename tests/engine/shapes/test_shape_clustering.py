"""Non-convex clusters."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from nearkin import ShapeClustering


@pytest.mark.parametrize("row_count", [600, 40_000])
@pytest.mark.parametrize("make_data", [make_moons, partial(make_circles, factor=0.4)], ids=["moons", "circles"])
def test_shapes_are_found_in_background_noise(make_data, row_count, rng):
    data, y_true = make_data(row_count, noise=0.05, random_state=0)
    noisy_data = np.r_[data, rng.uniform(-2, 2.5, (row_count // 10, 2))]
    model = ShapeClustering(2, random_state=0).fit(noisy_data)
    assert adjusted_rand_score(y_true, model.labels_[:row_count]) > 0.99
    assert_array_equal(model.predict(noisy_data), model.labels_)
    queries, query_labels = make_data(200, noise=0.05, random_state=1)
    assert adjusted_rand_score(query_labels, model.predict(queries)) == 1


def test_surplus_components_are_merged_by_distance(rng):
    data = np.repeat([0, 30, 500, 530, 2000], 60)[:, None] + rng.normal(size=(300, 2))
    assert adjusted_rand_score(np.repeat([0, 0, 1, 1, 2], 60), ShapeClustering(3).fit_predict(data)) == 1
    assert adjusted_rand_score([0, 0, 1] * 50, ShapeClustering(2).fit_predict([[0], [1], [50]] * 50)) == 1
