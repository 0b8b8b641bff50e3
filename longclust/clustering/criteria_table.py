"""The table of criteria by k. Its likelihoods are of one kind of model at every k."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import entr

from longclust._kernels.runtime import Floats
from longclust.clustering.fitting import Fitter
from longclust.data.blocks import Block
from longclust.inference.likelihood_ratio import compute_lmr_tests
from longclust.models.clusters import MixtureFit
from longclust.results.assessment import Assessment
from longclust.selection.criteria import (
    CRITERIA,
    compute_distance_criteria,
    compute_information_criteria,
)
from longclust.selection.select_k import ModelScore


def build_criteria_columns(
    fitter: Fitter, assessments: list[Assessment], names: list[str], scores: dict[int, ModelScore]
) -> dict[str, list[float]]:
    """The criteria `names`, and any that follow from the likelihood and the `scores`."""
    options, largest_model = fitter.options, assessments[-1].clusters
    has_likelihood = fitter.method in ("auto", "mixture") or options.criterion == "auto"
    has_likelihood |= any(not CRITERIA[name].formula for name in names)
    likelihood_rows = _compute_likelihood_rows(fitter, assessments) if has_likelihood else {}
    rows = []
    for assessment in assessments:
        k = assessment.clusters.k
        geometry = assessment.compute_geometry(fitter.study, largest_model, options.random_state)
        row = compute_distance_criteria(geometry, names) | likelihood_rows.get(k, {})
        if scores or "evidence" in options.requested_criteria:
            bic = scores[k].bic if scores else fitter.evidence.search.compute_evidence(k)
            row["evidence"] = bic if bic < np.inf else np.nan
        if scores and fitter.method in ("auto", "mixture"):
            row["distinct_groups"] = fitter.count_mixture_groups(k)
        rows.append(row | {"converged": assessment.clusters.converged})
    return {name: [row[name] for row in rows] for name in rows[0]}


def _compute_likelihood_rows(
    fitter: Fitter, assessments: list[Assessment]
) -> dict[int, dict[str, float]]:
    """By k: the criteria of the clusters, or of the mixture that they stand in for.

    A mixture that is only tabulated is never worse than the one before with a cluster repeated.
    """
    models = {x.clusters.k: x.clusters for x in assessments}
    totals: dict[int, Any] = {x.clusters.k: (x.totals[-1], x.totals[0]) for x in assessments}
    if mixtures := fitter.fit_replaced_mixtures(list(models)):
        sums = fitter.study.sum_over_blocks(partial(_sum_likelihoods, list(mixtures.values())))
        totals |= dict(zip(mixtures, sums, strict=True))
        models |= mixtures
    n_subjects = assessments[0].sizes.sum()
    for k in mixtures:
        if k - 1 in models and totals[k][0] < totals[k - 1][0]:
            parent, (log_likelihood, entropy) = models[k - 1], totals[k - 1]
            models[k] = parent.take_clusters(np.append(np.arange(k - 1), parent.sizes.argmin()))
            totals[k] = log_likelihood, entropy + np.log(2) * parent.sizes.min()
    rows = {
        k: compute_information_criteria(total, models[k].n_parameters, n_subjects, entropy)
        for k, (total, entropy) in totals.items()
    }
    if "lmr" in fitter.options.criteria:
        fits: Any = models | fitter.fit_mixtures(sorted({k - 1 for k in models} - {0, *models}))
        tests = compute_lmr_tests(fits, fitter.study)
        for k, row in rows.items():
            row["lmr"], row["lmr_p"] = tests.get(k, (np.nan, np.nan))
    return rows


def _sum_likelihoods(fits: list[MixtureFit], block: Block) -> list[Floats]:
    """For each of `fits`: the log-likelihood, and the entropy of the memberships."""
    posteriors = (fit.mixture.e_step(block.with_layout(fit.layout)).memberships for fit in fits)
    return [
        np.array([x.log_likelihoods, entr(x.responsibilities).sum(axis=0)]) @ block.weights
        for x in posteriors
    ]
