"""`listen`: write a track, or its resynthesized harmony, as a WAV file."""

import io
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from pydantic import Field

from msdmine.commands.inspection.show import resolve_single_query
from msdmine.core.ragged import Array
from msdmine.errors import InputError, UsageError
from msdmine.features import resynthesis
from msdmine.features.beat_chroma import compute_beat_chroma, compute_frame_edges
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions, Location
from msdmine.runtime.output import get_suffix, write_file
from msdmine.runtime.queries import Query

_MAX_DURATION_S = 3600.0


class Options(CommandOptions):
    positional = ("track",)

    track: str
    """A track id, a file, or words of an artist and title."""
    output: Location
    """The .wav file to write."""
    beat_chroma: bool = False
    """Write only the harmony: each beat's chroma as Shepard tones."""
    start: float = Field(default=0, ge=0)
    """The start time in the track, in seconds."""
    seconds: float = Field(default=_MAX_DURATION_S, gt=0, le=_MAX_DURATION_S)
    """The maximum duration to write, in seconds."""


def run(context: QueryContext, options: Options) -> dict[str, Any]:
    if get_suffix(options.output) != ".wav":
        raise UsageError(f"output {options.output} must end in .wav")
    query = resolve_single_query(context, options.track)
    samples, signal_type = render_audio(
        context,
        query,
        beat_chroma=options.beat_chroma,
        start_s=options.start,
        duration_s=options.seconds,
    )
    write_file(options.output, encode_wav(samples), context.snapshot.store.options)
    seconds = round(len(samples) / resynthesis.SAMPLE_RATE, 3)
    return {"query": query.text, "output": options.output, "sound": signal_type, "seconds": seconds}


def format_summary(result: dict[str, Any]) -> str:
    return f"Wrote {result['seconds']:.1f} s of {result['sound']} to {result['output']}"


def render_audio(
    context: QueryContext,
    query: Query,
    *,
    beat_chroma: bool,
    start_s: float = 0,
    duration_s: float = _MAX_DURATION_S,
) -> tuple[Array, str]:
    """Return mono samples at `resynthesis.SAMPLE_RATE`, and the name of the signal type."""
    batch = query.batch
    interval: dict[str, Any] = {"start_s": start_s, "stop_s": start_s + duration_s}
    if len(batch["chroma"][0]) == 0:
        raise InputError(f"{query.text} has no segments to play; ingest its song file")
    if beat_chroma:
        samples = resynthesis.synthesize_shepard_tones(*compute_beat_chroma(batch, 0), **interval)
        signal_type = "beat chroma"
    elif batch.has_audio:
        from msdmine.runtime.source_files import get_query_source, map_source_files

        decode, reference = (
            partial(_decode_interval, **interval),
            get_query_source(context, query.row, query.path),
        )
        [samples] = map_source_files(decode, context.source_options, [reference])
        signal_type = "audio"
    else:
        chroma, timbre, loudness = (batch[name][0] for name in ("chroma", "timbre", "loudness"))
        edges_s = compute_frame_edges(batch.get_frame_times_s(0))
        samples = resynthesis.resynthesize_segments(chroma, timbre, loudness, edges_s, **interval)
        signal_type = "resynthesis"
    if len(samples) == 0:
        raise InputError(f"{query.text} has no {signal_type} after {start_s:g} s")
    return samples, signal_type


def encode_wav(samples: Array) -> bytes:
    from msdmine.sources.audio.reader import write_wav

    buffer = io.BytesIO()
    write_wav(buffer, samples, resynthesis.SAMPLE_RATE)
    return buffer.getvalue()


def _decode_interval(file: BinaryIO, *, start_s: float, stop_s: float) -> Array:
    from msdmine.sources.audio.reader import decode_audio

    start, stop = (round(time_s * resynthesis.SAMPLE_RATE) for time_s in (start_s, stop_s))
    parts, position = [], 0
    for block in decode_audio(file, resynthesis.SAMPLE_RATE):
        parts.append(block[max(start - position, 0) : stop - position].copy())
        position += len(block)
        if position >= stop:
            break
    return np.concatenate(parts)
