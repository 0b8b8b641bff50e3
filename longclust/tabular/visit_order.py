"""Inference of times from visit names. A name that is only partly parsed raises an error."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, groupby, pairwise

import numpy as np

from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.tabular.cells import FloatArray
from longclust.tabular.dates import MONTH, parse_month
from longclust.tabular.visit_names import TIME_UNITS, ParsedVisit, Phase, parse_visit

SortKey = tuple[float, ...]

_TIME_OF_DAY = re.compile(r"\d+(?::\d\d){1,2}|\d\d?(?::\d\d){0,2} ?[ap]m")
_ARM_SUFFIX = re.compile(r" arm \d+$| ?\(arm \d+.*\)$")  # as REDCap ends its events' names
_COUNTDOWN_WORD = re.compile(r"^(?:pre(?!g)|before|to(?!tal)|until)|ago$|left$|remaining")
_CYCLIC_PERIOD_WORDS = ("q", "quarter", "term", "semester")
_GESTATION_DAY_RANGE = (28, 315)
_MAX_SUGGESTED_LABELS = 60


def infer_visit_times(labels: Sequence[str]) -> tuple[FloatArray, str]:
    """Return the time of each label, and a note if the labels did not fully determine it.

    `labels` are in table order, which error messages suggest as the `time_order`.
    Spellings of one visit, such as "Week 2" and "week_02", get the same time.
    """
    names = [_ARM_SUFFIX.sub("", label.casefold().replace("_", " ")) for label in labels]
    if all(map(_TIME_OF_DAY.fullmatch, names)):
        return _parse_times_of_day(names, labels), ""
    if all(re.fullmatch(rf"{MONTH}\.?", name) for name in names):
        months = np.array([parse_month(name) for name in names], dtype=float)
        if (np.diff(months) < 0).any():
            raise create_order_error("These months may run into another year.", labels)
        return months, ""
    visits = [parse_visit(name) for name in _disambiguate_hyphens(names, labels)]
    times, units = _compute_stated_times(visits)
    swapped_times, _ = _compute_stated_times(visits, swap_m_unit=True)
    if (np.diff(swapped_times) > 0).all() and (np.diff(times) < 0).any():
        raise create_order_error("In these times, m may stand for minutes or for months.", labels)
    sort_keys = [_compute_sort_key(v, t, visits, times) for v, t in zip(visits, times, strict=True)]
    if ambiguous := _find_ambiguous_visits(visits, times, sort_keys, units):
        cause = "These times have no evident order."
        if len(ambiguous) < len(labels):
            names = [labels[i] for i in ambiguous]
            cause = f"These times have no evident place among the others: {format_list(names)}."
        raise create_order_error(cause, labels, times)
    distinct_keys = sorted({key for key in sort_keys if key})
    ranks = np.array([distinct_keys.index(key) for key in sort_keys if key], dtype=float)
    is_unstated = np.isnan(times)
    if len(set(times[~is_unstated])) < 2:
        note = "Visits were put in order by name, and spaced equally."
        return ranks, note if len(distinct_keys) > 2 else ""
    note = f"Visit names were converted to {units[0]}." if len(units) > 1 else ""
    if is_unstated.any():
        imputed_names = format_list(dict.fromkeys(np.array(labels)[is_unstated]))
        note = (
            f"No time is stated for {imputed_names}, so the spacing of the nearest visits was "
            f"used. {format_option('time_order')} can give exact times."
        )
    return _interpolate_times(times, ranks), note


def create_order_error(
    cause: str, labels: Sequence[str], times: FloatArray | None = None
) -> InputError:
    """An error that suggests a `time_order`, with `times` if they are increasing."""
    if len(labels) > _MAX_SUGGESTED_LABELS:
        option = select_wording(python="time_order=[...]", command_line="--time-order A,B,C")
        advice = f"There are {len(labels):,}: {format_list(labels)}. List them with {option}."
    elif times is not None and (np.diff(times) > 0).all():
        rounded = (int(time) if time % 1 == 0 else round(float(time), 2) for time in times)
        option = format_option("time_order", dict(zip(labels, rounded, strict=True)))
        advice = f"Use {option} if they all count from one origin, and else correct it."
    else:
        advice = (
            f"Use {format_option('time_order', [*labels])} if this, the table's order, is right. "
            f"It spaces them equally, and {format_time_mapping_option()} gives their times."
        )
    missing_option = format_option("missing")
    return InputError(f"{cause} {advice} Names declared with {missing_option} are left out.")


def format_time_mapping_option() -> str:
    """A template of `time_order` with explicit times, for messages."""
    return select_wording(
        python="time_order={name: time, ...}", command_line="--time-order A=0,B=6"
    )


def _compute_stated_times(
    visits: Sequence[ParsedVisit], swap_m_unit: bool = False
) -> tuple[FloatArray, list[str]]:
    """Return the time that each name states, or NaN, and the units used, finest first.

    Times are in the finest unit. "m" means minutes if there are seconds or hours but no weeks or
    years, and otherwise months. `swap_m_unit` selects the other meaning.
    """
    spellings = {spelling for visit in visits for _, spelling in visit.durations}
    units = {x: next(u for u in TIME_UNITS if re.fullmatch(TIME_UNITS[u][1], x)) for x in spellings}
    unit_names = set(units.values())
    is_short_term = bool(unit_names & {"seconds", "hours"}) and not unit_names & {"weeks", "years"}
    if "m" in units and is_short_term != (swap_m_unit and bool(unit_names & {"hours", "days"})):
        units["m"] = "minutes"
    used_units = [unit for unit in TIME_UNITS if unit in units.values()]
    unit_lengths = {x: TIME_UNITS[u][0] / TIME_UNITS[used_units[0]][0] for x, u in units.items()}
    numbered_visits = [visit for visit in visits if visit.number is not None]
    numbers_are_times = len({visit.phase_name for visit in numbered_visits}) == 1 and (
        numbered_visits[0].phase is None
        or all(visit in numbered_visits or visit.phase == Phase.BASELINE for visit in visits)
    )

    def scale_durations(visit: ParsedVisit) -> list[tuple[float, float]]:
        """Sorted (unit length, duration) pairs, both expressed in the finest unit."""
        sizes = [(unit_lengths[spelling], n) for n, spelling in visit.durations]
        return sorted((size, n * size) for size, n in sizes)

    # "Week 1 Day 5" adds up, but the days of "Week 4 Day 28" already count from the start.
    is_restated = any(a[1] > b[0] for visit in visits for a, b in pairwise(scale_durations(visit)))
    outer_units = {scale_durations(x)[-1][0] for x in visits if x.is_nested and not is_restated}

    def compute_time(visit: ParsedVisit) -> float:
        if visit.durations:
            scaled = scale_durations(visit)
            if outer_units - {scaled[-1][0]}:  # "Month 12" and "Year 1 Month 6" are not comparable
                return np.nan
            return scaled[0][1] if is_restated else sum(duration for _, duration in scaled)
        is_time = visit == ParsedVisit(number=0) if used_units else numbers_are_times
        return visit.number if is_time and visit.number is not None else np.nan

    times = np.round([compute_time(visit) for visit in visits], 9)
    has_origin = (times == 0).any() or (numbers_are_times and (times >= 1900).any())
    if (used_units or numbers_are_times) and not has_origin:
        for i, visit in enumerate(visits):
            is_unnumbered = visit.number is None or bool(used_units and visit.counter_initial)
            if visit.phase == Phase.BASELINE and not visit.durations and is_unnumbered:
                times[i] = 0
    return times, used_units


def _compute_sort_key(
    visit: ParsedVisit, time: float, visits: Sequence[ParsedVisit], times: FloatArray
) -> SortKey | None:
    """The sort key of `visit`, or None if its name does not determine a position."""
    if not np.isnan(time):
        return time, 0
    number = -np.inf if visit.number is None else visit.number
    if visit.durations or (visit.phase is None and visit.number is None):
        return None
    if np.isnan(times).all():
        return Phase.DURING if visit.phase is None else visit.phase, number
    later_visits = list(compress(visits, times > 0))
    keys_by_phase = {Phase.SCREENING: (-np.inf, 0), Phase.FINAL: (np.inf, 2)}
    if (times == 0).any() and visit.number is None:
        keys_by_phase[Phase.BASELINE] = (0, -1)
    if all(other.phase != Phase.FOLLOW_UP for other in later_visits):
        keys_by_phase[Phase.FOLLOW_UP] = (np.inf, 1)
    if all(x.phase == Phase.FOLLOW_UP or x.phase_name == visit.phase_name for x in later_visits):
        keys_by_phase[Phase.AFTER] = (0, 1)
    elif not any(other.durations for other in visits):
        keys_by_phase[Phase.AFTER] = (np.inf, 0)
    return (*keys_by_phase[visit.phase], number) if visit.phase in keys_by_phase else None


def _find_ambiguous_visits(
    visits: Sequence[ParsedVisit],
    times: FloatArray,
    sort_keys: Sequence[SortKey | None],
    units: Sequence[str],
) -> list[int]:
    """The indices of the visits whose order does not follow from their names."""
    days = times * TIME_UNITS[units[0]][0] if units else times * np.nan
    timed_indices = [i for i, visit in enumerate(visits) if visit.durations]
    counters = {
        i: visit.counter_initial
        for i, visit in enumerate(visits)
        if visit.number is not None and visit.phase is None and not timed_indices
    }
    min_days, max_days = _GESTATION_DAY_RANGE
    are_gestational = timed_indices and all(min_days <= days[i] <= max_days for i in timed_indices)
    ambiguous = (
        _find_minority_keys({i: visit.unparsed_text for i, visit in enumerate(visits)})
        or [i for i, sort_key in enumerate(sort_keys) if sort_key is None]
        or _find_minority_keys(_find_time_origins(visits, days, timed_indices))
        or _find_minority_keys(counters)
        or _find_countdown_visits(visits, days)
        or [i for i, visit in enumerate(visits) if visit.phase_name == "birth" and are_gestational]
    )
    if not ambiguous and _has_order_conflict(visits, [key for key in sort_keys if key]):
        return list(range(len(visits)))
    return ambiguous


def _find_minority_keys(features: dict[int, str]) -> list[int]:
    """The keys whose feature is not the most frequent one or, in a tie, is not empty."""
    top_two = Counter(features.values()).most_common(2)
    if len(top_two) < 2:
        return []
    majority = top_two[0][0] if top_two[0][1] > top_two[1][1] else ""
    return [index for index, feature in features.items() if feature != majority]


def _find_time_origins(
    visits: Sequence[ParsedVisit], days: FloatArray, timed_indices: list[int]
) -> dict[int, str]:
    """The phase from which each timed visit may count: "Follow-up week 2" can follow "Week 12".

    A visit is omitted if its phase is only descriptive, as in "Screening day -7".
    """
    early_phases = Phase.SCREENING, Phase.BASELINE
    early_indices = [i for i in timed_indices if visits[i].phase in early_phases]
    later_indices = [i for i in timed_indices if i not in early_indices]
    early_days = days[early_indices]

    def has_descriptive_phase(i: int) -> bool:
        if i in early_indices:
            is_start = days[i] <= 1 or all(visits[j].phase is None for j in later_indices)
            is_unique = days[i] <= 0 or all(day <= 0 or day == days[i] for day in early_days)
            return is_start and is_unique and bool((days[later_indices] > days[i]).all())
        if visits[i].phase == Phase.FINAL or visits[i].phase_name in ("eot", "endoftreatment"):
            return bool(days[i] == days[timed_indices].max())
        return visits[i].phase is None and days[i] <= 0

    return {i: visits[i].phase_name for i in timed_indices if not has_descriptive_phase(i)}


def _find_countdown_visits(visits: Sequence[ParsedVisit], days: FloatArray) -> list[int]:
    """The indices of visits, such as "3 weeks to race", whose numbers may decrease with time."""
    is_countdown = [
        _COUNTDOWN_WORD.match(visit.phase_name) or _COUNTDOWN_WORD.search(visit.unparsed_text)
        for visit in visits
    ]
    indices = [i for i, day in enumerate(days) if day > 0 and is_countdown[i]]
    return indices if len(set(days[indices])) > 1 else []


def _has_order_conflict(visits: Sequence[ParsedVisit], sort_keys: Sequence[SortKey]) -> bool:
    """Whether two phases share a sort key, or the visits' numbers contradict `sort_keys`."""
    keyed_visits = list(zip(sort_keys, visits, strict=True))
    if len({(key, visit.phase_name) for key, visit in keyed_visits}) > len(set(sort_keys)):
        return True
    numbered_visits = [(key, visit) for key, visit in keyed_visits if visit.number is not None]
    counters = [(k, v.number or 0) for k, v in numbered_visits if v.counter_initial or v.durations]
    if any((a < b) != (m < n) for (a, m), (b, n) in pairwise(sorted(counters))):
        return True
    groups = groupby(numbered_visits, lambda pair: pair[1].phase)
    runs = [[visit.number or 0 for _, visit in group] for _, group in groups]
    directions = {a < b for run in runs for a, b in pairwise(run) if a != b}
    if visits[0].unparsed_text in _CYCLIC_PERIOD_WORDS:  # Q3, Q4, Q1
        return len(directions) > 1
    # pre1, pre2, post1, post2 is valid, unlike pre1, post1, pre2, post2 and pre2, pre1, post1.
    n_numbers = len({visit.number for _, visit in numbered_visits})
    if n_numbers >= len({key for key, _ in numbered_visits}):
        return False  # the numbers do not restart
    return len(runs) > len({visit.phase for _, visit in numbered_visits}) or len(directions) > 1


