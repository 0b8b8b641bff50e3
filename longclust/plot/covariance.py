"""The figure of the fitted correlation and the observed correlation of the residuals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from longclust._kernels.runtime import Floats
from longclust.correlation.fit import CorrelationFit
from longclust.errors import InputError
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.covariance_descriptions import describe_covariance
from longclust.plot.inputs import get_displayed_result, get_means_key, sample_subjects
from longclust.plot.style import GREY, get_color, use_theme, wrap_label
from longclust.plot.time_axis import TimeAxis, get_observation_times, select_ticks
from longclust.preprocessing.profiles import profile
from longclust.results.result import Result

MAX_SUBJECTS = 20_000
MIN_PAIR_COUNT = 5  # subjects with both values, for an observed correlation
MAX_VISIT_PAIRS = 1500  # in the lag panel
LATENT_SCALE_NOTE = "The model's own is not drawn, as it is on a latent scale or net of covariates."
IRREGULAR_NOTE = "Subjects have their own times, so these are the visits of a typical schedule."


@use_theme()
def correlation(source: Result | CorrelationFit, *, ax: Any = None) -> AxesOrArray:
    """Draw the correlation between visits as a matrix and against their distance in time.

    The correlation between variables is in the note if there are two, and otherwise a third panel.

    Parameters
    ----------
    source : Result or CorrelationFit
        A result that holds its subjects adds the correlation observed in their residuals. With
        ``correlation=None`` that is all there is to draw, as it is with covariates or an outcome
        that is not normal. A descriptive split has its own covariance drawn.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Array of Axes

    Examples
    --------
    >>> import longclust as lc
    >>> fit = lc.estimate_correlation(lc.datasets.load("trial", "pain"), "car1")
    >>> matrix, lags = lc.plot.correlation(fit)
    """
    source = get_displayed_result(source) if isinstance(source, Result) else source
    fit, time_axis, variables = _unpack_source(source)
    by_visit: dict[str, Floats] = {}
    by_variable: dict[str, Floats] = {}
    notes = []
    if fit:
        by_visit["fitted"], by_variable["fitted"] = _compute_fitted_correlations(fit)
        notes.append(f"Fitted: {describe_covariance(fit.structure, fit.variance)}.")
    if isinstance(source, Result) and source.data is not None:
        residuals, note = _compute_residuals(source, time_axis)
        notes.append(note)
        if fit:
            residuals = _remove_null_space(residuals, fit.model.layout.null_space)
        elif source.specification is None:
            notes.append("The clustering assumed no correlation.")
        else:
            notes.append(LATENT_SCALE_NOTE)
        by_visit["observed"], by_variable["observed"] = _compute_observed_correlations(residuals)
    if not by_visit:
        raise InputError(
            "This result has no fitted correlation, and was saved without the subjects from which "
            "to compute one. Load the file saved with data=True."
        )
    canvas = Canvas(ax, 3 if len(variables) > 2 else 2, 2, 3.2)
    visit_panel, lag_panel = canvas.axes[:2]
    width = canvas.panel_width - 1.1
    image = _draw_heatmap(visit_panel, by_visit, time_axis.format_visits(), width)
    visit_panel.set(xlabel=wrap_label(time_axis.title), ylabel=wrap_label(time_axis.title))
    visit_panel.figure.colorbar(image, visit_panel.inset_axes((1.04, 0, 0.05, 1)), ticks=[-1, 0, 1])
    _draw_correlation_by_lag(lag_panel, by_visit, time_axis)
    if len(variables) > 2:
        _draw_heatmap(canvas.axes[2], by_variable, variables, width, rotate=True)
        canvas.axes[2].set_title("Between variables, in the same way")
    elif len(variables) == 2:
        values = ", ".join(f"{name} {matrix[0, 1]:.2f}" for name, matrix in by_variable.items())
        values = values.replace("nan", "undefined")
        notes.append(f"Correlation of {variables[0]} with {variables[1]}: {values}.")
    notes.append("Grey cells have no value.")
    return canvas.finalize_figure(*notes, IRREGULAR_NOTE if time_axis.is_irregular else "")


def _unpack_source(source: Any) -> tuple[CorrelationFit | None, TimeAxis, list[str]]:
    """The fitted correlation, time axis and variable names of `source`."""
    if isinstance(source, CorrelationFit):
        time_axis = TimeAxis(source.times.values, source.model.layout.has_irregular_times)
        return source, time_axis, list(map(str, source.variables))
    if not isinstance(source, Result):
        expected = "the result of cluster() or of estimate_correlation()"
        raise InputError(f"Expected {expected}; got {type(source).__name__}.")
    fit, time_axis = source.correlation, TimeAxis.from_result(source)
    if fit and time_axis.is_irregular:
        time_axis = replace(time_axis, times=fit.times.values)
    return fit, time_axis, list(map(str, source.dataset.get_index("variable")))


def _compute_fitted_correlations(fit: CorrelationFit) -> tuple[Floats, Floats]:
    """The correlations between visits and between variables; NaN where a variance is zero."""
    layout, n_times = fit.model.layout, len(fit.times)
    covariance = fit.covariance.to_numpy().reshape(n_times, len(fit.variables), n_times, -1)
    n_varying_visits = np.isnan(layout.constant_values[:, layout.modelled_indices]).sum(axis=0)
    j = layout.modelled_indices[n_varying_visits.argmax()]
    projection = np.eye(n_times)
    if layout.null_space.size:
        projection -= layout.null_space[:n_times] @ np.linalg.pinv(layout.null_space[:n_times])
    projection[np.flatnonzero(~np.isnan(layout.constant_values[:, j]))] = 0
    by_visit = _convert_to_correlation(projection @ covariance[:, j, :, j] @ projection.T)
    return by_visit, _convert_to_correlation(covariance[-1, :, -1, :])


def _convert_to_correlation(covariance: Floats) -> Floats:
    sd = np.sqrt(np.diag(covariance))
    sd = np.where(sd > 0, sd, np.nan)
    return covariance / np.outer(sd, sd)


def _compute_residuals(result: Result, time_axis: TimeAxis) -> tuple[Floats, str]:
    """A sample's residuals by (subject, visit of `time_axis`, variable), and a note on them."""
    sample = sample_subjects(result, MAX_SUBJECTS, stratify=False)
    data, is_assigned = sample.data, sample.cluster_indices >= 0
    if result.options.profile:
        data = profile(data, result.options.profile, undefined="missing")
    data, cluster_indices = data[is_assigned], sample.cluster_indices[is_assigned]
    means, center = result.by_cluster(get_means_key(result)), "cluster means"
    if result.options.residuals == "overall" or result.k == 1:
        means = means.weighted(result.sizes).mean("cluster").broadcast_like(means)
        center = "overall mean"
    curves = means.transpose("cluster", "time", "variable").values
    note = (
        f"Observed: among residuals from the {center}, where at least {MIN_PAIR_COUNT} subjects "
        f"have both values. {sample.note}"
    )
    if not time_axis.is_irregular:
        return data.values - curves[cluster_indices], note
    grid, times = TimeAxis.from_result(result).x, get_observation_times(data)
    subjects, visits = np.nonzero(np.isfinite(times))
    times, residuals = times[subjects, visits], data.values[subjects, visits]
    for j, i in np.ndindex(result.k, data.shape[2]):
        is_member = cluster_indices[subjects] == j
        residuals[is_member, i] -= np.interp(times[is_member], grid, curves[j, :, i])
    nearest_visits = np.searchsorted((time_axis.x[1:] + time_axis.x[:-1]) / 2, times)
    order = np.argsort(-np.abs(times - time_axis.x[nearest_visits]))  # the closest is written last
    aligned = np.full((len(data), len(time_axis.x), data.shape[2]), np.nan)
    aligned[subjects[order], nearest_visits[order]] = residuals[order]
    return aligned, note


