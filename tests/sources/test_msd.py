import io
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msdmine.errors import BadFileError
from msdmine.sources.columns import COLUMNS
from msdmine.sources.msd import hdf5
from msdmine.sources.msd.hdf5_classic import read_classic
from msdmine.sources.msd.reader import read_songs
from tests.support.msd_songs import make_song, write_songs

TIMBRE = "analysis/segments_timbre"


def read_file(path):
    return read_bytes(path.read_bytes())


def read_bytes(data):
    return list(read_songs(io.BytesIO(data), len(data)))


def write_song_file(tmp_path, *songs, **options):
    write_songs(tmp_path / "song.h5", songs or [make_song(1, segments=200)], **options)
    return tmp_path / "song.h5"


def replace_dataset(path, name, **dataset):
    with h5py.File(path, "r+") as file:
        dataset.setdefault("data", None if "shape" in dataset else file[name][:])
        del file[name]
        file.create_dataset(name, **dataset)


def assert_streams_equal(track, song):
    """`song` is an open h5py file, or the result of `make_song`."""
    loudness = [song[f"analysis/segments_loudness_{x}"][:] for x in ("max", "max_time", "start")]
    expected = {
        "timbre": song[TIMBRE][:],
        "chroma": song["analysis/segments_pitches"][:],
        "loudness": np.column_stack(loudness),
        **{unit: song[f"analysis/{unit}_start"][:] for unit in ("segments", "beats", "bars")},
    }
    assert track.streams.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(track.streams[name], values.astype(np.float32), strict=True)


@pytest.fixture(params=["in memory", "windowed"])
def read_mode(request, monkeypatch):
    if request.param == "windowed":
        monkeypatch.setattr(hdf5, "WHOLE_FILE_BYTES", 0)
        monkeypatch.setattr(hdf5, "READ_AHEAD_BYTES", 4000)


def test_real_songs_agree_with_h5py(real_data, read_mode):
    paths = sorted((real_data / "msd/originals").rglob("*.h5"))
    assert paths
    for path in paths:
        (track,) = read_file(path)
        with h5py.File(path) as file:
            assert_streams_equal(track, file)
            analysis, metadata = file["analysis/songs"][0], file["metadata/songs"][0]
            texts = {
                "track_id": analysis["track_id"],
                "artist": metadata["artist_name"],
                "album": metadata["release"],
                "location": metadata["artist_location"],
                **{
                    n: metadata[n]
                    for n in ("artist_id", "artist_mbid", "song_id", "title", "genre")
                },
            }
            numbers = {
                "hotness": metadata["song_hotttnesss"],
                "artist_hotness": metadata["artist_hotttnesss"],
                "artist_familiarity": metadata["artist_familiarity"],
                "latitude": metadata["artist_latitude"],
                "longitude": metadata["artist_longitude"],
                "year": file["musicbrainz/songs"][0]["year"] or np.nan,
                **{n: analysis[n] or np.nan for n in ("tempo", "time_signature")},
                **{
                    n: analysis[n]
                    for n in ("duration", "key", "key_confidence", "mode", "loudness")
                },
            }
            assert track.columns == {
                **{n: text.decode(errors="ignore").strip() or None for n, text in texts.items()},
                **{n: None if np.isnan(number) else number for n, number in numbers.items()},
                "terms": [term.decode() for term in file["metadata/artist_terms"]],
            }
        assert track.columns.keys() <= COLUMNS.keys()


def test_fast_parser_reads_real_songs(real_data):
    names_by_group = {
        "analysis": ["songs", "segments_timbre"],
        "metadata": ["songs", "artist_terms"],
    }
    for path in (real_data / "msd/originals").rglob("*.h5"):
        assert len(read_classic(path.read_bytes(), names_by_group, hdf5.MAX_READ_BYTES)) == 4


