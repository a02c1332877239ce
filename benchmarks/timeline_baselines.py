"""Baselines for the timeline commands, written with librosa and scikit-learn."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import librosa
import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import logsumexp, softmax
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.decomposition import NMF, PCA
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from msdmine.core.ragged import Array
from msdmine.models.hmm import find_runs
from tests.support.scenes import SAMPLE_RATE, ClipsByClass, mix_scene

FRAME_RATE_HZ = SAMPLE_RATE / 512
RATIOS_DB = (6, 0, -6)  # Event-to-background ratios, as in DCASE 2016 task 2.

type AnnotatedClips = Sequence[tuple[Array, Sequence[Mapping[str, Any]]]]  # Samples and events.

_PATCH_FRAMES = 13
_BINS_HZ, _HARMONICS = librosa.fft_frequencies(sr=SAMPLE_RATE), np.arange(1, 17)


def mix_training_clips(sounds: ClipsByClass, rng: np.random.Generator) -> AnnotatedClips:
    """Mix each sound into 5 s of noise at a random onset, once for each of `RATIOS_DB`."""
    return [
        mix_scene([(rng.uniform(0, 5 - len(samples) / SAMPLE_RATE), name, samples)], 5, ratio, rng)
        for name, clips in sounds.items()
        for samples, ratio in itertools.product(clips, RATIOS_DB)
    ]


def compute_mfcc(samples: Array) -> Array:
    return librosa.feature.mfcc(y=samples, sr=SAMPLE_RATE).T


def compute_mfcc_with_deltas(samples: Array) -> Array:
    frames = compute_mfcc(samples)
    return np.hstack([frames, librosa.feature.delta(frames, axis=0)])


class ClassGmms:
    """One diagonal mixture per class."""

    def __init__(self, frames: Sequence[Array], components: int) -> None:
        self.mixtures = [
            GaussianMixture(components, covariance_type="diag", tol=1e-2, random_state=0).fit(data)
            for data in frames
        ]

    def score_frames(self, frames: Array) -> Array:
        return np.column_stack([mixture.score_samples(frames) for mixture in self.mixtures])


class FrameDetector:
    """A frame classifier trained on exact onsets and offsets. Its last class is the background."""

    def __init__(
        self, training: AnnotatedClips, compute_features: Callable[[Array], Array]
    ) -> None:
        self.classes = sorted({row["label"] for _, rows in training for row in rows})
        features = [compute_features(samples) for samples, _ in training]
        labels = [np.full(len(frames), len(self.classes)) for frames in features]
        for clip_labels, (_, rows) in zip(labels, training, strict=True):
            for row in rows:
                span = slice(
                    int(row["onset"] * FRAME_RATE_HZ), int(row["offset"] * FRAME_RATE_HZ) + 1
                )
                clip_labels[span] = self.classes.index(row["label"])
        self.frames, self.labels = np.concatenate(features), np.concatenate(labels)

    def decode_events(self, scores: Array, window: int) -> list[dict[str, Any]]:
        path = uniform_filter1d(scores, window, axis=0).argmax(axis=1)
        return [
            {
                "onset": start / FRAME_RATE_HZ,
                "offset": stop / FRAME_RATE_HZ,
                "label": self.classes[label],
            }
            for start, stop, label in zip(*find_runs(path), strict=True)
            if label < len(self.classes)
        ]


class SlidingGmm(FrameDetector):
    """MFCCs and deltas, one mixture per class, and scores smoothed over a sliding window."""

    def __init__(self, training: AnnotatedClips) -> None:
        super().__init__(training, compute_mfcc_with_deltas)
        frames = [self.frames[self.labels == label] for label in range(len(self.classes) + 1)]
        self.gmms = ClassGmms([data[:: len(data) // 20_000 + 1] for data in frames], 16)

    def score_frames(self, samples: Array) -> Array:
        return self.gmms.score_frames(compute_mfcc_with_deltas(samples))

    def compute_votes(self, scores: Array, bias: float) -> Array:
        """Return each frame's posteriors, with `bias` nats added to the background class."""
        return softmax(scores + bias * (np.arange(scores.shape[1]) == len(self.classes)), axis=1)

    def detect_events(self, samples: Array) -> list[dict[str, Any]]:
        return self.decode_events(self.compute_votes(self.score_frames(samples), 1), 21)


