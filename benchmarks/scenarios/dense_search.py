"""Exact k-nearest neighbors on dense arrays, checked against a float64 brute-force search.

knn/       build the index, and find the k neighbors of every query
classify/  fit and predict
one/       one query in each call, on an index that is already built
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from baselines import as_float32, import_estimator, normalize_rows
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import ArraySpec

# Trees are compared up to this column count, and brute-force search from this one: elsewhere they cannot win.
MAX_TREE_COLUMNS = 16
MIN_BRUTE_FORCE_COLUMNS = 5

# The reference search checks as many queries as this number of operations allows, within these limits.
MAX_REFERENCE_OPERATIONS = 2 * 10**9
MIN_CHECKED_QUERIES = 10
MAX_CHECKED_QUERIES = 100

CLASS_COUNT = 4


@dataclass(frozen=True)
class SearchCase:
    name: str
    arrays: ArraySpec
    k: int
    metric: str = "euclidean"

    @property
    def job(self) -> str:
        return self.name.split("/")[0]


CASES = [
    SearchCase("knn/2d", ArraySpec(1_000_000, 2, 200_000, "float64", "uniform"), k=10),
    SearchCase("knn/3d-self", ArraySpec(500_000, 3), k=10),
    SearchCase("knn/bunny-self", ArraySpec(35_947, 3, source="bunny.npz"), k=16),
    SearchCase("knn/8d", ArraySpec(200_000, 8, 20_000, "float64"), k=10),
    SearchCase("knn/letter", ArraySpec(16_000, 16, 4_000, "float64", "letter.npz"), k=5),
    SearchCase("knn/32d", ArraySpec(200_000, 32, 4_000, source="normal"), k=10),
    SearchCase("knn/128d", ArraySpec(200_000, 128, 4_000), k=10),
    SearchCase("knn/128d-f64", ArraySpec(100_000, 128, 4_000, "float64"), k=10),
    SearchCase("knn/128d-k100", ArraySpec(200_000, 128, 4_000), k=100),
    SearchCase("knn/768d", ArraySpec(100_000, 768, 2_000), k=10),
    SearchCase("knn/fashion", ArraySpec(30_000, 784, 5_000, source="fashion_mnist_35k.npz"), k=5),
    SearchCase(
        "knn/tokens-cosine", ArraySpec(12_000, 256, 4_000, source="token_embeddings_16k.npz"), k=10, metric="cosine"
    ),
    SearchCase("knn/manhattan", ArraySpec(50_000, 32, 2_000), k=10, metric="manhattan"),
    SearchCase("classify/small", ArraySpec(2_000, 10, 500, "float64"), k=5),
    SearchCase("classify/large", ArraySpec(200_000, 40, 10_000, "float64"), k=5),
    SearchCase("one/8d", ArraySpec(10_000, 8, 500, "float64"), k=5),
    SearchCase("one/128d", ArraySpec(100_000, 128, 100), k=10),
]


def compute_classes(data: np.ndarray) -> np.ndarray:
    """Return one of `CLASS_COUNT` labels for each row, as a function of its first three columns."""
    return (data[:, 0] > 0) + 2 * (data[:, 1] > data[:, 2])


def prepare_estimator(library_name: str, case: SearchCase, data: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    """Return the call to time for a library with scikit-learn's interface."""
    options = {
        NEARKIN: {},
        "sklearn": {"n_jobs": None if case.job == "one" else -1},
        "sklearnex": {"algorithm": "brute"},
        "sklearnex-tree": {"algorithm": "kd_tree"},
    }[library_name]
    if case.job == "classify":
        classifier_class = import_estimator(library_name, "neighbors.KNeighborsClassifier")
        classes = compute_classes(data)
        return lambda: classifier_class(case.k, **options).fit(data, classes).predict(queries)
    index_class = import_estimator(library_name, "neighbors.NearestNeighbors")
    index = index_class(n_neighbors=case.k, metric=case.metric, **options)
    if case.job == "knn":
        return lambda: index.fit(data).kneighbors(queries)[1]
    index.fit(data)
    return lambda: np.vstack([index.kneighbors(query[None])[1] for query in queries])


