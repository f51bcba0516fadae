"""The results of a fit as typed records, from which `model.summary`, the JSON, the text and the report are made.

The keys are public: `--json` prints them and model files store them. Each is therefore spelled out, so that renaming a
field cannot change it. A field that has its default is omitted. The constraints are checked when a model is loaded.
"""

from collections import defaultdict
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from nearkin.sections import format_column_list
from nearkin.table.columns import Column
from nearkin.table.encoder import ColumnValues, Encoder

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_PositiveCount = Annotated[int, Meta(ge=1, le=2**63 - 1)]
_Finite = Annotated[float, Meta(gt=-1e308, lt=1e308)]
_Interval = Annotated[list[_Finite], Meta(min_length=2, max_length=2)]  # at 95% confidence

Center = list[_Finite | str | None]  # a value for each used column, in the table's units


class _Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class TableSummary(_Record, frozen=True, kw_only=True):
    """What every model reports about the fitted table."""

    row_count: _PositiveCount = field(name="rows")
    column_names: list[str] = field(name="columns")  # those that the distance uses
    exclusion_reasons: dict[str, str] = field(name="left_out")  # by column name
    missing_counts: dict[str, _Count] = field(name="gaps")  # by column name, where not 0
    input_notes: list[str] = field(name="notes")


class NeighborsSummary(TableSummary, frozen=True, kw_only=True):
    k: _PositiveCount = field(name="k")


class ClusterCountScore(_Record, frozen=True, kw_only=True):
    """The scores of one candidate for the number of clusters. One that is undefined is None."""

    k: _PositiveCount = field(name="k")
    elbow_score: _Finite | None = field(name="score")
    inertia: _Finite | None = field(name="error")
    silhouette: _Finite | None = field(name="silhouette")
    calinski_harabasz: _Finite | None = field(name="calinski_harabasz")


class ClusterSummary(TableSummary, frozen=True, kw_only=True):
    seed: Annotated[int, Meta(ge=0)] = field(name="seed")
    search: str = field(name="search")  # the argument of that name, or "shapes"
    inertia: _Finite = field(name="inertia")
    stop_reason: str = field(name="stopped")
    iteration_count: _Count | None = field(name="iterations", default=None)
    k_scores: list[ClusterCountScore] | None = field(name="k_scores", default=None)
    k: _PositiveCount = field(name="k")
    cluster_sizes: list[_Count] = field(name="sizes")
    outlier_count: _Count = field(name="outliers")
    centers: list[Center] = field(name="centers")
    cluster_traits: list[list[str]] = field(name="traits")
    column_contrasts: list[list[_Finite]] = field(name="contrasts")  # with the whole table, in standard deviations
    # By column and level, the level's share of each cluster.
    level_shares: dict[str, dict[str, list[_Finite]]] = field(name="shares", default_factory=dict)
    # By column, its typical value in each cluster.
    described_values: dict[str, list[_Finite | str | None]] = field(name="described", default_factory=dict)
    described_traits: list[list[str]] | None = field(name="described_traits", default=None)
    weight_name: str | None = field(name="row_weights", default=None)
    weighted_sizes: list[_Finite] | None = field(name="weighted_sizes", default=None)

    def __post_init__(self) -> None:
        per_cluster_lists = (self.cluster_sizes, self.centers, self.cluster_traits, self.column_contrasts)
        if any(len(items) != self.k for items in per_cluster_lists):
            raise ValueError(f"sizes, centers, traits and contrasts must each have k = {self.k} items")
        optional_lists: list[Any] = [self.described_traits, self.weighted_sizes, *self.described_values.values()]
        optional_lists += [shares for levels in self.level_shares.values() for shares in levels.values()]
        if any(items is not None and len(items) != self.k for items in optional_lists):
            raise ValueError(f"each list of shares, described values and weighted sizes must have k = {self.k} items")
        row_lengths = {*map(len, self.centers), *map(len, self.column_contrasts)}
        if row_lengths != {len(self.column_names)}:
            raise ValueError(f"each row of centers and contrasts must have {len(self.column_names)} values")


class NeighborCountScore(_Record, frozen=True, kw_only=True):
    """The leave-one-out accuracy or R² of one candidate for the number of neighbors."""

    k: _PositiveCount = field(name="k")
    score: _Finite | None = field(name="score")


class AdjustmentSummary(_Record, frozen=True, kw_only=True):
    strength: _Finite = field(name="strength")
    shrinkage: _Finite = field(name="shrinkage")


