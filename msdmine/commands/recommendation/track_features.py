"""The recommender's inputs from the collection's tracks: artists, sound, tags and lyrics."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.hashing import compute_checksum
from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.runtime.artifacts.similarity_index import load_track_vectors
from msdmine.runtime.context import QueryContext
from msdmine.runtime.planner import StepRequest
from msdmine.runtime.track_groups import compute_group_keys
from msdmine.search.index import VectorIndex
from msdmine.search.recommend.content_vectors import build_content_index, compute_lsa_vectors
from msdmine.search.recommend.interactions import Interactions
from msdmine.store.codecs import encode_arrow
from msdmine.store.manifest import Artifact
from msdmine.store.snapshot import Snapshot

_TAG_COLUMNS = ("tags", "terms")


def get_item_artists(context: QueryContext, track_items: Array, n_items: int) -> Array:
    """Return an artist id for each item, or -1 for an item without a track."""
    artists = np.full(n_items, -1, np.int32)
    if (is_linked := track_items >= 0).any():
        _, artist_ids = np.unique(compute_group_keys(context)[is_linked], return_inverse=True)
        artists[track_items[is_linked]] = artist_ids
    return artists


def has_shared_artist(artists: Array) -> bool:
    """Test whether two items have one artist. Otherwise `artists` ranks as `popularity` does."""
    return bool(np.bincount(artists[artists >= 0]).max(initial=0) > 1)


def require_shared_artist(artists: Array) -> None:
    if not has_shared_artist(artists):
        raise InputError(
            "--method artists needs played tracks that share an artist; attach an `artist` column "
            "or choose another method"
        )


def list_content_dependencies(snapshot: Snapshot) -> list[StepRequest]:
    """Return the similarity index as a dependency, if the collection has one."""
    return [StepRequest("index", {"by": ["sound"]})] if _find_sound_index(snapshot) else []


def compute_content_digests(snapshot: Snapshot) -> dict[str, str]:
    """Digest each input of `index_track_content`."""
    artifacts = {"sound": _find_sound_index(snapshot), "lyrics": _find_lyrics(snapshot)}
    digests = {name: artifact.key for name, artifact in artifacts.items() if artifact}
    return digests | {"tags": compute_checksum(encode_arrow(_select_tag_columns(snapshot)))}


def index_track_content(context: QueryContext, seed: int) -> tuple[list[str], VectorIndex | None]:
    """Index the tracks by those of sound, tags and lyrics that exist, and return their names."""
    snapshot, features = context.snapshot, {}
    if _find_sound_index(snapshot):
        features["sound"] = load_track_vectors(context)
    for name, counts in (("tags", _count_tags(snapshot)), ("lyrics", _count_lyrics(snapshot))):
        if counts is not None and len(counts.items):
            features[name] = compute_lsa_vectors(counts, seed)
    return list(features), build_content_index(list(features.values()), seed) if features else None


def _find_sound_index(snapshot: Snapshot) -> Artifact | None:
    return snapshot.find_artifact("index", "similar") if len(snapshot) else None


def _find_lyrics(snapshot: Snapshot) -> Artifact | None:
    return snapshot.find_artifact("table", "lyrics")


def _select_tag_columns(snapshot: Snapshot) -> pa.Table:
    list_fields = (field for field in snapshot.tracks.schema if field.type == pa.list_(pa.string()))
    return snapshot.tracks.select([f.name for f in list_fields if f.name in _TAG_COLUMNS])


def _count_tags(snapshot: Snapshot) -> Interactions | None:
    if not len(snapshot) or not (columns := _select_tag_columns(snapshot).columns):
        return None
    rows = np.concatenate([pc.list_parent_indices(c).to_numpy().astype(np.int32) for c in columns])
    chunks = [chunk for column in columns for chunk in pc.list_flatten(column).chunks]
    tags = pa.chunked_array(chunks, pa.string())
    return _build_term_counts(len(snapshot), rows, tags, np.ones(len(rows), np.float32))


def _count_lyrics(snapshot: Snapshot) -> Interactions | None:
    if (artifact := _find_lyrics(snapshot)) is None:
        return None
    table = snapshot.load(artifact.files["table"])
    rows = pc.index_in(table["track_id"], snapshot.tracks["track_id"])
    table, rows = table.filter(pc.is_valid(rows)), rows.drop_null().to_numpy()
    return _build_term_counts(len(snapshot), rows, table["word"], table["count"].to_numpy())


def _build_term_counts(
    n_tracks: int, rows: Array, terms: pa.ChunkedArray, counts: Array
) -> Interactions:
    vocabulary = terms.unique().cast(pa.string())
    columns = pc.index_in(terms, vocabulary).to_numpy()
    return Interactions.from_triplets(rows, columns, counts, shape=(n_tracks, len(vocabulary)))
