"""Filling gaps, by the rules of R's longitudinalData and by conditional expectation."""

import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats, Ints
from longclust.data.array import (
    as_trajectories,
    get_categories,
    get_numeric_times,
    mark_codes_checked,
    require_common_times,
)
from longclust.errors import InputError, check_choice
from longclust.tabular.coordinates import append_notes
from longclust.tabular.preparation_steps import record_step

if TYPE_CHECKING:
    from longclust.correlation.fit import CorrelationFit

EXTRAPOLATION_RULES = ("locf", "global", "local", "bisector", "missing")
CELLS_PER_BLOCK = 30_000


class _ImputationContext(NamedTuple):
    times: Floats  # in multiples of the mean interval, so that their unit has no effect
    ends: str
    rng: np.random.Generator


def impute(
    data: Any,
    method: str = "copy_mean",
    *,
    ends: str = "locf",
    bounds: str | tuple[float | None, float | None] | None = "observed",
    correlation: CorrelationFit | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> xr.DataArray:
    """Fill the gaps in trajectories. Observed values never change.

    Clustering does not need this: it works from the observed cells.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes, with visit times common to all subjects.
    method : str
        - ``"locf"``, ``"nocb"``: the previous, or the next, observation, or else the nearest.
        - ``"subject_mean"``, ``"subject_median"``, ``"subject_hot_deck"``: the mean, the
          median or a random draw of the subject's values.
        - ``"time_mean"``, ``"time_median"``, ``"time_hot_deck"``: the same, of the visit's.
        - ``"linear"``, ``"spline"``: straight lines, or a cubic spline, in real time.
        - ``"copy_mean"``: linear interpolation, plus the mean trajectory's nonlinear part.
        - ``"conditional"``: the expectation given the subject's values, under ``correlation``.
    ends : {"locf", "global", "local", "bisector", "missing"}
        How ``"linear"`` and ``"copy_mean"`` continue past a subject's first and last values:
        level, with the slope from first to last, with that of the two nearest values, halfway
        between those two in angle, or not at all.
    bounds : {"observed", "by_time"}, (low, high) or None
        Keep filled values within the variable's observed range, its range at that visit, or
        given limits.
    correlation : CorrelationFit, optional
        The fit for ``"conditional"``. The default is ``estimate_correlation(data)``.
    random_state : int, Generator or None
        The seed for the hot decks.

    Returns
    -------
    DataArray
        The filled trajectories. A cell stays missing if `method` has no observed value to use.
        The array records the imputation, and a report's methods state it.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.impute([[5, float("nan"), 9]], "linear").values.ravel().tolist()
    [5.0, 7.0, 9.0]
    """
    check_choice("method", method, [*_IMPUTERS, "conditional"])
    check_choice("ends", ends, EXTRAPOLATION_RULES)
    if ends != "locf" and method not in ("linear", "copy_mean"):
        raise InputError("ends= applies only to the methods 'linear' and 'copy_mean'.")
    if correlation is not None and method != "conditional":
        raise InputError("correlation= applies only to method='conditional'.")
    data = as_trajectories(data)
    require_common_times(data, "Imputation")
    data = as_trajectories(data.compute())
    values = data.values
    low, high = _resolve_bounds(values, bounds)
    if method == "conditional":
        from longclust.correlation.estimate import estimate_correlation, impute_conditional_means

        fit = estimate_correlation(data) if correlation is None else correlation
        filled = impute_conditional_means(data, fit)
    else:
        times = get_numeric_times(data)
        scaled_times = (times - times[0]) / (np.ptp(times) or 1) * (len(times) - 1)
        context = _ImputationContext(scaled_times, ends, np.random.default_rng(random_state))
        filled = np.empty_like(values)
        with np.errstate(invalid="ignore", divide="ignore"):
            for v in range(values.shape[2]):
                filled[..., v] = _IMPUTERS[method](np.ascontiguousarray(values[..., v]), context)
    is_missing = np.isnan(values)
    filled = np.where(is_missing, filled.clip(low, high), values)
    counts = (is_missing & ~np.isnan(filled)).sum(axis=(0, 1))
    note = f"{counts.sum():,} of {is_missing.sum():,} gaps were filled by {method}."
    if category_labels := get_categories(data):  # a value between two codes is in no category
        for name in data["variable"].values[(filled % 1 > 0).any(axis=(0, 1))].tolist():
            category_labels.pop(name, None)
        data = data.assign_attrs(categories=json.dumps(category_labels))
    data = record_step(data.copy(deep=False, data=filled), "impute", counts, method=method)
    return mark_codes_checked(append_notes(data, note))


def _resolve_bounds(values: Floats, bounds: Any) -> tuple[Any, Any]:
    if isinstance(bounds, str):
        check_choice("bounds", bounds, ("observed", "by_time"))
        lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
        low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
        return (low, high) if bounds == "observed" else (np.fmax(lows, low), np.fmin(highs, high))
    try:
        limits = np.array((None, None) if bounds is None else bounds, dtype=float).reshape(2)
    except TypeError, ValueError:
        raise InputError("bounds= is 'observed', 'by_time', None or (low, high).") from None
    if limits[0] > limits[1]:
        raise InputError(f"bounds={bounds} must give the lower limit first.")
    return np.fmax(limits[0], -np.inf), np.fmin(limits[1], np.inf)


def _find_neighbours(y: Floats) -> tuple[Ints, Ints]:
    """For each cell, the indices of the observed visits at or before it, and at or after it.

    Beyond a subject's first or last value, both are that visit.
    """
    is_observed = ~np.isnan(y)
    n_times = y.shape[1]
    visits = np.arange(n_times)
    before = np.maximum.accumulate(np.where(is_observed, visits, -1), axis=1)
    after = np.minimum.accumulate(np.where(is_observed, visits, n_times)[:, ::-1], axis=1)[:, ::-1]
    return np.where(before < 0, after % n_times, before), np.where(after == n_times, before, after)


def _impute_neighbour(y: Floats, context: _ImputationContext, *, use_next: bool) -> Floats:
    before, after = _find_neighbours(y)
    return np.take_along_axis(y, after if use_next else before, axis=1)


def _impute_statistic(statistic: str, axis: int, y: Floats, context: _ImputationContext) -> Floats:
    return np.expand_dims(pd.DataFrame(y, copy=False).agg(statistic, axis=axis).to_numpy(), axis)


def _impute_hot_deck(axis: int, y: Floats, context: _ImputationContext) -> Floats:
    counts = (~np.isnan(y)).sum(axis=axis, keepdims=True)
    draws = (context.rng.random(y.shape) * counts).astype(np.intp)
    return np.take_along_axis(np.sort(y, axis=axis), draws, axis=axis)


def _interpolate_linear(
    y: Floats, before: Ints, after: Ints, context: _ImputationContext
) -> Floats:
    """Interpolate `y` between the visits `before` and `after`; extrapolate by `context.ends`."""
    times = context.times

    def compute_slope(start: Ints, stop: Ints) -> Floats:
        difference = np.take_along_axis(y, stop, axis=1) - np.take_along_axis(y, start, axis=1)
        return np.where(times[start] == times[stop], 0, difference / (times[stop] - times[start]))

    slopes = compute_slope(before, after)
    if context.ends != "locf":
        first, last = after[:, :1], before[:, -1:]
        second = np.take_along_axis(after, np.minimum(first + 1, len(times) - 1), axis=1)
        next_to_last = np.take_along_axis(before, np.maximum(last - 1, 0), axis=1)
        overall_slope = compute_slope(first, last)
        for is_outside, local_slope in (
            (times < times[first], compute_slope(first, second)),
            (times > times[last], compute_slope(next_to_last, last)),
        ):
            bisector = np.tan((np.arctan(overall_slope) + np.arctan(local_slope)) / 2)
            slopes_by_rule = {"global": overall_slope, "local": local_slope, "bisector": bisector}
            slopes = np.where(is_outside, slopes_by_rule.get(context.ends, np.nan), slopes)
    return np.take_along_axis(y, before, axis=1) + slopes * (times - times[before])


def _apply_in_blocks(imputer: Callable[[Floats], Floats], y: Floats) -> Floats:
    """Apply `imputer` to blocks of subjects, so that its temporary arrays fit in the cache."""
    blocks = np.array_split(y, y.size // CELLS_PER_BLOCK + 1)
    return np.concatenate([imputer(block) for block in blocks])


def _impute_linear(y: Floats, context: _ImputationContext) -> Floats:
    return _apply_in_blocks(lambda x: _interpolate_linear(x, *_find_neighbours(x), context), y)


def _impute_copy_mean(y: Floats, context: _ImputationContext) -> Floats:
    mean_context = context._replace(ends="locf") if context.ends == "missing" else context
    mean = _impute_linear(_impute_statistic("mean", 0, y, context), mean_context)

    def impute_block(block: Floats) -> Floats:
        before, after = _find_neighbours(block)
        interpolated = _interpolate_linear(block, before, after, context)
        return interpolated + mean - _interpolate_linear(mean, before, after, context)

    return _apply_in_blocks(impute_block, y)


def _impute_spline(y: Floats, context: _ImputationContext) -> Floats:
    from scipy.interpolate import make_interp_spline

    filled, is_observed = y.copy(), ~np.isnan(y)
    patterns = np.packbits(is_observed, axis=1)
    keys = patterns.view(f"S{patterns.shape[1]}").ravel()
    for rows in pd.Series(keys).groupby(keys, sort=False).indices.values():
        visits = np.flatnonzero(is_observed[rows[0]])
        if len(visits) == 1:
            filled[rows] = y[rows, visits[0], None]
        elif 1 < len(visits) < y.shape[1]:
            degree = min(3, len(visits) - 1)
            observed_values = y[np.ix_(rows, visits)]
            spline = make_interp_spline(context.times[visits], observed_values, degree, axis=1)
            filled[rows] = spline(context.times)
    return filled


# Each imputer takes one variable, subject x time, and gives a value for every cell.
_IMPUTERS: dict[str, Callable[[Floats, _ImputationContext], Floats]] = {
    "locf": partial(_impute_neighbour, use_next=False),
    "nocb": partial(_impute_neighbour, use_next=True),
    "subject_mean": partial(_impute_statistic, "mean", 1),
    "subject_median": partial(_impute_statistic, "median", 1),
    "subject_hot_deck": partial(_impute_hot_deck, 1),
    "time_mean": partial(_impute_statistic, "mean", 0),
    "time_median": partial(_impute_statistic, "median", 0),
    "time_hot_deck": partial(_impute_hot_deck, 0),
    "linear": _impute_linear,
    "copy_mean": _impute_copy_mean,
    "spline": _impute_spline,
}
