"""Numeric outcomes, whose cells may be censored (<5), flagged (82.0 e) or have a unit (42 kg)."""

import re
from typing import Any, NamedTuple

import numpy as np

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular import cells
from longclust.tabular.cells import Factor, FloatArray, format_cell, is_number, to_object_array
from longclust.tabular.coordinates import downcast_number
from longclust.tabular.missing_codes import find_labelled_codes, reject_labelled_codes
from longclust.tabular.options import Bounds, as_list
from longclust.tabular.table import InputTable

# Eurostat's letters, in brackets or after a space, and footnote signs. It writes : for no value.
_FLAGGED_NUMBER = re.compile(r"(?:.*\d|:)(?: ([bcdefnprsuz]{1,3})| ?(\([a-z]\)|\[[a-z]\]|[*†‡]+))")
_BELOW_LIMIT = re.compile(r"< ?l?lo[dq]|blo?q|bql|bdl", re.IGNORECASE)
_DETECTION_LIMIT = re.compile(rf"{_BELOW_LIMIT.pattern}|> ?ulo?q|alq", re.IGNORECASE)
# Each spelling of a censored value, and whether its number is an upper limit.
_CENSORING_PATTERNS = [
    (re.compile(pattern, re.IGNORECASE), is_below)
    for pattern, is_below in (
        (r"(?:[<≤]=?|=<|(?:less|fewer|lower|younger) than|under|below|up to|at most) ?(.+)", True),
        (r"(?:[>≥]=?|=>|(?:more|greater|higher|older) than|over|above|at least) ?(.+)", False),
        (r"(.+?) (?:or|and|&) (?:less|fewer|lower|younger|under|below)( \S+)?", True),
        (r"(.+?) (?:or|and|&) (?:more|greater|higher|older|over|above|up)( \S+)?", False),
        (r"(.+?) ?(?:\+|plus)( \S+)?", False),
    )
]


class _CensoredValue(NamedTuple):
    """A censored cell's number, with any unit, and whether the true value lies below it."""

    number: str
    is_below: bool


def read_measurements(table: InputTable, name: str, columns: list[int]) -> list[FloatArray]:
    """Read each of `columns` as floats, replacing a censored value by its bound."""
    column_values = []
    left_censored: dict[float, str] = {}  # by limit: a description of the first such cell
    right_censored: dict[float, str] = {}
    text_columns = [column for column in columns if table.frame[column].dtype.kind == "O"]
    text_factors = iter(_strip_flags(table, text_columns))
    for column in columns:
        if table.frame[column].dtype.kind != "O":
            values = table.read_numbers(column)
            column_values.append(values)
            if (labels := table.get_value_labels(column)) and not table.options.keep_codes:
                undeclared = find_labelled_codes(labels, np.unique(values[~np.isnan(values)]))
                reject_labelled_codes(table.names[column], labels, undeclared)
            continue
        codes, levels = _substitute_detection_limits(table, name, column, next(text_factors))
        censored_values = [_parse_censored_value(level) for level in levels]
        pairs = zip(censored_values, levels, strict=True)
        stripped = to_object_array(censored.number if censored else x for censored, x in pairs)
        numbers = table.parse_numeric_levels(column, Factor(codes, stripped))
        numbers = table.mask_missing_codes(numbers)
        for level, censored in enumerate(censored_values):
            if censored:
                examples = left_censored if censored.is_below else right_censored
                location = table.describe_cell(column, codes == level)
                examples.setdefault(numbers[level], f"{levels[level]!r} in {location}")
        column_values.append(Factor(codes, numbers).to_array())
    if not (left_censored or right_censored):
        return column_values
    floor, ceiling = _validate_bounds(table, name, left_censored, right_censored)
    low = floor if left_censored and floor is not None else -np.inf
    high = ceiling if right_censored and ceiling is not None else np.inf
    if n_clipped := sum(np.count_nonzero((x < low) | (x > high)) for x in column_values):
        table.notes.append(f"{name}: {n_clipped:,} value(s) beyond a bound were censored at it.")
    return [values.clip(low, high) for values in column_values]


