"""The manual's examples, run as a reader would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import msdmine

DOCS = Path(__file__).parents[1] / "docs"

pytestmark = pytest.mark.extended


def read_code_blocks(page, language):
    code_blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert code_blocks
    return "\n".join(code_blocks)


def run_process(directory, *command, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_tutorial_commands_run(tmp_path):
    (tmp_path / "job.yaml").write_text(read_code_blocks("tutorial.md", "yaml"))
    stdout = run_process(tmp_path, "bash", "-e", "-c", read_code_blocks("tutorial.md", "sh"))
    assert "Reading 1 of 61 files" in stdout
    tracks = msdmine.open(tmp_path / "demo.msdmine").tracks()
    assert len(tracks) == 61
    assert tracks[["genre_predicted", "gmm_predicted", "cluster"]].notna().all(axis=None)
    assert (tmp_path / "playlist.m3u").read_text().count("/rock/") >= 5


def test_library_commands_run(tmp_path):
    run_process(tmp_path, "bash", "-e", "-c", read_code_blocks("library.md", "sh"))
    locations = (tmp_path / "Music/jazz.m3u").read_text().splitlines()[2::2]
    assert locations[0].startswith("jazz/1-")
    assert [(tmp_path / "Music" / path).is_file() for path in locations] == [True] * 12
    assert "/rock/2-" in (tmp_path / "path.m3u").read_text().splitlines()[16]
    clusters = msdmine.open(tmp_path / "music.msdmine").clusters()
    assert len(list((tmp_path / "playlists").glob("*.m3u"))) == len(clusters)
    assert "genre_predicted" in (tmp_path / "wrong-tags.csv").read_text()


def test_python_examples_run_without_main_guard(tmp_path):
    pages = ("python.md", "store.md", "mixtures.md", "../README.md")
    script = [
        *(read_code_blocks(page, "python") for page in pages),
        "print(len(table), len(tracks))",
    ]
    (tmp_path / "script.py").write_text("\n".join(script))
    stdout = run_process(tmp_path, sys.executable, "script.py", MSDMINE_WORKERS="2")
    assert stdout.endswith("60 60\n")


def test_study_runs(tmp_path):
    (tmp_path / "study.py").write_text(read_code_blocks("study.md", "python"))
    assert "p_adjusted" in run_process(tmp_path, sys.executable, "study.py")
    assert "seed: 1" in (tmp_path / "study.yaml").read_text()
    (track,) = msdmine.open(tmp_path / "other.msdmine").tracks().itertuples()
    assert track.by_flux_predicted == track.genre
