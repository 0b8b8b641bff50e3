"""Features and starting covariances for the Gaussian backend, from a fit of one population."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import eigh

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.models.covariance import INDEPENDENCE
from longclust.models.gaussian.effects import get_covariates
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.mixture import Mixture
from longclust.optimization.structures import get_gaussian
from longclust.thresholds import NOISE_FLOOR


def add_noise_floor(population: NormalOutcome, block: Block, is_required: bool) -> NormalOutcome:
    """Add a variance to every cell, if `is_required` or most subjects have less noise than that.

    Without it, the metric of smooth series would magnify invisible fluctuations.
    """
    residuals = _compute_residuals(population, block)
    weights = ~np.isnan(residuals) * block.weights[:, None, None]
    squares = (np.nan_to_num(residuals) ** 2 * weights).sum(axis=(0, 2))
    floor = NOISE_FLOOR**2 * squares / np.maximum(weights.sum(axis=(0, 2)), 1e-300)
    floored = replace(population, covariance=replace(population.covariance, noise_floor=floor))
    sq_distances = population.compute_squared_distances(block)[0]
    is_dominated = floored.compute_squared_distances(block)[0] > 2 * sq_distances
    is_needed = is_dominated @ block.weights > block.total_weight / 2
    return floored if is_required or is_needed else population


def separate_variables(
    population: NormalOutcome, block: Block, between_variables: tuple[str, ...]
) -> list[NormalOutcome]:
    """Starts for each value of `between_variables`, from a separable covariance."""
    covariance, n_variables = population.covariance, len(population.layout.modelled_indices)
    if n_variables == 1 or not {"independent", "components"} & set(between_variables):
        return [population]
    by_variable = replace(population, covariance=covariance.split_components(np.eye(n_variables)))
    starts = []
    if "independent" in between_variables:
        starts.append(by_variable.with_free_parameters(between_variables=False))
    if "components" in between_variables:
        # These combinations are uncorrelated both in subjects' levels and about those levels.
        residuals = _compute_residuals(population, block)
        levels = np.nansum(residuals, axis=2) / np.maximum(block.observed_counts_by_variable, 1)
        within = np.nan_to_num(residuals - levels[..., None])
        scatter = np.einsum("ivt,iwt->vw", within, within) / len(block)
        combinations = eigh(levels.T @ levels, scatter + 1e-6 * np.eye(n_variables))[1].T
        combinations /= np.linalg.norm(combinations, axis=1, keepdims=True)
        rotated = covariance.split_components(np.ascontiguousarray(combinations))
        starts += [by_variable, replace(population, covariance=rotated)]
    return starts


def equalize_scales(mixture: Mixture) -> Mixture:
    """`mixture` with the clusters' average scale for all."""
    outcome = get_gaussian(mixture)
    scale = float(np.exp(mixture.mixing.shares @ np.log(outcome.scales)))
    outcome = replace(
        outcome, covariance=outcome.covariance.scale_variances(scale), scales=np.ones(mixture.k)
    )
    return replace(mixture, trajectory=outcome.with_free_parameters(scales=False))


def complete_cells(population: NormalOutcome, block: Block) -> Floats:
    """The cells less the covariates' effects, with gaps at their expectations."""
    layout = block.layout
    if population.effects and layout.has_irregular_times:
        offsets = get_covariates(block) @ population.effects.coefficients[0].T
        values = block.chunk.values.copy()
        values[..., layout.modelled_indices] -= offsets * layout.scale[layout.modelled_indices]
        return replace(block, chunk=block.chunk._replace(values=values)).interpolated_values
    evaluation = population.evaluate_densities(block)
    return population.impute_cells(block, evaluation, np.ones((1, len(block))))


def compute_fitted_means(outcome: NormalOutcome, block: Block, labels: Ints) -> Floats:
    """Each subject's mean in its cluster, by (subject, variable, time)."""
    layout, times = outcome.layout, block.chunk.times
    if times is None:
        means = outcome.compute_standardized_means(layout.times)[labels]
    else:
        flat_times = np.nan_to_num(times, nan=layout.times[0]).ravel()
        curves = outcome.compute_standardized_means(flat_times)
        means = curves.reshape(*curves.shape[:2], *times.shape)[labels, :, np.arange(len(labels))]
    if outcome.effects:
        return means + outcome.effects.coefficients[labels] @ get_covariates(block).swapaxes(1, 2)
    return means


def project_on_mean_terms(outcome: NormalOutcome, cells: Floats) -> Floats:
    """Whitened `cells` in the span of the terms in which the means differ, and two more."""
    layout, n_variables = outcome.layout, len(outcome.layout.modelled_indices)
    terms = outcome.means.basis.evaluate(layout.grid.times)[:, : outcome.means.n_specific_terms + 2]
    curves: Any = np.kron(np.eye(n_variables), terms.T).reshape(-1, n_variables, len(terms))
    return outcome.whiten_values(cells) @ np.linalg.qr(outcome.whiten_values(curves).T)[0]


def compute_constant_share(block: Block) -> float:
    """The share of subjects who have several visits and never change."""
    values = block.standardized_values
    has_change = np.fmax.reduce(values, axis=2) > np.fmin.reduce(values, axis=2)
    is_constant = ~has_change.any(axis=1) & (block.observed_counts > values.shape[1])
    return float(block.weights @ is_constant / block.total_weight)


def assign_to_centres(population: NormalOutcome, block: Block, centres: Floats) -> Ints:
    """Each subject's nearest centre. An unused centre takes the worst-fitting subject."""
    layout, basis, k = block.layout, population.means.basis, len(centres)
    population_means = population.compute_standardized_means(layout.times)
    curves = np.where(np.isnan(centres), population_means, centres)
    coefficients = np.linalg.pinv(basis.evaluate(layout.grid.times)) @ curves.transpose(1, 2, 0)
    outcome = NormalOutcome.create_initial(layout, basis, INDEPENDENCE, k)
    outcome = replace(outcome, means=replace(outcome.means, coefficients=coefficients))
    if not population.free_parameters.covariance:
        outcome = replace(outcome, covariance=population.covariance)
    sq_distances = outcome.compute_squared_distances(block)
    labels = sq_distances.argmin(axis=0)
    unused = np.setdiff1d(np.arange(k), labels)
    labels[np.argsort(-sq_distances.min(axis=0), kind="stable")[: len(unused)]] = unused
    return labels


def _compute_residuals(population: NormalOutcome, block: Block) -> Floats:
    labels = np.zeros(len(block), np.int64)
    return block.standardized_values - compute_fitted_means(population, block, labels)
