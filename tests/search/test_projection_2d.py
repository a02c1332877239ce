import numpy as np
import pytest

from msdmine.search.index import normalize_vectors
from msdmine.search.projection_2d import Projection2D

GROUPS = np.arange(1200) % 12


@pytest.fixture(scope="module")
def vectors():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(12, 32))[GROUPS] + 0.7 * rng.normal(size=(1200, 32))
    return normalize_vectors(points).astype(np.float32)


@pytest.fixture(scope="module")
def projection(vectors):
    return Projection2D.fit(vectors[:200])


def test_nearest_neighbor_in_the_plane_has_the_same_group(vectors, projection):
    positions = np.vstack([projection.positions, projection.transform(vectors[200:])])
    distances = np.linalg.norm(positions[:, None] - positions, axis=2) + 9 * np.eye(1200)
    assert np.mean(GROUPS[distances.argmin(axis=1)] == GROUPS) > 0.98
    assert len(np.unique(positions, axis=0)) == 1200


def test_positions_are_deterministic_and_independent_of_the_batch(vectors, projection):
    np.testing.assert_array_equal(Projection2D.fit(vectors[:200]).positions, projection.positions)
    expected = projection.transform(vectors)[700:705]
    np.testing.assert_allclose(projection.transform(vectors[700:705]), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 8), (2, 8), (3, 1), (7, 2)])
@pytest.mark.parametrize("deviation", [0, 1])
def test_degenerate_input_stays_in_the_unit_square(shape, deviation):
    points = 1 + deviation * np.random.default_rng(0).normal(size=shape)
    anchors = normalize_vectors(points).astype(np.float32)
    projection = Projection2D.fit(anchors)
    positions = np.vstack([projection.positions, projection.transform(anchors)])
    assert np.all(np.abs(positions - 0.5) < 0.5001)
