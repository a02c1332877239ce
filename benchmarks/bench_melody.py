"""Raw pitch accuracy for the highest part of the Bach10 mixes, against librosa's pYIN."""

from collections.abc import Callable, Iterator
from functools import partial

import mir_eval
import numpy as np

from benchmarks.harness import Config
from benchmarks.results import Row, Table
from benchmarks.timeline_baselines import run_pyin
from msdmine.core.ragged import Array
from msdmine.features.melody import extract_melody
from msdmine.features.partials import FRAME_RATE_HZ
from msdmine.features.streams import PARTIALS
from tests.support.bach10 import list_quartets
from tests.support.scenes import SAMPLE_RATE, synthesize_polyphony


def run(config: Config) -> Iterator[Table]:
    if config.find_data("bach10"):
        quartets = list_quartets(config.data_directory)
        pieces = [(quartet.read_audio(), *quartet.read_melody()) for quartet in quartets]
        origin = f"{len(pieces)} Bach10 mixes"
    else:
        pieces, origin = [synthesize_polyphony(config.select_size(2, 20))], "a synthetic song"

    def evaluate_tracker(track: Callable[[Array], Array]) -> float:
        return np.mean([score_melody(track(mix), *reference) for mix, *reference in pieces])

    baselines = {
        f"pYIN from {min_hz} Hz": evaluate_tracker(partial(run_pyin, min_hz=min_hz))
        for min_hz in config.select_size([196], [196, 65])
    }
    caption = (
        f"The highest part of {origin}. pYIN is designed for one voice. 196 Hz is the violin's "
        "lowest note, which excludes most of the other parts."
    )
    row = Row("Raw pitch accuracy", evaluate_tracker(track_melody), "", baselines)
    yield Table("accuracy", caption, [row])


def track_melody(samples: Array) -> Array:
    return extract_melody(PARTIALS.extract_samples(samples, SAMPLE_RATE))


def score_melody(hz: Array, reference_times_s: Array, reference_hz: Array) -> float:
    times_s = np.arange(len(hz)) / FRAME_RATE_HZ
    scores = mir_eval.melody.evaluate(reference_times_s, reference_hz, times_s, hz)
    return scores["Raw Pitch Accuracy"]
