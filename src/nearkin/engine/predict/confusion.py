"""The confusion matrix of a classifier whose votes may be inconclusive."""

import numpy as np

from nearkin._typing import Array

MAX_CONFUSION_CLASSES = 40  # empirical; a larger confusion matrix is not legible


def compute_confusion_matrix(y_true: Array, y_pred: Array, class_count: int) -> list[list[int]]:
    """Return the count of each true and predicted class.

    In `y_pred`, `class_count` stands for an inconclusive vote. A last column counts those, if there are any.
    """
    outcome_count = class_count + 1
    counts = np.bincount(y_true * outcome_count + y_pred, minlength=class_count * outcome_count)
    matrix = counts.reshape(class_count, outcome_count)
    return (matrix if matrix[:, -1].any() else matrix[:, :-1]).tolist()
