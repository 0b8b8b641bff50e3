"""Subjects' scores in a GLMM's parameters, from their cells' derivatives by the chain rule."""

import numpy as np

from longclust._kernels.families.common import SLOPE
from longclust._kernels.families.kalman import D_DECAY, D_LOADINGS
from longclust._kernels.families.scores import add_scores
from longclust._kernels.runtime import Floats, Ints
from longclust.models.glmm.model import MAX_SKEW, GLMMParameters
from longclust.models.glmm.panels import Panel
from longclust.models.glmm.quadrature import D_SKEW


def compute_panel_scores(
    model: GLMMParameters, panel: Panel, derivatives: Floats, memberships: Floats
) -> Floats:
    """By (parameter, subject). `derivatives` are those of `MarginalLikelihood`."""
    spec, indices, coefs = model.spec, model.spec.indices, model.coefficients
    out = np.zeros((model.n_parameters, len(panel.subject_indices)))
    design = panel.get_design(model.basis, coefs.means.shape[2])
    effect_terms = panel.get_terms(model.effects_basis)

    def add_term_scores(v: int, row: int, multipliers: Floats, targets: Ints) -> None:
        """`targets` are the parameters' indices, by (cluster, term) or by term."""
        targets = targets if targets.ndim == 2 else targets[None].repeat(model.k, axis=0)
        add_scores(derivatives[v], row, multipliers, memberships, targets.copy(), out)

    for v, family in enumerate(spec.families):
        process, slope = v % spec.n_processes, model.process_slopes[v]
        add_term_scores(v, SLOPE, design if slope == 1 else slope * design, indices.means[process])
        encoded, aux_basis = panel.get_encoded(v, family), panel.get_aux_basis(family)
        designs = family.build_aux_designs(encoded, coefs.aux_params[v], aux_basis)
        for row, multipliers, parameters in designs:
            add_term_scores(v, row, multipliers, indices.aux_params[v, :, parameters])
        terms = effect_terms if slope == 1 else slope * effect_terms
        for a in range(spec.state_size):
            add_term_scores(v, D_LOADINGS + a, terms, indices.loadings[process, :, a])
            if spec.has_cluster_loadings:
                add_term_scores(v, D_LOADINGS + a, terms, indices.loading_offsets[:, process, :, a])
        if spec.random_effects.is_skewed:
            d_skew = MAX_SKEW - model.skew**2 / MAX_SKEW
            add_term_scores(v, D_SKEW, effect_terms * d_skew, indices.skew)
    if spec.random_effects.has_serial:
        d_decay = model.decay_rate * (1 - model.decay_rate / model.max_decay_rate)
        add_term_scores(0, D_DECAY, -d_decay * panel.intervals[:, None], indices.decay)
    if spec.has_cluster_scales and spec.state_size:
        d_scales = _differentiate_scale(model, panel, derivatives, model.variable_loadings)
        out[indices.log_scales[1:]] = (d_scales.sum(axis=0) * memberships)[1:]
    if spec.has_common_process:
        slopes = derivatives[:, :, :, SLOPE]
        d_slopes = (slopes * model.evaluate_means(coefs.means, panel)).sum(axis=1)
        if spec.state_size:
            d_slopes += _differentiate_scale(model, panel, derivatives, model.process_loadings)
        by_cluster = np.stack([slopes.sum(axis=1), d_slopes], axis=1)
        out[indices.measurement[1:]] = (by_cluster[1:] * memberships).sum(axis=2)
    return out


def _differentiate_scale(
    model: GLMMParameters, panel: Panel, derivatives: Floats, loadings: Floats
) -> Floats:
    """By (variable, cluster, subject): the derivative along the direction `loadings`."""
    cell_loadings = model.evaluate_loadings(loadings, panel)
    return np.einsum("vtjai,vtjai->vji", derivatives[:, :, :, D_LOADINGS:], cell_loadings)
