"""What each command does: read its tables, fit or load a model, predict, and write the outputs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearkin.cli.arguments import (
    STANDARD_STREAM,
    ClassifyArguments,
    ClusterArguments,
    CommandArguments,
    FitArguments,
    NeighborsArguments,
    PredictArguments,
    QueryArguments,
    RegressArguments,
    SupervisedArguments,
)
from nearkin.cli.inputs import InputTable
from nearkin.cli.options import split_list
from nearkin.cli.path_checks import check_paths
from nearkin.cli.printing import CommandResult, PredictionPreview, print_result
from nearkin.cli.progress import show_progress
from nearkin.engine.precompilation.workers import compile_in_background
from nearkin.engine.runtime.progress import report_progress
from nearkin.files.write import write_table
from nearkin.models.base import Model
from nearkin.models.classification import DecisionParams, fit_classify_model
from nearkin.models.cluster_model import trace_epochs
from nearkin.models.clustering import ClusterParams, fit_cluster_model
from nearkin.models.loading import load
from nearkin.models.neighbors import NeighborsModel, fit_neighbors_model
from nearkin.models.regression import fit_regress_model
from nearkin.models.supervised import SupervisedModel
from nearkin.models.supervised_fit import SupervisedParams
from nearkin.table.options import EncoderOptions, FileEncoderOptions
from nearkin.table.polars_pool import require_polars_pool, skip_forkserver_configuration
lazy from nearkin.engine.precompilation.tasks import list_late_clustering_tasks
lazy from nearkin.models.out_of_core import cluster_out_of_core


def run_job(arguments: CommandArguments) -> None:
    """Run the command that `arguments` belongs to, and print its result."""
    check_paths(arguments)
    skip_forkserver_configuration()
    require_polars_pool()
    with show_progress():
        result = _compute_result(arguments)
    print_result(result, arguments)


@singledispatch
def _compute_result(arguments: CommandArguments) -> CommandResult:
    """Run a command, and write its output files. Each command registers its implementation."""
    raise NotImplementedError(type(arguments))


@_compute_result.register
def _run_cluster(arguments: ClusterArguments) -> CommandResult:
    table = InputTable(arguments.input_path, arguments.get_input_options())
    params = ClusterParams(
        arguments.k,
        arguments.search,
        arguments.outliers,
        arguments.finds_shapes,
        arguments.seed,
        arguments.weight_name,
        table.split_column_names(arguments.described_names),
    )
    encoder_options = _build_encoder_options(arguments, table)
    with ExitStack() as stack:
        if arguments.metric == "euclidean":  # the kernels that a first run needs are known for this metric
            row_count = table.first_source.frame.height
            stack.enter_context(compile_in_background(lambda: list_late_clustering_tasks(row_count)))
        with table.add_error_location():
            if (table.is_large and arguments.weight_name is None) or arguments.scheduler_address is not None:
                model = cluster_out_of_core(
                    table.iter_chunks,
                    params,
                    encoder_options,
                    scheduler_address=arguments.scheduler_address,
                    n_jobs=arguments.n_jobs,
                )
            else:
                model = fit_cluster_model(table.frame, params, encoder_options, n_jobs=arguments.n_jobs)
        result = _create_fit_result(model, table)
        if arguments.prints_trace:
            result.trace_epochs = trace_epochs(model, model.fitted_table, table.conventions)
        if arguments.prints_explanations:
            result.preview = _predict_queries(model, table, arguments, explains=True)
        elif arguments.output_path is not None:
            _predict_queries(model, table, arguments, explains=False)
        _write_model_outputs(model, model.fitted_table, arguments)
    return result


@_compute_result.register
def _run_neighbors(arguments: NeighborsArguments) -> CommandResult:
    table, queries = _open_tables(arguments)
    with table.add_error_location():
        encoder_options = _build_encoder_options(arguments, table)
        model = fit_neighbors_model(table.frame, arguments.k, encoder_options, n_jobs=arguments.n_jobs)
    result = _create_fit_result(model, table)
    if queries is not None:
        result.preview = _predict_queries(model, queries, arguments, explains=False)
    else:
        neighbor_rows = model.query()
        result.preview = PredictionPreview(neighbor_rows, table.first_source.frame.width)
        _write_frame(neighbor_rows, table, arguments.output_path)
    _write_model_outputs(model, model.fitted_table, arguments)
    return result


@_compute_result.register
def _run_classify(arguments: ClassifyArguments) -> CommandResult:
    table, queries = _open_tables(arguments)
    params = SupervisedParams(arguments.target, arguments.k, arguments.weights, arguments.seed, arguments.group_name)
    with table.add_error_location():
        encoder_options = _build_encoder_options(arguments, table)
        decision = DecisionParams(arguments.ties, arguments.class_weight, arguments.threshold)
        model = fit_classify_model(table.frame, params, decision, encoder_options, n_jobs=arguments.n_jobs)
    return _apply_supervised_model(model, table, queries, arguments)


@_compute_result.register
def _run_regress(arguments: RegressArguments) -> CommandResult:
    table, queries = _open_tables(arguments)
    params = SupervisedParams(arguments.target, arguments.k, arguments.weights, arguments.seed, arguments.group_name)
    with table.add_error_location():
        encoder_options = _build_encoder_options(arguments, table)
        model = fit_regress_model(table.frame, params, encoder_options, n_jobs=arguments.n_jobs)
    return _apply_supervised_model(model, table, queries, arguments)


@_compute_result.register
def _run_predict(arguments: PredictArguments) -> CommandResult:
    model = load(arguments.model_path)
    if arguments.prints_explanations and isinstance(model, NeighborsModel):
        raise ValueError("--explain needs a model that clusters, classifies or regresses.")
    if arguments.get_output_options() and not isinstance(model, SupervisedModel):
        raise ValueError("--probabilities needs a model that classifies, and --interval one that regresses.")
    queries = InputTable(arguments.input_path, arguments.get_input_options())
    model.n_jobs = arguments.n_jobs
    model.expects_more_queries = False
    model.conventions = queries.conventions
    for column in model.state.encoder.used_columns:
        column.trailing_minus = arguments.trailing_minus or column.trailing_minus
    preview = _predict_queries(model, queries, arguments, arguments.prints_explanations)
    _write_model_outputs(model, queries.first_source.frame, arguments)
    return CommandResult(model, is_newly_fitted=False, preview=preview)


def _open_tables(arguments: QueryArguments) -> tuple[InputTable, InputTable | None]:
    """Open the table to fit and the table of queries, if any. Options that select rows describe only the former."""
    options = arguments.get_input_options()
    table = InputTable(arguments.input_path, options)
    if arguments.query_path is None:
        return table, None
    query_options = options | {"sheet": None}
    # A count of 0 loses no row, so it applies to both.
    query_options["extra_header_rows"] = 0 if arguments.extra_header_row_count == 0 else None
    query_options["footer_rows"] = 0 if arguments.footer_row_count == 0 else None
    return table, InputTable(arguments.query_path, query_options)


def _build_encoder_options(arguments: FitArguments, table: InputTable) -> EncoderOptions:
    return FileEncoderOptions(
        use=table.split_column_names(arguments.used_names) if arguments.used_names else None,
        ignore=table.split_column_names(arguments.ignored_names),
        categorical=table.split_column_names(arguments.categorical_names),
        scale=arguments.scale,
        metric=arguments.metric,
        trailing_minus=arguments.trailing_minus,
        missing=_parse_missing_markers(arguments.missing_markers),
        ordinal=dict(arguments.ordinal_levels),
        plain=table.split_column_names(arguments.plain_names),
        declared_kinds=table.first_source.declared_kinds,
        **table.conventions,
    )


def _parse_missing_markers(option_values: tuple[str, ...]) -> dict[str | None, list[str]]:
    """Return the markers of `--missing` by column name, with None for those of all columns."""
    markers: dict[str | None, list[str]] = {}
    for value in option_values:
        name, _, items = value.rpartition("=")
        markers.setdefault(name.strip() or None, []).extend(split_list(items))
    return markers


def _create_fit_result(model: Model[Any, Any], table: InputTable) -> CommandResult:
    """Prepare `model`, which was just fitted on `table`, for this command's queries and printing."""
    model.add_input_notes(table.list_notes())
    model.expects_more_queries = False
    return CommandResult(model, is_newly_fitted=True)