def _remove_null_space(residuals: Floats, null_basis: Floats) -> Floats:
    """Project out the directions that the fit ignores, such as a centred profile's level."""
    if not null_basis.size:
        return residuals
    series = residuals.transpose(0, 2, 1)[..., None]
    design = null_basis[: series.shape[2]] * ~np.isnan(series)
    projected = design @ (np.linalg.pinv(design) @ np.nan_to_num(series))
    return residuals - projected[..., 0].transpose(0, 2, 1)


def _compute_observed_correlations(residuals: Floats) -> tuple[Floats, Floats]:
    """The correlation between visits, pooled over variables; and between variables, over visits."""
    is_observed = ~np.isnan(residuals)
    filled = np.where(is_observed, residuals, 0)
    sd = np.sqrt(np.square(filled).sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1))
    has_variance = sd > 1e-9 * sd.max(axis=0)
    standardized = filled / np.where(has_variance, sd, np.inf)
    weights = (is_observed & has_variance).astype(float)

    def correlate_along_axis(axis: int) -> Floats:
        z, w = (np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1) for a in (standardized, weights))
        squares = z**2 @ w.T
        has_value = weights.max(axis=3 - axis)
        is_defined = (has_value.T @ has_value >= MIN_PAIR_COUNT) & (squares * squares.T > 0)
        return z @ z.T / np.sqrt(np.where(is_defined, squares * squares.T, np.nan))

    return correlate_along_axis(1), correlate_along_axis(2)


