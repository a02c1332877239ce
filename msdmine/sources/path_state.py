"""Whether a source file that is not listed was deleted, or is only unreachable."""

import os
import stat
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any

from msdmine.errors import StoreError
from msdmine.io.locations import (
    get_filesystem,
    is_local,
    map_concurrently,
    translate_storage_errors,
)


class PathState(Enum):
    PRESENT = auto()
    DELETED = auto()
    UNMOUNTED = auto()
    """Absent below a dangling link or an empty directory, as on an unmounted disk."""
    UNREADABLE = auto()
    """Unknown, because of a permission or I/O error."""

    @property
    def is_absent(self) -> bool:
        return self in (PathState.DELETED, PathState.UNMOUNTED)


class PathProber:
    """Determines the state of paths, and caches it.

    Attributes
    ----------
    mount_points
        The dangling link or empty directory above each `UNMOUNTED` path.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.mount_points: dict[str, str] = {}
        self._options = options
        self._states: dict[str, PathState] = {}
        self._is_vacant: dict[str, bool] = {}

    def get_states(self, paths: Iterable[str]) -> dict[str, PathState]:
        """Return the state of each file in `paths`."""
        paths = list(paths)
        new_paths = set(paths) - self._states.keys()
        urls = [path for path in new_paths if not is_local(path)]
        self._states |= zip(urls, map_concurrently(self._probe_remote, urls), strict=True)
        self._states |= {path: self._probe_local(path) for path in new_paths if is_local(path)}
        return {path: self._states[path] for path in paths}

    def add_unlisted(self, paths: Iterable[str]) -> None:
        """Record that a successful listing lacks `paths`, which is conclusive for a URL."""
        self._states |= {path: PathState.DELETED for path in paths if not is_local(path)}

    def add_deleted(self, paths: Iterable[str]) -> None:
        """Treat `paths` as deleted, whether or not they exist."""
        self._states |= dict.fromkeys(paths, PathState.DELETED)

    def is_vacant(self, directory: str) -> bool:
        """Return whether `directory` is absent or has only hidden files and empty directories."""
        if directory not in self._is_vacant:
            self._is_vacant[directory] = (
                not _has_visible_files(directory or "/")
                if is_local(directory)
                else self._probe_remote(directory) is PathState.DELETED
            )
        return self._is_vacant[directory]

    def _probe_remote(self, url: str) -> PathState:
        try:
            with translate_storage_errors("read", url):
                try:
                    get_filesystem(url, self._options).info(url)
                except FileNotFoundError:
                    return PathState.DELETED
        except StoreError:  # The options may be those of another bucket.
            return PathState.UNREADABLE
        return PathState.PRESENT

    def _probe_local(self, path: str) -> PathState:
        """Judge an absent `path` by its nearest ancestor that exists."""
        ancestor = path
        while True:
            try:
                is_directory = stat.S_ISDIR(os.stat(ancestor).st_mode)  # noqa: PTH116
                break
            except FileNotFoundError, NotADirectoryError, ValueError:
                if os.path.islink(ancestor):  # noqa: PTH114
                    self.mount_points[path] = ancestor
                    return PathState.UNMOUNTED
                ancestor = os.path.dirname(ancestor)  # noqa: PTH120
            except OSError:
                return PathState.UNREADABLE
        if ancestor == path:
            return PathState.DELETED if is_directory else PathState.PRESENT
        if is_directory and self.is_vacant(ancestor):
            self.mount_points[path] = ancestor
            return PathState.UNMOUNTED
        return PathState.DELETED


def _has_visible_files(directory: str) -> bool:
    """A symbolic link counts as a file, so the walk cannot loop."""
    walk = Path(directory).walk()
    return any(not name.startswith(".") for _, _, file_names in walk for name in file_names)
