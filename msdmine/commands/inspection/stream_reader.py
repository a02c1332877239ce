"""Reading any stream by name, for `frames`, `to_dask_array` and `export frames`."""

import math
from dataclasses import dataclass
from typing import Any

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Ragged
from msdmine.core.streams import ComputedStream, DerivedStream, StreamSpec, TimeBase
from msdmine.errors import InputError, UsageError, suggest_name
from msdmine.runtime.streams import STREAMS, collect_audio_inputs, resolve_stream
from msdmine.store.manifest import STREAM_KIND
from msdmine.store.snapshot import Snapshot


@dataclass(frozen=True)
class StreamReader:
    """Reads a stream from a batch. A stale one is computed in memory, unless that needs audio."""

    spec: StreamSpec
    stale_audio_remedy: str = "add it with `msdmine ingest SOURCE --with {name}`"

    @classmethod
    def from_name(cls, snapshot: Snapshot, name: str | None) -> StreamReader:
        """`None` means the timbre stream."""
        name = name or ("mfcc" if snapshot.has_audio else "timbre")
        stored_names = list_stored_streams(snapshot)
        try:
            spec = resolve_stream(snapshot, name)
        except UsageError:
            if snapshot.find_artifact(STREAM_KIND, name):
                raise
            if name not in stored_names:
                suggestion = suggest_name(name, stored_names)
                raise InputError(f"there is no stream {name!r}{suggestion}") from None
            # A step's own stream, such as `vectors:sound`, has no registered spec.
            return cls(StreamSpec(name=name, time_base=TimeBase.TRACK))
        if any(snapshot.find_artifact(STREAM_KIND, s.name) for s in collect_audio_inputs([spec])):
            return cls(spec, "call `add_stream` again, or for an embedding run `msdmine ingest`")
        return cls(spec)

    def read_batch(self, batch: Batch) -> Ragged:
        spec = self.spec
        if not isinstance(spec, ComputedStream):
            if spec.name not in batch:
                suggestion = suggest_name(spec.name, batch.streams)
                raise InputError(f"there is no stream {spec.name!r}{suggestion}")
        elif not batch.has_fresh_stream(spec.name, spec.key):
            for stream in collect_audio_inputs([spec]):
                if not batch.has_fresh_stream(stream.name, stream.key):
                    remedy = self.stale_audio_remedy.format(name=stream.name)
                    raise InputError(
                        f"the stream {stream.name!r} is missing or out of date for some of these "
                        f"tracks; {remedy}"
                    )
            assert isinstance(spec, DerivedStream)
            return spec.compute(batch)
        return batch[spec.name]


def list_stored_streams(snapshot: Snapshot) -> list[str]:
    """Return the sorted names of the collection's own streams and of those in any shard."""
    names = {name for shard in snapshot.shards for name in shard.streams}
    return sorted(names | {artifact.name for artifact in snapshot.list_artifacts(STREAM_KIND)})


def describe_streams(snapshot: Snapshot) -> list[dict[str, Any]]:
    """Return one row per stream that a user can name. It loads one shard of each."""
    rows, batches = [], snapshot.get_batches()
    for name in list_stored_streams(snapshot):
        artifact = snapshot.find_artifact(STREAM_KIND, name)
        if not (artifact or name in STREAMS or name.startswith("histograms:")):
            continue
        try:
            spec = resolve_stream(snapshot, name)
        except InputError, UsageError:  # An input or a codebook was removed.
            continue
        fresh_batches = [batch for batch in batches if batch.has_fresh_stream(name, spec.key)]
        origin = "built-in" if name in STREAMS.builtins or ":" in name else "plug-in"
        shapes = (batch[name].values.shape[1:] for batch in fresh_batches)
        rows.append(
            {
                "name": name,
                "origin": artifact.info["type"] if artifact else origin,
                "version": artifact.info.get("version") if artifact else None,
                "per": {TimeBase.TRACK: "track", TimeBase.EVENT: "event"}.get(
                    spec.time_base, "frame"
                ),
                "features": next(map(math.prod, shapes), None),
                "stale_tracks": len(snapshot) - sum(map(len, fresh_batches)),
            }
        )
    return rows
