"""The time to an event, such as death or a diagnosis, read from the subjects' columns."""

import re
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.array import get_numeric_times, get_visit_times, list_levels
from longclust.data.columns import (
    as_tuple,
    format_level,
    get_column,
    get_numeric_column,
    raise_if_any,
)
from longclust.data.design import find_observed_visits
from longclust.errors import InputError, check_choice, format_list
from longclust.messages import format_option
from longclust.tabular.categories import NO_WORDS, YES_WORDS, match_categories
from longclust.tabular.cells import is_number
from longclust.tabular.coordinates import convert_times_to_floats, format_time
from longclust.tabular.dates import parse_dates, parse_numeric_dates, to_local_times

MAX_CAUSES = 9
MAX_PIECES = 50
MIN_POST_EVENT_SUBJECTS = 10  # if fewer have a visit after their event, these count as data errors

_CENSORING_NAME_PATTERN = re.compile(
    r"\w*(cnsr|censor(ed|ing)?)|[a-z]{0,3}cens|alive|living|surviv(ed|or)|free"
)
_CENSORED_STATUS = re.compile(r"(?i)alive|living|cens|surviv|lost|none|no[ _-]|.*free$")
_FINAL_VALUE_ADVICE = (
    "Give every row the subject's final time and status. In start-stop data, those are in the "
    "subject's last row."
)


@dataclass(frozen=True)
class Event:
    """The columns that hold a time to an event, and the model for its hazard.

    Parameters
    ----------
    time : str
        The time of the event or of censoring, on the same clock as the visits. It may be a date
        if the visits are dates that were read with ``since_first=True``.
    status : str
        0 for a censored subject, and 1, 2, ... for the cause of the event.
    entry : str, optional
        The time at which a subject came under observation, if that is later than 0.
    adjust : str or list of str
        Covariates with a proportional effect on the hazard of each cause.
    censored : value or list, optional
        The statuses that mean censoring. Every other status is then a cause. It is required if
        the statuses are words, or if the column has a name such as CNSR or alive.
    terminal : bool, optional
        Whether the event ends the visits, as death does. By default a later visit is an error,
        unless most subjects with that cause have one and most censored subjects do not.
    hazard : {"weibull", "piecewise"}
        The baseline hazard of a joint model.
    pieces : int or list of float
        For a piecewise-constant hazard, the number of pieces or the times between them.
    proportional : bool
        Whether the clusters of a joint model share one shape of hazard, and differ by a ratio.
    same_clock : bool
        Confirm that `time` has the unit and origin of the visits, where the data suggest otherwise.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.Event("futime", "status", adjust="age", censored=[0, 1]).columns
    ('futime', 'status', 'age')
    """

    time: str
    status: str
    entry: str | None = None
    adjust: Any = ()
    _: KW_ONLY
    censored: Any = ()
    terminal: bool | None = None
    hazard: str = "weibull"
    pieces: Any = 4
    proportional: bool = False
    same_clock: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "adjust", as_tuple(self.adjust))
        object.__setattr__(self, "censored", tuple(map(format_level, as_tuple(self.censored))))
        object.__setattr__(self, "pieces", _validate_pieces(self.pieces))
        for name in self.columns:
            if not isinstance(name, str):
                raise InputError(f"An Event takes the names of columns, not {type(name).__name__}.")
        check_choice("hazard", self.hazard, ("weibull", "piecewise"))

    @property
    def columns(self) -> tuple[str, ...]:
        entry = () if self.entry is None else (self.entry,)
        return (self.time, self.status, *entry, *self.adjust)

    def find_followed_subjects(self, data: xr.DataArray) -> Bools:
        """A mask of the subjects of `data` who have a time or a status."""
        if self.time not in data.coords or self.status not in data.coords:
            return np.zeros(len(data), bool)
        time, status = (
            get_column(data, name, advice=_FINAL_VALUE_ADVICE) for name in (self.time, self.status)
        )
        return pd.notna(time.values) | pd.notna(status.values)


class FollowUp(NamedTuple):
    """An event's validated columns. The arrays are indexed by subject."""

    entry: Floats
    time: Floats
    status: Ints  # 0 if censored, and j for the cause causes[j - 1]
    causes: tuple[str, ...]
    notes: list[str]


def read_follow_up(
    data: xr.DataArray, event: Event, causes: tuple[str, ...] | None = None
) -> FollowUp:
    """Read and check an event. New subjects are read with the fitted `causes`."""
    if not isinstance(event, Event):
        raise InputError("event must be an Event, as in lc.Event(time='futime', status='dead').")
    time = _read_time_column(data, event.time)
    entry = np.zeros(len(time))
    if event.entry is not None:
        entry = _read_time_column(data, event.entry, is_entry=True)
    raise_if_any(data, time < entry, f"{event.time} is before {event.entry}", "Correct the times.")
    status, causes = _read_status(data, event, causes)
    notes = _check_visits_after_event(data, event, time, status, len(causes))
    return FollowUp(entry, time, status, causes, notes)


