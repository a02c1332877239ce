"""Writing a recorded run as a job file."""

from typing import Any

import yaml

from msdmine.commands.jobs.job_document import VERSION
from msdmine.core.formatting import to_single_line
from msdmine.errors import InputError
from msdmine.io.locations import from_printable
from msdmine.runtime.options import map_strings
from msdmine.store.runs import RunRecord


def format_job(record: RunRecord, collection: str) -> str:
    """Return a YAML job that repeats the steps of `record`, or raise `InputError`."""
    if record.state != "done":
        raise InputError(f"run {record.run} has the state {record.state!r}; choose a finished run")
    steps = [
        _to_entry(step.step, options) for step in record.steps for options in step.replay_options
    ]
    if not steps:
        raise InputError(
            f"run {record.run} ({record.command}) has no step with recorded options; "
            "add_stream, and runs of earlier releases, cannot be written as a job"
        )
    document = {"version": VERSION, "collection": collection, "steps": steps}
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    comments = (f"Run {record.run}: msdmine {record.command}", f"Versions: {versions}")
    body = yaml.safe_dump(
        map_strings(_escape_variables, document), sort_keys=False, allow_unicode=True
    )
    return "".join(f"# {to_single_line(comment)}\n" for comment in comments) + body


def _to_entry(step: str, options: dict[str, Any]) -> dict[str, Any]:
    if step == "attach" and any(url.startswith("memory://") for url in options.get("files", ())):
        raise InputError("the run attached a DataFrame, which a job cannot read; attach a file")
    name, _, subject = step.partition(" ")
    return {name: ({"what": subject} if subject else {}) | map_strings(from_printable, options)}


def _escape_variables(text: str) -> str:
    return text.replace("$", "$$")
