"""Melody extraction after Marolt (2004): pitch fragments, grouped into melodic lines by a GMM."""

from dataclasses import dataclass

import numpy as np

from msdmine.core.jit import kernel
from msdmine.core.ragged import Array
from msdmine.features.partials import unpack_partials
from msdmine.features.pitches import find_voices, measure_harmonics
from msdmine.models.em import MixtureSettings, fit_sample
from msdmine.models.notes import to_hz

_CHUNK_FRAMES = 4096  # About 95 s. Each chunk has a separate mixture.
_PITCH_ITERATIONS = 7
_MAX_STEP_SEMITONES = 0.7  # Between consecutive frames of a fragment.
_MAX_GAP_FRAMES = 2
_MIN_FRAGMENT_FRAMES = 4  # Shorter fragments are treated as noise.
_MAX_SCORED_FRAMES = 16  # Longer fragments score no higher.
_MAX_SCORED_PITCH = 76  # E5. Most higher fragments are overtones.
_MIXTURE_SETTINGS = MixtureSettings(components=5, variance_floor=0.1, tolerance=1e-2)
_MAX_SAMPLE_SIZE = 4096
_MIN_CONTRAST_DB = 5
_REST_THRESHOLD_DB = 20  # A frame this far below the melody's upper-quartile level is a rest.


@dataclass(frozen=True)
class Fragments:
    """Continuous pitch contours.

    Attributes
    ----------
    frame_pitches, frame_fragments : (n_frames, n_voices)
        Each frame's MIDI pitches, and the index of each pitch's fragment, or -1.
    lengths : (n_fragments,)
        Number of frames.
    pitch_mean, pitch_std : (n_fragments,)
        In semitones.
    loudness_db : (n_fragments,)
        Mean level of the harmonics.
    dominance_db : (n_fragments,)
        Salience and loudness relative to the strongest simultaneous pitch; at most 0.
    contrast_db : (n_fragments,)
        Level difference between adjacent spectral peaks, which is small for noise.
    """

    frame_pitches: Array
    frame_fragments: Array
    lengths: Array
    pitch_mean: Array
    pitch_std: Array
    loudness_db: Array
    dominance_db: Array
    contrast_db: Array


def extract_melody(partials: Array) -> Array:
    """Return the melody's frequency in Hz for each frame of a `partials` stream; 0 in a rest."""
    chunks = np.array_split(partials, max(round(len(partials) / _CHUNK_FRAMES), 1))
    return np.concatenate([_extract_chunk_melody(chunk) for chunk in chunks])


def find_fragments(partials: Array) -> Fragments:
    """Link the predominant pitches of consecutive frames, and describe each resulting fragment."""
    peaks = unpack_partials(partials)
    voices = find_voices(*peaks, _PITCH_ITERATIONS)
    frame_fragments = np.full(voices.pitches.shape, -1)
    _assign_fragments(voices.pitches, frame_fragments)
    is_voiced = frame_fragments >= 0
    lengths = np.bincount(frame_fragments[is_voiced])

    def compute_means(values: Array) -> Array:
        return np.bincount(frame_fragments[is_voiced], values[is_voiced]) / lengths

    def compute_dominance(levels_db: Array) -> Array:
        return compute_means(levels_db - levels_db.max(axis=1, keepdims=True))

    harmonics = measure_harmonics(*peaks, voices.pitches)
    loudness_db = 10 * np.log10(np.vecdot(harmonics, harmonics) + 1e-14)
    salience_db = 20 * np.log10(voices.salience + 1e-7)
    contrast_db = np.broadcast_to(_measure_contrast(*peaks)[:, None], is_voiced.shape)
    pitch_mean = compute_means(voices.pitches)
    pitch_variance = compute_means(np.square(voices.pitches, dtype=np.float64)) - pitch_mean**2
    return Fragments(
        frame_pitches=voices.pitches,
        frame_fragments=frame_fragments,
        lengths=lengths,
        pitch_mean=pitch_mean,
        pitch_std=np.sqrt(pitch_variance.clip(min=0)),
        loudness_db=compute_means(loudness_db),
        dominance_db=compute_dominance(salience_db) + compute_dominance(loudness_db) / 2,
        contrast_db=compute_means(contrast_db),
    )


