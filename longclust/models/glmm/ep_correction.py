"""Second-order correction to expectation propagation (Opper, Paquet and Winther 2013).

Expectation propagation matches two cumulants of each cell. To second order, the remainder is the
sum over pairs of cells of g3 g3' r^3 / 6 + g4 g4' r^4 / 24. Here g3 and g4 are a cell's
standardised third and fourth cumulants, and r is the pair's posterior correlation.
"""

import numpy as np

from longclust._kernels.families.common import CURVATURE, D_UPPER
from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.glmm.panels import get_panels
from longclust.models.glmm.propagation import (
    PanelModel,
    compute_cavities,
    run_expectation_propagation,
)
from longclust.models.mixture import Mixture

INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
MAX_PAIR_LAG = 60  # cells further apart than this are not paired


def compute_ep_correction(mixture: Mixture, block: Block) -> float:
    """Estimate the exact minus the approximate log-likelihood, averaged over subjects."""
    model = mixture.trajectory
    if not isinstance(model, GLMMOutcome) or not model.spec.is_approximate:
        return 0.0
    # Draw one cluster for each subject, with a low-discrepancy sequence.
    cumulative = mixture.e_step(block).memberships.responsibilities.cumsum(axis=0)[:-1]
    labels = (np.arange(1, len(block) + 1) * INVERSE_GOLDEN_RATIO % 1 > cumulative).sum(axis=0)
    with np.errstate(all="ignore"):
        total = 0.0
        for panel in get_panels(block):
            rows = panel.subject_indices
            panel_model = model.build_panel_model(panel).select_clusters(labels[rows])
            total += compute_second_order_term(panel_model)[0] @ block.weights[rows]
    return float(total / block.total_weight)


def compute_second_order_term(panel_model: PanelModel) -> Floats:
    """Return the correction to the log-likelihood by (cluster, subject)."""
    kalman = run_expectation_propagation(panel_model)[0]
    n_variables, _, k, n = panel_model.means.shape
    n_cells = len(kalman.gains)
    d = panel_model.spec.state_size
    means, variances, sensitivity = compute_cavities(kalman)
    skews, kurtoses, shrinkage = np.empty((3, n_cells, k, n))
    for v in range(n_variables):
        index = slice(v, None, n_variables)
        cumulants = _compute_cumulants(panel_model, v, means[index].copy(), variances[index].copy())
        skews[index], kurtoses[index], shrinkage[index] = cumulants
    sds = np.sqrt(variances * shrinkage)
    sensitivity *= (shrinkage / sds)[:, :, None]
    # The covariance of the state with each earlier cell, given the cells so far.
    total = np.zeros((k, n))
    covariances = np.empty((n_cells, k, d, n))
    for s in range(n_cells):
        t, v = divmod(s, n_variables)
        gain = kalman.gains[s]
        window = slice(max(s - MAX_PAIR_LAG, 0), s)
        earlier = covariances[window]
        if v == 0:
            earlier[:, :, kalman.n_static :] *= panel_model.decays[t]
        r = np.einsum("sjai,jai->sji", earlier, sensitivity[s]).clip(-1, 1)
        cubes = r * r * r
        total += skews[s] * np.einsum("sji,sji->ji", skews[window], cubes) / 6
        total += kurtoses[s] * np.einsum("sji,sji,sji->ji", kurtoses[window], cubes, r) / 24
        projections = np.einsum("sjai,jai->sji", earlier, panel_model.loadings[v, t])
        projections *= gain[:, d + 3]
        earlier -= projections[:, :, None] * gain[:, :d]
        covariances[s] = gain[:, :d] * ((1 - gain[:, d + 3] * gain[:, d + 1]) / sds[s])[:, None]
    return np.log1p(np.nan_to_num(total).clip(-0.5, 1))


def _compute_cumulants(
    panel_model: PanelModel, v: int, means: Floats, variances: Floats
) -> tuple[Floats, ...]:
    """Return the skewness, excess kurtosis and variance ratio of the tilted distribution."""
    n_visits, k, n = means.shape
    step = 0.1
    out = np.empty((3, n_visits, k, D_UPPER + 1, n))
    for side in range(3):
        shifted = means + (side - 1) * step * np.sqrt(variances)
        panel_model.spec.families[v].compute_log_density(
            panel_model.values[v], panel_model.aux[v], shifted, variances, out[side]
        )
    low, shrinkage, high = np.maximum(1 - out[:, :, :, CURVATURE] * variances, 1e-12)
    third, fourth = (high - low) / (2 * step), (high - 2 * shrinkage + low) / step**2
    return third / shrinkage**1.5, fourth / shrinkage**2, shrinkage
