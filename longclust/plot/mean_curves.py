"""Figures of the clusters' mean trajectories, against time or against each other."""

from collections.abc import Hashable, Mapping
from itertools import batched, product
from typing import Any

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats, Ints
from longclust.data.columns import format_level
from longclust.errors import InputError, format_list
from longclust.plot import artists, discrete, inputs
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.curve_values import (
    compute_curves,
    count_observations,
    find_matching_subjects,
    list_grouping_covariates,
)
from longclust.plot.inputs import Variables, sample_subjects
from longclust.plot.style import get_color, get_line_style, use_theme, wrap_label
from longclust.plot.time_axis import TimeAxis
from longclust.plot.value_axis import ValueAxis
from longclust.preprocessing.profiles import profile
from longclust.results.mean_curves import (
    compute_confidence_limits,
    compute_critical_values,
    list_combinations,
    validate_covariate_values,
)
from longclust.results.result import Result

MAX_CURVES = 400  # of subjects, drawn behind the means
MAX_COUNT_ROWS = 8
MAX_COMBINATIONS = 12  # of covariate values
ARROW_STYLE = {"arrowstyle": "-|>", "lw": 0, "mutation_scale": 24, "shrinkA": 0, "shrinkB": 0}


@use_theme()
def means(
    result: Result,
    *,
    variables: Variables = None,
    at: Mapping[str, Any] | None = None,
    subjects: bool = True,
    observed: bool = True,
    bands: bool = True,
    counts: bool = True,
    ax: Any = None,
) -> AxesOrArray:
    """Draw each cluster's mean trajectory, with a panel for each variable.

    Under a profile, each variable has a second panel with the profiles that were clustered. If
    there is no evidence of distinct groups, the descriptive split is drawn and labelled as such.

    Parameters
    ----------
    result : Result
    variables : str or list of str, optional
        The default is all of them.
    at : dict, optional
        Values of covariates, as in `Result.predict_means`. Each combination gets a panel.
    subjects : bool
        Draw faint curves of a continuous variable for 400 subjects at most, if the result has them.
    observed : bool
        Mark the observed mean at each visit, or in each period.
    bands : bool
        Draw pointwise 95% confidence bands. They allow for uncertain membership and dropout, but
        take the number of clusters as given: bands that do not overlap are no evidence of groups.
    counts : bool
        Tabulate the number observed below the time axis.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3)
    >>> lc.plot.means(result, subjects=False).get_ylabel()
    'pain'
    """
    result = inputs.get_displayed_result(result)
    time_axis, options = TimeAxis.from_result(result), result.options
    prefixes = ["", "profile_"] if options.profile else [""]  # of the dataset's variables
    if options.profile and result.means.isnull().all():  # suppressed in a file without subjects
        prefixes = ["profile_"]
    names = inputs.resolve_variables(result.dataset, variables)
    combinations = list_combinations(validate_covariate_values(result, at))
    if len(combinations) > MAX_COMBINATIONS:
        raise InputError(
            f"at has {len(combinations)} combinations, and a figure may have {MAX_COMBINATIONS}."
        )
    views = [
        (prefix, x, compute_curves(result, prefix, x)) for prefix in prefixes for x in combinations
    ]
    n_panels = len(names) * len(views)
    table_height = artists.compute_count_table_height(result.k, MAX_COUNT_ROWS) if counts else 0
    canvas = Canvas(ax, n_panels, 2, (3.8 if n_panels == 1 else 2.6) + table_height)
    sample = marker_sample = None
    if result.data is not None:
        max_size = MAX_CURVES if result.sizes.sum() <= MAX_CURVES else MAX_CURVES // result.k
        sample = sample_subjects(result, max_size)
        if observed and prefixes[0] == "":
            marker_sample = sample_subjects(result, discrete.MAX_BINNED_SUBJECTS, stratify=False)
    weights = (
        discrete.compute_subject_weights(result, marker_sample) if marker_sample else np.empty(0)
    )
    has_all_bands, has_curves = True, False
    for panel, (name, (prefix, values, curves)) in zip(
        canvas.axes, product(names, views), strict=True
    ):
        value_axis = (
            ValueAxis("")
            if prefix
            else ValueAxis.from_variable(result, name, sample and sample.data)
        )
        groups, titles = _list_groups(result, name)
        v, sizes = (
            list(result.families).index(name),
            _aggregate_rows(result.sizes.values, groups, "sum"),
        )
        mean, errors = (_aggregate_rows(x[..., v], groups, "mean") for x in curves[1:])
        if sample and subjects and not value_axis.is_discrete:
            rows = (sample.cluster_indices >= 0) & find_matching_subjects(
                result, sample.data, values
            )
            data, has_curves = sample.data[rows], True
            if prefix and options.profile:
                data = profile(data, options.profile, undefined="missing")
            colors = [get_color(j) for j in groups[sample.cluster_indices[rows]]]
            artists.draw_subjects(panel, data, name, colors, alpha_scale=0.6)
        for j, title in enumerate(titles):
            label = wrap_label(title)
            artists.draw_mean(panel, curves.time_axis, mean[j], j, not marker_sample, label=label)
        if marker_sample and not prefix:
            data = marker_sample.data
            by_group = _aggregate_rows(
                weights * find_matching_subjects(result, data, values), groups, "sum"
            )
            binned = discrete.BinnedValues.from_data(data, name, time_axis)
            discrete.draw_observed_means(panel, data, binned, by_group, value_axis)
        if bands:
            margins = compute_critical_values(result, sizes) * errors
            low, high = _compute_limits(mean, margins, value_axis)
            has_all_bands &= _draw_bands(panel, curves.time_axis.x, low, high, value_axis)
        value_axis.configure_axes(panel)
        profile_label = artists.format_variable_label(result.dataset, name, options.profile)
        panel.set_ylabel(profile_label if prefix else value_axis.format_mean_label())
        panel.set_title(wrap_label(_describe_values(values), canvas.max_title_length))
        width = canvas.panel_width - (0.3 if n_panels > 1 else 0)
        if counts:
            n_observed = _aggregate_rows(count_observations(result, name, values), groups, "sum")
            _draw_axis_with_counts(panel, time_axis, width, n_observed, titles)
        else:
            time_axis.configure_axes(panel, width)
        if result.groups is not None:
            handles = panel.get_legend_handles_labels()[0]
            labels = [f"{title} (n = {n:,})" for title, n in zip(titles, sizes[:, 0], strict=True)]
            panel.legend(
                handles,
                labels,
                loc="lower left",
                bbox_to_anchor=(0, 1.08 if values else 1),
                ncols=2,
            )
    for panels in batched(canvas.axes, len(combinations), strict=True):  # to compare them
        limits = np.array([panel.get_ylim() for panel in panels])
        for panel in panels:
            panel.set_ylim(limits.min(), limits.max())
    if result.groups is None:
        artists.add_cluster_legend(canvas, result, hollow_markers=bool(marker_sample))
    owners = "clusters" if result.groups is None else "groups"
    grouping = list_grouping_covariates(result, combinations[0])
    return canvas.finalize_figure(
        f"{'Thick lines' if has_curves else 'Lines'} are the {owners}' fitted means"
        f"{_describe_adjustment(result, combinations[0])}.",
        "Bands are pointwise 95% confidence intervals." if bands else "",
        "" if has_all_bands else "A band is left out where it is much wider than the panel.",
        f"Thin lines are {'a sample of the ' if sample.note else ''}subjects."
        if sample and has_curves
        else "",
        _describe_markers(result, marker_sample, weights) if marker_sample else "",
        f"Each panel shows the subjects with its value of {' and '.join(grouping)}."
        if grouping
        else "",
        f"The {options.profile} profiles were clustered." if options.profile else "",
    )


