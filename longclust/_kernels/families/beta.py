"""The beta density with mean expit(z), whose auxiliary parameter is the log of its precision.

The two rows of `values` are log(y) and log(1 - y). Terms that are constant in z are left out.
"""

from longclust._kernels.families.common import (
    DensityTerms,
    evaluate_at_means,
    exp,
    integrate_by_quadrature,
    log,
)
from longclust._kernels.runtime import Floats, inlined, kernel

HALF_LOG_2_PI = 0.9189385332046727


@inlined
def _compute_gamma_terms(x: float) -> tuple[float, float, float]:
    """Return log Gamma(x), x digamma(x) and x^2 trigamma(x), by Stirling's series at x + 6."""
    # The product (x + 1) ... (x + 5), and the sums of its factors' reciprocals and their squares.
    centre, y = x + 3, x + 6
    square = centre * centre
    product = centre * (square - 1) * (square - 4)
    inverse = 1 / (product * y)
    first_sum = (4 + square * (5 * square - 15)) * inverse * y
    second_sum = first_sum * first_sum - centre * (20 * square - 30) * inverse * y
    log_y, r = log(y), inverse * product
    s = r * r
    series = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680)))
    log_gamma = (y - 0.5) * log_y - y + HALF_LOG_2_PI + series - log(x * product)
    digamma = log_y - r / 2 - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240))) - first_sum
    trigamma = r + s / 2 + r * s * (1 / 6 - s * (1 / 30 - s / 42)) + second_sum
    return log_gamma, x * digamma - 1, x * x * trigamma + 1


@inlined
def _beta_density(log_y: float, log_rest: float, log_precision: float, z: float) -> DensityTerms:
    """The curvature is the expected one, which is always positive."""
    odds, precision = exp(min(max(z, -100.0), 100.0)), exp(min(log_precision, 30.0))
    rest = 1 / (1 + odds)
    mean = odds * rest
    a, b = mean * precision, rest * precision
    log_gamma_a, digamma_a, trigamma_a = _compute_gamma_terms(a)
    log_gamma_b, digamma_b, trigamma_b = _compute_gamma_terms(b)
    d_log_a, d_log_b = a * log_y - digamma_a, b * log_rest - digamma_b
    log_p = a * log_y + b * log_rest - log_gamma_a - log_gamma_b
    curvature = rest * rest * trigamma_a + mean * mean * trigamma_b
    return log_p, 1.0, rest * d_log_a - mean * d_log_b, curvature, d_log_a + d_log_b


@inlined
def _guess_mode(log_y: float, log_rest: float, mean: float, variance: float) -> float:
    """Return the mode if logit(y) were normal with unit variance."""
    return (log_y - log_rest - mean) * variance / (1 + variance)


@kernel
def evaluate_beta(
    values: Floats, aux: Floats, means: Floats, _: Floats, out: Floats, is_coarse: bool
) -> None:
    evaluate_at_means(_beta_density, values, aux, means, out)


@kernel
def integrate_beta(
    values: Floats, aux: Floats, means: Floats, variances: Floats, out: Floats, is_coarse: bool
) -> None:
    integrate_by_quadrature(
        _beta_density, _guess_mode, values, aux, means, variances, out, is_coarse
    )
