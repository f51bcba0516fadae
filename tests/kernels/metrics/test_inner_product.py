"""The inner product: its exact bits, its screens on hard inputs, and everything that handles negative distances."""

import pickle
from fractions import Fraction

import dask.array as da
import numpy as np
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.engine.data.quantization import list_precisions
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.searchers import scan
from nearkin.engine.search.searchers.scan import ScanSearcher
from nearkin.kernels.jit.decorators import jit_kernel
from nearkin.kernels.metrics.base import (
    bound_embedding_error,
    compute_distance,
    compute_distance_normalization,
    embed_row,
    to_embedded_radius,
)
from nearkin.kernels.metrics.inner_product import InnerProduct

pytestmark = pytest.mark.portable

METRIC = "inner_product"
EMBEDDING_SIZE = 256  # more than any embedded width here, plus a vector of padding
# Each takes standard normal values, and is applied to the stored rows and to the queries independently.
TRANSFORMS = {
    "normal": lambda values: values,
    "zero": lambda values: values * 0,
    "ties": np.rint,
    "offset": lambda values: values + 1e9,
    "opposite_offset": lambda values: values - 1e15,
    "unequal_norms": lambda values: values * np.logspace(-12, 12, len(values))[:, None],
    "huge": lambda values: values * 1e149,
    "tiny": lambda values: values * 1e-130,
    "underflowing_squares": lambda values: values * 1e-190,
    "subnormal": lambda values: values * 1e-320,
    "huge_constant_column": lambda values: np.where(np.arange(values.shape[1]) == 0, 1e150, values * 1e-200),
}


def make_queries(rng, count_per_transform, column_count):
    shape = (count_per_transform, column_count)
    return np.vstack([transform(rng.normal(size=shape)) for transform in TRANSFORMS.values()])


def assert_nearest(result, distance_matrix):
    distances, indices = result
    expected_distances, expected_indices = reference.find_nearest(distance_matrix, indices.shape[1])
    assert_array_equal(indices, expected_indices)
    assert distances.tobytes() == expected_distances.tobytes()


@jit_kernel
def evaluate_embedding(metric, queries, data, query_embeddings, row_embeddings, radii, errors):
    for query_index in range(len(queries)):
        embedding = query_embeddings[query_index]
        embed_row(metric, queries, query_index, True, embedding)
        errors[query_index] = bound_embedding_error(metric, embedding, data.shape[1])
        unit, offset = compute_distance_normalization(metric, embedding, data.shape[1])
        for row_index in range(len(data)):
            embed_row(metric, data, row_index, False, row_embeddings[row_index])
            distance = compute_distance(metric, queries, query_index, data, row_index)
            radii[query_index, row_index] = to_embedded_radius(metric, distance / unit + offset)


@pytest.mark.parametrize("column_count", [1, 7, 8, 29, 300])
@pytest.mark.parametrize("convert", [np.asarray, csr_array, np.float32])
def test_distance_has_the_bits_of_the_fixed_order_sum(rng, column_count, convert):
    values = rng.normal(size=(60, column_count)) * (rng.random((60, column_count)) < 0.7)
    values[[0, -1]] = 0  # a product of 0 gives +0.0
    rows = convert(values)
    values = rows if isinstance(rows, np.ndarray) else values
    result = NearestNeighbors(50, metric=METRIC).fit(rows[:50]).kneighbors(rows[50:])
    assert_nearest(result, reference.compute_distances(values[50:], values[:50], METRIC))


