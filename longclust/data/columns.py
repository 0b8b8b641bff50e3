"""Access to the columns other than the measurements, which are the array's coordinates."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from longclust.data.array import coerce_to_floats, format_visit_time, list_time_varying_covariates
from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.tabular.coordinates import list_subject_covariates
from longclust.tabular.missing_codes import (
    compute_min_max,
    detect_missing_codes,
    reject_missing_codes,
)
from longclust.tabular.options import as_list


def as_tuple(names: Any) -> tuple[Any, ...]:
    """Convert None, a single item or an iterable to a tuple."""
    return tuple(as_list(names))


def format_level(level: Any) -> str:
    """A category's name, which is the same for 1, 1.0, True and "1"."""
    if isinstance(level, float | np.floating | bool | np.bool_) and float(level) % 1 == 0:
        return str(int(level))
    return str(level)


def get_column(
    data: xr.DataArray,
    name: Any,
    allow_time_varying: bool = False,
    advice: str = "Use its value at baseline.",
) -> xr.DataArray:
    """A coordinate on subject or, if `allow_time_varying`, on (subject, time) or time.

    `advice` ends the error for a column that changes within subjects and must not.
    """
    if not isinstance(name, str):
        raise InputError(
            f"Give the name of a column that was read with the data, not {type(name).__name__}. "
            "To add one, use data.assign_coords(name=('subject', values))."
        )
    dims = set(data[name].dims) if name in data.coords else set()
    if dims == {"subject"} or (allow_time_varying and dims and dims <= {"subject", "time"}):
        return data[name].transpose("subject", "time", missing_dims="ignore")
    option = select_wording(
        python=format_option("covariates", [name]),
        command_line=format_option("time_varying", [name]),
    )
    if name in data.get_index("variable") and not dims:
        raise InputError(
            f"{name} is one of the variables being clustered. To use it as a covariate, read it "
            f"with {option} and leave it out of the variables."
        )
    was_dropped = name in json.loads(data.attrs.get("varying_columns", "[]"))
    if was_dropped and allow_time_varying:
        raise InputError(
            f"{name} changes within subjects, so it was not kept. Read the data with {option}."
        )
    if was_dropped or "time" in dims:
        raise InputError(
            f"{name} changes over time within subjects, and one value per subject is needed here. "
            f"{advice}"
        )
    available_names = [*list_subject_covariates(data), *list_time_varying_covariates(data)]
    hint = f"They have {format_list(available_names, 30)}. " if available_names else ""
    raise InputError(
        f"The data have no column {name!r}. {hint}A column that changes within subjects is kept "
        f"by reading with {option}."
    )


def check_column_codes(
    data: xr.DataArray,
    name: str,
    reference_sample: NDArray[np.float64] | None = None,
    declared: Collection[str] = (),
) -> None:
    """Raise if a column holds likely missing-value codes, other than the `declared` values.

    A column shorter than `reference_sample` is pooled with it to estimate the usual range. An
    absent column is ignored here; `get_column` reports it.
    """
    if name in data.coords and not data.attrs.get("keep_codes"):
        cells = data[name].values.ravel()
        if declared:
            cells = cells[[format_level(cell) not in declared for cell in cells]]
        check_codes(name, cells, reference_sample)


def check_codes(
    name: str, cells: NDArray[Any], reference_sample: NDArray[np.float64] | None = None
) -> None:
    """Raise if the numeric entries of `cells` include likely missing-value codes."""
    if cells.dtype.kind not in "iufO":
        return
    values = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float, na_value=np.nan)
    sample = values[np.isfinite(values)]
    if reference_sample is not None and len(sample) < len(reference_sample):
        sample = np.append(sample, reference_sample)
    if codes := detect_missing_codes(sample, *compute_min_max(sample)):
        reject_missing_codes(name, sample, codes)


def expand_to_visits(values: NDArray[Any], dims: tuple[Any, ...]) -> NDArray[Any]:
    """A coordinate's values with a subject and a time axis, one of which may have length 1."""
    if dims == ("subject",):
        return values[:, None]
    return values[None] if dims == ("time",) else values


def get_numeric_column(
    data: xr.DataArray, name: str, allow_time_varying: bool = False
) -> NDArray[np.float64]:
    """A column as floats, NaN where blank. If `allow_time_varying`, it has both axes."""
    coordinate = get_column(data, name, allow_time_varying)
    if coordinate.dtype.kind in "mM":
        raise InputError(f"{name} holds dates or durations. Turn it into a number, such as years.")
    cells = coordinate.values
    if allow_time_varying:
        cells = expand_to_visits(cells, coordinate.dims)
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    values = coerce_to_floats(cells)
    if (is_text := np.isnan(values) & pd.notna(cells)).any():
        raise_if_any(data, is_text, f"{name} is {str(cells[is_text][0])!r}", "It must be a number.")
    return values


def raise_if_any(
    data: xr.DataArray, is_invalid: NDArray[np.bool_], problem: str, advice: str
) -> None:
    """Raise an InputError that names the first subject, and visit, where `is_invalid` is True."""
    if not is_invalid.any():
        return
    is_invalid = is_invalid.reshape(len(is_invalid), -1)
    i, t = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
    location = f"subject {data['subject'].values[i]}"
    if is_invalid.shape[1] > 1:
        location += f" at time {format_visit_time(data, i, t)}"
    if n_other_subjects := int(is_invalid.any(axis=1).sum()) - 1:
        location += f", and likewise for {n_other_subjects:,} more"
    raise InputError(f"{problem} for {location}. {advice}")
