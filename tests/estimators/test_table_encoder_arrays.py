"""`TableEncoder` on arrays. Its results on dataframes are tested with `nearkin.table`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from nearkin import TableEncoder

pytestmark = pytest.mark.portable

FRAME = pd.DataFrame(
    {
        "x0": [1.5, np.nan, 4.0, 2.5],
        "x1": ["a", "b", None, "a"],
        "x2": pd.array([7, 3, None, 3], "Int64"),
        "x3": pd.to_datetime(["2020-01-15", "2021-03-01", None, "2020-07-04"]),
        "x4": [True, False, False, True],
    }
)


@pytest.mark.parametrize("columns", [list(FRAME), ["x0"]], ids=["object", "float64"])
def test_an_array_is_encoded_like_its_dataframe(columns):
    frame = FRAME[columns]
    expected = TableEncoder().fit(frame)
    actual = TableEncoder().fit(frame.to_numpy())
    assert actual.kinds_ == expected.kinds_
    assert_array_equal(actual.transform(frame.to_numpy()), expected.transform(frame))


def test_a_refit_on_an_array_removes_the_feature_names():
    encoder = TableEncoder().fit(FRAME)
    with pytest.raises(TypeError, match="ndarray"):
        encoder.transform(FRAME.to_numpy())
    assert not hasattr(encoder.fit(FRAME.to_numpy()), "feature_names_in_")


def test_a_failed_fit_leaves_the_encoder_unfitted():
    encoder = TableEncoder().fit(FRAME)
    with pytest.raises(ValueError, match="masked"):
        encoder.fit(np.ma.masked_equal([[1.0], [2.0], [4.0]], 2))
    with pytest.raises(NotFittedError):
        encoder.transform(FRAME)
