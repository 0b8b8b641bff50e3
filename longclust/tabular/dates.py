"""Dates written as text or as numbers."""

import re
from collections.abc import Sequence
from datetime import date
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longclust.errors import InputError
from longclust.messages import format_option

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_TIME_OF_DAY = r"(?:[ T:,]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)?(?:Z|UTC|[+-]\d\d:?\d\d)?)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR_FIRST = rf"({_YEAR})[-/._ 年년] ?(\d\d?)[-/._ 月월] ?(\d\d?)[.日일]?({_TIME_OF_DAY})"
_YEAR_LAST = rf"(\d\d?)([-/._]|\. )(\d\d?)\2({_YEAR}|\d\d)({_TIME_OF_DAY})"
_WITH_MONTH_NAME = (
    rf"(?:{_DAY}(?: of)?[-/. ]*{MONTH}[-/., ]*|{MONTH}[-/. ]*{_DAY}[-/., ]+)"
    rf"(?:{_YEAR}|\d\d){_TIME_OF_DAY}|{MONTH}[-/._, ]*{_YEAR}|{_YEAR}[-/._, ]*{MONTH}\.?"
)
_YEAR_MONTH = rf"({_YEAR})[-/m_](0[1-9]|1[0-2]|[1-9])|(0?[1-9]|1[0-2])[-/]({_YEAR})"
_YEAR_QUARTER = rf"({_YEAR})[-._ ]?q([1-4])|q([1-4])[-/._ ]?({_YEAR})"
_YEAR_WEEK = rf"({_YEAR})[-_ ]?w(\d\d?)"
_YEAR_RANGE = rf"({_YEAR})[-/]({_YEAR}|\d\d)"
_MONTH_SHORT_YEAR = rf"({MONTH})(?:-|\.?,? ?['\u2019 ])(\d\d)"
_UTC_OFFSET = re.compile(r"(:\d\d(?:\.\d+)?) ?[+-]\d\d(?::?\d\d)?$")

# All date formats, for searching inside column names.
DATE_PATTERNS = (
    _YEAR_FIRST,
    _YEAR_LAST,
    _WITH_MONTH_NAME,
    _YEAR_MONTH,
    _YEAR_QUARTER,
    _YEAR_WEEK,
    _MONTH_SHORT_YEAR,
    _YEAR_RANGE,
)


def parse_dates(labels: Sequence[str], dayfirst: bool | None) -> NDArray[np.datetime64] | None:
    """Parse distinct `labels` as dates. Return None if most of them are not dates."""
    if all(map(re.compile(r"\d{4}-\d\d-\d\d").match, labels)):
        dates = _to_datetimes(labels, "ISO8601")
        if not np.isnat(dates).any():
            return dates
    if not any(_canonicalize_date(label, True) for label in labels[:20]):
        return None
    canonical = [_canonicalize_date(label, True) for label in labels]
    if 2 * canonical.count("") > len(labels) or _is_day_without_year(labels):
        return None
    day_first = _to_datetimes(canonical, "mixed")
    month_first = _to_datetimes([_canonicalize_date(label, False) for label in labels], "mixed")
    selected = day_first if dayfirst else month_first
    candidates = [day_first, month_first] if dayfirst is None else [selected]
    valid = [dates for dates in candidates if not np.isnat(dates).any()]
    if not valid:
        best_candidate = min(candidates, key=lambda dates: np.isnat(dates).sum())
        invalid_label = labels[int(np.isnat(best_candidate).argmax())]
        raise InputError(
            f"The time {invalid_label!r} is not a date like the others. Correct it, declare it "
            f"with {format_option('missing')}, or list every visit with "
            f"{format_option('time_order')}."
        )
    year_last_labels = [label for label in labels if re.fullmatch(_YEAR_LAST, label, re.IGNORECASE)]
    is_dotted = all(re.match(r"\d+\.", label) for label in year_last_labels)
    if len(valid) == 2 and not is_dotted and (is_different := day_first != month_first).any():
        raise InputError(
            f"The date {labels[is_different.argmax()]!r} is ambiguous, and no other date shows "
            "whether the day or the month comes first. Say which with "
            f"{format_option('dayfirst', True)} or {format_option('dayfirst', False)}."
        )
    if dayfirst is None:
        _reject_possible_year_first(labels, valid[0])
    _reject_partial_conversion(labels, year_last_labels, valid[0])
    return valid[0]


