import shutil
import socket
import subprocess
import time
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import msdmine
from msdmine.errors import InputError, UsageError
from msdmine.features.synthesis import STYLES
from tests.support.inputs import write_audio

pytestmark = pytest.mark.filterwarnings("ignore::msdmine.errors.MsdmineWarning")

ARTISTS = ("Björk", "#1 Dads", "Cream", "Doves")
SEED = "Cream Song 21"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """4 artists with 4 untagged songs of 4 s each, and an archive of 2 more songs."""
    directory = tmp_path_factory.mktemp("playlist") / "library"
    styles = list(STYLES)
    for i, artist in enumerate(ARTISTS):
        for number in range(4):
            album = "Hits" if number == 3 else f"Record {'WXYZ'[i]}"
            path = directory / artist / album / f"0{number} Song {i}{number}.wav"
            write_audio(path, styles[i], i, number, seconds=4)
    with zipfile.ZipFile(directory / "more.zip", "w") as archive:
        for number in (4, 5):
            path = write_audio(directory.parent / f"{number}.wav", styles[2], 2, number, seconds=4)
            archive.write(path, f"zipped{number}.wav")
    return directory


@pytest.fixture(scope="module")
def music(library):
    collection = msdmine.open(library.parent / "collection", create=True, quiet=True)
    collection.ingest(library)
    collection.index()
    return collection


def read_m3u(path):
    """Return the (seconds, location) of each entry."""
    lines = path.read_text().splitlines()
    seconds = [int(line.removeprefix("#EXTINF:").partition(",")[0]) for line in lines[1::2]]
    return list(zip(seconds, lines[2::2], strict=True))


def test_seed_is_first_and_destination_is_last(music):
    table = music.playlist(SEED, to="Doves Song 30", unlike="Song 22", k=6)
    names = [Path(source).stem for source in table.source]
    assert (names[0], names[-1], len(set(names))) == ("01 Song 21", "00 Song 30", 6)
    assert "02 Song 22" not in names


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        ("bjork", "/Björk/"),
        ("artist:Doves", "/Doves/"),
        ("Record Y", "/Cream/Record Y/"),
        ("album:Doves - Hits", "/Doves/Hits/"),
        ("{}/Cream/Hits", "/Cream/Hits/"),
    ],
)
def test_group_seed_starts_with_one_of_its_tracks(music, library, seed, expected):
    assert expected in music.playlist(seed.format(library), k=3).source[0]


def test_file_seed_is_first(music, tmp_path):
    path = write_audio(tmp_path / "new.wav", next(iter(STYLES)), 7, seconds=3)
    music.playlist(path, k=3, output=tmp_path / "mix.m3u")
    entries = read_m3u(tmp_path / "mix.m3u")
    assert (entries[0], len(entries)) == ((3, str(path)), 3)


def test_minutes_and_filter(music):
    table = music.playlist(SEED, minutes=0.3, where='folder == "Hits"')
    assert 18 <= table.duration.sum() <= 22
    assert ["/Hits/" in source for source in table.source] == [False, True, True, True, True]


def test_artist_limit_shortens_the_playlist_with_a_warning(music, library, tmp_path):
    table = music.playlist(SEED, output=tmp_path / "mix.m3u", relative_to=library)
    artists = Counter(Path(path).parts[0] for _, path in read_m3u(tmp_path / "mix.m3u"))
    assert artists == dict.fromkeys(ARTISTS, 3)
    assert "only 12 tracks" in table.attrs["warnings"][0]


def test_m3u_reaches_its_length_without_archive_members(music, terminal, tmp_path):
    path = tmp_path / "mix.m3u"
    result = terminal("playlist", "zipped4", "-k", 5, "-o", path, "-c", music.url)
    assert "omits 2 tracks inside an archive" in result.err
    assert [(seconds, Path(name).is_file()) for seconds, name in read_m3u(path)] == [(4, True)] * 5


