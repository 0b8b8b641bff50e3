"""The curves and hazard ratios that a joint model implies."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.analysis.estimates import Estimates, SamplingDesign
from longclust.analysis.groups import LatentGroups, MatchedClassifier
from longclust.analysis.refit import build_sampling_notes, get_cluster_indices
from longclust.analysis.survival import tables
from longclust.analysis.survival.cohort import RiskIntervals, build_time_grid
from longclust.analysis.survival.cox import CoxRegression
from longclust.analysis.survival.event_names import resolve_event_names
from longclust.analysis.survival.result import Survival
from longclust.data.events import read_follow_up
from longclust.inference.parameter_covariance import (
    MIN_CURVATURE,
    compute_mixture_jacobian,
    estimate_parameter_covariance,
)
from longclust.models.clusters import MixtureFit
from longclust.models.mixture import Mixture
from longclust.results.result import Result

N_CURVE_STEPS = 200
N_QUANTILE_SUBJECTS = 50  # the members that a cluster's curve is averaged over


def summarize_joint_model(result: Result, reference: Hashable | None, event_names: Any) -> Survival:
    fit, event, labels = result.models[result.k], result.options.event, get_cluster_indices(result)
    assert result.data is not None and isinstance(fit, MixtureFit) and fit.mixture.hazards
    hazards, data = fit.mixture.hazards, result.data.isel(subject=labels >= 0)
    causes, design = hazards.causes, hazards.design
    records, names = (
        read_follow_up(data, event, causes),
        resolve_event_names(event, causes, event_names),
    )
    sampling = SamplingDesign.from_data(data, result.options)
    groups = LatentGroups(result.names, labels[labels >= 0], sampling)
    intervals = RiskIntervals(records.entry, records.time, records.status)
    reference_index, X = groups.get_reference_index(reference), design.build_matrix(data)
    start, end = intervals.compute_rounded_span()
    grid = build_time_grid(start, end)
    median_time = float(grid[grid >= max(np.median(records.time[records.status > 0]), grid[1])][0])
    estimate = result.parameter_covariances.get(result.k)
    estimate = estimate or estimate_parameter_covariance(fit, result.build_study())
    covariances = {**result.parameter_covariances, result.k: estimate}
    # The flat directions get a large but finite variance.
    flat_covariance = estimate.flat_directions @ estimate.flat_directions.T / MIN_CURVATURE
    covariance = estimate.covariance + flat_covariance

    compute_ratios = partial(_compute_log_ratios, start=start, end=median_time)
    jacobian = compute_mixture_jacobian(fit.mixture, compute_ratios)
    ratios = Estimates(compute_ratios(fit.mixture), jacobian @ covariance @ jacobian.T, estimate.df)
    naive_fit = CoxRegression(intervals, len(causes), groups.likelihoods, X, groups.sampling).fit()

    times = np.linspace(start, intervals.exit.max(), N_CURVE_STEPS + 1)
    weights = result.probabilities.values[labels >= 0].T * groups.sampling.weights
    rows = [_select_quantile_subjects(X @ hazards.effects.sum(axis=0), row) for row in weights]
    compute_curves = partial(_compute_incidence, times=times, covariates=X[np.array(rows)])
    curves = compute_curves(fit.mixture)
    jacobian = compute_mixture_jacobian(fit.mixture, compute_curves)
    errors = np.sqrt(((jacobian @ covariance) * jacobian).sum(axis=-1).clip(0))

    notes = [
        "These are the joint model's own estimates. The event helped to form its clusters, so the "
        "ratios describe them, and do not test whether trajectories predict the event.",
        *build_sampling_notes(result),
        *tables.build_event_notes(intervals, groups, names, naive_fit.is_estimable),
    ]
    if not hazards.is_proportional:
        notes.append(
            "The clusters' hazards differ in shape, so their ratios are those of the cumulative "
            f"hazards from time {start:g} to {median_time:g}, by when half of the events have "
            "occurred."
        )
    return Survival(
        curves=tables.build_curve_table(intervals, groups, causes, times, curves, errors),
        **tables.build_ratio_tables(ratios, naive_fit, groups, reference_index, causes, design),
        subjects=tables.build_subject_table(data, intervals, groups),
        landmark=None,
        start=start,
        end=end,
        names=result.names,
        causes=causes,
        event=event,
        method="joint",
        notes=tuple(notes),
        classifier=MatchedClassifier(
            replace(result, parameter_covariances=covariances), np.arange(result.k)
        ),
        design=design,
        membership_coefficients=None,
        hazards=hazards,
        descriptive=result.is_descriptive,
        event_names=names,
    )


def _compute_log_ratios(mixture: Mixture, start: float, end: float) -> Floats:
    """Log cumulative hazard ratios, flattened from (cause, clusters 1 to k - 1 and covariates)."""
    assert mixture.hazards
    increments = np.diff(mixture.hazards.compute_cumulative(np.array([start, end])))[..., 0]
    logs = np.log(np.maximum(increments, 1e-100))
    return np.column_stack([logs[:, 1:] - logs[:, :1], mixture.hazards.effects]).ravel()


def _select_quantile_subjects(risk_scores: Floats, weights: Floats) -> Ints:
    """The indices of the subjects at evenly spaced weighted quantiles of `risk_scores`."""
    order = np.argsort(risk_scores)
    cumulative_weights = np.cumsum(weights[order])
    quantiles = (np.arange(N_QUANTILE_SUBJECTS) + 0.5) / N_QUANTILE_SUBJECTS
    return order[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])]


def _compute_incidence(mixture: Mixture, times: Floats, covariates: Floats) -> Floats:
    """Incidence from times[0], of shape (cause, cluster, time).

    It is averaged over the members in `covariates`, of shape (cluster, member, column).
    """
    assert mixture.hazards
    relative_risks = np.exp(np.einsum("cp,jmp->cjm", mixture.hazards.effects, covariates))
    baseline_increments = np.diff(mixture.hazards.compute_cumulative(times))
    increments = baseline_increments[:, :, None] * relative_risks[..., None]
    total = increments.sum(axis=0)
    event_probabilities = -np.diff(np.exp(-total.cumsum(axis=-1)), prepend=1)
    by_cause = (event_probabilities * increments / np.maximum(total, 1e-300)).mean(axis=2)
    return np.cumulative_sum(by_cause, axis=-1, include_initial=True).clip(0, 1)