def parse_start_years(labels: Sequence[str]) -> NDArray[np.int64] | None:
    """The start years of equally long ranges such as 2018/19 or 1950-1955, or else None."""
    matches = list(takewhile(bool, (re.fullmatch(_YEAR_RANGE, label) for label in labels)))
    years = np.array([[int(match[1]), int(match[2])] for match in matches if match])
    if len(matches) < max(2, len(labels)):
        return None
    lengths = set(np.diff(years).ravel() % 100)
    return years[:, 0] if len(lengths) == 1 and lengths.pop() <= 10 else None


def parse_numeric_dates(
    numbers: NDArray[Any], name: str, dayfirst: bool | None
) -> NDArray[np.datetime64] | None:
    """Numbers such as 20240131, 31012024 and 1.2024, or spreadsheet day counts, as dates."""
    low, high = numbers.min(), numbers.max()
    is_integral = (numbers == numbers.round()).all()
    has_date_name = re.search("(?i)date|datum|fecha", name)
    integer_formats = ("%Y%m%d", 1900_01_01, 2100_12_31), ("%Y%m", 1900_01, 2100_12)
    for date_format, minimum, maximum in integer_formats:
        if is_integral and low >= minimum and high <= maximum:
            dates = _to_datetimes(numbers.astype(np.int64).astype(str), date_format)
            if not np.isnat(dates).any():
                return dates
    if has_date_name and low >= 30_000 and high <= 60_000:
        return np.datetime64("1899-12-30", "us") + np.round(numbers * 86_400).astype("m8[s]")
    # Numeric dates lose leading and trailing zeros: (pattern, format spec that restores them).
    formats = [(r"([0-3]\d)([0-3]\d)((?:19|20)\d\d)", "08.0f")] if low > 1_010_000 else []
    if has_date_name and low > 10_000:
        formats.append((r"(\d\d)(\d\d)(\d\d)", "06.0f"))
    if (numbers != numbers.round(1)).any():
        formats.append((r"((?:19|20)\d\d)\.(0[1-9]|1[0-2])", ".2f"))
    if (numbers != numbers.round(3)).any():
        formats.append((r"(0[1-9]|1[0-2])\.(19[5-9]\d|20[0-4]\d)", "07.4f"))
    for pattern, spec in formats:
        strings = (format(number, spec) for number in numbers)
        matches = list(takewhile(bool, (re.fullmatch(pattern, string) for string in strings)))
        if len(matches) == len(numbers) and all(float(format(n, spec)) == n for n in numbers):
            return parse_dates(["/".join(match.groups()) for match in matches if match], dayfirst)
    return None


def infer_unix_unit(numbers: NDArray[Any]) -> str | None:
    """The unit in which all numbers are Unix times between 1979 and 2096, if there is one."""
    for power, unit in enumerate(("seconds", "milliseconds", "microseconds", "nanoseconds")):
        if numbers.min() / 1000**power >= 3e8 and numbers.max() / 1000**power <= 4e9:
            return unit
    return None


def to_local_times(instants: pd.Index) -> NDArray[np.datetime64]:
    """Convert timezone-aware `instants` to naive local times.

    If the UTC offset changes and the time of day varies, the earliest instant's offset is applied
    to all, which preserves the intervals between them.
    """
    if isinstance(instants, pd.DatetimeIndex):
        local = instants.tz_localize(None)
    else:
        local = pd.DatetimeIndex([pd.Timestamp(x).tz_localize(None) for x in instants])
    return _apply_common_offset(local, pd.to_datetime(instants, utc=True).tz_convert(None))


def _apply_common_offset(local: pd.DatetimeIndex, utc: pd.DatetimeIndex) -> NDArray[np.datetime64]:
    if (local - local.normalize()).nunique() > 1:
        local = utc + (local - utc)[utc.argmin()]
    return local.to_numpy().astype("M8[us]")


def _to_datetimes(strings: Any, date_format: str) -> NDArray[np.datetime64]:
    parse = partial(pd.to_datetime, format=date_format, errors="coerce", utc=True)
    utc = parse(strings).tz_convert(None)
    if len(utc) and not utc.hasnans and _UTC_OFFSET.search(strings[0]):
        local = parse([_UTC_OFFSET.sub(r"\1", string) for string in strings])
        return _apply_common_offset(local.tz_convert(None), utc)
    return utc.to_numpy().astype("M8[us]")


