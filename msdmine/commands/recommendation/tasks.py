"""Distribution of the recommender's fitting and ranking over the executor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msdmine.core.ragged import Array
from msdmine.runtime.context import QueryContext
from msdmine.search.recommend.interactions import Interactions
from msdmine.store.files import FileReference

if TYPE_CHECKING:
    from msdmine.runtime.step_context import StepContext
    from msdmine.search.recommend.fitting import Task

_USERS_PER_TASK = 2000
# Up to these sizes, the work finishes in less time than a cluster takes to start.
_MAX_LOCAL_PLAYS = 2_000_000
_MAX_LOCAL_USERS = 10_000


def map_users[S](
    context: QueryContext, function: Callable[[Array], S], users: Array, title: str
) -> list[S]:
    """Return `function(group)` for consecutive groups of `users`."""
    groups = [users[i : i + _USERS_PER_TASK] for i in range(0, len(users), _USERS_PER_TASK)]
    weights = list(map(len, groups)) if len(users) > _MAX_LOCAL_USERS else None
    return context.executor.map(function, groups, title, weights=weights, unit="users")


def run_fitting_tasks(
    context: StepContext, tasks: Sequence[Task], interactions: Interactions
) -> list[Any]:
    """Return `task(interactions)` for each task. Workers load `interactions` from the store."""
    file = context.snapshot.get_reference(context.writer.save("weighted plays", interactions))
    n_plays = len(interactions.items)
    weights = [n_plays // len(tasks)] * len(tasks) if n_plays > _MAX_LOCAL_PLAYS else None
    function = partial(_run_task, file)
    return context.executor.map(function, tasks, "Comparing items", weights=weights, unit="plays")


def _run_task(interactions_file: FileReference, task: Task) -> Any:
    return task(interactions_file.load())
