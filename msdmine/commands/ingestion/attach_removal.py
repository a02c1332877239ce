"""Removal of attachments, for `attach --replace` and `attach --undo`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msdmine.errors import InputError, UsageError, suggest_name
from msdmine.io.locations import to_printable
from msdmine.runtime.step_context import StepContext
from msdmine.store.attached_columns import refresh_columns
from msdmine.store.attached_tables import refresh_plays, refresh_table
from msdmine.store.attached_vectors import refresh_vectors
from msdmine.store.attachments import Attachment, list_attachments, load_rows, save_rows
from msdmine.store.column_ownership import list_attached_columns
from msdmine.store.manifest import Manifest
from msdmine.store.transaction import Transaction

_VIEW_REFRESHERS = {"table": refresh_table, "plays": refresh_plays, "vectors": refresh_vectors}


def undo_attachments(
    context: StepContext, urls: Sequence[str], columns: Sequence[str]
) -> list[dict[str, Any]]:
    """Remove the attachments of `select_attachments`, or only their `columns` if given."""
    transaction = context.snapshot
    attachments = select_attachments(transaction.manifest, urls, columns)
    if columns:
        detach_columns(transaction, columns, attachments)
    else:
        for attachment in attachments:
            transaction.remove_attachment(attachment)
    removed_names = [
        [name for name in attachment.names if not columns or name in columns]
        for attachment in attachments
    ]
    pairs = list(zip(attachments, removed_names, strict=True))
    targets = dict.fromkeys((item.content, name) for item, names in pairs for name in names)
    refresh_columns(transaction, [name for content, name in targets if content == "labels"])
    for content, name in targets:
        if content != "labels":
            _VIEW_REFRESHERS[content](transaction, name)
    if not columns and (replacement := next((item for item in attachments if item.replace), None)):
        context.add_warning(
            f"{replacement.source} was attached with --replace; what it replaced comes back only "
            "by attaching that again, or with `msdmine restore`"
        )
    return [
        {"file": item.source, "as": ", ".join(names), "rows": item.rows} for item, names in pairs
    ]


def detach_columns(
    transaction: Transaction, names: Sequence[str], attachments: Sequence[Attachment] | None = None
) -> None:
    """Remove the columns `names` from `attachments`, by default all label attachments."""
    for attachment in attachments or list_attachments(transaction.manifest, "labels"):
        remaining = tuple(name for name in attachment.names if name not in names)
        if not remaining:
            transaction.remove_attachment(attachment)
        elif remaining != attachment.names:
            table = load_rows(transaction, attachment)
            table = table.drop_columns([name for name in attachment.names if name in names])
            reduced = save_rows(transaction.writer, attachment.copy_with(names=remaining), table)
            transaction.put_attachment(reduced)


@contextmanager
def revert_if_unchanged(transaction: Transaction) -> Iterator[None]:
    """Revert the artifacts if the block replaced one command's attachments with equal ones.

    A repeated `attach --replace` therefore writes nothing.
    """

    def count_contents(attachments: Sequence[Attachment]) -> Counter[Any]:
        return Counter(
            (item.sources, item.member, item.names, item.fills_only, item.to_artifact().key)
            for item in attachments
        )

    artifacts, before = transaction.manifest.artifacts, list_attachments(transaction.manifest)
    yield
    after = list_attachments(transaction.manifest)
    removed_sequences = {item.sequence for item in before if item not in after}
    if len(removed_sequences) == 1 and count_contents(before) == count_contents(after):
        transaction.update(artifacts=artifacts)


def select_attachments(
    manifest: Manifest, urls: Sequence[str], columns: Sequence[str]
) -> list[Attachment]:
    """Return the attachments of `urls` with any of `columns`; by default the latest command's."""
    attachments = list_attachments(manifest)
    attached_sources = list(dict.fromkeys(s for item in attachments for s in item.sources))
    sources = [to_printable(url) for url in urls]
    for source in sources:
        if source not in attached_sources:
            raise InputError(f"{source} is not attached{suggest_name(source, attached_sources)}")
    selected = [item for item in attachments if not sources or set(item.sources) & set(sources)]
    if columns:
        selected = [item for item in selected if item.content in ("labels", "vectors")]
        attached_names = list(dict.fromkeys(name for item in selected for name in item.names))
        if not sources:  # Includes the columns of format 1, which have no attachment yet.
            attached_names = list(
                dict.fromkeys([*list_attached_columns(manifest), *attached_names])
            )
        for name in columns:
            if name not in attached_names:
                suggestion = suggest_name(name, attached_names)
                raise InputError(f"--columns: {name!r} is not an attached column{suggestion}")
        return [item for item in selected if set(item.names) & set(columns)]
    if sources:
        if others := {s for item in selected for s in item.sources} - set(sources):
            raise UsageError(
                f"these plays were summed with those of {', '.join(sorted(others))}; "
                "name all the files to undo them"
            )
        return selected
    if not attachments or attachments[-1].sequence == 0:
        raise InputError(
            "no attached table is recorded, so there is nothing to undo; remove a column that an "
            "earlier release attached with --undo --columns NAME"
        )
    return [item for item in attachments if item.sequence == attachments[-1].sequence]
