"""The figure of observed against predicted risks."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from longclust.analysis.survival.result import Survival
from longclust.errors import InputError
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.style import GREY, get_color, use_theme, wrap_label

SAMPLE_CAPTIONS = {
    "apparent": "The model was fitted to these subjects, so this is its apparent calibration.",
    "new": "These are new subjects.",
}


@use_theme()
def calibration(
    survival: Survival,
    horizon: float | None = None,
    *,
    new: Any = None,
    landmark: float | None = None,
    n_groups: int | None = None,
    ax: Any = None,
) -> AxesOrArray:
    """Draw each risk group's observed against its predicted risk, with a panel for each cause.

    Parameters
    ----------
    survival : Survival
        What `lc.survival` returned.
    horizon, new, landmark, n_groups : optional
        As for `Survival.calibration`.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.simulate([30, 20], means=[0, 9], time=range(4))
    >>> data = data.assign_coords(years=("subject", range(4, 54)), died=("subject", [0, 1] * 25))
    >>> analysis = lc.survival(lc.cluster(data, 2, n_init=2), lc.Event("years", "died"))
    >>> lc.plot.calibration(analysis, 20).get_xlabel()
    'Predicted risk by time 20'
    """
    if not isinstance(survival, Survival):
        raise InputError("Pass what lc.survival returned: lc.plot.calibration(lc.survival(...)).")
    table, n_causes = survival.calibration(horizon, new, landmark, n_groups), len(survival.causes)
    horizon, landmark, sample = table[["horizon", "landmark", "sample"]].iloc[0]
    canvas = Canvas(ax, n_causes, 2, 3.5 if n_causes > 1 else 4.2)
    for panel, cause, name in zip(canvas.axes, survival.causes, survival.event_names, strict=True):
        rows = table.xs(cause) if n_causes > 1 else table
        x, y, low, high = rows[["predicted", "observed", "low", "high"]].to_numpy().T
        top = min(1.08 * np.nanmax([x, high]), 1) or 1
        panel.plot([0, top], [0, top], color=GREY, linestyle="--", lw=1)
        panel.vlines(x, low, high, color=get_color(0), lw=1.2, clip_on=False)
        panel.plot(x, y, "o", color=get_color(0), markersize=5, clip_on=False, gid="groups")
        panel.set(xlim=(0, top), ylim=(0, top), box_aspect=1, ylabel="Observed risk")
        panel.set_xlabel(f"Predicted risk by time {horizon:,g}")
        panel.set_title(wrap_label(f"Event: {name}", canvas.max_title_length))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    notes = [
        f"The {rows['at_risk'].sum():,} subjects at risk at time {landmark:,g} are grouped by "
        "their risk from the visits up to then. Bars are 95% confidence intervals, and the dashed "
        "line is perfect calibration.",
        SAMPLE_CAPTIONS[sample],
    ]
    if undrawn_count := table["observed"].isna().sum():
        notes.append(f"{undrawn_count} group(s) are not drawn: their follow-up ends too early.")
    return canvas.finalize_figure(*notes)
