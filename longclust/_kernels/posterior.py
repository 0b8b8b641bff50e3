"""Memberships from log-densities, both of shape (cluster, subject)."""

import numpy as np

from longclust._kernels.runtime import Floats, kernel
from longclust._kernels.vector_math import LOG_2, exp2, log2

MAX_LOG_RATIO = 28.0  # further below the largest log-density, a probability is under 1e-12


@kernel
def normalize_log_densities(log_densities: Floats) -> tuple[Floats, Floats]:
    """Return the softmax and the logsumexp of `log_densities` over clusters."""
    k, n = log_densities.shape
    probabilities, maxima, totals = np.empty((k, n)), np.full(n, -np.inf), np.zeros(n)
    for j in range(k):
        for i in range(n):
            maxima[i] = log_densities[j, i] if log_densities[j, i] > maxima[i] else maxima[i]
    for j in range(k):
        for i in range(n):
            log_ratio = maxima[i] - log_densities[j, i]
            ratio = exp2(-log_ratio / LOG_2) + 0 * log_ratio  # the product propagates NaN
            probabilities[j, i] = 0.0 if log_ratio > MAX_LOG_RATIO else ratio
            totals[i] += probabilities[j, i]
    for i in range(n):
        maxima[i] += LOG_2 * log2(totals[i]) + 0 * totals[i]
        totals[i] = 1 / totals[i]
    for j in range(k):
        for i in range(n):
            probabilities[j, i] *= totals[i]
    return probabilities, maxima


@kernel
def assign_most_likely(log_densities: Floats) -> tuple[Floats, Floats]:
    """Return each subject's one-hot argmax over clusters (the first in a tie), and its maximum."""
    k, n = log_densities.shape
    indicators, maxima = np.zeros((k, n)), np.empty(n)
    for i in range(n):
        best = 0
        for j in range(1, k):
            best = j if log_densities[j, i] > log_densities[best, i] else best
        indicators[best, i], maxima[i] = 1.0, log_densities[best, i]
    return indicators, maxima
