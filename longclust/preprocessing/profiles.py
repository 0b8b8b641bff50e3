"""Profiles: trajectories relative to each subject's own level."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.data.array import mark_codes_checked, validate_trajectories
from longclust.errors import InputError, check_choice, format_list
from longclust.tabular.preparation_steps import record_step


def _compute_subject_means(values: Floats) -> Floats:
    is_observed = ~np.isnan(values)
    sums = np.where(is_observed, values, 0).sum(1, keepdims=True)
    return sums / is_observed.sum(1, keepdims=True)


def _divide_or_nan(values: Floats, divisor: Floats, original: Floats) -> Floats:
    """Divide, giving NaN where `divisor` is within the rounding error of `original`."""
    tolerance = 1e-14 * _compute_subject_means(np.abs(original))
    return values / np.where(np.abs(divisor) > tolerance, divisor, np.nan)


def _subtract_mean(values: Floats) -> Floats:
    return values - _compute_subject_means(values)


def _divide_by_mean(values: Floats) -> Floats:
    return _divide_or_nan(values, _compute_subject_means(values), values)


def _subtract_baseline(values: Floats) -> Floats:
    return values - values[:, :1]


def _compute_z_scores(values: Floats) -> Floats:
    centered = _subtract_mean(values)
    count = (~np.isnan(values)).sum(1, keepdims=True)
    sd = np.sqrt(_compute_subject_means(centered**2) * count / (count - 1))
    return _divide_or_nan(centered, sd, values)


# Each profile's function, and why it can be undefined for a subject who has values.
PROFILES: dict[str, tuple[Callable[[Floats], Floats], str]] = {
    "centered": (_subtract_mean, "their values overflow"),
    "relative": (_divide_by_mean, "their mean is 0"),
    "change": (_subtract_baseline, "they have no value at the first visit"),
    "standardized": (_compute_z_scores, "their values do not vary"),
}


def profile(data: Any, kind: str, *, undefined: str = "error") -> xr.DataArray:
    """Express each trajectory relative to the subject's own values, variable by variable.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes.
    kind : {"centered", "relative", "change", "standardized"}
        Subtract the subject's mean, divide by it, subtract the value at the first visit, or
        take z-scores from the subject's mean and sample standard deviation.
    undefined : {"error", "missing"}
        What to do where a subject's profile does not exist, such as a change with no first
        value: name those subjects in an error, or make that trajectory missing. A Dask array
        stays lazy, so there it is always made missing.

    Returns
    -------
    DataArray
        The profiles, with the labels of ``data``.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.profile([[5, 6, 10]], "change").values.ravel().tolist()
    [0.0, 1.0, 5.0]
    """
    check_choice("profile", kind, PROFILES)
    check_choice("undefined", undefined, ("error", "missing"))
    data = validate_trajectories(data)
    undefined_counts = np.zeros(data.shape[2], int)  # not computed for a Dask array
    if data.chunks is not None:
        values = data.chunk(time=-1).data.map_blocks(_apply_profile, kind, dtype=np.float64)
    else:
        values = _apply_profile(data.values, kind)
        is_undefined = np.isnan(values) & ~np.isnan(data.values)
        if is_undefined.any():
            undefined_counts = is_undefined.sum(axis=(0, 1))
        if undefined_counts.any() and undefined == "error":
            subjects = data["subject"].values[is_undefined.any(axis=(1, 2))]
            variables = data["variable"].values[undefined_counts > 0]
            raise InputError(
                f"The {kind!r} profile of {format_list(variables)} is undefined for "
                f"{len(subjects):,} subject(s), because {PROFILES[kind][1]}: "
                f"{format_list(subjects)}. Choose another profile, or set those trajectories to "
                f"NaN with profile(data, {kind!r}, undefined='missing')."
            )
    # The input has been checked for missing codes; a difference of -99 is not one.
    data = mark_codes_checked(data.copy(deep=False, data=values))
    data.attrs.pop("categories", None)
    data.attrs.pop("bounds", None)
    return record_step(data, "profile", undefined_counts, profile=kind)


def _apply_profile(values: Floats, kind: str) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return PROFILES[kind][0](values)
