"""Minimizing a graph's regularized normalized cut: the sum over clusters of (cut weight + penalty) / volume.

A cluster's *cut weight* is the total weight of the edges that leave it, and its *volume* the sum of its nodes' volumes.
"""

from typing import NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel
from nearkin.kernels.search.ordering import make_heap, sift_down

_NO_NODE = -1
_NOT_VISITED = -1
_MIN_MOVE_GAIN = 1e-12  # so that rounding errors cannot move a node back and forth


class Graph(NamedTuple):
    """A symmetric graph without self-loops, in CSR form."""

    indptr: Array
    indices: Array
    weights: Array
    volumes: Array
    cluster_penalty: float  # added to every cluster's cut weight, so that a few isolated nodes make a poor cluster


@inline_function
def _find_root(parents: Array, node: int) -> int:
    """Return the root of `node` in the union-find forest `parents`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def merge_greedily(graph: Graph, k: int) -> Array:
    """Start from single nodes, and merge the adjacent clusters of greatest gain until `k` remain or none are adjacent.

    Returns each node's cluster, identified by one of its nodes.
    """
    parents = np.arange(len(graph.volumes))
    scratch = graph._replace(indices=graph.indices.copy(), weights=graph.weights.copy(), volumes=graph.volumes.copy())
    _merge_clusters(scratch, k, parents)
    return parents


@jit_kernel
def _merge_clusters(graph: Graph, k: int, parents: Array) -> None:
    """The loop of `merge_greedily`. Overwrites the edges and volumes of `graph`.

    Each step visits the cluster at the top of a heap. It is merged with its best partner if that has not changed since
    the last visit. In either case, its edges are then combined by adjacent cluster, and its best partner is recomputed.
    """
    node_count = len(parents)
    indices = graph.indices
    weights = graph.weights
    volumes = graph.volumes
    # A cluster's edges are stored in the CSR rows of its nodes, which form a linked list.
    next_nodes = np.full(node_count, _NO_NODE)
    last_nodes = np.empty(node_count, np.int64)
    edge_stops = np.empty(node_count, np.int64)
    cuts = np.full(node_count, graph.cluster_penalty)
    versions = np.zeros(node_count, np.int64)  # incremented by each merge
    # The clusters adjacent to the visited one, and the total weight of its edges to each.
    link_weights = np.zeros(node_count)
    adjacent_clusters = np.empty(node_count, np.int64)
    # Each cluster's best partner, and that partner's version at the time.
    partners = np.zeros(node_count, np.int64)
    partner_versions = np.full(node_count, _NOT_VISITED)
    # A max-heap of the clusters by gain. Their indices are negated, so that the lowest comes first among equals.
    gains = np.full(node_count, np.inf)
    negated_clusters = np.empty(node_count, np.int64)
    for node in range(node_count):
        last_nodes[node] = node
        edge_stops[node] = graph.indptr[node + 1]
        negated_clusters[node] = -node
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            cuts[node] += weights[edge]
    make_heap(gains, negated_clusters, 0, node_count)

    heap_size = node_count
    cluster_count = node_count
    while heap_size and cluster_count > k:
        cluster = -negated_clusters[0]
        heap_size -= 1
        if parents[cluster] != cluster:  # merged into another cluster
            sift_down(gains, negated_clusters, 0, heap_size, 0, gains[heap_size], negated_clusters[heap_size])
            continue
        partner = partners[cluster]
        if partner_versions[cluster] == versions[partner]:
            parents[partner] = cluster
            next_nodes[last_nodes[cluster]] = partner
            last_nodes[cluster] = last_nodes[partner]
            volumes[cluster] += volumes[partner]
            versions[cluster] += 1
            versions[partner] += 1
            cluster_count -= 1

        # Sum the cluster's edges by adjacent cluster.
        adjacent_count = 0
        node = cluster
        while node >= 0:
            for edge in range(graph.indptr[node], edge_stops[node]):
                other = _find_root(parents, indices[edge])
                if other != cluster:
                    adjacent_clusters[adjacent_count] = other
                    adjacent_count += link_weights[other] == 0  # a branchless conditional append
                    link_weights[other] += weights[edge]
            node = next_nodes[node]
        cuts[cluster] = graph.cluster_penalty
        for index in range(adjacent_count):
            cuts[cluster] += link_weights[adjacent_clusters[index]]

        # Write the summed edges back to the first rows of the list, and find the best partner.
        node = cluster
        edge = graph.indptr[cluster]
        best_partner = _NO_NODE
        max_gain = -np.inf
        for index in range(adjacent_count):
            other = adjacent_clusters[index]
            while edge == graph.indptr[node + 1]:
                edge_stops[node] = edge
                node = next_nodes[node]
                edge = graph.indptr[node]
            indices[edge] = other
            weights[edge] = link_weights[other]
            edge += 1
            merged_cut = cuts[cluster] + cuts[other] - 2 * link_weights[other] - graph.cluster_penalty
            merged_cost = merged_cut / (volumes[cluster] + volumes[other])
            gain = cuts[cluster] / volumes[cluster] + cuts[other] / volumes[other] - merged_cost
            if gain > max_gain:
                best_partner = other
            max_gain = max(gain, max_gain)
            link_weights[other] = 0
        edge_stops[node] = edge
        next_nodes[node] = _NO_NODE
        last_nodes[cluster] = node

        if best_partner >= 0:
            partners[cluster] = best_partner
            partner_versions[cluster] = versions[best_partner]
            heap_size += 1
            sift_down(gains, negated_clusters, 0, heap_size, 0, max_gain, -cluster)
        else:
            sift_down(gains, negated_clusters, 0, heap_size, 0, gains[heap_size], negated_clusters[heap_size])
    for node in range(node_count):
        parents[node] = _find_root(parents, node)


@jit_kernel
def move_nodes(graph: Graph, labels: Array, k: int, max_sweeps: int) -> None:
    """Refine `labels`: move single nodes to adjacent clusters while that lowers the normalized cut."""
    cuts = np.full(k, graph.cluster_penalty)
    volumes = np.zeros(k)
    sizes = np.zeros(k, np.int64)
    link_weights = np.zeros(k)  # from one node to each cluster
    for node in range(len(labels)):
        cluster = labels[node]
        volumes[cluster] += graph.volumes[node]
        sizes[cluster] += 1
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            is_cut = labels[graph.indices[edge]] != cluster
            cuts[cluster] += graph.weights[edge] if is_cut else 0.0

    for _ in range(max_sweeps):
        has_moved = False
        for node in range(len(labels)):
            current = labels[node]
            node_volume = graph.volumes[node]
            degree = 0.0
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                link_weights[labels[graph.indices[edge]]] += graph.weights[edge]
                degree += graph.weights[edge]
            cut_without_node = cuts[current] - degree + 2 * link_weights[current]
            best_cluster = current
            best_cut = 0.0
            max_gain = _MIN_MOVE_GAIN
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                other = labels[graph.indices[edge]]
                if other != current and link_weights[other] and sizes[current] > 1:
                    cut_with_node = cuts[other] + degree - 2 * link_weights[other]
                    gain = cuts[current] / volumes[current] - cut_without_node / (volumes[current] - node_volume)
                    gain += cuts[other] / volumes[other] - cut_with_node / (volumes[other] + node_volume)
                    if gain > max_gain:
                        best_cluster = other
                        best_cut = cut_with_node
                        max_gain = gain
                link_weights[other] = 0  # also makes later edges skip this cluster
            if best_cluster != current:
                labels[node] = best_cluster
                cuts[current] = cut_without_node
                cuts[best_cluster] = best_cut
                volumes[current] -= node_volume
                volumes[best_cluster] += node_volume
                sizes[current] -= 1
                sizes[best_cluster] += 1
                has_moved = True
        if not has_moved:
            break
