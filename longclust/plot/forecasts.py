"""Figures of single subjects' fitted curves and forecasts."""

from dataclasses import replace
from typing import Any

import numpy as np

from longclust.correlation.fit import convert_times_to_index
from longclust.data.array import get_numeric_times
from longclust.data.matching import match_to_schema
from longclust.errors import InputError
from longclust.plot import artists, inputs
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.style import BLACK, get_color, use_theme, wrap_label
from longclust.plot.time_axis import TimeAxis, convert_times_to_x, get_observation_times
from longclust.results.result import Result
from longclust.results.times import resolve_times

MAX_SUBJECTS = 12
N_POINTS = 60


@use_theme()
def forecast(
    result: Result,
    new: Any = None,
    times: Any = None,
    *,
    variables: inputs.Variables = None,
    ax: Any = None,
) -> AxesOrArray:
    """Draw subjects' values over their expected curves, with 95% prediction intervals.

    Parameters
    ----------
    result : Result
    new : trajectories, optional
        The subjects, of whom the first 12 are drawn. The default is the study's.
    times : list of float, optional
        The curves run to the last of these. The default is the end of the study.
    variables : str or list of str, optional
        The default is all of them.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> pain = lc.datasets.load("trial", "pain")
    >>> result = lc.cluster(pain, 3, method="kmeans")
    >>> len(lc.plot.forecast(result, pain[:2, :3]))
    2
    """
    result = inputs.validate_result(result)
    names = inputs.resolve_variables(result.dataset, variables)
    all_data = result.data if new is None else match_to_schema(new, result.schema, strict=False)
    if all_data is None:
        raise InputError("This result was saved without its subjects. Give new ones to draw.")
    data, (index, x) = (
        all_data[:MAX_SUBJECTS].assign_attrs(keep_codes=1),
        resolve_times(result, times),
    )
    visits = np.broadcast_to(get_numeric_times(data), data.shape[:2])[
        data.notnull().any("variable")
    ]
    x = np.append(x, visits)
    index = convert_times_to_index(
        np.union1d(np.linspace(x.min(), x.max(), N_POINTS), x), index.dtype.kind
    )
    curves, x = result.predict_trajectories(data, index), convert_times_to_x(index.to_numpy())
    time_axis = replace(
        TimeAxis.from_result(result), times=index.to_numpy(), is_irregular=True, visit_names=None
    )
    canvas = Canvas.create_facet_grid(ax, len(names), len(data))
    for name, panels in zip(names, canvas.blocks, strict=True):
        values, by_variable = data.sel(variable=name).values, curves.sel(variable=name)
        mean, low, high = (by_variable[key].values for key in ("mean", "low", "high"))
        for i, (panel, observed_x) in enumerate(
            zip(panels, get_observation_times(data), strict=True)
        ):
            panel.fill_between(x, low[i], high[i], color=get_color(0), alpha=0.2, lw=0)
            panel.plot(x, mean[i], color=get_color(0))
            panel.plot(observed_x, values[i], "o", color=BLACK, ms=3.5)
            title = f"{result.dataset.attrs['subject_name']} {data['subject'].values[i]}"
            panel.set_title(wrap_label(title, canvas.max_title_length))
            time_axis.configure_axes(panel, canvas.panel_width)
        canvas.share_y_axis(panels, artists.format_variable_label(result.dataset, name, width=22))
    canvas.remove_repeated_labels()
    return canvas.finalize_figure(
        "Points are a subject's values, and the line is its expected value given them. The band is "
        "the 95% prediction interval of a new measurement, which allows for uncertain membership.",
        f"These are the first {len(data)} of {len(all_data):,} subjects."
        if len(data) < len(all_data)
        else "",
    )
