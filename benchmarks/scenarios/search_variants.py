"""Neighbor search beyond dense k-nearest queries: sparse rows, other metrics, radii, regression and tuning."""

from functools import partial
from typing import Any

import numpy as np
from baselines import import_estimator
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import ArraySpec, make_documents

import nearkin

K = 10
INDEX_OPTIONS = {
    "nearkin-tree": {"algorithm": "kd_tree"},
    "nearkin-brute": {"algorithm": "brute"},
    "sklearn": {"n_jobs": -1},
    "sklearnex": {"algorithm": "brute"},
}


def score_distances(distances: np.ndarray) -> Metrics:
    return {"mean distance": float(np.mean(distances))}


def score_neighbor_count(neighbor_count: int) -> Metrics:
    return {"neighbors": neighbor_count}


def import_index(library_name: str) -> Any:
    """Return the library's `NearestNeighbors`, with its options bound."""
    index_class = import_estimator(library_name, "neighbors.NearestNeighbors")
    return partial(index_class, **INDEX_OPTIONS.get(library_name, {}))


def create_knn_workload(library_name: str, data: Any, queries: Any, k: int = K, **options: Any) -> Workload:
    create_index = import_index(library_name)
    return Workload(lambda: create_index(n_neighbors=k, **options).fit(data).kneighbors(queries)[0], score_distances)


def create_radius_workload(library_name: str, data: np.ndarray, queries: np.ndarray, radius: float) -> Workload:
    create_index = import_index(library_name)

    def count_neighbors() -> int:
        indices = create_index(radius=radius).fit(data).radius_neighbors(queries)[1]
        return len(np.concatenate(indices))

    return Workload(count_neighbors, score_neighbor_count)


@register_scenario("search/sparse-cosine", "50,000 tf-idf rows, 2,000 queries", [NEARKIN, "sklearn", "sparse_dot_topn"])
def create_sparse_workload(library_name: str, config: RunConfig) -> Workload:
    row_count = config.scale_count(50_000)
    documents = make_documents(row_count + config.scale_count(2_000), 50_000, config.seed)
    data = documents[:row_count]
    queries = documents[row_count:]
    if library_name != "sparse_dot_topn":
        return create_knn_workload(library_name, data, queries, metric="cosine")
    from joblib import cpu_count
    from sparse_dot_topn import sp_matmul_topn

    find_similarities = partial(sp_matmul_topn, top_n=K, sort=True, n_threads=cpu_count())
    return Workload(lambda: 1 - find_similarities(queries, data.T.tocsr()).data, score_distances)


def to_unit_vectors(coordinates: np.ndarray) -> np.ndarray:
    """Convert (latitude, longitude) in radians to points on the unit sphere."""
    latitudes, longitudes = coordinates.T
    radii = np.cos(latitudes)
    return np.c_[radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)]


@register_scenario("search/haversine", "500,000 rows, 100,000 queries", [NEARKIN, "sklearn", "pykdtree"])
def create_haversine_workload(library_name: str, config: RunConfig) -> Workload:
    max_angles = [1.5, 3.1]  # just below pi / 2 and pi
    arrays = ArraySpec(500_000, 2, 100_000, "float64").create_arrays(config)
    data, queries = (np.tanh(array / 3) * max_angles for array in arrays)
    if library_name != "pykdtree":
        return create_knn_workload(library_name, data, queries, metric="haversine")
    from pykdtree.kdtree import KDTree

    def search_unit_vectors() -> np.ndarray:
        chord_lengths = KDTree(to_unit_vectors(data)).query(to_unit_vectors(queries), K)[0]
        return 2 * np.arcsin(chord_lengths / 2)

    return Workload(search_unit_vectors, score_distances)


@register_scenario("search/hamming", "100,000 x 256 bits, 4,000 queries", [NEARKIN, "faiss"])
def create_hamming_workload(library_name: str, config: RunConfig) -> Workload:
    data, queries = (array > 0 for array in ArraySpec(100_000, 256, 4_000).create_arrays(config))
    if library_name != "faiss":
        return create_knn_workload(library_name, data, queries, metric="hamming")
    import faiss

    def search_packed_bits() -> np.ndarray:
        return faiss.knn_hamming(np.packbits(queries, axis=1), np.packbits(data, axis=1), K)[0] / data.shape[1]

    return Workload(search_packed_bits, score_distances)


