"""Attached vectors and computed frames as the input of every kind of model."""

import numpy as np
import pandas as pd
import pytest

from msdmine.errors import InputError, MsdmineWarning, UsageError
from msdmine.features.synthesis import STYLES
from tests.support.encoders import write_onnx_encoder
from tests.support.inputs import write_audio

pytestmark = pytest.mark.filterwarnings("ignore::msdmine.errors.MsdmineWarning")

_MISSING_COUNT = 6


def attach_vectors(music, seed=0):
    """Attach vectors in three distant groups, which the audio cannot predict, to most tracks."""
    track_ids = np.sort(music.tracks()["track_id"].to_numpy())
    rng = np.random.default_rng(seed)
    groups = rng.permutation(len(track_ids)) % 3
    vectors = (4 * rng.normal(size=(3, 20))[groups] + rng.normal(size=(len(groups), 20))).astype(
        "f4"
    )
    vectors *= rng.uniform(0.8, 1.2, (len(groups), 1))
    frame = pd.DataFrame({"track_id": track_ids, "vector": list(vectors)})
    music.attach(frame[_MISSING_COUNT:], as_="clap")
    music.attach(pd.DataFrame({"track_id": track_ids, "mood": [f"m{g}" for g in groups]}))
    return track_ids, vectors, groups


def get_loud_chroma(chroma):
    return np.square(chroma[:, :5])


def test_similar_ranks_attached_vectors_by_cosine(msd_collection):
    track_ids, vectors, _ = attach_vectors(msd_collection)
    unit = vectors[_MISSING_COUNT:] / np.linalg.norm(vectors[_MISSING_COUNT:], axis=1)[:, None]
    cosines = unit[:-1] @ unit[-1]
    order = np.argsort(-cosines)
    for is_indexed in (False, True):
        if is_indexed:
            msd_collection.index(by="clap")
        with pytest.warns(MsdmineWarning, match="excluded 6 tracks without a value"):
            neighbors = msd_collection.similar(track_ids[-1], by="clap", raw=True, k=100)
        assert list(neighbors["track_id"]) == list(track_ids[_MISSING_COUNT:][order])
        np.testing.assert_allclose(neighbors["score"], cosines[order], atol=1e-5)
    actual = msd_collection.vectors("clap").loc[track_ids[_MISSING_COUNT:]]
    np.testing.assert_allclose(actual, unit, atol=1e-6)
    with pytest.raises(InputError, match="no value in the stream 'clap'"):
        msd_collection.similar(track_ids[0], by="clap")
    row = msd_collection.evaluate("similar", method="clap", label="mood", k=3)["methods"][0]
    assert row["precision"] == 1


def test_changed_vectors_refit_index_clusters_and_classifier(msd_collection, tmp_path):
    music = msd_collection
    for seed in (0, 1):
        track_ids, vectors, groups = attach_vectors(music, seed)
        clustering = music.cluster(by="clap", clusters=3, label="mood")
        training = music.train(label="mood", features="clap")
        assert (
            clustering["reason"]
            == training["reason"]
            == ("changed: stream clap" if seed else "new")
        )
        assert clustering["purity"] == training["balanced_accuracy"] == 1
        assert clustering["tracks"] == training["tracks"] == len(track_ids) - _MISSING_COUNT
        predicted = music.tracks().set_index("track_id").loc[track_ids, "mood_predicted"]
        assert predicted[:_MISSING_COUNT].isna().all()
        assert list(predicted[_MISSING_COUNT:]) == [f"m{g}" for g in groups[_MISSING_COUNT:]]
        expected = vectors[-1] / np.linalg.norm(vectors[-1])
        np.testing.assert_allclose(music.vectors("clap").loc[track_ids[-1]], expected, atol=1e-6)
    music.update()
    assert "similar" not in set(music.models()["name"])
    assert not music.cluster()["fitted"]
    assert not music.train(label="mood")["fitted"]
    assert music.evaluate("cluster", label="mood")["clusterings"][0]["purity"] == 1
    music.report(by="clap", output=tmp_path / "clap.html")
    assert '"error"' not in (tmp_path / "clap.html").read_text()
    with pytest.raises(InputError, match="not available for parts of a recording"):
        music.classify(track_ids[-1], window=5)


