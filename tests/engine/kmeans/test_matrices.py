"""Distances to centers, and the conversion of input arrays."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin import KMeans
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.matrices import compute_center_distances

pytestmark = pytest.mark.portable


@given(
    st.sampled_from(reference.DISTRIBUTIONS),
    st.sampled_from((1, 7, 8, 17, 100)),
    st.integers(1, 40),
    reference.seed_strategy,
)
def test_center_distances_are_identical_to_the_reference(distribution, column_count, k, seed):
    data = reference.make_edge_case_data(distribution, 333, column_count, np.random.default_rng(seed))
    assert_array_equal(compute_center_distances(EUCLIDEAN, data, data[:k]), reference.compute_distances(data, data[:k]))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_float16_is_converted_exactly():
    data = np.arange(2**16, dtype=np.uint16).view(np.float16)[1:].reshape(-1, 3)
    assert_array_equal(as_kernel_array(data), data.astype(np.float32), strict=True)
    assert_array_equal(as_kernel_array(data.T, np.float64), data.T.astype(np.float64), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_nan_in_fortran_order_is_located(dtype):
    data = np.zeros((3000, 4), dtype, order="F")
    data[2900, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2900, column 1"):
        KMeans(2).fit(data)
