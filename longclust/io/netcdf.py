"""NetCDF files, which hold either arrays over subjects and times, or a table."""

import json
from dataclasses import replace
from typing import Any

import xarray as xr

from longclust.data.array import as_trajectories, get_bounds
from longclust.errors import InputError, format_list
from longclust.io.source import ReadRequest, SourceTable
from longclust.messages import format_option
from longclust.tabular.options import ReadOptions, as_list, check_array_size

NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf", ".cdf")
# The options that apply to a file of arrays, with their defaults.
_ARRAY_OPTIONS: Any = {"covariates": (), "bounds": None, "missing": (), "keep_codes": False}


def read_netcdf(request: ReadRequest, variables: Any) -> xr.DataArray | SourceTable:
    """Read trajectories from a file of arrays, or a table from a one-dimensional file."""
    options = request.options
    with xr.open_dataset(request.path) as dataset:
        if len(dataset.dims) == 1:
            check_array_size("The table", *dataset.sizes.values(), len(dataset.variables))
            return SourceTable(dataset.to_dataframe())
        if replace(options, **_ARRAY_OPTIONS) != ReadOptions():
            supported = format_list(map(format_option, _ARRAY_OPTIONS))
            raise InputError(f"Only these options apply to a file of arrays: {supported}.")
        if absent := [name for name in as_list(options.covariates) if name not in dataset]:
            available = format_list(dataset, 20)
            raise InputError(f"There is no {absent[0]!r}. The file has: {available}.")
        dataset = dataset.set_coords(as_list(options.covariates))
        dataset = _select_variables(dataset, as_list(variables))
        check_array_size("The file", sum(array.size for array in dataset.data_vars.values()))
        dataset = dataset.load()
    for name, array in dataset.data_vars.items():
        if len(dataset.data_vars) == 1:
            dataset.attrs |= array.attrs
        if array.ndim > 1 and (codes := [float(code) for code in as_list(options.missing)]):
            dataset[name] = array.where(~array.isin(codes))
    for role, name in (("subject", request.subject), ("time", request.time)):
        if name not in (None, role, dataset.attrs.get(f"{role}_name")):
            dataset = _assign_dimension(dataset, name, role)
    for name, coord in dataset.coords.items():  # NetCDF writes missing text as ""
        if coord.dtype.kind in "OUT" and name not in dataset.dims and (coord == "").any():
            dataset.coords[name] = coord.astype(object).where(coord != "")
    data = as_trajectories(dataset, keep_codes=options.keep_codes)
    if options.bounds is None:
        return data
    names = data["variable"].values.tolist()
    options.check_variables(names)
    new_bounds = {name: limits for name in names if (limits := options.get_bounds(name))}
    return data.assign_attrs(bounds=json.dumps(get_bounds(data) | new_bounds))


def _select_variables(dataset: xr.Dataset, requested: list[Any]) -> xr.Dataset:
    """Drop the measured variables that are not `requested`."""
    is_stacked = "variable" in dataset.dims
    array_names = [name for name in dataset if dataset[name].ndim > 1 and name != "observed_at"]
    available = dataset["variable"].values.tolist() if is_stacked else array_names
    is_ambiguous = not requested and not is_stacked and len(available) > 1
    if is_ambiguous or not set(requested) <= set(available):
        advice = f"Choose with {format_option('variables')}."
        raise InputError(f"The file's variables are {format_list(available, 20)}. {advice}")
    if is_stacked:
        return dataset.sel(variable=requested) if requested else dataset
    return dataset[(requested or array_names) + [x for x in dataset if x not in array_names]]


def _assign_dimension(dataset: xr.Dataset, name: Any, role: str) -> xr.Dataset:
    """Make `name` the dimension `role`, which is "subject" or "time"."""
    if name not in dataset.dims and (name not in dataset.variables or dataset[name].ndim != 1):
        available = format_list(dataset.dims)
        raise InputError(f"There is no dimension {name!r}. The file has: {available}.")
    dataset = dataset.swap_dims({dataset[name].dims[0]: name})
    dataset = dataset.drop_vars(role, errors="ignore").rename({name: role})
    return dataset.assign_attrs({f"{role}_name": str(name)})
