"""`remove`: remove tracks. Later ingests skip their files while the audio is unchanged."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from msdmine.core.formatting import format_count
from msdmine.errors import InputError
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import FilterOptions, Strings
from msdmine.runtime.planner import Plan, Result
from msdmine.runtime.step_context import StepContext
from msdmine.store.source_index import record_removed_tracks


class Options(FilterOptions):
    positional = ("tracks",)

    tracks: Strings = []
    """The ids of the tracks to remove. Their source files are not modified."""

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if bool(self.tracks) == bool(self.where):
            raise ValueError("give either track ids or --where")
        return self


@dataclass(frozen=True, kw_only=True)
class RemovePlan(Plan):
    mask: NDArray[np.bool_]


def plan(context: QueryContext, options: Options) -> RemovePlan:
    if options.where:
        mask = context.evaluate_filter(options.where)
    else:
        rows = context.snapshot.find_rows_by_id(options.tracks)
        if (rows < 0).any():
            unknown_id = options.tracks[int(np.argmin(rows))]
            raise InputError(f"no track has the id {unknown_id!r}, so nothing was removed")
        mask = context.snapshot.rows_to_mask(rows)
    count = int(mask.sum())
    work = f"Removing {format_count(count, 'track')}" if count else None
    return RemovePlan(work=work, counts={"to_remove": count}, changes_tracks=count > 0, mask=mask)


def execute(context: StepContext, options: Options, plan: RemovePlan) -> Result:
    transaction = context.snapshot
    if plan.work:
        record_removed_tracks(transaction, plan.mask)
        transaction.remove_tracks(plan.mask)
    return {"removed": plan.counts["to_remove"], "tracks": len(transaction)}


def format_summary(result: Result) -> str:
    return f"{result['removed']:,} removed, {result['tracks']:,} left"
