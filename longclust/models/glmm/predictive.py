"""Simulation from a GLMM, and detection of outliers under its predictive distribution."""

import numpy as np
from scipy.special import chdtri

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block
from longclust.data.chunks import Chunk
from longclust.models.glmm.model import GLMMParameters
from longclust.models.glmm.panels import get_panels
from longclust.models.glmm.propagation import PanelModel, predict_latent_values
from longclust.models.glmm.quadrature import transform_skewed


def simulate_values(
    model: GLMMParameters, block: Block, labels: Ints, rng: np.random.Generator
) -> Chunk:
    values = block.chunk.values.astype(float)
    for panel in get_panels(block):
        panel_model = model.build_panel_model(panel).select_clusters(labels[panel.subject_indices])
        latent = panel_model.means[:, :, 0] + _draw_random_effects(panel_model, rng)
        for v, family in enumerate(model.spec.families):
            aux = panel_model.aux[v][:, 0]
            simulated = family.draw_values(latent[v], aux, model.coefficients.aux_params[v], rng)
            is_missing = np.isnan(panel.get_values(v, family))
            simulated = np.where(is_missing, panel.gather_visits(values[..., v]), simulated)
            values[panel.subject_indices, panel.visit_indices, v] = simulated
    return block.chunk._replace(values=values, raw_values=values)


def _draw_random_effects(panel_model: PanelModel, rng: np.random.Generator) -> Floats | float:
    """Draw deviations from the mean curve, by (variable, visit, subject)."""
    spec = panel_model.spec
    n_visits, n = panel_model.decays.shape
    if not spec.state_size:
        return 0.0
    states = rng.standard_normal((n_visits, spec.state_size, n))
    states[:, : spec.n_static] = transform_skewed(states[0, : spec.n_static], panel_model.skew)[0]
    serial = states[:, spec.n_static :]
    if spec.random_effects.has_serial:
        for t, decay in enumerate(panel_model.decays[1:], start=1):
            serial[t] = decay * serial[t - 1] + np.sqrt(1 - decay**2) * serial[t]
    return np.asarray((panel_model.loadings[:, :, 0] * states).sum(axis=2))


def flag_outliers(model: GLMMParameters, block: Block, labels: Ints) -> Bools:
    """Flag subjects whose one-step prediction residuals fail a chi-squared test at level 0.001."""
    squares, counts = np.zeros((2, len(block)))
    for panel in get_panels(block):
        panel_model = model.build_panel_model(panel).select_clusters(labels[panel.subject_indices])
        means, variances = (part[:, :, 0] for part in predict_latent_values(panel_model))
        for v, family in enumerate(model.spec.families):
            aux = panel_model.aux[v][:, 0]
            residuals = family.compute_residuals(panel_model.values[v], aux, means[v], variances[v])
            squares[panel.subject_indices] += np.nansum(residuals**2, axis=0)
            counts[panel.subject_indices] += (~np.isnan(residuals)).sum(axis=0)
    critical_values = chdtri(np.maximum(np.arange(counts.max() + 1), 1), 1e-3)
    return np.asarray(squares > critical_values[counts.astype(int)])
