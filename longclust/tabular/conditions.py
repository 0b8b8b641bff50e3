"""Parsing of the `where` option, and selection of the rows that satisfy it."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular import cells
from longclust.tabular.cells import BoolArray, Factor, format_cell, is_number, normalize_cell
from longclust.tabular.dates import parse_dates
from longclust.tabular.missing_codes import detect_missing_codes, reject_missing_codes
from longclust.tabular.options import as_list
from longclust.tabular.table import InputTable, format_header

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR_ALIASES = {"==": "=", "≠": "!=", "≤": "<=", "≥": ">="}
_OPERATOR = re.compile(r"[=!<>]=|[=<>≠≤≥]")
# Column lookup ignores punctuation, and would take "!age" or "age~" for "age".
_STRAY_OPERATOR = re.compile(r"^[-!~^=<>]|[-+*/!~^=<>≠≤≥]$")
_DECIMAL_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_ISO_DATE = re.compile(r"\d{4}(?:-\d\d(?:-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?)?)?")


class RowCondition(NamedTuple):
    """A test of one column. An empty `value` stands for a blank cell."""

    column: int
    operator: str
    value: str


def select_rows(table: InputTable) -> InputTable:
    """Remove the rows of `table` that fail its `where` option, and return it.

    The "=" conditions on one column are alternatives. All other conditions must hold together.
    """
    groups: dict[tuple[int, str], list[RowCondition]] = defaultdict(list)
    for condition in parse_conditions(table):
        kind = "order" if condition.operator in _COMPARISONS else condition.operator
        groups[condition.column, kind].append(condition)
    if not groups:
        return table
    option = format_option("where")
    is_selected = np.ones(len(table.frame), dtype=bool)
    # Comparisons come last, since a column may be numeric only in the rows that remain.
    ordered_groups = sorted(groups.items(), key=lambda group: group[0][1] == "order")
    for (column, kind), conditions in ordered_groups:
        is_blank = table.factorize(column).codes < 0
        if kind == "order":
            remaining = table.mask_column(column, is_selected)
            is_match, is_blank = _compare_cells(remaining, column, conditions)
        else:
            is_match = np.any([_find_equal_rows(table, c, is_blank) for c in conditions], axis=0)
            is_match = is_match if kind == "=" else ~is_match
        if all(c.value for c in conditions) and (blank_count := (is_selected & is_blank).sum()):
            action = "kept" if is_match[is_blank].any() else "excluded"
            table.notes.append(
                f"{option} {action} {blank_count:,} row(s) in which {table.names[column]} is "
                "missing."
            )
        is_selected &= is_match
        if not is_selected.any():
            raise InputError(
                f"No row satisfies all of {option}: none remains after {table.names[column]!r}."
            )
    table.notes.append(f"{option} kept {is_selected.sum():,} of {len(is_selected):,} rows.")
    table.filter_rows(is_selected)
    return table


def parse_conditions(table: InputTable) -> Iterator[RowCondition]:
    """The conditions in `where`: a mapping of columns to values, a string, or a list of these."""
    where = table.options.where
    option = format_option("where")
    for item in [where] if isinstance(where, Mapping) else as_list(where):
        if isinstance(item, Mapping):
            for name, values in item.items():
                column = _find_column(table, format_header(name))
                if values is not None and not as_list(values):
                    raise InputError(f"{option} lists no values for {name!r}.")
                for value in as_list(values) or [""]:
                    yield RowCondition(column, "=", format_cell(value))
        elif isinstance(item, str) and _OPERATOR.search(item):
            yield _parse_condition(table, item)
        else:
            raise InputError(f"{item!r} in {option} is not a condition. {_describe_syntax()}")


def _parse_condition(table: InputTable, source: str) -> RowCondition:
    """Split at the first operator, or at a later one if a column is named like "age>65"."""
    splits = [(format_cell(source[: match.start()]), match) for match in _OPERATOR.finditer(source)]
    name, match = next((split for split in splits[::-1] if split[0] in table.names), splits[0])
    column = _find_column(table, name)
    value = format_cell(source[match.end() :])
    is_reversed = match[0] == "=" and value.startswith(("<", ">"))
    if is_reversed and any(map(is_number, table.factorize(column).levels)):
        raise InputError(
            f"{source!r} is ambiguous. Use "
            f"{format_option('where', name + value[0] + '=' + value[1:])} to compare numbers, or "
            f"{format_option('where', name + '==' + value)} to match the text {value!r}."
        )
    return RowCondition(column, _OPERATOR_ALIASES.get(match[0], match[0]), value)


def _find_column(table: InputTable, name: str) -> int:
    if not name or (name not in table.names and _STRAY_OPERATOR.search(name)):
        option = format_option("where")
        raise InputError(f"{name!r} in {option} is not a column name. {_describe_syntax()}")
    return table.get_column_index(name)


def _describe_syntax() -> str:
    return (
        "Write each condition as NAME=VALUE, or with !=, <, <=, > or >= as the operator, as in "
        f"{format_option('where', 'age>=65')}."
    )


def _find_equal_rows(table: InputTable, condition: RowCondition, is_blank: BoolArray) -> BoolArray:
    """A mask of the rows equal to `condition.value` as text, as a label, or as a number or date."""
    column, _, value = condition
    if not value:
        return is_blank
    labelled = table.factorize_labels(column)
    for codes, levels in (table.factorize(column, missing_tokens=[""]), labelled):
        for normalize in (str, str.casefold):
            strings = cells.to_object_array(normalize(format_cell(level)) for level in levels)
            if len(equal_levels := np.flatnonzero(strings == normalize(value))):
                _note_similar_values(table, column, value, np.delete(levels, equal_levels))
                return np.isin(codes, equal_levels)
    values = _read_ordered_values(table, column)
    operands = None if values is None else _convert_operands(values, value)
    if operands is None or not (rows := operands[0] == operands[1]).any():
        hint = f" {_describe_syntax()}" if _OPERATOR.search(value) else ""
        raise InputError(
            f"No row has {value!r} in column {table.names[column]!r}. It holds: "
            f"{format_list(labelled.levels, 12)}.{hint}"
        )
    return rows


def _note_similar_values(
    table: InputTable, column: int, value: str, other_levels: NDArray[Any]
) -> None:
    """Note the unmatched words that differ from `value` only in case or punctuation."""
    key = cells.normalize_name(value)
    is_similar = [value.isalpha() and cells.normalize_name(x) == key for x in other_levels]
    if similar := [format_cell(level) for level in other_levels[is_similar]]:
        table.notes.append(
            f"{format_option('where')} treated {similar} in {table.names[column]} as different "
            f"from {value!r}."
        )


def _compare_cells(
    table: InputTable, column: int, conditions: list[RowCondition]
) -> tuple[BoolArray, BoolArray]:
    """The rows that satisfy all comparisons on a column, and those in which it is missing."""
    name = table.names[column]
    values = _read_ordered_values(table, column)
    if values is None:
        levels = table.factorize(column).levels
        raise InputError(
            f"{format_option('where')} compares only numbers and dates, but column {name!r} holds "
            f"{format_list(sorted(map(format_cell, levels), key=is_number))}. Select its values "
            "with = or !=."
        )
    rows = np.ones(len(values), dtype=bool)
    for _, symbol, value in conditions:
        if (operands := _convert_operands(values, value)) is None:
            expected = "a date such as 2024-01-31" if values.dtype.kind == "M" else "a number"
            raise InputError(
                f"{format_option('where')} compares column {name!r} with {value!r}; expected "
                f"{expected}. {_describe_syntax()}"
            )
        rows &= _COMPARISONS[symbol](*operands)
    if values.dtype.kind == "f" and not table.options.keep_codes:
        selected_codes = [code for code in detect_missing_codes(values) if code in values[rows]]
        reject_missing_codes(name, values, selected_codes)
    return rows, np.isnan(values)


def _read_ordered_values(table: InputTable, column: int) -> NDArray[Any] | None:
    """A column as floats or dates, with NaN or NaT for missing cells. None if it is neither."""
    codes, levels = table.factorize(column)
    if levels.dtype.kind == "M":
        return Factor(codes, levels).to_array()
    if levels.dtype.kind in "iuf" or all(map(is_number, map(format_cell, levels))):
        return table.read_numbers(column)
    dates = parse_dates([normalize_cell(level) for level in levels], table.options.dayfirst)
    return None if dates is None else Factor(codes, dates).to_array()


def _convert_operands(values: NDArray[Any], value: str) -> tuple[NDArray[Any], Any] | None:
    """A column and a value at one precision, or None if the value is not of the column's type."""
    if values.dtype.kind == "M":
        if not _ISO_DATE.fullmatch(value):
            return None
        try:
            date = np.datetime64(value)
        except ValueError:
            return None
        return values.astype(date.dtype), date  # so that <=2024-01-31 includes all of that day
    if not _DECIMAL_NUMBER.fullmatch(value := normalize_cell(value)):
        return None
    number = float(value)
    with np.errstate(over="ignore"):  # Stata's floats hold 0.1 as 0.10000000149
        is_float32 = np.array_equal(values.astype(np.float32), values, equal_nan=True)
    return values, float(np.float32(number)) if is_float32 and number % 1 else number