@pytest.mark.parametrize("transform_name", TRANSFORMS)
@pytest.mark.parametrize("column_count", [1, 3, 70])
def test_embedding_error_is_within_its_bound_in_rational_arithmetic(rng, transform_name, column_count):
    data = TRANSFORMS[transform_name](rng.normal(size=(6, column_count)))
    queries = make_queries(rng, 1, column_count)
    metric = InnerProduct.from_data(data).fit_embedding(data, lambda function: [function(data)])
    query_embeddings = np.zeros((len(queries), EMBEDDING_SIZE))
    row_embeddings = np.zeros((len(data), EMBEDDING_SIZE))
    radii = np.empty((len(queries), len(data)))
    errors = np.empty(len(queries))
    evaluate_embedding(metric, queries, data, query_embeddings, row_embeddings, radii, errors)

    width = metric.get_embedded_width(column_count)
    for (query_index, row_index), radius in np.ndenumerate(radii):
        pairs = zip(query_embeddings[query_index, :width], row_embeddings[row_index, :width], strict=True)
        squared_norm = sum((Fraction(left) - Fraction(right)) ** 2 for left, right in pairs)
        error = Fraction(errors[query_index])
        assert max(Fraction(radius) - error, 0) ** 2 <= squared_norm <= (Fraction(radius) + error) ** 2


@pytest.mark.parametrize("transform_name", TRANSFORMS)
@pytest.mark.parametrize("column_count", [2, 70])
def test_every_screen_is_exact_at_any_magnitude(rng, transform_name, column_count):
    data = rng.permutation(TRANSFORMS[transform_name](rng.normal(size=(400, column_count))))
    queries = make_queries(rng, 3, column_count)
    distance_matrix = reference.compute_distances(queries, data, METRIC)
    radii = np.sort(distance_matrix)[:, 9].copy()
    metric = InnerProduct.from_data(data)
    searchers = [ScanSearcher(metric, data, [precision]) for precision in list_precisions(metric, column_count)]
    for searcher in [*searchers, NearestNeighbors(metric=METRIC).fit(csr_array(data))._index]:
        lists = searcher.find_neighbors(queries, SearchParams(5))
        assert_nearest((lists.distances.reshape(-1, 5), lists.indices.reshape(-1, 5)), distance_matrix)
        lists = searcher.find_neighbors(queries, SearchParams(0, radii))
        is_found = np.zeros(distance_matrix.shape, bool)
        is_found[lists.get_query_indices(), lists.indices] = True
        assert_array_equal(is_found, distance_matrix <= radii[:, None])


@pytest.mark.parametrize(("norm_deviation", "offset", "query_scale"), [(0, 0, 1), (0.5, 0, 1e-9), (0, 1e6, 1e9)])
def test_coarsest_screen_finishes_every_query(rng, monkeypatch, norm_deviation, offset, query_scale):
    data = rng.normal(size=(20_000, 100)) * rng.lognormal(0, norm_deviation, (20_000, 1)) + offset
    stopped_counts = []
    scan_screen = scan.scan_screen

    def record_scan(*arguments):
        stopped_count, false_positive_count = scan_screen(*arguments)
        stopped_counts.append(stopped_count)
        return stopped_count, false_positive_count

    monkeypatch.setattr(scan, "scan_screen", record_scan)
    searcher = ScanSearcher(InnerProduct.from_data(data), data)
    searcher.find_neighbors(rng.normal(size=(50, 100)) * query_scale, SearchParams(10))
    assert set(stopped_counts) == {0}


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_added_rows_of_larger_norm_and_pickling_keep_results_exact(rng, algorithm):
    queries = rng.normal(size=(30, 5))
    batches = [rng.normal(size=(row_count, 5)) * scale for row_count, scale in [(3000, 1), (900, 1e6), (300, 1e-6)]]
    model = NearestNeighbors(7, metric=METRIC, algorithm=algorithm)
    for batch_count, batch in enumerate(batches, 1):
        distance_matrix = reference.compute_distances(queries, np.vstack(batches[:batch_count]), METRIC)
        assert_nearest(model.partial_fit(batch).kneighbors(queries), distance_matrix)
    assert_nearest(pickle.loads(pickle.dumps(model)).kneighbors(queries), distance_matrix)


def test_partitions_of_different_scales_give_the_results_of_one_array(rng):
    data = rng.normal(size=(3000, 6)) * np.repeat([1e-3, 1, 1.5], 1000)[:, None]
    queries = rng.normal(size=(20, 6))
    model = NearestNeighbors(60, metric=METRIC).fit(da.from_array(data, chunks=(1000, 6)))
    assert_nearest(model.kneighbors(queries), reference.compute_distances(queries, data, METRIC))


