"""The streams that belong to one collection: their names, and keeping them fresh."""

import re
from functools import partial

from msdmine.core.dataset import Batch
from msdmine.core.streams import ComputedStream, TimeBase
from msdmine.errors import InputError, UsageError
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.streams import STREAMS, resolve_stream
from msdmine.store.manifest import STREAM_KIND
from msdmine.store.snapshot import Snapshot

_NAME = re.compile(r"[^\W\d_][\w.-]{0,63}")
# The streams that steps store, and the built-in values of --by.
_RESERVED_NAMES = (
    *("histograms", "harmony", "riffs", "cover_entries", "pattern_uses"),
    *("sound", "histogram", "gaussian", "rhythm"),
)


def check_stream_name(snapshot: Snapshot, name: str, stream_type: str) -> None:
    """Raise `UsageError` unless a stream whose `info["type"]` is `stream_type` can use `name`."""
    remedy = "choose another name" + (" with --as" if stream_type == "vectors" else "")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise UsageError(
            f"the stream name {name!r} must be a letter followed by at most 63 letters, digits, "
            f"'_', '.' or '-'; {remedy}"
        )
    if name in STREAMS.builtins or name in _RESERVED_NAMES:
        raise UsageError(f"{name!r} is the name of a built-in stream or feature set; {remedy}")
    artifact = snapshot.find_artifact(STREAM_KIND, name)
    if artifact and artifact.info["type"] != stream_type:
        raise UsageError(
            f"there is already a stream {name!r} of type {artifact.info['type']}; {remedy}"
        )


def refresh_collection_streams(context: StepContext) -> None:
    """Compute attached vectors and users' functions for the shards that lack them.

    A stream that cannot be computed, usually because this process lacks its function, stays stale
    with a warning. Its outdated values are removed, so that nothing can read them.
    """
    transaction = context.snapshot
    for artifact in transaction.list_artifacts(STREAM_KIND):
        if artifact.info["type"] not in ("vectors", "function"):
            continue
        key = None
        try:
            key = resolve_stream(transaction, artifact.name).key
            refresh_stream(context, artifact.name)
        except (InputError, UsageError) as error:
            transaction.remove_stream(artifact.name, except_key=key)
            context.add_warning(f"stream {artifact.name!r} is out of date: {error}")


def refresh_stream(context: StepContext, name: str) -> int:
    """Compute the collection's stream `name` where it is stale, and return the number of tracks.

    Its time base stays `FRAME` only while each track has as many rows as timbre frames.
    """
    transaction = context.snapshot
    stream, artifact = (
        resolve_stream(transaction, name),
        transaction.find_artifact(STREAM_KIND, name),
    )
    assert artifact is not None
    assert isinstance(stream, ComputedStream)
    stale_shards = sorted(transaction.find_stale_shards(name, stream.key))
    computed_count = context.materialize_stream(stream)
    if stale_shards and stream.time_base is TimeBase.FRAME:
        batches = transaction.get_batches()
        stale_batches = [batches[index] for index in stale_shards]
        if not all(context.executor.map(partial(_is_aligned, name), stale_batches, "Checking")):
            info = artifact.info | {"time_base": TimeBase.FIXED_RATE.name}
            transaction.put_artifact(STREAM_KIND, name, key=artifact.key, files={}, info=info)
    return computed_count


def _is_aligned(name: str, batch: Batch) -> bool:
    lengths = batch[name].lengths
    return bool(((lengths == 0) | (lengths == batch[batch.timbre_stream].lengths)).all())
