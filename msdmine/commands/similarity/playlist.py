"""`playlist`: a sequence of similar tracks from seeds, to a destination, or for each cluster."""

import re
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from msdmine.commands.similarity.playlist_seeds import Seed, resolve_seed
from msdmine.commands.similarity.similar import read_track_metadata
from msdmine.core.formatting import format_count, format_duration
from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.runtime import output
from msdmine.runtime.artifacts.similarity_index import (
    DEFAULT_ASPECT,
    Aspect,
    open_similarity_index,
)
from msdmine.runtime.context import TRACK_COLUMNS, QueryContext
from msdmine.runtime.options import CommandOptions, Location, Name, Strings
from msdmine.runtime.output_guard import check_outputs
from msdmine.runtime.playable_tracks import (
    Playability,
    check_source,
    get_playability,
    warn_of_omissions,
)
from msdmine.search.index import normalize_vectors
from msdmine.search.neighbors import MAX_TRACKS_PER_ARTIST, TrackMetadata
from msdmine.search.playlists import MAX_PLAYLIST_TRACKS, PlaylistBuilder, PlaylistTrack

_DEFAULT_TRACK_COUNT = 25
_MAX_FILE_NAME_CHARACTERS = 60  # At four bytes each, this is within the usual limit of 255 bytes.
_RECORD_COLUMNS = (*TRACK_COLUMNS, "duration")
_SCHEMA = pa.schema(
    [
        ("position", pa.int64()),
        *((name, pa.string()) for name in TRACK_COLUMNS),
        ("duration", pa.float64()),
        ("score", pa.float64()),
    ]
)


class Options(CommandOptions):
    positional = ("seeds",)

    seeds: Strings = []
    """A track (id, file or words), an artist, an album or a directory. The first one starts the
    playlist. The prefixes artist: and album: resolve an ambiguous name."""
    to: str | None = None
    """End with this track, and move toward it gradually."""
    unlike: Strings = []
    """Steer away from this track, album or artist."""
    k: int | None = Field(default=None, ge=1, le=MAX_PLAYLIST_TRACKS)
    """The length in tracks, including the seeds. Default: 25."""
    minutes: float | None = Field(default=None, gt=0)
    """The length in minutes, instead of -k."""
    where: str | None = None
    """Add only tracks that pass this filter, such as "year >= 1990"."""
    by: Aspect = DEFAULT_ASPECT
    """Compare the whole sound, one aspect of it, or any stream by name."""
    clusters: bool = False
    """Make one playlist per cluster, without seeds."""
    model: Name | None = None
    """For --clusters: the clustering, if there are several."""
    relative_to: Location | None = None
    """Write M3U paths relative to this directory, such as the player's music directory."""
    output: Location | None = None
    """An .m3u, .m3u8, .csv, .parquet or .json file; with --clusters, a directory for M3U files."""

    @property
    def writes_m3u(self) -> bool:
        return self.output is not None and (self.clusters or output.is_playlist(self.output))

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.clusters == bool(self.seeds):
            raise ValueError("give either seeds (tracks, albums or artists) or --clusters")
        if self.k is not None and self.minutes is not None:
            raise ValueError("give -k or --minutes, not both")
        if self.to is not None and (self.clusters or self.k == 1):
            raise ValueError("--to needs a seed and a length of at least 2 tracks")
        if self.model is not None and not self.clusters:
            raise ValueError("--model needs --clusters")
        if self.relative_to is not None and not self.writes_m3u:
            raise ValueError("--relative-to needs M3U output; add -o FILE.m3u")
        if self.clusters and self.output and output.has_encoder(self.output):
            raise ValueError(f"with --clusters, -o must be a directory, not {self.output}")
        return self


