from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter

from msdmine.core.ragged import Ragged
from msdmine.features.landmarks import N_BINS, Landmarks
from msdmine.features.stft import iter_power_spectra
from msdmine.features.streams import FINGERPRINTS
from msdmine.features.synthesis import synthesize_song
from msdmine.search.recordings import duplicates
from msdmine.search.recordings.fingerprints import FingerprintIndex
from msdmine.search.recordings.inverted_index import Postings
from msdmine.search.recordings.overlaps import OVERLAP_DTYPE, find_representatives


def extract_landmarks(blocks, sample_rate=22050):
    extractor = FINGERPRINTS.start_extraction(sample_rate)
    for block in blocks:
        extractor.push(block)
    return extractor.finish()


def generate_landmarks(rng, count=800):
    frames = np.sort(rng.integers(1000, size=count))
    return Landmarks(frames, *rng.integers([N_BINS, 36], size=(count, 2)).T)


def make_overlaps(*rows):
    """Build clean overlaps from (first, second, duration_s, score) rows."""
    records = [(first, second, 0, 0, end_s, score, True) for first, second, end_s, score in rows]
    return np.array(records, OVERLAP_DTYPE)


def test_landmarks_are_top_ranked_local_maxima_for_any_block_size():
    song = synthesize_song("rock", 0, 0, 7)
    power = np.concatenate([block.copy() for block in iter_power_spectra([song], 2048, 512)])
    bin_weights = np.where(np.arange(N_BINS) >= 6, np.arange(N_BINS), 0).astype("f4")
    weighted = power[:, :N_BINS] * bin_weights
    is_peak = (weighted == maximum_filter(weighted, (9, 7), mode="constant")) & (weighted > 1e-5)
    frames, bins = np.nonzero(is_peak[:, :-3])
    heights = weighted[frames, bins]
    ranks = ((np.abs(frames[:, None] - frames) <= 22) & (heights > heights[:, None])).sum(axis=1)
    expected = Landmarks(frames, bins, ranks).select_peaks(ranks < 36).to_stream()
    actual = extract_landmarks(np.array_split(song, 11))
    np.testing.assert_array_equal(*(rows[rows[:, 1] % N_BINS < 500] for rows in (actual, expected)))


@pytest.mark.parametrize("sample_rate", [8000, 44100])
def test_clip_is_identified_at_other_sample_rates(sample_rate):
    song = synthesize_song("jazz", 0, 0, 10, sample_rate)
    index = FingerprintIndex([Postings.build([extract_landmarks([song], sample_rate)])])
    clip = Landmarks.from_stream(extract_landmarks([song[3 * sample_rate :]], sample_rate))
    assert len(index.identify_recordings(clip, np.ones(1, bool))) == 1


@given(boundaries=st.sets(st.integers(1, 7)), target=st.integers(0, 7), start=st.integers(0, 700))
def test_identification_is_independent_of_partitioning(boundaries, target, start):
    rng = np.random.default_rng(0)
    recordings = [generate_landmarks(rng) for _ in range(8)]
    streams = [recording.to_stream() for recording in recordings]
    parts = [Postings.build(streams[a:b]) for a, b in pairwise([0, *sorted(boundaries), 8])]
    frames = recordings[target].frames - start
    clip = recordings[target]._replace(frames=frames).select_peaks((frames >= 0) & (frames < 200))
    (match,) = FingerprintIndex(parts).identify_recordings(clip, np.ones(8, bool))
    assert (match.recording, match.offset) == (target, start)


@pytest.mark.parametrize("batch_size", [2**22, 300])
def test_copies_with_bit_errors_form_one_group(batch_size, monkeypatch):
    monkeypatch.setattr(duplicates, "_SIGNATURE_BATCH_SIZE", batch_size)
    rng = np.random.default_rng(0)
    hashes = rng.integers(2**32, size=(40, 60))
    hashes[:20] = hashes[0] ^ (rng.integers(2, size=(20, 60)) << rng.integers(32, size=(20, 60)))
    ticks = np.arange(60) * 100 + rng.integers(50, size=(40, 1))
    signatures = Ragged.from_arrays(list(np.stack([hashes, ticks], axis=2).astype(np.uint32)))
    durations_s = np.full(40, 63.0)
    overlaps = duplicates.match_signatures(signatures, durations_s)
    representatives = find_representatives(overlaps, durations_s, np.arange(40))
    assert representatives.tolist() == [0] * 20 + [-1] * 20


@given(
    pairs=st.lists(st.lists(st.integers(0, 11), min_size=2, max_size=2, unique=True)),
    keys=st.permutations(range(12)),
)
def test_groups_match_transitive_closure(pairs, keys):
    groups = [{track} for track in range(12)]
    for first, second in pairs:
        for track in (merged := groups[first] | groups[second]):
            groups[track] = merged
    expected = [min(group, key=keys.__getitem__) if len(group) > 1 else -1 for group in groups]
    overlaps = make_overlaps(*((first, second, 100, 1) for first, second in pairs))
    assert find_representatives(overlaps, np.full(12, 100.0), np.array(keys)).tolist() == expected


def test_shared_excerpt_or_long_mix_does_not_join_groups():
    durations_s = np.array([200, 200, 10, 3600.0])
    overlaps = make_overlaps((2, 0, 10, 0.9), (2, 1, 10, 0.8), (0, 3, 200, 1), (1, 3, 200, 1))
    assert find_representatives(overlaps, durations_s, np.arange(4)).tolist() == [0, -1, 0, -1]
