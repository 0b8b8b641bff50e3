"""The covariance between the values at the visits and new measurements at other times."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from longclust._kernels.gaussian.structures import (
    MAX_CORRELATION,
    STRUCTURES,
    decompose_covariance,
)
from longclust._kernels.runtime import Floats
from longclust.models.gaussian.covariance import Correlation

MIN_BRIDGE_CORRELATION = 1e-6


class CrossCovariance(NamedTuple):
    """The leading axis is the subject, or has length 1 if the subjects share their times."""

    visits: Floats  # (subject, visit, visit)
    cross: Floats  # (subject, visit, target)
    target_variances: Floats  # (subject, target), with the noise of a new measurement


def compute_cross_covariance(
    correlation: Correlation, times: Floats, targets: Floats
) -> CrossCovariance:
    """At the normalized `times` and `targets`, which are by (subject or 1, time)."""
    sds, target_sds = compute_sds(correlation, times), compute_sds(correlation, targets)
    if STRUCTURES[correlation.structure.name].is_continuous_time:
        visits, cross, variances = _evaluate_process(correlation, times, targets)
    else:
        visits = correlation.compute_matrix(times[0])[None] / (sds * sds.T)
        cross, variances = _bridge_visits(visits[0], times[0], targets[0]), np.ones(1)
    return CrossCovariance(
        visits * sds[..., None] * sds[:, None],
        cross * sds[..., None] * target_sds[:, None],
        variances * target_sds**2,
    )


def compute_sds(correlation: Correlation, times: Floats) -> Floats:
    """The factors of the variance model. Those by visit are constant beyond the visits."""
    theta, grid_times = correlation.theta, correlation.grid.times
    if correlation.structure.variance == "by_time":
        log_sds = np.append(0, theta[len(theta) - len(grid_times) + 1 :])
        return np.exp(np.interp(times, grid_times, log_sds))
    slope = theta[-1] if correlation.structure.variance == "trend" else 0.0
    return np.exp(slope * (times - 0.5))


def evaluate_effects(correlation: Correlation, times: Floats) -> tuple[Floats, Floats]:
    """The independent random effects' curves on a new last axis, and their variances."""
    structure = correlation.encoded_structure
    loadings, variances, *_ = decompose_covariance(structure, correlation.theta)
    x = 2 * (times.clip(0, 1) if structure.n_terms > 3 else times) - 1
    terms = legvander(x, max(structure.n_terms - 1, 0))[..., : structure.n_terms]
    return terms @ loadings.T, variances


def _evaluate_process(correlation: Correlation, times: Floats, targets: Floats) -> CrossCovariance:
    *_, serial, noise = decompose_covariance(correlation.encoded_structure, correlation.theta)
    all_times = np.concatenate([times, targets], axis=1)
    effects, variances = evaluate_effects(correlation, all_times)
    n_visits = times.shape[1]
    matrix = effects[:, :n_visits] * variances @ effects.swapaxes(1, 2)
    if serial:
        rate = -np.log(correlation.theta[0]) / correlation.grid.spacing
        lags = rate * abs(times[..., None] - all_times[:, None])
        matrix += serial * np.exp(-lags) * (1 + lags * (correlation.structure.name == "matern"))
    return CrossCovariance(
        matrix[..., :n_visits] + noise * np.eye(n_visits),
        matrix[..., n_visits:],
        effects[:, n_visits:] ** 2 @ variances + serial + noise,
    )


def _bridge_visits(matrix: Floats, times: Floats, targets: Floats) -> Floats:
    """Correlations by (visit, target), for a structure that is defined only at the visits.

    Between two visits, and beyond the first or last two, the process is taken to be first-order
    autoregressive with their correlation.
    """
    if len(times) < 2:
        return np.isclose(times[:, None], targets).astype(float)
    left = np.searchsorted(times[1:-1], targets)
    fractions = (targets - times[left]) / np.diff(times)[left]
    rho = matrix[left, left + 1].clip(MIN_BRIDGE_CORRELATION, MAX_CORRELATION)
    a, b = rho ** abs(fractions), rho ** abs(1 - fractions)
    return (matrix[:, left] * (a - rho * b) + matrix[:, left + 1] * (b - rho * a)) / (1 - rho**2)
