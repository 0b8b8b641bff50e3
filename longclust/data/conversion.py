"""Conversion of arrays, datasets and tables to the dimensions subject, time and variable."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.errors import InputError, format_list
from longclust.tabular.coordinates import DIMS
from longclust.tabular.frame_conversion import as_pandas
from longclust.tabular.long import read_long
from longclust.tabular.options import ReadOptions
from longclust.tabular.table import InputTable, find_name_indices
from longclust.tabular.wide import read_wide


def to_labelled_array(values: Any, keep_codes: bool) -> xr.DataArray:
    """Convert any accepted input to a DataArray with the dimensions DIMS, each with an index."""
    values = as_pandas(values)
    if isinstance(values, pd.DataFrame):
        return read_frame(values, ReadOptions(keep_codes=keep_codes))
    if isinstance(values, xr.Dataset):
        values = _convert_dataset(values)
    if not isinstance(values, xr.DataArray):
        values = _convert_array(values)
    if values.dims != DIMS:
        values = _normalize_dims(values)
    if not all(dim in values.xindexes for dim in DIMS):
        defaults = _create_default_labels(values.shape, values.name)
        values = values.assign_coords({d: defaults[d] for d in DIMS if d not in values.xindexes})
    return values


def _create_default_labels(shape: tuple[int, ...], name: Hashable = None) -> dict[str, Any]:
    """Labels by dimension. A single variable is called `name`, if that is a string."""
    variables = [f"y{v + 1}" for v in range(shape[2])]
    if shape[2] == 1 and isinstance(name, str):
        variables = [name]
    return {"subject": pd.RangeIndex(shape[0]), "time": np.arange(shape[1]), "variable": variables}


def read_frame(
    frame: pd.DataFrame,
    options: ReadOptions,
    key_names: tuple[str, str] = ("subject", "time"),
    variables: Iterable[Any] = (),
) -> xr.DataArray:
    """Read a table as long if it has the columns `key_names`, or subject and time; else as wide.

    The measurements of a long table are those of `variables` that it has, if it has any.
    """
    table = InputTable(frame, options)
    for subject, time in (key_names, ("subject", "time")):
        if {subject, time} <= {*frame.columns, *frame.index.names}:
            variable_names = [name for name in variables if find_name_indices(name, table.names)]
            return read_long(table, subject, time, variable_names)
    return read_wide(table, None, None)


def _convert_dataset(dataset: xr.Dataset) -> xr.DataArray:
    measurements = [name for name in dataset if dataset[name].ndim > 1 and name != "observed_at"]
    if len({frozenset(dataset[name].dims) for name in measurements}) != 1:
        raise InputError(
            "The Dataset's measurements must be arrays over the same subjects and times. "
            f"Select them from: {format_list(dataset, 12)}."
        )
    dataset = dataset.set_coords([name for name in dataset if name not in measurements])
    if len(measurements) == 1:
        return dataset[measurements[0]].assign_attrs(dataset.attrs)
    if dataset[measurements[0]].ndim > 2:
        names = format_list(measurements)
        raise InputError(f"The Dataset holds several 3-D arrays. Select one: {names}.")
    return dataset.to_dataarray("variable")


def _convert_array(values: Any) -> xr.DataArray:
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    if not hasattr(values, "dask"):
        try:
            values = np.asarray(values)
        except ValueError:
            raise InputError(
                "The trajectories differ in length. Put NaN where a visit was missed."
            ) from None
    if values.ndim not in (2, 3):
        raise InputError(
            "Trajectories must be subject x time, or subject x time x variable, but these have "
            f"shape {values.shape}. For a file use read(), and for a table from_long() or "
            "from_wide()."
        )
    values = values if values.ndim == 3 else values[..., None]
    data = xr.DataArray(values, _create_default_labels(values.shape), DIMS)
    data.name = None  # otherwise it is that of a Dask array's graph
    return data


def _normalize_dims(data: xr.DataArray) -> xr.DataArray:
    """Rename and transpose to DIMS. An unknown dimension takes the first absent name."""
    for dim in ("subject", "variable"):
        if dim in data.coords and data[dim].ndim == 0:
            data = data.expand_dims(dim)
    unknown_dims: list[Hashable] = [dim for dim in data.dims if dim not in DIMS]
    absent_dims = [dim for dim in DIMS if dim not in data.dims]
    are_default_names = all(str(dim).startswith("dim_") for dim in unknown_dims)
    added_dims = absent_dims[len(unknown_dims) :]
    is_ambiguous = len(unknown_dims) > 1 and not are_default_names
    if data.ndim > 3 or added_dims not in ([], ["variable"]) or is_ambiguous:
        raise InputError(
            f"The dimensions are {data.dims}, and must be subject, time and, optionally, "
            "variable. Name them, as in data.rename(id='subject', week='time')."
        )
    renames = dict(zip(unknown_dims, absent_dims, strict=False))
    attrs = {f"{role}_name": str(dim) for dim, role in renames.items() if role != "variable"}
    data = data.drop_vars(absent_dims, errors="ignore").rename(renames)
    data = data.expand_dims(added_dims).transpose(*DIMS)
    return data if are_default_names else data.assign_attrs(attrs)
