import io
import struct
import tarfile
from typing import BinaryIO, cast

import av
import numpy as np
import pytest

from msdmine.errors import BadFileError
from msdmine.sources.archives import iter_members
from msdmine.sources.audio.decoder import Decoder
from msdmine.sources.cue_sheets import split_files
from msdmine.sources.excerpts import Excerpt, Span
from msdmine.sources.formats import is_source_file
from msdmine.sources.listing import Listing
from tests.support.recordings import encode_audio

RATE = 48000


def make_tone(hz, seconds, rate=RATE):
    return np.float32(0.3 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate))


def decode_bytes(data, span=None):
    """Return the samples and the status."""
    file = io.BytesIO(data)
    with Decoder(cast(BinaryIO, Excerpt(file, span, 0)) if span else file) as decoder:
        return np.concatenate(list(decoder.iter_blocks(RATE))), decoder.status


def find_peak_hz(samples):
    return np.argmax(np.abs(np.fft.rfft(samples))) * RATE / len(samples)


def encode_tone(container, codec, rate=RATE):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, layout="mono")
        stream.cctx.bit_rate = 128_000
        frame = av.AudioFrame.from_ndarray(make_tone(440, 1, rate)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def build_dsd(kind, rate):
    """Return 0.1 s of 440 Hz as DSDIFF or DSF, from a first-order sigma-delta modulator."""
    density = 0.5 + make_tone(440, 0.1, rate).astype(float) / 2
    bits = np.diff(np.floor(np.cumsum(density)), prepend=0).astype(np.uint8)
    if kind == "dsf":
        data = np.packbits(bits, bitorder="little").tobytes()
        data += bytes(-len(data) % 4096)
        header = struct.pack("<4s3Q", b"DSD ", 28, 92 + len(data), 0)
        header += struct.pack("<4sQ6IQ2I", b"fmt ", 52, 1, 0, 1, 1, rate, 1, len(bits), 4096, 0)
        return header + struct.pack("<4sQ", b"data", 12 + len(data)) + data

    def build_chunk(name, data):
        return name + len(data).to_bytes(8) + data

    properties = build_chunk(b"FS  ", rate.to_bytes(4)) + build_chunk(b"CHNL", b"\0\1C   ")
    properties += build_chunk(b"CMPR", b"DSD \x0enot compressed\0")
    chunks = build_chunk(b"FVER", b"\1\5\0\0") + build_chunk(b"PROP", b"SND " + properties)
    return build_chunk(
        b"FRM8", b"DSD " + chunks + build_chunk(b"DSD ", np.packbits(bits).tobytes())
    )


@pytest.mark.parametrize(
    ("kind", "rate"), [("dff", 2_822_400), ("dsf", 2_822_400), ("dsf", 11_289_600)]
)
def test_dsd_is_decoded(kind, rate):
    samples, status = decode_bytes(build_dsd(kind, rate))
    assert (find_peak_hz(samples), status) == (pytest.approx(440, abs=10), None)


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("3gp", "aac", RATE), ("ac3", "ac3", RATE), ("aiff", "pcm_s16be", RATE),
        ("ipod", "alac", RATE), ("asf", "wmav2", RATE), ("au", "pcm_s16be", RATE),
        ("avi", "mp2", RATE), ("caf", "alac", RATE), ("eac3", "eac3", RATE), ("flv", "aac", RATE),
        ("matroska", "flac", RATE), ("mp2", "mp2", RATE), ("mpeg", "mp2", RATE),
        ("rm", "real_144", 8000), ("tta", "tta", RATE), ("w64", "pcm_s16le", RATE),
        ("wv", "wavpack", RATE),
    ],
)  # fmt: skip
def test_listed_container_is_decoded(container, codec, rate):
    samples, _ = decode_bytes(encode_tone(container, codec, rate))
    assert find_peak_hz(samples) == pytest.approx(440, abs=5)


def test_mpeg_layer_1_is_decoded():
    silent_frame = b"\xff\xff\x44\xc0".ljust(128, b"\0")  # 384 samples at 128 kbit/s and 48 kHz.
    assert is_source_file("a.MP1")
    assert len(decode_bytes(silent_frame * 50)[0]) == 50 * 384


def test_chained_ogg_is_decoded_across_codecs_and_layouts():
    stereo = np.stack([make_tone(880, 1)] * 2, axis=1)
    links = [encode_audio(x, RATE, "opus") for x in (make_tone(220, 1), stereo)]
    samples, status = decode_bytes(b"".join([*links, encode_tone("ogg", "flac", 24000)]))
    assert (len(samples), status) == (3 * RATE, None)
    assert list(map(find_peak_hz, np.split(samples, 3))) == [220, 880, 440]


