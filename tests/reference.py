"""Reference implementations in plain NumPy, and generators of edge case data."""

import numpy as np
from hypothesis import strategies as st

DISTRIBUTIONS = ("normal", "ties", "copies", "offset", "tails", "wild", "timestamp", "tiny", "huge", "constant")
# Row counts around the tile's height and the panel widths.
EDGE_ROW_COUNTS = (1, 2, 5, 6, 7, 15, 16, 17, 63, 64, 65, 127, 129, 300, 1100)
seed_strategy = st.integers(0, 2**32 - 1)


def make_edge_case_data(distribution, row_count, column_count, rng):
    """Return random data from `distribution`, one of `DISTRIBUTIONS`."""
    data = rng.normal(size=(row_count, column_count))
    if distribution == "ties":
        return rng.integers(0, 3, data.shape).astype(float)
    if distribution == "copies":
        return data[rng.integers(0, 1 + row_count // 20, row_count)]
    if distribution == "tails":
        return rng.standard_cauchy(data.shape)
    if distribution == "wild":
        data[rng.integers(row_count)] *= 1e9
    if distribution == "timestamp":
        data[:, 0] = 1.7e9 + rng.uniform(0, 1e6, row_count)
    scale = {"tiny": 1e-30, "huge": 1e30, "constant": 0}.get(distribution, 1)
    offset = 1e6 if distribution == "offset" else 0.0
    return data * scale + offset


def make_blobs(row_count, column_count, k, rng, spread=10):
    """Return (data, labels) for `k` unit Gaussians, whose centers have the standard deviation `spread`."""
    labels = np.arange(row_count) % k
    return rng.normal(size=(k, column_count))[labels] * spread + rng.normal(size=(row_count, column_count)), labels


def sum_in_fixed_order(terms):
    """Sum over the last axis in the exact routine's order: eight partial sums, joined pairwise, then the remainder."""
    tail_start = terms.shape[-1] & -8
    partial_sums = np.zeros((*terms.shape[:-1], 8))
    for column in range(0, tail_start, 8):
        partial_sums += terms[..., column : column + 8]
    while partial_sums.shape[-1] > 1:
        partial_sums = partial_sums[..., ::2] + partial_sums[..., 1::2]
    total = partial_sums[..., 0]
    for column in range(tail_start, terms.shape[-1]):
        total = total + terms[..., column]
    return total


def compute_distances(queries, data, metric="euclidean", p=2, w=1.0, V=None, VI=None):
    """Return the [query, row] matrix of distances."""
    left = np.asarray(queries, float)[:, None]
    right = np.asarray(data, float)[None]
    differences = abs(left - right)
    if metric == "correlation":
        left, right = (operand - operand[..., :1] for operand in (left, right))
        left, right = (operand - operand.mean(axis=2, keepdims=True) for operand in (left, right))
    if metric in ("cosine", "correlation"):
        norms = [np.sqrt((operand**2).sum(axis=2, keepdims=True)) for operand in (left, right)]
        left, right = (
            operand / np.where(norm > 0, norm, 1) for operand, norm in zip((left, right), norms, strict=True)
        )
        return np.where((norms[0] * norms[1])[..., 0] > 0, ((left - right) ** 2).sum(axis=2) / 2, 1)
    if metric == "haversine":
        haversines = np.sin(differences / 2) ** 2
        return 2 * np.arcsin(
            np.sqrt(
                np.minimum(haversines[..., 0] + np.cos(left[..., 0]) * np.cos(right[..., 0]) * haversines[..., 1], 1)
            )
        )
    return {
        "euclidean": lambda: np.sqrt((differences**2).sum(axis=2)),
        "sqeuclidean": lambda: (differences**2).sum(axis=2),
        "manhattan": lambda: differences.sum(axis=2),
        "chebyshev": lambda: differences.max(axis=2),
        "minkowski": lambda: (w * differences**p).sum(axis=2) ** (1 / p),
        "seuclidean": lambda: np.sqrt((differences**2 / V).sum(axis=2)),
        "mahalanobis": lambda: np.sqrt(np.einsum("qri,ij,qrj->qr", left - right, VI, left - right)),
        "inner_product": lambda: 0.0 - sum_in_fixed_order(left * right),
        "hamming": lambda: (differences != 0).mean(axis=2),
        "jaccard": lambda: (
            ((left != 0) != (right != 0)).sum(axis=2) / np.maximum(((left != 0) | (right != 0)).sum(axis=2), 1)
        ),
    }[metric]()


def find_nearest(distance_matrix, k):
    """Return the distances and indices of each query's `k` nearest rows. Ties go to the lower index."""
    indices = np.argsort(distance_matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distance_matrix, indices, axis=1), indices


def compute_vote_weights(distance_matrix, k, weights="uniform", sample_weight=None):
    """Return normalized [query, row] vote weights. Rows tied at the k-th distance divide the remaining votes."""
    sample_weight = np.ones(distance_matrix.shape[1]) if sample_weight is None else sample_weight
    distance_matrix = np.where(sample_weight > 0, distance_matrix, np.inf)
    kth_distances = np.sort(distance_matrix, axis=1)[:, k - 1 : k]
    is_nearer = distance_matrix < kth_distances
    is_tied = distance_matrix == kth_distances
    vote_weights = is_nearer + is_tied * (k - is_nearer.sum(axis=1, keepdims=True)) / is_tied.sum(axis=1, keepdims=True)
    if weights == "distance":
        is_exact_match = distance_matrix == 0
        vote_weights = vote_weights * np.where(
            is_exact_match.any(axis=1, keepdims=True), is_exact_match, 1 / np.where(is_exact_match, 1, distance_matrix)
        )
    vote_weights = vote_weights * sample_weight
    return vote_weights / vote_weights.sum(axis=1, keepdims=True)


def run_lloyd(data, centers, max_iter, weights=None):
    """Return each assignment's (labels, inertia), and the final centers. No cluster may become empty."""
    data = np.asarray(data, float)
    centers = np.array(centers, float)
    history = []
    weights = np.ones(len(data)) if weights is None else weights
    while True:
        distance_matrix = compute_distances(data, centers)
        labels = distance_matrix.argmin(axis=1)
        history.append((labels, weights @ distance_matrix.min(axis=1) ** 2))
        has_converged = len(history) > 1 and (history[-2][0] == labels).all()
        if len(history) > max_iter or has_converged:
            return history, centers
        centers = np.array(
            [
                np.average(data[labels == center_index], 0, weights[labels == center_index])
                for center_index in range(len(centers))
            ]
        )


def solve_1d_kmeans(values, k):
    """Return the minimum inertia of `k` clusters, by dynamic programming over the sorted `values`."""
    values = np.sort(values)
    segment_inertia = [
        [values[start:stop].var() * (stop - start) if stop > start else 0 for stop in range(len(values) + 1)]
        for start in range(len(values) + 1)
    ]
    min_inertia = segment_inertia[0]
    for _ in range(k - 1):
        min_inertia = [
            min(min_inertia[start] + segment_inertia[start][stop] for start in range(stop + 1))
            for stop in range(len(values) + 1)
        ]
    return min_inertia[-1]
