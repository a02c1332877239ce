"""Searches for overlapping tracks, by signatures and by fingerprints.

Each returns `OVERLAP_DTYPE` records whose `first` and `second` are track table rows.
"""

from functools import partial

import numpy as np

from msdmine.commands.fingerprinting.fingerprint_reader import (
    FingerprintReader,
    has_fingerprint_index,
    open_fingerprint_index,
)
from msdmine.core.arrow import to_numpy
from msdmine.core.dataset import Batch
from msdmine.core.ragged import Array, Ragged
from msdmine.features.landmarks import Landmarks
from msdmine.features.streams import FINGERPRINTS, SIGNATURES
from msdmine.runtime.context import QueryContext
from msdmine.search.recordings.chroma_residual import MAX_COPY_RESIDUAL, compute_chroma_residual
from msdmine.search.recordings.overlaps import (
    OVERLAP_DTYPE,
    compute_common_span,
    deduplicate_overlaps,
    get_overlap_durations_s,
)
from msdmine.store.snapshot import Snapshot

NO_OVERLAPS = np.empty(0, OVERLAP_DTYPE)

_MIN_CLEAN_PEAK_FRACTION = 0.85  # A fingerprint match with this many peaks is the same signal.
# Chroma is not compared above this signature score: a low bit rate can change the chroma of
# percussive music as much as another mix does, but it leaves the signatures intact.
_MIN_CERTAIN_SCORE = 0.8
_EDGE_TOLERANCE_S = 1.5  # A match that ends this close to the end of a track is extended to it.
# A fingerprint match must cover this fraction of the common span, clipped to these durations.
_MIN_COVERAGE, _MIN_DURATION_RANGE_S = 0.8, (5.0, 20.0)


def get_track_durations_s(snapshot: Snapshot) -> Array:
    """Return each track's duration, or 0 where an MSD file has none."""
    column = snapshot.tracks["duration"]
    is_valid, durations_s = column.is_valid(), np.zeros(len(column))
    durations_s[to_numpy(is_valid)] = to_numpy(column.filter(is_valid))
    return durations_s


def search_signatures(snapshot: Snapshot) -> Array:
    """Compare all tracks. Every shard must have `SIGNATURES`."""
    from msdmine.search.recordings.duplicates import match_signatures

    return match_signatures(_read_all_signatures(snapshot), get_track_durations_s(snapshot))


def search_fingerprints(context: QueryContext, mask: Array) -> Array:
    """Query the fingerprint index, which must be up to date, with each track of `mask`."""
    if not mask.any():
        return NO_OVERLAPS
    reader = open_fingerprint_index(context)
    recordings = reader.mapping.to_entries(np.flatnonzero(mask))
    dataset = context.get_dataset(mask).with_column("recording", recordings)
    overlaps = dataset.gather(partial(_search_batch, reader), title="Matching fingerprints")
    durations_s = get_track_durations_s(context.snapshot)
    return _drop_short_overlaps(
        overlaps, durations_s[overlaps["first"]], durations_s[overlaps["second"]]
    )


def search_file(context: QueryContext, batch: Batch, duration_s: float) -> Array:
    """Compare the one file in `batch` with all tracks. Its `first` is -1."""
    durations_s = get_track_durations_s(context.snapshot)
    dataset = context.get_dataset().with_column("row", np.arange(len(durations_s)))
    compare = partial(_compare_signatures, SIGNATURES.compute(batch)[0], duration_s)
    dataset = dataset.with_column("duration_s", durations_s)
    parts = dataset.map(compare, title="Comparing signatures")
    overlaps = NO_OVERLAPS
    if has_fingerprint_index(context.snapshot):
        overlaps = _search_track(open_fingerprint_index(context), batch[FINGERPRINTS.name][0], None)
        track_durations_s = durations_s[overlaps["second"]]
        overlaps = _drop_short_overlaps(overlaps, np.array(duration_s), track_durations_s)
    return merge_overlaps(context.snapshot, np.concatenate(parts), overlaps, query=batch)


