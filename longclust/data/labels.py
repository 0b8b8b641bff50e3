"""Matching a partition to a study's subjects, and labelling values derived from a study."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats, Ints
from longclust.data.array import mark_codes_checked, validate_trajectories
from longclust.errors import InputError, format_list
from longclust.tabular.coordinates import DIMS


def match_partition(values: Any, groups: Any) -> tuple[xr.DataArray, Ints]:
    """Trajectories, and groups numbered from 0. Ungrouped subjects get -1 and NaN values.

    `groups` names a coordinate, is indexed by subject, or is in the order of `values`.
    """
    data = validate_trajectories(values)
    subjects = data.get_index("subject")
    if isinstance(groups, str):
        if groups not in data.coords or data[groups].dims != ("subject",):
            names = format_list(name for name in data.coords if data[name].dims == ("subject",))
            raise InputError(f"{groups!r} is not a subject column. Choose from {names}.")
        groups = data[groups]
    if isinstance(groups, xr.DataArray) and groups.ndim == 1:
        groups = groups.to_series() if groups.dims[0] in groups.coords else groups.values
    if not isinstance(groups, pd.Series):
        if isinstance(values, pd.DataFrame):
            raise InputError("With a table, give the groups as a column name or a Series by id.")
        if np.ndim(groups) != 1 or len(groups) != len(subjects):
            raise InputError(f"Give one group for each of the {len(subjects):,} subjects.")
        index = subjects
        if isinstance(values, xr.DataArray | xr.Dataset):
            dim = "subject" if "subject" in values.dims else data.attrs["subject_name"]
            if dim in values.dims:
                index = values.get_index(dim)
        groups = pd.Series(groups, index=index)
    if not groups.index.is_unique or not subjects.isin(groups.index).all():
        duplicates = groups.index[groups.index.duplicated()]
        invalid_ids = format_list(subjects.difference(groups.index).append(duplicates))
        raise InputError(f"Each subject needs exactly one group, unlike {invalid_ids}.")
    groups = groups.reindex(subjects)
    codes = pd.factorize(groups.where(~groups.isin([-1])))[0].astype(np.int64)
    if codes.max() < 0:
        raise InputError("No subject has a group.")
    if codes.min() < 0:
        data = data.where(xr.DataArray(codes >= 0, dims="subject"))
    return data, codes


def attach_labels(values: Floats, like: xr.DataArray) -> xr.DataArray:
    """Wrap derived `values` in the coordinates and attrs of `like`."""
    return mark_codes_checked(xr.DataArray(values, like.coords, DIMS, attrs=like.attrs))
