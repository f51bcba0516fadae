"""Initial centers: random rows, or greedy k-means++."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nearkin._typing import Array
from nearkin.engine.data.conversion import as_kernel_array, round_up
from nearkin.engine.data.packing import pack_array
from nearkin.engine.data.quantization import ValueRanges, list_precisions
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.matrices import compute_center_distances, is_tiny, take_dense_rows
from nearkin.engine.runtime.costs import MAX_SEEDING_CALL_CYCLES, estimate_seeding_step_cycles
from nearkin.engine.runtime.threads import split_range
from nearkin.kernels.jit.processor import PANEL_WIDTH, TILE_HEIGHT
from nearkin.kernels.kmeans.seeding import add_seeds

Seeder = Callable[[Geometry, Any, Array | None, int, np.random.Generator], Array]  # geometry, data, weights, k, rng
LossFunction = Callable[[Array], Array]  # from the indices of candidates to the losses [candidate, row]

SEEDING_PRECISIONS = ("int16", "float32")
_CANDIDATE_COUNT = TILE_HEIGHT  # for each seed; one tile scores them all
_MAX_FLOAT32_TERM_COUNT = 2**24  # values times steps, above which int16 is tried. Empirical; it changes the seeds


def seed_dataset(seeder: Seeder, dataset: KMeansDataset, k: int, rng: np.random.Generator) -> Array:
    """Apply `seeder` to the rows of `dataset`."""
    return seeder(dataset.geometry, dataset.data, dataset.weights, k, rng)


def draw_random_seeds(geometry: Geometry, data: Any, weights: Array | None, k: int, rng: np.random.Generator) -> Array:
    """Draw `k` rows in proportion to `weights`, with replacement only if fewer than `k` have weight."""
    probabilities = None if weights is None else weights / weights.sum()
    available_count = data.shape[0] if probabilities is None else np.count_nonzero(probabilities)
    indices = rng.choice(data.shape[0], k, replace=bool(available_count < k), p=probabilities)
    return geometry.normalize_centers(take_dense_rows(data, indices))


def draw_greedy_seeds(geometry: Geometry, data: Any, weights: Array | None, k: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++: each seed is the best of a few rows, drawn in proportion to their weighted losses."""
    weights = _normalize_weights(data, weights)
    uniform_draws = rng.random((k, _CANDIDATE_COUNT))
    if not isinstance(data, np.ndarray):
        indices = _select_seed_indices(_create_sparse_loss_function(geometry, data), weights, uniform_draws)
    elif is_tiny(data):
        indices = _select_seed_indices(_create_dense_loss_function(geometry, data), weights, uniform_draws)
    else:
        precisions = _list_seeding_precisions(geometry, data, k)
        indices = draw_candidates(geometry, data, weights, uniform_draws, precisions, is_greedy=True)[:, 0]
    return geometry.normalize_centers(take_dense_rows(data, indices))


def draw_batched_seeds(geometry: Geometry, data: Any, weights: Array | None, k: int, rng: np.random.Generator) -> Array:
    """Draw about `k` rows, possibly with duplicates. Keeping all candidates is several times as fast as greedy."""
    if not isinstance(data, np.ndarray) or is_tiny(data):
        return draw_greedy_seeds(geometry, data, weights, k, rng)
    weights = _normalize_weights(data, weights)
    step_count = 1 + k // _CANDIDATE_COUNT
    uniform_draws = rng.random((step_count, _CANDIDATE_COUNT))
    precisions = _list_seeding_precisions(geometry, data, step_count)
    indices = draw_candidates(geometry, data, weights, uniform_draws, precisions, is_greedy=False)
    return geometry.normalize_centers(take_dense_rows(data, indices.ravel()))


def _normalize_weights(data: Any, weights: Array | None) -> Array:
    return np.ones(data.shape[0]) if weights is None else weights / weights.max()


def _list_seeding_precisions(geometry: Geometry, data: Array, step_count: int) -> Sequence[str]:
    is_large = data.size * step_count > _MAX_FLOAT32_TERM_COUNT
    if is_large and "int16" in list_precisions(geometry.metric, data.shape[1]):
        return SEEDING_PRECISIONS
    return ("float32",)


def draw_candidates(
    geometry: Geometry, data: Array, weights: Array, uniform_draws: Array, precisions: Sequence[str], is_greedy: bool
) -> Array:
    """Run `add_seeds` and return its row indices, in the shape of `uniform_draws`.

    It uses the first of `precisions` that clips no far row, or else the last.
    """
    metric = geometry.metric
    value_ranges = ValueRanges(metric, data)
    data = as_kernel_array(data)
    for precision in precisions:
        quantizer = value_ranges.create_quantizer(precision)
        panels, quantization_errors, *_ = pack_array(metric, quantizer, data)
        if quantization_errors.max() < quantizer.half_range:  # clipping would hide the far rows that most need a center
            break
    padded_row_count = round_up(len(data), PANEL_WIDTH)
    sampling_weights = np.zeros(padded_row_count, np.float32)
    sampling_weights[: len(data)] = weights
    losses = np.ones(padded_row_count, np.float32)
    step_cycles = estimate_seeding_step_cycles(precision, padded_row_count, data.shape[1])
    indices = np.empty(uniform_draws.shape, np.int64)
    for steps in split_range(len(uniform_draws), 1, int(MAX_SEEDING_CALL_CYCLES / step_cycles)):
        is_first_call = steps.start == 0
        add_seeds(
            metric,
            quantizer,
            data,
            panels,
            sampling_weights,
            losses,
            uniform_draws[steps],
            is_first_call,
            is_greedy,
            indices[steps],
        )
    return indices


def _create_dense_loss_function(geometry: Geometry, data: Array) -> LossFunction:
    def compute_losses(indices: Array) -> Array:
        distances = compute_center_distances(geometry, data, take_dense_rows(data, indices))
        return geometry.distances_to_losses(distances).T

    return compute_losses


def _create_sparse_loss_function(geometry: Geometry, data: Any) -> LossFunction:
    """The function expands squared distances into dot products, and omits the constant `loss_scale`."""
    data, squared_norms = geometry.normalize_sparse_rows(data)
    transposed = data.T.tocsr()

    def compute_losses(indices: Array) -> Array:
        dot_products = (data[indices] @ transposed).toarray()
        return np.maximum(squared_norms[indices, None] + squared_norms - 2 * dot_products, 0)

    return compute_losses


def _select_seed_indices(compute_losses: LossFunction, weights: Array, uniform_draws: Array) -> Array:
    """Greedy k-means++ in NumPy, with one seed for each row of `uniform_draws`."""
    seed_indices: list[int] = []
    losses = np.ones(len(weights))
    for step_draws in uniform_draws:
        is_first_seed = not seed_indices
        if is_first_seed:
            step_draws = step_draws[:1]
        cumulative_losses = np.cumsum(weights * losses)
        candidates = np.searchsorted(cumulative_losses[:-1], step_draws * cumulative_losses[-1], "right")
        candidate_losses = compute_losses(candidates)
        if not is_first_seed:
            candidate_losses = np.minimum(candidate_losses, losses)
        best_index = np.einsum("ij,j->i", candidate_losses, weights).argmin()
        seed_indices.append(candidates[best_index])
        losses = candidate_losses[best_index]
    return np.array(seed_indices)


SEEDERS: dict[str, Seeder] = {"k-means++": draw_greedy_seeds, "random": draw_random_seeds}
