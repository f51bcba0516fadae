"""The parsed arguments of each command, as typed records. A field has the name of its click parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

STANDARD_STREAM = "-"  # as a path, standard input or output

Candidates = int | str | Sequence[int]  # a number, "auto", or numbers to choose among


class InputOptions(TypedDict, total=False):
    """How to read an input file. What is absent or None is inferred."""

    sep: str | None
    encoding: str | None
    header_row: int | None
    extra_header_rows: int | None
    footer_rows: int | None
    sheet: str | None
    decimal: str | None
    dates: str | None


@dataclass(frozen=True, kw_only=True)
class CommandArguments:
    """What every command that reads a table takes."""

    input_path: str
    output_path: str | None
    plot_path: str | None
    report_path: str | None
    prints_json: bool
    field_separator: str | None
    decimal_mark: str | None
    date_order: str | None
    trailing_minus: str | None
    text_encoding: str | None
    header_row_number: int | None
    extra_header_row_count: int | None
    footer_row_count: int | None
    sheet_name: str | None
    n_jobs: int | None

    def get_input_options(self) -> InputOptions:
        return InputOptions(
            sep=self.field_separator,
            encoding=self.text_encoding,
            header_row=self.header_row_number,
            extra_header_rows=self.extra_header_row_count,
            footer_rows=self.footer_row_count,
            sheet=self.sheet_name,
            decimal=self.decimal_mark,
            dates=self.date_order,
        )

    def list_table_paths(self) -> list[str]:
        """Return the paths of the tables that the command reads."""
        return [self.input_path]

    def list_input_paths(self) -> list[str]:
        """Return the paths of all files that the command reads."""
        return self.list_table_paths()

    def get_save_path(self) -> str | None:
        return None

    def get_output_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `predict` that add result columns."""
        return {}

    def get_output_paths(self) -> dict[str, str]:
        """Return the paths that the command writes, by the name of their option."""
        paths = {
            "output": self.output_path,
            "save": self.get_save_path(),
            "plot": self.plot_path,
            "report": self.report_path,
        }
        return {option_name: path for option_name, path in paths.items() if path is not None}


@dataclass(frozen=True, kw_only=True)
class FitArguments(CommandArguments):
    """What every command that fits a model takes."""

    used_names: tuple[str, ...]
    ignored_names: tuple[str, ...]
    categorical_names: tuple[str, ...]
    ordinal_levels: tuple[tuple[str, list[str]], ...]
    missing_markers: tuple[str, ...]
    plain_names: tuple[str, ...]
    scale: str
    metric: str
    save_path: str | None

    def get_save_path(self) -> str | None:
        return self.save_path


@dataclass(frozen=True, kw_only=True)
class ClusterArguments(FitArguments):
    k: Candidates
    search: str
    outliers: float | str | None
    finds_shapes: bool
    scheduler_address: str | None
    weight_name: str | None
    described_names: tuple[str, ...]
    prints_explanations: bool
    prints_trace: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class QueryArguments(FitArguments):
    """What a command takes that can apply its model to a second table."""

    query_path: str | None

    def list_table_paths(self) -> list[str]:
        return [self.input_path] if self.query_path is None else [self.input_path, self.query_path]


@dataclass(frozen=True, kw_only=True)
class NeighborsArguments(QueryArguments):
    k: int | None


@dataclass(frozen=True, kw_only=True)
class SupervisedArguments(QueryArguments):
    target: str
    k: Candidates
    weights: str
    group_name: str | None
    prints_explanations: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class ClassifyArguments(SupervisedArguments):
    ties: str
    adds_probabilities: bool
    class_weight: str | dict[str, float] | None
    threshold: float | dict[str, float] | None

    def get_output_options(self) -> dict[str, Any]:
        return {"probabilities": self.adds_probabilities}


@dataclass(frozen=True, kw_only=True)
class RegressArguments(SupervisedArguments):
    interval_coverage: float | None

    def get_output_options(self) -> dict[str, Any]:
        return {"interval": self.interval_coverage}


@dataclass(frozen=True, kw_only=True)
class PredictArguments(CommandArguments):
    model_path: str
    prints_explanations: bool
    adds_probabilities: bool
    interval_coverage: float | None

    def get_output_options(self) -> dict[str, Any]:
        options = {"probabilities": self.adds_probabilities, "interval": self.interval_coverage}
        return {name: value for name, value in options.items() if value}

    def list_input_paths(self) -> list[str]:
        return [self.model_path, self.input_path]
