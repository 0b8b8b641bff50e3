"""Configuration of a fuzzy c-means variant, its automatic fuzzifier and its multi-start fit."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.estimators.cmeans import alternation
from longclust.estimators.cmeans.adaptive_metric import AdaptiveMetric
from longclust.estimators.cmeans.alternation import CMeansFit, SolverFactory, run_alternation
from longclust.estimators.cmeans.euclidean import EuclideanSolver
from longclust.estimators.cmeans.feature_space import FeatureSpaceSolver
from longclust.estimators.cmeans.gram import GaussianKernel, Kernel, compute_gram_matrix
from longclust.estimators.cmeans.input_space import InputSpaceSolver
from longclust.optimization.lloyd import fit_kmeans
from longclust.search.fuzziness import estimate_fuzzifier, estimate_kernel_fuzzifier

_N_TUNING_ROWS = 1000  # subsample size for the automatic fuzzifier and bandwidth
_MIN_SCREENING_ROWS = 5000
_MIN_SCREENING_LANDMARKS = 100


def _sample_indices(n_points: int, size: int, rng: np.random.Generator) -> Ints:
    """Return sorted indices of a random sample of at most `size` of `n_points` points."""
    if n_points <= size:
        return np.arange(n_points)
    return np.sort(rng.choice(n_points, size, replace=False))


def subsample_points(points: Floats, rng: np.random.Generator) -> Floats:
    """Return the subsample of `points` on which automatic parameters are estimated."""
    return points.take(_sample_indices(points.shape[1], _N_TUNING_ROWS, rng), axis=1)


def draw_starts(
    init: str, points: Floats, n_clusters: int, n_init: int, rng: np.random.Generator
) -> list[Floats]:
    """Draw `n_init` initial memberships. With init="k-means", the first is a K-means fit."""
    if init == "random":
        draws = rng.random((n_init, n_clusters, points.shape[1]))
        return list(draws / draws.sum(axis=1, keepdims=True))
    partitions = []
    if init == "k-means":
        partitions.append(fit_kmeans(points.T, n_clusters, n_init=10, rng=rng, tol=1e-5))
    while len(partitions) < n_init:
        partitions.append(fit_kmeans(points.T, n_clusters, n_init=1, rng=rng, max_iter=0))
    return [alternation.encode_one_hot(partition.labels, n_clusters) for partition in partitions]


@dataclass(frozen=True)
class FuzzyVariant:
    """Plain fuzzy c-means if `kernel` is None. `n_landmarks=None` uses the exact kernel."""

    n_clusters: int
    kernel: Kernel | None = None
    in_feature_space: bool = False
    metric: str = "identity"
    ridge: float = 0.0
    n_landmarks: int | None = None

    def estimate_fuzzifier(self, points: Floats, rng: np.random.Generator) -> float:
        """Return the automatic m. For a full metric it is estimated on whitened points."""
        subsample = subsample_points(points, rng)
        if self.metric.endswith("full"):
            metric = AdaptiveMetric.create_identity(self.metric, self.ridge, 1, len(points))
            subsample = metric.refit([points @ points.T], points.shape[1]).transform(0, subsample)
        if self.kernel and self.in_feature_space:
            gram = compute_gram_matrix(self.kernel, subsample)
            return estimate_kernel_fuzzifier(gram, self.n_clusters, len(points))
        return estimate_fuzzifier(subsample.T, self.n_clusters)

    def fit(
        self,
        points: Floats,
        starts: list[Floats],
        rng: np.random.Generator,
        *,
        m: float,
        tol: float,
        max_iter: int,
    ) -> CMeansFit:
        """Return the run with the lowest objective. `points` must be centered.

        With a Gaussian kernel and many points, the starts are first screened on a subsample. The
        distances are bounded, so the omitted points cannot dominate the objective.
        """

        def run_starts(variant: FuzzyVariant, points: Floats, starts: list[Floats]) -> CMeansFit:
            create_solver = variant._create_solver_factory(points, rng)
            runs = (
                run_alternation(create_solver, points, start, m, tol, max_iter) for start in starts
            )
            return min(runs, key=lambda run: run.objectives[-1])

        n_points = points.shape[1]
        sample_size = max(_MIN_SCREENING_ROWS, 200 * self.n_clusters)
        is_costly = n_points > (_N_TUNING_ROWS if self.in_feature_space else sample_size)
        if len(starts) > 1 and is_costly and isinstance(self.kernel, GaussianKernel):
            # Include one member of each cluster of each start, so that none is empty.
            member_indices = [start.argmax(axis=1) for start in starts]
            indices = np.union1d(_sample_indices(n_points, sample_size, rng), member_indices)
            variant = replace(self, n_landmarks=max(_MIN_SCREENING_LANDMARKS, 10 * self.n_clusters))
            subsample_starts = [start[:, indices] for start in starts]
            best_run = run_starts(variant, points.take(indices, axis=1), subsample_starts)
            distances = best_run.prototypes.compute_distances(points)
            starts = [alternation.compute_memberships(distances, m)]
        return run_starts(self, points, starts)

    def _create_solver_factory(self, points: Floats, rng: np.random.Generator) -> SolverFactory:
        if self.kernel is None:
            return EuclideanSolver
        n_features, n_points = points.shape
        metric = AdaptiveMetric.create_identity(
            self.metric, self.ridge, self.n_clusters, n_features
        )
        if isinstance(self.kernel, GaussianKernel) and not self.in_feature_space:
            return partial(InputSpaceSolver, metric=metric, bandwidth=self.kernel.bandwidth)
        n_landmarks = self.n_landmarks or n_points
        landmarks = _sample_indices(n_points, n_landmarks, rng) if n_landmarks < n_points else None
        return partial(FeatureSpaceSolver, metric=metric, kernel=self.kernel, landmarks=landmarks)
