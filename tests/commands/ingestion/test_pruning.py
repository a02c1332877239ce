import errno
import os
import shutil

import pytest

from msdmine.errors import InputError, MsdmineWarning, StoreError
from tests.commands.ingestion.library import get_counts, read_column, write_clip
from tests.support.inputs import write_songs


def test_deleted_file_is_missing_until_pruned(music, library):
    music.ingest(library)
    (library / "album/0.wav").unlink()
    first = music.ingest(library)
    assert get_counts(first) == {"unchanged": 2, "missing": 1}
    assert read_column(music, "source_status") == {"0.wav": "missing", "1.wav": None, "2.wav": None}
    assert music.ingest(library) == first
    assert music.ingest(library, prune=True)["removed"] == 1
    assert sorted(read_column(music)) == ["1.wav", "2.wav"]


def test_prune_ignores_other_sources_and_unselected_files(music, library, tmp_path):
    other_path = write_clip(tmp_path / "library-2/a.wav", 5)
    music.ingest(library, other_path)
    other_path.unlink()
    assert music.ingest(library, prune=True, limit=1, exclude="2.wav")["tracks"] == 4


def test_empty_or_absent_source_is_an_error(music, library):
    music.ingest(library)
    shutil.rmtree(library / "album")
    with pytest.raises(InputError, match="mounted"):
        music.ingest(library, prune=True)
    library.rmdir()
    with pytest.raises(StoreError, match="no such file"):
        music.ingest(library, prune=True)
    assert len(music) == 3


@pytest.mark.parametrize("source", ["{}", "{}/**/*.wav"], ids=["directory", "glob"])
@pytest.mark.parametrize("is_link", [True, False], ids=["dangling link", "empty mount point"])
def test_unmounted_subtree_is_missing_but_not_pruned(music, library, tmp_path, is_link, source):
    mount_point = library / "external"
    disk = tmp_path / "disk" if is_link else mount_point
    write_clip(disk / "deep/3.wav", 3)
    if is_link:
        mount_point.symlink_to(disk)
    music.ingest(library)
    disk.rename(tmp_path / "unmounted")
    if not is_link:
        (mount_point / "deep").mkdir(parents=True)
        (mount_point / "deep/.DS_Store").touch()
    with pytest.warns(MsdmineWarning, match="is an empty directory or a dangling link"):
        result = music.ingest(source.format(library), prune=True, max_prune=1)
    assert get_counts(result) == {"unchanged": 3, "missing": 1}
    assert read_column(music, "source_status")["3.wav"] == "missing"

    shutil.rmtree(disk, ignore_errors=True)
    (tmp_path / "unmounted").rename(disk)
    assert get_counts(music.ingest(library, prune=True)) == {"unchanged": 4}
    assert read_column(music, "source_status")["3.wav"] is None


def test_emptied_directory_is_pruned_once_it_is_deleted(music, library):
    path = write_clip(library / "single/3.wav", 3)
    music.ingest(library)
    path.unlink()
    with pytest.warns(MsdmineWarning, match="single is an empty directory"):
        assert music.ingest(library, prune=True)["removed"] == 0
    path.parent.rmdir()
    assert music.ingest(library, prune=True)["removed"] == 1


@pytest.mark.parametrize("error_number", [errno.EACCES, errno.ESTALE])
def test_unreadable_subtree_is_left_unchanged(music, library, monkeypatch, error_number):
    directory = write_clip(library / "private/3.wav", 3).parent
    music.ingest(library)
    stat = os.stat

    def raise_or_stat(path, **keywords):  # File modes do not restrict root, which CI may be.
        if str(path).startswith(str(directory)):
            raise OSError(error_number, os.strerror(error_number))
        return stat(path, **keywords)

    monkeypatch.setattr(os, "stat", raise_or_stat)
    with pytest.warns(MsdmineWarning, match="cannot list .*private"):
        assert get_counts(music.ingest(library, prune=True)) == {"unchanged": 3}
    assert read_column(music, "source_status")["3.wav"] is None


def test_dry_run_gives_the_counts_and_changes_nothing(music, library):
    def get_plan(**options):
        (step,) = music.ingest(library, dry_run=True, **options)["plan"]
        return step

    music.ingest(library)
    assert get_plan(prune=True)["state"] == "fresh"
    (library / "album/0.wav").unlink()
    assert get_plan()["state"] == "would run"
    (library / "album/1.wav").rename(library / "album/renamed.wav")
    write_clip(library / "album/3.wav", 3)
    step = get_plan(prune=True, max_prune=0)
    assert step["counts"] == {"files": 3, "to_read": 2, "missing": 1, "to_prune": 1}
    assert step["work"].endswith("pruning about 1 track (more than --max-prune allows)")
    assert len(music.snapshots()) == 1
    music.ingest(library)
    assert get_plan()["state"] == "fresh"


def test_max_prune_stops_a_large_removal(music, tmp_path):
    paths = write_songs(tmp_path / "songs", range(20), segments=3)
    music.ingest(tmp_path / "songs")
    for path in paths[:4]:
        path.unlink()
    write_songs(tmp_path / "songs", [20], segments=3)
    with pytest.raises(InputError, match=r"remove 4 of 20 tracks, more than --max-prune 0\.1 "):
        music.ingest(tmp_path / "songs", prune=True)
    assert music.snapshots().tracks.tolist() == [20]
    assert music.ingest(tmp_path / "songs", prune=True, max_prune=0.2)["removed"] == 4
    for path in paths[4:7]:
        path.unlink()
    with pytest.raises(InputError, match="--max-prune 0 "):
        music.ingest(tmp_path / "songs", prune=True, max_prune=0)
    assert music.ingest(tmp_path / "songs", prune=True)["removed"] == 3


@pytest.mark.parametrize("is_ingested_before_move", [False, True])
def test_files_deleted_before_a_move_are_pruned(music, library, tmp_path, is_ingested_before_move):
    write_clip(library / "single/3.wav", 3)
    write_clip(tmp_path / "other/4.wav", 4)
    music.ingest(library, tmp_path / "other")
    for directory in (library / "single", tmp_path / "other"):
        shutil.rmtree(directory)
    (library / "album/0.wav").unlink()
    if is_ingested_before_move:
        music.ingest(library)
    new_root = library.rename(tmp_path / "new")
    assert get_counts(music.ingest(new_root)) == {"moved": 2, "missing": 2}
    assert music.ingest(new_root, prune=True)["removed"] == 2
    assert sorted(read_column(music)) == ["1.wav", "2.wav", "4.wav"]


def test_directory_is_not_moved_if_most_of_its_files_are_elsewhere(music, library, tmp_path):
    music.ingest(library)
    track_ids = read_column(music)
    second_root = library.rename(tmp_path / "second")
    (tmp_path / "first").mkdir()
    (second_root / "album/0.wav").rename(tmp_path / "first/0.wav")
    assert get_counts(music.ingest(tmp_path / "first", prune=True)) == {"moved": 1}
    assert get_counts(music.ingest(second_root, prune=True)) == {"moved": 2}
    assert read_column(music) == track_ids
