"""Reading a file that a query names. The decoder subprocess imports this, so it imports little."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msdmine.core.streams import AudioStream
from msdmine.engine import sandbox
from msdmine.errors import BadFileError, InputError, MsdmineError, StoreError
from msdmine.features.config import AudioFeatureConfig
from msdmine.sources.track import Track

DECODE_TIMEOUT_S = 600.0
_KIND_LABELS = {"msd": "MSD songs", "audio": "audio"}


@dataclass(frozen=True)
class QueryFileReader:
    """Read one track from a path, or return the error that prevents it.

    Attributes
    ----------
    streams
        The optional streams to compute in the same decoding.
    timbre_only
        Whether to skip every standard stream except timbre and loudness.
    expected_kind
        "msd" or "audio"; `None` accepts both.
    """

    config: AudioFeatureConfig
    streams: Sequence[AudioStream]
    timbre_only: bool
    expected_kind: str | None
    source_options: Mapping[str, Any] = field(repr=False)

    def __call__(self, path: str) -> Track | MsdmineError:
        try:
            return sandbox.run_in_sandbox(self._read_track, path)
        except sandbox.SandboxCrashError as error:
            return BadFileError(error.reason)
        except (InputError, StoreError) as error:
            return error

    def _read_track(self, path: str) -> Track:
        from msdmine.sources import digests, reading

        with (
            reading.open_source(path, self.source_options) as file,
            sandbox.monitor_item(path, DECODE_TIMEOUT_S),
        ):
            kind = reading.detect_kind(file, path)
            if self.expected_kind not in (None, kind):
                raise InputError(
                    f"this collection holds {_KIND_LABELS[self.expected_kind]}, whose timbre "
                    f"cannot be compared with that of {_KIND_LABELS[kind]}"
                )
            id_column = {}
            if kind == "audio":
                id_column["track_id"] = digests.format_audio_id(digests.compute_file_digest(file))
            tracks = reading.read_tracks(
                file, kind, self.config, self.streams, timbre_only=self.timbre_only
            )
            track = next(tracks)
            if next(tracks, None) is not None:
                raise InputError("the file holds several songs; ingest it and query them by id")
            return Track(track.columns | id_column, track.streams)
