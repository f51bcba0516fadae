"""Telling integer identifiers from measurements."""

import numpy as np
import polars as pl
import pytest

from nearkin.table.type_inference import infer_kind

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String, pl.Float64])
@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Sample", 1001 + np.arange(200), "identifier"),
        ("Probe", 1001 + np.arange(12), "row numbers"),
        ("Probe", 5000 + RNG.integers(1, 5, 200).cumsum(), "row numbers"),
        ("Probe", 700 + RNG.permutation(200), "identifier"),
        ("Probe", 5000 + RNG.integers(1, 90, 200).cumsum(), "row numbers"),
        ("Probe", 500_010 + 10 * np.arange(200), "row numbers"),
        ("reading", np.unique(RNG.normal(50_000, 9000, 200).astype(int)), "number"),
        ("contact", RNG.integers(4 * 10**9, 9 * 10**9, 50), "identifier"),
        ("Customer No", RNG.choice(5000, 30, replace=False), "identifier"),
        ("Line item number", RNG.integers(10_000, 10_400, 900), "identifier"),
        ("Sample Number", np.tile(1 + np.arange(150), 2), "identifier"),
        ("user_id", RNG.integers(0, 400, 900), "identifier"),
        ("store_id", RNG.integers(0, 9, 900), "category"),
        ("Air Quality Index", RNG.integers(20, 320, 500), "number"),
        ("Price index", RNG.choice(np.arange(80, 200), 15, replace=False), "number"),
        ("Reynolds number", RNG.integers(500, 90_000, 40), "number"),
        ("NO", RNG.integers(0, 300, 500), "number"),
        ("edition", 1950 + np.arange(70), "number"),
        ("wavelength", 400 + np.arange(300), "number"),
        ("setting", 400 + 5 * np.arange(300), "number"),
        ("seen", 1_700_000_000 + RNG.integers(1, 9000, 200).cumsum(), "number"),
        ("turnover", np.sort(RNG.lognormal(12, 1, 200).astype(int)), "number"),
    ],
)
def test_values_and_name_decide_together(name, values, expected, dtype):
    assert infer_kind(pl.Series(name, values).cast(dtype), is_requested=False) == expected
    assert infer_kind(pl.Series(name, values).cast(dtype), is_requested=True) == "number"
