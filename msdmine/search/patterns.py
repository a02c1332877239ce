"""The most frequent harmonic patterns of a collection.

After Bertin-Mahieux, Weiss and Ellis, "Clustering beat-chroma patterns in a large music database"
(2010): patches of a few bars, transposed so that their strongest pitch class is bin 0, are
clustered with k-means.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from msdmine.core.dataset import Batch, Dataset, hash_keys, sample_keys
from msdmine.core.formatting import format_count
from msdmine.core.ragged import Array, Ragged
from msdmine.core.serialization import storable
from msdmine.errors import InputError
from msdmine.features.beat_chroma import (
    compute_beat_chroma,
    compute_frame_edges,
    interpolate_rows,
    pool_chroma,
)
from msdmine.models.kmeans import fit_kmeans

FRAMES_PER_BAR = 4  # In any meter.
OCCURRENCE_STREAM = "pattern_uses"

_SAMPLE_TRACKS = 4096
_MAX_SAMPLE_PATCHES_PER_TRACK = 24


class Patches(NamedTuple):
    """(n_patches, n_frames, 12) chroma, each transposed down by its root, and the start times."""

    chroma: Array
    roots: Array
    starts_s: Array


def find_bar_lines_s(batch: Batch, track: int) -> Array:
    """Return the stored bar times, or every fourth beat at the phase of greatest chroma change."""
    if "bars" in batch and len(bars_s := batch.streams["bars"][batch.rows[track]]) > 1:
        return np.unique(bars_s).astype(np.float64)
    chroma, beats_s = compute_beat_chroma(batch, track)
    changes = np.linalg.norm(np.diff(chroma, axis=0), axis=1)
    phases = np.arange(1, len(changes) + 1) % FRAMES_PER_BAR
    return beats_s[np.bincount(phases, changes, 1).argmax() :: FRAMES_PER_BAR]


def extract_patches(batch: Batch, track: int, *, n_bars: int) -> Patches:
    """Extract a patch of `n_bars` at every bar line, omitting those with a silent frame."""
    bars_s = find_bar_lines_s(batch, track)
    positions = np.arange((len(bars_s) - 1) * FRAMES_PER_BAR + 1) / FRAMES_PER_BAR
    chroma = pool_chroma(
        batch.streams["chroma"][batch.rows[track]],
        frame_edges_s=compute_frame_edges(batch.get_frame_times_s(track)),
        edges_s=interpolate_rows(bars_s, positions),
    )
    first_bars = np.arange(max(len(bars_s) - n_bars, 0))
    patches = chroma[FRAMES_PER_BAR * first_bars[:, None] + np.arange(FRAMES_PER_BAR * n_bars)]
    nonsilent_mask = patches.any(axis=2).all(axis=1)
    patches = patches[nonsilent_mask]
    roots = patches.sum(axis=1).argmax(axis=1)
    bins = (roots[:, None, None] + np.arange(12)) % 12
    return Patches(np.take_along_axis(patches, bins, 2), roots, bars_s[first_bars[nonsilent_mask]])


@storable("pattern_uses")
@dataclass(frozen=True)
class PatternOccurrences:
    """One row per (pattern, track) pair: its number of patches, and the closest of them."""

    patterns: Array
    keys: Array
    counts: Array
    starts_s: Array
    roots: Array
    errors: Array  # Root mean square, for chroma in [0, 1].

    @classmethod
    def from_batch(cls, batch: Batch) -> Self:
        """Read the `OCCURRENCE_STREAM` that `PatternModel.assign_patches` computed."""
        stream = batch[OCCURRENCE_STREAM]
        values, keys = stream.pack(), np.repeat(batch.keys, stream.lengths)
        patterns, counts, roots = values[:, :3].astype(np.int64).T
        starts_s, errors = values[:, 3:].T
        return cls(patterns, keys, counts, starts_s, roots, errors)

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def select_rows(self, rows: Array) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def select_closest(self, n_tracks: int) -> Self:
        """Return the closest `n_tracks` of each pattern, sorted by pattern and then error."""
        order = np.lexsort((self.keys, self.errors, self.patterns))
        patterns = self.patterns[order]
        ranks = np.arange(len(order)) - np.searchsorted(patterns, patterns)
        return self.select_rows(order[ranks < n_tracks])


@storable("pattern_census")
@dataclass(frozen=True)
class PatternSummary:
    """Each pattern's number of patches and of tracks, and its closest examples."""

    occurrences: Array
    tracks: Array
    examples: PatternOccurrences

    def merge_summary(self, other: Self, *, n_examples: int) -> Self:
        examples = PatternOccurrences.from_parts([self.examples, other.examples])
        return type(self)(
            self.occurrences + other.occurrences,
            self.tracks + other.tracks,
            examples.select_closest(n_examples),
        )


