"""The first-order effect of one subject on the others' memberships, through the parameters.

For a mixture this follows from Bayes' rule. For K-means it is Pollard's (1982) central limit
theorem: the variance of the centres grows with the density of subjects at the boundaries.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, eigh

from longclust._kernels.posterior import normalize_log_densities
from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.inference.estimating_equations import (
    compute_density_jacobian,
    compute_mean_information,
    evaluate_cached,
)
from longclust.models.assignment import FuzzyAssignment
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.kmeans import KMeansModel

MAX_COEFFICIENTS = 160  # the smoothest ones of all means; the others are treated as known
MAX_MISSING_INFORMATION = 0.75  # as a fraction; at 1, the boundary would be unidentified
BANDWIDTH_FACTOR = 0.8


class DensityJacobian(NamedTuple):
    """Derivatives of each cluster's log-density in the parameters that determine memberships."""

    specific: Floats  # (subject, mean coefficient)
    cluster_indices: Ints  # the cluster of each mean coefficient
    shared: Floats  # (cluster, subject, other parameter)

    def sum_over_clusters(self, weights: Floats) -> Floats:
        """Shape (subject, parameter), for `weights` of shape (cluster, subject)."""
        shared = np.einsum("ji,jia->ia", weights, self.shared)
        return np.hstack([self.specific * weights[self.cluster_indices].T, shared])

    def compute_cross_products(self, weights: Floats, columns: Floats) -> Floats:
        """Shape (cluster, parameter, column), for `columns` of shape (cluster, subject, column)."""
        columns, n_specific = columns * weights[..., None], len(self.cluster_indices)
        products = np.zeros((len(weights), n_specific + self.shared.shape[2], columns.shape[2]))
        for j, mask in enumerate(self.cluster_indices == np.arange(len(weights))[:, None]):
            products[j, np.flatnonzero(mask)] = self.specific[:, mask].T @ columns[j]
        products[:, n_specific:] = self.shared.swapaxes(1, 2) @ columns
        return products


class MembershipJacobian(NamedTuple):
    """A change d in log-densities changes memberships by diagonal * d - left * sum(right * d)."""

    diagonal: Floats
    left: Floats
    right: Floats


class LinearizedMemberships:
    """A block's memberships, as weights in the means, and their derivatives in the parameters."""

    def __init__(self, clusters: ClusterModel, block: Block) -> None:
        self.clusters, self.block = clusters, block
        if isinstance(clusters, KMeansModel):
            log_densities = -clusters.compute_squared_distances(block) / 2
            log_densities = np.nan_to_num(log_densities, neginf=-1e100)
            self.memberships = np.eye(clusters.k)[:, log_densities.argmax(axis=0)]
            self.density_jacobian = _differentiate_centres(clusters, block)
            return
        assert clusters.normal_outcome is not None
        outcome = self.outcome = clusters.normal_outcome
        evaluation = evaluate_cached(outcome, block)
        log_priors = clusters.mixture.mixing.compute_log_priors(block)
        self.responsibilities, _, weights = clusters.assignment(evaluation, log_priors, block)
        is_outlier = outcome.detect_outliers(block, evaluation.intermediates.sq_distances)
        self.memberships = weights * ~is_outlier
        self.density_jacobian = _differentiate_model(clusters, outcome, block)

    def compute_scores(self) -> Floats:
        return self.density_jacobian.sum_over_clusters(self.memberships)

    def compute_indirect_effects(self, gradients: Floats) -> Floats:
        """The map from a subject's scores to its effect on the estimating equations.

        The effect is through the other subjects' memberships. Shape (cluster, score, equation).
        """
        density, jacobian = self.density_jacobian, self._compute_membership_jacobian()
        weighted_gradients = gradients * (jacobian.left * self.block.weights)[..., None]
        changes = density.compute_cross_products(jacobian.diagonal * self.block.weights, gradients)
        changes -= density.sum_over_clusters(jacobian.right).T @ weighted_gradients
        return self._invert_information(jacobian) @ changes

    def _compute_membership_jacobian(self) -> MembershipJacobian:
        clusters, block, memberships = self.clusters, self.block, self.memberships
        if isinstance(clusters, KMeansModel):
            # Euclidean distances approximate any other metric in the density at the boundaries.
            squared = np.nan_to_num(clusters.metric.compute_squared_distances(block), posinf=1e100)
            return _smooth_hard_assignment(-squared / 2, memberships)
        if clusters.is_soft:
            return MembershipJacobian(memberships, memberships, memberships)
        evaluation, rule = evaluate_cached(self.outcome, block), clusters.assignment
        if not isinstance(rule, FuzzyAssignment):
            return _smooth_hard_assignment(evaluation.log_densities, memberships)
        squared, width = evaluation.intermediates.sq_distances + 1e-12, rule.bandwidth
        rates = 2 / (width * np.expm1(np.minimum(squared / width, 500)) if width else squared)
        observed_fractions = np.minimum(block.free_cell_counts / block.layout.n_free_cells, 1)
        left = memberships * observed_fractions * rule.fuzzifier / (rule.fuzzifier - 1)
        diagonal = left * rates + (2 * memberships / width if width else 0)
        return MembershipJacobian(diagonal, left, self.responsibilities * rates)

    def _invert_information(self, jacobian: MembershipJacobian) -> Floats:
        """The inverse of the complete-data information minus the missing information."""
        weights, density, scores = self.block.weights, self.density_jacobian, self.compute_scores()
        if not scores.size:
            return np.empty((0, 0))
        if isinstance(self.clusters, MixtureFit) and self.clusters.is_soft:
            information = scores.T * weights @ scores
            ridge = information.diagonal() * len(self.memberships) / len(weights) + 1e-12
            return np.asarray(np.linalg.inv(information + np.diag(ridge)))
        indices, diagonal = density.cluster_indices, jacobian.diagonal * weights
        specific, shared = slice(len(indices)), slice(len(indices), None)
        shared_information = scores[:, shared].T * weights @ scores[:, shared]
        complete = block_diag(*self._compute_cluster_information(), shared_information)
        complete += np.diag(1e-6 * complete.diagonal() + 1e-9 * complete.diagonal().max() + 1e-100)
        left_scores = density.sum_over_clusters(jacobian.left * weights)
        missing = -left_scores.T @ density.sum_over_clusters(jacobian.right)
        products = density.specific.T * diagonal[indices] @ density.specific
        missing[specific, specific] += products * (indices == indices[:, None])
        shared_products = density.compute_cross_products(diagonal, density.shared).sum(axis=0)
        missing[:, shared] += shared_products
        missing[shared, specific] += shared_products[specific].T
        fractions, directions = eigh((missing + missing.T) / 2, complete, check_finite=False)
        return directions / (1 - fractions.clip(0, MAX_MISSING_INFORMATION)) @ directions.T

    def _compute_cluster_information(self) -> Floats:
        """The complete-data information on the means: (cluster, coefficient, coefficient)."""
        block, weights = self.block, self.memberships * self.block.weights
        if isinstance(self.clusters, KMeansModel):
            basis = _build_cosine_basis(self.clusters, block)
            counts = weights @ ~np.isnan(block.standardized_values).reshape(len(block), -1)
            return basis.T * counts[:, None] @ basis
        n_coefficients = len(self.density_jacobian.cluster_indices)
        n_terms = n_coefficients // len(weights) // block.standardized_values.shape[1]
        return compute_mean_information(self.outcome, block, weights, n_terms)


