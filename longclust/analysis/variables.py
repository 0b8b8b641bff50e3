"""Covariates and outcomes that were not clustered, joined to a result's subjects by id."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Bools, Floats
from longclust.data.array import list_levels
from longclust.data.columns import format_level, get_column
from longclust.errors import InputError, format_list
from longclust.tabular.frame_conversion import as_pandas

MAX_LEVELS = 30
MAX_INTEGER_LEVELS = 6  # integers with at most this many distinct values are treated as categories


@dataclass(frozen=True, eq=False)
class ExternalVariable:
    """One value per subject: a number, or an indicator for each category."""

    name: str
    levels: list[str]  # [""] if numeric
    values: Floats  # (subject, level), NaN where missing
    is_time_varying: bool = False  # if so, `values` are those at the first visit
    reference_index: int = 0  # into `levels`

    @property
    def is_numeric(self) -> bool:
        return self.levels == [""]

    @property
    def is_observed(self) -> Bools:
        return ~np.isnan(self.values[:, 0])

    def replace_reference(self, level: Any) -> ExternalVariable:
        if (label := _format_label(level)) not in self.levels:
            raise InputError(f"{self.name} has no level {level!r}: {format_list(self.levels, 30)}.")
        return replace(self, reference_index=self.levels.index(label))


def find_complete_cases(variables: list[ExternalVariable], n_subjects: int) -> Bools:
    return np.logical_and.reduce([np.ones(n_subjects, bool), *(x.is_observed for x in variables)])


def build_subject_frame(
    data: xr.DataArray, source: Any, use_baseline: bool, loaded: pd.DataFrame | None = None
) -> pd.DataFrame:
    """One row per subject of `data`, from a table with ids or from column names.

    Names are looked up in `loaded`, then in the coordinates. With `use_baseline`, a time-varying
    column gives its value at the first visit, and is listed in ``attrs["time_varying"]``.
    """
    source = as_pandas(source)
    if source is None:
        source = []
    elif isinstance(source, str):
        source = [source]
    if isinstance(source, list | tuple) and all(isinstance(name, str) for name in source):
        reused = {name: loaded[name] for name in source if loaded is not None and name in loaded}
        frame = _read_coordinates(data, [x for x in source if x not in reused], use_baseline)
        for name, series in reused.items():
            frame[name] = series
        return frame
    frame, subjects = _index_by_id(_convert_to_frame(source), data), data.get_index("subject")
    if subjects.dtype.kind in "iu" and frame.index.inferred_type == "string":
        subjects = subjects.astype(str)
    if not subjects.isin(frame.index).any():
        raise InputError(
            f"No id of the table ({format_list(map(repr, frame.index), 3)}) is among the subjects "
            f"({format_list(map(repr, data.get_index('subject')), 3)}). Write the ids the same way."
        )
    frame = frame[frame.index.isin(subjects)].rename(columns=str)
    time_name = next((name for name in (data.attrs["time_name"], "time") if name in frame), None)
    return _collapse_to_subjects(frame, time_name if use_baseline else None).reindex(subjects)


def encode_variable(
    name: str, frame: pd.DataFrame, categorical: Collection[str], numeric: Collection[str]
) -> ExternalVariable:
    """Column `name` of `frame`. `categorical` and `numeric` override the inferred type."""
    with np.errstate(invalid="ignore"):  # pandas tries to cast an infinity to an integer
        series = frame[name].convert_dtypes()
    is_time_varying = name in frame.attrs.get("time_varying", ())
    if series.isna().all():
        raise InputError(f"{name} has no value for any subject in a cluster. Leave it out.")
    if series.dtype.kind in "mM":
        raise InputError(f"{name} holds dates or durations. Turn it into a number, such as years.")
    if series.dtype.kind in "iuf":
        values = series.to_numpy(float, na_value=np.nan)
        if len(infinite_ids := series.index[np.isinf(values)]):
            raise InputError(f"{name} is infinite for subject {infinite_ids[0]}.")
        distinct = np.unique(values[~np.isnan(values)])
        max_levels = min(MAX_INTEGER_LEVELS, max(series.count() // 2, 2))
        is_coded = len(distinct) <= max_levels and (distinct % 1 == 0).all() and name not in numeric
        if not is_coded and name not in categorical:
            return ExternalVariable(name, [""], values[:, None], is_time_varying)
    codes, categories = pd.factorize(series, sort=True)
    if (n_levels := len(categories)) > MAX_LEVELS:
        words = [x for x in categories if pd.isna(pd.to_numeric(str(x), errors="coerce"))]
        advice = "Combine them, or leave it out."
        if 0 < len(words) < n_levels / 2:
            examples = format_list(map(repr, words), 3)
            advice = f"If it is a number, correct {examples} or declare it missing."
        problem = f"{name} has {n_levels:,} categories, and the limit is {MAX_LEVELS}."
        raise InputError(f"{problem} {advice}")
    indicators = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(n_levels))
    return ExternalVariable(name, list(map(_format_label, categories)), indicators, is_time_varying)


def _format_label(level: Any) -> str:
    """As in a design matrix, except that booleans keep their names and "" is made visible."""
    return str(level) if isinstance(level, bool | np.bool_) else format_level(level) or "(blank)"


def _read_coordinates(data: xr.DataArray, names: list[str], use_baseline: bool) -> pd.DataFrame:
    choices = [name for name in data.coords if "subject" in data[name].dims]
    choices = [name for name in choices if name not in ("subject", "first_visit_at")]
    advice = "Give one value per subject, in a table."
    for name in names:
        if name in data.get_index("variable"):
            raise InputError(
                f"{name} was clustered. The clusters were chosen to differ in it, so a test would "
                "find a difference even where there are no groups. Describe it by the cluster "
                "means, and compare the clusters on other variables."
            )
        if name not in choices:
            if name in json.loads(data.attrs.get("varying_columns", "[]")):  # the lookup raises
                get_column(data, name, use_baseline, advice=advice)
            hint = (
                f"Choose from {format_list(choices, 30)}." if choices else "These data have none."
            )
            raise InputError(f"{name!r} is not a column that was read with the data. {hint}")
        if data[name].ndim > 1 and not use_baseline:
            raise InputError(f"{name} varies over time. {advice}")
    columns = {name: _get_baseline_values(data, name) for name in names}
    frame = pd.DataFrame(columns, data.get_index("subject"))
    for name in names:
        if "categories" in data[name].attrs:  # keep the file's order
            frame[name] = pd.Categorical(frame[name], list_levels(data[name]))
    frame.attrs["time_varying"] = [name for name in names if data[name].ndim > 1]
    return frame


def _get_baseline_values(data: xr.DataArray, name: str) -> Any:
    if data[name].ndim == 1:
        return data[name].to_index().array
    first_visits = data.notnull().any("variable").argmax("time").values
    return data[name].transpose("subject", "time").values[np.arange(len(data)), first_visits]


def _convert_to_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, xr.DataArray) and source.ndim == 1:
        source = source.to_series()
    if isinstance(source, xr.Dataset) and len(source.dims) == 1:
        return source.to_dataframe()[list(source)]
    if isinstance(source, pd.Series):
        return source.to_frame("value" if source.name is None else source.name)
    if isinstance(source, Mapping):
        shapes = {np.shape(values) for values in source.values()}
        if len(shapes) == 1 and len(shapes.pop()) == 1:
            return pd.DataFrame(source)
    if not isinstance(source, pd.DataFrame):
        raise InputError(
            "Give the names of columns that were read with the trajectories, or a DataFrame or "
            "Series with the subjects' ids."
        )
    return source


def _index_by_id(frame: pd.DataFrame, data: xr.DataArray) -> pd.DataFrame:
    """`frame` indexed by subject id. Row numbers count as ids only if they match exactly."""
    if len(duplicates := frame.columns[frame.columns.map(str).duplicated()]):
        raise InputError(f"The table has several columns named {duplicates[0]}. Keep one.")
    index, subjects, id_name = frame.index, data.get_index("subject"), data.attrs["subject_name"]
    for name in (id_name, "subject"):
        if name in index.names:
            return frame.set_axis(index.get_level_values(name)).drop(columns=name, errors="ignore")
        if name in frame.columns:
            return frame.set_index(name)
    has_row_numbers = index.name is None and index.dtype.kind in "iu"
    has_same_ids = len(index) == len(subjects) and subjects.isin(index).all()
    if index.nlevels > 1 or (has_row_numbers and not has_same_ids):
        raise InputError(
            f"The table has no column {id_name!r}. Make the subjects' ids its index, as in "
            f"table.set_index(column), or name an index that holds them: rename_axis({id_name!r})."
        )
    return frame


def _collapse_to_subjects(frame: pd.DataFrame, time_name: str | None) -> pd.DataFrame:
    """One row per id. Time-varying columns take their value at the earliest `time_name`."""
    if frame.index.is_unique:
        return frame
    grouped = frame.groupby(level=0, sort=False, observed=True)
    distinct_counts, collapsed = grouped.nunique(), grouped.first()
    varying = [name for name in frame if distinct_counts[name].max() > 1]
    if varying:
        if time_name is None or frame[time_name].dtype.kind not in "iufmM":
            subject = distinct_counts[varying[0]].idxmax()
            raise InputError(
                f"{varying[0]} has several values for subject {subject}. Give one value per "
                "subject, such as that at baseline."
            )
        ordered = frame.sort_values(time_name, kind="stable")
        collapsed[varying] = ordered.loc[~ordered.index.duplicated(), varying]
        collapsed = collapsed.drop(columns=time_name)
    collapsed.attrs["time_varying"] = varying
    return collapsed
