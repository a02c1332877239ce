"""The cover index: a model fitted on a sample, and one fixed-size entry per track."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from msdmine.core.dataset import Batch, Dataset, hash_keys, sample_keys
from msdmine.core.ragged import Array
from msdmine.core.serialization import storable
from msdmine.search.covers import vectors
from msdmine.search.covers.chroma_sequences import ChordSequence, CoverFeatures
from msdmine.search.covers.jumps import CODES_PER_TRACK, JumpIndex, select_index_codes
from msdmine.search.covers.score_normalization import COHORT_SIZE, Cohort
from msdmine.search.index import VectorIndex

SAMPLE_SIZE = 4096
# Entries are stored as raw bytes, so the order and types of the fields are part of the format.
ENTRY_DTYPE = np.dtype(
    [
        ("vector", "<f2", vectors.N_DIMENSIONS),
        ("bias", "<f4"),
        ("codes", "<u2", CODES_PER_TRACK),
        ("baselines", "<f4", 2),
        ("beat_period_s", "<f4"),
    ]
)


@storable("cover_model")
@dataclass(frozen=True)
class CoverModel:
    """The fitted part of the index. It also applies to tracks outside its training sample."""

    space: vectors.CoverSpace
    cohort: Cohort

    @classmethod
    def fit(cls, dataset: Dataset, *, covers: Dataset | None = None, seed: int = 0) -> Self | None:
        """Fit on a sample of `dataset`, and on `covers`, whose labels are clique ids.

        Returns `None` if no sampled track has enough pitched frames.
        """
        sample = dataset.filter_tracks(sample_keys(dataset.keys, SAMPLE_SIZE, seed))
        keys, spectra = _gather_spectra(sample.with_labels(sample.keys), "Sampling chroma")
        if len(keys) == 0:
            return None
        order = np.argsort(hash_keys(keys, seed))
        if covers is None:
            space = vectors.CoverSpace.fit(spectra[order])
        else:
            cliques, cover_spectra = _gather_spectra(covers, "Reading cliques")
            space = vectors.CoverSpace.fit(spectra[order], cover_spectra[:, 0], cliques)

        cohort_dataset = sample.filter_tracks(np.isin(sample.keys, keys[order[:COHORT_SIZE]]))
        batches = cohort_dataset.map(extract_cover_features, title="Calibrating scores")
        tracks = [track for batch in batches for track in batch]
        tracks = [tracks[i] for i in np.argsort(hash_keys(cohort_dataset.keys, seed))]
        references = space.reference_vectors
        cosines = [(space.embed_query(t.chroma) @ references.T).max(axis=0) for t in tracks]
        return cls(space, Cohort.fit(tracks, cosines + space.compute_bias(references)))

    def compute_entries(self, tracks: Sequence[CoverFeatures]) -> Array:
        """Return one `ENTRY_DTYPE` record per track. Without chroma, `beat_period_s` is 0."""
        entries = np.zeros(len(tracks), ENTRY_DTYPE)
        spectra = np.zeros((len(tracks), vectors.SPECTRUM_SIZE), np.float32)
        for i, (entry, track) in enumerate(zip(entries, tracks, strict=True)):
            if len(track.chroma):
                spectra[i] = vectors.compute_spectrum(track.chroma)
                entry["codes"] = select_index_codes(track.chroma)
                entry["baselines"] = self.cohort.compute_baselines(track)
                entry["beat_period_s"] = track.beat_period_s
        entries["vector"] = projected = self.space.project_spectra(spectra)
        entries["bias"] = self.space.compute_bias(projected)
        return entries


@storable("cover_index", stored_names={"baselines": "chances", "beat_periods_s": "beats_s"})
@dataclass(frozen=True)
class CoverIndex:
    """All that a search needs except the sequences. A row is a position in `keys`."""

    model: CoverModel
    keys: Array
    vectors: VectorIndex
    jumps: JumpIndex
    baselines: Array
    beat_periods_s: Array

    @classmethod
    def build(
        cls, model: CoverModel, keys: Array, entries: Array, *, previous: Self | None = None
    ) -> Self:
        """Index the tracks that have chroma. `previous` must have been built with `model`."""
        has_chroma = entries["beat_period_s"] > 0
        vector, bias, codes, baselines, beat_periods_s = (
            entries[name][has_chroma] for name in ENTRY_DTYPE.names or ()
        )
        previous_vectors = previous.vectors if previous else None
        vector_index = VectorIndex.build(vector, bias, previous=previous_vectors)
        jump_index = JumpIndex.build(codes)
        return cls(model, keys[has_chroma], vector_index, jump_index, baselines, beat_periods_s)

    def __len__(self) -> int:
        return len(self.keys)


def extract_cover_features(batch: Batch) -> list[CoverFeatures]:
    return [CoverFeatures.from_batch(batch, track) for track in range(len(batch))]


def _gather_spectra(dataset: Dataset, title: str) -> tuple[Array, Array]:
    """Return the labels and the section spectra of the tracks that have chroma."""
    labels, spectra = zip(*dataset.map(_compute_batch_spectra, title=title), strict=True)
    return np.concatenate(labels), np.array([track for batch in spectra for track in batch])


def _compute_batch_spectra(batch: Batch) -> tuple[Array, list[Array]]:
    sequences = [ChordSequence.from_batch(batch, track).chroma for track in range(len(batch))]
    tracks = np.flatnonzero([len(chroma) for chroma in sequences])
    return batch.labels[tracks], [vectors.compute_section_spectra(sequences[i]) for i in tracks]