@storable("patterns")
@dataclass(frozen=True)
class PatternModel:
    """(n_patterns, n_frames, 12) chroma centroids, with the strongest pitch class in bin 0."""

    chroma: Array

    @classmethod
    def fit(cls, dataset: Dataset, *, n_patterns: int, n_bars: int, seed: int = 0) -> Self:
        """Cluster a sample of patches into at most `n_patterns`."""
        sample = dataset.filter_tracks(sample_keys(dataset.keys, _SAMPLE_TRACKS, seed))
        batches = sample.map(partial(_sample_patches, n_bars=n_bars), title="Sampling patches")
        track_patches = [patches for batch in batches for patches in batch]
        if not any(map(len, track_patches)):
            raise InputError(
                f"no track has {format_count(n_bars, 'bar')} without silence; "
                "ingest longer tracks or lower --bars"
            )
        order = np.argsort(hash_keys(sample.keys, seed))
        patches = np.concatenate([track_patches[track] for track in order])
        centroids = fit_kmeans(patches.reshape(len(patches), -1), n_patterns, seed=seed)
        return cls(centroids.reshape(-1, *patches.shape[1:]).astype(np.float32))

    def assign_patches(self, batch: Batch) -> Ragged:
        """Assign each patch to its nearest pattern.

        Each track gets one float32 row per pattern that occurs in it: the pattern, its number of
        patches, and the root, start time and error of the closest patch.
        """
        from msdmine.models.quantizer import find_nearest_centroids

        n_patterns, n_frames, _ = self.chroma.shape
        n_bars, patch_size = n_frames // FRAMES_PER_BAR, 12 * n_frames
        track_patches = [extract_patches(batch, i, n_bars=n_bars) for i in range(len(batch))]
        chroma, roots, starts_s = map(np.concatenate, zip(*track_patches, strict=True))
        tracks = np.repeat(np.arange(len(batch)), [len(patches.roots) for patches in track_patches])
        patterns, squared_distances = find_nearest_centroids(
            chroma.reshape(-1, patch_size), self.chroma.reshape(n_patterns, -1)
        )
        order = np.argsort(squared_distances, kind="stable")
        pairs = (tracks * n_patterns + patterns)[order]
        _, first_occurrences, counts = np.unique(pairs, return_index=True, return_counts=True)
        best = order[first_occurrences]
        errors = np.sqrt(np.maximum(squared_distances[best], 0) / patch_size)
        rows = np.column_stack([patterns[best], counts, roots[best], starts_s[best], errors])
        lengths = np.bincount(tracks[best], minlength=len(batch))
        return Ragged.from_lengths(rows.astype(np.float32), lengths)

    def summarize_occurrences(self, dataset: Dataset, *, n_examples: int) -> PatternSummary:
        """Reduce the `OCCURRENCE_STREAM` of `dataset`."""
        summarize = partial(self._summarize_batch, n_examples)
        merge = partial(PatternSummary.merge_summary, n_examples=n_examples)
        return dataset.reduce(summarize, merge, title="Counting patterns")

    def _summarize_batch(self, n_examples: int, batch: Batch) -> PatternSummary:
        rows, n_patterns = PatternOccurrences.from_batch(batch), len(self.chroma)
        patch_counts = np.bincount(rows.patterns, rows.counts, n_patterns).astype(np.int64)
        track_counts = np.bincount(rows.patterns, minlength=n_patterns)
        return PatternSummary(patch_counts, track_counts, rows.select_closest(n_examples))


def _sample_patches(batch: Batch, *, n_bars: int) -> list[Array]:
    """Return evenly spaced patches of each track, so that long tracks do not dominate."""
    tracks = (extract_patches(batch, track, n_bars=n_bars).chroma for track in range(len(batch)))
    return [chroma[:: len(chroma) // _MAX_SAMPLE_PATCHES_PER_TRACK + 1].copy() for chroma in tracks]
