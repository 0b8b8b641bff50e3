"""Standard errors of the cluster means that allow for uncertain membership and for dropout.

A subject influences the means directly, as a member, and indirectly, by changing the parameters
and so the other subjects' memberships. The variance is the sum of the squared influences, so it
does not assume that the model's covariance is correct.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block, Study
from longclust.inference.estimating_equations import CellMeanEquations, GLSEquations
from longclust.inference.linearization import LinearizedMemberships
from longclust.inference.sandwich import compute_score_covariance
from longclust.models.clusters import ClusterModel
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.kmeans import KMeansModel
from longclust.optimization import subsampling

MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE, MAX_SAMPLE_CELLS = 300, 2000, 2_000_000
MIN_SAMPLED_MEMBERS = 15


class MeanErrorEstimator:
    """Computes standard errors of means for `study`, from a subsample if it is large."""

    def __init__(self, study: Study, max_k: int) -> None:
        size = min(MAX_SAMPLE_CELLS // (max_k * study.layout.n_free_cells), MAX_SAMPLE_SIZE)
        self.study, self.sample_size = study, max(size, MIN_SAMPLE_SIZE, 60 * max_k)

    @cached_property
    def block(self) -> Block:
        if len(self.study) > 2 * self.sample_size:
            return subsampling.draw_weighted_samples(self.study, [self.sample_size], seed=0)[0]
        return replace(subsampling.drop_empty_subjects(subsampling.merge_blocks(self.study)))

    def compute_errors(
        self, clusters: ClusterModel, times: Floats, fallback: Floats, use_raw: bool = False
    ) -> Floats:
        """Errors of the means (of the raw values if `use_raw`), by (cluster, time, variable).

        The errors in `fallback` are used where the subsample has too few members.
        """
        block = self.block
        influence = InfluenceFunction(clusters, block, times, use_raw)
        is_sampled = block.likelihood_scale > 1
        if "unit" in block.chunk.columns:
            data = self.study if is_sampled else block
            compute_scores = influence.compute_flat_influences
            variances, _ = compute_score_covariance(data, compute_scores, diagonal_only=True)
            variances = variances.reshape(clusters.k, -1) * (1 - 1 / len(block))
        else:
            weights = block.weights * block.chunk.columns.get("weight", 1.0)
            variances = weights @ np.square(influence.compute_influences(block))
        counts = influence.compute_effective_sizes()
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = np.sqrt(np.where(counts > 1.5, variances * counts / (counts - 1), np.nan))
        is_sparse = (counts < MIN_SAMPLED_MEMBERS) & is_sampled
        return np.where(is_sparse, fallback.reshape(errors.shape), errors).reshape(fallback.shape)


class InfluenceFunction:
    """The derivative of the cluster means in each subject's weight."""

    def __init__(self, clusters: ClusterModel, block: Block, times: Floats, use_raw: bool) -> None:
        self.clusters, self.block = clusters, block
        self.linearized, self.memberships = _linearize_memberships(clusters, block)
        self.equations: CellMeanEquations | GLSEquations
        if isinstance(clusters, KMeansModel):
            use_median = clusters.has_median_centres and not use_raw
            self.equations = CellMeanEquations(block, self.memberships, use_raw, use_median)
        elif use_raw or not GLSEquations.is_tractable(clusters.metric, block):
            self.equations = CellMeanEquations(block, self.memberships, use_raw, use_median=False)
        else:
            self.equations = GLSEquations(clusters.metric, block, self.memberships, times)
        self.gradients = self.equations.compute_gradients(block)
        if self.linearized:
            self.indirect_effects = self.linearized.compute_indirect_effects(self.gradients)

    def compute_influences(self, block: Block) -> Floats:
        """Shape (cluster, subject, time * variable)."""
        linearized, memberships, gradients = self.linearized, self.memberships, self.gradients
        if block is not self.block:
            block = replace(block)  # a copy, so that its cache is discarded
            linearized, memberships = _linearize_memberships(self.clusters, block)
            gradients = self.equations.compute_gradients(block)
        contributions = self.equations.compute_contributions(block, memberships, gradients)
        if linearized:
            contributions += linearized.compute_scores() @ self.indirect_effects
        return self.equations.solve_mean_changes(contributions)

    def compute_flat_influences(self, block: Block) -> Floats:
        """Shape (subject, cluster * time * variable)."""
        return np.hstack(list(self.compute_influences(block)))

    def compute_effective_sizes(self) -> Floats:
        """Kish's effective sample size of each mean, of shape (cluster, cell or 1)."""
        block, equations = self.block, self.equations
        weights, is_observed = self.memberships * block.weights, np.ones((len(block), 1))
        if isinstance(equations, CellMeanEquations):
            is_observed = ~np.isnan(equations.get_values(block))
        elif (
            not block.layout.has_irregular_times
            and equations.n_specific == block.standardized_values[0].size
        ):
            is_observed = ~np.isnan(block.chunk.values).reshape(len(block), -1)
        return np.square(weights @ is_observed) / (np.square(weights) @ is_observed + 1e-300)


def _linearize_memberships(
    clusters: ClusterModel, block: Block
) -> tuple[LinearizedMemberships | None, Floats]:
    """The linearization (None for one cluster) and the memberships, which are 0 for outliers."""
    if clusters.k > 1:
        linearized = LinearizedMemberships(clusters, block)
        return linearized, linearized.memberships
    metric = clusters.metric
    if not isinstance(metric, NormalOutcome) or metric.outlier_threshold == np.inf:
        return None, np.ones((1, len(block)))
    is_outlier = metric.detect_outliers(block, metric.compute_squared_distances(block))
    return None, (~is_outlier[None]).astype(float)
