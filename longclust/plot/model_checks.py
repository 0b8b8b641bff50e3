"""Figures that check a model against the data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from longclust._kernels.runtime import Floats
from longclust.plot import artists, inputs
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.style import BLACK, GREY, SMALL_FONT_SIZE, get_color, use_theme
from longclust.plot.time_axis import TimeAxis, convert_times_to_x, get_observation_times
from longclust.results.result import Result
from longclust.results.subject_curves import compute_residuals

MAX_SUBJECTS, MAX_POINTS = 2000, 300
N_PERIODS = 10  # if there are many visits, or subjects have their own times
BOX_PROBABILITIES = [0.025, 0.25, 0.5, 0.75, 0.975]


@use_theme()
def residuals(result: Result, *, variables: inputs.Variables = None, ax: Any = None) -> AxesOrArray:
    """Check the model, with three panels for each variable.

    They show the quantile residuals against normal quantiles, their spread over time, and the
    observed and fitted SD of the values at each visit.

    Parameters
    ----------
    result : Result
    variables : str or list of str, optional
        The default is all of them.
    ax : Axes or array of Axes, optional

    Returns
    -------
    array of Axes

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3, method="kmeans")
    >>> len(lc.plot.residuals(result))
    3
    """
    result = inputs.validate_result(result)
    names = inputs.resolve_variables(result.dataset, variables)
    sample = inputs.sample_subjects(result, MAX_SUBJECTS, stratify=False)
    scores = compute_residuals(result, sample.data)["quantile"]
    sds, time_axis = result.check_variances(), TimeAxis.from_result(result)
    canvas, times = Canvas(ax, 3, 3, 2.5, len(names)), get_observation_times(sample.data)
    for name, (qq_panel, time_panel, sd_panel) in zip(names, canvas.blocks, strict=True):
        values = scores.sel(variable=name).values
        is_known = ~np.isnan(values)
        _draw_quantiles(qq_panel, values[is_known])
        _draw_boxes(time_panel, times[is_known], values[is_known], time_axis)
        _draw_sds(sd_panel, sds[sds["variable"] == name])
        label = artists.format_variable_label(result.dataset, name, result.options.profile, 26)
        qq_panel.set(xlabel="Normal quantile", ylabel=f"{label}\nQuantile residual")
        time_panel.set_ylabel("Quantile residual")
        for panel in (time_panel, sd_panel):
            time_axis.configure_axes(panel, canvas.panel_width - 0.4)
    return canvas.finalize_figure(
        "Under a true model, quantile residuals are standard normal. Left: they then follow the "
        "line. Middle: their median, quartiles and central 95% then match the horizontal lines. "
        "Right: the SD of all subjects' values, observed and as the model implies; dropout that "
        "depends on the values can lower the observed SD.",
        sample.note,
    )


def _draw_quantiles(ax: Axes, scores: Floats) -> None:
    expected = ndtri((np.arange(len(scores)) + 0.5) / len(scores))
    # Evenly spaced on the axis, so that the tails keep all their points.
    limit = expected.max(initial=0)
    ranks = np.unique(np.searchsorted(expected[:-1], np.linspace(-limit, limit, MAX_POINTS)))
    ranks = ranks[: len(scores)]
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.plot(expected[ranks], np.sort(scores)[ranks], "o", ms=2.2, color=get_color(0))


def _draw_boxes(ax: Axes, times: Floats, scores: Floats, time_axis: TimeAxis) -> None:
    for y in ndtri(BOX_PROBABILITIES):
        ax.axhline(y, color=GREY, linewidth=0.6, linestyle=":" if y else "-", zorder=0)
    if not len(scores):
        return
    periods: Any = times
    if not time_axis.has_markers:
        periods = np.searchsorted(np.quantile(times, np.arange(1, N_PERIODS) / N_PERIODS), times)
    x = pd.Series(times).groupby(periods).mean()
    quantiles = pd.Series(scores).groupby(periods).quantile(np.array(BOX_PROBABILITIES))
    low, first, median, third, high = quantiles.to_numpy().reshape(len(x), -1).T
    ax.vlines(x, low, high, color=get_color(0), linewidth=0.9)
    ax.vlines(x, first, third, color=get_color(0), linewidth=4)
    ax.plot(x, median, "o", ms=3, mfc="white", mec=BLACK, mew=0.6)


def _draw_sds(ax: Axes, table: pd.DataFrame) -> None:
    x, size = convert_times_to_x(table["time"].to_numpy()), 4.5 if len(table) < 30 else 2.5
    ax.plot(x, table["fitted_sd"], color=get_color(0), label="Fitted")
    ax.plot(x, table["observed_sd"], "o", ms=size, mfc="white", mec=BLACK, label="Observed")
    ax.set(ylabel="SD", ylim=(0, 1.25 * ax.get_ylim()[1]))
    ax.legend(
        loc="upper left",
        ncols=2,
        fontsize=SMALL_FONT_SIZE,
        handlelength=1,
        borderaxespad=0,
        columnspacing=0.8,
    )
