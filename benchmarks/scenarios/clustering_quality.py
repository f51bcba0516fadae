"""The quality of clusterings on public data. The seeds are fixed, so `--seed` has no effect."""

import csv
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import NEARKIN, Metrics, RunConfig, Workload, register_scenario
from inputs import PUBLIC_DATA_DIRECTORY

import nearkin

OPTIMUM_TOLERANCE = 5e-5  # relative; some published values have five digits
ROUND_CLUSTER_SETS = ("hepta", "r15", "a1", "s1", "s3", "a3", "unbalance", "birch1")
OUTLIER_SETS = ("s1", "a1", "r15", "hepta")
OUTLIER_FRACTION = 0.05
NOISE_EXTENT = 5  # noise is uniform within this many column ranges of the mean
MAX_SHAPE_ROWS = 20_000  # excludes birch1, a grid of 100 round clusters

register_quality_scenario = partial(register_scenario, max_calls=1)


class Instance(NamedTuple):
    """A published k-means problem."""

    data: np.ndarray
    k: int
    best_inertia: float
    is_proven_optimal: bool


def load_instances() -> list[Instance]:
    """Load the instances of optima/best_known.csv, except the large `skin`, which would dominate the time."""
    directory = PUBLIC_DATA_DIRECTORY / "optima"
    with (directory / "best_known.csv").open(newline="") as file:
        records = [record for record in csv.DictReader(file) if record["dataset"] != "skin"]
    return [
        Instance(
            data=np.load(directory / f"{record['dataset']}.npz")["X"].astype(np.float64),
            k=int(record["k"]),
            best_inertia=min(float(record[key]) for key in ("sse", "lower_sse") if record[key]),
            is_proven_optimal=record["status"] == "optimal",
        )
        for record in records
    ]


def load_labeled_set(name: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the rows, the reference labels (-1 for noise) and the cluster count."""
    with np.load(PUBLIC_DATA_DIRECTORY / "clusters" / f"{name}.npz") as arrays:
        labels = arrays["y"].astype(int)
        return arrays["X"].astype(np.float64), labels, int(labels.max()) + 1


@register_quality_scenario(
    "quality/optima",
    "inertia relative to the best known, on published instances",
    [NEARKIN, "nearkin-genetic", "nearkin-anneal", "bkmeans"],
    public_data_path="optima",
)
def create_optima_workload(library_name: str, config: RunConfig) -> Workload:
    from scipy.spatial.distance import cdist

    instances = config.scale_sequence(load_instances())
    if library_name == "bkmeans":
        from bkmeans import BKMeans

        create_model: Any = BKMeans
    elif library_name == NEARKIN:
        create_model = nearkin.KMeans
    else:
        create_model = partial(nearkin.KMeans, search=library_name.removeprefix("nearkin-"))

    def fit_centers(instance: Instance) -> np.ndarray:
        return create_model(n_clusters=instance.k, random_state=1).fit(instance.data).cluster_centers_

    def compute_metrics(solutions: list[np.ndarray]) -> Metrics:
        inertias = [
            cdist(instance.data, centers, "sqeuclidean").min(axis=1).sum()
            for instance, centers in zip(instances, solutions, strict=True)
        ]
        excess = np.array(inertias) / [instance.best_inertia for instance in instances] - 1
        proven_excess = excess[[instance.is_proven_optimal for instance in instances]]
        return {
            "instances": len(instances),
            "proven optima found": f"{(proven_excess < OPTIMUM_TOLERANCE).sum()} of {len(proven_excess)}",
            "mean": f"{excess.mean():+.3%}",
            "worst": f"{excess.max():+.3%}",
        }

    fit_centers(instances[0])  # compiles outside the timed call
    return Workload(lambda: [fit_centers(instance) for instance in instances], compute_metrics)


@register_quality_scenario(
    "quality/choose-k", 'n_clusters="auto" on round clusters and on no clusters', [NEARKIN], public_data_path="clusters"
)
def create_choose_k_workload(library_name: str, config: RunConfig) -> Workload:
    rng = np.random.default_rng(0)
    problems = {"one Gaussian": (rng.normal(size=(2000, 5)), 1), "uniform": (rng.random((2000, 2)), 1)}
    for name in config.scale_sequence(ROUND_CLUSTER_SETS):
        data, _, cluster_count = load_labeled_set(name)
        problems[name] = (data, cluster_count)

    def select_cluster_counts() -> Metrics:
        errors: Metrics = {}
        for name, (data, expected_k) in problems.items():
            actual_k = nearkin.KMeans("auto", random_state=0).fit(data).n_clusters_
            if actual_k != expected_k:
                errors[name] = f"k={actual_k}, expected {expected_k}"
        return {"correct": f"{len(problems) - len(errors)} of {len(problems)}"} | errors

    return Workload(select_cluster_counts, dict)


@register_quality_scenario(
    "quality/outliers", 'outliers=0.05 and "auto", with 5% uniform noise', [NEARKIN], public_data_path="clusters"
)
def create_outliers_workload(library_name: str, config: RunConfig) -> Workload:
    from sklearn.metrics import adjusted_rand_score

    def detect_outliers() -> Metrics:
        rng = np.random.default_rng(0)
        recalls = []
        score_losses = []
        for name in config.scale_sequence(OUTLIER_SETS):
            data, expected_labels, k = load_labeled_set(name)
            noise_count = int(len(data) * OUTLIER_FRACTION / (1 - OUTLIER_FRACTION))
            offsets = rng.uniform(-NOISE_EXTENT, NOISE_EXTENT, (noise_count, data.shape[1]))
            noisy_data = np.vstack([data, data.mean(axis=0) + np.ptp(data, axis=0) * offsets])
            clean_score = adjusted_rand_score(expected_labels, nearkin.KMeans(k, random_state=0).fit_predict(data))
            for outliers in (OUTLIER_FRACTION, "auto"):
                labels = nearkin.KMeans(k, outliers=outliers, random_state=0).fit_predict(noisy_data)
                data_labels, noise_labels = np.split(labels, [len(data)])
                recalls.append(np.mean(noise_labels == -1))
                score_losses.append(clean_score - adjusted_rand_score(expected_labels, data_labels))
        return {
            "lowest recall of noise": f"{min(recalls):.1%}",
            "largest loss of adjusted Rand index": f"{max(score_losses):.3f}",
        }

    return Workload(detect_outliers, dict)


@register_quality_scenario(
    "quality/shapes",
    "adjusted Rand index of ShapeClustering, without noise rows",
    [NEARKIN],
    public_data_path="clusters",
)
def create_shapes_workload(library_name: str, config: RunConfig) -> Workload:
    from sklearn.metrics import adjusted_rand_score

    paths = config.scale_sequence(sorted((PUBLIC_DATA_DIRECTORY / "clusters").glob("*.npz")))

    def cluster_shapes() -> Metrics:
        scores = {}
        for path in paths:
            data, expected_labels, k = load_labeled_set(path.stem)
            if len(data) <= MAX_SHAPE_ROWS:
                labels = nearkin.ShapeClustering(k, random_state=0).fit_predict(data)
                is_clustered = expected_labels >= 0
                scores[path.stem] = adjusted_rand_score(expected_labels[is_clustered], labels[is_clustered])
        worst_name = min(scores, key=scores.__getitem__)
        return {
            "data sets": len(scores),
            "mean": f"{np.mean(list(scores.values())):.3f}",
            "lowest": f"{scores[worst_name]:.3f} ({worst_name})",
        }

    return Workload(cluster_shapes, dict)
