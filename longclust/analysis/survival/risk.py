"""A new subject's risk of each cause, given its visits and survival to the last of them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from longclust._kernels.runtime import Floats
from longclust.analysis.estimates import compute_effective_size
from longclust.analysis.survival.cohort import build_time_grid
from longclust.analysis.survival.cox import BaselineEstimate, CoxFit
from longclust.models.event import HazardModel

MIN_EVENTS_PER_PIECE = 3  # effective events, so that a stored hazard discloses no subject's time
N_INTEGRATION_STEPS = 40  # for competing causes


@dataclass(frozen=True, eq=False)
class CoxHazards:
    """A Cox model whose baseline hazards are piecewise constant between round times."""

    knots: Floats
    cumulative_baselines: Floats  # (cause, knot)
    log_ratios: Floats  # (cause, cluster); NaN for a cluster with no subject at risk
    effects: Floats  # (cause, covariate column)
    # L, where L @ L.T is the covariance of each cause's log ratios, effects and baseline in turn.
    covariance_factor: Floats | None = None
    df: float = np.inf  # of Student's t

    @classmethod
    def from_fit(cls, fit: CoxFit, start: float, end: float) -> CoxHazards:
        """The hazard is 0 before `start`."""
        grid, (n_causes, k) = build_time_grid(start, end), fit.is_estimable.shape
        knots = np.r_[start, grid[(grid > start) & (grid < end)], end]
        coefficients = fit.estimates.values.reshape(n_causes, -1)
        baselines = np.array([_smooth_baseline(baseline, knots) for baseline in fit.baselines])
        log_ratios = np.pad(coefficients[:, : k - 1], ((0, 0), (1, 0)))
        log_ratios[:, ~fit.is_estimable.any(axis=0)] = np.nan
        return cls(
            knots, baselines, log_ratios, coefficients[:, k - 1 :], df=float(fit.estimates.df)
        )

    def compute_cumulative(self, times: Floats) -> Floats:
        """Shape (cause, cluster, time), with all covariate columns at 0."""
        baselines = np.array([np.interp(times, self.knots, x) for x in self.cumulative_baselines])
        return np.exp(self.log_ratios)[:, :, None] * baselines[:, None]


def predict_risks(
    hazards: CoxHazards | HazardModel,
    probabilities: Floats,
    X: Floats,
    start_times: Floats,
    horizon: float,
) -> Floats:
    """Shape (cause, subject). The clusters' `probabilities` are those at the start of follow-up.

    The risk is conditional on the clusters whose hazard was estimated. It is NaN for a subject who
    more probably belongs to the others.
    """
    has_hazard = ~np.isnan(hazards.compute_cumulative(np.array([horizon]))).any(axis=(0, 2))
    is_valid = probabilities[:, has_hazard].sum(axis=1) > probabilities[:, ~has_hazard].sum(axis=1)
    probabilities = np.where(is_valid[:, None], probabilities[:, has_hazard], np.nan)
    relative_risks = np.exp(hazards.effects @ X.T)[:, None]
    cumulative = hazards.compute_cumulative(start_times)[:, has_hazard] * relative_risks
    with np.errstate(divide="ignore"):
        event_free = softmax(np.log(probabilities.T) - cumulative.sum(axis=0), axis=0)
    risks = np.zeros((len(relative_risks), len(X)))
    n_steps = N_INTEGRATION_STEPS if len(risks) > 1 else 1
    for fraction in np.arange(1, n_steps + 1) / n_steps:
        times = start_times + fraction * np.maximum(horizon - start_times, 0)
        previous = cumulative
        cumulative = hazards.compute_cumulative(times)[:, has_hazard] * relative_risks
        increments = cumulative - previous
        total = increments.sum(axis=0)
        event_probabilities = -event_free * np.expm1(-total)
        risks += (event_probabilities * increments / np.maximum(total, 1e-300)).sum(axis=1)
        event_free = event_free - event_probabilities
    return risks


def find_piece_breaks(baseline: BaselineEstimate, knots: Floats) -> list[int]:
    """The indices of the `knots` that bound pieces of MIN_EVENTS_PER_PIECE or more events."""
    counts, weights = np.searchsorted(baseline.times, knots, "right"), baseline.sampling_weights
    breaks = [0]
    for i, count in enumerate(counts[:-1]):
        pieces = weights[counts[breaks[-1]] : count], weights[count : counts[-1]]
        if min(map(compute_effective_size, pieces)) >= MIN_EVENTS_PER_PIECE:
            breaks.append(i)
    return [*breaks, len(knots) - 1]


def _smooth_baseline(baseline: BaselineEstimate, knots: Floats) -> Floats:
    """The cumulative hazard at `knots`, linear within each piece."""
    limits = knots[find_piece_breaks(baseline, knots)]
    counts = np.searchsorted(baseline.times, limits, "right")
    return np.interp(knots, limits, np.append(0, baseline.cumulative_hazards)[counts])
