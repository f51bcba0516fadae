"""Shape clustering: cut the neighbor graph of a sample, then give every row the label of its nearest sampled row."""

from typing import Any, NamedTuple

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array
from nearkin.engine.kmeans.geometry import GEOMETRIES
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.engine.runtime.limits import is_positive_integer
from nearkin.engine.search.index import ExactIndex
from nearkin.engine.shapes.cut import compute_normalized_cut
from nearkin.engine.shapes.graph import MAX_GRAPH_NEIGHBORS, compute_affinities
from nearkin.kernels.data.hashing import group_duplicate_rows, hash_rows

# These values are empirical.
_MIN_SAMPLE_SIZE = 30_000
_MIN_SAMPLE_ROWS_PER_CLUSTER = 100
_MIN_GRAPH_NEIGHBORS = 2
_LINKAGE_SAMPLE_SIZE = 2048  # the rows from which distances between components are estimated


class ShapeModel(NamedTuple):
    """A 1-nearest-neighbor classifier over the labeled sample."""

    sample: ExactIndex
    clusters: Array  # the label of each row of `sample`

    def predict(self, data: Any) -> Array:
        """Return the label of the sampled row nearest to each row of `data`."""
        _, indices = self.sample.search_knn(data, 1)
        return self.clusters[indices[:, 0]]


def fit_shapes(data: Array, k: Any, rng: np.random.Generator) -> tuple[ShapeModel, Array]:
    """Return the model and each row's label, with clusters numbered by decreasing size.

    If the sample has at most `k` distinct rows, each is a cluster.
    """
    if not is_positive_integer(k):
        raise ValueError(f"n_clusters must be a whole number of at least 1 for shape clustering, not {k!r}.")
    k = int(k)
    if k > len(data):
        raise ValueError(f"There are too few rows: n_samples={len(data)} should be >= n_clusters={k}.")
    sample_size = max(_MIN_SAMPLE_SIZE, _MIN_SAMPLE_ROWS_PER_CLUSTER * k)
    index, duplicate_counts = _index_sample(data, sample_size, rng)
    sample_labels = _cluster_sample(index, duplicate_counts, k)
    labels = ShapeModel(index, sample_labels).predict(data)
    size_order = np.argsort(-np.bincount(labels), kind="stable")
    size_ranks = np.argsort(size_order).astype(np.int32)
    return ShapeModel(index, size_ranks[sample_labels]), size_ranks[labels]


def _index_sample(data: Array, sample_size: int, rng: np.random.Generator) -> tuple[ExactIndex, Array]:
    """Return an index of the distinct rows among at most `sample_size` rows of `data`, and how often each occurs."""
    if len(data) > sample_size:
        data = data[np.sort(rng.choice(len(data), sample_size, replace=False))]
    sample = as_kernel_array(data)
    groups, first_indices = group_duplicate_rows(sample)
    hash_order = np.argsort(hash_rows(sample)[first_indices], kind="stable")  # so that the input order breaks no tie
    return ExactIndex(sample[first_indices[hash_order]]), np.bincount(groups)[hash_order]


def _cluster_sample(index: ExactIndex, duplicate_counts: Array, k: int) -> Array:
    """Return the label of each row of `index`."""
    row_count = len(index)
    if row_count <= k:
        return np.arange(row_count)
    half_cluster_size = row_count // (2 * k)  # more neighbors would connect small clusters to each other
    neighbor_count = min(MAX_GRAPH_NEIGHBORS, max(_MIN_GRAPH_NEIGHBORS, half_cluster_size), row_count - 1)
    labels = compute_normalized_cut(compute_affinities(index, duplicate_counts, neighbor_count), k)
    return _merge_components(index.data, labels, k)


def _merge_components(data: Array, labels: Array, k: int) -> Array:
    """Merge the clusters of `labels` by single linkage, small and close ones first, until `k` remain."""
    sizes = np.bincount(labels).astype(np.float64)
    component_count = len(sizes)
    if component_count == k:
        return labels
    distances = _estimate_linkage_distances(data, labels, component_count)
    nearest_distances = distances.min(axis=1)
    merged_labels = np.arange(component_count)
    for _ in range(component_count - k):
        source = (nearest_distances * np.sqrt(sizes)).argmin()
        target = distances[source].argmin()
        distances[target] = distances[:, target] = np.minimum(distances[target], distances[source])
        distances[target, target] = distances[source] = distances[:, source] = np.inf
        merged_labels[merged_labels == source] = target
        sizes[target] += sizes[source]
        nearest_distances[source] = np.inf
        nearest_distances[target] = distances[target].min()
    return np.unique(merged_labels, return_inverse=True)[1][labels]


def _estimate_linkage_distances(data: Array, labels: Array, cluster_count: int) -> Array:
    """Return the least distance between each two clusters, with an infinite diagonal.

    It is measured among each cluster's first row and the first rows of `data`, which is in hash order.
    """
    _, first_indices = np.unique(labels, return_index=True)
    indices = np.union1d(first_indices, np.arange(min(len(data), _LINKAGE_SAMPLE_SIZE)))
    indices = indices[np.argsort(labels[indices], kind="stable")]
    cluster_starts = np.searchsorted(labels[indices], np.arange(cluster_count))
    points = data[indices].astype(np.float64)
    point_distances = compute_center_distances(GEOMETRIES["euclidean"], points, points)
    distances = np.minimum.reduceat(np.minimum.reduceat(point_distances, cluster_starts), cluster_starts, 1)
    np.fill_diagonal(distances, np.inf)
    return distances
