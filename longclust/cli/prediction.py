"""The `predict` command."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import longclust as lc
from longclust.analysis.formatting import format_interval, format_percent
from longclust.cli.analysis_plan import get_model_columns
from longclust.cli.messages import print_message
from longclust.cli.reading import LAYOUT_OPTIONS, STORED_OPTIONS, read_trajectories
from longclust.cli.writing import write_tables
from longclust.data.matching import get_reading_options
from longclust.errors import InputError
from longclust.io.netcdf import NETCDF_SUFFIXES
from longclust.io.outputs import OutputFiles
from longclust.io.saved.disclosure import get_disclosure_notes
from longclust.messages import format_option


def run_predict(
    model: Path,
    file: Path,
    out: Path,
    overwrite: bool,
    quiet: bool,
    k: int | None = None,
    horizon: float | list[float] | None = None,
    times: list[Any] | None = None,
    **options: Any,
) -> None:
    out = out.expanduser()
    input_paths = [model.expanduser(), file.expanduser()]
    outputs = OutputFiles(out.parent, [out.name], input_paths, overwrite)
    outputs.check_writable()
    loaded = lc.load(model)
    if isinstance(loaded, lc.Result):
        if horizon is not None:
            raise InputError("--horizon needs the survival.nc of a run with --event.")
        result = loaded if k is None else loaded.select(k)
        data = _read_new_subjects(result, file, options)
        dataset = result.dataset.assign_attrs(subject_name=data.attrs["subject_name"])
        result = replace(result, dataset=dataset)
        table = result.to_dataframe(data)
        lines = _summarize_assignments(result, table)
        if times is not None:
            table = _build_curve_table(result, data, times)
            lines.append(f"Curves at {len(times):,} time(s), with 95% prediction intervals.")
    else:
        if horizon is None or k is not None or times is not None:
            advice = "Add --horizon TIME, without -k or --times; or use model.nc."
            raise InputError(f"{model} gives risks. {advice}")
        result = loaded.result
        data = _read_new_subjects(result, file, options)
        table = loaded.risk(data, horizon)
        lines = _summarize_risks(loaded, table, np.atleast_1d(horizon).tolist())
    with outputs.stage_files() as get_temporary_path:
        write_tables({get_temporary_path(out.name): table})
    notes = [*data.attrs["notes"].splitlines(), *get_disclosure_notes(result)]
    print_message("\n".join([*lines, *(f"Note: {note}" for note in notes), f"Wrote {out}"]), quiet)


def _summarize_assignments(result: lc.Result, table: pd.DataFrame) -> list[str]:
    lines = [f"{len(table):,} subject(s):"]
    for column, partition in (("cluster", result), ("descriptive_cluster", result.descriptive)):
        names = partition.names if partition else ()
        lines += [f"  {column} {name}: {(table[column] == name).sum():,}" for name in names]
    reasons = table["reason"][table["reason"] != ""].value_counts()
    lines += [f"  unassigned, {reason}: {count:,}" for reason, count in reasons.items()]
    if n_atypical := table["atypical"].sum():
        lines.append(f"Atypical, far from every cluster: {n_atypical:,}")
    if n_atypical > len(table) / 2:
        warnings.warn("Most subjects fit no cluster. Check the units of the values.", stacklevel=1)
    return lines


def _build_curve_table(result: lc.Result, data: xr.DataArray, times: list[Any]) -> pd.DataFrame:
    """A row for each subject, time and variable, under the names of the file's columns."""
    curves = result.predict_trajectories(data, times).reset_coords(drop=True)
    table = curves.to_dataframe(["subject", "time", "variable"])
    return table.rename_axis([data.attrs["subject_name"], data.attrs["time_name"], "variable"])


def _summarize_risks(
    survival: lc.Survival, table: pd.DataFrame, horizons: list[float]
) -> list[str]:
    """`table` has a row for each subject and horizon, in that order."""
    event = survival.event_names[0] if len(survival.causes) == 1 else "any"
    lines = [f"{len(table) // len(horizons):,} subject(s), event: {event}"]
    for i, horizon in enumerate(horizons):
        rows = table.iloc[i :: len(horizons)].dropna(subset="risk")
        risks, prefix = rows["risk"], f"  risk of the event by {horizon:g}"
        if len(rows) == 1:
            risk, low, high = rows[["risk", "low", "high"]].iloc[0]
            lines.append(f"{prefix}: {format_interval(risk, low, high, format_percent)}")
        elif len(rows):
            limits = f"from {risks.min():.1%} to {risks.max():.1%}"
            lines.append(f"{prefix}: {risks.median():.1%} at the median, {limits}")
    if n_unassigned := table["risk"].isna().sum() // len(horizons):
        lines.append(f"  with no cluster or a missing covariate, and so no risk: {n_unassigned:,}")
    return lines


def _read_new_subjects(result: lc.Result, file: Path, options: dict[str, Any]) -> xr.DataArray:
    """Read `file` with `options`, which default to those that the fitted data were read with."""
    defaults = get_read_defaults(result, file, options)
    covariates = get_model_columns(result.options, result.dataset.attrs["time_name"])
    try:
        data = read_trajectories(file, required_covariates=covariates, **(defaults | options))
    except InputError as error:
        inherited_names = [name for name in defaults if name not in {*options, "extend_categories"}]
        if not inherited_names:
            raise
        flags = ", ".join(map(format_option, inherited_names))
        raise InputError(f"{error} (Unless given, these are the model's: {flags}.)") from error
    if isinstance(data, list):
        raise InputError("predict takes one data set. Omit --imputation, and give one copy.")
    has_explicit_times = isinstance(options.get("time_order"), dict)
    return data.drop_vars("visit", errors="ignore") if has_explicit_times else data


def get_read_defaults(result: lc.Result, file: Path, options: dict[str, Any]) -> dict[str, Any]:
    """The options that make `file` readable. `Result.predict` then matches its labels."""
    schema = result.schema
    defaults = {} if "columns" in options else {"variables": schema.variables.tolist()}
    if file.suffix.lower() in NETCDF_SUFFIXES:
        return defaults
    stored_options = json.loads(result.dataset.attrs.get("read_with", "{}"))
    defaults |= get_reading_options(schema)
    defaults |= {name: stored_options[name] for name in STORED_OPTIONS if name in stored_options}
    if options.keys() & {"subject", "time", "columns"}:  # `file` has a different layout
        defaults = {name: value for name, value in defaults.items() if name not in LAYOUT_OPTIONS}
    if "align" in options:
        defaults.pop("schedule", None)
    if schema.visit_names and "columns" not in options:  # the names may not imply an order
        defaults["time_order"] = dict(zip(schema.visit_names, schema.times, strict=True))
    return defaults
