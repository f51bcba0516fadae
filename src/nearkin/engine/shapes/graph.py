"""A nearest-neighbor graph whose edges are weak across empty regions, density steps and density minima."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearkin._typing import Array
from nearkin.engine.search.index import ExactIndex

# These values are empirical.
MAX_GRAPH_NEIGHBORS = 14
_SCALE_NEIGHBORS = 10  # a row's local scale is its mean distance to this many neighbors
_PEAK_HOPS = 6  # the number of edges within which a row's density peak is sought
_DENSITY_EXPONENT = 3
# These limits keep every weight positive.
_MIN_LOCAL_SCALE = 1e-300
_MAX_SCALED_DISTANCE = 3.7  # exp(-3.7**2) is about 1e-6
_MIN_RELATIVE_DENSITY = 1e-3


def compute_affinities(index: ExactIndex, duplicate_counts: Array, neighbor_count: int) -> Any:
    """Return a symmetric CSR matrix over the distinct rows of `index`, which occur `duplicate_counts` times each."""
    distances, indices = index.search_knn(None, neighbor_count)
    row_count = len(indices)
    local_scales = np.maximum(distances[:, :_SCALE_NEIGHBORS].mean(axis=1), _MIN_LOCAL_SCALE)
    # An edge is scaled by its denser end, so that one from a cluster into noise is long.
    scaled_distances = distances / np.minimum(local_scales[:, None], local_scales[indices])
    weights = np.exp(-np.square(np.minimum(scaled_distances, _MAX_SCALED_DISTANCE)))
    node_weights = _compute_relative_densities(local_scales, indices) ** _DENSITY_EXPONENT * duplicate_counts
    weights *= np.minimum(node_weights[:, None], node_weights[indices])
    indptr = np.arange(0, indices.size + 1, neighbor_count)
    directed = csr_array((weights.ravel(), indices.ravel(), indptr), (row_count, row_count))
    return directed + directed.T


def _compute_relative_densities(local_scales: Array, indices: Array) -> Array:
    """Return each row's density, its inverse smoothed scale, divided by the highest within _PEAK_HOPS edges."""
    smoothed_scales = (local_scales + local_scales[indices].sum(axis=1)) / (indices.shape[1] + 1)
    indices_by_rank = np.ascontiguousarray(indices.T)
    peak_scales = smoothed_scales
    for _ in range(_PEAK_HOPS):
        peak_scales = np.minimum(peak_scales, peak_scales[indices_by_rank].min(axis=0))
    return np.maximum(peak_scales / smoothed_scales, _MIN_RELATIVE_DENSITY)
