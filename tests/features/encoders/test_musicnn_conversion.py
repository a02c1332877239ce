"""The conversion script, run as the manual describes, and checked on clips of known genres."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from msdmine.features.encoders.stream import create_embedding_stream, describe_model
from tests.support.recordings import read_samples

SCRIPT = Path(__file__).parents[3] / "benchmarks" / "convert_musicnn.py"
TAGS_BY_GENRE = {"blues": "blues", "hiphop": "Hip-Hop", "jazz": "jazz", "metal": "metal"}


@pytest.mark.extended
def test_converted_model_tags_known_genres(real_data, tmp_path):
    download = ["-m", "pip", "download", "-q", "--no-deps", "--only-binary", ":all:"]
    subprocess.run([sys.executable, *download, "musicnn==0.1.0"], cwd=tmp_path, check=True)
    (wheel,), path = tmp_path.glob("*.whl"), tmp_path / "musicnn.onnx"
    subprocess.run([sys.executable, SCRIPT, wheel, path], check=True)
    tags = json.loads(onnx.load(path).metadata_props[0].value)
    stream = create_embedding_stream(describe_model(f"onnx:{path}"))
    columns = [stream.column_names.index(f"tags_{tags.index(t)}") for t in TAGS_BY_GENRE.values()]
    scores = []
    for genre in TAGS_BY_GENRE:
        clips = sorted((real_data / "gtzan" / genre).glob("*.opus"))[::30]
        vectors = [stream.extract_samples(read_samples(clip, 16_000), 16_000) for clip in clips]
        scores.append(np.vstack(vectors)[:, columns].mean(axis=0))
    assert np.argmax(scores, axis=1).tolist() == [0, 1, 2, 3]
