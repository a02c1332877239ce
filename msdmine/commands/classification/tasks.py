"""The choice between classification and regression, and the method that follows from it."""

import pyarrow as pa
import pyarrow.compute as pc

from msdmine.classifiers.registry import DEFAULT_METHODS, Task, get_task
from msdmine.errors import UsageError
from msdmine.runtime.context import QueryContext

# The default of --method. It stands for the default method of either task.
_GENERIC_METHOD = DEFAULT_METHODS["classification"]
_MAX_CLASS_CODE = 63


def infer_task(context: QueryContext, label: str) -> Task:
    """Choose regression for a numeric column, unless its values are class codes.

    Codes are the values of a clustering or of a column named like `genre_id`, any two values, or
    integers from -1 to `_MAX_CLASS_CODE`.
    """
    column = context.get_column(label)
    is_numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    owner = context.snapshot.manifest.added_columns.get(label, "")
    if (
        not any(is_type(column.type) for is_type in is_numeric)
        or label.casefold().endswith("_id")
        or owner.split()[:1] == ["cluster"]
    ):
        return "classification"
    values = column.unique().cast(pa.float64(), safe=False)
    values = values.filter(pc.is_finite(values)).to_numpy()
    is_code = (values % 1 == 0) & (values >= -1) & (values <= _MAX_CLASS_CODE)
    return "classification" if len(values) <= 2 or is_code.all() else "regression"


def find_requested_task(task: Task | None, methods: list[str]) -> Task | None:
    """Return the task that `--task` or `--method` asks for. Raise `UsageError` on a conflict."""
    named = {get_task(method): method for method in methods if method != _GENERIC_METHOD}
    if len(named) > 1:
        raise UsageError(
            f"--method {named['classification']} is a classifier and {named['regression']} is a "
            "regressor; evaluate them separately"
        )
    for method_task, method in named.items():
        if task not in (None, method_task):
            raise UsageError(
                f"--method {method} does {method_task}, but --task is {task}; "
                f"use --method {DEFAULT_METHODS[task]}"
            )
    return task or next(iter(named), None)


def resolve_method(method: str, task: Task) -> str:
    """Return `method` if it does `task`, and otherwise the default method of `task`."""
    return method if get_task(method) == task else DEFAULT_METHODS[task]


def warn_if_numeric(context: QueryContext, label: str) -> None:
    """Warn if a classifier is applied to a label that would be regressed by default."""
    if infer_task(context, label) == "regression":
        context.add_warning(
            f"{label} is numeric, but each value is predicted as a class; choose with "
            "--task regression or --task classification"
        )
