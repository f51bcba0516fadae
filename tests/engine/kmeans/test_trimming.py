"""k-means with `outliers`."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from nearkin import KMeans


@pytest.mark.parametrize("inlier_count", [950, 19_000])
@pytest.mark.parametrize(("k", "outliers"), [(5, 0.05), (5, "auto"), ("auto", "auto")])
def test_outliers_are_excluded(inlier_count, k, outliers, rng):
    inliers, y_true = reference.make_blobs(inlier_count, 3, 5, rng)
    outlier_count = inlier_count // 19
    data = np.r_[inliers, rng.uniform(-300, 300, (outlier_count, 3))]
    model = KMeans(k, outliers=outliers, random_state=0).fit(data)
    labels = model.labels_
    assert adjusted_rand_score(y_true, labels[:inlier_count]) > 0.98
    assert (labels[inlier_count:] == -1).mean() > 0.95
    assert outliers == "auto" or (labels == -1).sum() == outlier_count
    assert_array_equal(model.predict(data), labels)
    assert_allclose(model.cluster_centers_, [data[labels == label].mean(axis=0) for label in range(5)], atol=0.01)
    assert (np.diff(np.bincount(labels + 1)[1:]) <= 0).all()


@pytest.mark.parametrize("column_count", [1, 2, 30])
def test_auto_keeps_clean_clusters_of_unequal_variance(column_count, rng):
    data = np.r_[
        rng.normal(size=(3000, column_count)),
        rng.normal(60, 4, (200, column_count)),
        rng.normal(-60, 0.1, (500, column_count)),
    ]
    assert (KMeans(3, outliers="auto", random_state=0).fit_predict(data) == -1).mean() < 0.01
