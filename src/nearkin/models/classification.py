"""Predicting a categorical column of a table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from nearkin.engine.predict.classification import INCONCLUSIVE, TIE_POLICIES
from nearkin.engine.predict.confusion import MAX_CONFUSION_CLASSES, compute_confusion_matrix
from nearkin.engine.predict.scores import compute_accuracy_interval, compute_auc, compute_log_loss
from nearkin.engine.runtime.limits import check_choice
from nearkin.models.class_labels import find_classes
from nearkin.models.decisions import create_decision_rule
from nearkin.models.presentation.supervised import ClassifyPresenter
from nearkin.models.serializers import ClassifySerializer
from nearkin.models.state.supervised import ClassifyState
from nearkin.models.summaries import ClassificationScores, ClassifySummary
from nearkin.models.supervised import SupervisedModel
from nearkin.models.supervised_fit import SupervisedFit, SupervisedParams, fit_supervised, read_supervised_table
from nearkin.models.threads import limit_tuning_threads
from nearkin.table.column_options import ColumnOptions
from nearkin.table.names import clear_name, find_column
from nearkin.table.options import EncoderOptions

_MAX_FRACTIONAL_CLASSES = 20  # this many distinct values are always accepted as classes; empirical
_FRACTIONAL_NUMBER_PATTERN = r"^\s*-?\d*[.,]\d*[1-9]"


class DecisionParams(NamedTuple):
    """The parameters of `classify` that turn probabilities into a class."""

    ties: Any
    class_weight: Any
    threshold: Any


class ClassifyModel(SupervisedModel[ClassifyState, ClassifySummary]):
    """A k-nearest-neighbor classifier of a table, as `nearkin.classify` returns it.

    Attributes
    ----------
    summary : dict
        The results of the fit, such as `k`, `classes`, `accuracy`, `auc`, `confusion` and `column_weights`.
    n_jobs : int or None
        The number of threads that the model's methods use.
    """

    serializer = ClassifySerializer()
    presenter = ClassifyPresenter()


def classify(
    table: Any,
    target: Any,
    k: int | str | Iterable[int] = "auto",
    *,
    weights: str = "auto",
    ties: str = "nearest",
    class_weight: str | Mapping[Any, float] | None = None,
    threshold: float | Mapping[Any, float] | None = None,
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
) -> ClassifyModel:
    """Fit a k-nearest-neighbor classifier of one column of a table.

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
    ties : {"nearest", "inconclusive"}, default="nearest"
        A tied vote goes to the class with the nearest member, or is predicted as "inconclusive". With
        "inconclusive", all predictions are strings.
    class_weight : "balanced" or dict, optional
        A factor of each class's probability in the decision. "balanced" is inverse to the class's frequency. The
        reported probabilities do not change.
    threshold : float or dict, optional
        For two classes, the probability from which to predict the positive one: 1, true or yes, and otherwise the
        rarer one. A dict such as `{"churned": 0.2}` names the class.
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
    model : ClassifyModel
        The fitted model, with its cross-validated accuracy in `summary`.

    Examples
    --------
    >>> import nearkin, polars as pl
    >>> pets = pl.DataFrame({"weight": [3.5, 4.1, 4.4, 21.0, 25.5, 30.2], "species": ["cat"] * 3 + ["dog"] * 3})
    >>> model = nearkin.classify(pets, target="species", k=3)
    >>> model.predict(pl.DataFrame({"weight": [5.0, 27.0]}))["predicted"].to_list()
    ['cat', 'dog']
    """
    encoder_options = EncoderOptions(
        use, ignore, categorical, scale, metric, decimal, dates, trailing_minus, missing, ordinal, plain
    )
    params = SupervisedParams(target, k, weights, seed, group)
    return fit_classify_model(
        table, params, DecisionParams(ties, class_weight, threshold), encoder_options, n_jobs=n_jobs
    )


def fit_classify_model(
    table: Any,
    params: SupervisedParams,
    decision: DecisionParams,
    encoder_options: EncoderOptions,
    *,
    n_jobs: int | None,
) -> ClassifyModel:
    """Implement `classify`."""
    with limit_tuning_threads(n_jobs):
        check_choice("ties", decision.ties, TIE_POLICIES)
        options = ColumnOptions(table, encoder_options)
        series = options.frame[find_column(params.target, options.frame.columns)]
        if series.dtype.is_nested():
            raise ValueError(f"The target {series.name!r} holds nested values, not classes.")
        source = read_supervised_table(options, params)
        merges_spellings = series.name not in options.plain_names
        levels, class_indices, notes = find_classes(series, source.encoder, source.column_values, merges_spellings)
        _reject_continuous_target(series, len(levels.texts), sum(levels.counts))
        rule = create_decision_rule(levels, decision.class_weight, decision.threshold)
        fit = fit_supervised(source, class_indices, len(levels.texts), params, notes)
        state = ClassifyState(
            **fit.state_fields,
            class_values=levels.cast_labels(series),
            tie_rule=decision.ties,
            class_factors=rule.class_factors,
        )
        summary = ClassifySummary(
            **asdict(fit.summary),
            tie_rule=decision.ties,
            class_names=levels.texts,
            class_weights=rule.class_factors if rule.threshold is None else None,
            threshold=rule.threshold,
            positive_class=rule.positive_class,
        )
        if summary.evaluation_count:
            summary = _add_scores(summary, state, fit)
    return ClassifyModel(state, summary, table, encoder_options, n_jobs)


def _reject_continuous_target(series: pl.Series, distinct_count: int, value_count: int) -> None:
    """Raise ValueError if most values of `series` are distinct, and some are fractional numbers."""
    is_mostly_distinct = distinct_count > max(_MAX_FRACTIONAL_CLASSES, value_count / 2)
    if is_mostly_distinct and clear_name(series).cast(pl.String).str.contains(_FRACTIONAL_NUMBER_PATTERN).any():
        raise ValueError(
            f"The target {series.name!r} has {distinct_count:,} different numbers, not classes. "
            "Use regress to predict a number."
        )


def _add_scores(summary: ClassifySummary, state: ClassifyState, fit: SupervisedFit) -> ClassifySummary:
    """Return `summary` with the scores of the evaluation rows."""
    class_count = len(state.class_values)
    y_true = state.estimator.targets[state.evaluation_indices]
    probabilities, winners, is_tied = state.decide_classes(fit.held_out)
    y_pred = np.where(is_tied & (state.tie_rule == INCONCLUSIVE), class_count, winners)
    class_sizes = np.bincount(y_true, minlength=class_count)
    correct_counts = np.bincount(y_true[y_pred == y_true], minlength=class_count)
    is_present = class_sizes > 0
    # The baseline predicts class 0, the most frequent: its recall is 1 for that class and 0 for the others.
    baseline = ClassificationScores(
        accuracy=float(class_sizes[0] / len(y_true)),
        balanced_accuracy=float(1 / np.count_nonzero(is_present)) if is_present[0] else 0.0,
    )
    confusion_matrix = None
    if class_count <= MAX_CONFUSION_CLASSES:
        confusion_matrix = compute_confusion_matrix(y_true, y_pred, class_count)
    return replace(
        summary,
        accuracy=float(correct_counts.sum() / len(y_true)),
        balanced_accuracy=float((correct_counts[is_present] / class_sizes[is_present]).mean()),
        accuracy_interval=compute_accuracy_interval(y_pred == y_true, fit.held_out_groups),
        auc=compute_auc(probabilities, y_true),
        log_loss=compute_log_loss(probabilities, y_true),
        baseline=baseline,
        confusion_matrix=confusion_matrix,
    )
