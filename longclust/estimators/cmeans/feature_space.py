"""Kernel c-means with centres in feature space, represented as weighted sums of the points."""

from dataclasses import dataclass

import numpy as np

from longclust._kernels.cmeans import update_memberships
from longclust._kernels.runtime import Floats, Ints
from longclust.estimators.cmeans.adaptive_metric import AdaptiveMetric
from longclust.estimators.cmeans.alternation import CMeansSolver, Prototypes, divide_by_totals
from longclust.estimators.cmeans.gram import BlockGram, GaussianKernel, Kernel, compute_gram_matrix

_MAX_CACHE_SIZE = 2**25  # kernel values cached between passes: 268 MB
# A metric update rebuilds the Gram matrix. With landmarks, the metric is updated only periodically
# after _N_WARMUP_ITERATIONS, and only an iteration that updates it can converge.
_N_WARMUP_ITERATIONS = 5
_UPDATE_INTERVAL = 5


@dataclass(frozen=True)
class FeatureSpaceCentres(Prototypes):
    """Centres as linear combinations of the `support` points, with their squared norms."""

    kernel: Kernel
    metric: AdaptiveMetric
    support: Floats
    coefficients: Floats
    squared_norms: Floats

    def compute_distances(self, points: Floats) -> Floats:
        inner_products = []
        for group, clusters in enumerate(self.metric.cluster_groups):
            support = self.metric.transform(group, self.support)
            gram = BlockGram(self.kernel, self.metric.transform(group, points), support)
            inner_products.append(gram.multiply(self.coefficients[clusters]))
        return self.convert_to_distances(points, np.concatenate(inner_products))

    def convert_to_distances(self, points: Floats, inner_products: Floats) -> Floats:
        """Return squared distances, given the inner products of the centres and `points`."""
        diagonal = self.kernel.compute_diagonal(points)
        return np.maximum(diagonal - 2 * inner_products + self.squared_norms[:, None], 0)


class ExactGram(BlockGram):
    """The kernel matrix K of all the points."""

    def compute_coefficients(self, normalized_weights: Floats) -> Floats:
        """Return the support coefficients of the weighted sums `normalized_weights`."""
        return normalized_weights

    def compute_scatter(
        self, points: Floats, normalized_weights: Floats, weights: Floats, metric: AdaptiveMetric
    ) -> Floats:
        """Return half the sum over pairs of ``u_r w_s K_rs (x_r - x_s)(x_r - x_s)'``.

        u is `normalized_weights` and w is `weights`.
        """

        def compute_term(rows: slice, block: Floats) -> Floats:
            pair_weights = normalized_weights[:, rows].T @ weights
            pair_weights *= block
            block_points = points[:, rows]
            deviations = block_points * pair_weights.sum(axis=1) - points @ pair_weights.T
            return metric.compute_products(block_points, deviations)

        return self.sum_blocks(compute_term)


class NystromGram(BlockGram):
    """K as ``C pinv(A) C'``, with C the point-landmark and A the landmark-landmark kernel."""

    def __init__(self, kernel: Kernel, points: Floats, landmarks: Floats, cache: Floats) -> None:
        super().__init__(kernel, points, landmarks, cache)
        eigenvalues, eigenvectors = np.linalg.eigh(compute_gram_matrix(kernel, landmarks))
        is_retained = eigenvalues > 1e-10 * eigenvalues[-1]
        self.inverse_root = eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])

    def compute_coefficients(self, normalized_weights: Floats) -> Floats:
        sums = self.sum_blocks(lambda rows, block: normalized_weights[:, rows] @ block)
        return self._apply_pseudoinverse(sums)

    def compute_scatter(
        self, points: Floats, normalized_weights: Floats, weights: Floats, metric: AdaptiveMetric
    ) -> Floats:
        n_features = len(points)
        root_weights = np.sqrt(normalized_weights * weights)

        def compute_term(rows: slice, block: Floats) -> Floats:
            augmented = np.vstack([points[:, rows], np.ones(len(block))])
            return (augmented[:, None] * root_weights[:, rows]).reshape(-1, len(block)) @ block

        sums = self.sum_blocks(compute_term).reshape(n_features + 1, len(weights), -1)
        coefficients = self._apply_pseudoinverse(sums[n_features])
        degrees = (root_weights * self.multiply(coefficients)).sum(axis=0)
        moments = (sums[:n_features] @ self.inverse_root).reshape(n_features, -1)
        diagonal_term = metric.compute_products(points * degrees, points)
        return diagonal_term - metric.compute_products(moments, moments)

    def _apply_pseudoinverse(self, sums: Floats) -> Floats:
        return sums @ self.inverse_root @ self.inverse_root.T


