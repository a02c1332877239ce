"""The `--model` option: which codebook a feature set reads."""

from collections.abc import Iterable

from msdmine.runtime.artifacts.codebook import CODEBOOK
from msdmine.runtime.context import QueryContext
from msdmine.runtime.planner import StepRequest
from msdmine.search.feature_sets import FEATURE_SETS, get_feature_set


def check_codebook_option(model: str | None, aspects: Iterable[str], flag: str) -> None:
    """Raise `ValueError` if `model` is given, but none of the `aspects` reads a codebook."""
    if model and not any(get_feature_set(aspect).uses_codebook for aspect in aspects):
        names = [name for name, feature_set in FEATURE_SETS.items() if feature_set.uses_codebook]
        raise ValueError(f"--model {model} has no effect without {flag} {' or '.join(names)}")


def select_codebook(context: QueryContext, aspect: str, model: str | None) -> str | None:
    """Return the name of the codebook that `aspect` reads, or `None` if it reads none.

    If the collection has no codebook, this is the default one, which a dependency then fits.
    """
    if not get_feature_set(aspect).uses_codebook:
        return None
    if model is None and not context.snapshot.list_artifacts(CODEBOOK.kind):
        return "default"
    return CODEBOOK.resolve(context.snapshot, model).name


def request_codebook(name: str | None) -> list[StepRequest]:
    """Return the dependency on a result of `select_codebook`."""
    return [StepRequest("codebook", {"name": name})] if name else []
