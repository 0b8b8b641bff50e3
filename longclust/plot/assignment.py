"""Figures of assignment certainty, and of how assignments change with k."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from longclust._kernels.runtime import Floats, Ints
from longclust.plot.artists import add_cluster_legend
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.inputs import get_cluster_indices, get_displayed_result, sample_subjects
from longclust.plot.style import BLACK, CHAR_WIDTH, SMALL_FONT_SIZE, get_color, use_theme
from longclust.results.result import Result

MAX_SUBJECTS = 3000  # per cluster
MAX_COLUMNS = 150  # per cluster; beyond it, adjacent subjects are averaged
CLUSTER_SPACING = 0.012  # as a fraction of all subjects
BAR_HALF_WIDTH = 0.008  # as a fraction of the panel's width
LABEL_BBOX = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.8}


@use_theme()
def probabilities(result: Result, *, ax: Any = None) -> AxesOrArray:
    """Draw each subject's probabilities, or fuzzy memberships, as a stacked column.

    A result without its subjects gives each cluster's mean instead.

    Parameters
    ----------
    result : Result
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3)
    >>> lc.plot.probabilities(result).get_ylabel()
    'Probability'
    """
    result = get_displayed_result(result)
    canvas = Canvas(ax, row_height=2.6)
    (panel,) = canvas.axes
    quantity, sizes = result.membership_name, result.sizes.values
    means = result.by_cluster("mean_probability").values
    if result.data is None:
        cluster_values = list(np.diag(means)[:, None])
        caption = f"Each bar is the mean {quantity} of a cluster's subjects for their own cluster."
    else:
        sample = sample_subjects(result, MAX_SUBJECTS)
        values = replace(result, data=sample.data).probabilities.values
        cluster_values = [values[sample.cluster_indices == j] for j in range(result.k)]
        averaging = ", or the mean of a few" if sizes.max() > MAX_COLUMNS else ""
        caption = (
            f"Each column is a subject{averaging}, with its {quantity} for each cluster stacked, "
            f"its own at the bottom. {sample.note}"
        )
    widths = sizes / sizes.sum()
    starts = np.cumsum(widths + CLUSTER_SPACING) - widths - CLUSTER_SPACING
    for j in np.flatnonzero(sizes).tolist():
        _draw_stacked_columns(panel, cluster_values[j], j, starts[j], widths[j])
    has_label = (widths + CLUSTER_SPACING) * canvas.panel_width > 5 * CHAR_WIDTH
    panel.set_xticks((starts + widths / 2)[has_label], [f"{mean:.2f}" for mean in means[has_label]])
    panel.set(xlim=(-CLUSTER_SPACING, starts[-1] + widths[-1]), ylim=(0, 1))
    panel.set_xlabel(f"Subjects by cluster, and their mean {quantity} for it")
    panel.set_ylabel(quantity.capitalize())
    panel.tick_params(bottom=False)
    add_cluster_legend(canvas, result, use_patches=True)
    caveat = "Memberships are not probabilities." if quantity == "membership" else ""
    if result.method == "kmeans":
        caveat = "K-means probabilities assume equal shares, and are not calibrated."
    return canvas.finalize_figure(caption, caveat)


@use_theme()
def flow(result: Result, *, ax: Any = None) -> AxesOrArray:
    """Draw how subjects move between clusters from each k to the next.

    Parameters
    ----------
    result : Result
        Subjects keep the colour of their cluster at the k that it shows.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), [2, 3])
    >>> ax = lc.plot.flow(result)
    """
    result = get_displayed_result(result)
    ks = list(result.models)
    labels = np.array([get_cluster_indices(result.select(k)) for k in ks])
    is_assigned = (labels >= 0).all(axis=0)
    labels = labels[:, is_assigned]
    color_indices = labels[ks.index(result.k)]
    n_subjects = labels.shape[1]
    half_width = min(BAR_HALF_WIDTH * len(ks), 0.15)
    canvas = Canvas(ax)
    (panel,) = canvas.axes
    tops = [_compute_bar_tops(labels[0], ks[0], color_indices.astype(float))]
    for i, (left_labels, right_labels) in enumerate(pairwise(labels)):
        tops.append(_compute_bar_tops(right_labels, ks[i + 1], tops[i][left_labels]))
        x = np.linspace(i + half_width, i + 1 - half_width, 24)
        _draw_ribbons(panel, x, tops[i][left_labels], tops[i + 1][right_labels], color_indices)
    has_size_labels = canvas.panel_width / len(ks) > (len(f"{n_subjects:,}") + 2) * CHAR_WIDTH
    text_style: dict[str, Any] = {"va": "center", "size": SMALL_FONT_SIZE, "bbox": LABEL_BBOX}
    for i, k in enumerate(ks):
        sizes = np.bincount(labels[i], minlength=k)
        colors = [get_color(j) for j in range(k)] if k == result.k else BLACK
        panel.bar(i, sizes / n_subjects, 2 * half_width, tops[i], color=colors, linewidth=0)
        for y, size in zip(tops[i] + sizes / n_subjects / 2, sizes, strict=True):
            if has_size_labels and size / n_subjects > 0.025:
                panel.text(i + 2 * half_width, y, f"{size:,}", **text_style)
    panel.set_xticks(range(len(ks)), map(str, ks))
    panel.set_xlim(-4 * half_width, len(ks) - 1 + 10 * half_width)
    panel.set(yticks=[], xlabel="k, the number of clusters")
    panel.yaxis.set_inverted(True)
    panel.spines[:].set_visible(False)
    panel.tick_params(bottom=False)
    add_cluster_legend(canvas, result, use_patches=True)
    return canvas.finalize_figure(
        "Bars are clusters, with their sizes where there is room. Ribbons are subjects, coloured "
        f"by their cluster at k = {result.k}.",
        "" if is_assigned.all() else f"Left out: {(~is_assigned).sum():,} unassigned.",
    )


def _draw_stacked_columns(ax: Axes, values: Floats, index: int, start: float, width: float) -> None:
    """Draw the probabilities of the members of cluster `index`, most certain member first."""
    order = [index, *(j for j in range(values.shape[1]) if j != index)]
    values = values[np.argsort(-values[:, index])][:, order]
    edges = np.linspace(0, len(values), min(len(values), MAX_COLUMNS) + 1).round().astype(int)
    columns = np.add.reduceat(values, edges[:-1]) / np.diff(edges)[:, None]
    levels = np.pad(columns.cumsum(axis=1), ((0, 0), (1, 0))).repeat(2, axis=0).T
    x = (start + width * edges / len(values)).repeat(2)[1:-1]
    polygons = [_build_polygon(x, low, high) for low, high in pairwise(levels)]
    colors = [get_color(j) for j in order]
    ax.add_collection(PolyCollection(polygons, facecolors=colors, linewidths=0))


def _compute_bar_tops(labels: Ints, k: int, previous_y: Floats) -> Floats:
    """The top of each bar, stacked by its members' mean `previous_y` so that few ribbons cross."""
    sizes = np.bincount(labels, minlength=k)
    order = np.argsort(np.bincount(labels, previous_y, k) / np.maximum(sizes, 1), kind="stable")
    steps = sizes[order] / sizes.sum() + 2 * CLUSTER_SPACING
    return (np.cumsum(steps) - steps - steps.sum() / 2)[np.argsort(order)]


