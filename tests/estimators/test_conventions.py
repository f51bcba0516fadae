"""scikit-learn's estimator checks."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin

pytestmark = pytest.mark.portable


def get_expected_failures(estimator):
    """Return the checks that do not apply to `estimator` by design, with the reason for each."""
    if isinstance(estimator, nearkin.KNeighborsClassifier | nearkin.KNeighborsRegressor):
        reason = "n_neighbors counts samples, so a sample weight scales one vote and is not a number of repetitions"
        return {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}
    return {}


@parametrize_with_checks(
    [
        nearkin.NearestNeighbors(),
        nearkin.KNeighborsTransformer(),
        nearkin.KNeighborsClassifier(),
        nearkin.KNeighborsRegressor(),
        nearkin.KMeans(3),
        nearkin.ShapeClustering(3),
        nearkin.TableEncoder(),
    ],
    expected_failed_checks=get_expected_failures,
    xfail_strict=True,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
