"""The figure of the separation between neighbouring clusters."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from longclust._kernels.runtime import Floats, Ints
from longclust.errors import InputError
from longclust.plot.artists import add_cluster_legend
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.inputs import format_cluster_titles, get_cluster_indices, get_displayed_result
from longclust.plot.style import BLACK, get_color, use_theme, wrap_label
from longclust.results.result import Result

MAX_PAIRS = 12
DISCRETE_NOTE = "A discrete outcome has few possible patterns, which can leave gaps of their own."


@use_theme()
def separation(result: Result, *, ax: Any = None) -> AxesOrArray:
    """Draw the subjects along the line between each pair of neighbouring clusters.

    Distinct groups make two peaks with a dip between them. One peak means that the boundary cuts
    through a single population, however different the clusters' means are.

    Parameters
    ----------
    result : Result
        If one cluster is shown, its descriptive split is drawn.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3)
    >>> len(lc.plot.separation(result))
    2
    """
    result = get_displayed_result(result)
    if result.k == 1:
        raise InputError("separation requires k > 1. Select another k, as in result.select(2).")
    cluster_indices, subjects = get_cluster_indices(result), result.dataset.get_index("subject")
    table, titles = result.separation, format_cluster_titles(result.names)
    pairs = list(table.groupby(["cluster", "neighbour"], sort=False))
    n_panels = min(len(pairs), MAX_PAIRS)
    canvas = Canvas(ax, n_panels, 2 if n_panels == 4 else 3, 2.6 if n_panels < 4 else 1.9)
    for i, (panel, (names, rows)) in enumerate(zip(canvas.axes, pairs, strict=False)):
        pair = [result.names.index(name) for name in names]  # type: ignore[attr-defined]
        labels = cluster_indices[subjects.get_indexer(rows["subject"])]
        _draw_histogram(panel, rows["position"].to_numpy(), labels, pair)
        max_length = canvas.max_title_length // 3 + 2
        panel.set_xticks([0, 1], [wrap_label(titles[j], max_length) for j in pair])
        if np.ptp(panel.get_xlim()) > 4:  # centred tick labels would overlap
            for text, side in zip(panel.get_xticklabels(), ("right", "left"), strict=True):
                text.set(horizontalalignment=side)
        panel.set_title("By spread" if rows["axis"].iloc[0] == "spread" else "")
        panel.set_ylabel("" if i % canvas.n_columns else "Subjects")
    add_cluster_legend(canvas, result, use_patches=True)
    notes = [
        "Each panel places the subjects of two neighbouring clusters along the line from one mean "
        "to the other. Distinct groups show a dip in between; a single peak is one population that "
        "has been cut in two. Small dips arise by chance."
    ]
    if (table["axis"] == "spread").any():
        notes.append(
            '"By spread" orders the subjects by how erratic they are, since that is how those '
            "clusters differ."
        )
    if not {*result.families.values()} <= {"normal", "censored", "beta"}:
        notes.append(DISCRETE_NOTE)
    if table["position"].isna().any():
        notes.append("Subjects who were not seen where the clusters differ are left out.")
    if len(pairs) > MAX_PAIRS:
        notes.append(f"The first {MAX_PAIRS} of {len(pairs)} pairs are drawn.")
    return canvas.finalize_figure(*notes)


def _draw_histogram(ax: Axes, x: Floats, labels: Ints, cluster_pair: list[int]) -> None:
    """Draw a histogram of `x` stacked by cluster. Outliers are counted in the outer bins."""
    x, labels = x[np.isfinite(x)], labels[np.isfinite(x)]
    q1, q3 = np.percentile(x, [25, 75]) if len(x) else (0, 1)
    margin = 2 * (q3 - q1) + 0.5
    low = max(x.min(initial=0), min(q1 - margin, -0.5))
    high = min(x.max(initial=1), max(q3 + margin, 1.5))
    edges = np.linspace(low, high, int(np.clip(2.5 * len(x) ** 0.4, 8, 60)) + 1)
    top = np.zeros(len(edges) - 1)
    for j in cluster_pair:
        bottom = top
        top = bottom + np.histogram(x[labels == j].clip(low, high), edges)[0]
        ax.stairs(top, edges, baseline=bottom, fill=True, color=get_color(j), alpha=0.85, lw=0)
    ax.stairs(top, edges, color=BLACK, linewidth=0.7)
    ax.set_ylim(0, 1.05 * max(top.max(), 1))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
