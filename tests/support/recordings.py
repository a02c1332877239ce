"""Audio files and noise for benchmarks and tests."""

import io
from collections.abc import Mapping
from pathlib import Path

import av
import numpy as np

from msdmine.core.ragged import Array
from msdmine.features.config import AudioFeatureConfig
from msdmine.sources.audio.reader import decode_audio

WESNOTH = sorted(Path("/usr/share/games/wesnoth/1.16/data/core/music").glob("*.ogg"))
SINGULARITY = sorted(Path("/usr/share/games/singularity/music").glob("*.ogg"))

_DEFAULT_SAMPLE_RATE = AudioFeatureConfig().sample_rate
_ENCODINGS = {
    "mp3": ("mp3", "libmp3lame"),
    "flac": ("flac", "flac"),
    "m4a": ("ipod", "aac"),
    "aac": ("adts", "aac"),
    "opus": ("ogg", "libopus"),
    "webm": ("webm", "libopus"),
    "wav": ("wav", "pcm_s16le"),
    "float.wav": ("wav", "pcm_f32le"),
}


def encode_audio(
    samples: Array,
    sample_rate: int,
    file_format: str,
    *,
    kbps: int = 128,
    tags: Mapping[str, str] | None = None,
) -> bytes:
    """Encode (n_samples,) or (n_samples, n_channels) `samples` in a format such as "mp3".

    The MP3 encoder of PyAV 19.2 fails to flush more than about 1 s at 44.1 kHz and 128 kbit/s.
    """
    planes = np.ascontiguousarray(np.atleast_2d(samples.T), np.float32)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[len(planes)]
    container, codec = _ENCODINGS[file_format]
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        output.metadata.update(tags or {})
        rate = 48000 if codec == "libopus" else sample_rate
        stream = output.add_stream(codec, rate, layout=layout)
        stream.cctx.bit_rate = 1000 * kbps
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate, frame.pts = sample_rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def read_samples(source: Path | io.BytesIO, sample_rate: int = _DEFAULT_SAMPLE_RATE) -> Array:
    with source.open("rb") if isinstance(source, Path) else source as file:
        return np.concatenate(list(decode_audio(file, sample_rate)))


def add_pink_noise(samples: Array, snr_db: float, rng: np.random.Generator) -> Array:
    """Add noise with equal power in every octave, `snr_db` below the signal's power."""
    spectrum = np.fft.rfft(rng.standard_normal(len(samples)))
    spectrum[: len(spectrum) // 500 + 1] = 0  # Below 22 Hz at 22,050 Hz, it would mask nothing.
    noise = np.fft.irfft(spectrum / np.sqrt(np.arange(len(spectrum)).clip(1)), len(samples))
    return (samples + noise * samples.std() / noise.std() / 10 ** (snr_db / 20)).astype(np.float32)