@register_scenario("search/radius-3d", "300,000 x 3, 50,000 queries", [NEARKIN, "sklearn", "scipy"])
def create_radius_3d_workload(library_name: str, config: RunConfig) -> Workload:
    data, queries = ArraySpec(300_000, 3, 50_000, "float64").create_arrays(config)
    radius = 0.1
    if library_name != "scipy":
        return create_radius_workload(library_name, data, queries, radius)
    from scipy.spatial import cKDTree

    def count_neighbors() -> int:
        return sum(map(len, cKDTree(data).query_ball_point(queries, radius, workers=-1)))

    return Workload(count_neighbors, score_neighbor_count)


@register_scenario("search/radius-64d", "100,000 x 64, 4,000 queries", [NEARKIN, "sklearn", "faiss"])
def create_radius_64d_workload(library_name: str, config: RunConfig) -> Workload:
    data, queries = ArraySpec(100_000, 64, 4_000).create_arrays(config)
    radius = 2.4
    if library_name != "faiss":
        return create_radius_workload(library_name, data, queries, radius)
    import faiss

    def count_neighbors() -> int:
        index = faiss.IndexFlatL2(data.shape[1])
        index.add(data)
        return len(index.range_search(queries, radius**2)[2])

    return Workload(count_neighbors, score_neighbor_count)


@register_scenario("search/k1000", "200,000 x 64, 2,000 queries, k=1000", [NEARKIN, "sklearn", "sklearnex", "faiss"])
def create_large_k_workload(library_name: str, config: RunConfig) -> Workload:
    k = 1000
    data, queries = ArraySpec(200_000, 64, 2_000).create_arrays(config, k)
    if library_name != "faiss":
        return create_knn_workload(library_name, data, queries, k)
    import faiss

    return Workload(lambda: np.sqrt(faiss.knn(queries, data, k)[0]), score_distances)


@register_scenario("search/regress", "100,000 x 20, 10,000 queries", [NEARKIN, "sklearn", "sklearnex"])
def create_regression_workload(library_name: str, config: RunConfig) -> Workload:
    data, queries = ArraySpec(100_000, 20, 10_000, "float64").create_arrays(config)
    regressor_class = import_estimator(library_name, "neighbors.KNeighborsRegressor")
    return Workload(
        lambda: regressor_class(K).fit(data, data[:, 0] ** 2).predict(queries),
        lambda y_pred: {"mean squared error": np.mean((y_pred - queries[:, 0] ** 2) ** 2)},
    )


LETTER = ArraySpec(16_000, 16, dtype="float64", source="letter.npz")


@register_scenario("search/choose-k", f"{LETTER}, k from 1 to 30", [NEARKIN, "GridSearchCV"])
def create_tuning_workload(library_name: str, config: RunConfig) -> Workload:
    class_count = 26
    data = LETTER.create_rows(config, class_count)
    classes = nearkin.KMeans(class_count, random_state=0).fit_predict(data)
    if library_name == NEARKIN:
        return Workload(lambda: nearkin.KNeighborsClassifier("auto").fit(data, classes))
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier

    return Workload(lambda: GridSearchCV(KNeighborsClassifier(), {"n_neighbors": range(1, 31)}).fit(data, classes))


@register_scenario(
    "search/four-values", "1,000,000 x 2 with 4 distinct rows, against all distinct", [NEARKIN, "nearkin-distinct"]
)
def create_duplicates_workload(library_name: str, config: RunConfig) -> Workload:
    data = ArraySpec(1_000_000, 2, dtype="float64", source="uniform").create_rows(config)
    if library_name == NEARKIN:
        data = data.round()
    return Workload(lambda: nearkin.NearestNeighbors().fit(data).kneighbors())


def create_algorithm_workload(arrays: ArraySpec, library_name: str, config: RunConfig) -> Workload:
    return create_knn_workload(library_name, *arrays.create_arrays(config))


for column_count in (1, 4, 8, 12, 16, 64):
    arrays = ArraySpec(100_000, column_count, 5_000)
    register = register_scenario(
        f"auto/{column_count}d", f'algorithm="auto" on {arrays}', [NEARKIN, "nearkin-tree", "nearkin-brute"]
    )
    register(partial(create_algorithm_workload, arrays))
