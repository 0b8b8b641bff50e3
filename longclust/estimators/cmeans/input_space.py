"""Kernel c-means with centres in input space, at squared distance ``2 (1 - kernel)``."""

from dataclasses import dataclass, replace

import numpy as np

from longclust._kernels import cmeans
from longclust._kernels.runtime import Floats, Ints
from longclust.estimators.cmeans.adaptive_metric import AdaptiveMetric
from longclust.estimators.cmeans.alternation import CMeansSolver
from longclust.estimators.cmeans.euclidean import EuclideanCentres, compute_weighted_centres


@dataclass(frozen=True)
class InputSpaceCentres(EuclideanCentres):
    metric: AdaptiveMetric
    bandwidth: float

    def compute_log_kernel(self, points: Floats) -> Floats:
        """The logarithm of the kernel between each centre and each point."""
        group_distances = []
        for group, clusters in enumerate(self.metric.cluster_groups):
            centres = self.metric.transform(group, self.centres[clusters].T).T.copy()
            group_points = self.metric.transform(group, points)
            group_distances.append(cmeans.compute_squared_distances(group_points, centres))
        return np.concatenate(group_distances) / -self.bandwidth

    def compute_distances(self, points: Floats) -> Floats:
        return -2 * np.expm1(self.compute_log_kernel(points))

    def find_nearest(self, points: Floats) -> Ints:
        # Far from the centres all distances round to 2, so compare the log kernel instead.
        return cmeans.find_nearest_clusters(-self.compute_log_kernel(points))


class InputSpaceSolver(CMeansSolver):
    prototypes: InputSpaceCentres

    def __init__(
        self, points: Floats, weights: Floats, metric: AdaptiveMetric, bandwidth: float
    ) -> None:
        self.points = points
        self.weights = weights
        centres = compute_weighted_centres(points, weights)
        self._set_prototypes(InputSpaceCentres(centres, metric, bandwidth))

    def run_iteration(self, m: float, memberships: Floats) -> tuple[float, float]:
        n_points = self.points.shape[1]
        previous = self.prototypes
        kernel_weights = self.weights * np.exp(self.log_kernel)
        centres = compute_weighted_centres(self.points, kernel_weights, previous.centres)
        self._set_prototypes(replace(previous, centres=centres))
        if previous.metric.is_adaptive:
            kernel_weights = self.weights * np.exp(self.log_kernel)
            groups = previous.metric.cluster_groups
            scatters = [self._compute_scatter(kernel_weights[group], group) for group in groups]
            metric = previous.metric.refit(scatters, n_points)
            self._set_prototypes(replace(self.prototypes, metric=metric))
        self.weights = -2 * np.expm1(self.log_kernel)
        objective, change = cmeans.update_memberships(self.weights, m, memberships)
        penalty = self.prototypes.metric.compute_penalty(n_points, previous.bandwidth)
        return objective + penalty, change

    def _set_prototypes(self, prototypes: InputSpaceCentres) -> None:
        self.prototypes = prototypes
        self.log_kernel = prototypes.compute_log_kernel(self.points)

    def _compute_scatter(self, kernel_weights: Floats, clusters: slice) -> Floats:
        """Return the weighted scatter of the points about the centres of `clusters`."""
        metric = self.prototypes.metric
        centres = self.prototypes.centres[clusters].T
        sums = self.points @ kernel_weights.T
        cross = metric.compute_products(sums - centres * kernel_weights.sum(axis=1) / 2, centres)
        squares = metric.compute_products(self.points * kernel_weights.sum(axis=0), self.points)
        return squares - cross - cross.T
