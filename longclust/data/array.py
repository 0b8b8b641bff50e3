"""Validation of the subject x time x variable array, and accessors for its metadata."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from longclust.data.conversion import to_labelled_array
from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.tabular.coordinates import (
    DIMS,
    DROPPED_COORDINATE,
    append_notes,
    argsort_ids,
    convert_times_to_floats,
    format_time,
)
from longclust.tabular.missing_codes import (
    compute_min_max,
    detect_missing_codes,
    reject_missing_codes,
)
from longclust.tabular.options import ReadOptions
from longclust.tabular.times import parse_time_labels

_DEFAULT_ATTRS = {"subject_name": "subject", "time_name": "time", "notes": ""}
_LAZY_SAMPLE_SIZE = 2_000_000  # values; a Dask array with fewer is checked exactly as in memory
_TAIL_SIZE = 20  # values at each end of a block that are kept in the sample


def as_trajectories(values: Any, *, time: Any = None, keep_codes: bool = False) -> xr.DataArray:
    """Check trajectories and return them as a subject x time x variable array.

    Parameters
    ----------
    values : array-like, DataArray, Dataset or DataFrame
        A plain array is subject x time, or subject x time x variable, with NaN or a mask where
        nothing was measured. A DataArray may have its dimensions in any order. A Dataset gives
        one variable for each of its arrays over subject and time. A pandas, polars or Arrow
        table is long if it has columns named ``subject`` and ``time``, and wide otherwise.
    time : array-like, optional
        The time of each visit, or a subject x time array of each subject's own times.
        The default is the array's own times, or 0, 1, 2, ...
    keep_codes : bool
        Take values such as -99 or 999 as measurements even if they lie far outside the rest.
        The returned array remembers this choice.

    Returns
    -------
    DataArray
        Float64, sorted by subject and time. It may share memory with ``values``. A Dask array
        stays lazy, and its values are checked by the first analysis that reads them.

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.as_trajectories([[5, 6, 8], [4, float("nan"), 3]], time=[0, 4, 12])
    >>> dict(data.sizes)
    {'subject': 2, 'time': 3, 'variable': 1}
    """
    data = to_labelled_array(values, keep_codes)
    if DROPPED_COORDINATE in data.coords:  # it describes an earlier fit
        data = data.drop_vars(DROPPED_COORDINATE)
    if time is not None:
        data = _assign_times(data, time)
    if data.dtype != np.float64:
        data = _convert_to_floats(data)
    if 0 in data.shape:
        raise InputError(f"The data hold no {DIMS[data.shape.index(0)]}s.")
    data = _validate_and_sort_labels(data)
    if not _DEFAULT_ATTRS.keys() <= data.attrs.keys():
        data = data.assign_attrs(_DEFAULT_ATTRS | data.attrs)
    if keep_codes:
        data = data.assign_attrs(keep_codes=1)
    if data.chunks is None:
        if has_irregular_times(data):
            data = _sort_irregular_visits(data)
        _check_values(data)
    return data


def validate_trajectories(values: Any) -> xr.DataArray:
    """`as_trajectories`, with the values of a Dask array checked too, in one pass over it."""
    data = as_trajectories(values)
    if data.chunks is None or data.attrs.get("codes_checked"):
        return data
    _check_lazy_values(data)
    return mark_codes_checked(data)


def mark_codes_checked(data: xr.DataArray) -> xr.DataArray:
    """Exempt values derived from checked ones from the search for missing-value codes.

    A difference of -99 is not a code. Unlike ``keep_codes``, this does not exempt covariates.
    """
    return data.assign_attrs(codes_checked=1)


def has_irregular_times(data: xr.DataArray) -> bool:
    """Whether each subject has its own visit times, held in ``observed_at``."""
    return "observed_at" in data.coords


def get_categories(data: xr.DataArray | xr.Dataset) -> dict[str, list[str]]:
    """For each variable whose values are the codes 0, 1, ... of categories, their names."""
    return _get_variable_attr(data, "categories")


def get_bounds(data: xr.DataArray | xr.Dataset) -> dict[str, tuple[float | None, float | None]]:
    """For each censored variable, its floor and ceiling, with None for an open end."""
    return {name: (low, high) for name, (low, high) in _get_variable_attr(data, "bounds").items()}


def list_time_varying_covariates(data: xr.DataArray | xr.Dataset) -> list[str]:
    """The names of the covariates that have a value for each subject and time."""
    names = (name for name in data.coords if set(data[name].dims) == {"subject", "time"})
    return [str(name) for name in names if name != "observed_at"]


def list_levels(covariate: xr.DataArray) -> list[Any]:
    """A covariate's distinct values: in the order of its "categories" attr, or else sorted."""
    distinct = pd.Index(pd.unique(covariate.values.ravel())).dropna()
    declared = [x for x in json.loads(covariate.attrs.get("categories", "[]")) if x in distinct]
    return declared + [x for x in distinct[argsort_ids(distinct)] if x not in declared]


