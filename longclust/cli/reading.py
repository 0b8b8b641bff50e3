"""Options for reading the input file, and the call to the reader."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import longclust as lc
from longclust.cli.options import (
    Flag,
    MultiOption,
    NamesOption,
    Option,
    create_help_section,
    parse_names,
    parse_number_list,
    parse_number_or_text,
    parse_pairs,
    split_items,
)
from longclust.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

LAYOUT_OPTIONS = ("subject", "time", "names_from", "values_from", "transpose")
# Saved with a model, in attrs["read_with"]. None of these can identify a subject.
STORED_OPTIONS = (*LAYOUT_OPTIONS, "since_first", "flags")


def _parse_columns(values: Sequence[str]) -> dict[str, list[str | None]]:
    pairs = parse_pairs(values).items()
    return {name: [column or None for column in split_items([text])] for name, text in pairs}


def _parse_time_order(values: Sequence[str]) -> list[str] | dict[str, float]:
    visits = split_items(values)
    if not any("=" in visit for visit in visits):
        return visits
    return {name.strip(): click.FLOAT(time) for name, time in parse_pairs(visits).items()}


def _parse_by_variable(values: Sequence[str], parse: Callable[[list[str]], Any] = list) -> Any:
    """Apply `parse` to one list for all variables, or to the list in each NAME=A,B."""
    if len(values) == 1 and "=" not in split_items(values)[0]:
        return parse(split_items(values))
    return {name: parse(split_items([text])) for name, text in parse_pairs(values).items()}


def _parse_bounds(values: Sequence[str]) -> Any:
    def parse_limits(limits: list[str]) -> tuple[float | None, ...]:
        return tuple(None if x.lower() in ("", "none") else click.FLOAT(x) for x in limits)

    return _parse_by_variable(values, parse_limits)


def _parse_subject(value: str) -> str | list[str]:
    columns = parse_names([value])
    return columns[0] if len(columns) == 1 else columns


def _parse_header(value: str) -> list[Any]:
    items = split_items([value])
    are_row_numbers = len(items) <= 2 and all(map(str.isdecimal, items))
    return list(map(int, items)) if are_row_numbers else items


READING_OPTIONS = create_help_section(
    "Reading the file",
    Option(
        "--subject COLUMN",
        "The ids, or several columns, as arm,id. Default: a column named like an id.",
        _parse_subject,
    ),
    Option("--time COLUMN", "The times. Leave it out for a wide file."),
    NamesOption(
        "--variable --variables NAME",
        "A column to cluster, or a stem of a wide file. Repeat it for several.",
        name="variables",
    ),
    MultiOption(
        "--columns NAME=COL,COL",
        "A wide variable's columns in visit order, if their names give no time.",
        _parse_columns,
    ),
    NamesOption(
        "--keep --time-varying COLUMN",
        "Keep this covariate, though it changes over time. Repeat it for several.",
        name="time_varying",
    ),
    MultiOption(
        "--categories [NAME=]A,B,C",
        "An ordinal variable's answers, from lowest to highest.",
        _parse_by_variable,
    ),
    Flag("--extend-categories", "Append answers that --categories lacks."),
    MultiOption(
        "--bounds [NAME=]LOW,HIGH",
        "A censored variable's floor and ceiling, as 0,30 or 5,none.",
        _parse_bounds,
    ),
    MultiOption(
        "--missing VALUE", "A code or word for 'not measured', such as -99. Repeat it for several."
    ),
    NamesOption("--flags A,B", "Marks to ignore after a number, as the e of '82.0 e'."),
    Flag("--keep-codes", "Take values such as -99 or 999 as measurements."),
    Option(
        "--repeats RULE", "For two values at one time: error (default), mean, first, last or keep."
    ),
    MultiOption(
        "--time-order A,B,C",
        "Visit names in order, or with their times, as early=0,late=6.",
        _parse_time_order,
    ),
    MultiOption(
        "--where CONDITION",
        "Keep only these rows, as site=A, 'site!=A' or 'age>=65'. Repeat it for several.",
    ),
    Option("--imputation COLUMN", "In a file of stacked imputations, the number of the copy."),
    Option("--names-from COLUMN", "With a row per measurement: its variable."),
    Option("--values-from COLUMN", "With a row per measurement: its value."),
    Option("--schedule KIND", "common or own visit times. Default: by the data."),
    Flag("--since-first", "Count time from each subject's first visit."),
    Option(
        "--align T1,T2",
        "Move each measurement to the nearest of these scheduled times.",
        parse_number_list,
    ),
    Option("--window TIME", "How far --align may move a measurement.", parse_number_or_text),
    Flag("--dayfirst/--monthfirst", "How to read a date such as 01/02/2024."),
    Option("--decimal MARK", "The decimal mark: '.' or ','."),
    Option(
        "--header ROW|NAMES",
        "The row of column names, from 1; or the names, as id,y1,y2, if the file has none.",
        _parse_header,
    ),
    Flag("--transpose", "The file has a column for each subject."),
    Option("--sheet NAME", "A workbook's sheet or an R object, by name or number."),
    Option("--encoding NAME", "If not UTF-8, UTF-16 or Windows-1252."),
)


def read_trajectories(
    file: Path,
    columns: Any = None,
    align: Any = None,
    window: Any = None,
    time_varying: Sequence[str] = (),
    required_covariates: Sequence[str] = (),
    **options: Any,
) -> xr.DataArray | list[xr.DataArray]:
    """Read `file`, keeping `required_covariates` as well as the columns named by --keep.

    With --imputation, the result has an array for each copy.
    """
    options["covariates"] = list(dict.fromkeys([*time_varying, *required_covariates]))
    if columns and "variables" in options:
        raise InputError("Choose the variables with --variable or with --columns, not both.")
    if window is not None and align is None:
        raise InputError("--window requires --align, which lists the scheduled times.")
    if columns:
        options["variables"] = columns
    stored_options = {name: options[name] for name in STORED_OPTIONS if name in options}

    def prepare_array(data: xr.DataArray) -> xr.DataArray:
        if align is not None:
            data = lc.align_visits(data, align, window=window)
        return data.assign_attrs(read_with=json.dumps(stored_options))

    source = lc.read(file, **options)
    return list(map(prepare_array, source)) if isinstance(source, list) else prepare_array(source)


def describe_input(data: xr.DataArray) -> str:
    """The columns and times that were read, for the user to check before the results."""
    from longclust.data.describe import describe_sources

    return "\n".join(["Read:", *(f"  {line}" for line in describe_sources(data))])
