"""The choices that searchers make, and the structures that they build."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from nearkin import NearestNeighbors
from nearkin.engine.data.quantization import ValueRanges, list_precisions
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.searchers import tree
from nearkin.engine.search.searchers.auto import AutoSearcher
from nearkin.engine.search.searchers.scan import ScanSearcher
from nearkin.engine.search.searchers.screen_trial import estimate_false_positives
from nearkin.kernels.metrics.norms import Euclidean
from nearkin.thread_limits import limit_threads

pytestmark = pytest.mark.portable

METRIC = Euclidean.from_data(np.zeros((1, 1)))
requires_int8 = pytest.mark.skipif("int8" not in list_precisions(METRIC, 1), reason="the processor has no int8 tile")


@requires_int8
@pytest.mark.parametrize(("sigma", "expected_precision"), [(0.01, "int8"), (2, "int16")])
def test_a_trial_rejects_int8_for_skewed_rows(sigma, expected_precision, rng):
    data = np.exp(sigma * rng.uniform(-1, 1, (40_000, 64)) * rng.exponential(size=(40_000, 1)) ** (sigma > 1))
    quantizer = ValueRanges(METRIC, data).create_quantizer("int8")
    assert (estimate_false_positives(METRIC, quantizer, data, 1) < 5) == (expected_precision == "int8")

    ScanSearcher(METRIC, data[:10], ["int8", "int16"]).find_neighbors(data[:1], SearchParams(1))  # compiles int8
    assert ScanSearcher(METRIC, data)._should_skip_int8(1000, 1) == (expected_precision == "int16")


@requires_int8
def test_int8_sums_do_not_overflow_at_the_corners_of_the_box(rng):
    data = rng.choice([-1.0, 1.0], (300, 40))
    data[:4] = [[-9], [9], [-1], [1]]
    queries = np.r_[data[:4], 9 * data[4:10]]
    lists = ScanSearcher(METRIC, data, ["int8"]).find_neighbors(queries, SearchParams(7))
    assert_array_equal(lists.indices, reference.find_nearest(reference.compute_distances(queries, data), 7)[1].ravel())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_a_tree_extends_its_node_arrays(dtype, thread_count, rng, monkeypatch):
    monkeypatch.setattr(tree, "_TYPICAL_LEAF_FILL", 1000)
    data = rng.lognormal(0, 3, (30_000, 3)).astype(dtype)
    with limit_threads(thread_count):
        searcher = tree.TreeSearcher(METRIC, data)
        lists = searcher.find_neighbors(data[:50], SearchParams(5))

    assert searcher._tree.points.dtype == dtype
    expected = reference.find_nearest(reference.compute_distances(data[:50], data), 5)
    assert_array_equal(lists.distances, expected[0].ravel())
    assert_array_equal(lists.indices, expected[1].ravel())


@pytest.mark.parametrize(("column_count", "expects_tree"), [(5, True), (30, False)])
def test_few_queries_among_many_rows_get_a_tree_only_in_few_columns(column_count, expects_tree, rng):
    data = rng.normal(size=(400_000, column_count))
    searcher = AutoSearcher(METRIC, data)
    scan_cycles = searcher._total_scan_cycles = searcher._scan.estimate_search_cycles(3000, 4)
    assert searcher._is_tree_faster(rng.normal(size=(3000, column_count)), 4, scan_cycles) == expects_tree


@pytest.mark.parametrize("thread_count", [1, 3])
def test_sparse_cosine_ranks_rows_that_float32_cannot_distinguish(thread_count, rng):
    patterns = rng.random((20, 30)) * (rng.random((20, 30)) < np.linspace(0.02, 0.6, 30))
    data = patterns[rng.integers(20, size=5000)] * (1 + 1e-7 * rng.normal(size=(5000, 30)))
    queries = rng.random((20, 30))
    model = NearestNeighbors(5, metric="cosine", n_jobs=thread_count).fit(csr_array(data))
    distances, indices = model.kneighbors(csr_array(queries))

    expected = reference.find_nearest(reference.compute_distances(queries, data, "cosine"), 5)
    assert_allclose(distances, expected[0], atol=1e-14, rtol=0)
    assert_array_equal(indices, expected[1])
