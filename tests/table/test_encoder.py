"""Encoding of columns as features, through `TableEncoder`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from nearkin import TableEncoder


@pytest.mark.parametrize("scale", ["standard", "range", "robust", "none"])
def test_scale_matches_its_formula(scale, rng):
    values = rng.lognormal(size=50)
    lower_quartile, median, upper_quartile = np.quantile(values, [0.25, 0.5, 0.75])
    expected_by_scale = {
        "standard": (values - values.mean()) / values.std(),
        "range": (values - values.min()) / np.ptp(values),
        "robust": (values - median) / (upper_quartile - lower_quartile),
        "none": values,
    }
    actual = TableEncoder(scale=scale).fit_transform(pl.DataFrame({"x": values}))[:, 0]
    assert_allclose(actual, expected_by_scale[scale])


def test_unseen_and_missing_categories_are_equidistant_from_all_levels():
    encoder = TableEncoder().fit(pl.DataFrame({"c": ["a", "A ", "b", "b"], "n": [1, 2, 3, 6]}))
    matrix = encoder.transform(pl.DataFrame({"n": [3, 3, None, 3], "C": [" a", "B", "z", None]}))
    assert list(encoder.get_feature_names_out()) == ["c=a", "c=b", "n"]
    assert_allclose(matrix * 2**0.5, [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("names", "expected_details"),
    [
        (["height"], "The table's columns are 'height'."),  # a fitted column is no candidate for a misspelling
        (["height", "wieght"], "Did you mean 'wieght'? The table's columns are 'height', 'wieght'."),
        ([], "The table has no columns."),
    ],
)
def test_a_missing_column_error_lists_the_available_columns(names, expected_details):
    encoder = TableEncoder().fit(pl.DataFrame({"weight": [1.5, 2.5], "height": [3.5, 4.5]}))
    with pytest.raises(ValueError) as error_info:
        encoder.transform(pl.DataFrame({name: [1.0] for name in names}))
    assert str(error_info.value) == f"There is no column 'weight'. {expected_details}"
