"""The schema of model.json in format version 2. Every key that it adds to version 1 is optional.

docs/saved-models.md describes the keys.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from nearkin.persistence import schema_v1
from nearkin.persistence.archive import Arrays
from nearkin.persistence.schema_v1 import (
    ClusterParts,
    NeighborsParts,
    SavedSeries,
    SavedVoteWeights,
    _Number,
    _PositiveNumber,
    _Schema,
)

_Fraction = Annotated[float, Meta(ge=0, le=1)]


class SavedColumn(schema_v1.SavedColumn, frozen=True):
    trailing_minus: Literal["negative", "bound"] | None = field(name="trailing_minus", default=None)
    max_year: Annotated[int, Meta(ge=1, le=10_100)] | None = field(name="max_year", default=None)
    missing_markers: list[str] = field(name="missing_markers", default_factory=list)
    missing_codes: list[_Number] = field(name="missing_codes", default_factory=list)
    is_ordered: bool = field(name="ordered", default=False)
    ignores_padding: bool = field(name="ignores_padding", default=False)
    option_separator: Annotated[str, Meta(min_length=1)] | None = field(name="separator", default=None)
    vector_length: Annotated[int, Meta(ge=1, le=2**24)] | None = field(name="length", default=None)


class SavedScaling(schema_v1.SavedScaling, frozen=True):
    log_unit: _PositiveNumber | None = field(name="log_unit", default=None)
    fences: tuple[_Number, _Number] | None = field(name="fences", default=None)
    axis: Literal["latitude", "longitude"] | None = field(name="axis", default=None)
    partner_index: Annotated[int, Meta(ge=0)] | None = field(name="partner", default=None)

    def __post_init__(self) -> None:
        if self.fences is not None and self.fences[0] >= self.fences[1]:
            raise ValueError(f"fences must increase, but are {self.fences}")
        if (self.axis is None) != (self.partner_index is None):
            raise ValueError("a coordinate needs both axis and partner")


class SavedEncoder(schema_v1.SavedEncoder, frozen=True):
    saved_columns: list[SavedColumn] = field(name="columns")  # type: ignore[assignment]
    saved_scalings: list[SavedScaling] = field(name="scalings")  # type: ignore[assignment]
    scale_name: Literal["auto", "standard", "range", "robust", "none"] = field(name="scale")  # type: ignore[assignment]


class SavedAdjustment(_Schema, frozen=True):
    strength: _Fraction = field(name="strength")
    shrinkage: _Fraction = field(name="shrinkage")
    copy_weight: _Fraction = field(name="copy_weight")
    ramp_count: Annotated[int, Meta(ge=0)] = field(name="ramps")


class SupervisedParts(_Schema, frozen=True, kw_only=True):
    saved_weights: SavedVoteWeights = field(name="votes")
    adjustment: SavedAdjustment | None = field(name="adjustment", default=None)
    calibration: tuple[_PositiveNumber, _PositiveNumber] | None = field(name="calibration", default=None)
    far_distance: _PositiveNumber | None = field(name="far_distance", default=None)
    saved_series: list[SavedSeries] = field(name="table", default_factory=list)


class ClassifyParts(SupervisedParts, frozen=True, kw_only=True):
    saved_classes: SavedSeries = field(name="classes")
    class_factors: list[_PositiveNumber] | None = field(name="class_factors", default=None)


class RegressParts(SupervisedParts, frozen=True, kw_only=True):
    pass


class Document(schema_v1.Document, frozen=True):
    saved_encoder: SavedEncoder = field(name="encoder")


class ClusterDocument(Document, frozen=True, tag="cluster"):
    saved_parts: ClusterParts = field(name="parts")


class ClassifyDocument(Document, frozen=True, tag="classify"):
    saved_parts: ClassifyParts = field(name="parts")


class RegressDocument(Document, frozen=True, tag="regress"):
    saved_parts: RegressParts = field(name="parts")


class NeighborsDocument(Document, frozen=True, tag="neighbors"):
    saved_parts: NeighborsParts = field(name="parts")


AnyDocument = ClusterDocument | ClassifyDocument | RegressDocument | NeighborsDocument


def migrate_from_v1(document: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Return the content unchanged: every new key is optional."""
    return document, arrays
