"""Whether the density of subjects has a valley between two clusters, as between distinct groups.

A mixture may fit better with more clusters only because they partition a continuum, and then there
is no valley. If groups differ only in spread, the valley is in the logarithm of the squared
distance from the centre. Discrete values have gaps of their own, so there the overlap decides.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from longclust import thresholds
from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.models.clusters import ClusterModel, MixtureFit

SD_QUANTILES = (0.1, 0.9)  # a cluster's SD along the axis is estimated from this range
SD_QUANTILE_RANGE = 2.563  # the width of that range in SDs, for a normal distribution
VALLEY_GRID_POINTS = 21  # at which the density between two clusters' medians is evaluated


class ClusterPair(NamedTuple):
    """Two clusters, and the subjects' positions on the axis that best separates them."""

    first: int
    second: int
    axis: str  # "location" or "spread"
    positions: Floats  # by subject: 0 at the first cluster's average, and 1 at the second's
    distance: float  # between the clusters, in within-cluster SDs
    is_distinct: bool


def measure_cluster_pairs(clusters: ClusterModel, block: Block) -> list[ClusterPair]:
    """Measure the separation of every pair of clusters on the subjects of `block`."""
    memberships = np.nan_to_num(clusters.classify_subjects(block).memberships)
    weights = memberships * block.weights / (block.likelihood_scale * block.design_effect)
    if isinstance(clusters, MixtureFit) and clusters.normal_outcome is None:
        return _measure_by_likelihood(clusters, block.with_layout(clusters.layout), weights)
    squared, points, node_offsets = _compute_node_distances(clusters, block)
    by_cluster = np.split(squared, node_offsets[1:-1])
    nearest_nodes = np.array([part.argmin(axis=0) for part in by_cluster]) + node_offsets[:-1, None]
    squared = np.take_along_axis(squared, nearest_nodes, axis=0)
    norms = np.square(points).sum(axis=1)
    squared_node_distances = np.maximum(norms[:, None] + norms - 2 * points @ points.T, 1e-12)
    cell_counts = np.maximum(block.with_layout(clusters.layout).free_cell_counts, 1)
    outcome = clusters.normal_outcome if isinstance(clusters, MixtureFit) else None
    cluster_pairs = []
    for (a, b), coverage in _compute_coverage(clusters, block).items():
        pair_weights = weights[[a, b]]
        axis_length = np.sqrt(squared_node_distances[nearest_nodes[a], nearest_nodes[b]])
        # Exclude subjects unobserved where the means differ: they always project between the two.
        is_informative = (
            coverage
            >= _estimate_median_and_sd(coverage, pair_weights.sum(axis=0))[0]
            * thresholds.MIN_RELATIVE_COVERAGE
        )
        projections = (squared[a] - squared[b]) / (axis_length * np.maximum(coverage, 1e-12))
        candidates = [
            measure_valley(
                a, b, "location", np.where(is_informative, projections, np.nan), pair_weights
            )
        ]
        if outcome and outcome.free_parameters.scales:
            projections = np.log(np.minimum(squared[a], squared[b]) / cell_counts + 1e-12)
            candidates.append(measure_valley(a, b, "spread", projections, pair_weights))
        cluster_pairs.append(max(candidates, key=lambda pair: (pair.is_distinct, pair.distance)))
    return cluster_pairs


def count_groups(clusters: ClusterModel, block: Block) -> int:
    """The number of groups that remain after merging every pair that is not distinct."""
    groups = np.arange(clusters.k)
    for pair in measure_cluster_pairs(clusters, block) if clusters.k > 1 else []:
        if not pair.is_distinct:
            groups[groups == groups[pair.second]] = groups[pair.first]
    return len(set(groups))


def _measure_by_likelihood(fit: MixtureFit, block: Block, weights: Floats) -> list[ClusterPair]:
    """For a GLMM, the axis is the log-likelihood ratio per observed cell."""
    log_densities = fit.mixture.trajectory.evaluate_densities(block).log_densities
    # These ignore predictors and events, which do not make trajectories more distinct.
    posteriors = softmax(log_densities + np.log(fit.sizes + 1e-100)[:, None], axis=0)
    roots = np.sqrt(posteriors * block.weights)
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) + 1e-100
    counts = np.where(block.observed_counts > 0, block.observed_counts, np.nan)
    is_continuous, cluster_pairs = set(fit.families.values()) == {"normal"}, []
    for a, b in combinations(range(fit.k), 2):
        ratios = (log_densities[b] - log_densities[a]) / counts
        pair = measure_valley(a, b, "location", ratios, weights[[a, b]])
        if not is_continuous:  # two normal groups d SDs apart have the overlap exp(-d^2 / 8)
            distance = float(np.sqrt(-8 * np.log(np.clip(roots[a] @ roots[b], 1e-100, 1))))
            is_distinct = distance > thresholds.MIN_DISCRETE_DISTANCE
            pair = pair._replace(distance=distance, is_distinct=is_distinct)
        cluster_pairs.append(pair)
    return cluster_pairs


