"""Parsing of job files: YAML with environment variables substituted."""

import os
import re
from typing import Any

import yaml

from msdmine.core.redaction import redact_key
from msdmine.errors import UsageError

MAX_BYTES = 256 * 2**10
MAX_DEPTH = 20
MAX_VALUES = 50_000  # Counted after aliases are expanded.

_VARIABLE = re.compile(r"\$\$|\$\{(\w+)(?::-([^}]*))?\}")
_NULLS = ("", "~", "null", "Null", "NULL")


def read_yaml(text: bytes | str, name: str) -> Any:
    """Parse `text` into dicts, lists, strings and `None`. Errors refer to the file as `name`.

    Scalars remain strings until an option gives them a type: YAML would read the range 1:13 as 73,
    and the label `no` as false.
    """
    if len(text) > MAX_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_BYTES >> 10} KiB for a job file")
    try:
        _check_depth(text, name)
        return _ValueBuilder(name).build_value(yaml.compose(text, yaml.BaseLoader), 0)
    except yaml.MarkedYAMLError as error:  # `str(error)` quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        # An unquoted secret that starts with "*" is reported as an undefined alias.
        problem = re.sub(
            r"(?<=alias) '.*", "; quote a value that starts with *", str(error.problem)
        )
        raise UsageError(f"{name}, line {line}: {problem}{_get_hint(error)}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{name} is not UTF-8 text (at byte {error.position})") from None


def _get_hint(error: yaml.MarkedYAMLError) -> str:
    """Return the remedy for an invisible cause of `error`, as a message suffix."""
    if "\\t" in str(error.problem):
        return "; indent with spaces"
    if error.problem_mark and "\N{NO-BREAK SPACE}" in (error.problem_mark.buffer or ""):
        return "; the file contains no-break spaces (U+00A0), replace them with spaces"
    return ""


def _check_depth(text: bytes | str, name: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise UsageError(f"{name} nests deeper than the limit of {MAX_DEPTH} levels")


class _ValueBuilder:
    """Converts YAML nodes to Python values, within `MAX_VALUES` and `MAX_DEPTH`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._value_count = 0

    def build_value(self, node: yaml.Node | None, depth: int) -> Any:
        if node is None:
            return None
        self._value_count += 1
        if self._value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise self._make_error(node, f"aliases expand past the limit of {MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self.build_value(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, depth + 1)
        assert isinstance(node, yaml.ScalarNode)
        if node.style is None and node.value in _NULLS:
            return None
        return _VARIABLE.sub(lambda match: self._expand_variable(node, match), node.value)

    def _build_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise self._make_error(key, 'a key must be a string; inside { } quote "${NAME}"')
            if (redacted_key := redact_key(key.value)) != key.value:
                raise self._make_error(key, f"{redacted_key!r} is not a key; write `key: value`")
            if key.value in mapping:
                raise self._make_error(key, f"{key.value!r} is given twice")
            mapping[key.value] = self.build_value(value, depth)
        inherited = mapping.pop("<<", {})
        if not isinstance(inherited, dict):
            raise self._make_error(node, "<< takes one mapping")
        return inherited | mapping

    def _expand_variable(self, node: yaml.Node, match: re.Match[str]) -> str:
        name, default = match.groups()
        value = "$" if name is None else os.environ.get(name) or default
        if value is None:
            raise self._make_error(node, f"the environment variable {name} is not set")
        return value

    def _make_error(self, node: yaml.Node, problem: str) -> UsageError:
        return UsageError(f"{self._name}, line {node.start_mark.line + 1}: {problem}")
