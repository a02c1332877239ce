"""Registry of the dataclasses that a collection stores, and of their stored names."""

import dataclasses
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

_classes_by_name: dict[str, type] = {}
_names_by_class: dict[type, str] = {}
_renamed_fields: dict[type, Mapping[str, str]] = {}


def storable[T: type](
    name: str, *, stored_names: Mapping[str, str] | None = None
) -> Callable[[T], T]:
    """Register a dataclass for storage as arrays plus JSON.

    A field can be a numeric array, `None`, a boolean, a number, a string, another storable
    dataclass, or a tuple or string-keyed dict of those. Lists load as tuples, and arrays load as
    read-only memory maps.

    Parameters
    ----------
    name
        The name of the class in stored files. It must never change.
    stored_names
        Maps a field's Python name to its name in stored files and cache keys, where the two
        differ. Stored names must never change.
    """

    def register(cls: T) -> T:
        renamed = dict(stored_names or {})
        fields = [field.name for field in dataclasses.fields(cls)]
        if unknown := renamed.keys() - set(fields):
            raise TypeError(f"stored_names: {cls.__name__} has no field {min(unknown)!r}")
        if len({renamed.get(field, field) for field in fields}) < len(fields):
            raise TypeError(f"stored_names: two fields of {cls.__name__} have one stored name")
        _classes_by_name[name], _names_by_class[cls], _renamed_fields[cls] = cls, name, renamed
        return cls

    return register


def get_storable_name(cls: type) -> str:
    """Return the name that `cls` was registered under."""
    return _names_by_class[cls]


def get_stored_names(cls: type) -> dict[str, str]:
    """Map the Python name of each field of a dataclass to its stored name."""
    renamed = _renamed_fields.get(cls, {})
    return {field.name: renamed.get(field.name, field.name) for field in dataclasses.fields(cls)}


def to_stored_fields(instance: Any) -> dict[str, Any]:
    """Return the field values of any dataclass instance, keyed by stored name."""
    names = get_stored_names(type(instance))
    return {stored_name: getattr(instance, name) for name, stored_name in names.items()}


def from_stored_fields(cls: type, fields: Mapping[str, Any]) -> Any:
    """Build an instance of `cls` from field values keyed by stored name."""
    names = {stored_name: name for name, stored_name in get_stored_names(cls).items()}
    return cls(**{names.get(name, name): value for name, value in fields.items()})


def get_registered_classes() -> Mapping[str, type]:
    """Return a live view of the storable classes of the modules imported so far, by name."""
    return MappingProxyType(_classes_by_name)
