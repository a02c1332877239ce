"""The package's layering rules, checked on imports and on module names in strings."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "msdmine"
LAYERS = [
    "__main__", "collection", "estimators", "cli", "web", "commands", "visualization", "runtime",
    "engine", "store", "sources", "io", "evaluation", "search", "filters", "classifiers",
    "features", "models", "core",
]  # fmt: skip


def get_module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {get_module_name(path): path for path in PACKAGE.rglob("*.py")}


def iter_imports(path):
    """Yield every dotted name that `path` imports, anywhere, or spells out in a string."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"^msdmine\.[a-z_.]+", node.value)


def find_module(name):
    while name and name not in MODULES:
        name = name.rpartition(".")[0]
    return name


@pytest.fixture(scope="module")
def import_graph():
    """Map each module to the modules that it imports. The root package only re-exports."""
    return {
        name: {find_module(imported) for imported in iter_imports(path)} - {"", "msdmine", name}
        for name, path in MODULES.items()
        if name != "msdmine"
    }


def test_imports_point_down_the_layers(import_graph):
    def get_depth(name):
        return LAYERS.index(name.replace("msdmine.errors", "msdmine.core").split(".")[1])

    upward = [
        f"{name} -> {imported}"
        for name, imports in import_graph.items()
        for imported in imports
        if get_depth(imported) < get_depth(name)
    ]
    assert upward == []


def test_no_import_cycle(import_graph):
    assert len(list(TopologicalSorter(import_graph).static_order())) == len(import_graph)


def test_no_command_package_imports_a_sibling(import_graph):
    def get_command_package(name):
        parts = name.split(".")
        return parts[2] if parts[1] == "commands" and len(parts) > 3 else None

    sibling_imports = [
        f"{name} -> {imported}"
        for name, imports in import_graph.items()
        for imported in imports
        if get_command_package(name)
        and get_command_package(imported) not in (None, get_command_package(name))
    ]
    assert sibling_imports == []


def test_only_the_engine_imports_dask():
    importers = {
        name.split(".")[1]
        for name, path in MODULES.items()
        if any(imported.split(".")[0] in ("dask", "distributed") for imported in iter_imports(path))
    }
    assert importers == {"engine"}


def test_tests_do_not_import_benchmarks():
    importers = [
        str(path.relative_to(ROOT))
        for path in (ROOT / "tests").rglob("*.py")
        if any(imported.startswith("benchmarks") for imported in iter_imports(path))
    ]
    assert importers == []
