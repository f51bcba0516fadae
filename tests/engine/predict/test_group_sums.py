"""Group sums against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.engine.predict.group_sums import sum_groups, sum_other_members

pytestmark = pytest.mark.portable


def sum_others_directly(groups, values):
    """Return each value's sum of the other values of its group, from a boolean matrix."""
    is_other_member = (groups[:, None] == groups) & ~np.eye(len(groups), dtype=bool)
    return np.where(is_other_member, values, 0).sum(axis=1)


@pytest.mark.parametrize("group_count", [1, 7, 300])
def test_sums_equal_numpy(group_count, rng):
    groups = rng.integers(0, group_count, 200)
    values = rng.normal(size=200)
    expected = [values[groups == group].sum() for group in range(group_count + 2)]  # the last two are empty
    assert_allclose(sum_groups(groups, values, group_count + 2), expected, atol=1e-12)
    assert_allclose(sum_other_members(groups, values), sum_others_directly(groups, values), atol=1e-12)


def test_repeated_and_opposite_values_sum_exactly(rng):
    groups = rng.integers(0, 20, 200)
    values = rng.integers(-2, 3, 200).astype(float)
    assert_array_equal(sum_other_members(groups, values), sum_others_directly(groups, values))


def test_a_group_of_one_has_no_other_members():
    assert_array_equal(sum_other_members(np.array([2, 0, 5]), np.array([0.1, -3.0, 1e300])), [0, 0, 0])


@pytest.mark.parametrize("dominant_value", [1e20, -1e20])
def test_a_dominant_value_causes_no_cancellation(dominant_value):
    actual = sum_other_members(np.zeros(4, int), np.array([1.0, dominant_value, 2.0, 4.0]))
    assert_array_equal(actual, [dominant_value, 7, dominant_value, dominant_value])


def test_sums_are_invariant_to_row_order(rng):
    groups = rng.integers(0, 5, 500)
    magnitudes = 10.0 ** rng.uniform(-8, 8, 40)
    values = rng.choice(np.r_[magnitudes, -magnitudes], 500)
    order = rng.permutation(500)
    assert_array_equal(sum_groups(groups[order], values[order], 5), sum_groups(groups, values, 5))
    assert_array_equal(sum_other_members(groups[order], values[order]), sum_other_members(groups, values)[order])
