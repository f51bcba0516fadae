"""k-means++ on the distance tile. Each step draws TILE_HEIGHT candidates, and keeps the best one or all of them.

A row's *loss* is its score against the nearest seed, which is proportional to their squared distance.
"""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import inline_function, jit_kernel
from nearkin.kernels.jit.processor import LANE_COUNT, PANEL_WIDTH, TILE_HEIGHT
from nearkin.kernels.metrics.base import Metric, embed_row
from nearkin.kernels.simd.packing import PackedWords, ScalarQuantizer, get_embedding_size, pack_row
from nearkin.kernels.simd.tile import compute_tile
from nearkin.kernels.simd.vectors import convert_dtype, fill_array, load_vector, make_zeros, reduce_sum, store_vector

_RUN_LENGTH = 64  # consecutive rows whose losses are summed together; whole panels on every processor


@inline_function
def _sample_row(weights: Array, losses: Array, cumulative_losses: Array, row_count: int, uniform_draw: float) -> int:
    """Return a row with probability proportional to weight * loss, whose sums by run are `cumulative_losses`."""
    remainder = uniform_draw * cumulative_losses[-1]
    low = 0
    high = len(cumulative_losses) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative_losses[middle] <= remainder:
            low = middle + 1
        else:
            high = middle
    if low:
        remainder -= cumulative_losses[low - 1]
    sampled_row = 0
    for row in range(low * _RUN_LENGTH, min((low + 1) * _RUN_LENGTH, row_count)):
        if remainder >= 0 and weights[row] * losses[row] > 0:
            sampled_row = row
            remainder -= weights[row] * losses[row]
    return sampled_row


@jit_kernel
def add_seeds(
    metric: Metric,
    quantizer: ScalarQuantizer,
    data: Array,
    panels: PackedWords,
    weights: Array,
    losses: Array,
    uniform_draws: Array,
    is_first_call: bool,
    is_greedy: bool,
    seeds: Array,
) -> None:
    """Run one step for each row of `uniform_draws`, and write its candidates' row indices to `seeds[step]`.

    If `is_greedy`, the candidate that leaves the least inertia is copied to `seeds[step, 0]`, and only it lowers
    `losses`. Otherwise all candidates do. `weights` and `losses` are float32, padded to whole panels. `weights` is
    padded with zeros, and `losses` is all ones when `is_first_call`.
    """
    padded_count = len(losses)
    panel_count = padded_count // PANEL_WIDTH
    embedding = np.zeros(get_embedding_size(metric, data.shape[1]))
    candidate_words = np.empty((TILE_HEIGHT, quantizer.stride), quantizer.word_prototype.dtype)
    packed_candidates = PackedWords(candidate_words, np.empty(TILE_HEIGHT, np.int32))
    scores = np.empty(TILE_HEIGHT * PANEL_WIDTH, quantizer.score_prototype.dtype)  # [candidate, lane]
    candidate_losses = np.empty(TILE_HEIGHT * padded_count, losses.dtype)  # [candidate, row]
    cumulative_losses = np.empty((padded_count + _RUN_LENGTH - 1) // _RUN_LENGTH)
    candidate_inertia = np.empty(TILE_HEIGHT * LANE_COUNT)  # [candidate, lane]
    for step in range(len(uniform_draws)):
        total_loss = 0.0
        for run in range(len(cumulative_losses)):
            run_losses = make_zeros(np.float32)
            for offset in range(run * _RUN_LENGTH, min((run + 1) * _RUN_LENGTH, padded_count), LANE_COUNT):
                run_losses += load_vector(weights, offset) * load_vector(losses, offset)
            total_loss += reduce_sum(run_losses)
            cumulative_losses[run] = total_loss

        is_first_seed = is_first_call and step == 0
        for candidate in range(TILE_HEIGHT):
            draw_index = 0 if is_first_seed else candidate  # the first step's candidates are all the same row
            row = _sample_row(weights, losses, cumulative_losses, len(data), uniform_draws[step, draw_index])
            seeds[step, candidate] = row
            embed_row(metric, data, seeds[step, candidate], False, embedding)
            packed_candidates.biases[candidate] = pack_row(quantizer, embedding, True, candidate_words, candidate)[0]

        fill_array(candidate_inertia, 0)
        for panel in range(panel_count):
            compute_tile(metric, packed_candidates, 0, panels, panel, scores, ())
            for lane in range(0, PANEL_WIDTH, LANE_COUNT):
                offset = panel * PANEL_WIDTH + lane
                old_losses = max(load_vector(losses, offset), np.inf if is_first_seed else 0.0)
                row_weights = load_vector(weights, offset)
                min_losses = old_losses
                for candidate in range(TILE_HEIGHT):
                    score = convert_dtype(load_vector(scores, candidate * PANEL_WIDTH + lane), np.float32)
                    new_losses = min(max(score, 0), old_losses)
                    min_losses = min(min_losses, new_losses)
                    if is_greedy:
                        store_vector(candidate_losses, candidate * padded_count + offset, new_losses)
                        inertia = load_vector(candidate_inertia, candidate * LANE_COUNT)
                        inertia += convert_dtype(new_losses * row_weights, np.float64)
                        store_vector(candidate_inertia, candidate * LANE_COUNT, inertia)
                store_vector(losses, offset, min_losses)

        if is_greedy:
            best_candidate = 0
            for candidate in range(1, TILE_HEIGHT):
                min_inertia = reduce_sum(load_vector(candidate_inertia, best_candidate * LANE_COUNT))
                if reduce_sum(load_vector(candidate_inertia, candidate * LANE_COUNT)) < min_inertia:
                    best_candidate = candidate
            seeds[step, 0] = seeds[step, best_candidate]
            for offset in range(0, padded_count, LANE_COUNT):
                store_vector(losses, offset, load_vector(candidate_losses, best_candidate * padded_count + offset))