def require_common_times(data: xr.DataArray, operation: str) -> None:
    """Raise an InputError that names `operation` if the visit times differ between subjects."""
    if has_irregular_times(data):
        remedy = select_wording(python="align_visits(data, times)", command_line="--align")
        raise InputError(
            f"{operation} needs the same visit times for all subjects, and these subjects have "
            f"their own. Put them on one schedule with {remedy}."
        )


def get_numeric_times(data: xr.DataArray) -> NDArray[np.float64]:
    """Times as floats, of shape (time,), or (subject, time) if subjects have their own."""
    return convert_times_to_floats(get_visit_times(data).values)


def get_visit_times(data: xr.DataArray) -> xr.Variable:
    """The subjects' own times if they have them, and the common ones otherwise."""
    return data.coords.variables["observed_at" if has_irregular_times(data) else "time"]


def format_visit_time(data: xr.DataArray, subject_index: Any, visit_index: Any) -> str:
    """The time of one subject's visit, as text for a message."""
    times = np.broadcast_to(get_visit_times(data).values, data.shape[:2])
    return format_time(times[subject_index, visit_index])


def coerce_to_floats(cells: NDArray[Any]) -> NDArray[np.float64]:
    """`cells` as floats, with NaN for any that is not a number."""
    numbers = pd.to_numeric(pd.Series(cells.ravel(), dtype=object), errors="coerce")
    return numbers.to_numpy(np.float64, na_value=np.nan).reshape(cells.shape)


def _get_variable_attr(data: xr.DataArray | xr.Dataset, attr: str) -> dict[str, Any]:
    stored = json.loads(data.attrs.get(attr, "{}"))
    names = np.atleast_1d(data["variable"].values).tolist() if stored else []
    return {name: stored[str(name)] for name in names if str(name) in stored}


def _assign_times(data: xr.DataArray, time: Any) -> xr.DataArray:
    time = np.asarray(time)
    data = data.drop_vars(["observed_at", "visit", "first_visit_at"], errors="ignore")
    if time.shape == data.shape[1:2]:
        return data.assign_coords(time=time)
    if time.shape == data.shape[:2] and time.dtype.kind in "iufmM":
        return data.assign_coords(time=np.arange(data.shape[1]), observed_at=(DIMS[:2], time))
    raise InputError(
        f"time= has shape {time.shape}. Give {data.shape[1]} times, one for each visit, or a "
        f"{data.shape[0]} x {data.shape[1]} array of each subject's own times."
    )


def _convert_to_floats(data: xr.DataArray) -> xr.DataArray:
    if data.dtype.kind == "b":
        names = {str(name): ["False", "True"] for name in data["variable"].values}
        return data.astype(np.float64).assign_attrs(categories=json.dumps(names))
    if data.dtype.kind in "iuf":
        return data.astype(np.float64)
    if data.dtype.kind not in "OUST":
        raise InputError(f"Measurements must be real numbers, not {data.dtype}.")
    cells = data.values.astype(object)
    numbers = coerce_to_floats(cells)
    if (is_text := np.isnan(numbers) & pd.notna(cells)).any():
        raise InputError(
            f"{_describe_first_cell(data, is_text)} is {cells[is_text][0]!r}, which is not a "
            "number. Put NaN where nothing was measured."
        )
    return data.copy(data=numbers)


def _validate_and_sort_labels(data: xr.DataArray) -> xr.DataArray:
    dtype = data.coords.variables["time"].dtype
    if dtype.kind not in "iufmM" or isinstance(dtype, pd.DatetimeTZDtype):
        data = _parse_time_labels(data)
    for dim in DIMS:
        index = data.get_index(dim)
        if isinstance(index, pd.MultiIndex):
            raise InputError(f"Each {dim} needs a single label, not a MultiIndex.")
        if isinstance(index, pd.CategoricalIndex):
            data = data.assign_coords({dim: np.asarray(index)})
            index = data.get_index(dim)
        if index.hasnans or (index.dtype.kind == "f" and np.isinf(index).any()):
            raise InputError(f"A {dim} has a missing or infinite label. Label it or drop it.")
        if not index.is_unique:
            duplicates = format_list(map(format_time, index[index.duplicated()].unique()))
            raise InputError(f"Each {dim} must appear once, but these are repeated: {duplicates}.")
        if dim != "variable" and not index.is_monotonic_increasing:
            data = data.isel({dim: argsort_ids(index)})
    return data


