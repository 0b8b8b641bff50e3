"""Features and starting means for the GLMM backend, from the derivatives of its cells."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from longclust._kernels.families.common import CURVATURE, SLOPE
from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.models.glmm.integrals import integrate_likelihood
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.glmm.panels import get_panels
from longclust.models.glmm.random_effects import RandomEffectsSpec

MAX_FEATURE_TERMS = 6
LEVEL_WEIGHT = 0.2  # of a subject's level, in the view that emphasizes shape


def fit_means(model: GLMMOutcome, block: Block, responsibilities: Floats) -> GLMMOutcome:
    """Move the means to suit `responsibilities`, by iteratively reweighted least squares."""
    for _ in range(1 if model.spec.is_normal else 6):
        previous, model = model, _take_irls_step(model, block, responsibilities * block.weights)
        if np.abs(model.parameter_vector - previous.parameter_vector).max() < 0.5:
            break
    return model


def compute_views(population: GLMMOutcome, block: Block) -> list[Floats]:
    """Each subject's shrunken deviation from the `population` curve: as it is, and by shape."""
    spec = population.spec
    n_terms = min(MAX_FEATURE_TERMS, spec.term_counts[0])
    columns = np.r_[spec.n_covariates + np.arange(n_terms), : spec.n_by_cluster]
    deviations = np.empty((len(block), spec.n_processes, len(columns)))
    for rows, design, gradients, curvatures in _generate_derivatives(population, block):
        x = design[:, columns].transpose(2, 1, 0)[:, None]
        weights = curvatures[:, :, 0].transpose(2, 0, 1)
        information = (x * weights[:, :, None]) @ x.swapaxes(2, 3)
        ridge = (0.2 * weights.sum(axis=2).mean(axis=0)[:, None, None] + 0.1) * np.eye(len(columns))
        gradient = x @ gradients[:, :, 0].transpose(2, 0, 1)[..., None]
        deviations[rows] = np.linalg.solve(information + ridge, gradient)[..., 0]
    lengths = np.linalg.norm(deviations, axis=2, keepdims=True) + 1e-12
    is_count = np.array([family.takes_exposure for family in spec.families])
    is_count = is_count[: spec.n_processes, None]
    deviations = np.where(is_count, deviations * np.log1p(2 * lengths) / lengths, deviations)
    shape_view = deviations.copy()
    shape_view[..., 0] *= LEVEL_WEIGHT
    return [view.reshape(len(block), -1) for view in (deviations, shape_view)]


def compute_log_spreads(block: Block) -> Floats:
    """By (subject, 1): the logarithm of the variance over time of the roots of its counts."""
    roots = np.ma.masked_invalid(np.sqrt(np.abs(block.chunk.values)))
    return np.log(roots.var(axis=1).filled(0).mean(axis=1, keepdims=True) + 0.05)


def _generate_derivatives(
    model: GLMMOutcome, block: Block
) -> Iterator[tuple[Ints, Floats, Floats, Floats]]:
    """By panel: its rows, its design, and the gradients and curvatures of independent cells.

    They are in the latent processes, by (process, visit, cluster, subject).
    """
    width = model.coefficients.means.shape[2]
    spec = replace(model.spec, random_effects=RandomEffectsSpec())
    for panel in get_panels(block):
        panel_model = model.build_panel_model(panel)._replace(spec=spec)
        derivatives = integrate_likelihood(panel_model).derivatives
        design = panel.get_design(model.basis, width)[:, :width]
        gradients, curvatures = derivatives[:, :, :, SLOPE], derivatives[:, :, :, CURVATURE]
        curvatures = np.abs(curvatures)
        if spec.has_common_process:
            gradients = np.tensordot(model.process_slopes[None], gradients, 1)
            curvatures = np.tensordot(model.process_slopes[None] ** 2, curvatures, 1)
        yield panel.subject_indices, design, gradients, curvatures


def _take_irls_step(model: GLMMOutcome, block: Block, weights: Floats) -> GLMMOutcome:
    """Update each cluster's own coefficients. `weights` are by (cluster, subject)."""
    means, spec = model.coefficients.means, model.spec
    gradient, information = np.zeros(means.shape), np.zeros((*means.shape, means.shape[2]))
    for rows, design, gradients, curvatures in _generate_derivatives(model, block):
        columns = design.swapaxes(1, 2)
        gradient += ((gradients * weights[:, rows]) @ columns).sum(axis=1)
        weighted_design = (curvatures * weights[:, rows])[:, :, :, None] * design[:, None]
        information += (weighted_design @ columns[:, None]).sum(axis=1)
    is_free = spec.indices.means >= 0
    is_free[..., spec.n_by_cluster : spec.n_covariates] = spec.k == 1
    information = information * is_free[..., None] * is_free[..., None, :]
    information += 0.3 * np.eye(means.shape[2])
    step = np.linalg.solve(information, (gradient * is_free)[..., None])[..., 0]
    for v, family in enumerate(spec.families[: spec.n_processes]):
        length = np.linalg.norm(step[v], axis=1, keepdims=True) + 1e-12
        if family.takes_exposure:  # the likelihood can fall exponentially
            step[v] *= np.log1p(length) / length
        elif family.name != "normal":
            step[v] *= np.minimum(2.5 / length, 1)
    vector = model.parameter_vector.copy()
    vector[spec.indices.means[is_free]] += step[is_free]
    return model.with_vector(vector)
