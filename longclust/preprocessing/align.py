"""Alignment of irregular visit times to a common schedule."""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.array import (
    as_trajectories,
    get_numeric_times,
    get_visit_times,
    list_time_varying_covariates,
    mark_codes_checked,
    validate_trajectories,
)
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.tabular.coordinates import DIMS, append_notes, convert_times_to_floats
from longclust.tabular.options import check_array_size
from longclust.tabular.preparation_steps import record_step


def align_visits(data: Any, times: ArrayLike, *, window: Any = None) -> xr.DataArray:
    """Give each scheduled visit the nearest observation within a window.

    An observation counts only towards the scheduled time nearest to it, so none is used twice.
    Each variable is aligned separately, and ties go to the earlier one. A time-varying covariate
    comes from the observation that was used or, if the variables used several, the nearest.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes.
    times : array-like
        The scheduled times, on the scale of the data: numbers, or dates for dates.
    window : float or Timedelta, optional
        The furthest that an observation may lie from its scheduled time; days, for dates. The
        default reaches halfway to the next visit, and equally far beyond the first and last.

    Returns
    -------
    DataArray
        Trajectories on the common schedule, with every subject. ``attrs["notes"]``, which
        `describe` prints, counts the values used and those left out.

    Examples
    --------
    >>> import longclust as lc
    >>> irregular = lc.as_trajectories([[5, 6, 8]], time=[[1, 26, 45]])
    >>> lc.align_visits(irregular, [0, 30, 60], window=7).values.ravel().tolist()
    [5.0, 6.0, nan]
    """
    data = validate_trajectories(data).compute()
    schedule = _build_schedule(times, data)
    targets = get_numeric_times(schedule)
    n_subjects, _, n_variables = data.shape
    check_array_size("The array", n_subjects, len(targets), n_variables, advice="Give fewer times.")
    observed_times = np.broadcast_to(get_numeric_times(data), data.shape[:2])
    target_indices = np.searchsorted((targets[1:] + targets[:-1]) / 2, observed_times)
    distances = np.abs(observed_times - targets[target_indices])
    windows = _compute_windows(window, targets)
    is_in_window = distances <= windows[target_indices] * (1 + 1e-9)
    cell_indices = np.arange(n_subjects)[:, None] * len(targets) + target_indices

    aligned = np.full((n_subjects * len(targets), n_variables), np.nan)
    is_observed = ~np.isnan(data.values)
    for v in range(n_variables):
        cells, sources = _find_nearest(cell_indices, distances, is_in_window & is_observed[..., v])
        aligned[cells, v] = data.values[..., v].ravel()[sources]
    n_used = np.count_nonzero(~np.isnan(aligned))
    n_outside = np.count_nonzero(is_observed[~is_in_window])
    if not n_used:
        raise InputError("No observation lies within the window of any of the given times.")

    coords: dict[Any, Any] = {name: x for name, x in data.coords.items() if "time" not in x.dims}
    coords["time"] = schedule["time"]
    shape = (n_subjects, len(targets))
    if covariate_names := list_time_varying_covariates(data):
        is_measured = is_observed.any(axis=2)
        source_indices = np.full(len(aligned), -1)
        for is_eligible in (~is_measured, is_measured):  # the second takes precedence
            cells, sources = _find_nearest(cell_indices, distances, is_in_window & is_eligible)
            source_indices[cells] = sources
        for name in covariate_names:
            values = data[name].transpose(*DIMS[:2]).values.ravel()
            values = pd.api.extensions.take(values, source_indices, allow_fill=True)
            coords[name] = xr.Variable(DIMS[:2], values.reshape(shape), data[name].attrs)
    result = xr.DataArray(aligned.reshape(*shape, -1), coords, DIMS, attrs=data.attrs)
    discarded_counts = is_observed.sum(axis=(0, 1)) - (~np.isnan(aligned)).sum(axis=0)
    numeric_window = None if window is None else windows[0]
    result = record_step(result, "align", discarded_counts, window=numeric_window)
    notes = [note for note in data.attrs["notes"].splitlines() if "own visit times" not in note]
    notes.append(
        f"Aligned to {len(targets):,} scheduled time(s): {n_used:,} value(s) were used, "
        f"{is_observed.sum() - n_used - n_outside:,} were discarded for a nearer one, and "
        f"{n_outside:,} lay outside every window."
    )
    return append_notes(mark_codes_checked(result).assign_attrs(notes=""), *notes)


def _build_schedule(times: ArrayLike, data: xr.DataArray) -> xr.DataArray:
    """An empty array that holds the scheduled times, checked and sorted."""
    times = np.atleast_1d(times)
    schedule = as_trajectories(np.zeros((1, len(times))), time=times)
    kinds = {"M": "dates", "m": "durations"}
    data_kind = kinds.get(get_visit_times(data).dtype.kind, "numbers")
    schedule_kind = kinds.get(schedule["time"].dtype.kind, "numbers")
    if data_kind != schedule_kind and (data_kind, schedule_kind) != ("durations", "numbers"):
        message = f"The data's times are {data_kind}, but the scheduled times are {schedule_kind}."
        if data_kind == "dates":
            option = format_option("since_first", True)
            message += f" For days since the first visit, read the data with {option}."
        raise InputError(message)
    return schedule


def _compute_windows(window: Any, targets: Floats) -> Floats:
    """The largest allowed distance of an observation from each scheduled time."""
    if window is None:
        if len(targets) == 1:
            raise InputError(f"A single scheduled time needs a {format_option('window')}.")
        intervals = np.pad(np.diff(targets), 1, mode="edge")
        return np.maximum(intervals[:-1], intervals[1:]) / 2
    if isinstance(window, timedelta | np.timedelta64):
        window = convert_times_to_floats(np.asarray(pd.Timedelta(window).to_timedelta64()))[()]
    if not (isinstance(window, int | float | np.number) and window >= 0):
        option = format_option("window", window)
        raise InputError(f"{option} must be a number or a duration, and not negative.")
    return np.full(len(targets), float(window))


def _find_nearest(cell_indices: Ints, distances: Floats, is_usable: Bools) -> tuple[Ints, Ints]:
    """The cells with a usable observation, and the flat index of the first nearest one in each."""
    cells, distances = cell_indices[is_usable], distances[is_usable]  # cells are sorted
    min_distances = np.full(cells.max(initial=0) + 1, np.inf)
    np.minimum.at(min_distances, cells, distances)
    nearest = np.flatnonzero(distances == min_distances[cells])
    nearest = nearest[np.diff(cells[nearest], prepend=-1) > 0]
    return cells[nearest], np.flatnonzero(is_usable)[nearest]
