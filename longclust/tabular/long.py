"""Reading of long tables, which have one row per visit or per measurement."""

from typing import Any

import numpy as np
import xarray as xr

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.assemble import assemble_array
from longclust.tabular.cells import BoolArray, Factor, format_cell
from longclust.tabular.covariates import is_time_varying, read_covariate, read_subject_covariates
from longclust.tabular.derived_rows import check_derived_rows
from longclust.tabular.options import as_list, check_array_size
from longclust.tabular.outcomes import may_be_outcome, read_outcome
from longclust.tabular.records import TableRecords, find_measured_records
from longclust.tabular.subjects import get_subject_name, read_subjects, resolve_id_column
from longclust.tabular.table import InputTable, find_name_indices, format_header
from longclust.tabular.times import read_times


def read_long(
    table: InputTable,
    subject: Any,
    time: Any,
    variables: Any,
    names_from: Any = None,
    values_from: Any = None,
) -> xr.DataArray:
    """Read trajectories from a long table."""
    id_column = resolve_id_column(table, subject)
    time_column = table.get_column_index(time)
    if id_column == time_column:
        options = f"{format_option('subject')} and {format_option('time')}"
        raise InputError(f"{options} both name {table.names[id_column]!r}.")
    used_columns = [id_column, time_column]
    subjects = read_subjects(table, id_column)
    requested = as_list(variables)
    if names_from is None:
        name_column = _find_name_column(table, requested, used_columns)
    else:
        name_column = table.get_column_index(names_from)
    if name_column is None and values_from is not None:
        raise InputError(
            f"{format_option('values_from')} needs {format_option('names_from')}, the column that "
            "names each variable."
        )
    # With one row per measurement, a covariate can be a value of the name column.
    covariate_names = as_list(table.options.covariates)
    row_covariates = []
    if name_column is not None:
        used_columns.append(name_column)
        row_covariates = [name for name in covariate_names if not table.has_column(name)]
    covariate_columns = table.select_columns(x for x in covariate_names if x not in row_covariates)
    covariates = {name: read_covariate(table, column) for name, column in covariate_columns.items()}
    excluded = [*used_columns, *covariate_columns.values()]
    if name_column is None:
        columns = _select_value_columns(table, subjects, requested, excluded, "variables")
        outcomes = {name: read_outcome(table, name, [column]) for name, column in columns.items()}
    else:
        requested_values = as_list(values_from)
        columns = _select_value_columns(table, subjects, requested_values, excluded, "values_from")
        if len(columns) > 1:
            raise InputError(
                f"{format_option('values_from')} takes one column; got {format_list(columns)}. "
                "Read each one separately."
            )
        (column,) = columns.values()
        row_masks = _find_rows_by_name(table, name_column, requested)
        outcomes = {
            name: read_outcome(table.mask_column(column, mask), name, [column])
            for name, mask in row_masks.items()
        }
        if row_covariates:
            for name, mask in _find_rows_by_name(table, name_column, row_covariates).items():
                masked = table.mask_column(column, mask, is_untyped=True)
                covariates[name] = read_covariate(masked, column)
                row_masks[name] = mask
        is_requested = np.logical_or.reduce([*row_masks.values()])
        table.frame[time_column] = table.frame[time_column].where(is_requested)
    used_columns += columns.values()
    check_derived_rows(table, subjects, outcomes, used_columns)
    records = TableRecords(
        subjects,
        read_times(table, time_column, find_measured_records(outcomes), subjects),
        outcomes,
        subject_name=get_subject_name(table, subject, id_column),
        time_name=format_header(time),
        subject_coords=read_subject_covariates(table, subjects, [*excluded, *used_columns]),
        covariates=covariates,
        used_columns=used_columns,
        time_columns=[time_column],
    )
    return assemble_array(table, records)


def _select_value_columns(
    table: InputTable, subjects: Factor, requested: list[Any], excluded: list[int], option: str
) -> dict[str, int]:
    """The index of each column to read, by variable name."""
    if requested:
        columns = table.select_columns(requested)
        if len({*columns.values(), *excluded}) < len(requested) + len(set(excluded)):
            raise InputError(
                f"{format_option(option)} names a column twice, a covariate, or the subject or "
                "time column."
            )
        return columns
    ignored = {"", *table.id_column_names}
    unused = [c for c, name in enumerate(table.names) if name not in ignored and c not in excluded]
    candidates = [column for column in unused if may_be_outcome(table, column)]
    if len(unused) > 1 and np.count_nonzero(subjects.codes >= 0) > len(subjects.levels):
        candidates = [column for column in candidates if is_time_varying(table, column, subjects)]
    candidates = unused if len(unused) == 1 else candidates
    if not candidates:
        raise InputError(
            "No numeric column varies within subjects. Name the measurement with "
            f"{format_option(option)}. {table.describe_columns()}"
        )
    if len(candidates) > 1:
        names = format_list((table.names[column] for column in candidates), 20)
        advice = f"Choose with {format_option(option)}."
        raise InputError(f"Several columns could be the measurement: {names}. {advice}")
    return {table.names[candidates[0]]: candidates[0]}


def _find_name_column(table: InputTable, requested: list[Any], excluded: list[int]) -> int | None:
    """The first column that holds the `requested` names as values, if none is a column name."""
    if not requested or any(map(table.has_column, requested)):
        return None
    for column, name in enumerate(table.names):
        may_hold_names = name in table.value_labels or not table.is_numeric(column)
        if column not in excluded and may_hold_names:
            levels = list(table.factorize_labels(column).levels)
            if len(levels) < 1000 and all(find_name_indices(x, levels) for x in requested):
                return column
    return None


def _find_rows_by_name(
    table: InputTable, name_column: int, requested: list[Any]
) -> dict[str, BoolArray]:
    """A row mask for each of the `requested` values of `name_column`."""
    names = table.factorize_labels(name_column)
    levels = list(names.levels)
    if not requested and len(levels) == 1:
        requested = levels
    absent = [format_cell(name) for name in requested if not find_name_indices(name, levels)]
    if absent or not requested:
        detail = f", but not {format_list(absent)}" if absent else ""
        raise InputError(
            f"Column {table.names[name_column]!r} holds {format_list(levels, 20)}{detail}. Choose "
            f"among these with {format_option('variables')}."
        )
    check_array_size("The table", len(names.codes), len(requested))
    return {format_cell(x): np.isin(names.codes, find_name_indices(x, levels)) for x in requested}
