"""Adaptive quadrature over one or two random effects."""

from functools import cache

import numpy as np

from longclust._kernels.families.common import D_UPPER, LOG_P, SLOPE, build_hermite_rule
from longclust._kernels.families.kalman import D_DECAY, D_LOADINGS, MIN_CAVITY_VARIANCE
from longclust._kernels.families.quadrature import add_effects, add_node
from longclust._kernels.runtime import Floats
from longclust.models.glmm.propagation import MarginalLikelihood, PanelModel, run_first_sweep

D_SKEW = D_DECAY  # a skewed intercept has no serial part, so its derivative reuses this row
MAX_SEARCH_VARIANCE = 0.5  # of the prior's
MIN_TRAPEZOID_NODES = 15
MIN_NODE_WEIGHT = 1e-9  # of a product rule, whose corners are left out


def transform_skewed(u: Floats, skew: float) -> tuple[Floats, Floats]:
    """Map standard normal `u` to a zero-mean shifted log-normal, and differentiate in `skew`."""
    if abs(skew) < 1e-6:
        return u, (u * u - 1) / 2
    exponentials, mean = np.exp(np.minimum(skew * u, 30)), np.exp(skew**2 / 2)
    effects = (exponentials - mean) / skew
    return effects, (u * exponentials - effects) / skew - mean


@cache
def build_quadrature_rule(n_nodes: int, n_effects: int) -> tuple[Floats, Floats]:
    """Nodes by (node, effect) and log weights, for an integrand near a standard normal density.

    Many nodes for one effect follow the trapezoid rule after a sinh substitution, which is accurate
    even at sharp edges. Otherwise it is the Gauss-Hermite product rule, which needs fewer nodes.
    """
    if n_effects == 1 and n_nodes >= MIN_TRAPEZOID_NODES:
        grid, step = np.linspace(-5.6, 5.6, n_nodes, retstep=True)
        weights = step * np.cosh(grid / 3) / np.sqrt(2 * np.pi)
        return 3 * np.sinh(grid[:, None] / 3), np.log(weights)
    nodes, log_weights = build_hermite_rule(n_nodes)[:, list(np.ndindex((n_nodes,) * n_effects))]
    is_used = (log_weights - nodes**2 / 2).sum(axis=1) > np.log(MIN_NODE_WEIGHT)
    return nodes[is_used], log_weights[is_used].sum(axis=1)


def integrate_by_quadrature(model: PanelModel) -> MarginalLikelihood:
    """Integrate with the nodes adapted to the filter's approximation of each posterior."""
    *shape, n = model.means.shape
    k, n_effects, scales = shape[2], model.spec.state_size, model.scales[:, None, None]
    latent, cells = np.empty(model.means.shape), np.zeros((*shape, D_UPPER + 1, n))
    derivatives, total = np.zeros((*shape, D_LOADINGS + n_effects, n)), np.zeros((k, n))
    multipliers = np.zeros((k, 1 + n_effects, n))  # of the slope, in `D_SKEW` and `D_LOADINGS`
    centre, factor = _approximate_posterior(model)
    nodes, log_weights = build_quadrature_rule(model.spec.n_nodes, n_effects)
    log_reference = None
    for q in np.argsort(np.square(nodes).sum(axis=1)):
        effects = u = centre + factor @ nodes[q]
        if model.spec.random_effects.is_skewed:
            effects, multipliers[:, :1] = transform_skewed(u, model.skew)
        multipliers[:, 1:] = effects = effects * scales
        add_effects(model.means, model.loadings, effects, latent)
        for v, family in enumerate(model.spec.families):
            family.compute_log_density(model.values[v], model.aux[v], latent[v], None, cells[v])
        log_prior = log_weights[q] - np.square(u).sum(axis=1) / 2
        if log_reference is None:
            log_reference = log_prior + cells[:, :, :, LOG_P].sum(axis=(0, 1))
        add_node(cells, log_prior - log_reference, multipliers, total, derivatives)
    derivatives[:, :, :, SLOPE:] /= total[:, None]
    derivatives[:, :, :, D_SKEW] *= model.loadings[:, :, :, 0] * scales[:, 0]
    volumes = factor.diagonal(axis1=1, axis2=3).prod(axis=2)
    return MarginalLikelihood(log_reference + np.log(total * volumes), derivatives)


def _approximate_posterior(model: PanelModel) -> tuple[Floats, Floats]:
    """The standardised effects' mode by (cluster, effect, subject), and their Cholesky factor.

    The factor is by (cluster, effect, subject, effect).
    """
    state, scales = run_first_sweep(model).states[-1], model.scales[:, None, None]
    u, covariance = state[:, -1] / scales, state[:, :-1] / scales[:, None] ** 2
    variance = np.maximum(covariance[:, 0, :1], MIN_CAVITY_VARIANCE)
    if model.skew:
        u, variance = _find_skewed_mode(u, variance, model.skew)
    factor = np.zeros((*u.shape, u.shape[1]))
    factor[..., 0] = np.concatenate([variance, covariance[:, 0, 1:]], axis=1) / np.sqrt(variance)
    if u.shape[1] == 2:
        remainder = covariance[:, 1, 1] - factor[:, 1, :, 0] ** 2
        factor[:, 1, :, 1] = np.sqrt(np.maximum(remainder, MIN_CAVITY_VARIANCE))
    return u, factor


def _find_skewed_mode(mean: Floats, variance: Floats, skew: float) -> tuple[Floats, Floats]:
    """The mode and variance under a skewed prior, from the posterior under a normal one.

    A wide posterior is narrowed for the search: its normal likelihood would not bound the mode.
    """
    widening = np.maximum(variance / MAX_SEARCH_VARIANCE, 1)
    information, weighted_mean = widening / variance - 1, mean * widening / variance
    u = np.zeros(mean.shape)
    for _ in range(8):
        slope = np.exp(skew * u)
        variance = 1 / (1 + information * slope**2)
        gradient = (weighted_mean - information * transform_skewed(u, skew)[0]) * slope - u
        u = u + np.clip(gradient * variance, -1, 1)
    return u, variance * widening
