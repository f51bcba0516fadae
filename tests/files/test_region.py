"""Finding the table among the rows of a file: titles, headers, footers and totals."""

import datetime
import re

import numpy as np
import polars as pl
import pytest
from table_files import NAMES, POINTS, ROWS, get_summary, read_frame, run_main, write_rows

from nearkin.cli.main import main

TOTALS = POINTS.sum(axis=0).round(2).tolist()
MEANS = POINTS.mean(axis=0).round(1).tolist()
QUESTIONS = ["What is your name?", "How old are you?", "How tall are you?", "And your weight?"]
IMPORT_IDS = [f"{{'ImportId':'QID{index}'}}" for index in range(4)]
# The rows above the header, below the header, and below the data.
SURROUNDINGS = {
    "title": ([["Harvest 2024"], []], [], []),
    "comments": ([["# exported", "by", "the", "logger"], ["# twice"]], [], []),
    "settings": ([[f"Setting {index}", index] for index in range(120)] + [[]], [], []),
    "wide settings": ([["Model", "X9", "Serial", "A7"], ["Gain", 2, "Mode", "fast"], []], [], []),
    "groups": ([["", "Size", "", "Mass"]], [], []),
    "units": ([], [["", "kg", "cm", "s"]], []),
    "equal units": ([], [["-", "mg/L", "mg/L", "mg/L"]], []),
    "no units": ([], [["", "-", "-", "-"]], []),
    "spelled units": ([], [["", "percent", "1000", "percent"]], []),
    "footnotes": ([], [], [["1) estimated", "", "", ""], ["*Provisional", "", "", ""]]),
    "labeled units": ([], [["Unit", "m", "m", "m"], []], []),
    "questions and import IDs": ([], [QUESTIONS, IMPORT_IDS], []),
    "source": ([], [], [["Source: Statistics Office"]]),
    "padded notes": ([], [], [[""] * 4, ["Data from database: Demo", "", "", ""], ["Updated in May", "", "", ""]]),
    "legend": ([], [], [[], ["Special value"], [":", "not available"], ["p", "provisional"]]),
    "row count": ([], [], [["(24 rows)"]]),
    "export details": ([], [], [[], ["Records", 24]]),
    "sentence": ([], [], [["All figures were rounded to two decimals"]]),
    "total": ([], [], [["Total", *TOTALS]]),
    "total and source": ([], [], [[], ["TOTAL", *TOTALS], [], ["Note: rounded"]]),
    "unlabeled total": ([], [], [["", *TOTALS]]),
    "statistics": ([], [], [["Min", *POINTS.min(axis=0)], ["Max", *POINTS.max(axis=0)], ["Mean", *MEANS]]),
}


@pytest.fixture(params=["table.csv", "table.xlsx", "directory/table.csv", "large.csv"])
def table_path(request, tmp_path, monkeypatch):
    """A path for each of the ways in which a table is read."""
    if request.param == "large.csv":
        monkeypatch.setattr("nearkin.files.chunked_reader.MAX_IN_MEMORY_BYTES", 10)
    (tmp_path / "directory").mkdir()
    return tmp_path / request.param


def read_rows(path, rows, **options):
    write_rows(path, rows)
    return read_frame(path.parent if path.parent.name == "directory" else path, **options)


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_rows_around_the_data_are_left_out_and_reported(name, table_path, capsys):
    titles, extra_rows, footers = SURROUNDINGS[name]
    frame = read_rows(table_path, [*titles, NAMES, *extra_rows, *ROWS, *footers])
    assert frame.columns == NAMES
    assert frame.cast(dict.fromkeys("abc", pl.Float64)).rows() == list(map(tuple, ROWS))
    ranges = re.findall(r"Left out (?:line|row)s? (\d+)(?: to (?:line |row )?(\d+))?", capsys.readouterr().err)
    reported = {number for first, last in ranges for number in range(int(first), int(last or first) + 1)}
    rows = [*titles, [], *extra_rows, *[[]] * len(ROWS), *footers]
    assert {number for number, row in enumerate(rows, 1) if any(row)} <= reported


@pytest.mark.parametrize(
    "row",
    [
        ["Total", 11, 12, 13],
        ["Max", *POINTS.max(axis=0)],
        ["Average", 11, 17, 9],
        ["Total Recall", 99, 99, 99],
        ["Zimbabwe", "", "", ""],
        ["United Kingdom of Britain", "..", "..", ".."],
        ["Andorra", "x", "x", "x"],
        ["Bob", "absent", "absent", "absent"],
        ["Well 1", "<0.05", "<0.05", "<0.05"],
        ["", 11, 12, 13],
    ],
    ids=lambda row: row[0],
)
def test_an_unusual_record_is_kept_at_either_end(row, table_path):
    assert read_rows(table_path, [NAMES, *ROWS, row]).height == len(ROWS) + 1
    assert read_rows(table_path, [NAMES, row, *ROWS]).height == len(ROWS) + 1


def test_options_override_the_detected_region(table_path):
    rows = [NAMES, ["", "kg", "cm", "s"], *ROWS, ["Total", *TOTALS], [], ["Source: us", "", "", ""]]
    assert read_rows(table_path, rows, extra_header_rows=0, footer_rows=0).height == len(ROWS) + 3
    frame = read_rows(table_path, rows, extra_header_rows=3, footer_rows=3)
    assert frame["name"].to_list() == [row[0] for row in ROWS[2:-1]]


