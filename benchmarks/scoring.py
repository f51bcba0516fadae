"""Reference computations that score a library's result."""

from typing import Any

import numpy as np
from harness import Metrics

_BLOCK_ROWS = 8192  # bounds the memory of the distance matrix


def score_centers(data: np.ndarray, centers: Any) -> Metrics:
    """Return the inertia of `centers` on `data`, computed in float64."""
    centers = np.asarray(centers, dtype=np.float64)
    squared_norms = (centers**2).sum(axis=1)
    inertia = 0.0
    for start_index in range(0, len(data), _BLOCK_ROWS):
        block = data[start_index : start_index + _BLOCK_ROWS].astype(np.float64)
        inertia += (squared_norms - 2 * block @ centers.T).min(axis=1).sum() + (block**2).sum()
    return {"inertia": float(inertia)}


def score_labels(expected_labels: Any, labels: Any) -> Metrics:
    from sklearn.metrics import adjusted_rand_score

    return {"adjusted Rand index": adjusted_rand_score(expected_labels, labels)}
