"""Parsing of visit names such as "Baseline", "Visit 3 (Week 4)" or "6 weeks postpartum"."""

import re
from dataclasses import dataclass
from enum import IntEnum

from longclust.tabular.cells import normalize_name


class Phase(IntEnum):
    SCREENING, BASELINE, DURING, AFTER, FOLLOW_UP, FINAL = range(6)


# Each unit's length in days, and its spellings.
TIME_UNITS = {
    "seconds": (1 / 86_400, "seconds?|secs?|s"),
    "minutes": (1 / 1440, "minutes?|mins?"),
    "hours": (1 / 24, "hours?|hrs?|h"),
    "days": (1.0, "days?|tage?|jours?|d[ií]as?|d"),
    "weeks": (7.0, "weeks?|wks?|wochen?|semaines?|semanas?|w"),
    "months": (365.25 / 12, "months?|mths?|mons?|mos?|monate?|mois|mes(?:es)?|m"),
    "years": (365.25, "years?|yrs?|jahre?|y"),
}
_EVENT_SUFFIX = "(?:[ _.-]?(?:test|operative|op|treatment|dose|intervention))?"
_BASELINE = "base(?:[ _-]?line)?|bs?l"
_FOLLOW_UP = "follow[ _.-]?up|fup?"
_PHASE_PATTERNS = {
    Phase.FINAL: f"final(?:[ _-]?(?:{_FOLLOW_UP}))?|end[ _-]?of[ _-]?study|eos",
    Phase.FOLLOW_UP: f"{_FOLLOW_UP}|retention",
    Phase.SCREENING: "screen(?:ing)?|run[ _-]?in|pre[ _-]?baseline",
    Phase.AFTER: f"post[ _-]?baseline|post{_EVENT_SUFFIX}|after"
    "|end(?:line|[ _-]?of[ _-]?treatment)?|eot|discharge",
    Phase.BASELINE: f"{_BASELINE}|birth|initial|start|enroll?ment|admission|before"
    f"|pre{_EVENT_SUFFIX}",
    Phase.DURING: f"mid(?:line|point|term|{_EVENT_SUFFIX})|during",
}
UNIT = "|".join(spellings for _, spellings in TIME_UNITS.values())
PHASE = "|".join(_PHASE_PATTERNS.values())
COUNTER = r"visit|wave|time(?:[ _]?point)?|session|occasion|round|tp|t|v"
NUMBER = r"\d+(?:[.,]\d+)?"
# In "cd4 week 2" the unit belongs to the number after it.
NO_NUMBER_AFTER = r"(?![ _.-]*\d++(?![^\W\d_]))"

DURATION = re.compile(
    rf"(?<![^\W\d_])(?P<unit>{UNIT})[ .:]*(?P<number>-?{NUMBER})"
    rf"|(?P<count>(?<!\w)-{NUMBER}|{NUMBER})(?:st|nd|rd|th)?[ .-]*(?P<count_unit>{UNIT})"
    rf"(?![^\W\d_]){NO_NUMBER_AFTER}"
)
_PHASE_WORD = re.compile(rf"(?<![^\W\d_])(?:{PHASE})(?![^\W\d_])")
_SIGNED_NUMBER = re.compile(rf"((?:(?<!\w)-)?{NUMBER})(?:st|nd|rd|th)?")
_COUNTER_PREFIX = re.compile(rf"\b({COUNTER}) ?(?=[-+]?\d)")
_VISIT_WINDOW = re.compile(rf"\(?(?:±|\+/?-) ?{NUMBER} ?(?:{UNIT})?\b\)?")
_STOP_WORDS = re.compile(r"\b(?:visit|time ?point|assessment|survey|interview|exam|study|at)\b")


@dataclass(frozen=True)
class ParsedVisit:
    """The components of a visit name."""

    durations: tuple[tuple[float, str], ...] = ()  # (number, unit), such as (2, "wk")
    phase: Phase | None = None
    phase_name: str = ""  # the normalized word that gave the phase
    number: float | None = None  # a number with no unit
    counter_initial: str = ""  # the first letter of the word before it, as in "Visit 3" or "T3"
    unparsed_text: str = ""
    is_nested: bool = False  # whether one duration lies within another, as in "Week 2 Day 1"


