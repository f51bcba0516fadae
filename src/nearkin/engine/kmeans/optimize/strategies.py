"""The combinations of optimizers for small and for large datasets. Each returns initial centers for Lloyd."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearkin._typing import Array
from nearkin.engine.kmeans.datasets.derived import create_margin_dataset
from nearkin.engine.kmeans.datasets.protocols import KMeansDataset, SamplingDataset
from nearkin.engine.kmeans.geometry import Geometry
from nearkin.engine.kmeans.optimize import effort
from nearkin.engine.kmeans.optimize.breathing import run_breathing
from nearkin.engine.kmeans.optimize.coreset import Coreset, build_micro_clusters, merge_duplicate_rows
from nearkin.engine.kmeans.optimize.minibatch import MiniBatchState, create_seeded_state
from nearkin.engine.kmeans.optimize.sampling import BatchSampler
from nearkin.engine.kmeans.optimize.sensitivity import create_sensitivity_sampler
from nearkin.engine.kmeans.optimize.swaps import solve_by_swaps
from nearkin.engine.kmeans.seeding import Seeder, seed_dataset

Solver = Callable[[Coreset, int, np.random.Generator], Array]  # returns k centers for more than k points


def optimize_small(dataset: SamplingDataset, k: int, solver: Solver, rng: np.random.Generator) -> Array:
    """Run `solver` on all distinct rows."""
    return _solve_coreset(dataset.geometry, merge_duplicate_rows(dataset), k, solver, rng)


def optimize_large(dataset: KMeansDataset, k: int, seeder: Seeder, rng: np.random.Generator) -> Array:
    """Run the swap search on micro-clusters if enough of them are affordable, or else breathing k-means."""
    sampler = create_sensitivity_sampler(dataset, k, rng)
    max_work = effort.get_large_search_work(dataset, sampler.population_size, k)
    is_skewed = not sampler.is_uniform
    point_count = effort.choose_micro_cluster_count(dataset, sampler.population_size, k, max_work, is_skewed)
    solver = partial(solve_by_swaps, seeder, max_work=max_work)
    if point_count is not None:
        return _optimize_on_micro_clusters(dataset, sampler, point_count, k, solver, rng)
    if effort.is_small_problem(dataset, k, is_skewed):
        return optimize_small(dataset, k, solver, rng)
    return _optimize_by_breathing(dataset, sampler, k, seeder, rng)


def optimize_on_coreset(dataset: KMeansDataset, k: int, solver: Solver, rng: np.random.Generator) -> Array:
    """Run an expensive `solver` on as many micro-clusters as it can handle."""
    point_count = effort.choose_global_coreset_size(dataset.column_count, k)
    if dataset.row_count <= effort.SEEDING_ROWS_PER_POINT * point_count:
        return optimize_small(dataset, k, solver, rng)
    sampler = create_sensitivity_sampler(dataset, k, rng)
    return _optimize_on_micro_clusters(dataset, sampler, point_count, k, solver, rng)


def _solve_coreset(geometry: Geometry, coreset: Coreset, k: int, solver: Solver, rng: np.random.Generator) -> Array:
    """Run `solver`. With at most `k` points, return those instead, and repeat the last."""
    point_count = len(coreset.points)
    if point_count <= k:
        return geometry.normalize_centers(coreset.points[np.minimum(np.arange(k), point_count - 1)])
    return geometry.normalize_centers(solver(coreset, k, rng))


def _optimize_on_micro_clusters(
    dataset: SamplingDataset, sampler: BatchSampler, point_count: int, k: int, solver: Solver, rng: np.random.Generator
) -> Array:
    """Run `solver` on about `point_count` micro-clusters, then refine its centers by mini-batch steps."""
    coreset = build_micro_clusters(sampler, point_count, rng)
    state = MiniBatchState(dataset.geometry, _solve_coreset(dataset.geometry, coreset, k, solver, rng))
    batch_size = effort.choose_batch_size(dataset, k)
    step_count = effort.choose_refinement_step_count(dataset, sampler.population_size, k, batch_size)
    state.refine_centers(sampler, batch_size, step_count)
    return state.get_sorted_centers()


def _optimize_by_breathing(
    dataset: KMeansDataset, sampler: BatchSampler, k: int, seeder: Seeder, rng: np.random.Generator
) -> Array:
    schedule = effort.plan_breathing(dataset, sampler.population_size, k, not sampler.is_uniform)
    sampler.prepare_batches(schedule.batch_size)
    seeds = seed_dataset(seeder, sampler.draw_batch(schedule.seeding_sample_size), k + schedule.spare_count, rng)
    state = create_seeded_state(seeds, sampler, schedule.seeding_sample_size)
    if schedule.use_all_rows:
        full_batch = create_margin_dataset(dataset)
        run_breathing(state, lambda: full_batch, k, schedule.breath_count, rng)
    else:
        run_breathing(state, partial(sampler.draw_batch, schedule.batch_size), k, schedule.breath_count, rng)
        state.refine_centers(sampler, schedule.batch_size, schedule.refinement_step_count)
    return state.get_sorted_centers()
