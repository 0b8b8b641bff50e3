"""The adaptive Mahalanobis matrices of a Gaussian kernel, each with determinant 1."""

from dataclasses import dataclass, replace

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.errors import InputError

METRICS = ("identity", "global_diagonal", "global_full", "local_diagonal", "local_full")


@dataclass(frozen=True)
class AdaptiveMetric:
    """A matrix ``R'R`` per group of clusters: one group if global, one per cluster if local."""

    kind: str
    ridge: float
    cluster_groups: list[slice]
    roots: list[Floats]  # R of each group; a vector represents a diagonal matrix

    @classmethod
    def create_identity(
        cls, kind: str, ridge: float, n_clusters: int, n_features: int
    ) -> AdaptiveMetric:
        group_size = 1 if kind.startswith("local") else n_clusters
        groups = [slice(k, k + group_size) for k in range(0, n_clusters, group_size)]
        return cls(kind, ridge, groups, [np.ones(n_features)] * len(groups))

    @property
    def is_adaptive(self) -> bool:
        return self.kind != "identity"

    def transform(self, group_index: int, points: Floats) -> Floats:
        """Transform `points` so that the distance of group `group_index` becomes Euclidean."""
        root = self.roots[group_index]
        return root @ points if root.ndim == 2 else root[:, None] * points

    def compute_products(self, left: Floats, right: Floats) -> Floats:
        """Return ``left @ right.T``, or only its diagonal for a diagonal metric."""
        return left @ right.T if self.kind.endswith("full") else np.vecdot(left, right)

    def refit(self, scatters: list[Floats], n_points: int) -> AdaptiveMetric:
        """Return the metric that minimises each group's scatter plus the ridge penalty."""
        roots = [self._compute_root(scatter, n_points / len(scatters)) for scatter in scatters]
        return replace(self, roots=roots)

    def compute_penalty(self, n_points: int, bandwidth: float) -> float:
        """Return the ridge term of the objective."""
        if not self.is_adaptive:
            return 0.0
        traces = [np.square(root).sum() for root in self.roots]
        return 2 * self.ridge * n_points / bandwidth * float(np.mean(traces))

    def compute_matrices(self) -> Floats:
        """Return the matrix of every cluster, of shape (cluster, feature, feature)."""
        matrices = [root.T @ root if root.ndim == 2 else np.diag(root**2) for root in self.roots]
        return np.broadcast_to(matrices, (self.cluster_groups[-1].stop, *matrices[0].shape))

    def _compute_root(self, scatter: Floats, n_points: float) -> Floats:
        is_full = scatter.ndim == 2
        eigenvalues, eigenvectors = np.linalg.eigh(scatter) if is_full else (scatter, None)
        if self.ridge == 0 and eigenvalues.min() <= 1e-13 * eigenvalues.max():
            raise InputError(
                f"metric={self.kind!r} is singular at ridge=0: some features are collinear, or "
                "constant within a cluster. Use a positive ridge, such as 0.01."
            )
        log_eigenvalues = np.log(np.maximum(eigenvalues, 0) + self.ridge * n_points)
        scales = np.exp((log_eigenvalues.mean() - log_eigenvalues) / 2)
        return scales if eigenvectors is None else scales[:, None] * eigenvectors.T
