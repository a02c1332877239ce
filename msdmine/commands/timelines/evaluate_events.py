"""`evaluate events`: compare a detector's events with those in Audacity label files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import Field

from msdmine.commands.timelines.detect import DetectorOptions, detect_events, resolve_detector
from msdmine.core.formatting import format_count
from msdmine.errors import InputError
from msdmine.evaluation.events import (
    DetectionCounts,
    Events,
    count_event_matches,
    count_segment_matches,
)
from msdmine.io.locations import read_bytes, to_printable
from msdmine.runtime.artifacts.classifier import ClassifierArtifact
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import Location, Locations
from msdmine.runtime.planner import Plan, Result
from msdmine.runtime.step_context import StepContext
from msdmine.sources.annotations.audacity import read_audacity_labels
from msdmine.sources.listing import Listing


class Options(DetectorOptions):
    positional = ("recordings",)

    recordings: Locations = Field(min_length=1)
    """Audio files, or directories of them. NAME.wav needs the Audacity label file NAME.txt."""
    timelines: Location | None = None
    """The directory of the label files. Default: the directory of each recording."""
    collar: Annotated[float, Field(gt=0)] = 0.2
    """An event is correct if its label matches and its onset is within this many seconds."""
    segment: Annotated[float, Field(ge=0.01)] = 1.0
    """The length in seconds of the segments in which labels are compared."""


@dataclass(frozen=True, kw_only=True)
class EventEvaluationPlan(Plan):
    detector: ClassifierArtifact
    paths: list[str]


def plan(context: QueryContext, options: Options) -> EventEvaluationPlan:
    detector, listing = resolve_detector(context, options), Listing(context.source_options)
    for source in options.recordings:
        listing.add_source(source)
    paths = sorted(listing.files)
    return EventEvaluationPlan(
        work=f"Detecting events in {format_count(len(paths), 'recording')}",
        counts={"recordings": len(paths)},
        detector=detector,
        paths=paths,
    )


def execute(context: StepContext, options: Options, plan: EventEvaluationPlan) -> Result:
    detector = plan.detector
    labels = {str(value).casefold(): str(value) for value in detector.info.classes}
    references = [_read_reference(context, path, options.timelines, labels) for path in plan.paths]
    reference_labels = {event["label"] for events in references for event in events}
    if unknown_labels := sorted(reference_labels - {*labels.values()}):
        context.add_warning(
            f"detector {detector.name!r} has no class {', '.join(map(repr, unknown_labels))}, "
            "so those events count as missed"
        )
    detected = defaultdict(list)
    for row in detect_events(context, detector, plan.paths).to_pylist():
        detected[row["query"]].append(row)
    if context.failures:
        raise InputError(context.failures[0])
    detections = (detected[to_printable(path)] for path in plan.paths)
    pairs = list(zip(references, detections, strict=True))
    return {
        "model": detector.name,
        "method": detector.info.method,
        "recordings": len(pairs),
        **_compute_metrics(options, pairs),
        "per_class": [
            {"label": label} | _compute_metrics(options, _filter_pairs(pairs, label))
            for label in [*labels.values(), *unknown_labels]
        ],
    }


def _read_reference(
    context: QueryContext, path: str, directory: str | None, labels: Mapping[str, str]
) -> Events:
    """Read a recording's label file. `labels` maps case-folded labels to the detector's."""
    parent, _, name = path.rpartition("/")
    url = f"{directory or parent}/{PurePosixPath(name).stem}.txt"
    rows = read_audacity_labels(read_bytes(url, context.source_options), to_printable(url))
    return [row | {"label": labels.get(row["label"].casefold(), row["label"])} for row in rows]


def _filter_pairs(
    pairs: Sequence[tuple[Events, Events]], label: str
) -> list[tuple[Events, Events]]:
    def filter_events(events: Events) -> Events:
        return [event for event in events if event["label"] == label]

    return [(filter_events(reference), filter_events(detected)) for reference, detected in pairs]


def _compute_metrics(options: Options, pairs: Sequence[tuple[Events, Events]]) -> dict[str, Any]:
    events = segments = DetectionCounts()
    for reference, detected in pairs:
        events += count_event_matches(reference, detected, collar_s=options.collar)
        segments += count_segment_matches(reference, detected, segment_s=options.segment)
    return {
        "events": events.n_reference,
        "detected": events.n_detected,
        "event_f_measure": events.f_measure,
        "event_precision": events.precision,
        "event_recall": events.recall,
        "segment_f_measure": segments.f_measure,
        "segment_error_rate": segments.error_rate,
    }
