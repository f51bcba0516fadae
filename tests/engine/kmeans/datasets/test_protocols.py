"""The contracts of `LloydDataset`, `SamplingDataset` and `LossDataset`, for every storage and geometry."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from nearkin.engine.data.partitions import LocalPartitionedArray
from nearkin.engine.kmeans.datasets.dense import DenseDataset
from nearkin.engine.kmeans.datasets.partitioned import PartitionedDataset
from nearkin.engine.kmeans.datasets.small import SmallDataset
from nearkin.engine.kmeans.datasets.sparse import SparseDataset
from nearkin.engine.kmeans.geometry import GEOMETRIES, Geometry

pytestmark = pytest.mark.portable

ROW_COUNT = 400
COLUMN_COUNT = 6
K = 5


def create_sparse_dataset(data, weights, geometry):
    return SparseDataset(csr_array(data), weights, geometry)


def create_partitioned_dataset(data, weights, geometry):
    blocks = np.split(data, [3, 340])
    partitions = LocalPartitionedArray([block.copy for block in blocks], [len(block) for block in blocks], COLUMN_COUNT)
    return PartitionedDataset(partitions.with_weights(weights), geometry)


IN_MEMORY_FACTORIES = {
    "small": SmallDataset,
    "dense": partial(DenseDataset, with_margins=True),
    "sparse": create_sparse_dataset,
}
LLOYD_FACTORIES = IN_MEMORY_FACTORIES | {"partitioned": create_partitioned_dataset}


class Problem(NamedTuple):
    data: np.ndarray
    weights: np.ndarray | None
    geometry: Geometry

    def get_weights(self):
        return np.ones(ROW_COUNT) if self.weights is None else self.weights

    def draw_centers(self, rng, k=K):
        return self.geometry.normalize_centers(rng.normal(size=(k, COLUMN_COUNT)))

    def compute_loss_matrix(self, centers):
        distances = reference.compute_distances(self.data, centers, self.geometry.name)
        return distances**2 if self.geometry.name == "euclidean" else distances

    def compute_labels(self, centers):
        return self.compute_loss_matrix(centers).argmin(axis=1)

    def assert_statistics(self, statistics, centers):
        labels = self.compute_labels(centers)
        losses = self.compute_loss_matrix(centers).min(axis=1)
        weights = self.get_weights()
        assert_array_equal(statistics.sizes, np.bincount(labels, minlength=len(centers)))
        assert_allclose(statistics.cluster_weights, np.bincount(labels, weights, len(centers)))
        assert_allclose(statistics.cluster_inertia, np.bincount(labels, weights * losses, len(centers)))
        embeddings = self.geometry.normalize_centers(self.data)
        for label, center in enumerate(centers):
            member_weights = weights * (labels == label)
            expected = np.average(embeddings, 0, member_weights) if member_weights.any() else center
            assert_allclose(statistics.means[label], expected, atol=1e-12)


@pytest.fixture(params=GEOMETRIES)
def geometry(request):
    return GEOMETRIES[request.param]


@pytest.fixture(params=["unweighted", "weighted"])
def problem(request, geometry, rng):
    data = rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    data[:, 2:] *= rng.random((ROW_COUNT, COLUMN_COUNT - 2)) < 0.5
    weights = rng.integers(0, 4, ROW_COUNT) / 2 if request.param == "weighted" else None
    return Problem(data, weights, geometry)


@pytest.mark.parametrize("create_dataset", LLOYD_FACTORIES.values(), ids=LLOYD_FACTORIES)
class TestLloydDataset:
    def test_assign_matches_the_reference_in_every_pass(self, create_dataset, problem, rng):
        dataset = create_dataset(*problem)
        centers = problem.draw_centers(rng)
        previous_labels = -1
        for _ in range(3):
            statistics = dataset.assign_rows(centers)
            labels = problem.compute_labels(centers)
            problem.assert_statistics(statistics, centers)
            assert_array_equal(dataset.get_labels(), labels.astype(np.int32), strict=True)
            assert statistics.moved == np.count_nonzero(labels != previous_labels)
            previous_labels = labels
            centers = dataset.geometry.normalize_centers(statistics.means)

    def test_ties_go_to_the_lowest_index_and_an_empty_cluster_keeps_its_center(self, create_dataset, problem, rng):
        centers = problem.draw_centers(rng)
        centers[3] = centers[1]
        statistics = create_dataset(*problem).assign_rows(centers)
        assert statistics.sizes[3] == 0
        problem.assert_statistics(statistics, centers)

    def test_reset_labels_starts_a_first_assignment(self, create_dataset, problem, rng):
        dataset = create_dataset(*problem)
        centers = problem.draw_centers(rng)
        dataset.assign_rows(centers)
        for new_centers in (centers, problem.draw_centers(rng, K + 2)):
            dataset.reset_labels()
            statistics = dataset.assign_rows(new_centers)
            assert statistics.moved == ROW_COUNT
            problem.assert_statistics(statistics, new_centers)

    def test_permute_clusters_renumbers_labels_and_statistics(self, create_dataset, problem, rng):
        dataset = create_dataset(*problem)
        centers = problem.draw_centers(rng)
        dataset.assign_rows(centers)
        order = np.array([2, 0, 4, 1, 3])
        dataset.permute_clusters(order)
        problem.assert_statistics(dataset.assign_rows(centers[order]), centers[order])
        assert_array_equal(dataset.get_labels(), problem.compute_labels(centers[order]))

    @pytest.mark.parametrize("max_count", [7, 2 * ROW_COUNT])
    def test_find_farthest_rows_returns_weighted_rows_below_the_limit(self, create_dataset, problem, max_count, rng):
        dataset = create_dataset(*problem)
        centers = problem.draw_centers(rng)
        dataset.assign_rows(centers)
        losses = problem.compute_loss_matrix(centers).min(axis=1)
        weights = problem.get_weights()
        order = np.argsort(-losses)
        for loss_limit in (np.inf, np.median(losses)):
            indices = order[(weights[order] > 0) & (losses[order] < loss_limit)][:max_count]
            farthest_rows = dataset.find_farthest_rows(max_count, loss_limit)
            assert_array_equal(farthest_rows.points, problem.data[indices])
            assert_array_equal(farthest_rows.weights, weights[indices])
            assert_allclose(farthest_rows.losses, losses[indices])


@pytest.mark.parametrize("create_dataset", IN_MEMORY_FACTORIES.values(), ids=IN_MEMORY_FACTORIES)
class TestSamplingDataset:
    def test_shape_describes_the_data(self, create_dataset, problem):
        dataset = create_dataset(*problem)
        assert (dataset.row_count, dataset.column_count) == problem.data.shape
        assert dataset.is_sparse == (create_dataset is create_sparse_dataset)
        expected = 1 + np.count_nonzero(problem.data) / ROW_COUNT if dataset.is_sparse else COLUMN_COUNT
        assert dataset.values_per_row == expected

    def test_rows_and_columns_are_dense(self, create_dataset, problem):
        dataset = create_dataset(*problem)
        indices = np.array([7, 0, 7, ROW_COUNT - 1])
        points = dataset.take_rows(indices)
        assert_array_equal(points, problem.data[indices], strict=True)
        assert not np.shares_memory(points, problem.data)
        assert_array_equal(dataset.get_column(3), problem.data[:, 3], strict=True)


@pytest.mark.parametrize("create_dataset", IN_MEMORY_FACTORIES.values(), ids=IN_MEMORY_FACTORIES)
class TestLossDataset:
    def test_losses_follow_predict_labels_and_may_be_modified(self, create_dataset, problem, rng):
        dataset = create_dataset(*problem)
        for k in (K, 1):
            centers = problem.draw_centers(rng, k)
            assert_array_equal(dataset.predict_labels(centers), problem.compute_labels(centers))
            expected = problem.compute_loss_matrix(centers).min(axis=1)
            for _ in range(2):
                losses = dataset.compute_losses()
                estimates = dataset.estimate_losses()
                assert_allclose(losses, expected)
                assert (estimates >= 0.999 * expected).all()
                losses[:] = estimates[:] = 0

    def test_margins_approximate_the_reference(self, create_dataset, problem, rng):
        dataset = create_dataset(*problem)
        centers = problem.draw_centers(rng)
        dataset.assign_rows(centers)
        losses = np.sort(problem.compute_loss_matrix(centers), axis=1)
        assert_allclose(dataset.compute_losses(), losses[:, 0])
        assert_allclose(dataset.estimate_margins(), losses[:, 1] - losses[:, 0], atol=0.01 * losses.mean())
