import wave

import numpy as np
import pytest

from tests.commands.ingestion.library import get_counts, read_column, write_clip
from tests.support.recordings import encode_audio

NAMES = ["album.flac#t=0,1", "album.flac#t=1,2.2", "album.flac#t=2.2"]


def write_sheet(directory, titles=("A", "B", "C")):
    starts = ["00:00:00", "00:01:00", "00:02:15"]
    tracks = [
        f'TRACK 0{index + 1} AUDIO\nTITLE "{title}"\nINDEX 01 {starts[index]}\n'
        for index, title in enumerate(titles)
    ]
    header = 'PERFORMER "Band"\nTITLE "Album"\nFILE "album.wav" WAVE\n'
    (directory / "album.cue").write_text(header + "".join(tracks))


@pytest.fixture
def album(tmp_path):
    """A directory with a cue sheet and its image, whose tracks are tones of 220, 330 and 440 Hz."""
    directory = tmp_path / "library" / "disc"
    directory.mkdir(parents=True)
    hz = np.repeat([220, 330, 440], [22050, 26460, 22050])
    samples = 0.3 * np.sin(2 * np.pi * np.cumsum(hz) / 22050)
    image = encode_audio(samples, 22050, "flac", tags={"title": "Image", "genre": "Folk"})
    (directory / "album.flac").write_bytes(image)
    write_sheet(directory)
    return directory


def test_cue_tracks_keep_their_ids_through_edits_and_moves(music, album, decoded_counts):
    assert get_counts(music.ingest(album.parent)) == {"added": 3}
    columns = ["title", "duration", "track_number", "artist", "album", "genre", "folder"]
    assert music.tracks().sort_values("title")[columns].to_numpy().tolist() == [
        [title, duration, number, "Band", "Album", "Folk", "disc"]
        for title, duration, number in [("A", 1, 1), ("B", 1.2, 2), ("C", 1, 3)]
    ]
    ids = read_column(music)
    assert sorted(ids) == NAMES
    for source in (album.parent, album / "album.flac", album / "album.cue", album / "*.flac"):
        assert get_counts(music.ingest(source)) == {"unchanged": 3}

    write_sheet(album, ["A", "New", "C"])
    assert get_counts(music.ingest(album)) == {"updated": 1, "retagged": 1, "unchanged": 2}
    assert read_column(music, "title")[NAMES[1]] == "New"
    music.remove(ids.pop(NAMES[0]))
    moved = album.rename(album.with_name("moved"))
    assert get_counts(music.ingest(moved.parent)) == {"moved": 2}
    assert (read_column(music), sum(decoded_counts)) == (ids, 3)

    write_clip(moved / "other.wav", 0)
    (moved / "album.flac").unlink()
    assert music.ingest(moved.parent, prune=True)["removed"] == 2
    assert list(read_column(music)) == ["other.wav"]


def test_new_cue_sheet_replaces_the_whole_file(music, album):
    assert get_counts(music.ingest(album, exclude=["*.cue"])) == {"added": 1}
    music.ingest(album, prune=True)
    assert sorted(read_column(music)) == NAMES


def test_cue_tracks_are_reopened_for_streams_repair_and_listening(music, album, tmp_path):
    music.ingest(album)
    music.ingest(album, with_=["spectrogram"])
    (album / "album.cue").unlink()

    def read_streams():
        batches = music.open_context().snapshot.get_batches()
        return [
            {name: np.array(batch[name][index]) for name in ("mfcc", "spectrogram")}
            for batch in batches
            for index in range(len(batch))
        ]

    expected = read_streams()
    assert len({streams["spectrogram"].tobytes() for streams in expected}) == 3
    snapshot = music.open_context().snapshot
    (tmp_path / "collection" / snapshot.shards[0].streams["mfcc"].file.path).unlink()
    music.repair()
    np.testing.assert_equal(read_streams(), expected)

    music.listen(read_column(music)[NAMES[1]], output=tmp_path / "b.wav")
    with wave.open(str(tmp_path / "b.wav")) as file:
        samples, rate = np.frombuffer(file.readframes(10**6), "i2"), file.getframerate()
    assert len(samples) / rate == pytest.approx(1.2, abs=0.01)
    assert np.argmax(np.abs(np.fft.rfft(samples))) / 1.2 == pytest.approx(330, abs=2)
