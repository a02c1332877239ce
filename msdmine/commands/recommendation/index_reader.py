"""The stored recommender, mapped to the track table."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.runtime.artifacts.base import ArtifactInfo, ArtifactType, TypedArtifact
from msdmine.runtime.context import QueryContext
from msdmine.runtime.recording_keys import IndexRecordingKeys
from msdmine.runtime.row_mapping import RowMapping
from msdmine.search.recommend.interactions import Interactions
from msdmine.search.recommend.lists import ListBuilder
from msdmine.search.recommend.model import Method
from msdmine.store.files import FileReference
from msdmine.store.snapshot import Snapshot

INDEX_NAME = "plays"


class PlayIndexInfo(ArtifactInfo):
    users: int
    items: int
    rows: int
    """The number of (user, item) pairs."""
    method: Method
    tracks: int
    """The number of tracks that are linked to an item."""
    unplayed: int
    likeness: list[str]
    """The features in the content index: sound, tags, lyrics."""
    plays: str
    plays_key: str
    """The key that the attached table `plays` had."""
    model_key: str
    """A digest of the model's options and inputs."""


PLAY_INDEX = ArtifactType("index", PlayIndexInfo, "msdmine index --for plays")


@dataclass(frozen=True)
class RecommenderReader:
    """A picklable handle. An entry is a track that the collection had at index time.

    Attributes
    ----------
    track_rows
        Each entry's track table row, or -1 if the track was removed or changed.
    excluded_items
        The items all of whose tracks are removed or changed.
    """

    files: Mapping[str, FileReference]
    method: Method
    track_rows: Array
    excluded_items: Array
    recording_keys: IndexRecordingKeys | None

    @property
    def track_items(self) -> Array:
        """Each entry's item, or -1."""
        return self.files["links"].load()["items"]

    @property
    def item_ids(self) -> pa.Array:
        return self.files["plays items"].load()["item"].chunk(0)

    @property
    def user_ids(self) -> pa.Array:
        return self.files["plays users"].load()["user"].chunk(0)

    @property
    def interactions(self) -> Interactions:
        return self.files["plays model"].load()

    @property
    def has_content_index(self) -> bool:
        return "likeness" in self.files

    def to_entry_mask(self, track_mask: Array) -> Array:
        return np.append(track_mask, False)[self.track_rows]

    def create_list_builder(
        self, allowed_entries: Array, *, requires_track: bool, use_jit: bool
    ) -> ListBuilder:
        return ListBuilder(
            self.files["model"].load(),
            self.method,
            self.track_items,
            self.files["likeness"].load() if self.has_content_index else None,
            allowed_entries,
            requires_track=requires_track,
            use_jit=use_jit,
            excluded_items=self.excluded_items,
            read_recording_keys=self.recording_keys,
        )


def open_recommender(context: QueryContext) -> RecommenderReader:
    snapshot, build_command = context.snapshot, PLAY_INDEX.build_command
    if (artifact := PLAY_INDEX.find(snapshot, INDEX_NAME)) is None:
        attach = "" if snapshot.list_artifacts("plays") else "`msdmine attach TRIPLETS`, then "
        raise InputError(f"the collection has no recommender; run {attach}`{build_command}`")
    name = artifact.info.plays
    if (attached := snapshot.find_artifact("plays", name)) is None:
        context.add_warning(f"the recommender uses the plays {name!r}, which are not attached now")
    elif attached.key != artifact.info.plays_key:
        context.add_warning(f"the attached plays {name!r} have changed; run `{build_command}`")
    mapping, reader = snapshot.get_cached(
        ("recommender", artifact.key), lambda: _create_reader(snapshot, artifact)
    )
    mapping.warn_if_incomplete(context, build_command)
    return reader


def find_orphaned_items(links: Mapping[str, Array], is_present: Array) -> Array:
    """Return the items that once had a track, and have none among the `is_present` entries."""
    items = np.union1d(links["withdrawn"], links["items"][~is_present])
    return items[(items >= 0) & ~np.isin(items, links["items"][is_present])]


def _create_reader(
    snapshot: Snapshot, artifact: TypedArtifact[PlayIndexInfo]
) -> tuple[RowMapping, RecommenderReader]:
    links = snapshot.load(artifact.files["links"])
    mapping = RowMapping.from_keys(snapshot, links["keys"], links.get("contents"))
    rows = mapping.to_track_rows(np.arange(len(links["keys"])))
    return mapping, RecommenderReader(
        {role: snapshot.get_reference(file) for role, file in artifact.files.items()},
        artifact.info.method,
        rows,
        find_orphaned_items(links, rows >= 0),
        IndexRecordingKeys.from_mapping(snapshot, mapping) if len(snapshot) else None,
    )
