"""The budgets of the optimizers."""

from subprocesses import run_python

BUDGETS_SCRIPT = """
import numpy as np
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.optimize import effort

dataset = create_dataset(np.zeros((100_000, 30), np.float32), None, EUCLIDEAN)
print(effort.plan_breathing(dataset, dataset.row_count, 20, is_skewed=False))
print(effort.choose_micro_cluster_count(dataset, dataset.row_count, 10, 1e7, is_skewed=True))
print(effort.compute_min_gain(dataset, 100, 1e-4))
"""


def test_budgets_do_not_depend_on_the_processor():
    assert run_python(BUDGETS_SCRIPT, NEARKIN_PROCESSOR="avx512") == run_python(
        BUDGETS_SCRIPT, NEARKIN_PROCESSOR="portable"
    )
