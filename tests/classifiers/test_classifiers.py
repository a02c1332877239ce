from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import expit, rel_entr, softmax
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from msdmine.classifiers.calibration import fit_calibration
from msdmine.classifiers.fitting import fit_classifier
from msdmine.classifiers.folds import TrackGroups, assign_folds, sample_balanced
from msdmine.classifiers.gaussian_svm import GaussianEncoder
from msdmine.classifiers.histogram_svm import HistogramEncoder, embed_chi_squared
from msdmine.classifiers.kernel_machine import fit_kernel_machine
from msdmine.classifiers.kernels import Kernel
from msdmine.classifiers.mahalanobis import ClassMeans
from msdmine.classifiers.registry import CLASSIFIERS
from msdmine.classifiers.training_set import TrainingSet
from msdmine.core.dataset import Batch, Dataset
from msdmine.core.ragged import Ragged
from msdmine.models.frames import FrameView
from msdmine.models.mixture import Mixture


def read_vectors(batch):
    return batch["vectors"].pack()


def make_blobs(n_tracks, seed=0, separation=1.5):
    labels = np.arange(n_tracks) % 3
    vectors = (
        np.random.default_rng(seed).normal(size=(n_tracks, 6)) + separation * np.eye(6)[labels]
    )
    batch = Batch.from_streams({"vectors": Ragged.from_rows(vectors.astype(np.float32))})
    return replace(batch, labels=labels)


def make_training_set(batch, artists=None, balance=True, **options):
    groups = TrackGroups(batch.keys if artists is None else artists.astype(np.uint64), batch.keys)
    return TrainingSet.from_dataset(Dataset([batch]), groups, balance=balance, seed=0, **options)


def compute_nystroem_features(machine, vectors):
    """Return points whose inner products are the machine's approximate kernel."""
    kernel = machine.features.kernel
    landmarks = kernel.landmarks + kernel.center
    values, axes = np.linalg.eigh(
        np.exp(-cdist(landmarks, landmarks, "sqeuclidean") / kernel.width)
    )
    return np.exp(-cdist(vectors, landmarks, "sqeuclidean") / kernel.width) @ axes / np.sqrt(values)


@pytest.mark.parametrize(
    ("n_landmarks", "max_validation_size"),
    [(100, 2000), (100, 9), (3, 2000)],
    ids=["exact kernel", "outside the validation set", "groups larger than the rank"],
)
def test_ridge_scores_match_refitting_without_each_artist(
    monkeypatch, n_landmarks, max_validation_size
):
    monkeypatch.setattr("msdmine.classifiers.training_set.MAX_VALIDATION_SIZE", max_validation_size)
    monkeypatch.setattr("msdmine.classifiers.kernel_solver._BLOCK_ROWS", 16)
    batch, artists = make_blobs(60), np.arange(60) % 14
    training_set = make_training_set(batch, artists, scores_all_tracks=True)
    machine, (scores, _), _ = fit_kernel_machine(
        training_set, read_vectors, n_landmarks=n_landmarks, loss="squared_error"
    )
    points = compute_nystroem_features(machine, read_vectors(batch))
    signs = 2.0 * training_set.targets - 1

    def predict_reference(train_mask):
        ridge = Ridge(machine.penalty)
        ridge.fit(points[train_mask], signs[train_mask], training_set.weights[train_mask])
        return ridge.predict(points)

    assert machine.score_tracks(batch) == pytest.approx(predict_reference(artists >= 0), abs=2e-3)
    for artist in range(14):
        mask = artists == artist
        assert scores[mask] == pytest.approx(predict_reference(~mask)[mask], abs=2e-3)


def test_svm_matches_liblinear():
    batch = make_blobs(90)
    training_set = make_training_set(batch)
    machine = fit_kernel_machine(
        training_set, read_vectors, n_landmarks=100, loss="squared_hinge"
    ).scorer
    points = compute_nystroem_features(machine, read_vectors(batch))
    reference = LinearSVC(C=0.5 / machine.penalty, dual=False, tol=1e-9, intercept_scaling=100)
    reference.fit(points, batch.labels, training_set.weights)
    expected = reference.decision_function(points)
    assert machine.score_tracks(batch) == pytest.approx(expected, abs=0.02)


def test_large_dataset_is_fitted_on_a_bounded_sample(monkeypatch):
    monkeypatch.setattr("msdmine.classifiers.training_set.MAX_SAMPLE_SIZE", 900)
    monkeypatch.setattr("msdmine.classifiers.training_set.MAX_VALIDATION_SIZE", 150)
    training_set = make_training_set(make_blobs(3000, separation=3))
    machine, (_, fold_machines), _ = fit_kernel_machine(
        training_set, read_vectors, n_landmarks=40, loss="squared_hinge"
    )
    assert (len(training_set.sample), training_set.validation_mask.sum()) == (900, 150)
    assert (len(machine.coefficients), len(fold_machines)) == (40, 1)
    test_batch = make_blobs(600, seed=1, separation=3)
    assert np.mean(machine.score_tracks(test_batch).argmax(axis=1) == test_batch.labels) > 0.92


def test_single_validation_fold_takes_a_third_of_a_rare_class():
    batch = make_blobs(9000)
    training_set = make_training_set(batch.take((batch.labels > 0) | (np.arange(9000) < 90)))
    assert training_set.targets[training_set.validation_mask].sum(axis=0).tolist() == [10, 995, 995]