def _extract_chunk_melody(partials: Array) -> Array:
    fragments = find_fragments(partials)
    is_long = fragments.lengths >= _MIN_FRAGMENT_FRAMES
    is_valid = is_long & (fragments.contrast_db > _MIN_CONTRAST_DB)
    if not is_valid.any():
        return np.zeros(len(partials))
    # Dominant, high and long fragments are perceived as melody. Scores are in dB.
    scores = (
        fragments.dominance_db
        + 0.75 * np.minimum(fragments.pitch_mean, _MAX_SCORED_PITCH)
        + 4 * np.log(np.minimum(fragments.lengths, _MAX_SCORED_FRAMES))
    )
    scores[~is_valid] = -np.inf
    _, selected = _select_fragments(fragments, scores)
    scores += 5 * np.log(_estimate_melody_probabilities(fragments, is_valid, selected))
    pitches, selected = _select_fragments(fragments, scores)
    loudness_db = fragments.loudness_db[selected]
    threshold_db = np.quantile(loudness_db[selected >= 0], 0.75) - _REST_THRESHOLD_DB
    is_voiced = (selected >= 0) & (loudness_db > threshold_db)
    return np.where(is_voiced, to_hz(pitches.astype(np.float64)), 0)


def _measure_contrast(pitches: Array, amplitudes: Array) -> Array:
    """Return each frame's amplitude-weighted mean level difference between adjacent peaks."""
    amplitudes = np.take_along_axis(amplitudes, pitches.argsort(axis=1), axis=1) + np.float32(1e-7)
    differences_db = np.abs(np.diff(20 * np.log10(amplitudes)))
    weights = np.maximum(amplitudes[:, 1:], amplitudes[:, :-1])
    return np.average(differences_db, axis=1, weights=weights)


def _select_fragments(fragments: Fragments, scores: Array) -> tuple[Array, Array]:
    """Return the pitch and index of each frame's best-scoring fragment; index -1 for none."""
    frame_scores = np.append(scores, -np.inf)[fragments.frame_fragments]
    best = np.arange(len(frame_scores)), frame_scores.argmax(axis=1)
    indices = np.where(frame_scores[best] > -np.inf, fragments.frame_fragments[best], -1)
    return fragments.frame_pitches[best], indices


def _estimate_melody_probabilities(fragments: Fragments, is_valid: Array, selected: Array) -> Array:
    """Cluster fragments into lines. Return, per fragment, its line's rate of being `selected`."""
    log_pitch_std = np.log(fragments.pitch_std + 0.05)
    features = np.column_stack(
        [fragments.pitch_mean, fragments.loudness_db, fragments.dominance_db, log_pitch_std]
    ).astype(np.float32)
    lengths = fragments.lengths * is_valid
    rows = np.repeat(np.arange(len(features)), lengths)
    sample = features[rows[:: -(-len(rows) // _MAX_SAMPLE_SIZE)]]
    posteriors = fit_sample(sample, _MIXTURE_SETTINGS).mixture.compute_posteriors(features)
    selected_counts = np.bincount(selected[selected >= 0], minlength=len(features))
    return posteriors @ ((selected_counts @ posteriors + 1) / (lengths @ posteriors + 2))


@kernel
def _assign_fragments(pitches: Array, frame_fragments: Array) -> None:
    """Assign each pitch to the most recent nearby fragment, or to a new one if that is in use."""
    n_fragments, n_voices = 0, pitches.shape[1]
    for frame in range(len(pitches)):
        for voice in range(n_voices):
            if pitches[frame, voice] == 0:
                continue
            fragment = n_fragments
            for previous in range(max(frame - _MAX_GAP_FRAMES - 1, 0), frame):
                for other in range(n_voices - 1, -1, -1):
                    if abs(pitches[previous, other] - pitches[frame, voice]) < _MAX_STEP_SEMITONES:
                        fragment = frame_fragments[previous, other]
            for other in range(voice):
                if frame_fragments[frame, other] == fragment:
                    fragment = n_fragments
            frame_fragments[frame, voice] = fragment
            n_fragments += fragment == n_fragments
