"""Accuracy of instrument recognition in 0.2 s of a solo and in 2 s of a duet.

The baseline for solos is Marques and Moreno's method: two Gaussians per class, on 16 mel cepstral,
linear cepstral or LPC coefficients. Each test excerpt is analyzed without its context.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import librosa
import numpy as np
import scipy.fft

from benchmarks.harness import Config
from benchmarks.results import Row, Table
from benchmarks.timeline_baselines import ClassGmms
from msdmine.core.ragged import Array
from tests.support import midi, notes
from tests.support.bach10 import PARTS, list_quartets
from tests.support.scenes import (
    SAMPLE_RATE,
    ClipsByClass,
    build_batch,
    read_clips,
    synthesize_solos,
    train_classifier,
)

_EXCERPT_LENGTH = SAMPLE_RATE // 5
_WINDOW_LENGTH, _HOP_LENGTH = 512, 256
_COEFFICIENT_COUNT = 16
_SILENCE_DB = 35

type Folds = Sequence[tuple[ClipsByClass, ClipsByClass]]  # Training and test clips.


def run(config: Config) -> Iterator[Table]:
    synthetic_folds = _split_folds(synthesize_solos(4, config.select_size(2, 10), 0), 2)[:1]
    solo_folds, duet_folds = {}, {}
    if midi.is_available() and not config.is_tiny:
        label = f"{len(notes.INSTRUMENTS)} rendered instruments, tested on another sound font"
        solo_folds[label] = list(itertools.permutations(_render_solos(config, n) for n in range(2)))
    if directory := config.find_data("instruments"):
        clips = read_clips(directory)
        solo_folds[f"{len(clips)} instruments of FSDKaggle2018, five folds"] = _split_folds(
            clips, 5
        )
    if config.find_data("bach10"):
        quartets = list_quartets(config.data_directory)
        stems = {part: [quartet.read_audio(part) for quartet in quartets] for part in PARTS}
        duet_folds[f"Stems of {len(quartets)} Bach10 quartets, two folds"] = _split_folds(stems, 2)

    def create_rows(folds_by_label: dict[str, Folds], evaluate: Callable) -> list[Row]:
        return [
            Row(label, 100 * fraction, "%", column=column)
            for label, folds in (folds_by_label or {"Synthetic tones": synthetic_folds}).items()
            for column, fraction in evaluate(folds).items()
        ]

    caption = (
        "Mean error rate per class on 0.2 s excerpts. Each baseline has 2 Gaussians per class."
    )
    yield Table("solos", caption, create_rows(solo_folds, _evaluate_solos), "Data")
    caption = "Clips of 2 s, mixed from each pair of solo parts, with both instruments correct."
    yield Table("duets", caption, create_rows(duet_folds, _evaluate_duets), "Data")


def _render_solos(config: Config, font_index: int) -> ClipsByClass:
    """Render 60 s per instrument, as six clips. Each sound font gets different melodies."""
    rng, font, sounds = np.random.default_rng(font_index + 1), midi.FONTS[font_index], {}
    for name, (program, low, high) in notes.INSTRUMENTS.items():
        melody = notes.generate_melody(low, high, 60, rng)
        samples = notes.render_notes(melody, program, font, config.temp_directory)
        sounds[name] = np.array_split(samples, 6)
    return sounds


def _split_folds(sounds: ClipsByClass, n_folds: int) -> Folds:
    def select_clips(fold: int, *, is_test: bool) -> ClipsByClass:
        return {
            name: [clip for index, clip in enumerate(clips) if (index % n_folds == fold) == is_test]
            for name, clips in sounds.items()
        }

    return [(select_clips(n, is_test=False), select_clips(n, is_test=True)) for n in range(n_folds)]


def _evaluate_solos(folds: Folds) -> dict[str, float]:
    """Return the mean error rate per class, by method."""
    errors = defaultdict(list)
    for training, test in folds:
        model = train_classifier(training, "excerpts")
        training_excerpts = list(map(_extract_excerpts, training.values()))
        baselines = {
            name: ClassGmms([np.vstack(compute(excerpts)) for excerpts in training_excerpts], 2)
            for name, compute in _BASELINE_FEATURES.items()
        }
        for class_index, excerpts in enumerate(map(_extract_excerpts, test.values())):
            scores = {"`excerpts`": model.predict_proba(build_batch(excerpts, "excerpts"))}
            for name, baseline in baselines.items():
                frame_scores = baseline.score_frames(np.vstack(_BASELINE_FEATURES[name](excerpts)))
                scores[name] = frame_scores.reshape(len(excerpts), -1, len(test)).sum(axis=1)
            for name, values in scores.items():
                errors[name].append((values.argmax(axis=1) != class_index).mean())
    return {name: np.mean(rates) for name, rates in errors.items()}


def _extract_excerpts(clips: Sequence[Array]) -> Array:
    """Split `clips` into (n_excerpts, n_samples), omitting silent excerpts."""
    parts = []
    for samples in clips:
        n_excerpts = len(samples) // _EXCERPT_LENGTH
        excerpts = samples[: n_excerpts * _EXCERPT_LENGTH].reshape(-1, _EXCERPT_LENGTH)
        power = np.mean(excerpts**2, axis=1)
        parts.append(excerpts[power > power.max() * 10 ** (-_SILENCE_DB / 10)])
    return np.concatenate(parts)


def _compute_power(excerpts: Array, fft_length: int = _WINDOW_LENGTH) -> Array:
    """Return (n_excerpts, n_frames, n_bins) power spectra."""
    frames = librosa.util.frame(excerpts, frame_length=_WINDOW_LENGTH, hop_length=_HOP_LENGTH).mT
    return np.abs(scipy.fft.rfft(frames * np.hamming(_WINDOW_LENGTH), fft_length)) ** 2


def _compute_cepstra(excerpts: Array, *, use_mel: bool) -> Array:
    power = _compute_power(excerpts)
    if use_mel:
        power = power @ librosa.filters.mel(sr=SAMPLE_RATE, n_fft=_WINDOW_LENGTH, n_mels=40).T
    return scipy.fft.dct(np.log(power + 1e-10), norm="ortho")[..., :_COEFFICIENT_COUNT]


def _compute_lpc(excerpts: Array) -> Array:
    """Solve the normal equations of the autocorrelation method."""
    autocorrelation = scipy.fft.irfft(_compute_power(excerpts, 2 * _WINDOW_LENGTH))
    lags = np.arange(_COEFFICIENT_COUNT)
    matrices = autocorrelation[..., abs(lags[:, None] - lags)] + 1e-9 * np.eye(len(lags))
    return np.linalg.solve(matrices, autocorrelation[..., lags + 1, None])[..., 0]


_BASELINE_FEATURES: dict[str, Callable[[Array], Array]] = {
    "Baseline: mel cepstra": partial(_compute_cepstra, use_mel=True),
    "Baseline: linear cepstra": partial(_compute_cepstra, use_mel=False),
    "Baseline: LPC": _compute_lpc,
}


def _evaluate_duets(folds: Folds) -> dict[str, float]:
    """Return the fraction of clips whose two best classes are correct, by method."""
    is_correct = defaultdict(list)
    for training, test in folds:
        models = {name: train_classifier(training, name) for name in ("duet", "excerpts", "gmm")}
        models["gmm --vote"] = models["gmm"].voting
        parts = list(test.values())
        for pair in itertools.combinations(range(len(parts)), 2):
            mixes = map(np.add, parts[pair[0]], parts[pair[1]], strict=True)
            clips = [c for mix in mixes for c in np.array_split(mix, len(mix) // (2 * SAMPLE_RATE))]
            batch = build_batch(clips, "duet")
            for name, model in models.items():
                ranking = np.argsort(-model.scorers[0].score_tracks(batch), axis=1)
                is_correct[name] += (np.sort(ranking[:, :2], axis=1) == pair).all(axis=1).tolist()
    return {f"`{name}`": np.mean(values) for name, values in is_correct.items()}
