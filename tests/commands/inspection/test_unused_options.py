"""An option that would have no effect is refused before any file is written."""

import shlex

import pytest


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("export tracks -o out.csv --stream chroma", "--stream does not apply to tracks"),
        ("export tracks -o out.csv --model genre", "--model does not apply to tracks"),
        ("export frames -o out.csv --model genre", "--model does not apply to frames"),
        ("export histograms -o out.csv --stream chroma", "--stream does not apply to histograms"),
        ("export vectors -o out.csv --stream chroma", "--stream does not apply to vectors"),
        ("export model -o out.npz --where 'year > 0'", "--where does not apply to model"),
        ("export model -o out.npz --stream chroma", "--stream does not apply to model"),
        ("export model -o out.npz --columns year", "--columns does not apply to model"),
        ("tracks -o out.csv --descending", "add --sort"),
        ("show song --model genre", "--model applies only"),
        ("show song -o out.png --with melody --model genre", "--model applies only"),
        ("show song -o out.json --with melody", "apply only to plots"),
        ("show song --timeline labels.txt", "apply only to plots"),
        ("show song.wav --snapshot 1", "--snapshot needs a collection"),
        ("listen song.wav -o out.wav --snapshot 1", "--snapshot needs a collection"),
        ("serve -o out.csv", "serve has no result"),
        ("serve --json", "serve has no result"),
    ],
)
def test_unused_option_is_refused(terminal, tmp_path, monkeypatch, command_line, message):
    monkeypatch.chdir(tmp_path)
    result = terminal(*shlex.split(command_line))
    assert result.status == 2
    assert message in result.err
    assert not list(tmp_path.iterdir())
