"""Detection of wild cells: single outlying values, such as typing errors.

The rule uses no model, so it flags the same cells at every k. A cell's residual is its value minus
the median at that time, minus the subject's median of those differences.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Bools, Floats
from longclust.data.array import get_numeric_times, has_irregular_times

MIN_VISITS = 3  # a shorter series does not show which of its values is the outlier
VISITS_PER_WILD_CELL = 4  # a series with more than one outlier per this many values has none wild
MIN_WILD_CELL_LIMIT = 1  # the number of wild cells allowed in a series, however short
MAX_WILD_CELL_LIMIT = 2  # the number of wild cells allowed in a series, however long


@dataclass(frozen=True, eq=False)
class WildCellDetector:
    """The median curves and residual thresholds that define a study's wild cells."""

    times: Floats
    medians: Floats  # (time, variable)
    thresholds: Floats  # by variable, for the absolute residual

    def compute_residuals(self, values: Floats, times: Floats | None) -> Floats:
        """Each cell's residual, or NaN in a series of fewer than MIN_VISITS values."""
        differences = values - self._interpolate_medians(times)
        return differences - compute_nanmedian(differences, axis=1, min_count=MIN_VISITS)[:, None]

    def detect_wild_cells(self, values: Floats, times: Floats | None) -> Bools:
        """Whether each cell is wild, by (subject, time, variable)."""
        differences = values - self._interpolate_medians(times)
        ranges = np.fmax.reduce(differences, axis=1) - np.fmin.reduce(differences, axis=1)
        rows = np.flatnonzero((ranges > self.thresholds).any(axis=1))
        row_times = None if times is None else times[rows]
        magnitudes = np.abs(self.compute_residuals(values[rows], row_times))
        is_outlier = magnitudes > self.thresholds
        max_counts = np.isfinite(magnitudes).sum(axis=1, keepdims=True) // VISITS_PER_WILD_CELL
        max_counts = max_counts.clip(MIN_WILD_CELL_LIMIT, MAX_WILD_CELL_LIMIT)
        is_wild = np.zeros(values.shape, bool)
        is_wild[rows] = is_outlier & (is_outlier.sum(axis=1, keepdims=True) <= max_counts)
        return is_wild

    def mask_wild_cells(self, data: xr.DataArray) -> xr.DataArray:
        """`data` with NaN in its wild cells. A Dask array stays lazy."""
        times = get_numeric_times(data) if has_irregular_times(data) else None
        if data.chunks is None:
            return data.copy(deep=False, data=self._mask_values(data.values, times))
        values = data.chunk(time=-1, variable=-1).data
        return data.copy(deep=False, data=values.map_blocks(self._mask_values, None, dtype=float))

    def _mask_values(self, values: Floats, times: Floats | None) -> Floats:
        return np.where(self.detect_wild_cells(values, times), np.nan, values)

    def _interpolate_medians(self, times: Floats | None) -> Floats:
        if times is None:
            return self.medians
        return np.stack([np.interp(times, self.times, curve) for curve in self.medians.T], axis=2)


def compute_nanmedian(values: Floats, axis: int, min_count: int) -> Floats:
    """As np.nanmedian, but faster for many short series, and NaN below `min_count` values."""
    ordered = np.sort(values, axis)
    counts = (~np.isnan(values)).sum(axis, keepdims=True)
    low = np.take_along_axis(ordered, (counts - 1) // 2, axis)
    high = np.take_along_axis(ordered, counts // 2, axis)
    return np.where(counts >= min_count, (low + high) / 2, np.nan).squeeze(axis)
