"""Figures of individual subjects' trajectories."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from longclust.data.array import as_trajectories
from longclust.errors import InputError
from longclust.plot import discrete, inputs
from longclust.plot.artists import draw_mean, draw_subjects, format_variable_label
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.discrete import MAX_BINNED_SUBJECTS, BinnedValues, draw_stacked_bars
from longclust.plot.inputs import SubjectSample, Variables, resolve_variables, sample_subjects
from longclust.plot.style import BLACK, GREY, SMALL_FONT_SIZE, get_color, use_theme, wrap_label
from longclust.plot.time_axis import TimeAxis
from longclust.plot.value_axis import ValueAxis
from longclust.results.result import Result
from longclust.search.validators import validate_integer

MAX_POSITION_CURVES = 300  # per cluster
COLORBAR_LIMIT = 2.0  # standard deviations of the latent position


@use_theme()
def trajectories(
    data: Any, *, variables: Variables = None, most: int = 300, ax: Any = None
) -> AxesOrArray:
    """Draw subjects' curves, with a panel for each variable and, given a result, each cluster.

    A binary or ordinal variable, or a count with many zeros, gets the mix of its values at each
    visit instead.

    Parameters
    ----------
    data : trajectories or Result
        Anything that `as_trajectories` takes, or a result that holds its subjects.
    variables : str or list of str, optional
        The default is all of them.
    most : int
        A panel with more subjects than this shows a random sample, always the same.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> len(lc.plot.trajectories(lc.datasets.load("trial"), most=50))
    2
    """
    max_subjects = validate_integer("most", most, 1, 10**9)
    if isinstance(data, Result):
        return _draw_by_cluster(inputs.get_displayed_result(data), variables, max_subjects, ax)
    data = as_trajectories(data)
    names = resolve_variables(data, variables)
    curve_sample = sample_subjects(data, max_subjects)
    bar_sample = sample_subjects(data, MAX_BINNED_SUBJECTS)
    value_axes = [ValueAxis.from_variable(data, name, bar_sample.data) for name in names]
    canvas = Canvas(ax, len(names), 2, 3.8 if len(names) == 1 else 2.6)
    for panel, name, value_axis in zip(canvas.axes, names, value_axes, strict=True):
        time_axis = TimeAxis.from_array((bar_sample if value_axis.levels else curve_sample).data)
        time_axis.configure_axes(panel, canvas.panel_width)
        if value_axis.levels:
            binned = BinnedValues.from_data(bar_sample.data, name, time_axis)
            draw_stacked_bars(panel, binned, np.ones(len(bar_sample.data), bool), value_axis)
            _add_level_legend(panel, value_axis)
        else:
            draw_subjects(panel, curve_sample.data, name, [get_color(0)] * len(curve_sample.data))
        panel.set_ylabel(format_variable_label(data, name))
    curves_note = f"Each line is a subject. {curve_sample.note}"
    return canvas.finalize_figure(_build_caption(value_axes, time_axis, curves_note, bar_sample))


@use_theme()
def positions(result: Result, *, variables: Variables = None, ax: Any = None) -> AxesOrArray:
    """Draw subjects' curves coloured by their positions, for each cluster that is a continuum.

    This shows what changes along the continuum, such as the timing of a growth spurt.

    Parameters
    ----------
    result : Result
        One whose ``positions`` is not None.
    variables : str or list of str, optional
        The default is all of them.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> spurts = np.tanh(np.arange(8) / 3 - rng.normal(1, 0.4, (150, 1)))
    >>> result = lc.cluster(spurts + rng.normal(0, 0.03, (150, 8)), 1)
    >>> ax = lc.plot.positions(result)
    """
    sample = sample_subjects(inputs.validate_result(result), MAX_POSITION_CURVES)
    if result.positions is None:
        raise InputError("result.positions is None, because no cluster is a continuum.")
    subject_positions = result.positions.sel(subject=sample.data["subject"]).values
    continuum_clusters = np.unique(sample.cluster_indices[~np.isnan(subject_positions)])
    names = resolve_variables(result.dataset, variables)
    time_axis, titles = TimeAxis.from_result(result), inputs.format_cluster_titles(result.names)
    canvas = Canvas.create_facet_grid(ax, len(names), len(continuum_clusters))
    mappable = ScalarMappable(Normalize(-COLORBAR_LIMIT, COLORBAR_LIMIT), "viridis")
    for panels, name in zip(canvas.blocks, names, strict=True):
        for panel, j in zip(panels, continuum_clusters, strict=True):
            is_member = sample.cluster_indices == j
            colors = list(mappable.to_rgba(subject_positions[is_member]))
            draw_subjects(panel, sample.data[is_member], name, colors, alpha_scale=1.4)
            time_axis.configure_axes(panel, canvas.panel_width - 0.8 / canvas.n_columns)
            panel.set_title(wrap_label(titles[j], canvas.max_title_length) if result.k > 1 else "")
        canvas.share_y_axis(panels, format_variable_label(result.dataset, name, width=17))
    canvas.remove_repeated_labels()
    panel.figure.colorbar(mappable, ax=canvas.axes, label="Position (SD)", ticks=[-2, 0, 2])
    caption = "Each line is a subject, coloured by its position along the continuum."
    return canvas.finalize_figure(caption, sample.note)


def _draw_by_cluster(result: Result, variables: Variables, max_size: int, ax: Any) -> AxesOrArray:
    curve_sample = bar_sample = sample_subjects(result, max_size)
    time_axis, names = TimeAxis.from_result(result), resolve_variables(result.dataset, variables)
    if any(ValueAxis.from_variable(result, name, curve_sample.data).levels for name in names):
        bar_sample = sample_subjects(result, MAX_BINNED_SUBJECTS // result.k)
    value_axes = [ValueAxis.from_variable(result, name, bar_sample.data) for name in names]
    titles = inputs.format_cluster_titles(result.names)
    panel_headings = dict(enumerate(zip(titles, result.sizes.values, strict=True)))
    if curve_sample.data[curve_sample.cluster_indices < 0].notnull().any():
        panel_headings[-1] = ("Unassigned", curve_sample.n_total_subjects - int(result.sizes.sum()))
    canvas = Canvas.create_facet_grid(ax, len(names), len(panel_headings))
    for panels, name, value_axis in zip(canvas.blocks, names, value_axes, strict=True):
        means = result.means.sel(variable=name).values
        binned, legend_width = None, 0.0
        if value_axis.levels:
            binned, legend_width = BinnedValues.from_data(bar_sample.data, name, time_axis), 0.9
        for panel, (j, (title, size)) in zip(panels, panel_headings.items(), strict=True):
            time_axis.configure_axes(panel, canvas.panel_width - legend_width / canvas.n_columns)
            panel.set_title(f"{wrap_label(title, canvas.max_title_length)}\nn = {size:,}")
            if binned:
                draw_stacked_bars(panel, binned, bar_sample.cluster_indices == j, value_axis)
                continue
            members = curve_sample.data[curve_sample.cluster_indices == j]
            draw_subjects(panel, members, name, [get_color(j)] * len(members))
            if j >= 0 and not value_axis.exposure:  # with an exposure, the mean is a rate
                draw_mean(panel, time_axis, means[j], j, markers=False, color=BLACK, linestyle="-")
        canvas.share_y_axis(panels, format_variable_label(result.dataset, name, width=17))
        if binned:
            _add_level_legend(panels[canvas.n_columns - 1], value_axis)
    canvas.remove_repeated_labels()
    canvas.add_title(inputs.get_descriptive_title(result))
    suffix = "" if all(axis.exposure for axis in value_axes) else ", and black lines cluster means"
    curves_note = f"Coloured lines are subjects{suffix}. {curve_sample.note}"
    return canvas.finalize_figure(_build_caption(value_axes, time_axis, curves_note, bar_sample))


def _add_level_legend(ax: Axes, value_axis: ValueAxis) -> None:
    colors = discrete.get_level_colors(value_axis)
    handles = [Patch(facecolor=color, edgecolor=GREY, lw=0.4) for color in colors]
    labels = [wrap_label(name, 14) for name in value_axis.level_names]
    layout: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1}
    ax.legend(handles, labels, fontsize=SMALL_FONT_SIZE, labelspacing=0.25, borderpad=0, **layout)


def _build_caption(
    value_axes: list[ValueAxis], time_axis: TimeAxis, curves_note: str, bar_sample: SubjectSample
) -> str:
    caption = "" if all(axis.levels for axis in value_axes) else curves_note.strip()
    if any(axis.levels for axis in value_axes):
        unit = "period" if time_axis.is_irregular else "visit"
        caption += f" Bars are the mix of values among those observed at each {unit}. "
        caption += bar_sample.note
    return caption.strip()
