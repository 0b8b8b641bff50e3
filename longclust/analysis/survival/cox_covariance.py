"""The joint covariance of a Cox model's log hazard ratios and its smoothed baseline hazards.

The level of each baseline in a few periods is estimated with the ratios, as in a Poisson regression
with latent groups. Within a period, each piece's log hazard varies independently, with variance
1 / events. So the covariance depends on the risk sets only through sums over whole periods, and
discloses no subject's time.
"""

from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from longclust._kernels.runtime import Floats, Ints
from longclust.analysis.estimates import (
    FLAT_PRIOR_SD,
    SamplingDesign,
    compute_effective_size,
    factor_covariance,
)
from longclust.analysis.survival.cohort import RiskIntervals
from longclust.analysis.survival.cox import MAX_LOG_RATIO, BaselineEstimate, CoxFit
from longclust.analysis.survival.risk import MIN_EVENTS_PER_PIECE, CoxHazards, find_piece_breaks

MAX_PERIODS = 4


def estimate_covariance_factor(
    hazards: CoxHazards,
    fit: CoxFit,
    intervals: RiskIntervals,
    priors: Floats,
    X: Floats,
    sampling: SamplingDesign,
) -> Floats:
    """The `covariance_factor` of `hazards`. `priors` is by (subject, group), as in the `fit`."""
    n_causes, k = fit.is_estimable.shape
    breaks = _find_period_breaks(hazards.knots, intervals, priors.argmax(axis=1), sampling.weights)
    periods, n_ratios = _build_indicators(breaks), k - 1 + X.shape[1]
    information, scores = _differentiate_likelihood(
        hazards, fit, hazards.knots[breaks], intervals, priors, X, sampling.weights
    )
    is_ratio = np.tile(np.arange(n_ratios + periods.shape[1]) < n_ratios, n_causes)
    precision = np.eye(len(is_ratio)) / FLAT_PRIOR_SD**2
    precision[np.ix_(is_ratio, is_ratio)] = fit.prior_precision
    estimates = sampling.build_estimates(np.zeros(len(is_ratio)), information, scores, precision)
    ratio_map = np.eye(n_ratios + 1)[:, 1:]  # the first group's log ratio is 0
    jacobians, piece_factors = [], []
    for baseline, cumulative in zip(fit.baselines, hazards.cumulative_baselines, strict=True):
        increments = np.diff(cumulative)
        accumulation = np.tri(len(cumulative), len(increments), -1) * increments
        jacobians.append(block_diag(ratio_map, accumulation @ periods))
        deviations = _factor_piece_deviations(baseline, hazards.knots, increments, periods)
        piece_factors.append(np.pad(accumulation @ deviations, ((n_ratios + 1, 0), (0, 0))))
    factor = block_diag(*jacobians) @ factor_covariance(estimates.covariance)
    return np.hstack([factor, block_diag(*piece_factors)])


def _find_period_breaks(
    knots: Floats, intervals: RiskIntervals, labels: Ints, weights: Floats
) -> list[int]:
    """Indices into `knots`, near quantiles of the event times.

    In no period do only one or two of a cluster enter or exit, unless it is the only period.
    """
    member_weights = weights[:, None] * np.eye(labels.max() + 1)[labels]

    def is_nondisclosive(start: int, stop: int) -> bool:
        masks = ((x > knots[start]) & (x <= knots[stop]) for x in (intervals.entry, intervals.exit))
        counts = np.array([compute_effective_size(member_weights[mask]) for mask in masks])
        return start < stop and bool(((counts == 0) | (counts >= MIN_EVENTS_PER_PIECE)).all())

    levels = np.arange(1, MAX_PERIODS) / MAX_PERIODS
    quantiles = np.quantile(intervals.exit[intervals.status > 0], levels)
    breaks, last = [0], len(knots) - 1
    for index in np.searchsorted(knots[:-1], quantiles).tolist():
        if is_nondisclosive(breaks[-1], index) and is_nondisclosive(index, last):
            breaks.append(index)
    return [*breaks, last]


def _build_indicators(breaks: list[int]) -> Floats:
    """By (interval between knots, range between `breaks`): 1 if the interval is in the range."""
    return np.repeat(np.eye(len(breaks) - 1), np.diff(breaks), axis=0)


def _differentiate_likelihood(
    hazards: CoxHazards,
    fit: CoxFit,
    limits: Floats,
    intervals: RiskIntervals,
    priors: Floats,
    X: Floats,
    weights: Floats,
) -> tuple[Floats, Floats]:
    """The observed information, by Louis's identity, and the subjects' scores.

    Each cause's parameters are its log ratios, then its log level in each period between `limits`.
    """
    n_causes, k = fit.is_estimable.shape
    entries, exits = (
        x[:, None].clip(limits[:-1], limits[1:]) for x in (intervals.entry, intervals.exit)
    )
    exposures = np.array(
        [
            np.interp(exits, hazards.knots, x) - np.interp(entries, hazards.knots, x)
            for x in hazards.cumulative_baselines
        ]
    )
    in_period = np.searchsorted(limits, intervals.exit)[:, None] == np.arange(1, len(limits))
    events = (intervals.status == np.arange(1, n_causes + 1)[:, None])[..., None] * in_period
    designs = [np.hstack([np.tile(row[1:], (len(X), 1)), X]) for row in np.eye(k)]
    coefficients = fit.estimates.values.reshape(n_causes, -1)
    log_ratios = np.clip([coefficients @ x.T for x in designs], -MAX_LOG_RATIO, MAX_LOG_RATIO)
    log_densities = log_ratios * events.sum(axis=2) - np.exp(log_ratios) * exposures.sum(axis=2)
    posteriors = softmax(np.log(np.maximum(priors.T, 1e-300)) + log_densities.sum(axis=1), axis=0)
    informations, scores = [], []
    for design, log_ratio, posterior in zip(designs, log_ratios, posteriors, strict=True):
        expected = np.exp(log_ratio)[..., None] * exposures  # (cause, subject, period)
        group_scores = np.hstack(
            [np.hstack([x.sum(axis=1, keepdims=True) * design, x]) for x in events - expected]
        )
        blocks = []
        for x in expected * (weights * posterior)[:, None]:
            cross, level_block = design.T @ x, np.diag(x.sum(axis=0))
            ratio_block = design.T * x.sum(axis=1) @ design
            blocks.append(np.block([[ratio_block, cross], [cross.T, level_block]]))
        missing = group_scores.T * (weights * posterior) @ group_scores
        informations.append(block_diag(*blocks) - missing)
        scores.append(group_scores * posterior[:, None])
    mean_scores = np.sum(scores, axis=0)
    return np.sum(informations, axis=0) + mean_scores.T * weights @ mean_scores, mean_scores


def _factor_piece_deviations(
    baseline: BaselineEstimate, knots: Floats, increments: Floats, periods: Floats
) -> Floats:
    """A covariance factor of the log `increments` about their periods' levels: a column a piece."""
    breaks = find_piece_breaks(baseline, knots)
    pieces, limits = _build_indicators(breaks), np.searchsorted(baseline.times, knots, "right")
    sizes = [
        compute_effective_size(baseline.sampling_weights[start:stop])
        for start, stop in pairwise(limits[breaks])
    ]
    event_counts = np.maximum(sizes, 1)
    overlaps = periods.T * increments @ pieces
    shared_counts = overlaps * event_counts / np.maximum(overlaps.sum(axis=0), 1e-300)
    shares = shared_counts / np.maximum(shared_counts.sum(axis=1, keepdims=True), 1e-300)
    return (pieces - periods @ shares) / np.sqrt(event_counts)
