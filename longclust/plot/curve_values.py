"""The values that a figure of the mean curves draws: curves, errors and matching subjects."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.correlation.fit import convert_times_to_index
from longclust.data.columns import format_level
from longclust.plot.inputs import get_cluster_indices
from longclust.plot.time_axis import TimeAxis, get_observation_times
from longclust.plot.value_axis import MAX_LEVELS
from longclust.results.mean_curves import has_model_curves, interpolate_curves
from longclust.results.result import Result
from longclust.results.times import resolve_times

N_SMOOTH_POINTS = 81
SMOOTH_MEANS = ("polynomial", "piecewise", "spline", "smooth_by_cluster")


class Curves(NamedTuple):
    """The arrays are by (cluster, time, variable), and NaN beyond a cluster's data."""

    time_axis: TimeAxis
    means: Floats
    errors: Floats


def compute_curves(result: Result, prefix: str, at: Mapping[str, Any]) -> Curves:
    """The dataset's `prefix` means; on a fine grid, if the model gives them between the visits."""
    time_axis, (index, x) = TimeAxis.from_result(result), resolve_times(result, None)
    means, errors = (result.by_cluster(prefix + x).values for x in ("means", "standard_errors"))
    spec, grid = result.specification, x
    if is_smooth := has_model_curves(result) and spec is not None and spec.means in SMOOTH_MEANS:
        grid = np.union1d(
            np.linspace(x[0], x[-1], N_SMOOTH_POINTS), [*x, *(spec.knots if spec else ())]
        )
        index = convert_times_to_index(grid, index.dtype.kind)
        time_axis = replace(time_axis, times=index.to_numpy(), is_irregular=True)
    means, errors = interpolate_curves(x, means, grid), interpolate_curves(x, errors, grid)
    is_unsupported = np.isnan(means)
    if at:
        predicted = result.predict_means(index, at)
        means, errors = predicted["mean"].values, predicted["standard_error"].values
    elif is_smooth:
        means = result.models[result.k].compute_mean_curves(grid)
    return Curves(time_axis, np.where(is_unsupported, np.nan, means), errors)


def find_matching_subjects(result: Result, data: xr.DataArray, at: Mapping[str, Any]) -> Bools:
    """Whether each subject of `data` has the values `at`, of the covariates that group subjects."""
    is_matching = np.ones(len(data), bool)
    for name in list_grouping_covariates(result, at):
        is_matching &= pd.Index(data[name].values).map(format_level) == format_level(at[name])
    return is_matching


def list_grouping_covariates(result: Result, at: Mapping[str, Any]) -> list[str]:
    """The covariates in `at` that are constant within subjects and have few values."""
    if (data := result.data) is None:
        return []
    columns = {name: data[name].to_series() for name in at if data[name].dims == ("subject",)}
    return [
        name
        for name, column in columns.items()
        if (column.nunique() <= MAX_LEVELS or column.dtype.kind not in "iuf")
        and format_level(at[name]) in map(format_level, column.unique())
    ]


def count_observations(result: Result, variable: Hashable, at: Mapping[str, Any]) -> Ints:
    """The number of the matching subjects' values, by (cluster, time of the result's means)."""
    counts = result.by_cluster("counts").sel(variable=variable).values
    if result.data is None or not list_grouping_covariates(result, at):
        return counts
    labels, x = get_cluster_indices(result), TimeAxis.from_result(result).x
    rows = (labels >= 0) & find_matching_subjects(result, result.data, at)
    data = result.data[rows]
    cells = np.nonzero(data.sel(variable=variable).notnull().values)
    bins = np.searchsorted((x[1:] + x[:-1]) / 2, get_observation_times(data)[cells])
    return np.bincount(labels[rows][cells[0]] * len(x) + bins, minlength=counts.size).reshape(
        counts.shape
    )
