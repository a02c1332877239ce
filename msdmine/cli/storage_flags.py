"""Rejects mistyped storage flags before the parser can take a secret for another argument."""

import re
from collections.abc import Sequence
from pathlib import Path

from msdmine.core.redaction import is_secret_name
from msdmine.errors import UsageError

_STORAGE_FLAGS = ("--source-option", "--collection-option")


def check_storage_flags(arguments: Sequence[str]) -> None:
    """Require one KEY=VALUE after each storage flag, and no second one."""
    for index, argument in enumerate(arguments):
        flag, has_inline_value, inline_value = argument.partition("=")
        if flag not in _STORAGE_FLAGS:
            continue
        following = [*([inline_value] if has_inline_value else []), *arguments[index + 1 :], "", ""]
        name, has_separator, value = following[0].partition("=")
        if not has_separator or (is_secret_name(name) and not value):
            raise UsageError(f"{flag} takes KEY=VALUE, with no space around the '='")
        if re.match(r"\w+(=|:(?!//))", following[1]) and not Path(following[1]).exists():
            raise UsageError(f"{flag} takes one KEY=VALUE; repeat the flag for each option")


def may_contain_secret(arguments: Sequence[str]) -> bool:
    """Return whether an error message must not quote unused `arguments`."""
    flags = {argument.partition("=")[0] for argument in arguments}
    return not flags.isdisjoint({*_STORAGE_FLAGS, "--set", "--token"})
