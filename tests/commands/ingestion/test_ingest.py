import os
import shutil
import unicodedata

import h5py
import numpy as np
import pytest

import msdmine
from msdmine.errors import InputError, StoreError, UsageError
from tests.commands.ingestion.library import get_counts, read_column, write_archive, write_clip
from tests.support import msd_songs
from tests.support.inputs import write_songs


def test_stored_values_match_h5py(msd_collection, song_directory):
    table = msd_collection.tracks().set_index("track_id")
    for path in sorted(song_directory.iterdir())[::7]:
        with h5py.File(path) as song:
            for stream, name in [("timbre", "segments_timbre"), ("beats", "beats_start")]:
                expected = song["analysis"][name][:].astype("f4")
                np.testing.assert_array_equal(msd_collection.frames(path.stem, stream), expected)
            assert table.title[path.stem] == song["metadata/songs"][0]["title"].decode()
        assert table.source[path.stem] == str(path)


def test_real_songs_match_h5py(music, real_data):
    assert get_counts(music.ingest(real_data / "msd/originals")) == {"added": 24}
    for path in (real_data / "msd/originals").rglob("*.h5"):
        with h5py.File(path) as song:
            expected = song["analysis/segments_pitches"][:].astype("f4")
        np.testing.assert_array_equal(music.frames(path.stem, "chroma"), expected)
    result = music.ingest(real_data / "msd")
    assert result["rejected"] == 2
    assert result["tracks"] == 24 + result["added"]


def test_real_formats_are_ingested(music, real_data):
    assert get_counts(music.ingest(real_data / "formats")) == {"added": 17}


def test_second_ingest_reads_and_writes_nothing(music, library, tmp_path):
    write_archive(library / "empty.zip", {})
    first = music.ingest(library)
    for path in library.rglob("*.*"):  # Invalid content with the same size and modification time.
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = music.ingest(library)
    assert (get_counts(second), second["snapshot"]) == ({"unchanged": 3}, first["snapshot"])


def test_invalid_files_are_rejected_and_other_files_ignored(music, library):
    (library / "empty.mp3").touch()
    (library / "page.MP3").write_text("<!DOCTYPE html><html>Not found</html>")
    for name in ("._0.wav", ".DS_Store", "cover.jpg", "list.m3u"):
        (library / name).write_text("not music")
    assert get_counts(music.ingest(library)) == {"added": 3, "rejected": 2}
    reasons = music.info(rejects=True).set_index("source").reason
    assert "empty" in reasons[str(library / "empty.mp3")]
    assert len(reasons) == 2


def test_rejected_file_keeps_its_track_and_recovers(music, library):
    music.ingest(library)
    track_ids = read_column(music)
    (library / "album/0.wav").write_bytes(b"")
    for _ in range(2):
        assert get_counts(music.ingest(library, prune=True)) == {"unchanged": 2, "rejected": 1}
        assert read_column(music, "source_status")["0.wav"] == "rejected"
    write_clip(library / "album/0.wav", 9)
    assert get_counts(music.ingest(library)) == {"unchanged": 2, "updated": 1}
    assert read_column(music) == track_ids
    assert read_column(music, "source_status")["0.wav"] is None


def test_first_ingest_fails_if_most_files_are_rejected(music, library):
    for number in range(4):
        (library / f"{number}.mp3").touch()
    with pytest.raises(InputError, match="rejected 4 of the 7 files read"):
        music.ingest(library)
    assert len(music) == 0
    assert music.ingest(library, max_rejects=1)["added"] == 3


def test_max_rejects_counts_against_the_files_read(music, tmp_path):
    directory = tmp_path / "songs"
    write_songs(directory, range(30), segments=3)
    music.ingest(directory)
    (directory / "single.h5").touch()
    with pytest.raises(InputError, match="rejected 1 of the 1 file read"):
        music.ingest(directory, max_rejects=0)
    assert get_counts(music.ingest(directory)) == {"unchanged": 30, "rejected": 1}

    for number in range(10):
        (directory / f"empty-{number}.h5").touch()
        (directory / f"link-{number}.h5").symlink_to("absent")
    for _ in range(2):  # A retry of the job must not hide the failure.
        with pytest.raises(InputError, match=r"rejected 20 of the 20 files.*--max-rejects 1"):
            music.ingest(directory)
    music.ingest(directory, max_rejects=1)
    for retry in (False, True):  # The links are opened again by every run.
        assert music.ingest(directory, retry=retry)["rejected"] == 21


def test_special_characters_in_paths(music, tmp_path):
    decomposed = unicodedata.normalize("NFD", "Björk")
    names = [
        f"{decomposed}/a b.wav",
        "Björk/a b.wav",
        ".38 [live]/*.wav",
        os.fsdecode(b"x/\xff.wav"),
    ]
    for seed, name in enumerate(names):
        write_clip(tmp_path / "in [1]" / name, seed)
    (tmp_path / "in [1]/x/loop").symlink_to(tmp_path / "in [1]")
    assert get_counts(music.ingest(tmp_path / "in [1]")) == {"added": 4}
    assert sorted(music.tracks().folder) == [".38 [live]", "Björk", "Björk", "x"]
    assert get_counts(music.ingest(tmp_path / "in [1]")) == {"unchanged": 4}
    music.export("tracks", output=tmp_path / "all.m3u")
    playlist_paths = (tmp_path / "all.m3u").read_bytes().splitlines()[2::2]
    assert sorted(playlist_paths) == sorted(os.fsencode(tmp_path / "in [1]" / n) for n in names)


