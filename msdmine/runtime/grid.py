"""`--grid`: the Cartesian product of option values, for comparisons."""

from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Annotated, Any

from pydantic import BeforeValidator

from msdmine.errors import UsageError, suggest_name
from msdmine.runtime.options import CommandOptions, OneOrMany


def _format_grid(value: Any) -> Any:
    """Convert a mapping such as `{"components": [16, 64]}` to the command-line syntax."""

    def join_values(values: Any, separator: str) -> str:
        if not isinstance(values, list | tuple):
            return str(values)
        return separator.join(join_values(item, "+") for item in values)

    if isinstance(value, Mapping):
        return [f"{name}={join_values(values, ',')}" for name, values in value.items()]
    return value


Grid = Annotated[list[str], OneOrMany, BeforeValidator(_format_grid)]


def expand_grid[T: CommandOptions](
    base: T, grid: list[str], *, allowed_options: Collection[str], command: str
) -> Iterator[tuple[dict[str, str], T]]:
    """Yield each combination of the grid's values, as strings and applied to `base`.

    Each entry of `grid` is "option=value,value", and "+" joins the items of one list value. An
    allowed name that is not a field of `base` is a key of its `parameters` field.
    """
    axes: dict[str, list[str]] = {}
    for entry in grid:
        name, _, values = entry.partition("=")
        name = name.strip().replace("-", "_")
        if not values.strip():
            raise UsageError(f"--grid {entry!r} has no values; write it like components=16,64")
        if name not in allowed_options:
            raise UsageError(f"--grid cannot vary {name!r}{suggest_name(name, allowed_options)}")
        axes.setdefault(name, []).extend(value.strip() for value in values.split(","))
    for combination in product(*axes.values()):
        point, options = dict(zip(axes, combination, strict=True)), base.get_given_values()
        for name, text in point.items():
            value = None if text.lower() == "none" else text.replace("+", ",")
            if name in type(base).model_fields:
                options[name] = value
            else:
                options["parameters"] = options.get("parameters", {}) | {name: value}
        yield point, base.parse(options, command=command)