def test_protected_files_are_rejected_as_such():
    m4a, wma = encode_tone("ipod", "aac"), encode_tone("asf", "wmav2")
    encryption = bytes.fromhex("fbb3112223bdd211b4b700a0c955fc6e")
    files = [m4a.replace(b"mp4a", name) for name in (b"drms", b"aavd", b"enca")]
    for data in [*files, wma[:30] + encryption + wma[46:]]:
        with pytest.raises(BadFileError, match="protected by DRM"):
            decode_bytes(data)
    assert is_source_file("song.m4p")


def test_zstandard_tar_is_read_and_its_truncation_detected():
    file, data = io.BytesIO(), np.random.default_rng(0).bytes(5000)
    with tarfile.open(fileobj=file, mode="w:zst") as archive:
        member = tarfile.TarInfo("a.wav")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    members = iter_members(io.BytesIO(file.getvalue()), "a.tar.zst")
    with next(members)[1]() as member_file:
        assert member_file.read() == data
    assert list(members) == []
    with pytest.raises(BadFileError, match="damaged or truncated"):
        list(iter_members(io.BytesIO(file.getvalue()[:-100]), "a.tar.zst"))


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.mp3"])
def test_trash_and_snapshot_directories_are_skipped(tmp_path, pattern):
    root = tmp_path / "#snapshot" / "music"  # A source itself may be a snapshot.
    included = ["Trash", "Recycle", "Snapshots", "sync"]
    skipped = ["#recycle", "@Recycle", "$Recycle.Bin/S-1", "a/@eaDir", ".stversions", ".zfs/x"]
    for directory in included + skipped:
        (root / directory).mkdir(parents=True)
        (root / directory / "a.mp3").touch()
    listing = Listing({})
    listing.add_source(f"{root}{pattern}")
    assert listing.files.keys() == {f"{root}/{directory}/a.mp3" for directory in included}


@pytest.mark.parametrize("kind", ["flac", "wav", "mp3", "m4a", "opus"])
def test_excerpts_concatenate_to_the_whole_file(kind):
    times_s = np.arange(5 * RATE) / RATE
    data = encode_audio(0.3 * np.sin(2 * np.pi * (200 + 50 * times_s) * times_s), RATE, kind)
    whole, _ = decode_bytes(data)
    spans = [Span(0, 2.48), Span(2.48, 3.013333), Span(3.013333, None)]
    parts, statuses = zip(*(decode_bytes(data, span) for span in spans), strict=True)
    assert (list(map(len, parts[:2])), statuses) == ([119_040, 25_600], (None,) * 3)
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=0.01)
    assert decode_bytes(data, Span(4, 9))[1] == "truncated"
    with pytest.raises(BadFileError, match="after the audio ends"):
        decode_bytes(data, Span(9, None))


SHEET = """REM GENRE "Art Rock"\r
PERFORMER "Кино"\r
FILE "C:\\rips\\Disc Image.WAV" WAVE\r
  TRACK 01 MODE1/2352\r
    INDEX 01 00:00:00\r
  TRACK 02 AUDIO\r
    TITLE "A "quoted" title"\r
    INDEX 01 00:10:00\r
  track 03 audio\r
    PERFORMER Guest\r
    INDEX 00 99:58:00\r
    INDEX 01 100:00:15\r
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
@pytest.mark.parametrize("name", ["disc image.wav", "Disc Image.flac", "renamed.ape"])
def test_cue_sheet_divides_its_file(encoding, name):
    files = split_files(SHEET.encode(encoding), "renamed.cue", [name, "other.mp3"], "cp1251")
    shared = {"genre": "Art Rock", "albumartist": "Кино"}
    assert dict(files) == {
        name: [
            ((10, 6000.2), shared | {"track": "02", "artist": "Кино", "title": 'A "quoted" title'}),
            ((6000.2, None), shared | {"track": "03", "artist": "Guest"}),
        ]
    }


def test_cue_sheet_of_one_file_per_track_divides_nothing():
    sheet = b"""FILE "1.wav" WAVE
    TRACK 01 AUDIO\nINDEX 01 00:00:00\nTRACK 02 AUDIO\nINDEX 00 03:00:00
    FILE "2.wav" WAVE\nINDEX 01 00:00:00"""
    assert list(split_files(sheet, "1.cue", ["1.wav", "2.wav"], "cp1252")) == []
