"""A finite mixture: outcomes that are independent given the cluster, and the clusters' shares."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk
from longclust.models.assignment import SOFT_ASSIGNMENT, Assignment, Memberships
from longclust.models.event import HazardModel, HazardTerms
from longclust.models.mixing import MixingModel
from longclust.models.outcome import (
    DensityEvaluation,
    Outcome,
    ParameterEstimate,
    ParametricModel,
    TrajectoryOutcome,
)


class EStepResult(NamedTuple):
    memberships: Memberships
    evaluations: list[DensityEvaluation]  # by outcome


class MixtureStatistics(NamedTuple):
    """The sufficient statistics for the M-step. Additive over blocks."""

    log_likelihood: float
    sizes: Floats
    outcomes: list[Any]
    mixing: Any


@dataclass(frozen=True, eq=False)
class Mixture:
    trajectory: TrajectoryOutcome
    mixing: MixingModel
    other_outcomes: tuple[Outcome, ...] = ()  # such as the time to an event

    @property
    def k(self) -> int:
        return self.mixing.k

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (self.trajectory, *self.other_outcomes)

    @property
    def hazards(self) -> HazardModel | None:
        """The event outcome of a joint model."""
        return next((x for x in self.other_outcomes if isinstance(x, HazardModel)), None)

    @property
    def parts(self) -> tuple[ParametricModel, ...]:
        return (self.trajectory, self.mixing, *self.other_outcomes)

    @property
    def n_parameters(self) -> int:
        return sum(part.n_parameters for part in self.parts)

    @property
    def parameter_vector(self) -> Floats:
        return np.concatenate([part.parameter_vector for part in self.parts])

    def with_vector(self, vector: Floats) -> Mixture:
        sizes = [len(part.parameter_vector) for part in self.parts]
        pairs = zip(self.parts, np.split(vector, np.cumsum(sizes[:-1])), strict=True)
        return _assemble_mixture([part.with_vector(subvector) for part, subvector in pairs])

    def take_clusters(self, clusters: Ints) -> Mixture:
        return _assemble_mixture([part.take_clusters(clusters) for part in self.parts])

    def list_estimates(self) -> list[ParameterEstimate]:
        return [estimate for part in self.parts for estimate in part.list_estimates()]

    def e_step(self, block: Block, assignment: Assignment = SOFT_ASSIGNMENT) -> EStepResult:
        evaluations = [outcome.evaluate_densities(block) for outcome in self.outcomes]
        joint, log_priors = evaluations[0], self.mixing.compute_log_priors(block)
        for j, outcome in enumerate(self.other_outcomes, start=1):
            if isinstance(outcome, HazardModel):
                evaluations[j] = outcome.condition_on_entry(evaluations[j], log_priors)
            joint = DensityEvaluation(joint.log_densities + evaluations[j].log_densities)
        return EStepResult(assignment(joint, log_priors, block), evaluations)

    def compute_statistics(
        self, block: Block, assignment: Assignment = SOFT_ASSIGNMENT
    ) -> MixtureStatistics:
        memberships, evaluations = self.e_step(block, assignment)
        weights = mixing_weights = memberships.m_step_weights * block.weights
        if (entry_priors := _get_entry_priors(evaluations)) is not None:
            n_truncated = self._estimate_truncated_counts(block, entry_priors)
            mixing_weights = weights + n_truncated * block.weights
        pairs = zip(self.outcomes, evaluations, strict=True)
        return MixtureStatistics(
            float(memberships.log_likelihoods @ block.weights),
            memberships.responsibilities @ block.weights,
            [outcome.compute_statistics(block, x, weights) for outcome, x in pairs],
            self.mixing.compute_statistics(block, mixing_weights),
        )

    def update_parameters(
        self, statistics: MixtureStatistics, data: Block | Study, is_partial: bool = False
    ) -> Mixture:
        """Run the M-step. If `is_partial`, outcomes may skip their expensive parameters."""
        trajectory, *other_outcomes = (
            outcome.update_parameters(sums, data, is_partial)
            for outcome, sums in zip(self.outcomes, statistics.outcomes, strict=True)
        )
        mixing = self.mixing.update_parameters(statistics.mixing)
        return _assemble_mixture([trajectory, mixing, *other_outcomes])

    def compute_scores(self, block: Block) -> tuple[Floats, Floats]:
        """Each subject's log-likelihood, and its gradient by (subject, parameter); unweighted."""
        (responsibilities, log_likelihoods, _), evaluations = self.e_step(block)
        trajectory_scores, *other_scores = (
            outcome.compute_scores(block, evaluation, responsibilities)
            for outcome, evaluation in zip(self.outcomes, evaluations, strict=True)
        )
        mixing_scores = self.mixing.compute_scores(block, responsibilities)
        if (entry_priors := _get_entry_priors(evaluations)) is not None:
            mixing_scores = mixing_scores - self.mixing.compute_scores(block, entry_priors)
        return log_likelihoods, np.hstack([trajectory_scores, mixing_scores, *other_scores])

    def simulate_chunk(self, block: Block, rng: np.random.Generator) -> Chunk:
        """Draw new labels and outcomes for `block`, keeping its times and missing cells."""
        priors = _get_entry_priors(self.e_step(block).evaluations) if self.other_outcomes else None
        if priors is None:
            priors = np.exp(self.mixing.compute_log_priors(block))
        labels = (rng.random(len(block)) > priors.cumsum(axis=0)[:-1]).sum(axis=0)
        chunk = self.trajectory.simulate_chunk(block, labels, rng)
        for outcome in self.other_outcomes:
            chunk = chunk._replace(columns=outcome.simulate_chunk(block, labels, rng).columns)
        return chunk

    def _estimate_truncated_counts(self, block: Block, entry_priors: Floats) -> Floats:
        """By (cluster, subject): the expected number of similar subjects lost to left truncation.

        Only differences between clusters matter, so the least truncated cluster is set to 0.
        """
        priors = np.exp(self.mixing.compute_log_priors(block)) + 1e-300
        return priors * (entry_priors / priors).max(axis=0) - entry_priors


def _get_entry_priors(evaluations: list[DensityEvaluation]) -> Floats | None:
    """With delayed entry, P(cluster | no event before entry)."""
    for _, intermediates in evaluations[1:]:
        if isinstance(intermediates, HazardTerms):
            return intermediates.entry_priors
    return None


def _assemble_mixture(parts: list[Any]) -> Mixture:
    return Mixture(parts[0], parts[1], tuple(parts[2:]))
