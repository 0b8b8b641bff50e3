"""The fitted model of plain K-means: centres under a Minkowski distance, with no correlation."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longclust._kernels.lloyd import Points, compute_centre_distances
from longclust._kernels.posterior import normalize_log_densities
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block
from longclust.data.layout import Layout
from longclust.models.assignment import Classification, reweight_log_likelihoods


@dataclass(frozen=True, eq=False)
class KMeansModel:
    layout: Layout
    centres: Floats  # (cluster, cell), NaN where a cluster has no data
    sizes: Floats
    power: float = 2.0
    variance: float = 1.0  # the mean of |residual| ** power
    # a subject is atypical if its mean |residual| ** power exceeds this
    atypical_threshold: float = np.inf
    has_median_centres: bool = False
    converged: bool = True

    @property
    def k(self) -> int:
        return len(self.centres)

    @property
    def n_parameters(self) -> int:
        return int(np.isfinite(self.centres).sum()) + self.k

    @property
    def families(self) -> dict[Any, str]:
        return dict.fromkeys(range(len(self.layout.centre)), "normal")

    @property
    def description(self) -> str:
        distance = {1.0: "Manhattan", 2.0: "Euclidean"}.get(self.power, "Minkowski")
        suffix = ", variables standardised" if (self.layout.scale != 1).any() else ""
        centre = "median" if self.has_median_centres else "mean"
        return f"{distance} distance and {centre} centres{suffix}"

    @property
    def metric(self) -> KMeansModel:
        return self if self.power == 2 else replace(self, power=2.0)

    def with_metric_of(self, other: object) -> KMeansModel:
        return self.metric

    def take_clusters(self, clusters: Ints) -> KMeansModel:
        return replace(self, centres=self.centres[clusters], sizes=self.sizes[clusters])

    def get_points(self, block: Block) -> Points:
        has_missing = block.kmeans_points.has_missing or bool(np.isnan(self.centres).any())
        return block.kmeans_points._replace(has_missing=has_missing, power=self.power)

    def compute_squared_distances(self, block: Block) -> Floats:
        """Sum |residual| ** power over each subject's observed cells, by (cluster, subject)."""
        distances = compute_centre_distances(self.get_points(block), self.centres)
        if block.has_gaps:
            with np.errstate(invalid="ignore"):
                distances *= block.observed_counts / self.centres.shape[1]
        return distances

    def classify_subjects(self, block: Block) -> Classification:
        """Assign subjects under independent generalized normal errors with shape `power`."""
        distances = self.compute_squared_distances(block)
        scale = self.power * self.variance
        min_distances = distances.min(axis=0)
        with np.errstate(invalid="ignore"):
            memberships, log_liks = normalize_log_densities(distances * (-1 / scale))
            log_norm = math.log(2 * math.gamma(1 + 1 / self.power)) + math.log(scale) / self.power
            log_liks -= math.log(self.k) + log_norm * block.observed_counts
            return Classification(
                memberships,
                min_distances > self.atypical_threshold * block.observed_counts,
                reweight_log_likelihoods(log_liks + block.log_jacobians, memberships, self.sizes),
                distances if self.power == 2 else None,
            )

    def detect_outliers(self, block: Block, sq_distances: Floats) -> Bools:
        return np.zeros(len(block), bool)

    def compute_standardized_means(self, times: Floats) -> Floats:
        return self.centres.reshape(self.k, -1, len(times))

    def compute_mean_curves(self, times: Floats) -> Floats:
        return self.layout.unstandardize_curves(self.compute_standardized_means(times))

    def whiten_values(self, cells: Floats) -> Floats:
        return cells.reshape(len(cells), -1)
