"""Cause-specific Cox models, when each subject's group is known only as probabilities.

The likelihood sums over each subject's possible groups, and the baseline hazards are profiled out
by EM. With known groups this is the partial likelihood, with Efron's method for ties.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from longclust._kernels.runtime import Bools, Floats
from longclust.analysis.estimates import (
    FLAT_PRIOR_SD,
    WEAK_PRIOR_SD,
    Estimates,
    SamplingDesign,
    build_pairwise_precision,
    is_unbounded,
)
from longclust.analysis.survival.cohort import RiskIntervals, RiskSets
from longclust.models.finite_differences import compute_jacobian
from longclust.progress import count_step

MAX_EM_ITER, POSTERIOR_TOL = 500, 1e-9
DIFFERENCE_STEP = 1e-4
MAX_LOG_RATIO = 25.0  # during optimization
MIN_AT_RISK = 0.5  # expected members of a group in a cause's risk sets, for it to have an estimate


class EfronBaseline:
    """One cause's baseline hazard. Efron's method gives each of d tied events its own increment.

    At the r-th of those increments, each tied subject is at risk with weight 1 - r / d.
    """

    def __init__(self, intervals: RiskIntervals, cause: int, weights: Floats) -> None:
        is_case = (intervals.status == cause) & (weights > 0) & (intervals.exit > intervals.entry)
        self.cases = np.flatnonzero(is_case)
        self.times, self.case_time_indices, self.tie_counts = np.unique(
            intervals.exit[self.cases], return_inverse=True, return_counts=True
        )
        self.risk_sets = RiskSets(intervals, self.times)
        # These have one value per increment, in order of time.
        self.time_indices = indices = np.sort(self.case_time_indices)
        ranks_within_ties = np.arange(len(indices)) - np.searchsorted(indices, indices)
        self.tie_fractions = ranks_within_ties / self.tie_counts[indices]
        self.event_weights = self._sum_over_ties(weights) / self.tie_counts[indices]

    @property
    def is_in_risk_set(self) -> Bools:
        """By subject: whether it is at risk at any of this cause's event times."""
        return self.risk_sets.stop > self.risk_sets.start

    def estimate_increments(self, risks: Floats) -> Floats:
        """The maximum likelihood hazard increments, given subjects' weighted relative risks."""
        at_risk = self.risk_sets.sum_over_subjects(risks)[self.time_indices]
        at_risk = at_risk - self.tie_fractions * self._sum_over_ties(risks)
        return self.event_weights / np.maximum(at_risk, 1e-30)

    def compute_cumulative_hazards(self, increments: Floats) -> Floats:
        """Each subject's cumulative baseline hazard."""
        hazards = self.risk_sets.sum_over_times(self._sum_by_time(increments))
        tie_corrections = self._sum_by_time(self.tie_fractions * increments)
        hazards[self.cases] -= tie_corrections[self.case_time_indices]
        return hazards

    def compute_log_hazards(self, increments: Floats) -> Floats:
        """The log baseline hazard at each case's event."""
        return (self._sum_by_time(np.log(increments)) / self.tie_counts)[self.case_time_indices]

    def _sum_over_ties(self, subject_values: Floats) -> Floats:
        """For each increment, the sum over the cases at its time."""
        return np.bincount(self.case_time_indices, subject_values[self.cases])[self.time_indices]

    def _sum_by_time(self, increment_values: Floats) -> Floats:
        return np.bincount(self.time_indices, increment_values, len(self.times)).astype(float)


class ProfileLikelihood(NamedTuple):
    """The likelihood at some coefficients, maximized over the baseline hazards."""

    log_likelihoods: Floats  # by subject
    score: Floats
    increments: list[Floats]  # of each cause's baseline hazard


class BaselineEstimate(NamedTuple):
    """One cause's baseline, with one value per event in order of time."""

    times: Floats
    cumulative_hazards: Floats
    sampling_weights: Floats


class CoxFit(NamedTuple):
    estimates: Estimates  # flattened from (cause, groups 1 to k - 1 and then covariates)
    baselines: list[BaselineEstimate]
    has_weak_prior: bool
    is_estimable: Bools  # (cause, group); the other groups' values in `estimates` are placeholders
    prior_precision: Floats


