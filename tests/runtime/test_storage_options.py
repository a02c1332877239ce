"""A secret is never printed or stored, however it is mistyped."""

import shlex
import traceback

import pytest

import msdmine
from msdmine.core.redaction import has_secret_assignment, has_url_credentials, redact_secrets
from msdmine.runtime.settings import Settings

SECRET = "wJalr/K7MDENG+bPxRfi"
JOB = "version: 1\ncollection: music\nsteps:\n  - ingest:\n      sources: songs\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    msdmine.open("music", create=True)
    (tmp_path / "job.yaml").write_text(JOB)
    yield
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("music/*/*.json"))
    assert stored
    assert_redacted(stored.decode())


def assert_redacted(text):
    assert [part for part in SECRET.split("/") if part in text] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ingest songs --source-option key=K secret={}", "repeat the flag"),
        ("ingest songs --source-option=anon=false secrte={}", "repeat the flag"),
        ("similar --collection-option key=K secret:{}", "repeat the flag"),
        ("ingest songs --source-option key=K {}", "`key` needs `secret`"),
        ("ingest songs --source-option secret {}", "takes KEY=VALUE"),
        ("ingest songs --source-option secret= {}", "takes KEY=VALUE"),
        ("ingest songs --source-option secret:{}=", "invalid name"),
        ("ingest songs --source-option profile=a,secret={}", "contains another option"),
        ("ingest songs --source-option endpoint_url=http://K:{}@127.0.0.1:1", "credentials"),
        ("ingest songs --source-optoin=secret={}", "Unknown option"),
        ("ingest songs secret={}", "sources contains a secret"),
        ("ingest s3://K:{}@bucket/songs", "s3://***@bucket/songs contains credentials"),
        ("similar s3://bucket/a.mp3?X-Amz-Signature={}", "credentials"),
        ("tracks -o s3://K:{}@bucket/tracks.csv", "credentials"),
        ("tracks --scheduler tcp://user:{}@127.0.0.1:1", "credentials"),
        ("info --source-option anon=true {}", "too many arguments"),
        ("run job.yaml --set workers=0 secrte={}", "too many arguments"),
        ("run job.yaml --set source_options.secret:{}", "KEY=VALUE"),
        ("run job.yaml --set source_options={{secret:{}}}", "'secret:***' is not a key"),
        ("run job.yaml --set source_options=secret={}", "must be a mapping"),
    ],
)
def test_mistyped_command_line(terminal, arguments, message):
    result = terminal(*shlex.split(arguments.format(SECRET)), "-c", "music")
    assert result.status == 2
    assert message in result.err
    assert_redacted(result.out + result.err)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("source_options: {{key: K, secret:{}}}", "line 6: 'secret:***' is not a key"),
        ("source_options: {{key: K, secrte={}}}", "line 6: 'secrte=***' is not a key"),
        ("source_options: {{key: K, {}}}", "invalid name"),
        ("source_options:\n  secret:{}", "must be a mapping"),
        ("source_options:\n  key: K\n  secret:{}", "could not find expected ':'"),
        ("source_options:\n  key: K\n    secret:{}", "contains another option"),
        ("source_options:\n  secret: *wJalr", "undefined alias"),
        ("source_options: [secret:{}]", "KEY=VALUE"),
        ("secret: {}", "no key 'secret'"),
        ("        secret:{}", "sources contains a secret"),
        ("      limit: {{secret: {}}}", "limit contains a secret"),
        ("  - secret:{}", "no step 'secret:***'"),
    ],
)
def test_mistyped_job_file(terminal, tmp_path, lines, message):
    (tmp_path / "job.yaml").write_text(JOB + lines.format(SECRET) + "\n")
    result = terminal("run", "job.yaml")
    assert result.status == 2
    assert message in result.err
    assert_redacted(result.out + result.err)


@pytest.mark.parametrize(
    "call",
    [
        lambda: msdmine.open("music", source_options=f"secret={SECRET}"),
        lambda: msdmine.open("music", source_options={f"secret:{SECRET}": None}),
        lambda: msdmine.open("music", source_options=[("secret", SECRET)]),
        lambda: msdmine.open("music", secret=SECRET),
        lambda: msdmine.open(f"s3://K:{SECRET}@bucket/music"),
        lambda: msdmine.open("music").ingest("songs", {"secret": SECRET}),
        lambda: msdmine.open("music").gc({"secret": SECRET}),
        lambda: msdmine.run("job.yaml", set={"source_options": {"secrte": SECRET}}),
    ],
)
def test_mistyped_python_call(call):
    with pytest.raises(msdmine.UsageError) as raised:
        call()
    assert_redacted("".join(traceback.format_exception(raised.value)))


def test_list_file_with_credentials(terminal, tmp_path):
    (tmp_path / "songs.txt").write_text(f"s3://K:{SECRET}@bucket/a.mp3\n")
    result = terminal("ingest", "songs.txt", "-c", "music")
    assert "contains credentials" in result.err
    assert_redacted(result.err)


def test_unexpected_error_is_redacted(terminal, monkeypatch):
    def raise_error(*_):
        raise RuntimeError({"secret": SECRET})

    monkeypatch.setattr("msdmine.commands.maintenance.gc.collect_garbage", raise_error)
    result = terminal("gc", "-c", "music")
    assert "{'secret': '***'}" in result.err
    assert msdmine.open("music").runs().error[0] == "RuntimeError: {'secret': '***'}"


def test_valid_options_are_unchanged_and_hidden_from_repr():
    nested = {"config_kwargs": {"proxies": {"https": "http://user:password@127.0.0.1:1"}}}
    settings = Settings.from_layers(
        {"source_options": {"key": "K", **nested}},
        {"source_options": [f"secret={SECRET},a=", "anon=False"]},
    )
    assert settings.source_options == {"key": "K", "secret": f"{SECRET},a=", "anon": False} | nested
    assert_redacted(repr(settings))


@pytest.mark.parametrize(
    "text",
    [
        "Secret: Live",
        "my secret: love",
        "s3://bucket/year=2020/a@b.mp3",
        "s3://bucket/12:30@home.mp3",
        "http://127.0.0.1:8080/a@b.mp3",
        "key=3",
    ],
)
def test_ordinary_text_is_not_a_secret(text):
    assert not (has_secret_assignment(text) or has_url_credentials(text))
    assert redact_secrets(text) == text
