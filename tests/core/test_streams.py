from dataclasses import replace

import numpy as np
import soxr

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Ragged
from msdmine.core.streams import AudioStream, DerivedStream

BATCH = Batch.from_streams({"mfcc": Ragged.from_lengths(np.arange(6.0), [1, 2, 3])})


def scale_frames(batch, factor):
    return Ragged.from_arrays([frames * factor for frames in batch["mfcc"]])


SCALED = DerivedStream(name="scaled", compute_batch=scale_frames, parameters={"factor": 2})
SUMS = DerivedStream(
    name="sums",
    inputs=(SCALED,),
    dtype="float32",
    compute_batch=lambda batch: np.array([frames.sum() for frames in batch["scaled"]]),
)


def test_derived_stream_computes_its_inputs_for_the_selected_tracks():
    sums = SUMS.add_to_batch(BATCH.take(np.array([0, 2])))["sums"].pack()
    assert (sums.tolist(), sums.dtype) == ([0, 24], np.float32)


def test_key_covers_version_parameters_and_inputs():
    other_input = replace(SCALED, parameters={"factor": 3})
    variants = [SUMS, replace(SUMS, version=2), replace(SUMS, inputs=(other_input,))]
    assert len({stream.key for stream in variants}) == 3


def test_setup_runs_once_per_process():
    calls = []

    def load_model(factor):
        calls.append(factor)
        return {"factor": factor * 10}

    stream = replace(SCALED, name="with_setup", setup=load_model)
    assert [stream.compute(BATCH)[1].tolist() for _ in range(2)] == [[20, 40]] * 2
    assert calls == [2]


class SampleCollector:
    def __init__(self, sample_rate):
        assert sample_rate == 8000
        self.blocks = []

    def push(self, samples):
        self.blocks.append(samples)

    def finish(self):
        return np.concatenate(self.blocks)


def test_audio_stream_receives_samples_at_its_declared_rate():
    samples = np.sin(np.arange(22050, dtype=np.float32) / 20)
    stream = AudioStream(name="samples", create_extractor=SampleCollector, sample_rate=8000)
    extractor = stream.start_extraction(22050)
    for block in np.array_split(samples, 7):
        extractor.push(block)
    np.testing.assert_allclose(extractor.finish(), soxr.resample(samples, 22050, 8000), atol=1e-5)
