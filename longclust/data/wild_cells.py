"""Estimation of the residual thresholds above which a study's cells are wild.

For each variable, base = BASE_MULTIPLIER * the BASE_QUANTILE of the subjects' second-largest
absolute residuals. The threshold is base * MIN_GAP_RATIO**j, for the lowest j that puts it in a
gap between the sorted absolute residuals with only a few, scattered cells above it.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.data.chunks import Chunk, ChunkedData, concatenate_chunks
from longclust.data.wild_cell_detector import MIN_VISITS, WildCellDetector, compute_nanmedian

BASE_RESIDUAL_RANK = 2  # the base uses the second-largest residual, which one error cannot inflate
BASE_QUANTILE = 0.95  # of that absolute residual, over subjects
BASE_MULTIPLIER = 4.0  # times that quantile is the base, the lowest possible threshold
MIN_GAP_RATIO = 2.0  # of the smallest wild residual to the largest other one
MAX_WILD_SHARE = 0.1  # the limit on a variable's wild cells, as a share of the subjects
MIN_WILD_COUNT_LIMIT = 2  # the floor of that limit, in small studies
SUBGROUP_SHARE = 0.02  # of subjects; this many outliers of one time and sign are a real subgroup
MIN_SUBGROUP_SIZE = 4  # the floor of that number, in small studies
MIN_SUBJECTS = 12  # smaller studies are not screened
MAX_PILOT_SUBJECTS = 2000  # in the systematic subsample that gives the medians and the base
MIN_VALUES_PER_VISIT = 5  # with fewer, a common visit's median is interpolated from its neighbours
N_TIME_BINS = 10  # of equal counts, in which the medians are taken if times are irregular


def fit_wild_cell_detector(data: xr.DataArray) -> WildCellDetector | None:
    """A detector of the wild cells in `data`, or None if it has none."""
    chunks = ChunkedData.from_trajectories(data)
    step = len(data) // MAX_PILOT_SUBJECTS + 1
    pilot = concatenate_chunks(chunks.map_chunks(partial(_take_every_nth_subject, step)))
    if len(pilot.values) < MIN_SUBJECTS or pilot.values.shape[1] < MIN_VISITS:
        return None
    times, medians = _compute_median_curves(pilot, chunks.common_times)
    detector = WildCellDetector(times, medians, np.zeros(data.shape[2]))
    residuals = detector.compute_residuals(pilot.values, pilot.times)
    magnitudes = np.sort(np.nan_to_num(np.abs(residuals)), axis=1)
    bases = BASE_MULTIPLIER * np.quantile(magnitudes[:, -BASE_RESIDUAL_RANK], BASE_QUANTILE, axis=0)
    detector = replace(detector, thresholds=np.where(bases > 0, bases / MIN_GAP_RATIO, np.inf))
    candidates = np.concatenate(chunks.map_chunks(partial(_list_candidate_cells, detector)))
    thresholds = np.empty(len(bases))
    for v, base in enumerate(bases):
        thresholds[v] = _select_threshold(candidates[candidates[:, 0] == v, 1:], base, len(data))
    return replace(detector, thresholds=thresholds) if np.isfinite(thresholds).any() else None


def _take_every_nth_subject(step: int, chunk: Chunk) -> Chunk:
    return chunk.take_rows(slice(-chunk.start_index % step, None, step))


def _list_candidate_cells(detector: WildCellDetector, chunk: Chunk) -> Floats:
    """A row for each cell that `detector` flags: variable index, time index and residual."""
    is_wild = detector.detect_wild_cells(chunk.values, chunk.times)
    rows = is_wild.any(axis=(1, 2))
    times = None if chunk.times is None else chunk.times[rows]
    subjects, time_indices, variables = np.nonzero(is_wild[rows])
    if times is not None:
        time_indices = np.searchsorted(detector.times, times[subjects, time_indices])
    residuals = detector.compute_residuals(chunk.values[rows], times)[is_wild[rows]]
    return np.column_stack([variables, time_indices, residuals])


def _compute_median_curves(chunk: Chunk, common_times: Floats | None) -> tuple[Floats, Floats]:
    """Times and (time, variable) medians: by visit, or by bin if the times are irregular."""
    if chunk.times is None:
        times = np.asarray(common_times)
        medians = compute_nanmedian(chunk.values, axis=0, min_count=MIN_VALUES_PER_VISIT)
    else:
        has_time = np.isfinite(chunk.times)
        rows = np.column_stack([chunk.times[has_time], chunk.values[has_time]])
        bins = np.array_split(rows[chunk.times[has_time].argsort()], N_TIME_BINS)
        table = np.array([compute_nanmedian(bin_rows, axis=0, min_count=1) for bin_rows in bins])
        times, medians = table[:, 0], table[:, 1:]
    for curve in medians.T:
        if (is_known := ~np.isnan(curve)).any():
            curve[:] = np.interp(times, times[is_known], curve[is_known])
    return times, medians


def _select_threshold(candidates: Floats, base: float, n_subjects: int) -> float:
    """One variable's threshold from its (time index, residual) rows, or inf if none qualifies."""
    time_indices, residuals = candidates.T
    magnitudes = np.sort(np.append(np.abs(residuals), base / MIN_GAP_RATIO))
    time_sign_keys = 2 * time_indices + (residuals > 0)
    max_wild_count = max(MAX_WILD_SHARE * n_subjects, MIN_WILD_COUNT_LIMIT)
    subgroup_size = max(SUBGROUP_SHARE * n_subjects, MIN_SUBGROUP_SIZE)
    for gap_start in magnitudes[:-1][magnitudes[1:] >= MIN_GAP_RATIO * magnitudes[:-1]]:
        exponent = np.floor(np.log(gap_start * MIN_GAP_RATIO / base) / np.log(MIN_GAP_RATIO) + 1)
        threshold = base / MIN_GAP_RATIO * MIN_GAP_RATIO**exponent
        is_wild = np.abs(residuals) > threshold
        key_counts = np.unique(time_sign_keys[is_wild], return_counts=True)[1]
        if 0 < is_wild.sum() <= max_wild_count and key_counts.max() < subgroup_size:
            return float(threshold)
    return np.inf
