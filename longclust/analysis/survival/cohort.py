"""Risk intervals, risk sets and the landmark.

Clusters that are formed from later visits suffer from immortal time bias. So if events fall among
the visits, follow-up starts at a landmark, and clusters are assigned from the visits up to then.
"""

from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.array import get_numeric_times
from longclust.data.design import find_observed_visits
from longclust.data.events import FollowUp
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.tabular.coordinates import convert_times_to_floats

MAX_HORIZON_COUNT = 1000
MAX_EXCLUDED_EVENT_FRACTION = 0.25  # when the default landmark is moved to include later visits


@dataclass(frozen=True, eq=False)
class RiskIntervals:
    """Each subject is at risk in the interval (entry, exit]."""

    entry: Floats
    exit: Floats
    status: Ints  # 0 if censored, or the cause counted from 1

    def __getitem__(self, rows: Bools) -> RiskIntervals:
        return RiskIntervals(self.entry[rows], self.exit[rows], self.status[rows])

    def compute_rounded_span(self) -> tuple[float, float]:
        """The first entry and the third last exit, rounded outwards to disclose no exact time."""
        grid = build_time_grid(max(self.entry.min(), 0), np.sort(self.exit)[-3:][0])
        return float(grid[0]), float(grid[-1])


class RiskSets:
    """The risk sets at increasing `times`. Subject i is at risk at times[start[i]:stop[i]]."""

    def __init__(self, intervals: RiskIntervals, times: Floats) -> None:
        self.n_times = len(times)
        self.start = np.searchsorted(times, intervals.entry, "right")
        self.stop = np.searchsorted(times, intervals.exit, "right")

    def sum_over_subjects(self, values: Floats) -> Floats:
        """The sum in each risk set, accumulated backwards so that small late sets stay precise."""
        increments: Any = np.bincount(self.stop, values, self.n_times + 1)
        if self.start.any():
            increments -= np.bincount(self.start, values, self.n_times + 1)
        return np.cumsum(increments[:0:-1])[::-1]

    def sum_over_times(self, values: Floats) -> Floats:
        """For each subject, the sum over the times at which it is at risk."""
        cumulative = np.cumulative_sum(values, include_initial=True)
        return cumulative[self.stop] - cumulative[self.start]


def choose_landmark(data: xr.DataArray, follow_up: FollowUp) -> float | None:
    """The default landmark; None if every event comes after the last visit.

    It is the median visit time, or a later one that excludes at most a quarter of the events.
    """
    all_times = np.broadcast_to(get_numeric_times(data), data.shape[:2])
    visit_times = all_times[find_observed_visits(data)]
    event_times = follow_up.time[follow_up.status > 0]
    if event_times.min() > visit_times.max():
        return None
    event_quantile = np.quantile(event_times, MAX_EXCLUDED_EVENT_FRACTION, method="lower")
    median, times = np.quantile(visit_times, 0.5, method="lower"), np.unique(visit_times)
    target = max(median, np.nextafter(event_quantile, -np.inf))
    if len(times) <= data.sizes["time"]:
        return float(times[times <= max(target, times[:2].max())].max())
    grid = build_time_grid(times[0], times[-1], 50)
    return float(grid[np.abs(grid - min(target, times[-1])).argmin()])


def mask_later_visits(data: xr.DataArray, landmark: float | None) -> xr.DataArray:
    """`data` with NaN after `landmark`, if there is one."""
    if landmark is None:
        return data
    cutoff = landmark + 1e-9 * abs(landmark)
    mask = np.broadcast_to(get_numeric_times(data) <= cutoff, data.shape[:2])
    masked = data.where(xr.DataArray(mask, dims=("subject", "time")))
    return masked.assign_attrs(data.attrs, keep_codes=1)


def validate_time(name: str, value: Any) -> float:
    """The option `name`, a landmark or a horizon, as a number in the unit of the visits."""
    if isinstance(value, timedelta | np.timedelta64):
        value = convert_times_to_floats(pd.to_timedelta([value]).to_numpy())[0]
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        option = format_option(name, value)
        raise InputError(f"{option} must be one time, in the unit of the visits.")
    return float(value)


def validate_horizons(name: str, values: Any, start: float, end: float) -> Floats:
    """The option `name`, one time or several, each after `start` and not after `end`."""
    values = values.values if isinstance(values, xr.DataArray) else values
    is_list = pd.api.types.is_list_like(values)
    items = list(islice(values, MAX_HORIZON_COUNT + 1)) if is_list else [values]
    if len(items) > MAX_HORIZON_COUNT:
        raise InputError(f"{format_option(name)} takes at most {MAX_HORIZON_COUNT:,} times.")
    horizons = [validate_time(name, item) for item in items]
    if not horizons or len(set(horizons)) < len(horizons):
        raise InputError(f"{format_option(name, values)} must be one or more distinct times.")
    for horizon in horizons:
        if not start < horizon <= end:
            option = format_option(name, int(horizon) if horizon.is_integer() else horizon)
            raise InputError(
                f"{option} is outside the follow-up, which runs from {start:g} to {end:g}. Give a "
                "time on the study's clock, and not a duration."
            )
    return np.array(horizons)


def build_time_grid(start: float, end: float, max_steps: int = 100) -> Floats:
    """Evenly spaced round times that cover `start` to `end`, in about `max_steps` or fewer."""
    min_step = (end - start or 1) / max_steps
    exponent = int(np.floor(np.log10(min_step)))
    step = next(size for size in np.array([1, 2, 5, 10]) * 10.0**exponent if size >= min_step)
    first, last = np.floor(start / step + 1e-9), np.ceil(end / step - 1e-9)
    return np.round(np.arange(first, last + 1) * step, 1 - exponent)
