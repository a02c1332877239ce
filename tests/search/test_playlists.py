import numpy as np
import pytest

from msdmine.search.index import VectorIndex
from msdmine.search.neighbors import TrackMetadata
from msdmine.search.playlists import (
    PlaylistBuilder,
    PlaylistTrack,
    compute_track_order,
    interpolate_path,
)


def to_vectors(degrees):
    radians = np.radians(degrees)
    return np.column_stack([np.cos(radians), np.sin(radians)]).astype(np.float32)


def build_on_circle(length, *, destination=None, unlike=(), get_metadata=lambda _: TrackMetadata()):
    """Build a playlist from 0 degrees, among tracks at every third degree. Return the angles."""
    angles = np.arange(-90, 151, 3)
    vectors = to_vectors(angles)
    tracks = {
        angle: PlaylistTrack(angle, vector, 1, get_metadata(angle))
        for angle, vector in zip(angles.tolist(), vectors, strict=True)
    }
    builder = PlaylistBuilder(
        VectorIndex.build(vectors),
        lambda rows: {row: tracks[angles[row]] for row in rows.tolist()},
        length,
        unlike=[tracks[angle] for angle in unlike],
    )
    allowed = np.ones(len(angles), bool)
    playlist = builder.build_playlist(
        [tracks[0]], to_vectors([0]), allowed, tracks.get(destination)
    )
    return [track.identifier for track in playlist]


def test_waypoints_have_equal_angles():
    waypoints = interpolate_path(*to_vectors([0, 160]), 3)
    np.testing.assert_allclose(waypoints, to_vectors([40, 80, 120]), atol=1e-5)


@pytest.mark.parametrize("has_destination", [False, True])
def test_points_on_an_arc_are_sorted(has_destination):
    angles = np.array([0, *np.random.default_rng(0).permutation(np.arange(5, 100, 5)), 100])
    order = compute_track_order(to_vectors(angles), has_destination=has_destination)
    assert angles[order].tolist() == sorted(angles)


def test_order_avoids_the_final_jump_of_a_greedy_path():
    angles = np.array([0, 10, 20, 30, 40, -12])
    assert angles[compute_track_order(to_vectors(angles))].tolist() == [0, -12, 10, 20, 30, 40]


def test_path_has_equal_steps():
    assert build_on_circle(6, destination=150) == [0, 30, 60, 90, 120, 150]


def test_unlike_moves_the_selection_and_is_never_listed():
    assert sorted(build_on_circle(5)) == [-6, -3, 0, 3, 6]
    assert max(build_on_circle(5, unlike=[9])) == 0
    assert set(range(-90, 151, 3)) - set(build_on_circle(100, unlike=[9])) == {9}


def test_search_deepens_until_the_artist_limit_is_met():
    angles = build_on_circle(6, get_metadata=lambda angle: TrackMetadata((angle > 120,)))
    assert sorted(map(abs, angles)) == [0, 3, 3, 123, 126, 129]


def test_one_entry_per_recording():
    angles = build_on_circle(5, get_metadata=lambda angle: TrackMetadata((), (abs(angle),)))
    assert sorted(map(abs, angles)) == [0, 3, 6, 9, 12]