def test_real_aggregate_and_summary_hold_the_songs_of_their_files(real_data, read_mode):
    songs, summaries = (
        read_file(real_data / "msd/aggregate.h5"),
        read_file(real_data / "msd/summary.h5"),
    )
    assert len(songs) == 5
    for song, summary in zip(songs, summaries, strict=True):
        (path,) = (real_data / "msd/originals").rglob(song.columns["track_id"] + ".h5")
        with h5py.File(path) as file:
            assert_streams_equal(song, file)
        assert song.columns == read_file(path)[0].columns
        assert summary.columns == song.columns | {"terms": []}


def test_real_hdf5_without_songs_is_rejected(real_data):
    for path in (real_data / "msd/not-songs").iterdir():
        with pytest.raises(BadFileError, match="not an MSD song file"):
            read_file(path)


@pytest.mark.parametrize("segments", [0, 3, 85, 86, 6000])  # 6,000 need a B-tree of two levels.
def test_songs_of_any_length(tmp_path, segments):
    song = make_song(1, segments=segments)
    path = write_song_file(tmp_path, song)
    assert_streams_equal(read_file(path)[0], song)
    assert read_classic(path.read_bytes(), {"analysis": ["segments_timbre"]}, 1 << 20)


def test_aggregate_yields_each_song(tmp_path, read_mode):
    songs = [make_song(i, genre_index=i, segments=n) for i, n in enumerate([90, 0, 3, 300, 0, 40])]
    tracks = read_file(write_song_file(tmp_path, *songs))
    for track, song in zip(tracks, songs, strict=True):
        assert_streams_equal(track, song)
        assert track.columns["terms"] == [term.decode() for term in song["metadata/artist_terms"]]


def test_aggregate_is_read_in_bounded_memory(tmp_path, monkeypatch):
    path = write_song_file(tmp_path, *[make_song(1)] * 40)
    monkeypatch.setattr(hdf5, "WHOLE_FILE_BYTES", 0)
    monkeypatch.setattr(hdf5, "READ_AHEAD_BYTES", 100_000)
    tracemalloc.start()
    with path.open("rb") as file:
        count = sum(1 for _ in read_songs(file, path.stat().st_size))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 40
    assert peak < path.stat().st_size / 4


def test_summary_has_empty_streams_of_the_usual_widths(tmp_path):
    tracks = read_file(write_song_file(tmp_path, make_song(1), make_song(2), summary=True))
    assert [track.columns["title"] for track in tracks] == ["Song 1", "Song 2"]
    assert_streams_equal(tracks[1], make_song(2, segments=0))


def test_unknown_values_are_null_and_strings_are_decoded(tmp_path):
    song = make_song(9, segments=3)
    song["metadata/songs"] |= {"artist_name": "Björk".encode(), "title": "Café".encode()[:-1]}
    song["analysis/songs"] |= {"tempo": 0.0, "key": 0, "mode": 0}
    columns = read_file(write_song_file(tmp_path, song))[0].columns
    assert [columns[name] for name in ("year", "hotness", "latitude", "genre", "tempo")] == [
        None
    ] * 5
    assert [columns[name] for name in ("artist", "title", "key", "mode")] == ["Björk", "Caf", 0, 0]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"compression": "lzf"},
        {"compression": "gzip"},
        {"compression": "gzip", "shuffle": True, "chunks": (7, 12)},
        {"compression": "gzip", "shuffle": True, "chunks": (50, 5)},
        {"compression": "gzip", "shuffle": True, "chunks": (50, 12), "fletcher32": True},
        {"compression": "gzip", "shuffle": True, "chunks": (50, 12), "dtype": ">f8"},
        {"compression": "gzip", "shuffle": True, "chunks": (50, 12), "dtype": "f4"},
    ],
    ids=str,
)
def test_other_chunks_and_filters_give_the_same_values(tmp_path, layout):
    path = write_song_file(tmp_path)
    replace_dataset(path, TIMBRE, **layout)
    assert_streams_equal(read_file(path)[0], make_song(1, segments=200))


