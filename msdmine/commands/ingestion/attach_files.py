"""Reading and storing the files of one `attach` command."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from msdmine.commands.ingestion import attach_tables
from msdmine.commands.ingestion.attach_columns import store_labels
from msdmine.commands.ingestion.attach_labels import LabelMatcher, MatchedLabels
from msdmine.commands.ingestion.attach_options import Options
from msdmine.commands.ingestion.vector_tables import VectorCollector
from msdmine.errors import UsageError
from msdmine.io.locations import to_printable
from msdmine.runtime.step_context import StepContext
from msdmine.sources.annotations.contents import FactTable, LabelTable, PlayBlocks
from msdmine.sources.annotations.files import (
    ReadOptions,
    read_annotation_file,
    translate_read_errors,
)
from msdmine.sources.annotations.plays import Plays
from msdmine.store.attachments import Attachment, get_next_sequence

_MAX_LISTED_CONFLICTS = 100
_MIN_INDICATOR_COLUMNS = 10  # Fewer 0/1 columns are more often separate labels than one vocabulary.


def attach_files(context: StepContext, options: Options) -> dict[str, Any]:
    """Attach `options.files` under one sequence number, so that their order does not matter."""
    transaction, sequence = context.snapshot, get_next_sequence(context.snapshot.manifest)
    template = Attachment(content="table", names=(), sequence=sequence, replace=options.replace)
    read_options = ReadOptions(
        options.encoding,
        "plays" if options.as_ == "plays" else options.kind,
        # With --as alone, several numeric columns are a vector.
        2 if options.lists else None if options.as_ else _MIN_INDICATOR_COLUMNS,
    )
    matcher, plays_name = LabelMatcher(transaction, options), options.as_ or "plays"
    vectors = VectorCollector(context, options, sequence)

    reports: list[dict[str, Any]] = []
    labels: dict[int, MatchedLabels] = {}  # By index into `reports`.
    facts: dict[str, list[tuple[Attachment, pa.Table]]] = defaultdict(list)
    play_blocks: list[pa.Table] = []
    play_sources: set[str] = set()
    for url in dict.fromkeys(options.files):
        source = to_printable(url)
        with translate_read_errors(url):
            for contents in read_annotation_file(url, context.source_options, read_options):
                report = {"file": source}
                match contents:
                    case LabelTable():
                        if (remainder := vectors.extract_vectors(contents, source)) is None:
                            continue
                        labels[len(reports)] = matcher.match_labels(remainder, source)
                    case FactTable(name=name, member=member):
                        name = options.as_ if options.as_ and name == "lyrics" else name
                        report |= attach_tables.match_facts(transaction, contents, name)
                        attachment = template.copy_with(source=source, member=member, names=(name,))
                        facts[name].append((attachment, contents.table))
                    case PlayBlocks():
                        start = len(play_blocks)
                        play_blocks.extend(contents.blocks)
                        play_sources.add(source)
                        report |= attach_tables.match_plays(
                            transaction, play_blocks[start:], plays_name
                        )
                reports.append(report)

    vectors.store_vectors()
    reports += vectors.reports
    _check_options_apply(
        options,
        has_labels=bool(labels or vectors.reports),
        names={row.get("as") for row in reports},
    )
    label_reports, conflicts = store_labels(context, list(labels.values()), options, sequence)
    for index, report in zip(labels, label_reports, strict=True):
        reports[index] |= report
    for tables in facts.values():
        attach_tables.store_facts(transaction, tables)
    if play_blocks:
        source, *others = sorted(play_sources)
        attachment = template.copy_with(
            content="plays", names=(plays_name,), source=source, other_sources=tuple(others)
        )
        attach_tables.store_plays(transaction, attachment, Plays.from_blocks(play_blocks))
    names = (name for item in labels.values() for name in item.attachment.names)
    return {
        "attached": reports,
        "rows": sum(report["rows"] for report in reports),
        "matched": sum(report["matched"] for report in reports),
        "columns": list(dict.fromkeys(names)),
        "conflicts": len(conflicts),
        "conflicting": [
            {"track_id": track_id, "column": column, "values": list(map(str, values))}
            for track_id, column, values, _ in conflicts[:_MAX_LISTED_CONFLICTS]
        ],
    }


def _check_options_apply(options: Options, *, has_labels: bool, names: set[str | None]) -> None:
    """Refuse options that no file uses. `names` are those of the tables that are not labels."""
    if has_labels:
        return
    for name in ("columns", "key", "lists"):
        if getattr(options, name):
            raise UsageError(f"--{name} applies only to label tables, and these files have none")
    if options.as_ and options.as_ not in names:
        raise UsageError("--as names a column, lyrics or plays, and these files have none")
