"""pandas and Arrow columns whose types polars does not take as they are."""

import datetime as dt
import uuid
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import nearkin

ARROW_COLUMNS = {
    "date": pa.array([dt.date(2020, 1, 1), None, dt.date(2021, 1, 1)]),
    "list": pa.array([[1], None, [2, 3]]),
    "struct": pa.array([{"k": 1}, {"k": 2}, {"k": 3}]),
    "decimal": pa.array([Decimal("1.10"), Decimal("12345678901234567890.25"), None]),
    "offset": pa.array([0, 10**6, 10**9], pa.timestamp("ms", "+05:30")),
    "zone": pa.array([0, 10**6, 10**9], pa.timestamp("ms", "Asia/Tokyo")),
    "time": pa.array([dt.time(8), dt.time(9), None]),
    "duration": pa.array([dt.timedelta(1), dt.timedelta(2), None]),
    "json": pa.array(["{}", "[]", "{}"], pa.json_()),
    "dictionary": pa.array(["a", "b", "a"]).dictionary_encode(),
    "long integer": pa.array([None, 2**60 + 1, 5]),
}
CONVERTERS = {
    "arrow": lambda table: table,
    "pyarrow backend": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("backend", CONVERTERS)
@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_a_neighbor_keeps_its_arrow_value(name, backend):
    table = CONVERTERS[backend](pa.table({"x": [1.5, 2.5, 9.5], "value": ARROW_COLUMNS[name]}))
    assert sum(nearkin.cluster(table, 2).summary["sizes"]) == 3
    actual = nearkin.neighbors(table, 1, use=["x"]).query()["neighbor_value"]
    actual_values = actual if backend == "arrow" else pa.array(actual, from_pandas=True)
    assert actual_values.to_pylist() == [ARROW_COLUMNS[name][index].as_py() for index in (1, 0, 1)]


@pytest.mark.parametrize("time_zone", ["Asia/Tokyo", "UTC", dt.timezone(dt.timedelta(hours=5, minutes=30))])
def test_pandas_times_keep_their_zone_and_nanoseconds(time_zone):
    times = pd.date_range("2020-01-01 00:00:00.000000001", periods=3, tz=time_zone)
    result = nearkin.neighbors(pd.DataFrame({"x": [1.5, 2.5, 9.5], "at": times}), 1, use=["x"]).query()
    assert result["neighbor_at"].tolist() == [times[1], times[0], times[1]]
    assert str(result["neighbor_at"].dt.tz) == (time_zone if isinstance(time_zone, str) else "UTC")


def test_periods_are_dates_and_uuids_are_identifiers():
    keys = [uuid.UUID(int=7**power) for power in range(4)]
    table = pd.DataFrame({"month": pd.period_range("2020-01", periods=4, freq="M"), "key": keys})
    assert nearkin.TableEncoder().fit(table).kinds_ == {"month": "date", "key": "identifier"}
