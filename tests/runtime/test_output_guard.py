"""No output option replaces an input, a source or a file of a collection."""

import shlex
from pathlib import Path

import pytest

import msdmine
from msdmine.commands.registry import COMMANDS
from msdmine.io.object_store import ObjectStore
from msdmine.runtime.output_guard import check_outputs
from tests.support.corruption import find_stored_file, flip_bit
from tests.support.inputs import STYLE, write_audio


@pytest.fixture
def music(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["songs/a.wav", "songs/b.wav", "query.wav"]):
        write_audio(tmp_path / name, STYLE, seed=seed, seconds=1)
    Path("labels.csv").write_text("file,mood\na.wav,calm\n")
    Path("new.csv").write_text("file,year\na.wav,1990\n")
    Path("queries.txt").write_text("query.wav\n")
    Path("job.yaml").write_text("version: 1\nsteps:\n- attach: {files: new.csv}\n")
    music = msdmine.open("music", create=True, quiet=True)
    music.ingest("songs")
    music.attach("labels.csv")
    Path("linked").symlink_to("songs")
    Path("symlink.wav").symlink_to("songs/b.wav")
    Path("symlink.png").symlink_to("songs/b.wav")
    Path("hardlink.html").hardlink_to("songs/b.wav")
    Path("hardlink.parquet").hardlink_to(find_stored_file(music, "tracks"))
    Path("store-link").symlink_to("music/snapshots")
    return music


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_outputs_are_refused_before_any_work(music, terminal, tmp_path):
    source, stored = "a source file", "files of a collection"
    cases = [
        ("listen query.wav -o songs/b.wav", source),
        ("listen query.wav -o linked/b.wav", source),
        ("listen query.wav -o symlink.wav", source),
        ("show query.wav -o symlink.png", source),
        ("report -o hardlink.html", source),
        ("listen query.wav -o ./query.wav", "an input"),
        ("segment --queries queries.txt -o queries.txt", "an input"),
        ("attach new.csv -o new.csv", "an input"),
        ("run job.yaml -o new.csv", "an input"),
        ("run job.yaml -o labels.csv", "an attached file"),
        ("tracks --snapshot 1 -o labels.csv", "an attached file"),
        ("patterns -o labels.csv", "an attached file"),
        ("evaluate classify --predictions labels.csv", "an attached file"),
        ("export tracks -o hardlink.parquet", stored),
        (f"export tracks -o {find_stored_file(music, 'tracks')}", stored),
        ("info -o music/snapshots/00000001.json", stored),
        ("info -o store-link/next.json", stored),
    ]
    before = read_files(tmp_path)
    for arguments, reason in cases:
        result = terminal(*shlex.split(arguments), "-c", "music")
        assert (result.status, reason in result.err) == (2, True), (arguments, result.err)
    for arguments in (
        "listen query.wav -o query.wav",
        "melody query.wav -o store-link/00000001.json",
    ):
        assert terminal(*shlex.split(arguments)).status == 2  # Without a collection.
    with pytest.raises(msdmine.UsageError, match=source):
        music.listen("query.wav", output="songs/a.wav")
    assert read_files(tmp_path) == before


def test_other_files_are_replaced(music, terminal):
    for arguments in (
        "listen query.wav -o songs/new.wav",
        "tracks -o songs/all.m3u",
        "tracks -o music/tracks.csv",
        "report -o music/report.html",
    ):
        path = Path(arguments.split()[-1])
        path.write_text("old")
        assert terminal(*arguments.split(), "-c", "music").status == 0
        assert path.read_bytes() != b"old"


def test_sources_are_protected_without_the_source_index(music):
    flip_bit(find_stored_file(music, "sources"))
    with pytest.raises(msdmine.UsageError, match="a source file"):
        music.listen("query.wav", output="songs/a.wav")


def test_urls_are_compared_without_a_request():
    options = COMMANDS["attach"].module.Options(
        files=["s3://bucket/labels.csv", "s3://bucket/tags"]
    )
    for url in ("s3a://bucket/labels.csv", "s3://bucket/tags/A/1.json"):
        with pytest.raises(msdmine.UsageError, match="an input"):
            check_outputs(None, options, output=url)
    check_outputs(None, options, output="s3://bucket/labels2.csv")
    with pytest.raises(msdmine.UsageError, match="files of a collection"):
        check_outputs(ObjectStore("s3://bucket/music"), output="s3a://bucket/music/runs/a.json")
