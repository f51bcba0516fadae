"""Batches and samples of partitions are unbiased, and hold the rows that matter."""

import numpy as np
import pytest
import reference
from hypothesis import given
from numpy.testing import assert_allclose

from nearkin.engine.data.partitions import LocalPartitionedArray
from nearkin.engine.kmeans.datasets.factory import create_dataset
from nearkin.engine.kmeans.geometry import EUCLIDEAN
from nearkin.engine.kmeans.optimize.partition_sampling import draw_sensitivity_sample, draw_weight_sample
from nearkin.engine.kmeans.optimize.sampling import cap_probabilities, find_threshold
from nearkin.engine.kmeans.optimize.sensitivity import create_sensitivity_sampler

pytestmark = pytest.mark.portable


@given(reference.seed_strategy)
def test_capped_probabilities_sum_to_the_sample_size(seed):
    rng = np.random.default_rng(seed)
    scores = rng.lognormal(0, rng.uniform(0, 30), 200) * (rng.random(200) < rng.uniform(0.1, 1))
    for multiplicities in (None, rng.uniform(1, 5, 200)):
        counts = np.ones(200) if multiplicities is None else multiplicities
        sample_size = rng.uniform(1, 150)
        probabilities = cap_probabilities(scores, find_threshold(scores, sample_size, multiplicities))
        assert_allclose(probabilities @ counts, min(sample_size, counts[scores > 0].sum()))


def compute_mean_loss(data, weights, centers):
    return np.average(reference.compute_distances(data, centers).min(axis=1) ** 2, weights=weights)


@pytest.fixture(params=["tails", "weights", "hidden tails"])
def skewed_rows(request, rng):
    data = rng.standard_cauchy((60_000, 2))
    weights = None
    if request.param == "weights":
        data = rng.normal(size=data.shape)
        weights = rng.pareto(0.5, len(data)) * (rng.random(len(data)) < 0.5)
    if request.param == "hidden tails":  # the first column dominates until it has many centers
        data[:, 0] = rng.uniform(0, 1e5, len(data))
        data[:, 1] = 3e4 * (rng.random(len(data)) < 2e-4)
    return data, weights


def test_batch_estimates_the_inertia_of_skewed_rows(skewed_rows, rng):
    data, weights = skewed_rows
    centers = data[:50]
    sampler = create_sensitivity_sampler(create_dataset(data, weights, EUCLIDEAN), 50, rng)
    for _ in range(3):
        batch = sampler.draw_batch(2000)
        assert batch.row_count < 2 * 2000
        assert batch.weights.all()
        actual = compute_mean_loss(batch.data, batch.weights, centers)
        assert_allclose(actual, compute_mean_loss(data, weights, centers), rtol=0.1)


def test_partition_sample_estimates_the_inertia_of_skewed_rows(skewed_rows, rng):
    data, weights = skewed_rows
    blocks = np.split(data, [5, 20_000])
    partitions = LocalPartitionedArray([block.copy for block in blocks], list(map(len, blocks)), 2)
    partitions = partitions.with_weights(weights)
    weight_sample = draw_weight_sample(partitions, 4000, rng)
    sample = draw_sensitivity_sample(partitions, weight_sample, EUCLIDEAN, 50, 4000, rng).create_dataset(EUCLIDEAN, 1)
    assert sample.row_count < 1.5 * 4000
    actual = compute_mean_loss(sample.data, sample.weights, data[:50])
    assert_allclose(actual, compute_mean_loss(data, weights, data[:50]), rtol=0.1)


def test_rows_of_similar_importance_are_drawn_uniformly(rng):
    data, _ = reference.make_blobs(30_000, 8, 20, rng, spread=2)
    sampler = create_sensitivity_sampler(create_dataset(data, None, EUCLIDEAN), 20, rng)
    assert sampler.draw_batch(1000).weights is None


def test_a_batch_from_the_population_of_a_larger_one_is_unbiased(skewed_rows, rng):
    data, weights = skewed_rows
    centers = data[:50]
    sampler = create_sensitivity_sampler(create_dataset(data, weights, EUCLIDEAN), 50, rng)
    population = sampler.prepare_batches(12_000)
    batch = sampler.draw_batch(4000)

    assert sampler.prepare_batches(4000) is population
    expected = compute_mean_loss(data, weights, centers)
    assert compute_mean_loss(batch.data, batch.weights, centers) == pytest.approx(expected, rel=0.1)
