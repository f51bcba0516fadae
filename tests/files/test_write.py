"""Writing tables to files."""

import datetime as dt
import zipfile
from decimal import Decimal

import polars as pl
import pytest
from table_files import read_cells

from nearkin.files.read import read_table
from nearkin.files.source import ReadOptions
from nearkin.files.write import TextStyle, write_table


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_values_round_trip(suffix, tmp_path):
    frame = pl.DataFrame(
        {"code": ["007", "12"], "country": ["NA", "DE"], "long": ["12345678901234567890", "-5"], "n": ["-1.5", None]}
    )
    path = str(tmp_path / f"out{suffix}")
    write_table([frame[:1], frame[1:]], path, TextStyle(","))
    assert read_table(path, ReadOptions()).frame.cast(pl.String).equals(frame)


def test_no_text_becomes_a_formula(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "\t=A1"]
    array_formula = "{=A1}"  # plain text in CSV, but a formula to xlsxwriter
    frame = pl.DataFrame({"=name": [*formulas, array_formula], "b": ["-5", "+3,5", "-", "-1e-5", "-5 €", "a=b"]})
    write_table([frame], str(tmp_path / "out.csv"), TextStyle())
    output = pl.read_csv(tmp_path / "out.csv")
    assert output["'=name"].to_list() == [*(f"'{formula}" for formula in formulas), array_formula]
    assert output["b"].equals(frame["b"])
    write_table([frame], str(tmp_path / "out.xlsx"), TextStyle())
    assert b"<f" not in zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_a_failed_write_preserves_the_existing_file(error_type, tmp_path):
    def generate_chunks():
        yield pl.DataFrame({"a": [1]})
        raise error_type

    output_path = tmp_path / "table.csv"
    output_path.write_text("old")
    with pytest.raises(error_type):
        write_table(generate_chunks(), str(output_path), TextStyle())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-20"], [1, -20]),
        (["1", "2.5"], [1.0, 2.5]),
        (["1.0", "2.5"], [1.0, 2.5]),
        (["1.10", "2.25"], [1.1, 2.25]),
        (["0.30000000000000004", "1e-07"], [0.30000000000000004, 1e-07]),
        *((cells, cells) for cells in (["250.1", "250.10"], ["1", "1.0"], ["1.5", "2.50"], ["0", "-0"], ["1e3", "2"])),
        *((cells, cells) for cells in (["007", "7"], ["+1", "2"], ["12345678901234.567891", "1.5"], ["inf", "1e400"])),
    ],
    ids=str,
)
def test_text_becomes_numbers_only_if_they_give_it_back(cells, expected, tmp_path):
    chunks = [pl.DataFrame({"value": [cell]}, {"value": pl.String}) for cell in (cells[0], None, cells[1])]
    for name in ("out.parquet", "out.xlsx"):
        write_table(chunks, str(tmp_path / name), TextStyle(","))
    assert pl.read_parquet(tmp_path / "out.parquet")["value"].drop_nulls().to_list() == expected
    assert [row[0] for row in read_cells(tmp_path / "out.xlsx")[1::2]] == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pl.Series([12345678901234567890], dtype=pl.UInt64), "12345678901234567890"),
        (pl.Series([999_999_999_999_999]), 999_999_999_999_999),
        (pl.Series([Decimal("0.12345678901234567891")]), "0.12345678901234567891"),
        (pl.Series([Decimal("12.500000000000000000")]), 12.5),
        (pl.Series([0.1], dtype=pl.Float32), 0.1),
        (pl.Series([0.1 + 0.2]), 0.1 + 0.2),
        (pl.Series([float("-inf")]), "-inf"),
        (pl.Series([dt.date(1899, 12, 31)]), "1899-12-31"),
        (pl.Series([dt.date(1900, 3, 1)]), dt.date(1900, 3, 1)),
        (pl.Series([dt.datetime(1850, 1, 2, 3)]), "1850-01-02 03:00:00.000000"),
        (pl.Series([dt.datetime(2020, 1, 2, 3)]), dt.datetime(2020, 1, 2, 3)),
        (pl.Series([dt.datetime(2020, 1, 2, microsecond=7)]), "2020-01-02 00:00:00.000007"),
        (pl.Series([dt.datetime(2020, 1, 2)]).dt.replace_time_zone("Asia/Tokyo"), "2020-01-02 00:00:00.000000+09:00"),
        (pl.Series([dt.time(8, 30)]), dt.time(8, 30)),
        (pl.Series([dt.timedelta(hours=30)]), dt.timedelta(hours=30)),
        (pl.Series([dt.timedelta(minutes=-5)]), "-0:05:00"),
        (pl.Series(["<r>x</r>"]), "<r>x</r>"),
        (pl.Series(["x"], dtype=pl.Categorical), "x"),
    ],
)
def test_a_sheet_holds_each_value_or_its_text(values, expected, tmp_path):
    write_table([values.to_frame("value")], str(tmp_path / "out.xlsx"), TextStyle())
    assert read_cells(tmp_path / "out.xlsx")[1] == [expected]


def test_the_temporary_directory_is_not_a_pattern(tmp_path, monkeypatch):
    (directory := tmp_path / "job[1]*").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    write_table([pl.DataFrame({"a": [1]})], str(tmp_path / "out.parquet"), TextStyle())
    assert pl.read_parquet(tmp_path / "out.parquet").item() == 1
