"""Reading of wide tables, which have one row per subject and one column per visit."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.errors import InputError
from longclust.messages import format_option
from longclust.tabular.assemble import assemble_array
from longclust.tabular.cells import Factor, to_object_array
from longclust.tabular.column_names import ColumnStem, collect_columns
from longclust.tabular.covariates import (
    read_covariate,
    read_subject_covariates,
    read_wide_covariate,
)
from longclust.tabular.derived_rows import reject_imputation_blocks
from longclust.tabular.options import as_list
from longclust.tabular.outcomes import read_outcome
from longclust.tabular.records import TableRecords
from longclust.tabular.subjects import (
    get_subject_name,
    infer_id_column,
    read_subjects,
    resolve_id_column,
)
from longclust.tabular.table import InputTable, format_header
from longclust.tabular.times import ParsedTimes, mask_visit_codes, parse_time_labels, read_times
from longclust.tabular.wide_stems import (
    create_listed_stems,
    find_table_stems,
    is_time_word,
    select_default_stem,
    select_named_stems,
)
from longclust.tabular.wide_validation import (
    check_unread_columns,
    describe_column_listing,
    reject_ambiguous_numbers,
    reject_transposed_table,
)


def read_wide(table: InputTable, subject: Any, variables: Any, time: Any = None) -> xr.DataArray:
    """Read trajectories from a wide table."""
    id_column = None if subject is None else resolve_id_column(table, subject)
    covariates_option = table.options.covariates
    listed_covariates = covariates_option if isinstance(covariates_option, Mapping) else {}
    if listed_covariates and not isinstance(variables, Mapping):
        option = format_option("variables")
        raise InputError(f"To list a covariate's columns, list those of {option} in the same way.")
    covariate_names = [] if listed_covariates else as_list(covariates_option)
    constant_columns = table.select_columns(filter(table.has_column, covariate_names))
    varying_names = [name for name in covariate_names if not table.has_column(name)]
    outcome_names = [name for name in as_list(variables) if not is_time_word(name)]
    requested = outcome_names + as_list(time) + varying_names
    stems = find_table_stems(table, requested, [id_column, *constant_columns.values()])
    time_stems = [] if time is None else select_named_stems(table, stems, [time], "time")
    if listed_covariates:
        covariate_stems = create_listed_stems(table, listed_covariates)
    else:
        covariate_stems = select_named_stems(table, stems, varying_names, "covariates")
    if isinstance(variables, Mapping):
        outcome_stems = create_listed_stems(table, variables)
        time_stems = _copy_time_labels(table, outcome_stems[0], time_stems)
        if not listed_covariates:
            covariate_stems = _copy_time_labels(table, outcome_stems[0], covariate_stems)
        elif len({len(as_list(x)) for x in (*listed_covariates.values(), *variables.values())}) > 1:
            option = format_option("covariates")
            raise InputError(f"Each list in {option} needs one entry for each visit, or None.")
    else:
        other_columns = collect_columns(time_stems + covariate_stems)
        candidates = [stem for stem in stems if not other_columns & stem.time_labels.keys()]
        outcome_stems = select_named_stems(table, candidates, as_list(variables))
        outcome_stems = outcome_stems or [select_default_stem(table, candidates, id_column)]
    stem_columns = collect_columns(stems + outcome_stems + covariate_stems)
    if id_column is None:
        reject_imputation_blocks(table)
        id_column = infer_id_column(table, stem_columns)
        reject_transposed_table(table, id_column, outcome_stems[0])
    selected_stems = outcome_stems + covariate_stems + time_stems
    if not isinstance(variables, Mapping):
        selected_columns = {id_column, *constant_columns.values(), *collect_columns(selected_stems)}
        for stem in selected_stems:
            reject_ambiguous_numbers(table, stem)
        is_inferred = not as_list(variables)
        for stem in outcome_stems:
            check_unread_columns(table, stem, stems, selected_columns, is_inferred)
    subjects = read_subjects(table, id_column)
    visits, columns = _align_columns(table, selected_stems)
    n_rows, n_visits = len(subjects.codes), len(visits.factor.codes)
    time_columns = columns.pop() if time_stems else []
    if time_stems:
        times = _read_time_columns(table, time_stems[0].name, time_columns)
    else:
        time_codes = np.tile(visits.factor.codes, n_rows)
        times = ParsedTimes(Factor(time_codes, visits.factor.levels), visits.visit_names)
        times = mask_visit_codes(table, "time", times)
    columns_by_name = dict(zip((stem.name for stem in selected_stems), columns, strict=False))
    covariates = {
        stem.name: read_wide_covariate(table, columns_by_name[stem.name])
        for stem in covariate_stems
    }
    for name, column in constant_columns.items():
        covariates[name] = read_covariate(table, column).repeat_rows(n_visits)
    used_columns = [id_column, *stem_columns, *constant_columns.values()]
    records = TableRecords(
        subjects.repeat_rows(n_visits),
        times,
        {x.name: read_outcome(table, x.name, columns_by_name[x.name]) for x in outcome_stems},
        subject_name=get_subject_name(table, subject, id_column),
        time_name=format_header(time) or "time",
        subject_coords=read_subject_covariates(table, subjects, used_columns),
        covariates=covariates,
        n_per_row=n_visits,
        used_columns=used_columns,
        time_columns=time_columns,
    )
    return assemble_array(table, records)


def _copy_time_labels(
    table: InputTable, template: ColumnStem, stems: list[ColumnStem]
) -> list[ColumnStem]:
    """Give `stems` the time labels of `template`, which must have as many columns."""
    for stem in stems:
        if len(stem.time_labels) != len(template.time_labels):
            raise InputError(
                f"{stem.name} has {len(stem.time_labels)} columns, but {len(template.time_labels)} "
                f"are listed for {template.name}. They must match, one for each visit."
            )
    relabelled = []
    for stem in stems:
        _, (columns,) = _align_columns(table, [stem], ignore_time_order=True)
        present = (column for column in columns if column is not None)
        labels = dict(zip(present, template.time_labels.values(), strict=True))
        relabelled.append(ColumnStem(stem.name, labels))
    return relabelled


def _align_columns(
    table: InputTable, stems: list[ColumnStem], ignore_time_order: bool = False
) -> tuple[ParsedTimes, list[list[int | None]]]:
    """Return the visits that the headers name, and each stem's column (or None) at each visit.

    Replicates are separate visits with the same time.
    """
    all_labels = (label for stem in stems for label in stem.time_labels.values())
    labels = Factor.from_values(to_object_array(all_labels))
    options = replace(table.options, time_order=None) if ignore_time_order else table.options
    times, is_named, note = parse_time_labels(pd.Index(labels.levels), options)
    if not ignore_time_order:
        table.notes.append(note)
    (codes, levels), names = ParsedTimes.from_labels(labels, times, is_named)
    stem_columns: list[dict[tuple[int, int], int]] = []
    time_codes = iter(codes)
    for stem in stems:
        columns: dict[tuple[int, int], int] = {}  # by (time code, replicate)
        for column, time in zip(stem.time_labels, time_codes, strict=False):
            replicate = next(n for n in count() if (time, n) not in columns)
            if replicate and table.options.repeats == "error":
                raise InputError(
                    f"Columns {table.names[columns[time, 0]]!r} and {table.names[column]!r} give "
                    f"{stem.name} at the same time. Rename or remove one or, if they are "
                    f"replicates, use {format_option('repeats', 'mean')}. "
                    f"{describe_column_listing()}"
                )
            columns[time, replicate] = column
        stem_columns.append(columns)
    visit_keys = sorted({key for columns in stem_columns for key in columns})
    visits = ParsedTimes(Factor(np.array([time for time, _ in visit_keys]), levels), names)
    return visits, [[columns.get(key) for key in visit_keys] for columns in stem_columns]


def _read_time_columns(table: InputTable, name: str, columns: list[int | None]) -> ParsedTimes:
    """Read one time column per visit. They are stacked so that all dates get the same format."""
    cells = table.frame.reindex(columns=columns).to_numpy(object).ravel()
    frame = pd.DataFrame({name: cells}, index=table.frame.index.repeat(len(columns)).rename(None))
    stacked = InputTable(
        frame.infer_objects(),
        table.options,
        is_untyped=table.is_untyped,
        decimal_marks=table.decimal_marks,
    )
    times = read_times(stacked, 0)
    table.notes += stacked.notes
    return times
