import numpy as np
import pytest

from msdmine.features.streams import TEXTURE

SAMPLE_RATE = 22050
NOISE = np.random.default_rng(0).normal(0, 0.1, 7 * SAMPLE_RATE).astype(np.float32)
SKEWNESS, MODULATION, DISTANT_CORRELATIONS = slice(36, 54), slice(72, 198), slice(-6, None)


def extract_texture(samples, sample_rate=SAMPLE_RATE):
    return TEXTURE.extract_samples(np.float32(samples), sample_rate)[0]


def test_statistics_are_gain_invariant():
    assert extract_texture(NOISE / 10) == pytest.approx(extract_texture(NOISE), abs=1e-3)


@pytest.mark.parametrize(("modulation_hz", "expected_octave"), [(3, 2), (12, 4)])
def test_tremolo_sets_modulation_octave_and_correlates_bands(modulation_hz, expected_octave):
    phases = 2 * np.pi * modulation_hz * np.arange(len(NOISE)) / SAMPLE_RATE
    statistics = extract_texture(NOISE * (1 + 0.9 * np.sin(phases)))
    assert (statistics[MODULATION].reshape(7, 18).argmax(axis=0) == expected_octave).all()
    assert statistics[DISTANT_CORRELATIONS].min() > 0.7
    assert extract_texture(NOISE)[DISTANT_CORRELATIONS].max() < 0.3


def test_clicks_have_higher_skewness_than_noise():
    clicks = NOISE / 100
    clicks[::5000] = 1
    assert (extract_texture(clicks)[SKEWNESS] > extract_texture(NOISE)[SKEWNESS] + 1).all()


@pytest.mark.parametrize("samples", [[], [0.5], np.zeros(SAMPLE_RATE), np.ones(SAMPLE_RATE)])
@pytest.mark.parametrize("sample_rate", [8000, 96000])
def test_degenerate_signals_give_finite_statistics(samples, sample_rate):
    statistics = extract_texture(samples, sample_rate)
    assert statistics.shape == (275,)
    assert np.isfinite(statistics).all()
