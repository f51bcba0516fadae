"""Values whose squares leave the range of float64."""

import numpy as np
import pytest

from nearkin import KMeans

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("scale", [1e-170, 1e-300, 1e149])
def test_labels_are_correct_at_extreme_scales(scale):
    data = np.tile(np.c_[[0.0, 1, 3, 7], np.zeros(4)], (100, 1)) * scale
    assert KMeans(2, init=data[[0, 3]]).fit(data).predict(data)[:4].tolist() == [0, 0, 0, 1]
