"""The subjects who lack a covariate that a model needs."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Bools
from longclust.data.columns import expand_to_visits, get_column
from longclust.data.design import find_observed_visits
from longclust.data.events import Event

TIME_VARYING_ROLES = ("adjust", "adjust_by_cluster")


def find_missing_covariates(
    data: xr.DataArray, names_by_role: Mapping[str, Iterable[str]], event: Event | None
) -> dict[str, Bools]:
    """For each covariate that some subject needs and lacks, a mask of those subjects.

    The roles are those of `ColumnEncoder.designs`.
    """
    masks: dict[str, Bools] = {}
    for role, names in names_by_role.items():
        for name in names:
            if (is_needed := _find_needed_cells(data, role, event)).any():
                column = get_column(data, name, role in TIME_VARYING_ROLES)
                is_missing = expand_to_visits(pd.isna(column.values), column.dims)
                masks[name] = masks.get(name, False) | (is_missing & is_needed).any(axis=1)
    return {name: mask for name, mask in masks.items() if mask.any()}


def combine_masks(masks: Mapping[str, Bools], subject_count: int) -> Bools:
    """The subjects who are in any of `masks`."""
    return reduce(np.logical_or, masks.values(), np.zeros(subject_count, bool))


def _find_needed_cells(data: xr.DataArray, role: str, event: Event | None) -> Bools:
    """By (subject, time or 1). A new subject without follow-up needs no covariate of the hazard."""
    if role in TIME_VARYING_ROLES:
        return find_observed_visits(data)
    if role == "event_adjust" and event:
        return event.find_followed_subjects(data)[:, None]
    return np.ones((len(data), 1), bool)
