import io
import struct
import zlib
from functools import cache

import numpy as np
import pytest

from msdmine.features.config import AudioFeatureConfig
from msdmine.sources.audio.reader import probe_audio, read_audio
from tests.support.recordings import encode_audio
from tests.support.tag_bytes import build_ape, build_id3v1, build_id3v2, encode_synchsafe

SAMPLES = np.random.default_rng(0).normal(0, 0.1, 22050).astype(np.float32)
PUNCTUATED = "Don\N{RIGHT SINGLE QUOTATION MARK}t \N{EN DASH} go"
UTF_16 = b"\1" + "Björk".encode("utf-16")


@cache
def encode_untagged(kind):
    data = encode_audio(SAMPLES, 22050, kind)
    return data[data.index(b"\xff\xf3") :] if kind == "mp3" else data


def read_columns(data, *encoding):
    return probe_audio(io.BytesIO(data), *encoding).columns


@pytest.mark.parametrize(
    ("tag", "column", "expected"),
    [
        (build_id3v2({"TCON": b"\x0080s"}), "genres", ["80s"]),
        (build_id3v2({"TCON": b"\x002-Step"}), "genre", "2-Step"),
        (build_id3v2({"TCON": b"\0(17)Rock"}), "genres", ["Rock"]),
        (build_id3v2({"TCON": b"\0(17)(13)Britpop"}), "genres", ["Rock", "Pop", "Britpop"]),
        (build_id3v2({"TCON": b"\x0317\0Hip-Hop/Rap"}, 4), "genres", ["Rock", "Hip-Hop/Rap"]),
        (build_id3v2({"TPE1": b"\3AC/DC\0B"}, 4), "artists", ["AC/DC", "B"]),
        (build_id3v2({"TXXX": b"\3ARTISTS\0Ann\0Bo", "TPE1": b"\3Ann & Bo"}, 4), "artists",
         ["Ann & Bo", "Ann", "Bo"]),
        (build_id3v2({"TT2": b"\0Old"}, 2), "title", "Old"),
        (build_id3v2({"TIT2": b"\0" + PUNCTUATED.encode("cp1252")}), "title", PUNCTUATED),
        (build_id3v2({"TIT2": b"\3Don\xc2\x92t \xc2\x96 go"}, 4), "title", PUNCTUATED),
        (build_id3v2({"TIT2": b"\0" + "Jóga".encode()}), "title", "Jóga"),
        (build_id3v2({"TPE1": UTF_16}, is_unsynchronized=True), "artist", "Björk"),
        (build_id3v2({"TPE1": encode_synchsafe(13) + UTF_16.replace(b"\xff", b"\xff\0")}, 4,
                     frame_flags=3), "artist", "Björk"),
        (build_id3v2({"TCON": (4).to_bytes(4) + zlib.compress(b"\x0090s")}, frame_flags=0x80),
         "genre", "90s"),
        (build_id3v2({"TDRC": b"\x032003-05-12T10:00"}, 4), "year", 2003),
        (build_id3v2({"TYER": b"\x0020030512"}), "year", 2003),
        (build_id3v2({"TYER": b"\x0012052003"}), "year", 2003),
        (build_id3v2({"TYER": b"\x0012/05/2003"}), "year", 2003),
        (build_id3v2({"TYER": b"\x000000"}), "year", None),
        (build_id3v2({"TRCK": b"\0" + b"9" * 30}), "track_number", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_id3v2_frame_is_decoded(tag, column, expected):
    assert read_columns(tag + encode_untagged("mp3"))[column] == expected


def test_each_column_comes_from_id3v2_then_ape_then_id3v1():
    id3v2 = build_id3v2({"TIT2": b"\0Version 2", "TXXX": b"\0replaygain_track_gain\0-3 dB"})
    ape = build_ape({"Title": "APE", "Artist": "Å\0B", "Album Artist": "C", "Disc": "2/3"})
    id3v1 = build_id3v1(b"Version 1", b"Short", b"1999", track_number=7, genre=17)
    columns = read_columns(id3v2 + encode_untagged("mp3") + ape + id3v1)
    expected = {"title": "Version 2", "artists": ["Å", "B"], "album_artist": "C", "disc": 2}
    assert (
        columns.items() >= (expected | {"year": 1999, "track_number": 7, "genre": "Rock"}).items()
    )


def test_id3v1_padding_is_not_text():
    mp3 = encode_untagged("mp3")
    assert read_columns(mp3 + build_id3v1(b"New\0ld title"))["title"] == "New"
    assert read_columns(mp3 + build_id3v1(genre=0))["genre"] is None


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1251", "Кино"), ("gbk", "水木"), ("shift_jis", "坂本龍一")]
)
def test_tag_encoding_applies_only_to_legacy_text(encoding, text):
    mp3, data = encode_untagged("mp3"), text.encode(encoding)
    wav = encode_audio(SAMPLES, 22050, "wav", tags={"title": "#" * len(data)})
    files = [
        build_id3v2({"TIT2": b"\0" + data}) + mp3,
        mp3 + build_id3v1(data),
        wav.replace(b"#" * len(data), data, 1),
    ]
    assert [read_columns(file, encoding)["title"] for file in files] == [text] * 3
    assert read_columns(build_id3v2({"TPE1": UTF_16}) + mp3, encoding)["artist"] == "Björk"


@pytest.mark.parametrize(
    ("kind", "codec"),
    [("mp3", "mp3"), ("flac", "flac"), ("m4a", "aac"), ("opus", "opus"), ("webm", "opus")],
)
def test_every_format_gives_the_same_columns(kind, codec):
    tags = {"artist": "A; B", "genre": "80s;Pop", "album_artist": "C", "track": "3/12"}
    data = encode_audio(SAMPLES, 22050, kind, tags=tags | {"disc": "2/2", "date": "2001-02-03"})
    columns = read_columns(data)
    assert 0.6 < columns.pop("bit_rate") / (8 * len(data)) < 1 or kind == "flac"
    assert columns == {
        "artist": "A", "artists": ["A", "B"], "genre": "80s", "genres": ["80s", "Pop"],
        "album_artist": "C", "track_number": 3, "disc": 2, "year": 2001, "title": None,
        "album": None, "codec": codec, "size": len(data),
    }  # fmt: skip


def test_bit_rate_excludes_cover_art_and_needs_no_decoding():
    data = build_id3v2({"APIC": b"\0image/png\0\3\0" + bytes(10**5)}) + encode_untagged("mp3")
    decoded = read_audio(io.BytesIO(data), AudioFeatureConfig(), timbre_only=True).columns
    assert decoded["bit_rate"] == read_columns(data)["bit_rate"] == 128_000


def test_id3_chunk_of_a_wav_file_outranks_its_info_list():
    tag = build_id3v2({"TPE1": UTF_16, "TCON": b"\x0080s"})
    wav = encode_audio(SAMPLES, 22050, "wav", tags={"artist": "Bj?rk", "title": "Info"})
    columns = read_columns(wav + b"id3 " + struct.pack("<I", len(tag)) + tag)
    assert (columns["artists"], columns["genre"], columns["title"]) == (["Björk"], "80s", "Info")


def test_corrupt_tags_do_not_reject_the_audio():
    rng = np.random.default_rng(0)
    tags = build_id3v2({"TPE1": UTF_16, "TCON": b"\0(17)"}), build_ape({"Title": "T", "Year": "1"})
    for _ in range(100):
        id3v2, ape = map(bytearray, tags)
        id3v2[rng.integers(10, len(id3v2))], ape[rng.integers(len(ape))] = rng.integers(256, size=2)
        assert read_columns(id3v2 + encode_untagged("mp3") + ape)["codec"] == "mp3"
