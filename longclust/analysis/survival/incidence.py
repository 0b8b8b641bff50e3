"""Cumulative incidence by the Aalen-Johansen estimator, for weights that may be negative.

With one cause it is one minus the Kaplan-Meier estimator. Standard errors are by the infinitesimal
jackknife, which gives Greenwood's for a simple random sample with right censoring.
"""

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.analysis.estimates import SamplingDesign, compute_wilson_interval
from longclust.analysis.survival.cohort import RiskIntervals, RiskSets

# Standard errors are exact at a limited number of (subject, time) pairs, and interpolated between.
MAX_EXACT_PAIRS, MIN_EXACT_TIMES = 1_000_000, 50


class AalenJohansen:
    """One group's curves at `times`, which must include every event time."""

    def __init__(
        self,
        intervals: RiskIntervals,
        n_causes: int,
        times: Floats,
        memberships: Floats,
        sampling: SamplingDesign,
    ) -> None:
        self.status, self.memberships, self.sampling = intervals.status, memberships, sampling
        self.risk_sets = risk_sets = RiskSets(intervals, times)
        weights = memberships * sampling.weights
        at_risk = risk_sets.sum_over_subjects(weights)
        # Where weights of both signs cancel, the hazard is not estimable.
        at_risk_sd = np.sqrt(np.maximum(risk_sets.sum_over_subjects(weights**2), 0))
        is_estimable = (at_risk > at_risk_sd / 2) & (at_risk > 1e-6 * np.abs(weights).max())
        self.is_in_follow_up = np.logical_or.accumulate(is_estimable[::-1])[::-1]
        self.inverse_at_risk = np.divide(1, at_risk, out=np.zeros(len(times)), where=is_estimable)
        events = [
            np.bincount(risk_sets.stop, weights * (self.status == c + 1), len(times) + 1)[1:]
            for c in range(n_causes)
        ]
        self.hazards = np.array(events, float) * self.inverse_at_risk
        self.hazards /= np.maximum(self.hazards.sum(axis=0), 1)
        self.conditional_survival = 1 - self.hazards.sum(axis=0)
        self.lagged_survival = np.append(1, np.cumprod(self.conditional_survival)[:-1])
        self.raw_curves = np.cumsum(self.lagged_survival * self.hazards, axis=1)

    def compute_curves(self) -> Floats:
        """Shape (cause, time). Isotonic regression removes decreases due to negative weights."""
        from scipy.optimize import isotonic_regression

        curves = np.clip([isotonic_regression(curve).x for curve in self.raw_curves], 0, 1)
        curves[:, 0] = 0
        if len(invalid_indices := np.flatnonzero(curves.sum(axis=0) > 1 + 1e-9)):
            curves[:, invalid_indices] = curves[:, invalid_indices[:1] - 1]
        return curves

    def compute_errors(self) -> Floats:
        """Standard errors of shape (cause, time)."""
        jumps, errors = np.flatnonzero(self.hazards.any(axis=0)), np.zeros_like(self.raw_curves)
        if not len(jumps):
            return errors
        exact_indices, n_exact = jumps, max(MAX_EXACT_PAIRS // len(self.status), MIN_EXACT_TIMES)
        if n_exact < len(jumps):  # Chebyshev spacing, as the errors change fastest at the ends
            ranks = (1 - np.cos(np.linspace(0, np.pi, n_exact))) / 2 * (len(jumps) - 1)
            exact_indices = jumps[np.unique(ranks.round().astype(int))]
        for c, row in enumerate(errors):
            row[jumps] = np.interp(jumps, exact_indices, self._run_jackknife(c, exact_indices))
        last_jumps = np.searchsorted(jumps, np.arange(errors.shape[1]), "right") - 1
        return np.where(last_jumps < 0, 0, errors[:, jumps[last_jumps]])

    def _run_jackknife(self, cause_index: int, time_indices: Ints) -> Floats:
        """Exact errors. A subject's influence on F(t) is A(t) - F(t) B(t), for sums A and B."""
        curve, status, hazards = self.raw_curves[cause_index], self.status, self.hazards
        survival, start, stop = self.conditional_survival, self.risk_sets.start, self.risk_sets.stop
        inverse = np.divide(1, survival, out=np.zeros(len(curve)), where=survival > 1e-9)
        is_cause = (np.arange(len(hazards)) == cause_index)[:, None]
        terms = is_cause * self.lagged_survival + curve * inverse, np.ones_like(is_cause) * inverse
        slopes = np.array(terms) * self.inverse_at_risk  # (A or B, cause of the event, time)
        expected = np.cumulative_sum((slopes * hazards).sum(axis=1), axis=1, include_initial=True)
        at_entry = expected[:, start]
        at_exit = slopes[:, status - 1, stop - 1] * (status > 0) - expected[:, stop] + at_entry
        errors = []
        for t in time_indices:
            factors = np.array([1, -curve[t]])
            while_at_risk = (factors @ at_entry - factors @ expected[:, t + 1]) * (start <= t)
            influence = np.where(stop <= t + 1, factors @ at_exit, while_at_risk) * self.memberships
            errors.append(np.linalg.norm(self.sampling.sum_by_unit(influence[:, None])))
        return np.array(errors)


def compute_confidence_band(incidence: Floats, errors: Floats, df: float) -> tuple[Floats, Floats]:
    """Wilson's 95% interval, at the sample size that the standard error implies.

    A corrected curve can be at 0 or 1 and yet be uncertain. Within one standard error of either
    limit, the sample size is computed at a point further from it.
    """
    distance = np.minimum(incidence, 1 - incidence)
    p = np.maximum(distance, 2 * errors - distance).clip(1e-12, 0.5)
    return compute_wilson_interval(incidence, p * (1 - p) / np.maximum(errors, 1e-12) ** 2, df)
