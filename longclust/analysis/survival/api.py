"""`survival`: time to a later event, by cluster."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Bools, Floats, limit_blas_threads
from longclust.analysis.estimates import WEAK_PRIOR_SD, Estimates
from longclust.analysis.groups import (
    UNCORRECTED_NOTE,
    LatentGroups,
    MatchedClassifier,
    apply_correction,
    estimate_latent_groups,
)
from longclust.analysis.membership import MembershipRegression
from longclust.analysis.missing_covariates import (
    format_missing_counts,
    list_dropped_subjects,
    tabulate_missing_covariates,
)
from longclust.analysis.refit import (
    build_sampling_notes,
    get_cluster_indices,
    require_clusters,
)
from longclust.analysis.survival import cohort, tables
from longclust.analysis.survival.cox import CoxRegression
from longclust.analysis.survival.cox_covariance import estimate_covariance_factor
from longclust.analysis.survival.dropout import adjust_for_dropout
from longclust.analysis.survival.event_names import resolve_event_names
from longclust.analysis.survival.independence import has_within_group_effect
from longclust.analysis.survival.joint import summarize_joint_model
from longclust.analysis.survival.result import Survival
from longclust.analysis.survival.risk import CoxHazards
from longclust.data.design import Design, DesignTerm
from longclust.data.event_validation import validate_event
from longclust.data.events import Event, FollowUp, get_last_visit_times
from longclust.errors import InputError, check_choice
from longclust.messages import format_option, select_wording
from longclust.models.mixing import compute_logit_priors
from longclust.progress import show_progress
from longclust.results.result import Result

MAX_HAZARD_RATIOS = 300
DEPENDENCE_NOTE = (
    "No correction for misclassification was made, because the values also predict the event "
    "within clusters, and a correction would overstate the differences between them. The estimates "
    "describe the clusters as assigned."
)
WEAK_PRIOR_NOTE = (
    "Some hazard ratios have no useful bound, so those of that cause were shrunk towards 1 by a "
    f"weak prior (normal, SD {WEAK_PRIOR_SD} on the log ratio of any two clusters)."
)
CORRECTION_NOTE = (
    "Hazard ratios are corrected for that by two-step maximum likelihood in Cox's model, and "
    "curves by BCH weights. Both take the mixture as known, and assume that the hazard depends on "
    "a trajectory only through its group. A test found no clear departure from that."
)


@show_progress("Fitting", typical_steps=20)
def survival(
    result: Result,
    event: Event | None = None,
    landmark: float | None = None,
    *,
    reference: Hashable | None = None,
    event_names: Any = None,
    missing_covariates: str | None = None,
) -> Survival:
    """Compare the clusters' later survival, corrected for misclassification.

    It allows for right censoring, delayed entry and competing causes, and for the result's
    sampling weights and units.

    Parameters
    ----------
    result : Result
        If it has one cluster, its descriptive split is compared.
    event : Event, optional
        The columns with the time and status. Leave it out for a joint model, to get that model's
        own curves, ratios and risks.
    landmark : float, optional
        Assign clusters from the visits up to this time, and follow those still at risk then. If
        events fall among the visits, one is chosen by default, and the notes say which.
    reference : int or str, optional
        The cluster that hazard ratios compare with. The default is the largest that has subjects
        at risk.
    event_names : str, list of str or dict, optional
        The event's name in tables and figures, as "death" or ``{1: "transplant", 2: "death"}``.
        The default is the status if that is a word, and otherwise is from the status's column.
    missing_covariates : {"error", "drop"}, optional
        "drop" leaves out the subjects who lack a covariate of the hazard, and lists them in
        ``dropped``. The default is the result's own option.

    Returns
    -------
    Survival

    Examples
    --------
    >>> import longclust as lc
    >>> import numpy as np
    >>> data = lc.simulate([60, 40], means=[0, 9], time=range(4))
    >>> years = 3 + np.random.default_rng(0).exponential(np.where(data["group"], 1, 4))
    >>> data = data.assign_coords(years=("subject", years.clip(max=8)), died=("subject", years < 8))
    >>> survival = lc.survival(lc.cluster(data, 2), lc.Event("years", "died"))
    >>> bool(survival.hazard_ratios["low"].item() > 1)
    True
    >>> survival.risk(data[:2], horizon=5).columns.tolist()
    ['since', 'risk', 'low', 'high']
    """
    result = require_clusters(result, "Survival")
    event = event or result.options.event
    if event is None:
        example = select_wording(
            python="lc.survival(result, lc.Event('futime', 'dead'))",
            command_line="--event TIME,STATUS",
        )
        raise InputError(f"Name the event, as in {example}.")
    if missing_covariates is None:
        missing_covariates = result.options.missing_covariates
    check_choice("missing_covariates", missing_covariates, ("error", "drop"))
    with limit_blas_threads():
        if event == result.options.event and landmark is None:
            analysis = summarize_joint_model(result, reference, event_names)
        else:
            analysis = _fit_two_step_model(
                result, event, landmark, reference, event_names, missing_covariates
            )
    return replace(analysis, missing_covariates=missing_covariates)


def _fit_two_step_model(
    result: Result,
    event: Event,
    landmark: float | None,
    reference: Hashable | None,
    event_names: Any,
    missing_covariates: str,
) -> Survival:
    assert result.data is not None
    assigned = result.data.isel(subject=get_cluster_indices(result) >= 0)
    is_missing = tabulate_missing_covariates(assigned, _list_covariate_names(assigned, event))
    dropped = list_dropped_subjects(is_missing, missing_covariates)
    is_complete = ~is_missing.index.isin(dropped.index)
    if not is_complete.any():
        raise InputError(f"Every subject lacks a covariate: {format_missing_counts(dropped)}.")
    data = assigned[is_complete]
    records = validate_event(data, event)
    causes, is_default_landmark = records.causes, landmark is None
    event_names = resolve_event_names(event, causes, event_names)
    if not records.status.any():
        raise InputError(f"{event.status} shows no event among the subjects who have a cluster.")
    if is_default_landmark:
        landmark = cohort.choose_landmark(data, records)
    else:
        landmark = cohort.validate_time("landmark", landmark)
    groups, mixture, correction_note = estimate_latent_groups(result)
    groups = groups[is_complete]
    reference_index = groups.get_reference_index(reference)
    naive_classifier = MatchedClassifier(result, np.arange(result.k))

    # Without delayed entry, an event at time 0 has every subject at risk.
    entry = records.entry if event.entry else np.full(len(data), -np.inf)
    intervals = cohort.RiskIntervals(entry, records.time, records.status)
    start, _ = intervals.compute_rounded_span()
    if landmark is not None:
        history = cohort.mask_later_visits(naive_classifier.prepare_data(data), landmark)
        groups = replace(groups, labels=naive_classifier.predict_labels(history))
        if mixture:
            mixture = adjust_for_dropout(mixture, assigned)
            likelihoods = np.nan_to_num(mixture.compute_likelihoods(history), nan=1)
            groups = replace(groups, mixture_likelihoods=likelihoods)
        intervals = replace(intervals, entry=np.maximum(entry, landmark))
        start = max(start, landmark)
    is_included = (intervals.exit > intervals.entry) & (groups.labels >= 0)
    notes = _build_cohort_notes(records, is_included, landmark, is_default_landmark)
    if len(dropped):
        counts = format_missing_counts(dropped)
        notes.insert(0, f"{len(dropped):,} subject(s) are left out who lack a covariate: {counts}.")
    data, groups, intervals = data[is_included], groups[is_included], intervals[is_included]
    if mixture:  # no subject can belong to a cluster that has no members
        groups = groups.fix_small_clusters(1)
    if mixture and landmark is not None:
        source = f"a mixture model of the visits up to time {landmark:g}"
        groups, correction_note = apply_correction(groups, source)
        if groups.mixture_likelihoods is None:
            correction_note = UNCORRECTED_NOTE.format("the groups overlap too much by the landmark")
            mixture = None

    sampling, n_causes = groups.sampling, len(causes)
    design = Design.from_data(data, event.adjust, sampling.weights[:, None], is_time_varying=False)
    if (n_ratios := n_causes * (result.k - 1 + len(design))) > MAX_HAZARD_RATIOS:
        raise InputError(
            f"There would be {n_ratios:,} hazard ratios, and the limit is {MAX_HAZARD_RATIOS}. Use "
            "fewer causes, clusters or covariates."
        )
    X, indicators = design.build_matrix(data), np.eye(result.k)[groups.labels]
    fit = naive_fit = CoxRegression(intervals, n_causes, indicators, X, sampling).fit()
    if mixture:
        membership, priors = _fit_membership(groups, X, intervals.entry.clip(start) - start)
        history = cohort.mask_later_visits(data, landmark)
        if has_within_group_effect(history, intervals, priors, X, sampling):
            groups, mixture = groups.drop_correction(), None
            correction_note = DEPENDENCE_NOTE
        else:
            fit = CoxRegression(intervals, n_causes, priors, X, sampling).fit()
            correction_note += f" {CORRECTION_NOTE}"
    is_estimable = fit.is_estimable & naive_fit.is_estimable
    if reference is None and not is_estimable[:, reference_index].any():
        reference_index = int((groups.sizes * is_estimable.any(axis=0)).argmax())
    onset, end = start, intervals.compute_rounded_span()[1]
    if landmark is None:  # no event falls among the visits, so the hazard begins after them
        grid = cohort.build_time_grid(start, end)
        onset = grid[grid <= max(get_last_visit_times(data).max(), start)][-1]
    times = tables.compute_curve_times(intervals, groups, start)
    curves, errors = tables.estimate_curves(intervals, groups, n_causes, times)
    notes += tables.build_event_notes(intervals, groups, event_names, is_estimable)
    if fit.has_weak_prior or naive_fit.has_weak_prior:
        notes.append(WEAK_PRIOR_NOTE)
    naive_fit = naive_fit._replace(is_estimable=is_estimable)
    hazards = CoxHazards.from_fit(fit, onset, end)
    factor = estimate_covariance_factor(
        hazards, fit, intervals, priors if mixture else indicators, X, sampling
    )
    return Survival(
        curves=tables.build_curve_table(intervals, groups, causes, times, curves, errors),
        **tables.build_ratio_tables(
            fit.estimates, naive_fit, groups, reference_index, causes, design
        ),
        subjects=tables.build_subject_table(data, intervals, groups),
        landmark=landmark,
        start=start,
        end=end,
        names=result.names,
        causes=causes,
        event=event,
        method="corrected" if mixture else "as assigned",
        notes=(correction_note, *build_sampling_notes(result), *notes),
        classifier=mixture or naive_classifier,
        design=design,
        membership_coefficients=membership.values.reshape(result.k - 1, -1) if mixture else None,
        hazards=replace(hazards, covariance_factor=factor),
        descriptive=result.is_descriptive,
        event_names=event_names,
        membership_covariance=membership.covariance if mixture else None,
        dropped=dropped if len(dropped) else None,
    )


def _list_covariate_names(data: xr.DataArray, event: Event) -> list[str]:
    """The columns that the hazard's terms read. `validate_event` rejects any other `event`."""
    formulas = event.adjust if isinstance(event, Event) else ()
    terms = tuple(DesignTerm.from_formula(data, formula, False) for formula in formulas)
    return Design(terms).coordinate_names