@pytest.mark.parametrize(
    "labels",
    [
        ["2024-01", "2024-02", "2024-03"],
        [datetime.date(2024, 1, day) for day in (1, 8, 15)],
        ["08:00", "12:00", "16:00"],
        [2023, 2022, 2021],
        [400, 410, 420],
        [3999.6, 3997.7, 3995.7],
        [1, 10, 100],
        [0, 1, 2],
    ],
    ids=str,
)
def test_dates_and_ordered_numbers_can_be_names(labels, table_path):
    rows = [[row[0], *sorted(row[1:])[::-1][1:], max(row[1:])] for row in ROWS]  # in no order
    frame = read_rows(table_path, [["sample", *labels], *rows])
    assert (frame.height, frame.columns) == (len(ROWS), ["sample", *map(str, labels)])


@pytest.mark.parametrize("column_count", [2, 3, 4, 8])
def test_random_numbers_are_not_names(column_count, tmp_path, rng):
    for values in (rng.normal(size=(10, 30, column_count)).round(2), rng.integers(0, 200, (10, 30, column_count))):
        for table in values:
            assert read_rows(tmp_path / "t.csv", table.tolist()).height == 30
            assert read_rows(tmp_path / "t.csv", (table + 1000 * np.arange(column_count)).tolist()).height == 30


def test_a_table_without_a_header_may_start_with_an_incomplete_row(tmp_path):
    assert read_rows(tmp_path / "t.csv", [["", 9.5, "", ""], *ROWS]).height == len(ROWS) + 1


def test_numbers_that_may_be_names_are_refused_with_the_option(tmp_path):
    rows = [["shop", 4711, 1234, 9001], *ROWS]
    with pytest.raises(ValueError, match=r"Row 1 \(shop, 4711.*ambiguous.*--header-row 1"):
        read_rows(tmp_path / "t.csv", rows)
    assert read_rows(tmp_path / "t.csv", rows, header_row=1).columns[1] == "4711"


@pytest.mark.parametrize(
    ("header_rows", "expected"),
    [
        ([["", "Before", "", "After"], ["name", "mean", "sd", "mean"]], ["name", "Before mean", "sd", "After mean"]),
        ([["name", "x", "x", "y"], ["", "low", "high", "low"]], ["name", "x low", "x high", "y"]),
        ([["Who", "Size", "Size", "Size"], ["name", "length", "width", "depth"]], ["name", "length", "width", "depth"]),
    ],
)
def test_two_header_rows_give_distinct_names(header_rows, expected, table_path):
    frame = read_rows(table_path, [*header_rows, *ROWS])
    assert (frame.height, frame.columns) == (len(ROWS), expected)


def test_question_texts_above_categories_are_not_a_row(tmp_path, rng):
    answers = rng.choice(["agree", "neutral", "disagree"], (30, 4)).tolist()
    assert read_rows(tmp_path / "t.csv", [["Q1", "Q2", "Q3", "Q4"], QUESTIONS, IMPORT_IDS, *answers]).height == 30


@pytest.mark.parametrize(
    ("separator", "names", "label_format"),
    [("\t", "abc", "r{}"), (" ", "abc", "{}"), (",", "abc", "r{}"), (";", "abc", "{}"), (",", ["", *"abc"], "{}")],
)
def test_row_names_are_no_measurement(separator, names, label_format, tmp_path, capsys):
    rows = [[label_format.format(index**2), *point] for index, point in enumerate(POINTS.tolist())]
    summary = get_summary(capsys, "cluster", write_rows(tmp_path / "t.txt", [names, *rows], separator), "-k", 2)
    assert (summary["rows"], summary["columns"], summary["left_out"]) == (24, [*"abc"], {"column_1": "identifier"})


def test_an_invalid_cell_at_either_end_names_the_option_that_leaves_out_its_row(tmp_path, capsys):
    row = ["Land", "see", 1, 2]
    for rows, option in (([NAMES, row, *ROWS], "--extra-header-rows"), ([NAMES, *ROWS, row], "--footer-rows")):
        assert main(["cluster", str(write_rows(tmp_path / "t.csv", rows))]) == 1
        assert re.search(f"'see' is not a number.*{option}", capsys.readouterr().err)


def test_a_truncated_last_record_is_an_error(tmp_path):
    with pytest.raises(ValueError, match=r"Line 26 has 2 fields.*--footer-rows"):
        read_rows(tmp_path / "t.csv", [NAMES, *ROWS, ["Land 24", 9.5]])


@pytest.mark.parametrize(
    "command",
    [
        "cluster FILE -k 2",
        "neighbors clean.csv --query FILE",
        "regress clean.csv -t c --predict FILE",
        "predict m FILE",
    ],
)
def test_every_command_reports_the_rows_that_it_leaves_out(command, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_main(capsys, "cluster", write_rows(tmp_path / "clean.csv", [NAMES, *ROWS]), "-k", 2, "--save", "m")
    write_rows(tmp_path / "FILE", [["Harvest"], NAMES, *ROWS[:9], [], *ROWS[9:], ["Total", *TOTALS]])
    messages = run_main(capsys, *command.split(), "--json").err
    assert all(text in messages for text in ("line 1: above", "Harvest", "1 empty row", "line 28: totals", "Total, "))


def test_the_footer_of_a_large_file_is_reported_once(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("nearkin.files.chunked_reader.MAX_IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr("nearkin.files.chunked_reader.CHUNK_BYTES", 5000)
    rows = [NAMES, *ROWS * 50, ["Total", *(50 * POINTS.sum(axis=0)).round(2)], ["Source: us"]]
    output = run_main(capsys, "cluster", write_rows(tmp_path / "t.csv", rows), "-k", 2, "-o", tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv").height == 1200
    for text in output:
        assert (text.count("line 1202: totals"), text.count("line 1203: below")) == (1, 1)
