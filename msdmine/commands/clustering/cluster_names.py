"""Names for clusters, from the terms that are overrepresented among their tracks."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msdmine.core.arrow import from_numpy, to_numpy
from msdmine.core.dataset import sample_keys
from msdmine.core.ragged import Array
from msdmine.store.snapshot import Snapshot

_DESCRIPTIVE_COLUMNS = ("genre", "tags", "terms")

_MAX_SAMPLED_TRACKS = 50_000
_MAX_TERMS_PER_TRACK = 6  # Lists are sorted by weight, and the later terms are unspecific.
_MAX_TERMS_PER_NAME = 3
_MIN_TERM_FREQUENCY = 0.12


def assign_cluster_names(
    snapshot: Snapshot, ids: Array, previous_names: dict[int, str], label: str | None
) -> dict[int, str]:
    """Return a unique name for each cluster in the (n_tracks,) `ids`, where -1 is no cluster.

    A cluster keeps its previous name unless that is a placeholder. New names come from the column
    `label`, by default from the descriptive columns, and failing that from directories or artists.
    """
    rows = np.flatnonzero(ids >= 0)
    clusters = np.flatnonzero(np.bincount(ids[rows])).tolist()
    names = {
        cluster: name
        for cluster, name in previous_names.items()
        if cluster in clusters and name != _format_placeholder(cluster)
    }
    unnamed_clusters = [cluster for cluster in clusters if cluster not in names]
    if not unnamed_clusters:
        return names
    rows = rows[sample_keys(snapshot.keys[rows], _MAX_SAMPLED_TRACKS, seed=0)]
    # The MSD's directories are only letters of the track id.
    fallback_columns = ["folder", "artist"] if snapshot.has_audio else ["artist"]
    descriptive, fallback = (
        _TermOccurrences(snapshot.tracks, columns, rows, ids[rows])
        for columns in ([label] if label else _DESCRIPTIVE_COLUMNS, fallback_columns)
    )
    for cluster in unnamed_clusters:
        fallback_terms = list(fallback.iter_distinctive_terms(cluster))
        terms = list(descriptive.iter_distinctive_terms(cluster)) or fallback_terms
        name = ", ".join(terms) or _format_placeholder(cluster)
        qualifiers = [*(term for term in fallback_terms if term not in name), cluster]
        candidates = [name, *(f"{name} ({qualifier})" for qualifier in qualifiers)]
        names[cluster] = next((c for c in candidates if c not in names.values()), candidates[-1])
    return names


def _format_placeholder(cluster: int) -> str:
    return f"cluster {cluster}"


class _TermOccurrences:
    """The distinct (track, term) pairs in some columns, ignoring case and separators."""

    def __init__(self, tracks: pa.Table, columns: Iterable[str], rows: Array, ids: Array) -> None:
        names = [name for name in columns if name in tracks.column_names]
        parts = [_read_terms(tracks[name].take(from_numpy(rows))) for name in names]
        track_indices = np.concatenate([indices for indices, _ in parts])
        spellings = pa.concat_arrays([terms for _, terms in parts])
        normalized = pc.utf8_lower(pc.replace_substring_regex(spellings, "[ _-]+", " "))
        encoded = normalized.dictionary_encode()
        self._vocabulary, term_indices = encoded.dictionary, to_numpy(encoded.indices)
        pairs = track_indices * len(self._vocabulary) + term_indices
        distinct = np.unique(pairs, return_index=True)[1]
        # These have one element per distinct pair.
        self._spellings = spellings.take(from_numpy(distinct))
        self._term_indices = term_indices[distinct]
        self._track_indices = track_indices[distinct]
        self._cluster_ids = ids[self._track_indices]
        self._overall_frequencies = self._compute_frequencies(np.ones(len(distinct), bool))

    def iter_distinctive_terms(self, cluster: int) -> Iterator[str]:
        """Yield terms by descending frequency times log lift, but not "rock" after "hard rock"."""
        frequencies = self._compute_frequencies(self._cluster_ids == cluster)
        terms = np.flatnonzero(frequencies >= _MIN_TERM_FREQUENCY)
        log_lifts = np.log(frequencies[terms] / self._overall_frequencies[terms])
        order = np.lexsort((-frequencies[terms], -frequencies[terms] * log_lifts))
        selected: list[set[str]] = []
        for term, log_lift in zip(terms[order], log_lifts[order], strict=True):
            if len(selected) == _MAX_TERMS_PER_NAME or (selected and log_lift <= 0):
                return
            tokens = set(self._vocabulary[term].as_py().split())
            if not any(tokens <= other_tokens for other_tokens in selected):
                selected.append(tokens)
                yield self._spellings[(self._term_indices == term).argmax()].as_py()

    def _compute_frequencies(self, pair_mask: Array) -> Array:
        """Return, for each term, the fraction of the tracks in `pair_mask` that have it."""
        n_tracks = max(len(np.unique(self._track_indices[pair_mask])), 1)
        counts = np.bincount(self._term_indices[pair_mask], minlength=len(self._vocabulary))
        return counts / n_tracks


def _read_terms(column: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Return the row index and the text of each non-blank value or list item of `column`."""
    values, row_indices = column.combine_chunks(), np.arange(len(column))
    if pa.types.is_list(values.type):
        values = pc.list_slice(values, 0, _MAX_TERMS_PER_TRACK)
        row_indices, values = to_numpy(values.value_parent_indices()), values.flatten()
    terms = pc.utf8_trim_whitespace(values.cast(pa.string()))
    is_nonblank = to_numpy(pc.binary_length(terms).cast(pa.bool_()))
    return row_indices[is_nonblank], terms.filter(from_numpy(is_nonblank))
