"""Soft assignment: a point's membership of a cluster is proportional to exp(-squared distance / temperature)."""

import math

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT
from nearkin.kernels.kmeans.hartigan import HartiganPoints, compute_point_distances
from nearkin.kernels.simd.vectors import store_vector

_MAX_EXPONENT = 20.0  # a membership under exp(-20), or 2e-9, of the point's largest counts as 0


@jit_kernel
def run_soft_step(
    points: HartiganPoints,
    centers: Array,
    k: int,
    temperature: float,
    axes: Array,
    cluster_weights: Array,
    variances: Array,
) -> float:
    """Move the first `k` of `centers[column, cluster]` to their soft means, and return the weighted squared shift.

    Also writes `cluster_weights`, and each cluster's variance along `axes[cluster]` to `variances`. Then applies one
    step of power iteration to each axis, which converges to the cluster's first principal component.
    """
    column_count = len(centers)
    memberships = np.empty(centers.shape[1])  # of one point: its squared distances, then its unnormalized memberships
    difference_sums = np.zeros((k, column_count))
    new_axes = np.zeros((k, column_count))
    for cluster in range(k):
        cluster_weights[cluster] = 0
        variances[cluster] = 0
    for point in range(len(points.rows)):
        for start_cluster in range(0, k, LANE_COUNT):
            store_vector(memberships, start_cluster, compute_point_distances(points, point, centers, start_cluster))
        min_distance = memberships[0]
        for cluster in range(k):
            min_distance = min(min_distance, memberships[cluster])
        membership_sum = 0.0
        for cluster in range(k):
            exponent = (memberships[cluster] - min_distance) / temperature
            memberships[cluster] = math.exp(-exponent) if exponent < _MAX_EXPONENT else 0.0
            membership_sum += memberships[cluster]
        for cluster in range(k):
            if memberships[cluster]:
                weight = points.weights[point] * memberships[cluster] / membership_sum
                projection = 0.0
                for column in range(column_count):
                    projection += (points.rows[point, column] - centers[column, cluster]) * axes[cluster, column]
                cluster_weights[cluster] += weight
                variances[cluster] += weight * projection * projection
                for column in range(column_count):
                    weighted_difference = weight * (points.rows[point, column] - centers[column, cluster])
                    difference_sums[cluster, column] += weighted_difference
                    new_axes[cluster, column] += weighted_difference * projection

    squared_shift = 0.0
    for cluster in range(k):
        if cluster_weights[cluster] > 0:
            variances[cluster] /= cluster_weights[cluster]
            squared_norm = 0.0
            for column in range(column_count):
                squared_norm += new_axes[cluster, column] ** 2
            for column in range(column_count):
                centers[column, cluster] += difference_sums[cluster, column] / cluster_weights[cluster]
                squared_shift += difference_sums[cluster, column] ** 2 / cluster_weights[cluster]
                if squared_norm > 0:
                    axes[cluster, column] = new_axes[cluster, column] / math.sqrt(squared_norm)
    return squared_shift
