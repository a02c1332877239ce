"""These tests need the `hf` extra."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import msdmine
from msdmine.errors import InputError
from msdmine.features.encoders.model_files import fetch_model_files
from msdmine.features.encoders.stream import describe_model, load_encoder
from msdmine.features.synthesis import STYLES
from tests.support.encoders import write_clap
from tests.support.inputs import write_audio
from tests.support.recordings import read_samples

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(not find_spec("torch"), reason="the hf extra is not installed"),
]


def load_source(source):
    files = fetch_model_files(source)
    return load_encoder(files.source, files.digest)


def pool_states(states):
    frames = [state.detach().flatten(0, 1).numpy() for state in states]
    return np.concatenate([np.r_[values.mean(0), values.std(0)] for values in frames])


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.wav"
    write_audio(path, next(iter(STYLES)), seconds=16)
    return read_samples(path, 16_000)[:240_000].reshape(3, -1)


@pytest.fixture(scope="module")
def wav2vec2(tmp_path_factory):
    import transformers

    directory = tmp_path_factory.mktemp("wav2vec2")
    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=8,
        num_attention_heads=2,
        conv_dim=(4,) * 7,
        num_conv_pos_embedding_groups=2,
    )
    model = transformers.Wav2Vec2Model(config).eval()
    model.save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return directory, model


def test_whisper_matches_transformers_and_resolves_offline(patches):
    import transformers

    files = fetch_model_files("hf:openai/whisper-tiny")
    (vector,) = load_encoder(files.source, files.digest).embed_tracks([patches])

    # The reference is the stock encoder, configured for 5 s and given the first 250 positions.
    encoder = transformers.WhisperModel.from_pretrained(files.path).encoder
    weights = encoder.state_dict()
    weights["embed_positions.weight"] = weights["embed_positions.weight"][:250]
    config = transformers.WhisperConfig.from_pretrained(files.path, max_source_positions=250)
    reference = type(encoder)(config).eval()
    reference.load_state_dict(weights)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=5)
    inputs = extractor(list(patches), sampling_rate=16_000, return_tensors="pt")
    expected = pool_states(reference(**inputs, output_hidden_states=True).hidden_states[1:])
    np.testing.assert_allclose(vector[0], expected, rtol=1e-3, atol=1e-3)

    script = (
        "from msdmine.features.encoders.model_files import fetch_model_files as fetch;"
        f"print(fetch({files.source!r}).digest, fetch('hf:openai/whisper-tiny').digest)"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == [files.digest] * 2


def test_deep_waveform_model_gives_four_evenly_spaced_layers(wav2vec2, patches):
    import torch

    directory, model = wav2vec2
    (vector,) = load_source(f"hf:{directory}").embed_tracks([patches])
    scales = np.sqrt(patches.var(1, keepdims=True) + 1e-7)
    inputs = torch.from_numpy((patches - patches.mean(1, keepdims=True)) / scales)
    states = model(inputs, output_hidden_states=True).hidden_states
    np.testing.assert_allclose(vector[0], pool_states(states[2::2]), atol=1e-4)


def test_custom_code_pickles_and_missing_weights_are_refused(wav2vec2, tmp_path):
    directory = shutil.copytree(wav2vec2[0], tmp_path / "model")
    config = json.loads((directory / "config.json").read_text())
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    for changes, message in [
        ({"model_type": "custom", "auto_map": auto_map}, "needs code from its own repository"),
        ({"num_hidden_layers": 9}, "weights lack encoder.layers.8"),
    ]:
        (directory / "config.json").write_text(json.dumps(config | changes))
        with pytest.raises(InputError, match=message):
            describe_model(f"hf:{directory}")
    assert not (tmp_path / "imported").exists()
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    with pytest.raises(InputError, match="no safetensors weights"):
        describe_model(f"hf:{directory}")


def test_text_query_matches_the_cosines_of_clap(tmp_path):
    model, processor = write_clap(tmp_path / "clap")
    paths = [tmp_path / "audio" / f"{style}.wav" for style in STYLES][:3]
    for path in paths:
        write_audio(path, path.stem, seconds=11)
    collection = msdmine.open(tmp_path / "collection", create=True, quiet=True)
    collection.ingest(tmp_path / "audio", embedding=f"hf:{tmp_path}/clap")

    audio = [read_samples(path, 48_000)[:480_000] for path in paths]
    inputs = processor(text=["calm piano"], audio=audio, sampling_rate=48_000, return_tensors="pt")
    outputs = model(**inputs)
    cosines = (outputs.audio_embeds @ outputs.text_embeds[0]).detach().numpy()
    order = np.argsort(-cosines)
    sources = collection.tracks().set_index("track_id")["source"]
    matches = collection.similar(text="calm piano")
    assert sources[matches["track_id"]].tolist() == [str(paths[index]) for index in order]
    np.testing.assert_allclose(matches["score"], cosines[order], atol=1e-4)
    where = f"track_id != '{matches['track_id'][0]}'"
    filtered = collection.similar(text="calm piano", where=where, k=1)
    assert filtered["track_id"].tolist() == [matches["track_id"][1]]
