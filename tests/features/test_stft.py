import librosa
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from msdmine.errors import UsageError
from msdmine.features.analysis import AudioFeatureConfig, mfcc
from msdmine.features.stft import iter_power_spectra
from msdmine.features.synthesis import synthesize_song


def compute_power_spectra(samples, window, hop):
    blocks = iter_power_spectra(np.array_split(samples, 3), window, hop)
    return np.concatenate([block.copy() for block in blocks])


@pytest.mark.parametrize(
    "windows",
    [st.integers(16, 600), st.sampled_from([16, 32, 64, 128, 256, 512])],
    ids=["any", "power_of_two"],
)
@given(data=st.data(), hop=st.integers(1, 16), n_samples=st.integers(1, 3000))
def test_power_spectra_match_numpy(windows, data, hop, n_samples):
    window = data.draw(windows)
    samples = np.random.default_rng(n_samples).standard_normal(n_samples).astype(np.float32)
    frames = sliding_window_view(np.pad(samples, window // 2), window)[::hop]
    expected = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    actual = compute_power_spectra(samples, window, hop)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("window", [400, 551, 2003, 2048])
def test_power_spectra_match_librosa(window):
    samples = np.random.default_rng(0).standard_normal(40_000, np.float32)
    expected = np.abs(librosa.stft(samples, n_fft=window, hop_length=128)).T ** 2
    actual = compute_power_spectra(samples, window, 128)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * expected.max(), strict=True)


@pytest.mark.parametrize(
    "config",
    [
        AudioFeatureConfig(),
        AudioFeatureConfig(16000, coefficients=13, mel_bands=40, window=400, hop=160, lifter=22),
        AudioFeatureConfig(22050, coefficients=13, mel_bands=26, window=551, hop=551),
    ],
)
def test_mfcc_matches_librosa(config):
    samples = synthesize_song("jazz", 0, 0, 4, config.sample_rate)
    mel = librosa.feature.melspectrogram(
        y=samples,
        sr=config.sample_rate,
        n_fft=config.window,
        hop_length=config.hop,
        n_mels=config.mel_bands,
    )
    log_mel = librosa.power_to_db(mel, top_db=None)
    expected = librosa.feature.mfcc(S=log_mel, n_mfcc=config.coefficients, lifter=config.lifter)
    np.testing.assert_allclose(mfcc(samples=samples, recipe=config), expected.T, atol=0.02)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"hop": 4096}, r"hop is 4096.* 2048 \(window\)"),
        ({"coefficients": 41, "mel_bands": 40}, "coefficients is 41"),
        ({"sample_rate": 0}, "sample_rate is 0"),
        ({"lifter": float("nan")}, "lifter is nan"),
    ],
)
def test_invalid_config_is_rejected(parameters, message):
    with pytest.raises(UsageError, match=message):
        AudioFeatureConfig(**parameters)
