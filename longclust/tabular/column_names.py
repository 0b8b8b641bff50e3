"""Grouping of column names that contain a time: bmi_10, y.6m, X2010, "Weight 4.03.2019"."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import Any

from longclust.tabular.cells import normalize_cell, normalize_name
from longclust.tabular.name_splits import (
    Confidence,
    NameSplit,
    find_decimal_splits,
    generate_splits,
)
from longclust.tabular.table import find_name_indices, format_header
from longclust.tabular.visit_names import NUMBER, UNIT

_LETTER_AND_NUMBER = re.compile(rf"(?<![^\W\d_])([a-zA-Z])(-?{NUMBER})")
_BIOBANK_NAME = re.compile(
    r"(?:[a-zA-Z][._]?)?(\d{2,6})(?:[-._]|_i)(\d)(?:(?:[._]|_a)(\d+)|(?<=_i\d))"
)


@dataclass
class ColumnStem:
    """One variable of a wide table, with the time label of each of its columns."""

    name: str
    time_labels: dict[int, str]  # by column index
    ambiguous_column: int | None = None  # its name may or may not contain a decimal time
    affixes: frozenset[tuple[str, str]] = frozenset()  # the text before and after the labels
    is_nameless: bool = False  # whether the column names consist of times only

    def matches_affixes(self, name: str) -> bool:
        """Whether `name` has this stem's prefix and suffix, with other words between them."""
        words = tokenize_name(name)
        return any(
            len(words) > len(prefix) + len(suffix)
            and (words[: len(prefix)], words[len(words) - len(suffix) :]) == (prefix, suffix)
            for prefix, suffix in (map(tokenize_name, pair) for pair in self.affixes)
        )


