"""`mine`: ingest, then build the standard models and update any others."""

import shlex
from collections.abc import Iterator
from typing import Any

from pydantic import create_model

from msdmine.commands.jobs.job import format_step_lines
from msdmine.commands.jobs.update import list_stored_outputs, request_optional_step
from msdmine.commands.registry import COMMANDS, create_step
from msdmine.core.formatting import format_count
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import BuildOptions, CommandOptions, Locations, Range
from msdmine.runtime.planner import Result, StepRequest

_INGEST_OPTIONS = COMMANDS["ingest"].module.Options

# The options that `mine` takes from its steps, in addition to all those of `ingest`.
_FORWARDED_OPTIONS = {
    "codebook": ("frames_per_track", "features", "deltas", "words"),
    "train": ("label", "task", "method", "components", "covariance"),
    "cluster": ("clusters",),
}


class _MineOptions(BuildOptions):
    coefficients: Range | None = None
    """MFCCs per audio frame, such as 13; or the range that models use, such as 1:13."""
    attach: Locations = []
    """A label table or other annotation file to attach before training."""
    report: bool = True
    """Keep report.html in the collection."""


def _get_field_definitions(model: type[CommandOptions], names: Any) -> dict[str, Any]:
    return {name: (model.model_fields[name].annotation, model.model_fields[name]) for name in names}


Options: Any = create_model(
    "Options",
    __base__=(_MineOptions, _INGEST_OPTIONS),
    **{
        name: definition
        for step, names in _FORWARDED_OPTIONS.items()
        for name, definition in _get_field_definitions(COMMANDS[step].module.Options, names).items()
    },
)


def expand(context: QueryContext, options: Any) -> Iterator[StepRequest]:
    given = options.get_given_values()
    ingest_values = {
        name: given[name] for name in given.keys() & _INGEST_OPTIONS.model_fields.keys()
    }
    # `coefficients` is a count for ingest, or a range for the models.
    is_range = ":" in (options.coefficients or "")
    (ingest_values if is_range else given).pop("coefficients", None)
    yield StepRequest("ingest", ingest_values)
    if options.attach:
        yield StepRequest("attach", {"files": options.attach})

    standard_steps = [
        request_optional_step(context, "codebook", given),
        request_optional_step(context, "index", given | {"for_": "similar"}),
        request_optional_step(context, "index", given | {"for_": "duplicates"}),
        request_optional_step(context, "train", {k: v for k, v in given.items() if k != "words"}),
        request_optional_step(context, "cluster", given),
    ]
    yield from standard_steps
    standard_outputs = {create_step(request).output for request in standard_steps}
    for step, selector in list_stored_outputs(context):
        request = request_optional_step(context, step, selector | {"refit": options.refit})
        if create_step(request).output not in standard_outputs:
            yield request


def needs_report(context: QueryContext, options: Any) -> bool:
    return options.report


def describe_job(context: QueryContext, options: CommandOptions) -> Result:
    track_count = len(context.snapshot)
    example = context.snapshot.tracks["track_id"][track_count // 2].as_py() if track_count else None
    return {"tracks": track_count, "example": example}


def format_summary(result: Result) -> str:
    finished_steps = {outcome["step"] for outcome in result["steps"] if "skipped" not in outcome}
    suggestions = {
        "index": f"similar {result['example']}",
        "train": f"classify {shlex.quote(result.get('unknown') or result['example'] or '')}",
        "cluster": "clusters",
        "ingest": "serve",
    }
    commands = [
        f"  msdmine {arguments} -c {shlex.quote(result['collection'])}"
        for step, arguments in suggestions.items()
        if step in finished_steps
    ]
    status = f"{format_count(result['tracks'], 'track')} in snapshot {result['snapshot']}."
    return "\n".join([*format_step_lines(result), "", f"{status} Try next:", *commands])
