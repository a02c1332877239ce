"""An in-memory model of a collection's tracks, paths and labels, from the documented rules."""

from copy import deepcopy
from dataclasses import dataclass, field
from itertools import product
from operator import itemgetter
from typing import NamedTuple


class AudioFile(NamedTuple):
    """The content of a source file: equal values have equal bytes."""

    audio: int | None  # None for a file that cannot be decoded.
    genre: str | None = None


@dataclass
class Track:
    file: AudioFile
    paths: set[str]  # The files that hold it, or the rejected files that replaced them.
    status: str | None = None
    is_removed: bool = False
    step_columns: set[str] = field(default_factory=set)  # Those that are not null.


@dataclass
class LabelTable:
    """An attached table that gives every row the same genre."""

    name: str
    genre: str
    track_ids: set[str]
    unmatched_paths: set[str]


@dataclass
class CollectionModel:
    tracks: dict[str, Track] = field(default_factory=dict)  # By id, removed tracks included.
    tables: list[LabelTable] = field(default_factory=list)
    options: dict[str, dict] = field(default_factory=dict)  # By artifact kind.

    @property
    def visible_tracks(self):
        return {key: track for key, track in self.tracks.items() if not track.is_removed}

    def get_genre(self, track_id):
        attached = (table.genre for table in reversed(self.tables) if track_id in table.track_ids)
        return next(attached, self.tracks[track_id].file.genre)

    def ingest_files(self, files, observed_ids, *, retry=False):
        """Update the tracks from `files`, a dict of `AudioFile` by path.

        `observed_ids` has the real collection's track id for each path. It only names new tracks,
        and chooses between matches that the rules rank equally.
        """
        paths_by_file = {}
        for path, file in sorted(files.items()):
            if file.audio is not None:
                paths_by_file.setdefault(file, set()).add(path)
        matches = self._match_files(paths_by_file, observed_ids, retry)

        for track_id, track in self.tracks.items():
            track.paths = {p for p in track.paths if p in files and files[p].audio is None}
            track.status = "rejected" if track.paths else "missing"
            if track_id in matches.values():
                track.paths, track.status = set(), None
        for file, paths in paths_by_file.items():
            if file not in matches:
                track_id = observed_ids.get(min(paths))
                assert track_id and track_id not in self.tracks, f"{paths} must be a new track"
                self.tracks[track_id] = Track(file, paths)
                continue
            track = self.tracks[matches[file]]
            track.paths |= paths
            if track.is_removed or file.audio != track.file.audio:
                track.step_columns = set()
            if retry or not track.is_removed:
                track.file, track.is_removed = file, False
        for table in self.tables:
            self._join_table(table)

    def count_missing_tracks(self, files):
        """Return how many tracks an ingest of `files` would leave missing."""
        model = deepcopy(self)
        model.ingest_files(files, {path: path for path in files})
        return sum(track.status == "missing" for track in model.visible_tracks.values())

    def prune_tracks(self):
        for track_id, track in self.visible_tracks.items():
            if track.status == "missing":
                del self.tracks[track_id]

    def attach_table(self, table):
        self.tables.append(table)
        self._join_table(table)

    def run_step(self, kind, options, column=None):
        self.options[kind] = self.options.get(kind, {}) | options
        for track in self.visible_tracks.values():
            track.step_columns |= {column} - {None}

    def apply_repair(self, owner, lost_ids, observed_paths):
        """Forget what `repair` cannot recover when a file of `owner` is damaged."""
        self.options.pop(owner.split()[0], None)
        for track_id in lost_ids:
            del self.tracks[track_id]
        if owner == "sources":  # Only the track table remains, with one path per track.
            self.tracks = self.visible_tracks
            for track_id, paths in observed_paths.items():
                self.tracks[track_id].paths &= paths

    def _match_files(self, paths_by_file, observed_ids, retry):
        """Return the track id of each file that continues a track: by bytes, audio, then path."""
        candidates = []
        for (file, paths), (track_id, track) in product(paths_by_file.items(), self.tracks.items()):
            is_same_path = bool(paths & track.paths)
            stays_out = track.is_removed and not retry
            rules = [file == track.file, file.audio == track.file.audio]
            rules.append(is_same_path and not track.is_removed)
            if any(rules):
                is_observed = observed_ids.get(min(paths)) == (None if stays_out else track_id)
                rank = (rules.index(True), not is_same_path, not is_observed, track_id)
                candidates.append((rank, file, track_id, stays_out))
        matches = {}
        for _, file, track_id, stays_out in sorted(candidates, key=itemgetter(0)):
            if file not in matches and (stays_out or track_id not in matches.values()):
                matches[file] = track_id
        return matches

    def _join_table(self, table):
        """Bind unmatched rows permanently to the tracks at their paths, unless those have a row."""
        for track_id, track in self.visible_tracks.items():
            paths = track.paths & table.unmatched_paths
            if paths and track.status is None and track_id not in table.track_ids:
                table.track_ids.add(track_id)
                table.unmatched_paths -= paths
