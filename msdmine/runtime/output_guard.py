"""Refusal of an output that would replace an input or a file of a collection."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from msdmine.errors import UsageError
from msdmine.io.locations import is_local, to_absolute, to_printable
from msdmine.io.object_store import ObjectStore
from msdmine.runtime.options import CommandOptions
from msdmine.store.files import DamagedFileError
from msdmine.store.layout import RESERVED_DIRECTORIES, is_collection_file
from msdmine.store.snapshot import Snapshot, read_latest_snapshot

_OUTPUT_OPTIONS = ("output", "predictions")
_ATTACH_OPTIONS = ("files", "attach")


def check_outputs(
    store: ObjectStore | None, *options: CommandOptions, output: str | None = None
) -> None:
    """Raise `UsageError` if an output would replace a source, an input or a stored file.

    Parameters
    ----------
    store
        The collection, which need not exist yet.
    options
        The options of a command, or of all the steps of a job. Every string in an option that is
        not an output counts as a possible input, because a query may be a path.
    output
        An output in addition to those in `options`.
    """
    values = [pair for step_options in options for pair in _iter_strings(step_options)]
    values += [("output", output)] if output else []
    for name, url in values:
        if name in _OUTPUT_OPTIONS and (role := _find_role(_Output(url), store, values)):
            raise UsageError(f"{name} {to_printable(url)} is {role}; choose another file")


class _Output:
    """An output location, compared with others by file identity or by normalized URL."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.resolved = normalize_location(url)
        self.stat = _find_stat(url)

    def is_same_file(self, url: str) -> bool:
        if self.stat is None:
            return not is_local(url) and normalize_location(url) == self.resolved
        stat = _find_stat(url)
        return stat is not None and os.path.samestat(stat, self.stat)

    def is_inside(self, directory: str) -> bool:
        prefixes = (f"{directory}/", f"{normalize_location(directory)}/")
        return self.url.startswith(prefixes) or self.resolved.startswith(prefixes)

    def is_attached_from(self, url: str) -> bool:
        """Return whether `attach url` reads this file. It reads a directory's JSON files."""
        is_json = self.resolved.lower().endswith(".json")
        return self.is_same_file(url) or (is_json and self.is_inside(url))


def _find_role(
    output: _Output, store: ObjectStore | None, values: list[tuple[str, str]]
) -> str | None:
    """Return what `output` is, as a phrase, if it must not be written."""
    if is_collection_file(output.resolved) or (store and _is_stored_file(output, store)):
        return "reserved for the files of a collection"
    if is_local(output.url) and output.stat is None:
        return None
    inputs = (to_absolute(text) for name, text in values if name not in _OUTPUT_OPTIONS)
    tables = (text for name, text in values if name in _ATTACH_OPTIONS)
    if any(map(output.is_same_file, inputs)) or any(map(output.is_attached_from, tables)):
        return "an input of this command"
    if store is None:
        return None

    from msdmine.store.attachments import list_attached_sources

    snapshot = read_latest_snapshot(store)
    if any(map(output.is_attached_from, list_attached_sources(snapshot.manifest))):
        return "an attached file"
    if any(map(output.is_same_file, _list_candidate_sources(output, snapshot))):
        return "a source file of the collection"
    return None


def _is_stored_file(output: _Output, store: ObjectStore) -> bool:
    if any(output.is_inside(store.get_url(name)) for name in RESERVED_DIRECTORIES):
        return True
    if output.stat is None or output.stat.st_nlink == 1 or not store.is_local:
        return False
    paths = (path for name in RESERVED_DIRECTORIES for path in store.list_sizes(name))
    return any(output.is_same_file(store.get_url(path)) for path in paths)


def _list_candidate_sources(output: _Output, snapshot: Snapshot) -> Iterable[str]:
    """Return the sources that share the extension or the size of `output`.

    A `stat` of every source would take minutes for a large collection on a network file system.
    """
    import numpy as np
    import pyarrow.compute as pc

    from msdmine.core.arrow import from_numpy, to_numpy
    from msdmine.store.source_index import read_source_index

    try:
        index = read_source_index(snapshot)
    except DamagedFileError:  # `verify -o` must still work.
        return map(os.fsdecode, snapshot.tracks["_path"].unique().to_pylist())
    mask = np.zeros(len(index), bool)
    for suffix in {PurePosixPath(url).suffix for url in (output.url, output.resolved)}:
        mask |= to_numpy(pc.ends_with(index["path"], os.fsencode(suffix)))
    if output.stat is not None:
        mask |= to_numpy(index["size"]) == output.stat.st_size
    return map(os.fsdecode, index["path"].filter(from_numpy(mask)).unique().to_pylist())


def _iter_strings(options: CommandOptions) -> Iterator[tuple[str, str]]:
    for name, value in options:
        items: Any = value if isinstance(value, list | tuple) else [value]
        yield from ((name, item) for item in items if isinstance(item, str) and item)


def normalize_location(url: str) -> str:
    """Follow the symbolic links in a path, or normalize the scheme of a URL."""
    if is_local(url):
        return os.path.realpath(url)
    scheme, _, rest = url.partition("://")
    return f"{'s3' if scheme == 's3a' else scheme}://{rest.lstrip('/')}"


def _find_stat(url: str) -> os.stat_result | None:
    try:
        return Path(url).stat() if is_local(url) else None
    except OSError, ValueError:  # A query need not be a valid path.
        return None
