"""Log priors over ordered classes, fitted to the class frequencies."""

from itertools import combinations

import numpy as np
from scipy.optimize import brentq, minimize_scalar, nnls
from scipy.special import log_softmax

from longclust._kernels.runtime import Floats


def compute_thresholds(log_prior: Floats, positions: Floats, separation: float) -> Floats:
    """Return the scores at which each class becomes less probable than the next."""
    return np.diff(separation * positions**2 / 2 - log_prior) / np.diff(positions)


def fit_ordered_prior(frequencies: Floats, positions: Floats, separation: float) -> Floats:
    """Return the maximum-likelihood log prior subject to non-decreasing thresholds.

    The constraints are linear in the log prior, and ``f . log(prior) - sum(prior)`` is concave.
    Each Newton step under them is a non-negative least-squares problem in their multipliers.
    """
    log_prior = np.log(frequencies)
    if (np.diff(compute_thresholds(log_prior, positions, separation)) >= 0).all():
        return log_prior

    def compute_objective(log_prior: Floats) -> float:
        return frequencies @ log_prior - np.exp(np.minimum(log_prior, 50)).sum()

    n_classes = len(frequencies)
    constraints = np.diff(np.diff(np.eye(n_classes)) / np.diff(positions))
    log_prior = np.full(n_classes, -np.log(n_classes))  # the uniform prior is feasible
    for _ in range(100):
        prior = np.exp(log_prior)
        root_curvature = np.sqrt(np.maximum(prior, 1e-3 * frequencies))
        scaled_gradient = (frequencies - prior) / root_curvature
        design = constraints / root_curvature[:, None]
        target = scaled_gradient - root_curvature * (separation * positions**2 / 2 - log_prior)
        multipliers, _ = nnls(design, target, maxiter=50 * n_classes)
        step = (scaled_gradient - design @ multipliers) / root_curvature
        while compute_objective(log_prior + step) < compute_objective(log_prior) - 1e-12:
            step /= 2
        log_prior = log_prior + step
        if np.abs(step).max() < 1e-7:
            break
    # Rebuild the prior from its thresholds, so that rounding leaves none out of order.
    sorted_thresholds = np.maximum.accumulate(compute_thresholds(log_prior, positions, separation))
    offsets = np.concatenate([[0.0], np.cumsum(sorted_thresholds * np.diff(positions))])
    return log_softmax(separation * positions**2 / 2 - offsets)


def fit_exponential_prior(frequencies: Floats, method: str) -> Floats:
    """Return the log prior ``-(k - peak)**2``, normalized; `method` is "mle", "lse" or "mean"."""
    class_ranks = np.arange(len(frequencies), dtype=float)
    mean_rank = frequencies @ class_ranks

    def compute_log_prior(peak: float | Floats) -> Floats:
        return log_softmax(-np.square(np.subtract.outer(peak, class_ranks)), axis=-1)

    def compute_mean_error(peak: float) -> float:
        return np.exp(compute_log_prior(peak)) @ class_ranks - mean_rank

    def compute_squared_error(peak: float | Floats) -> Floats:
        return np.square(np.exp(compute_log_prior(peak)) - frequencies).sum(axis=-1)

    if method == "mean":
        return compute_log_prior(mean_rank)
    if method == "mle":
        return compute_log_prior(brentq(compute_mean_error, -25, class_ranks[-1] + 25))
    # The sum of squares has a local minimum near every common class.
    peak_grid = np.arange(-12, class_ranks[-1] + 12, 0.05)
    best_peak = peak_grid[compute_squared_error(peak_grid).argmin()]
    bounds = (best_peak - 0.05, best_peak + 0.05)
    optimum = minimize_scalar(compute_squared_error, bounds=bounds, options={"xatol": 1e-10})
    return compute_log_prior(optimum.x)


def fit_quadratic_prior(frequencies: Floats, min_prior: float) -> Floats:
    """Return the log of the least-squares concave parabola that is at least `min_prior`.

    The feasible parabolas form a triangle, so the solution is inside it or on one of its edges.
    """
    n_classes = len(frequencies)
    if n_classes == 2:
        first_prior = np.clip(frequencies[0], min_prior, 1 - min_prior)
        return np.log([first_prior, 1 - first_prior])
    class_ranks = np.arange(n_classes, dtype=float)
    basis = np.array([class_ranks, class_ranks[::-1], class_ranks * class_ranks[::-1]])
    vertices = min_prior + (1 - n_classes * min_prior) * basis / basis.sum(axis=1, keepdims=True)
    weights = np.linalg.lstsq(vertices.T, frequencies)[0]
    candidates = [weights @ vertices] if (weights >= 0).all() else []
    for start, end in combinations(vertices, 2):
        edge = end - start
        fraction = np.clip((frequencies - start) @ edge / (edge @ edge), 0, 1)
        candidates.append(start + fraction * edge)
    with np.errstate(divide="ignore"):
        return np.log(min(candidates, key=lambda prior: np.square(prior - frequencies).sum()))
