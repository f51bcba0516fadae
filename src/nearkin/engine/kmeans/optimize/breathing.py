"""The optimizer for large k, after Fritzke's breathing k-means: mini-batch steps that alternate with relocations.

It starts with spare centers. Each cycle, or breath, removes the centers of lowest utility and splits a smaller number
of the clusters with the highest estimated gain. A center's utility is the rise in inertia if it is removed.
"""

from collections.abc import Callable

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.optimize.effort import STEPS_PER_BREATH
from nearkin.engine.kmeans.optimize.minibatch import MiniBatchState
from nearkin.engine.runtime.progress import report_progress
from nearkin.engine.search.index import ExactIndex

# These values are empirical.
_UTILITY_DECAY = 0.7  # per breath
_SPLIT_OFFSET_FRACTION = 0.15  # of the way from a center to one of its rows
_CANDIDATES_PER_REMOVAL = 3


def run_breathing(
    state: MiniBatchState, draw_batch: Callable[[], KMeansDataset], k: int, breath_count: int, rng: np.random.Generator
) -> None:
    """Reduce `state` to `k` centers in `breath_count` breaths. Batches must support `estimate_margins`."""
    spare_count = len(state.means) - k
    utility_sums = np.zeros(len(state.means))
    batch_counts = np.zeros(len(state.means))  # that `utility_sums` cover, with the same decay
    for breath_index in range(breath_count):
        report_progress("moving centers", breath_index / breath_count)
        center_count = len(utility_sums)
        split_gains = np.zeros(center_count)
        for _ in range(STEPS_PER_BREATH):
            batch = draw_batch()
            statistics = state.update_centers(batch, weight_decay=0)
            # A split removes about the variance along one axis, or in a small cluster the loss of one row.
            split_gains += statistics.cluster_inertia * (1 / batch.column_count + 1 / np.maximum(statistics.sizes, 1))
        # Only the last step counts: in the first, the two centers of a split are still too close to have margins.
        margins = batch.estimate_margins()
        if batch.weights is not None:
            margins = margins * batch.weights
        utility_sums += np.bincount(batch.get_labels(), margins, center_count)
        batch_counts += 1

        remaining_fraction = 1 - (breath_index + 1) / breath_count
        target_count = k + int(np.ceil(spare_count * remaining_fraction))
        split_count = int(np.ceil(spare_count * remaining_fraction / 2))
        removal_count = center_count - target_count + split_count
        survivors, is_frozen = _select_survivors(state, utility_sums / batch_counts, removal_count)
        parents = survivors[np.argsort(-split_gains[survivors], kind="stable")[: target_count - len(survivors)]]

        # The utility of a center is obsolete once it is split or its neighbor is removed.
        decay = np.full(center_count, _UTILITY_DECAY)
        decay[parents] = 0
        decay[is_frozen] = 0
        source_indices = np.concatenate([survivors, parents])
        utility_sums = (utility_sums * decay)[source_indices]
        batch_counts = (batch_counts * decay)[source_indices]
        offsets = _draw_split_offsets(state, parents, batch, rng)
        state.means = np.concatenate([state.means[survivors], state.means[parents] + offsets])
        state.cluster_weights = state.cluster_weights[source_indices]


def _select_survivors(state: MiniBatchState, utility: Array, removal_count: int) -> tuple[Array, Array]:
    """Remove `removal_count` centers of low `utility`. Return the indices of the others, and a mask of frozen ones.

    A center is removed only while its nearest neighbor remains, which is then frozen: both utilities were low only
    while the other center existed. Frozen centers are removed last.
    """
    keep_mask = np.ones(len(utility), bool)
    is_frozen = np.zeros(len(utility), bool)
    centers = state.centers
    while removal_count:
        survivors = np.flatnonzero(keep_mask)
        order = np.lexsort((utility[survivors], is_frozen[survivors]))
        candidates = survivors[order[: _CANDIDATES_PER_REMOVAL * removal_count]]
        are_all_frozen = is_frozen[candidates[0]]
        _, nearest_pairs = ExactIndex(centers[survivors], algorithm="brute").search_knn(centers[candidates], 2)
        for center_index, nearest_pair in zip(candidates.tolist(), survivors[nearest_pairs].tolist(), strict=True):
            neighbor_index = nearest_pair[nearest_pair[0] == center_index]
            if removal_count and keep_mask[neighbor_index] and (are_all_frozen or not is_frozen[center_index]):
                keep_mask[center_index] = False
                removal_count -= 1
                is_frozen[neighbor_index] |= state.cluster_weights[center_index] > 0
    return np.flatnonzero(keep_mask), is_frozen


def _draw_split_offsets(state: MiniBatchState, parents: Array, batch: KMeansDataset, rng: np.random.Generator) -> Array:
    """Return for each of `parents` a short step toward one of its rows, drawn with a preference for high losses."""
    labels = batch.get_labels()
    priorities = batch.estimate_losses() * rng.random(batch.row_count)
    if batch.weights is not None:
        priorities = priorities * batch.weights
    max_priorities = np.zeros(len(state.means))
    np.maximum.at(max_priorities, labels, priorities)
    top_indices = np.flatnonzero(priorities == max_priorities[labels])
    row_index_by_center = np.zeros(len(state.means), int)
    row_index_by_center[labels[top_indices]] = top_indices
    points = state.geometry.normalize_centers(batch.take_rows(row_index_by_center[parents]))
    return _SPLIT_OFFSET_FRACTION * (points - state.means[parents])
