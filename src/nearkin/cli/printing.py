"""Printing the result of a command, as text or as JSON."""

import json
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TextIO

import polars as pl

from nearkin.cli.arguments import STANDARD_STREAM, CommandArguments
from nearkin.files.source import Notice
from nearkin.files.standard_output import translate_closed_pipe
from nearkin.files.write import stringify_unsupported_columns
from nearkin.models.base import Model
from nearkin.models.cluster_model import ClusterModel
from nearkin.models.presentation.clusters import build_trace_sections
from nearkin.models.summaries import TraceEpoch
from nearkin.persistence.conversion import convert_to_builtins
from nearkin.sections import Section, escape_control_characters, format_count, format_sections, format_value
from nearkin.table.dtypes import convert_to_text

_MAX_PRINTED_ROWS = 50
_MAX_PRINTED_COLUMNS = 40  # of the input, and as many again of results
_MAX_PRINTED_NEIGHBORS = 30
_MAX_TITLE_COLUMNS = 6  # whose values identify an explained row
_MAX_PRINTED_FLAGS = 10
_MAX_PRINTED_NEIGHBOR_COLUMNS = 16
_MAX_JSON_ROWS = 10_000

_MIN_TERMINAL_WIDTH = 60
_FALLBACK_TERMINAL_SIZE = (120, 24)
_REDIRECTED_WIDTH = 1000  # so that output to a file or a pipe is hardly ever wrapped


@dataclass(frozen=True)
class PredictionPreview:
    """The predicted rows that a command prints."""

    predictions: pl.DataFrame  # the input columns, then the result columns
    input_column_count: int
    explanations: pl.DataFrame | None = None
    file_indices: pl.Series | None = None  # of the predicted rows; None if they are the file's first rows
    is_partial: bool = False  # only the first chunk of a large file
    flag_counts: Counter[str] = field(default_factory=Counter)  # by reason, among all predicted rows


@dataclass
class CommandResult:
    model: Model[Any, Any]
    is_newly_fitted: bool
    preview: PredictionPreview | None = None
    trace_epochs: list[TraceEpoch] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def print_result(result: CommandResult, arguments: CommandArguments) -> None:
    if arguments.prints_json:
        _print_text(json.dumps(_build_json_document(result), default=str), sys.stdout)
        return
    stream = sys.stderr if arguments.output_path == STANDARD_STREAM else sys.stdout
    width = _REDIRECTED_WIDTH
    if stream.isatty():
        width = max(_MIN_TERMINAL_WIDTH, shutil.get_terminal_size(_FALLBACK_TERMINAL_SIZE).columns)
    _print_text(format_sections(_build_sections(result, arguments), width), stream)


def print_notice(path: str, notice: Notice) -> None:
    """Tell the user, on standard error, what reading the file `path` left out or guessed."""
    excerpt = f" It reads: {notice.excerpt}" if notice.excerpt else ""
    name = "Standard input" if path == STANDARD_STREAM else path
    _print_text(escape_control_characters(f"{name}: {notice.message}{excerpt}"), sys.stderr)


