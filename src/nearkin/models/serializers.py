"""Converting the fitted state of each kind of model to and from the document and the arrays of a model file."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec
import numpy as np

from nearkin.engine.data.validation import validate_array
from nearkin.engine.runtime.limits import check_neighbor_count
from nearkin.engine.search.index import ExactIndex
from nearkin.models.state.base import ModelState
from nearkin.models.state.clusters import ClusterState
from nearkin.models.state.neighbors import NeighborsState
from nearkin.models.state.supervised import ClassifyState, RegressState, SupervisedState
from nearkin.models.summaries import (
    ClassifySummary,
    ClusterSummary,
    NeighborsSummary,
    RegressSummary,
    SupervisedSummary,
    TableSummary,
)
from nearkin.models.tuning import create_estimator
from nearkin.persistence import schema_v2 as schema
from nearkin.persistence.archive import Arrays
from nearkin.persistence.conversion import (
    convert_to_builtins,
    get_checked_array,
    get_index_array,
    pack_encoder,
    pack_frame,
    pack_series,
    unpack_encoder,
    unpack_frame,
    unpack_series,
)
from nearkin.persistence.voting import pack_rows, pack_rule, unpack_rows, unpack_rule
from nearkin.table.encoder import Encoder
from nearkin.table.trend_inputs import list_trend_groups
lazy from nearkin.engine.shapes.fit import ShapeModel


class Serializer[State: ModelState, Summary: TableSummary, Parts](ABC):
    """Converts the encoder and the summary. A subclass converts the rest, to the document's `parts` and arrays."""

    document_type: ClassVar[Any]
    summary_type: type[Summary]

    def pack_model(self, state: State, summary: Summary) -> tuple[schema.Document, Arrays]:
        parts, arrays = self.pack_state(state)
        return self.document_type(pack_encoder(state.encoder), convert_to_builtins(summary), parts), arrays

    def unpack_model(self, document: Any, arrays: Arrays) -> tuple[State, Summary]:
        """Rebuild the state and the summary from `document`, a `document_type`. Raise ValueError if they disagree."""
        encoder = unpack_encoder(document.saved_encoder)
        try:
            summary = msgspec.convert(document.saved_summary, self.summary_type)
        except msgspec.ValidationError as error:
            raise ValueError(f"its summary does not describe it: {error}") from error
        if summary.column_names != [column.name for column in encoder.used_columns]:
            raise ValueError("its summary does not describe it: `columns` differs from the encoder's used columns")
        return self.unpack_state(encoder, summary, document.saved_parts, arrays), summary

    @abstractmethod
    def pack_state(self, state: State) -> tuple[Parts, Arrays]: ...

    @abstractmethod
    def unpack_state(self, encoder: Encoder, summary: Summary, parts: Parts, arrays: Arrays) -> State: ...


class ClusterSerializer(Serializer[ClusterState, ClusterSummary, schema.ClusterParts]):
    document_type = schema.ClusterDocument
    summary_type = ClusterSummary

    def pack_state(self, state: ClusterState) -> tuple[schema.ClusterParts, Arrays]:
        arrays = {"centres": state.centers}
        if state.outlier_cutoffs is not None:
            arrays["cutoffs"] = state.outlier_cutoffs
        if state.donor_penalties is not None:
            arrays["penalties"] = state.donor_penalties
        if state.shape_model is not None:
            arrays["rows"] = state.shape_model.sample.data
            arrays["clusters"] = state.shape_model.clusters.astype(np.int64)
        return schema.ClusterParts(), arrays

    def unpack_state(
        self, encoder: Encoder, summary: ClusterSummary, parts: schema.ClusterParts, arrays: Arrays
    ) -> ClusterState:
        # Coordinates are clustered as points of the unit sphere.
        feature_count = 3 if encoder.metric == "haversine" else encoder.feature_count
        centers = validate_array(get_checked_array(arrays, "centres", np.float64, (summary.k, feature_count)))
        cutoffs = None
        if "cutoffs" in arrays:
            cutoffs = get_checked_array(arrays, "cutoffs", np.float64, (summary.k,))
        shape_model = None
        if "rows" in arrays:
            index = ExactIndex(get_checked_array(arrays, "rows", np.float64, (None, feature_count)))
            shape_model = ShapeModel(index, get_index_array(arrays, "clusters", len(index), summary.k))
        penalties = None
        if "penalties" in arrays:
            penalties = get_checked_array(arrays, "penalties", np.float64, (summary.k,))
            if not (np.isfinite(penalties) & (penalties >= 0)).all():
                raise ValueError("array 'penalties' has values that are negative or not finite")
        return ClusterState(encoder, centers, cutoffs, shape_model, penalties)