def _compute_node_distances(clusters: ClusterModel, block: Block) -> tuple[Floats, Floats, Ints]:
    """Squared distances from each quadrature node, the whitened nodes, and offsets by cluster."""
    outcome = clusters.normal_outcome if isinstance(clusters, MixtureFit) else None
    if outcome is None:
        metric, times = clusters.metric, clusters.layout.times
        points = metric.whiten_values(np.nan_to_num(metric.compute_standardized_means(times)))
        squared = np.nan_to_num(
            metric.compute_squared_distances(block.with_layout(metric.layout)), posinf=0
        )
        return squared, points, np.arange(clusters.k + 1)
    quadrature = outcome.means.quadrature
    squared = (
        outcome.compute_squared_distances(block) * outcome.scales[quadrature.node_clusters, None]
    )
    points = outcome.whiten_values(outcome.means.compute_node_curves(outcome.layout.grid.times))
    return squared, points, quadrature.node_offsets


def _compute_coverage(clusters: ClusterModel, block: Block) -> dict[tuple[int, int], Floats]:
    """By pair and subject: the squared distance between the two means on its observed cells.

    It is up to a factor, and comes from the subject's distances from them and from their midpoint.
    """
    k = clusters.k
    index_pairs = list(combinations(range(k), 2))
    outcome = clusters.normal_outcome if isinstance(clusters, MixtureFit) else None
    if outcome is None or not (block.has_gaps or block.layout.has_irregular_times):
        return dict.fromkeys(
            index_pairs, np.maximum(block.free_cell_counts, 1) / block.layout.n_free_cells
        )
    centres = outcome.means.with_degrees((0,) * k).coefficients
    combination_matrix = np.vstack(
        [np.eye(k), *(np.eye(k)[[a, b]].mean(axis=0) for a, b in index_pairs)]
    )
    means = replace(
        outcome.means,
        coefficients=centres @ combination_matrix.T,
        degrees=(0,) * len(combination_matrix),
    )
    # With the same covariate effects for all, they cancel.
    outcome = outcome.take_clusters(np.zeros(len(combination_matrix), int))
    squared = replace(
        outcome, means=means, scales=np.ones(len(combination_matrix))
    ).compute_squared_distances(block)
    return {
        (a, b): squared[a] + squared[b] - 2 * squared[k + m] for m, (a, b) in enumerate(index_pairs)
    }


def measure_valley(
    first: int, second: int, axis: str, projections: Floats, weights: Floats
) -> ClusterPair:
    """Compare the kernel density at the two medians with that at the implied minimum."""
    is_finite = np.isfinite(projections)
    if not is_finite.any():
        return ClusterPair(first, second, axis, projections, 0.0, False)
    weights = weights[:, is_finite]
    sizes = weights.sum(axis=1) + 1e-12
    centres, sds = np.array(
        [
            _estimate_median_and_sd(projections[is_finite], cluster_weights)
            for cluster_weights in weights
        ]
    ).T
    prior_size = thresholds.SD_PRIOR_SIZE
    prior_squares = prior_size * sizes @ sds**2 / sizes.sum()
    sds = np.sqrt((sizes * sds**2 + prior_squares) / (sizes + prior_size))
    span = centres[1] - centres[0] or 1e-12
    positions = (projections - centres[0]) / span
    sds = np.maximum(sds / abs(span), 1e-6)
    bandwidth = thresholds.DENSITY_BANDWIDTH * np.sqrt(np.mean(sds**2))
    grid = np.linspace(0, 1, VALLEY_GRID_POINTS)
    smoothed_sds = np.hypot(sds, bandwidth)[:, None]
    smoothed_density = sizes @ (
        bandwidth / smoothed_sds * np.exp(-(((grid - [[0], [1]]) / smoothed_sds) ** 2) / 2)
    )
    valley_index = 1 + smoothed_density[1:-1].argmin()
    kernel = np.exp(
        -(((positions[is_finite] - grid[[0, valley_index, -1], None]) / bandwidth) ** 2) / 2
    )
    counts = kernel @ weights.sum(axis=0)
    expected_ratio = smoothed_density[valley_index] / smoothed_density[[0, -1]].min()
    peak = max(counts[[0, 2]].min(), 1e-12)
    valley, expected = counts[1], expected_ratio * peak
    # A kernel count's variance is about its mean over the square root of 2.
    valley_z = (peak - valley) / np.sqrt((peak + valley) / np.sqrt(2))
    excess_z = (valley - expected) / np.sqrt((expected * (1 + expected_ratio) + 0.5) / np.sqrt(2))
    distance = thresholds.DENSITY_BANDWIDTH / bandwidth
    is_distant = distance > thresholds.MIN_DISTANCE_WITHOUT_VALLEY
    is_distinct = valley_z > thresholds.MIN_VALLEY_Z or (
        is_distant and excess_z < thresholds.MAX_EXCESS_Z
    )
    return ClusterPair(first, second, axis, positions, distance, bool(is_distinct))


def _estimate_median_and_sd(values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted median, and an SD from quantiles, which is robust to outliers."""
    order = values.argsort()
    cumulative_weights = weights[order].cumsum() - weights[order] / 2
    probabilities = np.array([0.5, *SD_QUANTILES])
    median, low, high = np.interp(probabilities * weights.sum(), cumulative_weights, values[order])
    return median, (high - low) / SD_QUANTILE_RANGE
