"""Normalization of recorded times, and detection of a common visit schedule."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from longclust.tabular.cells import Factor
from longclust.tabular.coordinates import convert_times_to_floats
from longclust.tabular.options import ReadOptions

# A group of times is merged if the gaps between groups are this many times its width.
_MIN_GAP_RATIO = 100


def normalize_times(
    subjects: Factor, times: Factor, options: ReadOptions
) -> tuple[Factor, NDArray[Any] | None, list[str]]:
    """Return the denoised times, each subject's origin if `since_first`, and notes.

    `subjects` and `times` must have no missing codes.
    """
    notes = []
    unmerged, origins = _subtract_origins(subjects, times) if options.since_first else (times, None)
    merged = _merge_rounding_errors(unmerged)
    if options.schedule != "own":
        merged = _merge_close_times(subjects, merged)
        if (days := _truncate_to_days(subjects, times)) is not None:
            first_days = None
            if options.since_first:
                days, first_days = _subtract_origins(subjects, days)
            n_days = len(days.levels)
            is_coarser = n_days < len(unmerged.levels) and n_days <= len(merged.levels)
            if is_coarser and (options.schedule == "common" or has_common_schedule(subjects, days)):
                merged = unmerged = days
                origins = first_days
                notes.append("Times of day were ignored: no subject has two visits on one day.")
    if n_merged := len(unmerged.levels) - len(merged.levels):
        notes.append(
            f"{n_merged:,} time(s) that differ only slightly from a visit's were joined to it."
        )
    if options.since_first:
        unit = "Days" if times.levels.dtype.kind in "mM" else "Times"
        notes.append(f"{unit} are counted from each subject's first visit.")
    return merged, origins, notes


def has_common_schedule(subjects: Factor, times: Factor) -> bool:
    """Whether a common time grid would be sufficiently full.

    A grid that is sparse from dropout qualifies, since some subject fills most of its row.
    """
    n_times = len(times.levels)
    visit_counts = np.bincount(_find_unique_visits(subjects, times) // n_times)
    fill_ratio = visit_counts.sum() / (np.count_nonzero(visit_counts) * n_times)
    return bool(fill_ratio > 0.5 or (fill_ratio > 0.1 and n_times <= 1.5 * visit_counts.max()))


def compute_visit_keys(subjects: Factor, times: Factor) -> NDArray[np.int64]:
    """An integer for each row that sorts by subject and then by time."""
    return subjects.codes.astype(np.int64, copy=False) * len(times.levels) + times.codes


def _find_unique_visits(subjects: Factor, times: Factor) -> NDArray[np.int64]:
    """The sorted, distinct visit keys."""
    keys = compute_visit_keys(subjects, times)
    n_cells = len(subjects.levels) * len(times.levels)
    if (keys[1:] > keys[:-1]).all():
        return keys
    if n_cells <= 8 * len(keys):
        grid = np.zeros(n_cells, dtype=bool)
        grid[keys] = True
        return np.flatnonzero(grid)
    keys.sort()
    return keys[np.append(True, keys[1:] != keys[:-1])]


def _preserves_visit_count(subjects: Factor, before: Factor, after: Factor) -> bool:
    return len(_find_unique_visits(subjects, after)) == len(_find_unique_visits(subjects, before))


def _subtract_origins(subjects: Factor, times: Factor) -> tuple[Factor, NDArray[Any]]:
    """The times since each subject's first visit, and that visit's time (NaN or NaT if none)."""
    first_codes = np.full(len(subjects.levels), len(times.levels))
    np.minimum.at(first_codes, subjects.codes, times.codes)
    elapsed = times.levels[times.codes] - times.levels[first_codes[subjects.codes]]
    is_duration = elapsed.dtype.kind == "m"
    factor = Factor.from_values(convert_times_to_floats(elapsed) if is_duration else elapsed)
    first_codes[first_codes == len(times.levels)] = -1
    origins = Factor(first_codes, times.levels).to_array()
    return factor.relabel(factor.levels, sort=True), origins


def _truncate_to_days(subjects: Factor, times: Factor) -> Factor | None:
    """Dates as calendar days. None if that changes nothing or merges one subject's visits."""
    if times.levels.dtype.kind != "M":
        return None
    shifted = times.levels + np.timedelta64(10, "s")  # 23:59:59 is a rounded midnight
    days = shifted.astype("M8[D]").astype(times.levels.dtype)
    if (days == times.levels).all():
        return None
    by_day = times.relabel(days)
    return by_day if _preserves_visit_count(subjects, times, by_day) else None


def _merge_rounding_errors(times: Factor) -> Factor:
    if times.levels.dtype.kind != "f":
        return times
    return _merge_level_runs(times, np.diff(times.levels) > 1e-13 * np.abs(times.levels).max())


def _merge_close_times(subjects: Factor, times: Factor) -> Factor:
    """Merge tight groups of times, unless a subject has two visits in one group."""
    numbers = convert_times_to_floats(times.levels)
    gaps = np.diff(numbers)
    sorted_gaps = np.sort(gaps)
    for min_gap in sorted_gaps[1:][sorted_gaps[1:] >= _MIN_GAP_RATIO * sorted_gaps[:-1]][::-1]:
        is_boundary = gaps >= min_gap
        widths = numbers[np.append(is_boundary, True)] - numbers[np.append(True, is_boundary)]
        if widths.max() * _MIN_GAP_RATIO <= min_gap:
            merged = _merge_level_runs(times, is_boundary)
            if _preserves_visit_count(subjects, times, merged):
                return merged
    return times


def _merge_level_runs(times: Factor, is_boundary: NDArray[Any]) -> Factor:
    """Replace each run of levels, delimited by `is_boundary`, by its most frequent member."""
    if is_boundary.all():
        return times
    run_ids = np.append(0, np.cumsum(is_boundary))
    order = np.lexsort((-np.bincount(times.codes, minlength=len(run_ids)), run_ids))
    return Factor(run_ids[times.codes], times.levels[order[np.append(True, is_boundary)]])
