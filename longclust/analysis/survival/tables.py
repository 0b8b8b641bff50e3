"""Curves and hazard ratios as the tables of a `Survival`."""

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Bools, Floats
from longclust.analysis.estimates import Estimates, build_reference_contrasts
from longclust.analysis.groups import LatentGroups
from longclust.analysis.survival.cohort import RiskIntervals, RiskSets
from longclust.analysis.survival.cox import CoxFit
from longclust.analysis.survival.incidence import AalenJohansen, compute_confidence_band
from longclust.data.design import Design
from longclust.errors import format_list


def compute_curve_times(intervals: RiskIntervals, groups: LatentGroups, start: float) -> Floats:
    """`start`, every event time, and the end of each cluster's follow-up."""
    last_exits = pd.Series(intervals.exit).groupby(groups.labels).max()
    return np.append(start, np.union1d(intervals.exit[intervals.status > 0], last_exits))


def estimate_curves(
    intervals: RiskIntervals, groups: LatentGroups, n_causes: int, times: Floats
) -> tuple[Floats, Floats]:
    """The cumulative incidence and its standard error, of shape (cause, cluster, time)."""
    weights = groups.bch_weights.T
    fits = [AalenJohansen(intervals, n_causes, times, row, groups.sampling) for row in weights]
    curves = np.stack([fit.compute_curves() for fit in fits], axis=1)
    errors = np.stack([fit.compute_errors() for fit in fits], axis=1)
    # A curve ends when its group's risk set is empty, even if misclassified subjects remain.
    is_defined = np.array([fit.is_in_follow_up for fit in fits]) | (curves.sum(axis=0) > 0.99)
    is_defined[:, 0] = True
    return np.where(is_defined, curves, np.nan), np.where(is_defined, errors, np.nan)


def build_curve_table(
    intervals: RiskIntervals,
    groups: LatentGroups,
    causes: tuple[str, ...],
    times: Floats,
    incidence: Floats,
    errors: Floats,
) -> pd.DataFrame:
    """A row per cause, cluster and time, up to the last exit of the cluster's members."""
    jump_times = compute_curve_times(intervals, groups, times[0])
    jump_indices = np.append(0, np.searchsorted(jump_times[1:], times[1:], "right"))
    rows = np.searchsorted(times[1:], intervals.exit) + 1  # the row that counts each event
    risk_sets, frames = RiskSets(intervals, times), {}
    quantity = "survival" if len(causes) == 1 else "incidence"
    for j in np.flatnonzero(groups.sizes):
        indicator = (groups.labels == j).astype(float)
        naive_fit = AalenJohansen(intervals, len(causes), jump_times, indicator, groups.sampling)
        naive_curves = naive_fit.compute_curves()[:, jump_indices]
        at_risk = risk_sets.sum_over_subjects(indicator).round().astype(int)
        at_risk[0] = indicator @ (intervals.entry <= times[0])
        is_in_follow_up = times <= intervals.exit[groups.labels == j].max()
        for c, cause in enumerate(causes):
            events = np.bincount(rows, indicator * (intervals.status == c + 1), len(times) + 1)
            estimate, uncorrected = incidence[c, j], naive_curves[c]
            low, high = compute_confidence_band(estimate, errors[c, j], groups.sampling.unit_df)
            if quantity == "survival":
                estimate, low, high, uncorrected = 1 - np.array([estimate, high, low, uncorrected])
            columns = {
                "cluster": groups.names[j],
                "cause": cause,
                "time": times,
                "at_risk": at_risk,
                "events": events[:-1].astype(int),
                quantity: estimate,
                "standard_error": errors[c, j],
                "low": low,
                "high": high,
                "uncorrected": uncorrected,
            }
            frames[c, j] = pd.DataFrame(columns)[is_in_follow_up]
    return pd.concat([frames[key] for key in sorted(frames)], ignore_index=True)


