"""Detecting a table's header, and the title, unit and footnote rows around its data."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from longclust.errors import InputError, format_list
from longclust.io.source import ReadRequest
from longclust.messages import format_option
from longclust.tabular.cells import (
    MISSING_TOKENS,
    format_cell,
    is_mostly_numeric,
    is_number,
    parse_numbers_by_mark,
)
from longclust.tabular.options import as_list
from longclust.tabular.subjects import is_id_name
from longclust.tabular.table import find_name_indices

Rows = Sequence[Sequence[Any]]

_MAX_TITLE_ROWS = 100


def has_all_names(row: Iterable[Any], required_names: Sequence[Any]) -> bool:
    names = _format_cells(row)
    return all(find_name_indices(name, names) for name in required_names)


def find_row_with_names(rows: Rows, required_names: Sequence[Any]) -> int | None:
    """The index of the first row that has all `required_names` and half the median width."""
    widths = [_count_nonblank(row) for row in rows]
    min_width = max(2, np.median([width for width in widths if width] or [0]) / 2)
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS] if required_names else []):
        if widths[index] >= min_width and has_all_names(row, required_names):
            return index
    return None


def find_header(rows: Rows, request: ReadRequest) -> tuple[list[str], int, list[str]]:
    """The column names, the index of the first data row, and notes on the skipped rows."""
    if request.header is not None:
        return _read_requested_header(rows, as_list(request.header))
    index = find_row_with_names(rows, request.required_names)
    if index is None:
        index = _guess_header_index(rows, request.transpose)
    names = _format_cells(rows[index])
    data_start = index + 1
    next_row = rows[data_start] if data_start < len(rows) else []
    previous_row = rows[index - 1] if index else []
    if _has_spanning_groups(names, next_row) or (
        next_row and not format_cell(next_row[0]) and _disambiguates_names(names, next_row)
    ):
        names = _merge_header_rows(names, next_row)
        data_start += 1
    elif _has_spanning_groups(previous_row, names) or _disambiguates_names(previous_row, names):
        index -= 1
        names = _merge_header_rows(previous_row, names)
    data_start, notes = (data_start, []) if request.transpose else _skip_unit_rows(rows, data_start)
    if n_title_rows := sum(_count_nonblank(row) > 0 for row in rows[:index]):
        notes.insert(0, f"{n_title_rows} row(s) above the column names were skipped.")
    return names, data_start, notes


def _read_requested_header(rows: Rows, header: list[Any]) -> tuple[list[str], int, list[str]]:
    """`find_header` for a `header` of column names, or of one or two row numbers."""
    option = format_option("header")
    numbers = [int(n) for n in header if isinstance(n, int | np.integer)]
    if len(numbers) < len(header) or len(header) > 2:
        width = max(len(np.trim_zeros(list(map(bool, _format_cells(row))), "b")) for row in rows)
        if width > len(header) or max(map(len, rows)) < len(header):
            raise InputError(f"{option} has {len(header)} names, but the file has {width} columns.")
        return _format_cells(header), 0, []
    are_valid = all(1 <= n <= len(rows) and _count_nonblank(rows[n - 1]) for n in numbers)
    if not numbers or not are_valid:
        raise InputError(
            f"{option} is the number of the row that holds the column names, counting from 1, or a "
            f"list of names for a file that has none. It must be among the first {len(rows)} rows."
        )
    upper, *lower = (rows[n - 1] for n in numbers)
    names = _merge_header_rows(upper, *lower) if lower else _format_cells(upper)
    return names, *_skip_unit_rows(rows, max(numbers))


def _skip_unit_rows(rows: Rows, start: int) -> tuple[int, list[str]]:
    """The index of the first row from `start` that is not units or descriptions, and notes."""
    for index in range(start, min(start + 2, len(rows))):  # Qualtrics' last header row
        if any(format_cell(cell).startswith('{"ImportId"') for cell in rows[index]):
            return index + 1, [f"{index + 1 - start} row(s) of Qualtrics' header were skipped."]
    notes = []
    for _ in range(2):  # survey tools write two such rows
        if start < len(rows) and _is_unit_row(rows[start], rows[start + 1 : start + 50]):
            notes.append("A row of units or descriptions below the column names was skipped.")
            start += 1
    return start, notes


def drop_footnotes(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Drop trailing rows that are prose, or single cells after a blank row. Also return notes."""
    last_rows = [list(filter(None, map(format_cell, row))) for row in frame[-50:].to_numpy(object)]
    # If blank rows also separate subjects, a blank row does not indicate a footnote.
    has_spacer_rows = any(not a and any(map(is_number, b)) for a, b in pairwise(last_rows))
    data_end = len(last_rows)
    for index in reversed(range(1, len(last_rows))):
        row = last_rows[index]
        is_prose = bool(row and re.search(r": |:$|(\S+ ){4}", row[0]))
        if any(map(is_number, row)) or (len(row) > 1 and not is_prose):
            break
        if is_prose or (re.search(r"^[^\w(]|:", row[0]) if row else not has_spacer_rows):
            data_end = index
    n_dropped = sum(map(bool, last_rows[data_end:]))
    notes = [f"{n_dropped} row(s) of remarks below the table were skipped."] if n_dropped else []
    return frame[: len(frame) - len(last_rows) + data_end], notes


def _format_cells(cells: Iterable[Any]) -> list[str]:
    return list(map(format_cell, cells))


def _count_nonblank(row: Sequence[Any]) -> int:
    return sum(format_cell(cell) != "" for cell in row)


