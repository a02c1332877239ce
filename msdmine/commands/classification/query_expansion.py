"""Expansion of the directories and globs among query arguments into files."""

import glob
import os
from collections.abc import Sequence

from msdmine.errors import InputError, StoreError
from msdmine.io.locations import is_local, to_absolute, to_printable
from msdmine.runtime.context import QueryContext
from msdmine.runtime.queries import is_file_argument
from msdmine.sources.formats import is_source_file


def expand_directories(context: QueryContext, arguments: Sequence[str]) -> list[str]:
    """Replace each directory or glob with its song and audio files, in sorted order."""
    if not context.allows_files:
        return list(arguments)
    rows = context.snapshot.find_rows_by_id(arguments)
    return [
        expanded
        for argument, row in zip(arguments, rows.tolist(), strict=True)
        for expanded in ([argument] if row >= 0 else _expand_argument(context, argument))
    ]


def _expand_argument(context: QueryContext, argument: str) -> list[str]:
    if is_local(argument):
        # Unlike `Path.is_dir`, this accepts search text that is too long for a file name.
        is_directory = bool(argument) and os.path.isdir(to_absolute(argument))  # noqa: PTH112
        is_glob = glob.has_magic(argument) and not is_file_argument(context, argument)
    else:
        is_directory, is_glob = not is_source_file(argument), glob.has_magic(argument)
    if not (is_directory or is_glob):
        return [argument]
    from msdmine.sources.listing import Listing

    listing = Listing(context.source_options)
    try:
        listing.add_source(to_absolute(argument))
    except (InputError, StoreError) as error:
        if not (is_directory or ("*" in argument and is_source_file(argument))):
            return [argument]  # Search text can contain "?" or "[".
        context.fail_query(to_printable(argument), error)
    for directory, reason in listing.unreadable_directories.items():
        context.fail_query(to_printable(directory), reason)
    return sorted(listing.files)