def build_ratio_tables(
    log_ratios: Estimates,
    naive_fit: CoxFit,
    groups: LatentGroups,
    reference: int,
    causes: tuple[str, ...],
    design: Design,
) -> dict[str, pd.DataFrame]:
    """The `hazard_ratios`, `covariate_ratios` and `tests`, from `log_ratios` ordered as in CoxFit.

    A ratio is NaN unless both of its clusters are true in `naive_fit.is_estimable`.
    """
    k, is_estimable = groups.k, naive_fit.is_estimable
    selectors = np.array(np.split(np.eye(len(log_ratios.values)), len(causes)))
    effects = np.eye(k)[:, 1:] @ selectors[:, : k - 1]  # (cause, cluster, coefficient)
    cluster_contrasts = build_reference_contrasts(k, reference) @ effects
    covariate_contrasts = design.whitening @ selectors[:, k - 1 :]
    other_names = [name for j, name in enumerate(groups.names) if j != reference]

    def build_table(contrasts: Floats, key: str, labels: list, is_valid: Bools) -> pd.DataFrame:
        ratios = log_ratios.compute_ratio_columns(np.vstack(list(contrasts)), naive_fit.estimates)
        cells = np.where(is_valid.ravel(), ratios, np.nan)
        columns = dict(zip(["estimate", "low", "high", "p", "uncorrected"], cells, strict=True))
        keys = {key: labels * len(causes), "cause": [cause for cause in causes for _ in labels]}
        return pd.DataFrame(keys | columns)

    is_comparable = np.delete(is_estimable & is_estimable[:, [reference]], reference, axis=1)
    has_events = is_estimable.any(axis=1).repeat(len(design))
    hazard_ratios = build_table(cluster_contrasts, "cluster", other_names, is_comparable)
    hazard_ratios.insert(2, "against", groups.names[reference])
    covariate_ratios = build_table(covariate_contrasts, "term", design.column_names, has_events)
    tests = [
        log_ratios.apply_contrasts(np.diff(rows[mask], axis=0)).run_wald_test()
        for rows, mask in zip(effects, is_estimable, strict=True)
    ]
    return {
        "hazard_ratios": hazard_ratios,
        "covariate_ratios": covariate_ratios,
        "tests": pd.DataFrame(tests, pd.Index(causes, name="cause"), ["statistic", "df", "p"]),
    }


def build_subject_table(
    data: xr.DataArray, intervals: RiskIntervals, groups: LatentGroups
) -> pd.DataFrame:
    ids = data.get_index("subject").rename(data.attrs["subject_name"])
    table = pd.DataFrame({"cluster": pd.Index(groups.names).take(groups.labels)}, ids)
    return table.assign(entry=intervals.entry.clip(0), time=intervals.exit, status=intervals.status)


def build_event_notes(
    intervals: RiskIntervals,
    groups: LatentGroups,
    event_names: tuple[str, ...],
    is_estimable: Bools,
) -> list[str]:
    def list_clusters(mask: Bools) -> str:
        return format_list(groups.names[j] for j in np.flatnonzero(mask))

    notes, has_members = [], groups.sizes > 0
    if not has_members.all():
        notes.append(
            f"Cluster {list_clusters(~has_members)} has nobody at risk, and so no curve and no "
            "hazard ratio with any other cluster. The overall test excludes it."
        )
    for c, name in enumerate(event_names):
        event_counts = np.bincount(groups.labels[intervals.status == c + 1], minlength=groups.k)
        suffix = f" ({name})" if len(event_names) > 1 else ""
        if (is_event_free := has_members & (event_counts == 0)).any():
            notes.append(f"Cluster {list_clusters(is_event_free)} has no events{suffix}.")
        if (is_inestimable := has_members & ~is_estimable[c]).any():
            notes.append(
                f"Cluster {list_clusters(is_inestimable)} has nobody at risk at the time of any "
                f"event{suffix}, and so no hazard ratio."
            )
    if len(event_names) > 1:
        notes.append("The causes compete. Each hazard ratio is of that cause's own hazard.")
    return notes
