import errno
import io
import struct
import tracemalloc
import wave
from functools import cache

import av
import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from msdmine.errors import BadFileError
from msdmine.features.config import AudioFeatureConfig
from msdmine.features.synthesis import synthesize_song
from msdmine.sources.audio import container
from msdmine.sources.audio.reader import decode_audio, probe_audio, read_audio, write_wav
from tests.support.recordings import encode_audio

CONFIG = AudioFeatureConfig()
RATE = CONFIG.sample_rate
SONG = synthesize_song("jazz", 0, 0, 4)
KINDS = ["mp3", "flac", "m4a", "aac", "opus", "webm", "wav"]
TAGS = {"artist": "Björk", "title": " Jóga ", "album": "H", "date": "1997-09-22", "genre": "Pop"}


@cache
def encode_song(kind):
    return encode_audio(SONG, RATE, kind, kbps=64, tags=TAGS)


def read_track(data):
    track = read_audio(io.BytesIO(data), CONFIG)
    assert all(np.isfinite(stream).all() for stream in track.streams.values())
    return track


def decode_samples(data):
    return np.concatenate(list(decode_audio(io.BytesIO(data), RATE)))


def encode_wav(samples, rate=RATE):
    file = io.BytesIO()
    write_wav(file, samples, rate)
    return file.getvalue()


def encode_png():
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt = 8, 8, "rgb24"
    return bytes(codec.encode(av.VideoFrame(8, 8, "rgb24"))[0])


@pytest.mark.parametrize("kind", KINDS)
def test_every_encoding_gives_the_same_features_and_tags(kind):
    track, reference = read_track(encode_song(kind)), read_track(encode_wav(SONG))
    assert track.columns["status"] is None
    assert track.columns["duration"] == pytest.approx(4, abs=0.1)
    assert track.columns["key"] == reference.columns["key"]
    means = [np.median(each.streams["chroma"], axis=0) for each in (track, reference)]
    np.testing.assert_allclose(*means, atol=0.1)
    if kind != "aac":  # A raw stream cannot store tags.
        names = ("artist", "title", "album", "year", "genre")
        assert [track.columns[name] for name in names] == ["Björk", "Jóga", "H", 1997, "Pop"]


def test_latin_1_tags_are_decoded():
    data = encode_song("wav").replace("Björk".encode(), "Björk\0".encode("latin-1"))
    assert read_track(data).columns["artist"] == "Björk"


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_integer_samples_are_scaled_and_mixed(width):
    stereo = np.column_stack([SONG, SONG / 2]) * 2.0**31
    top_bytes = stereo.astype("<i4").reshape(-1, 1).view("u1")[:, 4 - width :]
    file = io.BytesIO()
    with wave.open(file, "wb") as output:
        output.setparams((2, width, RATE, 0, "NONE", ""))
        output.writeframes((top_bytes ^ 128 if width == 1 else top_bytes).tobytes())
    np.testing.assert_allclose(decode_samples(file.getvalue()), 0.75 * SONG, atol=0.01)


@pytest.mark.parametrize("channels", [6, 8])
def test_all_surround_channels_are_mixed(channels):
    surround = np.zeros((RATE, channels))
    surround[:, -1] = SONG[:RATE]
    mono = decode_samples(encode_audio(surround, RATE, "m4a", kbps=256))
    assert mono.std() == pytest.approx(SONG[:RATE].std() / channels, rel=0.1)


def test_channels_that_cancel_are_not_silence():
    np.testing.assert_allclose(
        decode_samples(encode_wav(np.column_stack([SONG, -SONG]))), SONG, atol=1e-4
    )


def test_resampling_keeps_pitch_and_length():
    tone = np.sin(2 * np.pi * 440 * np.arange(96000) / 48000) / 2
    expected = np.sin(2 * np.pi * 440 * np.arange(2 * RATE) / RATE) / 2
    np.testing.assert_allclose(
        decode_samples(encode_wav(tone, 48000))[99:-99], expected[99:-99], atol=1e-3
    )


