"""Exported models in another collection, and their deletion."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import msdmine
from msdmine.errors import InputError, UsageError

PREDICTIONS = ["genre_predicted", "genre_confidence"]


@pytest.fixture(scope="module")
def source(song_directory, tmp_path_factory):
    """A collection whose classifier was trained on the first 45 songs, and its exports."""
    directory = tmp_path_factory.mktemp("source")
    collection = msdmine.open(directory / "collection", create=True, quiet=True)
    collection.ingest(song_directory)
    collection.attach(pd.read_csv(song_directory.parent / "labels.csv").head(45))
    collection.train(method="gmm", components=2, coefficients="1:9")
    collection.codebook(words=8)
    collection.export("model", model="genre", output=directory / "genre.npz")
    collection.export("model", model="codebook", output=directory / "codebook.npz")
    return collection, directory


def read_predictions(collection):
    return collection.tracks().set_index("track_id")[PREDICTIONS].sort_index()


def edit_metadata(path, output, edit):
    arrays = dict(np.load(path))
    metadata = json.loads(arrays["metadata"].item())
    edit(metadata)
    np.savez(output, **arrays | {"metadata": np.array(json.dumps(metadata))})
    return output


def test_attached_models_reach_later_tracks_without_a_refit(source, song_directory, tmp_path):
    original, directory = source
    files = sorted(song_directory.rglob("*.h5"))
    other = msdmine.open(tmp_path / "other", create=True, quiet=True)
    other.ingest(files[:10])
    other.attach(directory / "genre.npz", directory / "codebook.npz")
    assert read_predictions(other).notna().all(axis=None)

    other.ingest(files[10:50])
    other.update(refit=True)
    assert read_predictions(other).notna().all(axis=None)
    labels = song_directory.parent / "labels.csv"
    other.mine(files, attach=[labels, directory / "genre.npz"], report=False)
    pd.testing.assert_frame_equal(read_predictions(other), read_predictions(original))
    pd.testing.assert_frame_equal(
        other.histograms().sort_index(), original.histograms().sort_index()
    )

    snapshot_count = len(other.snapshots())
    other.attach(directory / "genre.npz")
    other.update()
    assert len(other.snapshots()) == snapshot_count
    with pytest.raises(UsageError, match=r"was attached from .* --method does not apply"):
        other.train(method="gmm")


def test_existing_model_is_replaced_only_on_request(source, msd_collection, terminal):
    path = source[1] / "codebook.npz"
    msd_collection.codebook(words=4)
    with pytest.raises(UsageError, match="already a codebook 'default'"):
        msd_collection.attach(path)
    output = terminal("attach", path, "--as", "shared", "-c", msd_collection.url).out
    assert "codebook shared applied to 60 tracks" in output
    assert "shared: attached model" in terminal("update", "-c", msd_collection.url).out
    assert msd_collection.histograms("default").shape == (60, 4)
    msd_collection.attach(path, replace=True)
    assert msd_collection.histograms("default").shape == (60, 8)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m["requirements"].update(kind="audio"), "fitted on audio, and .* MSD songs"),
        (lambda m: m["requirements"].update(reader_version=99), "version 99 of the analysis"),
        (lambda m: m["requirements"]["streams"].update(descriptors="old"), "'descriptors' as old"),
        (lambda m: m["requirements"]["streams"].update(embedding="a"), "'embedding' .* lacks"),
        (lambda m: m["info"].update(version="classifier-0"), "'classifier-0' of the gmm"),
        (lambda m: m["info"].update(method="absent"), "no method 'absent'"),
        (lambda m: m.update(format=99), "format 99"),
        (lambda m: m.pop("info"), "damaged"),
    ],
)
def test_mismatch_is_named(source, msd_collection, tmp_path, edit, message):
    path = edit_metadata(source[1] / "genre.npz", tmp_path / "edited.npz", edit)
    with pytest.raises(InputError, match=message):
        msd_collection.attach(path)
    assert msd_collection.models().empty


def test_analysis_settings_must_match(audio_collection, audio_directory, tmp_path):
    audio_collection.codebook(words=4)
    audio_collection.export("model", output=tmp_path / "codebook.npz")
    other = msdmine.open(tmp_path / "other", create=True, quiet=True)
    other.ingest(audio_directory, limit=1, hop=256)
    with pytest.raises(InputError, match="needs --hop 512, and this collection has 256"):
        other.attach(tmp_path / "codebook.npz")


def test_model_of_vectors_needs_vectors_of_its_width(msd_collection, song_directory, tmp_path):
    other = msdmine.open(shutil.copytree(msd_collection.url, tmp_path / "other"), quiet=True)
    labels = pd.read_csv(song_directory.parent / "labels.csv")
    rng = np.random.default_rng(0)

    def attach_vectors(collection, rows, width=3):
        vectors = np.eye(3, width)[rows % 3] + rng.normal(0, 0.05, (len(rows), width))
        table = pd.DataFrame({"track_id": labels["track_id"][rows], "clap": list(vectors)})
        collection.attach(table, as_="clap", replace=True)

    attach_vectors(msd_collection, np.arange(60))
    msd_collection.attach(labels)
    msd_collection.train(features="clap")
    msd_collection.export("model", model="genre", output=(path := tmp_path / "genre.npz"))
    with pytest.raises(UsageError, match="classifier genre depends on stream clap"):
        msd_collection.delete("clap")

    attach_vectors(other, np.arange(30), width=4)
    with pytest.raises(InputError, match=r"vectors of length 3, and .* length 4"):
        other.attach(path)
    attach_vectors(other, np.arange(30))
    other.attach(path)
    assert read_predictions(other)["genre_predicted"].count() == 30
    attach_vectors(other, np.arange(60))
    other.update()
    assert list(read_predictions(other)["genre_predicted"][labels["track_id"]]) == [
        *labels["genre"]
    ]
    other.delete("clap", "genre")
    assert other.models().empty


def test_classify_expands_directories_and_globs(source, song_directory, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "songs").mkdir()
    files = sorted(song_directory.rglob("*.h5"))[:2]
    paths = [shutil.copy(path, tmp_path / "songs") for path in files]
    expected = source[0].classify(paths)
    for argument in (tmp_path / "songs", tmp_path / "s*/*.h5"):
        pd.testing.assert_frame_equal(source[0].classify(argument), expected)
    for argument in (tmp_path / "empty", tmp_path / "*.mp3"):
        with pytest.raises(InputError, match="found no song files"):
            source[0].classify(argument)


def test_mixtures_agree_with_scikit_learn(source):
    from sklearn.mixture import GaussianMixture

    collection = source[0]
    mixtures, track = collection.mixtures("genre"), collection.tracks().iloc[0]
    timbre, frames = collection.frames(track["track_id"]), mixtures.get_frames(track["track_id"])
    np.testing.assert_array_equal(frames, timbre[timbre[:, 0] != 0, 1:9])
    scores = mixtures.score_frames(track["track_id"])
    assert len(mixtures) == 3
    for genre, mixture in mixtures.items():
        reference = GaussianMixture(2, covariance_type=mixture.covariance_type)
        for name in ("weights_", "means_", "precisions_cholesky_"):
            setattr(reference, name, getattr(mixture, name))
        expected = reference.score_samples(frames.astype(float))
        np.testing.assert_allclose(scores[genre], expected, rtol=1e-5)
    assert scores.sum().idxmax() == track["genre"]
    with pytest.raises(InputError, match="no classifier has class mixtures for 'year'"):
        collection.mixtures("year")


def test_delete_removes_columns_and_streams_but_not_dependencies(source, tmp_path):
    collection = msdmine.open(shutil.copytree(source[0].url, tmp_path / "copy"), quiet=True)
    collection.index(by="histogram")
    collection.cluster(clusters=3)
    with pytest.raises(UsageError, match=r"ambiguous.*'clustering default', 'codebook default'"):
        collection.delete("default")
    with pytest.raises(UsageError, match="index similar-histogram depends on codebook default"):
        collection.delete("codebook", "default")
    with pytest.raises(UsageError, match="clustering default depends on index similar"):
        collection.delete("similar")

    names = ["classifier genre", "similar", "similar-histogram"]
    result = collection.delete(*names, "codebook default", "clustering default")
    assert sorted(result["columns"]) == ["cluster", *sorted(PREDICTIONS)]
    assert set(result["columns"]).isdisjoint(collection.tracks())
    assert collection.tracks()["genre"].count() == 45
    assert collection.update()["steps"] == []
    with collection.open_context() as context:
        assert [name for name in context.snapshot.shards[0].streams if ":" in name] == []


def test_format_1_models_can_be_exported_and_deleted(tmp_path):
    sample = Path(__file__).parents[2] / "formats/1/audio"
    collection = msdmine.open(shutil.copytree(sample, tmp_path / "audio"), quiet=True)
    collection.export("model", model="classifier genre", output=tmp_path / "genre.npz")
    expected = read_predictions(collection)
    assert collection.delete("classifier genre")["columns"] == PREDICTIONS
    collection.attach(tmp_path / "genre.npz")
    pd.testing.assert_frame_equal(read_predictions(collection), expected, atol=1e-3)
