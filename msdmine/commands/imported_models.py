"""Models that were fitted in another collection. They are applied here, and never refitted.

The step that builds a kind of artifact provides three functions for this:

check_model(info, algorithm)
    Raise `InputError` if the installed code cannot apply the model.
get_output_stream(context, artifact) -> ModelStream
    The stream that holds the model's output for each track.
apply_model(context, artifact) -> int
    Store that stream and the model's columns, and return the number of tracks computed.
"""

import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError

from msdmine.commands.registry import COMMANDS
from msdmine.core.hashing import compute_cache_key
from msdmine.errors import InputError, StoreError, UsageError
from msdmine.io.locations import get_filesystem, to_printable, translate_storage_errors
from msdmine.runtime.artifacts.base import ArtifactType
from msdmine.runtime.artifacts.classifier import CLASSIFIER
from msdmine.runtime.artifacts.codebook import CODEBOOK
from msdmine.runtime.context import QueryContext
from msdmine.runtime.model_archive import ModelArchive, is_model_archive, read_archive
from msdmine.runtime.model_requirements import ModelRequirements, iter_mismatches
from msdmine.runtime.options import CommandOptions, Name
from msdmine.runtime.planner import Plan, Result, Step
from msdmine.runtime.step_context import StepContext
from msdmine.runtime.streams import resolve_stream
from msdmine.store.manifest import Artifact, Provenance

_ARTIFACT_TYPES: Mapping[str, ArtifactType[Any]] = {"train": CLASSIFIER, "codebook": CODEBOOK}
_SHARED_OPTIONS = ("label", "refit", "reset", "seed")  # `mine` passes them to other steps too.
_STEP_BY_KIND = {artifact_type.kind: step for step, artifact_type in _ARTIFACT_TYPES.items()}


def is_model_file(context: QueryContext, url: str) -> bool:
    filesystem = get_filesystem(url, context.source_options)
    with translate_storage_errors("read", url), filesystem.open(url, "rb") as file:
        return is_model_archive(file)


def attach_model(context: StepContext, url: str, name: str | None, *, replace: bool) -> Result:
    """Store the model in the file `url` as `name`, and apply it to every track."""
    transaction, source = context.snapshot, to_printable(url)
    with _name_refused_file(source):
        archive = _read_file(context, url)
        metadata = archive.metadata
        name = TypeAdapter(Name).validate_python(name or metadata.name)
        provenance = (metadata.provenance or _create_format_1_provenance(metadata.info)).model_copy(
            update={"imported_from": source, "requirements": metadata.requirements.model_dump()}
        )
        artifact = Artifact(
            kind=metadata.kind,
            name=name,
            key="",
            files={},
            info=metadata.info,
            provenance=provenance,
        )
        _check_compatibility(context, artifact)
        values = archive.rebuild_files()
    files = {
        role: context.writer.save(f"{artifact.kind} {role}", values[role])
        for role in sorted(values, key=lambda role: role != "model")
    }
    key = compute_cache_key({role: file.checksum for role, file in files.items()})
    previous = transaction.find_artifact(artifact.kind, name)
    previous_source = _get_source(previous)
    if not (previous_source and previous and previous.key == key):
        if previous and previous_source != source and not replace:
            raise UsageError(
                f"there is already a {artifact.kind} {name!r}; choose another name with --as, "
                "or add --replace"
            )
        transaction.put_artifact(
            artifact.kind, name, key=key, files=files, info=artifact.info, provenance=provenance
        )
    count = _apply_model(context, _STEP_BY_KIND[artifact.kind], name)
    return {"file": source, "kind": artifact.kind, "name": name, "computed": count}


def substitute_imported_step(context: QueryContext, step: Step) -> Step:
    """Replace a step that would fit an imported model with one that only applies it."""
    step_name, name = step.output
    artifact_type = _ARTIFACT_TYPES.get(step_name)
    artifact = artifact_type and name and context.snapshot.find_artifact(artifact_type.kind, name)
    if not isinstance(artifact, Artifact) or not (source := _get_source(artifact)):
        return step
    given = step.options.get_given_values()
    fit_options = [key for key in sorted(given) if key != "name" and given[key] is not False]
    if fit_options and not (step.is_optional or step.is_dependency):
        raise UsageError(
            f"{artifact.kind} {name} was attached from {source} and cannot be fitted, so "
            f"--{fit_options[0].replace('_', '-')} does not apply; choose another --name, or run "
            f"`msdmine delete '{artifact.kind} {name}'`"
        )
    if ignored := [key for key in fit_options if key not in _SHARED_OPTIONS]:
        flags = ", ".join(f"--{key.replace('_', '-')}" for key in ignored)
        context.add_warning(f"{artifact.kind} {name} was attached, so it does not use {flags}")
    options = Options(name=artifact.name, step=step_name)
    return replace(step, definition=_ApplyDefinition(step_name), options=options)


