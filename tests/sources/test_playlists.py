import socket
import unicodedata
from urllib.parse import quote

import fsspec
import pytest

import msdmine
from msdmine.runtime.options import QueryOptions
from msdmine.runtime.queries import list_query_arguments
from msdmine.sources.listing import STREAM_STAMP, Listing
from tests.commands.ingestion.library import get_counts, write_clip

MIXED_FORM_PATH = "Bjo\u0308rk/Jóga 1.mp3"
NFC_PATH = unicodedata.normalize("NFC", MIXED_FORM_PATH)


def list_files(url):
    listing = Listing({})
    listing.add_source(str(url))
    return list(listing.files.values())


@pytest.fixture
def stream_url():
    """A URL on a loopback listener. The test fails if anything connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/live.mp3"
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("entry", "encoding"),
    [
        (f"../{NFC_PATH}", "utf-8-sig"),
        (unicodedata.normalize("NFD", f"ROOT/{NFC_PATH}").replace("ROOT", "{}"), "utf-8"),
        ("..\\BJÖRK\\jóga 1.MP3", "utf-16"),
        ("..\\Björk\\Jóga 1.mp3", "cp1252"),
        (f"../{quote(NFC_PATH)}", "ascii"),
        ("file://{}/" + quote(NFC_PATH), "ascii"),
        ("FILE://localhost{}/" + quote(NFC_PATH), "ascii"),
        ("file:{}/" + NFC_PATH, "utf-8"),
    ],
)
def test_entry_spellings_resolve_to_one_file(tmp_path, entry, encoding):
    song, playlist = tmp_path / MIXED_FORM_PATH, tmp_path / "lists" / "mix.m3u"
    for path in (song, playlist):
        path.parent.mkdir()
    song.write_bytes(b"x")
    text = f"#EXTM3U\r\n#EXTINF:8,Jo - ga\r\n\r\n{entry.format(tmp_path)}\r"
    playlist.write_bytes(text.encode(encoding))
    assert [(file.path, file.size) for file in list_files(playlist)] == [(str(song), 1)]


def test_remote_playlist_resolves_relative_entries(tmp_path):
    root = f"memory:///{tmp_path.name}"
    files = {f"{root}/a b/1.mp3": b"x", f"{root}/lists/mix.m3u": b"..\\a%20b\\1.mp3"}
    fsspec.filesystem("memory").pipe(files)
    (file,) = list_files(f"{root}/lists/mix.m3u")
    assert (file.path, file.size) == (f"{root}/a b/1.mp3", 1)


def test_escaped_urls_stay_local_and_credentials_are_masked(tmp_path, stream_url):
    entries = [quote(stream_url, safe=""), stream_url.replace("/", "\\"), f"file://{stream_url}"]
    entries += [f"file://file://{stream_url}", stream_url.replace("//", "//ann:hunter2@")]
    (tmp_path / "mix.m3u").write_text("\n".join(entries))
    *missing_files, stream = list_files(tmp_path / "mix.m3u")
    assert {(file.path[0], file.stamp) for file in missing_files} == {("/", "")}
    assert (stream.path, stream.stamp) == (stream_url.replace("//", "//***@"), STREAM_STAMP)


def test_stream_urls_are_rejects_and_failed_queries(tmp_path, stream_url):
    song = write_clip(tmp_path / "music" / "a b.wav", 0)
    playlist = tmp_path / "mix.m3u"
    entries = [stream_url, "music\\a b.wav", stream_url.replace("http", "rtsp")]
    playlist.write_text("\n".join(["#EXTM3U", *entries]))
    music = msdmine.open(tmp_path / "store", create=True, quiet=True)
    assert get_counts(music.ingest(playlist)) == {"added": 1, "rejected": 2}
    assert music.ingest(playlist, prune=True, retry=True)["tracks"] == 1

    context = music.open_context()
    assert list_query_arguments(context, QueryOptions(queries=str(playlist))) == [str(song)]
    assert [failure.partition(": it is a stream")[0] for failure in context.failures] == entries[
        ::2
    ]

    playlist.write_text("music/a%20b.wav")
    assert music.ingest(playlist, tmp_path / "music", prune=True)["tracks"] == 1


def test_text_query_file_has_no_comments(tmp_path):
    (tmp_path / "queries.txt").write_text("#1 crush\nAC\\DC\n")
    context = msdmine.open(tmp_path / "store", create=True, quiet=True).open_context()
    options = QueryOptions(queries=str(tmp_path / "queries.txt"))
    assert list_query_arguments(context, options) == ["#1 crush", "AC\\DC"]
