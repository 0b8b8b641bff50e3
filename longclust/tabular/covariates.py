"""Covariate columns, stored as coordinates on `subject` or on (subject, time)."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longclust.errors import format_list
from longclust.tabular.cells import Factor, downcast_values, format_cell, is_number, to_object_array
from longclust.tabular.coordinates import DIMS
from longclust.tabular.dates import to_local_times
from longclust.tabular.missing_codes import find_labelled_codes
from longclust.tabular.table import InputTable

_RESERVED_NAMES = (*DIMS, "visit", "observed_at", "first_visit_at")


class ParsedCovariate(NamedTuple):
    """A column's values, and the order of its categories if the source states one."""

    factor: Factor
    order: Sequence[str] = ()

    @property
    def attrs(self) -> dict[str, str]:
        present = set(self.factor.levels) if self.order else ()
        order = [level for level in self.order if level in present]
        return {"categories": json.dumps(order)} if order else {}

    def repeat_rows(self, count: int) -> ParsedCovariate:
        return self._replace(factor=self.factor.repeat_rows(count))


def read_covariate(table: InputTable, column: int) -> ParsedCovariate:
    """A column as numbers, dates or text. Codes that all have labels become those labels."""
    factor = table.factorize(column)
    levels = factor.levels
    if table.is_untyped and levels.dtype == object:
        levels = _infer_level_type(table, column, factor)
    if getattr(next(iter(levels), None), "tzinfo", None):
        levels = to_local_times(pd.Index(levels))
    factor = factor.relabel(downcast_values(levels))
    if factor.levels.dtype.kind in "iuf" and np.isin(factor.levels, table.missing_codes).any():
        factor = factor.mask_levels(np.isin(factor.levels, table.missing_codes))
    labels = table.get_value_labels(column)
    if labels and all(level in labels for level in factor.levels):
        order = [format_cell(labels[level]) for level in sorted(factor.levels)]
        labelled = factor.map_levels(lambda level: format_cell(labels[level]))
        return ParsedCovariate(labelled, list(dict.fromkeys(order)))
    may_have_codes = labels and factor.levels.dtype.kind in "iuf" and not table.options.keep_codes
    if may_have_codes and (codes := find_labelled_codes(labels, factor.levels)):
        code_list = format_list(f"{format_cell(code)} = {labels[code]}" for code in codes)
        table.notes.append(f"{table.names[column]}: these were taken as missing: {code_list}.")
        factor = factor.mask_levels(np.isin(factor.levels, codes))
    dtype = table.frame[column].dtype
    if isinstance(dtype, pd.CategoricalDtype) and not table.is_untyped:
        return ParsedCovariate(factor, [format_cell(level) for level in dtype.categories])
    return ParsedCovariate(factor)


def read_wide_covariate(table: InputTable, columns: Sequence[int | None]) -> ParsedCovariate:
    """Read a covariate that has one column per visit, flattened in row-major order."""
    codes = np.full((len(table.frame), len(columns)), -1)
    levels: list[Any] = []
    order: dict[str, None] = {}
    for visit, column in enumerate(columns):
        if column is not None:
            (column_codes, column_levels), column_order = read_covariate(table, column)
            codes[:, visit] = np.where(column_codes < 0, -1, column_codes + len(levels))
            levels += pd.Index(column_levels).tolist()
            order |= dict.fromkeys(column_order)
    if any(isinstance(level, str) for level in levels):
        levels = [format_cell(level) for level in levels]
    factor = Factor(codes.ravel(), to_object_array(levels))
    return ParsedCovariate(factor.relabel(downcast_values(factor.levels)), list(order))


def read_subject_covariates(
    table: InputTable, subjects: Factor, used_columns: Collection[int]
) -> dict[str, Any]:
    """Coordinates from the other columns that are constant within each subject."""
    coords: dict[str, Any] = {}
    # A column that changes in so few subjects probably has a typing error, and gets a note.
    tolerance = max(len(subjects.levels) // 20, int(len(subjects.levels) >= 5))
    for column, name in enumerate(table.names):
        if column in used_columns or not name:
            continue
        is_numeric = table.frame[column].dtype.kind in "iuf"
        if is_numeric and _varies_within_subjects(table.read_numbers(column), subjects, tolerance):
            table.varying_column_names.append(name)
            continue
        covariate = read_covariate(table, column)
        per_subject, varying_subjects = collapse_by_subject(covariate.factor, subjects)
        if len(varying_subjects):
            table.varying_column_names.append(name)
        elif (per_subject.codes >= 0).any():
            coordinate = "subject", per_subject.to_array(), covariate.attrs
            coords[make_unique_name(name, coords)] = coordinate
        if 0 < len(varying_subjects) <= tolerance:
            ids = format_list(subjects.levels[varying_subjects], 3)
            table.notes.append(f"{name!r} is not a covariate, as it changes within subject {ids}.")
    return coords


def collapse_by_subject(factor: Factor, subjects: Factor) -> tuple[Factor, NDArray[np.intp]]:
    """One value of `factor` per subject, and the indices of the subjects that have several."""
    subject_codes, codes = subjects.codes, factor.codes
    if not (is_observed := (codes >= 0) & (subject_codes >= 0)).all():
        subject_codes, codes = subject_codes[is_observed], codes[is_observed]
    collapsed = np.full(len(subjects.levels), -1, np.min_scalar_type(-len(factor.levels) - 1))
    collapsed[subject_codes] = codes
    mismatch_counts = np.bincount(subject_codes[collapsed[subject_codes] != codes])
    return Factor(collapsed, factor.levels), np.flatnonzero(mismatch_counts)


def make_unique_name(name: str, coords: Mapping[str, Any]) -> str:
    """Append underscores to `name` until it is neither reserved nor in `coords`."""
    while name in _RESERVED_NAMES or name in coords:
        name += "_"
    return name


def is_time_varying(table: InputTable, column: int, subjects: Factor) -> bool:
    if table.frame[column].dtype.kind in "iuf":
        return _varies_within_subjects(table.read_numbers(column), subjects)
    return len(collapse_by_subject(read_covariate(table, column).factor, subjects)[1]) > 0


def _varies_within_subjects(values: NDArray[Any], subjects: Factor, tolerance: int = 0) -> bool:
    """Whether more than `tolerance` subjects have two different numbers in a column."""
    last_values = np.full(len(subjects.levels), np.nan)
    n_first_rows = 1000 + len(values) // 8 if tolerance else 1000
    for rows in (slice(n_first_rows), slice(None)):  # the first rows allow an early exit
        codes, row_values = subjects.codes[rows], values[rows]
        is_observed = ~np.isnan(row_values) & (codes >= 0)
        if not is_observed.all():
            codes, row_values = codes[is_observed], row_values[is_observed]
        last_values[codes] = row_values
        if np.count_nonzero(np.bincount(codes[last_values[codes] != row_values])) > tolerance:
            return True
    return False


def _infer_level_type(table: InputTable, column: int, factor: Factor) -> NDArray[Any]:
    """The levels as numbers or dates if all of them are, and otherwise as text."""
    if all(map(is_number, factor.levels)):
        with suppress(ValueError):
            return table.parse_numeric_levels(column, factor)
    if pd.api.types.infer_dtype(factor.levels) in ("datetime", "boolean"):
        return factor.levels
    return to_object_array(map(format_cell, factor.levels))