@use_theme()
def joint(result: Result, *, variables: Variables = None, ax: Any = None) -> AxesOrArray:
    """Draw each cluster's mean path through the plane of two variables.

    Parameters
    ----------
    result : Result
    variables : list of two str, optional
        For the x and y axes. The default is the first two.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial"), 3, method="kmeans")
    >>> lc.plot.joint(result).get_xlabel()
    'pain'
    """
    result = inputs.get_displayed_result(result)
    names = inputs.resolve_variables(result.dataset, variables)[: 2 if variables is None else None]
    if len(set(names)) != 2:
        listed = format_list(names)
        raise InputError(f"A joint path needs two variables, not {listed}. Try means().")
    canvas, time_axis = Canvas(ax), TimeAxis.from_result(result)
    (panel,) = canvas.axes
    for j, path in enumerate(result.means.sel(variable=names).values):
        style = get_line_style(j, time_axis.has_markers)
        panel.plot(*path.T, **style, markevery=slice(max(len(path) - 1, 1)))
        points = path[~np.isnan(path).any(axis=1)]
        panel.plot(*points[:1].T, "o", ms=8, mfc="white", mec=get_color(j), mew=1.8, zorder=3)
        if len(points) > 1:
            arrow = ARROW_STYLE | {"color": get_color(j)}
            panel.annotate("", points[-1], points[-2], arrowprops=arrow)
    panel.set_xlabel(artists.format_variable_label(result.dataset, names[0], width=60))
    panel.set_ylabel(artists.format_variable_label(result.dataset, names[1], width=40))
    panel.locator_params(nbins=6)
    artists.add_cluster_legend(canvas, result)
    visits = time_axis.format_visits()
    return canvas.finalize_figure(
        f"Paths are cluster means as {time_axis.title} goes from {visits[0]} to {visits[-1]}. Each "
        "starts at a ring and ends at an arrow.",
        "Markers are visits." if time_axis.has_markers else "",
    )


