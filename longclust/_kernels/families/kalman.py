"""Kalman filter and smoother, with the steps of expectation propagation.

A subject's state x is normal with covariance `prior_variances` times the identity. Its first
`n_static` elements are random effects, and the others decay from visit to visit.
Cell s = (visit, variable) depends on e = loadings'x, and its density is approximated by a site,
exp(c + nu e - tau e^2 / 2).

A normal distribution is stored as its covariance with the mean as a last row. The smoother stores
the second and first derivatives of the later cells' log-likelihood in the same layout (de Jong
1989), so both absorb a site by a rank-one update.
"""

from typing import NamedTuple

from longclust._kernels.families.common import CURVATURE, D_UPPER, LOG_P, SLOPE, log
from longclust._kernels.families.dispatch import call_address
from longclust._kernels.runtime import Floats, Ints, inlined, kernel, subroutine

# Further rows of `sites`, for derivatives in the log decay and in each loading.
D_DECAY, D_LOADINGS = D_UPPER + 1, D_UPPER + 2
# The rows of `cavity`: e's mean, that plus the cluster's mean, and e's variance.
CAVITY_OFFSET, CAVITY_MEAN, CAVITY_VARIANCE = range(3)
MIN_CAVITY_VARIANCE = 1e-12


class KalmanState(NamedTuple):
    """The arrays of the filter and smoother. Comments omit the last axis, which is the subject."""

    addresses: Ints  # by (variable, step) only: of the family's kernels, or 0
    is_coarse: bool  # whether those kernels may integrate less exactly
    values: Floats  # (variable, visit, 2)
    aux: Floats  # (variable, visit, cluster)
    means: Floats  # (variable, visit, cluster)
    loadings: Floats  # (variable, visit, cluster or 1, element)
    decays: Floats  # (visit): the correlation with the previous visit
    prior_variances: Floats  # by cluster only
    n_static: int
    sites: Floats  # (variable, visit, cluster, row): c, nu and tau come first
    states: Floats  # (cell + 1, cluster, element + 1, element): given the cells before
    gains: Floats  # (cell, cluster, element + 4): state @ loadings, e's variance, the update
    adjoint: Floats  # (cluster, element + 1, element): the smoother's derivatives
    sensitivity: Floats  # (cell or 1, cluster, element): of the cavity's mean, to the state's
    cavity: Floats  # (cell or 1, cluster, row): e given the other cells
    log_p: Floats  # (cluster): the log-likelihood so far
    work: Floats  # (element + 5)


@subroutine
def _dot_rows(x: Floats, y: Floats, out: Floats) -> None:
    """Write each subject's dot product of `x` and `y`, over the rows of `y`."""
    for i in range(len(out)):
        out[i] = x[0, i] * y[0, i]
    for a in range(1, len(y)):
        for i in range(len(out)):
            out[i] += x[a, i] * y[a, i]


@subroutine
def _multiply_matrix(matrix: Floats, x: Floats, out: Floats) -> None:
    for a in range(len(matrix)):
        _dot_rows(matrix[a], x, out[a])


@subroutine
def _update_rank_one(matrix: Floats, x: Floats, slope: Floats, curvature: Floats) -> None:
    """Subtract `curvature * x x'` from the covariance, and add `slope * x` to the mean row."""
    d = len(matrix) - 1
    for b in range(d):
        for a in range(d):
            for i in range(len(slope)):
                matrix[a, b, i] -= curvature[i] * x[a, i] * x[b, i]
        for i in range(len(slope)):
            matrix[d, b, i] += slope[i] * x[b, i]


@subroutine
def _apply_decay(matrix: Floats, decays: Floats, n_static: int, stationary_variance: float) -> None:
    """Decay the serial elements, and add the innovation variance that keeps them stationary."""
    d = len(matrix) - 1
    for b in range(n_static, d):
        for a in range(d + 1):
            for i in range(len(decays)):
                matrix[a, b, i] *= decays[i]
        for a in range(d):
            for i in range(len(decays)):
                matrix[b, a, i] *= decays[i]
        for i in range(len(decays)):
            matrix[b, b, i] += stationary_variance * (1 - decays[i] * decays[i])


@inlined
def _compute_log_integral(nu: float, tau: float, mean: float, variance: float) -> float:
    """Return the log of the integral of a site, with c = 0, against N(`mean`, `variance`)."""
    factor = 1 + tau * variance
    return (((2 * mean + variance * nu) * nu - tau * mean * mean) / factor - log(abs(factor))) / 2