def _interpolate_times(times: FloatArray, ranks: FloatArray) -> FloatArray:
    """Fill the NaN `times` by linear interpolation and extrapolation over `ranks`."""
    is_stated = ~np.isnan(times)
    x, y = np.unique(ranks[is_stated]), np.unique(times[is_stated])
    offset_before = np.minimum(ranks - x[0], 0) * (y[1] - y[0])
    offset_after = np.maximum(ranks - x[-1], 0) * (y[-1] - y[-2])
    return np.interp(ranks, x, y) + offset_before + offset_after


def _parse_times_of_day(names: list[str], labels: Sequence[str]) -> FloatArray:
    def parse_hours(name: str) -> float:
        hour, *subunits = map(int, re.findall(r"\d+", name))
        if name.endswith("m"):
            hour = hour % 12 + (12 if name.endswith("pm") else 0)
        return hour + sum(n / 60**i for i, n in enumerate(subunits, 1))

    hours = np.array([parse_hours(name) for name in names])
    steps = np.diff(hours)
    if (steps < 0).sum() == 1 and 0 < 24 + steps.min() < hours[0] - hours[-1]:
        cause = "These times have no evident order: they may pass midnight."
        raise create_order_error(cause, labels)
    return hours


def _disambiguate_hyphens(names: list[str], labels: Sequence[str]) -> list[str]:
    """Distinguish the hyphens of "Day-1, Day-7" from the minus sign of "Day-7, Day0, Day7"."""
    separators = {m[1] for name in names if (m := re.match(r"[^\W\d]+([ -]*)\+?\d", name))}
    if separators >= {"-", " "}:
        raise create_order_error("A hyphen in these times may or may not be a minus sign.", labels)
    replacement = " -" if separators >= {"-", ""} else " "
    return [re.sub(r"(?<=[^\W\d])-(?=\d)", replacement, name).replace(" - ", " ") for name in names]
