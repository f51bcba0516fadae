"""Each check runs one random job and compares it with the float64 functions of `reference`."""

import warnings
from itertools import pairwise

import numpy as np
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from fuzzing.structures import draw_data, draw_exponent, draw_size, draw_weights
from nearkin import KMeans, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.engine.data.quantization import list_precisions
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.geometry import GEOMETRIES
from nearkin.engine.search.params import SearchParams
from nearkin.engine.search.searchers.scan import ScanSearcher
from nearkin.kernels.metrics import METRICS as METRIC_CLASSES

MAX_IDENTICAL_COLUMNS = 128  # up to here, a Euclidean distance is identical to NumPy's
_MAX_REFERENCE_TERMS = 6_000_000  # queries times rows times columns
_SCALE_EQUIVARIANT = ("euclidean", "manhattan", "chebyshev", "minkowski")
_ABSOLUTE_TOLERANCES = {"cosine": 1e-12, "correlation": 1e-5, "haversine": 1e-7}  # the references round, too


def _draw_shape(rng, max_columns, max_rows=40_000):
    column_count = draw_size(rng, 1, max_columns)
    min_rows = 1 if rng.random() < 0.15 else 200
    return draw_size(rng, min_rows, min(max_rows, 600_000 // column_count)), column_count


def _draw_data_and_queries(rng, row_count, column_count, dtype):
    query_count = draw_size(rng, 1, min(2000, _MAX_REFERENCE_TERMS // (row_count * column_count)))
    points = draw_data(rng, row_count + query_count, column_count, dtype)
    query_source = rng.choice(["last", "first", "stored", "unrelated"])
    if query_source == "stored":
        return points[:row_count], points[rng.integers(row_count, size=query_count)]
    if query_source == "unrelated":
        return points[:row_count], draw_data(rng, query_count, column_count, dtype)
    if query_source == "last":
        return points[:row_count], points[row_count:]
    return points[query_count:], points[:query_count]


def _draw_search_options(rng):
    return {"algorithm": str(rng.choice(["auto", "brute", "kd_tree"])), "n_jobs": int(rng.choice([1, 2, 5]))}


def _draw_metric_params(rng, metric, column_count):
    if metric == "minkowski":
        weights = {"w": rng.random(column_count) * (rng.random(column_count) < 0.9)} if rng.random() < 0.5 else {}
        return {"p": float(rng.choice([0.5, 1, 1.5, 2, 3]))} | weights
    if metric == "seuclidean":
        return {"V": rng.lognormal(0, 2, column_count)}
    if metric == "mahalanobis":
        factor = rng.normal(size=(column_count, column_count))
        return {"VI": factor @ factor.T + np.eye(column_count)}
    return {}


def _fit_in_batches(rng, model, data, *targets):
    """Fit at once, or add the rows in a few batches."""
    boundaries = np.unique([0, *rng.integers(data.shape[0], size=rng.choice([0, 0, 1, 4])), data.shape[0]])
    for start, stop in pairwise(boundaries):
        model.partial_fit(data[start:stop], *(target[start:stop] for target in targets))
    return model


def check_search(rng, dtype, metric):
    """Check batch, single and radius queries."""
    row_count, column_count = _draw_shape(rng, 24 if metric == "mahalanobis" else 400)
    if metric == "haversine":
        column_count = 2
    data, queries = _draw_data_and_queries(rng, row_count, column_count, dtype)
    if metric == "haversine":
        data, queries = (np.arctan(array).astype(dtype) for array in (data, queries))
    params = _draw_metric_params(rng, metric, column_count)
    if metric == "inner_product":  # the reference underflows as the exact routine does, so any scales are comparable
        data, queries = (np.ldexp(array, draw_exponent(rng, array)).astype(dtype) for array in (data, queries))
    distance_matrix = reference.compute_distances(queries, data, metric, **params)
    exponent = draw_exponent(rng, np.vstack([data, queries])) if metric in _SCALE_EQUIVARIANT else 0
    if exponent:
        data, queries, distance_matrix = (np.ldexp(array, exponent) for array in (data, queries, distance_matrix))
    is_sparse = METRIC_CLASSES[metric].supports_sparse and dtype == "float64" and rng.random() < 0.1
    model = NearestNeighbors(metric=metric, metric_params=params, **_draw_search_options(rng))
    _fit_in_batches(rng, model, csr_array(data) if is_sparse else data)

    # An exhaustive scan defines the order of near ties, which the reference may round differently.
    k = draw_size(rng, 1, min(row_count, 300))
    distances, indices = model.kneighbors(queries, k)
    exhaustive_searcher = ScanSearcher(model._index.metric, np.ascontiguousarray(data), [])
    expected = exhaustive_searcher.find_neighbors(queries, SearchParams(k))
    assert_array_equal(indices, expected.indices.reshape(-1, k))
    assert_array_equal(distances, expected.distances.reshape(-1, k))
    if "int8" in list_precisions(model._index.metric, column_count):  # some processors select it only for large data
        int8_searcher = ScanSearcher(model._index.metric, np.ascontiguousarray(data), ["int8"])
        assert_array_equal(int8_searcher.find_neighbors(queries, SearchParams(k)).indices, expected.indices)
    tolerances = {"rtol": 1e-10, "atol": _ABSOLUTE_TOLERANCES.get(metric, 0)}
    assert_allclose(distances, np.take_along_axis(distance_matrix, indices, 1), **tolerances)
    assert_allclose(distances, np.sort(distance_matrix, axis=1)[:, :k], **tolerances)
    is_euclidean_identical = metric == "euclidean" and column_count <= MAX_IDENTICAL_COLUMNS and not exponent
    if is_euclidean_identical or metric == "inner_product":
        assert_array_equal(indices, reference.find_nearest(distance_matrix, k)[1])

    for query_index in rng.integers(len(queries), size=4):
        assert_array_equal(model.kneighbors(queries[query_index, None], k)[1][0], indices[query_index])
    radii = distances[:, rng.integers(k)].copy()
    expected = exhaustive_searcher.find_neighbors(queries, SearchParams(0, radii))
    assert_array_equal(np.concatenate(model.radius_neighbors(queries, radii)[1]), expected.indices)


def check_votes(rng, dtype, metric):
    """Check the classifier and the regressor, on queries or leave-one-out."""
    metric = metric if metric == "inner_product" else "euclidean"  # the references that reproduce every tie
    is_leave_one_out = rng.random() < 0.3
    if is_leave_one_out:
        row_count, column_count = _draw_shape(rng, max_columns=20, max_rows=500)
    else:
        row_count, column_count = _draw_shape(rng, max_columns=MAX_IDENTICAL_COLUMNS, max_rows=20_000)
    data, queries = _draw_data_and_queries(rng, row_count + 1, column_count, dtype)
    distance_matrix = reference.compute_distances(data if is_leave_one_out else queries, data, metric)
    if is_leave_one_out:
        np.fill_diagonal(distance_matrix, np.inf)
        queries = None
    sample_weight = draw_weights(rng, len(data))
    candidate_count = len(data) if sample_weight is None else np.count_nonzero(sample_weight)
    if is_leave_one_out:
        candidate_count -= 1
    k = draw_size(rng, 1, max(1, min(candidate_count, 80)))
    if candidate_count == 0:
        sample_weight = None
    weightings = ["uniform"] if METRIC_CLASSES[metric].has_negative_distances else ["uniform", "distance"]
    options = _draw_search_options(rng) | {"metric": metric, "weights": str(rng.choice(weightings))}
    vote_fractions = reference.compute_vote_weights(distance_matrix, k, options["weights"], sample_weight)

    classes = np.unique(rng.integers(draw_size(rng, 1, 12), size=len(data)), return_inverse=True)[1]
    classifier = KNeighborsClassifier(k, **options).fit(data, classes, sample_weight)
    probabilities = classifier.predict_proba(queries)
    assert_allclose(probabilities, vote_fractions @ np.eye(classes.max() + 1)[classes], atol=1e-9)
    assert_array_equal(classifier.predict(queries), probabilities.argmax(axis=1))

    targets = draw_data(rng, len(data), 2, "float64")
    predictions = KNeighborsRegressor(k, **options).fit(data, targets, sample_weight).predict(queries)
    assert (abs(predictions - vote_fractions @ targets) <= 1e-10 * (vote_fractions @ abs(targets))).all()


def _draw_kmeans_problem(rng, dtype):
    row_count, column_count = _draw_shape(rng, MAX_IDENTICAL_COLUMNS if rng.random() < 0.8 else 300)
    max_k = min(row_count, 1200, 3 * _MAX_REFERENCE_TERMS // (row_count * column_count))
    return draw_data(rng, row_count, column_count, dtype), draw_size(rng, 1, max_k)


def _check_labels(labels, data, centers, metric, is_exact):
    """Assert that `labels` are the nearest `centers`, and return each row's loss."""
    distance_matrix = reference.compute_distances(data, centers, metric)
    distances = distance_matrix[np.arange(len(data)), labels]
    assert_allclose(distances, distance_matrix.min(axis=1), rtol=1e-9, atol=_ABSOLUTE_TOLERANCES.get(metric, 0))
    if is_exact and metric == "euclidean" and data.shape[1] <= MAX_IDENTICAL_COLUMNS:
        assert_array_equal(labels, distance_matrix.argmin(axis=1))
    return distances if metric == "cosine" else distances**2


def check_assignment(rng, dtype, metric):
    """Check that the bounds between passes stay valid for centers that move, jump and coincide."""
    metric = metric if metric in GEOMETRIES else "euclidean"
    data, k = _draw_kmeans_problem(rng, dtype)
    weights = rng.random(len(data)) if rng.random() < 0.3 else None
    sample_weights = np.ones(len(data)) if weights is None else weights
    geometry = GEOMETRIES[metric]
    dataset = create_dataset(data, weights, geometry, multi_pass=rng.random() < 0.8)
    points = geometry.normalize_centers(data.astype(np.float64))
    centers = points[rng.integers(len(data), size=k)]
    for _ in range(4):
        statistics = dataset.assign_rows(centers)
        labels = dataset.get_labels()
        losses = _check_labels(labels, data, centers, metric, is_exact=True)
        assert_array_equal(statistics.sizes, np.bincount(labels, minlength=k))
        atol = 1e-12 * len(data) if metric == "cosine" else 0
        center_rounding = sample_weights.sum() * (2**-52 * abs(points).max()) ** 2
        assert_allclose(
            statistics.cluster_inertia.sum(), sample_weights @ losses, rtol=1e-7, atol=atol + center_rounding
        )
        for cluster in np.unique(labels)[:20]:
            is_member = labels == cluster
            mean = np.average(points[is_member], 0, sample_weights[is_member])
            # A mean is an offset from a nearby point, so a cluster of zeros keeps a trace of that point's rounding.
            mean_tolerance = 1e-9 * abs(points[is_member]).max() + 2**-104 * abs(points).max() + atol
            assert_allclose(statistics.means[cluster], mean, rtol=0, atol=mean_tolerance)
        centers = geometry.normalize_centers(statistics.means.copy())
        if rng.random() < 0.4:
            centers[rng.integers(k)] = points[rng.integers(len(data))]


def check_fit(rng, dtype, metric):
    """Check that the labels and the inertia of a k-means fit follow from its centers."""
    metric = metric if metric in GEOMETRIES else "euclidean"
    data, k = _draw_kmeans_problem(rng, dtype)
    weights = draw_weights(rng, len(data))
    exponent = draw_exponent(rng, data) if metric == "euclidean" else 0
    is_sparse = dtype == "float64" and rng.random() < 0.1
    X = np.ldexp(data, exponent) if exponent else data
    X = csr_array(X) if is_sparse else X
    search = str(rng.choice(["auto", "auto", "none"]))
    model = KMeans(k, metric=metric, search=search, max_iter=20, random_state=int(rng.integers(100)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X, sample_weight=weights)
    assert_array_equal(model.predict(X), model.labels_)
    centers = np.ldexp(model.cluster_centers_, -exponent)
    losses = _check_labels(model.labels_, data, centers, metric, is_exact=not is_sparse and not exponent)
    weights = np.ones(len(data)) if weights is None else weights
    if not exponent:
        atol = 1e-12 * weights.sum() if metric == "cosine" else 0
        assert_allclose(model.inertia_, weights @ losses, rtol=1e-7, atol=atol)
    if metric == "euclidean":  # no clustering is worse than one cluster, beyond the rounding of its centers
        total_inertia = weights @ np.square(data - np.average(data, 0, weights)).sum(axis=1)
        center_rounding = weights.sum() * np.square(1e-14 * data.astype(float)).sum(axis=1).max()
        assert weights @ losses <= total_inertia * (1 + 1e-6) + center_rounding


CHECKS = (check_search, check_search, check_votes, check_assignment, check_fit)