def _print_text(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    with translate_closed_pipe():
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _build_json_document(result: CommandResult) -> dict[str, Any]:
    document = convert_to_builtins(result.model.summary_record)
    if result.trace_epochs:
        document["trace"] = [convert_to_builtins(epoch) for epoch in result.trace_epochs]
    preview = result.preview
    if preview is not None and preview.flag_counts:
        document["flagged_rows"] = preview.flag_counts.total()
        document["flags"] = dict(preview.flag_counts.most_common())
    if preview is None or preview.is_partial:
        return document
    explanations = preview.explanations
    if explanations is not None and preview.file_indices is not None:
        explanations = explanations.with_columns(row=preview.file_indices.gather(explanations["row"]))
    for key, frame in (("predictions", preview.predictions), ("explanations", explanations)):
        if frame is not None and frame.height <= _MAX_JSON_ROWS:
            document[key] = json.loads(_stringify_binary_columns(frame).write_json())
    return document


def _stringify_binary_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert to text the columns that have bytes at any depth, which polars cannot write as JSON."""
    return pl.DataFrame([convert_to_text(column) if "Binary" in repr(column.dtype) else column for column in frame])


def _build_sections(result: CommandResult, arguments: CommandArguments) -> list[Section]:
    model = result.model
    preview = result.preview
    sections = []
    if result.trace_epochs:
        sections += build_trace_sections(model.summary_record, result.trace_epochs)
    if result.is_newly_fitted:
        sections += model.presenter.build_text_sections(model.state, model.summary_record)
    if preview is not None and preview.explanations is not None and isinstance(model, ClusterModel):
        sections.append(_build_assignment_section(preview.explanations))
    elif preview is not None and preview.explanations is not None:
        sections += _build_explanation_sections(preview, preview.explanations, model.summary_record.column_names)
    elif preview is not None and arguments.output_path is None:
        sections.append(_build_prediction_section(preview, model.presenter.results_title))
    if preview is not None and preview.flag_counts:
        reasons = ", ".join(
            f"{reason} ({count:,})" for reason, count in preview.flag_counts.most_common(_MAX_PRINTED_FLAGS)
        )
        sections.append(Section("", [f"{format_count(preview.flag_counts.total(), 'row')} flagged: {reasons}."]))
    written_paths = [path for path in arguments.get_output_paths().values() if path != STANDARD_STREAM]
    if closing_lines := [*result.remarks, *(f"Wrote {path}." for path in written_paths)]:
        sections.append(Section("", closing_lines))
    return sections


def _build_prediction_section(preview: PredictionPreview, title: str) -> Section:
    predictions = preview.predictions
    columns = predictions.get_columns()
    input_columns = columns[: preview.input_column_count][:_MAX_PRINTED_COLUMNS]
    result_columns = columns[preview.input_column_count :][:_MAX_PRINTED_COLUMNS]
    printed = stringify_unsupported_columns(pl.DataFrame(input_columns + result_columns).head(_MAX_PRINTED_ROWS))
    notes = []
    if printed.shape != predictions.shape:
        total_rows = format_count(predictions.height, "row")
        if preview.is_partial:
            total_rows = f"over {total_rows}"
        notes.append(
            f"The first {printed.height} of {total_rows}, and {printed.width} of {predictions.width:,} columns. "
            "Write all with -o FILE."
        )
    return Section(title, notes, [printed.columns, *printed.rows()])


def _build_assignment_section(explanations: pl.DataFrame) -> Section:
    """Return a sentence for each of the first explained rows of a clustering, starting with the outliers."""
    printed = explanations.sort(pl.col("cluster") >= 0, maintain_order=True).head(_MAX_PRINTED_ROWS)
    lines = [
        f"Row {row} is {'an outlier' if label < 0 else f'in cluster {label}'}: {reason}."
        for row, label, reason in printed.select("row", "cluster", "reason").rows()
    ]
    if printed.height < explanations.height:
        lines.append(f"These are {printed.height} of {explanations.height:,} rows.")
    return Section("Reasons", lines)


def _build_explanation_sections(
    preview: PredictionPreview, explanations: pl.DataFrame, used_names: list[str]
) -> list[Section]:
    """Return a section for each of the first predicted rows, with a table of its neighbors."""
    title_names = [name for name in used_names[:_MAX_TITLE_COLUMNS] if name in preview.predictions]
    printed = explanations.filter(pl.col("row") < _MAX_PRINTED_ROWS)
    sections = []
    for (row_index,), neighbors in printed.group_by("row", maintain_order=True):
        file_index = row_index if preview.file_indices is None else preview.file_indices[row_index]
        values = ", ".join(f"{name} = {format_value(preview.predictions[name][row_index])}" for name in title_names)
        title = f"Row {file_index} ({values}): {format_value(neighbors['predicted'][0])}"
        notes = []
        results = preview.predictions.get_columns()[preview.input_column_count + 1 :][:_MAX_PRINTED_COLUMNS]
        if details := [
            f"{item.name} = {format_value(item[row_index])}" for item in results if item[row_index] is not None
        ]:
            notes.append(", ".join(details))
        if neighbors.height > _MAX_PRINTED_NEIGHBORS:
            notes.append(f"{neighbors.height - _MAX_PRINTED_NEIGHBORS:,} farther neighbors are not shown.")
        table = neighbors.drop("row", "predicted").head(_MAX_PRINTED_NEIGHBORS)
        table = stringify_unsupported_columns(pl.DataFrame(table.get_columns()[:_MAX_PRINTED_NEIGHBOR_COLUMNS]))
        sections.append(Section(title, notes, [table.columns, *table.rows()]))
    explained_count = explanations["row"][-1] + 1
    if explained_count > _MAX_PRINTED_ROWS:
        sections.append(Section("", [f"The first {_MAX_PRINTED_ROWS} of {explained_count:,} rows are explained."]))
    return sections
