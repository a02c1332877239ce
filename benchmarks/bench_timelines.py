"""Time from samples in memory to each timeline, against librosa and scikit-learn."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks import timeline_baselines as baselines
from benchmarks.bench_melody import score_melody, track_melody
from benchmarks.harness import Config, time_call
from benchmarks.results import Row, Table
from msdmine.classifiers.classifier import Classifier
from msdmine.core.ragged import Array
from msdmine.evaluation.events import count_segment_matches
from msdmine.features.segmentation import find_segments, pool_samples
from msdmine.features.windows import compute_window_edges, slice_streams
from tests.support import long_recordings, scenes
from tests.support.scenes import FEATURE_CONFIG, SAMPLE_RATE

_MIN_ACCURACY = 0.7


def run(config: Config) -> Iterator[Table]:
    measurements = _measure_melody, _measure_segments, _measure_events, _measure_instruments
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rows = [row for measure in measurements for row in measure(config)]
    caption = (
        "From synthesized or mixed samples in memory, on one core, with trained models. msdmine's "
        f"accuracy on each input is checked to exceed {_MIN_ACCURACY}."
    )
    yield Table("speed", caption, rows)


def _compare_times(
    config: Config,
    label: str,
    function: Callable[[], Any],
    score: Callable[[Any], float],
    baseline_functions: Mapping[str, Callable[[], Any]],
) -> Row:
    time_best = partial(time_call, repeats=config.select_size(1, 5))
    seconds, result = time_best(function)
    assert score(result) > _MIN_ACCURACY, f"{label}: accuracy {score(result):.2f}"
    times_ms = {name: 1e3 * time_best(baseline)[0] for name, baseline in baseline_functions.items()}
    return Row(label, 1e3 * seconds, "ms", times_ms)


def _measure_melody(config: Config) -> Iterator[Row]:
    duration_s = config.select_size(1, 10)
    samples, *reference = scenes.synthesize_polyphony(duration_s)
    yield _compare_times(
        config,
        f"Melody of {duration_s} s",
        partial(track_melody, samples),
        lambda hz: score_melody(hz, *reference),
        {"pYIN": partial(baselines.run_pyin, samples, 196)},
    )


def _measure_segments(config: Config) -> Iterator[Row]:
    sources = long_recordings.synthesize_sources(0)
    samples, rows = long_recordings.assemble_recording(sources, config.select_size(3, 26), seed=0)
    onsets_s, n_groups = np.array([row["onset"] for row in rows]), len({r["label"] for r in rows})

    def find_boundaries() -> Array:
        segments = find_segments(pool_samples([samples], FEATURE_CONFIG), min_windows=4)
        return segments.edges / FEATURE_CONFIG.frame_rate_hz

    yield _compare_times(
        config,
        f"Segments of {len(samples) / SAMPLE_RATE / 60:.0f} min",
        find_boundaries,
        lambda boundaries_s: (abs(onsets_s[:, None] - boundaries_s).min(axis=1) < 2).mean(),
        {"librosa": partial(baselines.segment_recording, samples, len(rows), n_groups)},
    )


def _measure_events(config: Config) -> Iterator[Row]:
    rng, duration_s = np.random.default_rng(0), config.select_size(15, 120)
    directory = config.find_data("events")
    sounds = scenes.read_clips(directory) if directory else scenes.synthesize_clips(2, 0)
    sounds = {name: clips[:3] for name, clips in sounds.items()}
    events = scenes.schedule_events(list(sounds), duration_s)
    samples, reference = scenes.fill_scene(events, sounds, duration_s, 6, rng)
    annotated = baselines.mix_training_clips(sounds, rng)
    for method, name, baseline in (
        ("hmm", "Sliding GMM", baselines.SlidingGmm(annotated)),
        ("transients", "Onsets, PCA and k-means", baselines.Transients(annotated)),
        ("nmf", "NMF of stacked frames", baselines.PatchNmf(annotated, 4 * len(sounds))),
    ):
        yield _compare_times(
            config,
            f"Events in {duration_s} s, `{method}`",
            partial(scenes.detect_events, scenes.train_classifier(sounds, method), samples),
            lambda detected: count_segment_matches(reference, detected).f_measure or 0,
            {name: partial(baseline.detect_events, samples)},
        )


def _measure_instruments(config: Config) -> Iterator[Row]:
    duration_s = config.select_size(4, 60)
    training = scenes.synthesize_solos(3, config.select_size(2, 5), 0)
    parts = [clips[0] for clips in scenes.synthesize_solos(1, duration_s, 1).values()]
    solos = list(training.values())
    plain_baseline = {"Plain MFCC mixture": baselines.WindowGmm(solos, 2)}
    for method, n_parts, window_s, method_baselines in (
        ("gmm", 1, 0.2, {}),
        ("excerpts", 1, 0.2, {"YIN, harmonics and SVM": baselines.HarmonicSvm(solos)}),
        ("duet", 2, 2, {"Salience and masked mixtures": baselines.MissingFeatures(solos)}),
    ):
        parameters = {"components": 2} if method == "gmm" else {}
        model, samples = (
            scenes.train_classifier(training, method, **parameters),
            sum(parts[:n_parts]),
        )
        yield _compare_times(
            config,
            f"Instruments in {duration_s} s, `{method}`",
            partial(_score_windows, model, method, samples, window_s),
            partial(_compute_accuracy, n_parts),
            {
                name: partial(baseline.score_windows, samples, window_s)
                for name, baseline in (method_baselines | plain_baseline).items()
            },
        )


def _score_windows(model: Classifier, method: str, samples: Array, window_s: float) -> Array:
    edges_s = compute_window_edges(len(samples) / SAMPLE_RATE, window_s)
    spans_s = np.column_stack([edges_s[:-1], edges_s[1:]])
    return model.predict_proba(slice_streams(scenes.build_batch([samples], method), spans_s))


def _compute_accuracy(n_parts: int, scores: Array) -> float:
    """Return the fraction of windows whose best classes are the first `n_parts`."""
    return (np.argsort(-scores)[:, :n_parts] < n_parts).all(axis=1).mean()
