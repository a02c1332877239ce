"""Collects the names that stored collections and users' programs depend on.

`python -m tests.frozen_names` adds the current names to frozen_names.json; run it before a release.
It never removes a name.
"""

import inspect
import io
import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from starlette.testclient import TestClient

import msdmine
from msdmine import cli
from msdmine.commands.registry import COMMANDS
from msdmine.core.serialization import get_registered_classes, get_stored_names
from msdmine.features import analysis
from msdmine.store.codecs import import_model_modules
from msdmine.web.app import create_app
from tests.formats.make_sample import build_collections
from tests.web.browser import open_session

FROZEN_NAMES_PATH = Path(__file__).with_suffix(".json")

_SCHEMA_DIRECTORY = Path(__file__).parents[1] / "schemas"
_LISTING_COMMANDS = ("info", "models", "snapshots", "runs", "verify", "repair", "gc")

# Category -> owner (a class, a command, an artifact) -> names.
type Names = dict[str, dict[str, set[str]]]


def collect_declared_names() -> Names:
    """Collect the names that need no collection."""
    list(import_model_modules())
    schemas = {
        path.name: json.loads(path.read_text()) for path in _SCHEMA_DIRECTORY.glob("*.schema.json")
    }
    return {
        "storable classes": {
            name: set(get_stored_names(cls).values())
            for name, cls in get_registered_classes().items()
        },
        "record fields and job keys": {
            name: set(_iter_properties(schema, schema)) for name, schema in schemas.items()
        },
        "flags and option values": {name: _parse_help(name) for name in COMMANDS},
        "python": _collect_python_names(),
    }


def collect_written_names(directory: Path) -> Names:
    """Build the sample collections in the empty `directory` and collect the names in them."""
    names: Names = defaultdict(lambda: defaultdict(set))
    with chdir(directory):
        answers = build_collections()
        for name, queries in answers.items():
            music = msdmine.open(name, quiet=True)
            _add_stored_names(names, Path(name))
            results = [(command, rows) for command, _, rows in queries]
            results += [
                (command, music.execute(command, {}).value) for command in _LISTING_COMMANDS
            ]
            for path in Path(name).glob("runs/*.json"):
                steps = json.loads(path.read_text())["steps"]
                results += [(step["step"], step["result"]) for step in steps]
            for command, result in results:
                names["result keys"][command].update(_iter_result_keys(result))
        songs = msdmine.open("msd", quiet=True)
        for subject in ("classify", "similar", "cluster"):
            result = songs.evaluate(subject, **({"folds": 2} if subject == "classify" else {}))
            names["result keys"][f"evaluate {subject}"].update(_iter_result_keys(result))
        names["routes"] = _collect_routes(songs, directory / "served")
    return names


def _iter_properties(node: Any, root: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted path of each property in a JSON Schema, and each value of an enum."""
    if not isinstance(node, dict):
        return
    yield from (f"{prefix.rstrip('.')}={value}" for value in node.get("enum", []))
    for name, child in node.get("properties", {}).items():
        yield prefix + name
        yield from _iter_properties(child, root, f"{prefix}{name}.")
    children = [*node.get("anyOf", []), node.get("items"), node.get("additionalProperties")]
    if "$ref" in node:
        children.append(root["$defs"][node["$ref"].rpartition("/")[2]])
    for child in children:
        yield from _iter_properties(child, root, prefix)


def _parse_help(command: str) -> set[str]:
    """Return the flags in a command's help, and `FLAG=VALUE` for each listed choice."""
    with mock.patch.dict(os.environ, COLUMNS="1000"), redirect_stdout(io.StringIO()) as output:
        cli.run_cli([*command.split(), "--help"])
    names = set()
    for flags, metavar in re.findall(r"(?m)^│[ *]+((?:--?[\w-]+ )+)(\S*)", output.getvalue()):
        names.update(flags.split())
        if "|" in metavar:
            names.update(f"{flags.split()[0]}={value}" for value in metavar.split("|"))
    return names


def _collect_python_names() -> dict[str, set[str]]:
    callables = {"open": msdmine.open, "run": msdmine.run}
    callables |= {f"analysis.{name}": getattr(analysis, name) for name in ("analyze", "mfcc")}
    callables["GaussianMixture"] = msdmine.GaussianMixture
    for cls in (msdmine.Collection, msdmine.GaussianMixture):
        for name in dir(cls):
            is_public = not name.startswith("_") and name != "context"
            if is_public and any(name in vars(base) for base in _list_msdmine_bases(cls)):
                callables[f"{cls.__name__}.{name}"] = getattr(cls, name)
    names = {name: _get_parameter_names(value) for name, value in callables.items()}
    return names | {"msdmine": set(msdmine.__all__)}


def _list_msdmine_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.startswith("msdmine")]


