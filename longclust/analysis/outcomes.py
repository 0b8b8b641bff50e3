"""The per-variable tables of a comparison: baseline characteristics and outcomes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from longclust._kernels.runtime import Floats, Ints
from longclust.analysis.comparison import build_level_table
from longclust.analysis.covariate_matrix import CovariateMatrix
from longclust.analysis.estimates import (
    Estimates,
    build_reference_contrasts,
    compute_wilson_interval,
)
from longclust.analysis.groups import LatentGroups
from longclust.analysis.means import estimate_group_means, run_score_test, run_welch_test
from longclust.analysis.variables import ExternalVariable, find_complete_cases

N_SIMULATED_TABLES = 9999
MIN_EXPECTED_COUNT = 5  # for a large-sample approximation
NO_TEST = ("none", np.nan)
MEAN_COLUMNS = ["n", "mean", "lower", "upper", "uncorrected"]
CONTRAST_COLUMNS = ["scale", "estimate", "lower", "upper", "p_value"]


class OutcomeAnalysis(NamedTuple):
    mean_rows: list[tuple]
    contrast_rows: list[tuple]
    test: tuple[str, float]  # its name and p-value


def build_baseline_table(variables: list[ExternalVariable], groups: LatentGroups) -> pd.DataFrame:
    rows = []
    for variable in variables:
        for j, name in enumerate(groups.names):
            mask = variable.is_observed & (groups.labels == j)
            values, weights = variable.values[mask], groups.sampling[mask].weights
            with np.errstate(invalid="ignore", divide="ignore"):
                means = weights @ values / weights.sum()
                sds = np.sqrt(weights @ np.square(values - means) / max(len(values) - 1, 0))
            for i, level in enumerate(variable.levels):
                sd = sds[i] if variable.is_numeric else np.nan
                count = np.nan if variable.is_numeric else values[:, i].sum()
                rows.append((variable.name, level, name, len(values), means[i], sd, count))
    keys = [(x.name, level, name) for x in variables for level in x.levels for name in groups.names]
    return build_level_table(rows, ["n", "mean", "sd", "count"]).loc[keys]


def run_uncorrected_test(variable: ExternalVariable, groups: LatentGroups) -> tuple[str, float]:
    """The name and p-value of a test of no difference between the clusters as assigned."""
    from scipy import stats

    if not groups.sampling.is_simple_random:
        return analyze_outcome(variable, groups.drop_correction(), [], 0, "difference").test
    values, labels = variable.values[variable.is_observed], groups.labels[variable.is_observed]
    samples = [values[labels == j] for j in np.unique(labels)]
    if len(samples) < 2 or not np.ptp(values, axis=0).any():
        return NO_TEST
    if variable.is_numeric:
        return "Kruskal-Wallis", float(stats.kruskal(*(sample[:, 0] for sample in samples)).pvalue)
    counts = np.array([sample.sum(axis=0) for sample in samples], np.int64)
    test = stats.chi2_contingency(counts, correction=False)
    if test.expected_freq.min() >= MIN_EXPECTED_COUNT:
        return "chi-squared", float(test.pvalue)
    null_distribution = stats.random_table(counts.sum(axis=1), counts.sum(axis=0), seed=0)
    tables = null_distribution.rvs(N_SIMULATED_TABLES)
    simulated = (np.square(tables - test.expected_freq) / test.expected_freq).sum(axis=(1, 2))
    exceedance_count = np.count_nonzero(simulated >= test.statistic - 1e-9)
    return "chi-squared, by simulation", (exceedance_count + 1) / (N_SIMULATED_TABLES + 1)


def analyze_outcome(
    outcome: ExternalVariable,
    groups: LatentGroups,
    adjust: list[ExternalVariable],
    reference: int,
    scale: str,
) -> OutcomeAnalysis:
    """An outcome's means, its contrasts with the reference and its test, all from one model."""
    mask = find_complete_cases([outcome, *adjust], len(groups.labels))
    mask &= groups.sampling.weights > 0
    counts = groups[mask].sizes
    nonempty = np.flatnonzero(counts)
    cells = np.full((len(outcome.levels), groups.k, 4), np.nan)
    contrast_rows, test = [], NO_TEST
    if len(nonempty):
        subset, values = groups[mask].select_clusters(nonempty), outcome.values[mask]
        X = CovariateMatrix.from_variables(adjust, mask).values
        level_means = _estimate_level_means(values, subset, X, outcome.is_numeric)
        uncorrected = _estimate_level_means(values, subset.drop_correction(), X, outcome.is_numeric)
        for i, means in enumerate(level_means):
            if outcome.is_numeric:
                low, high, _ = means.compute_intervals()
            else:
                low, high = _compute_proportion_interval(means, subset.sizes)
            cells[i, nonempty] = np.column_stack([means.values, low, high, uncorrected[i].values])
    if len(nonempty) > 1 and np.ptp(values, axis=0).any():
        if outcome.is_numeric:
            test = "Wald", run_welch_test(level_means[0])
        elif subset.mixture_likelihoods is None and subset.sampling.is_simple_random and not adjust:
            test = run_uncorrected_test(outcome, groups)
        else:
            test = "score", run_score_test(values, subset, X)
    if len(nonempty) > 1 and reference in nonempty:
        if outcome.is_numeric and scale == "odds_ratio":
            scale = "difference"
        other_names = [groups.names[j] for j in nonempty if j != reference]
        for level, means in zip(outcome.levels, level_means, strict=True):
            if not outcome.is_numeric:
                means = _apply_variance_floor(means, subset.sizes)
            contrasts = _compute_contrasts(means, nonempty.tolist().index(reference), scale)
            for name, contrast in zip(other_names, contrasts, strict=True):
                contrast_rows.append((outcome.name, level, name, scale, *contrast))
    mean_rows = [
        (outcome.name, level, name, counts[j], *cells[i, j])
        for i, level in enumerate(outcome.levels)
        for j, name in enumerate(groups.names)
    ]
    return OutcomeAnalysis(mean_rows, contrast_rows, test)


