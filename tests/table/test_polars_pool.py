"""Models and tables in worker processes, under each start method."""

import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from paths import SAVED_MODELS_DIRECTORY

from nearkin import NearestNeighbors

SCRIPT_TIMEOUT_SECONDS = 240  # allows for compiling kernels
POOL_SCRIPT = """
import multiprocessing
import polars as pl
{module_code}

def run_task():
    import nearkin
    return {task}

if __name__ == "__main__":
    {main_code}
    with multiprocessing.get_context({start_method!r}).Pool(1) as pool:
        for _ in range(2):
            try:
                print(pool.apply(run_task))
            except RuntimeError as error:
                print(error)
"""
READ_TABLE = 'table = pl.read_csv("cluster-1.csv")\n'
FIT_MODEL = READ_TABLE + "import nearkin\nmodel = nearkin.cluster(table, 2)"
LOAD_MODEL = READ_TABLE + 'import nearkin\nmodel = nearkin.load("cluster-1.model")'
FIT_TASK = "nearkin.cluster(table, 2).predict(table).height"
PREDICT_TASK = "model.predict(table).height"


@pytest.fixture
def run_script(tmp_path):
    def run_source(source):
        path = tmp_path / "script.py"
        path.write_text(source)
        process = subprocess.Popen(
            [sys.executable, path],
            cwd=SAVED_MODELS_DIRECTORY,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            output = process.communicate(timeout=SCRIPT_TIMEOUT_SECONDS)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0
        return output.splitlines()

    return run_source


def build_pool_script(start_method, module_code, task, main_code=""):
    return POOL_SCRIPT.format(start_method=start_method, module_code=module_code, task=task, main_code=main_code)


def test_a_model_works_in_a_spawned_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(NearestNeighbors(1).fit([[0.0], [5]]).kneighbors, [[[4.0]]])[1].tolist() == [[1]]


@pytest.mark.parametrize("module_code", [FIT_MODEL, LOAD_MODEL], ids=["fit", "load"])
def test_forkserver_tasks_work_after_module_level_table_work(module_code, run_script):
    task = f'{PREDICT_TASK}, {FIT_TASK}, pl.read_csv("cluster-1.csv").height'
    assert run_script(build_pool_script("forkserver", module_code, task)) == ["(6, 6, 6)"] * 2


def test_other_forkserver_preloads_are_kept(run_script):
    module_code = 'import sys\nmultiprocessing.set_forkserver_preload(["__main__", "wave"])\n' + LOAD_MODEL
    script = build_pool_script("forkserver", module_code, f'"wave" in sys.modules, {PREDICT_TASK}')
    assert run_script(script) == ["(True, 6)"] * 2


@pytest.mark.parametrize(
    ("start_method", "module_code", "task"),
    [
        pytest.param("fork", FIT_MODEL, PREDICT_TASK, id="fork-after-fit"),
        pytest.param("fork", FIT_MODEL, "model.report('unused.html')", id="report"),
        pytest.param("fork", LOAD_MODEL, PREDICT_TASK, id="fork-after-polars-and-load"),
        pytest.param("fork", READ_TABLE, FIT_TASK, id="fork-before-import"),
        pytest.param("forkserver", READ_TABLE, FIT_TASK, id="forkserver-before-import"),
    ],
)
def test_a_lost_polars_pool_is_reported_with_advice(start_method, module_code, task, run_script):
    first_message, second_message = run_script(build_pool_script(start_method, module_code, task))
    assert 'get_context("spawn")' in first_message
    assert "multiprocessing.set_forkserver_preload([])" in first_message
    assert second_message == first_message


@pytest.mark.parametrize(
    ("start_method", "main_code"), [("spawn", ""), ("forkserver", "multiprocessing.set_forkserver_preload([])")]
)
def test_the_recommended_start_methods_work(start_method, main_code, run_script):
    assert run_script(build_pool_script(start_method, READ_TABLE, FIT_TASK, main_code)) == ["6"] * 2


def test_a_model_loaded_before_a_fork_predicts_after_it(run_script):
    module_code = """
import nearkin
models = {name: nearkin.load(f"{name}-1.model") for name in ("classify", "cluster", "regress", "neighbors", "shapes")}
"""
    task = '[model.predict(pl.read_csv(f"{name}-1.csv")).height for name, model in models.items()]'
    forked_output = run_script(build_pool_script("fork", module_code, task))
    assert forked_output[0].startswith("[6, 6, 6, ")
    assert forked_output == run_script(build_pool_script("spawn", module_code, task))