def test_gaussian_vectors_give_the_symmetric_kl_divergence():
    rng = np.random.default_rng(0)
    tracks = [rng.normal(size=(400, 3)) @ (np.eye(3) + k * np.tri(3)) + k for k in (0.1, 1)]
    batch = Batch.from_streams({"timbre": Ragged.from_arrays(list(map(np.float32, tracks)))})
    overall = Mixture(np.ones(1), np.ones((1, 3)), 4 * np.eye(3)[None])
    vectors = GaussianEncoder(FrameView(), overall)(batch)
    p, q = (np.cov(track.T, bias=True) + 0.04 * np.eye(3) for track in tracks)
    shift, (p_inverse, q_inverse) = np.subtract(*np.mean(tracks, axis=1)), np.linalg.inv([p, q])
    traces = np.trace(p_inverse @ q + q_inverse @ p)
    expected = (traces + shift @ (p_inverse + q_inverse) @ shift) / 2 - 3
    distances = Kernel.from_landmarks(vectors, is_divergence=True).compute_distances(vectors)
    assert distances[0, 1] == pytest.approx(expected, rel=1e-3)


def test_histogram_vectors_give_the_kl_and_chi_squared_distances():
    counts = np.random.default_rng(0).poisson(3, (2, 200)).astype(np.float32)

    @dataclass
    class FakeCodebook:
        def compute_histograms(self, batch):
            return counts.copy()

    p, q = (counts + 0.1) / (counts + 0.1).sum(axis=1, keepdims=True)
    vectors = HistogramEncoder(FakeCodebook(), "kl")(None)
    distances = Kernel.from_landmarks(vectors, is_divergence=True).compute_distances(vectors)
    assert distances[0, 1] == pytest.approx((rel_entr(p, q) + rel_entr(q, p)).sum(), rel=1e-4)
    embedded = embed_chi_squared(np.array([p, q]))
    chi_squared = ((p - q) ** 2 / (p + q)).sum()
    assert ((embedded[0] - embedded[1]) ** 2).sum() == pytest.approx(chi_squared, rel=0.05)


def test_class_means_rank_classes_by_mahalanobis_distance():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    vectors = (rng.uniform(-1, 1, (300, 3)) + np.eye(3)[labels] / 2) @ (np.tri(3) + np.eye(3))
    model = ClassMeans.fit(vectors, np.eye(3, dtype=bool)[labels], np.ones(300), 1e-9)
    means = np.array([vectors[labels == label].mean(axis=0) for label in range(3)])
    precision = np.linalg.inv(np.cov((vectors - means[labels]).T))
    expected = cdist(vectors, means, "mahalanobis", VI=precision).argmin(axis=1)
    assert np.array_equal(model.score_vectors(vectors).argmax(axis=1), expected)


@pytest.mark.parametrize("balance", [True, False])
def test_calibration_recovers_the_true_posteriors(balance):
    batch = make_blobs(2700)
    batch = batch.take((batch.labels == 0) | (np.arange(2700) < 900))
    logits = 1.5 * read_vectors(batch)[:, :3]
    calibration, _ = fit_calibration(make_training_set(batch, balance=balance), [40 * logits + 7])
    expected = softmax(logits + (0 if balance else np.log([3, 1, 1])), axis=1)
    assert np.abs(calibration.predict_proba([40 * logits + 7]) - expected).mean() < 0.015


def test_tags_are_calibrated_independently():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(2000, 2)) + [0, -3]
    batch = replace(make_blobs(2000), labels=rng.random(logits.shape) < expit(logits))
    scores = logits * [10, 0.1] + 5
    calibration, _ = fit_calibration(make_training_set(batch), [scores])
    assert np.abs(calibration.predict_proba([scores]) - expit(logits)).mean() < 0.02


@pytest.mark.parametrize(
    ("method", "parameters"),
    [("gmm", {"components": 2}), ("gaussian-svm", {}), ("histogram-svm", {"words": 8})],
)
def test_classifier_is_independent_of_partitioning(method, parameters):
    rng, labels = np.random.default_rng(0), np.arange(24) % 2
    frames = [np.float32(rng.normal(label / 3, 1 + label / 5, (60, 4))) for label in labels]
    loudness = Ragged.from_arrays([np.zeros(60)] * 24)
    batch = Batch.from_streams({"timbre": Ragged.from_arrays(frames), "loudness": loudness})
    spec, groups = CLASSIFIERS[method], TrackGroups(batch.keys, batch.keys)

    def predict_with_partitions(*boundaries):
        batches = [batch.take(rows) for rows in np.split(np.arange(24), boundaries)]
        dataset = Dataset(batches).with_labels(labels)
        result = fit_classifier(dataset, groups, "ab", spec, spec.parameters(**parameters))
        return result.classifier.predict_proba(batch)

    expected = predict_with_partitions()
    assert np.ptp(expected) > 0.3
    assert predict_with_partitions(5, 6, 17) == pytest.approx(expected, abs=1e-3)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1), st.integers(0, 9))
def test_folds_keep_groups_together_in_any_track_order(tracks, seed):
    labels, groups = np.array(tracks).T
    folds = assign_folds(labels, groups.astype(np.uint64), 4, seed)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert len(set(folds)) == min(4, len(set(groups)))
    reversed_folds = assign_folds(labels[::-1], groups[::-1].astype(np.uint64), 4, seed)
    assert np.array_equal(reversed_folds[::-1], folds)


def test_folds_are_stratified_and_samples_are_balanced():
    labels, keys = np.repeat([0, 1, 2], [400, 50, 5]), np.arange(455, dtype=np.uint64)
    folds = assign_folds(labels, keys, 5, 0)
    assert (np.bincount(3 * folds + labels).reshape(5, 3) == [80, 10, 1]).all()
    assert not np.array_equal(folds, assign_folds(labels, keys, 5, 1))
    assert np.bincount(labels[sample_balanced(labels, keys, 65)]).tolist() == [30, 30, 5]
