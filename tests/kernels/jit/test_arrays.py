"""Bounds checks in compiled kernels."""

from subprocesses import run_python


def test_bounds_checks_cover_vectors_and_negative_indices(tmp_path):
    code = """
import numpy as np
from nearkin.kernels.jit.decorators import jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.simd.vectors import load_vector, reduce_sum

@jit_kernel
def read_values(values, offset, index):
    return reduce_sum(load_vector(values, offset)) + values[index] + values[-1]

for offset, index in (1, LANE_COUNT), (2, 0), (-1, 0), (0, LANE_COUNT + 1), (0, -1):
    try:
        print(read_values(np.ones(LANE_COUNT + 1), offset, index) - LANE_COUNT, end=" ")
    except IndexError:
        print("IndexError", end=" ")
"""
    assert run_python(code, NUMBA_BOUNDSCHECK=1, NUMBA_CACHE_DIR=tmp_path).split() == ["2.0", *["IndexError"] * 4]