@subroutine
def _match_moments(site: Floats, mean: Floats, variance: Floats) -> None:
    """Convert a family's output at this cavity to the site with the same integral and moments."""
    for i in range(len(mean)):
        curvature = site[CURVATURE, i]
        tau = curvature / max(1 - curvature * variance[i], 1e-12)
        nu = site[SLOPE, i] * (1 + tau * variance[i]) + tau * mean[i]
        site[LOG_P, i] -= _compute_log_integral(nu, tau, mean[i], variance[i])
        site[SLOPE, i], site[CURVATURE, i] = nu, tau


@subroutine
def _set_cavity(cavity: Floats, cluster_mean: Floats, mean: Floats, variance: Floats) -> None:
    for i in range(len(mean)):
        cavity[CAVITY_OFFSET, i] = offset = mean[i]
        cavity[CAVITY_MEAN, i] = offset + cluster_mean[i]
        cavity[CAVITY_VARIANCE, i] = max(variance[i], MIN_CAVITY_VARIANCE)


@subroutine
def _update_site(kalman: KalmanState, s: int, j: int) -> None:
    """Overwrite the site of cell `s` with the family's output at the cavity."""
    v, t = s % len(kalman.means), s // len(kalman.means)
    cavity = kalman.cavity[s % len(kalman.cavity), j]
    arguments = (
        kalman.values[v, t][None],
        kalman.aux[v, t, j][None, None],
        cavity[CAVITY_MEAN][None, None],
        cavity[CAVITY_VARIANCE][None, None],
        kalman.sites[v, t, j][None, None],
        kalman.is_coarse,
    )
    for address in kalman.addresses[v]:
        if address:
            call_address(address, arguments)


