"""A request beyond a documented limit is rejected before it allocates much memory."""

import resource
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import xlsxwriter

REQUESTS = {
    "the limit is 20,000": "nearkin.cluster(pl.DataFrame(np.ones((2, 20_001))), 1)",
    "rows or columns": "nearkin.KMeans(2).fit(np.broadcast_to(1.0, (2**31, 1)))",
    "encoded columns": "nearkin.cluster(pl.DataFrame({str(c): kinds for c in range(60)}), 2)",
    "too few rows": "nearkin.KMeans(10**12).fit(rows)",
    "up to 2,000": "nearkin.KMeans([2, 50_000]).fit(rows)",
    "1,000 candidates": "nearkin.KMeans(range(1, 10**12)).fit(rows)",
    "candidates. List": "nearkin.KNeighborsRegressor(range(1, 10**12)).fit(rows, rows[:, 0])",
    "neighbors each are over": "nearkin.NearestNeighbors(90_000).fit(rows).kneighbors()",
    "cells. Ask for fewer": "nearkin.neighbors(pl.DataFrame(rows), 5000).query()",
    "to 5,000,000": "nearkin.regress(pl.DataFrame(rows), 1, 60, scale='none').explain(pl.DataFrame(rows))",
    "unpacks to more than 1 GB": "read_table('bomb.xlsx', ReadOptions())",
    "column XFD and row 1048576": "read_table('stray.xlsx', ReadOptions())",
    "wide.csv: The table has 1,000,001": "read_table('wide.csv', ReadOptions())",
    "wide.npy: The table has 3,000,000": "read_table('wide.npy', ReadOptions())",
    "wide.jsonl: The table has 30,000": "read_table('wide.jsonl', ReadOptions())",
    "far more than its own size": "nearkin.load('bomb.xlsx')",
    "larger than 16 GB": "nearkin.load('huge.model')",
}
RUNNER_SOURCE = """
import sys, nearkin, numpy as np, polars as pl
from nearkin.files.read import ReadOptions, read_table
rows, kinds = np.random.default_rng(0).random((100_000, 2)), pl.Series([f"kind {n % 100}" for n in range(400_000)])
for request in sys.argv[1:]:
    try:
        print(type(eval(request)))
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the cap is not enforced")
def test_each_limit_is_named_within_two_gigabytes(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as workbook:
        for sheet in range(17):
            workbook.writestr(f"sheet{sheet}.xml", np.zeros(2**26, np.uint8).data)
    with xlsxwriter.Workbook(tmp_path / "stray.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2])
        sheet.write("XFD1048576", "stray")
    (tmp_path / "wide.csv").write_text(("1," * 10**6 + "1\n") * 3)
    (tmp_path / "wide.jsonl").write_text("".join(f'{{"key {number}": 1}}\n' for number in range(30_000)))
    np.save(tmp_path / "wide.npy", np.ones((2, 3_000_000), np.uint8))
    with open(tmp_path / "huge.model", "wb") as file:
        file.truncate(2**34 + 2**21)
    output = subprocess.check_output(
        [sys.executable, "-c", RUNNER_SOURCE, *REQUESTS.values()],
        cwd=tmp_path,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )
    assert [
        (message, line) for message, line in zip(REQUESTS, output.splitlines(), strict=True) if message not in line
    ] == []
