"""Selection of a model's input frames from stored streams, and bounded samples of them."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from msdmine.core.dataset import Batch, Dataset, hash_keys, sample_keys
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable
from msdmine.errors import InputError, UsageError
from msdmine.models.pooling import PooledStream, get_stream, has_values

SILENCE_DB = -80
"""A recording whose loudness never reaches this level is silent."""

# Digital silence has a flat mel spectrum, so every MFCC but c0 is rounding error below this value.
_MAX_SILENT_MFCC = 1e-2
# Sampling several frames per track avoids reading most tracks of a large dataset.
_MIN_SAMPLES_PER_TRACK = 8


@storable("frame-view")
@dataclass(frozen=True)
class FrameView:
    """A transform from a batch's streams to a model's input frames.

    Attributes
    ----------
    features
        Per-frame streams, concatenated along the feature axis. "timbre" selects MFCCs for audio.
    coefficients
        `(start, stop)` of the timbre or MFCC columns to use, or `None` for all.
    deltas
        Whether to append each column's least-squares slope over five frames.
    frames_per_track
        Maximum number of evenly spaced frames per track. `seed` and the track key set the offset.
    is_aligned
        Whether the rows of `features` match the timbre frames. If not, silent frames are kept.
    pooled_streams
        The streams that a method reads as one vector per track. They are not part of the frames.
    """

    features: tuple[str, ...] = ("timbre",)
    coefficients: tuple[int, int] | None = None
    deltas: bool = False
    frames_per_track: int | None = None
    seed: int = 0
    is_aligned: bool = True
    pooled_streams: tuple[PooledStream, ...] = ()

    def __call__(self, batch: Batch) -> Ragged:
        """Return each track's (n_frames, n_features) float32 frames, excluding silent ones."""
        frames = self._concatenate_features(batch)
        if self.is_aligned:
            has_all_values = np.array_equal(frames.lengths, batch[batch.timbre_stream].lengths)
            audible = batch if has_all_values else batch.take(frames.lengths > 0)
            frames = _drop_rows(frames, _find_silent_rows(audible))
        if self.deltas:
            frames = _append_deltas(frames)
        if self.frames_per_track is not None:
            hashes = hash_keys(batch.keys, self.seed)
            frames = subsample_frames(frames, self.frames_per_track, hashes)
        return frames

    def get_aligned_frames(self, batch: Batch) -> Ragged:
        """Return all frames, including silent ones, so rows match `batch.get_frame_times_s`."""
        frames = self._concatenate_features(batch)
        return _append_deltas(frames) if self.deltas else frames

    def _concatenate_features(self, batch: Batch) -> Ragged:
        """A track that has no value in one of the streams gets no frames."""
        for feature in self.features:
            if feature != "timbre" and feature not in batch:
                raise UsageError(f"these tracks have no frame-level feature {feature!r}")
        reference = "timbre" if self.is_aligned else self.features[0]
        mask = has_values(self.features, batch)
        lengths = get_stream(batch, reference).lengths * mask
        batch = batch if mask.all() else batch.take(mask)
        for feature in self.features:
            if not np.array_equal(get_stream(batch, feature).lengths, lengths[mask]):
                raise UsageError(
                    f"there is no frame-level feature {feature!r} with as many rows as "
                    f"{reference}; --features joins only streams that have the same frames"
                )
        columns = [self._select_columns(batch, feature) for feature in self.features]
        values = columns[0] if len(columns) == 1 else np.hstack(columns)
        return Ragged.from_lengths(np.ascontiguousarray(values, np.float32), lengths)

    def _select_columns(self, batch: Batch, feature: str) -> Array:
        name = batch.timbre_stream if feature == "timbre" else feature
        values = batch[name].pack()
        if values.ndim != 2:
            return values.reshape(len(values), math.prod(values.shape[1:]))
        if name != batch.timbre_stream or self.coefficients is None:
            return values
        start, stop = self.coefficients
        if not 0 <= start < stop <= values.shape[1]:
            raise UsageError(
                f"--coefficients {start}:{stop} is out of range for the {name} stream; "
                f"use a range within 0:{values.shape[1]}"
            )
        return values[:, start:stop]


def has_sound(batch: Batch) -> NDArray[np.bool_]:
    """Return a mask of the tracks that have at least one frame and are not silent."""
    loudness = batch["loudness"]
    if not batch.has_audio:
        return loudness.lengths > 0
    return sum_by_track(loudness.pack() >= SILENCE_DB, loudness.lengths) > 0


def make_silence_error(dataset: Dataset) -> InputError:
    return InputError(
        f"found only silence in {format_count(len(dataset), 'track')}; add non-silent tracks"
    )


def sum_by_track(frame_values: Array, lengths: Array) -> NDArray[np.float64]:
    """Sum consecutive runs of `lengths` rows of `frame_values`. An empty run sums to zero."""
    sums = np.zeros((len(lengths), *frame_values.shape[1:]))
    is_nonempty = lengths > 0
    starts = np.cumsum(lengths) - lengths
    sums[is_nonempty] = np.add.reduceat(frame_values, starts[is_nonempty], dtype=np.float64)
    return sums


