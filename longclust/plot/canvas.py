"""The layout of a figure: its panels, legend and caption."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from math import ceil
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from longclust.errors import InputError
from longclust.plot import style
from longclust.plot.fonts import add_fallback_fonts
from longclust.plot.style import CHAR_WIDTH, GREY, SMALL_FONT_SIZE, measure_width, wrap_label

FIGURE_WIDTH = 7.2  # inches: the full width of a journal's page
LINE_HEIGHT = 0.19  # inches, of a line of text

AxesOrArray = Any

_is_report_mode = ContextVar("is_report_mode", default=False)


@contextmanager
def use_report_mode() -> Iterator[None]:
    """Create figures outside pyplot, and store each caption as the figure's label, undrawn."""
    with _is_report_mode.set(True):
        yield


class Canvas:
    """A grid of panels on the caller's `ax`, or in a new figure if `ax` is None.

    There are `n_blocks` blocks of `n_panels` panels, and each block starts on a new row.
    """

    def __init__(
        self,
        ax: Any,
        n_panels: int = 1,
        max_columns: int = 1,
        row_height: float = 3.8,
        n_blocks: int = 1,
    ) -> None:
        self.n_columns = min(max_columns, n_panels)
        n_rows = ceil(n_panels / self.n_columns)
        shape = (n_rows * n_blocks, self.n_columns)
        cells = [i * n_rows * self.n_columns + j for i in range(n_blocks) for j in range(n_panels)]
        self.figure: Figure | None = None  # None if the caller owns the figure
        if ax is None:
            # 72 dpi is the resolution of SVG.
            create_figure: Any = partial(Figure, dpi=72) if _is_report_mode.get() else plt.figure
            size = (FIGURE_WIDTH, row_height * shape[0])
            self.figure = figure = create_figure(figsize=size, layout="constrained")
            figure.get_layout_engine().set(w_pad=0.06, h_pad=0.06)
            grid = figure.add_gridspec(*shape)
            self.axes: list[Axes] = [figure.add_subplot(grid[cell]) for cell in cells]
        else:
            self.axes = _resolve_axes(ax, shape, cells)
        for panel in self.axes:
            panel.spines[["top", "right"]].set_visible(False)
            panel.yaxis.set_major_formatter(style.InlineExponentFormatter())
        self.blocks = [self.axes[i * n_panels : (i + 1) * n_panels] for i in range(n_blocks)]

    @classmethod
    def create_facet_grid(cls, ax: Any, n_variables: int, n_panels: int) -> Canvas:
        """A block of `n_panels` panels for each variable, in evenly filled rows."""
        n_rows = ceil(n_panels / (6 if n_variables > 1 else 4))
        row_height = {1: 3.8 if n_panels == 1 else 2.7, 2: 2.0}.get(n_rows * n_variables, 1.6)
        return cls(ax, n_panels, ceil(n_panels / n_rows), row_height, n_variables)

    @property
    def panel_width(self) -> float:
        """The approximate length of a panel's x axis, in inches."""
        if self.figure:
            return (FIGURE_WIDTH - 0.9) / self.n_columns - 0.2
        return self.axes[0].bbox.width / self.axes[0].figure.dpi

    @property
    def max_title_length(self) -> int:
        return max(int(self.panel_width / CHAR_WIDTH), 8)

    def share_y_axis(self, panels: Sequence[Axes], label: str) -> None:
        """Give `panels` common y limits, and label only the first panel of each row."""
        limits = np.array([p.get_ylim() for p in panels if np.isfinite(p.dataLim.y0)] or [(0, 1)])
        for i, panel in enumerate(panels):
            panel.set_ylim(limits.min(), limits.max())
            panel.locator_params("y", nbins=5)
            if i % self.n_columns:
                panel.tick_params(labelleft=False)
            else:
                panel.set_ylabel(label)

    def remove_repeated_labels(self) -> None:
        """Keep one title and one set of x labels in each column of a facet grid."""
        if not self.figure:
            return
        for i, panels in enumerate(self.blocks):
            is_last = i == len(self.blocks) - 1
            for panel in panels[: -self.n_columns] if is_last else panels:
                panel.set_xlabel("")
            if len(panels) == self.n_columns:
                for panel in panels:
                    panel.tick_params(labelbottom=is_last)
                    if i:
                        panel.set_title("")

    def add_title(self, text: str) -> None:
        """Add `text` above the panels of a figure that has no legend."""
        if text and self.figure:
            self.figure.suptitle(text, x=0.01, ha="left", size="medium")
            self._increase_height(1)
        elif text:
            self.axes[0].set_title(f"{text}\n{self.axes[0].get_title('left')}")

    def add_legend(self, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
        """Add a legend above the panels, or in the caller's first. `labels` must be escaped."""
        options: dict[str, Any] = {"title": title or None, "alignment": "left"}
        if not self.figure:
            n_columns = ceil(len(labels) / 10)
            self.axes[0].legend(handles, labels, loc="best", ncols=n_columns, **options)
            return
        max_length = max(measure_width(line) for label in labels for line in label.split("\n"))
        max_columns = max(int(FIGURE_WIDTH / (max_length * CHAR_WIDTH * 0.9 + 0.5)), 1)
        n_rows = ceil(len(labels) / max_columns)
        n_columns = ceil(len(labels) / n_rows)
        self.figure.legend(handles, labels, loc="outside upper left", ncols=n_columns, **options)
        self._increase_height(n_rows * max(text.count("\n") + 1 for text in labels) + bool(title))

    def finalize_figure(self, *sentences: str) -> AxesOrArray:
        """Caption a new figure with `sentences`, add fallback fonts, and return the axes."""
        caption = " ".join(filter(None, sentences))
        if self.figure and _is_report_mode.get():
            self.figure.set_label(caption)
        elif self.figure and caption:
            text = wrap_label(caption, int(FIGURE_WIDTH * 14), 8)
            self.figure.supxlabel(text, x=0.01, ha="left", size=SMALL_FONT_SIZE, color=GREY)
            self._increase_height(text.count("\n") + 1)
        add_fallback_fonts([self.figure] if self.figure else self.axes)
        return self.axes[0] if len(self.axes) == 1 else np.array(self.axes)

    def _increase_height(self, n_lines: int) -> None:
        assert self.figure
        self.figure.set_figheight(self.figure.get_figheight() + n_lines * LINE_HEIGHT)


def _resolve_axes(ax: Any, shape: tuple[int, int], cells: list[int]) -> list[Axes]:
    """An Axes for each of `cells`: those in `ax`, or one subplot divided into a grid of `shape`."""
    axes = list(np.ravel(np.asarray(ax, object)))
    if not all(isinstance(panel, Axes) for panel in axes):
        raise InputError(f"ax must be matplotlib Axes, not {type(ax).__name__}.")
    if len(axes) >= len(cells):
        return axes[: len(cells)]
    if len(axes) != 1 or not (subplot_spec := axes[0].get_subplotspec()):
        raise InputError(
            f"This figure has {len(cells)} panels and ax holds {len(axes)}. Pass an Axes for each, "
            "or one subplot to divide among them."
        )
    grid = subplot_spec.subgridspec(*shape)
    axes[0].set_subplotspec(grid[0])
    return [axes[0], *(axes[0].figure.add_subplot(grid[cell]) for cell in cells[1:])]
