import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from msdmine.classifiers.duet import compute_marginal_scores, find_overlapped_harmonics
from msdmine.models.mixture import Mixture
from tests.support.scenes import SAMPLE_RATE, build_batch, synthesize_solos, train_classifier

TRAINING_SOLOS = synthesize_solos(3, 4, seed=0)
TEST_SOLOS = synthesize_solos(1, 4, seed=1)
EXCERPT_LENGTH = SAMPLE_RATE // 5


def test_short_excerpts_are_classified_and_silence_is_ignored():
    model = train_classifier(TRAINING_SOLOS, "excerpts")
    for class_index, (solo,) in enumerate(TEST_SOLOS.values()):
        padded = np.pad(solo[:EXCERPT_LENGTH], 3 * SAMPLE_RATE)
        batch = build_batch([*solo.reshape(-1, EXCERPT_LENGTH), padded], "excerpts")
        predicted = model.predict_proba(batch).argmax(axis=1)
        assert (predicted == class_index).mean() > 0.9
        assert predicted[-1] == class_index


@pytest.mark.parametrize("method", ["excerpts", "duet"])
def test_training_accepts_short_excerpts_and_scoring_accepts_any_length(method):
    excerpts = {
        name: solos[0].reshape(-1, EXCERPT_LENGTH) for name, solos in TRAINING_SOLOS.items()
    }
    solo = TEST_SOLOS["hollow"][0]
    batch = build_batch([solo, solo[100:101], solo[:1500], 0 * solo], method)
    probabilities = train_classifier(excerpts, method).predict_proba(batch)
    assert probabilities[0].argmax() == 1
    assert np.isfinite(probabilities).all()
    assert not probabilities[-1].any()


def test_both_instruments_of_a_duet_are_identified():
    solos = [clips[0] for clips in TEST_SOLOS.values()]
    pairs = list(itertools.combinations(range(3), 2))
    batch = build_batch([solos[a] + solos[b] for a, b in pairs], "duet")
    probabilities = train_classifier(TRAINING_SOLOS, "duet").predict_proba(batch)
    assert [tuple(sorted(np.argsort(row)[1:])) for row in probabilities] == pairs


def test_a_fifth_overlaps_every_third_and_every_second_harmonic():
    low, high = find_overlapped_harmonics(np.array([[57, 64.02]]))[0]
    assert (np.flatnonzero(low) + 1).tolist() == [3, 6, 9, 12, 15]
    assert (np.flatnonzero(high) + 1).tolist() == [2, 4, 6, 8, 10, 12, 14, 16]


def test_missing_harmonics_and_the_gain_are_marginalized_out():
    rng = np.random.default_rng(0)
    mixture = Mixture(np.array([0.2, 0.3, 0.5]), rng.normal(size=(3, 6)), rng.uniform(1, 4, (3, 6)))
    note, mask = rng.normal(size=6), np.array([True, True, False, True, False, True])
    gain_covariance = 100 * np.outer(np.arange(6) > 0, np.arange(6) > 0)
    covariances = (np.diag(variances) + gain_covariance for variances in mixture.covariances)
    expected = np.log(mixture.weights) + np.array(
        [
            multivariate_normal.logpdf(note[mask], mean[mask], covariance[mask][:, mask])
            for mean, covariance in zip(mixture.means, covariances, strict=True)
        ]
    )
    (scores,) = compute_marginal_scores(mixture, note[:1], note[None, 1:], mask[None, 1:])
    assert scores - scores[0] == pytest.approx(expected - expected[0], abs=1e-4)