def _guess_header_index(rows: Rows, is_transposed: bool) -> int:
    """The first row that is nearly as wide as the table, or its neighbour if that has the names."""
    widths = [_count_nonblank(row) for row in rows]
    if not any(widths):
        raise InputError("The file is empty.")
    table_width = np.percentile([width for width in widths if width], 90, method="higher")
    for index, (row, width) in enumerate(zip(rows, widths, strict=True)):
        # R and pandas leave the name of an index column blank
        if width > 1 and not format_cell(row[0]):
            width += 1
        if width < 0.75 * table_width:
            continue
        next_row = rows[index + 1] if index + 1 < len(rows) else []
        if _count_nonblank(next_row) > width and not any(map(is_number, next_row)):
            return index + 1
        if (is_transposed and not is_number(row[0])) or not _is_data_row(row, rows[index + 1 :]):
            return index
        if index and widths[index - 1] > 1:
            return index - 1
        raise InputError(
            f"The first row ({format_list(map(format_cell, row), 4)}) looks like data rather than "
            f"column names. Name all {len(row)} columns, as "
            f"{format_option('header', ['id', 'y1', 'y2'])} would name three, or use "
            f"{format_option('header', index + 1)} if that row does hold the names."
        )
    return 0


def _is_data_row(row: Sequence[Any], rows_below: Rows) -> bool:
    """Numbers are data unless equally spaced or, next to a word, years or a monotonic series."""
    cells = _format_cells(row)
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) < max(2, len(cells) / 2):
        return False
    integers = [int(number) for number in numbers if re.fullmatch(r"-?\d+", number)]
    steps = np.diff(integers)
    is_monotonic = len(integers) == len(numbers) and abs(np.sign(steps).sum()) == len(steps)
    is_equally_spaced = is_monotonic and len(set(steps)) == 1
    are_years = all(re.fullmatch(r"(19|20)\d\d", number) for number in numbers)
    has_word = any(not re.search(r"\d", cell) and cell.upper() != "NA" for cell in cells)
    if is_equally_spaced or any(map(is_id_name, cells)) or (has_word and are_years):
        return False
    may_be_times = has_word and (is_monotonic or "0" in numbers)
    return not may_be_times or _is_within_column_ranges(cells, rows_below)


def _is_within_column_ranges(cells: Sequence[str], rows_below: Rows) -> bool:
    """Whether each number in `cells` is within twice its column's range of the column's median."""
    for cell, column in zip(cells, zip_longest(*rows_below), strict=False):
        if is_number(cell) and (column_cells := list(filter(is_number, column))):
            value, *column_values = np.fmin(*parse_numbers_by_mark([cell, *column_cells]).values())
            if abs(value - np.median(column_values)) > 2 * np.ptp(column_values):
                return False
    return bool(rows_below)


def _has_spanning_groups(upper: Sequence[Any], lower: Sequence[Any]) -> bool:
    """Whether cells of `upper` span columns of `lower`, as Weight and Height over 0, 6, 0, 6."""
    labels = _format_cells(upper)
    lower = _format_cells(lower)
    spanned = [i for i in range(1, len(lower)) if lower[i] and not any(labels[i : i + 1])]
    first_column = min(spanned, default=1) - 1
    names = list(filter(None, lower[first_column:]))
    n_groups = _count_nonblank(labels[first_column:])
    if not spanned or not n_groups or not any(labels[1:]):
        return False
    is_periodic = n_groups > 1 and names == names[: len(names) // n_groups] * n_groups
    return is_periodic or (not lower[0] and bool(labels[0]) and len(spanned) > 1)


def _disambiguates_names(upper: Sequence[Any], lower: Sequence[Any]) -> bool:
    """Whether `lower` has duplicate names, which merging it with `upper` makes unique."""
    names = list(filter(None, map(format_cell, lower)))
    merged_names = list(filter(None, map(format_cell, _merge_header_rows(upper, lower))))
    return (
        _count_nonblank(upper) > 1
        and len(set(names)) < len(names)
        and len(set(merged_names)) == len(merged_names)
        and 0 < len({*map(format_cell, upper[1:])} - {""}) <= len(names) / 2
    )


def _merge_header_rows(upper: Sequence[Any], lower: Sequence[Any]) -> list[str]:
    """Prefix each name in `lower` with its group label, forward-filled from `upper`."""
    names, group = [], ""
    for label, name in zip_longest(map(format_cell, upper), map(format_cell, lower), fillvalue=""):
        group = label or group
        names.append(f"{group} {name}".strip() if name else label)
    return names


def _is_unit_row(row: Sequence[Any], rows_below: Rows) -> bool:
    """Whether `row` has words above numeric columns, and does not resemble a subject's row."""
    cells = _format_cells(row)
    columns = [_format_cells(column) for column in zip_longest(*rows_below)]
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if any(column)]
    if not pairs or any(map(is_number, cells)):
        return False
    numeric_headings = [cell for cell, column in pairs if is_mostly_numeric(column)]
    words = [cell for cell in numeric_headings if cell.casefold() not in MISSING_TOKENS]
    if not words or any(cell and cell in column for cell, column in pairs):
        return False
    first_cell, first_column = pairs[0]
    has_id = any(re.search(r"\d", cell) and not is_mostly_numeric(column) for cell, column in pairs)
    if not has_id and (is_mostly_numeric(first_column) or not first_cell[:1].isalnum()):
        return True
    # A survey's question texts fill the row, and differ from each other.
    is_question = any(word.endswith("?") and " " in word for word in words)
    ids_have_digits = all(re.search(r"\d|^$", cell) for cell in first_column)
    lacks_id = ids_have_digits and not re.search(r"\d", first_cell)
    are_distinct = len(set(words)) > 1 or (len(words) == 1 and " " in words[0])
    return all(cell for cell, _ in pairs) and (is_question or (lacks_id and are_distinct))