class _PlaylistQuery:
    """Connects `PlaylistBuilder` to a collection.

    A track's identifier is its row of the track table, or a negative number for a seed file.
    """

    def __init__(self, context: QueryContext, options: Options) -> None:
        self._context, self._options = context, options
        self._records: dict[int, dict[str, Any]] = {}
        self._is_considered = context.evaluate_filter(options.where).copy()
        self.reader = open_similarity_index(context, options.by)
        self.reader.warn_if_outdated(context)
        self._playability = get_playability(context.snapshot)
        if not options.writes_m3u:
            self._playability[self._playability != Playability.UNAVAILABLE] = Playability.PLAYABLE
        self.is_allowed = self._is_considered & (self._playability == Playability.PLAYABLE)
        unlike: list[PlaylistTrack] = []
        for argument in options.unlike:
            seed = resolve_seed(context, self.reader, argument)
            unlike += self._read_tracks(seed)
            self.is_allowed[seed.rows[seed.rows >= 0]] = False
        length, typical_length = float(options.k or _DEFAULT_TRACK_COUNT), 1.0
        if options.minutes is not None:
            import pyarrow.compute as pc

            median = pc.approximate_median(context.snapshot.tracks["duration"]).as_py()
            length, typical_length = 60 * options.minutes, median or 1.0
        self._builder = PlaylistBuilder(
            self.reader.index, self._read_candidates, length, typical_length, unlike
        )

    def build_table(
        self, seeds: list[Seed], mask: Array, destination: Seed | None = None
    ) -> pa.Table:
        """Return the playlist of `seeds` and the tracks of the (n_tracks,) `mask`."""
        centers = normalize_vectors(np.array([seed.vectors.mean(axis=0) for seed in seeds]))
        seed_tracks = list(map(self._select_representative, seeds))
        last_track = None if destination is None else self._select_representative(destination)
        if last_track and np.array_equal(last_track.vector, seed_tracks[0].vector):
            raise InputError(f"--to {self._options.to} is the same recording as the first seed")
        allowed = self.reader.select_entries(self._context, mask)
        allowed = np.ones(len(self.reader.index), bool) if allowed is None else allowed
        tracks = self._builder.build_playlist(seed_tracks, centers, allowed, last_track)
        tracks = [track for track in tracks if self._is_playable(track.identifier)]
        rows = []
        for i, track in enumerate(tracks):
            score = round(float(track.vector @ tracks[i - 1].vector), 6) if i else None
            rows.append({**self._records[track.identifier], "position": i + 1, "score": score})
        return pa.Table.from_pylist(rows, _SCHEMA)

    def is_short(self, table: pa.Table) -> bool:
        length = len(table) if self._options.minutes is None else _sum_durations(table)
        return length < self._builder.length

    def warn_of_omissions(self) -> None:
        codes = self._playability[self._is_considered & (self._playability != 0)]
        warn_of_omissions(codes.tolist(), self._context.add_warning)

    def _select_representative(self, seed: Seed) -> PlaylistTrack:
        """Return the track nearest to the mean of `seed`, preferring those that are allowed."""
        cosines = seed.vectors @ seed.vectors.mean(axis=0)
        is_playable = self._playability[seed.rows] == Playability.PLAYABLE
        index = np.lexsort((cosines, is_playable, self.is_allowed[seed.rows]))[-1:]
        (track,) = self._read_tracks(Seed(seed.rows[index], seed.vectors[index], seed.file_record))
        if track.identifier >= 0:
            self._is_considered[track.identifier] = True
        return track if self._is_playable(track.identifier) else track._replace(length=0)

    def _read_candidates(self, entries: Array) -> dict[int, PlaylistTrack]:
        rows = self.reader.mapping.to_track_rows(entries)
        tracks = self._read_tracks(Seed(rows, self.reader.index.vectors[entries]))
        pairs = zip(entries.tolist(), tracks, strict=True)
        return {entry: track for entry, track in pairs if self._is_playable(track.identifier)}

    def _read_tracks(self, seed: Seed) -> list[PlaylistTrack]:
        snapshot = self._context.snapshot
        if seed.file_record is None:
            identifiers = seed.rows.tolist()
            records = snapshot.get_records(seed.rows, _RECORD_COLUMNS)
            metadata = read_track_metadata(snapshot.tracks, seed.rows)
        else:
            identifiers = [-1 - len(self._records)]
            records, metadata = [seed.file_record], [TrackMetadata()]
        self._records.update(zip(identifiers, records, strict=True))
        uses_minutes = self._options.minutes is not None
        lengths = [(record.get("duration") or 0) if uses_minutes else 1 for record in records]
        return list(map(PlaylistTrack, identifiers, seed.vectors, lengths, metadata, strict=True))

    def _is_playable(self, identifier: int) -> bool:
        """Return whether the output can list a track. For M3U, this also checks its file."""
        source = self._records[identifier]["source"]
        if not self._options.writes_m3u:
            return True
        if identifier < 0:
            return self._context.snapshot.has_audio and not check_source(source)
        if self._playability[identifier] == Playability.PLAYABLE:
            self._playability[identifier] = check_source(source)
        return bool(self._playability[identifier] == Playability.PLAYABLE)


