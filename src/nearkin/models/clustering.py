"""Finding the clusters of a table."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.driver import fit_kmeans
from nearkin.engine.kmeans.geometry import GEOMETRIES
from nearkin.engine.kmeans.params import DEFAULT_PARAMS, KMeansParams
from nearkin.models.cluster_model import ClusterModel
from nearkin.models.cluster_profiles import compute_cluster_profiles, read_profile_inputs
from nearkin.models.state.clusters import (
    ClusterState,
    create_point_dataset,
    encode_points,
    get_kmeans_metric_name,
    has_missing_numbers,
)
from nearkin.models.summaries import ClusterCountScore, ClusterSummary, summarize_table
from nearkin.models.threads import limit_function_threads
from nearkin.table.column_options import ColumnOptions
from nearkin.table.encoder import Encoder
from nearkin.table.options import EncoderOptions
lazy from nearkin.engine.shapes.fit import fit_shapes

_SHAPES_STOP_REASON = "the neighbour graph was cut"  # a saved value, so its spelling is fixed


class ClusterParams(NamedTuple):
    """The parameters of `cluster` other than those of the encoding."""

    k: Any
    search: str
    outliers: float | str | None
    finds_shapes: bool
    seed: int
    row_weights: Any = None
    describe: Sequence[Any] = ()

    def build_kmeans_params(self, table_metric: str) -> KMeansParams:
        return KMeansParams(search=self.search, outliers=self.outliers, metric=get_kmeans_metric_name(table_metric))


def cluster(
    table: Any,
    k: int | str | Iterable[int] = "auto",
    *,
    search: str = DEFAULT_PARAMS.search,
    outliers: float | str | None = DEFAULT_PARAMS.outliers,
    shapes: bool = False,
    row_weights: Any = None,
    describe: Sequence[Any] = (),
    seed: int = 0,
    use: Sequence[Any] | None = None,
    ignore: Sequence[Any] = (),
    categorical: Sequence[Any] = (),
    scale: str = "auto",
    metric: str = "euclidean",
    decimal: str | None = None,
    dates: str | None = None,
    trailing_minus: str | None = None,
    missing: Sequence[Any] | Mapping[Any, Any] = (),
    ordinal: Mapping[Any, Sequence[Any]] | None = None,
    plain: Sequence[Any] = (),
    n_jobs: int | None = None,
) -> ClusterModel:
    """Group the rows of a table by k-means.

    Parameters
    ----------
    table : pandas, polars or Arrow table
        The rows. Columns may hold numbers, dates, categories and missing values.
    k : int, iterable of int or "auto", default="auto"
        The number of clusters, or candidates to choose among.
    search : {"auto", "none", "genetic", "anneal"}, default="auto"
        The optimizer, as for `KMeans`. "none" is k-means++ and Lloyd's algorithm alone.
    outliers : float or "auto", optional
        The fraction of rows, up to 0.5, to leave out of the clusters and label -1. By default, none.
    shapes : bool, default=False
        Find non-convex clusters, as `ShapeClustering` does. It needs an integer `k`, and no `search` or `outliers`.
    row_weights : str or int, optional
        A column that says how much each row counts in the centers and the profiles, such as a survey weight.
    describe : sequence of str, default=()
        Columns to leave out of the distance, and to profile for each cluster.
    seed : int, default=0
        The seed of the random choices.
    use : sequence of str, optional
        The only columns that the distance uses. By default, all but identifiers, constants and free text.
    ignore : sequence of str, default=()
        Columns to leave out of the distance.
    categorical : sequence of str, default=()
        Columns to treat as categories, even if they hold numbers.
    scale : {"auto", "standard", "range", "robust", "none"}, default="auto"
        "auto" chooses each column's encoding from its values, and notes the choice in the summary. The others divide
        numbers and dates by their standard deviation, their range, their interquartile range, or nothing.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance. "haversine" takes latitude and longitude in degrees.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are stored as text. By default, it is inferred.
    dates : {"dmy", "mdy"}, optional
        The order of day and month in dates that are stored as text. By default, it is inferred.
    trailing_minus : {"negative", "bound"}, optional
        Whether text such as "2,500-" is a negative number, or stands for "2,500 or less". By default, it is inferred.
    missing : sequence or dict, default=()
        Further values that mean missing, such as -1 or "unknown": in all columns, or as a dict by column.
    ordinal : dict, optional
        For each ordered category, its levels from lowest to highest.
    plain : sequence of str, default=()
        Columns to encode as `scale="standard"` would, without the choices of "auto".
    n_jobs : int, optional
        The number of threads, for the fit and for the model's methods. By default, all available.

    Returns
    -------
    model : ClusterModel
        The fitted model, with the rows' `labels` and a `summary`.

    Examples
    --------
    >>> import nearkin, polars as pl
    >>> table = pl.DataFrame({"age": [21, 23, 22, 61, 64], "plan": ["basic", "basic", "basic", "plus", "plus"]})
    >>> model = nearkin.cluster(table, k=2)
    >>> model.labels.tolist()
    [0, 0, 0, 1, 1]
    >>> model.summary["centers"]
    [[22.0, 'basic'], [62.5, 'plus']]
    """
    encoder_options = EncoderOptions(
        use, ignore, categorical, scale, metric, decimal, dates, trailing_minus, missing, ordinal, plain
    )
    params = ClusterParams(k, search, outliers, shapes, seed, row_weights, describe)
    return fit_cluster_model(table, params, encoder_options, n_jobs=n_jobs)


@limit_function_threads
def fit_cluster_model(
    table: Any, params: ClusterParams, encoder_options: EncoderOptions, *, n_jobs: int | None
) -> ClusterModel:
    """Implement `cluster`."""
    _check_params(params, encoder_options.metric)
    options = ColumnOptions(table, encoder_options)
    inputs = read_profile_inputs(options, params.row_weights, params.describe)
    encoder, values = Encoder.from_column_options(options, None, inputs.list_reserved_kinds(), is_clustering=True)
    rng = np.random.default_rng(params.seed)
    encode = partial(encode_points, encoder)
    points = encode(values) if params.finds_shapes else encoder.encode_compactly(values, encode)
    dataset = create_point_dataset(encoder, points, weights=inputs.weights)
    if params.finds_shapes:
        state = _fit_shape_state(encoder, dataset, params.k, rng)
        labels, inertia = assign_with_inertia(state, state.build_dataset(values))
        stop_reason = _SHAPES_STOP_REASON
        iteration_count = None
        scores_by_k = None
    else:
        result, scores_by_k = fit_kmeans(dataset, params.k, params.build_kmeans_params(encoder.metric), rng)
        state = ClusterState.from_kmeans_result(encoder, result)
        if has_missing_numbers(encoder, values):
            # The fit imputed from other rows, whereas `predict` imputes from the centers. Report what it will give.
            labels, inertia = assign_with_inertia(state, state.build_dataset(values), inputs.weights)
        else:
            labels, inertia = result.labels, result.inertia
        stop_reason = result.reason.value
        iteration_count = result.iterations
    summary = ClusterSummary(
        **asdict(summarize_table(encoder, values)),
        **compute_cluster_profiles(state, values, labels, inputs),
        seed=int(params.seed),
        search="shapes" if params.finds_shapes else params.search,
        inertia=inertia,
        stop_reason=stop_reason,
        iteration_count=iteration_count,
        k_scores=_list_k_scores(scores_by_k) if scores_by_k else None,
    )
    return ClusterModel(state, summary, table, encoder_options, n_jobs, labels)


def assign_with_inertia(
    state: ClusterState, dataset: KMeansDataset, weights: Array | None = None
) -> tuple[Array, float]:
    """Return the labels of the rows of `dataset`, and the sum of the losses of those that are not outliers."""
    labels, losses = state.assign_rows(dataset)
    return labels, float((losses if weights is None else losses * weights).sum(where=labels >= 0))


def _check_params(params: ClusterParams, metric: str) -> None:
    if metric not in (*GEOMETRIES, "haversine"):
        raise ValueError(f"Clusters have means only under the metrics euclidean, cosine and haversine, not {metric!r}.")
    params.build_kmeans_params(metric).validate_values()
    has_kmeans_options = params.outliers or params.search != DEFAULT_PARAMS.search
    if params.finds_shapes and (has_kmeans_options or isinstance(params.k, Iterable)):
        raise ValueError("Finding shapes needs k as one number (-k), and takes neither a search nor outliers.")
    if params.finds_shapes and params.row_weights is not None:
        raise ValueError("Finding shapes takes no row_weights (--row-weights).")


def _fit_shape_state(encoder: Encoder, dataset: KMeansDataset, k: int, rng: np.random.Generator) -> ClusterState:
    """Fit a shape model. The centers, which only describe the clusters, are their means."""
    points = dataset.geometry.normalize_centers(dataset.data)
    shape_model, labels = fit_shapes(points, k, rng)
    sums = np.column_stack([np.bincount(labels, feature) for feature in points.T])
    means = sums / np.bincount(labels)[:, None]
    return ClusterState(encoder, dataset.geometry.normalize_centers(means), shape_model=shape_model)


def _list_k_scores(scores_by_k: dict[int, dict[str, float]]) -> list[ClusterCountScore]:
    return [
        ClusterCountScore(
            k=k,
            elbow_score=_convert_finite(scores["score"]),
            inertia=_convert_finite(scores["error"]),
            silhouette=_convert_finite(scores["silhouette"]),
            calinski_harabasz=_convert_finite(scores["calinski_harabasz"]),
        )
        for k, scores in scores_by_k.items()
    ]


def _convert_finite(value: float) -> float | None:
    """Return None for NaN and infinity, which JSON lacks."""
    return float(value) if np.isfinite(value) else None