def _parse_time_labels(data: xr.DataArray) -> xr.DataArray:
    index = data.get_index("time")
    times, has_visit_names, note = parse_time_labels(index, ReadOptions())
    data = append_notes(data.assign_coords(time=times), note)
    if has_visit_names:
        data = data.assign_coords(visit=("time", np.asarray(index, dtype=object)))
    return data


def _sort_irregular_visits(data: xr.DataArray) -> xr.DataArray:
    """Sort each subject's visits by ``observed_at``, with the untimed ones last."""
    if data["observed_at"].dims != DIMS[:2] or data["observed_at"].dtype.kind not in "iufmM":
        raise InputError("observed_at must hold numbers or dates, by subject and time.")
    times = get_numeric_times(data)
    is_untimed = ~np.isfinite(times)
    if np.isinf(times).any() or not np.isnan(data.values[is_untimed]).all():
        is_invalid = np.isinf(times)[..., None] | (is_untimed[..., None] & ~np.isnan(data.values))
        subject = data["subject"].values[np.argwhere(is_invalid)[0, 0]]
        raise InputError(f"A visit of subject {subject} has no finite time in observed_at.")
    if ((times[:, 1:] > times[:, :-1]) | is_untimed[:, 1:]).all():
        return data
    order = np.argsort(times, axis=1)
    observed_at = np.take_along_axis(data["observed_at"].values, order, axis=1)
    data = data.copy(data=np.take_along_axis(data.values, order[..., None], axis=1))
    data = data.assign_coords(observed_at=(DIMS[:2], observed_at))
    for name in list_time_varying_covariates(data):
        values = np.take_along_axis(data[name].transpose(*DIMS[:2]).values, order, axis=1)
        data.coords[name] = (DIMS[:2], values, data[name].attrs)
    is_duplicate = observed_at[:, 1:] == observed_at[:, :-1]
    if is_duplicate.any():
        cell = _describe_first_cell(data, is_duplicate[..., None])
        raise InputError(f"{cell} was measured twice. Keep one value.")
    return data


def _check_values(data: xr.DataArray) -> None:
    values = extremes = data.values
    if values.shape[2] > 1:  # variables are interleaved, so reducing over subjects first is faster
        extremes = np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])
    for v in range(values.shape[2]):
        _check_variable(data, v, values[..., v], extremes[..., v])


def _check_lazy_values(data: xr.DataArray) -> None:
    """Check a Dask array in one pass, from a sample of each block that keeps both tails."""
    import dask

    stride = data.size // _LAZY_SAMPLE_SIZE + 1
    blocks = data.chunk(variable=-1).data.to_delayed().ravel()
    samples = dask.compute(*(dask.delayed(_sample_with_tails)(block, stride) for block in blocks))
    for v, variable_samples in enumerate(zip(*samples, strict=True)):
        sample = np.concatenate(variable_samples)
        _check_variable(data, v, sample, extremes=sample)


def _sample_with_tails(block: NDArray[np.float64], stride: int) -> list[NDArray[np.float64]]:
    """For each variable, every `stride`-th of its sorted values, and all of the extreme ones."""
    samples = []
    for values in np.moveaxis(block, 2, 0):
        ordered = np.sort(values[~np.isnan(values)])
        is_sampled = np.zeros(len(ordered), bool)
        is_sampled[::stride] = is_sampled[:_TAIL_SIZE] = is_sampled[-_TAIL_SIZE:] = True
        samples.append(ordered[is_sampled])
    return samples


def _check_variable(data: xr.DataArray, v: int, sample: NDArray, extremes: NDArray) -> None:
    """Check variable `v` from a `sample` of its values. `extremes` has the sample's min and max."""
    low, high = compute_min_max(extremes)
    if np.isinf(low) or np.isinf(high):
        cell = _describe_first_cell(data, np.asarray(np.isinf(data.data)))
        option = format_option("missing", ["inf", "-inf"])
        python_remedy = f"{option} when reading a table, NaN in an array"
        remedy = select_wording(python=python_remedy, command_line=option)
        raise InputError(f"{cell} is infinite. Correct it, or treat it as missing: {remedy}.")
    if data.attrs.get("keep_codes") or data.attrs.get("codes_checked"):
        return
    if codes := detect_missing_codes(sample, low, high):
        code_count = int(np.isin(data.data[..., v], codes).sum())
        reject_missing_codes(data["variable"].values[v], sample, codes, code_count)


def _describe_first_cell(data: xr.DataArray, mask: NDArray[np.bool_]) -> str:
    """The variable, subject and time of the first cell where `mask` is True."""
    i, t, v = np.unravel_index(mask.argmax(), mask.shape)
    subject, variable = data["subject"].values[i], data["variable"].values[v]
    return f"{variable} of subject {subject} at time {format_visit_time(data, i, t)}"