def _draw_heatmap(
    ax: Axes, matrices: dict[str, Floats], names: list[str], width: float, rotate: bool = False
) -> AxesImage:
    """Draw the first of `matrices` below the diagonal and the last above. `width` is in inches."""
    lower_name, upper_name = next(iter(matrices)), next(reversed(matrices))
    n = len(names)
    matrix = np.where(np.tri(n, dtype=bool), matrices[lower_name], matrices[upper_name])
    np.fill_diagonal(matrix, np.nan)
    colormap = colormaps["RdBu_r"].with_extremes(bad="#B5B5B5")
    image = ax.imshow(matrix, colormap, vmin=-1, vmax=1, interpolation="none")
    if lower_name == upper_name:
        ax.set_title(f"{lower_name.capitalize()} correlation")
    else:
        ax.set_title(f"{upper_name.capitalize()} above the diagonal,\n{lower_name} below")
    labels = pd.Index([wrap_label(name, 20, 1) for name in names])
    rotate = rotate or labels.str.len().max() > 5
    ticks = np.arange(n, dtype=float)
    rows = select_ticks(ticks, [" "], width / n)
    columns = rows if rotate else select_ticks(ticks, list(labels), width / n)
    ax.set_yticks(rows, labels[rows])
    ax.set_xticks(columns, labels[columns], rotation=90 if rotate else 0)
    ax.spines[:].set_visible(False)
    return image


def _draw_correlation_by_lag(ax: Axes, matrices: dict[str, Floats], time_axis: TimeAxis) -> None:
    pairs = np.transpose(np.triu_indices(len(time_axis.x), 1))
    i, j = np.random.default_rng(0).permutation(pairs)[:MAX_VISIT_PAIRS].T
    lags = time_axis.x[j] - time_axis.x[i]
    area = 22 if len(lags) < 200 else 6
    styles: dict[str, dict[str, Any]] = {
        "fitted": {"marker": "_", "color": get_color(1), "s": 2.5 * area, "lw": 1.3, "zorder": 3},
        "observed": {"color": get_color(0), "s": area, "alpha": 0.55, "lw": 0},
    }
    for name, matrix in matrices.items():
        ax.scatter(lags, matrix[i, j], label=name.capitalize(), **styles[name])
    ax.axhline(0, color=GREY, linewidth=0.7, zorder=0)
    is_in_days = time_axis.times.dtype.kind in "mM"
    label = "Days apart" if is_in_days else f"Difference in {time_axis.name}"
    ax.set(title="Pairs of visits", xlabel=wrap_label(label, 32), ylabel="Correlation")
    ax.set_ylim(min(ax.get_ylim()[0], -0.05), 1.05)
    ax.set_xlim(left=0)
    ax.locator_params(nbins=5)
    ax.legend(loc="lower right", bbox_to_anchor=(1.03, 0.98), borderpad=0, handletextpad=0)
