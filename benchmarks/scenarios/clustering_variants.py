"""Clustering beyond the dense Euclidean fit: prediction, cosine, sparse rows, streams, shapes and categories."""

from functools import partial
from typing import Any

import numpy as np
from baselines import import_estimator, normalize_rows
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import PUBLIC_DATA_DIRECTORY, ArraySpec, make_documents
from scoring import score_centers, score_labels

import nearkin

FAISS_DEFAULT_ROWS_PER_CLUSTER = 256


@register_scenario("kmeans/predict", "500,000 x 64, k=256", [NEARKIN, "sklearn", "sklearnex", "faiss"])
def create_predict_workload(library_name: str, config: RunConfig) -> Workload:
    k = 256
    data = ArraySpec(500_000, 64).create_rows(config, k)

    def score_assignment(centers: np.ndarray, labels: np.ndarray) -> Metrics:
        return {"inertia": np.square(data - centers[labels]).sum(dtype=float)}

    kmeans_class = import_estimator("sklearn" if library_name == "faiss" else library_name, "cluster.KMeans")
    model = kmeans_class(k, init=data[:k], n_init=1, max_iter=1).fit(data[:5000])
    centers = model.cluster_centers_
    if library_name != "faiss":
        return Workload(partial(model.predict, data), partial(score_assignment, centers))
    import faiss

    return Workload(lambda: faiss.knn(data, centers, 1)[1][:, 0], partial(score_assignment, centers))


@register_scenario("kmeans/cosine", "200,000 x 128, k=100", [NEARKIN, "sklearn", "faiss", "faiss-subsampled"])
def create_cosine_workload(library_name: str, config: RunConfig) -> Workload:
    k = 100
    data = ArraySpec(200_000, 128).create_rows(config, k)

    def score_directions(centers: np.ndarray) -> Metrics:
        # Between unit vectors, the cosine distance is half the squared Euclidean distance.
        return {"inertia": score_centers(normalize_rows(data), normalize_rows(centers))["inertia"] / 2}

    if library_name == NEARKIN:
        model = nearkin.KMeans(k, metric="cosine", random_state=0)
        return Workload(lambda: model.fit(data).cluster_centers_, score_directions)
    if library_name == "sklearn":
        model = import_estimator(library_name, "cluster.KMeans")(k, random_state=0)
        return Workload(lambda: model.fit(normalize_rows(data)).cluster_centers_, score_directions)
    import faiss

    max_rows_per_cluster = len(data) if library_name == "faiss" else FAISS_DEFAULT_ROWS_PER_CLUSTER

    def fit_centers() -> np.ndarray:
        unit_rows = normalize_rows(data)
        model = faiss.Kmeans(data.shape[1], k, spherical=True, max_points_per_centroid=max_rows_per_cluster)
        model.train(unit_rows)
        model.assign(unit_rows)
        return model.centroids

    return Workload(fit_centers, score_directions)


@register_scenario("kmeans/sparse", "100,000 tf-idf rows, k=40", [NEARKIN, "sklearn"])
def create_sparse_workload(library_name: str, config: RunConfig) -> Workload:
    data = make_documents(config.scale_count(100_000), 30_000, config.seed)
    kmeans_class = import_estimator(library_name, "cluster.KMeans")
    return Workload(lambda: kmeans_class(40, random_state=0).fit(data).inertia_, lambda inertia: {"inertia": inertia})


@register_scenario("kmeans/stream", "partial_fit on 500,000 x 32, k=64", [NEARKIN, "sklearn-minibatch"])
def create_stream_workload(library_name: str, config: RunConfig) -> Workload:
    k = 64
    batch_size = 2048
    data = ArraySpec(500_000, 32).create_rows(config, k)
    class_name = "cluster.KMeans" if library_name == NEARKIN else "cluster.MiniBatchKMeans"
    kmeans_class = import_estimator(library_name, class_name)

    def fit_batches() -> np.ndarray:
        model = kmeans_class(k, random_state=0)
        for start_index in range(0, len(data), batch_size):
            model.partial_fit(data[start_index : start_index + batch_size])
        return model.cluster_centers_

    return Workload(fit_batches, partial(score_centers, data))