def merge_overlaps(
    snapshot: Snapshot, by_signatures: Array, by_fingerprints: Array, query: Batch | None = None
) -> Array:
    """Return the best overlap of each pair, with `is_clean` cleared if the mixes differ.

    `query` holds the file whose row is -1. MSD segments have no common time grid, so MSD songs
    are not compared.
    """
    overlaps = deduplicate_overlaps(np.concatenate([by_signatures, by_fingerprints]))
    certain = deduplicate_overlaps(by_signatures[by_signatures["score"] >= _MIN_CERTAIN_SCORE])
    certain_pairs = set(certain[["first", "second"]].tolist())
    for index in np.flatnonzero(overlaps["is_clean"] & snapshot.has_audio):
        overlap = overlaps[index]
        first_row, second_row = int(overlap["first"]), int(overlap["second"])
        if (first_row, second_row) in certain_pairs:
            continue
        first = query if query is not None and first_row < 0 else snapshot.get_batch(first_row)
        second = snapshot.get_batch(second_row)
        if first.frame_rate_hz and first.frame_rate_hz == second.frame_rate_hz:
            residual = compute_chroma_residual(
                first["chroma"][0], second["chroma"][0], overlap, first.frame_rate_hz
            )
            overlaps["is_clean"][index] = residual <= MAX_COPY_RESIDUAL
    return overlaps


def _read_all_signatures(snapshot: Snapshot) -> Ragged:
    """Read each shard twice: a process has a limit on maps, and copies would double the memory."""
    batches, name = snapshot.get_batches(), SIGNATURES.name
    batch_lengths = snapshot.store.map_requests(lambda batch: batch[name].lengths, batches)
    ends = np.cumsum([lengths.sum() for lengths in batch_lengths])
    values = np.empty((ends[-1], 2), np.uint32)
    for batch, out in zip(batches, np.split(values, ends[:-1]), strict=True):
        out[:] = batch[name].pack()
    return Ragged.from_lengths(values, np.concatenate(batch_lengths))


def _compare_signatures(query: Array, query_duration_s: float, batch: Batch) -> Array:
    from msdmine.search.recordings.duplicates import match_signatures

    parts, query_hashes = [NO_OVERLAPS], set(query[:, 0].tolist())
    for track, signatures in enumerate(SIGNATURES.add_to_batch(batch)[SIGNATURES.name]):
        if not query_hashes.isdisjoint(signatures[:, 0].tolist()):
            durations_s = np.array([query_duration_s, batch.columns["duration_s"][track]])
            overlaps = match_signatures(Ragged.from_arrays([query, signatures]), durations_s)
            overlaps["first"], overlaps["second"] = -1, batch.columns["row"][track]
            parts.append(overlaps)
    return np.concatenate(parts)


def _search_batch(reader: FingerprintReader, batch: Batch) -> Array:
    tracks = zip(batch[FINGERPRINTS.name], batch.columns["recording"].tolist(), strict=True)
    return np.concatenate([_search_track(reader, *track) for track in tracks])


def _search_track(reader: FingerprintReader, stream: Array, recording: int | None) -> Array:
    """`recording` is the query's entry in the index, or `None` for a file."""
    rows, landmarks, records = reader.track_rows, Landmarks.from_stream(stream), []
    query_row = -1 if recording is None else rows[recording]
    for match in reader.index.find_overlaps(landmarks, recording, rows >= 0):
        _, first_frame, last_frame, peak_fraction = match.span
        times_s = np.array([match.offset, first_frame, last_frame]) / reader.frame_rate_hz
        is_clean = peak_fraction >= _MIN_CLEAN_PEAK_FRACTION
        records.append((query_row, rows[match.recording], *times_s, peak_fraction, is_clean))
    return np.array(records, OVERLAP_DTYPE)


def _drop_short_overlaps(
    overlaps: Array, first_duration_s: Array, second_duration_s: Array
) -> Array:
    """Drop the matches that are short enough to be a shared sample or chord."""
    span_s = compute_common_span(first_duration_s, second_duration_s, overlaps["offset_s"])
    for name, edge_s in zip(("start_s", "end_s"), span_s, strict=True):
        is_near_edge = np.abs(overlaps[name] - edge_s) < _EDGE_TOLERANCE_S
        overlaps[name] = np.where(is_near_edge, edge_s, overlaps[name])
    min_duration_s = np.clip((span_s[1] - span_s[0]) * _MIN_COVERAGE, *_MIN_DURATION_RANGE_S)
    return overlaps[get_overlap_durations_s(overlaps) >= min_duration_s]
