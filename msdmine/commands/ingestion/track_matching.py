"""The assignment of files to tracks: by content first, and by path last."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from msdmine.sources.digests import allocate_audio_id, has_frames
from msdmine.store.source_index import SourceLocation


class ReadResult(NamedTuple):
    """A track in a file that was read. `row` is its row in the table of results.

    Only MSD songs have a `track_id`. `audio_digest` is `None` if the file digest was known.
    """

    row: int
    location: SourceLocation
    track_id: str | None
    file_digest: int
    audio_digest: int | None


@dataclass
class ExistingTrack:
    """A track that the collection has, or from which it was removed.

    Attributes
    ----------
    location
        Its primary file before this run.
    previous_locations
        Its files that this run read again or found absent.
    retained_locations
        Its files that are assumed to be unchanged.
    """

    file_digest: int | None
    audio_digest: int | None
    location: SourceLocation
    is_removed: bool = False
    previous_locations: set[SourceLocation] = field(default_factory=set)
    retained_locations: set[SourceLocation] = field(default_factory=set)

    def get_affinity(self, location: SourceLocation) -> tuple[bool, bool, int]:
        """Return a sort key that is higher the more likely `location` is this track's file."""
        is_previous = location in self.previous_locations
        is_primary = is_previous and location == self.location
        return is_primary, is_previous, count_common_suffix(self.location, location)


class Match(NamedTuple):
    """The files that hold one track. `primary` sets its content; `None` leaves that unchanged."""

    results: list[ReadResult]
    primary: ReadResult | None


def count_common_suffix(first: SourceLocation, second: SourceLocation) -> int:
    """Count the trailing path components that two locations share."""
    paths = (b"/".join(filter(None, location)) for location in (first, second))
    pairs = zip(*(reversed(path.split(b"/")) for path in paths), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def match_audio_files(
    results: Sequence[ReadResult],
    tracks: Mapping[str, ExistingTrack],
    is_id_taken: Callable[[str], bool],
    *,
    restore_removed: bool,
) -> dict[str, Match]:
    """Assign every result to a track id. Identical files share a track.

    The first rule that applies decides:

    1. A track has the same bytes: the file is unchanged, moved or copied.
    2. A track with no other file has the same audio: the file is retagged, and possibly moved.
       A removed track takes every file that has its audio, which keeps those files out.
    3. A track with no other file was at this path: its audio changed.
    4. The file is a new track.
    """
    matcher = _AudioMatcher(tracks, restore_removed=restore_removed)
    groups = matcher.match_file_digests(results)
    groups = matcher.match_groups(groups, matcher.find_by_audio)
    groups = matcher.match_groups(groups, matcher.find_by_location)

    matches = {}
    for track_id, files in matcher.results_by_id.items():
        track = tracks[track_id]
        primary = max(files, key=lambda result: track.get_affinity(result.location))
        stays_out = track.is_removed and not restore_removed
        matches[track_id] = Match(files, None if stays_out else primary)
    for group in groups:
        track_id = allocate_audio_id(
            group[0].file_digest, lambda candidate: candidate in matches or is_id_taken(candidate)
        )
        matches[track_id] = Match(group, group[0])
    return matches


def match_songs(
    results: Sequence[ReadResult], tracks: Mapping[str, ExistingTrack], *, restore_removed: bool
) -> dict[str, Match]:
    """Group MSD songs by their own ids, and choose among the files that share an id."""
    results_by_id = defaultdict(list)
    for result in results:
        results_by_id[str(result.track_id)].append(result)
    return {
        track_id: Match(songs, _select_song(songs, tracks.get(track_id), restore_removed))
        for track_id, songs in results_by_id.items()
    }


def _select_song(
    songs: Sequence[ReadResult], track: ExistingTrack | None, restore_removed: bool
) -> ReadResult | None:
    """The first file counts, but a song with frames outranks its row in a summary file."""
    if track is None or (track.is_removed and restore_removed):
        return max(songs, key=lambda song: has_frames(song.file_digest))
    best = max(
        songs,
        key=lambda song: (
            has_frames(song.file_digest),
            song.location == track.location,
            song.file_digest == track.file_digest,
        ),
    )
    if track.file_digest is None or (track.is_removed and track.audio_digest is None):
        return None  # Removed in format 1, so a change cannot be detected.
    if track.is_removed and best.audio_digest == track.audio_digest:
        return None
    if has_frames(best.file_digest) != has_frames(track.file_digest):
        return best if has_frames(best.file_digest) else None
    return None if track.location in track.retained_locations else best


type _Group = list[ReadResult]  # Identical files.


class _AudioMatcher:
    def __init__(self, tracks: Mapping[str, ExistingTrack], *, restore_removed: bool) -> None:
        self.results_by_id: dict[str, list[ReadResult]] = defaultdict(list)
        self._tracks = tracks
        self._restore_removed = restore_removed
        self._ids_by_file = defaultdict[int | None, list[str]](list)
        self._ids_by_audio = defaultdict[int | None, list[str]](list)
        self._ids_by_location = defaultdict[SourceLocation, list[str]](list)
        for track_id, track in tracks.items():
            self._ids_by_file[track.file_digest].append(track_id)
            if track.audio_digest is not None:
                self._ids_by_audio[track.audio_digest].append(track_id)
            for location in () if track.is_removed else track.previous_locations:
                self._ids_by_location[location].append(track_id)

    def match_file_digests(self, results: Iterable[ReadResult]) -> list[_Group]:
        """Assign the results whose bytes a track has, and return the others."""
        groups = defaultdict(list)
        for result in results:
            if track_ids := self._ids_by_file.get(result.file_digest):
                track_id = max(track_ids, key=lambda each: self._get_priority(each, [result]))
                self.results_by_id[track_id].append(result)
            else:
                groups[result.file_digest].append(result)
        return list(groups.values())

    def match_groups(
        self, groups: Sequence[_Group], find_candidates: Callable[[_Group], Collection[str]]
    ) -> list[_Group]:
        """Assign groups to available candidates, the likeliest pairs first. Return the others."""
        pairs = [
            (index, track_id)
            for index, group in enumerate(groups)
            for track_id in find_candidates(group)
            if self._is_available(track_id)
        ]
        pairs.sort(key=lambda pair: self._get_priority(pair[1], groups[pair[0]]), reverse=True)
        unmatched = dict(enumerate(groups))
        for index, track_id in pairs:
            if index in unmatched and self._is_available(track_id):
                self.results_by_id[track_id] += unmatched.pop(index)
        return list(unmatched.values())

    def find_by_audio(self, group: _Group) -> Collection[str]:
        return self._ids_by_audio.get(group[0].audio_digest, ())

    def find_by_location(self, group: _Group) -> Collection[str]:
        return [each for file in group for each in self._ids_by_location.get(file.location, ())]

    def _is_available(self, track_id: str) -> bool:
        track = self._tracks[track_id]
        if track.is_removed:
            return not self._restore_removed or track_id not in self.results_by_id
        return not track.retained_locations and track_id not in self.results_by_id

    def _get_priority(self, track_id: str, group: _Group) -> tuple[tuple[bool, bool, int], bool]:
        track = self._tracks[track_id]
        return max(track.get_affinity(result.location) for result in group), not track.is_removed