@lru_cache(maxsize=50_000)
def tokenize_name(name: str) -> tuple[str, ...]:
    """The words and numbers in a name, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", normalize_cell(name))
    return tuple(re.findall(r"\d+|[^\W\d_]+", spaced.casefold()))


def collect_columns(stems: Iterable[ColumnStem]) -> set[int]:
    """The indices of all columns of `stems`."""
    return {column for stem in stems for column in stem.time_labels}


def match_stems(name: Any, stems: Sequence[ColumnStem]) -> list[ColumnStem]:
    """The `stems` that match `name` or, if none does, add one letter to it (r1cesd for cesd)."""
    if indices := find_name_indices(name, [stem.name for stem in stems]):
        return [stems[index] for index in indices]
    requested = tokenize_name(format_header(name))

    def has_extra_letter(words: tuple[str, ...]) -> bool:
        if words[1:] == requested and re.fullmatch(r"\D", words[0]):
            return True
        return words[:-1] == requested and bool(re.fullmatch(r"\D", words[-1]))

    return [stem for stem in stems if requested and has_extra_letter(tokenize_name(stem.name))]


def find_stems(
    names: Mapping[int, str], requested: Sequence[str] = (), visit_names: Sequence[str] = ()
) -> list[ColumnStem]:
    """Group columns, given as `names` by index, into variables.

    A name such as cd4_12 has several splits. The preferred one gives a stem that is `requested` or
    shared with other columns. `visit_names` are additional words that denote a time.
    """
    splits = {
        column: list(generate_splits(normalize_cell(name), tuple(visit_names)))
        for column, name in names.items()
    }
    for column, label in _find_variable_letters(names):
        splits[column] = [
            s for s in splits[column] if s.label != label or s.confidence == Confidence.LISTED
        ]
    splits |= _split_biobank_names(names)
    requested_keys = set(map(normalize_name, requested))
    decimal_splits, ambiguous_by_stem = find_decimal_splits(names, splits, requested_keys)
    splits |= decimal_splits
    stem_counts: Counter[str] = Counter()
    for candidates in splits.values():
        stem_counts.update({normalize_name(split.stem) for split in candidates})

    def score_split(split: NameSplit) -> tuple[int, ...]:
        count = stem_counts[normalize_name(split.stem)]
        is_weak = split.confidence == Confidence.WEAK
        tie_breakers = (split.label_end, count) if is_weak else (count, split.label_end)
        is_requested = normalize_name(split.stem) in requested_keys
        is_delimited = not split.affixes[0][-1:].isalnum()
        return (is_requested, count > 1, split.confidence, is_delimited, *tie_breakers)

    groups: dict[str, dict[int, NameSplit]] = defaultdict(dict)
    for column, candidates in splits.items():
        if candidates:
            best = max(candidates, key=score_split)
            groups[normalize_name(best.stem)][column] = best
    filtered_groups = map(_drop_undated_splits, groups.values())
    stems = [_create_stem(group) for group in filtered_groups if len(group) > 1]
    all_ambiguous = {column for columns in ambiguous_by_stem.values() for column in columns}
    for stem in stems:
        stem_key = normalize_name(stem.name)
        ambiguous = ambiguous_by_stem.get(stem_key)
        if not ambiguous and stem_key not in requested_keys:
            ambiguous = list(all_ambiguous & set(stem.time_labels))
        ambiguous = ambiguous or _find_dropped_decimal_points(stem.time_labels)
        stem.ambiguous_column = min(ambiguous, default=None)
    return stems


def _find_dropped_decimal_points(labels: Mapping[int, str]) -> list[int]:
    """The columns whose label may lack its decimal point, such as y05 next to an unpadded y1."""
    numbers = {column: re.sub(r"^\D+|\D+$", "", label) for column, label in labels.items()}
    has_unpadded = any(re.fullmatch("[1-9]", number) for number in numbers.values())
    return [c for c, number in numbers.items() if has_unpadded and re.fullmatch(r"0[27]?5", number)]


def _drop_undated_splits(group: dict[int, NameSplit]) -> dict[int, NameSplit]:
    """Drop the labels such as "initial" from a `group` whose other labels are dates."""
    dates = {c: split for c, split in group.items() if split.confidence == Confidence.DATE}
    has_only_words = all(group[column].label.isalpha() for column in group.keys() - dates)
    return dates if len(dates) > 1 and has_only_words else group


def _find_variable_letters(names: Mapping[int, str]) -> Iterator[tuple[int, str]]:
    """Yield (column, label) where the label's letter names a variable, as in r1cesd, s1cesd.

    In d1, d3, w2, m1 the letters are time units instead: each is a valid unit, and no letter's
    numbers are a subset of another's.
    """
    letters_by_affixes: dict[tuple[str, str], dict[str, dict[str, tuple[int, str]]]] = {}
    for column, name in names.items():
        name = normalize_cell(name)
        for match in _LETTER_AND_NUMBER.finditer(name):
            affixes = normalize_name(name[: match.start()]), normalize_name(name[match.end() :])
            letters = letters_by_affixes.setdefault(affixes, {})
            letters.setdefault(match[1].lower(), {})[match[2]] = column, match[0]
    for letters in letters_by_affixes.values():
        series = {letter: by_number for letter, by_number in letters.items() if len(by_number) > 1}
        is_nested = any(a.keys() <= b.keys() for a, b in permutations(series.values(), 2))
        are_units = all(re.fullmatch(UNIT, letter) for letter in series)
        if len(series) > 1 and (is_nested or not are_units):
            yield from (entry for by_number in letters.values() for entry in by_number.values())


def _split_biobank_names(names: Mapping[int, str]) -> dict[int, list[NameSplit]]:
    """Split UK Biobank names such as 21001-2.0: a field, a visit and a reading within the visit."""
    parsed = {c: m.groups() for c, name in names.items() if (m := _BIOBANK_NAME.fullmatch(name))}
    if not any(visit == "0" and reading in ("0", None) for _, visit, reading in parsed.values()):
        return {}  # only a 0.0 distinguishes these names from dates
    splits = {}
    for column, (field_id, visit, reading) in parsed.items():
        stem = f"{field_id}.{reading}" if int(reading or 0) else field_id
        splits[column] = [NameSplit(stem, visit, Confidence.DATE)]
    return splits


def _create_stem(group: dict[int, NameSplit]) -> ColumnStem:
    first = next(iter(group.values()))
    letters = {split.label[0].lower() for split in group.values()}
    are_lettered = all(_LETTER_AND_NUMBER.fullmatch(split.label) for split in group.values())
    if not first.stem and len(letters) == 1 and are_lettered:
        for column, split in group.items():  # y0, y2 are a variable called y, not years
            number = split.label[1:].lstrip("-")
            prefix = split.label.removesuffix(number)
            group[column] = NameSplit(prefix[0], number, split.confidence, affixes=(prefix, ""))
        first = next(iter(group.values()))
    affixes = frozenset(split.affixes for split in group.values() if any(split.affixes))
    is_nameless = first.stem in ("", "X")  # R puts an X before names that start with a digit
    return ColumnStem(first.stem, _resolve_labels(group), affixes=affixes, is_nameless=is_nameless)


def _resolve_labels(group: dict[int, NameSplit]) -> dict[int, str]:
    """The time label of each column. A hyphen that only some have is a minus sign: y-4, y0, y4."""
    labels = [split.label for split in group.values()]
    if all(re.fullmatch(r"\d\d", label) for label in labels) and labels[-1] < "30":
        years = [("19" if label >= "60" else "20") + label for label in labels]
        if years == sorted(years) and years[0] < "2000":  # inc98, inc99, inc00
            return dict(zip(group, years, strict=True))
    numeric = [column for column, split in group.items() if split.label[0].isdigit()]
    hyphenated = {column for column in numeric if group[column].affixes[0].endswith("-")}
    negative = hyphenated if len(hyphenated) < len(numeric) else ()
    return {c: "-" + split.label if c in negative else split.label for c, split in group.items()}
