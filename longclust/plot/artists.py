"""Elements that figures share: subjects' curves, mean curves, legends and count tables."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from longclust._kernels.runtime import Floats, Ints
from longclust.plot.canvas import Canvas
from longclust.plot.inputs import format_cluster_titles, get_descriptive_title
from longclust.plot.style import BLACK, GREY, SMALL_FONT_SIZE, get_color, get_line_style, wrap_label
from longclust.plot.time_axis import TimeAxis, get_axis_label, get_observation_times
from longclust.results.mean_curves import interpolate_curves
from longclust.results.result import Result

TABLE_ROW_HEIGHT = 11.5  # points
MAX_VECTOR_POINTS = 8_000  # curves with more points are rasterized, to keep SVG and PDF small


def format_variable_label(
    source: xr.DataArray | xr.Dataset, name: Hashable, profile: str | None = None, width: int = 34
) -> str:
    """The title of the variable `name`, wrapped at `width`, and the name of its `profile`."""
    label = wrap_label(get_axis_label(source, name), width)
    return f"{label}\n({profile} profile)" if profile else label


def format_legend_labels(names: Iterable[Hashable], sizes: Iterable[int]) -> list[str]:
    titles = map(wrap_label, format_cluster_titles(names))
    return [f"{title} (n = {size:,})" for title, size in zip(titles, sizes, strict=True)]


def add_cluster_legend(
    canvas: Canvas, result: Result, use_patches: bool = False, hollow_markers: bool = False
) -> None:
    """Add a legend with each cluster's line or patch, title and size."""
    show_markers = hollow_markers or TimeAxis.from_result(result).has_markers
    marker_color = "white" if hollow_markers else None
    handles = [
        Patch(color=get_color(j))
        if use_patches
        else Line2D([], [], mfc=marker_color, **get_line_style(j, show_markers))
        for j in range(result.k)
    ]
    labels = format_legend_labels(result.names, result.sizes.values)
    canvas.add_legend(handles, labels, get_descriptive_title(result))


def draw_subjects(
    ax: Axes, data: xr.DataArray, variable: Hashable, colors: Sequence[Any], alpha_scale: float = 1
) -> None:
    """Draw a thin line through each subject's observed values, or a dot if there is only one."""
    points = np.stack([get_observation_times(data), data.sel(variable=variable).values], axis=-1)
    paths = [path[~np.isnan(path[:, 1])] for path in points]
    alpha = alpha_scale * float(np.clip(3.5 / np.sqrt(max(len(paths), 1)), 0.15, 0.7))
    curves = LineCollection(paths, colors=colors, linewidths=0.6, alpha=alpha, zorder=1)
    curves.set_rasterized(sum(map(len, paths)) > MAX_VECTOR_POINTS)
    ax.add_collection(curves)
    if dot_indices := [i for i, path in enumerate(paths) if len(path) == 1]:
        x, y = np.concatenate([paths[i] for i in dot_indices]).T
        ax.scatter(x, y, s=7, c=[colors[i] for i in dot_indices], alpha=alpha, lw=0, zorder=1)
    ax.autoscale_view()


def draw_mean(
    ax: Axes, time_axis: TimeAxis, mean: Floats, cluster_index: int, markers: bool, **style: Any
) -> None:
    """Draw a cluster's curve. It passes over NaN, and a single value always has a marker."""
    is_valid = ~np.isnan(mean)
    has_markers = (markers and time_axis.has_markers) or is_valid.sum() == 1
    options = get_line_style(cluster_index, bool(has_markers))
    options["markevery"] = is_valid
    options["path_effects"] = [withStroke(linewidth=3, foreground="white", alpha=0.7)]
    y = interpolate_curves(time_axis.x, mean[None], time_axis.x)[0]
    ax.plot(time_axis.x, y, zorder=3, **options | style)


def aggregate_counts_by_tick(time_axis: TimeAxis, ticks: Floats, counts: Floats) -> Ints:
    """`counts` by (cluster, tick). With irregular times, each is added to its nearest tick."""
    distances = np.abs(time_axis.x[:, None] - ticks)
    if not time_axis.is_irregular:
        return counts[:, distances.argmin(axis=0)]
    return counts @ (distances.argmin(axis=1)[:, None] == np.arange(len(ticks)))


def compute_count_table_height(k: int, max_rows: int) -> float:
    """The height of `draw_count_table` for `k` clusters, in inches."""
    return (1.5 + (k if k <= max_rows else 1)) * TABLE_ROW_HEIGHT / 72


def draw_count_table(
    ax: Axes, title: str, counts: Any, row_labels: list[str], max_rows: int, n_extra_lines: int = 0
) -> None:
    """Tabulate `counts` by (cluster, x tick) below `ax`, or their totals if over `max_rows`.

    `n_extra_lines` is the number of line breaks in the axis labels above the table.
    """
    totals = counts.sum(axis=0)
    rows = [(label, get_color(j), counts[j]) for j, label in enumerate(row_labels)]
    if len(rows) > max_rows:
        rows = [("All", BLACK, totals)]

    def add_text(text: str, x: float, row: int, x_coords: str, dx: float = 0, **style: Any) -> None:
        offset = (dx, -34 - 11 * n_extra_lines - (row + 0.7) * TABLE_ROW_HEIGHT)
        style.update(annotation_clip=False, size=SMALL_FONT_SIZE, in_layout=x_coords != "data")
        ax.annotate(text, (x, 0), offset, (x_coords, "axes fraction"), "offset points", **style)

    add_text(title, 0, 0, "axes fraction", color=GREY)
    half_width = 2.7 * len(f"{totals.max():,}")  # of the widest count, in points
    for i, (label, color, row_counts) in enumerate(rows, 1):
        add_text(wrap_label(label, 12, 1), 0, i, "axes fraction", -half_width, ha="right", c=color)
        for x, count in zip(ax.get_xticks(), row_counts, strict=True):
            add_text(f"{count:,}", x, i, "data", ha="center", color=color, gid="count")