@pytest.mark.parametrize(
    ("command", "count"),
    [(["similar", SEED, "--raw", "-k", 30], 15), (["tracks", "--columns", "source"], 16)],
)
def test_other_commands_write_playable_entries(music, terminal, tmp_path, command, count):
    result = terminal(*command, "-o", tmp_path / "list.m3u", "-c", music.url)
    assert "omits 2 tracks inside an archive" in result.err
    entries = read_m3u(tmp_path / "list.m3u")
    assert [(seconds, Path(name).is_file()) for seconds, name in entries] == [(4, True)] * count


def test_file_deleted_since_the_ingest_is_replaced(music, tmp_path):
    options = {"k": 4, "output": tmp_path / "mix.m3u"}
    path = Path(music.playlist(SEED, **options).source[1])
    moved = path.rename(tmp_path / "moved.wav")
    try:
        sources = music.playlist(SEED, **options).source.tolist()
    finally:
        moved.rename(path)
    assert (len(sources), str(path) in sources) == (4, False)


def test_one_file_per_cluster(music, tmp_path):
    music.cluster(clusters=3)
    music.playlist(clusters=True, output=tmp_path / "lists")
    clusters = music.tracks().set_index("source").cluster
    paths = sorted((tmp_path / "lists").iterdir())
    actual = [{clusters[source] for _, source in read_m3u(path)} for path in paths]
    assert actual == [{cluster} for cluster in sorted(set(clusters))]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seeds": []}, UsageError, "either seeds"),
        ({"k": 3, "minutes": 3}, UsageError, "not both"),
        ({"relative_to": "music"}, UsageError, "needs M3U output"),
        ({"seeds": "Hits"}, InputError, "several albums match"),
        ({"seeds": "artist:Nobody"}, InputError, "no artist has this name"),
        ({"unlike": "nothing such"}, InputError, "^nothing such: no track"),
        ({"to": SEED}, InputError, "same recording"),
    ],
)
def test_invalid_arguments(music, options, error, message):
    with pytest.raises(error, match=message):
        music.playlist(**{"seeds": SEED} | options)


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def send_mpd_command(library, tmp_path):
    """Start MPD on `library`. The function returns the response's (key, value) pairs."""
    if not shutil.which("mpd"):
        pytest.skip("mpd is not installed")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
    (tmp_path / "mpd.conf").write_text(
        f'music_directory "{library}"\nplaylist_directory "{tmp_path}"\n'
        f'db_file "{tmp_path}/database"\nbind_to_address "127.0.0.1"\nport "{address[1]}"\n'
        'zeroconf_enabled "no"\naudio_output {\ntype "null"\nname "null"\nsync "no"\n}\n'
    )

    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    def send_command(command):
        with socket.create_connection(address, 60) as connection:
            connection.sendall(f"{command}\n".encode())
            with connection.makefile(encoding="utf-8") as response:
                assert response.readline().startswith("OK MPD")
                pairs = []
                while (line := response.readline()) != "OK\n":
                    assert line and not line.startswith("ACK"), line
                    pairs.append(tuple(line.rstrip("\n").split(": ", 1)))
                return pairs

    with subprocess.Popen(["mpd", "--no-daemon", "--stderr", tmp_path / "mpd.conf"]) as process:
        try:
            wait_until(is_listening)
            send_command("update")
            wait_until(lambda: "updating_db" not in dict(send_command("status")))
            yield send_command
        finally:
            process.terminate()


@pytest.mark.extended
@pytest.mark.parametrize("is_relative", [True, False])
def test_mpd_plays_every_entry(music, library, send_mpd_command, tmp_path, is_relative):
    relative_to = library if is_relative else None
    table = music.playlist(SEED, k=12, output=tmp_path / "mix.m3u", relative_to=relative_to)
    send_mpd_command("load mix")
    queue = send_mpd_command("playlistinfo")
    assert [str(library / value) for key, value in queue if key == "file"] == list(table.source)
    assert [float(value) for key, value in queue if key == "duration"] == [4] * 12
    send_mpd_command("consume 1")
    send_mpd_command("play")
    wait_until(lambda: dict(send_mpd_command("status"))["state"] == "stop")
    status = dict(send_mpd_command("status"))
    assert (status["playlistlength"], status.get("error")) == ("0", None)
