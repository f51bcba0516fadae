"""The exact optimum for one column, by Lagrangian relaxation: find a penalty per cluster at which k are optimal.

Clusters are segments of the sorted values. `edges` holds the start index of each, and then the number of values.
"""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.kmeans.exact_1d import cut_with_penalty

# The first penalty comes from solving a coarser problem on bins of values. Both values are empirical.
_BIN_SIZE = 32
_MIN_BINS_PER_CLUSTER = 8


class _Segmentation(NamedTuple):
    edges: Array
    inertia: float

    @property
    def k(self) -> int:
        return len(self.edges) - 1


def find_optimal_centers(column: Array, weights: Array | None, k: int) -> Array:
    """Return the optimal centers, in shape (k, 1). With fewer than `k` distinct values, the last is repeated."""
    value_weights: Array
    if weights is None:
        values, value_weights = np.unique(column, return_counts=True)
    else:
        values, value_indices = np.unique(column[weights > 0], return_inverse=True)
        value_weights = np.bincount(value_indices, weights[weights > 0])
    values = values.astype(np.float64, copy=False)
    value_weights = value_weights / value_weights.max()
    if len(values) <= k:
        return values[np.minimum(np.arange(k), len(values) - 1), None]
    unit = 2.0 ** np.frexp(values[-1] - values[0])[1]  # dividing by a power of two is exact
    values /= unit
    edges, _ = _find_optimal_edges(values, value_weights, k)
    return _compute_means(values, value_weights, edges)[:, None] * unit


def _compute_means(values: Array, weights: Array, edges: Array) -> Array:
    """Return each segment's mean. Summing differences from its first value avoids cancellation."""
    start_indices = edges[:-1]
    anchors = values[start_indices]
    offsets = (values - np.repeat(anchors, np.diff(edges))) * weights
    return anchors + np.add.reduceat(offsets, start_indices) / np.add.reduceat(weights, start_indices)


def _evaluate_edges(values: Array, weights: Array, edges: Array) -> _Segmentation:
    residuals = values - np.repeat(_compute_means(values, weights, edges), np.diff(edges))
    return _Segmentation(edges, float(np.einsum("i,i,i->", residuals, residuals, weights)))


def _find_optimal_edges(values: Array, weights: Array, k: int) -> tuple[Array, float]:
    """Return the edges of the best `k` segments, and a penalty at which they are optimal."""
    value_count = len(values)
    if k == 1:
        return np.array([0, value_count]), np.inf
    # The two ends of the bracket have fewer and more than k segments.
    coarse = _evaluate_edges(values, weights, np.array([0, value_count]))
    fine = _Segmentation(np.arange(value_count + 1), 0.0)
    # For uniform values the inertia is proportional to 1 / k**2, and so the penalty to 1 / k**3.
    estimated_penalty: float | None = 2 * coarse.inertia / k**3
    if value_count > _MIN_BINS_PER_CLUSTER * _BIN_SIZE * k:
        bin_edges = np.append(np.arange(0, value_count, _BIN_SIZE), value_count)
        bin_means = _compute_means(values, weights, bin_edges)
        _, estimated_penalty = _find_optimal_edges(bin_means, np.add.reduceat(weights, bin_edges[:-1]), k)
    while True:
        # Without an estimate, use the penalty at which both ends of the bracket cost the same.
        penalty = estimated_penalty or (coarse.inertia - fine.inertia) / (fine.k - coarse.k)
        edges = cut_with_penalty(values, weights, penalty)
        segment_count = len(edges) - 1
        if segment_count == k:
            return edges, penalty
        if coarse.k < segment_count < fine.k:
            if segment_count < k:
                coarse = _evaluate_edges(values, weights, edges)
            else:
                fine = _evaluate_edges(values, weights, edges)
            estimated_penalty = penalty * (segment_count / k) ** 3
        elif estimated_penalty:
            estimated_penalty = None
        else:
            return _splice_edges(coarse.edges, fine.edges, k), penalty


def _splice_edges(coarse_edges: Array, fine_edges: Array, k: int) -> Array:
    """Join a prefix of `fine_edges` to a suffix of `coarse_edges`, to give `k` segments.

    If both are optimal at one penalty, so is a splice at a fine segment that lies within a coarse one.
    """
    suffix_starts = np.searchsorted(coarse_edges, fine_edges[:-1], "right")
    is_nested = fine_edges[1:] <= coarse_edges[suffix_starts]
    segment_counts = np.arange(len(fine_edges) - 1) + len(coarse_edges) - suffix_starts
    splice_index = int((is_nested & (segment_counts == k)).argmax())
    return np.concatenate([fine_edges[: splice_index + 1], coarse_edges[suffix_starts[splice_index] :]])
