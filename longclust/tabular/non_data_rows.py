"""Removal of rows that belong to no subject: totals, statistics, headings, repeated headers."""

import re

import numpy as np
import pandas as pd

from longclust.errors import InputError, format_list
from longclust.tabular.cells import (
    BoolArray,
    Factor,
    format_cell,
    has_substring,
    is_number,
    match_cells,
    normalize_name,
)
from longclust.tabular.table import InputTable
from longclust.tabular.visit_names import is_time_name

SUBJECT_WORDS = "subject|subj|patient|participant|person|individual|animal|record"
_ID_HEADERS = [
    change_case(word)
    for word in f"{SUBJECT_WORDS}|id|name|mouse|rat|group|country".split("|")
    for change_case in (str.lower, str.title, str.upper)
]
_SURNAME_WORDS = "sum|summe|mean|median"  # statistics that are also surnames
_SUMMARY_WORDS = (
    f"{_SURNAME_WORDS}|total|average|avg|gesamt|mittelwert|moyenne|promedio|gemiddelde"
    r"|итого|合計|合计|平均"
)
_NAME_SUFFIX = r"s?\W*(?:\(.*\))?"
_QUALIFIERS = "group|grand|overall|sample|cohort|column|weighted|geometric|arithmetic|.* of"
_SUMMARY_NAME = re.compile(rf"(?:sub|.* )?(?:{_SUMMARY_WORDS}){_NAME_SUFFIX}", re.IGNORECASE)
# "Kim Sum" and "kim sum", but not "Treated mean" or "Site 2 Mean".
_PERSON_NAME = re.compile(
    rf"(?!(?:{_QUALIFIERS}) |(?-i:[A-Z].* [a-z]))\D* (?:{_SURNAME_WORDS}){_NAME_SUFFIX}",
    re.IGNORECASE,
)
_SURNAME = re.compile(rf"(?:{_SURNAME_WORDS})s?", re.IGNORECASE)
# These can also be a country or a name, so they count only below a total or a mean.
_STATISTIC_NAME = re.compile(
    r"(?:n|count|min|max|minimum|maximum|s\.?[de]|sem|cv|iqr|range|spread|variance|overall"
    r"|st(?:d|andard)?\.? ?(?:dev(?:iation)?|err(?:or)?)?(?:\.?[ps])?)\W*",
    re.IGNORECASE,
)
_COUNT_NAME = re.compile(r"(?:n|count)\W*", re.IGNORECASE)
_CONTAINS_DIGIT = re.compile(r".*\d.*")


def drop_non_data_rows(table: InputTable, id_column: int, subjects: Factor) -> bool:
    """Remove the non-data rows from `table`, and return whether there were any."""
    is_non_data = _find_summary_rows(table, subjects)
    is_non_data |= _find_repeated_headers(table, id_column, subjects)
    if table.is_untyped and subjects.levels.dtype == object:
        is_missing = [table.frame[c].isna().to_numpy() for c in table.frame if c != id_column]
        has_only_id = np.logical_and.reduce(is_missing)
        is_non_data |= _find_annotation_rows(table, subjects, is_non_data, has_only_id)
        is_data = (subjects.codes >= 0) & ~is_non_data & ~has_only_id
        _reject_second_table(table, id_column, subjects, is_data)
    if n_rows := int(np.count_nonzero(is_non_data)):
        labels = format_list(table.frame[id_column][is_non_data].dropna().map(format_cell).unique())
        detail = f": {labels}" if labels else ""
        table.notes.append(f"{n_rows:,} row(s) of totals or headings were left out{detail}.")
        table.filter_rows(~is_non_data)
    return n_rows > 0


def _find_repeated_headers(table: InputTable, id_column: int, subjects: Factor) -> BoolArray:
    """A mask of the copies of the header, as in concatenated files. Raise on a different header."""
    is_header = np.zeros(len(subjects.codes), dtype=bool)
    if subjects.levels.dtype == object and table.names[id_column] in subjects.levels:
        is_header = subjects.codes == (subjects.levels == table.names[id_column]).argmax()
    for row in np.flatnonzero(is_header)[:100]:
        pairs = zip(table.names, map(format_cell, table.frame.iloc[row]), strict=True)
        for name, cell in pairs:
            if not name or normalize_name(cell) in normalize_name(name):
                continue
            if not _resembles_header(table, id_column, subjects, row):
                return np.zeros_like(is_header)  # a subject with the column's name
            raise InputError(
                f"Row {table.frame.index[row]} starts a second table, with {cell!r} below "
                f"{name!r}. Put the tables under one row of column names."
            )
    return is_header