def _canonicalize_date(label: str, dayfirst: bool) -> str:
    """Rewrite `label` in an unambiguous date format. Return "" if it is not a date."""

    def match_groups(pattern: str) -> tuple[str, ...]:
        match = re.fullmatch(pattern, label, re.IGNORECASE)
        return match.groups("") if match else ()

    def format_iso(year: str, month: str | int, day: str | int = 1, time_of_day: str = "") -> str:
        if len(year) == 2:
            year = ("20" if int(year) < 69 else "19") + year
        timestamp = f"{year}-{int(month):02}-{int(day):02} {time_of_day.lstrip(' T:,')}"
        return timestamp.strip() if 1 <= int(month) <= 12 else "NaT"

    label = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+", "", label)
    if groups := match_groups(_YEAR_FIRST):
        return format_iso(*groups)
    if groups := match_groups(_YEAR_LAST):
        first, _, second, year, time_of_day = groups
        day, month = (first, second) if dayfirst else (second, first)
        return format_iso(year, month, day, time_of_day)
    if groups := match_groups(_YEAR_MONTH):
        return format_iso(groups[0] or groups[3], groups[1] or groups[2])
    if groups := match_groups(_YEAR_QUARTER):
        return format_iso(groups[0] or groups[3], 3 * int(groups[1] or groups[2]) - 2)
    if groups := match_groups(_YEAR_WEEK):
        try:
            return str(date.fromisocalendar(int(groups[0]), int(groups[1]), 1))
        except ValueError:
            return "NaT"
    if groups := match_groups(_MONTH_SHORT_YEAR):
        return format_iso(groups[1], parse_month(groups[0]))
    if re.fullmatch(_WITH_MONTH_NAME, label, re.IGNORECASE):
        return re.sub(r"(?i)(?:[_, ]| ?(?<= )of|(?<=[a-z])\.|(?<=\d{4}):)+", " ", label).strip()
    return ""


def parse_month(name: str) -> int:
    """The number of a month `name`, with January as 1."""
    return "jan feb mar apr may jun jul aug sep oct nov dec".index(name[:3].lower()) // 4 + 1


def _is_day_without_year(labels: Sequence[str]) -> bool:
    """Whether the number in labels such as "Jan 20" changes every time, as a day would."""
    matches = [re.fullmatch(_MONTH_SHORT_YEAR, label, re.IGNORECASE) for label in labels]
    numbers = {int(match[2]) for match in matches if match}
    if not numbers or max(numbers) > 31:
        return False
    return len(numbers) == len(labels) > 2 or max(numbers) - min(numbers) >= len(labels)


def _reject_possible_year_first(labels: Sequence[str], dates: NDArray[np.datetime64]) -> None:
    """Raise if `labels` such as 24-01-15 and 24-02-20 span less time when read year first."""
    if all(re.match(r"\d\d\D\d\d\D\d\d(?!\d)", label) for label in labels):
        canonical = [_canonicalize_date(f"20{label}", True) for label in labels]
        year_first = _to_datetimes(canonical, "mixed")
        years = np.unique(dates.astype("M8[Y]")).astype(int)
        is_annual = len(years) == np.ptp(years) + 1 < 20
        if not is_annual and not np.isnat(year_first).any() and np.ptp(year_first) < np.ptp(dates):
            raise InputError(
                f"The date {labels[0]!r} may begin with its year. If so, write the years with four "
                f"digits; if not, give {format_option('dayfirst', True)} or "
                f"{format_option('dayfirst', False)}."
            )


def _reject_partial_conversion(
    labels: Sequence[str], year_last_labels: Sequence[str], dates: NDArray[np.datetime64]
) -> None:
    """Raise if a spreadsheet in another locale seems to have converted only days 1 to 12."""
    is_text = np.isin(labels, year_last_labels)
    days = pd.DatetimeIndex(dates).day
    if is_text.any() and not is_text.all() and (is_text == (days > 12)).all():
        raise InputError(
            f"Dates are written in two ways, as in {year_last_labels[0]!r} and "
            f"{labels[int(is_text.argmin())]!r}. A spreadsheet may have swapped day and month in "
            "the second kind. Check them, and write all dates in one format."
        )
