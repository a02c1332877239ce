"""Lazy name-to-object registries that installed packages extend through entry points."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pkgutil import resolve_name

from msdmine.errors import UsageError, suggest_name


class Registry[T](Mapping[str, T]):
    """Map names to objects that are imported on first use.

    Parameters
    ----------
    group
        The entry point group of plug-ins, such as "msdmine.streams".
    noun
        What an entry is called in error messages.
    builtins
        A "module:attribute" reference for each built-in name. A plug-in cannot replace these.
    """

    def __init__(self, group: str, noun: str, builtins: Mapping[str, str]) -> None:
        self.group = group
        self.noun = noun
        self.builtins = builtins

    def __getitem__(self, name: str) -> T:
        return resolve_name(self.builtins.get(name) or self._plugins[name])

    def __contains__(self, name: object) -> bool:
        return name in self.builtins or name in self._plugins

    def __iter__(self) -> Iterator[str]:
        return iter({**self.builtins, **self._plugins})

    def __len__(self) -> int:
        return len({*self.builtins, *self._plugins})

    def load(self, name: str) -> T:
        """Return the entry `name`, or raise `UsageError` with the nearest valid name."""
        if name not in self:
            raise UsageError(f"there is no {self.noun} {name!r}{suggest_name(name, self)}")
        return self[name]

    @cached_property
    def _plugins(self) -> dict[str, str]:
        # Scanning the installed distributions is slow, so built-in names never trigger it.
        from importlib.metadata import entry_points

        return {entry.name: entry.value for entry in entry_points(group=self.group)}
