"""A grid of harmonic patterns, each with its frequency and its closest example."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msdmine.core.formatting import format_count, format_duration, format_track_name, to_single_line
from msdmine.core.ragged import Array
from msdmine.search.patterns import FRAMES_PER_BAR

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")

_MAX_TRACK_NAME_LENGTH = 34

type _Rows = Sequence[Mapping[str, Any]]


def draw_patterns(
    chroma: Array, patterns: _Rows, examples: _Rows, degrees: Sequence[str], suffix: str
) -> bytes:
    """Draw (n_patterns, n_frames, 12) `chroma`, encoded in the format of the file `suffix`.

    `patterns` has one row per pattern, `examples` is sorted best first, and `degrees` labels the
    12 pitch classes.
    """
    from matplotlib.figure import Figure

    from msdmine.visualization.figure import encode_figure

    best_examples = {example["pattern"]: example for example in reversed(examples)}
    column_count = math.ceil(math.sqrt(len(chroma)))
    row_count = math.ceil(len(chroma) / column_count)
    figure = Figure(figsize=(3.2 * column_count, 2.9 * row_count), layout="constrained")
    for index, (patch, pattern) in enumerate(zip(chroma, patterns, strict=True), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        bar_numbers = range(1, len(patch) // FRAMES_PER_BAR + 1)
        extent = (1, bar_numbers.stop, -0.5, 11.5)
        axes.imshow(patch.T, "magma", origin="lower", aspect="auto", vmin=0, vmax=1, extent=extent)
        axes.set_xticks(bar_numbers, [f"bar {number}" for number in bar_numbers], ha="left")
        axes.set_yticks(range(12), degrees)
        axes.tick_params(labelsize=7)
        frequency = f"{pattern['share']:.1%}, in {format_count(pattern['tracks'], 'track')}"
        axes.set_title(f"Pattern {pattern['pattern']}: {frequency}", fontsize=10)
        if example := best_examples.get(pattern["pattern"]):
            axes.set_xlabel(_format_caption(example), fontsize=8, parse_math=False)
    return encode_figure(figure, suffix)


def _format_caption(example: Mapping[str, Any]) -> str:
    name = to_single_line(format_track_name(example))[:_MAX_TRACK_NAME_LENGTH]
    return f"{name}, at {format_duration(example['start_s'])}"