def get_last_visit_times(data: xr.DataArray) -> Floats:
    """The time of each subject's last measurement, or -inf."""
    return np.where(find_observed_visits(data), get_numeric_times(data), -np.inf).max(axis=1)


def _validate_pieces(pieces: Any) -> int | tuple[float, ...]:
    if isinstance(pieces, Integral) and 1 <= int(pieces) <= MAX_PIECES:
        return int(pieces)
    breakpoints = () if isinstance(pieces, Real) else as_tuple(pieces)
    is_valid = 0 < len(breakpoints) < MAX_PIECES and all(isinstance(x, Real) for x in breakpoints)
    if not is_valid or not (np.diff([0, *breakpoints, np.inf]) > 0).all():
        raise InputError(
            f"{format_option('pieces', pieces)} must be a whole number from 1 to {MAX_PIECES}, or "
            "a list of the increasing, positive times between the pieces."
        )
    return tuple(map(float, breakpoints))


def _read_time_column(data: xr.DataArray, name: str, is_entry: bool = False) -> Floats:
    """A column of times or dates, on the clock of the visits."""
    times = get_column(data, name, advice=_FINAL_VALUE_ADVICE)
    if get_visit_times(data).dtype.kind == "M":
        raise InputError(
            f"The visits are calendar dates, so {name} has no origin to count from. Read the data "
            f"with {format_option('since_first', True)}, which counts both from each subject's "
            "first visit."
        )
    dates = _convert_to_dates(data, name)
    if dates is not None:
        values = _count_days_since_first_visit(data, name, dates, is_entry)
    elif times.dtype.kind == "m":
        values = convert_times_to_floats(times.values)
    else:
        values = get_numeric_column(data, name)
    advice = "A subject without the event needs the time at which follow-up ended."
    raise_if_any(data, ~np.isfinite(values), f"{name} is missing or infinite", advice)
    if dates is None:
        advice = "Count time from the start of follow-up."
        raise_if_any(data, values < 0, f"{name} is negative", advice)
    raise_if_any(data, values < 0, f"{name} is before the first visit", "Correct the dates.")
    return values


def _convert_to_dates(data: xr.DataArray, name: str) -> NDArray[np.datetime64] | None:
    """A column as dates, or None if it does not hold dates."""
    values = data[name].values
    if values.dtype.kind in "mM":
        return values if values.dtype.kind == "M" else None
    codes, distinct = pd.factorize(values)
    if not len(distinct):
        return None
    dayfirst = bool(data.attrs["dayfirst"]) if "dayfirst" in data.attrs else None
    if values.dtype.kind in "iuf":
        if not _has_first_visit_dates(data):
            return None
        dates = parse_numeric_dates(distinct, name, dayfirst)
    elif pd.api.types.infer_dtype(distinct) in ("date", "datetime"):
        dates = to_local_times(pd.Index(distinct))
    else:
        dates = parse_dates([str(label) for label in distinct], dayfirst)
    return None if dates is None else np.append(dates, np.datetime64("NaT", "s"))[codes]


def _has_first_visit_dates(data: xr.DataArray) -> bool:
    return "first_visit_at" in data.coords and data["first_visit_at"].dtype.kind == "M"


def _count_days_since_first_visit(
    data: xr.DataArray, name: str, dates: NDArray[np.datetime64], is_entry: bool
) -> Floats:
    if not _has_first_visit_dates(data):
        raise InputError(
            f"{name} holds dates, and the visits do not. Read the visits' dates with "
            f"{format_option('since_first', True)}, or subtract each subject's starting date from "
            f"{name}."
        )
    days = convert_times_to_floats(dates - data["first_visit_at"].values)
    if is_entry:  # follow-up cannot start before the first visit, which the subject survived to
        return np.maximum(days, 0)
    # A date with no time of day does not precede a visit on the same day.
    last_times = get_last_visit_times(data)
    is_same_day = (dates == dates.astype("M8[D]")) & (days < last_times) & (last_times < days + 1)
    return np.where(is_same_day, last_times, days)


