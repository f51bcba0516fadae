"""Multilevel normalized cut: coarsen the graph by merging nodes, then refine the labels at each level."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearkin._typing import Array
from nearkin.kernels.shapes.graph_cut import Graph, merge_greedily, move_nodes

# These values are empirical.
_RELATIVE_CLUSTER_PENALTY = 0.03  # as a fraction of the median node volume
_FAST_COARSENING_RATIO = 3
_SLOW_COARSENING_RATIO = 1.3
_MAX_SLOW_NODES_PER_CLUSTER = 4.5  # coarsening slows down once there are this few nodes per cluster
_MAX_COARSENING_SWEEPS = 3
_MAX_REFINEMENT_SWEEPS = 20


def compute_normalized_cut(affinities: Any, k: int) -> Array:
    """Return each node's cluster. There are more than `k` clusters if the graph has more connected components."""
    volumes = affinities.sum(axis=1)
    return _cut_level(affinities, volumes, _RELATIVE_CLUSTER_PENALTY * float(np.median(volumes)), k)


def _cut_level(affinities: Any, volumes: Array, cluster_penalty: float, k: int) -> Array:
    """Merge this level's nodes, cut the coarser graph recursively, and refine the labels that result."""
    indptr = affinities.indptr.astype(np.int64)
    indices = affinities.indices.astype(np.int64)
    graph = Graph(indptr, indices, affinities.data, volumes, cluster_penalty)
    node_count = len(volumes)
    ratio = _FAST_COARSENING_RATIO if node_count > _MAX_SLOW_NODES_PER_CLUSTER * k else _SLOW_COARSENING_RATIO
    coarse_count = max(k, int(node_count / ratio))
    roots, labels = np.unique(merge_greedily(graph, coarse_count), return_inverse=True)
    move_nodes(graph, labels, len(roots), _MAX_COARSENING_SWEEPS)
    if len(roots) == coarse_count and coarse_count > k:  # more roots are connected components, which cannot merge
        coarse_affinities = _contract_graph(affinities, labels, coarse_count)
        labels = _cut_level(coarse_affinities, np.bincount(labels, volumes), cluster_penalty, k)[labels]
    move_nodes(graph, labels, int(labels.max()) + 1, _MAX_REFINEMENT_SWEEPS)
    return labels


def _contract_graph(affinities: Any, labels: Array, cluster_count: int) -> Any:
    """Return the affinities between the clusters of `labels`, without self-loops."""
    sources = np.repeat(labels, np.diff(affinities.indptr))
    targets = labels[affinities.indices]
    is_cut = sources != targets
    return csr_array((affinities.data[is_cut], (sources[is_cut], targets[is_cut])), (cluster_count, cluster_count))
