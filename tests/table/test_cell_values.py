"""Cells as statistics offices, laboratories and timekeepers write them."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from table_files import get_summary, run_main, write_rows

import nearkin
from nearkin.table.encoder import Encoder
from nearkin.table.errors import CellError
from nearkin.table.options import EncoderOptions

NUMBERS = [3100.5, 3400.25, 5200.0, 4100.0, 3900.5, 7000.0, 6100.0, 4400.0]


def read_values(cells):
    """Return the values of a text column, and its fitted encoder."""
    encoder, values = Encoder.from_table(pl.DataFrame({"x": cells}), EncoderOptions())
    assert encoder.used_columns[0].kind == "number"
    return values[0], encoder


@pytest.mark.parametrize("marker", ["..", "...", "…", ":", ": c", "x", "(D)", "[c]", "**", "F", "\\N", ".a", "#NAME?"])
def test_marks_of_withheld_numbers_are_missing(marker):
    assert_allclose(read_values([*map(str, NUMBERS), *[marker] * 20])[0], NUMBERS + [np.nan] * 20)


@pytest.mark.parametrize(
    "template", ["{} p", "{} bep", "{} (e)", "{}[r]", "{}*", "{}E", "{} n", "<{}", "<= {}", "≥{}", "{}+"]
)
def test_flags_and_bounds_leave_the_number(template):
    cells = [template.format(number) if index % 3 else str(number) for index, number in enumerate(NUMBERS)]
    values, encoder = read_values(cells)
    assert values.tolist() == NUMBERS
    assert len(encoder.used_columns[0].notes) == 1


@pytest.mark.parametrize("cell", ["5k", "50p", "3 M", "12 us", "O"])
def test_other_letters_are_not_flags(cell):
    with pytest.raises(CellError, match="is not a number"):
        read_values([*map(str, NUMBERS), cell])


@pytest.mark.parametrize("cells", [["0", "1", "2", "3+"], ["1", "2", "x", "c"], ["F", "M", "X"], ["*", "**", "***"]])
def test_few_codes_with_such_marks_are_categories(cells):
    encoder = nearkin.TableEncoder().fit(pl.DataFrame({"x": cells * 5}))
    assert sorted(encoder.get_feature_names_out()) == sorted(f"x={cell}" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2,500-", "2,500-"], [2500, 2500]),
        (["2,500-", "250,000+"], [2500, 250_000]),
        (["2,500-", "1,200-"], [-2500, -1200]),
        (["9,000-", "9,000-"], [-9000, -9000]),
        (["25.00-", "25.00-"], [-25, -25]),
        (["1-", "1-"], [-1, -1]),
    ],
)
def test_a_trailing_minus_is_a_bound_only_on_a_repeated_minimum(cells, expected):
    values, encoder = read_values([*map(str, NUMBERS), *cells])
    assert values[-2:].tolist() == expected
    assert encoder.read_columns(pl.DataFrame({"x": cells[:1]}))[0].tolist() == expected[:1]


def test_a_lone_trailing_minus_on_a_round_minimum_is_ambiguous():
    with pytest.raises(CellError, match=r"Row 8 .*'2,500-' is ambiguous.*--trailing-minus"):
        read_values([*map(str, NUMBERS), "2,500-"])


@pytest.mark.parametrize(("meaning", "expected"), [("negative", -2500), ("bound", 2500)])
def test_the_option_settles_a_trailing_minus(meaning, expected, tmp_path, capsys):
    plain_path = write_rows(tmp_path / "plain.csv", [["x"], *zip(NUMBERS)])
    path = write_rows(tmp_path / "t.csv", [["x"], *zip(NUMBERS), ["2500-"]])
    summary = get_summary(capsys, "cluster", path, "-k", 1, "--trailing-minus", meaning)
    assert summary["centers"] == [[pytest.approx(np.mean([*NUMBERS, expected]))]]
    run_main(capsys, "cluster", plain_path, "-k", 1, "--scale", "none", "--save", tmp_path / "m")
    predictions = get_summary(capsys, "predict", tmp_path / "m", path, "--trailing-minus", meaning)["predictions"]
    assert predictions[-1]["distance"] == pytest.approx(np.mean(NUMBERS) - expected)


@pytest.mark.parametrize(
    ("cells", "expected_seconds"),
    [
        (["2:57:40", "26:00:01", "DNF"], [10_660, 93_601, np.nan]),
        (["59:30", "1:02:10"], [3570, 3730]),
        (["08:30", "09:15:30"], [30_600, 33_330]),
        (["1:02.5", "0:59.25"], [62.5, 59.25]),
        (["12:30 AM", "6:30 pm", "12:00:01 p.m."], [1800, 66_600, 43_201]),
        (["1 day, 2:03:04", "-1 day, 23:00:00", "0 days 00:00:05", "-0:05:00"], [93_784, -3600, 5, -300]),
        (["1h 30min", "45 min", "2h", "1.5 hours"], [5400, 2700, 7200, 5400]),
        (["PT1H30M", "P1DT5S"], [5400, 86_405]),
    ],
)
def test_durations_and_times_are_fractions_of_a_day(cells, expected_seconds):
    values, encoder = read_values(cells)
    assert_allclose(values * 86_400, expected_seconds)
    assert encoder.read_columns(pl.DataFrame({"x": cells[:1]}))[0] == values[0]


def test_typed_and_written_durations_agree():
    model = nearkin.cluster(pl.DataFrame({"x": [dt.timedelta(seconds=n) for n in (3570, 3580, 9000)]}), 2)
    assert model.predict(pl.DataFrame({"x": ["59:35", "2:30:00"]}))["distance"].max() < 1e-9
    assert "0:59:35" in str(model)


@pytest.mark.parametrize("classes", [["Na", "Cl", "HCO3"], ["Nan", "Ann", "Bo"]])
def test_a_name_that_resembles_a_marker_is_a_class(classes):
    table = pl.DataFrame({"x": [1.5, 2.5, 3.5, 4.5, 5.5], "y": [*classes, "NA", "nan"]})
    summary = nearkin.classify(table, "y", k=1).summary
    assert (sorted(summary["classes"]), summary["rows_without_target"]) == (sorted(classes), 2)


def test_serial_numbers_are_not_taken_for_dates_or_the_reverse():
    dates = pl.DataFrame({"x": [dt.date(2020, 1, 1), dt.date(2021, 1, 1)]})
    serials = pl.DataFrame({"x": [43_831.0, 44_197.0]})
    for table, queries, kind in ((dates, serials, "date"), (serials, dates, "number")):
        encoder = nearkin.TableEncoder().fit(table)
        with pytest.raises(CellError, match=f"is not a {kind}"):
            encoder.transform(queries)
    assert nearkin.TableEncoder().fit(dates).transform(pl.DataFrame({"x": [np.nan]})).tolist() == [[0]]


@pytest.mark.parametrize("template", ["192.168.{}.10", "10.0.0.{}", "555 123 45{:02}"])
def test_addresses_and_phone_numbers_are_identifiers(template):
    table = pl.DataFrame({"x": NUMBERS, "text": [template.format(index) for index in range(8)]})
    assert nearkin.TableEncoder().fit(table).kinds_["text"] == "identifier"
