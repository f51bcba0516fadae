"""`search="genetic"`."""

import pytest
from sklearn.datasets import load_iris

from nearkin import KMeans


def test_genetic_search_finds_the_proven_optimum_of_iris():
    model = KMeans(10, search="genetic", random_state=0).fit(load_iris().data)
    assert model.inertia_ == pytest.approx(25.8341, abs=1e-4)
