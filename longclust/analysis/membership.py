"""Multinomial logistic regression of a group that is observed with error.

This is the two-step method of Bakk and Kuha. Each subject's likelihood under each group is fixed at
its value in the mixture. When those are 0 or 1, it is the usual multinomial regression.
"""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from longclust._kernels.runtime import Floats
from longclust.analysis.comparison import build_level_table
from longclust.analysis.covariate_matrix import CovariateMatrix, CovariateTerm
from longclust.analysis.estimates import (
    FLAT_PRIOR_SD,
    WEAK_PRIOR_SD,
    Estimates,
    build_pairwise_precision,
    build_reference_contrasts,
    is_unbounded,
)
from longclust.analysis.groups import LatentGroups
from longclust.analysis.variables import ExternalVariable, find_complete_cases
from longclust.errors import format_list
from longclust.models.mixing import (
    compute_logit_information,
    compute_logit_priors,
    compute_logit_scores,
)
from longclust.optimization.damped_newton import maximize_penalized_likelihood

MIN_SUBJECTS_PER_RATIO = 5
ODDS_COLUMNS = ["against", "per", "odds_ratio", "lower", "upper", "p_value", "uncorrected"]


class MembershipRegression:
    """Coefficients are flattened from shape (k - 1, 1 + column of `X`), intercept first."""

    def __init__(self, groups: LatentGroups, X: Floats) -> None:
        self.groups, self.design = groups, np.column_stack([np.ones(len(X)), X])

    def build_prior_precision(self, slope_precision: Floats) -> Floats:
        """The prior under which the slopes between any two groups have `slope_precision`."""
        precision = block_diag(FLAT_PRIOR_SD**-2, slope_precision)
        return np.kron(build_pairwise_precision(self.groups.k), precision)

    def fit(self, slope_precision: Floats) -> tuple[Estimates, Floats]:
        """The penalized estimates, and the observed information."""
        precision, sampling = self.build_prior_precision(slope_precision), self.groups.sampling
        coefficients = maximize_penalized_likelihood(self.evaluate_likelihood, precision)
        priors, posteriors, _ = self._run_e_step(coefficients)
        scores = compute_logit_scores(posteriors - priors, self.design)
        _, _, information = self.evaluate_likelihood(coefficients)
        return sampling.build_estimates(coefficients, information, scores, precision), information

    def evaluate_likelihood(self, coefficients: Floats) -> tuple[float, Floats, Floats]:
        """The log-likelihood, the score and the observed information."""
        priors, posteriors, marginals = self._run_e_step(coefficients)
        X, weights = self.design, self.groups.sampling.weights
        score = ((posteriors - priors).T * weights @ X).ravel()
        # Louis's identity: the complete-data information minus the missing information.
        complete, missing = (compute_logit_information(p, X, weights) for p in (priors, posteriors))
        return float(weights @ np.log(marginals)), score, complete - missing

    def _run_e_step(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """The priors and posteriors of groups 1 to k - 1, and the marginal likelihoods."""
        by_group = coefficients.reshape(self.groups.k - 1, -1)
        priors = compute_logit_priors(by_group, self.design[:, 1:])
        joint = priors * self.groups.likelihoods
        marginals = np.maximum(joint.sum(axis=1), 1e-300)
        return priors[:, 1:], joint[:, 1:] / marginals[:, None], marginals


def estimate_odds_ratios(
    covariates: list[ExternalVariable], groups: LatentGroups, reference: int, per: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The odds ratios, each covariate's overall test, and notes on the regression."""
    empty_tables = build_level_table([], ODDS_COLUMNS), _build_wald_test_table({})
    if not covariates:
        return *empty_tables, []
    is_complete = find_complete_cases(covariates, len(groups.labels))
    groups, notes = groups[is_complete], []
    nonempty = np.flatnonzero(groups.sizes).tolist()
    if names := format_list(compress(groups.names, groups.sizes == 0), 30):
        notes.append(f"No odds ratios for cluster {names}: it has no subject with every covariate.")
    if reference not in nonempty or len(nonempty) < 2:
        return *empty_tables, [
            *notes,
            "No odds ratios: they need the reference and another cluster.",
        ]
    groups, reference = groups.select_clusters(np.array(nonempty)), nonempty.index(reference)
    matrix = CovariateMatrix.from_variables(covariates, is_complete)
    (n, n_terms), k = matrix.values.shape, groups.k
    notes += matrix.describe_dropped_terms("No odds ratio for")
    if not is_complete.all():
        notes.append(
            f"Odds ratios use the {n:,} subjects with every covariate, and leave out "
            f"{(~is_complete).sum():,}."
        )
    if not n_terms:
        return *empty_tables, notes
    if n_terms + 1 >= n / 2:
        notes.append(f"No odds ratios: {n:,} subjects cannot support {n_terms} terms.")
        return *empty_tables, notes
    if (n_ratios := n_terms * (k - 1)) * MIN_SUBJECTS_PER_RATIO > n:
        notes.append(f"{n:,} subjects are few for {n_ratios} odds ratios: they are imprecise.")

    models = [MembershipRegression(x, matrix.values) for x in (groups, groups.drop_correction())]
    fits = [model.fit(matrix.unit_precision / FLAT_PRIOR_SD**2) for model in models]
    unit_precision = models[0].build_prior_precision(matrix.unit_precision)
    if any(is_unbounded(information, unit_precision) for _, information in fits):
        fits = [model.fit(matrix.unit_precision / WEAK_PRIOR_SD**2) for model in models]
        notes.append(
            "Some odds ratios have no useful bound, as when a cluster has no subject in a "
            f"category. So all were shrunk towards 1 by a weak prior (normal, SD {WEAK_PRIOR_SD} "
            "on the log odds between any two clusters, per category or per two standard "
            "deviations)."
        )
    corrected, uncorrected = (estimates for estimates, _ in fits)
    increments = [_choose_increment(term, per.get(term.variable)) for term in matrix.terms]
    slope_selector = np.eye(n_terms + 1)[1:]
    scales = np.divide(increments, [term.scale for term in matrix.terms])[:, None]
    contrasts = np.kron(build_reference_contrasts(k, reference)[:, 1:], scales * slope_selector)
    cells = corrected.compute_ratio_columns(contrasts, uncorrected).reshape(-1, k - 1, n_terms)
    other_names = [name for j, name in enumerate(groups.names) if j != reference]
    rows = [
        (term.variable, term.level, name, term.reference_level, increments[i], *cells[:, j, i])
        for i, term in enumerate(matrix.terms)
        for j, name in enumerate(other_names)
    ]
    tests = {}
    for name, mask in matrix.term_masks.items():
        slopes = corrected.apply_contrasts(np.kron(np.eye(k - 1), slope_selector[mask]))
        tests[name] = slopes.run_wald_test()
    return build_level_table(rows, ODDS_COLUMNS), _build_wald_test_table(tests), notes


def _choose_increment(term: CovariateTerm, per: Any) -> float:
    """The change that a ratio refers to. The default is 1, or a power of 10 for an extreme SD."""
    if term.level:
        return 1.0
    if per is not None:
        return term.scale / 2 if per == "sd" else float(per)
    exponent = np.floor(np.log10(term.scale / 2))
    return 10**exponent if abs(exponent) > 2 else 1.0


def _build_wald_test_table(tests: dict[str, tuple[float, int, float]]) -> pd.DataFrame:
    index = pd.Index(list(tests), name="variable")
    return pd.DataFrame(list(tests.values()), index, ["statistic", "df", "p_value"])
