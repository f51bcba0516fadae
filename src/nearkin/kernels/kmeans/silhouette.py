"""The mean silhouette coefficient of weighted points, from their distance matrix."""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import jit_kernel

_MIN_DENOMINATOR = 1e-300  # avoids 0 / 0 where points coincide


@jit_kernel
def compute_mean_silhouette(distances: Array, weights: Array, labels: Array, k: int) -> float:
    """Return the mean silhouette. A weight counts as that many copies, and a cluster's only point scores 0."""
    point_count = len(weights)
    distance_sums = np.zeros((k, point_count))  # [cluster, point]: over the cluster's members
    cluster_weights = np.zeros(k)
    for point in range(point_count):
        cluster_sums = distance_sums[labels[point]]
        point_distances = distances[point]
        weight = weights[point]
        cluster_weights[labels[point]] += weight
        for other_point in range(point_count):
            cluster_sums[other_point] += weight * point_distances[other_point]

    silhouette_sum = 0.0
    total_weight = 0.0
    for point in range(point_count):
        own_cluster = labels[point]
        separation = np.inf  # the least mean distance to another cluster
        for cluster in range(k):
            if cluster != own_cluster and cluster_weights[cluster] > 0:
                separation = min(separation, distance_sums[cluster, point] / cluster_weights[cluster])
        total_weight += weights[point]
        if cluster_weights[own_cluster] > 1 and separation < np.inf:
            cohesion = distance_sums[own_cluster, point] / (cluster_weights[own_cluster] - 1)
            silhouette_sum += weights[point] * (separation - cohesion) / max(separation, cohesion, _MIN_DENOMINATOR)
    return silhouette_sum / total_weight
