"""Simulation of trajectories from a Gaussian outcome."""

import numpy as np

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block
from longclust.models.gaussian.cross_covariance import compute_cross_covariance
from longclust.models.gaussian.effects import get_covariates
from longclust.models.gaussian.parameters import NormalParameters

MAX_BATCH_ENTRIES = 1_000_000  # of subjects' own covariance matrices


def simulate_values(
    outcome: NormalParameters, block: Block, labels: Ints, rng: np.random.Generator
) -> Floats:
    """Draw (subject, time, variable) values, with the times and missing cells of `block`."""
    layout, means, chunk, n = outcome.layout, outcome.means, block.chunk, len(block)
    quadrature = means.quadrature
    logits = np.where(quadrature.node_clusters == labels[:, None], quadrature.log_weights, -np.inf)
    nodes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    coefficients = means.node_coefficients.transpose(2, 0, 1)[nodes]
    variances = outcome.scales[labels]
    if inverse_df := outcome.inverse_df:
        variances = variances / (inverse_df * rng.chisquare(1 / inverse_df, n))
    if chunk.times is None:
        times = layout.grid.times
        noise = _draw_grid_noise(outcome, n, rng)
        curves = coefficients @ means.basis.evaluate(times).T
    else:
        is_observed = np.asarray(~np.isnan(chunk.values).all(axis=2))
        times = np.where(is_observed, layout.normalize_times(chunk.times), 0)
        batches = np.array_split(np.arange(n), 1 + times.size * times.shape[1] // MAX_BATCH_ENTRIES)
        noise = np.concatenate(
            [
                _draw_irregular_noise(outcome, times[x], is_observed[x], rng)
                for x in batches
                if len(x)
            ]
        )
        curves = coefficients @ means.basis.evaluate(times.ravel()).reshape(*times.shape, -1).mT
    cells = curves + noise * np.sqrt(variances[:, None, None])
    if outcome.effects:
        cells += outcome.effects.coefficients[labels] @ get_covariates(block).swapaxes(1, 2)
    return np.where(np.isnan(chunk.values), np.nan, layout.unstandardize_curves(cells))


def _draw_grid_noise(outcome: NormalParameters, n: int, rng: np.random.Generator) -> Floats:
    """By (subject, variable, time)."""
    layout = outcome.layout
    size = len(layout.modelled_indices) * len(layout.times)
    matrix = outcome.covariance.compute_matrix(layout.grid.times).reshape(size, size)
    noise = rng.standard_normal((n, size)) @ np.linalg.cholesky(matrix).T
    noise = noise.reshape(n, -1, len(layout.times))
    return noise - noise @ layout.null_space @ layout.null_space.T


def _draw_irregular_noise(
    outcome: NormalParameters, times: Floats, is_observed: Bools, rng: np.random.Generator
) -> Floats:
    """By (subject, variable, time), at the normalized `times`. Other cells are arbitrary."""
    covariance, (n, n_visits) = outcome.covariance, times.shape
    is_used, combinations = is_observed[..., None] & is_observed[:, None], []
    for correlation, variance in zip(covariance.correlations, covariance.variances, strict=True):
        matrices = compute_cross_covariance(correlation, times, times[:, :0]).visits
        factors = np.linalg.cholesky(np.where(is_used, variance * matrices, np.eye(n_visits)))
        combinations.append(
            rng.standard_normal((n, covariance.component_size, n_visits)) @ factors.mT
        )
    noise = np.linalg.inv(covariance.combinations) @ np.concatenate(combinations, axis=1)
    if outcome.layout.null_space.size:  # each series sums to 0
        weights = is_observed / np.maximum(is_observed.sum(axis=1, keepdims=True), 1)
        noise -= noise @ weights[..., None]
    return noise
