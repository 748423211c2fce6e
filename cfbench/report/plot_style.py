"""The style that all plots share, and rendering of a plot to an image."""

import colorsys
import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, override

import matplotlib
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cfbench._formatting.text import escape_unprintable
from cfbench.report.document import Plot

BLUE, GREY, FOREGROUND_COLOUR = "#2166ac", "#8a94a0", "#1d2733"
_PALETTE = (
    "#1f77b4", "#e6710b", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf",
    "#a3a514", "#393b79", "#006d5b", "#ad1f6b", "#e0b000", "#555555", "#7fb2e5", "#f2917f",
    "#7bc96f", "#5b2a86", "#c49c6b", "#4d5e00",
)  # fmt: skip
# Narrow enough that the text is at least 10 px high when a plot is scaled to a phone's screen.
_FIGURE_WIDTH_INCHES = 4.6

_RC_PARAMS: Any = {
    "text.parse_math": False,  # A label such as $x$ is literal text.
    "font.size": 10,
    "axes.titlesize": 10,
    "figure.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cfbench",
    "pdf.fonttype": 42,
    "savefig.dpi": 130,
}


@contextmanager
def _apply_style() -> Iterator[None]:
    """Set `_RC_PARAMS` in the block, and restore the caller's settings after it."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class StyledFigure(Figure):
    """A figure that keeps the shared style whenever it is drawn, and displays in a notebook.

    matplotlib creates ticks and embeds fonts with the settings at the time of drawing.
    """

    @override
    def draw(self, renderer: Any) -> None:
        with _apply_style():
            super().draw(renderer)

    @override
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with _apply_style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """Return the image for IPython, which has no formatter for a figure without pyplot."""
        return _encode_figure(self, "png")


def get_palette_colour(index: int) -> str:
    """Return a distinct colour per `index`. Beyond `_PALETTE`, hues advance by the golden angle."""
    if index < len(_PALETTE):
        return _PALETTE[index]
    return to_hex(colorsys.hls_to_rgb(index * 0.382 % 1, 0.3 + 0.12 * (index % 3), 0.85))


def create_figure(
    height: float, row_count: int = 1, column_count: int = 1, width: float = _FIGURE_WIDTH_INCHES
) -> tuple[Figure, Any]:
    """Return a figure, sized in inches, and a flat list of its axes.

    It does not use pyplot, so it needs no display.
    """
    figure = StyledFigure(figsize=(width, height), layout="constrained")
    return figure, list(figure.subplots(row_count, column_count, squeeze=False).flat)


def wrap_label(text: str, width: int = 52) -> str:
    """Wrap `text` to at most four lines of `width` characters, eliding any further middle lines.

    Labels are wrapped and not truncated, since two names can differ at any position.
    """
    lines = textwrap.wrap(escape_unprintable(text), width)
    return "\n".join(lines if len(lines) <= 4 else [*lines[:2], "…", lines[-1]])


def count_lines(labels: Iterable[str]) -> int:
    return sum(label.count("\n") + 1 for label in labels)


def add_marker_legend(axes: Any, filled_marker_label: str) -> None:
    """Add a legend above `axes`: a hollow marker for train, and a filled one for another part."""
    handles = [
        Line2D([], [], ls="", marker="o", color=FOREGROUND_COLOUR, mfc=face_colour)
        for face_colour in ("white", FOREGROUND_COLOUR)
    ]
    labels = ["train", filled_marker_label]
    style = {"ncols": 2, "borderpad": 0, "borderaxespad": 0.2, "handletextpad": 0}
    axes.legend(handles, labels, loc="lower right", bbox_to_anchor=(1, 1), **style)


def set_log_x_scale(axes: Any) -> None:
    """Make the x axis logarithmic, with plain tick labels, since mathtext is disabled."""
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(matplotlib.ticker.NullLocator())


def draw_plot(plot: Plot) -> Figure:
    """Return the figure of `plot`, in the shared style."""
    with _apply_style():
        return plot.draw_figure()


def render_plot(plot: Plot, image_format: str) -> bytes:
    """Draw `plot` in the shared style, and return it in `image_format`: "png", "pdf" or "svg"."""
    figure = draw_plot(plot)
    # If savefig ran the layout engine, it would draw the figure twice.
    if engine := figure.get_layout_engine():
        with _apply_style():
            engine.execute(figure)
        figure.set_layout_engine(None)
    return _encode_figure(figure, image_format)


def _encode_figure(figure: Figure, image_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format)
    return buffer.getvalue()
