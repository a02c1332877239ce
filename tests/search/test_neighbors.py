import numpy as np
import pytest

from msdmine.search.index import VectorIndex, normalize_vectors
from msdmine.search.neighbors import NeighborRanker, TrackMetadata


def generate_ranked_vectors(n_rows):
    """Return distinct unit vectors whose cosine with row 0 decreases with the row index."""
    cosines = np.linspace(0.95, 0.1, n_rows)
    cosines[0] = 1
    vectors = np.diag(np.sqrt(1 - cosines**2))
    vectors[:, 0] = cosines
    return vectors.astype(np.float32)


def list_neighbors(vectors, k, metadata=None, allowed=None, seed_row=0):
    """Query with row 0. `metadata` maps rows to metadata; other rows get blank metadata."""

    def get_metadata(rows):
        return [metadata.get(row, TrackMetadata()) for row in rows]

    index = VectorIndex.build(vectors)
    ranker = NeighborRanker(index, k, allowed, None if metadata is None else get_metadata)
    return ranker.find_neighbors(vectors[:1], np.array([seed_row]))[0].rows.tolist()


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("n_rows", [1, 5, 50])
def test_blank_artists_are_not_limited(n_rows, metadata):
    expected = list(range(1, min(n_rows, 11)))
    assert list_neighbors(generate_ranked_vectors(n_rows), 10, metadata) == expected


def test_artist_is_limited_to_three_tracks_at_any_search_depth():
    metadata = {
        row: TrackMetadata(artist_keys=("frequent" if row < 150 else f"artist {row}", f"id {row}"))
        for row in range(200)
    }
    assert list_neighbors(generate_ranked_vectors(200), 5, metadata) == [1, 2, 3, 150, 151]
    assert list_neighbors(generate_ranked_vectors(100), 5, metadata) == [1, 2, 3]


def test_short_lists_are_retried_in_every_batch(monkeypatch):
    vectors = generate_ranked_vectors(60)
    ranker = NeighborRanker(
        VectorIndex.build(vectors), 5, None, lambda rows: [TrackMetadata((r // 40,)) for r in rows]
    )
    monkeypatch.setattr("msdmine.search.neighbors._CANDIDATE_BATCH_SIZE", 30)
    lists = ranker.find_neighbors(vectors[:6], np.arange(6))
    for seed, neighbors in enumerate(lists):
        assert neighbors.rows.tolist() == [*[r for r in range(4) if r != seed][:3], 40, 41]
    assert len(lists) == 6


def test_duplicates_are_listed_once_and_copies_of_the_seed_never():
    vectors = generate_ranked_vectors(60)
    vectors[1], vectors[3] = vectors[0], vectors[2]
    vectors[5] = normalize_vectors(vectors[4] + 0.3 * vectors[5] - 0.3 * vectors[0])
    metadata = dict.fromkeys([4, 5, 55], TrackMetadata(name="a|b"))
    metadata |= dict.fromkeys([6, 7], TrackMetadata(recording_keys=(0,)))
    assert set(range(60)) - set(list_neighbors(vectors, 60, metadata)) == {0, 1, 3, 5, 7}
    assert list_neighbors(vectors, 2, metadata, seed_row=-1) == [0, 2]
    assert list_neighbors(vectors, 3) == [1, 2, 3]


def test_filtered_and_silent_rows_are_excluded():
    vectors = generate_ranked_vectors(50)
    vectors[48] = 0
    assert list_neighbors(vectors, 10, allowed=np.arange(50) > 45) == [46, 47, 49]
    assert list_neighbors(vectors, 10, allowed=np.zeros(50, bool)) == []


def test_blended_list_has_equally_many_neighbors_of_each_seed():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(60, 16)) * np.repeat([0.05, 0.2, 0.2], 20)[:, None]
    vectors = normalize_vectors(np.eye(16)[np.arange(60) // 20] + noise).astype(np.float32)
    seed_rows = np.array([0, 20])
    ranker = NeighborRanker(VectorIndex.build(vectors), 10)
    rows, scores = ranker.find_blended_neighbors(vectors[seed_rows], seed_rows)
    assert np.bincount(rows // 20, minlength=3).tolist() == [5, 5, 0]
    assert len({*rows, *seed_rows}) == 12
    assert (np.diff(scores) <= 0).all()