class PatchNmf(FrameDetector):
    """NMF of stacked mel frames, and logistic regression on the activations."""

    def __init__(self, training: AnnotatedClips, n_patches: int) -> None:
        super().__init__(training, _compute_patches)
        self.nmf = NMF(
            n_patches, init="nndsvda", solver="mu", beta_loss="kullback-leibler", max_iter=12
        )
        activations = self.nmf.fit(self.frames[::2]).transform(self.frames)
        self.model = LogisticRegression().fit(np.sqrt(activations), self.labels)

    def detect_events(self, samples: Array) -> list[dict[str, Any]]:
        activations = self.nmf.transform(_compute_patches(samples))
        return self.decode_events(self.model.predict_proba(np.sqrt(activations)), 21)


class Transients(FrameDetector):
    """PCA and k-means of the patches at librosa's onsets, with class frequencies per codeword."""

    def __init__(self, training: AnnotatedClips) -> None:
        super().__init__(training, _compute_patches)
        self.words = make_pipeline(PCA(20, random_state=0), KMeans(96, n_init=1, random_state=0))
        self.class_fractions = np.zeros((96, len(self.classes) + 1))
        np.add.at(self.class_fractions, (self.words.fit_predict(self.frames), self.labels), 1)
        self.class_fractions /= self.class_fractions.sum(axis=1, keepdims=True)

    def detect_events(self, samples: Array) -> list[dict[str, Any]]:
        levels = _compute_log_mel(samples)
        onsets = librosa.onset.onset_detect(onset_envelope=librosa.onset.onset_strength(S=levels))
        scores = np.zeros((levels.shape[1], len(self.classes) + 1))
        scores[:, -1] = 1e-3
        scores[onsets] = self.class_fractions[self.words.predict(_stack_frames(levels)[onsets])]
        return self.decode_events(scores, 21)


class HarmonicSvm:
    """MFCCs, spectral shape and the harmonics over YIN's pitch, pooled over 0.2 s, in an SVM."""

    def __init__(self, solos: Sequence[Sequence[Array]]) -> None:
        vectors = [np.vstack([self._compute_vectors(x, 0.2) for x in clips]) for clips in solos]
        labels = np.repeat(np.arange(len(vectors)), list(map(len, vectors)))
        self.model = make_pipeline(StandardScaler(), SVC()).fit(np.vstack(vectors), labels)

    def score_windows(self, samples: Array, window_s: float) -> Array:
        return self.model.decision_function(self._compute_vectors(samples, window_s))

    def _compute_vectors(self, samples: Array, window_s: float) -> Array:
        spectra = np.abs(librosa.stft(samples))
        hz = librosa.yin(samples, fmin=41, fmax=2200)
        mel = librosa.power_to_db(librosa.feature.melspectrogram(S=spectra**2))
        rows = [
            np.log2(hz),
            _compute_harmonic_levels(spectra, hz).T,
            librosa.feature.mfcc(S=mel)[1:17],
            librosa.feature.spectral_contrast(S=spectra, n_bands=5),
        ]
        frames = np.vstack(rows).T
        means, squares = (average_windows(data, window_s) for data in (frames, frames**2))
        return np.hstack([means, np.sqrt(np.abs(squares - means**2))])


