"""Maximum likelihood for the Toeplitz and antedependence structures, by partial correlations.

Both have a parameter for each visit, so a scoring step costs O(visits^4). Toeplitz correlations
are also constrained jointly, and scoring stalls where the matrix is nearly singular. Partial
correlations are constrained only to (-1, 1), and their gradient costs one matrix product.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from longclust._kernels.gaussian.covariance import MIN_VARIANCE_FRACTION
from longclust._kernels.gaussian.structures import MAX_CORRELATION
from longclust._kernels.runtime import Floats
from longclust.models.gaussian.covariance import Correlation

AUTOREGRESSIVE_STRUCTURES = ("toeplitz", "antedependence")
MAX_STEPS, MAX_HALVINGS = 200, 30
MIN_DECREASE_RATIO = 1e-4  # of a step's decrease to its linear prediction (Armijo's condition)


def fit_autoregressive(
    initial: Correlation, scatter: Floats, tol: float, inverse_hessian: Floats | None = None
) -> tuple[Correlation, Floats]:
    """Improve `initial` by BFGS. `tol` is in deviance per series.

    Also returns the inverse Hessian, which shortens the next fit to a similar `scatter`.
    """
    times, is_toeplitz = initial.grid.times, initial.structure.name == "toeplitz"
    n = len(times)
    designs = {"trend": times[:, None] - 0.5, "by_time": np.eye(n)[:, 1:]}
    sd_design = designs.get(initial.structure.variance, np.empty((n, 0)))
    scatter = scatter + MIN_VARIANCE_FRACTION * np.trace(scatter) / n * np.eye(n)

    def compute_deviance(vector: Floats) -> tuple[float, Floats]:
        """`vector` holds the partial correlations' atanh, then the variance's parameters."""
        partials, log_sds = np.tanh(vector[: n - 1]), sd_design @ vector[n - 1 :]
        filters = _build_filters(partials, is_toeplitz)
        log_variances = np.append(0, np.log1p(-(partials**2)))  # of the innovations
        if is_toeplitz:
            log_variances = log_variances.cumsum()
        scaled_scatter = scatter / np.exp(log_sds[:, None] + log_sds)
        products = filters @ scaled_scatter / np.exp(log_variances)[:, None]
        squares = products * filters
        total = squares.sum()
        by_log_variance = 1 - n / total * squares.sum(axis=1)
        if is_toeplitz:
            by_log_variance = by_log_variance[::-1].cumsum()[::-1]
        by_partial = _backpropagate_filters(2 * n / total * products, filters, is_toeplitz)
        by_atanh = (1 - partials**2) * by_partial - 2 * partials * by_log_variance[1:]
        by_log_sd = 2 - 2 * n / total * squares.sum(axis=0)
        deviance = log_variances.sum() + 2 * log_sds.sum() + n * np.log(total)
        return deviance, np.append(by_atanh, by_log_sd @ sd_design)

    partials = initial.theta[: n - 1]
    if is_toeplitz:
        partials = _compute_partial_correlations(partials)
    start = np.arctanh(partials.clip(-MAX_CORRELATION, MAX_CORRELATION))
    start = np.append(start, initial.theta[n - 1 :])
    if inverse_hessian is None:  # that of independent visits
        pair_counts = np.arange(n - 1, 0, -1) if is_toeplitz else np.ones(n - 1)
        inverse_hessian = np.diag(1 / np.append(2 * pair_counts, 4 * (sd_design**2).sum(axis=0)))
    theta, inverse_hessian = _minimize_by_bfgs(compute_deviance, start, inverse_hessian, tol)
    theta[: n - 1] = np.tanh(theta[: n - 1])
    if is_toeplitz:
        filters = _build_filters(theta[: n - 1], is_toeplitz)
        for lag in range(1, n):  # an innovation is uncorrelated with the first visit
            theta[lag - 1] = -filters[lag, 0] - filters[lag, 1:lag] @ theta[: lag - 1]
    structure = initial.encoded_structure
    return replace(initial, theta=theta.clip(structure.lower, structure.upper)), inverse_hessian


def _compute_partial_correlations(correlations: Floats) -> Floats:
    """Durbin and Levinson's recursion, from the correlations at lags 1, 2, ..."""
    partials, coefficients, variance = np.empty(len(correlations)), np.empty(0), 1.0
    for m, correlation in enumerate(correlations):
        partial = (correlation - coefficients @ correlations[:m][::-1]) / variance
        partials[m] = partial = min(max(partial, -MAX_CORRELATION), MAX_CORRELATION)
        coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
        variance *= 1 - partial**2
    return partials


def _build_filters(partials: Floats, is_toeplitz: bool) -> Floats:
    """The unit lower triangular matrix that maps a series to its innovations."""
    filters = np.eye(len(partials) + 1)
    if not is_toeplitz:
        return filters - np.diag(partials, -1)
    for m, partial in enumerate(partials.tolist(), 1):
        previous = filters[m - 1, :m]
        filters[m, 1 : m + 1] = previous
        filters[m, :m] -= partial * previous[::-1]
    return filters


def _backpropagate_filters(gradient: Floats, filters: Floats, is_toeplitz: bool) -> Floats:
    """Convert a `gradient` in `filters`, which is overwritten, to one in the partials."""
    if not is_toeplitz:
        return -gradient.diagonal(-1)
    out = np.empty(len(filters) - 1)
    for m in range(len(out), 0, -1):
        reversed_row = gradient[m, m - 1 :: -1]
        out[m - 1] = -(reversed_row @ filters[m - 1, :m])
        gradient[m - 1, :m] += gradient[m, 1 : m + 1] + filters[m, 0] * reversed_row
    return out


@np.errstate(all="ignore")  # a trial step may overflow
def _minimize_by_bfgs(
    function: Callable[[Floats], tuple[float, Floats]],
    vector: Floats,
    inverse_hessian: Floats,
    tol: float,
) -> tuple[Floats, Floats]:
    """Return the last `vector` and `inverse_hessian`. `function` gives a value and its gradient."""
    value, gradient = function(vector)
    for _ in range(MAX_STEPS):
        step = -inverse_hessian @ gradient
        if not -(step @ gradient) > tol:
            break
        step /= max(np.abs(step).max(), 1)
        for _ in range(MAX_HALVINGS):
            new_value, new_gradient = function(vector + step)
            if -np.inf < new_value <= value + MIN_DECREASE_RATIO * (step @ gradient):
                break
            step /= 2
        else:
            break
        change = new_gradient - gradient
        if (curvature := step @ change) > 0:
            predicted = inverse_hessian @ change / curvature
            update = np.outer(step, (1 + predicted @ change) / (2 * curvature) * step - predicted)
            inverse_hessian = inverse_hessian + update + update.T
        vector, value, gradient = vector + step, new_value, new_gradient
    return vector, inverse_hessian
