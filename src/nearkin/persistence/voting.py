"""Converting a voting rule and the stored rows to and from the current schema."""

from typing import Any

import numpy as np

from nearkin.engine.predict.additive import AdditiveBasis, AdditiveModel
from nearkin.engine.predict.adjustment import Adjustment
from nearkin.engine.predict.calibration import ProbabilityCalibration
from nearkin.engine.predict.estimation import VotingRule
from nearkin.persistence.archive import Arrays
from nearkin.persistence.conversion import get_checked_array, get_index_array, pack_vote_weights, unpack_vote_weights
from nearkin.persistence.schema_v2 import SavedAdjustment, SupervisedParts


def pack_rule(rule: VotingRule, arrays: Arrays) -> dict[str, Any]:
    """Return the fields of `SupervisedParts` that describe `rule`, and add its arrays to `arrays`."""
    fields: dict[str, Any] = {"saved_weights": pack_vote_weights(rule.weights), "calibration": rule.calibration}
    if rule.adjustment is not None:
        model, strength, shrinkage = rule.adjustment
        fields["adjustment"] = SavedAdjustment(strength, shrinkage, rule.copy_weight, len(model.basis.ramp_inputs))
        arrays["trend-limits"] = model.basis.input_limits
        arrays["trend-ramp-inputs"] = model.basis.ramp_inputs
        arrays["trend-ramp-limits"] = model.basis.ramp_limits
        arrays["trend-coefficients"] = model.coefficients
        arrays["trend-intercepts"] = model.intercepts
    return fields


def unpack_rule(parts: SupervisedParts, arrays: Arrays, k: int, input_count: int, output_count: int) -> VotingRule:
    """Invert `pack_rule`. The counts are those of the additive model's inputs and outputs."""
    calibration = None if parts.calibration is None else ProbabilityCalibration(*parts.calibration)
    rule = VotingRule(k, unpack_vote_weights(parts.saved_weights), None, calibration)
    if (saved := parts.adjustment) is None:
        return rule

    def get_finite_array(name: str, *shape: int) -> np.ndarray:
        array = get_checked_array(arrays, name, np.float64, shape)
        if not np.isfinite(array).all():
            raise ValueError(f"array {name!r} has values that are not finite")
        return array

    basis = AdditiveBasis(
        get_finite_array("trend-limits", 2, input_count),
        get_index_array(arrays, "trend-ramp-inputs", saved.ramp_count, input_count),
        get_finite_array("trend-ramp-limits", 2, saved.ramp_count),
    )
    coefficients = get_finite_array("trend-coefficients", output_count, input_count + saved.ramp_count)
    model = AdditiveModel(basis, coefficients, get_finite_array("trend-intercepts", output_count))
    return rule._replace(adjustment=Adjustment(model, saved.strength, saved.shrinkage), copy_weight=saved.copy_weight)


def pack_rows(data: Any) -> Arrays:
    """Return the arrays of the encoded rows `data`, which are dense or CSR."""
    if isinstance(data, np.ndarray):
        return {"rows": data}
    return {
        "rows-values": data.data,
        "rows-features": data.indices.astype(np.int64),
        "rows-offsets": data.indptr.astype(np.int64),
    }


def unpack_rows(arrays: Arrays, row_count: int | None, feature_count: int) -> Any:
    """Invert `pack_rows`. A `row_count` of None accepts any."""
    if "rows-values" not in arrays:
        return get_checked_array(arrays, "rows", np.float64, (row_count, feature_count))
    from scipy.sparse import csr_array  # SciPy is slow to import

    values = get_checked_array(arrays, "rows-values", np.float64, (None,))
    features = get_index_array(arrays, "rows-features", len(values), feature_count)
    offsets = get_checked_array(arrays, "rows-offsets", np.int64, (None if row_count is None else row_count + 1,))
    if offsets[0] != 0 or offsets[-1] != len(values) or (np.diff(offsets) < 0).any():
        raise ValueError(f"array 'rows-offsets' does not rise from 0 to {len(values)}")
    return csr_array((values, features, offsets), shape=(len(offsets) - 1, feature_count))
