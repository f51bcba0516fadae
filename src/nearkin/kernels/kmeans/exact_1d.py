"""Optimal segmentation of sorted values: minimize the inertia plus a penalty for each segment.

This is dynamic programming over the segments' starts. Segment costs satisfy the quadrangle inequality, so once a later
start is better than an earlier one for some stop, it is better for all later stops. A monotone queue therefore holds
all starts that can still be optimal.
"""

import numpy as np

from nearkin._typing import Array
from nearkin.kernels.jit.decorators import device_function, inline_function, jit_kernel, uint64

# The columns of `prefixes`. Row i describes the first i values: their weight, weighted sum, and optimal cost.
_WEIGHT, _SUM, _OPTIMAL_COST = range(3)
# The columns of `queue`: a segment start, and the first stop for which it is optimal.
_START, _FIRST_STOP = range(2)


@inline_function
def _compute_cost(prefixes: Array, start: int, stop: int) -> float:
    """Return the optimal cost up to `start` plus the cost of the segment from `start` to `stop`.

    Costs omit the weighted sum of the squared values, which is the same for every segmentation.
    """
    start_index = uint64(start)
    stop_index = uint64(stop)
    segment_sum = prefixes[stop_index, _SUM] - prefixes[start_index, _SUM]
    segment_weight = prefixes[stop_index, _WEIGHT] - prefixes[start_index, _WEIGHT]
    explained_squares = segment_sum * segment_sum / segment_weight if segment_weight > 0 else 0.0
    return prefixes[start_index, _OPTIMAL_COST] - explained_squares


@inline_function
def _find_crossover(prefixes: Array, old_start: int, new_start: int, low: int, estimate: int, max_stop: int) -> int:
    """Return the first stop after `low` at which `new_start` costs no more than `old_start`, or `max_stop + 1`."""
    high = max_stop + 1
    step = 1
    stop = min(max(estimate, low + 1), max_stop)
    while low + 1 < high:  # exponential search from `estimate`, then bisection
        if _compute_cost(prefixes, new_start, stop) <= _compute_cost(prefixes, old_start, stop):
            high = stop
            stop -= step
        else:
            low = stop
            stop += step
        step *= 2
        if not low < stop < high:
            stop = (low + high) // 2
            step = max_stop  # every later step leaves the interval too, which selects bisection
    return high


@device_function
def _solve_run(prefixes: Array, value_count: int, penalty: float, queue: Array, best_starts: Array) -> None:
    """For each stop up to `value_count`, write its optimal cost to `prefixes` and its last segment's start."""
    head = 0
    tail = 0
    crossover = 0
    queue[0, _START] = 0
    queue[0, _FIRST_STOP] = 0
    for stop in range(1, value_count + 1):
        while head < tail and queue[head + 1, _FIRST_STOP] <= stop:
            head += 1
        best_start = queue[head, _START]
        prefixes[stop, _OPTIMAL_COST] = _compute_cost(prefixes, best_start, stop) + penalty
        best_starts[stop] = best_start
        if stop == value_count:
            continue

        # Queue `stop` as a start, unless it is worse even at the last stop, and drop the starts that it dominates.
        if _compute_cost(prefixes, stop, value_count) > _compute_cost(prefixes, queue[tail, _START], value_count):
            continue
        while tail > head:
            first_stop = queue[tail, _FIRST_STOP]
            new_cost = _compute_cost(prefixes, stop, first_stop)
            if not new_cost <= _compute_cost(prefixes, queue[tail, _START], first_stop):
                break
            tail -= 1
        low = max(queue[tail, _FIRST_STOP], stop)
        crossover = _find_crossover(prefixes, queue[tail, _START], stop, low, crossover, value_count)
        tail += 1
        queue[tail, _START] = stop
        queue[tail, _FIRST_STOP] = crossover


@jit_kernel
def _mark_cuts(values: Array, weights: Array, penalty: float, is_cut: Array) -> None:
    """Set `is_cut` at each segment's start, and at `len(values)`."""
    value_count = len(values)
    prefixes = np.zeros((value_count + 1, 3))
    queue = np.empty((value_count + 1, 2), np.int32)
    best_starts = np.empty(value_count + 1, np.int32)
    run_start = 0
    for run_stop in range(1, value_count + 1):
        # Two adjacent values are always separated if joining them costs more than `penalty`. Each run between such
        # cuts is solved alone, relative to its own median, which limits cancellation in the prefix sums.
        if run_stop < value_count:
            difference = values[run_stop] - values[run_stop - 1]
            if difference**2 * min(weights[run_stop], weights[run_stop - 1]) <= 2 * penalty:
                continue
        origin = values[(run_start + run_stop) // 2]
        run_length = run_stop - run_start
        for offset in range(run_length):
            weight = weights[run_start + offset]
            prefixes[offset + 1, _WEIGHT] = prefixes[offset, _WEIGHT] + weight
            prefixes[offset + 1, _SUM] = prefixes[offset, _SUM] + weight * (values[run_start + offset] - origin)
        _solve_run(prefixes, run_length, penalty, queue, best_starts)
        cut = run_length
        while cut:
            is_cut[run_start + cut] = True
            cut = best_starts[cut]
        run_start = run_stop
    is_cut[0] = True


def cut_with_penalty(values: Array, weights: Array, penalty: float) -> Array:
    """Return the start index of each optimal segment of the sorted `values`, followed by `len(values)`."""
    is_cut = np.zeros(len(values) + 1, bool)
    _mark_cuts(values, weights, penalty, is_cut)
    return np.flatnonzero(is_cut)