@register_scenario("kmeans/choose-k", "5,000 x 2 in a grid of 20 clusters", [NEARKIN, "sklearn-silhouette"])
def create_choose_k_workload(library_name: str, config: RunConfig) -> Workload:
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    rng = np.random.default_rng(config.seed)
    row_count = config.scale_count(5000)
    centers = np.mgrid[:4, :5].reshape(2, -1).T * 7
    data = centers[rng.integers(len(centers), size=row_count)] + rng.normal(size=(row_count, 2))

    def select_k() -> int:
        if library_name == NEARKIN:
            return nearkin.KMeans("auto", random_state=0).fit(data).n_clusters_
        return max(range(2, 31), key=lambda k: silhouette_score(data, KMeans(k, random_state=0).fit_predict(data)))

    return Workload(select_k, lambda k: {"k": k})


@register_scenario(
    "shapes/100k", "two moons of 100,000 rows", [NEARKIN, "sklearn-spectral", "sklearn-hdbscan", "genie"]
)
def create_shapes_workload(library_name: str, config: RunConfig) -> Workload:
    from sklearn.cluster import HDBSCAN, SpectralClustering
    from sklearn.datasets import make_moons

    row_count = config.scale_count(100_000, minimum=2000)
    data, expected_labels = make_moons(row_count, noise=0.08, random_state=config.seed)
    if library_name == NEARKIN:
        model = nearkin.ShapeClustering(2, random_state=0)
    elif library_name == "sklearn-spectral":
        model = SpectralClustering(2, affinity="nearest_neighbors", n_jobs=-1)
    elif library_name == "sklearn-hdbscan":
        model = HDBSCAN(min_cluster_size=500, min_samples=10, n_jobs=-1, copy=True)
    else:
        from genieclust import Genie

        model = Genie(2)
    return Workload(partial(model.fit_predict, data), partial(score_labels, expected_labels))


def cluster_with_kmodes(table: Any, numeric_names: list[str], k: int, seed: int) -> np.ndarray:
    """Run k-prototypes on standardized numbers and categories, or k-modes if `numeric_names` is empty."""
    from kmodes.kmodes import KModes
    from kmodes.kprototypes import KPrototypes

    categories = table.drop(columns=numeric_names).astype(str).fillna("missing")
    if not numeric_names:
        return KModes(k, random_state=seed).fit_predict(categories)
    numbers = table[numeric_names]
    mixed_table = categories.join(((numbers - numbers.mean()) / numbers.std()).fillna(0))
    return KPrototypes(k, random_state=seed).fit_predict(mixed_table, categorical=list(range(categories.shape[1])))


def create_table_workload(table_name: str, label_column: str, library_name: str, config: RunConfig) -> Workload:
    import pandas as pd

    table = pd.read_csv(PUBLIC_DATA_DIRECTORY / "tables" / f"{table_name}.csv")
    expected_labels = table.pop(label_column)
    k = expected_labels.nunique()
    compute_metrics = partial(score_labels, expected_labels)
    if library_name == NEARKIN:
        return Workload(lambda: nearkin.cluster(table, k, seed=config.seed).labels, compute_metrics)
    # The soybean table codes its categories as digits.
    numeric_names = [] if table_name == "soybean" else list(table.select_dtypes("number"))
    return Workload(partial(cluster_with_kmodes, table, numeric_names, k, config.seed), compute_metrics)


for table_name, label_column in [("soybean", "Class"), ("penguins", "species")]:
    register = register_scenario(
        f"tables/{table_name}",
        "clustering a table with categorical columns",
        [NEARKIN, "kmodes"],
        public_data_path=f"tables/{table_name}.csv",
    )
    register(partial(create_table_workload, table_name, label_column))
