"""Dimension names, and helpers for the coordinates and notes of a trajectory array."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

DIMS = ("subject", "time", "variable")
# In a result's data: a boolean coordinate on subject, True for those who lack a needed covariate.
DROPPED_COORDINATE = "has_missing_covariate"


def convert_times_to_floats(times: NDArray[Any]) -> NDArray[np.float64]:
    """Times as floats: dates become days since 1970, and durations days."""
    if times.dtype.kind == "M":
        times = times - np.datetime64("1970-01-01")
    if times.dtype.kind == "m":
        return times / np.timedelta64(1, "D")
    return times.astype(np.float64, copy=False)


def list_subject_covariates(data: xr.DataArray) -> list[Any]:
    """The names of the coordinates on `subject`, except the ids and the package's own."""
    names = (name for name in data.coords if data[name].dims == ("subject",))
    return [name for name in names if name not in ("subject", "first_visit_at", DROPPED_COORDINATE)]


def append_notes(data: xr.DataArray, *notes: str) -> xr.DataArray:
    """Append `notes` to ``data.attrs["notes"]``. Notes contain counts, never subject ids."""
    return data.assign_attrs(notes="\n".join(filter(None, [data.attrs.get("notes"), *notes])))


def format_time(time: Any) -> str:
    """Format a time without trailing zeros or a midnight time of day."""
    if isinstance(time, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
    if isinstance(time, np.timedelta64 | pd.Timedelta):
        return str(pd.Timedelta(time)).removesuffix(" 00:00:00")
    if isinstance(time, float | np.floating):
        return np.format_float_positional(time, trim="-")
    return str(time)


def downcast_number(number: float) -> float:
    """`number` as an int if it is integral, so that messages show 5 and not 5.0."""
    return int(number) if float(number).is_integer() else float(number)


def argsort_ids(ids: pd.Index) -> NDArray[np.intp]:
    """The indices that sort `ids`. Mixed types are compared by their repr."""
    try:
        return ids.argsort()
    except TypeError:
        return ids.map(repr).argsort()