def is_time_name(name: str) -> bool:
    """Whether `name` is a conventional name for a time column, such as "Time (min)"."""
    word = normalize_name(re.split(r"[(\[]", name)[0])
    return len(word) > 1 and bool(re.fullmatch(f"{UNIT}|{COUNTER}|date", word))


def mentions_time(name: str) -> bool:
    """Whether a column's name has a word for time and no number, as "Week of study" does."""
    words = re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d", name)
    is_time = (is_time_name(x) or normalize_name(x) in ("age", "dpi", "hpi") for x in words)
    return is_time_name(name) or (any(is_time) and not any(map(str.isdigit, words)))


def parse_visit(name: str) -> ParsedVisit:
    """Parse a `name` that is in lower case and has spaces instead of underscores."""
    name = re.sub(r"(?<=\dh)\d\d$", r"\g<0>min", _strip_annotations(name))
    if re.fullmatch(rf"(?:{NUMBER} ?(?:{UNIT})[ ,]*){{2,}}", name):  # "2 yr 6 mo"
        pairs = re.findall(rf"({NUMBER}) ?([^\W\d]+)", name)
        return ParsedVisit(tuple((_to_float(number), unit) for number, unit in pairs))
    name = re.sub(rf"^(\d+)[ .]+(?=(?:{UNIT}) ?\d)|(?<=\d) (?=(?:{UNIT}) ?\d)", r"\1, ", name)
    durations = [
        (_to_float(match["number"] or match["count"]), match["unit"] or match["count_unit"])
        for match in DURATION.finditer(name)
    ]
    if re.search(rf"\d ?({UNIT}) (before|prior|pre)", name):
        durations = [(-abs(amount), unit) for amount, unit in durations]
        name = re.sub("prior(?: to)?", "before", name)
    remainder = DURATION.sub(" ", name)
    phase, phase_name = None, ""
    if len(phases := _PHASE_WORD.findall(remainder)) == 1:
        phase, phase_name = _parse_phase(phases[0])
        remainder = _PHASE_WORD.sub(" ", remainder)
    counter = _COUNTER_PREFIX.search(remainder)
    initial = counter[1][0] if counter else ""
    if phase is not None and re.match(r"\d+[ .):-]", remainder):  # "1. Baseline"
        initial = "#"
    remainder = _STOP_WORDS.sub(" ", _COUNTER_PREFIX.sub(" ", remainder))
    if any(unit.startswith(remainder.strip()) for _, unit in durations):  # truncated by REDCap
        remainder = ""
    numbers = _SIGNED_NUMBER.findall(remainder)
    unparsed = normalize_name(_SIGNED_NUMBER.sub("", remainder))
    if len(numbers) > 1 or (unparsed and durations):  # "Cycle 1 Day 8": 1 belongs to "Cycle"
        numbers, unparsed = [], normalize_name(remainder)
    number = _to_float(numbers[0]) if numbers else None
    is_nested = len(durations) > 1
    return ParsedVisit(tuple(durations), phase, phase_name, number, initial, unparsed, is_nested)


def _parse_phase(word: str) -> tuple[Phase, str]:
    phase = next(phase for phase, pattern in _PHASE_PATTERNS.items() if re.fullmatch(pattern, word))
    for name, spellings in (("baseline", _BASELINE), ("followup", _FOLLOW_UP)):
        if re.fullmatch(spellings, word):
            return phase, name
    return phase, normalize_name(word)


def _strip_annotations(name: str) -> str:
    """Drop the window of "week 4 ± 3 days", and the second time of "month 12 (year 1)"."""
    name = _VISIT_WINDOW.sub("", name).strip()
    main_part, _, parenthesized = name.partition("(")
    is_restated = DURATION.search(main_part) and DURATION.search(parenthesized)
    return f"{main_part} {DURATION.sub('', parenthesized)}".rstrip(" )") if is_restated else name


def _to_float(number: str) -> float:
    return float(number.replace(",", "."))
