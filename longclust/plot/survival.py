"""The figure of survival or cumulative incidence by cluster, with the numbers at risk."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from longclust.analysis.survival.result import Survival
from longclust.errors import InputError
from longclust.plot import artists
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.inputs import DESCRIPTIVE_TITLE, format_cluster_titles
from longclust.plot.style import get_color, get_line_style, use_theme, wrap_label
from longclust.plot.time_axis import get_axis_label

MAX_CURVE_POINTS = 1000  # longer curves are thinned
MAX_COUNT_ROWS = 10
_DEATH = re.compile(r"(?i)death|dead|died|deceased|mortality")
METHOD_CAPTIONS = {
    "corrected": "Solid curves are corrected for misclassification.",
    "as assigned": "Curves are of the clusters as assigned.",
    "joint": "Curves are the joint model's, averaged over the members' covariates.",
}


@use_theme()
def survival(
    survival: Survival, *, bands: bool = True, counts: bool = True, ax: Any = None
) -> AxesOrArray:
    """Draw each cluster's survival or, with competing causes, a panel of incidence for each cause.

    Parameters
    ----------
    survival : Survival
        What `lc.survival` returned.
    bands : bool
        Draw pointwise 95% confidence bands.
    counts : bool
        Tabulate the number at risk below the time axis.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.simulate([30, 20], means=[0, 9], time=range(4))
    >>> data = data.assign_coords(years=("subject", range(4, 54)), died=("subject", [0, 1] * 25))
    >>> analysis = lc.survival(lc.cluster(data, 2), lc.Event("years", "died"))
    >>> lc.plot.survival(analysis).get_ylabel()
    'Survival'
    """
    if not isinstance(survival, Survival):
        raise InputError("Pass what lc.survival returned: lc.plot.survival(lc.survival(...)).")
    if survival.subjects is None:
        raise InputError("survival was saved without its subjects, and so without their curves.")
    curves, causes, names = survival.curves, survival.causes, survival.names
    titles = format_cluster_titles(names)
    is_competing = len(causes) > 1
    table_height = artists.compute_count_table_height(len(names), MAX_COUNT_ROWS) if counts else 0
    canvas = Canvas(ax, len(causes), 2, (3.0 if is_competing else 3.6) + table_height)
    start, end = curves["time"].min(), curves["time"].max()
    ticks: Any = MaxNLocator(6 if is_competing else 7, steps=[1, 2, 5, 10]).tick_values(start, end)
    ticks = ticks[(ticks >= start) & (ticks <= end)]
    if survival.landmark is not None:  # its tick replaces those close to it
        min_spacing = (end - start) / (6 if is_competing else 10)
        ticks = np.append(start, ticks[ticks - start > min_spacing])
    margin = (end - start) * (0.06 if is_competing else 0.03)
    for panel, cause, event_name in zip(canvas.axes, causes, survival.event_names, strict=True):
        for j, name in enumerate(names):
            curve = curves[(curves["cause"] == cause) & (curves["cluster"] == name)]
            _draw_curve(panel, curve, survival, j, bands, wrap_label(titles[j]))
        panel.set_xticks(ticks, [f"{tick:,.6g}" for tick in ticks])
        panel.set(xlim=(start - margin, end + margin), xlabel=wrap_label(_get_time_label(survival)))
        panel.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        if is_competing:
            top = curves[["high" if bands else "incidence", "uncorrected"]].max(axis=None)
            panel.set(ylim=(0, min(1.08 * top, 1.02) or 1), ylabel="Cumulative incidence")
        else:
            panel.set(
                ylim=(0, 1.02),
                ylabel="Survival" if _DEATH.search(event_name) else "Event-free survival",
            )
        panel.set_title(wrap_label(f"Event: {event_name}", canvas.max_title_length))
        if counts:
            at_risk = survival.at_risk(ticks).to_numpy()
            artists.draw_count_table(panel, "Number at risk", at_risk, titles, MAX_COUNT_ROWS)
    handles = [Line2D([], [], **get_line_style(j, show_markers=False)) for j in range(len(names))]
    sizes = [(survival.subjects["cluster"] == name).sum() for name in names]
    labels = artists.format_legend_labels(names, sizes)
    canvas.add_legend(handles, labels, DESCRIPTIVE_TITLE if survival.descriptive else "")
    notes = [METHOD_CAPTIONS[survival.method]]
    if any(line.get_gid() == "uncorrected" for panel in canvas.axes for line in panel.lines):
        notes.append("Dotted lines are the plain curves of the clusters as assigned.")
    if bands:
        notes.append("Bands are pointwise 95% confidence intervals.")
    if (landmark := survival.landmark) is not None:
        notes.append(f"Clusters are from the visits up to the landmark, time {landmark:g}.")
    return canvas.finalize_figure(*notes)


def _get_time_label(survival: Survival) -> str:
    """The title that `lc.label` set for time, or else the label of the event's time column."""
    dataset = survival.result.dataset
    name = dataset.attrs["time_name"]
    title = get_axis_label(dataset, name)
    return get_axis_label(dataset, survival.event.time) if title == name else title


def _draw_curve(
    ax: Axes, curve: pd.DataFrame, survival: Survival, cluster_index: int, bands: bool, label: str
) -> None:
    if len(curve) > MAX_CURVE_POINTS:
        variation = curve[survival.quantity].diff().abs().fillna(0).cumsum()
        path_length = curve["time"] / np.ptp(curve["time"]) + variation
        is_redundant = (path_length * MAX_CURVE_POINTS // 2).duplicated()
        curve = pd.concat([curve[~is_redundant], curve.tail(1)])
    x, y, color = curve["time"], curve[survival.quantity], get_color(cluster_index)
    step: Any = None if survival.method == "joint" else "post"
    style = get_line_style(cluster_index, show_markers=False)
    ax.plot(x, y, label=label, zorder=3, drawstyle="steps-post" if step else "default", **style)
    if survival.corrected and np.abs(curve["uncorrected"] - y).max() > 0.005:
        style = {"color": color, "linestyle": (0, (1, 1.5)), "lw": 1.1}
        ax.step(x, curve["uncorrected"], where="post", gid="uncorrected", **style)
    if bands:
        ax.fill_between(x, curve["low"], curve["high"], step=step, color=color, alpha=0.18, lw=0)
