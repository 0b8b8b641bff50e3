"""Transformations of time. Models are functions of the transformed time."""

from typing import Any

import numpy as np
import xarray as xr

from longclust.data.array import get_numeric_times, get_visit_times
from longclust.errors import InputError
from longclust.messages import format_option

TIME_TRANSFORMS = {"sqrt": (np.sqrt, np.square), "log1p": (np.log1p, np.expm1)}  # and inverses


def transform_times(times: Any, transform: str | None) -> Any:
    return TIME_TRANSFORMS[transform][0](times) if transform else times


def untransform_times(times: Any, transform: str | None) -> Any:
    return TIME_TRANSFORMS[transform][1](times) if transform else times


def check_transformable(data: xr.DataArray, transform: str) -> None:
    """Raise an `InputError` if the times of `data` are dates or negative."""
    option = format_option("time_transform", transform)
    if get_visit_times(data).dtype.kind == "M":
        raise InputError(f"{option} needs elapsed times, and these are dates.")
    if (first_time := np.nanmin(get_numeric_times(data), initial=0)) < 0:
        raise InputError(f"{option} needs times of 0 or more; got {first_time:g}.")
