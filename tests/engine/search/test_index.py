"""Euclidean search: exact to the last bit, by every method."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from subprocesses import run_python

from nearkin import KNeighborsTransformer, NearestNeighbors

pytestmark = pytest.mark.portable


def assert_matches_reference(data, queries, k, **options):
    neighbors = NearestNeighbors(k, **options).fit(data).kneighbors(queries)
    for actual, expected in zip(
        neighbors, reference.find_nearest(reference.compute_distances(queries, data), k), strict=True
    ):
        assert_array_equal(actual, expected)


@settings(max_examples=150)
@given(
    st.sampled_from(reference.DISTRIBUTIONS),
    st.sampled_from(reference.EDGE_ROW_COUNTS),
    st.sampled_from((0, 1, 4, 6, 70)),
    st.sampled_from((1, 2, 3, 8, 17, 64, 100)),
    st.sampled_from(("brute", "kd_tree", "auto")),
    reference.seed_strategy,
)
def test_every_method_gives_the_reference_bits(distribution, row_count, query_count, column_count, algorithm, seed):
    rng = np.random.default_rng(seed)
    data = reference.make_edge_case_data(distribution, row_count + query_count, column_count, rng)
    assert_matches_reference(
        data[:row_count], data[-query_count - 2 :], int(rng.integers(1, min(row_count, 90) + 1)), algorithm=algorithm
    )


@pytest.mark.parametrize("distribution", reference.DISTRIBUTIONS)
def test_fallback_to_finer_precisions_is_exact(distribution, rng):
    data = reference.make_edge_case_data(distribution, 6000, 24, rng).astype(np.float32)
    assert_matches_reference(data, np.r_[data[:60], data[:10] * 1000], 7)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.uint16, np.int64, np.float16, np.float32])
def test_any_real_dtype_and_layout(dtype, rng):
    data = rng.integers(0, 2 if dtype is bool else 127, (400, 40)).astype(dtype)
    data.flags.writeable = False
    assert_matches_reference(data[::2, ::2], np.asfortranarray(data[1:60, ::2]), 4, algorithm="brute")
    assert_matches_reference(data.tolist(), data[:9], 4, algorithm="brute")


@pytest.mark.parametrize("scale", [1e140, 1e-170, 1e-300])
def test_squares_beyond_float64(scale):
    distances, indices = NearestNeighbors(2).fit(np.c_[[0, 1, 3, 7]] * scale).kneighbors([[6 * scale]])
    assert indices.tolist() == [[3, 2]]
    assert_allclose(distances, [[scale, 3 * scale]], rtol=1e-14)


@given(st.sampled_from(("ties", "copies", "normal")), st.sampled_from((20, 300, 1500)), reference.seed_strategy)
def test_self_queries_exclude_their_own_index(distribution, row_count, seed):
    data = reference.make_edge_case_data(distribution, row_count, 3, np.random.default_rng(seed))
    distance_matrix = reference.compute_distances(data, data)
    np.fill_diagonal(distance_matrix, np.inf)
    assert_array_equal(NearestNeighbors(6).fit(data).kneighbors()[1], reference.find_nearest(distance_matrix, 6)[1])


@given(
    st.sampled_from(reference.DISTRIBUTIONS),
    st.sampled_from((2, 20)),
    st.sampled_from(("brute", "kd_tree")),
    reference.seed_strategy,
)
def test_radius_includes_its_boundary(distribution, column_count, algorithm, seed):
    data = reference.make_edge_case_data(distribution, 1200, column_count, np.random.default_rng(seed))
    distance_matrix = reference.compute_distances(data[:30], data)
    radius = np.sort(distance_matrix[0])[40]
    model = NearestNeighbors(radius=radius, algorithm=algorithm).fit(data)
    for row_distances, distances, neighbors in zip(distance_matrix, *model.radius_neighbors(data[:30]), strict=True):
        assert_array_equal(neighbors, np.argsort(row_distances, kind="stable")[: (row_distances <= radius).sum()])
        assert_array_equal(distances, row_distances[neighbors])
    assert_array_equal(model.radius_neighbors_graph(data[:30]).toarray(), distance_matrix <= radius)


@given(st.lists(st.sampled_from((1, 3, 70, 1100)), min_size=2, max_size=6), st.booleans(), reference.seed_strategy)
def test_added_rows_give_the_answers_of_a_fresh_fit(sizes, sparse, seed):
    data = reference.make_edge_case_data("ties", sum(sizes), 4, np.random.default_rng(seed))
    model, convert = NearestNeighbors(), csr_array if sparse else np.array
    for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
        neighbors = model.partial_fit(convert(data[stop - size : stop])).kneighbors(data[:20], min(stop, 5))[1]
        assert_array_equal(
            neighbors, reference.find_nearest(reference.compute_distances(data[:20], data[:stop]), min(stop, 5))[1]
        )


def test_threads_and_batches_change_nothing(rng):
    data, queries = rng.normal(size=(30_000, 30)), rng.normal(size=(200, 30))
    model = NearestNeighbors(n_jobs=3).fit(data)
    with ThreadPoolExecutor(4) as pool:
        single_distances = np.vstack(list(pool.map(lambda query: model.kneighbors(query[None])[0], queries)))
    assert_array_equal(single_distances, NearestNeighbors(n_jobs=1).fit(data).kneighbors(queries)[0])


def test_the_model_keeps_its_own_rows_and_pickles():
    data = np.c_[[0.0, 10, 20]]
    model = NearestNeighbors(1).fit(data)
    data[:] = 99
    assert pickle.loads(pickle.dumps(model)).kneighbors([[19]])[1].tolist() == [[2]]


def test_the_graph_feeds_isomap_and_tsne(rng):
    data = rng.normal(size=(80, 4))
    embedding = make_pipeline(KNeighborsTransformer(8), Isomap(n_neighbors=8, metric="precomputed")).fit_transform(data)
    assert_allclose(abs(embedding), abs(Isomap(n_neighbors=8).fit_transform(data)), atol=1e-8)
    tsne = TSNE(metric="precomputed", perplexity=5, init="random", max_iter=250)
    assert make_pipeline(KNeighborsTransformer(20), tsne).fit_transform(data).shape == (80, 2)


@pytest.mark.parametrize(
    ("data", "queries", "options", "message"),
    [
        ([[0, np.nan]], None, {}, "NaN at row 0, column 1"),
        ([[0.0], [1]], [[np.inf]], {}, "infinity"),
        ([[1e200]], None, {}, "overflow"),
        (np.empty((0, 2)), None, {}, "0 sample"),
        ([[0, 1]], [[0]], {}, "1 features"),
        ([[0], [1]], [[0]], {"n_neighbors": 3}, "more than there are stored rows"),
        ([[0], [1]], None, {"n_neighbors": 2}, "excluded from its own"),
        ([[0], [1]], None, {"n_neighbors": 0}, "at least 1"),
        ([[0], [1]], None, {"metric": "eucl"}, "one of: chebyshev"),
        ([[48.1, 11.5]], None, {"metric": "haversine"}, "radians"),
    ],
)
def test_errors_name_the_cause(data, queries, options, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**{"n_neighbors": 1} | options).fit(data).kneighbors(queries)


@pytest.mark.parametrize("processor", ["avx2", "avx512-vnni"])
def test_padding_queries_find_no_row(processor):
    """A padding query's integer score is below every real one for a row in the middle of the range."""
    code = """
import reference, numpy as np
from nearkin import NearestNeighbors
row_distances = np.linspace(0, 1, 5000)[:, None] * np.ones(80)
centered = np.random.default_rng(0).integers(0, 256, (5000, 70)).astype(float)
centered[7] = 127
for data in row_distances, centered:
    expected = reference.find_nearest(reference.compute_distances(data[:10], data), 5)[1]
    print((NearestNeighbors().fit(data).kneighbors(data[:10])[1] == expected).all())
"""
    assert run_python(code, NEARKIN_PROCESSOR=processor, NUMBA_BOUNDSCHECK=1).split() == ["True", "True"]
