"""Predicting a numeric column of a table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from nearkin._typing import Array
from nearkin.engine.predict.scores import compute_rmse_interval
from nearkin.models.presentation.supervised import RegressPresenter
from nearkin.models.serializers import RegressSerializer
from nearkin.models.state.supervised import RegressState
from nearkin.models.summaries import RegressionScores, RegressSummary, list_column_notes
from nearkin.models.supervised import SupervisedModel
from nearkin.models.supervised_fit import SupervisedParams, fit_supervised, read_supervised_table
from nearkin.models.threads import limit_tuning_threads
from nearkin.table.column_options import ColumnOptions
from nearkin.table.names import find_column
from nearkin.table.options import EncoderOptions
from nearkin.table.type_inference import infer_kind


class RegressModel(SupervisedModel[RegressState, RegressSummary]):
    """A k-nearest-neighbor regressor of a table, as `nearkin.regress` returns it.

    Attributes
    ----------
    summary : dict
        The results of the fit, such as `k`, `rmse`, `mae`, `r2` and `column_weights`.
    n_jobs : int or None
        The number of threads that the model's methods use.
    """

    serializer = RegressSerializer()
    presenter = RegressPresenter()


def regress(
    table: Any,
    target: Any,
    k: int | str | Iterable[int] = "auto",
    *,
    weights: str = "auto",
    group: Any = None,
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
) -> RegressModel:
    """Fit a k-nearest-neighbor regressor of one numeric column of a table.

    Parameters
    ----------
    table : pandas, polars or Arrow table
        The rows. Those whose target is missing are not learned from.
    target : str or int
        The column to predict: its name, its position counted from 1, or "last".
    k : int, iterable of int or "auto", default="auto"
        The number of neighbors, or candidates to choose among by leave-one-out. "auto" tries from 1 to 60.
    weights : {"auto", "uniform", "distance"}, default="auto"
        The weights of the neighbors. "auto" is uniform if `k` is a number, else a learned function of distance.
    group : str or int, optional
        A column that identifies the subject of repeated rows. Tuning and evaluation predict each row from other
        subjects only.
    seed : int, default=0
        The seed of the cross-validation and the tuning.
    use : sequence of str, optional
        The only columns that the distance uses. By default, all but identifiers, constants and free text.
    ignore : sequence of str, default=()
        Columns to leave out of the distance.
    categorical : sequence of str, default=()
        Columns to treat as categories, even if they hold numbers.
    scale : {"auto", "standard", "range", "robust", "none"}, default="auto"
        "auto" chooses each column's encoding from its values, and notes the choice in the summary. The others divide
        numbers and dates by their standard deviation, their range, their interquartile range, or nothing.
    metric : str, default="euclidean"
        A metric of `NearestNeighbors`, or "gower". "haversine" takes latitude and longitude in degrees.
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
    model : RegressModel
        The fitted model, with its cross-validated errors in `summary`.

    Examples
    --------
    >>> import nearkin, polars as pl
    >>> houses = pl.DataFrame({"area": [50, 56, 90, 97, 140], "price": [100, 110, 200, 220, 310]})
    >>> model = nearkin.regress(houses, target="price", k=2)
    >>> model.predict(pl.DataFrame({"area": [52, 95]}))["predicted"].to_list()
    [105.0, 210.0]
    """
    encoder_options = EncoderOptions(
        use, ignore, categorical, scale, metric, decimal, dates, trailing_minus, missing, ordinal, plain
    )
    return fit_regress_model(table, SupervisedParams(target, k, weights, seed, group), encoder_options, n_jobs=n_jobs)


def fit_regress_model(
    table: Any, params: SupervisedParams, encoder_options: EncoderOptions, *, n_jobs: int | None
) -> RegressModel:
    """Implement `regress`."""
    with limit_tuning_threads(n_jobs):
        options = ColumnOptions(table, encoder_options)
        frame = options.frame
        name = find_column(params.target, frame.columns)
        if infer_kind(frame[name], True) not in ("number", "empty"):
            raise ValueError(f"The target {name!r} does not hold numbers. Use classify to predict a category.")
        target_column, targets = options.read_column(name, "number")
        fit = fit_supervised(
            read_supervised_table(options, params), targets, None, params, list_column_notes([target_column])
        )
        state = RegressState(**fit.state_fields, held_out=np.array([fit.held_out.outputs[:, 0], fit.held_out.spreads]))
        summary = RegressSummary(**asdict(fit.summary))
        if summary.evaluation_count:
            y_true, y_pred, _ = state.predict_evaluation_rows()
            summary = replace(
                summary,
                **asdict(_compute_scores(y_true, y_pred)),
                rmse_interval=compute_rmse_interval(y_pred - y_true, fit.held_out_groups),
                baseline=_compute_scores(y_true, state.estimator.targets.mean()),
            )
    return RegressModel(state, summary, table, encoder_options, n_jobs)


def _compute_scores(y_true: Array, y_pred: Array | float) -> RegressionScores:
    residuals = y_pred - y_true
    mean_squared_error = float(np.square(residuals).mean())
    return RegressionScores(
        rmse=mean_squared_error**0.5,
        mae=float(abs(residuals).mean()),
        r2=float(1 - mean_squared_error / y_true.var()) if np.ptp(y_true) else None,
    )
