"""`demo`: synthesize a small, tagged library and mine it."""

import io
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msdmine.commands.jobs import mine
from msdmine.errors import UsageError
from msdmine.features.synthesis import STYLES, synthesize_song
from msdmine.io.locations import is_local, to_absolute
from msdmine.runtime.context import QueryContext
from msdmine.runtime.options import CommandOptions, Count, Location
from msdmine.runtime.output import write_file
from msdmine.runtime.planner import Result, StepRequest

DEFAULT_COLLECTION = "demo.msdmine"

_SAMPLE_RATE = 22050
_DURATION_S = 15
_BANDS_PER_STYLE = 4
_ADJECTIVES = ("Amber", "Hollow", "Midnight", "Paper", "Quiet", "Silver", "Slow", "Winter")
_NOUNS = ("Bridges", "Echo", "Garden", "Harbour", "Lanterns", "Rain", "Signal", "Tide")
_QUERY_FILE_NAME = "unknown.flac"  # A song that is not ingested, for trying `classify`.

format_summary = mine.format_summary


class Options(CommandOptions):
    library: Location | None = None
    """The directory for the songs. Default: beside the collection, with the suffix -songs."""
    songs: Count = 3
    """The number of songs by each of the 20 bands."""


class _Song(NamedTuple):
    path: str
    style: str
    band: int
    number: int


def prepare_job(context: QueryContext, options: Options) -> None:
    """Write the songs that do not exist yet."""
    library = _get_library(context, options)
    if not all(source.startswith(library) for source in context.get_column("source").to_pylist()):
        raise UsageError(
            f"{context.snapshot.store.url} holds other music; run the demo in a new collection"
        )
    combinations = itertools.product(STYLES, range(_BANDS_PER_STYLE), range(options.songs))
    songs = [
        _Song(f"{library}/{style}/{band + 1}-{number + 1}.flac", style, band, number)
        for style, band, number in combinations
    ]
    songs.append(_Song(f"{library}/{_QUERY_FILE_NAME}", STYLES[-1], _BANDS_PER_STYLE, 0))
    missing_songs = [song for song in songs if not Path(song.path).exists()]
    context.executor.map_in_process(_write_song, missing_songs, "Synthesizing", "songs")


def expand(context: QueryContext, options: Options) -> list[StepRequest]:
    library = _get_library(context, options)
    return [StepRequest("mine", {"sources": [f"{library}/{style}" for style in STYLES]})]


def needs_report(context: QueryContext, options: Options) -> bool:
    return True


def describe_job(context: QueryContext, options: Options) -> Result:
    library = _get_library(context, options)
    paths = {"library": library, "unknown": f"{library}/{_QUERY_FILE_NAME}"}
    return mine.describe_job(context, options) | paths


def _get_library(context: QueryContext, options: Options) -> str:
    url = context.snapshot.store.url
    local_path = url if is_local(url) else to_absolute(DEFAULT_COLLECTION)
    return options.library or f"{local_path.removesuffix('.msdmine')}-songs"


def _write_song(song: _Song) -> None:
    import av

    band_index = STYLES.index(song.style) * _BANDS_PER_STYLE + song.band
    song_index = band_index + song.number * len(STYLES) * _BANDS_PER_STYLE
    titles = list(itertools.product(_ADJECTIVES, _NOUNS))
    samples = synthesize_song(song.style, song.band, song.number, _DURATION_S, _SAMPLE_RATE)
    frame = av.AudioFrame.from_ndarray(samples[np.newaxis], format="flt", layout="mono")
    frame.sample_rate = _SAMPLE_RATE
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="flac") as container:
        container.metadata.update(
            artist=f"{song.style.title()} Band {song.band + 1}",
            title=" ".join(titles[song_index * 27 % len(titles)]),  # 27 is coprime to 64.
            genre=song.style,
            date=str(1970 + 10 * song.band + 3 * song.number),
        )
        stream = container.add_stream("flac", rate=_SAMPLE_RATE, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    write_file(song.path, buffer.getbuffer(), {})
