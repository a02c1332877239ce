"""Accuracy of `segment` on a concatenated recording, against librosa's agglomerative method."""

from collections.abc import Iterator

import mir_eval
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Config
from benchmarks.results import Row, Table
from benchmarks.timeline_baselines import segment_recording
from msdmine.core.ragged import Array
from tests.support import long_recordings
from tests.support.scenes import SAMPLE_RATE, write_samples

_TOLERANCE_S = 2
_BASELINE = "librosa and scikit-learn"


def run(config: Config) -> Iterator[Table]:
    directory = config.temp_directory
    if config.find_data("esc10") and long_recordings.is_available(config.data_directory):
        training, test = (
            list(long_recordings.iter_sources(config.data_directory, half, directory))
            for half in range(2)
        )
        origin, n_segments = "Emotify clips, ESC-10 machines, eSpeak NG speech and silence", 80
    else:
        training, test = map(long_recordings.synthesize_sources, range(2))
        origin, n_segments = "synthetic sounds", config.select_size(4, 20)
    for source_index, source in enumerate(training):
        clips = np.array_split(source.samples, max(len(source.samples) // (5 * SAMPLE_RATE), 1))
        for index, clip in enumerate(clips[:4]):
            write_samples(directory / "clips" / source.label / f"{source_index}-{index}.wav", clip)
    collection = config.create_collection("collection", workers=0)
    collection.ingest(directory / "clips")
    collection.train(label="folder", method="gmm" if config.is_tiny else "fusion")
    samples, segments = long_recordings.assemble_recording(test, n_segments, seed=2)
    actual = collection.segment(write_samples(directory / "recording.wav", samples))
    expected = pd.DataFrame(segments)
    onsets, groups = segment_recording(samples, n_segments, expected["source"].nunique())
    baseline = pd.DataFrame({"onset": onsets, "group": groups})
    times_s = np.arange(0.5, len(samples) / SAMPLE_RATE)

    def sample_column(table: pd.DataFrame, name: str) -> Array:
        return table[name].to_numpy()[np.searchsorted(table["onset"], times_s) - 1]

    def score_boundaries(table: pd.DataFrame) -> float:
        boundaries = (frame["onset"].to_numpy()[1:] for frame in (expected, table))
        return mir_eval.onset.f_measure(*boundaries, _TOLERANCE_S)[0]

    def score_groups(table: pd.DataFrame) -> float:
        return adjusted_rand_score(sample_column(expected, "source"), sample_column(table, "group"))

    metrics = {
        f"Boundaries within {_TOLERANCE_S} s: F-measure": score_boundaries,
        "Groups: adjusted Rand index": score_groups,
    }
    rows = [Row(k, score(actual), "", {_BASELINE: score(baseline)}) for k, score in metrics.items()]
    accuracy = np.mean(sample_column(actual, "label") == sample_column(expected, "label"))
    rows.append(Row("Seconds with the correct label", 100 * accuracy, "%"))
    caption = (
        f"One recording, concatenated from {n_segments} segments of {origin}. The baseline is "
        "given the numbers of segments and groups."
    )
    yield Table("accuracy", caption, rows)
