"""Reading workbooks: the choice of sheet, merged cells, and cells of mixed types."""

import datetime as dt

import polars as pl
import pytest
import xlsxwriter
from table_files import NAMES, ROWS, get_summary, read_cells, read_frame, run_main, write_rows, write_sheets

DATA = [NAMES, *ROWS]
CODEBOOK = [["Field", "Type", "Width"], *([name, "number", 8] for name in [*NAMES, *map(str, range(20, 60))])]
OTHER_TABLE = [["key", "value"], *([f"k{index}", index] for index in range(60))]


@pytest.mark.parametrize(
    ("first_name", "first_rows", "is_hidden"),
    [
        ("Sheet1", CODEBOOK, False),
        ("Sheet1", [["A line of explanation"]] * 500, False),
        ("Sheet1", [["Author", "Jo"], ["Year", 2024], ["Rows", 24], ["Licence", "none"]], False),
        ("Sheet1", [], False),
        ("Read me", OTHER_TABLE, False),
        ("Lookup", OTHER_TABLE, True),
    ],
)
def test_the_data_sheet_is_found(first_name, first_rows, is_hidden, tmp_path):
    path = write_sheets(tmp_path / "t.xlsx", {first_name: first_rows, "Sheet2": DATA}, [first_name] * is_hidden)
    assert read_frame(path).rows() == list(map(tuple, ROWS))


def test_the_first_of_similar_sheets_is_read_and_the_others_are_named(tmp_path, capsys):
    path = write_sheets(tmp_path / "t.xlsx", {"2023": DATA[:15], "2024": DATA, "Old": DATA}, ["Old"])
    assert read_frame(path).height == 14
    assert "other sheets with data: '2024' (--sheet)" in capsys.readouterr().err
    assert read_frame(path, sheet="Old").height == 24


def test_merged_cells_fill_the_data_but_not_titles_or_notes(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("B2:D2", "Trees")
        sheet.merge_range("B3:B4", "species")
        sheet.merge_range("C3:D3", "Size")
        sheet.write_row("C4", ["height", "girth"])
        sheet.merge_range("B5:B7", "oak")
        sheet.merge_range("B8:B9", "ash")
        sheet.write_column("C5", [1, 2, 3, 4])
        sheet.write_column("D5", [6, 7, 8, 9])
        sheet.merge_range("C9:D9", 5)
        sheet.merge_range("B10:D10", "Source: the forest")
    assert read_frame(tmp_path / "t.xlsx").to_dict(as_series=False) == {
        "species": ["oak"] * 3 + ["ash"] * 2,
        "height": [1, 2, 3, 4, 5],
        "girth": [6, 7, 8, 9, 5],
    }


def test_cells_keep_their_types_and_digits(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["start", "worked", "long", "molar", "n"])
        for column, (number_format, values) in enumerate(
            [("hh:mm", [0.25, 0.5, 0.75]), ("[h]:mm", [0.25, 1.5, 2]), ("hh:mm", [0.25, 1.5, 0.5])]
        ):
            sheet.write_column(1, column, values, workbook.add_format({"num_format": number_format}))
        sheet.write_column("D2", [1.2345678901e-11, "-", 3])
        sheet.write_column("E2", [1, 2])
        sheet.write_formula("E4", "=NOSUCH()", None, "#NAME?")
    assert read_frame(tmp_path / "t.xlsx").to_dict(as_series=False) == {
        "start": [dt.time(6), dt.time(12), dt.time(18)],
        "worked": [dt.timedelta(hours=hours) for hours in (6, 36, 48)],
        "long": [dt.timedelta(hours=hours) for hours in (6, 36, 12)],
        "molar": ["1.2345678901e-11", "-", "3"],
        "n": ["1", "2", "#NAME?"],
    }


def test_a_total_does_not_turn_its_column_into_text(tmp_path):
    rows = [["year", "n"], *([2020 + index, index] for index in range(5)), ["Total", 10]]
    assert read_frame(write_rows(tmp_path / "t.xlsx", rows)).schema == {"year": pl.Int64, "n": pl.Int64}


@pytest.mark.parametrize("decimal_options", [(), ("--decimal", ",")])
def test_number_cells_beside_text_do_not_depend_on_the_decimal_mark(decimal_options, tmp_path, capsys):
    rows = [["mass", "price"], [1.125, "2,5"], ["-", "3,5"], [2.375, "4,5"], [2.125, 5.5], [1.375, "4,0"]]
    path = write_rows(tmp_path / "t.xlsx", rows)
    assert get_summary(capsys, "cluster", path, "-k", 1, *decimal_options)["centers"] == [[1.75, 4.0]]


def test_a_mixed_column_is_written_back_with_its_number_cells(tmp_path, capsys):
    rows = [["a", "code"], [1.5, "123"], ["n/a", "456"], [2.25, "789"], [3, "123"]]
    run_main(capsys, "cluster", write_rows(tmp_path / "t.xlsx", rows), "-k", 1, "-o", tmp_path / "out.xlsx")
    assert [row[:2] for row in read_cells(tmp_path / "out.xlsx")] == rows
