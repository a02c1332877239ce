import pyarrow as pa
import pytest

from msdmine.errors import UsageError
from msdmine.sources.columns import ADDED_COLUMNS
from msdmine.store import catalog
from msdmine.store.files import FileWriter
from msdmine.store.transaction import Transaction
from tests.commands.ingestion.library import get_counts, read_column, write_clip
from tests.support.msd_songs import make_song, write_songs
from tests.support.tag_bytes import build_id3v2


def write_tagged_mp3(path, seed, **frames):
    data = write_clip(path, seed).read_bytes()
    tag = build_id3v2({name: b"\0" + text for name, text in frames.items()})
    path.write_bytes(tag + data[data.index(b"\xff\xf3") :])


def store_older_table(music, *, attached=(), **columns):
    """Commit the track table without the newer columns, and with the values of `columns`."""
    snapshot = music.open_context().snapshot
    transaction = Transaction(snapshot, FileWriter(snapshot.store, "older"))
    tracks = transaction.tracks.drop_columns([*ADDED_COLUMNS, "_tag_encoding"])
    columns["_words"] = ["artist|title"] * len(tracks)
    columns["_tags_digest"] = pa.nulls(len(tracks), pa.uint64())
    transaction._set_tracks(catalog.assign_columns(tracks, columns))
    transaction.update(added_columns=dict.fromkeys(attached, "attach"))
    transaction.commit("test")


def test_older_collection_gets_corrected_tags_without_decoding(music, tmp_path, decoded_counts):
    library = tmp_path / "library"
    write_tagged_mp3(library / "a.mp3", 0, TCON=b"80s", TALB=b"Night Drive", TRCK=b"4")
    write_tagged_mp3(library / "b.mp3", 1, TCON=b"Rock")
    music.ingest(library)
    content_digest = music.open_context().snapshot.compute_content_digest()
    store_older_table(music, genre=["Folk", "Rock"], size=["large", None], attached=["size"])
    assert music.tracks().codec.isna().all()

    assert get_counts(music.ingest(library)) == {"updated": 1, "retagged": 1, "unchanged": 1}
    assert read_column(music, "genre") == {"a.mp3": "80s", "b.mp3": "Rock"}
    assert read_column(music, "track_number") == {"a.mp3": 4, "b.mp3": None}
    assert set(music.tracks().codec) == {"mp3"}
    assert len(music.tracks("night drive")) == 1
    assert music.open_context().snapshot.compute_content_digest() == content_digest
    music.ingest(library)
    assert decoded_counts == [2, 0, 0]

    write_tagged_mp3(library / "c.mp3", 2)
    music.ingest(library)
    assert read_column(music, "size") == {"a.mp3": "large", "b.mp3": None, "c.mp3": None}


def test_tag_encoding_corrects_its_sources_and_is_remembered(music, tmp_path, decoded_counts):
    library = tmp_path / "library"
    write_tagged_mp3(library / "west" / "a.mp3", 0, TPE1="Björk".encode("cp1252"))
    write_tagged_mp3(library / "east" / "b.mp3", 1, TPE1="Кино".encode("cp1251"))
    music.ingest(library)
    assert music.ingest(library / "east", tag_encoding="windows-1251")["retagged"] == 1
    write_tagged_mp3(library / "east" / "c.mp3", 2, TPE1="ДДТ".encode("cp1251"))
    music.ingest(library)
    assert read_column(music, "artist") == {"a.mp3": "Björk", "b.mp3": "Кино", "c.mp3": "ДДТ"}
    assert sum(decoded_counts) == 3


@pytest.mark.parametrize("name", ["klingon", "base64", "utf-16"])
def test_invalid_tag_encoding_is_refused(music, tmp_path, name):
    with pytest.raises(UsageError, match="is not a code page"):
        music.ingest(tmp_path, tag_encoding=name)


def test_tracks_in_a_trash_directory_are_pruned(music, library):
    write_clip(library / "#recycle" / "old.wav", 5)
    music.ingest(library / "#recycle")
    assert get_counts(music.ingest(library, prune=True)).items() >= {("added", 3), ("removed", 1)}


def test_unknown_time_signatures_are_null_in_new_and_older_collections(music, tmp_path):
    songs = [make_song(number, segments=20) for number in range(3)]
    for song, time_signature in zip(songs, [1, -1, 3], strict=True):
        song["analysis/songs"]["time_signature"] = time_signature
    write_songs(tmp_path / "songs" / "aggregate.h5", songs)
    music.ingest(tmp_path / "songs")
    content_digest = music.open_context().snapshot.compute_content_digest()
    assert music.tracks().time_signature.dropna().tolist() == [3]
    store_older_table(music, time_signature=pa.array([1, -1, 3], pa.int32()))
    music.ingest(tmp_path / "songs")
    assert music.tracks().time_signature.dropna().tolist() == [3]
    assert music.open_context().snapshot.compute_content_digest() == content_digest
