"""Rules that convert log-densities to memberships, for mixtures, K-means and c-means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longclust._kernels.posterior import assign_most_likely, normalize_log_densities
from longclust._kernels.runtime import Bools, Floats
from longclust.data.blocks import Block
from longclust.models.outcome import DensityEvaluation


class Memberships(NamedTuple):
    responsibilities: Floats  # (cluster, subject)
    log_likelihoods: Floats  # by subject: its contribution to the objective
    m_step_weights: Floats  # (cluster, subject), excluding the sampling weights


class Classification(NamedTuple):
    memberships: Floats  # (cluster, subject)
    is_atypical: Bools
    log_likelihoods: Floats  # of a mixture with shares proportional to the cluster sizes
    sq_distances: Floats | None = None  # (cluster, subject), for distance-based methods


# Takes the densities, the log priors and the block.
type Assignment = Callable[[DensityEvaluation, Floats, Block], Memberships]


@dataclass(frozen=True)
class SoftAssignment:
    """Posterior probabilities, by Bayes' rule."""

    def __call__(
        self, evaluation: DensityEvaluation, log_priors: Floats, block: Block
    ) -> Memberships:
        log_joint = evaluation.log_densities + log_priors
        responsibilities, log_likelihoods = normalize_log_densities(log_joint)
        return Memberships(responsibilities, log_likelihoods, responsibilities)


@dataclass(frozen=True)
class HardAssignment:
    """K-means: each subject is assigned to the cluster with the highest density."""

    def __call__(
        self, evaluation: DensityEvaluation, log_priors: Floats, block: Block
    ) -> Memberships:
        one_hot, log_likelihoods = assign_most_likely(evaluation.log_densities)
        return Memberships(one_hot, log_likelihoods, one_hot)


@dataclass(frozen=True, eq=False)
class FixedAssignment:
    """Fixed memberships of one block, by (cluster, subject). Defaults to `block.chunk.groups`."""

    memberships: Floats | None = None

    def __call__(
        self, evaluation: DensityEvaluation, log_priors: Floats, block: Block
    ) -> Memberships:
        memberships, log_densities = self.memberships, evaluation.log_densities
        if memberships is None:
            groups = np.zeros(len(block)) if block.chunk.groups is None else block.chunk.groups
            memberships = (groups == np.arange(len(log_densities))[:, None]).astype(float)
        log_likelihoods = np.einsum("ji,ji->i", memberships, log_densities)
        return Memberships(memberships, log_likelihoods, memberships)


@dataclass(frozen=True)
class FuzzyAssignment:
    """Fuzzy c-means on a normal outcome's distances, with a Gaussian kernel if `bandwidth`."""

    fuzzifier: float
    bandwidth: float | None = None

    def __call__(
        self, evaluation: DensityEvaluation, log_priors: Floats, block: Block
    ) -> Memberships:
        sq_distances, kernel = evaluation.intermediates.sq_distances, 1.0
        if self.bandwidth:
            kernel = np.exp(-sq_distances / self.bandwidth)
            sq_distances = -np.expm1(-sq_distances / self.bandwidth)
        # Distance ratios over fewer cells are less informative, so their exponent is reduced.
        observed_fraction = np.minimum(block.free_cell_counts / block.layout.n_free_cells, 1)
        exponent = -observed_fraction / (self.fuzzifier - 1)
        memberships, _ = normalize_log_densities(exponent * np.log(sq_distances + 1e-300))
        weights = memberships**self.fuzzifier
        return Memberships(memberships, -(weights * sq_distances).sum(axis=0) / 2, weights * kernel)


SOFT_ASSIGNMENT = SoftAssignment()
HARD_ASSIGNMENT = HardAssignment()
FIXED_ASSIGNMENT = FixedAssignment()


def reweight_log_likelihoods(log_likelihoods: Floats, posteriors: Floats, sizes: Floats) -> Floats:
    """Convert log-likelihoods under equal shares to shares proportional to `sizes`."""
    shares = np.maximum(sizes, 1e-9) / np.maximum(sizes, 1e-9).sum()
    return log_likelihoods + np.log(len(sizes) * shares @ posteriors)
