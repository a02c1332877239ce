import tarfile

import numpy as np
import pytest

from tests.commands.ingestion.library import get_counts, read_column, write_archive
from tests.support import msd_songs
from tests.support.inputs import write_songs


@pytest.fixture
def members(tmp_path):
    return {path.name: path for path in write_songs(tmp_path / "songs", range(6), segments=20)}


@pytest.mark.parametrize("name", ["subset.tar.gz", "subset.zip"])
def test_archive_gives_the_same_frames_as_files(
    music, msd_collection, song_directory, tmp_path, name
):
    paths = sorted(song_directory.iterdir())[:6]
    members = {f"subset/data/{path.name}": path for path in paths[:4]}
    members |= {"../../escape.h5": paths[4], "subset/AdditionalFiles/summary.h5": paths[5]}
    archive = write_archive(tmp_path / name, members)
    assert music.ingest(archive, limit=2)["tracks"] == music.ingest(archive, limit=2)["tracks"] == 2
    assert get_counts(music.ingest(archive)) == {"added": 3, "unchanged": 2}
    for path in paths[:5]:
        np.testing.assert_array_equal(music.frames(path.stem), msd_collection.frames(path.stem))
    assert not list(tmp_path.parent.parent.glob("escape.h5"))


def test_truncated_archive_gives_its_first_songs_and_a_reject(music, song_directory, tmp_path):
    members = {path.name: path for path in sorted(song_directory.iterdir())[:20]}
    archive = write_archive(tmp_path / "a.tar.gz", members)
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    assert 5 < music.ingest(archive)["added"] < 15
    reasons = music.info(rejects=True).set_index("source").reason
    assert "damaged or truncated" in reasons[str(archive)]


@pytest.mark.parametrize(
    ("name", "damage", "rejected_count"),
    [("a.tar", "header", 3), ("a.tar.gz", "checksum", 6), ("a.zip", "end", 6)],
)
def test_unread_members_are_not_pruned(music, members, tmp_path, name, damage, rejected_count):
    archive = write_archive(tmp_path / name, members)
    music.ingest(archive)
    intact = archive.read_bytes()
    data = bytearray(intact)
    offsets = {"header": data.find(list(members)[3].encode()), "checksum": -8, "end": -22}
    data[offsets[damage]] ^= 1
    archive.write_bytes(data)
    for _ in range(2):
        result = music.ingest(archive, prune=True, max_prune=1, max_rejects=1)
        assert (result["tracks"], result["rejected"], result["snapshot"]) == (6, 1, 2)
    statuses = list(read_column(music, "source_status").values())
    assert statuses == [None] * (6 - rejected_count) + ["rejected"] * rejected_count
    archive.write_bytes(intact)
    assert get_counts(music.ingest(archive)) == {"unchanged": 6}
    assert not any(read_column(music, "source_status").values())


def test_only_deleted_members_are_pruned(music, members, tmp_path):
    music.ingest(write_archive(tmp_path / "a.zip", members))
    deleted_name, excluded_name, *_ = members
    del members[deleted_name]
    archive = write_archive(tmp_path / "a.zip", members)
    assert music.ingest(archive, prune=True, exclude=excluded_name, limit=2)["removed"] == 1
    assert sorted(read_column(music)) == sorted(members)


def test_songs_of_a_damaged_aggregate_are_not_pruned(music, tmp_path):
    path = tmp_path / "aggregate.h5"
    msd_songs.write_songs(path, [msd_songs.make_song(number, segments=3) for number in range(3)])
    music.ingest(path)
    path.write_bytes(path.read_bytes()[:2000])
    assert get_counts(music.ingest(path, prune=True, max_rejects=1)) == {"rejected": 1}
    assert music.tracks().source_status.tolist() == ["rejected"] * 3


def test_oversized_member_is_rejected_unread(music, members, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, path in members.items():
            archive.add(path, name)
        header = tarfile.TarInfo("huge.h5")
        header.size = 2**40
        archive.fileobj.write(header.tobuf())
    assert music.ingest(tmp_path / "a.tar")["added"] == 6
    assert music.info(rejects=True).reason.str.contains("exceeds the limit").any()
