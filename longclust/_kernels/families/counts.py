"""Count densities with mean exp(z), without the terms that are constant in z.

The two rows of `values` are the count and log(count + 1/2).
"""

import numpy as np

from longclust._kernels.families.common import (
    CURVATURE,
    D_AUX,
    LOG_P,
    SLOPE,
    DensityTerms,
    evaluate_at_means,
    exp,
    integrate_by_quadrature,
    log,
    store_rows,
)
from longclust._kernels.runtime import Floats, inlined, kernel


@inlined
def _poisson_density(count: float, _: float, aux: float, z: float) -> DensityTerms:
    mean = exp(z)
    return count * z - mean, 1.0, count - mean, mean, 0.0


@inlined
def _negbin_density(count: float, _: float, log_size: float, z: float) -> DensityTerms:
    x, size = z - log_size, exp(log_size)
    odds = exp(-abs(x))
    softplus, p_max = max(x, 0.0) + log(1 + odds), 1 / (1 + odds)
    slope = count - (count + size) * (p_max if x > 0 else p_max * odds)
    curvature = (count + size) * odds * p_max * p_max
    return count * x - (count + size) * softplus, 1.0, slope, curvature, -slope - size * softplus


@inlined
def _guess_mode(count: float, log_count: float, mean: float, variance: float) -> float:
    """Return the mode if the log count were normal, limited by the largest slope, `count`."""
    information = (count + 0.5) * variance
    return min((log_count - mean) * information / (1 + information), count * variance)


@kernel
def evaluate_poisson(
    values: Floats, aux: Floats, means: Floats, _: Floats, out: Floats, is_coarse: bool
) -> None:
    evaluate_at_means(_poisson_density, values, aux, means, out)


@kernel
def integrate_poisson(
    values: Floats, aux: Floats, means: Floats, variances: Floats, out: Floats, is_coarse: bool
) -> None:
    integrate_by_quadrature(
        _poisson_density, _guess_mode, values, aux, means, variances, out, is_coarse
    )


@kernel
def evaluate_negbin(
    values: Floats, aux: Floats, means: Floats, _: Floats, out: Floats, is_coarse: bool
) -> None:
    evaluate_at_means(_negbin_density, values, aux, means, out)


@kernel
def integrate_negbin(
    values: Floats, aux: Floats, means: Floats, variances: Floats, out: Floats, is_coarse: bool
) -> None:
    integrate_by_quadrature(
        _negbin_density, _guess_mode, values, aux, means, variances, out, is_coarse
    )


@kernel
def inflate_zeros(
    values: Floats, log_odds: Floats, means: Floats, variances: Floats, out: Floats, is_coarse: bool
) -> None:
    """Mix the count densities in `out` with a structural zero; `log_odds` becomes the `aux`."""
    rows = np.empty((D_AUX + 1, log_odds.shape[2]))
    for t in range(log_odds.shape[0]):
        for j in range(log_odds.shape[1]):
            for i in range(log_odds.shape[2]):
                count, x = values[t, 0, i], log_odds[t, j, i]
                log_count_p, slope = out[t, j, LOG_P, i], out[t, j, SLOPE, i]
                odds, log_zero = exp(-abs(x)), x if count == 0 else -1e300
                ratio = exp(-abs(log_count_p - log_zero))
                p_count = (1.0 if log_count_p > log_zero else ratio) / (1 + ratio)
                log_p = max(log_count_p, log_zero) - max(x, 0.0) + log((1 + ratio) / (1 + odds))
                d_aux = (odds if x > 0 else 1.0) / (1 + odds) - p_count
                curvature = out[t, j, CURVATURE, i] - (1 - p_count) * slope * slope
                rows[LOG_P, i] = log_p
                rows[SLOPE, i] = p_count * slope
                rows[CURVATURE, i] = p_count * curvature
                rows[D_AUX, i] = d_aux
            store_rows(rows, values[t, 0], out[t, j])
