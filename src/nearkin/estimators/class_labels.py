"""Encoding of class labels as indices, and of `class_weight` as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearkin._typing import Array


def refuse_mixed_label_types(labels: Array, classes: Array) -> None:
    """Raise ValueError if one of `labels` and `classes` holds strings and the other numbers."""
    label = labels.flat[0]
    known_class = classes.flat[0]
    if isinstance(label, str) != isinstance(known_class, str):
        raise ValueError(f"Mix of label types: got {label!r}, but the classes are like {known_class!r}.")


def encode_labels(
    labels: Array, declared_classes: Any, previous_classes: list[Array] | None
) -> tuple[list[Array], Array]:
    """Return the sorted classes of each output, and the index of each of the 2-D `labels` in its output's classes.

    The classes include `declared_classes` (the argument of `partial_fit`) and `previous_classes`.
    """
    is_multi_output = labels.shape[1] > 1
    classes_by_output = []
    class_indices = np.empty(labels.shape, np.int64)
    for output_index, output_labels in enumerate(labels.T):
        classes = _find_classes(output_labels)
        if declared_classes is not None:
            classes = _merge_classes(classes, declared_classes[output_index] if is_multi_output else declared_classes)
        if previous_classes is not None:
            classes = _merge_classes(classes, previous_classes[output_index])
        classes_by_output.append(classes)
        class_indices[:, output_index] = np.searchsorted(classes, output_labels)
    return classes_by_output, class_indices


def _find_classes(labels: Array) -> Array:
    """Return the sorted distinct `labels`. Counting small integers is several times as fast as hashing them."""
    if labels.dtype.kind == "i" and len(labels) and labels.min() >= 0 and labels.max() < len(labels):
        return np.flatnonzero(np.bincount(labels)).astype(labels.dtype)
    return np.unique(labels)


def _merge_classes(classes: Array, other_classes: Any) -> Array:
    if other_classes is None:
        return classes
    refuse_mixed_label_types(classes, np.asarray(other_classes))
    return np.union1d(classes, other_classes)


def read_class_weights(class_weight: Any, classes_by_output: list[Array]) -> list[Array | None]:
    """Return the class weights of each output. None stands for "balanced", which the engine computes."""
    output_count = len(classes_by_output)
    options = class_weight if isinstance(class_weight, list) else [class_weight] * output_count
    if len(options) != output_count:
        raise ValueError(f"class_weight lists {len(options)} outputs, but y has {output_count}.")
    return [_read_output_weights(option, classes) for option, classes in zip(options, classes_by_output, strict=True)]


def _read_output_weights(class_weight: Any, classes: Array) -> Array | None:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return None
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be 'balanced', a dict from class to weight, or None, not {class_weight!r}."
        )
    labels = classes.tolist()
    unknown_labels = class_weight.keys() - set(labels)
    unweighted_labels = set(labels) - class_weight.keys()
    # An unknown key alone is valid: a cross-validation fold or a batch may lack that class.
    if unknown_labels and unweighted_labels:
        raise ValueError(f"class_weight names {unknown_labels.pop()!r}, which is not among the classes.")
    weights = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise ValueError("class_weight must hold finite numbers of at least 0, and not all 0.")
    return weights