def _draw_ribbons(ax: Axes, x: Floats, left: Floats, right: Floats, color_indices: Ints) -> None:
    """`left` and `right` are the tops of each subject's bars at two consecutive values of k."""
    transitions = pd.DataFrame({"left": left, "right": right, "color": color_indices})
    ribbons = transitions.value_counts(normalize=True).rename("share").reset_index()
    for side, other_side in (("left", "right"), ("right", "left")):
        ribbons = ribbons.sort_values([side, other_side, "color"])
        ribbons[f"{side}_end"] = ribbons[side] + ribbons.groupby(side)["share"].cumsum()
    easing = (1 - np.cos(np.linspace(0, np.pi, len(x)))) / 2
    ends = ribbons[["left_end", "right_end"]].to_numpy() @ np.array([1 - easing, easing])
    starts = ends - ribbons[["share"]].to_numpy()
    polygons = [_build_polygon(x, start, end) for start, end in zip(starts, ends, strict=True)]
    colors = [get_color(j) for j in ribbons["color"]]
    ax.add_collection(PolyCollection(polygons, facecolors=colors, alpha=0.55, linewidths=0))


def _build_polygon(x: Floats, low: Floats, high: Floats) -> Floats:
    """The vertices of the area between the curves `low` and `high`."""
    return np.column_stack([np.append(x, x[::-1]), np.append(high, low[::-1])])
