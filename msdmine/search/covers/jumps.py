"""Jump codes: hashes of the intervals and delays between a track's chroma landmarks.

After Bertin-Mahieux and Ellis, "Large-scale cover song recognition using hashed chroma landmarks"
(2011). Here a landmark is the onset of a pitch class; a code holds no absolute pitch, so one
lookup serves all keys; and a track is indexed under its most frequent codes only.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from msdmine.core.ragged import Array, concatenate_ranges
from msdmine.core.serialization import storable

CODES_PER_TRACK = 64

_LANDMARKS_PER_FRAME = 0.7
_FAN_OUT, _JUMPS_PER_CODE = 6, 3  # A code links a landmark to three of the next six.
_DELAY_BIN_EDGES = (2, 4)  # In frames; coarse, so that another tempo mostly gives the same code.
_N_JUMP_VALUES = 12 * (len(_DELAY_BIN_EDGES) + 1)
PADDING_CODE = _N_JUMP_VALUES**_JUMPS_PER_CODE
_CHAINS = np.array([(0, *chain) for chain in combinations(range(1, _FAN_OUT + 1), _JUMPS_PER_CODE)])
_MAX_POSTINGS_READ = 2**21  # Per query, starting with the lists of its rarest codes.
_ROW_BATCH_SIZE = 2**16


def find_landmarks(chroma: Array) -> tuple[Array, Array]:
    """Return the frames and pitch classes of the strongest onsets, by frame and then strength."""
    differences = chroma[2:].astype(np.int16) - chroma[:-2]
    before, current, after = differences[:-2], differences[1:-1], differences[2:]
    frames, pitches = np.nonzero((current > 0) & (current >= before) & (current > after))
    n_landmarks = int(_LANDMARKS_PER_FRAME * len(chroma))
    strongest = np.argsort(-current[frames, pitches], kind="stable")[:n_landmarks]
    strongest = strongest[np.argsort(frames[strongest], kind="stable")]
    return frames[strongest], pitches[strongest]


def count_codes(chroma: Array) -> tuple[Array, Array]:
    """Return a track's distinct codes and the count of each."""
    frames, pitches = find_landmarks(chroma)
    chains = np.arange(max(len(frames) - _FAN_OUT, 0))[:, None, None] + _CHAINS
    delays = np.digitize(np.diff(frames[chains]), _DELAY_BIN_EDGES)
    jumps = 12 * delays + np.diff(pitches[chains]) % 12
    return np.unique(jumps @ _N_JUMP_VALUES ** np.arange(_JUMPS_PER_CODE), return_counts=True)


def select_index_codes(chroma: Array) -> Array:
    """Return a track's most frequent codes as (CODES_PER_TRACK,), padded with `PADDING_CODE`."""
    codes, counts = count_codes(chroma)
    tie_breakers = codes * 40_503 % 2**16  # Ties favor the same codes in every track.
    selected = codes[np.lexsort((tie_breakers, -counts))[:CODES_PER_TRACK]]
    padded = np.full(CODES_PER_TRACK, PADDING_CODE, np.uint16)
    padded[: len(selected)] = selected
    return padded


@storable("jump_index")
@dataclass(frozen=True)
class JumpIndex:
    """An inverted index: the rows with code `c` are `postings[offsets[c] : offsets[c + 1]]`."""

    postings: Array
    offsets: Array
    n_rows: int

    @classmethod
    def build(cls, codes: Array) -> Self:
        """Invert (n_rows, CODES_PER_TRACK) codes with a blocked counting sort, to bound memory."""
        starts = range(0, len(codes), _ROW_BATCH_SIZE)
        blocks = [codes[start : start + _ROW_BATCH_SIZE].ravel() for start in starts]
        block_counts = [np.bincount(block, minlength=PADDING_CODE + 1) for block in blocks]
        offsets = np.concatenate([[0], np.cumsum(np.sum(block_counts, axis=0))])
        postings, cursors = np.empty(codes.size, np.int32), offsets[:-1].copy()
        for start, block, counts in zip(starts, blocks, block_counts, strict=True):
            rows = start + np.argsort(block, kind="stable") // CODES_PER_TRACK
            postings[concatenate_ranges(cursors, counts)] = rows
            cursors += counts
        return cls(postings[: offsets[PADDING_CODE]], offsets[:-1], len(codes))

    def score_rows(self, chroma: Array) -> Array:
        """Return each row's score for a query, as a fraction of the highest possible score.

        A code's weight is the root of its count in the query times its inverse document frequency.
        """
        codes, counts = count_codes(chroma)
        list_sizes = self.offsets[codes + 1] - self.offsets[codes]
        weights = np.sqrt(counts) * np.log((self.n_rows + 1) / np.maximum(list_sizes, 1))
        order = np.argsort(-weights, kind="stable")
        max_score = weights[order[:CODES_PER_TRACK]].sum()
        order = order[np.cumsum(list_sizes[order]) <= _MAX_POSTINGS_READ]
        codes, list_sizes = codes[order], list_sizes[order]
        rows = self.postings[concatenate_ranges(self.offsets[codes], list_sizes)]
        scores = np.bincount(rows, np.repeat(weights[order], list_sizes), self.n_rows)
        return scores / (max_score or 1)
