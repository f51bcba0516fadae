"""Validation of the parameters of k-means."""

import numpy as np
import pytest

from nearkin import KMeans

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_clusters": 9}, "too few rows"),
        ({"n_clusters": 0}, "at least 1"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"init": [[0, 0]]}, "shape of the initial centers"),
        ({"init": [[0], [np.nan]]}, "NaN"),
        ({"search": "best"}, "'genetic'"),
        ({"metric": "manhattan"}, "'cosine'"),
        ({"outliers": 5}, "fraction"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_errors_name_the_cause(params, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2} | params).fit([[0], [1], [2]])
