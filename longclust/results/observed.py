"""Moments of each cluster's observed values, by time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.chunks import Chunk
from longclust.data.layout import pool_moments


class ObservedMoments(NamedTuple):
    """Arrays by (cluster, time, variable). Irregular times are binned to the nearest time."""

    counts: Floats
    weight: Floats  # total, of the observed values
    mean: Floats  # 0 where `weight` is 0
    sum_of_squares: Floats  # about the mean
    is_covered: Any  # whether the time is within the range of the cluster's observations

    @property
    def means(self) -> Floats:
        return np.where(self.weight > 0, self.mean, np.nan)

    @property
    def sd(self) -> Floats:
        bessel_factor = np.where(
            (self.counts > 1) & (self.weight > 0), 1 - 1 / np.maximum(self.counts, 1), np.nan
        )
        return np.sqrt(np.maximum(self.sum_of_squares, 0) / (self.weight * bessel_factor))

    @property
    def explained_share(self) -> float:
        """The share of each variable's variance, about its overall mean, that the means explain."""
        total = pool_moments(self.weight, self.mean, self.sum_of_squares)[2].sum(axis=0)
        within = self.sum_of_squares.sum(axis=(0, 1))
        n_values, has_mean = self.counts.sum(axis=(0, 1)), self.counts > 0
        # Adjust for degrees of freedom, as in adjusted R squared: bins may hold few values.
        total_df = n_values - has_mean.any(axis=0).sum(axis=0)
        within_df = np.maximum(n_values - has_mean.sum(axis=(0, 1)), 1)
        adjusted, has_variance = within * (total_df / within_df), total > 0
        if not has_variance.any():
            return 0.0
        return float(np.mean(1 - adjusted[has_variance] / total[has_variance]))

    @property
    def standard_errors(self) -> Floats:
        """Of the means, assuming known labels and values missing completely at random."""
        return self.sd / np.sqrt(np.maximum(self.counts, 1))


def prepare_observed_moments(
    chunk: Chunk, values: Floats, times: Floats
) -> Callable[[Ints, int], ObservedMoments]:
    """Precompute what partitions share, and return a function from (labels, k) to the moments."""
    is_observed, weights = ~np.isnan(values), chunk.columns.get("weight")
    filled = values if is_observed.all() else np.where(is_observed, values, 0)
    if chunk.times is not None:
        subject, visit, variable = np.nonzero(is_observed)
        centre = filled.sum(axis=(0, 1)) / np.maximum(is_observed.sum(axis=(0, 1)), 1)
        cell_weights = np.ones(len(subject)) if weights is None else weights[subject]
        deviations = values[is_observed] - centre[variable]
        cells = (subject, chunk.times[subject, visit], variable, deviations, cell_weights)
        return partial(_compute_binned_moments, cells, centre, times)
    centre = filled.sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1)
    powers = np.empty((len(values), 3, *centre.shape))
    powers[:, 0] = is_observed
    np.multiply(filled - centre, is_observed, out=powers[:, 1])
    np.square(powers[:, 1], out=powers[:, 2])
    if weights is not None:
        powers = np.concatenate([powers[:, :1], powers * weights[:, None, None, None]], axis=1)
    return partial(_compute_grid_moments, powers, centre)


def pool_observed_moments(parts: Sequence[ObservedMoments], order: Ints) -> ObservedMoments:
    """Pool the moments of several blocks, and permute the clusters by `order`."""
    if len(parts) == 1:
        return ObservedMoments(*(part[order] for part in parts[0]))
    count, weight, mean, squares, is_covered = map(np.array, zip(*parts, strict=True))
    pooled = ObservedMoments(
        count.sum(axis=0), *pool_moments(weight, mean, squares), is_covered.any(axis=0)
    )
    return pool_observed_moments([pooled], order)


def _compute_grid_moments(powers: Floats, centre: Floats, labels: Ints, k: int) -> ObservedMoments:
    indicators = (labels == np.arange(k)[:, None]).astype(float)
    sums = (indicators @ powers.reshape(len(powers), -1)).reshape(k, *powers.shape[1:])
    return _convert_sums_to_moments(sums[:, 0], *sums.swapaxes(0, 1)[-3:], centre, sums[:, 0] > 0)


def _compute_binned_moments(
    cells: tuple[Any, ...], centre: Floats, times: Floats, labels: Ints, k: int
) -> ObservedMoments:
    subject, cell_times, variable, values, weights = (part[labels[cells[0]] >= 0] for part in cells)
    shape, cluster = (k, len(times), len(centre)), labels[subject]
    time_index = np.searchsorted((times[1:] + times[:-1]) / 2, cell_times)
    flat_index = np.ravel_multi_index((cluster, time_index, variable), shape)
    terms = (None, weights, weights * values, weights * values**2)
    sums = [np.bincount(flat_index, term, np.prod(shape)).reshape(shape) for term in terms]
    min_time, max_time = np.full((k, len(centre)), np.inf), np.full((k, len(centre)), -np.inf)
    np.minimum.at(min_time, (cluster, variable), cell_times)
    np.maximum.at(max_time, (cluster, variable), cell_times)
    tolerance = 1e-9 * np.ptp(times)
    is_covered = (min_time[:, None] - tolerance <= times[:, None]) & (
        times[:, None] <= max_time[:, None] + tolerance
    )
    return _convert_sums_to_moments(*sums, centre, is_covered)


def _convert_sums_to_moments(*sums: Any) -> ObservedMoments:
    """From count, weight, the sum and sum of squares about a centre, that centre and coverage."""
    count, weight, total, squares, centre, is_covered = sums
    offset = total / np.maximum(weight, 1e-300)
    return ObservedMoments(
        count, weight, (centre + offset) * (weight > 0), squares - total * offset, is_covered
    )
