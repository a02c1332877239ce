import pytest

from msdmine.commands.jobs.job_file import read_yaml
from msdmine.errors import UsageError

JOB = "version: 1\nsteps:\n  - ingest:\n      sources: Música\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_files_are_read(encoding):
    document = read_yaml(JOB.replace("\n", "\r\n").encode(encoding), "job.yaml")
    assert document == {"version": "1", "steps": [{"ingest": {"sources": "Música"}}]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("version: ", "version:\xa0", "no-break spaces"), ("  - ", "\t- ", "indent with spaces")],
)
def test_invisible_characters_are_named(old, new, message):
    with pytest.raises(UsageError, match=rf"job.yaml, line \d: .*{message}"):
        read_yaml(JOB.replace(old, new).encode(), "job.yaml")
