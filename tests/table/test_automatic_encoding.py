"""The choices of `scale="auto"`, and the options that override them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist, pdist
from scipy.stats import skew

import nearkin
from nearkin import TableEncoder
from nearkin.table.compression import Compression
from nearkin.table.missing_codes import find_missing_codes


def encode_column(values, **options):
    return TableEncoder(**options).fit_transform(pl.DataFrame({"x": values}))


@given(st.none() | st.floats(0.01, 100), st.none() | st.tuples(st.floats(-5, 0), st.floats(1, 5)))
def test_compression_is_increasing_and_invertible(log_unit, fences):
    compression = Compression(log_unit, fences)
    values = np.sinh(np.linspace(-15, 15, 101))
    compressed = compression.compress_values(values)
    assert (np.diff(compressed) > 0).all()
    assert_allclose(compression.expand_values(compressed), values, atol=1e-9)


def test_only_skewed_columns_are_compressed(rng):
    symmetric, skewed = rng.uniform(1, 100, 500), rng.lognormal(5, 1.5, 500)
    assert_array_equal(encode_column(symmetric), encode_column(symmetric, scale="standard"))
    assert abs(skew(encode_column(skewed)[:, 0])) < 0.5
    assert_array_equal(encode_column(skewed, plain="x"), encode_column(skewed, scale="standard"))


def test_extreme_values_do_not_set_the_scale(rng):
    features = encode_column(np.r_[rng.normal(size=497), 1e4, 1e5, -1e6])[:, 0]
    assert features[:497].std() == pytest.approx(1, abs=0.1)
    assert -20 < features[499] < features[:497].min() < features[:497].max() < features[497] < features[498] < 20


@pytest.mark.parametrize("rare_value", [1, 250.5])
def test_a_rare_value_is_as_far_as_another_category(rare_value):
    assert np.ptp(encode_column([float(rare_value)] * 2 + [0.0] * 198)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([18, 45, 90, 999], [999]),
        ([-666666666, 30_000, 80_000], [-666666666]),
        ([-999, -12, 3, 25, 9999], [-999, 9999]),
        ([1, 2, 5, 98, 99], [98, 99]),
        ([20, 300, 850, 999], []),
        ([9, 19, 29, 99], []),
        ([-99, -80, 40], []),
        ([18, 45, 90, 1000], []),
    ],
)
def test_a_missing_code_is_an_isolated_extreme(values, expected):
    assert find_missing_codes(np.array([*values, np.nan])) == expected


@pytest.mark.parametrize("missing", [[-1, "Unknown"], {"x": ["-1.0", "unknown"]}])
def test_missing_names_further_values(missing):
    actual = encode_column(["1.5", "-1", "unknown ", "4"], missing=missing)
    assert_array_equal(actual, encode_column([1.5, None, None, 4.0]))


@pytest.mark.parametrize("convert", [np.asarray, lambda values: values.astype(str)])
def test_a_column_that_varies_by_rounding_is_left_out(convert, rng):
    shares = rng.dirichlet(np.ones(6), 50).astype(np.float32)
    table = pl.DataFrame({"total": convert(shares.sum(axis=1)), "seconds": 1.7e9 + rng.random(50)})
    assert TableEncoder().fit(table).kinds_ == {"total": "constant", "seconds": "number"}


def test_bookkeeping_times_are_left_out_of_clusters_unless_requested(rng):
    times = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=7 * row) for row in range(30)]
    table = pl.DataFrame({"at": times, "updated": times[::2] * 2, "born": times[::2] * 2, "x": rng.random(30)})
    assert nearkin.cluster(table, 2).summary["columns"] == ["born", "x"]
    assert nearkin.cluster(table, 2, use=["at", "x"]).summary["columns"] == ["at", "x"]


LEVELS = ["bronze", "silver", "gold", "platinum"]
CELLS = ["platinum", "bronze", "silver"]
ORDERED_FRAME = pd.DataFrame({"x": pd.Categorical(CELLS, LEVELS, ordered=True)})


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (ORDERED_FRAME, {}),
        (pa.table(ORDERED_FRAME), {}),
        (pl.DataFrame({"x": pl.Series(CELLS, dtype=pl.Enum(LEVELS))}), {}),
        (pl.DataFrame({"x": CELLS}), {"ordinal": {"x": LEVELS}}),
    ],
)
def test_ordered_categories_are_encoded_by_rank(table, options):
    ranks = np.array([[3], [0], [1]])
    assert_allclose(TableEncoder(**options).fit_transform(table), (ranks - ranks.mean()) / ranks.std())


def test_the_words_of_a_rating_scale_are_ordered_unless_plain():
    cells = ["Never", "Often", "Always"] * 2
    assert (np.diff(encode_column(cells)[:3, 0]) > 0).all()
    assert encode_column(cells, plain="x").shape == (6, 3)


def test_a_value_outside_the_given_order_is_an_error():
    with pytest.raises(ValueError, match=r"Row 1 .*'XL' is not among the levels"):
        encode_column(["S", "XL"], ordinal={"x": ["S", "M"]})


def test_rare_categories_are_distinct_and_as_far_as_common_ones():
    features = encode_column([f"zone {index}" for index in range(300)] * 2, categorical="x")
    assert_array_equal(features[:300], features[300:])
    distances = pdist(features[:300])
    assert distances.min() > 0.4
    assert distances.mean() == pytest.approx(1, abs=0.01)


def test_merged_spellings_are_listed_and_padding_is_ignored():
    model = nearkin.neighbors(pl.DataFrame({"code": ["001", "002"] * 3, "city": ["Rome", "Oslo", "rome"] * 2}), 1)
    assert model.query(pl.DataFrame({"code": [2], "city": ["OSLO"]}))["distance"].item() == 0
    assert model.summary["notes"] == ["In city, spellings were merged: 'rome' = 'Rome'."]


def test_multiple_choice_cells_are_split_but_addresses_are_not():
    table = pl.DataFrame(
        {
            "ways": ["bus;tram", "tram", "car;bus", "car"] * 2,
            "home": ["Ames, IA", "Boone, IA", "Troy, NY", "Ames, NY"] * 2,
        }
    )
    assert TableEncoder().fit(table).kinds_ == {"ways": "choices", "home": "category"}
    encoder = TableEncoder(use="ways").fit(table)
    is_listed = encoder.transform(pl.DataFrame({"ways": ["Tram; car;boat"]}))[0] > 0
    assert set(encoder.get_feature_names_out()[is_listed]) == {"ways=tram", "ways=car"}


def test_a_position_among_other_columns_counts_by_its_chord(rng):
    latitudes, longitudes = rng.uniform(-80, 80, 40), rng.uniform(-180, 180, 40)
    encoder = TableEncoder()
    features = encoder.fit_transform(
        pl.DataFrame({"size": rng.random(40), "shop_lon": longitudes, "shop_lat": latitudes})
    )
    phi, lam = np.radians(latitudes), np.radians(longitudes)
    haversines = np.sin((phi - phi[0]) / 2) ** 2 + np.cos(phi) * np.cos(phi[0]) * np.sin((lam - lam[0]) / 2) ** 2
    ratios = cdist(features[:1, 1:], features[1:, 1:])[0] / np.sqrt(haversines[1:])
    assert_allclose(ratios, ratios[0])
    with pytest.raises(ValueError, match="from -90 to 90, not 120"):
        encoder.transform(pl.DataFrame({"size": [1], "shop_lon": [40], "shop_lat": [120]}))


def test_a_position_alone_gives_kilometers_and_centers_across_the_antimeridian():
    table = pl.DataFrame({"lon": [179.5, -179.5, 10.5, 11.5], "lat": [0.5, 0.5, 50.5, 50.5]})
    assert round(nearkin.neighbors(table, 1).query()["distance"][0]) == 111
    model = nearkin.cluster(table, 2)
    assert abs(model.summary["centers"][model.labels[0]][0]) == pytest.approx(180)


@pytest.mark.parametrize("create_table", [pl.DataFrame, pd.DataFrame])
def test_a_list_column_is_one_unscaled_vector(create_table, rng):
    vectors = rng.normal(size=(20, 4)) * [1, 10, 100, 1000]
    encoder = TableEncoder().fit(create_table({"v": list(vectors)}))
    assert_array_equal(encoder.transform(create_table({"v": vectors.tolist()})), vectors)
    with pytest.raises(ValueError, match="is not a list of 4 numbers"):
        encoder.transform(create_table({"v": [[1.0, 2.0]]}))


def test_requested_text_finds_near_duplicates():
    names = [
        "Müller Bau GmbH",
        "Acme Widgets Ltd",
        "Northern Lights Inc",
        "ACME widget ltd.",
        "muller-bau",
        "Nothern Light",
    ]
    result = nearkin.neighbors(pl.DataFrame({"name": names}), 1, use="name").query()
    assert result["neighbor"].to_list() == [4, 3, 5, 1, 0, 2]


def make_mixed_table(rng, row_count=60):
    return pl.DataFrame(
        {
            "spend": np.r_[-999, 1e12, rng.lognormal(3, 1, row_count - 2)],
            "rating": rng.choice(["low", "medium", "high", "skipped"], row_count),
            "code": rng.choice(["001", "002"], row_count),
            "ways": [";".join(rng.choice(list("abcd"), 2, replace=False)) for _ in range(row_count)],
            "vector": rng.normal(size=(row_count, 3)),
            "lat": rng.uniform(40, 50, row_count),
            "lon": rng.uniform(0, 10, row_count),
            "y": rng.integers(3, size=row_count),
        }
    )


FIT_FUNCTIONS = {
    "cluster": lambda table, **options: nearkin.cluster(table, 3, **options),
    "classify": lambda table, **options: nearkin.classify(table, "y", class_weight="balanced", **options),
    "regress": lambda table, **options: nearkin.regress(table, "y", **options),
    "neighbors": nearkin.neighbors,
}


@pytest.mark.parametrize("model_name", FIT_FUNCTIONS)
def test_every_encoding_survives_saving(model_name, tmp_path, rng):
    model = FIT_FUNCTIONS[model_name](make_mixed_table(rng), missing="skipped")
    model.save(tmp_path / "model")
    queries = make_mixed_table(rng, 10)
    actual, expected = (
        item.predict(queries).drop("neighbor_vector", strict=False)
        for item in (nearkin.load(tmp_path / "model"), model)
    )
    assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("model_name", ["cluster", "regress", "neighbors"])
def test_a_sparse_matrix_gives_the_answers_of_a_dense_one(model_name, monkeypatch, tmp_path, rng):
    groups = np.arange(120) % 3
    table = pl.DataFrame({"zone": [f"z{row % 40}" for row in range(120)], "x": rng.normal(9 * groups), "y": groups})
    expected = FIT_FUNCTIONS[model_name](table).predict(table)
    monkeypatch.setattr("nearkin.table.encoder.MIN_SPARSE_CELLS", 0)
    model = FIT_FUNCTIONS[model_name](table)
    assert model.state.encoder.is_sparse(table.height)
    model.save(tmp_path / "model")
    actual = nearkin.load(tmp_path / "model").predict(table)
    assert_frame_equal(actual.drop("cluster", strict=False), expected.drop("cluster", strict=False), abs_tol=1e-6)