def _substitute_detection_limits(
    table: InputTable, name: str, column: int, factor: Factor
) -> Factor:
    """Replace levels such as <LOD and BLQ by the variable's `bounds`."""
    levels = factor.levels.copy()
    for level in np.flatnonzero(cells.match_cells(_DETECTION_LIMIT, levels)):
        floor, ceiling = table.options.get_bounds(name) or (None, None)
        bound = floor if _BELOW_LIMIT.fullmatch(levels[level]) else ceiling
        if bound is None:
            raise InputError(
                f"{levels[level]!r} in {table.describe_cell(column, factor.codes == level)} is "
                "censored, not missing. Give the limits, as "
                f"{format_option('bounds', (0.5, None))} gives a floor."
            )
        levels[level] = bound
    return Factor(factor.codes, levels)


def _parse_censored_value(cell: Any) -> _CensoredValue | None:
    """The limit in a cell such as "<5", "10+" or "65 and over"."""
    if not isinstance(cell, str) or is_number(cell):
        return None
    for pattern, is_below in _CENSORING_PATTERNS:
        match = pattern.fullmatch(cells.normalize_cell(cell))
        if match and is_number(number := "".join(match.groups("")), allow_unit=True):
            return _CensoredValue(number, is_below)
    return None


def _validate_bounds(
    table: InputTable, name: str, left_censored: dict[float, str], right_censored: dict[float, str]
) -> Bounds:
    """The variable's `bounds`. Raise unless every censored value lies at or beyond one of them."""
    floor, ceiling = table.options.get_bounds(name) or (None, None)
    low, high = max(left_censored, default=None), min(right_censored, default=None)
    if low is not None and (floor is None or floor < low):
        example = left_censored[low]
    elif high is not None and (ceiling is None or ceiling > high):
        example = right_censored[high]
    else:
        return floor, ceiling
    required = (floor if low is None else low, ceiling if high is None else high)
    if required[0] is not None and required[1] is not None and required[0] >= required[1]:
        raise InputError(f"{example} leaves no range between floor and ceiling. Correct it.")
    suggested = tuple(None if limit is None else downcast_number(limit) for limit in required)
    hint = ""
    if len(right_censored) > 1:
        hint = f" If 1+, 2+, ... are grades, list them with {format_option('categories')}."
    raise InputError(
        f"{example} is censored: only a limit is known. Use "
        f"{format_option('bounds', {name: suggested})} to give the floor and ceiling, and analyse "
        f"it as such.{hint}"
    )


def _strip_flags(table: InputTable, columns: list[int]) -> list[Factor]:
    """Factorize one variable's text `columns` without the declared flags. Raise on other flags."""
    factors = [table.factorize(column) for column in columns]
    if flags := sorted(map(format_cell, as_list(table.options.flags)), key=len, reverse=True):
        factors = [_remove_declared_flags(table, factor, flags) for factor in factors]
    examples = {}  # by undeclared flag: the first cell that has it, and its location
    columns_by_unit = {}
    for column, (codes, levels) in zip(columns, factors, strict=True):
        strings = [cells.normalize_cell(level) for level in levels]
        if len(units := set(map(cells.extract_unit, strings))) == 1 and (unit := units.pop()):
            columns_by_unit[unit] = table.names[column]
            continue
        for level, cell in enumerate(strings):
            match = _FLAGGED_NUMBER.fullmatch(cell)
            if match and (flag := match[1] or match[2]) not in examples:
                examples[flag] = cell, table.describe_cell(column, codes == level)
    if examples:
        cell, location = next(iter(examples.values()))
        advice = format_option("flags", sorted(examples))
        if any(format_cell(x).startswith(":") for _, levels in factors for x in levels):
            advice += " " + format_option("missing", [":"])
        raise InputError(
            f"{cell!r} in {location} carries a flag, as statistical offices mark estimates and "
            f"breaks. Use {advice} to read the numbers, if these marks are not units."
        )
    if len(columns_by_unit) > 1:
        unit_list = format_list(f"{unit!r} in {name!r}" for unit, name in columns_by_unit.items())
        raise InputError(
            f"One variable's columns have different units: {unit_list}. Put them in one unit. If "
            f"these are flags and not units, list them with {format_option('flags')}."
        )
    return factors


def _remove_declared_flags(table: InputTable, factor: Factor, flags: list[str]) -> Factor:
    pattern = re.compile(rf"(?<=[\d:]) ?(?:{'|'.join(map(re.escape, flags))})+$")
    stripped = [pattern.sub("", x) if isinstance(x, str) else x for x in factor.levels]
    if stripped != list(factor.levels):
        table.notes.append(f"These flags were ignored: {format_list(sorted(flags), 12)}.")
    levels = (None if format_cell(x).casefold() in table.missing_tokens else x for x in stripped)
    return factor.relabel(to_object_array(levels))
