"""Mean curves on the response scale, marginal over the random effects."""

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.models.glmm.families import NormalFamily, OrdinalFamily
from longclust.models.glmm.model import GLMMParameters
from longclust.models.glmm.panels import evaluate_basis
from longclust.models.glmm.quadrature import build_quadrature_rule, transform_skewed

N_NODES = 81
# A count has no finite mean under a log-normal intercept, so the standard normal nodes are clipped.
MAX_SKEWED_NODE = 3.5


def compute_latent_means(model: GLMMParameters, times: Floats) -> Floats:
    """Return latent means by (variable, cluster, time), with covariates at their averages."""
    encoder, means = model.layout.encoder, model.variable_means
    columns = [x.build_reference_matrix(times) for x in (encoder.adjust_by_cluster, encoder.adjust)]
    design = np.hstack([*columns, evaluate_basis(model.basis, model.layout.normalize_times(times))])
    return np.asarray(means @ design[:, : means.shape[2]].T)


def compute_latent_sds(model: GLMMParameters, times: Floats) -> Floats:
    """Return the SDs of subjects' latent curves, by (variable, cluster, time)."""
    terms = evaluate_basis(model.effects_basis, model.layout.normalize_times(times))
    sds = np.linalg.norm(terms @ model.variable_loadings, axis=3)
    return np.asarray(sds * np.exp(model.coefficients.log_scales)[:, None])


def compute_marginal_means(model: GLMMParameters, times: Floats) -> Floats:
    """Return the means by (cluster, time, variable)."""
    latent_means = compute_latent_means(model, times).swapaxes(1, 2)[..., None]
    latent_sds = compute_latent_sds(model, times).swapaxes(1, 2)[..., None]
    unit_times, means = model.layout.normalize_times(times), []
    for v, family in enumerate(model.spec.families):
        aux_params = model.coefficients.aux_params[v]
        aux = family.compute_cell_aux(aux_params, family.evaluate_aux_basis(unit_times)[..., None])
        is_linear = family.is_normal and not family.n_shared_aux
        if isinstance(family, NormalFamily) and (is_linear or not model.skew):
            mean = family.compute_marginal_mean(
                aux, latent_means[v], latent_sds[v] ** 2, aux_params
            )
            means.append(mean[..., 0])
        else:
            nodes, weights = _build_effect_nodes(model, v)
            z = latent_means[v] + latent_sds[v] * nodes
            means.append(family.compute_mean(z, aux, aux_params) @ weights)
    return np.array(means).T


def compute_level_probabilities(model: GLMMParameters, times: Floats) -> Floats:
    """Return them by (cluster, time, variable, level of `list_levels`); NaN for other levels."""
    latent_means = compute_latent_means(model, times).swapaxes(1, 2)[..., None]
    latent_sds = compute_latent_sds(model, times).swapaxes(1, 2)[..., None]
    levels, families = list_levels(model), model.spec.families
    probabilities = np.full((len(families), len(times), model.k, len(levels)), np.nan)
    for v, family in enumerate(families):
        if isinstance(family, OrdinalFamily):
            nodes, weights = _build_effect_nodes(model, v)
            z = latent_means[v] + latent_sds[v] * nodes
            by_node = family.compute_probabilities(z, model.coefficients.aux_params[v])
            probabilities[v][..., np.searchsorted(levels, family.levels)] = weights @ by_node
    return probabilities.swapaxes(0, 2)


def list_levels(model: GLMMParameters) -> list[float]:
    """The levels of all binary and ordinal variables."""
    families = [family for family in model.spec.families if isinstance(family, OrdinalFamily)]
    return sorted({level for family in families for level in family.levels})


def _build_effect_nodes(model: GLMMParameters, v: int) -> tuple[Floats, Floats]:
    """Nodes and probabilities for the standardised random part of variable `v`."""
    if not model.spec.state_size:
        return np.zeros(1), np.ones(1)
    nodes, log_weights = build_quadrature_rule(N_NODES, 1)
    nodes = nodes[:, 0]
    weights = np.exp(log_weights - nodes**2 / 2)
    if model.skew:
        nodes = transform_skewed(nodes.clip(-MAX_SKEWED_NODE, MAX_SKEWED_NODE), model.skew)[0]
        nodes = nodes * np.sign(model.variable_loadings[v, :, 0])
    return nodes, weights / weights.sum()
