"""Ordinal densities: z plus logistic or normal noise lies between the two `values`.

The row `D_AUX` is the derivative in the upper value. For a binary variable, one value is 0 and the
other is effectively infinite.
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
    inline_in_ir,
    log,
    store_rows,
)
from longclust._kernels.families.normal_cdf import compute_cdf_pdf, reflect_left
from longclust._kernels.runtime import Floats, inlined, kernel

# Noise as a mixture of normals, widest first: their variances, then their weights. The logistic's
# is a least squares fit to its log distribution function, and is within 0.0002 of it from -9 up.
NORMAL_MIXTURE = np.ones((2, 1))
LOGISTIC_MIXTURE = np.array(
    [
        [16.9788242, 9.7662661, 5.5887033, 3.0906174, 1.6542674, 0.8524152],
        [0.002011431, 0.040455606, 0.195917956, 0.386513798, 0.313499022, 0.061602187],
    ]
)
COARSE_LOGISTIC_MIXTURE = np.array([[6.243, 2.075], [0.292, 0.708]])  # within 0.03 from -6 up


@inlined
def _binary_density(low: float, high: float, aux: float, z: float) -> DensityTerms:
    sign = 1.0 if high > 0 else -1.0
    x = sign * z
    odds = exp(-abs(x))
    p_max = 1 / (1 + odds)
    p_other = p_max * odds if x > 0 else p_max
    return min(x, 0.0), p_max, sign * p_other, odds * p_max * p_max, 0.0


@inlined
def _ordinal_density(low: float, high: float, aux: float, z: float) -> DensityTerms:
    """F(high - z) - F(low - z) = F(z - low) F(high - z) (1 - exp(low - high))."""
    a, b, slope, curvature, _ = _binary_density(0.0, 1.0, aux, z - low)
    c, d, d_upper, upper_curvature, _ = _binary_density(0.0, 1.0, aux, high - z)
    width_factor = max(1 - exp(low - high), 1e-100)
    d_aux = d_upper + 1 / width_factor - 1
    return a + c, b * d * width_factor, slope - d_upper, curvature + upper_curvature, d_aux


@kernel
def evaluate_binary(
    values: Floats, aux: Floats, means: Floats, _: Floats, out: Floats, is_coarse: bool
) -> None:
    evaluate_at_means(_binary_density, values, aux, means, out)


@kernel
def evaluate_ordinal(
    values: Floats, aux: Floats, means: Floats, _: Floats, out: Floats, is_coarse: bool
) -> None:
    evaluate_at_means(_ordinal_density, values, aux, means, out)


@inline_in_ir
def _integrate_mixture(
    is_two_sided: bool, values: Floats, noise: Floats, means: Floats, variances: Floats, out: Floats
) -> None:
    """Integrate in closed form, with `noise` given as a scale mixture of normals."""
    n = means.shape[2]
    work, rows = np.empty((4, n)), np.empty((D_AUX + 1, n))
    mass, pdf_left, pdf_right, d2_mass = 0, 1, 2, 3
    for t in range(means.shape[0]):
        for j in range(means.shape[1]):
            low, high, m, v = values[t, 0], values[t, 1], means[t, j], variances[t, j]
            for i in range(n):
                tail_distance = min(reflect_left(low[i] - m[i], high[i] - m[i])[1], 0.0)
                rows[LOG_P, i] = tail_distance * tail_distance / (2 * (noise[0, 0] + v[i]))
                work[mass, i] = work[pdf_left, i] = work[pdf_right, i] = work[d2_mass, i] = 0.0
            for component in range(noise.shape[1]):
                variance, weight = noise[0, component], noise[1, component]
                for i in range(n):
                    scale = 1 / np.sqrt(variance + v[i])
                    a, b, _ = reflect_left((low[i] - m[i]) * scale, (high[i] - m[i]) * scale)
                    cdf_a, pdf_a = (
                        compute_cdf_pdf(a, rows[LOG_P, i]) if is_two_sided else (0.0, 0.0)
                    )
                    cdf_b, pdf_b = compute_cdf_pdf(b, rows[LOG_P, i])
                    work[mass, i] += weight * (cdf_b - cdf_a)
                    work[pdf_left, i] += weight * scale * pdf_a
                    work[pdf_right, i] += weight * scale * pdf_b
                    work[d2_mass, i] += weight * scale * scale * (b * pdf_b - a * pdf_a)
            for i in range(n):
                total, is_reflected = max(work[mass, i], 1e-100), low[i] + high[i] > 2 * m[i]
                left, right = work[pdf_left, i] / total, work[pdf_right, i] / total
                rows[LOG_P, i] = log(total) - rows[LOG_P, i]
                rows[SLOPE, i] = right - left if is_reflected else left - right
                rows[CURVATURE, i] = max((left - right) ** 2 + work[d2_mass, i] / total, 0.0)
                rows[D_AUX, i] = left if is_reflected else right
            store_rows(rows, low, out[t, j])


@kernel
def integrate_binary(
    values: Floats, aux: Floats, means: Floats, variances: Floats, out: Floats, is_coarse: bool
) -> None:
    noise = COARSE_LOGISTIC_MIXTURE if is_coarse else LOGISTIC_MIXTURE
    _integrate_mixture(False, values, noise, means, variances, out)


@kernel
def integrate_ordinal(
    values: Floats, aux: Floats, means: Floats, variances: Floats, out: Floats, is_coarse: bool
) -> None:
    noise = COARSE_LOGISTIC_MIXTURE if is_coarse else LOGISTIC_MIXTURE
    _integrate_mixture(True, values, noise, means, variances, out)


@kernel
def integrate_probit(
    values: Floats, aux: Floats, means: Floats, variances: Floats, out: Floats, is_coarse: bool
) -> None:
    _integrate_mixture(True, values, NORMAL_MIXTURE, means, variances, out)
