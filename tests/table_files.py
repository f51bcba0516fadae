"""Writing small table files, and reading them as the command line does."""

import json

import numpy as np
import xlsxwriter
from python_calamine import CalamineWorkbook

from nearkin.cli.inputs import InputTable
from nearkin.cli.main import main

NAMES = ["name", "a", "b", "c"]
POINTS = (10 + 8 * (np.arange(24)[:, None] % 2) + np.random.default_rng(0).normal(size=(24, 3))).round(2)
ROWS = [[f"Land {index}", *point] for index, point in enumerate(POINTS.tolist())]


def write_rows(path, rows, separator=","):
    """Write `rows` as a sheet or as delimited text, according to the suffix of `path`."""
    if path.suffix == ".xlsx":
        return write_sheets(path, {"Sheet1": rows})
    cells = [[f'"{cell}"' if separator in str(cell) else str(cell) for cell in row] for row in rows]
    path.write_text("".join(separator.join(row) + "\n" for row in cells), "utf-8")
    return path


def write_sheets(path, rows_by_name, hidden_names=()):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in rows_by_name.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
            if name in hidden_names:
                sheet.hide()
            else:
                sheet.activate()
    return path


def read_frame(path, **options):
    return InputTable(str(path), options).frame


def run_main(capsys, *arguments):
    """Run a command that must succeed, and return its standard output and its standard error."""
    status = main(list(map(str, arguments)))
    captured = capsys.readouterr()
    assert status == 0, captured.err
    return captured


def get_summary(capsys, *arguments):
    return json.loads(run_main(capsys, *arguments, "--json").out)


def read_cells(path):
    """Return the rows of the first sheet, with each cell in the type that the workbook gives it."""
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
