import numpy as np
import pytest
from librosa.filters import mel as build_librosa_filters
from scipy.signal import ShortTimeFFT, get_window

from msdmine.errors import InputError
from msdmine.features.encoders.onnx_encoder import OnnxEncoder
from msdmine.features.encoders.stream import describe_model
from tests.support.encoders import FEATURE_COUNT, MEL_FRONT_END, write_onnx_encoder


def compute_expected_vector(patches, weights):
    stft = ShortTimeFFT(get_window("hann", 512), 256, 16_000)
    power = stft.spectrogram(patches.astype(float), p0=0, p1=patches.shape[1] // 256 + 1)
    filters = build_librosa_filters(sr=16_000, n_fft=512, n_mels=len(weights))
    frames = np.log10(10_000 * filters @ power + 1).transpose(0, 2, 1) @ weights
    return np.r_[frames.mean((0, 1)), frames.std((0, 1)), frames.max(1).mean(0)]


@pytest.mark.parametrize(
    ("input_shape", "front_end"),
    [
        (("batch", 63, 24), None),
        ((4, 63, 24), None),
        (("batch", 187, 96), {}),
        (("batch", "frames", 96), {"preset": "musicnn"}),
    ],
    ids=["declared", "fixed batch", "musicnn's shape", "named preset"],
)
def test_vectors_match_an_independent_computation(tmp_path, input_shape, front_end):
    path = tmp_path / "model.onnx"
    weights = write_onnx_encoder(path, input_shape=input_shape, front_end=front_end)
    encoder, rng = OnnxEncoder(path), np.random.default_rng(0)
    gains = [np.array(values, np.float32)[:, None] for values in ([0.01, 0.1, 1], [], [0.2, 0.3])]
    tracks = [g * rng.standard_normal((len(g), encoder.patch_length), np.float32) for g in gains]
    first, silent, last = encoder.embed_tracks(tracks)
    assert silent.shape == (0, 3 * FEATURE_COUNT)
    for vector, patches in [(first, tracks[0]), (last, tracks[2])]:
        np.testing.assert_allclose(vector[0], compute_expected_vector(patches, weights), atol=1e-3)


def test_waveform_front_end_and_output_selection(tmp_path):
    front_end = {"sample_rate": 8000, "patch_samples": 400, "outputs": ["peak"]}
    path = tmp_path / "model.onnx"
    weights = write_onnx_encoder(path, input_shape=("batch", 1, 400), front_end=front_end)
    patches = np.random.default_rng(0).standard_normal((3, 400), np.float32)
    (vector,) = OnnxEncoder(path).embed_tracks([patches])
    np.testing.assert_allclose(vector[0], (patches @ weights).mean(0), atol=1e-4)


@pytest.mark.parametrize(
    ("front_end", "message"),
    [
        ({}, "declare the front end in .*model.frontend.json"),
        ({"preset": "musicn"}, "did you mean 'musicnn'"),
        ({"sample_rate": 16_000}, "patch_samples: Field required"),
        (MEL_FRONT_END | {"patch_samples": 8000}, "invalid dimensions"),
        (MEL_FRONT_END | {"outputs": ["logits"]}, "logits"),
    ],
)
def test_unusable_front_end_is_reported(tmp_path, front_end, message):
    write_onnx_encoder(tmp_path / "model.onnx", front_end=front_end)
    with pytest.raises(InputError, match=message):
        describe_model(f"onnx:{tmp_path}/model.onnx")


def test_file_that_is_no_model_is_reported(tmp_path):
    (tmp_path / "model.onnx").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"cannot use onnx:.* as an audio encoder"):
        describe_model(f"onnx:{tmp_path}/model.onnx")
