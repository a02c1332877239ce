"""Signatures: locality-sensitive hashes of the frames that follow a track's strongest onsets.

They use only loudness and chroma, which MSD songs also have and which are robust to low-pass
filtering. Onset detection is shift-invariant, so an excerpt retains the signatures within it.
"""

import numpy as np

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array, Ragged
from msdmine.features.beat_chroma import compute_frame_edges, integrate_frames
from msdmine.features.landmarks import compute_running_max

TICK_S = 0.01  # Resolution of the stored times.
SPAN_S = 2.4  # Duration that one signature describes.

_ONSET_CONTEXT_S = 0.1  # Loudness is averaged over this duration before and after an onset.
_MIN_ONSET_SPACING_S = 0.15
_MIN_ONSET_DB, _SILENCE_DB = 0.3, -70
_BASE_SIGNATURE_COUNT, _SECONDS_PER_SIGNATURE = 96, 2.5  # The limit is the larger of the two.

_N_WINDOWS = 8
_LOUDNESS_BITS, _CHROMA_BITS = 8, 24
_WINDOW_EDGES_S = np.linspace(0, SPAN_S, _N_WINDOWS + 1)


def _build_hyperplanes() -> Array:
    """Return (_N_WINDOWS * 13, 32) random projections, invariant to each feature's mean."""
    planes = np.zeros((_N_WINDOWS, 13, _LOUDNESS_BITS + _CHROMA_BITS))
    rng = np.random.default_rng(0)
    planes[:, 0, :_LOUDNESS_BITS] = rng.random((_N_WINDOWS, _LOUDNESS_BITS))
    planes[:, 1:, _LOUDNESS_BITS:] = rng.random((_N_WINDOWS, 12, _CHROMA_BITS))
    return (planes - planes.mean(axis=0)).reshape(-1, planes.shape[-1])


_HYPERPLANES = _build_hyperplanes()


def compute_signatures(batch: Batch) -> Ragged:
    """Return each track's (n_signatures, 2) uint32 hashes and times in ticks, sorted by time."""
    tracks = zip(batch["loudness"], batch["chroma"], strict=True)
    return Ragged.from_arrays(
        [
            _hash_track(batch.get_frame_times_s(track), loudness, chroma, batch.frame_rate_hz)
            for track, (loudness, chroma) in enumerate(tracks)
        ]
    )


def _hash_track(
    times_s: Array, loudness: Array, chroma: Array, frame_rate_hz: float | None
) -> Array:
    edges_s = compute_frame_edges(times_s)
    if edges_s[-1] < SPAN_S:
        return np.empty((0, 2), np.uint32)
    if frame_rate_hz is None:  # Each MSD segment starts at an onset, and stores its initial level.
        levels_db, onsets_s, strengths_db = loudness[:, 0], times_s, loudness[:, 0] - loudness[:, 2]
    else:
        levels_db = loudness
        onsets_s, strengths_db = _detect_onsets(np.maximum(loudness, _SILENCE_DB), frame_rate_hz)
    candidates = np.flatnonzero((strengths_db > _MIN_ONSET_DB) & (onsets_s + SPAN_S <= edges_s[-1]))
    max_count = max(_BASE_SIGNATURE_COUNT, int(edges_s[-1] / _SECONDS_PER_SIGNATURE))
    onsets_s = np.sort(onsets_s[candidates[np.argsort(-strengths_db[candidates])[:max_count]]])

    frames = np.column_stack([np.maximum(levels_db, _SILENCE_DB), chroma])
    window_edges_s = onsets_s[:, None] + _WINDOW_EDGES_S
    windows = integrate_frames(frames, frame_edges_s=edges_s, edges_s=window_edges_s)
    hashes = np.packbits(windows.reshape(-1, len(_HYPERPLANES)) @ _HYPERPLANES > 0).view("<u4")
    return np.column_stack([hashes, np.rint(onsets_s.clip(0) / TICK_S).astype(np.uint32)])


def _detect_onsets(levels_db: Array, frame_rate_hz: float) -> tuple[Array, Array]:
    """Return the interpolated times in seconds and the sizes in dB of peaks in loudness slope."""
    context = max(round(_ONSET_CONTEXT_S * frame_rate_hz), 1)
    spacing = max(round(_MIN_ONSET_SPACING_S * frame_rate_hz), 1)
    slopes = np.convolve(levels_db, np.repeat([1, -1], context) / context, "valid")
    peaks = np.flatnonzero(slopes == compute_running_max(np.pad(slopes, spacing), 2 * spacing + 1))
    peaks = peaks[(peaks > 0) & (peaks < len(slopes) - 1)]
    before, center, after = slopes[peaks - 1], slopes[peaks], slopes[peaks + 1]
    offsets = (after - before) / (2 * (2 * center - before - after) + 1e-9)
    return (peaks + context + offsets) / frame_rate_hz, center