def _resembles_header(table: InputTable, id_column: int, subjects: Factor, row: int) -> bool:
    """Whether `row` follows a blank id, has no numbers, or repeats half of the column names."""
    cells = dict(enumerate(map(format_cell, table.frame.iloc[row])))
    cells = {column: cell for column, cell in cells.items() if cell and column != id_column}
    n_copies = sum(cell == table.names[column] for column, cell in cells.items())
    follows_blank = row > 0 and subjects.codes[row - 1] < 0
    return bool(cells) and (
        follows_blank or 2 * n_copies >= len(cells) or not any(map(is_number, cells.values()))
    )


def _reject_second_table(
    table: InputTable, id_column: int, subjects: Factor, is_data: BoolArray
) -> None:
    """Raise if a row may be the header of a second table, although its first cell differs."""
    columns = [column for column, name in enumerate(table.names) if name and column != id_column]
    is_later_row = is_data.copy()
    is_later_row[is_data.argmax()] = False
    is_copy = _find_header_copies(table, columns, is_later_row)
    follows_gap = is_later_row & np.append(False, ~is_data[:-1])
    header = "".join(table.names[c] for c in columns)  # scores can equal the names 1, 2, 3
    may_be_values = header in "0123456789" or (len(header) == 2 and header.isdigit())
    is_header = _find_header_copies(table, columns[:2], follows_gap)
    if not may_be_values:
        is_header |= is_copy
    if (is_id_word := pd.Index(subjects.levels, object).isin(_ID_HEADERS)).any():
        for row in np.flatnonzero(is_later_row & is_id_word[subjects.codes])[:100]:
            is_header[row] |= _resembles_header(table, id_column, subjects, row)
    if (is_suspect := is_copy | follows_gap).any():
        has_no_digit = is_data & ~subjects.match_pattern(_CONTAINS_DIGIT)
        is_header |= has_no_digit & is_suspect[has_no_digit].all()  # all other ids have a digit
    if is_header.any():
        row = is_header.argmax()
        raise InputError(
            f"Row {table.frame.index[row]} ({subjects.levels[subjects.codes[row]]!r}) seems to "
            "start a second table. Put the tables under one row of column names. If the row is a "
            "subject, make it the first."
        )


def _find_header_copies(table: InputTable, columns: list[int], rows: BoolArray) -> BoolArray:
    """Restrict the mask `rows` to those that repeat the names of all `columns`, at least two."""
    rows = rows & (len(columns) > 1)
    for column in columns:
        if rows.any():
            name = table.names[column]
            spellings = [name, *pd.to_numeric(pd.Series([name]), errors="coerce").dropna()]
            rows &= table.frame[column].isin(spellings).to_numpy()
    return rows


def _find_annotation_rows(
    table: InputTable, subjects: Factor, is_summary: BoolArray, has_only_id: BoolArray
) -> BoolArray:
    """A mask of headings and trailing statistics: ids with no digit, if all others have one."""
    frame = table.frame
    codes, levels = subjects
    is_annotation = has_only_id.copy()
    tail = slice(-50, None)
    has_digit = match_cells(_CONTAINS_DIGIT, Factor(codes[tail], levels).to_array())
    is_after_subjects = np.cumsum(has_digit) == has_digit.sum()
    starts_footer = (is_summary | has_only_id)[tail] & is_after_subjects & ~has_digit
    is_annotation[tail] |= np.cumsum(starts_footer) > 0
    first_id = format_cell(levels[codes[0]]) if codes[0] >= 0 else ""
    is_annotation[0] |= is_time_name(first_id)
    is_annotation &= codes >= 0
    if not is_annotation.any():
        return is_annotation
    has_no_digit = (codes >= 0) & ~subjects.match_pattern(_CONTAINS_DIGIT)
    if not has_digit.any() or (has_no_digit & ~is_annotation & ~is_summary).any():
        return np.zeros_like(is_annotation)
    if is_time_name(first_id) and not has_only_id[0]:
        raise InputError(
            f"Row {frame.index[0]} ({first_id!r}) seems to hold times, not a subject. Put the "
            "times in the column names, or remove the row."
        )
    is_ambiguous = is_annotation & has_no_digit & ~has_only_id & ~is_summary
    is_ambiguous &= ~subjects.match_pattern(_STATISTIC_NAME)
    ambiguous_rows = frame[is_ambiguous].to_numpy(object)
    is_ambiguous[is_ambiguous] = [any(map(is_number, row)) for row in ambiguous_rows]
    _reject_ambiguous_rows(table, subjects, is_ambiguous)
    return is_annotation & has_no_digit


def is_statistic_name(name: str, strict: bool = False) -> bool:
    """Whether `name` is like "Mean" or, unless `strict`, like "SD" or "Max"."""
    is_summary = bool(_SUMMARY_NAME.fullmatch(name)) and not _PERSON_NAME.fullmatch(name)
    return is_summary or (not strict and bool(_STATISTIC_NAME.fullmatch(name)))