def test_globs_and_file_lists(music, tmp_path):
    paths = write_songs(tmp_path / "songs/deep", range(5))
    assert music.ingest(f"{tmp_path}/songs/**/*{paths[0].name[-6:]}")["added"] == 1
    lines = ["# A comment", f"songs/deep/{paths[1].name}", "", str(paths[2]), "songs/absent.h5"]
    (tmp_path / "list.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert get_counts(music.ingest(tmp_path / "list.txt")) == {"added": 2, "rejected": 1}
    paths[0].unlink()
    counts = get_counts(music.ingest(f"{tmp_path}/s*/d*"))
    assert counts == {"added": 2, "unchanged": 2, "missing": 1}


def test_limit_is_deterministic(music, song_directory):
    assert music.ingest(song_directory, limit=10)["added"] == 10
    assert get_counts(music.ingest(song_directory, limit=10)) == {"unchanged": 10}
    assert music.ingest(song_directory, limit=10, seed=1)["added"] > 0


@pytest.mark.parametrize("summary_name", ["a-summary.h5", "z-summary.h5"])
def test_repeated_id_is_stored_once_and_song_outranks_summary(music, tmp_path, summary_name):
    (path,) = write_songs(tmp_path / "songs/m", [1])
    shutil.copy(path, path.with_name("copy.h5"))
    msd_songs.write_songs(tmp_path / "songs" / summary_name, [msd_songs.make_song(1)], summary=True)
    assert get_counts(music.ingest(tmp_path / "songs")) == {"added": 1, "duplicates": 2}
    assert len(music.frames(path.stem)) == 120


def test_songs_and_audio_cannot_be_mixed(msd_collection, library, tmp_path):
    archive = write_archive(tmp_path / "a.zip", {"0.wav": library / "album/0.wav"})
    for source in (library, archive):
        with pytest.raises(InputError, match="cannot share a collection"):
            msd_collection.ingest(source)


def test_audio_config_is_retained(music, library):
    music.ingest(library / "album/0.wav", coefficients=13, hop=256)
    music.ingest(library)
    assert music.frames(read_column(music)["2.wav"]).shape == (1 + 22050 // 256, 13)
    with pytest.raises(UsageError, match="hop 256, not 512"):
        music.ingest(library, hop=512)


def test_reader_version_mismatch_is_an_error(music, library, monkeypatch):
    music.ingest(library / "album/0.wav")
    monkeypatch.setattr("msdmine.features.config.VERSION", 1000)
    for call in (lambda: music.ingest(library), lambda: music.frames(library / "album/1.wav")):
        with pytest.raises(InputError, match="version 1000"):
            call()


def test_untagged_file_is_found_by_its_current_name(music, library):
    music.ingest(library)
    (library / "album/0.wav").rename(library / "album/Café_del-Mar.wav")
    music.ingest(library)
    assert music.tracks("cafe mar").track_id.tolist() == [read_column(music)["Café_del-Mar.wav"]]


def test_stream_added_later_equals_stream_from_first_ingest(music, library, tmp_path):
    write_archive(library / "a.zip", {"b.wav": write_clip(tmp_path / "b.wav", 7)})
    reference = msdmine.open(tmp_path / "reference", create=True, quiet=True)
    reference.ingest(library, with_="texture")
    music.ingest(library)
    music.ingest(library, with_="texture")
    for track_id in reference.tracks().track_id:
        expected = reference.frames(track_id, "texture")
        np.testing.assert_array_equal(music.frames(track_id, "texture"), expected)


def test_new_files_get_the_streams_that_all_tracks_have(music, library):
    music.ingest(library / "album/0.wav", with_="texture")
    music.ingest(library)
    with music.open_context() as context:
        assert ["texture" in shard.streams for shard in context.snapshot.shards] == [True, True]


def test_with_accepts_derived_streams_and_rejects_unknown_names(music, tmp_path):
    paths = write_songs(tmp_path / "songs", range(2))
    with pytest.raises(UsageError, match="no optional stream 'texure'"):
        music.ingest(paths, with_="texure")
    with pytest.raises(UsageError, match="need audio"):
        music.ingest(paths, with_="texture")
    music.ingest(paths, with_="descriptors")
    assert "descriptors" in music.info()["streams"]


def test_collection_is_created_only_in_an_empty_directory(library):
    with pytest.raises(StoreError, match="new or empty"):
        msdmine.open(library, create=True)
    with pytest.raises(StoreError, match="not a collection"):
        msdmine.open(library)
    assert [path.name for path in library.iterdir()] == ["album"]
