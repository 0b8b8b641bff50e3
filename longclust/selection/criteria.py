"""Criteria for comparing partitions. None is negated: see `Criterion.larger_is_better`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from longclust._kernels.lloyd import compute_centre_distances
from longclust._kernels.runtime import Floats, Ints
from longclust.optimization.lloyd import build_points


@dataclass(eq=False)
class PartitionGeometry:
    """A partition in its own metric, without its empty clusters."""

    sizes: Floats
    within_ss: float  # the sum of squared distances to the centres
    radii: Floats  # each cluster's mean distance to its centre
    centres: Floats  # whitened, so that the metric is Euclidean
    inertia: float  # `within_ss` in a metric shared by every k
    sample_distances: Callable[[], tuple[Floats, Ints]]  # a sample's distance matrix and labels

    def __post_init__(self) -> None:
        self.n, self.k = self.sizes.sum(), len(self.sizes)

    @cached_property
    def centre_sq_distances(self) -> Floats:
        """Squared distances between centres, infinite on the diagonal."""
        sq_distances = compute_centre_distances(
            build_points(self.centres), np.ascontiguousarray(self.centres)
        )
        np.fill_diagonal(sq_distances, np.inf)
        return sq_distances

    @cached_property
    def ss_ratio(self) -> float:
        """Between-cluster over within-cluster sum of squares."""
        sq_distances = np.where(self.centre_sq_distances < np.inf, self.centre_sq_distances, 0)
        between_ss = self.sizes @ sq_distances @ self.sizes / (2 * self.n)
        return float(between_ss / self.within_ss)

    @cached_property
    def pairwise_statistics(self) -> tuple[Floats, Ints, Floats, Floats]:
        """The distance matrix and labels; the sums and counts of distances by (subject, label)."""
        distances, labels = self.sample_distances()
        labels = np.unique(labels, return_inverse=True)[1]
        one_hot = np.eye(labels.max() + 1)[labels]
        is_defined = ~np.isnan(distances)
        sums = np.where(is_defined, distances, 0) @ one_hot
        return distances, labels, sums, is_defined @ one_hot - one_hot


def _compute_davies_bouldin(dispersions: Floats, separations: Floats) -> float:
    return ((dispersions + dispersions[:, None]) / separations).max(axis=1).mean()


def _compute_davies_bouldin_diameter(geometry: PartitionGeometry) -> float:
    distances, labels, sums, _ = geometry.pairwise_statistics
    k = geometry.k
    if sums.shape[1] < k:  # a cluster is absent from the sample
        return np.nan
    diameters = np.array([np.nanmax(distances[np.ix_(labels == j, labels == j)]) for j in range(k)])
    ratios = (diameters + diameters[:, None]) / np.sqrt(geometry.centre_sq_distances)
    return ratios.sum() / (k * (k - 1))


def _compute_davies_bouldin_pairwise(geometry: PartitionGeometry) -> float:
    _, labels, sums, counts = geometry.pairwise_statistics
    one_hot = np.eye(sums.shape[1])[labels].T
    means = one_hot @ sums / np.maximum(one_hot @ counts, 1)
    return _compute_davies_bouldin(np.diag(means), means + np.diag(np.full(len(means), np.inf)))


def _compute_silhouette(geometry: PartitionGeometry) -> float:
    _, labels, sums, counts = geometry.pairwise_statistics
    means = np.where(counts > 0, sums / counts, np.inf)
    rows = np.arange(len(labels))
    intra_cluster = means[rows, labels]
    means[rows, labels] = np.inf
    inter_cluster = means.min(axis=1)
    widths = (inter_cluster - intra_cluster) / np.maximum(intra_cluster, inter_cluster)
    return np.nan_to_num(widths).mean()


class Criterion(NamedTuple):
    title: str
    larger_is_better: bool
    formula: Callable[[PartitionGeometry], float] | None  # None for likelihood-based criteria
    needs_pairs: bool = False


CRITERIA = {
    "inertia": Criterion("Inertia", False, lambda g: g.inertia),
    "calinski_harabasz": Criterion(
        "Calinski-Harabasz", True, lambda g: g.ss_ratio * (g.n - g.k) / (g.k - 1)
    ),
    "calinski_harabasz_2": Criterion(
        "Calinski-Harabasz 2", True, lambda g: g.ss_ratio * (g.n - 1) / (g.n - g.k)
    ),
    "calinski_harabasz_3": Criterion(
        "Calinski-Harabasz 3", True, lambda g: g.ss_ratio * (g.n - g.k) / np.sqrt(g.k - 1)
    ),
    "davies_bouldin": Criterion(
        "Davies-Bouldin",
        False,
        lambda g: _compute_davies_bouldin(g.radii, np.sqrt(g.centre_sq_distances)),
    ),
    "davies_bouldin_diameter": Criterion(
        "Davies-Bouldin (diameter)", False, _compute_davies_bouldin_diameter, True
    ),
    "davies_bouldin_pairwise": Criterion(
        "Davies-Bouldin (pairwise)", False, _compute_davies_bouldin_pairwise, True
    ),
    "ray_turi": Criterion(
        "Ray-Turi",
        False,
        lambda g: g.within_ss / (g.n * g.centres.shape[1]) / g.centre_sq_distances.min(),
    ),
    "silhouette": Criterion("Silhouette", True, _compute_silhouette, True),
    "bic": Criterion("BIC", False, None),
    "aic": Criterion("AIC", False, None),
    "sabic": Criterion("Sample-size adjusted BIC", False, None),
    "icl": Criterion("ICL", False, None),
    "evidence": Criterion("Evidence score", False, None),
}
DEFAULT_CRITERIA = ("inertia", "calinski_harabasz", "davies_bouldin", "ray_turi")


def compute_distance_criteria(geometry: PartitionGeometry, names: list[str]) -> dict[str, float]:
    """Compute the distance criteria in `names`. With one cluster only the inertia is defined."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            name: float(formula(geometry)) if geometry.k > 1 or name == "inertia" else np.nan
            for name in names
            if (formula := CRITERIA[name].formula)
        }


def compute_information_criteria(
    log_likelihood: float, n_parameters: int, n_subjects: float, entropy: float
) -> dict[str, float]:
    """Compute the likelihood-based criteria."""
    deviance = -2 * log_likelihood
    bic = deviance + n_parameters * np.log(n_subjects)
    return {
        "log_likelihood": log_likelihood,
        "n_parameters": n_parameters,
        "aic": deviance + 2 * n_parameters,
        "bic": bic,
        "sabic": deviance + n_parameters * np.log((n_subjects + 2) / 24),
        "icl": bic + 2 * entropy,
    }
