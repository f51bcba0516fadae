"""The options `class_weight` and `threshold`, as a factor of each class's probability in the decision."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin.table.categories import Levels, normalize_key

_POSITIVE_KEYS = ("1", "true", "yes")
_THRESHOLD_MARGIN = 1e-9  # so that a probability that equals the threshold reaches it


class DecisionRule(NamedTuple):
    class_factors: list[float] | None = None  # None predicts the most probable class
    threshold: float | None = None
    positive_class: str | None = None


def create_decision_rule(levels: Levels, class_weight: Any, threshold: Any) -> DecisionRule:
    """Validate the options of `classify`, for the classes `levels`."""
    if threshold is not None:
        if class_weight is not None:
            raise ValueError("Set class_weight (--class-weight) or threshold (--threshold), not both.")
        return _create_threshold_rule(levels, threshold)
    if class_weight is None:
        return DecisionRule()
    if isinstance(class_weight, str) and class_weight == "balanced":
        return DecisionRule((np.mean(levels.counts) / np.array(levels.counts)).tolist())
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be 'balanced' or map classes to weights, not {class_weight!r}.")
    factors = [1.0] * len(levels.texts)
    for label, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 < float(weight) < math.inf:
            raise ValueError(f"class_weight of {label!r} must be a positive number, not {weight!r}.")
        factors[_find_class(levels, label, "class_weight")] = float(weight)
    return DecisionRule(factors)


def _create_threshold_rule(levels: Levels, threshold: Any) -> DecisionRule:
    if len(levels.texts) != 2:
        raise ValueError(
            f"threshold (--threshold) needs two classes, but there are {len(levels.texts):,}. "
            "Use class_weight (--class-weight)."
        )
    positive_index = 0 if levels.keys[0] in _POSITIVE_KEYS else 1  # class 1 is the rarer one
    if isinstance(threshold, Mapping) and len(threshold) == 1:
        ((label, threshold),) = threshold.items()
        positive_index = _find_class(levels, label, "threshold")
    if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
        raise ValueError(f"threshold must be a probability between 0 and 1, alone or for one class, not {threshold!r}.")
    threshold = float(threshold)
    factors = [threshold, threshold]
    factors[positive_index] = (1 - threshold) * (1 + _THRESHOLD_MARGIN)
    return DecisionRule(factors, threshold, levels.texts[positive_index])


def _find_class(levels: Levels, label: Any, parameter_name: str) -> int:
    if str(label) in levels.texts:
        return levels.texts.index(str(label))
    key = normalize_key(str(label))
    if levels.keys.count(key) != 1:
        classes = ", ".join(map(repr, levels.texts[:20]))
        raise ValueError(f"{parameter_name} names {label!r}, which is not a class. The classes include {classes}.")
    return levels.keys.index(key)
