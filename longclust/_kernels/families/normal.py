"""Continuous densities: z plus noise, whose log variance is the auxiliary parameter."""

import numpy as np

from longclust._kernels.families.common import (
    CURVATURE,
    D_AUX,
    D_UPPER,
    LOG_P,
    SLOPE,
    exp,
    log,
    store_rows,
)
from longclust._kernels.families.normal_cdf import SQRT_2_PI, compute_cdf_pdf, reflect_left
from longclust._kernels.runtime import Floats, inlined, kernel

MIN_NOISE_VARIANCE = 1e-8  # as a fraction of the variable's variance; bounds the likelihood

# Student's t as a mixture of normals: their variances, then their weights. It is the trapezoid rule
# in the log of the gamma-distributed precision.
STUDENT_DF = 4.0
_PRECISIONS = np.exp(np.arange(1.5, -7, -1))
_WEIGHTS = _PRECISIONS ** (STUDENT_DF / 2) * np.exp(-STUDENT_DF / 2 * _PRECISIONS)
STUDENT_MIXTURE = np.array([1 / _PRECISIONS, _WEIGHTS / _WEIGHTS.sum()])


@inlined
def _compute_interval_terms(low: float, high: float) -> tuple[float, float, float, float]:
    """Return log P(low < Z < high), its slope and curvature in E Z, and its slope in `high`."""
    a, b, is_reflected = reflect_left(low, high)
    log_factor = min(b, 0.0) ** 2 / 2
    cdf_a, pdf_a = compute_cdf_pdf(a, log_factor)
    cdf_b, pdf_b = compute_cdf_pdf(b, log_factor)
    mass = max(cdf_b - cdf_a, 1e-100)
    slope = (pdf_a - pdf_b) / mass
    curvature = min(max(slope * slope + (b * pdf_b - a * pdf_a) / mass, 0.0), 1.0)
    d_upper = (pdf_a if is_reflected else pdf_b) / mass
    return log(mass) - log_factor, -slope if is_reflected else slope, curvature, d_upper


@kernel
def integrate_censored(
    values: Floats,
    log_noise: Floats,
    means: Floats,
    variances: Floats,
    out: Floats,
    is_coarse: bool,
) -> None:
    """Integrate a measurement that lies between the two `values`, or is exact if they are equal."""
    rows = np.empty((D_UPPER + 1, means.shape[2]))
    for t in range(means.shape[0]):
        for j in range(means.shape[1]):
            for i in range(means.shape[2]):
                noise = exp(log_noise[t, j, i])
                scale = 1 / np.sqrt(noise + MIN_NOISE_VARIANCE + variances[t, j, i])
                low = (values[t, 0, i] - means[t, j, i]) * scale
                high = (values[t, 1, i] - means[t, j, i]) * scale
                log_p, slope, curvature, d_upper = _compute_interval_terms(low, high)
                is_exact = values[t, 0, i] == values[t, 1, i]
                log_pdf = log(scale / SQRT_2_PI) - low * low / 2
                slope = (low if is_exact else slope) * scale
                curvature = (1.0 if is_exact else curvature) * scale * scale
                rows[LOG_P, i] = log_pdf if is_exact else log_p
                rows[SLOPE, i] = slope
                rows[D_UPPER, i] = 0.0 if is_exact else d_upper * scale
                rows[CURVATURE, i] = curvature
                rows[D_AUX, i] = noise * (slope * slope - curvature) / 2
            store_rows(rows, values[t, 0], out[t, j])


@kernel
def integrate_normal(
    values: Floats,
    log_noise: Floats,
    means: Floats,
    variances: Floats,
    out: Floats,
    is_coarse: bool,
) -> None:
    """Fast path of `integrate_censored` for exact values."""
    rows = np.empty((D_AUX + 1, means.shape[2]))
    for t in range(means.shape[0]):
        for j in range(means.shape[1]):
            for i in range(means.shape[2]):
                noise, residual = exp(log_noise[t, j, i]), values[t, 0, i] - means[t, j, i]
                precision = 1 / (noise + MIN_NOISE_VARIANCE + variances[t, j, i])
                slope = residual * precision
                log_p = (log(precision / SQRT_2_PI**2) - residual * slope) / 2
                rows[LOG_P, i] = log_p
                rows[SLOPE, i] = slope
                rows[CURVATURE, i] = precision
                rows[D_AUX, i] = noise * (slope * slope - precision) / 2
            store_rows(rows, values[t, 0], out[t, j])


@kernel
def integrate_student(
    values: Floats,
    log_noise: Floats,
    means: Floats,
    variances: Floats,
    out: Floats,
    is_coarse: bool,
) -> None:
    """Like `integrate_normal`, with the noise variance scaled by a draw from `STUDENT_MIXTURE`."""
    n = means.shape[2]
    rows, noise = np.empty((D_AUX + 1, n)), np.empty(n)
    for t in range(means.shape[0]):
        for j in range(means.shape[1]):
            y, m, v = values[t, 0], means[t, j], variances[t, j]
            for i in range(n):
                noise[i] = exp(log_noise[t, j, i]) + MIN_NOISE_VARIANCE
                rows[LOG_P, i] = rows[SLOPE, i] = rows[CURVATURE, i] = rows[D_AUX, i] = 0.0
            for component in range(STUDENT_MIXTURE.shape[1]):
                factor, weight = STUDENT_MIXTURE[0, component], STUDENT_MIXTURE[1, component]
                for i in range(n):  # relative to the widest component, which cannot underflow
                    residual, precision = y[i] - m[i], 1 / (factor * noise[i] + v[i])
                    excess = precision - 1 / (STUDENT_MIXTURE[0, -1] * noise[i] + v[i])
                    pdf = weight * np.sqrt(precision) * exp(-(residual**2) * excess / 2)
                    d2_pdf = pdf * ((residual * precision) ** 2 - precision)
                    rows[LOG_P, i] += pdf
                    rows[SLOPE, i] += pdf * residual * precision
                    rows[CURVATURE, i] += d2_pdf
                    rows[D_AUX, i] += d2_pdf * factor * noise[i] / 2
            for i in range(n):
                total, max_variance = rows[LOG_P, i], STUDENT_MIXTURE[0, -1] * noise[i] + v[i]
                rows[LOG_P, i] = log(total / SQRT_2_PI) - (y[i] - m[i]) ** 2 / (2 * max_variance)
                rows[SLOPE, i] /= total
                rows[CURVATURE, i] = rows[SLOPE, i] ** 2 - rows[CURVATURE, i] / total
                rows[D_AUX, i] /= total
            store_rows(rows, y, out[t, j])
