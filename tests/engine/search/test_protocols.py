"""The contracts of `Searcher` and of an index, for every implementation."""

import pickle

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nearkin.engine.data.partitions import LocalPartitionedArray
from nearkin.engine.search.index import ExactIndex
from nearkin.engine.search.metrics import fit_metric
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.partitioned import PartitionedIndex
from nearkin.engine.search.results import NeighborLists
from nearkin.engine.search.searchers.factory import create_exact_searcher

pytestmark = pytest.mark.portable

DATA = np.random.default_rng(0).integers(0, 3, (600, 3)).astype(float)  # 27 distinct rows
QUERIES = DATA[:40] + 0.5
DISTANCES = reference.compute_distances(QUERIES, DATA)


class NumpySearcher:
    def __init__(self, metric, data, algorithm):
        self.data = data

    def find_neighbors(self, queries, search_params):
        assert len(self.data) < len(DATA), "the index removes duplicates"
        distances, indices = reference.find_nearest(reference.compute_distances(queries, self.data), len(self.data))
        if search_params.k:
            mask = np.broadcast_to(np.arange(len(self.data)) < search_params.k, distances.shape)
        else:
            mask = distances <= search_params.radii[:, None]
        return NeighborLists(np.r_[0, mask.sum(axis=1).cumsum()], distances[mask], indices[mask])


def assert_within_radius(lists, radius):
    distances, indices = reference.find_nearest(DISTANCES, len(DATA))
    mask = distances <= radius
    assert_array_equal(np.diff(lists.indptr), mask.sum(axis=1))
    assert_array_equal(lists.distances, distances[mask])
    assert_array_equal(lists.indices, indices[mask])


@pytest.mark.parametrize(
    ("metric", "data", "queries", "algorithm"),
    [
        pytest.param("euclidean", DATA, QUERIES, "brute", id="scan"),
        pytest.param("euclidean", DATA, QUERIES, "kd_tree", id="tree"),
        pytest.param("euclidean", DATA, QUERIES, "auto", id="auto"),
        pytest.param("euclidean", csr_array(DATA), QUERIES, "auto", id="sparse"),
        pytest.param("precomputed", np.zeros((600, 600)), DISTANCES, "auto", id="precomputed"),
        pytest.param(lambda a, b: np.sqrt((a - b) @ (a - b)), DATA, QUERIES, "auto", id="callable"),
    ],
)
def test_searcher_orders_by_distance_and_index(metric, data, queries, algorithm):
    searcher = create_exact_searcher(fit_metric(metric, 2, None, data), data, algorithm)
    for k in (1, 7, len(DATA)):
        lists = searcher.find_neighbors(queries, SearchParams(k))
        assert_array_equal(lists.indptr, k * np.arange(len(queries) + 1))
        for actual, expected in zip(lists[1:], reference.find_nearest(DISTANCES, k), strict=True):
            assert_array_equal(actual, expected.ravel())
    for radius in (0.0, DISTANCES[0, 0]):
        assert_within_radius(searcher.find_neighbors(queries, SearchParams(0, np.full(len(queries), radius))), radius)


@pytest.fixture(params=["exact", "partitioned", "injected"])
def index(request):
    if request.param == "partitioned":
        partitions = LocalPartitionedArray([lambda: DATA[:3], lambda: DATA[3:]], [3, 597], 3, lambda: DATA)
        return PartitionedIndex(partitions, "euclidean", 2, None, "brute")
    factory = NumpySearcher if request.param == "injected" else create_exact_searcher
    index = ExactIndex(DATA[:550], algorithm="brute", searcher_factory=factory)
    index.add_rows(DATA[550:])
    return index


def test_index_matches_the_reference_before_and_after_pickling(index):
    for instance in (index, pickle.loads(pickle.dumps(index))):
        assert_array_equal(instance.search_knn(QUERIES, 30), reference.find_nearest(DISTANCES, 30))
        assert_within_radius(instance.search_radius(QUERIES, 1.5), 1.5)


@pytest.mark.parametrize("allowed_indices", [range(0, 600, 2), [1, 2, 599], [300], []], ids=len)
def test_mask_restricts_the_stored_rows_and_pads_a_short_result(index, allowed_indices):
    mask = np.isin(np.arange(len(DATA)), allowed_indices)
    own_distances = reference.compute_distances(DATA, DATA) + np.diag(np.full(len(DATA), np.inf))
    for queries, distance_matrix in ((QUERIES, DISTANCES), (None, own_distances)):
        distances, indices = reference.find_nearest(np.where(mask, distance_matrix, np.inf), 5)
        assert_array_equal(index.search_knn(queries, 5, mask), (distances, np.where(distances < np.inf, indices, 600)))
    lists = index.search_radius(QUERIES, 1.5, mask)
    actual = np.zeros(DISTANCES.shape, bool)
    actual[lists.get_query_indices(), lists.indices] = True
    assert_array_equal(actual, mask & (DISTANCES <= 1.5))


def test_index_excludes_self_and_describes_its_rows(index):
    assert (index.search_knn(None, 2)[1] != np.arange(len(index))[:, None]).all()
    assert_array_equal(index.data, DATA)
    assert len(set(index.compute_row_hashes())) == 27
    representatives = index.get_representative_indices()
    if representatives is None:
        representatives = np.arange(len(index))
    assert_array_equal(DATA[representatives], DATA)
    assert index.count_distinct_rows() == len(set(representatives))


def test_injected_factory_serves_the_first_query_with_distinct_rows():
    row_counts = []

    def create_searcher(metric, data, algorithm):
        row_counts.append(len(data))
        return NumpySearcher(metric, data, algorithm)

    ExactIndex(DATA, searcher_factory=create_searcher).search_knn(QUERIES[:1], 1)
    assert row_counts == [27]