class ClassifySerializer(Serializer[ClassifyState, ClassifySummary, schema.ClassifyParts]):
    document_type = schema.ClassifyDocument
    summary_type = ClassifySummary

    def pack_state(self, state: ClassifyState) -> tuple[schema.ClassifyParts, Arrays]:
        fields, arrays = _pack_supervised_state(state)
        classes = pack_series(state.class_values, "classes", arrays)
        return schema.ClassifyParts(**fields, saved_classes=classes, class_factors=state.class_factors), arrays

    def unpack_state(
        self, encoder: Encoder, summary: ClassifySummary, parts: schema.ClassifyParts, arrays: Arrays
    ) -> ClassifyState:
        class_values = unpack_series(parts.saved_classes, "classes", arrays)
        class_count = len(class_values)
        if class_count != len(summary.class_names):
            raise ValueError(f"its summary does not describe it: `classes` must have {class_count} items")
        if parts.class_factors is not None and len(parts.class_factors) != class_count:
            raise ValueError(f"`class_factors` must have {class_count} items")
        fields = _unpack_supervised_state(encoder, summary, parts, arrays, class_count)
        return ClassifyState(
            **fields, class_values=class_values, tie_rule=summary.tie_rule, class_factors=parts.class_factors
        )


class RegressSerializer(Serializer[RegressState, RegressSummary, schema.RegressParts]):
    document_type = schema.RegressDocument
    summary_type = RegressSummary

    def pack_state(self, state: RegressState) -> tuple[schema.RegressParts, Arrays]:
        fields, arrays = _pack_supervised_state(state)
        if state.held_out is not None:
            arrays["held-out"] = state.held_out
        return schema.RegressParts(**fields), arrays

    def unpack_state(
        self, encoder: Encoder, summary: RegressSummary, parts: schema.RegressParts, arrays: Arrays
    ) -> RegressState:
        held_out = None
        if "held-out" in arrays:
            held_out = get_checked_array(arrays, "held-out", np.float64, (2, summary.evaluation_count))
        return RegressState(**_unpack_supervised_state(encoder, summary, parts, arrays, None), held_out=held_out)


class NeighborsSerializer(Serializer[NeighborsState, NeighborsSummary, schema.NeighborsParts]):
    document_type = schema.NeighborsDocument
    summary_type = NeighborsSummary

    def pack_state(self, state: NeighborsState) -> tuple[schema.NeighborsParts, Arrays]:
        arrays = pack_rows(state.index.data)
        return schema.NeighborsParts(pack_frame(state.frame, arrays)), arrays

    def unpack_state(
        self, encoder: Encoder, summary: NeighborsSummary, parts: schema.NeighborsParts, arrays: Arrays
    ) -> NeighborsState:
        frame = unpack_frame(parts.saved_series, arrays)
        data = unpack_rows(arrays, frame.height, encoder.feature_count)
        return NeighborsState(encoder, ExactIndex(data, encoder.engine_metric), frame)


def _pack_supervised_state(state: SupervisedState) -> tuple[dict[str, Any], Arrays]:
    """Return the fields of `SupervisedParts`, and the arrays."""
    estimator = state.estimator
    arrays = pack_rows(estimator.index.data)
    arrays |= {"targets": estimator.targets, "positions": state.table_indices, "judged": state.evaluation_indices}
    fields = pack_rule(estimator.rule, arrays)
    return fields | {"far_distance": state.far_distance, "saved_series": pack_frame(state.frame, arrays)}, arrays


def _unpack_supervised_state(
    encoder: Encoder, summary: SupervisedSummary, parts: schema.SupervisedParts, arrays: Arrays, class_count: int | None
) -> dict[str, Any]:
    """Return the fields of `SupervisedState`. `class_count` is None for a regressor."""
    index = ExactIndex(unpack_rows(arrays, None, encoder.feature_count), encoder.engine_metric)
    row_count = len(index)
    check_neighbor_count(summary.k, row_count)
    if class_count is None:
        targets = get_checked_array(arrays, "targets", np.float64, (row_count,))
    else:
        targets = get_index_array(arrays, "targets", row_count, class_count)
    rule = unpack_rule(parts, arrays, summary.k, len(list_trend_groups(encoder)), class_count or 1)
    frame = unpack_frame(parts.saved_series, arrays)
    if frame.width and frame.height != row_count:
        raise ValueError(f"its table has {frame.height} rows; expected {row_count}")
    return {
        "encoder": encoder,
        "estimator": create_estimator(encoder, index, targets, class_count, rule),
        "table_indices": get_checked_array(arrays, "positions", np.int64, (row_count,)),
        "evaluation_indices": get_index_array(arrays, "judged", summary.evaluation_count, row_count),
        "frame": frame,
        "far_distance": parts.far_distance,
    }
