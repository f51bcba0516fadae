"""The schema of model.json in format version 1.

Files of this version exist, so the schema is final: a change of format needs a new module and a migration, as
docs/saved-models.md describes. Every key is spelled out, so that renaming a field cannot change a file.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

_MAX_MAGNITUDE = 1e150  # its square is still finite in float64

_Number = Annotated[float, Meta(gt=-_MAX_MAGNITUDE, lt=_MAX_MAGNITUDE)]
_PositiveNumber = Annotated[float, Meta(gt=0, lt=_MAX_MAGNITUDE)]

# The name of a weighting, or (p, s, t) for the weight (distance ** p + s) ** -t.
SavedVoteWeights = Literal["uniform", "distance"] | tuple[float, float, float]


class _Schema(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class SavedColumn(_Schema, frozen=True):
    """A column of the fitted table, whether or not the distance uses it."""

    column_name: str = field(name="name")
    column_kind: str = field(name="kind")
    text_convention: str | None = field(name="convention")
    category_keys: list[str] = field(name="keys")
    category_labels: list[str] = field(name="labels")

    def __post_init__(self) -> None:
        if len(self.category_keys) != len(self.category_labels):
            raise ValueError(f"{len(self.category_keys)} keys, but {len(self.category_labels)} labels")


class SavedScaling(_Schema, frozen=True):
    """How the values of one used column become features."""

    scale_origin: _Number = field(name="origin")
    scale_unit: _PositiveNumber = field(name="unit")
    imputed_value: _Number | None = field(name="fill")
    indicator_value: _Number = field(name="gap_mark")
    column_weight: _PositiveNumber = field(name="weight")


class SavedEncoder(_Schema, frozen=True):
    saved_columns: list[SavedColumn] = field(name="columns")
    saved_scalings: list[SavedScaling] = field(name="scalings")
    scale_name: Literal["standard", "range", "robust", "none"] = field(name="scale")
    metric_name: str = field(name="metric")


class SavedSeries(_Schema, frozen=True):
    """A polars series. Text has `text_values`; any other dtype has `dtype_arguments`, and its values in arrays."""

    series_name: str = field(name="name")
    dtype_name: str = field(name="type")
    dtype_arguments: list[str | None] | None = field(name="details", default=None)  # time unit and time zone
    text_values: list[str | None] | None = field(name="values", default=None)

    def __post_init__(self) -> None:
        if (self.dtype_arguments is None) == (self.text_values is None):
            raise ValueError("a series needs either details or values")


class ClusterParts(_Schema, frozen=True):
    """Empty: a cluster model is stored in arrays alone."""


class ClassifyParts(_Schema, frozen=True):
    saved_weights: SavedVoteWeights = field(name="votes")
    saved_classes: SavedSeries = field(name="classes")


class RegressParts(_Schema, frozen=True):
    saved_weights: SavedVoteWeights = field(name="votes")


class NeighborsParts(_Schema, frozen=True):
    saved_series: list[SavedSeries] = field(name="table")


class Document(_Schema, frozen=True, tag_field="kind"):
    """The keys that all kinds of model share. The summary is validated by the model's own summary record."""

    saved_encoder: SavedEncoder = field(name="encoder")
    saved_summary: dict[str, Any] = field(name="summary")


class ClusterDocument(Document, frozen=True, tag="cluster"):
    saved_parts: ClusterParts = field(name="parts")


class ClassifyDocument(Document, frozen=True, tag="classify"):
    saved_parts: ClassifyParts = field(name="parts")


class RegressDocument(Document, frozen=True, tag="regress"):
    saved_parts: RegressParts = field(name="parts")


class NeighborsDocument(Document, frozen=True, tag="neighbors"):
    saved_parts: NeighborsParts = field(name="parts")


AnyDocument = ClusterDocument | ClassifyDocument | RegressDocument | NeighborsDocument
