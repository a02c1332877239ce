"""The interface behind `index --for NAME`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import Field

from msdmine.runtime.artifacts.base import ArtifactInfo, BuildPlan
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import BuildOptions
from msdmine.runtime.planner import Result, StepRequest

if TYPE_CHECKING:
    from msdmine.runtime.step_context import StepContext


class IndexOptions(BuildOptions):
    """Base class of an index's options. `index` refuses any option that is not a field."""

    for_: str = Field(alias="for")


class IndexBuilder[O: IndexOptions, I: ArtifactInfo, R](ABC):
    """Build, update and open one kind of index. Register an instance under `msdmine.indexes`.

    The type parameters are its options, its artifact's metadata and its reader. The artifact has
    kind "index" and the builder's registered name.
    """

    options_type: type[O]

    def split_options(self, context: QueryContext, options: O) -> list[O]:
        """Return the options of each artifact to build, if one command builds several."""
        return [options]

    def list_dependencies(self, context: QueryContext, options: O) -> Iterable[StepRequest]:
        return ()

    def find_skip_reason(self, context: QueryContext, options: O) -> str | None:
        """Return why `mine` and `update` should skip this index, if they should."""
        return None

    @abstractmethod
    def get_status(self, context: QueryContext, options: O) -> BuildPlan[O, I]:
        """Decide whether the index is fresh, with `merge_options` and `plan_build`."""

    @abstractmethod
    def build(self, context: StepContext, plan: BuildPlan[O, I]) -> Result:
        """Fit and store the index."""

    def update(self, context: StepContext, plan: BuildPlan[O, I]) -> Result:
        """Bring `plan.previous` up to date with the tracks. The default builds it again."""
        return self.build(context, plan)

    def describe_fresh(self, context: QueryContext, plan: BuildPlan[O, I]) -> Result:
        """Return the command's result for an index that needs no work."""
        return plan.get_previous().info.model_dump(by_alias=True)

    @abstractmethod
    def open(self, context: QueryContext) -> R:
        """Return a reader of the stored index, mapped to the current track table."""

    def format_summary(self, result: Result) -> str | None:
        """Return the line that a terminal shows for a result, or `None` to show its fields."""
        return None