class CoxRegression:
    """`priors` has shape (subject, group). The columns of `X` are uncorrelated, with variance 1."""

    def __init__(
        self,
        intervals: RiskIntervals,
        n_causes: int,
        priors: Floats,
        X: Floats,
        sampling: SamplingDesign,
    ) -> None:
        self.X, self.sampling, self.k = X, sampling, priors.shape[1]
        weights = sampling.weights
        self.baselines = [EfronBaseline(intervals, c + 1, weights) for c in range(n_causes)]
        self.posteriors = np.ascontiguousarray(priors.T)  # the warm start of the next EM run
        self.log_priors = np.log(np.maximum(self.posteriors, 1e-300))
        self.has_known_groups = bool((priors.max(axis=1) == 1).all())
        is_at_risk = np.array([x.is_in_risk_set & (weights > 0) for x in self.baselines])
        self.is_estimable = is_at_risk @ priors >= MIN_AT_RISK

    def fit(self) -> CoxFit:
        """Fit under the flat prior, and again with the weak prior on any unbounded cause."""
        unit_precision = block_diag(build_pairwise_precision(self.k), 4 * np.eye(self.X.shape[1]))
        n_causes, weights = len(self.baselines), self.sampling.weights
        penalty = block_diag(*map(self._build_identifying_penalty, self.is_estimable))
        precision = np.kron(np.eye(n_causes), unit_precision / FLAT_PRIOR_SD**2) + penalty
        coefficients, information, scores = self._find_posterior_mode(precision)
        blocks = [np.ix_(x, x) for x in np.arange(len(precision)).reshape(n_causes, -1)]
        needs_prior = [is_unbounded(information[x] + penalty[x], unit_precision) for x in blocks]
        if any(needs_prior):
            prior_sds = np.where(needs_prior, WEAK_PRIOR_SD, FLAT_PRIOR_SD)
            precision = np.kron(np.diag(prior_sds**-2), unit_precision) + penalty
            coefficients, information, scores = self._find_posterior_mode(precision)
        baselines, profile = [], self._compute_profile_likelihood(coefficients)
        for baseline, increments in zip(self.baselines, profile.increments, strict=True):
            times = baseline.times[baseline.time_indices]
            cases = baseline.cases[np.argsort(baseline.case_time_indices)]
            baselines.append(BaselineEstimate(times, np.cumsum(increments), weights[cases]))
        estimates = self.sampling.build_estimates(coefficients, information, scores, precision)
        return CoxFit(estimates, baselines, any(needs_prior), self.is_estimable, precision)

    def _build_identifying_penalty(self, is_estimable: Bools) -> Floats:
        """A precision matrix that ties each inestimable group to the mean of the estimable ones.

        It leaves the contrasts between estimable groups free. For a cause without events, it
        penalizes every coefficient.
        """
        if not is_estimable.any():
            return np.eye(self.k - 1 + self.X.shape[1])
        contrasts = (np.eye(self.k) - is_estimable / is_estimable.sum())[~is_estimable, 1:]
        return np.pad(contrasts.T @ contrasts, (0, self.X.shape[1]))

    def _compute_profile_likelihood(self, coefficients: Floats) -> ProfileLikelihood:
        weights, k, baselines = self.sampling.weights, self.k, self.baselines
        by_cause = coefficients.reshape(len(baselines), -1)
        linear = [np.append(0, x[: k - 1])[:, None] + self.X @ x[k - 1 :] for x in by_cause]
        log_ratios = np.clip(linear, -MAX_LOG_RATIO, MAX_LOG_RATIO)  # (cause, group, subject)
        ratios, event_terms = np.exp(log_ratios), np.zeros_like(self.log_priors)
        for c, baseline in enumerate(baselines):
            event_terms[:, baseline.cases] = log_ratios[c][:, baseline.cases]
        for _ in range(MAX_EM_ITER):
            count_step()
            risks = np.einsum("cjn,jn->cn", ratios, self.posteriors) * weights
            increments = [x.estimate_increments(risks[c]) for c, x in enumerate(baselines)]
            hazards = [x.compute_cumulative_hazards(increments[c]) for c, x in enumerate(baselines)]
            log_joint = event_terms - np.einsum("cjn,cn->jn", ratios, hazards)
            if self.has_known_groups:
                log_likelihoods = (log_joint * self.posteriors).sum(axis=0)
                break
            log_joint += self.log_priors
            maxima = log_joint.max(axis=0)
            previous_posteriors, self.posteriors = self.posteriors, np.exp(log_joint - maxima)
            sums = self.posteriors.sum(axis=0)
            self.posteriors /= sums
            log_likelihoods = maxima + np.log(sums)
            if np.abs(self.posteriors - previous_posteriors).max() < POSTERIOR_TOL:
                break
        scores = []
        for c, baseline in enumerate(baselines):
            log_likelihoods[baseline.cases] += baseline.compute_log_hazards(increments[c])
            residuals = -ratios[c] * hazards[c]
            residuals[:, baseline.cases] += 1
            residuals *= self.posteriors * weights
            scores += [residuals.sum(axis=1)[1:], residuals.sum(axis=0) @ self.X]
        return ProfileLikelihood(log_likelihoods, np.concatenate(scores), increments)

    def _find_posterior_mode(self, precision: Floats) -> tuple[Floats, Floats, Floats]:
        """The mode under a prior of this `precision`, the information and the subjects' scores."""
        from scipy.optimize import minimize

        # With these scales the information is near the identity, which is BFGS's initial Hessian.
        event_counts = [max(baseline.event_weights.sum(), 1) for baseline in self.baselines]
        variances = np.append(np.full(self.k - 1, 0.5 / self.k), np.ones(self.X.shape[1]))
        scales = np.outer(event_counts, variances).ravel() ** -0.5

        def compute_loss(point: Floats) -> tuple[float, Floats]:
            coefficients = point * scales
            log_likelihoods, score, _ = self._compute_profile_likelihood(coefficients)
            penalty = coefficients @ precision @ coefficients / 2
            loss = penalty - self.sampling.weights @ log_likelihoods
            return float(loss), (precision @ coefficients - score) * scales

        start, options = np.zeros(len(scales)), {"gtol": 1e-5, "maxiter": 200}
        mode = minimize(compute_loss, start, method="BFGS", jac=True, options=options).x * scales
        profile = self._compute_profile_likelihood(mode)
        posteriors_at_mode = self.posteriors

        def compute_score_and_likelihoods(coefficients: Floats) -> Floats:
            self.posteriors = posteriors_at_mode
            log_likelihoods, score, _ = self._compute_profile_likelihood(coefficients)
            return np.append(score, log_likelihoods)

        terms = np.append(profile.score, profile.log_likelihoods)
        jacobian = compute_jacobian(compute_score_and_likelihoods, mode, DIFFERENCE_STEP, terms)
        hessian, scores = np.split(jacobian, [len(mode)])
        return mode, -(hessian + hessian.T) / 2, scores