class Options(CommandOptions):
    name: Name
    step: str = Field(exclude=True)

    @property
    def output_name(self) -> str:
        return self.name

    @property
    def output_flags(self) -> list[str]:
        return ["--name", self.name]


@dataclass(frozen=True)
class _ApplyDefinition:
    """The step `name`, executed by this module."""

    name: str
    changes_collection: bool = True

    @property
    def module(self) -> ModuleType:
        return sys.modules[__name__]


def find_skip_reason(context: QueryContext, options: Options) -> str | None:
    try:
        plan(context, options)
    except InputError as error:
        return str(error)
    return None


def plan(context: QueryContext, options: Options) -> Plan:
    snapshot, artifact_type = context.snapshot, _ARTIFACT_TYPES[options.step]
    artifact = snapshot.find_artifact(artifact_type.kind, options.name)
    assert artifact is not None
    title = f"attached {artifact.kind} {artifact.name}"
    try:
        _check_compatibility(context, artifact)
    except (InputError, UsageError) as error:
        raise InputError(f"cannot apply the {title}: {error}") from None
    typed = artifact_type.resolve(snapshot, options.name)
    stream = COMMANDS[options.step].module.get_output_stream(context, typed)
    has_changed_streams = _bind_stream_keys(context, artifact) != artifact.info
    is_stale = has_changed_streams or snapshot.find_stale_shards(stream.name, stream.key)
    return Plan(
        work=f"Applying the {title}" if is_stale else None, counts={"tracks": len(snapshot)}
    )


def execute(context: StepContext, options: Options, plan: Plan) -> Result:
    artifact = context.snapshot.find_artifact(_ARTIFACT_TYPES[options.step].kind, options.name)
    return {
        "name": options.name,
        "imported_from": _get_source(artifact),
        "fitted": False,
        "computed": _apply_model(context, options.step, options.name),
    }


def _apply_model(context: StepContext, step: str, name: str) -> int:
    transaction, artifact_type = context.snapshot, _ARTIFACT_TYPES[step]
    artifact = transaction.find_artifact(artifact_type.kind, name)
    assert artifact is not None
    transaction.put_artifact(
        artifact.kind,
        name,
        key=artifact.key,
        files=artifact.files,
        info=_bind_stream_keys(context, artifact),
        provenance=artifact.provenance,
    )
    return int(COMMANDS[step].module.apply_model(context, artifact_type.resolve(transaction, name)))


def _bind_stream_keys(context: QueryContext, artifact: Artifact) -> dict[str, Any]:
    """Return the info with this collection's stream keys, which differ for attached vectors."""
    names = artifact.info.get("streams", {})
    keys = {name: resolve_stream(context.snapshot, name).key for name in names}
    return artifact.info | ({"streams": keys} if keys else {})


def _get_source(artifact: Artifact | None) -> str | None:
    return artifact.provenance.imported_from if artifact and artifact.provenance else None


def _check_compatibility(context: QueryContext, artifact: Artifact) -> None:
    step, provenance = _STEP_BY_KIND[artifact.kind], artifact.provenance
    assert provenance is not None
    requirements = ModelRequirements.model_validate(provenance.requirements)
    if mismatches := list(iter_mismatches(context.snapshot, requirements)):
        raise InputError("; ".join(mismatches))
    info = _ARTIFACT_TYPES[step].info_type.model_validate(artifact.info)
    COMMANDS[step].module.check_model(info, provenance.algorithm)


def _create_format_1_provenance(info: Mapping[str, Any]) -> Provenance:
    return Provenance(options={}, algorithm=info.get("version") or "1", version="")


def _read_file(context: QueryContext, url: str) -> ModelArchive:
    filesystem = get_filesystem(url, context.source_options)
    with translate_storage_errors("read", url), filesystem.open(url, "rb") as file:
        return read_archive(file)


@contextmanager
def _name_refused_file(source: str) -> Iterator[None]:
    try:
        yield
    except (InputError, UsageError, StoreError) as error:
        raise InputError(f"cannot attach {source}: {error}") from None
    except (
        AttributeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        detail = "invalid metadata" if isinstance(error, ValidationError) else error
        raise InputError(
            f"cannot attach {source}: it is damaged ({detail}); export it again"
        ) from error
