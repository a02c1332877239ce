"""`index`: build or update one of the registered indexes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from msdmine.commands.registry import INDEX_BUILDERS
from msdmine.runtime.artifacts.base import BuildPlan
from msdmine.runtime.artifacts.similarity_index import Aspect, Dimensions
from msdmine.runtime.context import QueryContext
from msdmine.runtime.index_builder import IndexBuilder, IndexOptions
from msdmine.runtime.options import (
    BuildOptions,
    CommandOptions,
    CommaSeparated,
    Name,
    Parameters,
    Seed,
)
from msdmine.runtime.planner import Plan, Result, StepRequest
from msdmine.runtime.refit_policy import Action
from msdmine.runtime.step_context import StepContext
from msdmine.search.embedding import DEFAULT_DIMENSIONS

_DEFAULT_INDEX = "similar"
_SHARED_OPTIONS = ("for_", "by", "seed", "refit", "reset")  # `mine --method` is for `train`.


class Options(BuildOptions):
    for_: Literal["similar", "covers", "fingerprints", "duplicates", "plays"] | str = Field(
        default=_DEFAULT_INDEX, alias="for"
    )
    """The index to build: a built-in one, or that of an installed plug-in."""
    where: str | None = None
    """For similar and covers: fit on the tracks that pass this filter. Every track is indexed."""
    by: Annotated[list[Aspect], CommaSeparated] = []
    """For similar: the aspects or streams to index. Default: sound, and those indexed before."""
    dimensions: Dimensions = DEFAULT_DIMENSIONS
    """For similar: the maximum length of a track's vector."""
    model: Name | None = None
    """For --by histogram: the codebook, if there are several."""
    method: str | None = None
    """For plays: blend, neighbours, artists or popularity. Default: blend."""
    plays: Name | None = None
    """For plays: the attached table of plays, if there are several."""
    seed: Seed = 0
    """For similar, covers and plays: the random seed."""
    parameters: Parameters = {}
    """For a plug-in's index: its options, as KEY=VALUE."""

    @property
    def builder(self) -> IndexBuilder[Any, Any, Any]:
        return INDEX_BUILDERS.load(self.for_)

    @property
    def output_name(self) -> str:
        is_default_aspect = not self.by or "sound" in self.by
        return self.for_ if is_default_aspect else f"{self.for_}-{','.join(self.by)}"

    @property
    def output_flags(self) -> list[str]:
        flags = [] if self.for_ == _DEFAULT_INDEX else ["--for", self.for_]
        return flags if self.output_name == self.for_ else [*flags, "--by", ",".join(self.by)]

    def get_builder_options(self) -> IndexOptions:
        given = self.model_dump(by_alias=True, exclude_unset=True, exclude={"parameters"})
        return self.builder.options_type.parse(
            self.parameters | given | {"for": self.for_}, command=f"--for {self.for_}"
        )

    @model_validator(mode="after")
    def _check_builder_options(self) -> Self:
        self.get_builder_options()
        return self


@dataclass(frozen=True, kw_only=True)
class _IndexPlan(Plan):
    builds: list[BuildPlan[Any, Any]]

    def resolve_options(self, options: CommandOptions) -> list[CommandOptions]:
        return [_to_step_options(build.options) for build in self.builds]


def _to_step_options(options: IndexOptions) -> Options:
    """Invert `Options.get_builder_options`."""
    values = options.get_given_values()
    names = values.keys() - Options.model_fields.keys()
    parameters = {name: values.pop(name) for name in sorted(names)}
    return Options.parse(values | {"parameters": parameters}, command="index")


def select_options(context: QueryContext, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a job's shared options that the index named in `values` uses."""
    fields = INDEX_BUILDERS.load(values["for_"]).options_type.model_fields
    return {name: values[name] for name in _SHARED_OPTIONS if name in fields and name in values}


def find_skip_reason(context: QueryContext, options: Options) -> str | None:
    return options.builder.find_skip_reason(context, options.get_builder_options())


def list_dependencies(context: QueryContext, options: Options) -> list[StepRequest]:
    builder = options.builder
    return [
        request
        for index_options in builder.split_options(context, options.get_builder_options())
        for request in builder.list_dependencies(context, index_options)
    ]


def plan(context: QueryContext, options: Options) -> _IndexPlan:
    builder = options.builder
    all_options = builder.split_options(context, options.get_builder_options())
    builds = [builder.get_status(context, index_options) for index_options in all_options]
    work = "; ".join(build.work for build in builds if build.work)
    return _IndexPlan(work=work or None, counts=builds[0].counts, builds=builds)


def execute(context: StepContext, options: Options, plan: _IndexPlan) -> Result:
    builder = options.builder
    handlers = {
        Action.FRESH: builder.describe_fresh,
        Action.UPDATE: builder.update,
        Action.REFIT: builder.build,
    }
    first, *others = (handlers[build.action](context, build) for build in plan.builds)
    return {"for": options.for_} | first | ({"others": others} if others else {})


def format_summary(result: Result) -> str | None:
    if (builder := INDEX_BUILDERS.get(result["for"])) is None:
        return None  # A run record can outlive the plug-in that built the index.
    summaries = [builder.format_summary(entry) for entry in [result, *result.get("others", [])]]
    return "; ".join(filter(None, summaries)) or None
