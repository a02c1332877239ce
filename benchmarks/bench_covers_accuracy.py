"""Accuracy of each `evaluate covers` method, on covers80 and on rendered MIDI songs."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.cover_pairs import load_cover_pairs
from benchmarks.harness import Config
from benchmarks.results import Row, Table
from tests.support import midi
from tests.support.cover_midi import render_pair
from tests.support.cover_songs import write_song

_METHODS = ("funnel", "alignment", "vector", "jumps")


def run(config: Config) -> Iterator[Table]:
    tracks, origin = load_cover_pairs(config)
    directory = config.temp_directory / "songs"
    for number, streams in enumerate(tracks):
        write_song(directory / str(number // 2), number, streams)
    rows = _evaluate_methods(
        config, directory, f"{len(tracks) // 2} pairs from {origin}, as chroma"
    )
    if midi.is_available() and not config.is_tiny:
        directory = config.temp_directory / "midi"
        for number in range(len(midi.SONGS)):
            render_pair(number, 60, directory, config.temp_directory)
        label = f"{len(midi.SONGS)} pairs rendered from OpenMSX MIDI songs, as audio"
        rows += _evaluate_methods(config, directory, label)
    caption = "Mean average precision by `--method`, with each track as a query against all others."
    yield Table("accuracy", caption, rows, "Data")


def _evaluate_methods(config: Config, directory: Path, label: str) -> list[Row]:
    """Evaluate the songs in `directory`, which has one subdirectory per clique."""
    collection = config.create_collection(f"{directory.name}.msdmine", workers=0)
    collection.ingest(directory)
    collection.index(for_="covers")
    results = {
        name: collection.evaluate("covers", label="folder", method=name) for name in _METHODS
    }
    return [Row(label, result["map"], column=f"`{name}`") for name, result in results.items()]
