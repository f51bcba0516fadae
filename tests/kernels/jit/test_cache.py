"""The disk cache of compiled kernels."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from subprocesses import run_python

import nearkin

KERNEL_SCRIPT = """
import numpy as np
from nearkin.kernels.data import values
from nearkin.kernels.jit import cache
cache.compilation_listeners.append(lambda: print("compiled", end=" "))
print(values.are_values_in_range(np.ones((2, 2))), values.are_values_in_range(np.full((2, 2), np.nan)))
"""
# File permissions do not apply to root, so an audit hook in the child simulates a read-only file system.
READ_ONLY_PREFIX = """
import errno, os, sys
sys.dont_write_bytecode = True
def reject_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(reject_writes)
"""


def test_concurrent_first_runs_share_the_cache(tmp_path):
    with ThreadPoolExecutor(2) as executor:
        outputs = executor.map(lambda _: run_python(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path), range(2))
    assert all(output.endswith("True False") for output in outputs)
    assert run_python(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path) == "True False"


@pytest.mark.parametrize("corrupt_bytes", [lambda data: data[:-99] + bytes(99), lambda data: data[:20]])
def test_a_corrupt_file_is_recompiled(corrupt_bytes, tmp_path):
    run_python(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path)
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    assert run_python(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path) == "compiled True False"
    assert run_python(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path) == "True False"


def test_an_edit_to_a_callee_in_another_file_is_compiled(tmp_path):
    package = tmp_path / "nearkin"
    shutil.copytree(Path(nearkin.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    environment = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": ""}
    assert run_python(KERNEL_SCRIPT, **environment) == "compiled True False"
    assert run_python(KERNEL_SCRIPT, **environment) == "True False"
    (callee,) = package.rglob("vector_type.py")
    callee.write_text(callee.read_text().replace('("le", "<=")', '("le", ">")'))
    assert run_python(KERNEL_SCRIPT, **environment) == "compiled False False"


def test_a_read_only_cache_is_loaded(tmp_path):
    assert run_python(READ_ONLY_PREFIX + KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path) == "compiled True False"
    assert not list(tmp_path.iterdir())
    run_python(KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path)
    assert run_python(READ_ONLY_PREFIX + KERNEL_SCRIPT, NUMBA_CACHE_DIR=tmp_path) == "True False"


def test_a_users_numba_functions_work_before_and_after_a_kernel(tmp_path):
    user_code = """
import numba, numpy as np
print(numba.njit(lambda a: np.zeros(2).sum() + min(a[-len(a)], 9) + len(a))(np.arange(3.0)), end=" ")
"""
    output = run_python(user_code + KERNEL_SCRIPT + user_code, NUMBA_CACHE_DIR=tmp_path)
    assert output.split() == ["3.0", "compiled", "True", "False", "3.0"]
