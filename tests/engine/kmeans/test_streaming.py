"""`KMeans.partial_fit`."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal

from nearkin import KMeans

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("is_sorted", [False, True])
def test_partial_fit_finds_the_clusters_in_any_row_order(is_sorted, rng):
    data, y_true = reference.make_blobs(6000, 5, 6, rng)
    stream = data[np.argsort(y_true, kind="stable")] if is_sorted else data
    model = KMeans(6, random_state=0)
    for batch in np.split(stream, 30):
        assert_array_equal(model.partial_fit(batch).labels_, model.predict(batch))
    assert -model.score(data) < 1.02 * KMeans(6, random_state=0).fit(data).inertia_
