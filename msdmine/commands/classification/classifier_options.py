"""The options that `train` and `evaluate classify` share, and each method's part of them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from msdmine.classifiers.parameters import ClassifierParameters, MethodOptions, RegressorParameters
from msdmine.classifiers.registry import BUILT_IN_METHODS, Task, get_task, list_methods, load_method
from msdmine.errors import UsageError, suggest_name
from msdmine.runtime.options import Count, FitOptions, Parameters

_VIEW_OPTIONS = ("frames_per_track", "features", "coefficients", "deltas")

COMMON_OPTIONS = tuple(ClassifierParameters.model_fields)
"""The options that every classification method uses."""
CLASS_OPTIONS = ("balance", "min_tracks", "max_classes")
"""The options that no regression method uses."""
METHOD_OPTIONS = (
    *_VIEW_OPTIONS,
    *(name for name in MethodOptions.model_fields if name not in COMMON_OPTIONS),
)
"""The options that only some methods use."""


def _check_method(name: Any) -> Any:
    if isinstance(name, str) and name not in BUILT_IN_METHODS and name not in list_methods():
        raise ValueError(f"there is no such method{suggest_name(name, list_methods())}")
    return name


# The literal lists the built-in methods in help texts and schemas. `str` admits plug-ins.
_BuiltInMethod: Any = Literal[*BUILT_IN_METHODS]
MethodName = Annotated[_BuiltInMethod | str, BeforeValidator(_check_method)]


class _LabelOptions(FitOptions):
    label: str = "genre"
    """The column to predict. A column of lists, such as tags, gives several labels per track."""
    task: Task | None = None
    """Default: regression for a numeric label, unless it holds small integer codes."""
    min_tracks: Count = 1
    """Exclude classes with fewer tracks."""
    max_classes: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Keep only this many of the most frequent classes. Default: 256, or 50 tags."""
    group: str = "artist"
    """Hold out tracks with equal values in this column together; with track_id, only copies."""


class TrainingOptions(MethodOptions, _LabelOptions):
    parameters: Parameters = {}
    """For a plug-in's method: its parameters, as KEY=VALUE."""

    def get_method_parameters(self, method: str) -> ClassifierParameters | RegressorParameters:
        """Return the parameters of `method`. Options that it does not use are ignored."""
        model = load_method(method).parameters
        values = dict(self) | {"view": self.get_frame_view()}
        names = list_plugin_parameters(method)
        values = {name: values[name] for name in model.model_fields.keys() - set(names)}
        values |= {name: self.parameters[name] for name in names if name in self.parameters}
        try:
            return model.model_validate(values)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise UsageError(f"invalid --parameter for {method}: {'; '.join(problems)}") from None

    def list_unused_options(self, *methods: str) -> list[str]:
        """Return the names of the given options that none of `methods` uses."""
        return [
            name
            for name, value in sorted(self.get_given_values().items())
            if name in (*METHOD_OPTIONS, *CLASS_OPTIONS)
            and value is not None
            and not any(uses_option(method, name) for method in methods)
        ]

    def check_parameter_names(self, *methods: str) -> None:
        """Raise `UsageError` for a key of `parameters` that none of `methods` has."""
        names = [name for method in methods for name in list_plugin_parameters(method)]
        for name in sorted(self.parameters.keys() - set(names)):
            has_flag = name in (*METHOD_OPTIONS, *COMMON_OPTIONS)
            remedy = f"; use {format_flags([name])}" if has_flag else suggest_name(name, names)
            raise UsageError(f"--method {','.join(methods)} has no --parameter {name!r}{remedy}")


def uses_option(method: str, name: str) -> bool:
    """Whether the option `name` sets a parameter of `method`.

    The parameter must have the option's default, because default options are not stored.
    """
    fields = load_method(method).parameters.model_fields
    if name in ("view", *_VIEW_OPTIONS):
        return "view" in fields
    if name in CLASS_OPTIONS:
        return get_task(method) == "classification"
    if name in COMMON_OPTIONS:
        return True
    is_shared = name in METHOD_OPTIONS and name in fields
    return is_shared and fields[name].default == MethodOptions.model_fields[name].default


def list_plugin_parameters(method: str) -> list[str]:
    """Return the parameters of `method` that no option sets, so that `--parameter` must."""
    fields = load_method(method).parameters.model_fields
    return [name for name in fields if name in _VIEW_OPTIONS or not uses_option(method, name)]


def format_flags(names: list[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)
