"""Repeated measures as a GLMM: a cluster's mean curve plus the subject's random effects."""

from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from longclust._kernels.posterior import normalize_log_densities
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk
from longclust.models.fisher_scoring import LikelihoodDerivatives, compute_scoring_step
from longclust.models.glmm import description, estimates, marginal_means, predictive
from longclust.models.glmm.checks import find_unsupported_subjects
from longclust.models.glmm.conditioning import GLMMConditioner
from longclust.models.glmm.integrals import integrate_likelihood
from longclust.models.glmm.model import GLMMParameters
from longclust.models.glmm.panels import get_panels
from longclust.models.glmm.scores import compute_panel_scores
from longclust.models.glmm.spec import Coefficients
from longclust.models.outcome import DensityEvaluation, ParameterEstimate
from longclust.models.specification import ModelSpec

MAX_CACHED_DENSITIES = 32  # for each k, in a block that is searched


class ScoringSums(NamedTuple):
    derivatives: LikelihoodDerivatives  # whose information is the outer product of the scores
    sizes: Floats


@dataclass(frozen=True, eq=False)
class GLMMOutcome(GLMMParameters):
    """A generalised linear mixed model in each cluster."""

    @property
    def families(self) -> Mapping[Hashable, str]:
        return {v: family.name for v, family in enumerate(self.spec.families)}

    @property
    def description(self) -> str:
        return description.describe_model(self)

    @property
    def specification(self) -> ModelSpec:
        return description.build_specification(self)

    def with_vector(self, vector: Floats) -> GLMMOutcome:
        return GLMMOutcome(self.layout, self.basis, self.spec, vector, self.ep_correction)

    def replace_spec(self, coefficients: Coefficients | None = None, **changes: Any) -> GLMMOutcome:
        """Apply `changes` to the spec, and repack `coefficients` (by default the current ones)."""
        new_spec = replace(self.spec, **changes) if changes else self.spec
        vector = new_spec.pack_coefficients(coefficients or self.coefficients)
        return GLMMOutcome(self.layout, self.basis, new_spec, vector)

    def take_clusters(self, clusters: Ints) -> GLMMOutcome:
        old, spec = self.coefficients, self.spec
        log_scales = old.log_scales[clusters]
        offsets = old.loading_offsets[clusters if spec.has_cluster_loadings else [0]]
        new = old._replace(
            means=old.means[:, clusters],
            aux_params=old.aux_params[:, clusters],
            loadings=(old.loadings + offsets[0]) * np.exp(log_scales[0]),
            log_scales=log_scales - log_scales[0],
            loading_offsets=offsets - offsets[0],
        )
        by_cluster = {
            name: tuple(values[j] for j in clusters)
            for name in ("term_counts", "term_limits", "groups")
            if (values := getattr(spec, name))
        }
        selected = self.replace_spec(new, **by_cluster)
        return replace(selected, ep_correction=self.ep_correction)

    def list_estimates(self) -> list[ParameterEstimate]:
        return estimates.list_estimates(self)

    def compute_mean_curves(self, times: Floats) -> Floats:
        """Return marginal means, at the covariates' averages and per unit of exposure."""
        return marginal_means.compute_marginal_means(self, times)

    def compute_linear_predictors(self, times: Floats) -> Floats:
        pairs = zip(self.spec.families, self.coefficients.aux_params, strict=True)
        origins, units = np.transpose([family.compute_location_scale(x) for family, x in pairs])
        return origins + units * marginal_means.compute_latent_means(self, times).transpose(1, 2, 0)

    def condition_on(self, block: Block) -> GLMMConditioner:
        return GLMMConditioner(self, block.with_layout(self.layout))

    def find_unsupported(self, data: xr.DataArray) -> Bools:
        """Return whether each subject has a value of zero probability under its family."""
        return find_unsupported_subjects(data, self.spec.families, self.layout.encoder.exposure)

    def evaluate_densities(self, block: Block) -> DensityEvaluation:
        """The block caches recent log-densities, but not their much larger derivatives."""
        size = MAX_CACHED_DENSITIES if block.is_only_block else 1
        cache: deque[Any] = block.get_or_compute(("densities", self.k), lambda: deque(maxlen=size))
        key = self.parameter_vector.tobytes(), self.spec, self.basis, self.layout
        log_densities, intermediates = next((x for y, x in list(cache) if y == key), None), None
        if log_densities is None:
            log_densities, intermediates = self._integrate_panels(block)
            cache.appendleft((key, log_densities))
        log_densities = log_densities.copy()
        for panel in get_panels(block) if self.ep_correction else []:
            log_densities[:, panel.subject_indices] += self.ep_correction * panel.has_values
        return DensityEvaluation(log_densities, intermediates)

    def _integrate_panels(self, block: Block) -> DensityEvaluation:
        log_densities = np.empty((self.k, len(block)))
        aux_params, intermediates = self.coefficients.aux_params, []
        for panel in get_panels(block):
            log_p, derivatives = integrate_likelihood(self.build_panel_model(panel))
            d_constants = {}
            for v, family in enumerate(self.spec.families):
                encoded = panel.get_encoded(v, family)
                log_p += encoded.log_constant
                if constants := family.compute_log_constants(encoded, aux_params[v]):
                    log_p, d_constants[v] = log_p + constants[0], constants[1]
            log_densities[:, panel.subject_indices] = log_p
            intermediates.append((panel, derivatives, d_constants))
        return DensityEvaluation(log_densities, intermediates)

    def compute_scores(
        self, block: Block, evaluation: DensityEvaluation, responsibilities: Floats
    ) -> Floats:
        scores = np.empty((len(block), self.n_parameters))
        intermediates = evaluation.intermediates or self._integrate_panels(block).intermediates
        for panel, derivatives, d_constants in intermediates:
            memberships = responsibilities.take(panel.subject_indices, axis=1)
            out = compute_panel_scores(self, panel, derivatives, memberships)
            for v, d_constant in d_constants.items():
                indices = self.spec.indices.aux_params[v, :, : len(d_constant)].T
                rows = (d_constant * memberships).reshape(indices.size, -1)
                for index, row in zip(indices.flat, rows, strict=True):
                    out[index] += row
            scores[panel.subject_indices] = out.T
        return scores

    def compute_statistics(
        self, block: Block, evaluation: DensityEvaluation, weights: Floats
    ) -> ScoringSums:
        totals = weights.sum(axis=0)
        scores = self.compute_scores(block, evaluation, weights / (totals + 1e-300))
        derivatives = LikelihoodDerivatives(totals @ scores, scores.T * totals @ scores)
        return ScoringSums(derivatives, weights.sum(axis=1))

    def update_parameters(
        self, statistics: ScoringSums, data: Block | Study, is_partial: bool = False
    ) -> GLMMOutcome:
        """Take a BHHH step with backtracking. `optimization.newton` needs far fewer passes."""
        log_weights = np.log(statistics.sizes + 1e-100)[:, None]
        current = data.sum_over_blocks(partial(_compute_log_likelihood, self, log_weights))
        step = compute_scoring_step(statistics.derivatives)
        for step_size in 0.3 ** np.arange(8):
            model = self.with_vector(self.parameter_vector + step_size * step)
            trial = data.sum_over_blocks(partial(_compute_log_likelihood, model, log_weights))
            if trial >= current:
                return model
        return self

    def simulate_chunk(self, block: Block, labels: Ints, rng: np.random.Generator) -> Chunk:
        return predictive.simulate_values(self, block, labels, rng)

    def detect_atypical(self, block: Block, evaluation: DensityEvaluation) -> Bools:
        return predictive.flag_outliers(self, block, evaluation.log_densities.argmax(axis=0))


def _compute_log_likelihood(model: GLMMOutcome, log_weights: Floats, block: Block) -> float:
    log_joint = model.evaluate_densities(block).log_densities + log_weights
    return float(normalize_log_densities(log_joint)[1] @ block.weights)
