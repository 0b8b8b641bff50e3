"""Integration over the random effects by the Kalman filter and expectation propagation."""

import math
import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from longclust._kernels.families.common import CURVATURE, D_AUX, SLOPE
from longclust._kernels.families.dispatch import get_address
from longclust._kernels.families.kalman import (
    CAVITY_MEAN,
    CAVITY_VARIANCE,
    D_LOADINGS,
    KalmanState,
    run_filter,
    run_smoother,
)
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.models.glmm.families.base import MAX_KERNELS, Family
from longclust.models.glmm.spec import GLMMSpec

MAX_EXTRA_SWEEPS = 2  # for the subjects whose log-likelihood is still changing
SUBJECT_FIELDS = set(KalmanState._fields) - {
    "addresses",
    "is_coarse",
    "prior_variances",
    "n_static",
}
_thread_buffers = threading.local()


class PanelModel(NamedTuple):
    """A model evaluated on a panel. Comments omit the last axis, which is the subject."""

    spec: GLMMSpec
    values: Floats  # (variable, visit, 2), as the families' kernels take them
    aux: Floats  # (variable, visit, cluster): the auxiliary parameter
    means: Floats  # (variable, visit, cluster)
    loadings: Floats  # (variable, visit, cluster or 1, element)
    decays: Floats  # (visit)
    scales: Floats  # by cluster only
    skew: float

    def select_clusters(self, labels: Ints) -> PanelModel:
        """Collapse to one cluster, in which subject i has the parameters of cluster `labels[i]`."""
        index = (..., labels[None], np.arange(len(labels)))
        loadings = self.loadings
        if self.spec.state_size:
            rows = (labels % loadings.shape[2]).reshape(1, 1, 1, 1, -1)
            loadings = np.take_along_axis(loadings, rows, axis=2) * self.scales[labels]
        return self._replace(
            aux=np.ascontiguousarray(self.aux[index]),
            means=np.ascontiguousarray(self.means[index]),
            loadings=np.ascontiguousarray(loadings),
            scales=np.ones(1),
        )


class MarginalLikelihood(NamedTuple):
    log_p: Floats  # (cluster, subject)
    # (variable, visit, cluster, row, subject): derivatives, in the kernels' rows
    derivatives: Floats


def evaluate_at_means(model: PanelModel, n_rows: int) -> Floats:
    *leading, n = model.means.shape
    out = np.empty((*leading, n_rows, n))
    for v, family in enumerate(model.spec.families):
        family.compute_log_density(model.values[v], model.aux[v], model.means[v], None, out[v])
    return out


def _get_buffer(name: str, *shape: int) -> Floats:
    """Return a thread-local buffer, valid until the next call: allocating doubles the run time."""
    size = math.prod(shape)
    buffers = vars(_thread_buffers)
    if len(buffers.get(name, ())) < size:
        buffers[name] = np.empty(size)
    return np.asarray(buffers[name][:size].reshape(shape))


@lru_cache(64)
def _get_addresses(families: tuple[Family, ...]) -> Ints:
    addresses = np.zeros((len(families), MAX_KERNELS), np.int64)
    for row, family in zip(addresses, families, strict=True):
        kernels = family.get_kernels(has_variances=True)
        row[: len(kernels)] = list(map(get_address, kernels))
    return addresses


def run_first_sweep(model: PanelModel, is_coarse: bool = True) -> KalmanState:
    """Run the filter, matching each cell's site given the cells before it.

    Coarse sites suffice if they only start further sweeps, or centre a quadrature.
    """
    n_variables, n_visits, k, n = model.means.shape
    d = model.spec.state_size
    n_cells = n_variables * n_visits
    is_exact = model.spec.is_normal
    n_rows = D_LOADINGS + d
    shape = n_variables, n_visits, k, n_rows, n
    kalman = KalmanState(
        addresses=_get_addresses(model.spec.families),
        is_coarse=False,
        values=model.values,
        aux=model.aux,
        means=model.means,
        loadings=model.loadings,
        decays=model.decays,
        prior_variances=model.scales**2,
        n_static=model.spec.n_static,
        sites=evaluate_at_means(model, n_rows) if is_exact else np.empty(shape),
        states=_get_buffer("states", n_cells + 1, k, d + 1, d, n),
        gains=_get_buffer("gains", n_cells, k, d + 4, n),
        adjoint=np.zeros((k, d + 1, d, n)),
        sensitivity=np.empty((1, k, d, n)),
        cavity=np.empty((1, k, 3, n)),
        log_p=np.zeros((k, n)),
        work=np.empty((d + 5, n)),
    )
    kalman.states[[0, -1]] = (kalman.prior_variances[:, None, None] * np.eye(d + 1, d))[..., None]
    run_filter(kalman._replace(is_coarse=is_coarse), not is_exact)
    return kalman


