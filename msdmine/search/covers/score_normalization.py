"""Cohort normalization, which makes scores comparable between any two pairs of tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.search.covers.alignment import Aligner
from msdmine.search.covers.chroma_sequences import RESIDUALS_PER_FRAME, CoverFeatures

COHORT_SIZE = 24
ALIGNMENT, CORRELATION, VECTOR = range(3)  # The columns of a matrix of raw scores.

_RESIDUAL_COHORT_SIZE = 8
_MAX_COHORT_FRAMES = 200
# Added to the two baselines, so that a track that matches nothing is not favored.
_BASELINE_OFFSETS = np.array([6, 0.02])
# (median, standard deviation) for unrelated songs: of the alignment score over its baseline, and of
# the logarithm of the correlation over its baseline. Without the logarithm, two simple loops would
# outscore a cover.
_ALIGNMENT_NULL, _CORRELATION_NULL = (1.1, 0.26), (-0.06, 0.07)
_MIN_VECTOR_DEVIATION = 0.13


@storable(
    "cover_cohort",
    stored_names={"chroma": "steps", "residuals": "riffs", "mean_baselines": "usual_chances"},
)
@dataclass(frozen=True)
class Cohort:
    """Time-reversed tracks, of which no track is a cover.

    A long track, or a loop of common chords, matches anything well. A track's mean scores against
    the cohort are its baselines, and a pair's scores are divided by what their baselines predict.
    """

    chroma: tuple[Array, ...]
    residuals: tuple[Array, ...]
    mean_baselines: Array
    vector_median: float
    vector_deviation: float

    @classmethod
    def fit(cls, tracks: Sequence[CoverFeatures], vector_scores: Array) -> Self:
        """Fit to one or more `tracks`, and to the `vector_scores` of random pairs."""
        chroma = tuple(track.chroma[:_MAX_COHORT_FRAMES][::-1].copy() for track in tracks)
        residuals = tuple(
            track.residuals[: RESIDUALS_PER_FRAME * _MAX_COHORT_FRAMES][::-1].copy()
            for track in tracks[:_RESIDUAL_COHORT_SIZE]
        )
        # Percentiles are robust to the few pairs that are covers.
        median, upper = np.percentile(vector_scores, [50, 84]).tolist()
        deviation = max(upper - median, _MIN_VECTOR_DEVIATION)
        cohort = cls(chroma, residuals, np.ones(2), median, deviation)
        baselines = [cohort.compute_baselines(track) for track in tracks]
        return replace(cohort, mean_baselines=np.mean(baselines, axis=0))

    def compute_baselines(self, track: CoverFeatures) -> Array:
        """Return the track's mean alignment score and mean correlation against the cohort."""
        aligner = Aligner(track)
        alignments = [aligner.align_chroma(chroma) for chroma in self.chroma]
        correlations = [
            aligner.correlate_residuals(residuals, transposition=alignment.transposition)
            for residuals, alignment in zip(self.residuals, alignments, strict=False)
        ]
        means = [np.mean([alignment.score for alignment in alignments]), np.mean(correlations)]
        return _BASELINE_OFFSETS + np.maximum(means, 0)

    def standardize_scores(
        self, raw_scores: Array, query_baselines: Array, candidate_baselines: Array
    ) -> Array:
        """Convert (n_candidates, 3) `raw_scores` to standard deviations above chance.

        `query_baselines` is (2,) and `candidate_baselines` is (n_candidates, 2).
        """
        pair_baselines = query_baselines * candidate_baselines
        alignments, correlations = (raw_scores[:, :VECTOR] * self.mean_baselines / pair_baselines).T
        log_correlations = np.log(np.maximum(correlations, 0.5))
        scores = np.column_stack([alignments, log_correlations, raw_scores[:, VECTOR]])
        vector_null = self.vector_median, self.vector_deviation
        medians, deviations = zip(_ALIGNMENT_NULL, _CORRELATION_NULL, vector_null, strict=True)
        return (scores - medians) / deviations
