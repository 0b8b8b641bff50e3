"""Distances and sufficient statistics on a common grid, with covariates in the mean."""

from copy import copy
from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.models.gaussian.covariance import Covariance
from longclust.models.gaussian.effects import CovariateEffects, EffectStatistics, get_covariates
from longclust.models.gaussian.grid import GridBlock, GridDistances, GridStatistics
from longclust.models.gaussian.means import Means


class AdjustedPart(NamedTuple):
    """The block with one set of covariate effects subtracted, and the means that share that set."""

    block: GridBlock
    means: Means
    anchors: slice
    distances: GridDistances


class AdjustedDistances(NamedTuple):
    sq_distances: Floats  # (anchor, subject)
    log_dets: Floats
    parts: list[AdjustedPart]  # one for each cluster, or one if all effects are common


class AdjustedGridBlock:
    """A `PreparedBlock` that applies `GridBlock` to the values minus the covariate effects."""

    def __init__(self, block: Block, basis: Basis) -> None:
        self.unadjusted = GridBlock(block, basis)
        self.is_observed = ~np.isnan(block.identified_values.transpose(1, 2, 0).copy())
        # Covariates at a missed visit are arbitrary. The subject's averages make EM fastest.
        covariates, has_visit = get_covariates(block), block.is_visit_observed[..., None]
        averages = (covariates * has_visit).sum(axis=1) / np.maximum(has_visit.sum(axis=1), 1)
        covariates = np.where(has_visit, covariates, averages[:, None])
        self.covariates = np.ascontiguousarray(covariates.T)  # (covariate, visit, subject)

    def compute_distances(
        self, means: Means, covariance: Covariance, effects: CovariateEffects | None = None
    ) -> AdjustedDistances:
        assert effects is not None
        offsets, parts = means.quadrature.anchor_offsets, []
        is_by_cluster = effects.by_cluster.size > 0
        for j, coefficients in enumerate(effects.coefficients[: None if is_by_cluster else 1]):
            block = copy(self.unadjusted)
            shifts = np.dot(coefficients, self.covariates.reshape(len(self.covariates), -1))
            shifts = shifts.reshape(block.values.shape)
            if block.marginalizer:
                shifts *= self.is_observed
            block.values = np.subtract(block.values, shifts, out=shifts)
            part_means = means.take_clusters(np.array([j])) if is_by_cluster else means
            anchors = slice(offsets[j], offsets[j + 1]) if is_by_cluster else slice(None)
            distances = block.evaluate(part_means, covariance)
            parts.append(AdjustedPart(block, part_means, anchors, distances))
        sq_distances = np.concatenate([part.distances.sq_distances for part in parts])
        return AdjustedDistances(sq_distances, distances.log_dets, parts)

    def compute_statistics(
        self,
        means: Means,
        covariance: Covariance,
        distances: AdjustedDistances,
        weights: Floats,
        count: float,
    ) -> GridStatistics:
        sums: list[GridStatistics] = []
        for block, part_means, anchors, part in distances.parts:
            arguments = part_means, covariance, part, weights[anchors], count
            sums.append(block.compute_statistics(*arguments, has_covariance=not sums))
        _, *anchor_sums, time_scatters, variable_scatters = zip(*sums, strict=True)
        joined = (np.concatenate(arrays, axis=-1) for arrays in anchor_sums)
        return GridStatistics._make([count, *joined, sum(time_scatters), sum(variable_scatters)])

    def compute_effect_statistics(
        self, means: Means, covariance: Covariance, distances: AdjustedDistances, weights: Floats
    ) -> EffectStatistics:
        """`weights` are by (anchor, subject)."""
        gradients, informations = [], []
        X = self.covariates.reshape(len(self.covariates), -1)
        X_weighted = covariance.time_precision[:, None] @ self.covariates
        n_components = len(X_weighted)
        for block, part_means, anchors, part in distances.parts:
            subject_weights = weights[anchors].sum(axis=0)
            cells = block.complete_values(part, weights[anchors] / (subject_weights + 1e-300))
            curves = block.basis_matrix @ part_means.anchor_coefficients
            by_subject = (X_weighted * subject_weights).reshape(n_components, *X.shape)
            products = by_subject @ cells.reshape(len(cells), -1).T
            products -= np.einsum("cptj,wtj->cpw", X_weighted @ weights[anchors].T, curves)
            gradients.append(np.einsum("cvw,cpw->vp", covariance.variable_precision, products))
            informations.append(by_subject @ X.T)
        return EffectStatistics(np.array(gradients), np.array(informations))

    def impute_cells(self, distances: AdjustedDistances, anchor_weights: Floats) -> Floats:
        """`GridBlock.impute_cells` of the adjusted values."""
        cells = np.zeros(self.unadjusted.values.shape).transpose(2, 0, 1)
        for block, _, anchors, part in distances.parts:
            subject_weights = anchor_weights[anchors].sum(axis=0)
            imputed = block.impute_cells(part, anchor_weights[anchors] / (subject_weights + 1e-300))
            cells += subject_weights[:, None, None] * imputed
        return np.ascontiguousarray(cells)

    def compute_gradients(
        self, means: Means, covariance: Covariance, distances: AdjustedDistances
    ) -> Floats:
        parts = distances.parts
        gradients = [x.block.compute_gradients(x.means, covariance, x.distances) for x in parts]
        return np.concatenate(gradients, axis=-1)
