"""Construction of xarray objects from arrays that are known to be aligned."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex


def create_dataset(
    data_variables: Mapping[str, Any],
    labels: Mapping[str, pd.Index],
    attrs: Mapping[Any, Any],
) -> xr.Dataset:
    """Create a Dataset from (dims, values) tuples and the `labels` of each dimension.

    `xr.Dataset` aligns and merges its arguments, which dominates the time of a small prediction.
    `xr.Coordinates` with explicit indexes does neither.
    """
    indexes: dict[Any, Any] = {dim: PandasIndex(x.rename(dim), dim) for dim, x in labels.items()}
    variables = dict(data_variables)
    for dim, index in indexes.items():
        variables[dim] = index.create_variables()[dim]
    dataset = xr.Coordinates(variables, indexes).to_dataset().reset_coords(list(data_variables))
    dataset.attrs = attrs
    return dataset


def create_array(
    values: Any, labels: Mapping[str, pd.Index], attrs: dict[Any, Any]
) -> xr.DataArray:
    """Create an unnamed DataArray, whose dimensions are the keys of `labels`."""
    array = create_dataset({"values": (tuple(labels), values, attrs)}, labels, {})["values"]
    array.name = None
    return array
