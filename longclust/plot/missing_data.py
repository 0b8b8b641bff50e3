"""The figure of missed visits and dropout."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from longclust._kernels.runtime import Floats
from longclust.plot.artists import add_cluster_legend, draw_mean
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.inputs import SubjectSample, get_displayed_result, sample_subjects
from longclust.plot.style import use_theme
from longclust.plot.time_axis import TimeAxis, get_observation_times
from longclust.results.result import Result

MAX_SUBJECTS = 5000  # per cluster
CUMULATIVE_TITLE = "Observations per subject so far"


@use_theme()
def missingness(result: Result, *, ax: Any = None) -> AxesOrArray:
    """Draw, by cluster, the share of values observed at each visit and of subjects still followed.

    If subjects have their own times no visit is missed, so the first panel counts observations
    instead. A result without its subjects has only that panel.

    Parameters
    ----------
    result : Result
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3)
    >>> observed, followed = lc.plot.missingness(result)
    """
    result = get_displayed_result(result)
    time_axis, sizes = TimeAxis.from_result(result), result.sizes
    shares = (result.by_cluster("counts").mean("variable") / sizes.where(sizes > 0)).values
    is_empty_visit = ~(shares > 0).any(axis=0) & (not time_axis.is_irregular)
    shares = np.where(is_empty_visit, np.nan, shares)
    curves_by_title = {"Values observed": shares}
    if time_axis.is_irregular:
        curves_by_title = {CUMULATIVE_TITLE: shares.cumsum(axis=1)}
    is_complete = not time_axis.is_irregular and np.nanmin(shares) == 1
    notes = [
        "No assigned subject has a missing value." if is_complete else "",
        "Variables are averaged." if result.dataset.sizes["variable"] > 1 else "",
        "Visits at which nobody has a value are left out." if is_empty_visit.any() else "",
    ]
    if result.data is not None:
        sample = sample_subjects(result, MAX_SUBJECTS)
        retention = _compute_retention(sample, result.k, time_axis.x)
        curves_by_title["Subjects still followed"] = np.where(is_empty_visit, np.nan, retention)
        notes += ["A subject is followed until its last observed value.", sample.note]
    canvas = Canvas(ax, len(curves_by_title), 2, 2.6)
    for panel, (title, curves) in zip(canvas.axes, curves_by_title.items(), strict=True):
        for j, curve in enumerate(curves):
            draw_mean(panel, time_axis, curve, j, markers=True, linewidth=1.4, path_effects=[])
        time_axis.configure_axes(panel, canvas.panel_width - 0.3)
        panel.set_title(title)
        if title != CUMULATIVE_TITLE:
            panel.set_ylim(-0.03, 1.05)
            panel.yaxis.set_major_formatter(PercentFormatter(1))
    add_cluster_legend(canvas, result)
    return canvas.finalize_figure(*notes)


def _compute_retention(sample: SubjectSample, k: int, x: Floats) -> Floats:
    """By (cluster, time), the fraction of subjects observed at that time in `x` or later."""
    is_observed = sample.data.notnull().any("variable").values
    last_times = np.where(is_observed, get_observation_times(sample.data), -np.inf).max(axis=1)
    is_followed = last_times[:, None] >= x - 1e-9 * np.ptp(x)
    indicators = (sample.cluster_indices == np.arange(k)[:, None]).astype(float)
    sizes = indicators.sum(axis=1, keepdims=True)
    return indicators @ is_followed / np.where(sizes, sizes, np.nan)
