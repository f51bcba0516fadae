"""Euclidean k-means on dense arrays. Every library also labels all rows.

lloyd/  20 Lloyd iterations from the same centers
fit/    each library's default settings
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from baselines import as_float32, import_estimator
from harness import NEARKIN, RunConfig, Workload, register_scenario
from inputs import MIN_ROWS_PER_K, ArraySpec
from scoring import score_centers

LLOYD_ITERATIONS = 20
MAX_ELKAN_CLUSTERS = 256  # Elkan's algorithm stores a bound for every row and cluster
MIN_SUPERKMEANS_COLUMNS = 128  # it is designed for embeddings


@dataclass(frozen=True)
class KMeansCase:
    name: str
    arrays: ArraySpec
    k: int

    @property
    def is_lloyd(self) -> bool:
        return self.name.startswith("lloyd/")


PHOTO = ArraySpec(262_144, 3, source="photo_astronaut.npz")
FASHION_MNIST = ArraySpec(35_000, 784, source="fashion_mnist_35k.npz")
CASES = [
    KMeansCase("lloyd/small", ArraySpec(5_000, 8, dtype="float64"), k=5),
    KMeansCase("lloyd/2d", ArraySpec(2_000_000, 2, dtype="float64"), k=16),
    KMeansCase("lloyd/photo", PHOTO, k=64),
    KMeansCase("lloyd/16d-k8", ArraySpec(1_000_000, 16), k=8),
    KMeansCase("lloyd/16d-k256", ArraySpec(500_000, 16), k=256),
    KMeansCase("lloyd/64d-f64", ArraySpec(300_000, 64, dtype="float64"), k=100),
    KMeansCase("lloyd/128d-k1024", ArraySpec(200_000, 128), k=1024),
    KMeansCase("lloyd/fashion-k10", FASHION_MNIST, k=10),
    KMeansCase("lloyd/fashion-k256", FASHION_MNIST, k=256),
    KMeansCase("fit/letter", ArraySpec(20_000, 16, dtype="float64", source="letter.npz"), k=26),
    KMeansCase("fit/photo", PHOTO, k=64),
    KMeansCase("fit/16d-k8", ArraySpec(1_000_000, 16), k=8),
    KMeansCase("fit/64d-k100", ArraySpec(300_000, 64), k=100),
    KMeansCase("fit/128d-k1024", ArraySpec(200_000, 128), k=1024),
    KMeansCase("fit/fashion-k10", FASHION_MNIST, k=10),
    KMeansCase("fit/fashion-k256", FASHION_MNIST, k=256),
]


def select_initial_centers(data: np.ndarray, k: int) -> np.ndarray:
    """Return the first `k` distinct rows."""
    candidates = data[: MIN_ROWS_PER_K * k]
    distinct_indices = np.unique(candidates, axis=0, return_index=True)[1]
    return candidates[np.sort(distinct_indices)[:k]]


def prepare_estimator(library_name: str, case: KMeansCase, data: np.ndarray) -> Callable[[], Any]:
    """Return the call to time for a library with scikit-learn's interface."""
    kmeans_class = import_estimator(library_name, "cluster.KMeans")
    options: dict[str, Any] = {"random_state": 0}
    if case.is_lloyd:
        options = {"init": select_initial_centers(data, case.k), "n_init": 1, "max_iter": LLOYD_ITERATIONS, "tol": 0}
    if library_name == "sklearn-elkan":
        options["algorithm"] = "elkan"
    return lambda: kmeans_class(case.k, **options).fit(data).cluster_centers_


def prepare_faiss(case: KMeansCase, data: np.ndarray) -> Callable[[], Any]:
    import faiss

    options = {}
    initial_centers = None
    if case.is_lloyd:
        options = {"niter": LLOYD_ITERATIONS, "max_points_per_centroid": len(data)}  # no subsampling
        initial_centers = as_float32(select_initial_centers(data, case.k))

    def fit_centers() -> np.ndarray:
        converted_data = as_float32(data)
        model = faiss.Kmeans(data.shape[1], case.k, **options)
        model.train(converted_data, init_centroids=initial_centers)
        model.assign(converted_data)
        return model.centroids

    return fit_centers


def prepare_faiss_emeans(case: KMeansCase, data: np.ndarray) -> Callable[[], Any]:
    from faiss.contrib.e_means import NumpyEmeans

    return lambda: NumpyEmeans(data.shape[1], case.k).train(as_float32(data))[0]


def prepare_superkmeans(case: KMeansCase, data: np.ndarray, **options: Any) -> Callable[[], Any]:
    from superkmeans import SuperKMeans

    def fit_centers() -> np.ndarray:
        converted_data = as_float32(data)
        model = SuperKMeans(case.k, data.shape[1], **options)
        centers = model.train(converted_data)
        model.assign(converted_data, centers)
        return centers

    return fit_centers


ADAPTERS = {
    "faiss": prepare_faiss,
    "faiss-emeans": prepare_faiss_emeans,
    "superkmeans": prepare_superkmeans,
    "superkmeans-sq8": partial(prepare_superkmeans, quantizer="sq8"),
}


def iter_library_names(case: KMeansCase) -> Iterator[str]:
    """Yield nearkin, and every library that could be the fastest on `case`."""
    yield from (NEARKIN, "sklearn", "sklearnex", "faiss")
    if case.is_lloyd:
        if case.k <= MAX_ELKAN_CLUSTERS:
            yield "sklearn-elkan"
        return
    yield "faiss-emeans"
    if case.arrays.column_count >= MIN_SUPERKMEANS_COLUMNS:
        yield from ("superkmeans", "superkmeans-sq8")


def create_kmeans_workload(case: KMeansCase, library_name: str, config: RunConfig) -> Workload:
    data = case.arrays.create_rows(config, case.k)
    prepare_call = ADAPTERS.get(library_name, partial(prepare_estimator, library_name))
    return Workload(prepare_call(case, data), partial(score_centers, data))


for case in CASES:
    register = register_scenario(case.name, f"{case.arrays}, k={case.k}", list(iter_library_names(case)))
    register(partial(create_kmeans_workload, case))