@subroutine
def _filter_cell(kalman: KalmanState, s: int, j: int, matches_sites: bool) -> None:
    """Absorb the site of cell `s - 1`, and predict cell `s`, for cluster `j`."""
    n_variables, d, log_p = len(kalman.means), kalman.loadings.shape[3], kalman.log_p[j]
    state, cavity = kalman.states[len(kalman.gains) if matches_sites else s, j], kalman.cavity[0, j]
    if s > 0:
        site = kalman.sites[(s - 1) % n_variables, (s - 1) // n_variables, j]
        gain = kalman.gains[s - 1, j]
        if matches_sites:
            for i in range(len(log_p)):
                log_p[i] += site[LOG_P, i]
            _match_moments(site, cavity[CAVITY_OFFSET], cavity[CAVITY_VARIANCE])
        else:
            for i in range(len(log_p)):
                nu, tau = site[SLOPE, i], site[CURVATURE, i]
                log_p[i] += site[LOG_P, i] + _compute_log_integral(
                    nu, tau, gain[d, i], gain[d + 1, i]
                )
        for i in range(len(log_p)):
            nu, tau, mean, variance = site[SLOPE, i], site[CURVATURE, i], gain[d, i], gain[d + 1, i]
            gain[d + 2, i] = (nu - tau * mean) / (1 + tau * variance)
            gain[d + 3, i] = tau / (1 + tau * variance)
        if not matches_sites:
            for a in range(d + 1):
                for b in range(d):
                    for i in range(len(log_p)):
                        state[a, b, i] = kalman.states[s - 1, j, a, b, i]
        _update_rank_one(state, gain, gain[d + 2], gain[d + 3])
    if s < len(kalman.gains):
        v, t, gain = s % n_variables, s // n_variables, kalman.gains[s, j]
        if v == 0 and t > 0:
            _apply_decay(state, kalman.decays[t], kalman.n_static, kalman.prior_variances[j])
        loadings = kalman.loadings[v, t, j % kalman.loadings.shape[2]]
        _multiply_matrix(state, loadings, gain)
        _dot_rows(gain, loadings, gain[d + 1])
        if matches_sites:
            _set_cavity(cavity, kalman.means[v, t, j], gain[d], gain[d + 1])
            _update_site(kalman, s, j)


@kernel
def run_filter(kalman: KalmanState, matches_sites: bool) -> None:
    """Filter all cells.

    If `matches_sites`, each site is first matched given the cells before it, and only the last
    state is stored.
    """
    for j in range(len(kalman.prior_variances)):
        for s in range(len(kalman.gains) + 1):
            _filter_cell(kalman, s, j, matches_sites)


@subroutine
def _compute_cavity(kalman: KalmanState, s: int, j: int) -> None:
    """Propagate the adjoint to the state before cell `s`, and compute that cell's cavity."""
    n_variables, d = len(kalman.means), kalman.loadings.shape[3]
    v, t, gain, work = s % n_variables, s // n_variables, kalman.gains[s, j], kalman.work
    adjoint, sensitivity = kalman.adjoint[j], kalman.sensitivity[s % len(kalman.sensitivity), j]
    loadings = kalman.loadings[v, t, j % kalman.loadings.shape[2]]
    _multiply_matrix(adjoint, gain[:d], work)
    _dot_rows(work, gain[:d], work[d + 1])
    for i in range(work.shape[1]):
        gradient = work[d, i]
        hessian = work[d + 1, i]
        slope = gain[d + 2, i]
        curvature = gain[d + 3, i]
        shrinkage = 1 / (1 - curvature * hessian)
        step = (curvature * gradient - slope) * shrinkage
        work[d, i], work[d + 1, i] = (
            gain[d, i] + gradient + hessian * step,
            gain[d + 1, i] + hessian * shrinkage,
        )
        work[d + 2, i], work[d + 3, i] = step, -curvature * shrinkage
        work[d + 4, i] = shrinkage
    _update_rank_one(adjoint, work, work[d + 2], work[d + 3])
    cavity = kalman.cavity[s % len(kalman.cavity), j]
    _set_cavity(cavity, kalman.means[v, t, j], work[d], work[d + 1])
    for a in range(d):
        for i in range(work.shape[1]):
            sensitivity[a, i] = loadings[a, i] + work[a, i] * work[d + 4, i]


@subroutine
def _absorb_site(kalman: KalmanState, s: int, j: int, matches_sites: bool) -> None:
    """Add the site of cell `s` to the adjoint, and replace it as `run_smoother` describes."""
    n_variables, d, work = len(kalman.means), kalman.loadings.shape[3], kalman.work
    v = s % n_variables
    t = s // n_variables
    adjoint = kalman.adjoint[j]
    sensitivity = kalman.sensitivity[s % len(kalman.sensitivity), j]
    site = kalman.sites[v, t, j]
    cavity = kalman.cavity[s % len(kalman.cavity), j]
    mean, variance = cavity[CAVITY_OFFSET], cavity[CAVITY_VARIANCE]
    if matches_sites:
        _update_site(kalman, s, j)
    else:
        for i in range(len(mean)):
            tau = site[CURVATURE, i]
            site[SLOPE, i] = (site[SLOPE, i] - tau * mean[i]) / (1 + tau * variance[i])
            site[CURVATURE, i] = tau / (1 + tau * variance[i])
    _update_rank_one(adjoint, sensitivity, site[SLOPE], site[CURVATURE])
    if matches_sites:
        _match_moments(site, mean, variance)
    else:
        state = kalman.states[s, j]
        for a in range(d):
            for i in range(len(mean)):
                work[a, i] = (
                    site[SLOPE, i] * adjoint[d, a, i] - site[CURVATURE, i] * sensitivity[a, i]
                )
        _multiply_matrix(state[:d], work[:d], site[D_LOADINGS:])
        for a in range(d):
            for i in range(len(mean)):
                site[D_LOADINGS + a, i] += site[SLOPE, i] * state[d, a, i]
        if v == 0:
            _differentiate_decay(
                state, adjoint, kalman.n_static, kalman.prior_variances[j], site[D_DECAY]
            )
    if v == 0 and t > 0:
        _apply_decay(adjoint, kalman.decays[t], kalman.n_static, 0.0)


@subroutine
def _differentiate_decay(
    state: Floats, adjoint: Floats, n_static: int, prior: float, out: Floats
) -> None:
    d = len(state) - 1
    for i in range(len(out)):
        out[i] = 0.0
    for a in range(n_static, d):
        for i in range(len(out)):
            out[i] += adjoint[d, a, i] * state[d, a, i]
        for b in range(d):
            prior_covariance = prior if a == b else 0.0
            for i in range(len(out)):
                d_covariance = adjoint[d, a, i] * adjoint[d, b, i] + adjoint[a, b, i]
                out[i] += (state[a, b, i] - prior_covariance) * d_covariance


@kernel
def run_smoother(kalman: KalmanState, matches_sites: bool) -> None:
    """Smooth all cells. Each site is matched again, or else replaced by derivatives."""
    for j in range(len(kalman.prior_variances)):
        for s in range(len(kalman.gains) - 1, -1, -1):
            _compute_cavity(kalman, s, j)
            _absorb_site(kalman, s, j, matches_sites)
