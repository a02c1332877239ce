"""Parsing of storage options. No message quotes an input that may contain a secret."""

import re
from collections.abc import Mapping
from typing import Any

from msdmine.core.redaction import has_secret_assignment, is_secret_name
from msdmine.errors import UsageError
from msdmine.io.locations import check_url_has_no_credentials

_BOOLEANS = {"true": True, "false": False}
# Options in which `secret=VALUE` is valid. `where` may compare a column of that name.
_UNCHECKED_OPTIONS = ("source_options", "collection_options", "set", "set_", "where")
_MISPLACED_SECRET = "{} contains a secret, which belongs in source_options or collection_options"


def parse_key_values(pairs: Any) -> Any:
    """Convert a list of `KEY=VALUE` strings to a dict. Any other value is returned unchanged."""
    if not isinstance(pairs, list | tuple):
        return pairs
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, str) or "=" not in pair:
            raise UsageError(f"write each setting as KEY=VALUE; setting {number} has no '='")
    return dict(pair.split("=", 1) for pair in pairs)


def parse_storage_options(value: Any) -> dict[str, Any]:
    """Validate a mapping or a list of `KEY=VALUE` strings, and convert "true" and "false"."""
    options = parse_key_values(value)
    if not isinstance(options, Mapping):
        raise UsageError("storage options must be a mapping, or a list of KEY=VALUE strings")
    _check_entries(options, key_pattern=r"[a-z][a-z0-9_]*")
    return {
        name: _BOOLEANS.get(item.lower(), item) if isinstance(item, str) else item
        for name, item in options.items()
    }


def check_key_has_secret(options: Mapping[str, Any]) -> None:
    """Reject `key` without `secret`: the secret was probably parsed as another argument."""
    if options.get("key") and not options.get("secret"):
        raise UsageError(
            "the storage option `key` needs `secret`; give each one its own flag or line"
        )


def check_no_misplaced_secrets(values: Mapping[str, Any]) -> None:
    """Reject a secret in any option of a command, whose value may be printed and stored."""
    for name, value in values.items():
        items = value if isinstance(value, list | tuple) else [value]
        for item in items if name not in _UNCHECKED_OPTIONS else ():
            if isinstance(item, Mapping):
                if any(is_secret_name(str(key)) for key in item):
                    raise UsageError(_MISPLACED_SECRET.format(name))
            elif isinstance(item, str):
                check_url_has_no_credentials(item)
                if has_secret_assignment(item):
                    raise UsageError(_MISPLACED_SECRET.format(name))


def _check_entries(options: Mapping[Any, Any], *, key_pattern: str) -> None:
    for number, (name, value) in enumerate(options.items(), 1):
        if not re.fullmatch(key_pattern, str(name)):
            raise UsageError(
                f"storage option {number} has an invalid name; write `name: value`, with a space "
                "after the colon, in a job file, and name=value in a flag"
            )
        if isinstance(value, Mapping):  # Keywords of botocore, or HTTP headers.
            _check_entries(value, key_pattern=r"[\w-]+")
        elif isinstance(value, str) and not is_secret_name(name):
            if re.search(r"[\s,]\w+[=:]", value):
                raise UsageError(
                    f"the value of storage option {number} contains another option; give each "
                    "one its own flag or line"
                )
            if name == "endpoint_url":
                check_url_has_no_credentials(value)
