"""Candidate splits of a column name into a stem and a time label."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from longclust.tabular.cells import normalize_cell, normalize_name
from longclust.tabular.dates import DATE_PATTERNS, MONTH
from longclust.tabular.visit_names import COUNTER, NO_NUMBER_AFTER, NUMBER, PHASE, UNIT

_SEPARATORS = " _.,:;/-"
_OPTIONAL_SEPARATORS = r"[ _.-]*"
# Words are delimited by a non-letter or by a camel-case boundary, as in "painWeek2".
_CASE_BOUNDARY = r"(?-i:(?<=[a-z])(?=[A-Z]))"
_WORD_START = rf"(?:(?<![^\W\d_])|{_CASE_BOUNDARY})"
_WORD_END = rf"(?:(?![^\W\d_])|{_CASE_BOUNDARY})"


def _build_numbered_pattern(words: str) -> str:
    """Match one of `words` and its number. A single letter must be adjacent, unlike height_m_1."""
    prefix = rf"(?=[^\W\d_]{{2}})(?:{words}){_OPTIONAL_SEPARATORS}|(?:{words})-?"
    return rf"{_WORD_START}(?:{prefix}){NUMBER}"


_DURATION = (
    rf"{_build_numbered_pattern(UNIT)}|(?:(?<![^ _(])-)?(?<!\d){NUMBER}{_OPTIONAL_SEPARATORS}"
    rf"(?:{UNIT}){_WORD_END}{NO_NUMBER_AFTER}"
)
_PHASE_WORD = rf"{_WORD_START}(?:{PHASE})(?:[ _.-]?test)?{_WORD_END}"
_DURATION_OR_PHASE = rf"(?:{_DURATION}|{_PHASE_WORD})"
_COMPOUND_LABEL = (
    rf"(?:{_build_numbered_pattern(COUNTER)}[ _(]+)?{_DURATION_OR_PHASE}"
    rf"(?:{_OPTIONAL_SEPARATORS}{_DURATION_OR_PHASE})*(?: ?_?arm[ _]\d+)?"
)


class Confidence(IntEnum):
    """How strongly a pattern indicates a time."""

    WEAK = 1  # a bare number, or a word without delimiters
    COUNTER = 2  # "visit 3", or a month name
    NAMED = 3  # "week 2", "baseline" or a time of day
    DATE = 4
    LISTED = 5  # a name in `time_order`


_TIME_PATTERNS = [
    *((Confidence.DATE, rf"(?<!\d)(?:{pattern})(?!\d)") for pattern in DATE_PATTERNS),
    (Confidence.NAMED, r"(?<!\d)\d+:\d\d(?::\d\d)?"),
    (Confidence.NAMED, _COMPOUND_LABEL),
    (Confidence.NAMED, _DURATION),
    (Confidence.NAMED, rf"(?<=\d\.)\d+(?:{UNIT}){_WORD_END}"),
    (Confidence.NAMED, _PHASE_WORD),
    (Confidence.NAMED, rf"{_PHASE_WORD}{_OPTIONAL_SEPARATORS}\d+$"),
    (Confidence.COUNTER, _build_numbered_pattern(COUNTER)),
    (Confidence.COUNTER, rf"{_WORD_START}{MONTH}{_WORD_END}"),
    (Confidence.WEAK, r"(?:(?<![^ _(])-)?(?<!\d)(?:\d+[.,]\d++(?![.,]\d)|\d+)"),
    (Confidence.WEAK, r"\d+$"),
    (Confidence.WEAK, r"\d+"),
    (Confidence.WEAK, rf"(?:week|wk|month|day|year){NUMBER}$"),
    (Confidence.WEAK, r"(?:pre|post|baseline|base|bl|fu|followup)$|^(?:pre|post)"),
]
# In a name that cannot contain a decimal point, 0.5 is written 0_5 or 0p5.
_ENCODED_DECIMAL = re.compile(r"(?<![\d.,])(\d{1,3})[_p](\d+)(?![_.,]?\d)")
_FRACTION = re.compile(r"(?<=\d)\.(\d+)")
_COMMON_FRACTION = re.compile(r"(?:5|25|75|125|33+|6+7)?0*")


@dataclass(frozen=True)
class NameSplit:
    """One split of a column name into a stem and a time label."""

    stem: str
    label: str
    confidence: Confidence
    label_end: int = 0
    affixes: tuple[str, str] = ("", "")  # the text before and after the label


def generate_splits(name: str, visit_names: tuple[str, ...]) -> Iterator[NameSplit]:
    """Yield every split of `name`. `visit_names` are additional words that denote a time."""
    name = re.sub(r"^(\d{4}) \[YR\1\]$", r"\1", name)  # as the World Bank writes years
    for confidence, pattern in _compile_patterns(visit_names):
        for match in pattern.finditer(name):
            prefix, suffix = name[: match.start()], name[match.end() :]
            if "(" in match[0]:
                suffix = suffix.removeprefix(")")
            elif prefix.endswith(("(", "[")) and suffix.startswith((")", "]")):
                prefix, suffix = prefix[:-1], suffix[1:]
            separator = next((c for c in prefix[-1:] + suffix[:1] if c in _SEPARATORS), "_")
            parts = prefix.strip(_SEPARATORS), suffix.strip(_SEPARATORS)
            stem = separator.join(filter(None, parts))
            if not stem or re.search(r"[^\W\d_]", stem):
                yield NameSplit(stem, match[0], confidence, match.end(), (prefix, suffix))


@cache
def _compile_patterns(visit_names: tuple[str, ...]) -> list[tuple[Confidence, re.Pattern[str]]]:
    escaped = [re.escape(normalize_cell(name)) for name in visit_names]
    escaped = [name.replace(r"\ ", _OPTIONAL_SEPARATORS) for name in escaped]
    longest_first = "|".join(sorted(escaped, key=len, reverse=True))
    listed = rf"{_WORD_START}(?<!\d)(?:{longest_first})(?!\d){_WORD_END}"
    patterns = [(Confidence.LISTED, listed), *_TIME_PATTERNS] if visit_names else _TIME_PATTERNS
    return [(confidence, re.compile(pattern, re.IGNORECASE)) for confidence, pattern in patterns]


def find_decimal_splits(
    names: Mapping[int, str], splits: Mapping[int, list[NameSplit]], requested_keys: set[str]
) -> tuple[dict[int, list[NameSplit]], dict[str, list[int]]]:
    """Splits for the columns where y_1_5 clearly means time 1.5, and the ambiguous ones by stem.

    The first number can also belong to the variable's name, as in cd4_5 and item_1_5.
    """
    decimal_splits = {
        column: list(generate_splits(_ENCODED_DECIMAL.sub(r"\1.\2", normalize_cell(name)), ()))
        for column, name in names.items()
        if _ENCODED_DECIMAL.search(normalize_cell(name))
        and all(split.confidence < Confidence.DATE for split in splits[column])
    }
    integer_labels = _group_labels_by_stem(splits)
    confirmed_splits: dict[int, list[NameSplit]] = {}
    ambiguous = {}
    for stem, stem_labels in _group_labels_by_stem(decimal_splits).items():
        labels = {column: label for column, label in stem_labels.items() if _FRACTION.search(label)}
        other_labels = [label for c, label in integer_labels[stem].items() if c not in labels]
        if not stem:  # time_1 is no evidence about y1_1
            words = {_strip_digits(label) for label in labels.values()}
            other_labels = [label for label in other_labels if _strip_digits(label) in words]
        integer_parts = [_FRACTION.sub("", label) for label in labels.values()]
        n_distinct = len({*integer_parts, *other_labels})
        if not labels or (n_distinct == 1 and re.search("[1-9]", integer_parts[0])):
            continue
        fractions = [_FRACTION.findall(label)[-1] for label in labels.values()]
        other_stems = requested_keys - {stem}
        is_other_stem = any(integer_labels[name].keys() & labels.keys() for name in other_stems)
        is_grid = not other_labels and len(set(integer_parts)) < len(integer_parts)
        is_evident = stem in requested_keys or (all(map(int, fractions)) and not is_grid)
        if is_evident and not is_other_stem and all(map(_COMMON_FRACTION.fullmatch, fractions)):
            confirmed_splits |= {column: decimal_splits[column] for column in labels}
        else:
            ambiguous[stem] = list(labels)
    for stem, columns in ambiguous.items():
        ambiguous[stem] = [column for column in columns if column not in confirmed_splits]
    return confirmed_splits, ambiguous


def _strip_digits(label: str) -> str:
    return re.sub(r"\d", "", normalize_name(label))


def _group_labels_by_stem(splits: Mapping[int, list[NameSplit]]) -> dict[str, dict[int, str]]:
    """For each possible stem, the label that each column would have."""
    labels: dict[str, dict[int, str]] = defaultdict(dict)
    for column, candidates in splits.items():
        for split in candidates:
            labels[normalize_name(split.stem)].setdefault(column, split.label)
    return labels
