"""`n_jobs`, `--jobs`, OMP_NUM_THREADS and threadpoolctl. CPU time is compared between threads, never with a clock."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import polars as pl
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import nearkin
from nearkin.cli.main import main
from nearkin.thread_limits import get_thread_count, limit_blas_threads, limit_threads

ROW_COUNT = 120_000  # above the size from which columns are spread over threads
MIN_CALLING_THREAD_FRACTION = 0.85  # the rest is for the allocator's threads and polars' work on short columns

pytestmark = pytest.mark.skipif(get_thread_count() < 2, reason="a limit has no effect on one core")


def measure_calling_thread_fraction(function):
    """Return the calling thread's fraction of the CPU time: the best of two, as BLAS threads spin after any use."""
    fractions = []
    for _ in range(3):
        thread_start = time.thread_time()
        process_start = time.process_time()
        function()
        fractions.append((time.thread_time() - thread_start) / (time.process_time() - process_start))
    return max(fractions[1:])  # the first call compiles


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def run_python(source, *arguments, **variables):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()[-1]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    dates = np.datetime64("2020-01-01") + rng.integers(0, 300, ROW_COUNT)
    prices = [f"{value:.2f} €".replace(".", ",") for value in rng.random(ROW_COUNT) * 900]
    kinds = rng.choice(["a", "b"], ROW_COUNT)
    return pl.DataFrame({"price": prices, "date": dates.astype(str), "kind": kinds, "x": rng.random(ROW_COUNT)})


def test_thread_limits_are_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_thread_count() == 1
    with limit_threads(3):
        assert (get_thread_count(), get_thread_count(cycles=1000)) == (3, 1)


@pytest.mark.parametrize(
    ("function_name", "arguments", "method_names"),
    [
        ("cluster", [2], ["predict", "trace", "plot"]),
        ("classify", ["kind", 1], ["predict", "explain"]),
        ("regress", ["price", 1], ["predict"]),
        ("neighbors", [1], ["query"]),
    ],
)
def test_n_jobs_limits_table_functions_and_methods(function_name, arguments, method_names, table):
    models = []

    def fit_model():
        models.append(getattr(nearkin, function_name)(table, *arguments, n_jobs=1))

    assert measure_calling_thread_fraction(fit_model) > MIN_CALLING_THREAD_FRACTION
    for name in method_names:
        method = getattr(models[-1], name)
        assert measure_calling_thread_fraction(partial(method, table=table)) > MIN_CALLING_THREAD_FRACTION, name


def test_results_do_not_depend_on_n_jobs(table):
    expected = nearkin.neighbors(table, 2).query(table[:3000])
    assert nearkin.neighbors(table, 2, n_jobs=1).query(table[:3000]).equals(expected)


def test_n_jobs_limits_blas_and_restores_it(table, monkeypatch):
    model = nearkin.cluster(table[:500], 2, n_jobs=1)
    model.plot()
    expected_counts = get_blas_thread_counts()
    expected_pool_size = pl.thread_pool_size()
    observed_counts = []
    svd = np.linalg.svd

    def record_thread_counts(*args, **kwargs):
        observed_counts.extend(get_blas_thread_counts())
        return svd(*args, **kwargs)

    monkeypatch.setattr(np.linalg, "svd", record_thread_counts)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(model.plot).result()
    assert set(observed_counts) == {1}
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(model.predict, [table[:500]] * 40))
    assert get_blas_thread_counts() == expected_counts
    assert pl.thread_pool_size() == expected_pool_size


def test_the_blas_limit_of_one_call_does_not_limit_another():
    expected = get_thread_count()
    with limit_threads(1), limit_blas_threads(), limit_threads(None):
        assert get_thread_count() == expected


def test_threadpool_limits_applies_and_is_restored(table):
    expected = get_thread_count()
    with threadpool_limits(1):
        assert get_thread_count() == 1
        with limit_threads(-1):
            assert get_thread_count() == 1
        with limit_threads(2):
            assert get_thread_count() == 2
        assert measure_calling_thread_fraction(lambda: nearkin.TableEncoder().fit(table)) > MIN_CALLING_THREAD_FRACTION
    assert get_thread_count() == expected
    with ThreadpoolController().limit(limits=1):
        assert get_thread_count() == 1


def test_threadpool_limits_applies_when_entered_before_the_import():
    source = """
import numpy
from threadpoolctl import threadpool_limits
with threadpool_limits(1):
    from nearkin import NearestNeighbors
    from nearkin.thread_limits import get_thread_count
    print(get_thread_count(), end=" ")
print(get_thread_count())
"""
    assert run_python(source) == f"1 {get_thread_count()}"


def test_a_blas_variable_does_not_limit_nearkin():
    source = (
        "import numpy, threadpoolctl\nfrom nearkin.thread_limits import get_thread_count\nprint(get_thread_count())"
    )
    assert run_python(source, OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1") == str(get_thread_count())


@pytest.mark.parametrize("job_count", [1, -1000])
def test_jobs_sizes_the_pools_of_the_command_and_its_parquet_decoder(job_count, table, tmp_path):
    table[:500].write_parquet(tmp_path / "table.parquet")
    source = """
import json, sys
from nearkin.cli.main import main
assert main(sys.argv[1:]) == 0
import polars, psutil
decoder, = psutil.Process().children()
print(json.dumps([polars.thread_pool_size(), decoder.environ()["POLARS_MAX_THREADS"], "sklearn" in sys.modules]))
"""
    output = run_python(source, "cluster", tmp_path / "table.parquet", "-k", 2, "--jobs", job_count)
    assert json.loads(output) == [1, "1", False]


def test_jobs_restores_the_environment(table, tmp_path):
    table[:500].write_csv(tmp_path / "table.csv")
    expected = dict(os.environ)
    assert main(["cluster", str(tmp_path / "table.csv"), "-k", "2", "--jobs", "1"]) == 0
    assert dict(os.environ) == expected
