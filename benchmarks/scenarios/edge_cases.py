"""Every estimator method on shapes, dtypes and distributions that nothing was tuned to: `edge/JOB/INPUT`."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from baselines import import_estimator
from harness import NEARKIN, RunConfig, Workload, register_scenario
from inputs import make_blobs

type TimedCall = Callable[[], Any]

SMALL_SHAPES = ((20, 5), (1000, 1), (1000, 17), (300, 3000), (4000, 100), (20_000, 5), (20_000, 100))
LARGE_SHAPES = ((5000, 3000), (200_000, 1), (200_000, 17), (2_000_000, 17), (10_000_000, 5))
CONVERSIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "uint8": lambda data: (data * 20 + 128).clip(0, 255).astype(np.uint8),
    "float16": lambda data: data.astype(np.float16),
    "fortran": np.asfortranarray,
    "sorted": lambda data: data[np.argsort(data[:, 0])],
    "duplicated": lambda data: data[np.arange(len(data)) % 50],
    "heavy-tailed": lambda data: data / np.roll(data, 1, axis=0),  # a ratio of normals has a Cauchy distribution
    "constant": np.zeros_like,
}

# Above this size only `LARGE_INPUT_JOBS` run. The others would repeat a smaller case, or take scikit-learn minutes.
MAX_SMALL_INPUT_SIZE = 4_000_000
LARGE_INPUT_JOBS = ("first-query", "classify", "fit-k8", "lloyd", "predict-k8", "transform-k8", "score")
MAX_QUERIES = 300
REPEAT_SECONDS = 0.05  # short, since there are hundreds of scenarios


class InputSpec(NamedTuple):
    name: str
    row_count: int
    column_count: int
    make_rows: Callable[[int, int, int], np.ndarray] = make_blobs  # takes the shape and a seed
    convert_rows: Callable[[np.ndarray], np.ndarray] = np.asarray


def make_normal_rows(row_count: int, column_count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed + 1).normal(size=(row_count, column_count))


def iter_input_specs() -> Iterator[InputSpec]:
    for row_count, column_count in SMALL_SHAPES + LARGE_SHAPES:
        yield InputSpec(f"{row_count}x{column_count}", row_count, column_count)
    for name, convert_rows in CONVERSIONS.items():
        yield InputSpec(name, 30_000, 17, make_normal_rows, convert_rows)
    for name in ("float16", "fortran"):
        yield InputSpec(f"large-{name}", 600_000, 17, make_blobs, CONVERSIONS[name])


class JobFactory:
    """One library and one input. Each `prepare_*` method does a job's untimed setup and returns the call to time."""

    def __init__(self, library_name: str, data: np.ndarray) -> None:
        self._library_name = library_name
        self._index_class = import_estimator(library_name, "neighbors.NearestNeighbors")
        self._kmeans_class = import_estimator(library_name, "cluster.KMeans")
        self._data = data
        self._queries = data[:: 1 + len(data) // MAX_QUERIES]
        self._targets = np.arange(len(data)) % 3

    def _fit_index(self, **options: Any) -> Any:
        return self._index_class(**options).fit(self._data)

    def _fit_kmeans(self, k: int, max_rows: int | None) -> Any:
        return self._kmeans_class(min(k, len(self._data) // 2), random_state=0).fit(self._data[:max_rows])

    def prepare_one_query(self) -> TimedCall:
        run_query = partial(self._fit_index().kneighbors, self._queries[:1])
        for _ in range(3):  # nearkin quantizes its rows at the third query
            run_query()
        return run_query

    def prepare_first_query(self) -> TimedCall:
        return lambda: self._fit_index().kneighbors(self._queries[:1])

    def prepare_many_queries(self) -> TimedCall:
        return lambda: self._index_class(n_jobs=-1).fit(self._data[:200]).kneighbors(self._data[:1_000_000])

    def prepare_cosine_graph(self) -> TimedCall:
        return lambda: self._fit_index(metric="cosine").kneighbors_graph(self._queries[:50])

    def prepare_self_query(self) -> TimedCall:
        return lambda: self._index_class(n_jobs=-1).fit(self._data[:3000]).kneighbors()

    def prepare_radius_query(self) -> TimedCall:
        index = self._fit_index()
        tenth_distances = index.kneighbors(self._queries[:9], 10)[0][:, -1]
        radius = np.median(tenth_distances) + 1e-6  # positive for constant rows too
        return partial(index.radius_neighbors, self._queries, radius)

    def prepare_classification(self) -> TimedCall:
        classifier_class = import_estimator(self._library_name, "neighbors.KNeighborsClassifier")
        return lambda: classifier_class().fit(self._data, self._targets).predict_proba(self._queries)

    def prepare_regression(self) -> TimedCall:
        regressor = import_estimator(self._library_name, "neighbors.KNeighborsRegressor")(weights="distance")
        return partial(regressor.fit(self._data, self._targets).predict, self._queries)

    def prepare_default_fit(self, k: int, max_rows: int | None = None) -> TimedCall:
        return partial(self._fit_kmeans, k, max_rows)

    def prepare_lloyd(self) -> TimedCall:
        options = {"search": "none"} if self._library_name == NEARKIN else {}
        model = self._kmeans_class(8, init="random", n_init=1, max_iter=10, random_state=0, **options)
        return partial(model.fit, self._data)

    def prepare_partial_fit(self) -> TimedCall:
        kmeans_class = self._kmeans_class
        if self._library_name != NEARKIN:
            kmeans_class = import_estimator("sklearn", "cluster.MiniBatchKMeans")
        model = kmeans_class(8, random_state=0).partial_fit(self._data[:5000])
        return partial(model.partial_fit, self._data[-5000:])

    def prepare_kmeans_method(self, method_name: str, k: int, max_rows: int | None = None) -> TimedCall:
        model = self._fit_kmeans(k, max_rows=30_000)
        return partial(getattr(model, method_name), self._data[:max_rows])


JOBS: dict[str, Callable[[JobFactory], TimedCall]] = {
    "one-query": JobFactory.prepare_one_query,
    "first-query": JobFactory.prepare_first_query,
    "many-queries": JobFactory.prepare_many_queries,
    "cosine-graph": JobFactory.prepare_cosine_graph,
    "self-query": JobFactory.prepare_self_query,
    "radius": JobFactory.prepare_radius_query,
    "classify": JobFactory.prepare_classification,
    "regress": JobFactory.prepare_regression,
    "fit-k8": lambda factory: factory.prepare_default_fit(k=8),
    "fit-k50": lambda factory: factory.prepare_default_fit(k=50, max_rows=200_000),
    "lloyd": JobFactory.prepare_lloyd,
    "partial-fit": JobFactory.prepare_partial_fit,
    "predict-k8": lambda factory: factory.prepare_kmeans_method("predict", k=8),
    "predict-k50": lambda factory: factory.prepare_kmeans_method("predict", k=50),
    "predict-one": lambda factory: factory.prepare_kmeans_method("predict", k=50, max_rows=1),
    "transform-k8": lambda factory: factory.prepare_kmeans_method("transform", k=8),
    "transform-k50": lambda factory: factory.prepare_kmeans_method("transform", k=50, max_rows=200_000),
    "score": lambda factory: factory.prepare_kmeans_method("score", k=8),
}


def is_included(job_name: str, spec: InputSpec) -> bool:
    if spec.row_count * spec.column_count <= MAX_SMALL_INPUT_SIZE:
        return True
    return job_name in LARGE_INPUT_JOBS or (job_name, spec.name) == ("many-queries", "10000000x5")


def create_edge_workload(job_name: str, spec: InputSpec, library_name: str, config: RunConfig) -> Workload:
    warnings.simplefilter("ignore")  # such as "fewer distinct rows than clusters"
    data = spec.convert_rows(spec.make_rows(config.scale_count(spec.row_count), spec.column_count, config.seed))
    return Workload(JOBS[job_name](JobFactory(library_name, data)))


for spec in iter_input_specs():
    for job_name in JOBS:
        if is_included(job_name, spec):
            register = register_scenario(
                f"edge/{job_name}/{spec.name}",
                f"{spec.row_count:,} x {spec.column_count}",
                [NEARKIN, "sklearn", "sklearnex"],
                repeat_seconds=REPEAT_SECONDS,
            )
            register(partial(create_edge_workload, job_name, spec))