class MissingFeatures:
    """Two pitches by harmonic salience, and mixtures that marginalize their shared harmonics."""

    def __init__(self, solos: Sequence[Sequence[Array]]) -> None:
        spectra = [np.abs(librosa.stft(np.concatenate(clips))) for clips in solos]
        notes = [_compute_harmonic_levels(data, _find_strongest_pitch(data)) for data in spectra]
        # Training is not timed, and float32 variances can become negative.
        self.mixtures = ClassGmms([levels.astype(float) for levels in notes], 32).mixtures

    def score_windows(self, samples: Array, window_s: float) -> Array:
        spectra = np.abs(librosa.stft(samples))
        first = _find_strongest_pitch(spectra)
        second = _find_strongest_pitch(spectra * _is_unmasked(_BINS_HZ, first).T)
        votes = 0
        for pitch_hz, other_hz in ((first, second), (second, first)):
            levels, mask = (
                _compute_harmonic_levels(spectra, pitch_hz),
                _is_unmasked(np.outer(pitch_hz, _HARMONICS), other_hz),
            )
            scores = []
            for mixture in self.mixtures:
                means, precisions = np.array(
                    [mixture.means_.T, mixture.precisions_.T], levels.dtype
                )
                distances = (levels**2 * mask) @ precisions - 2 * (levels * mask) @ (
                    means * precisions
                )
                distances += mask @ (means**2 * precisions - np.log(precisions))
                scores.append(
                    logsumexp(np.log(mixture.weights_, dtype=levels.dtype) - distances / 2, axis=1)
                )
            votes += softmax(np.column_stack(scores), axis=1)
        return average_windows(votes, window_s)


class WindowGmm:
    """One mixture of MFCCs per class, averaged over windows."""

    def __init__(self, solos: Sequence[Sequence[Array]], components: int) -> None:
        self.gmms = ClassGmms(
            [np.vstack([compute_mfcc(x) for x in clips]) for clips in solos], components
        )

    def score_windows(self, samples: Array, window_s: float) -> Array:
        return average_windows(self.gmms.score_frames(compute_mfcc(samples)), window_s)


def average_windows(frames: Array, window_s: float) -> Array:
    starts = np.arange(0, len(frames) - 2, window_s * FRAME_RATE_HZ).astype(int)
    return np.add.reduceat(frames, starts) / np.diff(starts, append=len(frames))[:, None]


def segment_recording(samples: Array, n_segments: int, n_groups: int) -> tuple[Array, Array]:
    """Return each segment's onset in seconds, and its group index."""
    frames = compute_mfcc(samples).T
    seconds = np.arange(0, frames.shape[1], round(FRAME_RATE_HZ))
    pooled = [librosa.util.sync(frames, seconds, aggregate=pool) for pool in (np.mean, np.std)]
    features = StandardScaler().fit_transform(np.vstack(pooled).T).T
    starts = librosa.segment.agglomerative(features, n_segments)
    means = librosa.util.sync(features, starts).T
    return seconds[starts] / FRAME_RATE_HZ, AgglomerativeClustering(n_groups).fit_predict(means)


def run_pyin(samples: Array, min_hz: float = 65) -> Array:
    """Return a frequency for every frame, voiced or not."""
    return librosa.pyin(samples, sr=SAMPLE_RATE, fmin=min_hz, fmax=1100, fill_na=None)[0]


def _compute_harmonic_levels(spectra: Array, hz: Array) -> Array:
    amplitudes = librosa.f0_harmonics(spectra, f0=hz, freqs=_BINS_HZ, harmonics=_HARMONICS)
    levels = librosa.amplitude_to_db(amplitudes).T
    return levels - levels[:, :1]


def _find_strongest_pitch(spectra: Array) -> Array:
    harmonics = _HARMONICS[:6]
    low = slice(0, len(spectra) * 3 // 4)
    salience = librosa.salience(
        spectra[low], freqs=_BINS_HZ[low], harmonics=harmonics, weights=1 / harmonics, fill_value=0
    )
    return _BINS_HZ[4 + salience[4:200].argmax(axis=0)]


def _is_unmasked(hz: Array, fundamentals: Array) -> Array:
    """Return a mask of the frequencies `hz` that are on no harmonic of each frame's fundamental."""
    return np.abs(hz - np.rint(hz / fundamentals[:, None]) * fundamentals[:, None]) > 25


def _compute_log_mel(samples: Array) -> Array:
    power = librosa.feature.melspectrogram(y=samples, sr=SAMPLE_RATE, n_fft=1024, n_mels=16)
    return librosa.power_to_db(power)


def _stack_frames(levels: Array) -> Array:
    rise = np.maximum(levels - np.median(levels, axis=1, keepdims=True), 0)
    return librosa.feature.stack_memory(rise, n_steps=_PATCH_FRAMES, delay=-1).T


def _compute_patches(samples: Array) -> Array:
    return _stack_frames(_compute_log_mel(samples))
