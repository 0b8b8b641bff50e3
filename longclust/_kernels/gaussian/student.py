"""Densities and M-step weights under Student's t errors, a scale mixture of normal errors."""

import numpy as np

from longclust._kernels.runtime import Floats, Ints, kernel
from longclust._kernels.vector_math import LOG_2, log2


@kernel
def compute_student_densities(
    sq_distances: Floats,
    constants: Floats,
    n_observed: Ints,
    scales: Floats,
    inverse_df: float,
    log_weights: Floats,
) -> tuple[Floats, Floats, Floats]:
    """By (mean, subject): distances over `scales`, log(1 + those / df), and the log-densities.

    The densities are times the means' weights. They are normal if `inverse_df` is 0.
    """
    k, n = sq_distances.shape
    distances, log_terms, log_densities = np.empty((k, n)), np.empty((k, n)), np.empty((k, n))
    for j in range(k):
        precision, half_log_scale = 1 / scales[j], LOG_2 * log2(scales[j]) / 2
        for i in range(n):
            is_zero = sq_distances[j, i] < 0 or n_observed[i] == 0
            distance = 0.0 if is_zero else sq_distances[j, i] * precision
            log_term = LOG_2 * log2(1 + inverse_df * distance) + 0 * distance  # propagates NaN
            exponent = (1 / inverse_df + n_observed[i]) * log_term if inverse_df else distance
            constant = constants[i] if n_observed[i] else 0.0
            distances[j, i], log_terms[j, i] = distance, log_term
            log_densities[j, i] = (
                log_weights[j] + constant - half_log_scale * n_observed[i] - exponent / 2
            )
    return distances, log_terms, log_densities


@kernel
def compute_student_weights(
    weights: Floats,
    distances: Floats,
    log_terms: Floats,
    n_observed: Ints,
    scales: Floats,
    inverse_df: float,
    constant_slopes: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Multiply `weights` by the expected precision of each (mean, subject).

    `distances` are squared, in units of the means' `scales`, and `log_terms` are log(1 + distances
    / df). Also returns, by mean, the sums of weights, weighted distances, observed cells and robust
    weights; and the log-likelihood's slope and curvature in the degrees of freedom.
    """
    k, n = weights.shape
    robust_weights, sums = np.empty((k, n)), np.empty((4, k))
    slopes, totals = np.zeros(n), np.zeros(n)
    for j in range(k):
        weight_sum = distance_sum = n_cells = robust_sum = 0.0
        for i in range(n):
            weight = weights[j, i]
            precision = (1 + inverse_df * n_observed[i]) / (1 + inverse_df * distances[j, i])
            robust_weights[j, i] = weight * precision / scales[j]
            weight_sum += weight
            distance_sum += weight * precision * distances[j, i]
            n_cells += weight * n_observed[i]
            robust_sum += weight * precision
            slopes[i] += weight * (inverse_df * precision * distances[j, i] - log_terms[j, i]) / 2
            totals[i] += weight
        sums[0, j], sums[1, j] = weight_sum, distance_sum * scales[j]
        sums[2, j], sums[3, j] = n_cells, robust_sum
    df_derivatives = np.zeros(2)
    for i in range(n):
        if inverse_df and totals[i] > 0:
            slope = slopes[i] / totals[i] + constant_slopes[n_observed[i]]
            df_derivatives[0] += totals[i] * slope
            df_derivatives[1] += totals[i] * slope * slope
    return robust_weights, sums, df_derivatives
