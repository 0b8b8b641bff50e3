"""The cluster means: a common curve, plus cluster-specific deviations in the first basis terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from longclust._kernels.gaussian.means import fit_mean_deviations
from longclust._kernels.runtime import Floats, Ints
from longclust.data.basis import Basis
from longclust.models.gaussian.continuum import (
    Quadrature,
    build_quadrature,
    restandardize_coefficients,
)
from longclust.models.gaussian.covariance import Covariance

RIDGE_PENALTY = 1e-3  # shrinks a cluster to the common curve where it has no data
ROUGHNESS_PENALTY = 0.02  # damps the oscillation there of a spline whose terms are selected


class NormalEquations(NamedTuple):
    """Generalized least squares equations for each anchor's deviation from a common curve."""

    common_coefficients: Floats  # (variable, term)
    lhs: Floats  # (component, anchor, term, term)
    rhs: Floats  # (component, anchor, variable, term)
    is_spline: bool


class TermRule(NamedTuple):
    """The rule for the number of terms of the means that differ between clusters."""

    penalty: float  # the deviance that each coefficient must gain; 0 keeps every term
    n_terms: int  # if positive, the fixed number of terms


@dataclass(frozen=True, eq=False)
class Means:
    basis: Basis
    coefficients: Floats  # (variable, term, column): a cluster has a column for each power of s
    n_specific_terms: int  # the leading terms, which differ between clusters
    degrees: tuple[int, ...]  # by cluster, in a member's position s: see `continuum`

    @classmethod
    def create_zero(cls, basis: Basis, n_variables: int, k: int = 1) -> Means:
        n_terms = len(basis.knots)
        return cls(basis, np.zeros((n_variables, n_terms, k)), n_terms, (0,) * k)

    @property
    def quadrature(self) -> Quadrature:
        return build_quadrature(self.degrees)

    @cached_property
    def anchor_coefficients(self) -> Floats:
        """By (variable, term, anchor)."""
        if not self.quadrature.has_continuum:
            return self.coefficients
        return self.coefficients @ self.quadrature.design.T

    @property
    def node_coefficients(self) -> Floats:
        """By (variable, term, node)."""
        return self.anchor_coefficients @ self.quadrature.interpolation.T

    @property
    def n_parameters(self) -> int:
        n_variables, n_terms, n_columns = self.coefficients.shape
        return n_variables * (n_terms + (n_columns - 1) * self.n_specific_terms)

    def compute_curves(self, times: Floats) -> Floats:
        """Evaluate the mean curves at normalized `times`, by (cluster, variable, time)."""
        averages = self.coefficients[..., self.quadrature.column_offsets[:-1]]
        return (self.basis.evaluate(times) @ averages).transpose(2, 0, 1)

    def compute_node_curves(self, times: Floats) -> Floats:
        """Evaluate the curves at normalized `times`, by (node, variable, time)."""
        return (self.basis.evaluate(times) @ self.node_coefficients).transpose(2, 0, 1)

    def take_clusters(self, clusters: Ints) -> Means:
        offsets = self.quadrature.column_offsets.tolist()
        columns = [column for j in clusters for column in range(offsets[j], offsets[j + 1])]
        degrees = tuple(self.degrees[j] for j in clusters)
        coefficients = self.coefficients.take(columns, axis=2)
        return Means(self.basis, coefficients, self.n_specific_terms, degrees)

    def with_degrees(self, degrees: tuple[int, ...]) -> Means:
        """Drop higher powers, or add them with coefficients of 0."""
        old, new = self.quadrature.column_offsets, build_quadrature(degrees).column_offsets
        coefficients = np.zeros((*self.coefficients.shape[:2], new[-1]))
        for j, n_columns in enumerate(np.minimum(np.diff(old), np.diff(new))):
            powers = np.arange(n_columns)
            coefficients[..., new[j] + powers] = self.coefficients[..., old[j] + powers]
        return Means(self.basis, coefficients, self.n_specific_terms, degrees)

    def update_parameters(
        self, equations: NormalEquations, covariance: Covariance, rule: TermRule
    ) -> Means:
        """Run the M-step, with the terms that `rule` selects."""
        common_coefficients, lhs, rhs, is_spline = equations
        penalty, n_terms = rule
        roughness = ROUGHNESS_PENALTY if is_spline and penalty > 0 else 0.0
        if n_terms:
            lhs, rhs = lhs[..., :n_terms, :n_terms].copy(), rhs[..., :n_terms].copy()
            penalty = 0.0
        term_ridge = RIDGE_PENALTY + roughness * np.arange(lhs.shape[2]) ** 2
        ridge = covariance.variances[:, None] * term_ridge
        quadrature = self.quadrature
        anchors = quadrature.design, quadrature.anchor_offsets, quadrature.column_offsets
        deviations, n_terms = fit_mean_deviations(
            lhs, rhs, *anchors, covariance.variable_precision, ridge, penalty
        )
        coefficients = np.zeros(self.coefficients.shape)
        coefficients[..., quadrature.column_offsets[:-1]] = common_coefficients[..., None]
        coefficients[:, :n_terms] += covariance.merge_components(deviations)
        return Means(self.basis, coefficients, n_terms, self.degrees)

    def restandardize_positions(self, node_weights: Floats) -> Means:
        """Apply `restandardize_coefficients` to each cluster that has a continuum."""
        quadrature, coefficients = self.quadrature, self.coefficients.copy()
        for j in np.flatnonzero(self.degrees):
            columns = coefficients[..., slice(*quadrature.column_offsets[j : j + 2])]
            weights = node_weights[slice(*quadrature.node_offsets[j : j + 2])]
            columns[:] = restandardize_coefficients(columns, weights)
        return Means(self.basis, coefficients, self.n_specific_terms, self.degrees)

    def pack_gradient(self, gradient: Floats) -> Floats:
        """Convert a gradient by (..., variable, term, column) to one in `parameter_vector`."""
        shape, first_column = (*gradient.shape[:-3], -1), gradient[..., 0].copy()
        common = gradient[..., self.n_specific_terms :, :][..., self.quadrature.column_offsets[:-1]]
        first_column[..., self.n_specific_terms :] = common.sum(axis=-1)
        other_columns = gradient[..., : self.n_specific_terms, 1:]
        return np.concatenate([first_column.reshape(shape), other_columns.reshape(shape)], axis=-1)

    @property
    def parameter_vector(self) -> Floats:
        """All terms of the first column, then the cluster-specific terms of the others."""
        other_columns = self.coefficients[:, : self.n_specific_terms, 1:]
        return np.append(self.coefficients[..., 0], other_columns)

    def with_vector(self, vector: Floats) -> Means:
        n_variables, n_terms, n_columns = self.coefficients.shape
        first_column, other_columns = np.split(vector, [n_variables * n_terms])
        coefficients, offsets = np.zeros(self.coefficients.shape), self.quadrature.column_offsets
        coefficients[..., offsets[:-1]] = first_column.reshape(n_variables, n_terms, 1)
        shape = n_variables, self.n_specific_terms, n_columns - 1
        coefficients[:, : self.n_specific_terms, 1:] = other_columns.reshape(shape)
        return Means(self.basis, coefficients, self.n_specific_terms, self.degrees)


def build_normal_equations(
    means: Means, covariance: Covariance, weights: Floats, lhs: Floats, rhs: Floats
) -> NormalEquations:
    """Update the common curve, and restate the anchors' equations as deviations from it."""
    anchors = means.anchor_coefficients
    pooled_lhs = lhs.sum(axis=1)
    pooled_lhs += 1e-10 * (1 + pooled_lhs) * np.eye(len(pooled_lhs[0]))
    residuals = (rhs - anchors.transpose(2, 0, 1) @ lhs).sum(axis=1)
    step = np.linalg.solve(pooled_lhs, residuals.swapaxes(1, 2)).swapaxes(1, 2)
    common = anchors @ weights / weights.sum() + covariance.merge_components(step)
    return NormalEquations(common, lhs, rhs - common @ lhs, is_spline=True)
