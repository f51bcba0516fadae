"""Files that the command line reads and writes one partition at a time."""

import json

import numpy as np
import polars as pl
import pytest
import reference
from sklearn.metrics import adjusted_rand_score

from nearkin.cli.main import main

WRITERS_BY_FILE_NAME = {
    "table.csv": lambda table, path: table.write_csv(path),
    "table.csv.gz": lambda table, path: table.write_csv(path, compression="gzip"),
    "table.parquet": lambda table, path: table.write_parquet(path),
    "table.jsonl": lambda table, path: table.write_ndjson(path),
    "directory": lambda table, path: table.write_parquet(path, partition_by="group"),
}


@pytest.fixture
def table(tmp_path, monkeypatch, rng):
    """Three sorted clusters, with thresholds that make their file count as large."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nearkin.files.chunked_reader.MAX_IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr("nearkin.files.chunked_reader.CHUNK_BYTES", 50_000)
    monkeypatch.setattr("nearkin.models.out_of_core.SAMPLE_CELLS", 1)
    data, labels = reference.make_blobs(24_000, 2, 3, rng, spread=50)
    columns = {
        "id": [f"{index:06}" for index in range(len(data))],
        "x": data[:, 0],
        "y": data[:, 1],
        "group": np.array(["a", 'b,\n"', "c"])[labels],
    }
    return pl.DataFrame(columns).sort("group")


@pytest.mark.parametrize("file_name", WRITERS_BY_FILE_NAME)
def test_large_files_are_streamed(file_name, table, capsys):
    WRITERS_BY_FILE_NAME[file_name](table, file_name)
    assert main(["cluster", file_name, "-o", "clustered.parquet", "--save", "model", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    output = pl.read_parquet("clustered.parquet")
    assert output.select(table.columns).equals(table)
    assert summary["sizes"] == [8000] * 3
    assert adjusted_rand_score(table["group"], output["cluster"]) == 1
    assert summary["inertia"] == pytest.approx((output["distance"] ** 2).sum())
    assert summary["centers"][0][:2] == pytest.approx(output.filter(cluster=0).select("x", "y").mean().row(0))
    assert main(["predict", "model", file_name, "-o", "predicted.csv"]) == 0
    assert pl.read_csv("predicted.csv")["cluster"].equals(output["cluster"])


def test_an_error_in_a_late_partition_names_its_line(table, capsys):
    text_table = table.drop("group").cast(pl.String)
    text_table[23_000, "y"] = "oops"
    text_table.write_csv("table.csv")
    assert main(["cluster", "table.csv", "-k", "3"]) == 1
    assert "line 23002, column 'y'" in capsys.readouterr().err


@pytest.mark.parametrize(("usual", "rare"), [("0", "500"), ("0", None), ("no", "yes")])
@pytest.mark.parametrize("row_index", [0, 23_999])
def test_a_column_that_varies_in_one_row_is_not_constant(usual, rare, row_index, table, capsys):
    refunds = pl.Series([usual] * table.height, dtype=pl.String).scatter(row_index, rare)
    table.select("x", "y", refund=refunds).write_csv("table.csv")
    assert main(["cluster", "table.csv", "-k", "3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["columns"] == ["x", "y", "refund"]
