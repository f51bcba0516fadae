"""The contract of `Assigner`, for every kernel and precision."""

from functools import partial

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.engine.data.quantization import QuantizerSequence, ValueRanges, list_precisions
from nearkin.engine.kmeans.datasets.assigners.direct import DirectAssigner
from nearkin.engine.kmeans.datasets.assigners.tile import TileAssigner
from nearkin.engine.kmeans.datasets.dense import DenseDataset
from nearkin.engine.kmeans.geometry import EUCLIDEAN

pytestmark = pytest.mark.portable

PRECISIONS = list_precisions(EUCLIDEAN.metric, 2)
MARGIN_FACTORIES = {"direct": DirectAssigner} | {
    f"all_pairs-{precision}": partial(TileAssigner, use_bounds=False, precision=precision) for precision in PRECISIONS
}
FACTORIES = {
    **MARGIN_FACTORIES,
    **{f"bounded-{precision}": partial(TileAssigner, use_bounds=True, precision=precision) for precision in PRECISIONS},
    "single_pass": partial(TileAssigner, multi_pass=False),
}
parametrize_assigners = pytest.mark.parametrize("create_assigner", FACTORIES.values(), ids=FACTORIES)


def compute_expected_labels(data, centers):
    return reference.compute_distances(data, centers).argmin(axis=1)


@parametrize_assigners
@given(
    st.sampled_from(reference.DISTRIBUTIONS),
    st.sampled_from((np.float64, np.float32)),
    st.sampled_from(((1, 3), (17, 1), (63, 47), (1000, 2), (777, 5), (300, 48), (130, 49))),
    st.integers(1, 14),
    reference.seed_strategy,
)
def test_predict_labels_matches_the_reference(create_assigner, distribution, dtype, shape, k, seed):
    row_count, column_count = shape
    rng = np.random.default_rng(seed)
    data = reference.make_edge_case_data(distribution, row_count + k, column_count, rng).astype(dtype)
    centers = data[-k:].astype(np.float64)
    assert_array_equal(create_assigner(EUCLIDEAN, data).predict_labels(centers), compute_expected_labels(data, centers))


@parametrize_assigners
@pytest.mark.parametrize("k", [1, 7, 150])  # 150 centers form several groups of bounds
def test_update_labels_follows_moving_centers(create_assigner, k, rng):
    data = rng.normal(size=(501, 40))
    centers = data[:k].copy()
    assigner = create_assigner(EUCLIDEAN, data)
    assigner.reset_centers(centers)
    previous_labels = assigner.center_indices[0]
    for step_size in (0, 0.01, 0, 2, 0.1):
        centers = centers + step_size * rng.normal(size=centers.shape)
        moved_count = assigner.update_labels(centers)
        expected = compute_expected_labels(data, centers)
        assert_array_equal(assigner.get_labels(), expected.astype(np.int32), strict=True)
        assert_array_equal(assigner.center_indices[assigner.membership.slots[: len(data)]], expected)
        assert_array_equal(assigner.center_values, centers)
        assert_array_equal(assigner.center_embeddings, centers)
        assert moved_count == np.count_nonzero(expected != previous_labels)
        losses = assigner.estimate_losses()
        assert losses is None or (losses >= 0.999 * np.square(data - centers[expected]).sum(axis=1)).all()
        previous_labels = expected


@parametrize_assigners
def test_permute_clusters_moves_no_row(create_assigner, rng):
    data = rng.normal(size=(501, 40))
    centers = data[:150]
    assigner = create_assigner(EUCLIDEAN, data)
    assigner.reset_centers(centers)
    assigner.update_labels(centers)
    order = rng.permutation(len(centers))
    assigner.permute_clusters(order)
    assert assigner.update_labels(centers[order]) == 0
    assert_array_equal(assigner.get_labels(), compute_expected_labels(data, centers[order]))


