"""Validation of `time_origin` and `knots` against the kind of time that the data have."""

from datetime import date, timedelta
from typing import Any

import numpy as np
import xarray as xr

from longclust.data.array import get_numeric_times, get_visit_times
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.search.validators import validate_time
from longclust.tabular.coordinates import format_time
from longclust.tabular.options import as_list

KIND_NAMES = {"M": "date", "m": "duration"}


def validate_time_arguments(data: xr.DataArray, time_origin: Any, knots: Any) -> None:
    """Raise `InputError` for a time of another kind than the visits, or a knot outside them."""
    if time_origin is None and knots is None:
        return
    visits, days = get_visit_times(data).values.ravel(), get_numeric_times(data).ravel()
    visit_kind = KIND_NAMES.get(visits.dtype.kind, "number")
    ends = [np.nanargmin(days), np.nanargmax(days)]
    first, last = days[ends]
    visit_range = " and ".join(map(format_time, visits[ends]))
    for name, argument in (("time_origin", time_origin), ("knots", knots)):
        for value in as_list(argument):
            kind, time = _get_time_kind(value), validate_time(name, value)
            # `Result.get_arguments` gives durations in days, and dates in days since 1970.
            is_near_dates = abs(time - first) < abs(time) / 2
            is_day_count = kind == "number" and (visit_kind == "duration" or is_near_dates)
            if kind != visit_kind and not is_day_count:
                raise InputError(
                    f"{format_option(name, argument)} holds a {kind}, but the times are "
                    f"{visit_kind}s, between {visit_range}. Give a {visit_kind}."
                )
            if name == "knots" and not first < time < last:
                raise InputError(
                    f"{format_option(name, argument)} must lie between the first and last times, "
                    f"{visit_range}."
                )


def _get_time_kind(value: Any) -> str:
    if isinstance(value, str | date | np.datetime64):
        return "date"
    return "duration" if isinstance(value, timedelta | np.timedelta64) else "number"
