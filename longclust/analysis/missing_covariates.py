"""Finding, counting and naming the subjects who lack a covariate of an analysis."""

from collections.abc import Iterable

import pandas as pd
import xarray as xr

from longclust.data.columns import get_column
from longclust.errors import InputError, format_list
from longclust.messages import format_option

MAX_LISTED_IDS = 10


def tabulate_missing_covariates(data: xr.DataArray, names: Iterable[str]) -> pd.DataFrame:
    """By (id, covariate): whether the subject lacks it."""
    ids = data.get_index("subject").rename(data.attrs["subject_name"])
    return pd.DataFrame({name: pd.isna(get_column(data, name).values) for name in names}, ids)


def list_dropped_subjects(is_missing: pd.DataFrame, missing_covariates: str) -> pd.DataFrame:
    """The rows and columns of `is_missing` with a True. Any is an error, unless "drop" is given."""
    values = is_missing.to_numpy(bool)
    dropped = is_missing.loc[values.any(axis=1), values.any(axis=0)]
    if len(dropped) and missing_covariates == "error":
        name = dropped.columns[0]
        subject, count = dropped[name].idxmax(), dropped[name].sum()
        others = f", and likewise for {count - 1:,} more" if count > 1 else ""
        raise InputError(
            f"{name} is missing or infinite for subject {subject}{others}. Fill it in, leave out "
            f"{name}, or pass {format_option('missing_covariates', 'drop')}."
        )
    return dropped


def format_missing_counts(dropped: pd.DataFrame) -> str:
    """The number of subjects who lack each covariate, as in "age (2), sex (1)"."""
    return format_list((f"{name} ({count:,})" for name, count in dropped.sum().items()), 12)


def list_dropped_ids(dropped: pd.DataFrame | None) -> list[str]:
    """A line with the ids, for printing only: notes are shared, and identify no subject."""
    if dropped is None or not len(dropped):
        return []
    return [f"Subjects who lack a covariate: {format_list(dropped.index, MAX_LISTED_IDS)}."]
