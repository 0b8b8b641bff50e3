"""Handling of several values for one subject, time and variable: the `repeats` option."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.tabular.cells import Factor
from longclust.tabular.coordinates import format_time
from longclust.tabular.derived_rows import reject_repeated_imputations
from longclust.tabular.records import TableRecords
from longclust.tabular.schedule import compute_visit_keys
from longclust.tabular.table import InputTable
from longclust.tabular.times import ParsedTimes


def aggregate_repeats(
    table: InputTable, name: str, cells: NDArray, value_cells: NDArray, values: NDArray
) -> None:
    """Write to `cells` the mean, first or last of the `values` with equal `value_cells` index."""
    rule = table.options.repeats
    groups = pd.Series(values).groupby(value_cells, sort=False)
    aggregated = groups.agg(rule)
    cells[aggregated.index] = aggregated
    counts, _ = table.steps.setdefault("repeats", ({}, {"rule": rule}))
    counts[name] = int((groups.size() > 1).sum())
    table.notes.append(
        f"{name}: {counts[name]:,} visit(s) had more than one value, and the {rule} was taken."
    )


def create_repeats_error(
    table: InputTable,
    records: TableRecords,
    name: str,
    record_indices: NDArray[np.intp],
    value_cells: NDArray[np.int64],
) -> InputError:
    """The error for the records at `record_indices` that share an index in `value_cells`."""
    visit_subjects = records.subjects.codes[record_indices][~pd.Index(value_cells).duplicated()]
    is_repeated = pd.Index(value_cells).duplicated(keep=False)
    record_indices, value_cells = record_indices[is_repeated], value_cells[is_repeated]
    rows = record_indices // records.n_per_row
    reject_repeated_imputations(table, rows, value_cells)
    (codes, levels), visit_names = records.times
    repeated_cells = pd.unique(value_cells)

    def describe_visit(cell: int) -> str:
        record = record_indices[value_cells == cell][0]
        subject = records.subjects.levels[records.subjects.codes[record]]
        time = format_time((levels if visit_names is None else visit_names)[codes[record]])
        row_list = format_list(table.frame.index[rows[value_cells == cell]], 3)
        return f"subject {subject} at {records.time_name} {time} (rows {row_list})"

    cause = (
        f"{name} has more than one value at {len(repeated_cells):,} visit(s), such as "
        f"{'; '.join(map(describe_visit, repeated_cells[:3]))}."
    )
    n_visits = np.isin(visit_subjects, records.subjects.codes[record_indices]).sum()
    is_systematic = bool(len(repeated_cells) > n_visits / 2)
    column = _find_distinguishing_column(table, records, rows, value_cells)
    return InputError(" ".join([cause, *_suggest_remedies(table, records, column, is_systematic)]))


def _suggest_remedies(
    table: InputTable, records: TableRecords, column: int | None, is_systematic: bool
) -> Iterator[str]:
    """Yield advice. Averaging is not suggested if `column` explains systematic repeats."""
    is_wide = records.n_per_row > 1 and records.used_columns is not None
    if column is not None:
        name = table.names[column]
        codes, values = table.factorize_labels(column)
        yield f"They differ in {name!r} ({format_list(values)})."
        if is_systematic:
            ids = [name, *(table.id_column_names or [records.subject_name])]
            yield f"Use {format_option('subject', ids)} if they are different subjects."
        if is_systematic or not table.is_numeric(column) or table.get_value_labels(column):
            most_frequent = values[np.bincount(codes + 1)[1:].argmax()]
            yield f"Use {format_option('where', {name: most_frequent})} to keep only those rows."
        if is_systematic and not is_wide:
            yield f"Use {format_option('names_from', name)} if it names the variable."
    if is_wide:
        option = format_option("time")
        yield f"If the table has a row for each visit, name its time column with {option}."
    if column is None or not is_systematic:
        rules = ["first"] if table.options.repeats == "mean" else ["mean", "first"]
        choices = select_wording(
            python=f"repeats={', '.join(map(repr, rules))} or 'last'",
            command_line=f"--repeats {', '.join(rules)} or last",
        )
        yield f"If they are one subject's, use {choices} to combine them"
        if records.times.visit_names is None:
            yield f"or {format_option('repeats', 'keep')} to keep them all."
        else:
            yield "into one."


def _find_distinguishing_column(
    table: InputTable, records: TableRecords, rows: NDArray[np.intp], value_cells: NDArray[np.int64]
) -> int | None:
    """The unused column that best distinguishes repeats, preferring text and few levels."""
    in_sample = np.isin(value_cells, pd.unique(value_cells)[:200])
    rows, value_cells = rows[in_sample], value_cells[in_sample]
    candidates = []
    for column, name in enumerate(table.names):
        if name and records.used_columns is not None and column not in records.used_columns:
            codes, levels = table.factorize(column)
            is_continuous = levels.dtype.kind == "f" and (levels % 1).any()
            n_pairs = pd.MultiIndex.from_arrays([value_cells, codes[rows]]).nunique()
            if n_pairs > len(set(value_cells)) and not is_continuous:
                candidates.append((-n_pairs, table.is_numeric(column), len(levels), column))
    return min(candidates)[-1] if candidates else None


def offset_repeated_times(table: InputTable, records: TableRecords) -> TableRecords:
    """Offset repeated records by less than the time resolution, so that each has its own time."""
    (codes, levels), visit_names = records.times
    repeat_index = np.zeros(len(codes))
    repeat_count = np.ones(len(codes))
    keys = pd.Series(compute_visit_keys(records.subjects, records.times.factor))
    counts = {}
    for name, outcome in records.outcomes.items():
        is_observed = ~np.isnan(outcome.values) & (codes >= 0) & (records.subjects.codes >= 0)
        groups = keys[is_observed].groupby(keys[is_observed], sort=False)
        counts[name] = int((groups.size() > 1).sum())
        repeat_index[is_observed] = np.maximum(repeat_index[is_observed], groups.cumcount())
        repeat_count[is_observed] = np.maximum(repeat_count[is_observed], groups.transform("size"))
    if not repeat_index.any():
        return records
    if visit_names is not None:
        option = format_option("repeats", "keep")
        raise InputError(f"{option} needs times that are numbers or dates, not visit names.")
    table.steps["repeats"] = counts, {"rule": "keep"}
    resolution = _infer_time_resolution(levels)
    offsets = repeat_index / repeat_count * resolution
    times = Factor.from_values(records.times.factor.to_array() + offsets)
    table.notes.append(
        f"{np.count_nonzero(repeat_index):,} repeated visit(s) were kept, and moved later by less "
        f"than {format_time(resolution)}."
    )
    return replace(records, times=ParsedTimes(times.relabel(times.levels, sort=True)))


def _infer_time_resolution(times: NDArray[Any]) -> Any:
    """The coarsest unit to which all times are recorded."""
    if times.dtype.kind in "mM":
        units = (np.timedelta64(1, unit).astype("m8[us]") for unit in ("D", "h", "m", "s"))  # type: ignore[call-overload]
        offsets = times - np.zeros((), times.dtype)
        exact_units = (unit for unit in units if not (offsets % unit).any())
        return next(exact_units, np.timedelta64(1000, "us"))
    return next((10.0**-n for n in range(9) if np.allclose(times, times.round(n), 0, 1e-9)), 1e-9)
