"""Pairs of songs and covers for the cover benchmarks."""

from benchmarks.harness import Config
from tests.support.cover_songs import Streams, compose_song, read_covers80, synthesize_streams


def load_cover_pairs(config: Config) -> tuple[list[Streams], str]:
    """Return tracks and the name of their source. Tracks `2n` and `2n + 1` are one pair."""
    if directory := config.find_data("covers80"):
        return read_covers80(directory), "covers80"
    versions = [(number, key) for number in range(config.select_size(2, 20)) for key in (0, 3)]
    tracks = [
        synthesize_streams(
            compose_song(number, bars_per_section=24), key=key, tempo=120 + 5 * key, seed=seed
        )
        for seed, (number, key) in enumerate(versions)
    ]
    return tracks, "synthetic songs"
