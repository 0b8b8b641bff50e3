"""Validation of the times at which a result is evaluated."""

from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats
from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.results.base import BaseResult
from longclust.tabular.coordinates import convert_times_to_floats, format_time

MAX_TIMES = 5000
TIME_COUNT_MESSAGE = f"times must be a list of 1 to {MAX_TIMES:,} times."


def resolve_times(result: BaseResult, times: Any) -> tuple[pd.Index, Floats]:
    """`times` as an index of the study's type, and as numbers. None gives those of the means."""
    index = result.dataset.get_index("time")
    if length_hint(times) > MAX_TIMES:  # before a long range becomes an array
        raise InputError(TIME_COUNT_MESSAGE)
    if times is not None:
        index = _convert_times(result, np.atleast_1d(np.asarray(times)))
    x = convert_times_to_floats(index.to_numpy())
    if (transform := result.options.time_transform) and x.min() < 0:
        option = format_option("time_transform", transform)
        raise InputError(f"{option} needs times of 0 or more; got {x.min():g}.")
    return index.rename("time"), x


def _convert_times(result: BaseResult, times: np.ndarray) -> pd.Index:
    fitted, visit_names = result.dataset.get_index("time"), result.schema.visit_names
    if times.ndim > 1 or not len(times):
        raise InputError(TIME_COUNT_MESSAGE)
    if times.dtype.kind in "UO" and set(times) <= set(visit_names):
        return fitted[[visit_names.index(name) for name in times]]
    kind, is_numeric = fitted.dtype.kind, times.dtype.kind in "iuf"
    try:
        if kind == "m":
            index = pd.to_timedelta(times, unit="D" if is_numeric else None)
        elif kind == "M":
            index = None if is_numeric else pd.to_datetime(times, format="ISO8601")
        else:
            index = pd.Index(times) if is_numeric else None
    except TypeError, ValueError:
        index = None
    if index is None or not np.isfinite(convert_times_to_floats(index.to_numpy())).all():
        raise InputError(
            f"times must be finite and like the study's, such as {format_time(fitted[-1])}; got "
            f"{format_list(times)}."
        )
    return index
