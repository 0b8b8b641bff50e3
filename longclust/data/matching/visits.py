"""Matching the visits of new data to those of a fitted model."""

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Ints
from longclust.data.array import (
    as_trajectories,
    get_numeric_times,
    get_visit_times,
    has_irregular_times,
    require_common_times,
)
from longclust.data.design import find_observed_visits
from longclust.data.layout import Layout
from longclust.data.schema import Schema, get_source_columns, get_visit_names
from longclust.errors import InputError, format_list
from longclust.messages import select_wording
from longclust.tabular.coordinates import format_time
from longclust.tabular.options import ReadOptions
from longclust.tabular.times import parse_time_labels


def match_times(data: xr.DataArray, schema: Schema) -> xr.DataArray:
    if not schema.layout.has_irregular_times:
        require_common_times(data, "A fit to a common schedule")
        data = _match_visit_columns(_match_visit_names(data, schema), schema)
    kinds = {get_visit_times(data).dtype.kind, schema.times.dtype.kind}
    if kinds & set("mM") and len(kinds) > 1:
        example = format_time(schema.times[0])
        raise InputError(f"The fitted times are like {example}, and these are not.")
    if not schema.layout.has_irregular_times:
        get_grid_indices(data, schema.layout)
    elif not has_irregular_times(data):
        data = as_trajectories(data, time=np.broadcast_to(data["time"].values, data.shape[:2]))
    return data


def get_grid_indices(data: xr.DataArray, layout: Layout) -> Ints:
    """The index of each of the data's visits on the layout's grid."""
    numeric_times = get_numeric_times(data)
    if np.array_equal(numeric_times, layout.times):
        return np.arange(len(numeric_times))
    normalized_times = layout.normalize_times(numeric_times)
    grid = layout.normalize_times(layout.times)
    nearest_indices = np.abs(normalized_times[:, None] - grid).argmin(axis=1)
    if (is_off_grid := np.abs(normalized_times - grid[nearest_indices]) > 1e-9).any():
        times = format_list(map(format_time, data["time"].values[is_off_grid]))
        remedy = select_wording(python="align_visits", command_line="--align")
        raise InputError(
            f"The fit has no visit at time(s) {times}. Leave those visits out, or move them onto "
            f"the fitted times with {remedy}."
        )
    return nearest_indices


def reindex_to_grid(data: xr.DataArray, schema: Schema) -> xr.DataArray:
    """Give matched data all of the model's visits, with NaN at those that they lack."""
    times = schema.times.values
    if schema.layout.has_irregular_times or data.sizes["time"] == len(times):
        return data
    indices = get_grid_indices(data, schema.layout)
    data = data.drop_vars("visit", errors="ignore")
    return data.assign_coords(time=times[indices]).reindex(time=times)


def _match_visit_names(data: xr.DataArray, schema: Schema) -> xr.DataArray:
    """Give each named visit the time that the visit of that name has in the model."""
    names = get_visit_names(data)
    if not names or names == schema.visit_names:
        return data.assign_coords(time=schema.times.values) if names else data
    if not schema.visit_names:
        _check_positional_times(data, names, schema)
        return data
    time_order = ReadOptions(time_order=schema.visit_names)

    def find_visit_index(name: str) -> int:
        try:
            return int(parse_time_labels(pd.Index([name]), time_order)[0][0])
        except InputError:
            return -1

    indices = np.array([find_visit_index(name) for name in names])
    if (indices < 0).all() and data.get_index("time").equals(schema.times):
        return data  # the whole schedule, under other names
    if (is_unknown := (indices < 0) & find_observed_visits(data).any(axis=0)).any():
        raise InputError(
            f"The fit has no visit named {format_list(np.array(names)[is_unknown])}. Its visits "
            f"are {format_list(schema.visit_names, 12)}. Rename these visits, or leave them out."
        )
    data = data.isel(time=indices >= 0).drop_vars("visit")
    return as_trajectories(data.assign_coords(time=schema.times.values[indices[indices >= 0]]))


def _check_positional_times(data: xr.DataArray, names: list[str], schema: Schema) -> None:
    """Names such as pre and post are numbered 0, 1, ..., which need not be the model's times."""
    is_positional = np.array_equal(data["time"].values, np.arange(len(names)))
    has_digits = any(character.isdigit() for name in names for character in name)
    if is_positional and not has_digits and 1 < len(names) < len(schema.times):
        raise InputError(
            f"These visits are named {format_list(names)}, and the fit has the unnamed times "
            f"{format_list(map(format_time, schema.times), 12)}. Replace each name by its time."
        )


def _match_visit_columns(data: xr.DataArray, schema: Schema) -> xr.DataArray:
    """Give unnamed visits from some of the model's wide columns the times of those columns."""
    columns, fitted_columns = get_source_columns(data.attrs), get_source_columns(schema.attrs)
    is_wide = len(columns) == data.sizes["time"] and len(fitted_columns) == len(schema.times)
    if schema.visit_names or not is_wide or not set(columns) < set(fitted_columns):
        return data
    times = schema.times.values[[fitted_columns.index(name) for name in columns]]
    return as_trajectories(data.assign_coords(time=times).assign_attrs(columns="{}"))