class SupervisedSummary(TableSummary, frozen=True, kw_only=True):
    """`row_count` counts the rows that have a target."""

    target_name: str = field(name="target")
    unlabeled_count: _Count = field(name="rows_without_target")
    k: _PositiveCount = field(name="k")
    weighting_name: Literal["uniform", "distance", "learnt"] = field(name="weights")
    k_scores: list[NeighborCountScore] = field(name="k_scores")
    column_weights: Annotated[dict[str, _Finite], Meta(min_length=1)] = field(name="column_weights")
    evaluation_count: _Count = field(name="judged_rows")
    copy_count: _Count = field(name="duplicate_rows", default=0)  # the rows that tuning and evaluation skip
    group_name: str | None = field(name="group", default=None)
    adjustment: AdjustmentSummary | None = field(name="adjustment", default=None)


class ClassificationScores(_Record, frozen=True, kw_only=True):
    accuracy: _Finite = field(name="accuracy")
    balanced_accuracy: _Finite = field(name="balanced_accuracy")


class ClassifySummary(SupervisedSummary, frozen=True, kw_only=True):
    """The scores are absent if `evaluation_count` is 0. `baseline` always predicts the most frequent class."""

    tie_rule: Literal["nearest", "inconclusive"] = field(name="ties")
    class_names: Annotated[list[str], Meta(min_length=1)] = field(name="classes")
    class_weights: list[_Finite] | None = field(name="class_weights", default=None)
    threshold: _Finite | None = field(name="threshold", default=None)
    positive_class: str | None = field(name="positive_class", default=None)
    accuracy: _Finite | None = field(name="accuracy", default=None)
    balanced_accuracy: _Finite | None = field(name="balanced_accuracy", default=None)
    accuracy_interval: _Interval | None = field(name="accuracy_interval", default=None)
    auc: _Finite | None = field(name="auc", default=None)
    log_loss: _Finite | None = field(name="log_loss", default=None)
    baseline: ClassificationScores | None = field(name="baseline", default=None)
    # Rows are true classes and columns predicted ones, with one more column if any vote was inconclusive.
    confusion_matrix: list[list[_Count]] | None = field(name="confusion", default=None)

    def __post_init__(self) -> None:
        if self.confusion_matrix is None:
            return
        class_count = len(self.class_names)
        row_lengths = {len(row) for row in self.confusion_matrix}
        if len(self.confusion_matrix) != class_count or row_lengths not in ({class_count}, {class_count + 1}):
            raise ValueError(f"confusion must have a row and a column for each of the {class_count} classes")

    @property
    def scores(self) -> ClassificationScores | None:
        if self.accuracy is None or self.balanced_accuracy is None:
            return None
        return ClassificationScores(accuracy=self.accuracy, balanced_accuracy=self.balanced_accuracy)


class RegressionScores(_Record, frozen=True, kw_only=True):
    rmse: _Finite = field(name="rmse")
    mae: _Finite = field(name="mae")
    r2: _Finite | None = field(name="r2")  # None if the evaluated targets are all equal


class RegressSummary(SupervisedSummary, frozen=True, kw_only=True):
    """The scores are absent if `evaluation_count` is 0. `baseline` always predicts the mean."""

    rmse: _Finite | None = field(name="rmse", default=None)
    mae: _Finite | None = field(name="mae", default=None)
    r2: _Finite | UnsetType | None = field(name="r2", default=UNSET)
    rmse_interval: _Interval | None = field(name="rmse_interval", default=None)
    baseline: RegressionScores | None = field(name="baseline", default=None)

    @property
    def scores(self) -> RegressionScores | None:
        if self.rmse is None or self.mae is None or isinstance(self.r2, UnsetType):
            return None
        return RegressionScores(rmse=self.rmse, mae=self.mae, r2=self.r2)


class TraceEpoch(_Record, frozen=True, kw_only=True):
    """One iteration of Lloyd's algorithm."""

    centers: list[Center] = field(name="centers")
    cluster_sizes: list[int] = field(name="sizes")
    inertia: float = field(name="error")
    reassigned_count: int = field(name="moved")


def count_missing_values(encoder: Encoder, values: ColumnValues) -> dict[str, int]:
    """Return the number of missing values in each used column that has any."""
    counts = {
        column.name: int(column.find_missing(array).sum())
        for column, array in zip(encoder.used_columns, values, strict=True)
    }
    return {name: count for name, count in counts.items() if count}


def list_column_notes(columns: list[Column]) -> list[str]:
    """Return a sentence for each assumption that parsing made, which names the `columns` that it applies to."""
    names_by_note = defaultdict[str, list[str]](list)
    for column in columns:
        for note in column.notes:
            names_by_note[note].append(column.name)
    return [f"In {format_column_list(names)}, {note}." for note, names in names_by_note.items()]


def summarize_table(encoder: Encoder, values: ColumnValues) -> TableSummary:
    return TableSummary(
        row_count=len(values[0]),
        column_names=[column.name for column in encoder.used_columns],
        exclusion_reasons={column.name: column.kind for column in encoder.columns if not column.is_used},
        missing_counts=count_missing_values(encoder, values),
        input_notes=list_column_notes(encoder.used_columns),
    )