def subsample_frames(frames: Ragged, max_frames: int | Array, hashes: NDArray[np.uint64]) -> Ragged:
    """Select up to `max_frames` evenly spaced frames per track, at an offset set by `hashes`."""
    lengths = frames.lengths
    counts = np.minimum(lengths, max_frames)
    if np.array_equal(counts, lengths):
        return frames
    tracks = np.repeat(np.arange(len(counts)), counts)
    indices = np.arange(len(tracks)) - (np.cumsum(counts) - counts)[tracks]  # Within each track.
    offsets = (hashes % np.maximum(lengths, 1).astype(np.uint64)).astype(np.int64)
    rows = frames.starts[tracks] + (indices * lengths[tracks] + offsets[tracks]) // counts[tracks]
    return Ragged.from_lengths(frames.values.take(rows, axis=0), counts)


def count_classes(labels: Array) -> int:
    """Count the classes of (n_tracks,) class indices or of an (n_tracks, n_tags) mask."""
    return labels.shape[1] if labels.ndim == 2 else int(labels.max(initial=0)) + 1


def get_class_mask(labels: Array, class_index: int) -> NDArray[np.bool_]:
    """Return a mask of the tracks that have the class or tag `class_index`."""
    return labels[:, class_index].astype(bool) if labels.ndim == 2 else labels == class_index


def sample_frames(dataset: Dataset, view: FrameView, sample_size: int, seed: int = 0) -> Array:
    """Draw up to about `sample_size` frames. The result does not depend on partitioning."""
    single_class = dataset.with_labels(np.zeros(len(dataset), np.int64))
    return sample_class_frames(single_class, view, sample_size, seed)[0]


def sample_class_frames(
    dataset: Dataset, view: FrameView, sample_size: int, seed: int = 0
) -> list[Array]:
    """Draw up to about `sample_size` frames per class of `dataset.labels`, in one pass."""
    is_sampled = np.zeros((len(dataset), count_classes(dataset.labels)), bool)
    max_tracks = -(-sample_size // _MIN_SAMPLES_PER_TRACK)
    for class_index in range(is_sampled.shape[1]):
        tracks = np.flatnonzero(get_class_mask(dataset.labels, class_index))
        is_sampled[tracks, class_index] = sample_keys(dataset.keys[tracks], max_tracks, seed)
    frames_per_track = -(-sample_size // np.maximum(is_sampled.sum(axis=0), 1))
    subset = dataset.with_column("is_sampled", is_sampled).filter_tracks(is_sampled.any(axis=1))
    batch_samples = subset.map(
        partial(_sample_batch, view, frames_per_track, seed), title="Sampling frames"
    )
    return [np.concatenate(samples) for samples in zip(*batch_samples, strict=True)]


def _sample_batch(view: FrameView, frames_per_track: Array, seed: int, batch: Batch) -> list[Array]:
    frames, hashes = view(batch), hash_keys(batch.keys, seed + 1)
    return [
        np.array(subsample_frames(frames.take(mask), max_frames, hashes[mask]).pack())
        for mask, max_frames in zip(batch.columns["is_sampled"].T, frames_per_track, strict=True)
    ]


def _find_silent_rows(batch: Batch) -> NDArray[np.int64]:
    """Return the packed row indices of silent frames, onto which a component would collapse."""
    values = batch[batch.timbre_stream].pack()
    if not batch.has_audio:  # The MSD encodes silence as a first coefficient of exactly zero.
        return np.flatnonzero(values[:, 0] == 0)
    if values.shape[1] == 1:
        return np.empty(0, np.int64)
    candidates = np.flatnonzero(np.abs(values[:, 1]) < _MAX_SILENT_MFCC)
    return candidates[(np.abs(values[candidates, 1:]) < _MAX_SILENT_MFCC).all(axis=1)]


def _drop_rows(frames: Ragged, rows: Array) -> Ragged:
    """Remove the sorted `rows` from `frames`, whose tracks must be contiguous."""
    n_dropped_before = np.searchsorted(rows, frames.starts)
    n_dropped = np.searchsorted(rows, frames.stops) - n_dropped_before
    leading_rows = np.repeat(frames.starts - n_dropped_before, n_dropped) + np.arange(len(rows))
    if np.array_equal(rows, leading_rows):  # Typical of the MSD, and needs no copy.
        return Ragged(frames.values, frames.starts + n_dropped, frames.stops)
    retained_mask = np.ones(len(frames.values), bool)
    retained_mask[rows] = False
    values = frames.values.compress(retained_mask, axis=0)
    return Ragged.from_lengths(values, frames.lengths - n_dropped)


def _append_deltas(frames: Ragged) -> Ragged:
    """Append least-squares slopes over five frames, with edge padding within each track."""
    values, lengths, rows = frames.values, frames.lengths, frames.get_row_indices()
    first_rows, last_rows = np.repeat(frames.starts, lengths), np.repeat(frames.stops - 1, lengths)
    slopes = np.zeros((len(rows), values.shape[1]), np.float32)
    for lag in (1, 2):
        differences = values.take(np.minimum(rows + lag, last_rows), axis=0)
        differences -= values.take(np.maximum(rows - lag, first_rows), axis=0)
        differences *= lag / 10
        slopes += differences
    return Ragged.from_lengths(np.hstack([frames.pack(), slopes]), lengths)
