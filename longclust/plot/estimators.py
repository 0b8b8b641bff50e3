"""Figures of fuzzy memberships, and of the posteriors of ordered classes."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from longclust._kernels.runtime import Floats
from longclust.errors import InputError
from longclust.estimators.cmeans.measures import validate_memberships
from longclust.estimators.inputs import match_subjects
from longclust.estimators.ordinal.classes import encode_ranks, validate_row_labels
from longclust.plot.artists import format_legend_labels
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.style import GREY, get_color, get_line_style, use_theme, wrap_label

MAX_BARS = 1000
MAX_RUG_MARKS = 500  # per class


@use_theme()
def memberships(source: Any, *, ax: Any = None) -> AxesOrArray:
    """Each row's memberships as a stacked bar, grouped by cluster, with the clearest first.

    Parameters
    ----------
    source : fitted c-means estimator, Result, or array-like of shape (n_rows, n_clusters)
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import longclust as lc
    >>> model = lc.FuzzyCMeans(2).fit([[0.0], [1.0], [4.0], [9.0], [10.0]])
    >>> ax = lc.plot.memberships(model)
    """
    values, names, n_unassigned = _extract_memberships(source)
    n_rows, k = values.shape
    labels = values.argmax(axis=1)
    sizes = np.bincount(labels, minlength=k)
    order = np.lexsort((-values.max(axis=1), labels))
    edges = np.union1d(np.linspace(0, n_rows, MAX_BARS + 1).astype(int), sizes.cumsum())
    heights = np.add.reduceat(values[order], edges[:-1]) / np.diff(edges)[:, None]
    # The assigned cluster is at the bottom of each bar, so that its height can be read directly.
    bar_labels = labels[order[edges[:-1]], None]
    assigned_heights = np.take_along_axis(heights, bar_labels, axis=1)
    tops = np.where(np.arange(k) < bar_labels, assigned_heights, 0) + heights.cumsum(axis=1)
    np.put_along_axis(tops, bar_labels, assigned_heights, axis=1)
    bottoms = tops - heights

    canvas = Canvas(ax, row_height=3.2)
    (panel,) = canvas.axes
    patches = [
        panel.stairs(tops[:, j], edges, baseline=bottoms[:, j], fill=True, color=get_color(j), lw=0)
        for j in range(k)
    ]
    panel.vlines(sizes.cumsum()[:-1], 0, 1, color="white", lw=1.2)
    panel.set(xlim=(0, n_rows), ylim=(0, 1), xlabel="Members, by cluster", ylabel="Membership")
    panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    canvas.add_legend(patches, format_legend_labels(names, sizes))
    return canvas.finalize_figure(
        "Each block is a cluster, from its clearest member to its least clear.",
        "Neighbouring members are averaged." if len(heights) < n_rows else "",
        f"Not shown: {n_unassigned:,} unassigned." if n_unassigned else "",
    )


@use_theme()
def posteriors(model: Any, X: Any = None, y: Any = None, *, ax: Any = None) -> AxesOrArray:
    """The probability of each ordered class along the latent score.

    Parameters
    ----------
    model : fitted OrdinalLDA
    X : array-like or trajectories, optional
        Rows whose scores are marked below the curves.
    y : array-like, optional
        Their classes, which then get a line of marks each.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import longclust as lc
    >>> X, y = [[0.0], [1.5], [1.0], [2.5], [2.0], [4.0]], [1, 1, 2, 2, 3, 3]
    >>> ax = lc.plot.posteriors(lc.OrdinalLDA().fit(X, y), X, y)
    """
    if getattr(model, "thresholds_", None) is None:
        raise InputError("model must be a fitted OrdinalLDA with positions='free' or 'equal'.")
    if X is None and y is not None:
        raise InputError("y labels the rows of X, so it requires X.")
    scores = np.empty(0) if X is None else np.asarray(model.transform(X))[:, 0]
    class_indices = np.full(len(scores), -1)
    if y is not None:
        labels = validate_row_labels(match_subjects(X, y), len(scores))
        class_indices = encode_ranks(labels, model.classes_)

    # A class's scores have mean separation * position, and variance separation.
    margin = max(2.5 * np.sqrt(model.separation_), 0.5)
    low = scores.min(initial=model.separation_ - margin)
    high = scores.max(initial=model.separation_ * len(model.classes_) + margin)
    thresholds = model.thresholds_[(model.thresholds_ > low) & (model.thresholds_ < high)]
    grid = np.union1d(np.linspace(low, high, 600), thresholds)

    canvas = Canvas(ax)
    (panel,) = canvas.axes
    lines = [
        panel.plot(grid, curve, markevery=[int(curve.argmax())], **get_line_style(j))[0]
        for j, curve in enumerate(model.proba_at(grid).T)
    ]
    panel.vlines(thresholds, 0, 1, color=GREY, lw=0.7, linestyle=":", zorder=1)
    panel.set(xlabel="Score", ylabel="Probability", yticks=np.linspace(0, 1, 6))
    is_thinned = _draw_rugs(panel, scores, class_indices)
    canvas.add_legend(lines, [wrap_label(name) for name in model.classes_], "Class")
    thinning_note = f"At most {MAX_RUG_MARKS} evenly ranked scores are marked in each line."
    return canvas.finalize_figure(
        "Dotted lines are the thresholds between neighbouring classes.",
        "" if model.unimodal_ else "Some posteriors have two peaks.",
        "Marks below the curves are the rows' scores." if len(scores) else "",
        thinning_note if is_thinned else "",
    )


def _extract_memberships(source: Any) -> tuple[Floats, Any, int]:
    """The assigned rows' memberships, the cluster names, and the number of unassigned rows."""
    table = getattr(source, "memberships_", None)
    if table is None:
        table = getattr(source, "probabilities", source)
    if np.ndim(table) != 2:
        raise InputError("source must be a fitted c-means estimator, a Result or a 2-D table.")
    if isinstance(table, xr.DataArray) and "cluster" in table.dims:
        table = table.transpose(..., "cluster")
        assigned = table.dropna(table.dims[0], how="all").to_numpy()
        n_unassigned = len(table) - len(assigned)
        return validate_memberships(assigned), table.get_index("cluster"), n_unassigned
    return validate_memberships(table), getattr(table, "columns", range(np.shape(table)[1])), 0


def _draw_rugs(ax: Axes, scores: Floats, class_indices: Any) -> bool:
    """Draw a rug of `scores` for each class below zero, and return whether any was thinned."""
    classes, counts = np.unique(class_indices, return_counts=True)
    height = min(0.045, 0.4 / max(len(classes), 1))
    for row, (j, count) in enumerate(zip(classes, counts, strict=True)):
        indices = np.linspace(0, count - 1, min(count, MAX_RUG_MARKS)).astype(int)
        x = np.sort(scores[class_indices == j])[indices]
        top = -0.03 - row * height
        ax.vlines(x, top - 0.8 * height, top, color=get_color(j), lw=0.6, alpha=0.7)
    return bool((counts > MAX_RUG_MARKS).any())
