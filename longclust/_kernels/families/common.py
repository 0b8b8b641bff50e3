"""Code shared by the families' kernels.

A kernel takes `values` of shape (visit, 2, subject), whose first row is NaN where missing, and
`aux` (the family's auxiliary parameter), `means` and `variances` of shape (visit, cluster,
subject). For z ~ N(mean, variance) it writes log E p(value | z) and its derivatives into `out`, of
shape (visit, cluster, row, subject). Subjects are the last axis, so that the loops over them
vectorise. If `is_coarse`, a kernel may integrate less exactly.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from longclust._kernels.runtime import Floats, inlined, subroutine
from longclust._kernels.vector_math import LOG_2, exp2, log2

# The rows of `out`: the log-density, its derivative in the mean, minus its second derivative, and
# its derivatives in `aux` and, for a rounded measurement only, in the second value.
LOG_P, SLOPE, CURVATURE, D_AUX, D_UPPER = range(5)


def build_hermite_rule(n_nodes: int) -> Floats:
    """The nodes and log weights, as rows, for an integrand near a standard normal density."""
    nodes, weights = hermegauss(n_nodes)
    return np.array([nodes, np.log(weights / math.sqrt(2 * math.pi)) + nodes**2 / 2])


RULE, COARSE_RULE = build_hermite_rule(8), build_hermite_rule(3)
NEWTON_STEPS, COARSE_NEWTON_STEPS = 3, 2

# A density takes (value, second value, aux, z), and returns (a, b, slope, curvature, derivative
# in aux), where p = b exp(a). The factor b avoids a logarithm at each node.
DensityTerms = tuple[float, float, float, float, float]
Density = Callable[[float, float, float, float], DensityTerms]

# Inlined in numba's IR, so that a kernel that passes a density as an argument can still be cached.
inline_in_ir: Any = numba.njit(inline="always")


@inlined
def exp(x: float) -> float:
    return exp2(min(x, 300.0) / LOG_2)


@inlined
def log(x: float) -> float:
    return log2(x) * LOG_2


@subroutine
def store_rows(rows: Floats, values: Floats, out: Floats) -> None:
    """Copy `rows` to `out`, with 0 where `values` is NaN. Writing in place would not vectorise."""
    for row in range(len(rows)):
        for i in range(len(values)):
            term = rows[row, i]
            out[row, i] = term if values[i] == values[i] else 0.0


@inline_in_ir
def evaluate_at_means(
    density: Density, values: Floats, aux: Floats, means: Floats, out: Floats
) -> None:
    """Evaluate `density` at z = `means`, the case of zero variance."""
    rows = np.empty((D_AUX + 1, means.shape[2]))
    for t in range(means.shape[0]):
        for j in range(means.shape[1]):
            for i in range(means.shape[2]):
                a, b, rows[SLOPE, i], rows[CURVATURE, i], rows[D_AUX, i] = density(
                    values[t, 0, i], values[t, 1, i], aux[t, j, i], means[t, j, i]
                )
                rows[LOG_P, i] = a + log(b)
            store_rows(rows, values[t, 0], out[t, j])


@inline_in_ir
def integrate_by_quadrature(
    density: Density,
    guess_mode: Callable[[float, float, float, float], float],
    values: Floats,
    aux: Floats,
    means: Floats,
    variances: Floats,
    out: Floats,
    is_coarse: bool,
) -> None:
    """Integrate a log-concave `density` by adaptive Gauss-Hermite quadrature.

    `guess_mode(value, second value, mean, variance)` approximates the mode minus the mean. The
    derivatives come from regressing the density's slope on z, which is stable at any variance.
    """
    n, rule = means.shape[2], COARSE_RULE if is_coarse else RULE
    work, rows = np.empty((10, n)), np.empty((D_AUX + 1, n))
    mode = 0
    width = 1
    log_peak = 2
    half_precision = 3
    total = 4
    moment1 = 5
    moment2 = 6
    slope_sum = 7
    cross_sum = 8
    d_aux_sum = 9
    for t in range(means.shape[0]):
        for j in range(means.shape[1]):
            y, y2, cell_aux = values[t, 0], values[t, 1], aux[t, j]
            m, v = means[t, j], variances[t, j]
            for i in range(n):
                work[mode, i] = guess_mode(y[i], y2[i], m[i], v[i])
                work[half_precision, i] = 0.5 / v[i]
            for _ in range(COARSE_NEWTON_STEPS if is_coarse else NEWTON_STEPS):
                for i in range(n):
                    x = work[mode, i]
                    a, _, slope, curvature, _ = density(y[i], y2[i], cell_aux[i], m[i] + x)
                    shrinkage = 1 / (1 + v[i] * curvature)
                    work[log_peak, i] = a - x * x * work[half_precision, i]
                    work[mode, i] = x + min(max((v[i] * slope - x) * shrinkage, -3.0), 3.0)
                    work[width, i] = np.sqrt(v[i] * shrinkage)
            for row in range(total, len(work)):
                for i in range(n):
                    work[row, i] = 0.0
            for q in range(rule.shape[1]):
                node, log_weight = rule[0, q], rule[1, q]
                for i in range(n):
                    x = work[mode, i] + work[width, i] * node
                    a, b, slope, _, d_aux = density(y[i], y2[i], cell_aux[i], m[i] + x)
                    log_prior = log_weight - x * x * work[half_precision, i]
                    rows[0, i] = a + log_prior - work[log_peak, i]
                    rows[1, i], rows[2, i], rows[3, i] = b, slope, d_aux
                for i in range(n):  # two short loops are faster than a long one
                    weight, slope, d_aux = rows[1, i] * exp(rows[0, i]), rows[2, i], rows[3, i]
                    work[total, i] += weight
                    work[moment1, i] += weight * node
                    work[moment2, i] += weight * node * node
                    work[slope_sum, i] += weight * slope
                    work[cross_sum, i] += weight * slope * node
                    work[d_aux_sum, i] += weight * d_aux
            for i in range(n):
                mass = work[total, i] + 1e-140
                centre, slope = work[moment1, i] / mass, work[slope_sum, i] / mass
                node_scale = max(work[moment2, i] / mass - centre * centre, 1e-6) * work[width, i]
                precision = max((slope * centre - work[cross_sum, i] / mass) / node_scale, 0.0)
                slope += precision * (work[mode, i] + work[width, i] * centre)
                log_p = work[log_peak, i] + log(mass * work[width, i] / np.sqrt(v[i]))
                shrinkage = 1 / (1 + precision * v[i])
                rows[LOG_P, i] = log_p
                rows[SLOPE, i] = slope * shrinkage
                rows[CURVATURE, i] = precision * shrinkage
                rows[D_AUX, i] = work[d_aux_sum, i] / mass
            store_rows(rows, y, out[t, j])
