"""Saving and loading models, and rejecting files whose content is inconsistent."""

import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import SAVED_MODELS_DIRECTORY
from polars.testing import assert_frame_equal, assert_series_equal

import nearkin
from nearkin.persistence.archive import read_archive, write_archive

pytestmark = pytest.mark.portable

TABLE = pl.DataFrame(
    {
        "size": [None if row == 3 else row % 2 * 10 + row % 7 / 3 for row in range(40)],
        "colour": ["red", "blue", "red", None] * 10,  # spelled as in the saved files
        "day": [datetime.date(2020, 1 + row % 2 * 6, 1 + row % 5) for row in range(40)],
        "kind": [1, 2] * 20,
    }
)
# Columns whose reading depends on the other rows, or on what version 2 saves.
VERSION_2_TABLE = TABLE.with_columns(
    income=pl.Series(["2,500-" if row % 5 == 0 else f"{3000 + 977 * row:,}.5" for row in range(40)]),
    review=pl.Series([f"14/09/{20 + row * 7 % 30}" for row in range(40)]),
    finish=pl.Series([f"5{row % 10}:30" if row % 2 else f"1:0{row % 10}:10" for row in range(40)]),
    price=pl.Series([f"{row}.125" for row in range(40)]).cast(pl.Decimal(10, 3)),
)
FIT_FUNCTIONS = {
    "cluster": lambda: nearkin.cluster(TABLE, 2, outliers=0.05),
    "shapes": lambda: nearkin.cluster(TABLE, 2, shapes=True),
    "classify": lambda: nearkin.classify(TABLE, "kind"),
    "regress": lambda: nearkin.regress(TABLE, "size"),
    "neighbors": lambda: nearkin.neighbors(TABLE, 2),
}


def read_saved_archive(model_name):
    return read_archive(SAVED_MODELS_DIRECTORY / f"{model_name}-1.model", max_version=1)


def assert_archive_is_rejected(archive, directory, message):
    write_archive(directory / "model", archive)
    with pytest.raises(ValueError, match=message):
        nearkin.load(directory / "model")


@pytest.mark.parametrize("model_name", FIT_FUNCTIONS)
def test_a_loaded_model_equals_the_saved_one(model_name, tmp_path):
    model = FIT_FUNCTIONS[model_name]()
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert str(loaded) == str(model)
    assert loaded.summary == model.summary
    assert_frame_equal(loaded.predict(TABLE), model.predict(TABLE), check_exact=True)


@pytest.mark.parametrize(("version", "table"), [(1, TABLE), (2, VERSION_2_TABLE)])
@pytest.mark.parametrize("model_name", FIT_FUNCTIONS)
def test_saved_files_give_their_recorded_predictions(model_name, version, table):
    path = SAVED_MODELS_DIRECTORY / f"{model_name}-{version}.model"
    actual = nearkin.load(path).predict(table[:6])
    assert_frame_equal(actual, pl.read_csv(path.with_suffix(".csv"), schema=actual.schema))


def test_a_loaded_model_parses_single_rows_as_it_parsed_the_table(tmp_path):
    model = nearkin.neighbors(VERSION_2_TABLE, 1)
    model.save(tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    for row_index in range(6):
        result = loaded.query(VERSION_2_TABLE[row_index])
        assert result["distance"].item() == 0
        assert_series_equal(result["neighbor_price"], result["price"], check_names=False)


@pytest.mark.parametrize("model_name", FIT_FUNCTIONS)
def test_saving_a_version_1_file_again_keeps_its_content(model_name, tmp_path):
    nearkin.load(SAVED_MODELS_DIRECTORY / f"{model_name}-1.model").save(tmp_path / "model")
    actual = read_archive(tmp_path / "model", max_version=2)
    expected = read_saved_archive(model_name)
    assert actual.document == expected.document
    np.testing.assert_equal(actual.arrays, expected.arrays)


@pytest.mark.parametrize(
    ("key", "value"), [("origin", {}), ("origin", 1e200), ("unit", 0), ("weight", -1), ("fill", "x")]
)
def test_an_invalid_scaling_is_rejected(key, value, tmp_path):
    archive = read_saved_archive("regress")
    archive.document["encoder"]["scalings"][0][key] = value
    assert_archive_is_rejected(archive, tmp_path, rf"schema of format version 1.*encoder\.scalings\[0\]\.{key}")


@pytest.mark.parametrize("change", [{"name": 1}, {"keys": [1, 2]}, {"labels": ["red"]}, {"unknown": 0}])
def test_an_invalid_column_is_rejected(change, tmp_path):
    archive = read_saved_archive("regress")
    archive.document["encoder"]["columns"][0] |= change
    assert_archive_is_rejected(archive, tmp_path, r"schema of format version 1.*encoder\.columns\[0\]")


@settings(max_examples=60)
@given(st.sampled_from(["shapes", "classify", "regress", "neighbors"]), st.data())
def test_an_array_of_the_wrong_shape_is_rejected(tmp_path, model_name, data):
    archive = read_saved_archive(model_name)
    name = data.draw(st.sampled_from(sorted(archive.arrays)))
    array = archive.arrays[name]
    archive.arrays[name] = data.draw(st.sampled_from([array[1:], array[..., None], np.empty(0)]))
    assert_archive_is_rejected(archive, tmp_path, "Cannot open the model")


@pytest.mark.parametrize("index", [-1, 1000])
@pytest.mark.parametrize(
    ("model_name", "name"), [("shapes", "clusters"), ("classify", "targets"), ("regress", "judged")]
)
def test_an_index_out_of_range_is_rejected(model_name, name, index, tmp_path):
    archive = read_saved_archive(model_name)
    archive.arrays[name][0] = index
    assert_archive_is_rejected(archive, tmp_path, f"array '{name}' has values from")


@pytest.mark.parametrize(
    ("model_name", "change"),
    [
        ("cluster", {"seed": {}}),
        ("cluster", {"columns": ["other"]}),
        ("cluster", {"contrasts": [[0.5]]}),
        ("cluster", {"sizes": [-1, 3]}),
        ("cluster", {"traits": []}),
        ("classify", {"confusion": [[4, 0]]}),
        ("classify", {"ties": "random"}),
        ("regress", {"column_weights": {}}),
        ("neighbors", {"columns": ["other"]}),
    ],
)
def test_an_inconsistent_summary_is_rejected(model_name, change, tmp_path):
    archive = read_saved_archive(model_name)
    archive.document["summary"] |= change
    assert_archive_is_rejected(archive, tmp_path, "summary does not describe it")


@pytest.mark.parametrize("model_name", ["cluster", "classify", "regress"])
def test_saved_files_with_the_automatic_scale_give_their_recorded_predictions(model_name):
    path = SAVED_MODELS_DIRECTORY / f"{model_name}-2-auto.model"
    queries = pl.read_csv(SAVED_MODELS_DIRECTORY / "queries-2-auto.csv", infer_schema=False)
    options = {"classify": {"probabilities": True}, "regress": {"interval": 0.8}}.get(model_name, {})
    actual = nearkin.load(path).predict(queries, **options).drop(queries.columns)
    assert_frame_equal(actual, pl.read_csv(path.with_suffix(".csv"), schema=actual.schema))
