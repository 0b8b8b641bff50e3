"""The shared figure style, and the wrapping and escaping of user-supplied text."""

import textwrap
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.ticker import ScalarFormatter

# A colour-blind-safe palette: Okabe and Ito's without the yellow, and three of Paul Tol's colours.
# The second ten are tints and shades that are not distinct enough, so their lines are dashed.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#222222"),
    *("#003F63", "#F09A6B", "#00573F", "#8E4F9F", "#8A5F00", "#2E8794"),
    *("#9590D6", "#D6404E", "#7DC47A", "#999999"),
)
MARKERS = "os^DvPX"
LINE_STYLES = ("-", "--", ":", "-.")
BLACK, GREY, LIGHT_GREY = "#222222", "#666666", "#E6E6E6"
SMALL_FONT_SIZE = 8.5  # points
CHAR_WIDTH = 0.078  # inches, of a digit or a typical letter
RC_PARAMS: dict[Any, Any] = {
    **dict.fromkeys(("figure.facecolor", "axes.facecolor", "patch.edgecolor"), "white"),
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), BLACK),
    **dict.fromkeys(("xtick.color", "ytick.color"), BLACK),
    **dict.fromkeys(("xtick.direction", "ytick.direction"), "out"),
    **dict.fromkeys(("xtick.top", "ytick.right", "axes.grid"), False),
    **dict.fromkeys(("xtick.bottom", "ytick.left", "axes.axisbelow"), True),
    "lines.solid_capstyle": "round",
    "font.family": ["sans-serif"],
    "font.sans-serif": ["DejaVu Sans", "Verdana"],  # of the same width, for a browser
    "font.size": 9.5,
    "text.usetex": False,
    "text.parse_math": True,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.labelsize": 9.5,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "xtick.major.width": 0.7,
    "ytick.major.width": 0.7,
    "lines.linewidth": 1.8,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9.5,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    "pdf.fonttype": 42,  # journals reject the default Type 3
    "svg.hashsalt": "longclust",
}


class InlineExponentFormatter(ScalarFormatter):
    """Labels a tick as 4.7e6. Matplotlib's offset text is easily missed and overlaps the title."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) + super().get_offset().removeprefix("1") if x else "0"

    def get_offset(self) -> str:
        return ""


@contextmanager
def use_theme() -> Iterator[None]:
    """Apply `RC_PARAMS` temporarily, as a context manager or a decorator."""
    # Not rc_context: it would also undo what a notebook's backend sets up at the first figure.
    previous = {name: mpl.rcParams[name] for name in RC_PARAMS}
    mpl.rcParams.update(RC_PARAMS)
    try:
        yield
    finally:
        mpl.rcParams.update(previous)


def get_color(cluster_index: int) -> str:
    """The colour of a cluster, or grey for index -1 (unassigned)."""
    return COLORS[cluster_index % len(COLORS)] if cluster_index >= 0 else GREY


def get_line_style(cluster_index: int, show_markers: bool = True) -> dict[str, Any]:
    """Keyword arguments of `Axes.plot` that identify a cluster, even in greyscale."""
    return {
        "color": get_color(cluster_index),
        "linestyle": LINE_STYLES[cluster_index // 10 % len(LINE_STYLES)],
        "marker": MARKERS[cluster_index % len(MARKERS)] if show_markers else "",
    }


def measure_width(text: str) -> int:
    """The width of `text` in Latin letters. An East Asian wide character counts as two."""
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in text)


def wrap_label(text: object, width: int = 40, max_lines: int = 2) -> str:
    """Wrap `text` at `width` characters, truncate it to `max_lines`, and escape mathtext."""
    text = " ".join(str(text).split())
    if measure_width(text) > len(text):
        width = max(width * len(text) // measure_width(text), 3)
    lines = textwrap.wrap(text, width) or [""]
    if len(lines) > max_lines:
        tail = " ".join(lines[max_lines - 1 :])  # similar names usually differ at the end
        lines[max_lines - 1 :] = [f"{tail[: width // 2]}…{tail[width // 2 + 1 - width :]}"]
    return "\n".join(lines).replace("$", r"\$")
