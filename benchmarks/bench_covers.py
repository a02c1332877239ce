"""Qmax alignment of two chroma sequences, against Essentia with its default parameters."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from benchmarks.cover_pairs import load_cover_pairs
from benchmarks.harness import Config, time_call
from benchmarks.results import Row, Table, skip_baseline
from msdmine.core.ragged import Array
from msdmine.features.beat_chroma import compute_beat_chroma
from msdmine.search.covers.chroma_sequences import TRANSPOSITIONS
from msdmine.search.covers.qmax import compute_qmax
from msdmine.search.index import normalize_vectors
from tests.support.cover_songs import Streams, build_batch

_BEAT_COUNT = 500
_MAX_PAIRS = 20
_WINDOW = 9
_NEIGHBOR_FRACTION = 0.095

type Pair = tuple[Array, Array]


def run(config: Config) -> Iterator[Table]:
    tracks, origin = load_cover_pairs(config)
    pairs = _extract_pairs(tracks)
    seconds, scores = time_call(lambda: [_align_pair(*pair) for pair in pairs], repeats=10)
    if find_spec("essentia"):
        baseline_s, baseline_scores = _time_essentia(pairs)
        # Essentia drops the last window, and starts its scores at the third.
        np.testing.assert_allclose(scores, baseline_scores, atol=3, rtol=0.02)
        baselines = {"Essentia": 1e3 * baseline_s / len(pairs)}
    else:
        baselines = skip_baseline("Essentia", "essentia")
    label = f"Align two sequences of {_BEAT_COUNT} beats"
    caption = f"Qmax on one core, averaged over {len(pairs)} pairs from {origin}."
    yield Table("speed", caption, [Row(label, 1e3 * seconds / len(pairs), "ms", baselines)])


def _align_pair(query: Array, candidate: Array) -> float:
    """Select the transposition by mean chroma, as Essentia does, and return the Qmax score."""
    shift = np.argmax(candidate.mean(axis=0)[TRANSPOSITIONS] @ query.mean(axis=0))
    transposed = candidate[:, TRANSPOSITIONS[shift]]
    return compute_qmax(
        query, transposed, window=_WINDOW, neighbor_fraction=_NEIGHBOR_FRACTION
    ).score


def _time_essentia(pairs: list[Pair]) -> tuple[float, list[float]]:
    from essentia.standard import ChromaCrossSimilarity, CoverSongSimilarity

    compare = ChromaCrossSimilarity(
        frameStackSize=_WINDOW, binarizePercentile=_NEIGHBOR_FRACTION, oti=True
    )
    align = CoverSongSimilarity(alignmentType="serra09", distanceType="symmetric")
    return time_call(lambda: [align(compare(*pair))[1] for pair in pairs], repeats=3)


def _extract_pairs(tracks: list[Streams]) -> list[Pair]:
    batch = build_batch(tracks)
    chromas = [
        normalize_vectors(compute_beat_chroma(batch, index).chroma) for index in range(len(batch))
    ]
    sequences = [chroma[chroma.any(axis=1)][:_BEAT_COUNT] for chroma in chromas]
    pairs = zip(sequences[::2], sequences[1::2], strict=True)
    return [pair for pair in pairs if min(map(len, pair)) == _BEAT_COUNT][:_MAX_PAIRS]
