"""Generated files, schemas and documentation links."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from docs import generate_figures, generate_reference
from msdmine.collection import Collection
from msdmine.commands.registry import COMMANDS
from schemas import generate, generate_stub

ROOT = Path(__file__).parents[1]


def load_schema(name):
    return json.loads((ROOT / f"schemas/{name}.schema.json").read_text())


@pytest.mark.parametrize(
    "generator", [generate, generate_stub, generate_reference, generate_figures]
)
def test_generated_files_are_current(generator):
    files = generator.generate_files()
    stale_paths = [path for path, text in files.items() if path.read_text() != text]
    assert files
    assert stale_paths == [], "run `make generated`"


def test_every_command_is_a_method():
    assert [name for name in COMMANDS if not hasattr(Collection, name.split()[0])] == []


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.name)
def test_job_schema_accepts_examples_and_rejects_unknown_key(job):
    document = yaml.safe_load(job.read_text())
    jsonschema.validate(document, load_schema("job"))
    document["steps"][0]["ingest"]["limt"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, load_schema("job"))


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("manifest", "snapshots/*1.json"), ("shards", "data/*/shards-*.json"), ("run", "runs/*.json")],
)
def test_stored_records_match_their_schemas(msd_collection, name, pattern):
    (path,) = Path(msd_collection.url).glob(pattern)
    jsonschema.validate(json.loads(path.read_text()), load_schema(name))


def test_documentation_links_resolve():
    def list_anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}

    broken_links = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)]+)", page.read_text()):
            file_name, _, anchor = target.partition("#")
            path = page.parent / file_name if file_name else page
            if not path.exists() or (anchor and anchor not in list_anchors(path)):
                broken_links.append(f"{page.name}: {target}")
    assert broken_links == []