def test_evaluation_compares_streams_on_the_same_tracks(msd_collection):
    attach_vectors(msd_collection)
    result = msd_collection.evaluate(
        "classify", label="mood", grid="features=clap,descriptors", folds=2
    )
    by_vectors, by_descriptors = (row["balanced_accuracy"] for row in result["methods"])
    assert by_vectors == 1
    assert by_descriptors < 0.7
    assert any("excluded 6 tracks" in warning for warning in result["warnings"])


def test_codebook_of_a_computed_stream_and_clusters_of_its_histograms(msd_collection):
    music = msd_collection
    music.add_stream("loud", get_loud_chroma, version="1", inputs=["chroma"])
    music.codebook(features="loud", words=4)
    codebook, track_id = music.model("codebook"), music.tracks()["track_id"][0]
    frames = music.frames(track_id, "loud")[music.frames(track_id)[:, 0] != 0] / codebook.scale
    nearest = np.linalg.norm(frames[:, None] - codebook.centroids, axis=2).argmin(axis=1)
    assert list(music.histograms().loc[track_id]) == list(np.bincount(nearest, minlength=4))
    assert music.cluster(by="histogram", clusters=2)["clusters"] == 2
    assert len(music.similar(track_id, by="loud", k=3)) == 3
    assert music.train(label="artist", max_classes=3, method="gmm", features="timbre,loud")[
        "fitted"
    ]
    music.add_stream("loud", get_loud_chroma, version="2", inputs=["chroma"])
    assert music.codebook()["reason"] == "changed: stream loud"


def test_wrong_stream_name_or_shape_is_refused(msd_collection):
    attach_vectors(msd_collection)
    for command, options, message in [
        ("train", {"label": "mood", "method": "gmm", "features": "clap"}, "use --method fusion"),
        ("train", {"label": "mood", "features": "clapp"}, "there is no stream 'clapp'"),
        ("codebook", {"features": "clap"}, "one vector per track"),
        ("codebook", {"features": "timbre,spectrogram"}, "has its own frame rate"),
        ("index", {"by": "beats"}, "one row per event"),
        ("index", {"by": "clap", "dimensions": 8}, "--dimensions 8 has no effect"),
        ("cluster", {"by": "spectral"}, "no stream 'spectral'"),
    ]:
        with pytest.raises(UsageError, match=message):
            getattr(msd_collection, command)(**options)


def test_defaults_fuse_an_embedding_while_the_collection_has_one(
    audio_collection, audio_directory, tmp_path
):
    music = audio_collection

    def fit_defaults():
        results = music.index(), music.train(label="folder"), music.cluster()
        return [result["reason"] for result in results]

    def get_outputs():
        return np.asarray(music.vectors()), music.tracks()["folder_confidence"].to_numpy()

    fit_defaults()
    plain_outputs = get_outputs()
    write_onnx_encoder(tmp_path / "model.onnx")
    music.ingest(audio_directory, embedding=f"onnx:{tmp_path / 'model.onnx'}")
    assert fit_defaults() == ["changed: stream embedding"] * 3
    assert fit_defaults() == [None] * 3
    for plain, fused in zip(plain_outputs, get_outputs(), strict=True):
        assert not np.array_equal(plain, fused)

    track = music.tracks().iloc[0]
    by_id, by_file = (music.similar(track[column], k=3) for column in ("track_id", "source"))
    assert list(by_id["track_id"]) == list(by_file["track_id"])
    np.testing.assert_allclose(by_id["score"], by_file["score"], atol=1e-3)
    write_audio(tmp_path / "new.wav", next(iter(STYLES)), seed=99)
    assert len(music.classify(tmp_path / "new.wav")) == 1
    assert set(music.classify(track["track_id"], window=2)["label"]) == {track["folder"]}

    music.ingest(audio_directory, embedding="none")
    with pytest.raises(InputError, match="'embedding' has changed"):
        music.classify(tmp_path / "new.wav")
    assert fit_defaults() == ["changed: stream embedding"] * 3
    for plain, restored in zip(plain_outputs, get_outputs(), strict=True):
        np.testing.assert_array_equal(plain, restored)
