"""Reading of tables with one column per subject and one row per time."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.assemble import assemble_array
from longclust.tabular.cells import Factor, format_cell, is_number, to_object_array
from longclust.tabular.covariates import read_covariate
from longclust.tabular.non_data_rows import is_statistic_name
from longclust.tabular.options import as_list, check_array_size
from longclust.tabular.outcomes import read_outcome
from longclust.tabular.records import TableRecords
from longclust.tabular.subjects import infer_id_type
from longclust.tabular.table import InputTable, format_header
from longclust.tabular.times import ParsedTimes, read_times
from longclust.tabular.visit_names import is_time_name
from longclust.tabular.wide import read_wide

_INSTRUMENT_COLUMN = re.compile(
    r"(?:temp(?:erature)?|t°|cycle(?: n[ro])?)\W*(?:[(\[].*|\d+)?", re.IGNORECASE
)


def read_transposed(table: InputTable, subject: Any, time: Any, variables: Any) -> xr.DataArray:
    """Read trajectories from a table whose header holds the subject ids."""
    nonempty_columns = [column for column in table.frame if table.frame[column].notna().any()]
    if len(nonempty_columns) < 2:
        option = format_option("transpose")
        raise InputError(f"{option} needs a column of times, and a column for each subject.")
    time_column = nonempty_columns[0] if time is None else table.get_column_index(time)
    labels = table.factorize(time_column).levels
    if time is None and len(as_list(variables)) <= 1:
        are_times = all(not isinstance(x, str) or x[0].isdigit() or is_number(x) for x in labels)
    else:
        are_times = time is not None
    if not are_times:  # the rows may be named like a wide table's columns: arm, pain_0, pain_6
        wide_table = _transpose_table(table, time_column, format_header(subject))
        return read_wide(wide_table, subject or "subject", variables)
    if len(as_list(variables)) > 1 or isinstance(variables, dict):
        raise InputError("A table with a row for each time holds one variable. Give it one name.")
    covariate_columns = table.select_columns(as_list(table.options.covariates))
    columns = _find_subject_columns(table, [time_column, *covariate_columns.values()])
    ids = infer_id_type(Factor.from_values(to_object_array(table.names[c] for c in columns)))
    name = format_header(next(iter(as_list(variables)), "value"))
    times, visit_names = read_times(table, time_column)
    n_subjects = len(columns)
    covariates = {
        label: read_covariate(table, column).repeat_rows(n_subjects)
        for label, column in covariate_columns.items()
    }
    ids = ids.relabel(ids.levels, sort=True)
    records = TableRecords(
        Factor(np.tile(ids.codes, len(times.codes)), ids.levels),
        ParsedTimes(times.repeat_rows(n_subjects), visit_names),
        {name: read_outcome(table, name, columns)._replace(column_names=[])},  # they are ids
        subject_name=format_header(subject) or "subject",
        time_name=table.names[time_column] or "time",
        subject_coords={},
        covariates=covariates,
        n_per_row=n_subjects,
        time_columns=[time_column],
    )
    return assemble_array(table, records)


def _find_subject_columns(table: InputTable, used_columns: list[int]) -> list[int]:
    """The subjects' column indices. Statistics are dropped, and instrument columns raise."""
    unused = [column for column in table.frame if column not in used_columns]
    for column in unused:
        if not table.names[column] and table.frame[column].notna().any():
            raise InputError(f"Column {column + 1} has values, but no subject's id above them.")
    names = {column: table.names[column] for column in unused if table.names[column]}
    non_subjects = [x for x in names.values() if is_time_name(x) or _INSTRUMENT_COLUMN.fullmatch(x)]
    if non_subjects:
        raise InputError(
            f"These columns do not seem to be subjects: {format_list(non_subjects)}. Name the "
            f"times with {format_option('time')}, and the other columns as in "
            f"{format_option('covariates', non_subjects)}."
        )
    if any(is_statistic_name(name, strict=True) for name in names.values()):
        statistics = [name for name in names.values() if is_statistic_name(name)]
        table.notes.append(f"Columns of statistics were left out: {format_list(statistics)}.")
        names = {column: name for column, name in names.items() if name not in statistics}
    if not names:
        raise InputError(f"{format_option('transpose')} needs a column for each subject.")
    return list(names)


def _transpose_table(table: InputTable, label_column: int, subject: str) -> InputTable:
    """Transpose `table`, taking the new column names from `label_column`."""
    check_array_size("The table", *table.frame.shape)
    columns = _find_subject_columns(table, [label_column])
    frame = pd.DataFrame(table.frame[columns].to_numpy(object).T, index=np.add(columns, 1))
    frame.columns = pd.Index(map(format_cell, table.frame[label_column]))
    frame.insert(0, subject or "subject", [table.names[c] for c in columns], allow_duplicates=True)
    return InputTable(
        frame.infer_objects(),
        table.options,
        is_from_file=table.is_from_file,
        is_untyped=True,
        decimal_marks=table.decimal_marks,
        notes=table.notes,
    )
