"""Parsing of dates and times."""

from datetime import date, timedelta

import polars as pl
import pytest

from nearkin.table.dates import parse_dates
from nearkin.table.errors import CellError


def count_days(year, month, day):
    return (date(year, month, day) - date(1970, 1, 1)).days


def parse_cell(cell, order=None):
    return parse_dates(pl.Series([cell]), order, None)[0].item()


@pytest.mark.parametrize(
    "cell",
    [
        *("2020-09-14", "2020/9/14", "2020.09.14", "14.9.2020", "14/09/20", "9-14-2020", "14-SEP-20", "14Sep2020"),
        *("14. September 2020", "Sept. 14, 2020", "Monday, September 14th 2020", "\uff12\uff10\uff12\uff10-09-14"),
    ],
)
def test_date_formats_give_the_same_day(cell):
    assert parse_cell(cell) == count_days(2020, 9, 14)


@pytest.mark.parametrize("cell", ["2020-09", "Sep 2020", "september-2020"])
def test_a_month_is_its_first_day(cell):
    assert parse_cell(cell) == count_days(2020, 9, 1)


@pytest.mark.parametrize(
    ("time_text", "expected_seconds"),
    [
        ("T18:30", 66_600),
        (" 6:30 PM", 66_600),
        (", 12:00:07am", 7),
        (" 0:30 pm", 45_000),
        ("T18:30:01Z", 66_601),
        (" 18:30 UTC", 66_600),
        ("T18:30:00+02:00", 59_400),
        (" 1:00 -0530", 23_400),
    ],
)
def test_a_time_adds_a_fraction_of_a_day_in_utc(time_text, expected_seconds):
    assert parse_cell(f"2020-09-14{time_text}") == count_days(2020, 9, 14) + expected_seconds / 86_400


def test_fractional_seconds_are_kept():
    assert parse_cell("1970-01-01 00:00:01.25") * 86_400 == pytest.approx(1.25)


@pytest.mark.parametrize(
    ("name", "year_offsets"),
    [
        ("birth_date", [-77, -70, -37, -30]),
        ("Geburtsdatum", [-98, -95, -5, -1]),
        ("DOB", [-99, -97]),
        ("day", [-77, -37]),
        ("day", [-72, -67, -17, -7]),
        ("day", [-97, -90, -82]),
        ("day", [-2, 0, 1, 3]),
        ("day", [-7, -1, 4, 12, 20, 30]),
        ("day", [2, 5]),
        ("maturity", [20, 30, 49]),
    ],
)
def test_two_digit_years_lie_in_one_window(name, year_offsets):
    years = [date.today().year + offset for offset in year_offsets]
    parsed = parse_dates(pl.Series([f"14/09/{year % 100:02}" for year in years]), None, None, name)
    assert parsed.days.to_list() == [count_days(year, 9, 14) for year in years]


def test_a_birth_later_this_year_was_a_century_ago():
    tomorrow = date.today() + timedelta(days=1)
    days = parse_dates(pl.Series([f"{tomorrow:%d/%m/%y}"]), "dmy", None, "born").days.item()
    assert days == count_days(tomorrow.year - 100, tomorrow.month, tomorrow.day)


def test_the_order_applies_to_ambiguous_dates():
    assert parse_cell("03/04/2020", "dmy") == count_days(2020, 4, 3)
    assert parse_cell("03/04/2020", "mdy") == count_days(2020, 3, 4)


def test_null_cells_stay_null():
    assert parse_dates(pl.Series([None, "1970-01-02"]), None, None)[0].to_list() == [None, 1]
    assert parse_dates(pl.Series([None], dtype=pl.String), None, None)[0].to_list() == [None]


@pytest.mark.parametrize(
    "cell", ["2021-02-29", "0000-01-01", "Jan 122020", "3 Janx 2020", "2020-01-01 24:00", "2020-01-01 1:00:60", "soon"]
)
def test_invalid_dates_are_rejected(cell):
    with pytest.raises(CellError, match="is not a date"):
        parse_cell(cell)


@pytest.mark.parametrize(("month", "day"), [(12, 3), (3, 12), (1, 25)])
def test_the_month_follows_a_leading_two_digit_year(month, day):
    assert parse_cell(f"99-{month:02}-{day:02}") == count_days(1999, month, day)


@pytest.mark.parametrize("other_cell", ["01-02-03", "25/03/20"])
def test_a_leading_two_digit_year_among_other_orders_is_refused(other_cell):
    with pytest.raises(CellError, match=r"Row 1 .*'99-12-03' begins with a two-digit year"):
        parse_dates(pl.Series([other_cell, "99-12-03"]), None, None)
