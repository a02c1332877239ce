"""Rendering of panels as an image file."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from msdmine.core.formatting import format_duration, to_single_line
from msdmine.visualization.panels import Panel

_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # Dollar signs in a title must not be parsed as TeX.
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.edgecolor": "#bbbbbb",
    "xtick.color": "#555555",
    "ytick.color": "#555555",
}
_WIDTH_INCHES = 12
_PANEL_HEIGHT_INCHES = 1.5
_TITLE_HEIGHT_INCHES = 0.35


def draw_panels(title: str, panels: Sequence[Panel], duration_s: float, suffix: str) -> bytes:
    """Stack `panels` on a shared time axis, and encode them in the format of the file `suffix`."""
    heights = [panel.height for panel in panels]
    height_inches = _PANEL_HEIGHT_INCHES * sum(heights) + _TITLE_HEIGHT_INCHES * (len(panels) + 2)
    with rc_context(_STYLE):
        figure = Figure(figsize=(_WIDTH_INCHES, height_inches), dpi=130, layout="constrained")
        figure.suptitle(to_single_line(title)[:120], fontsize=13, fontweight="bold")
        grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
        for axes, panel in zip(grid[:, 0], panels, strict=True):
            _draw_panel(axes, panel, duration_s)
        axes.xaxis.set_major_locator(MaxNLocator(12, steps=[1, 1.5, 2, 3, 6], integer=True))
        axes.xaxis.set_major_formatter(
            lambda time_s, _: format_duration(time_s) if duration_s > 2 else f"{time_s:.2f} s"
        )
        return encode_figure(figure, suffix)


def encode_figure(figure: Figure, suffix: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Titles may be in any script.
        figure.savefig(buffer, format=suffix.removeprefix("."))
    return buffer.getvalue()


def _draw_panel(axes: Axes, panel: Panel, duration_s: float) -> None:
    values = panel.values
    if panel.kind == "spans":
        _draw_spans(axes, panel, duration_s)
    elif values.ndim == 2:
        colormap = "RdBu_r" if panel.kind == "signed" else "magma"
        extent = 0, duration_s, 0, 1
        axes.imshow(
            values, colormap, vmin=0, vmax=1, origin="lower", extent=extent, interpolation="nearest"
        )
    else:
        times_s = (np.arange(len(values)) + 0.5) * duration_s / len(values)
        if panel.kind == "area":
            axes.fill_between(times_s, values, linewidth=0)
        else:
            axes.plot(times_s, values, ".", markersize=2)
    axes.set(title=to_single_line(panel.title), xlim=(0, duration_s), ylim=(0, 1), aspect="auto")
    axes.set_yticks(
        [y for y, _ in panel.ticks], [to_single_line(label)[:24] for _, label in panel.ticks]
    )


def _draw_spans(axes: Axes, panel: Panel, duration_s: float) -> None:
    for tick_index, (y, _) in enumerate(panel.ticks):
        x_ranges = [(onset, offset - onset) for onset, offset, i in panel.spans if i == tick_index]
        y_range = y - 0.4 / len(panel.ticks), 0.8 / len(panel.ticks)
        color = f"C{tick_index % 10}"
        # A white edge separates adjacent spans, but would hide a short one.
        edge_colors = ["white" if width > duration_s / 200 else color for _, width in x_ranges]
        axes.broken_barh(x_ranges, y_range, facecolor=color, edgecolor=edge_colors, linewidth=0.6)
