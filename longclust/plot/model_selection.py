"""Figures for choosing the number of clusters."""

from collections.abc import Iterable
from math import ceil
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from longclust.errors import check_choice
from longclust.plot import inputs
from longclust.plot.artists import draw_mean, format_variable_label
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.inputs import Variables, validate_result
from longclust.plot.style import BLACK, COLORS, LIGHT_GREY, get_line_style, use_theme, wrap_label
from longclust.plot.time_axis import TimeAxis, select_ticks
from longclust.plot.value_axis import ValueAxis
from longclust.results.result import Result
from longclust.results.summary import find_preferred_ks
from longclust.selection.criteria import CRITERIA

RENUMBERING_NOTE = (
    "Clusters are numbered afresh at each k, so a colour need not be the same subjects in two "
    "panels."
)
RING_STYLE: Any = {"ls": "", "marker": "o", "ms": 11, "mfc": "none", "mec": COLORS[1], "mew": 1.8}


@use_theme()
def criteria(
    result: Result, *, names: str | Iterable[str] | None = None, ax: Any = None
) -> AxesOrArray:
    """Draw each criterion against k, with a ring at the k that it prefers.

    Parameters
    ----------
    result : Result
    names : str or list of str, optional
        Columns of ``result.criteria``. The default is the main ones, and any asked of `cluster`.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), [2, 3])
    >>> ax = lc.plot.criteria(result, names="calinski_harabasz")
    """
    table = validate_result(result).criteria.filter(list(CRITERIA))
    best_ks, primary = find_preferred_ks(result), result.options.criterion
    if primary == "auto":
        primary = "evidence" if "evidence" in table else "bic"
    table = table[sorted(table, key=lambda name: (name != primary, name != "bic"))]
    table = table.where(np.isfinite(table))
    names = [names] if isinstance(names, str) else list(names or ())
    if not names:
        omitted = {"aic", "sabic", "icl", "inertia"} - result.options.requested_criteria
        if {"evidence", "bic"} <= {*table} and np.allclose(table["evidence"], table["bic"], 0, 0.1):
            omitted.add("evidence")
        names = [str(name) for name in table.dropna(axis=1, how="all") if name not in omitted]
        names = [name for name in names if name in best_ks] or names or ["inertia"]
    for name in names:
        check_choice("names", name, list(table))
    ks, recommended_k = table.index.to_numpy(), result.recommended_k
    n_rows = ceil(len(names) / 4)
    canvas = Canvas(ax, len(names), ceil(len(names) / n_rows), 1.9 if n_rows > 1 else 2.4)
    for panel, name in zip(canvas.axes, names, strict=True):
        panel.plot(ks, table[name], color=BLACK, marker="o", linewidth=1.2)
        if name in best_ks:
            panel.plot(best_ks[name], table[name][best_ks[name]], **RING_STYLE)
        if len(ks) > 1:
            panel.axvspan(recommended_k - 0.3, recommended_k + 0.3, color=LIGHT_GREY, lw=0)
        direction = "higher" if CRITERIA[name].larger_is_better else "lower"
        hint = "look for an elbow" if name == "inertia" else f"{direction} is better"
        panel.set(title=f"{wrap_label(CRITERIA[name].title, 17)}\n{hint}", xlabel="k")
        panel.set_xticks(ks[select_ticks(ks, [str(ks[-1])], canvas.panel_width / (np.ptp(ks) + 1))])
        panel.locator_params("y", nbins=3)
        panel.margins(y=0.14)
        panel.set_xlim(ks[0] - 0.5, ks[-1] + 0.5)
    if len(ks) > 1:
        handles = [Patch(color=LIGHT_GREY), Line2D([], [], **RING_STYLE)]
        canvas.add_legend(handles, [f"Recommended: k = {recommended_k}", "The criterion's choice"])
    is_undefined = ks[0] == 1 and table.loc[1, names].isna().any()
    caveat = "A criterion with no value at k = 1 reports groups whether or not there are any."
    return canvas.finalize_figure("k is the number of clusters.", caveat if is_undefined else "")


@use_theme()
def means_by_k(result: Result, *, variables: Variables = None, ax: Any = None) -> AxesOrArray:
    """Draw the mean trajectories of every k side by side; under a profile, the profiles' means.

    Parameters
    ----------
    result : Result
    variables : str or list of str, optional
        The default is all of them.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), [2, 3])
    >>> len(lc.plot.means_by_k(result))
    2
    """
    names = inputs.resolve_variables(validate_result(result).dataset, variables)
    time_axis, profile = TimeAxis.from_result(result), result.options.profile
    ks = inputs.list_ks_with_means(result)
    highlighted_k = result.recommended_k if len(ks) > 1 else None
    sample = None if result.data is None else inputs.sample_subjects(result, 300).data
    canvas = Canvas.create_facet_grid(ax, len(names), len(ks))
    if canvas.figure and len(canvas.axes) == 1:  # as high as a row of several panels
        canvas.figure.set_figheight(2.7)
    for panels, name in zip(canvas.blocks, names, strict=True):
        for panel, k in zip(panels, ks, strict=True):
            solution = result.select(k)
            curves = solution.by_cluster(inputs.get_means_key(result)).sel(variable=name).values
            line_widths = 0.8 + 3 * solution.sizes.values / solution.sizes.values.sum()
            for j, curve in enumerate(curves):
                draw_mean(panel, time_axis, curve, j, markers=False, linewidth=line_widths[j])
            time_axis.configure_axes(panel, canvas.panel_width)
            panel.set_title(f"k = {k}", weight="bold" if k == highlighted_k else "normal")
            panel.set_facecolor("#F4F4F4" if k == highlighted_k else "white")
        if profile:
            canvas.share_y_axis(panels, format_variable_label(result.dataset, name, profile, 17))
        else:
            value_axis = ValueAxis.from_variable(result, name, sample)
            canvas.share_y_axis(panels, value_axis.format_mean_label(17))
            for panel in panels:
                value_axis.configure_axes(panel)
    canvas.remove_repeated_labels()
    labels = [wrap_label(name) for name in result.select(ks[-1]).names]
    displayed = inputs.get_displayed_result(result)
    for j, displayed_label in enumerate(map(wrap_label, displayed.names[: ks[-1]])):
        if displayed_label != labels[j]:
            labels[j] += f" ({displayed_label} at k = {displayed.k})"
    handles = [Line2D([], [], **get_line_style(j, show_markers=False)) for j in range(ks[-1])]
    canvas.add_legend(handles, labels, "Cluster")
    return canvas.finalize_figure(
        "Lines are cluster means, thicker for a larger share of subjects.",
        RENUMBERING_NOTE if len(ks) > 1 else "",
        "The recommended k is shaded." if highlighted_k in ks else "",
    )
