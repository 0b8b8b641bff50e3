"""The effects of covariates on the mean of a Gaussian outcome."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.data.layout import Layout
from longclust.models.outcome import ParameterEstimate


class EffectStatistics(NamedTuple):
    """Generalized least squares terms, for each cluster or once if all effects are common."""

    gradient: Floats  # (cluster, variable, covariate)
    information: Floats  # (cluster, component, covariate, covariate), summed over visits


@dataclass(frozen=True, eq=False)
class CovariateEffects:
    """Coefficients of the whitened design columns, on the standardized scale."""

    by_cluster: Floats  # (cluster, variable, column of `adjust_by_cluster`)
    common: Floats  # (variable, column of `adjust`)

    @classmethod
    def create_zero(cls, layout: Layout, k: int) -> CovariateEffects | None:
        """Effects of 0, or None if the layout has no covariates of the mean."""
        encoder, n_variables = layout.encoder, len(layout.modelled_indices)
        if not (len(encoder.adjust) or len(encoder.adjust_by_cluster)):
            return None
        by_cluster = np.zeros((k, n_variables, len(encoder.adjust_by_cluster)))
        return cls(by_cluster, np.zeros((n_variables, len(encoder.adjust))))

    @property
    def coefficients(self) -> Floats:
        """By (cluster, variable, covariate), with the common effects last."""
        common = np.broadcast_to(self.common, (len(self.by_cluster), *self.common.shape))
        return np.concatenate([self.by_cluster, common], axis=2)

    @property
    def n_parameters(self) -> int:
        return self.by_cluster.size + self.common.size

    @property
    def parameter_vector(self) -> Floats:
        return np.append(self.by_cluster, self.common)

    def with_vector(self, vector: Floats) -> CovariateEffects:
        by_cluster, common = np.split(vector, [self.by_cluster.size])
        by_cluster = by_cluster.reshape(self.by_cluster.shape)
        return CovariateEffects(by_cluster, common.reshape(self.common.shape))

    def take_clusters(self, clusters: Ints) -> CovariateEffects:
        return CovariateEffects(self.by_cluster[clusters], self.common)

    def update_parameters(
        self, statistics: EffectStatistics, variable_precision: Floats
    ) -> CovariateEffects:
        """Take one generalized least squares step, with the cluster means held fixed."""
        size = self.n_parameters
        indices = self.with_vector(np.arange(size, dtype=float)).coefficients.astype(int)
        gradient, information = np.zeros(size), np.zeros((size, size))
        for j, by_component in enumerate(statistics.information):
            rows = indices[j].ravel()
            gradient[rows] += statistics.gradient[j].ravel()
            products = np.einsum("cvw,cpq->vpwq", variable_precision, by_component)
            information[rows[:, None], rows] += products.reshape(len(rows), -1)
        ridge = 1e-9 * (1 + information.diagonal().max()) * np.eye(size)
        step = np.linalg.solve(information + ridge, gradient)
        return self.with_vector(self.parameter_vector + step)

    def compute_reference_offsets(self, layout: Layout, times: Floats) -> Floats:
        """By (cluster, variable, time): the effects at the covariates' averages."""
        designs = layout.encoder.adjust_by_cluster, layout.encoder.adjust
        X = np.hstack([design.build_reference_matrix(times) for design in designs])
        return self.coefficients @ X.T

    def compute_intercept_shifts(self, layout: Layout) -> Floats:
        """By (cluster, variable): the change in the mean from average covariates to 0."""
        encoder = layout.encoder
        shifts = encoder.adjust_by_cluster.unwhiten_coefficients(self.by_cluster)[1]
        return shifts + encoder.adjust.unwhiten_coefficients(self.common)[1]

    def list_estimates(self, layout: Layout) -> list[ParameterEstimate]:
        encoder, scales = layout.encoder, layout.scale[layout.modelled_indices, None]
        parts = [(j, encoder.adjust_by_cluster, x) for j, x in enumerate(self.by_cluster)]
        rows = []
        for cluster, design, coefficients in [*parts, (None, encoder.adjust, self.common)]:
            by_variable, _ = design.unwhiten_coefficients(coefficients * scales)
            for v, effects in zip(layout.modelled_indices.tolist(), by_variable, strict=True):
                terms = zip(design.column_names, effects.tolist(), strict=True)
                rows += [ParameterEstimate("adjust", cluster, v, *term) for term in terms]
        return rows


def get_covariates(block: Block) -> Floats:
    """By (subject, time, covariate), in the order of `CovariateEffects.coefficients`."""
    columns = block.chunk.columns
    roles = [role for role in ("adjust_by_cluster", "adjust") if role in columns]
    return np.concatenate([columns[role] for role in roles], axis=2)