def _aggregate_rows(values: Any, groups: Ints, statistic: str) -> Any:
    """From a row for each cluster to one for each of their `groups`, skipping NaN."""
    return pd.DataFrame(values).groupby(groups).agg(statistic).to_numpy()


def _draw_axis_with_counts(
    ax: Any, time_axis: TimeAxis, width: float, counts: Floats, titles: list[str]
) -> None:
    """Space the ticks so that `counts` by (cluster, time) fit below them, and tabulate these."""
    max_count = counts.sum(axis=1 if time_axis.is_irregular else 0).max()
    ticks = time_axis.configure_axes(ax, width, len(f"{max_count:,}"))
    n_extra_lines = max(label.get_text().count("\n") for label in ax.get_xticklabels())
    n_extra_lines += ax.get_xlabel().count("\n")
    title = "Observations nearest each time" if time_axis.is_irregular else "Number observed"
    table = artists.aggregate_counts_by_tick(time_axis, ticks, counts)
    artists.draw_count_table(ax, title, table, titles, MAX_COUNT_ROWS, n_extra_lines)


def _list_groups(result: Result, variable: Hashable) -> tuple[Ints, list[str]]:
    """Each cluster's line, and the lines' titles. In a dual model they are `variable`'s groups."""
    if result.groups is None:
        return np.arange(result.k), inputs.format_cluster_titles(result.names)
    groups = result.groups[f"{variable}_group"].to_numpy()
    return groups, [f"Group {group}" for group in np.unique(groups)]


def _describe_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {format_level(value)}" for name, value in values.items())


def _describe_adjustment(result: Result, values: Mapping[str, Any]) -> str:
    encoder = result.models[result.k].layout.encoder
    names = {*encoder.adjust.coordinate_names, *encoder.adjust_by_cluster.coordinate_names}
    if names <= set(values):
        return ""
    return f" at the average of the {'other ' if values else ''}covariates"


def _describe_markers(result: Result, sample: inputs.SubjectSample, weights: Floats) -> str:
    text = "Markers are the observed means"
    if result.models[result.k].layout.has_irregular_times:
        text += " by period"
    if not result.options.weights and not np.isin(weights, (0, 1)).all():
        text += ", with each subject weighted by its probabilities"
    return f"{text}. {sample.note}".strip()


def _compute_limits(means: Floats, margins: Floats, axis: ValueAxis) -> Floats:
    """The confidence limits, which are symmetric on the scale of the link if `axis` is discrete."""
    bounds = (axis.low, axis.high) if axis.is_discrete else (-np.inf, np.inf)
    return compute_confidence_limits(means, margins, *bounds).clip(axis.low, axis.high)


def _draw_bands(ax: Any, x: Floats, lows: Floats, highs: Floats, axis: ValueAxis) -> bool:
    """Draw the bands, and return False if any part was omitted for being far wider than `ax`."""
    bottom, top = ax.get_ylim()
    is_nonnegative = ax.dataLim.y0 >= 0
    is_too_wide = (highs - lows > 2 * (top - bottom)) & (axis.kind in ("continuous", "count"))
    for j, (low, high) in enumerate(zip(lows, np.where(is_too_wide, np.nan, highs), strict=True)):
        ax.fill_between(x, low, high, color=get_color(j), alpha=0.22, lw=0, zorder=2)
    margin = (top - bottom) / (1 if axis.is_discrete else 5)
    y_min = max(bottom - margin, min(bottom, 0)) if is_nonnegative else bottom - margin
    ax.set_ylim(np.clip(ax.get_ylim(), y_min, top + margin))
    return not is_too_wide.any()
