"""Maximum likelihood for a covariance over a common grid, from the scatter of the residuals."""

from typing import NamedTuple

import numpy as np

from longclust._kernels.gaussian.structures import EncodedStructure, fill_covariance
from longclust._kernels.linalg import invert, invert_constrained
from longclust._kernels.runtime import Floats, kernel, subroutine

MIN_VARIANCE_FRACTION = 1e-10  # as a fraction of the total variance
_MIN_VARIANCE = MIN_VARIANCE_FRACTION**2
DIFFERENCE_STEP = 1e-8  # relative step of the forward differences


class TimeGrid(NamedTuple):
    times: Floats
    spacing: float
    null_basis: Floats  # (visit, constraint): directions in time in which no subject varies


@kernel
def compute_precision(
    grid: TimeGrid, spec: EncodedStructure, theta: Floats
) -> tuple[Floats, float]:
    """Return the inverse and the log-determinant of the covariance matrix at `theta`."""
    matrix = np.empty((len(grid.times), len(grid.times)))
    fill_covariance(spec, theta, grid.times, grid.spacing, matrix)
    return matrix, invert_constrained(matrix, grid.null_basis)


@subroutine
def _compute_deviance(
    inverse: Floats, log_det: float, scatter: Floats, weight: float, n_cells: float
) -> tuple[float, float]:
    """Return -2 log-likelihood, up to a constant, and the profiled overall variance."""
    trace = 0.0
    for i in range(len(scatter)):
        for j in range(len(scatter)):
            trace += inverse[i, j] * scatter[i, j]
    variance = trace / n_cells if trace > _MIN_VARIANCE * n_cells else _MIN_VARIANCE
    return weight * log_det + n_cells * np.log(variance), variance


@subroutine
def _compute_derivatives(
    grid: TimeGrid,
    spec: EncodedStructure,
    theta: Floats,
    inverse: Floats,
    scatter: Floats,
    weight: float,
    variance: float,
) -> tuple[Floats, Floats]:
    """Return the negative gradient and the expected Hessian of the profiled deviance."""
    q, n = len(theta), len(grid.times)
    jacobian, traces, descent = np.empty((q + 1, n, n)), np.zeros(q), np.empty(q)
    fill_covariance(spec, theta, grid.times, grid.spacing, jacobian[q])
    for a in range(q):
        value = theta[a]
        step = DIFFERENCE_STEP * max(1.0, abs(value))
        theta[a] = value + step
        fill_covariance(spec, theta, grid.times, grid.spacing, jacobian[a])
        theta[a] = value
        for i in range(n):
            for j in range(n):
                jacobian[a, i, j] = (jacobian[a, i, j] - jacobian[q, i, j]) / step
    scaled = np.dot(jacobian.reshape(((q + 1) * n, n))[: q * n], inverse)
    transposed, scaled_scatter = jacobian.reshape((q + 1, n * n))[:q], np.dot(inverse, scatter)
    for a in range(q):
        product = 0.0
        for i in range(n):
            traces[a] += scaled[a * n + i, i]
            for j in range(n):
                transposed[a, j * n + i] = scaled[a * n + i, j]
                product += scaled[a * n + i, j] * scaled_scatter[i, j]
        descent[a] = product / variance - weight * traces[a]
    hessian = np.dot(scaled.reshape((q, n * n)), transposed.T)
    for a in range(q):
        for b in range(q):
            hessian[a, b] -= traces[a] * traces[b] / (n - grid.null_basis.shape[1])
            hessian[a, b] *= weight
    return descent, hessian


@kernel
def take_damped_step(
    spec: EncodedStructure, theta: Floats, descent: Floats, hessian: Floats, damping: float
) -> tuple[Floats, float]:
    """Return `theta` after a bounded Levenberg-Marquardt step, and the predicted decrease.

    `descent` is the deviance's negative gradient. The decrease is NaN if the damped `hessian` is
    not positive definite.
    """
    q = len(theta)
    system, trial = np.empty((q, q)), np.empty(q)
    for a in range(q):
        for b in range(a):
            system[a, b] = hessian[a, b]
        ridge = 10 * damping / (1 + theta[a] * theta[a])
        system[a, a] = abs(hessian[a, a]) * (1 + damping) + ridge
        if theta[a] <= spec.lower[a] if descent[a] < 0 else theta[a] >= spec.upper[a]:
            system[a, a] = 1e30  # fixes the parameter at its active bound
    decrease = 0.0 if invert(system) < np.inf else np.nan
    for a in range(q):
        step = 0.0
        for b in range(q):
            step += system[a, b] * descent[b]
        decrease += step * descent[a] / 2
        trial[a] = min(max(theta[a] + step, spec.lower[a]), spec.upper[a])
    return trial, decrease


@kernel
def run_fisher_scoring(
    grid: TimeGrid,
    spec: EncodedStructure,
    theta: Floats,
    inverse: Floats,
    log_det: float,
    scatter: Floats,
    weight: float,
    max_iter: int,
    tol: float,
) -> tuple[Floats, Floats, float, float, float]:
    """Run Fisher scoring until the predicted decrease in deviance is below `tol`.

    `inverse` and `log_det` are those of the covariance at `theta`, and `weight` is the subjects'
    total weight. Returns the updated `theta`, `inverse` and `log_det`, the deviance and the overall
    variance.
    """
    n_cells, damping = weight * (len(grid.times) - grid.null_basis.shape[1]), 1e-4
    theta, scatter = theta.copy(), scatter.copy()
    for t in range(len(scatter)):
        scatter[t, t] = max(scatter[t, t], MIN_VARIANCE_FRACTION * weight)
    deviance, variance = _compute_deviance(inverse, log_det, scatter, weight, n_cells)
    for _ in range(max_iter if len(theta) else 0):
        descent, hessian = _compute_derivatives(
            grid, spec, theta, inverse, scatter, weight, variance
        )
        has_improved = False
        while not has_improved and damping < 1e4:
            trial, decrease = take_damped_step(spec, theta, descent, hessian, damping)
            if decrease < tol:
                break
            if decrease == decrease:
                new_inverse, new_log_det = compute_precision(grid, spec, trial)
                new_deviance, new_variance = _compute_deviance(
                    new_inverse, new_log_det, scatter, weight, n_cells
                )
                has_improved = new_deviance < deviance
                if has_improved:
                    theta, inverse, log_det = trial, new_inverse, new_log_det
                    deviance, variance = new_deviance, new_variance
            damping = max(damping / 10, 1e-6) if has_improved else max(damping * 5, 0.05)
        if not has_improved:
            break
    return theta, inverse, log_det, deviance, variance