def _limit_term_count(n_curves: int, n_variables: int, n_terms: int) -> int:
    """The terms per mean within MAX_COEFFICIENTS; 0 if even the intercepts far exceed it."""
    size = n_curves * n_variables
    min_terms = 1 if size < 4 * MAX_COEFFICIENTS else 0
    return min(n_terms, max(MAX_COEFFICIENTS // size, min_terms))


def _differentiate_model(fit: MixtureFit, outcome: NormalOutcome, block: Block) -> DensityJacobian:
    means, k, n = outcome.means, outcome.k, len(block)
    n_variables, _, n_curves = means.coefficients.shape
    n_terms = _limit_term_count(n_curves, n_variables, means.n_specific_terms)
    numbered_means = means.with_vector(np.arange(float(means.n_parameters)))
    indices = numbered_means.coefficients[:, :n_terms].T.astype(int)
    scores = outcome.compute_mean_scores(block, evaluate_cached(outcome, block), np.ones((k, n)))
    counts = np.diff(means.quadrature.column_offsets) * n_terms * n_variables
    shared = compute_density_jacobian(outcome, block)
    if fit.is_soft:
        share_scores = np.eye(k)[:, None, 1:] - fit.mixture.mixing.shares[1:]
        shared = np.concatenate([shared, np.broadcast_to(share_scores, (k, n, k - 1))], axis=2)
    return DensityJacobian(scores[:, indices.ravel()], np.repeat(np.arange(k), counts), shared)


def _build_cosine_basis(centres: KMeansModel, block: Block) -> Floats:
    """Shape (cell, coefficient)."""
    _, n_variables, n_visits = block.standardized_values.shape
    frequencies = np.arange(_limit_term_count(centres.k, n_variables, n_visits))
    cosines = np.cos(np.pi * np.outer((np.arange(n_visits) + 0.5) / n_visits, frequencies))
    return np.asarray(np.kron(np.eye(n_variables), cosines))


def _differentiate_centres(centres: KMeansModel, block: Block) -> DensityJacobian:
    residuals = block.standardized_values.reshape(len(block), -1) - centres.centres[:, None]
    residuals[np.isnan(residuals)] = 0
    scores = residuals @ _build_cosine_basis(centres, block)
    indices = np.repeat(np.arange(centres.k), scores.shape[2])
    return DensityJacobian(np.hstack(list(scores)), indices, np.empty((*scores.shape[:2], 0)))


def _smooth_hard_assignment(log_densities: Floats, memberships: Floats) -> MembershipJacobian:
    """Differentiate the step at each boundary by smoothing it, as in a kernel density estimate."""
    second_best, best = np.partition(log_densities, -2, axis=0)[-2:]
    margins, sizes = np.minimum(best - second_best, 1e50), memberships.sum(axis=1) + 1e-9
    deviations = np.abs(margins - (memberships @ margins / sizes)[:, None])
    margin_sds = 1.25 * np.einsum("ji,ji->j", memberships, deviations) / sizes
    widths = BANDWIDTH_FACTOR * margin_sds * sizes**-0.2 @ memberships
    smoothed = normalize_log_densities((log_densities - best) / (widths + 1e-100))[0]
    rates = np.divide(smoothed.max(axis=0) < 1, widths, where=widths > 0, out=np.zeros_like(widths))
    return MembershipJacobian(smoothed * rates, smoothed * rates, smoothed)
