"""Builds the argument parser from the commands' options. Only the requested command is imported."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from msdmine import __version__
from msdmine.cli.storage_flags import check_storage_flags, may_contain_secret
from msdmine.commands.registry import COMMANDS, Command, CommandKind
from msdmine.errors import UsageError

_COMMAND_GROUPS = {
    kind: Group(kind.value, sort_key=index) for index, kind in enumerate(CommandKind)
}
_COMMAND_OPTIONS_GROUP = Group("Options", sort_key=1)
_COMMON_OPTIONS_GROUP = Group("Common options", sort_key=2)
_SHORT_FLAGS = {"k": "-k", "output": "-o"}
# A mapping takes one KEY=VALUE per flag, so its flag is singular.
_SINGULAR_NAMES = {
    "source_options": "source_option",
    "collection_options": "collection_option",
    "parameters": "parameter",
}


class ParsedArguments(NamedTuple):
    command: Command
    options: dict[str, Any]
    common_options: dict[str, Any]


def parse_arguments(arguments: Sequence[str]) -> ParsedArguments | None:
    """Split a command line into unvalidated options. Returns `None` after --help or --version."""
    check_storage_flags(arguments)
    app = App(
        name="msdmine",
        help="Mine very large music collections. Try `msdmine demo`.",
        version=__version__,
        help_format="plaintext",
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    parent_apps = {"": app}
    for index, command in enumerate(COMMANDS.values()):
        words = command.name.split()
        parent = " ".join(words[:-1])
        help_position: dict[str, Any] = {"group": _COMMAND_GROUPS[command.kind], "sort_key": index}
        if parent not in parent_apps:
            summary = "Evaluate classifiers, neighbours, clusters and more."
            parent_apps[parent] = app.command(App(name=parent, help=summary, **help_position))
        is_requested = list(arguments[: len(words)]) == words
        handler = _build_handler(command) if is_requested else lambda: None
        parent_apps[parent].command(handler, name=words[-1], help=command.summary, **help_position)
    try:
        return app(list(arguments))
    except CycloptsError as error:
        if isinstance(error, UnusedCliTokensError) and may_contain_secret(arguments):
            raise UsageError("too many arguments; each flag takes one value. See --help.") from None
        raise UsageError(f"{error} See --help.") from None


def get_flags(model: Any, name: str) -> list[str]:
    """Return the long flag of the field `name`, followed by its short flag if it has one."""
    long_name = _SINGULAR_NAMES.get(name, name).rstrip("_").replace("_", "-")
    short_flag = model.short_flags.get(name) or _SHORT_FLAGS.get(name)
    return [f"--{long_name}", *([short_flag] if short_flag else [])]


def format_default(field: Any) -> str:
    """Return a pydantic field's default as help shows it, or "" if there is none to show."""
    default = None if field.is_required() else field.default
    if default is None or default is False or default == {}:
        return ""
    return ",".join(map(str, default)) if isinstance(default, list) else str(default)


def get_choices(annotation: Any) -> list[str]:
    """Return the values of every `Literal` nested in `annotation`."""
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [choice for argument in get_args(annotation) for choice in get_choices(argument)]


def _build_handler(command: Command) -> Callable[..., ParsedArguments]:
    """Return a function whose signature declares the command's arguments to Cyclopts."""
    from msdmine.cli.common import get_common_fields

    model = command.module.Options
    names = dict.fromkeys([*model.positional, *model.model_fields])
    parameters = list(_iter_parameters(model, names, _COMMAND_OPTIONS_GROUP))
    for common_model, common_names in get_common_fields(command).items():
        parameters += _iter_parameters(common_model, common_names, _COMMON_OPTIONS_GROUP)

    def collect_arguments(*arguments: Any, **flags: Any) -> ParsedArguments:
        options = {name: flags.pop(name) for name in model.model_fields if name in flags}
        return ParsedArguments(command, model.bind_arguments(arguments, options), flags)

    collect_arguments.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    collect_arguments.__annotations__ = {p.name: p.annotation for p in parameters}
    return collect_arguments


def _iter_parameters(model: Any, names: Iterable[str], group: Group) -> Iterator[inspect.Parameter]:
    """Declare every value as a string, so that `model` validates it as it does a Python call."""
    for name in names:
        is_positional = name in model.positional
        yield _build_positional(model, name) if is_positional else _build_flag(model, name, group)


def _build_positional(model: Any, name: str) -> inspect.Parameter:
    field = model.model_fields[name]
    parameter = Parameter(
        name=name.upper(),
        show_default=False,
        help=field.description,
        choices=get_choices(field.annotation) or None,
    )
    if model.is_list_field(name):
        return inspect.Parameter(
            name, inspect.Parameter.VAR_POSITIONAL, annotation=Annotated[str, parameter]
        )
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_ONLY,
        annotation=Annotated[str | None, parameter],
        default=inspect.Parameter.empty if field.is_required() else None,
    )


def _build_flag(model: Any, name: str, group: Group) -> inspect.Parameter:
    field = model.model_fields[name]
    is_boolean = bool in (field.annotation, *get_args(field.annotation))
    is_mapping = get_origin(field.annotation) is dict
    metavar = "KEY=VALUE" if is_mapping else name.rstrip("_").rpartition("_")[2].upper()
    parameter = Parameter(
        name=get_flags(model, name),
        group=group,
        negative=None if is_boolean and field.default is not False else (),
        show_default=format_default(field) or False,
        allow_leading_hyphen=name == "where",
        metavar="|".join(get_choices(field.annotation)) or metavar,
        help=field.description,
    )
    is_repeatable = is_mapping or model.is_list_field(name)
    value_type: Any = bool if is_boolean else list[str] if is_repeatable else str
    annotation = Annotated[value_type | None, parameter]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=None
    )
