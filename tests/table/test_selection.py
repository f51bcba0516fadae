"""Selection of the columns that contribute to the distance."""

import polars as pl
import pytest

import nearkin


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
@pytest.mark.parametrize("offsets", [[0, 1, 50, 7, 7], [None, 0, 1, 5000, 9000]])
@pytest.mark.parametrize("base", [2**60, -(2**60)])
def test_integers_that_float64_merges_are_refused(dtype, offsets, base):
    table = pl.DataFrame({"time": (pl.Series(offsets) + base).cast(dtype), "size": [1.5, 2.5, 0.5, 4.5, 3.5]})
    with pytest.raises(ValueError, match=r"'time' has integers above 2\*\*53"):
        nearkin.neighbors(table, k=1)


def test_large_integers_with_a_wide_range_are_accepted():
    table = pl.DataFrame({"time": [2**60 + offset for offset in (0, 1, 10**12, 12 * 10**11)]})
    assert nearkin.neighbors(table, k=1).query()["neighbor"].to_list() == [1, 0, 3, 2]


@pytest.mark.parametrize("value", ["stray", 7.5])
def test_a_column_with_a_value_in_one_row_is_left_out(value):
    table = pl.DataFrame({"x": [1.5, 2.5, 4.5, 8.5, 9.5], "extra": [value, None, None, None, None]})
    assert nearkin.TableEncoder().fit(table).kinds_["extra"] == "almost empty"
    assert nearkin.neighbors(table, use=["extra"]).summary["columns"] == ["extra"]
