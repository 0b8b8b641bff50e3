"""Checks of an event's status coding, and of its time unit and origin against the visits."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.data.array import get_numeric_times, list_levels
from longclust.data.columns import check_column_codes, format_level, get_column
from longclust.data.design import unwrap_categorical
from longclust.data.events import (
    Event,
    FollowUp,
    format_censored_option,
    get_last_visit_times,
    is_censoring_name,
    read_follow_up,
    split_words,
)
from longclust.errors import InputError
from longclust.messages import format_option

# Limits for the ratio of the time of exit to the time of the last visit, and for its inverse.
MAX_CLOCK_RATIO = 10  # below the 12 months of a year
MAX_DEPENDENT_CLOCK_RATIO = 2.5  # if the visits end with the follow-up; below 3 months a quarter
MAX_INVERSE_CLOCK_RATIO = 5  # for the inverse ratio, if the visits do not end with the follow-up
MIN_DEPENDENCE_Z = 3  # of the rank correlation between the two times
OUTLIER_SHARE = 0.02  # of subjects, whose ratios may be typing errors

_UNIT_PATTERNS = {
    "hours": re.compile(r"hours?|hrs?"),
    "days": re.compile(r"days?|dys?"),
    "weeks": re.compile(r"weeks?|wks?"),
    "months": re.compile(r"months?|mos?|mths?"),
    "years": re.compile(r"years?|yrs?"),
}


def validate_event(data: xr.DataArray, event: Event) -> FollowUp:
    """Read an event with `read_follow_up`, and raise an error if its columns are ambiguous."""
    if isinstance(event, Event):
        _check_status_name(data, event)
        for name in event.columns:
            if name != event.status:
                check_column_codes(data, name if name in data.coords else unwrap_categorical(name))
    follow_up = read_follow_up(data, event)
    if event.censored:  # any other status is a cause, so a code would be one too
        check_column_codes(data, event.status, declared=event.censored)
    if not event.same_clock and (mismatch := _find_clock_mismatch(data, event, follow_up)):
        raise InputError(
            f"{event.time} does not seem to be on the clock of the visits: {mismatch}. Convert one "
            "to the other's unit and origin or, if they do share them, give "
            f"{format_option('same_clock', True)} in the event."
        )
    return follow_up


def _check_status_name(data: xr.DataArray, event: Event) -> None:
    """In a column named for censoring, 1 often means no event, as in CDISC's CNSR."""
    if event.censored or not is_censoring_name(event.status):
        return
    codes = [format_level(code) for code in list_levels(get_column(data, event.status))]
    if "1" in codes:
        censoring_codes = [code for code in codes if code != "0"]
        raise InputError(
            f"{event.status} is named like a censoring indicator, in which 1 means that there was "
            f"no event. If so, give {format_censored_option(censoring_codes)}. If 1 means an "
            f"event, give {format_option('censored', 0)}."
        )


def _find_clock_mismatch(data: xr.DataArray, event: Event, follow_up: FollowUp) -> str | None:
    """Describe the evidence that the event and the visits differ in unit or origin, if any."""
    time_name = data.attrs["time_name"]
    visit_unit, event_unit = _find_time_unit(time_name), _find_time_unit(event.time)
    if visit_unit and event_unit and visit_unit != event_unit:
        return f"by their names, it is in {event_unit} and {time_name} in {visit_unit}"
    last_times = get_last_visit_times(data)
    is_comparable = (last_times > 0) & (follow_up.time > 0)
    if not is_comparable.any():
        return None
    first_time, last_time = np.nanmin(get_numeric_times(data)), last_times.max()
    visit_range = f"the visits run from {first_time:g} to {last_time:g}"
    first_entry = np.quantile(follow_up.entry, OUTLIER_SHARE)
    if first_entry - last_time > last_time - first_time:
        return f"{visit_range}, and {event.entry} starts at {first_entry:.4g}"
    exit_times, last_times = follow_up.time[is_comparable], last_times[is_comparable]
    ratios = exit_times / last_times
    is_dependent = _compute_rank_correlation_z(exit_times, last_times) > MIN_DEPENDENCE_Z
    max_ratio = MAX_DEPENDENT_CLOCK_RATIO if is_dependent else MAX_CLOCK_RATIO
    if (low_ratio := np.quantile(ratios, OUTLIER_SHARE)) > max_ratio:
        return (
            f"{visit_range}, and {event.time} is {low_ratio:.3g} or more times the time of a "
            "subject's last visit"
        )
    # Visits may go on after an event, so only the longest follow-up is compared in this direction.
    max_inverse_ratio = MAX_DEPENDENT_CLOCK_RATIO if is_dependent else MAX_INVERSE_CLOCK_RATIO
    if last_time / exit_times.max() > max_inverse_ratio:
        return f"{visit_range}, and {event.time} ends at {exit_times.max():.4g}"
    return None


def _find_time_unit(name: str) -> str | None:
    """The unit of time that a column's name states, if it states exactly one."""
    words = split_words(name)
    units = [unit for unit, regex in _UNIT_PATTERNS.items() if any(map(regex.fullmatch, words))]
    return units[0] if len(units) == 1 else None


def _compute_rank_correlation_z(x: Floats, y: Floats) -> float:
    """Spearman's correlation divided by its standard error under independence."""
    if not (np.ptp(x) and np.ptp(y)):
        return 0.0
    return float(pd.Series(x).rank().corr(pd.Series(y).rank()) * np.sqrt(len(x) - 1))