def _apply_supervised_model(
    model: SupervisedModel[Any, Any], table: InputTable, queries: InputTable | None, arguments: SupervisedArguments
) -> CommandResult:
    """Predict the queries; else the rows without a target; else, for -o, every row by leave-one-out."""
    result = _create_fit_result(model, table)
    if queries is not None:
        result.preview = _predict_queries(model, queries, arguments, arguments.prints_explanations)
    elif model.summary_record.unlabeled_count:
        result.preview = _predict_unlabeled_rows(model, table, arguments)
    elif arguments.prints_explanations:
        raise ValueError("There is nothing to explain: every row has a target. Name the rows to predict (--predict).")
    elif arguments.output_path is not None:
        result.remarks.append("Every row has a target, so each was predicted from all the others.")
        predictions = model.predict_leave_one_out(table.frame, **arguments.get_output_options())
        _write_frame(predictions, table, arguments.output_path)
    elif any(arguments.get_output_options().values()):
        raise ValueError(
            "There is nothing to predict: every row has a target. Name the rows (--predict) or a file (-o)."
        )
    _write_model_outputs(model, model.fitted_table, arguments)
    return result


def _predict_unlabeled_rows(
    model: SupervisedModel[Any, Any], table: InputTable, arguments: SupervisedArguments
) -> PredictionPreview:
    """Predict the rows of `table` that have no target. The output has all rows, with null results for the others."""
    is_unlabeled = np.ones(table.frame.height, bool)
    is_unlabeled[model.state.table_indices] = False
    unlabeled_rows = table.frame.filter(is_unlabeled)
    predictions = model.predict(unlabeled_rows, **table.conventions, **arguments.get_output_options())
    explanations = model.explain(unlabeled_rows, **table.conventions) if arguments.prints_explanations else None
    prediction_indices = np.where(is_unlabeled, is_unlabeled.cumsum() - 1, np.nan)
    gather_indices = pl.Series(prediction_indices, nan_to_null=True).cast(pl.Int64)
    result_columns = [series.gather(gather_indices) for series in predictions.get_columns()[unlabeled_rows.width :]]
    _write_frame(table.frame.hstack(result_columns), table, arguments.output_path)
    file_indices = pl.Series(np.flatnonzero(is_unlabeled))
    flag_counts = _count_flags(model, predictions)
    return PredictionPreview(predictions, unlabeled_rows.width, explanations, file_indices, flag_counts=flag_counts)


