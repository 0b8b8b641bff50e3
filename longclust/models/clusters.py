"""The fitted models that results, figures and serialization depend on."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.data.layout import Layout
from longclust.models.assignment import (
    Assignment,
    Classification,
    FuzzyAssignment,
    SoftAssignment,
    reweight_log_likelihoods,
)
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.kmeans import KMeansModel
from longclust.models.mixture import Mixture

type ClusterModel = MixtureFit | KMeansModel
# Cluster centres with the metric in which the distance criteria are computed.
type DistanceMetric = NormalOutcome | KMeansModel


@dataclass(frozen=True, eq=False)
class MixtureFit:
    """A fitted mixture, with its assignment rule and convergence information."""

    mixture: Mixture
    assignment: Assignment
    log_likelihood: float  # for K-means and known groups, conditional on the labels
    sizes: Floats  # the total subject weight in each cluster
    n_iter: int
    converged: bool
    # The members' means and covariance on the data's scale. The mixture's parameters may be a
    # Student location, or on a log or latent scale, and Euclidean K-means has no correlation.
    member_model: NormalOutcome | None = None

    @property
    def layout(self) -> Layout:
        return self.mixture.trajectory.layout

    @property
    def k(self) -> int:
        return self.mixture.k

    @property
    def is_soft(self) -> bool:
        return isinstance(self.assignment, SoftAssignment)

    @property
    def n_parameters(self) -> int:
        """The parameter count of the corresponding mixture, including its shares."""
        return self.mixture.n_parameters + (0 if self.is_soft else self.k - 1)

    @property
    def families(self) -> Mapping[Hashable, str]:
        return self.mixture.trajectory.families

    @property
    def description(self) -> str:
        return self.mixture.trajectory.description

    @property
    def normal_outcome(self) -> NormalOutcome | None:
        """The trajectory outcome, or None if it belongs to the GLMM backend."""
        trajectory = self.mixture.trajectory
        return trajectory if isinstance(trajectory, NormalOutcome) else None

    @property
    def metric(self) -> NormalOutcome:
        outcome = self.member_model or self.normal_outcome
        assert outcome is not None
        return outcome

    def with_metric_of(self, other: ClusterModel) -> NormalOutcome:
        """Return this model's centres with the covariance of `other`."""
        assert isinstance(other, MixtureFit)
        return replace(self.metric, covariance=other.metric.covariance)

    def compute_bic(self, penalty: float | None = None) -> float:
        """Return the BIC of the maximized objective. `penalty` defaults to log(n_subjects)."""
        penalty = np.log(max(self.sizes.sum(), 2)) if penalty is None else penalty
        return float(-2 * self.log_likelihood + penalty * self.mixture.n_parameters)

    def take_clusters(self, clusters: Ints) -> MixtureFit:
        member_model = self.member_model and self.member_model.take_clusters(clusters)
        mixture, sizes = self.mixture.take_clusters(clusters), self.sizes[clusters]
        return replace(self, mixture=mixture, sizes=sizes, member_model=member_model)

    def with_encoder(self, **changes: Any) -> MixtureFit:
        """Return the fit with `changes` to the fields of its encoder that only affect reporting."""

        def update_outcome(outcome: Any) -> Any:
            encoder = replace(outcome.layout.encoder, **changes)
            return replace(outcome, layout=replace(outcome.layout, encoder=encoder))

        mixture = replace(self.mixture, trajectory=update_outcome(self.mixture.trajectory))
        member_model = self.member_model and update_outcome(self.member_model)
        return replace(self, mixture=mixture, member_model=member_model)

    def classify_subjects(self, block: Block) -> Classification:
        """Compute posterior probabilities (with equal shares for K-means) or fuzzy memberships."""
        block = block.with_layout(self.layout)
        (memberships, log_likelihoods, _), (evaluation, *_) = self.mixture.e_step(block)
        is_atypical = self.mixture.trajectory.detect_atypical(block, evaluation)
        if self.is_soft:
            return Classification(memberships, is_atypical, log_likelihoods)
        log_likelihoods = reweight_log_likelihoods(log_likelihoods, memberships, self.sizes)
        if isinstance(self.assignment, FuzzyAssignment):
            memberships = self.assignment(evaluation, np.zeros(1), block).responsibilities
        sq_distances = None if self.member_model else evaluation.intermediates.sq_distances
        return Classification(memberships, is_atypical, log_likelihoods, sq_distances)

    def compute_mean_curves(self, times: Floats) -> Floats:
        """Return the means by (cluster, time, variable), in the user's units."""
        outcome = self.metric if self.normal_outcome else self.mixture.trajectory
        return outcome.compute_mean_curves(times)
