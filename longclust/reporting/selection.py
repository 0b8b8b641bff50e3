"""The methods' sentences on how the number of clusters was chosen."""

import numpy as np
import pandas as pd

from longclust.clustering.fitting import resolve_method
from longclust.reporting.parts import join_sentences, join_with_and
from longclust.results.result import Result
from longclust.results.summary import get_selection_criterion
from longclust.selection.criteria import CRITERIA
from longclust.thresholds import (
    MIN_CLUSTER_SIZE,
    MIN_JACCARD,
    STRONG_BIC_GAIN,
    SUBSAMPLE_COUNT,
    SUBSAMPLE_FRACTION,
)

BIC_TEXT = "the Bayesian information criterion (BIC; Schwarz 1978), with n the number of subjects"
SUBSAMPLE_TEXT = (
    f"most of {SUBSAMPLE_COUNT} new searches, each on {SUBSAMPLE_FRACTION:.0%} of the subjects, "
    f"with a Jaccard index of at least {MIN_JACCARD} for every cluster (Hennig 2007)"
)
# By `Result.basis`: why no number of groups was established.
UNCLEAR_REASONS = {
    "largest": "the fit was still improving at the largest number tried",
    "unsettled": "the number depended on the subjects and the starting values of the search",
    "misfit": "more components fitted better than the best-supported number of groups",
}


def describe_selection(result: Result) -> str:
    ks, criterion = list(result.models), get_selection_criterion(result)
    if len(ks) == 1:
        return f"The number of clusters was fixed at {ks[0]}."
    best_k, ks_text = result.recommended_k, format_cluster_counts(ks)
    if criterion is None:
        lines = [_describe_rule(result, ks_text), _describe_finding(result)]
    else:
        rules = {"bic": BIC_TEXT, "inertia": "the elbow of the inertia"}
        outcome = "was chosen" if result.k == best_k else "ranked first"
        rule = rules.get(criterion, CRITERIA[criterion].title)
        lines = [
            f"Solutions with {ks_text} clusters were compared by {rule}.",
            f"It could not rank them, so the solution with {best_k} is given as a description."
            if result.basis == "unranked"
            else f"The solution with {best_k} {outcome}.",
            _describe_group_test(result),
        ]
    if empty_ks := join_with_and(result.empty_ks):
        lines.insert(1, f"Solutions with an empty cluster (k = {empty_ks}) were ineligible.")
    if result.k != best_k:
        lines.append(f"The solution with {result.k} was selected instead.")
    return join_sentences(*lines)


def format_cluster_counts(ks: list[int]) -> str:
    is_range = len(ks) > 2 and (np.diff(ks) == 1).all()
    return f"{ks[0]} to {ks[-1]}" if is_range else join_with_and(ks)


def _describe_rule(result: Result, ks_text: str) -> str:
    options = result.options
    baseline = "" if 1 in result.models else ", with each other and with a single population,"
    if not result.tests_separation:
        return f"Solutions with {ks_text} clusters were compared{baseline} by {BIC_TEXT}."
    is_default = resolve_method(options) not in ("auto", "mixture")  # the evidence's own model
    allows_curves = is_default or (options.correlation == "auto" and not result.latent_families)
    continuum = ", which could be a curved continuum," if allows_curves else ""
    reproduction = f" They also had to recur in {SUBSAMPLE_TEXT}." if result.has_jaccard else ""
    return (
        f"To choose the number, mixture models with {ks_text} components were compared"
        f"{baseline} by {BIC_TEXT}. Groups had to be separated in every "
        f"pair, and to improve on a single population{continuum} by "
        f"{STRONG_BIC_GAIN:g} in this evidence score.{reproduction}"
    )


def _describe_group_test(result: Result) -> str:
    """For a k that a criterion chose: the outcome of any test for distinct groups."""
    if result.finding == "groups" and result.has_jaccard:
        return f"Its clusters were separated in every pair, and recurred in {SUBSAMPLE_TEXT}."
    if result.basis == "inconclusive":
        return "Its clusters were not shown to be distinct groups that recur in subsamples."
    if result.recommended_k == max(result.models):
        return "That was the largest number tried."
    return ""


def _describe_finding(result: Result) -> str:
    best_k = result.recommended_k
    if result.finding == "groups":
        return f"The solution with {best_k} was chosen."
    caveat = f"The solution with {best_k} is given only as a description."
    if result.finding == "one":
        return join_sentences(_describe_single_population(result), "" if best_k == 1 else caveat)
    if result.basis == "inconclusive":
        return (
            f"The solution with {best_k} was chosen, but the evidence does not establish that many "
            "distinct groups."
        )
    if result.basis == "not_offered":
        return (
            "The data supported a number of groups that was not among these, so the nearest "
            f"solution, with {best_k}, is given."
        )
    if reason := UNCLEAR_REASONS.get(result.basis):
        return (
            f"No number of groups stood out, because {reason}. The solution with {best_k} was "
            "chosen for the share of variance that it explains, and is only a description."
        )
    return f"No number of groups stood out. {caveat}"


def _describe_single_population(result: Result) -> str:
    """Why one population was retained, even if more components have a lower score."""
    table = result.criteria.drop(index=result.empty_ks)
    if 1 not in table.index or "evidence" not in table:
        return "No solution had distinct groups that improved on a single population."
    gains = _compute_gains(table["evidence"])
    if not result.tests_separation:
        if gains.max() > 0:
            return (
                f"BIC was lowest at k = {gains.idxmax()}, but each solution that improved on a "
                f"single population had a cluster of fewer than {MIN_CLUSTER_SIZE} subjects, so "
                "one population was retained."
            )
        return "No eligible solution had a lower BIC than a single population."
    if gains.max() > STRONG_BIC_GAIN:
        return (
            f"The score was lowest at k = {gains.idxmax()}, {gains.max():,.0f} below that of a "
            "single population, but no solution that improved on it by the margin had distinct "
            "groups that recurred, so one population was retained."
        )
    text = "No solution improved on the score of a single population by that margin."
    if "bic" in table and (gains := _compute_gains(table["bic"])).max() > STRONG_BIC_GAIN:
        text += (
            f" The BIC in the table, which did not choose the number, was "
            f"{gains.max():,.0f} lower at k = {gains.idxmax()}."
        )
    return text


def _compute_gains(scores: pd.Series) -> pd.Series:
    """By k: the decrease in the score from k = 1."""
    return scores[1] - scores