def split_words(name: str) -> list[str]:
    """The lower-case words of a column name, such as fu and days in fu_days or fuDays."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_censoring_name(name: str) -> bool:
    """Whether a status column is named for the absence of the event, as CNSR and alive are."""
    return any(_CENSORING_NAME_PATTERN.fullmatch(word) for word in split_words(name))


def format_censored_option(codes: list[str]) -> str:
    """The `censored` argument for these statuses, as a user would type it."""
    values = [int(code) if code.isdecimal() else code for code in codes]
    return format_option("censored", values[0] if len(values) == 1 else values)


def _read_status(
    data: xr.DataArray, event: Event, causes: tuple[str, ...] | None
) -> tuple[Ints, tuple[str, ...]]:
    name = event.status
    censored = event.censored or ("0",)
    indices, distinct = pd.factorize(get_column(data, name, advice=_FINAL_VALUE_ADVICE).values)
    raise_if_any(data, indices < 0, f"{name} is missing", "Give 0 if the subject was censored.")
    codes = [format_level(code) for code in distinct]
    if causes is None:
        causes = _infer_causes(event, [format_level(code) for code in list_levels(data[name])])
    statuses = match_categories(codes, censored + causes)
    advice = f"Correct it, or list every status that means no event in {format_option('censored')}."
    for index in np.flatnonzero(statuses < 0):
        raise_if_any(data, indices == index, f"{name} is the unknown status {codes[index]}", advice)
    if not causes:
        raise InputError(f"{name} shows no event: every subject is censored.")
    return np.maximum(statuses - len(censored) + 1, 0)[indices], causes


def _raise_for_text_statuses(name: str, codes: list[str]) -> NoReturn:
    """Raise an error that asks which text statuses mean censoring, and suggests likely ones."""
    no_event_words = YES_WORDS if is_censoring_name(name) else NO_WORDS
    censoring_codes = [
        code for code in codes if code.casefold() in no_event_words or _CENSORED_STATUS.match(code)
    ]
    advice = f"List those that mean no event in {format_option('censored')}."
    if 0 < len(censoring_codes) < len(codes):
        option = format_censored_option(censoring_codes)
        advice = f"Give {option}, if that lists every status that means no event."
    raise InputError(f"{name} holds the statuses {format_list(codes, 12)}. {advice}")


def _infer_causes(event: Event, codes: list[str]) -> tuple[str, ...]:
    """The statuses that are events. Without `event.censored`, they must be 1, 2, ..."""
    if not event.censored:
        if not any(map(is_number, codes)):
            _raise_for_text_statuses(event.status, codes)
        if set(codes) == {"1", "2"}:
            raise InputError(
                f"{event.status} holds 1 and 2 but no 0. If 1 means censored, give "
                f"{format_option('censored', 1)}. If they are two causes, give "
                f"{format_option('censored', 0)}."
            )
        first_unused_code = next(j for j in range(1, len(codes) + 2) if str(j) not in codes)
        causes = tuple(map(str, range(1, first_unused_code)))
        if not causes and "2" in codes:
            causes = ("2",)
    else:
        is_cause = match_categories(codes, event.censored) < 0
        if is_cause.all() and event.censored != ("0",):
            raise InputError(
                f"No subject's {event.status} is {format_list(event.censored)}. Choose the "
                f"statuses that mean censoring from {format_list(codes, 12)}."
            )
        causes = tuple(compress(codes, is_cause))
    if len(causes) > MAX_CAUSES:
        raise InputError(
            f"{event.status} has {len(causes):,} causes, and the limit is {MAX_CAUSES}. Combine "
            "them, or check that time and status are not swapped."
        )
    return causes


def _check_visits_after_event(
    data: xr.DataArray, event: Event, time: Floats, status: Ints, n_causes: int
) -> list[str]:
    """Raise for visits after a terminal event. Return a note on those after a non-terminal one."""
    last_times = get_last_visit_times(data)
    has_later_visit = last_times > time * (1 + 1e-6)  # the columns may be rounded differently
    # If most censored subjects have later visits too, the two time scales probably differ.
    is_same_clock = 2 * has_later_visit[status == 0].sum() < (status == 0).sum()
    advice = (
        "Check the times, and that both are in the same unit. If visits continue after this "
        f"event, as after a diagnosis, give {format_option('terminal', False)} in the event."
    )
    for cause in range(1, n_causes + 1):
        has_visit_after_event = has_later_visit & (status == cause)
        is_terminal = event.terminal
        if is_terminal is None:
            min_count = max(MIN_POST_EVENT_SUBJECTS, (status == cause).sum() / 2)
            is_terminal = not is_same_clock or has_visit_after_event.sum() < min_count
        if is_terminal and has_visit_after_event.any():
            i = has_visit_after_event.argmax()
            problem = (
                f"A visit (at {format_time(last_times[i])}) comes after the event ({event.time} = "
                f"{format_time(time[i])})"
            )
            raise_if_any(data, has_visit_after_event, problem, advice)
    count = int((has_later_visit & (status > 0)).sum())
    note = f"{count:,} subject(s) have visits after their event, so it is treated as non-terminal."
    return [note] if count else []
