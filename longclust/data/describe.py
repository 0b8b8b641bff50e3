"""Descriptive summary of trajectories: an overview, and statistics by visit."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.data.array import (
    get_bounds,
    get_categories,
    has_irregular_times,
    list_time_varying_covariates,
    validate_trajectories,
)
from longclust.data.design import find_observed_visits
from longclust.errors import format_list
from longclust.tabular.coordinates import format_time, list_subject_covariates

_MAX_PRINTED_ROWS = 60


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """A printable summary of trajectories.

    Attributes
    ----------
    overview : str
        The subjects, times, missingness, dropout and covariates, and how the data were read.
    visits : DataFrame
        A row for each variable and visit: the subjects ``observed`` and ``missing``, those of the
        missing who have ``dropped_out`` (are never seen again), and the ``mean``, ``sd``, ``min``
        and ``max``. If subjects have their own times, rows are their first, second, ... visits,
        with the ``earliest`` and ``latest`` time of each.
    """

    overview: str
    visits: pd.DataFrame

    def __repr__(self) -> str:
        sections = [self.overview]
        for name, table in self.visits.groupby(level=0, sort=False):
            table = table.droplevel(0).reset_index(allow_duplicates=True)
            text = table.to_string(
                index=False, max_rows=_MAX_PRINTED_ROWS, na_rep="", float_format=_format_number
            )
            sections.append(f"{name}\n{text}")
        return "\n\n".join(sections)


def describe(data: Any) -> Description:
    """Summarize trajectories, to check that they were read as intended.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes.

    Returns
    -------
    Description
        Print it, or take the table from its ``visits`` attribute.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.describe([[5, 6], [4, float("nan")]]).visits["observed"].tolist()
    [2, 1]
    """
    data = validate_trajectories(data).compute()
    is_observed = find_observed_visits(data)
    n_times = data.shape[1]
    # The number of visits up to and including each subject's last observed one.
    lengths = np.where(is_observed.any(axis=1), n_times - is_observed[:, ::-1].argmax(axis=1), 0)
    if lengths.any():  # trailing visits without any observation do not count as dropout
        lengths[lengths == lengths.max()] = n_times
    names = data["variable"].values
    tables = {name: _summarize_visits(data[..., v], lengths) for v, name in enumerate(names)}
    overview = _format_overview(data, is_observed, lengths)
    return Description(overview, pd.concat(tables, names=["variable"]))


def describe_sources(data: xr.DataArray) -> list[str]:
    """A line each for the subjects, the times and the variables, naming their columns."""
    if has_irregular_times(data):
        times = pd.Series(data["observed_at"].values.ravel())
        first_time, last_time = format_time(times.min()), format_time(times.max())
        time_summary = f"each subject's own, from {first_time} to {last_time}"
    else:
        labels = [format_time(time) for time in data["time"].values]
        if "visit" in data.coords and list(data["visit"].values) != labels:
            labels = [f"{x} = {t}" for x, t in zip(data["visit"].values, labels, strict=True)]
        time_summary = _join_truncated(labels)
    lines = [
        f"{data.sizes['subject']:,} subjects ({data.attrs['subject_name']})",
        f"times ({data.attrs['time_name']}): {time_summary}",
    ]
    columns = json.loads(data.attrs.get("columns", "{}"))
    for name in data["variable"].values:
        source_columns = columns.get(name, [name])
        suffix = "" if source_columns == [name] else f", from {_join_truncated(source_columns)}"
        lines.append(f"values: {name}{suffix}")
    return lines


def _join_truncated(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:8], "...", *names[-2:]])


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def _summarize_visits(data: xr.DataArray, follow_up_lengths: Any) -> pd.DataFrame:
    """Statistics by visit of `data`, which has one variable."""
    values = pd.DataFrame(data.values)
    n_observed = values.count()
    if has_irregular_times(data):
        times = pd.DataFrame(data["observed_at"].values)
        index = pd.RangeIndex(1, data.shape[1] + 1, name="visit")
        columns = {"earliest": times.min(), "latest": times.max(), "observed": n_observed}
        columns["missing"] = times.count() - n_observed
    else:
        index = data.get_index("time").rename(data.attrs["time_name"])
        columns = {"visit": data["visit"].values} if "visit" in data.coords else {}
        columns |= {"observed": n_observed, "missing": len(values) - n_observed}
        length_counts = np.bincount(follow_up_lengths, minlength=len(index) + 1)
        columns["dropped_out"] = np.cumsum(length_counts)[:-1]
    summary = {"mean": values.mean(), "sd": values.std(), "min": values.min(), "max": values.max()}
    return pd.DataFrame(columns | summary).set_axis(index)


def _format_overview(data: xr.DataArray, is_observed: Any, follow_up_lengths: Any) -> str:
    n_subjects, n_times, n_variables = data.shape
    visit_counts = is_observed.sum(axis=1)
    n_observed = int(data.count())
    if has_irregular_times(data):
        times = data["observed_at"].values
        times = times[~pd.isna(times)]
        schedule, n_possible = "each subject's own", len(times) * n_variables
    else:
        times = data["time"].values
        schedule, n_possible = f"{n_times:,} in common", data.size
    span = f", from {format_time(times.min())} to {format_time(times.max())}" if len(times) else ""
    subject_ids = data["subject"].values
    min_visits, max_visits = visit_counts.min(), visit_counts.max()
    lines = {
        "Subjects": f"{n_subjects:,} ({data.attrs['subject_name']}: {format_list(subject_ids, 3)})",
        "Times": f"{schedule} ({data.attrs['time_name']}){span}",
        "Variables": format_list(data["variable"].values, 12),
        "Visits": f"{min_visits} to {max_visits} per subject, median {np.median(visit_counts):g}"
        if min_visits < max_visits
        else f"{min_visits} per subject",
        "Values": f"{n_observed:,} observed, {n_possible - n_observed:,} missing "
        f"({1 - n_observed / max(n_possible, 1):.1%})",
    }
    if not has_irregular_times(data):
        is_complete = visit_counts == max(is_observed.any(axis=0).sum(), 1)
        has_last_visit = follow_up_lengths == n_times
        lines["Follow-up"] = (
            f"{is_complete.sum():,} seen at every visit, "
            f"{(has_last_visit & ~is_complete).sum():,} with gaps but seen at the last, "
            f"{((follow_up_lengths > 0) & ~has_last_visit).sum():,} dropped out"
        )
    columns = json.loads(data.attrs.get("columns", "{}"))
    source_columns = [columns.get(name, []) for name in data["variable"].values]
    if wide_columns := [names for names in source_columns if len(names) > 1]:
        lines["Columns"] = "; ".join(map(_join_truncated, wide_columns))
    if min_visits == 0:
        lines["No values"] = format_list(subject_ids[visit_counts == 0])
    if covariates := list_subject_covariates(data):
        lines["Covariates"] = format_list(covariates, 12)
    if varying_names := list_time_varying_covariates(data):
        lines["By visit"] = format_list(varying_names, 12)
    if category_labels := get_categories(data):
        lines["Categories"] = "; ".join(
            f"{name}: {format_list((f'{code} = {x}' for code, x in enumerate(levels)), 12)}"
            for name, levels in category_labels.items()
        )
    if variable_bounds := get_bounds(data):
        lines["Bounds"] = "; ".join(
            f"{name}: {' to '.join('open' if x is None else _format_number(x) for x in limits)}"
            for name, limits in variable_bounds.items()
        )
    notes = [f"Note: {note}" for note in data.attrs["notes"].splitlines()]
    return "\n".join([*(f"{label + ':':<12}{line}" for label, line in lines.items()), *notes])