def _count_flags(model: Any, predictions: pl.DataFrame) -> Counter[str]:
    """Count the reasons in the last column of `predictions`, if `model` flags rows."""
    if not isinstance(model, SupervisedModel) or model.state.far_distance is None:
        return Counter()
    return Counter(predictions.to_series(-1).drop_nulls())


def _predict_queries(
    model: Any, queries: InputTable, arguments: CommandArguments, explains: bool
) -> PredictionPreview | None:
    """Write the predictions for all of `queries` to the output path, if any. Return those of the first chunk."""
    output_path = arguments.output_path
    preview = None

    def iter_predictions() -> Iterator[pl.DataFrame]:
        nonlocal preview
        start_index = 0
        for chunk in queries.iter_chunks():
            with queries.add_error_location(start_index):
                predictions = model.predict(chunk, **queries.conventions, **arguments.get_output_options())
                if preview is None:
                    explanations = model.explain(chunk, **queries.conventions) if explains else None
                    preview = PredictionPreview(predictions, chunk.width, explanations, is_partial=queries.is_large)
            preview.flag_counts.update(_count_flags(model, predictions))
            start_index += chunk.height
            yield predictions

    if output_path is None:
        next(iter_predictions(), None)
    else:
        write_table(iter_predictions(), output_path, queries.infer_text_style())
    return preview


def _write_frame(frame: pl.DataFrame, table: InputTable, output_path: str | None) -> None:
    """Write `frame` to `output_path`, if any, in the style of `table`."""
    if output_path is not None:
        write_table(iter([frame]), output_path, table.infer_text_style())


def _write_model_outputs(model: Model[Any, Any], drawn_table: Any, arguments: CommandArguments) -> None:
    """Write what --save, --plot and --report ask for."""
    if (save_path := arguments.get_save_path()) is not None:
        model.save(save_path)
    if arguments.plot_path is not None:
        model.plot(arguments.plot_path, table=drawn_table)
    if arguments.report_path is not None:
        report_progress("drawing", 0)
        name = "the input" if arguments.input_path == STANDARD_STREAM else Path(arguments.input_path).name
        model.report(arguments.report_path, name=name, table=drawn_table)