def predict_latent_values(model: PanelModel) -> tuple[Floats, Floats]:
    """Return the mean and variance of each latent value given the cells before it."""
    d = model.spec.state_size
    if not d:
        return model.means, np.zeros(model.means.shape)
    n_variables, n_visits, k, n = model.means.shape
    gains = run_first_sweep(model, is_coarse=False).gains
    gains = gains.reshape(n_visits, n_variables, k, -1, n).swapaxes(0, 1)
    return model.means + gains[:, :, :, d], np.maximum(gains[:, :, :, d + 1], 0)


def run_expectation_propagation(model: PanelModel) -> tuple[KalmanState, Bools]:
    """Run expectation propagation (Minka 2001), which for normal variables is the Kalman filter.

    Returns the filter under the final sites, and by (cluster, subject) whether it failed to
    converge, as it can far from a maximum. The log-likelihood is then that of the first sweep, less
    a penalty.
    """
    kalman = run_first_sweep(model)
    initial = kalman.log_p.copy()
    is_plausible = initial > initial.max(axis=0) - 20
    is_unconverged = np.zeros(kalman.log_p.shape, bool)
    for _ in range(0 if model.spec.is_normal else model.spec.n_sweeps):
        is_unconverged = _run_sweep(kalman)
    for _ in range(MAX_EXTRA_SWEEPS):
        if len(subjects := np.flatnonzero((is_unconverged & is_plausible).any(axis=0))):
            subset = {name: getattr(kalman, name).take(subjects, -1) for name in SUBJECT_FIELDS}
            is_unconverged[:, subjects] = _run_sweep(kalman._replace(**subset))
            for name, array in subset.items():
                getattr(kalman, name)[..., subjects] = array
    kalman.log_p[is_unconverged] = initial[is_unconverged] - 3
    return kalman, is_unconverged


def _run_sweep(kalman: KalmanState) -> Bools:
    """Match every site again. Return by (cluster, subject) whether `log_p` changed much."""
    previous = kalman.log_p.copy()
    run_smoother(kalman, True)
    kalman.log_p[:], kalman.adjoint[:] = 0, 0
    run_filter(kalman, False)
    return ~(np.abs(kalman.log_p - previous) < 3 + len(kalman.gains) / 20)


def compute_cavities(kalman: KalmanState) -> tuple[Floats, Floats, Floats]:
    """Return each latent value's mean and variance given the other cells, and `sensitivity`.

    They are by (cell, cluster). `kalman` is from `run_expectation_propagation`, and is overwritten.
    """
    cavity, sensitivity = (
        np.empty((len(kalman.gains), *x.shape[1:])) for x in (kalman.cavity, kalman.sensitivity)
    )
    run_smoother(kalman._replace(cavity=cavity, sensitivity=sensitivity), False)
    return cavity[:, :, CAVITY_MEAN], cavity[:, :, CAVITY_VARIANCE], sensitivity


def smooth_latent_values(model: PanelModel, kalman: KalmanState) -> tuple[Floats, Floats]:
    """Return the moments of `compute_cavities`, by (variable, visit, cluster)."""
    n_variables, n_visits, k, n = model.means.shape
    means, variances = (
        x.reshape(n_visits, n_variables, k, n).swapaxes(0, 1) for x in compute_cavities(kalman)[:2]
    )
    return means, variances


def integrate_by_propagation(model: PanelModel) -> MarginalLikelihood:
    kalman, is_unconverged = run_expectation_propagation(model)
    sites = kalman.sites
    run_smoother(kalman, False)
    if model.spec.is_normal:
        d_noise = sites[:, :, :, SLOPE] ** 2 - sites[:, :, :, CURVATURE]
        np.multiply(d_noise, np.exp(model.aux) / 2, out=sites[:, :, :, D_AUX])
    elif is_unconverged.any():
        sites.transpose(2, 4, 0, 1, 3)[is_unconverged] = 0
    return MarginalLikelihood(kalman.log_p, sites)