@pytest.mark.parametrize("distribution", ["normal", "copies", "ties"])
@pytest.mark.parametrize("k", [1, 4, 70])
def test_self_is_excluded_whether_or_not_it_is_among_the_nearest(rng, distribution, k):
    data = reference.make_edge_case_data(distribution, 400, 4, rng)
    distance_matrix = reference.compute_distances(data, data, METRIC)
    np.fill_diagonal(distance_matrix, np.inf)
    assert_nearest(NearestNeighbors(k, metric=METRIC).fit(data).kneighbors(), distance_matrix)

    vote_weights = reference.compute_vote_weights(distance_matrix, k)
    labels = rng.integers(3, size=len(data))
    probabilities = KNeighborsClassifier(k, metric=METRIC).fit(data, labels).predict_proba(None)
    assert_allclose(probabilities, vote_weights @ np.eye(3)[labels], atol=1e-12)
    predictions = KNeighborsRegressor(k, metric=METRIC).fit(data, labels).predict(None)
    assert_allclose(predictions, vote_weights @ labels, atol=1e-12)


def test_radius_may_be_negative():
    model = NearestNeighbors(metric=METRIC).fit([[1.0], [3.0], [-2.0], [2.0]])
    distances, indices = model.radius_neighbors([[1.0]], radius=-2)
    assert distances[0].tolist() == [-3, -2]
    assert indices[0].tolist() == [1, 3]
    assert model.radius_neighbors([[1.0]], radius=-np.inf)[1][0].size == 0
    with pytest.raises(ValueError, match="radius must be a number"):
        model.radius_neighbors([[1.0]], radius=np.nan)


def test_tied_vote_goes_to_the_class_of_the_largest_product():
    data = [[4.0], [3.0], [2.0], [1.0], [-1.0]]
    model = KNeighborsClassifier(4, metric=METRIC).fit(data, ["b", "a", "a", "b", "a"])
    assert model.predict([[1.0], [0.25]]).tolist() == ["b", "b"]


@pytest.mark.parametrize("estimator_class", [KNeighborsClassifier, KNeighborsRegressor])
def test_inverse_distance_weights_are_refused(estimator_class):
    data, targets = [[1.0], [2.0], [3.0]], [0, 1, 1]
    with pytest.raises(ValueError, match="can be negative with metric='inner_product'"):
        estimator_class(2, metric=METRIC, weights="distance").fit(data, targets)
    model = estimator_class(2, metric=METRIC).fit(data, targets).set_params(weights="distance")
    with pytest.raises(ValueError, match="one is negative"):
        model.predict(data)


def test_weights_function_receives_negative_distances():
    model = KNeighborsRegressor(2, metric=METRIC, weights=np.negative).fit([[1.0], [3.0], [0.5]], [0, 4, 100])
    assert model.predict([[1.0]]).tolist() == [3]


def test_table_models_report_negated_products(rng, tmp_path):
    data = rng.normal(size=(60, 3))
    table = pl.DataFrame(data, schema=["x", "y", "z"]).with_columns(target=pl.col("x") > 0)
    options = {"metric": METRIC, "scale": "none", "use": ["x", "y", "z"]}
    expected_distances, _ = reference.find_nearest(reference.compute_distances(data, data, METRIC), 3)

    nearkin.neighbors(table, 3, **options).save(tmp_path / "neighbors.model")
    model = nearkin.load(tmp_path / "neighbors.model")
    assert_array_equal(model.query(table)["distance"], expected_distances.ravel())
    assert "The distance is the negated inner product." in str(model)
    explanation = nearkin.classify(table, "target", 3, **options).explain(table)
    assert_array_equal(explanation["distance"], expected_distances.ravel())
    with pytest.raises(ValueError, match="can be negative"):
        nearkin.classify(table, "target", weights="distance", **options)
