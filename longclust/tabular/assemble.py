"""Assembly of (subject, time, values) records into a labelled array."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.cells import BoolArray, Factor, to_object_array
from longclust.tabular.coordinates import DIMS, append_notes, format_time
from longclust.tabular.covariates import collapse_by_subject, make_unique_name
from longclust.tabular.dates import infer_unix_unit
from longclust.tabular.missing_codes import detect_missing_codes, reject_missing_codes
from longclust.tabular.options import check_array_size
from longclust.tabular.preparation_steps import record_step
from longclust.tabular.records import TableRecords, count_values, find_measured_records
from longclust.tabular.repeats import aggregate_repeats, create_repeats_error, offset_repeated_times
from longclust.tabular.schedule import compute_visit_keys, has_common_schedule, normalize_times
from longclust.tabular.table import InputTable
from longclust.tabular.times import ParsedTimes, add_listed_visits


def assemble_array(table: InputTable, records: TableRecords) -> xr.DataArray:
    """Build the subject x time x variable array, with its coordinates and attributes."""
    if table.options.repeats == "keep":
        records = offset_repeated_times(table, records)
    options = table.options
    times, visit_names = records.times
    is_measured = find_measured_records(records.outcomes)
    if not is_measured.any():
        raise InputError(f"There are no values of {format_list(records.outcomes)}.")
    rows = _select_usable_records(table, records, is_measured)
    subjects = Factor(records.subjects.codes[rows], records.subjects.levels)
    times = Factor(times.codes[rows], times.levels)
    if (is_unused := np.bincount(times.codes, minlength=len(times.levels)) == 0).any():
        times = Factor((np.cumsum(~is_unused) - 1)[times.codes], times.levels[~is_unused])
        visit_names = None if visit_names is None else visit_names[~is_unused]
    if visit_names is not None:
        times, visit_names = add_listed_visits(table, ParsedTimes(times, visit_names))
    origins = None
    if visit_names is None or options.since_first:
        times, origins, notes = normalize_times(subjects, times, options)
        visit_names = None
        table.notes += notes
    has_irregular_times = options.schedule == "own"
    if options.schedule is None and visit_names is None:
        has_irregular_times = not has_common_schedule(subjects, times)
    n_subjects, n_variables = len(subjects.levels), len(records.outcomes)
    if has_irregular_times:
        cell_indices, coords = _build_irregular_grid(subjects, times, n_variables)
        table.notes.append(_describe_irregular_times(times))
    else:
        advice = f"If subjects have their own visit times, use {format_option('schedule', 'own')}."
        check_array_size("The array", n_subjects, len(times.levels), n_variables, advice=advice)
        cell_indices, coords = compute_visit_keys(subjects, times), {"time": times.levels}
        if visit_names is not None:
            coords["visit"] = ("time", visit_names)
    array = np.full((n_subjects, len(coords["time"]), n_variables), np.nan)
    is_filled = np.zeros(array[..., 0].size, dtype=bool)
    for index, (name, outcome) in enumerate(records.outcomes.items()):
        values = outcome.values[rows]
        cells = array.reshape(-1, n_variables)[:, index]
        if not options.keep_codes:  # before any averaging can hide a code
            reject_missing_codes(name, values, detect_missing_codes(values))
        is_observed = ~np.isnan(values)
        if not is_observed.any():
            raise _create_no_values_error(name, "variables")
        value_cells = cell_indices
        if not is_observed.all():
            value_cells, values = cell_indices[is_observed], values[is_observed]
        cells[value_cells] = values
        has_value = ~np.isnan(cells)
        is_filled |= has_value
        if np.count_nonzero(has_value) < len(values):
            if not options.can_aggregate_repeats(is_numeric=not outcome.categories):
                record_indices = np.arange(len(is_measured))[rows][is_observed]
                raise create_repeats_error(table, records, name, record_indices, value_cells)
            aggregate_repeats(table, name, cells, value_cells, values)
    is_empty_time = ~is_filled.reshape(array.shape[:2]).any(axis=0)
    if not has_irregular_times and is_empty_time.any():
        labels = (times.levels if visit_names is None else visit_names)[is_empty_time]
        time_list = format_list(map(format_time, labels))
        table.notes.append(f"No subject has a value at {records.time_name} {time_list}.")
    ids = pd.Index(subjects.levels, dtype=subjects.levels.dtype)
    coords |= {"subject": ids, "variable": to_object_array(records.outcomes)}
    coords |= records.subject_coords
    if origins is not None:
        coords["first_visit_at"] = ("subject", origins)
    for name in records.covariates:
        record_cells = np.full(len(is_measured), -1)  # -1 for a record with no subject or time
        record_cells[rows] = cell_indices
        coordinate = _build_covariate(table, records, name, record_cells, array.shape[1])
        coords[make_unique_name(name, coords)] = coordinate
    data = xr.DataArray(array, dims=DIMS, attrs=_build_attrs(table, records)).assign_coords(coords)
    for kind, (counts, parameters) in table.steps.items():
        variable_counts = [counts.get(name, 0) for name in records.outcomes]
        data = record_step(data, kind, variable_counts, **parameters)
    data = append_notes(data, *dict.fromkeys(table.notes))
    return data.assign_attrs(keep_codes=1) if options.keep_codes else data


def _create_no_values_error(name: str, option: str) -> InputError:
    return InputError(f"There are no values of {name}. Leave it out of {format_option(option)}.")


def _build_attrs(table: InputTable, records: TableRecords) -> dict[str, Any]:
    table.options.check_variables(records.outcomes)
    by_variable: dict[str, dict[str, Any]] = {
        "categories": {name: outcome.categories for name, outcome in records.outcomes.items()},
        "columns": {name: outcome.column_names for name, outcome in records.outcomes.items()},
        "bounds": {name: table.options.get_bounds(name) for name in records.outcomes},
    }
    attrs: dict[str, Any] = {"subject_name": records.subject_name, "time_name": records.time_name}
    if table.varying_column_names:
        attrs["varying_columns"] = json.dumps(table.varying_column_names)
    if table.options.dayfirst is not None:  # for the dates of events, which are parsed when used
        attrs["dayfirst"] = int(table.options.dayfirst)
    for attr, entries in by_variable.items():
        if nonempty := {name: entry for name, entry in entries.items() if entry}:
            attrs[attr] = json.dumps(nonempty)
    return attrs


def _build_covariate(
    table: InputTable, records: TableRecords, name: str, record_cells: NDArray[Any], n_times: int
) -> xr.Variable:
    """A requested covariate, on `subject` if it is constant and else on (subject, time)."""
    covariate = records.covariates[name]
    if not len(covariate.factor.levels):
        raise _create_no_values_error(name, "covariates")
    per_subject, varying_subjects = collapse_by_subject(covariate.factor, records.subjects)
    values = per_subject.to_array()
    if len(varying_subjects):
        values = _build_covariate_grid(table, records, name, record_cells, n_times)
    elif records.n_per_row == 1:
        is_blank = (covariate.factor.codes < 0) & find_measured_records(records.outcomes)
        if n_filled := np.count_nonzero(per_subject.codes[records.subjects.codes[is_blank]] >= 0):
            table.notes.append(
                f"{name} never changes within a subject, so it also holds at {n_filled:,} visit(s) "
                "where it is blank."
            )
    if values.dtype.kind in "iuf" and not table.options.keep_codes:
        numbers = values.astype(np.float64)
        reject_missing_codes(name, numbers, detect_missing_codes(numbers))
    return xr.Variable(DIMS[: values.ndim], values, covariate.attrs)


def _build_covariate_grid(
    table: InputTable, records: TableRecords, name: str, record_cells: NDArray[Any], n_times: int
) -> NDArray[Any]:
    """The value of a time-varying covariate in each cell of the subject x time grid."""
    codes, levels = records.covariates[name].factor
    levels = levels.astype(np.float64) if levels.dtype.kind == "b" else levels
    record_indices = np.flatnonzero((codes >= 0) & (record_cells >= 0))
    codes, value_cells = codes[record_indices], record_cells[record_indices]
    grid = np.full(len(records.subjects.levels) * n_times, -1)
    grid[value_cells] = codes
    cells = Factor(grid, levels).to_array()
    if (is_conflict := grid[value_cells] != codes).any():
        if not table.options.can_aggregate_repeats(is_numeric=levels.dtype.kind in "iuf"):
            conflicts = record_indices[np.isin(value_cells, value_cells[is_conflict])]
            raise create_repeats_error(table, records, name, conflicts, record_cells[conflicts])
        cells = cells.astype(np.float64) if table.options.repeats == "mean" else cells
        aggregate_repeats(table, name, cells, value_cells, levels[codes])
    return cells.reshape(-1, n_times)


def _select_usable_records(table: InputTable, records: TableRecords, is_measured: BoolArray) -> Any:
    """An indexer of the records that have both a subject and a time."""
    lacks_subject = records.subjects.codes < 0
    lacks_time = records.times.factor.codes < 0
    if not (lacks_subject.any() or lacks_time.any()):
        return slice(None)

    def describe_rows(mask: BoolArray) -> str:
        rows = table.frame.index[np.unique(np.flatnonzero(mask) // records.n_per_row)]
        return f"{len(rows):,} row(s): {format_list(rows)}"

    if (lacks_subject & is_measured).any():
        raise InputError(
            f"{records.subject_name!r} is blank beside a measurement in "
            f"{describe_rows(lacks_subject & is_measured)}. Give every row its subject (merged "
            "cells leave blanks), or remove those rows."
        )
    is_dropped = lacks_time & is_measured
    is_blank = is_dropped & _find_blank_times(table, records)
    if is_blank.sum() > 0.2 * is_measured.sum():
        option = format_option("where", f"{records.time_name}!=")
        advice = f" with {option}" if records.n_per_row == 1 else ""
        raise InputError(
            f"{records.time_name!r} is blank beside a measurement in {describe_rows(is_blank)}. "
            f"Give every row its time (merged cells leave blanks), or remove those rows{advice}."
        )
    if n_dropped := is_dropped.sum():
        table.steps["untimed"] = count_values(records.outcomes, is_dropped), {}
        table.notes.append(f"{n_dropped:,} measured visit(s) have no time, and were left out.")
    return ~(lacks_subject | lacks_time)


def _find_blank_times(table: InputTable, records: TableRecords) -> BoolArray:
    """The records whose time cell is blank, as opposed to declared in `missing`."""
    is_blank = np.zeros((len(table.frame), len(records.time_columns) or 1), dtype=bool)
    for index, column in enumerate(records.time_columns):
        is_blank[:, index] = column is None or table.find_blank_cells(column)
    return np.broadcast_to(is_blank, (len(is_blank), records.n_per_row)).ravel()


def _build_irregular_grid(
    subjects: Factor, times: Factor, n_variables: int
) -> tuple[NDArray[np.int64], dict[str, Any]]:
    """Each record's cell index, and the time coordinates, for ``schedule="own"``."""
    keys, visit_indices = np.unique(compute_visit_keys(subjects, times), return_inverse=True)
    subject_codes, time_codes = np.divmod(keys, len(times.levels))
    visit_counts = np.bincount(subject_codes, minlength=len(subjects.levels))
    max_visits = int(visit_counts.max())
    advice = f"Subject {subjects.levels[visit_counts.argmax()]} has the most visits."
    check_array_size("The array", len(visit_counts), max_visits, n_variables + 1, advice=advice)
    first_visits = np.cumsum(visit_counts) - visit_counts
    visit_cells = subject_codes * max_visits + np.arange(len(keys)) - first_visits[subject_codes]
    grid = np.full(len(visit_counts) * max_visits, -1)
    grid[visit_cells] = time_codes
    levels = times.levels if times.levels.dtype.kind in "mM" else times.levels.astype(np.float64)
    observed_at = Factor(grid, levels).to_array().reshape(-1, max_visits)
    coords = {"time": np.arange(max_visits), "observed_at": (DIMS[:2], observed_at)}
    return visit_cells[visit_indices], coords


def _describe_irregular_times(times: Factor) -> str:
    note = f"Subjects keep their own visit times ({len(times.levels):,} distinct)."
    advice = f"{format_option('since_first', True)} counts from each one's first visit."
    if times.levels.dtype.kind == "M":
        return f"{note} These are calendar dates; {advice}"
    if times.levels.dtype.kind in "iuf" and (unit := infer_unix_unit(times.levels)):
        return f"{note} These look like Unix times in {unit}, which are calendar dates; {advice}"
    return note
