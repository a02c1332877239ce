import json

import numpy as np
import pytest

import msdmine
from msdmine.errors import InputError, MsdmineWarning
from msdmine.sources.annotations.audacity import read_audacity_labels
from tests.support import long_recordings
from tests.support.scenes import (
    SAMPLE_RATE,
    fill_scene,
    schedule_events,
    synthesize_clips,
    synthesize_solos,
    synthesize_tone,
    write_samples,
)


def create_trained_collection(directory, clips_by_class, method):
    for label, clips in clips_by_class.items():
        for index, samples in enumerate(clips):
            write_samples(directory / "clips" / label / f"{index}.wav", samples)
    collection = msdmine.open(directory / "collection", create=True, quiet=True)
    collection.ingest(directory / "clips")
    collection.train(label="folder", method=method)
    return collection


@pytest.fixture(scope="module")
def detector_collection(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detector")
    return create_trained_collection(directory, synthesize_clips(3, seed=0), "hmm")


@pytest.fixture(scope="module")
def annotated_scene(tmp_path_factory):
    """The path of a 20 s scene that has a label file, and its events."""
    clips = synthesize_clips(2, seed=1)
    schedule = schedule_events(list(clips), 20)
    samples, events = fill_scene(schedule, clips, 20, 6, np.random.default_rng(0))
    path = write_samples(tmp_path_factory.mktemp("scenes") / "scene.wav", samples)
    lines = (f"{row['onset']}\t{row['offset']}\t{row['label'].upper()}\n" for row in events)
    path.with_suffix(".txt").write_text("".join(lines))
    return path, events


@pytest.fixture(scope="module")
def long_recording(tmp_path_factory):
    """A file of hum, music, silence and the same hum, 8 s each."""
    sources = long_recordings.synthesize_sources(0)
    music, hum, _ = (source.samples[: 8 * SAMPLE_RATE] for source in sources)
    samples = np.concatenate([hum, music, 0 * hum, hum])
    return write_samples(tmp_path_factory.mktemp("long") / "long.wav", samples)


def test_melody_needs_no_collection_and_continues_after_a_bad_file(terminal, tmp_path):
    path = write_samples(tmp_path / "a.wav", synthesize_tone(np.full(SAMPLE_RATE, 69.0), [1, 0.5]))
    (tmp_path / "bad.wav").write_text("no audio")
    process = terminal("melody", tmp_path / "bad.wav", path, "--json")
    assert (process.status, "bad.wav" in process.err) == (1, True)
    expected = {"query": str(path), "time": 0.4644, "hz": pytest.approx(440, abs=1)}
    assert json.loads(process.out)[20] == expected


def test_segment_writes_audacity_labels(terminal, long_recording, tmp_path):
    assert terminal("segment", long_recording, "-o", tmp_path / "labels.txt").status == 0
    rows = read_audacity_labels((tmp_path / "labels.txt").read_bytes(), "labels.txt")
    assert [row["label"] for row in rows] == ["A", "B", "silence", "A"]
    assert [row["offset"] for row in rows] == pytest.approx([8, 16, 24, 32], abs=1.1)
    assert rows[-1]["offset"] == 32


@pytest.mark.parametrize("method", ["gmm", "texture"])
def test_classifier_labels_the_segments_of_a_file_and_of_its_track(
    long_recording, tmp_path, method
):
    sources_by_class = zip(*map(long_recordings.synthesize_sources, range(3)), strict=True)
    clips = {
        sources[0].label: [source.samples[: 5 * SAMPLE_RATE] for source in sources]
        for sources in sources_by_class
    }
    collection = create_trained_collection(tmp_path, clips, method)
    expected = collection.segment(long_recording).drop(columns="query")
    assert expected["label"].tolist() == ["machine", "music", "silence", "machine"]
    collection.ingest(long_recording)
    track_id = collection.tracks(where="duration > 30")["track_id"].item()
    assert collection.segment(track_id).drop(columns="query").equals(expected)


def test_detect_returns_the_events_of_a_scene(detector_collection, annotated_scene):
    path, expected = annotated_scene
    detected = detector_collection.detect(path)
    assert detected["label"].tolist() == [row["label"] for row in expected]
    for edge in ("onset", "offset"):
        assert detected[edge].tolist() == pytest.approx([row[edge] for row in expected], abs=0.2)


def test_detect_labels_a_clip_without_background(detector_collection):
    detected = detector_collection.detect(all=True).groupby("query")["label"].first()
    expected = detector_collection.tracks().set_index("track_id")["folder"]
    assert detected.to_dict() == expected.to_dict()


def test_evaluate_events_scores_against_label_files(detector_collection, annotated_scene, tmp_path):
    path, events = annotated_scene
    result = detector_collection.evaluate("events", path.parent)
    assert (result["events"], result["event_f_measure"]) == (len(events), 1)
    assert result["segment_error_rate"] < 0.3
    (tmp_path / "scene.txt").write_text(f"{events[0]['onset']} 2 beep\n18 19 dog bark\n")
    with pytest.warns(MsdmineWarning, match="has no class 'dog bark'"):
        result = detector_collection.evaluate("events", path, timelines=tmp_path)
    assert (result["event_recall"], result["event_precision"]) == (1 / 2, 1 / len(events))
    assert result["per_class"][-1]["label"] == "dog bark"


def test_missing_detector_error_names_the_train_command(
    audio_collection, detector_collection, annotated_scene
):
    path, _ = annotated_scene
    with pytest.raises(InputError, match="train --label folder --method hmm"):
        audio_collection.detect(path)
    with pytest.raises(InputError, match="no nmf detector"):
        detector_collection.detect(path, method="nmf")


def test_windows_track_a_change_of_instrument_and_skip_silence(tmp_path):
    collection = create_trained_collection(tmp_path, synthesize_solos(3, 4, seed=0), "excerpts")
    (bright,), _, (mellow,) = synthesize_solos(1, 2, seed=1).values()
    path = write_samples(tmp_path / "both.wav", np.concatenate([bright, 0 * bright, mellow]))
    rows = collection.classify(path, window=0.2)
    assert rows["label"].tolist() == ["bright"] * 10 + ["mellow"] * 10
    assert rows["onset"].tolist() == pytest.approx(np.r_[0:10, 20:30] / 5)
    assert len(collection.classify(path, window=2, k=2)) == 4


def test_msd_songs_support_windows_but_not_melody(msd_collection, song_directory, long_recording):
    msd_collection.attach(song_directory.parent / "labels.csv")
    tracks = msd_collection.tracks(sort="track_id").set_index("track_id")
    msd_collection.train(method="gmm", components=2, where=f"track_id < '{tracks.index[45]}'")
    rows = msd_collection.classify(*tracks.index[45:], window=15)
    assert (rows["label"] == rows["query"].map(tracks["genre"])).mean() > 0.7
    assert msd_collection.classify(all=True, window=15)["query"].nunique() == 60
    with pytest.raises(InputError, match="needs audio"):
        msd_collection.melody(tracks.index[0])
    with pytest.raises(InputError, match="cannot label audio"):
        msd_collection.segment(long_recording, model="genre")


@pytest.mark.extended
def test_cluster_gives_the_same_timelines(detector_collection):
    on_cluster = msdmine.open(detector_collection.url, workers=2, quiet=True)
    for command in ("melody", "segment", "detect"):
        expected = getattr(detector_collection, command)(all=True)
        assert getattr(on_cluster, command)(all=True).equals(expected)


def test_label_file_accepts_frequency_ranges_and_rejects_invalid_lines():
    data = b"\xef\xbb\xbf1.5\t2\tdog bark\r\n\\\t100\t200\r\n\r\n3 3\r\n"
    rows = [tuple(row.values()) for row in read_audacity_labels(data, "a")]
    assert rows == [(1.5, 2, "dog bark"), (3, 3, "")]
    for line in (b"2\t1\tx", b"nan 1 x", b"onset offset label", b"1"):
        with pytest.raises(InputError, match=r"line 1 of a\.txt"):
            read_audacity_labels(line, "a.txt")