def find_footer_rows(table: InputTable, column: int) -> BoolArray:
    """A mask of the last rows of a table without ids that `column` labels "Mean", "SD", etc."""
    cells = table.factorize(column)
    is_summary = cells.match_pattern(_SUMMARY_NAME)
    if not is_summary.any():
        return is_summary
    is_statistic_row = is_summary | cells.match_pattern(_STATISTIC_NAME)
    if not (is_statistic_row | (cells.codes < 0))[is_summary.argmax() :].all():
        _reject_ambiguous_rows(table, cells, is_summary, "give the table a column of ids")
    return is_statistic_row & (is_summary.cumsum() > 0)


def _find_summary_rows(table: InputTable, subjects: Factor) -> BoolArray:
    """A mask of the rows such as "Total" and "Mean", and of the statistics adjacent to them."""
    is_summary = np.zeros(len(subjects.codes), dtype=bool)
    rows_without_id = np.flatnonzero(subjects.codes < 0)[-100:]
    for row in rows_without_id:
        is_summary[row] = match_cells(_SUMMARY_NAME, table.frame.iloc[row]).any()
    is_text = pd.api.types.infer_dtype(subjects.levels) == "string"
    joined_ids = " ".join(subjects.levels).lower() if is_text else ""  # for a fast search
    if any(has_substring(joined_ids, word) for word in _SUMMARY_WORDS.split("|")):
        is_summary |= subjects.match_pattern(_SUMMARY_NAME)
    if not is_summary.any():
        return is_summary
    is_candidate = is_summary | subjects.match_pattern(_STATISTIC_NAME)
    for row in rows_without_id:
        is_candidate[row] |= match_cells(_STATISTIC_NAME, table.frame.iloc[row]).any()
    run_ids = np.cumsum(~is_candidate)
    n_rows = len(is_summary)
    indices = np.arange(n_rows)
    first_by_run = np.full(run_ids[-1] + 1, n_rows)
    np.minimum.at(first_by_run, run_ids[is_summary], indices[is_summary])
    first_summary = first_by_run[run_ids]
    is_count = is_candidate & subjects.match_pattern(_COUNT_NAME)
    is_leading_count = is_count & (indices < first_summary) & (first_summary < n_rows)
    is_summary = is_leading_count | (is_candidate & (indices >= first_summary))
    if is_text:
        is_ambiguous = _find_ambiguous_summaries(table, subjects, is_summary, is_leading_count)
        _reject_ambiguous_rows(table, subjects, is_ambiguous)
    return is_summary


def _find_ambiguous_summaries(
    table: InputTable, subjects: Factor, is_summary: BoolArray, is_count: BoolArray
) -> BoolArray:
    """A mask of the summary rows whose id could also be a subject's name."""
    is_subject = (subjects.codes >= 0) & ~is_summary
    is_ambiguous = subjects.match_pattern(_PERSON_NAME)
    if (has_no_digit := is_subject & ~subjects.match_pattern(_CONTAINS_DIGIT)).any():
        is_surname = subjects.match_pattern(_SURNAME)
        is_interior = is_subject.cumsum() < is_subject.sum()
        is_ambiguous |= is_interior & (is_surname | subjects.match_pattern(_STATISTIC_NAME))
        is_ambiguous |= is_count & any(len(name) == 1 for name in subjects.to_array()[has_no_digit])
        is_trailing = is_summary & ~is_interior
        if len(set(subjects.codes[is_trailing])) == 1:
            is_aggregate = _matches_aggregates(table.frame[is_subject], table.frame[is_trailing])
            is_ambiguous |= is_surname & (not is_aggregate)
    return is_summary & is_ambiguous


def _matches_aggregates(rows: pd.DataFrame, summaries: pd.DataFrame) -> bool:
    """Whether `summaries` equal the sums, means or medians of `rows`, up to rounding."""
    reported = summaries.select_dtypes("number").mean().dropna()
    if reported.empty:
        return False
    computed = rows[reported.index].agg(["sum", "mean", "median"])
    rounded_matches = [computed.round(decimals) == reported for decimals in (0, 1, 2)]
    is_close = np.isclose(computed, reported, rtol=0.001)
    return bool(np.any([is_close, *rounded_matches], axis=(0, 1)).all())


def _reject_ambiguous_rows(
    table: InputTable, cells: Factor, rows: BoolArray, remedy: str = "end its id with a number"
) -> None:
    """Raise for the first row in the mask `rows`, if there is one."""
    if rows.any():
        row = rows.argmax()
        raise InputError(
            f"Row {table.frame.index[row]} ({cells.levels[cells.codes[row]]!r}) could be a subject "
            f"or a statistic. If it is a subject, {remedy}; if not, remove the row."
        )
