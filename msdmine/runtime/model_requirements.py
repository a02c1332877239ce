"""The features that a stored model reads, and whether another collection provides the same."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msdmine.classifiers.registry import list_methods, load_method
from msdmine.core.streams import ComputedStream
from msdmine.errors import InputError, UsageError
from msdmine.runtime.streams import resolve_stream
from msdmine.store.manifest import STREAM_KIND, Artifact, Record
from msdmine.store.snapshot import Snapshot

_KIND_LABELS = {"msd": "MSD songs", "audio": "audio"}


class ModelRequirements(Record):
    """What a collection must provide for a model's outputs to be valid.

    Attributes
    ----------
    analysis
        The audio feature configuration. It is empty for MSD songs.
    streams
        The identity of each computed stream, by name.
    """

    kind: Literal["msd", "audio"]
    reader_version: int
    analysis: dict[str, Any]
    streams: dict[str, str]


def describe_requirements(snapshot: Snapshot, artifact: Artifact) -> ModelRequirements:
    """Return the requirements of a classifier or codebook of `snapshot`."""
    provenance, manifest = artifact.provenance, snapshot.manifest
    if provenance and provenance.requirements:
        return ModelRequirements.model_validate(provenance.requirements)
    if manifest.kind is None:
        raise InputError("the collection has no tracks, so the model's features are unknown")
    streams = [resolve_stream(snapshot, name) for name in list_input_streams(snapshot, artifact)]
    for stream in streams:
        if _get_recorded_keys(artifact).get(stream.name, stream.key) != stream.key:
            raise InputError(
                f"the stream {stream.name!r} has changed since {artifact.kind} {artifact.name} "
                "was fitted; run `msdmine update`"
            )
    return ModelRequirements(
        kind=manifest.kind,
        reader_version=manifest.reader_version,
        analysis=vars(snapshot.audio_config) if manifest.kind == "audio" else {},
        streams={
            stream.name: _identify_stream(snapshot, stream.name)
            for stream in streams
            if isinstance(stream, ComputedStream)
        },
    )


def list_input_streams(snapshot: Snapshot, artifact: Artifact) -> list[str]:
    """Return the computed streams that `artifact` reads. Its plug-in need not be installed."""
    provenance = artifact.provenance
    if provenance and provenance.requirements:
        return list(ModelRequirements.model_validate(provenance.requirements).streams)
    if artifact.kind == STREAM_KIND:
        return list(artifact.info.get("inputs", ()))
    names = list(_get_recorded_keys(artifact))
    if artifact.kind == "classifier" and artifact.info["method"] in list_methods():
        names += load_method(artifact.info["method"]).streams
    return list(dict.fromkeys(names))


def iter_mismatches(snapshot: Snapshot, required: ModelRequirements) -> Iterator[str]:
    """Yield a description of each requirement that `snapshot` does not meet."""
    manifest = snapshot.manifest
    if manifest.kind is None:
        yield "this collection has no tracks; run `msdmine ingest` first"
        return
    if manifest.kind != required.kind:
        yield (
            f"it was fitted on {_KIND_LABELS[required.kind]}, and this collection holds "
            f"{_KIND_LABELS[manifest.kind]}"
        )
        return
    if manifest.reader_version != required.reader_version:
        yield (
            f"it needs version {required.reader_version} of the analysis, and this collection "
            f"has version {manifest.reader_version}"
        )
    for name, expected in required.analysis.items():
        if (actual := getattr(snapshot.audio_config, name, None)) != expected:
            flag = f"--{name.replace('_', '-')}"
            yield f"it needs {flag} {expected}, and this collection has {actual}"
    for name, expected in required.streams.items():
        try:
            actual = _identify_stream(snapshot, name)
        except InputError, UsageError:
            yield f"it needs the stream {name!r} ({expected}), which this collection lacks"
            continue
        if actual != expected:
            yield f"it needs the stream {name!r} as {expected}, and this collection has {actual}"


def _identify_stream(snapshot: Snapshot, name: str) -> str:
    """Return the key. That of attached vectors digests their values, so only the width is used."""
    stream, artifact = resolve_stream(snapshot, name), snapshot.find_artifact(STREAM_KIND, name)
    if artifact and artifact.info["type"] == "vectors":
        return f"vectors of length {len(stream.column_names)}"
    return stream.key


def _get_recorded_keys(artifact: Artifact) -> dict[str, str]:
    """Return the key of each stream in the provenance, by name."""
    provenance = artifact.provenance
    inputs = provenance.inputs | provenance.fit_inputs if provenance else {}
    matches = ((re.fullmatch(r"stream (.+)", name), key) for name, key in inputs.items())
    return {match[1]: key for match, key in matches if match}
