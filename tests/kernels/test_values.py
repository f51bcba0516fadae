"""Passes over raw values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin.kernels.data.values import gather_rows

pytestmark = pytest.mark.portable


@given(st.integers(1, 40), st.lists(st.integers(0, 19), min_size=1, max_size=40), st.sampled_from(["u1", "f4", "f8"]))
def test_gather_rows_writes_the_rows_and_nothing_else(column_count, indices, dtype):
    data = np.arange(20 * column_count).reshape(20, -1).astype(dtype)
    buffer = np.zeros((len(indices) + 16, column_count), dtype)
    gather_rows(data, np.array(indices), buffer[: len(indices)])

    assert_array_equal(buffer[: len(indices)], data[indices])
    assert not buffer[len(indices) :].any()
