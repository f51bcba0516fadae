"""The contract of `Geometry`."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from nearkin.engine.kmeans.geometry import GEOMETRIES, SPHERICAL

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_losses_are_scaled_squared_distances_between_embeddings(geometry, rng):
    data = rng.normal(size=(20, 4))
    embeddings = geometry.normalize_centers(data)
    embedded_distances = reference.compute_distances(embeddings, embeddings)
    distances = reference.compute_distances(data, data, geometry.name)
    losses = geometry.distances_to_losses(distances.copy())
    assert_allclose(losses, geometry.loss_scale * embedded_distances**2)
    assert_allclose(geometry.losses_to_distances(losses), distances)
    assert_allclose(geometry.linearize_distances(distances), geometry.loss_scale**0.5 * embedded_distances)
    assert geometry.has_identity_embedding == np.array_equal(embeddings, data)
    sparse_embeddings, squared_norms = geometry.normalize_sparse_rows(csr_array(data))
    assert_allclose(sparse_embeddings.toarray(), embeddings)
    assert_allclose(squared_norms, np.square(embeddings).sum(axis=1))


def test_spherical_centers_are_unit_vectors_or_zero():
    centers = SPHERICAL.normalize_centers(np.array([[3e-200, 4e-200], [3e200, -4e200], [0, 0]]))
    assert_allclose(centers[:2], [[0.6, 0.8], [0.6, -0.8]])
    assert_array_equal(centers[2], 0)