@pytest.mark.parametrize(
    ("name", "dataset", "reason"),
    [
        (TIMBRE, {"data": np.zeros((200, 13))}, r"shape \(200, 13\)"),
        (TIMBRE, {"data": np.zeros((199, 12))}, "differ in length"),
        (TIMBRE, {"data": np.full((200, 12), np.nan)}, "not finite"),
        (TIMBRE, {"data": 1.0}, "not an array"),
        (TIMBRE, {"shape": (10**10, 12), "dtype": "f8", "chunks": (85, 12)}, "limit is 64 MiB"),
        (
            TIMBRE,
            {"maxshape": (None, 12), "shape": (1, 12), "dtype": "f8", "chunks": (10**7, 12)},
            "a chunk of",
        ),
        ("metadata/songs", {"data": np.zeros(1)}, "no table metadata/songs"),
        ("analysis/songs", {"data": np.zeros(1, [("track_id", "S32")])}, "no track id"),
    ],
)
def test_malformed_datasets_are_rejected(tmp_path, name, dataset, reason):
    path = write_song_file(tmp_path)
    replace_dataset(path, name, **dataset)
    with pytest.raises(BadFileError, match=reason):
        read_file(path)


def test_decreasing_aggregate_index_is_rejected(tmp_path):
    path = write_song_file(tmp_path, make_song(1, segments=5), make_song(2, segments=5))
    with h5py.File(path, "r+") as file:
        file["analysis/songs"]["idx_segments_timbre"] = [6, 5]
    with pytest.raises(BadFileError, match="claims rows 6 to 5 of segments_timbre"):
        read_file(path)


@pytest.mark.parametrize("mechanism", ["link", "group link", "soft link", "storage", "virtual"])
def test_external_files_are_never_opened(tmp_path, mechanism):
    other = write_song_file(tmp_path / "other")
    path = write_song_file(tmp_path)
    name = "analysis" if mechanism == "group link" else TIMBRE
    with h5py.File(path, "r+") as file:
        del file[name]
        if mechanism == "storage":
            file.create_dataset(name, (200, 12), "u1", external=[(other, 0, 2400)])
        elif mechanism == "virtual":
            layout = h5py.VirtualLayout((200, 12), "f8")
            layout[:] = h5py.VirtualSource(other, name, (200, 12))
            file.create_virtual_dataset(name, layout)
        elif mechanism == "soft link":
            file["elsewhere"] = h5py.ExternalLink(other, name)
            file[name] = h5py.SoftLink("/elsewhere")
        else:
            file[name] = h5py.ExternalLink(other, name)
    with pytest.raises(BadFileError, match="which msdmine never"):
        read_file(path)


def test_empty_truncated_and_non_hdf5_files_are_rejected(tmp_path):
    intact = write_song_file(tmp_path).read_bytes()
    for data, reason in [(b"", "empty"), (intact[:-99], "truncated"), (b"<html>", "signature")]:
        with pytest.raises(BadFileError, match=reason):
            read_bytes(data)


def test_io_error_is_not_a_reject(tmp_path, read_mode):
    class FailingFile(io.BytesIO):
        def read(self, size=-1):
            if size < 0 or self.tell() > 20_000:
                raise ConnectionResetError("disconnected")
            return super().read(size)

    data = write_song_file(tmp_path).read_bytes()
    with pytest.raises(ConnectionResetError, match="disconnected"):
        list(read_songs(FailingFile(data), len(data)))


@pytest.fixture(scope="module")
def small_song(tmp_path_factory):
    return write_song_file(tmp_path_factory.mktemp("song"), make_song(1, segments=3)).read_bytes()


@settings(max_examples=150)
@given(relative_offset=st.floats(0, 1, exclude_max=True), damage=st.binary(min_size=1, max_size=8))
def test_damage_gives_a_song_or_a_reject(small_song, relative_offset, damage):
    offset = int(relative_offset * len(small_song))
    try:
        (track,) = read_bytes(small_song[:offset] + damage + small_song[offset + len(damage) :])
    except BadFileError as error:
        assert str(error)
    else:
        assert all(np.isfinite(stream).all() for stream in track.streams.values())