def test_concatenated_files_may_change_rate_and_channels():
    second = encode_audio(np.column_stack([SONG, SONG]), 44100, "aac")
    assert len(decode_samples(encode_song("aac") + second)) / RATE == pytest.approx(6, abs=0.2)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html><body>404</body></html>", "web page"),
        (b"these are my notes\n", "text, not audio"),
        (encode_png(), "not a known audio format"),
        (encode_wav(np.empty(0)), "no audio"),
        (encode_song("m4a")[:3000], "MP4 header is damaged or truncated"),
        (encode_wav(SONG, 100), "sample rate of 100 Hz"),
    ],
    ids=["empty", "page", "text", "picture", "header", "cut", "rate"],
)
def test_reject_reason_names_the_cause(data, reason):
    with pytest.raises(BadFileError, match=reason):
        read_track(data)


@pytest.mark.parametrize(
    "template",
    ["ffconcat version 1.0\nfile {}\n", "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n"],
)
def test_playlist_opens_no_other_file(template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(encode_song("mp3"))
    (tmp_path / "list.m3u8").write_text(template.format("other.mp3"))
    with (tmp_path / "list.m3u8").open("rb") as file, pytest.raises(BadFileError, match="text"):
        read_audio(file, CONFIG)


@pytest.mark.parametrize("kind", ["mp3", "flac", "aac", "opus", "webm", "wav"])
def test_truncated_file_is_decoded_and_marked(kind):
    columns = read_track(encode_song(kind)[: len(encode_song(kind)) * 3 // 5]).columns
    assert columns["status"] == "truncated"
    assert 1 < columns["duration"] < 3


@pytest.mark.parametrize("kind", ["mp3", "flac", "m4a"])
def test_corrupt_packets_are_skipped_and_marked(kind):
    data = bytearray(encode_song(kind))
    data[9000:9600] = np.random.default_rng(0).bytes(600)
    columns = read_track(data).columns
    assert columns["status"] in ("damaged", "truncated")
    assert columns["duration"] > 3.5


@pytest.mark.parametrize(("samples", "status"), [(2**32 - 1, "truncated"), (RATE, "damaged")])
def test_wrong_duration_in_header_is_ignored(samples, status):
    data = bytearray(encode_song("flac"))
    data[22:26] = samples.to_bytes(4, "big")
    columns = read_track(data).columns
    assert (columns["duration"], columns["status"]) == (4, status)


@pytest.mark.parametrize(
    ("samples", "status"),
    [(np.zeros(3 * RATE), "silent"), (SONG[: RATE // 20], "short"), (np.ones(1) / 2, "short")],
)
@pytest.mark.parametrize("rate", [RATE, 48000])
def test_silent_and_short_files_have_a_status(samples, status, rate):
    track = read_track(encode_wav(samples, rate))
    assert (track.columns["status"], track.columns["tempo"]) == (status, None)
    assert len(track.streams["mfcc"]) >= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_invalid_samples_are_zeroed(value):
    samples = SONG.copy()
    samples[1000] = value
    data = encode_audio(samples, RATE, "float.wav")
    assert read_track(data).columns["status"] == "damaged"
    np.testing.assert_array_equal(decode_samples(data), np.where(samples == SONG, SONG, 0))


@pytest.mark.parametrize("failure_offset", [0, 100_000])
def test_io_error_is_not_a_reject(failure_offset):
    class FailingFile(io.BytesIO):
        def read(self, size):
            if self.tell() >= failure_offset:
                raise OSError(errno.EIO, "the disk failed")
            return super().read(size)

    with pytest.raises(OSError, match="the disk failed"):
        read_audio(FailingFile(encode_song("wav")), CONFIG)


@pytest.mark.parametrize("kind", KINDS)
@given(offsets=st.lists(st.integers(0, 2000), max_size=8), end=st.integers(1, 12_000))
def test_any_damage_gives_a_track_or_a_reject(kind, offsets, end):
    data = np.frombuffer(encode_song(kind), np.uint8).copy()
    data[offsets] ^= 0xA5
    try:
        assert read_track(data[:end].tobytes()).columns["duration"] > 0
    except BadFileError as error:
        assert str(error)


@pytest.mark.parametrize("kind", ["flac", "aac"])
def test_recording_over_the_duration_limit_is_rejected(kind, monkeypatch):
    monkeypatch.setattr(container, "MAX_HOURS", 2 / 3600)
    with pytest.raises(BadFileError, match="longer than the limit"):
        read_track(encode_song(kind))


def test_extractors_receive_every_sample():
    class Recorder(list):
        push = list.append

        def finish(self):
            return np.concatenate(self)

    track = read_audio(io.BytesIO(encode_wav(SONG)), CONFIG, {"copy": Recorder()})
    np.testing.assert_allclose(track.streams["copy"], SONG, atol=1e-4)


def test_memory_grows_only_with_the_features():
    read_track(encode_wav(SONG))
    data = encode_wav(np.tile(SONG, 150))
    tracemalloc.start()
    features = sum(stream.nbytes for stream in read_track(data).streams.values())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * features < len(data)


def test_real_formats_are_read_completely(real_data):
    rows = {
        path.name: read_track(path.read_bytes()).columns
        for path in (real_data / "formats").iterdir()
    }
    assert {row["status"] for row in rows.values()} == {None, "silent"}
    assert rows["test-tagged.aiff"]["year"] == 2014
    assert rows["test1.mp3"]["tempo"] == pytest.approx(rows["test1-8bit.wav"]["tempo"], rel=0.01)


@pytest.mark.parametrize("kind", ["flac", "aac", "mp3", "wav", "m4a", "opus"])
def test_format_is_detected_after_a_large_id3_tag(kind):
    size = 2**21
    tag = b"ID3\3\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)
    data = encode_audio(SONG, RATE, kind, kbps=64)
    np.testing.assert_array_equal(decode_samples(tag + data), decode_samples(data))


@pytest.mark.parametrize(
    ("stated_size", "status"),
    [(0, None), (2**32 - 1, None), (1000, "damaged"), (2 * RATE, "damaged")],
)
def test_wav_is_read_completely_despite_a_wrong_size(stated_size, status):
    reference = encode_wav(SONG)
    data = reference[:40] + stated_size.to_bytes(4, "little") + reference[44:]
    np.testing.assert_array_equal(decode_samples(data), decode_samples(reference))
    assert read_track(data).columns["status"] == status


@pytest.mark.parametrize(
    "tail",
    [b"cue \0\x10\0\0" + b"x" * 4096, b"APETAGEX" + b"x" * 4096, bytes(4096), b"stray"],
    ids=["chunk", "tag", "padding", "stray"],
)
def test_data_after_wav_samples_is_not_decoded(tail):
    columns = read_track(encode_wav(SONG) + tail).columns
    assert (columns["duration"], columns["status"]) == (round(len(SONG) / RATE, 6), None)


def probe_digest(data):
    return probe_audio(io.BytesIO(data)).audio_digest


def test_audio_digest_is_the_hash_of_codec_parameters_and_samples():
    data = encode_wav(SONG)
    assert probe_digest(data) == xxhash.xxh3_64_intdigest(b"pcm_s16le 22050 1 " + data[44:])


@pytest.mark.parametrize("kind", KINDS)
def test_audio_digest_depends_on_the_audio_but_not_on_tags(kind):
    digest = read_track(encode_song(kind)).audio_digest
    untagged = encode_audio(SONG, RATE, kind, kbps=64)
    assert probe_digest(encode_song(kind)) == probe_digest(untagged) == digest
    assert probe_digest(encode_audio(SONG / 2, RATE, kind, kbps=64)) != digest


@pytest.mark.parametrize("kind", ["mp3", "flac", "aac"])
@pytest.mark.parametrize("size", [None, 20_000], ids=["intact", "truncated"])
def test_audio_digest_excludes_trailing_tags(kind, size):
    data, cover = encode_song(kind)[:size], np.random.default_rng(0).bytes(30_000)
    item = struct.pack("<II", len(cover), 2) + b"Cover Art\0" + cover
    header, footer = (
        b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, flags)
        for flags in (0xA0000000, 0x80000000)
    )
    ape_tag, id3v1_tag = header + item + footer, b"TAG" + b"x" * 125
    digests = {probe_digest(data + tag) for tag in (ape_tag, id3v1_tag, ape_tag + id3v1_tag)}
    assert digests == {probe_digest(data)}
