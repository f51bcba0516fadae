"""The local search on small data."""

import numpy as np
import pytest
from paths import EXAMPLES_DIRECTORY

from nearkin import KMeans

pytestmark = pytest.mark.portable


def test_climate_reaches_its_optimum_from_every_seed():
    data = np.loadtxt(EXAMPLES_DIRECTORY / "climate.csv", delimiter=",", skiprows=1)
    standardized = (data - data.mean(axis=0)) / data.std(axis=0)
    for seed in range(100):
        model = KMeans(5, random_state=seed).fit(data)
        assert round(model.inertia_, 3) == 90166.923
        assert np.bincount(model.labels_).tolist() == [54, 42, 19, 15, 3]
        assert round(KMeans(5, random_state=seed).fit(standardized).inertia_, 5) == 40.98355


def test_no_single_move_lowers_the_inertia(rng):
    data = rng.normal(size=(300, 10))
    model = KMeans(12, random_state=0).fit(data)
    sizes = np.bincount(model.labels_)
    losses = model.transform(data) ** 2
    is_member = np.eye(12, dtype=bool)[model.labels_]
    removal_gains = (losses * sizes / (sizes - 1))[is_member]
    insertion_costs = np.where(is_member, np.inf, losses * sizes / (sizes + 1))
    assert (removal_gains <= insertion_costs.min(axis=1)).all()
