"""Distributions given a subject's observed values, under a GLMM, by expectation propagation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.models.glmm.estimates import list_random_terms
from longclust.models.glmm.families import Family
from longclust.models.glmm.families.base import build_normal_rule
from longclust.models.glmm.model import GLMMParameters
from longclust.models.glmm.panels import Panel, build_panels, get_panels
from longclust.models.glmm.propagation import (
    PanelModel,
    predict_latent_values,
    run_expectation_propagation,
    smooth_latent_values,
)
from longclust.models.prediction import (
    CellDistribution,
    Prediction,
    RandomEffects,
    Targets,
    normalize_within_clusters,
)

# A skewed intercept is a mixture of normal parts, each with this share of the variance of its log.
N_SKEW_PARTS, SKEW_PART_VARIANCE = 9, 0.2
VISIT_ROLES = ("adjust", "adjust_by_cluster", "exposure")


class FamilyResponse(NamedTuple):
    """A `Response` for a family at its fitted `aux_params`."""

    family: Family
    aux_params: Floats

    @property
    def latent_limits(self) -> tuple[float, float]:
        return self.family.compute_latent_limits(self.aux_params)

    def compute_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return self.family.compute_cdf(x, aux, means, variances)

    def compute_mean(self, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return self.family.compute_marginal_mean(aux, means, variances, self.aux_params)

    def estimate_sd(self, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return np.sqrt(variances + self.family.estimate_noise_variance(aux, means))

    def convert_to_values(self, x: Floats) -> Floats:
        return self.family.convert_to_values(x, self.aux_params)


class EffectParts(NamedTuple):
    """The normal parts of the distribution of a standardized random effect."""

    means: Floats
    sds: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class GLMMConditioner:
    """The components are the clusters, repeated for each of the `EffectParts`."""

    model: GLMMParameters
    block: Block

    def predict_cells(self, targets: Targets) -> Prediction:
        """The distributions of new measurements at `targets`."""
        n_visits, n_targets = self.block.chunk.values.shape[1], targets.times.shape[1]
        arrays, log_weights = self._allocate_cells(n_visits + n_targets), self._allocate_weights()
        for panel, model in self._iter_models(self._build_target_panels(targets)):
            means, variances = model.means, np.zeros(model.means.shape)
            if model.spec.state_size:
                kalman, _ = run_expectation_propagation(model)
                log_weights[:, panel.subject_indices] += kalman.log_p
                means, variances = smooth_latent_values(model, kalman)
            _scatter_cells(panel, np.array([model.aux, means, variances]), arrays)
        cells = {
            v: CellDistribution(response, *arrays[:, v, ..., n_visits:])
            for v, response in enumerate(self._responses)
        }
        weights = normalize_within_clusters(log_weights, self._clusters)
        return Prediction(self._clusters, weights, cells)

    def predict_sequentially(self) -> Prediction:
        """The distribution of each observed cell, given the earlier ones."""
        n_subjects, n_visits, n_variables = self.block.chunk.values.shape
        arrays = self._allocate_cells(n_visits)
        intervals = np.full((n_variables, 2, n_subjects, n_visits), np.nan)
        for panel, model in self._iter_models(get_panels(self.block)):
            _scatter_cells(panel, np.array([model.aux, *predict_latent_values(model)]), arrays)
            pairs = zip(model.spec.families, model.values, strict=True)
            limits = [family.convert_to_intervals(values) for family, values in pairs]
            _scatter_cells(panel, np.swapaxes(limits, 1, 2), intervals)
        cells = {
            v: CellDistribution(response, *arrays[:, v])._replace(intervals=intervals[v])
            for v, response in enumerate(self._responses)
        }
        return Prediction(self._clusters, np.exp(self._allocate_weights()), cells)

    def estimate_random_effects(self) -> RandomEffects:
        model, n_static = self.model, self.model.spec.n_static
        if not n_static:
            return RandomEffects([], np.empty((model.k, len(self.block), 0)))
        states = np.empty((len(self._clusters), n_static, len(self.block)))
        log_weights = self._allocate_weights()
        for panel, panel_model in self._iter_models(get_panels(self.block)):
            kalman, _ = run_expectation_propagation(panel_model)
            log_weights[:, panel.subject_indices] += kalman.log_p
            states[..., panel.subject_indices] = kalman.states[-1, :, -1, :n_static]
        states /= np.exp(model.coefficients.log_scales)[self._clusters, None, None]
        states += np.repeat(self._parts.means, model.k)[:, None, None]
        states *= normalize_within_clusters(log_weights, self._clusters)[:, None]
        by_cluster = states.reshape(-1, model.k, *states.shape[1:]).sum(axis=0)
        terms = [
            [term for term in list_random_terms(model, j) if term.name != "serial"]
            for j in range(model.k)
        ]
        loadings = np.array([[term.loadings for term in row] for row in terms])
        return RandomEffects(
            [term[:2] for term in terms[0]], (loadings @ by_cluster).swapaxes(1, 2)
        )

    @cached_property
    def _parts(self) -> EffectParts:
        if abs(skew := self.model.skew) < 1e-6:
            return EffectParts(np.zeros(1), np.ones(1), np.ones(1))
        nodes, weights = build_normal_rule(N_SKEW_PARTS)
        log_variance = skew**2 * SKEW_PART_VARIANCE
        means = np.exp(skew * np.sqrt(1 - SKEW_PART_VARIANCE) * nodes + log_variance / 2)
        sds = means * np.sqrt(np.expm1(log_variance)) / abs(skew)
        return EffectParts((means - np.exp(skew**2 / 2)) / skew, sds, weights)

    @cached_property
    def _clusters(self) -> Ints:
        return np.tile(np.arange(self.model.k), len(self._parts.weights))

    @property
    def _responses(self) -> list[FamilyResponse]:
        aux_params = self.model.coefficients.aux_params
        return list(map(FamilyResponse, self.model.spec.families, aux_params, strict=True))

    def _allocate_cells(self, n_times: int) -> Floats:
        """For aux, means and variances, each by (variable, component, subject, time)."""
        shape = len(self.model.spec.families), len(self._clusters), len(self.block), n_times
        return np.zeros((3, *shape))

    def _allocate_weights(self) -> Floats:
        """The log prior weights within the clusters, by (component, subject)."""
        log_weights = np.repeat(np.log(self._parts.weights), self.model.k)
        return np.repeat(log_weights[:, None], len(self.block), axis=1)

    def _iter_models(self, panels: list[Panel]) -> Iterator[tuple[Panel, PanelModel]]:
        """Each panel with its model, in which a component takes the place of a cluster."""
        clusters, k = self._clusters, self.model.k
        for panel in panels:
            model = self.model.build_panel_model(panel)
            if len(clusters) > k:
                scales = model.scales[clusters]
                offsets = np.repeat(self._parts.means, k) * scales
                loadings = model.loadings[:, :, clusters % model.loadings.shape[2], 0]
                means = model.means[:, :, clusters] + loadings * offsets[:, None]
                model = model._replace(
                    aux=np.ascontiguousarray(model.aux[:, :, clusters]),
                    means=np.ascontiguousarray(means),
                    scales=np.repeat(self._parts.sds, k) * scales,
                )
            yield panel, model

    def _build_target_panels(self, targets: Targets) -> list[Panel]:
        """Panels in which each target is a further visit, with missing values."""
        chunk, layout = self.block.chunk, self.model.layout
        shape = len(self.block), targets.times.shape[1]
        visit_times = layout.times if chunk.times is None else chunk.times
        target_times = np.broadcast_to(targets.times, shape)
        times = np.hstack([np.broadcast_to(visit_times, chunk.values.shape[:2]), target_times])
        values = np.pad(chunk.values, ((0, 0), (0, shape[1]), (0, 0)), constant_values=np.nan)
        columns = {
            role: np.concatenate([chunk.columns[role], targets.columns[role]], axis=1)
            for role in VISIT_ROLES
            if role in chunk.columns
        }
        extended = chunk._replace(values=values, raw_values=values, times=times, columns=columns)
        is_included = np.hstack([~np.isnan(chunk.values).all(axis=2), ~np.isnan(target_times)])
        return build_panels(extended, layout, is_included)


def _scatter_cells(panel: Panel, by_visit: Floats, out: Floats) -> None:
    """Copy from (..., visit, component, subject) to the block's (..., component, subject, time)."""
    out[..., panel.subject_indices, panel.visit_indices] = by_visit.swapaxes(-3, -2)