def run(context: QueryContext, options: Options) -> pa.Table:
    if options.output and not options.clusters:
        output.get_encoder(options.output)
    context.require_tracks()
    query = _PlaylistQuery(context, options)
    build_result = _build_cluster_playlists if options.clusters else _build_seed_playlist
    table = build_result(context, options, query)
    if options.writes_m3u:
        query.warn_of_omissions()
    return table


def _build_seed_playlist(
    context: QueryContext, options: Options, query: _PlaylistQuery
) -> pa.Table:
    seeds = [resolve_seed(context, query.reader, argument) for argument in options.seeds]
    destination = None if options.to is None else resolve_seed(context, query.reader, options.to)
    table = query.build_table(seeds, query.is_allowed, destination)
    if query.is_short(table):
        context.add_warning(
            f"the playlist has only {format_count(len(table), 'track')} "
            f"({format_duration(_sum_durations(table))}); no other track qualifies, with one "
            f"entry per recording and at most {MAX_TRACKS_PER_ARTIST} per artist"
        )
    if options.output:
        _write_playlist(context, options, options.output, table)
    return table


def _build_cluster_playlists(
    context: QueryContext, options: Options, query: _PlaylistQuery
) -> pa.Table:
    from msdmine.runtime.artifacts import clustering

    snapshot = context.snapshot
    artifact = clustering.resolve_clustering(snapshot, options.model)
    clustering.warn_if_outdated(context, artifact.name)
    cluster_ids = clustering.read_cluster_ids(snapshot, artifact)
    schema = _SCHEMA.insert(0, pa.field("cluster", pa.int64()))
    tables, files = [schema.empty_table()], dict[str, pa.Table]()
    for cluster in clustering.list_clusters(snapshot, artifact).to_pylist():
        mask = query.is_allowed & (cluster_ids == cluster["cluster"])
        rows = np.flatnonzero(mask)
        vectors = query.reader.load_vectors(context, rows) if len(rows) else np.empty((0, 0))
        if not (has_vector := vectors.any(axis=1)).any():
            continue
        table = query.build_table([Seed(rows[has_vector], vectors[has_vector])], mask)
        tables.append(table.add_column(0, "cluster", pa.repeat(cluster["cluster"], len(table))))
        if options.output and len(table):
            files[f"{options.output}/{_format_file_name(cluster)}"] = table
    for url in files:
        check_outputs(snapshot.store, output=url)
    for url, table in files.items():
        _write_playlist(context, options, url, table)
    return pa.concat_tables(tables)


def _format_file_name(cluster: dict[str, Any]) -> str:
    """Return "ID NAME.m3u", with only characters that every file system accepts."""
    words = re.findall(r"[\w&+-]+", cluster["name"])
    stem = " ".join([f"{cluster['cluster']:02}", *words])
    return f"{stem[:_MAX_FILE_NAME_CHARACTERS].rstrip()}.m3u"


def _sum_durations(table: pa.Table) -> float:
    return float(sum(table["duration"].drop_null().to_pylist()))


def _write_playlist(context: QueryContext, options: Options, url: str, table: pa.Table) -> None:
    if options.writes_m3u:
        data = output.to_m3u(table, options.relative_to)
    else:
        data = output.get_encoder(url)(table)
    output.write_file(url, data, context.snapshot.store.options)
    context.log_progress(f"Wrote {url}")
