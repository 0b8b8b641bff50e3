"""Means and AUCs at a horizon, by inverse probability of censoring weighting (IPCW).

Censoring is estimated by Kaplan-Meier, so the weighted mean of an event's indicator is the
Aalen-Johansen estimate. Standard errors are by the infinitesimal jackknife, which includes the
estimation of the weights.
"""

import numpy as np

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.analysis.estimates import SamplingDesign

MIN_UNCENSORED = 1e-12  # a smaller probability of follow-up to the horizon is rounding error


class CensoringWeights:
    """An event precedes censoring at the same time. Censoring at the horizon is full follow-up."""

    def __init__(self, times: Floats, status: Ints, horizon: float, sampling: SamplingDesign):
        self.sampling, self.is_censored = sampling, (status == 0) & (times < horizon)
        censoring_times = np.unique(times[self.is_censored])
        self.n_times = len(censoring_times)
        # A subject is at risk of censoring at censoring_times[:stop].
        self.stop = np.searchsorted(censoring_times, times) + self.is_censored
        self.at_risk = np.maximum(self._sum_over_risk_sets(sampling.weights), 1e-300)
        counts = np.bincount(self.stop, sampling.weights * self.is_censored, self.n_times + 1)
        self.hazards = counts[1:] / self.at_risk
        uncensored = np.cumulative_prod(1 - self.hazards, include_initial=True)
        self.is_estimable = bool(uncensored[-1] > MIN_UNCENSORED and sampling.weights.any())
        self.values = ~self.is_censored / np.maximum(uncensored, MIN_UNCENSORED)[self.stop]

    def estimate_mean(self, values: Floats | Bools) -> tuple[float, float]:
        """The mean and its standard error; NaN if follow-up ends before the horizon."""
        if not self.is_estimable:
            return np.nan, np.nan
        weights = self.values * self.sampling.weights
        mean = float(np.average(values, weights=weights))
        return mean, self._compute_error((values - mean) / weights.sum())

    def estimate_auc(self, risks: Floats, is_case: Bools) -> tuple[float, float]:
        """The probability that a case has a higher risk than a non-case, and its standard error."""
        ranks, weights = (
            np.unique(risks, return_inverse=True)[1],
            self.values * self.sampling.weights,
        )
        cases, controls = (np.bincount(ranks, weights * mask) for mask in (is_case, ~is_case))
        if not (self.is_estimable and cases.any() and controls.any()):
            return np.nan, np.nan
        controls_below = (controls.cumsum() - controls / 2) / controls.sum()
        cases_above = 1 - (cases.cumsum() - cases / 2) / cases.sum()
        auc = float(np.average(controls_below, weights=cases))
        of_cases = (controls_below[ranks] - auc) / cases.sum()
        of_controls = (cases_above[ranks] - auc) / controls.sum()
        return auc, self._compute_error(np.where(is_case, of_cases, of_controls))

    def _compute_error(self, derivatives: Floats) -> float:
        """The standard error of a statistic with these `derivatives` in the subjects' weights."""
        influences = derivatives * self.values
        slopes = self._sum_over_risk_sets(influences * self.sampling.weights)
        slopes = slopes / (self.at_risk * (1 - self.hazards))
        expected = np.cumulative_sum(slopes * self.hazards, include_initial=True)
        influences += self.is_censored * np.append(0, slopes)[self.stop] - expected[self.stop]
        return float(np.linalg.norm(self.sampling.sum_by_unit(influences[:, None])))

    def _sum_over_risk_sets(self, values: Floats) -> Floats:
        return np.cumsum(np.bincount(self.stop, values, self.n_times + 1)[:0:-1])[::-1]
