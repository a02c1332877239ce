"""Accuracy of event detection in mixed scenes, against a sliding MFCC mixture."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Config
from benchmarks.results import Row, Table
from benchmarks.timeline_baselines import RATIOS_DB, SlidingGmm, mix_training_clips
from msdmine.core.ragged import Array
from msdmine.evaluation.events import (
    DetectionCounts,
    Events,
    count_event_matches,
    count_segment_matches,
)
from msdmine.sources.annotations.audacity import read_audacity_labels
from tests.support import scenes

_DETECTORS = (("hmm", "trimmed"), ("hmm", "noisy"), ("nmf", "trimmed"), ("transients", "trimmed"))
_BASELINE_WINDOWS = (11, 21, 43, 65)
_BASELINE_BIASES = (0, 1, 2, 4)

type _Variant = tuple[str, tuple[int, ...]]  # A row label, and a baseline's parameters.


class _Timeline(NamedTuple):
    ratio_db: int
    duration_s: float
    events: Events


class _SceneScore(NamedTuple):
    ratio_db: int
    segments: DetectionCounts
    events: DetectionCounts


def run(config: Config) -> Iterator[Table]:
    sounds, timelines, origin = _load_inputs(config)
    scores: dict[_Variant, list[_SceneScore]] = defaultdict(list)
    for half in range(config.select_size(1, 2)):
        rng = np.random.default_rng(half)
        training, test = (_select_half(sounds, index) for index in (half, 1 - half))
        annotated = mix_training_clips(training, rng)
        clips = {"trimmed": training, "noisy": defaultdict(list)}
        for samples, (event,) in annotated:
            clips["noisy"][event["label"]].append(samples)
        models = {
            (f"`{method}`, trained on {kind} clips", ()): scenes.train_classifier(
                clips[kind], method
            )
            for method, kind in config.select_size(_DETECTORS[:1], _DETECTORS)
        }
        baseline = SlidingGmm(annotated)
        for ratio_db, duration_s, events in timelines:
            samples, reference = scenes.fill_scene(events, test, duration_s, ratio_db, rng)
            detections = {
                key: scenes.detect_events(model, samples) for key, model in models.items()
            }
            for key, detected in (detections | _run_baselines(baseline, samples)).items():
                segment_counts = count_segment_matches(reference, detected)
                event_counts = count_event_matches(reference, detected)
                scores[key].append(_SceneScore(ratio_db, segment_counts, event_counts))

    rows = []
    for label in dict.fromkeys(label for label, _ in scores):
        variants = [variant for key, variant in scores.items() if key[0] == label]
        rows += _summarize_scores(label, min(variants, key=lambda v: _sum_segments(v).error_rate))
    caption = (
        f"{origin}, mixed over synthetic noise. Half of the sounds train and the others test. The "
        "detectors get one label per clip; a noisy clip has the sound somewhere in 5 s of noise. "
        "The baselines get exact onsets and offsets, and the window and background bias that score "
        "best on the test scenes."
    )
    yield Table("accuracy", caption, rows, "Detector")


def _select_half(sounds: scenes.ClipsByClass, half: int) -> scenes.ClipsByClass:
    return {
        name: clips[len(clips) // 2 :] if half else clips[: len(clips) // 2]
        for name, clips in sounds.items()
    }


def _run_baselines(baseline: SlidingGmm, samples: Array) -> dict[_Variant, Events]:
    scores, detections = baseline.score_frames(samples), {}
    for window in _BASELINE_WINDOWS:
        label = "Baseline: sliding GMM, summed log-likelihoods"
        detections[label, (window,)] = baseline.decode_events(scores, window)
        for bias in _BASELINE_BIASES:
            label, votes = (
                "Baseline: sliding GMM, frame votes",
                baseline.compute_votes(scores, bias),
            )
            detections[label, (window, bias)] = baseline.decode_events(votes, window)
    return detections


def _sum_segments(scores: list[_SceneScore], ratio_db: int | None = None) -> DetectionCounts:
    counts = (score.segments for score in scores if ratio_db in (None, score.ratio_db))
    return sum(counts, DetectionCounts())


def _summarize_scores(label: str, scores: list[_SceneScore]) -> list[Row]:
    values = {
        "Segment error rate": _sum_segments(scores).error_rate,
        **{f"At {ratio} dB": _sum_segments(scores, ratio).error_rate for ratio in RATIOS_DB},
        "Segment F": _sum_segments(scores).f_measure,
        "Event F": sum((score.events for score in scores), DetectionCounts()).f_measure,
    }
    return [Row(label, value, column=column) for column, value in values.items()]


def _load_inputs(config: Config) -> tuple[scenes.ClipsByClass, list[_Timeline], str]:
    if not (directory := config.find_data("events")):
        sounds = scenes.synthesize_clips(config.select_size(4, 20), 0)
        events = scenes.schedule_events(list(sounds), 20)
        return sounds, [_Timeline(ratio, 20, events) for ratio in RATIOS_DB], "Synthetic sounds"
    sounds = scenes.read_clips(directory)
    sounds["keys"] = sounds.pop("keysDrop")  # The timelines' name for this class.
    timelines = [
        _Timeline(
            int(path.name.split("_")[3]), 120, read_audacity_labels(path.read_bytes(), path.name)
        )
        for path in sorted(config.data_directory.glob("events-timelines/*_ebr_*.txt"))
    ]
    return (
        sounds,
        timelines,
        f"DCASE 2016 office sounds at the onsets of {len(timelines)} timelines",
    )
