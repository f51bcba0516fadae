"""Each metric against its NumPy formula, and each screened search against the full ranking."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from nearkin import NearestNeighbors

pytestmark = pytest.mark.portable


def create_metric_options(name, column_count, rng):
    """Return the metric and its options for a `name` such as "cosine", or "minkowski:1w" for p=1 with weights."""
    metric, _, p = name.partition(":")
    if p:
        options = {"p": float(p.rstrip("w"))}
        if p.endswith("w"):
            options["w"] = rng.integers(0, 4, column_count) / 2
        return metric, options
    mixing = rng.normal(size=(column_count, column_count))
    options_by_metric = {
        "seuclidean": {"V": rng.uniform(0.1, 9, column_count)},
        "mahalanobis": {"VI": mixing @ mixing.T + np.eye(column_count)},
    }
    return metric, options_by_metric.get(metric, {})


def assert_matches_reference(model, data, queries, distance_matrix, k):
    """Check the full ranking against `distance_matrix`, then k-nearest and radius searches against that ranking."""
    row_count = distance_matrix.shape[1]
    distances, indices = model.fit(data).kneighbors(queries, row_count)
    expected = np.take_along_axis(distance_matrix, indices, axis=1)
    if model.metric in ("cosine", "correlation"):  # the chord between unit vectors, whose rounding is absolute
        assert_allclose(np.sqrt(distances), np.sqrt(expected), rtol=1e-10, atol=1e-13)
    else:
        assert_allclose(distances, expected, rtol=1e-9, atol=1e-15 * abs(distance_matrix).max())
    assert_array_equal(np.lexsort((indices, distances)), np.tile(np.arange(row_count), (len(distances), 1)))
    assert_array_equal(np.sort(indices), np.tile(np.arange(row_count), (len(distances), 1)))
    assert_array_equal(model.kneighbors(queries, k)[1], indices[:, :k])
    assert_array_equal(
        model.radius_neighbors(queries, distances[0, k - 1])[1][0], indices[0, distances[0] <= distances[0, k - 1]]
    )
    return distances


@pytest.mark.parametrize(
    "name",
    [
        "sqeuclidean",
        "manhattan",
        "chebyshev",
        "minkowski:2.5",
        "minkowski:0.5",
        "minkowski:1w",
        "cosine",
        "correlation",
        "inner_product",
        "seuclidean",
        "mahalanobis",
        "hamming",
        "jaccard",
        "haversine",
    ],
)
@given(
    st.sampled_from(reference.DISTRIBUTIONS),
    st.sampled_from(reference.EDGE_ROW_COUNTS),
    st.sampled_from((2, 3, 9, 33)),
    reference.seed_strategy,
)
def test_scan_and_tree_match_the_reference(name, distribution, row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    data = reference.make_edge_case_data(distribution, row_count + 8, 2 if name == "haversine" else column_count, rng)
    if name == "haversine":
        data = np.sin(data) * [1.57, 3.14]
    if name == "hamming" and seed % 2:
        data = (data > 0).astype(float)
    if distribution == "offset" and name in ("cosine", "correlation"):
        data -= 1e6 - 100  # the reference would lose precision to cancellation
    metric, options = create_metric_options(name, data.shape[1], rng)
    stored_data = data[:row_count]
    queries = data[-9:]
    k = int(rng.integers(1, min(row_count, 20) + 1))
    distance_matrix = reference.compute_distances(queries, stored_data, metric, **options)
    model_params = {"p": None, "metric_params": options}
    scan_distances, tree_distances = (
        assert_matches_reference(
            NearestNeighbors(metric=metric, algorithm=algorithm, **model_params),
            stored_data,
            queries,
            distance_matrix,
            k,
        )
        for algorithm in ("brute", "kd_tree")
    )
    assert_array_equal(scan_distances, tree_distances)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product", "jaccard"])
@given(st.sampled_from(("normal", "ties", "copies", "wild")), st.sampled_from((3, 21, 90)), reference.seed_strategy)
def test_sparse_rows_give_the_same_distances_as_dense_rows(metric, distribution, column_count, seed):
    rng = np.random.default_rng(seed)
    data = reference.make_edge_case_data(distribution, 150, column_count, rng) * (
        rng.random((150, column_count)) < rng.random(column_count) ** 4
    )
    model = NearestNeighbors(metric=metric, algorithm="brute")
    distance_matrix = reference.compute_distances(data[-12:], data[:140], metric)
    sparse_distances = assert_matches_reference(model, csr_array(data[:140]), csr_array(data[-12:]), distance_matrix, 6)
    assert_array_equal(sparse_distances, model.fit(data[:140]).kneighbors(data[-12:], 140)[0])


def test_sparse_rows_are_never_made_dense():
    data = csr_array(([1.0, 2, 4], ([0, 1, 99_999], [5, 5, 2_999_999])), (100_000, 3_000_000))
    assert NearestNeighbors(2, metric="cosine").fit(data).kneighbors(data[[1]])[1].tolist() == [[0, 1]]


def test_precomputed_and_callable_metrics_match_the_reference(rng):
    data = reference.make_edge_case_data("ties", 40, 3, rng)
    distance_matrix = reference.compute_distances(data, data, "manhattan")
    assert_matches_reference(
        NearestNeighbors(metric="precomputed"), distance_matrix, distance_matrix[:7], distance_matrix[:7], 4
    )
    model = NearestNeighbors(metric=lambda left, right, unit: abs(left - right).sum() / unit, metric_params={"unit": 2})
    assert_matches_reference(model, data, data[:7], distance_matrix[:7] / 2, 4)


def test_partial_fit_reestimates_metric_parameters(rng):
    data = rng.normal(size=(90, 3)) * [1, 10, 100]
    model = NearestNeighbors(3, metric="mahalanobis").fit(data[:10]).partial_fit(data[10:])
    distance_matrix = reference.compute_distances(data[:5], data, "mahalanobis", VI=np.linalg.inv(np.cov(data.T)))
    assert_allclose(model.kneighbors(data[:5])[0], reference.find_nearest(distance_matrix, 3)[0], rtol=1e-9)
