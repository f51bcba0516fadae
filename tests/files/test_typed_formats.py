"""Reading formats that declare their types: Parquet, JSON Lines, ARFF and .npz."""

import datetime as dt
import gzip
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from table_files import POINTS, get_summary, read_frame, run_main

EXTREME_TIMES = [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1), None]
IDENTIFIER = uuid.UUID("12345678-9abc-4def-8123-456789abcdef")
ARFF_TEXT = """% A comment
@RELATION 'two words'

@attribute 'sepal length' REAL
@attribute grade {1, 2, 'not set'} % ordered
@attribute note string
@attribute day date "yyyy-MM-dd"

@data
1.50, 1, 'it\\'s 5%, or so', 2020-01-02
% Another comment
?,'not set',"a,b",?
{0 7, 2 'x, y', 3 2021-03-04}
"""


@pytest.fixture(params=[False, True], ids=["whole", "chunked"])
def each_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("nearkin.files.chunked_reader.MAX_IN_MEMORY_BYTES", 1)
        monkeypatch.setattr("nearkin.files.chunked_reader.CHUNK_BYTES", 40)


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.usefixtures("each_size")
def test_int96_timestamps_keep_their_range(tmp_path):
    times = [dt.datetime(2020, 1, 1)] * 30 + EXTREME_TIMES
    table = pa.table({"at": pa.array(times, pa.timestamp("us"))})
    table = table.append_column("nested", pa.array([[{"at": time}] for time in times]))
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_frame(tmp_path / "t.parquet").to_dict(as_series=False) == table.to_pydict()