def _get_parameter_names(value: Any) -> set[str]:
    """Return the parameters that a caller can pass by keyword."""
    parameters = inspect.signature(value).parameters.values() if callable(value) else ()
    named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return set(named) - {"self"}


def _add_stored_names(names: Names, root: Path) -> None:
    """Read the latest snapshot as another tool would, without msdmine."""
    manifest = json.loads(max(root.glob("snapshots/*.json")).read_text())
    paths = {role: root / file["path"] for role, file in manifest["files"].items()}
    names["manifest"]["files"].update(paths)
    names["manifest"]["recipe"].update(manifest["recipe"])
    for artifact in manifest["artifacts"]:
        owner = f"{artifact['kind']} {artifact['name']}"
        names["artifact roles"][owner].update(artifact["files"])
        names["artifact info"][owner].update(artifact["info"])
    for shard in json.loads(paths["shards"].read_text())["shards"]:
        names["streams"][root.name].update(shard["streams"])
    names["columns"][f"{root.name} catalog"].update(pa.ipc.open_file(paths["catalog"]).schema.names)
    for role in ("tracks", "sources"):
        names["columns"][f"{root.name} {role}"].update(pq.read_schema(paths[role]).names)
    if manifest["kind"] == "msd":
        for row in pq.read_table(paths["tracks"], columns=["track_id", "_content"]).to_pylist():
            names["msd content digests"][row["track_id"]].add(f"{row['_content']:016x}")


def _iter_result_keys(result: Any, prefix: str = "") -> Iterator[str]:
    """Yield the keys of a result, and of the rows in its lists."""
    if isinstance(result, pa.Table):
        yield from (prefix + name for name in result.column_names)
    elif isinstance(result, list):
        for row in result:
            yield from _iter_result_keys(row, prefix)
    elif isinstance(result, dict):
        for key, value in result.items():
            yield prefix + key
            if not isinstance(value, dict):  # The keys of a nested dict are often data.
                yield from _iter_result_keys(value, f"{prefix}{key}.")


def _collect_routes(music: msdmine.Collection, directory: Path) -> dict[str, set[str]]:
    client = TestClient(create_app(open_session(music), directory, None, 2**20), "http://localhost")
    routes = {
        f"{method} {path}": {parameter["name"] for parameter in operation.get("parameters", [])}
        for path, operations in client.get("/api/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
    }
    return routes | {
        f"get {path}": set() for path in ("/", "/report") if client.get(path).is_success
    }


def main() -> None:
    frozen = json.loads(FROZEN_NAMES_PATH.read_text())
    with tempfile.TemporaryDirectory() as directory:
        current = collect_declared_names() | collect_written_names(Path(directory))
    for category, owners in current.items():
        frozen_owners = frozen.setdefault(category, {})
        for owner, names in owners.items():
            frozen_owners[owner] = sorted({*names, *frozen_owners.get(owner, [])})
    FROZEN_NAMES_PATH.write_text(json.dumps(frozen, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
