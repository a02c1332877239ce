"""The stored fingerprint index, mapped to the track table."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from msdmine.core.ragged import Array
from msdmine.errors import InputError
from msdmine.features.landmarks import get_frame_rate_hz
from msdmine.features.streams import FINGERPRINTS
from msdmine.runtime.artifacts.base import ArtifactInfo, ArtifactType, TypedArtifact
from msdmine.runtime.context import QueryContext
from msdmine.runtime.row_mapping import RowMapping
from msdmine.search.recordings.fingerprints import FingerprintIndex
from msdmine.store.files import FileReference, load_file
from msdmine.store.manifest import File
from msdmine.store.snapshot import Snapshot

FINGERPRINT_INDEX_NAME = "fingerprints"
FINGERPRINT_VERSION = f"1.{FINGERPRINTS.version}"


class FingerprintIndexInfo(ArtifactInfo):
    version: str
    tracks: int
    part_sizes: list[int]
    """The number of tracks in each part. The file "tracks" lists their identities in order."""


FINGERPRINT_INDEX = ArtifactType("index", FingerprintIndexInfo, "msdmine index --for fingerprints")


@dataclass(frozen=True)
class FingerprintReader:
    """A picklable handle. A worker maps the parts itself.

    Attributes
    ----------
    track_rows
        Each recording's track table row, or -1 if the track was removed or changed.
    """

    part_files: tuple[FileReference, ...]
    mapping: RowMapping
    track_rows: Array
    frame_rate_hz: float

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def index(self) -> FingerprintIndex:
        return FingerprintIndex([load_file(part.store, part.file) for part in self.part_files])


def get_part_files(artifact: TypedArtifact[FingerprintIndexInfo]) -> list[File]:
    return [artifact.files[f"part {index}"] for index in range(len(artifact.info.part_sizes))]


def has_fingerprint_index(snapshot: Snapshot) -> bool:
    return FINGERPRINT_INDEX.find(snapshot, FINGERPRINT_INDEX_NAME) is not None


def open_fingerprint_index(context: QueryContext) -> FingerprintReader:
    context.require_audio()
    snapshot, build_command = context.snapshot, FINGERPRINT_INDEX.build_command
    artifact = FINGERPRINT_INDEX.resolve(snapshot, FINGERPRINT_INDEX_NAME)
    if artifact.info.version != FINGERPRINT_VERSION:
        raise InputError(
            f"the fingerprint index has version {artifact.info.version}, but this msdmine needs "
            f"{FINGERPRINT_VERSION}; run `{build_command}`"
        )

    def create_reader() -> FingerprintReader:
        identities = snapshot.load(artifact.files["tracks"])
        mapping = RowMapping.from_identities(snapshot, identities)
        return FingerprintReader(
            tuple(map(snapshot.get_reference, get_part_files(artifact))),
            mapping,
            mapping.to_track_rows(np.arange(len(identities))),
            get_frame_rate_hz(snapshot.audio_config.sample_rate),
        )

    reader = snapshot.get_cached((FINGERPRINT_INDEX_NAME, artifact.key), create_reader)
    reader.mapping.warn_if_incomplete(context, build_command)
    return reader
