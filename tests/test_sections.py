"""The plain-text format of sections."""

import pytest
from subprocesses import run_python

from nearkin.sections import MAX_CELL_LENGTH, Section, format_sections

pytestmark = pytest.mark.portable


def format_table(table, width=110):
    return format_sections([Section("", table=table)], width).split("\n")


def test_text_is_left_aligned_and_numbers_are_right_aligned():
    table = [["name", "count", ""], ["日本語", 1, None], [" a", 12345.6, None], ["", None, None]]
    assert format_table(table) == ["  name     count", "  ------  ------", "  日本語       1", "   a      12,346", ""]


@pytest.mark.parametrize("environment", [{}, {"FORCE_COLOR": "1", "TERM": "dumb", "COLUMNS": "5"}])
def test_markup_and_control_characters_print_as_text(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    lines = format_table([["[/b]"], ["[red]a[/red] :smile:"], ["\x1b[2J\t\n"]])
    assert lines == ["  [/b]", "  " + "-" * 20, "  [red]a[/red] :smile:", r"  \x1b[2J\t\n"]


def test_wide_table_is_split_and_repeats_its_first_column():
    lines = format_table([["id", "alpha", "beta"], [1, "x" * 30, "y"]], width=20)
    assert lines[2:] == ["   1  " + "x" * 30, "", "  id  beta", "  --  ----", "   1  y"]


def test_truncated_cell_ends_in_an_ellipsis():
    lines = format_table([["text"], ["x" * MAX_CELL_LENGTH], ["y" * (MAX_CELL_LENGTH + 1)]])
    assert lines[2:] == ["  " + "x" * MAX_CELL_LENGTH, "  " + "y" * (MAX_CELL_LENGTH - 3) + "..."]


def test_text_without_a_table_imports_no_large_library():
    code = """
import sys
import nearkin.report.plot_data
from nearkin.sections import Section, format_sections

format_sections([Section("title", ["line"])])
print(sorted({"rich", "numpy", "altair"} & set(sys.modules)))
"""
    assert run_python(code) == "[]"