@pytest.mark.parametrize("create_assigner", MARGIN_FACTORIES.values(), ids=MARGIN_FACTORIES)
def test_margins_approximate_the_reference(create_assigner, rng):
    data = rng.random((501, 5))
    centers = rng.random((9, 5))
    assigner = create_assigner(EUCLIDEAN, data, with_margins=True)
    assigner.reset_centers(centers)
    assigner.update_labels(centers)
    losses = np.sort(reference.compute_distances(data, centers), axis=1) ** 2
    assert_allclose(assigner.estimate_losses(), losses[:, 0], atol=0.1)
    assert_allclose(assigner.estimate_margins(), losses[:, 1] - losses[:, 0], atol=0.1)
    assert assigner.estimate_margins().sum() == pytest.approx((losses[:, 1] - losses[:, 0]).sum(), rel=0.3)


@parametrize_assigners
def test_cluster_statistics_do_not_depend_on_the_assigner(create_assigner, rng):
    data = rng.normal(size=(501, 40))
    dataset = DenseDataset(data, None, EUCLIDEAN, assigner=create_assigner(EUCLIDEAN, data))
    default_dataset = DenseDataset(data, None, EUCLIDEAN)
    centers = data[:150]
    for _ in range(3):
        expected = default_dataset.assign_rows(centers)
        for actual_field, expected_field in zip(dataset.assign_rows(centers), expected, strict=True):
            assert_array_equal(actual_field, expected_field)
        centers = expected.means


def test_bounds_cannot_be_combined_with_margins():
    with pytest.raises(ValueError, match="with_margins"):
        TileAssigner(EUCLIDEAN, np.zeros((3, 2)), with_margins=True, use_bounds=True)


@pytest.mark.parametrize("create_assigner", MARGIN_FACTORIES.values(), ids=MARGIN_FACTORIES)
def test_utilities_hold_for_crowded_centers_and_for_those_outside_the_quantizer(create_assigner, rng):
    data = rng.gamma(2, size=(20_000, 2)) * [0.02, 300]
    data[1:4, 1] = [8e3, 1.2e4, 2e4]
    centers = data[:300].copy()
    assigner = create_assigner(EUCLIDEAN, data, with_margins=True)
    assigner.reset_centers(centers)
    assigner.update_labels(centers)
    losses = np.sort(reference.compute_distances(data, centers), axis=1) ** 2
    labels = assigner.get_labels()

    expected = np.bincount(labels, losses[:, 1] - losses[:, 0])
    assert_allclose(np.bincount(labels, assigner.estimate_margins()), expected, rtol=0.5)


@pytest.mark.parametrize("use_bounds", [False, True])
@settings(max_examples=12)
@given(st.sampled_from((1e-170, 1e-90, 1, 1e90, 1e120)), st.booleans(), reference.seed_strategy)
def test_rows_and_centers_outside_the_ball_get_exact_labels(use_bounds, scale, is_integer, seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(1000, 70)) * 10
    far_indices = rng.choice(len(data), 4, replace=False)
    data[far_indices] = data[0] * np.array([[3], [-3], [1e4], [-1e20]])  # opposite rows have the highest scores
    data = np.rint(data) if is_integer else data
    centers = data[np.r_[far_indices, :40]] + rng.normal(size=(44, 70))
    assigner = TileAssigner(EUCLIDEAN, data * scale, use_bounds=use_bounds, precision="int16")
    assigner.reset_centers(centers * scale)
    for moved_centers in (centers, centers * 0.9):
        assigner.update_labels(moved_centers * scale)
        distances = reference.compute_distances(data, moved_centers)
        assert_allclose(distances[np.arange(len(data)), assigner.get_labels()], distances.min(axis=1), rtol=1e-12)


def test_wide_rows_get_finer_steps_from_a_ball_than_from_a_box(rng):
    data = rng.normal(size=(3000, 200))
    quantizers = QuantizerSequence(EUCLIDEAN.metric, data)
    assert quantizers.create_quantizer().scale > 2 * ValueRanges(EUCLIDEAN.metric, data).create_quantizer("int16").scale
