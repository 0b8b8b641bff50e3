"""Numeric times, which may encode dates or include missing-value codes."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.cells import Factor, FloatArray, downcast_values, format_cell
from longclust.tabular.dates import parse_dates, parse_numeric_dates
from longclust.tabular.missing_codes import (
    compute_min_max,
    detect_missing_codes,
    reject_missing_codes,
)
from longclust.tabular.options import ReadOptions
from longclust.tabular.table import InputTable
from longclust.tabular.visit_order import create_order_error

_WEEK_NAME = re.compile("week|wk|woche|sema|^kw", re.IGNORECASE)
_MISSING_VISIT_CODES = {88, 97, 98, 99, 777, 888, 997, 998, 999, 9999}
_MAX_SCHEDULED_VISITS = 60


def parse_numeric_times(table: InputTable, column: int, labels: Factor) -> NDArray[Any]:
    """The times for a column's distinct numbers, with NaN for a declared missing code."""
    name = table.names[column]
    if labels.levels.dtype == object:
        numbers = table.parse_numeric_levels(column, labels)
    else:
        numbers = labels.levels.astype(np.float64)
    if np.isinf(numbers).any():
        location = table.describe_cell(column, np.isinf(Factor(labels.codes, numbers).to_array()))
        raise InputError(f"The time in {location} is infinite. Correct it.")
    numbers = mask_time_codes(table, name, Factor(labels.codes, numbers))
    is_typed = table.is_from_file and not table.is_untyped  # the file declares them as numbers
    return interpret_numeric_times(numbers, name, table.options, is_typed)


def mask_time_codes(table: InputTable, name: str, times: Factor) -> FloatArray:
    """The levels of `times`, with NaN for declared missing codes. Raise on undeclared ones."""
    numbers = times.levels.astype(np.float64)
    codes = find_time_codes(Factor(times.codes, numbers))
    undeclared = [code for code in codes if code not in table.missing_codes]
    if undeclared and not table.options.keep_codes:
        reject_missing_codes(name, Factor(times.codes, numbers).to_array(), undeclared)
    if len(valid_times := np.setdiff1d(np.intersect1d(numbers, table.missing_codes), codes)):
        table.notes.append(
            f"{format_option('missing')} was not applied to {name} "
            f"{format_list(map(format_cell, valid_times))}, which fits among the other times. "
            f"{format_option('where')} can exclude those rows."
        )
    return np.where(np.isin(numbers, np.intersect1d(codes, table.missing_codes)), np.nan, numbers)


def find_time_codes(times: Factor) -> list[float]:
    """The likely missing-value codes among numeric times.

    A time is a code only if it lies apart from the others: a study can have a day 99 or a day -7.
    """
    low, high = compute_min_max(times.levels)
    if low > -9 and high < 77:
        return []
    codes = [x for x in detect_missing_codes(times.to_array(), low, high) if not -9 < x < 77]
    return sorted({*codes, *_find_trailing_codes(np.unique(times.levels))})


def _find_trailing_codes(times: FloatArray) -> list[float]:
    """Codes that end a regular schedule after a long gap, as 99 does after weeks 0, 4, ..., 52."""
    stop = min(len(times), _MAX_SCHEDULED_VISITS + 1)
    for start in range(max(3, len(times) - len(_MISSING_VISIT_CODES)), stop):
        schedule = times[:start]
        gap = times[start] - schedule[-1]
        is_separated = gap > max(np.ptp(schedule) / 2, 1.5 * np.diff(schedule).max())
        if is_separated and _MISSING_VISIT_CODES.issuperset(times[start:]):
            return times[start:].tolist()
    return []


def interpret_numeric_times(
    numbers: FloatArray, name: str, options: ReadOptions, is_typed: bool = False
) -> NDArray[Any]:
    """Convert distinct `numbers` to dates if they encode dates. `is_typed` disregards `name`."""
    is_known = ~np.isnan(numbers)
    dates = _parse_year_weeks(numbers[is_known], name)
    if dates is None:
        dates = parse_numeric_dates(numbers[is_known], "" if is_typed else name, options.dayfirst)
    if dates is not None:
        return Factor(np.where(is_known, is_known.cumsum() - 1, -1), dates).to_array()
    _reject_calendar_numbers(np.unique(numbers[is_known]), name)
    return downcast_values(numbers)


def _parse_year_weeks(numbers: FloatArray, name: str) -> NDArray[np.datetime64] | None:
    """Numbers such as 202052 and 202101 as the Mondays of those weeks."""
    years, weeks = np.divmod(numbers, 100)
    if not (np.isin(years, range(1950, 2100)).all() and np.isin(weeks, range(1, 54)).all()):
        return None
    if not (weeks.max() > 12 or _WEEK_NAME.search(name)):
        return None
    with suppress(InputError):  # not every year has a week 53
        return parse_dates([f"{y:.0f}-W{w:02.0f}" for y, w in zip(years, weeks, strict=True)], None)
    return None


def _reject_calendar_numbers(times: FloatArray, name: str) -> None:
    """Raise if `times` restart each year, which would misstate their order or spacing."""
    is_week = bool(_WEEK_NAME.search(name))
    # The year's multiplier, the step of the periods, and their number: (10, 1, 4) for 20194.
    encodings = [(1, 0.1, 4), (10, 1, 4), (100, 1, 53), (1000, 1, 366)]
    if is_week:
        encodings.append((1, 0.01, 53))
    for multiplier, step, n_periods in encodings:
        years, periods = times // multiplier, (times % multiplier / step).round(6)
        is_year = 1950 <= years[0] < years[-1] < 2100 and np.diff(years).max() == 1
        if is_year and np.ptp(periods) and np.isin(periods, range(1, n_periods + 1)).all():
            cause = "These times seem to be a year followed by a period within it."
            raise create_order_error(cause, [format_cell(time) for time in times])
    is_month = not is_week and "month" in name.casefold()
    ends_year = (is_week and times[-1] in (52, 53)) or (is_month and times[-1] == 12)
    if times[0] == 1 and ends_year:  # two runs, such as 1, 2 and 51, 52
        gaps = np.flatnonzero(np.diff(times) != 1)
        if len(gaps) == 1 and 0 < gaps[0] < len(times) - 2 and np.diff(times).max() > 4:
            order = [format_cell(time) for time in np.roll(times, -gaps[0] - 1)]
            raise create_order_error(f"These values of {name} may run past New Year.", order)
