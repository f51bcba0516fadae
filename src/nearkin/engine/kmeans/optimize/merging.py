"""Removing one center by merging two clusters."""

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.matrices import compute_center_distances
from nearkin.engine.kmeans.optimize.swaps import LocalSearch
from nearkin.kernels.kmeans.hartigan import HartiganState

_MIN_PAIR_WEIGHT = 1e-300  # avoids a division by zero


def merge_best_pair(search: LocalSearch, centers: Array, cluster_weights: Array, trial_count: int) -> HartiganState:
    """Try the `trial_count` merges with the lowest Ward cost, and return the best of their local optima."""
    left_indices, right_indices = np.triu_indices(len(centers), 1)
    left_weights = cluster_weights[left_indices]
    right_weights = cluster_weights[right_indices]
    right_fractions = right_weights / np.maximum(left_weights + right_weights, _MIN_PAIR_WEIGHT)
    distances = compute_center_distances(EUCLIDEAN, centers, centers)[left_indices, right_indices]
    ward_costs = distances**2 * left_weights * right_fractions

    def merge_pair(pair_index: int) -> HartiganState:
        left_index = left_indices[pair_index]
        right_index = right_indices[pair_index]
        new_centers = centers.copy()
        new_centers[left_index] += (centers[right_index] - centers[left_index]) * right_fractions[pair_index]
        return search.find_local_optimum(np.delete(new_centers, right_index, axis=0))

    return min(map(merge_pair, np.argsort(ward_costs, kind="stable")[:trial_count]), key=search.get_inertia)
