"""Conditions under which `mine` and `update` skip a step."""

from msdmine.errors import UsageError
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions


def skip_if_silent(context: QueryContext, options: CommandOptions) -> str | None:
    """A `find_skip_reason` for steps that need at least one track with non-silent frames."""
    from msdmine.models.frames import FrameView

    if any(FrameView()(batch).lengths.any() for batch in context.snapshot.get_batches()):
        return None
    return "no track has any sound"


def skip_if_filter_fails(context: QueryContext, where: str | None) -> str | None:
    """Return a skip reason if the stored filter `where` selects no track or lacks its columns."""
    try:
        if where is None or context.evaluate_filter(where).any():
            return None
    except UsageError as error:
        return f"--where {where!r}: {error}"
    return f"no track passes --where {where!r}"
