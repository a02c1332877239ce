"""Decoding of an audio or video file to mono samples at a fixed rate."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import av
import numpy as np
import soxr

from msdmine.core.ragged import Array
from msdmine.errors import BadFileError
from msdmine.sources.audio.container import Container

_SAMPLE_RATES = range(1000, 768_001)
_DSD_SAMPLE_RATES = (1_411_200, 2_822_400)  # As FFmpeg decodes DSD256 and DSD512.
_BLOCK_VALUES, _BUFFER_VALUES = 2**16, 2**19
_SAMPLE_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_MAX_AMPLITUDE = 1e6
# Channels cancel if their sum has less than this fraction of the first channel's power.
_MIN_MIX_POWER_RATIO = 0.05


class Decoder(Container):
    """A container whose frames are mixed to mono and resampled."""

    def iter_blocks(self, sample_rate: int) -> Iterator[Array]:
        """Yield the audio once, as consecutive finite mono float32 blocks."""
        return _buffer_items(self._iter_resampled(sample_rate), len)

    def _iter_resampled(self, sample_rate: int) -> Iterator[Array]:
        decoded = _buffer_items(self.iter_frames(_BLOCK_VALUES), _count_values)
        for rate, frames in groupby(decoded, lambda frame: frame.sample_rate):
            if rate not in _SAMPLE_RATES and rate not in _DSD_SAMPLE_RATES:
                raise BadFileError(f"its sample rate of {rate} Hz is outside 1 to 768 kHz")
            if rate == sample_rate:
                yield from map(self._mix_to_mono, frames)
            else:
                resampler = soxr.ResampleStream(rate, sample_rate, 1)
                yield from map(resampler.resample_chunk, map(self._mix_to_mono, frames))
                yield resampler.resample_chunk(np.empty(0, np.float32), last=True)

    @np.errstate(over="ignore", invalid="ignore")
    def _mix_to_mono(self, frame: av.AudioFrame) -> Array:
        channels = _split_channels(frame)
        mix = _average_channels(channels)
        power, first_power = mix @ mix, channels[0] @ channels[0]
        if not power + first_power < _MAX_AMPLITUDE**2 * len(mix):
            self.status = "damaged"
            return _average_channels([np.where(np.abs(x) < _MAX_AMPLITUDE, x, 0) for x in channels])
        is_cancelled = power < _MIN_MIX_POWER_RATIO * first_power / len(channels) ** 2
        return channels[0].copy() if is_cancelled else mix


def _buffer_items[T](items: Iterator[T], get_size: Callable[[T], int]) -> Iterator[T]:
    """Buffer `items`, because stages that alternate often evict each other from the CPU cache."""
    buffer, total = [], 0
    for item in items:
        buffer.append(item)
        total += get_size(item)
        if total >= _BUFFER_VALUES:
            yield from buffer
            buffer, total = [], 0
    yield from buffer


def _count_values(frame: av.AudioFrame) -> int:
    return frame.samples * frame.layout.nb_channels


def _average_channels(channels: list[Array]) -> Array:
    return sum(channels[1:], channels[0]) * np.float32(1 / len(channels))


def _split_channels(frame: av.AudioFrame) -> list[Array]:
    """Return each channel as float32, with full scale at 1."""
    dtype = np.dtype(_SAMPLE_DTYPES[frame.format.packed.name])
    channel_count = frame.layout.nb_channels
    planes: Sequence[Any] = frame.planes  # PyAV's stubs omit the buffer protocol.
    if frame.format.is_planar:
        channels = [np.frombuffer(plane, dtype, frame.samples) for plane in planes]
    else:
        interleaved = np.frombuffer(planes[0], dtype, frame.samples * channel_count)
        channels = [interleaved[channel::channel_count] for channel in range(channel_count)]
    channels = [np.ascontiguousarray(channel, np.float32) for channel in channels]
    if dtype.kind != "f":
        for channel in channels:
            channel *= 2.0 ** (1 - 8 * dtype.itemsize)
            if dtype.kind == "u":
                channel -= 1
    return channels
