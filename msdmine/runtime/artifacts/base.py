"""Typed access to stored artifacts, and the plan to bring one up to date."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict

from msdmine import __version__
from msdmine.core.hashing import compute_cache_key
from msdmine.core.versions import get_versions
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import BuildOptions, CommandOptions
from msdmine.runtime.planner import Plan
from msdmine.runtime.refit_policy import Action, RefitPolicy, TrackChange
from msdmine.store.manifest import Artifact, File, Provenance
from msdmine.store.snapshot import Snapshot

if TYPE_CHECKING:
    from msdmine.store.transaction import Transaction


class ArtifactInfo(BaseModel):
    """Base class of an artifact's metadata. Its field names, or aliases, are stored names."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, validate_by_name=True, use_attribute_docstrings=True
    )


@dataclass(frozen=True)
class TypedArtifact[I: ArtifactInfo]:
    """A stored artifact. `key` is a digest of the contents of its files."""

    name: str
    key: str
    files: Mapping[str, File]
    info: I


@dataclass(frozen=True)
class ArtifactType[I: ArtifactInfo]:
    """One kind of artifact, and the type of its metadata.

    Attributes
    ----------
    build_command
        The command that creates one, for error messages.
    """

    kind: str
    info_type: type[I]
    build_command: str

    def find(self, snapshot: Snapshot, name: str) -> TypedArtifact[I] | None:
        artifact = snapshot.find_artifact(self.kind, name)
        return self._to_typed(artifact) if artifact else None

    def list_all(self, snapshot: Snapshot) -> list[TypedArtifact[I]]:
        return [self._to_typed(artifact) for artifact in snapshot.list_artifacts(self.kind)]

    def resolve(
        self, snapshot: Snapshot, name: str | None, *, flag: str = "--model"
    ) -> TypedArtifact[I]:
        """Return the artifact `name`, or the only one. `flag` is the option that names it."""
        return self._to_typed(
            snapshot.resolve_artifact(self.kind, name, build_command=self.build_command, flag=flag)
        )

    def merge_options[O: BuildOptions](self, context: QueryContext, name: str, options: O) -> O:
        """Complete `options` with those that artifact `name` was built with."""
        stored = None if options.reset else self._get_provenance(context, name, options, {})
        return options.merge_stored_values(stored.options) if stored else options

    def plan_build[O: BuildOptions](
        self,
        context: QueryContext,
        name: str,
        options: O,
        *,
        policy: RefitPolicy,
        algorithm: str,
        inputs: Mapping[str, str],
        fit_inputs: Mapping[str, str] | None = None,
        measure_change: Callable[[TypedArtifact[I]], TrackChange] | None = None,
        counts: Mapping[str, int] | None = None,
    ) -> BuildPlan[O, I]:
        """Decide whether artifact `name` is fresh, or needs an update or a refit.

        Parameters
        ----------
        options
            The result of `merge_options`.
        algorithm
            The version of the fitting code and of the streams that it reads.
        inputs, fit_inputs
            Digests by name. A change in `inputs` needs an update, and one in `fit_inputs` a refit.
        measure_change
            Compares the tracks with those that the stored model was fitted on.
        """
        current = Provenance(
            options=options.get_stored_values(),
            algorithm=algorithm,
            inputs=dict(inputs),
            fit_inputs=dict(fit_inputs or {}),
            version=__version__,
            resolved_options={
                key: value
                for key, value in options.get_recorded_values().items()
                if key not in options.transient_fields
            },
            versions=get_versions(),
        )
        previous = self.find(context.snapshot, name)
        stored = self._get_provenance(context, name, options, inputs)
        measure = partial(measure_change, previous) if measure_change and previous else None
        action, reason = policy.decide_action(stored, current, options, measure)
        plan = BuildPlan(
            kind=self.kind,
            name=name,
            options=options,
            provenance=current,
            previous=previous,
            has_changed_inputs=stored is None or stored.inputs != current.inputs,
            counts=counts or {},
        )
        return plan.with_action(action, reason)

    def _get_provenance(
        self, context: QueryContext, name: str, options: BuildOptions, inputs: Mapping[str, str]
    ) -> Provenance | None:
        artifact = context.snapshot.find_artifact(self.kind, name)
        if artifact is None or artifact.provenance:
            return artifact.provenance if artifact else None
        from msdmine.runtime.artifacts.format_1 import recover_provenance

        return recover_provenance(context, artifact, options.get_stored_values(), inputs)

    def _to_typed(self, artifact: Artifact) -> TypedArtifact[I]:
        info = self.info_type.model_validate(artifact.info)
        return TypedArtifact(artifact.name, artifact.key, artifact.files, info)


@dataclass(frozen=True, kw_only=True)
class BuildPlan[O: BuildOptions, I: ArtifactInfo](Plan):
    """The plan for one artifact.

    Attributes
    ----------
    options
        The given options merged with the stored ones.
    previous
        The stored artifact. It is `None` only if `action` is `REFIT`.
    has_changed_inputs
        Whether `inputs` differ from the stored ones, as opposed to only the options.
    """

    kind: str
    name: str
    options: O
    provenance: Provenance
    previous: TypedArtifact[I] | None
    has_changed_inputs: bool = True
    action: Action = Action.FRESH
    reason: str | None = None

    @property
    def refit_reason(self) -> str | None:
        return self.reason if self.action is Action.REFIT else None

    @property
    def fit_key(self) -> str:
        """A digest that is equal for models fitted with the same algorithm and options."""
        return compute_cache_key(self.provenance.algorithm, self.options.get_fit_values())

    def resolve_options(self, options: CommandOptions) -> list[CommandOptions]:
        return [self.options]

    def get_previous(self) -> TypedArtifact[I]:
        """Return the stored artifact of a plan whose action is not `REFIT`."""
        assert self.previous is not None
        return self.previous

    def with_action(self, action: Action, reason: str | None) -> Self:
        """Return the plan with another action, for example after measuring drift."""
        verb = "Building" if action is Action.REFIT else "Updating"
        work = None if action is Action.FRESH else f"{verb} {self.kind} {self.name} ({reason})"
        return replace(self, action=action, reason=reason, work=work)

    def require_update(self, reason: str) -> Self:
        """Return a plan that at least updates, for example because a shard lacks a stream."""
        return self.with_action(Action.UPDATE, reason) if self.action is Action.FRESH else self

    def save_artifact(
        self, transaction: Transaction, *, files: Mapping[str, Any], info: I
    ) -> TypedArtifact[I]:
        """Store the artifact and its provenance. Each of `files` is a `File` or a new value."""
        saved_files = {
            role: value
            if isinstance(value, File)
            else transaction.writer.save(f"{self.kind} {role}", value)
            for role, value in files.items()
        }
        artifact = transaction.put_artifact(
            self.kind,
            self.name,
            key=compute_cache_key(saved_files),
            files=saved_files,
            info=info.model_dump(mode="json", by_alias=True, exclude_unset=True),
            provenance=self.provenance,
        )
        return TypedArtifact(artifact.name, artifact.key, artifact.files, info)
