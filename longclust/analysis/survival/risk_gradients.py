"""The derivatives of subjects' risks, for the delta method."""

import numpy as np
from scipy.special import softmax

from longclust._kernels.runtime import Floats
from longclust.analysis.survival.risk import CoxHazards
from longclust.models.event import HazardModel

N_GRADIENT_STEPS = 4  # for competing causes; a standard error needs fewer than the risk does


def differentiate_risks(
    hazards: CoxHazards | HazardModel,
    probabilities: Floats,
    X: Floats,
    start_times: Floats,
    horizon: float,
) -> tuple[Floats, Floats]:
    """The derivatives of `predict_risks` in the log `probabilities` and in the hazards' parameters.

    Their shapes are (cause, cluster, subject) and (cause, subject, parameter).
    """
    n_steps = N_GRADIENT_STEPS if len(hazards.effects) > 1 else 1
    durations = np.maximum(horizon - start_times, 0)
    times = start_times + np.outer(np.linspace(0, 1, n_steps + 1), durations)  # (step, subject)
    relative_risks = np.exp(hazards.effects @ X.T)[:, None, None]
    cumulative = np.stack([hazards.compute_cumulative(x) for x in times], axis=2) * relative_risks
    probabilities = probabilities.T * ~np.isnan(cumulative).any(axis=(0, 2))
    cumulative = np.nan_to_num(cumulative)
    d_probabilities, d_cumulative = _differentiate_incidence(probabilities, cumulative)
    d_logs = np.einsum("ocjmn,cjmn->oncj", d_cumulative, cumulative)
    d_effects = d_logs.sum(axis=3)[..., None] * X[:, None]
    d_scaled = d_cumulative * relative_risks
    if isinstance(hazards, CoxHazards):
        by_cause = d_logs, d_effects, _differentiate_knots(hazards, times, d_scaled)
        parts = [np.concatenate(by_cause, axis=3)]
    else:
        parts = [d_logs, _differentiate_shapes(hazards, times, d_scaled), d_effects]
    return d_probabilities, np.dstack([x.reshape(len(x), len(X), -1) for x in parts])


def _differentiate_incidence(probabilities: Floats, cumulative: Floats) -> tuple[Floats, Floats]:
    """Each cause's derivatives in the log `probabilities`, and in the `cumulative` hazards.

    Those have the shapes (cluster, subject) and (cause, cluster, step, subject).
    """
    totals, increments = cumulative.sum(axis=0), np.diff(cumulative, axis=2)
    with np.errstate(divide="ignore"):
        posteriors = softmax(np.log(probabilities) - totals[:, 0], axis=0)
    event_free = posteriors[:, None] * np.exp(totals[:, :1] - totals[:, :-1])
    steps = np.maximum(np.diff(totals, axis=1), 1e-7)
    mean_survival = -np.expm1(-steps) / steps  # over a step, given survival to its start
    terms = event_free * mean_survival * increments
    by_cluster = terms.sum(axis=2)
    d_probabilities = by_cluster - posteriors * by_cluster.sum(axis=1, keepdims=True)
    later_terms = by_cluster[:, :, None] - terms.cumsum(axis=2)
    d_steps = event_free * (np.exp(-steps) - mean_survival) / steps * increments - later_terms
    is_own_cause = np.eye(len(cumulative))[..., None, None, None]
    d_increments = d_steps[:, None] + is_own_cause * (event_free * mean_survival)
    d_cumulative = -np.diff(d_increments, axis=3, prepend=0, append=0)
    d_cumulative[:, :, :, 0] -= d_probabilities[:, None]
    return d_probabilities, d_cumulative


def _differentiate_knots(hazards: CoxHazards, times: Floats, d_cumulative: Floats) -> Floats:
    """In the cumulative baselines: shape (cause, subject, cause of the baseline, knot)."""
    ratios, n_knots = np.nan_to_num(np.exp(hazards.log_ratios)), len(hazards.knots)
    positions = np.interp(times, hazards.knots, np.arange(n_knots))
    indices, subjects = np.minimum(positions.astype(int), n_knots - 2), np.arange(times.shape[1])
    d_baselines = np.einsum("ocjmn,cj->mnoc", d_cumulative, ratios)
    gradients = np.zeros((len(ratios), len(subjects), len(ratios), n_knots))
    for index, fraction, values in zip(indices, positions - indices, d_baselines, strict=True):
        gradients[:, subjects, :, index] += values * (1 - fraction)[:, None, None]
        gradients[:, subjects, :, index + 1] += values * fraction[:, None, None]
    return gradients


def _differentiate_shapes(hazards: HazardModel, times: Floats, d_cumulative: Floats) -> Floats:
    """In a joint model's shapes: shape (cause, subject, *hazards.shapes.shape)."""
    ratios = np.exp(hazards.intercepts)[..., None]
    slopes = [hazards.baseline.integrate_moments(hazards.shapes, x, ratios)[0] for x in times]
    gradients = np.einsum("ocjmn,mcjns->oncjs", d_cumulative, slopes)
    return gradients.sum(axis=3, keepdims=True) if hazards.is_proportional else gradients
