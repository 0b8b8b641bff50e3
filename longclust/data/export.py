"""Trajectories as long and wide tables."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.data.array import as_trajectories, has_irregular_times, list_time_varying_covariates
from longclust.tabular.coordinates import DIMS, format_time, list_subject_covariates


def to_long(data: Any) -> pd.DataFrame:
    """A table with a row for each subject and visit, and a column for each variable.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes.

    Returns
    -------
    DataFrame
        The subject and time under the names they were read with, visit names if there are any,
        the covariates, and the variables. Missed visits of a common schedule are rows
        of NaN. Every subject has at least one row.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.to_long(lc.as_trajectories([[5, 6]], time=[0, 4]))
       subject  time   y1
    0        0     0  5.0
    1        0     4  6.0
    """
    data = as_trajectories(data)
    if has_irregular_times(data):
        times = data["observed_at"].values
        has_row = ~pd.isna(times)
        has_row[:, 0] = True
    else:
        times = np.broadcast_to(data["time"].values, data.shape[:2])
        has_row = np.ones(data.shape[:2], dtype=bool)
    subjects, visits = np.nonzero(has_row)
    labels = [(name, values[subjects]) for name, values in _get_subject_columns(data)]
    labels.insert(1, (data.attrs["time_name"], times[has_row]))
    if "visit" in data.coords:
        labels.insert(2, ("visit", data["visit"].values[visits]))
    labels += [(name, matrix[has_row]) for name, matrix in _get_time_varying_columns(data)]
    values = zip(data["variable"].values.tolist(), data.values[has_row].T, strict=True)
    return _build_frame(labels, list(values))


def to_wide(data: Any) -> pd.DataFrame:
    """A table with a row for each subject, and a column for each variable and visit.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes.

    Returns
    -------
    DataFrame
        The subject, the covariates, and columns such as ``pain_0, pain_2``. If subjects have
        their own times, the suffix counts visits from 1 and further columns hold the times.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.to_wide(lc.as_trajectories([[5, 6]], time=[0, 4]))
       subject  y1_0  y1_4
    0        0   5.0   6.0
    """
    data = as_trajectories(data)
    matrices = list(zip(data["variable"].values, np.moveaxis(data.values, 2, 0), strict=True))
    matrices = _get_time_varying_columns(data) + matrices
    suffixes = [format_time(time) for time in data["time"].values]
    if has_irregular_times(data):
        matrices.insert(0, (data.attrs["time_name"], data["observed_at"].values))
        suffixes = [str(visit + 1) for visit in range(len(suffixes))]
    values = [
        (f"{name}_{suffix}", column_values)
        for name, matrix in matrices
        for suffix, column_values in zip(suffixes, matrix.T, strict=True)
    ]
    return _build_frame(_get_subject_columns(data), values)


def _get_subject_columns(data: xr.DataArray) -> list[tuple[Any, Any]]:
    """The ids, then the covariates."""
    ids = (data.attrs["subject_name"], data["subject"].values)
    return [ids, *((name, data[name].values) for name in list_subject_covariates(data))]


def _get_time_varying_columns(data: xr.DataArray) -> list[tuple[Any, Any]]:
    """The time-varying covariates, each subject x time."""
    names = list_time_varying_covariates(data)
    return [(name, data[name].transpose(*DIMS[:2]).values) for name in names]


def _build_frame(labels: list[tuple[Any, Any]], values: list[tuple[Any, Any]]) -> pd.DataFrame:
    """Join (name, array) pairs. A label column's name gets a trailing underscore if it collides."""
    columns: dict[Any, Any] = {}
    measurements = dict(values)
    for name, column_values in labels:
        while name in columns or name in measurements:
            name = f"{name}_"
        columns[name] = column_values
    return pd.DataFrame(columns | measurements)
