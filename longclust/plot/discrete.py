"""Observed values of discrete outcomes: means by visit, and stacked bars of categories."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import PercentFormatter

from longclust._kernels.runtime import Floats, Ints
from longclust.plot.inputs import SubjectSample
from longclust.plot.style import get_line_style
from longclust.plot.time_axis import MAX_MARKED_VISITS, TimeAxis, get_observation_times
from longclust.plot.value_axis import ValueAxis
from longclust.results.result import Result

MAX_BINNED_SUBJECTS = 20_000
N_IRREGULAR_BINS = 12
MAX_UNBINNED_VISITS = 60  # more visits are pooled into half this number of bins
MIN_BIN_COUNT = 5  # observations, for a marker or bar to be drawn


class BinnedValues(NamedTuple):
    """A variable's observed values, assigned to time bins. A bin is usually one visit."""

    values: Floats
    subject_indices: Ints
    visit_indices: Ints
    bin_indices: Ints
    bin_times: Floats
    bin_edges: Floats

    @classmethod
    def from_data(cls, data: xr.DataArray, variable: Hashable, time_axis: TimeAxis) -> BinnedValues:
        values = data.sel(variable=variable).values
        subjects, visits = np.nonzero(~np.isnan(values))
        x = time_axis.x
        if not time_axis.is_irregular and len(x) <= MAX_UNBINNED_VISITS:
            margin = np.diff(x).min() / 2 if len(x) > 1 else 0.5
            edges = np.concatenate([[x[0] - margin], (x[1:] + x[:-1]) / 2, [x[-1] + margin]])
            return cls(values[subjects, visits], subjects, visits, visits, x, edges)
        n_bins = N_IRREGULAR_BINS if time_axis.is_irregular else MAX_UNBINNED_VISITS // 2
        edges = np.linspace(x[0], x[-1], n_bins + 1)
        times = get_observation_times(data)[subjects, visits]
        bins = np.searchsorted(edges[1:-1], times)
        mean_times = np.bincount(bins, times, n_bins) / np.bincount(bins, minlength=n_bins).clip(1)
        return cls(values[subjects, visits], subjects, visits, bins, mean_times, edges)

    def sum_by_bin(self, weights: Floats) -> Floats:
        return np.bincount(self.bin_indices, weights, len(self.bin_times)).astype(float)


def compute_subject_weights(result: Result, sample: SubjectSample) -> Floats:
    """Weights by (cluster, subject) under which the observed means estimate the fitted means.

    A mixture uses posterior probabilities, because hard assignment exaggerates the differences.
    """
    weights = (sample.cluster_indices == np.arange(result.k)[:, None]).astype(float)
    if result.method == "mixture":
        probabilities = replace(result, data=sample.data).probabilities.values
        weights = np.where(sample.cluster_indices >= 0, probabilities.T, 0)
    if result.options.weights:
        sampling_weights = np.nan_to_num(sample.data[result.options.weights].values.astype(float))
        weights = weights * sampling_weights / sampling_weights.mean()
    return weights


def draw_observed_means(
    ax: Axes, data: xr.DataArray, binned: BinnedValues, weights: Floats, value_axis: ValueAxis
) -> None:
    """Draw each cluster's observed mean, proportion or rate as hollow markers."""
    exposure = np.ones(len(binned.values))
    if value_axis.exposure:
        by_visit = data[value_axis.exposure].broadcast_like(data.isel(variable=0, drop=True))
        exposure = by_visit.transpose("subject", "time").values.astype(float)
        exposure = exposure[binned.subject_indices, binned.visit_indices]
    marker_size = 4.5 if len(binned.bin_times) <= MAX_MARKED_VISITS else 3.2
    for j, member_weights in enumerate(weights[:, binned.subject_indices]):
        denominators = binned.sum_by_bin(member_weights * exposure)
        is_drawn = (binned.sum_by_bin(member_weights) >= MIN_BIN_COUNT) & (denominators > 0)
        means = binned.sum_by_bin(member_weights * binned.values)[is_drawn] / denominators[is_drawn]
        style: Any = get_line_style(j) | {"linestyle": "", "mfc": "white", "mew": 1, "zorder": 4}
        ax.plot(binned.bin_times[is_drawn], means, ms=marker_size, gid="observed", **style)


def draw_stacked_bars(ax: Axes, binned: BinnedValues, is_member: Any, axis: ValueAxis) -> None:
    """Draw the members' category proportions in each bin, the highest category at the bottom."""
    weights = is_member[binned.subject_indices].astype(float)
    codes = np.searchsorted(axis.levels, binned.values, "right") - 1
    counts = np.array([binned.sum_by_bin(weights * (codes == i)) for i in range(len(axis.levels))])
    is_drawn = counts.sum(axis=0) >= min(MIN_BIN_COUNT, max(is_member.sum(), 1))
    shares = counts[:, is_drawn] / counts[:, is_drawn].sum(axis=0)
    tops = shares[::-1].cumsum(axis=0)[::-1]
    edges = binned.bin_edges
    min_width = np.diff(edges).min()
    is_uniform = np.allclose(np.diff(edges), min_width)
    centers = ((edges[1:] + edges[:-1]) / 2 if is_uniform else binned.bin_times)[is_drawn]
    half_width = min_width * (0.45 if len(binned.bin_times) <= MAX_MARKED_VISITS else 0.5)
    left, right = centers - half_width, centers + half_width
    for top, share, color in zip(tops, shares, get_level_colors(axis), strict=True):
        corners = [[left, top - share], [left, top], [right, top], [right, top - share]]
        bars = np.transpose(corners, (2, 0, 1))
        ax.add_collection(PolyCollection(list(bars), facecolors=color, linewidths=0))
    ax.set(xlim=edges[[0, -1]], ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))


def get_level_colors(axis: ValueAxis) -> list[Any]:
    """Colours from light for the lowest level of `axis` to dark for the highest."""
    import seaborn as sns  # slow to import, and most reports have no categorical variable

    colormap = sns.color_palette("mako_r", as_cmap=True)
    return [tuple(color) for color in colormap(np.linspace(0.14, 0.8, len(axis.levels)))]