def _fit_membership(
    groups: LatentGroups, X: Floats, entry_delays: Floats
) -> tuple[Estimates, Floats]:
    """The logit coefficients of `X` at the start, and each subject's probabilities at entry.

    Late entrants are selected by survival, so `entry_delays` is a predictor too.
    """
    predictors = X
    if np.ptp(entry_delays):
        predictors = np.column_stack([X, entry_delays / entry_delays.std()])
    precision = 4 * np.eye(predictors.shape[1]) / WEAK_PRIOR_SD**2
    estimates, _ = MembershipRegression(groups, predictors).fit(precision)
    coefficients = estimates.values.reshape(groups.k - 1, -1)
    joint = compute_logit_priors(coefficients, predictors) * groups.likelihoods
    # An empty group gets the others' mean log odds, so that a new member of it is recognized.
    group_map = np.eye(groups.k)[:, 1:]
    group_map[groups.sizes == 0] = group_map[groups.sizes > 0].mean(axis=0)
    column_map = np.eye(1 + X.shape[1], coefficients.shape[1])
    contrasts = np.kron(group_map[1:] - group_map[0], column_map)
    return estimates.apply_contrasts(contrasts), joint / joint.sum(axis=1, keepdims=True)


def _build_cohort_notes(
    records: FollowUp, is_included: Bools, landmark: float | None, is_default_landmark: bool
) -> list[str]:
    """Notes that count the excluded subjects. Raises InputError if no included one has an event."""
    has_event = records.status > 0
    exits_early = records.time <= (-np.inf if landmark is None else landmark)
    if not has_event[is_included].any():
        condition = "" if landmark is None else f" who have a visit by the landmark, {landmark:g}"
        joint_option = select_wording(python="lc.cluster(..., event=event)", command_line="--joint")
        raise InputError(
            f"No event is left among the subjects at risk{condition}. Give another "
            f"{format_option('landmark')}, or fit a joint model with {joint_option}."
        )
    notes = list(records.notes)
    if landmark is not None:
        reason = "Events fall among the visits, so" if is_default_landmark else "As asked,"
        notes.append(
            f"{reason} time {landmark:g} is a landmark: clusters are assigned from the visits up "
            f"to then, and the {is_included.sum():,} subjects still at risk are followed from "
            f"then. That leaves out {(exits_early & has_event).sum():,} with an earlier event and "
            f"{(exits_early & ~has_event).sum():,} censored by then."
        )
    if excluded_count := (~is_included & ~exits_early).sum():
        reason = "time at risk" if landmark is None else "cluster by then, or no time at risk"
        notes.append(f"{excluded_count:,} subject(s) are left out who have no {reason}.")
    return notes
