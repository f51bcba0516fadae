"""Reading files in the formats and conventions that spreadsheets and other programs write."""

import datetime
import gzip

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

from nearkin.cli.inputs import InputTable
from nearkin.table.encoder import Encoder
from nearkin.table.options import EncoderOptions

COLUMN_NAMES = ["city", "income", "age", "joined"]
CITIES = ["Köln", "Zürich", "Köln", "Zürich", "Köln", "Köln"]
INCOMES = [1234.5, 52340.25, -2210.75, 48000.5, 990.0, 1_200_000.5]
AGES = [34, 51, None, 47, 23, 60]
DATES = [datetime.date(2020, month, day) for month, day in [(3, 14), (11, 2), (7, 23), (1, 30), (9, 5), (12, 25)]]


def format_csv(
    separator=",", format_number=str, date_format="%Y-%m-%d", missing="", line_end="\n", preamble="", has_header=True
):
    """Return the sample table as delimited text."""
    rows = [COLUMN_NAMES] if has_header else []
    for city, income, age, date in zip(CITIES, INCOMES, AGES, DATES, strict=True):
        rows.append([city, format_number(income), missing if age is None else str(age), date.strftime(date_format)])
    lines = (separator.join(f'"{cell}"' if separator in cell else cell for cell in row) for row in rows)
    return preamble + "".join(line + line_end for line in lines)


def format_german_number(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def format_accounting_number(value):
    return f"(${-value:,.2f})" if value < 0 else f"${value:,.2f}"


def read_matrix(path, **options):
    """Read and encode the file at `path` as the command line does."""
    table_input = InputTable(str(path), options)
    with table_input.add_error_location():
        encoder, values = Encoder.from_table(table_input.frame, EncoderOptions(**table_input.conventions))
        return encoder.encode_values(values)


def write_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


DATE_FORMATS = ("%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%b %d, %Y", "%d-%b-%y", "%Y-%m-%dT00:00:00Z")
VARIANTS = {
    "tabs": format_csv("\t"),
    "semicolons and decimal commas": format_csv(";", format_german_number),
    "quoted decimal commas": format_csv(",", format_german_number),
    "thousands and currency": format_csv(format_number=format_accounting_number),
    "spaces for thousands": format_csv(";", lambda value: format_german_number(value).replace(".", "\u202f") + " €"),
    "percent": format_csv(format_number=lambda value: f"{value}%"),
    "units": format_csv(format_number=lambda value: f"{value} kr"),
    "bom": format_csv().encode("utf-8-sig"),
    "utf-16": format_csv("\t", line_end="\r\n").encode("utf-16"),
    "windows-1252": format_csv().encode("cp1252"),
    "carriage returns": format_csv(line_end="\r"),
    "title": format_csv(preamble="Customers, all\n\nExported today\n"),
    "padded title": format_csv(";", preamble="Customers;;;\n;;;\n"),
    "excel separator hint": format_csv(";", preamble="sep=;\n"),
    "no header": format_csv(has_header=False),
    "empty rows": format_csv(line_end="\n\n") + ",,,\n",
    "trailing separator": format_csv(line_end=",\n"),
    "totals": format_csv() + "Total,1300355,215,\n",
    "spaces": format_csv(" , "),
    "letter case": format_csv().replace("Köln", "KÖLN", 1),
    **{f"dates {date_format}": format_csv(date_format=date_format) for date_format in DATE_FORMATS},
    **{f"missing {marker}": format_csv(missing=marker) for marker in ("NA", "?", "#N/A", "-")},
    "gzip": gzip.compress(format_csv().encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_text_variant_matches_the_plain_file(name, tmp_path):
    expected = read_matrix(write_file(tmp_path, format_csv(), "plain.csv"))
    assert_allclose(expected[:, 2], (INCOMES - np.mean(INCOMES)) / np.std(INCOMES))
    assert_allclose(read_matrix(write_file(tmp_path, VARIANTS[name])), expected)


def test_other_formats_match_the_plain_file(tmp_path):
    expected = read_matrix(write_file(tmp_path, format_csv()))
    frame = pl.DataFrame([CITIES, INCOMES, AGES, DATES], COLUMN_NAMES)
    frame.write_parquet(tmp_path / "table.parquet")
    frame.write_ndjson(tmp_path / "table.jsonl")
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as workbook:
        workbook.add_worksheet("Cover").write(0, 0, "Nothing here")
        frame.write_excel(workbook, "Data", position="B4")
        workbook.get_worksheet_by_name("Data").write(1, 1, "A title")
    for name in ("table.parquet", "table.jsonl", "table.xlsx"):
        assert_allclose(read_matrix(tmp_path / name, sheet="Data"), expected)
    np.save(tmp_path / "table.npy", np.array(INCOMES))
    assert_allclose(read_matrix(tmp_path / "table.npy")[:, 0], expected[:, 2])
    with pytest.raises(ValueError, match="'Cover', 'Data'"):
        read_matrix(tmp_path / "table.xlsx", sheet="Date")


@pytest.mark.parametrize(
    ("content", "expected_message", "resolving_options"),
    [
        ('a,b\n1,950\n\n2,"1,234"\n', "line 4, column 'b': '1,234' is ambiguous", {"decimal": "."}),
        ("a;b\n1;950\n2;1.234\n", "line 3, column 'b': '1.234' is ambiguous", {"decimal": ","}),
        ("a,b\n1,01/01/2020\n2,03/04/2020\n", "line 3, column 'b'.*day or month", {"dates": "dmy"}),
        ("a,b\n1,13/01/2020\n2,01/13/2020\n", "line 3, column 'b'.*order", None),
        ('a,b\n"x\ny",1\nz,2\nz,oops\n', "line 5, column 'b': 'oops' is not a number", None),
        ('a,b\n1,2.5\n2,3.5\n3,"1,5"\n', "line 4, column 'b'.*decimal mark", None),
        ("a,b\n1,$5\n2,€6\n", "line 3, column 'b'.*not in '\\$'", None),
        ("a,b\n1,2\n3,inf\n", "line 3, column 'b'", None),
        ("a,b,c\n1,2,3\n4,5\n6,7,8,9\n", "Line 3 has 2 fields, not 3: column 'c'", None),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 fields", None),
        ('a,b\n1,"2\n3,4\n', "Line 2 has a quotation mark", None),
        ("x\n1,5\n2,5\n3,7\n", "--sep", {"sep": ";"}),
        ("", "empty", None),
        ("a,b\n", "no rows", None),
        (b"PK\x03\x04 broken", "not a readable xlsx", None),
        (b"\x93NUMPY\x01\x00\x04\x00{(1,", "table.csv", None),
        (b"PAR1 broken", "table.csv", None),
    ],
)
def test_invalid_files_are_rejected_with_the_location(content, expected_message, resolving_options, tmp_path):
    path = write_file(tmp_path, content)
    with pytest.raises(ValueError, match=expected_message):
        read_matrix(path)
    if resolving_options:
        assert len(read_matrix(path, **resolving_options)) > 1
