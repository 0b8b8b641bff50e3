"""Identification and parsing of subject ids."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from longclust.errors import InputError
from longclust.messages import format_option
from longclust.tabular import cells
from longclust.tabular.cells import MISSING_TOKENS, Factor, format_cell, normalize_name
from longclust.tabular.non_data_rows import SUBJECT_WORDS, drop_non_data_rows, find_footer_rows
from longclust.tabular.options import as_list
from longclust.tabular.table import InputTable, format_header
from longclust.tabular.visit_names import is_time_name

_ID_NAME = re.compile(
    rf"(?:u?(?:{SUBJECT_WORDS}|study|pat|pt|p|s))?id|(?:{SUBJECT_WORDS})(?:no|nr|number|code)?"
)
_DECIMAL_NUMBER = r"-?\d*[.,]\d*[1-9]\d*"


def is_id_name(name: str) -> bool:
    """Whether `name` is a conventional name for a column of subject ids."""
    return bool(_ID_NAME.fullmatch(normalize_name(name)))


def infer_id_column(table: InputTable, value_columns: Collection[int]) -> int:
    """The index of a wide table's id column. If there is none, a column of row numbers is added."""
    frame, names = table.frame, table.names
    candidates = [c for c in range(len(names)) if c not in value_columns and frame[c].notna().any()]
    id_named = [c for c in candidates if is_id_name(names[c])]
    id_suffixed = [c for c in candidates if re.search(r"(\b|_)id$", names[c], re.IGNORECASE)]
    text_columns = [c for c in candidates if frame[c].dtype.kind == "O" and not table.is_numeric(c)]
    leading_columns = [
        c for c in candidates[:1] if c < min(value_columns) and (table.is_from_file or not names[c])
    ]
    is_measured = frame[list(value_columns)].notna().any(axis=1).to_numpy()
    for column in id_named + id_suffixed + text_columns + leading_columns:
        codes, levels = table.factorize(column, missing_tokens=[""])
        is_unique = len(levels) == np.count_nonzero(codes >= 0)
        # The last rows may be totals with no id.
        has_id = np.trim_zeros(codes[is_measured] >= 0, "b")
        if is_unique and has_id.all() and len(has_id) > is_measured.sum() / 2:
            is_decimal = (re.fullmatch(_DECIMAL_NUMBER, format_cell(level)) for level in levels)
            if column in id_named + id_suffixed or not any(is_decimal):
                return column
    if id_named:
        return id_named[0]
    for time_column in (column for column in candidates if is_time_name(names[column])):
        for column in {*id_suffixed, *text_columns, *leading_columns} - {time_column}:
            has_repeats = 1.5 * frame[[column, time_column]].nunique().max() <= is_measured.sum()
            if has_repeats and not frame.duplicated([column, time_column]).any():
                raise InputError(
                    "The table seems to have a row for each visit. Name its columns, as in "
                    f"{format_option('subject', names[column])} and "
                    f"{format_option('time', names[time_column])}."
                )
    ids = frame.index.to_series()
    if table.is_from_file:
        table.notes.append("No column of ids was found, so subjects are numbered by row.")
        ids = frame.notna().any(axis=1).cumsum().where(frame.notna().any(axis=1))
    for column in candidates:
        if (is_summary := find_footer_rows(table, column)).any():
            ids = ids.where(~is_summary)
    return table.add_column("", ids.to_numpy())


def resolve_id_column(table: InputTable, subject: Any) -> int:
    """The index of the column that `subject` names. Several columns are joined into a new one."""
    names = as_list(subject)
    if isinstance(subject, tuple) and table.has_column(subject):
        names = [subject]  # a MultiIndex label
    if len(names) > 1 and table.has_column(joined_name := ",".join(map(format_cell, names))):
        names = [joined_name]  # a comma in one name, split by the command line
    columns = [table.get_column_index(name) for name in names]
    if not columns:
        option = format_option("subject")
        raise InputError(f"Name the column of ids with {option}. {table.describe_columns()}")
    if len(columns) == 1:
        return columns[0]
    for column in columns:
        drop_non_data_rows(table, column, _factorize_ids(table, column))
    factors = [
        table.factorize_labels(c) if table.get_value_labels(c) else _factorize_ids(table, c)
        for c in columns
    ]
    codes = np.zeros(len(table.frame), dtype=np.int64)
    for factor in factors:
        codes = pd.factorize(codes * (len(factor.levels) + 1) + factor.codes + 1)[0]
    first_rows = np.unique(codes, return_index=True)[1]
    id_columns = [Factor(factor.codes[first_rows], factor.levels).to_array() for factor in factors]
    id_parts = ([format_cell(part) for part in row] for row in zip(*id_columns, strict=True))
    ids = cells.to_object_array("_".join(parts) if all(parts) else None for parts in id_parts)
    index = pd.Index(ids).dropna()
    if index.has_duplicates:
        raise InputError(
            "Joined by an underscore, two different subjects are both "
            f"{index[index.duplicated()][0]!r}. Name the columns in {format_option('subject')} in "
            "another order."
        )
    table.id_column_names = [table.names[column] for column in columns]
    return table.add_column("_".join(table.id_column_names), ids[codes])


def get_subject_name(table: InputTable, subject: Any, column: int) -> str:
    """The name of the ids: `subject` if it is a string, and otherwise the column's name."""
    name = format_header(subject) if isinstance(subject, str) else table.names[column]
    return name or "subject"


def read_subjects(table: InputTable, column: int) -> Factor:
    """Factorize the ids with sorted levels, after removing the non-data rows from `table`."""
    subjects = _factorize_ids(table, column)
    if drop_non_data_rows(table, column, subjects):
        subjects = _factorize_ids(table, column)
    ids = subjects.levels
    joined = "|" + "|".join(ids) if ids.dtype == object and table.is_untyped else ""
    may_collide = joined != joined.upper() or "|0" in joined
    if may_collide and (count := len(ids) - len({name.lower().lstrip("0") for name in ids})):
        table.notes.append(f"{count:,} id(s) differ from another only in case or leading zeros.")
    return subjects.relabel(cells.downcast_values(ids), sort=True)


def _factorize_ids(table: InputTable, column: int) -> Factor:
    subjects = table.factorize(column, missing_tokens=MISSING_TOKENS - {"na", "nan", "null"})
    if subjects.levels.dtype != object:
        return subjects
    # NA is a valid id (Namibia) among alphabetic ids, and a missing id among numeric ones.
    is_na_word = pd.Index(subjects.levels, dtype=object).isin(["NA", "NaN", "nan", "NULL"])
    if is_na_word.any() and not any(format_cell(x).isalpha() for x in subjects.levels[~is_na_word]):
        subjects = subjects.mask_levels(is_na_word)
    return infer_id_type(subjects) if table.is_untyped else subjects


def infer_id_type(subjects: Factor) -> Factor:
    """Convert ids to integers if that preserves every spelling, and otherwise to strings."""
    if pd.api.types.infer_dtype(subjects.levels) != "string":
        subjects = subjects.map_levels(format_cell)
    numbers = cells.parse_integer_lines("\n".join(subjects.levels))
    return subjects if numbers is None else Factor(subjects.codes, numbers)