def _estimate_level_means(
    values: Floats, groups: LatentGroups, X: Floats, is_numeric: bool
) -> list[Estimates]:
    """A numeric variable's means, or each category's proportions normalized to sum to 1."""
    if is_numeric:
        return [estimate_group_means(values[:, 0], groups, X, is_binary=False)]
    if values.shape[1] == 2:
        second = estimate_group_means(values[:, 1], groups, X, is_binary=True)
        level_means = [second._replace(values=1 - second.values), second]
    else:
        level_means = [estimate_group_means(y, groups, X, is_binary=True) for y in values.T]
    proportions = np.clip([means.values for means in level_means], 0, 1).round(12)
    proportions /= proportions.sum(axis=0)
    return [means._replace(values=p) for means, p in zip(level_means, proportions, strict=True)]


def _compute_proportion_interval(proportions: Estimates, counts: Ints) -> tuple[Floats, Floats]:
    """Wilson's interval, at the sample size that the standard error implies."""
    p = proportions.values
    with np.errstate(invalid="ignore", divide="ignore"):
        sizes = p * (1 - p) / proportions.standard_errors**2
    sizes = np.where(sizes > 0, np.fmin(sizes, counts), counts)
    return compute_wilson_interval(p, sizes, proportions.df)


def _apply_variance_floor(proportions: Estimates, counts: Ints) -> Estimates:
    """Give a proportion with few cases at least Agresti and Caffo's variance, which is positive."""
    p = (proportions.values * counts + 1) / (counts + 2)
    is_sparse = np.minimum(proportions.values, 1 - proportions.values) * counts < MIN_EXPECTED_COUNT
    deficits = np.fmax(p * (1 - p) / (counts + 2) - proportions.standard_errors**2, 0) * is_sparse
    return proportions._replace(covariance=proportions.covariance + np.diag(deficits))


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _compute_contrasts(means: Estimates, reference: int, scale: str) -> Floats:
    """For each other group: the estimate, its 95% limits and its p-value, by the delta method."""
    values, derivatives = {
        "difference": (means.values, np.ones_like(means.values)),
        "ratio": (np.log(means.values), 1 / means.values),
        "odds_ratio": (special.logit(means.values), 1 / (means.values * (1 - means.values))),
    }[scale]
    covariance = means.covariance * np.outer(derivatives, derivatives)
    rows = []
    for contrast in build_reference_contrasts(len(values), reference):
        pair = np.flatnonzero(contrast)
        variances = np.diag(covariance)[pair]
        df = variances.sum() ** 2 / (variances**2 / means.df[pair]).sum()  # Satterthwaite's
        pair_means = Estimates(values[pair], covariance[np.ix_(pair, pair)], df)
        difference = pair_means.apply_contrasts(contrast[None, pair])
        rows.append(np.concatenate([difference.values, *difference.compute_intervals()]))
    table = np.array(rows)
    table[~np.isfinite(table[:, 0])] = np.nan
    if scale != "difference":
        table[:, :3] = np.exp(table[:, :3])
    return table