class FeatureSpaceSolver(CMeansSolver):
    """Uses the exact Gram matrix, or a Nystrom approximation if `landmarks` is given."""

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        metric: AdaptiveMetric,
        kernel: Kernel,
        landmarks: Ints | None,
    ) -> None:
        self.points = points
        self.weights = weights
        self.normalized_weights = np.zeros_like(weights)
        self.kernel = kernel
        self.is_exact = landmarks is None
        self.support = points if landmarks is None else points.take(landmarks, axis=1)
        n_groups, n_support = len(metric.cluster_groups), self.support.shape[1]
        n_cached_rows = min(points.shape[1], _MAX_CACHE_SIZE // (n_groups * n_support))
        # Reused across metric updates, because newly allocated memory is slow to fill.
        self.caches = np.empty((n_groups, n_cached_rows, n_support))
        self.n_iter = 0
        self.penalty = 0.0
        self._set_metric(metric)

    def run_iteration(self, m: float, memberships: Floats) -> tuple[float, float]:
        self.n_iter += 1
        totals = self.weights.sum(axis=1, keepdims=True)
        self.normalized_weights = divide_by_totals(self.weights, totals, self.normalized_weights)
        is_scheduled = self.n_iter <= _N_WARMUP_ITERATIONS or self.n_iter % _UPDATE_INTERVAL == 0
        is_update_skipped = self.metric.is_adaptive and not (self.is_exact or is_scheduled)
        if self.metric.is_adaptive and not is_update_skipped:
            self._update_metric()
        coefficients = np.empty((len(self.weights), self.support.shape[1]))
        inner_products = np.empty(self.weights.shape)
        for clusters, gram in self.grams:
            coefficients[clusters] = gram.compute_coefficients(self.normalized_weights[clusters])
            inner_products[clusters] = gram.multiply(coefficients[clusters])
        squared_norms = np.vecdot(self.normalized_weights, inner_products)
        self.prototypes = centres = FeatureSpaceCentres(
            self.kernel, self.metric, self.support, coefficients, squared_norms
        )
        self.weights = centres.convert_to_distances(self.points, inner_products)
        objective, change = update_memberships(self.weights, m, memberships)
        return objective + self.penalty, np.inf if is_update_skipped else change

    def _update_metric(self) -> None:
        assert isinstance(self.kernel, GaussianKernel)
        n_points = self.points.shape[1]
        scatters = [
            gram.compute_scatter(
                self.points, self.normalized_weights[clusters], self.weights[clusters], self.metric
            )
            for clusters, gram in self.grams
        ]
        self._set_metric(self.metric.refit(scatters, n_points))
        self.penalty = self.metric.compute_penalty(n_points, self.kernel.bandwidth)

    def _set_metric(self, metric: AdaptiveMetric) -> None:
        """Set `metric` and rebuild the Gram matrix of each group of clusters."""
        self.metric = metric
        gram_class = ExactGram if self.is_exact else NystromGram
        self.grams: list[tuple[slice, ExactGram | NystromGram]] = []
        for group, clusters in enumerate(metric.cluster_groups):
            points = metric.transform(group, self.points)
            support = metric.transform(group, self.support)
            gram = gram_class(self.kernel, points, support, self.caches[group])
            self.grams.append((clusters, gram))
