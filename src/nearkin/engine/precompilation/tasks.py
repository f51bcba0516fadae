"""Tiny jobs that together call every kernel of the default settings, with each signature that data can lead to."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.data.packing import MAX_NARROW_COLUMNS, pack_array
from nearkin.engine.data.quantization import ValueRanges, list_precisions
from nearkin.engine.data.validation import validate_array
from nearkin.engine.kmeans.datasets.assigners.direct import DirectAssigner
from nearkin.engine.kmeans.datasets.assigners.tile import TileAssigner
from nearkin.engine.kmeans.datasets.dense import DenseDataset
from nearkin.engine.kmeans.datasets.derived import BatchLoader
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.driver import fit_kmeans
from nearkin.engine.kmeans.geometry import GEOMETRIES
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.engine.kmeans.params import KMeansParams
from nearkin.engine.kmeans.seeding import SEEDING_PRECISIONS, draw_candidates
from nearkin.engine.predict.classification import Classifier
from nearkin.engine.predict.imputation import compile_imputation_kernels
from nearkin.engine.predict.regression import Regressor
from nearkin.engine.runtime.compile_budget import require_method
from nearkin.engine.search.index import ExactIndex
from nearkin.engine.search.metrics import fit_metric
from nearkin.engine.search.searchers.scan import describe_screen
from nearkin.engine.search.searchers.tree import describe_tree
from nearkin.engine.search.warmup import compile_single_query_kernels
from nearkin.kernels.jit.processor import TILE_HEIGHT
from nearkin.kernels.metrics.base import Metric

_ROW_COUNT = 256  # more than the smallest table that any method is used for
_COLUMN_COUNT = 2  # haversine accepts no other width
_SMALL_FIT_ROW_COUNT = 20


class Task(NamedTuple):
    """A call of `_FUNCTIONS[name]`. All fields are strings, so that a task can be a command-line argument."""

    name: str
    metric: str = "euclidean"
    dtype: str = "float64"
    precision: str = ""

    def compile_kernels(self) -> None:
        data = _create_data(self.dtype)
        _FUNCTIONS[self.name](self, fit_metric(self.metric, None, None, data), data)


def _create_data(dtype: str, row_count: int = _ROW_COUNT, column_count: int = _COLUMN_COUNT) -> Array:
    """Return positive values that are valid latitudes in radians, or zeros and ones for an integer `dtype`."""
    values = np.random.default_rng(0).uniform(0.1, 1.5, (row_count, column_count))
    return as_kernel_array(values.astype(dtype))


def _compile_index(task: Task, metric: Metric, data: Array) -> None:
    compile_single_query_kernels(metric, data[:1].repeat(_ROW_COUNT, axis=0), "brute")
    ExactIndex(data[:2], task.metric).search_knn(None, 1)


def _compile_scan(task: Task, metric: Metric, data: Array) -> None:
    require_method(*describe_screen(metric, data, task.precision))


def _compile_wide_packing(task: Task, metric: Metric, data: Array) -> None:
    if metric.has_identity_embedding():  # other metrics pack rows of any width alike
        wide_data = _create_data(task.dtype, 1, MAX_NARROW_COLUMNS + 1)
        pack_array(metric, ValueRanges(metric, wide_data).create_quantizer(task.precision), wide_data)


def _compile_tree(task: Task, metric: Metric, data: Array) -> None:
    require_method(*describe_tree(metric, data))


def _compile_votes(task: Task, metric: Metric, data: Array) -> None:
    Classifier.compile_vote_kernels()
    Regressor.compile_vote_kernels()


def _compile_sparse_search(task: Task, metric: Metric, data: Array) -> None:
    from scipy.sparse import csr_array  # SciPy is slow to import

    index = ExactIndex(csr_array(data), task.metric)
    index.prepare_single_queries()
    index.search_knn(data, 1)


def _compile_tile_assignment(task: Task, metric: Metric, data: Array, use_bounds: bool = False) -> None:
    assigner = TileAssigner(GEOMETRIES[task.metric], data, use_bounds=use_bounds, precision=task.precision)
    assigner.predict_labels(_create_data("float64", 1))


def _compile_bounded_assignment(task: Task, metric: Metric, data: Array) -> None:
    _compile_tile_assignment(task, metric, data, use_bounds=True)


def _compile_lloyd_step(task: Task, metric: Metric, data: Array) -> None:
    geometry = GEOMETRIES[task.metric]
    centers = _create_data("float64", 2)
    if geometry.has_identity_embedding:
        DirectAssigner(geometry, data).predict_labels(centers)
    dataset = DenseDataset(data, None, geometry)
    dataset.assign_rows(centers)
    dataset.compute_losses()
    BatchLoader(dataset).load_batch(np.arange(2), None)


def _compile_center_distances(task: Task, metric: Metric, data: Array) -> None:
    """Compile the vectorized kernel, for data that is not tiny, and the scalar one."""
    geometry = GEOMETRIES[task.metric]
    points = _create_data("float64", 2 * _ROW_COUNT)
    compute_center_distances(geometry, points, points[:TILE_HEIGHT])
    compute_center_distances(geometry, points[:1], points[:1])


def _compile_seeding(task: Task, metric: Metric, data: Array) -> None:
    weights = np.ones(len(data))
    uniform_draws = np.zeros((1, TILE_HEIGHT))
    draw_candidates(GEOMETRIES[task.metric], data, weights, uniform_draws, (task.precision,), is_greedy=True)


def _compile_small_fits(task: Task, metric: Metric, data: Array) -> None:
    """Compile the local search, the scores for choosing k, the exact 1-D solver, and imputation."""
    points = _create_data("float64", _SMALL_FIT_ROW_COUNT)
    rng = np.random.default_rng(0)
    for columns in (points, points[:, :1]):
        dataset = create_dataset(validate_array(columns), None, GEOMETRIES[task.metric])
        fit_kmeans(dataset, (2, 3), KMeansParams(metric=task.metric), rng)
    compile_imputation_kernels()


def _compile_sparse_fit(task: Task, metric: Metric, data: Array) -> None:
    from scipy.sparse import csr_array  # SciPy is slow to import

    geometry = GEOMETRIES[task.metric]
    centers = data[:2].copy()
    dataset = create_dataset(validate_array(csr_array(data)), None, geometry)
    dataset.assign_rows(centers)
    compute_center_distances(geometry, dataset.data, centers)


def _compile_graph_cut(task: Task, metric: Metric, data: Array) -> None:
    from nearkin.engine.shapes.fit import fit_shapes  # SciPy is slow to import

    fit_shapes(data[:_SMALL_FIT_ROW_COUNT], 2, np.random.default_rng(0))


_FUNCTIONS: dict[str, Callable[[Task, Any, Array], None]] = {
    "index": _compile_index,
    "scan": _compile_scan,
    "wide_packing": _compile_wide_packing,
    "tree": _compile_tree,
    "votes": _compile_votes,
    "sparse_search": _compile_sparse_search,
    "tile_assignment": _compile_tile_assignment,
    "bounded_assignment": _compile_bounded_assignment,
    "lloyd_step": _compile_lloyd_step,
    "center_distances": _compile_center_distances,
    "seeding": _compile_seeding,
    "small_fits": _compile_small_fits,
    "sparse_fit": _compile_sparse_fit,
    "graph_cut": _compile_graph_cut,
}


def list_all_tasks(metric_names: Iterable[str], dtypes: Iterable[str]) -> list[Task]:
    """Return the tasks for search and, under its two metrics, for k-means."""
    dtypes = dict.fromkeys(["float64", *dtypes])  # centers, samples and tables are always float64
    tasks = [Task("votes"), Task("graph_cut")]
    for name in dict.fromkeys(["euclidean", *metric_names]):  # k-means uses Euclidean distances under any metric
        metric = fit_metric(name, None, None, _create_data("float64"))
        precisions = list_precisions(metric, _COLUMN_COUNT)
        for dtype in dtypes:
            for precision in precisions:
                tasks += [Task(step, name, dtype, precision) for step in ("scan", "wide_packing")]
            if metric.supports_tree:
                tasks.append(Task("tree", name, dtype))
            tasks.append(Task("index", name, dtype))
            if name in GEOMETRIES:
                tasks += _list_kmeans_tasks(name, dtype, precisions)
        if metric.supports_sparse:
            tasks.append(Task("sparse_search", name))
        if name in GEOMETRIES:
            tasks += [Task(step, name) for step in ("center_distances", "small_fits", "sparse_fit")]
    return tasks


def _list_kmeans_tasks(metric_name: str, dtype: str, precisions: list[str]) -> list[Task]:
    steps = ("tile_assignment", "bounded_assignment")
    tasks = [Task(step, metric_name, dtype, precision) for precision in precisions for step in steps]
    tasks += [Task("seeding", metric_name, dtype, precision) for precision in SEEDING_PRECISIONS]
    return [*tasks, Task("lloyd_step", metric_name, dtype)]


def list_late_clustering_tasks(row_count: int) -> list[Task]:
    """Return what clustering a table needs after choosing k, so that another core can compile it meanwhile."""
    if row_count < _ROW_COUNT:  # so few rows are measured without these kernels
        return []
    return [Task("lloyd_step"), Task("tile_assignment", precision="int16"), Task("center_distances")]
