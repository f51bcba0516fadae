"""The exact solver for one column."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from nearkin import KMeans

pytestmark = pytest.mark.portable


@pytest.mark.filterwarnings("ignore:Number of distinct")
@given(
    st.sampled_from(("normal", "ties", "copies", "tails", "offset", "wild")), st.integers(1, 9), reference.seed_strategy
)
def test_one_column_is_solved_exactly(distribution, k, seed):
    data = reference.make_edge_case_data(distribution, 45, 1, np.random.default_rng(seed))
    assert KMeans(k).fit(data).inertia_ == pytest.approx(reference.solve_1d_kmeans(data[:, 0], k), rel=1e-7, abs=1e-20)