@pytest.mark.parametrize("time_zone", ["+05:30", "-03:30", "+02:00", "Asia/Kolkata"])
def test_zoned_timestamps_keep_their_instant(time_zone, tmp_path):
    values = pa.array([0, 10**9], pa.timestamp("ms", time_zone))
    table = pa.table({"at": values, "nested": pa.StructArray.from_arrays([values], ["at"])})
    pq.write_table(table, tmp_path / "t.parquet")
    assert read_frame(tmp_path / "t.parquet").to_dict(as_series=False) == table.to_pydict()


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize("output_name", ["out.csv", "out.xlsx"])
def test_logical_types_are_written_as_their_usual_text(output_name, store_schema, tmp_path, capsys):
    columns = {
        "document": pa.array(['{"x": 1}'] * 2, pa.json_()),
        "key": pa.array([IDENTIFIER.bytes] * 2, pa.uuid()),
        "blob": [b"\xff\x00"] * 2,
        "amount": pa.array([Decimal("12345678901234567890.10")] * 2),
        "items": [[{"k": "é"}]] * 2,
        "x": [1.5, 2.5],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", store_schema=store_schema)
    arguments = ("neighbors", tmp_path / "t.parquet", "--use", "x", "-o", tmp_path / output_name)
    assert get_summary(capsys, *arguments, "--save", tmp_path / "m")["predictions"][0]["key"] == str(IDENTIFIER)
    expected = ('{"x": 1}', str(IDENTIFIER), "ff00", "12345678901234567890.10", '[{"k": "é"}]')
    assert read_frame(tmp_path / output_name, header_row=1, extra_header_rows=0).row(0)[:5] == expected


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h", "min"])
def test_a_period_is_its_start(frequency, tmp_path):
    periods = pd.period_range("2020-02-03", periods=3, freq=frequency)
    pd.DataFrame({"period": periods}).to_parquet(tmp_path / "t.parquet")
    assert read_frame(tmp_path / "t.parquet")["period"].cast(pl.Datetime).to_list() == list(periods.start_time)


@pytest.mark.parametrize("index_name", [None, "key figure"])
def test_the_index_of_pandas_is_used_only_on_request(index_name, tmp_path, capsys):
    index = pd.Index(np.arange(24) ** 2 % 17, name=index_name)
    pd.DataFrame(POINTS, index, [*"abc"]).to_parquet(path := tmp_path / "t.parquet")
    assert get_summary(capsys, "cluster", path, "-k", 2)["columns"] == [*"abc"]
    assert len(get_summary(capsys, "cluster", path, "-k", 2, "--use", "a,last")["columns"]) == 2


def test_hive_partitions_have_nulls_and_their_own_types(tmp_path):
    table = pa.table({"x": [1, 2, 3], "year": [2020, 2021, None], "code": ["007", "a/b", None]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "code"])
    (tmp_path / "part-9.csv").touch()
    assert read_frame(tmp_path).sort("x").to_dict(as_series=False) == table.to_pydict()


@pytest.mark.usefixtures("each_size")
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([False, 2], ["false", "2"]),
        ([1, "007"], ["1", "007"]),
        ([1, 2.5], [1.0, 2.5]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([2**70, 1], [str(2**70), "1"]),
        ([{"x": 1}, []], ['{"x": 1}', "[]"]),
        ([[1, 2.5], []], [[1.0, 2.5], []]),
        ([None, True], [None, True]),
    ],
    ids=str,
)
def test_json_values_are_kept_in_any_mix(values, expected, tmp_path):
    records = [{"n": index, "value": values[index // 9]} for index in range(10)]
    assert read_frame(write_json_lines(tmp_path / "t.jsonl", records))["value"][8:].to_list() == expected


@pytest.mark.usefixtures("each_size")
def test_a_json_field_may_be_absent_from_whole_files(tmp_path):
    write_json_lines(tmp_path / "part-0.json", [{"a": 1}] * 9)
    write_json_lines(tmp_path / "part-1.json", [{"b": "x", "a": 2}])
    assert read_frame(tmp_path).rows() == [(1, None)] * 9 + [(2, "x")]


def test_json_errors_name_their_line(tmp_path, capsys):
    (tmp_path / "t.jsonl").write_text('{"a": 1}\n\n{"a": 2},\n', "utf-16")
    with pytest.raises(ValueError, match="Line 3 is not one JSON object"):
        read_frame(tmp_path / "t.jsonl")


@pytest.mark.usefixtures("each_size")
def test_arff_rows_are_read(tmp_path):
    (tmp_path / "t.arff.gz").write_bytes(gzip.compress(ARFF_TEXT.encode()))
    assert read_frame(tmp_path / "t.arff.gz").to_dict(as_series=False) == {
        "sepal length": ["1.50", None, "7"],
        "grade": ["1", "not set", "1"],
        "note": ["it's 5%, or so", "a,b", "x, y"],
        "day": ["2020-01-02", None, "2021-03-04"],
    }


def test_nominal_arff_attributes_are_categories(tmp_path, capsys):
    (path := tmp_path / "t").write_text("@relation r\n@attribute x real\n@attribute c {1,2}\n@data\n1,1\n2,2\n3,2\n")
    assert "Categories: c." in run_main(capsys, "cluster", path, "-k", 1).out
    path.write_text(path.read_text() + "4\n")
    with pytest.raises(ValueError, match="Line 8 has 1 values for 2 attributes"):
        read_frame(path)


def test_an_npz_matrix_is_joined_by_the_vectors_of_its_length(tmp_path, capsys):
    np.savez_compressed(tmp_path / "t.npz", y=np.arange(24) % 2, X=POINTS, names=np.array([*"abc"]))
    frame = read_frame(tmp_path / "t.npz")
    assert frame.columns == ["column_1", "column_2", "column_3", "y"]
    np.testing.assert_array_equal(frame[:, :3], POINTS)
    assert "Left out the arrays 'names'" in capsys.readouterr().err


def test_an_npz_file_that_is_not_one_table_is_refused(tmp_path):
    np.savez(path := tmp_path / "t.npz", train=POINTS, test=POINTS[:5])
    with pytest.raises(ValueError, match=r"--sheet.*'train' of shape \(24, 3\)"):
        read_frame(path)
    assert read_frame(path, sheet="test").height == 5
    scipy.sparse.save_npz(path, scipy.sparse.csr_array(POINTS))
    with pytest.raises(ValueError, match="sparse matrix"):
        read_frame(path)
    np.savez(path, X=np.array([{}, {}]))
    with pytest.raises(ValueError, match="pickle"):
        read_frame(path)