def prepare_faiss(case: SearchCase, data: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    import faiss

    metric = faiss.METRIC_L1 if case.metric == "manhattan" else faiss.METRIC_L2
    if case.job == "one":
        index = faiss.IndexFlat(data.shape[1], metric)
        index.add(as_float32(data))
        return lambda: np.vstack([index.search(as_float32(query[None]), case.k)[1] for query in queries])

    def convert_rows(array: np.ndarray) -> np.ndarray:
        return as_float32(normalize_rows(array) if case.metric == "cosine" else array)

    return lambda: faiss.knn(convert_rows(queries), convert_rows(data), case.k, metric)[1]


def prepare_scipy(case: SearchCase, data: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    from scipy.spatial import cKDTree

    if case.job == "one":
        tree = cKDTree(data)
        return lambda: np.vstack([tree.query(query, case.k)[1] for query in queries])
    return lambda: cKDTree(data, balanced_tree=False).query(queries, case.k, workers=-1)[1]


def prepare_pykdtree(case: SearchCase, data: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    from pykdtree.kdtree import KDTree

    return lambda: KDTree(data).query(queries, case.k)[1]


def prepare_quitefastmst(case: SearchCase, data: np.ndarray, queries: np.ndarray) -> Callable[[], Any]:
    from quitefastmst import knn_euclid

    if case.arrays.query_count:
        return lambda: knn_euclid(data, case.k, queries)[1]
    # Without queries, it excludes each row from its own neighbors.
    return lambda: np.c_[np.arange(len(data)), knn_euclid(data, case.k - 1)[1]]


ADAPTERS = {
    "faiss": prepare_faiss,
    "scipy": prepare_scipy,
    "pykdtree": prepare_pykdtree,
    "quitefastmst": prepare_quitefastmst,
}


def iter_library_names(case: SearchCase) -> Iterator[str]:
    """Yield nearkin, and every library that could be the fastest on `case`."""
    yield from (NEARKIN, "sklearn")
    if case.arrays.column_count >= MIN_BRUTE_FORCE_COLUMNS:
        yield "sklearnex"
        if case.job != "classify":
            yield "faiss"
    if case.arrays.column_count <= MAX_TREE_COLUMNS:
        yield "sklearnex-tree"
        if case.metric == "euclidean" and case.job != "classify":
            yield "scipy"
        if case.metric == "euclidean" and case.job == "knn":
            yield from ("pykdtree", "quitefastmst")


def check_answers(case: SearchCase, data: np.ndarray, queries: np.ndarray, answers: np.ndarray) -> Metrics:
    """Count the wrong neighbor lists or predictions in a sample of `answers`. Ties may break either way."""
    from scipy.spatial.distance import cdist

    affordable_count = max(MIN_CHECKED_QUERIES, MAX_REFERENCE_OPERATIONS // data.size)
    checked_count = min(MAX_CHECKED_QUERIES, len(queries), affordable_count)
    reference_data = data.astype(np.float64)
    scipy_metric = case.metric.replace("manhattan", "cityblock")
    wrong_count = 0
    for query_index in np.linspace(0, len(queries) - 1, checked_count).astype(int):
        distances = cdist(queries[query_index, None], reference_data, scipy_metric)[0]
        expected_indices = np.argpartition(distances, case.k)[: case.k]
        if case.job == "classify":
            votes = np.bincount(compute_classes(data[expected_indices]), minlength=CLASS_COUNT)
            is_correct = votes[answers[query_index]] == votes.max()
        else:
            actual = np.sort(distances[np.unique(answers[query_index])])
            expected = np.sort(distances[expected_indices])
            is_correct = len(actual) == case.k and np.allclose(actual, expected, rtol=1e-9, atol=0)
        wrong_count += not is_correct
    return {"wrong answers": f"{wrong_count} of {checked_count}"}


def create_search_workload(case: SearchCase, library_name: str, config: RunConfig) -> Workload:
    data, queries = case.arrays.create_arrays(config, case.k)
    prepare_call = ADAPTERS.get(library_name, partial(prepare_estimator, library_name))
    return Workload(prepare_call(case, data, queries), partial(check_answers, case, data, queries))


for case in CASES:
    register = register_scenario(case.name, f"{case.arrays}, k={case.k}", list(iter_library_names(case)))
    register(partial(create_search_workload, case))
